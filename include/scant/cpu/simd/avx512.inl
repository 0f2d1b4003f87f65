// The instructions of portable.inl, in AVX-512 F, BW, DQ and VL. VNNI and BF16 instructions are written in assembly:
// that keeps them out of the region's target, so the compiler never uses them on a CPU that lacks them.

using Raw = __m512i;
using HalfRaw = __m256i;
#define SCANT_DETAIL_MM(name) _mm512_##name
#include "scant/cpu/simd/x86.inl"
#undef SCANT_DETAIL_MM
#include "scant/cpu/simd/amx.inl"

using AnyWord = uint32_t __attribute__((may_alias));

SCANT_DETAIL_INLINE float sum_of(F v) { return _mm512_reduce_add_ps(v); }
SCANT_DETAIL_INLINE uint32_t largest_of(I v) { return _mm512_reduce_max_epu32(raw(v)); }

SCANT_DETAIL_INLINE void transpose_quads(I (&rows)[4]) {
  const __m512i even01 = _mm512_shuffle_i32x4(raw(rows[0]), raw(rows[1]), 0x88);
  const __m512i odd01 = _mm512_shuffle_i32x4(raw(rows[0]), raw(rows[1]), 0xDD);
  const __m512i even23 = _mm512_shuffle_i32x4(raw(rows[2]), raw(rows[3]), 0x88);
  const __m512i odd23 = _mm512_shuffle_i32x4(raw(rows[2]), raw(rows[3]), 0xDD);
  rows[0] = as<I>(_mm512_shuffle_i32x4(even01, even23, 0x88));
  rows[1] = as<I>(_mm512_shuffle_i32x4(odd01, odd23, 0x88));
  rows[2] = as<I>(_mm512_shuffle_i32x4(even01, even23, 0xDD));
  rows[3] = as<I>(_mm512_shuffle_i32x4(odd01, odd23, 0xDD));
}

SCANT_DETAIL_INLINE I load_u8_as_u32(const uint8_t* from) { return as<I>(_mm512_cvtepu8_epi32(load<__m128i>(from))); }
SCANT_DETAIL_INLINE I load_i8_as_i32(const uint8_t* from) { return as<I>(_mm512_cvtepi8_epi32(load<__m128i>(from))); }

SCANT_DETAIL_INLINE Pair widen_f16(W halves) {
  return {_mm512_cvtph_ps(_mm512_castsi512_si256(raw(halves))),
          _mm512_cvtph_ps(_mm512_extracti64x4_epi64(raw(halves), 1))};
}

SCANT_DETAIL_INLINE void store_f16(uint8_t* to, F v) {
  store(to, _mm512_maskz_cvtps_ph(0xFFFF, v, _MM_FROUND_TO_NEAREST_INT));
}
SCANT_DETAIL_INLINE void store_u32_as_u16(uint8_t* to, I v) { store(to, _mm512_cvtepi32_epi16(raw(v))); }
SCANT_DETAIL_INLINE void store_u16_as_u8(uint8_t* to, W v) { store(to, _mm512_cvtepi16_epi8(raw(v))); }

SCANT_DETAIL_INLINE Pair split_even_odd(Pair values) {
  const I even{0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
  return {_mm512_permutex2var_ps(values.low, raw(even), values.high),
          _mm512_permutex2var_ps(values.low, raw(even + 1U), values.high)};
}

SCANT_DETAIL_INLINE B in_order(B packed) {
  return as<B>(_mm512_permutexvar_epi32(raw(I{0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15}), raw(packed)));
}

SCANT_DETAIL_INLINE F look_up_floats(F table, I index) { return _mm512_permutexvar_ps(raw(index), table); }

SCANT_DETAIL_INLINE I merge_u16(I low, I high) {
  return as<I>(_mm512_mask_blend_epi16(0xAAAAAAAA, raw(low), raw(high)));
}
SCANT_DETAIL_INLINE I join_u16(I low, I high) { return merge_u16(low, high << 16U); }

SCANT_DETAIL_INLINE B repeat_16_bytes(const void* from) { return as<B>(_mm512_broadcast_i32x4(load<__m128i>(from))); }

template <int Count>
SCANT_DETAIL_INLINE B load_quads(const uint8_t* from, int64_t step) {
  __m512i quads = raw(splat_u32(read<uint32_t>(from)));
  SCANT_DETAIL_UNROLL
  for (int i = 1; i < Count; ++i) {
    quads = _mm512_mask_set1_epi32(quads, static_cast<__mmask16>(0x1111 << i), read<int32_t>(from + i * step));
  }
  return as<B>(quads);
}

SCANT_DETAIL_INLINE I dot_i16(I sum, W a, W b) {
  __asm__("vpdpwssd {%2, %1, %0|%0, %1, %2}" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}

SCANT_DETAIL_INLINE I dot_i16(I sum, W a, const void* pair) {
  __asm__("vpdpwssd {%2%{1to16%}, %1, %0|%0, %1, %2%{1to16%}}"
          : "+v"(sum)
          : "v"(a), "m"(*static_cast<const AnyWord*>(pair)));
  return sum;
}

SCANT_DETAIL_INLINE I dot_bytes(I sum, B a, B b) {
  __asm__("vpdpbusd {%2, %1, %0|%0, %1, %2}" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}

SCANT_DETAIL_INLINE I dot_bytes(I sum, B a, const void* quad) {
  __asm__("vpdpbusd {%2%{1to16%}, %1, %0|%0, %1, %2%{1to16%}}"
          : "+v"(sum)
          : "v"(a), "m"(*static_cast<const AnyWord*>(quad)));
  return sum;
}

SCANT_DETAIL_INLINE F dot_bf16(F sum, I a, I b) {
  __asm__("vdpbf16ps {%2, %1, %0|%0, %1, %2}" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}

SCANT_DETAIL_INLINE F fraction_of(F x) {
  __asm__("vreduceps {$9, %1, %0|%0, %1, 9}" : "=v"(x) : "v"(x));  // g++'s macro for it warns without optimization
  return x;
}

SCANT_DETAIL_INLINE F times_power(F v, F x) {
  __mmask16 kept;  // in assembly, since -ffast-math would drop a NaN
  __asm__("vcmpnltps {%2, %1, %0|%0, %1, %2}" : "=Yk"(kept) : "v"(x), "v"(floats(min_power)));
  return _mm512_maskz_scalef_ps(kept, v, x);
}

// Declared only: kernels that need it are never chosen for this ISA.
I dot_small_bytes(const B (&a)[4], const B (&b)[4]);
