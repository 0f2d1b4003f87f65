// The instructions of portable.inl, in AVX2 with FMA and F16C. AVX-VNNI instructions are written in assembly: that
// keeps them out of the region's target, so the compiler never uses them on a CPU that lacks them.

using Raw = __m256i;
using HalfRaw = __m128i;
#define SCANT_DETAIL_MM(name) _mm256_##name
#include "scant/cpu/simd/x86.inl"
#undef SCANT_DETAIL_MM

SCANT_DETAIL_INLINE __m128i low_half(__m256i v) { return _mm256_castsi256_si128(v); }
SCANT_DETAIL_INLINE __m128i high_half(__m256i v) { return _mm256_extracti128_si256(v, 1); }

SCANT_DETAIL_INLINE float sum_of(F v) {
  v += _mm256_permute2f128_ps(v, v, 1);
  v += _mm256_shuffle_ps(v, v, 0x4E);
  return v[0] + v[1];
}

SCANT_DETAIL_INLINE uint32_t largest_of(I v) {
  __m128i half = _mm_max_epu32(low_half(raw(v)), high_half(raw(v)));
  half = _mm_max_epu32(half, _mm_shuffle_epi32(half, 0x4E));
  return static_cast<uint32_t>(_mm_cvtsi128_si32(_mm_max_epu32(half, _mm_shuffle_epi32(half, 0xB1))));
}

SCANT_DETAIL_INLINE void transpose_quads(I (&rows)[2]) {
  const __m256i first = raw(rows[0]);
  rows[0] = as<I>(_mm256_permute2x128_si256(first, raw(rows[1]), 0x20));
  rows[1] = as<I>(_mm256_permute2x128_si256(first, raw(rows[1]), 0x31));
}

SCANT_DETAIL_INLINE I load_u8_as_u32(const uint8_t* from) { return as<I>(_mm256_cvtepu8_epi32(_mm_loadu_si64(from))); }
SCANT_DETAIL_INLINE I load_i8_as_i32(const uint8_t* from) { return as<I>(_mm256_cvtepi8_epi32(_mm_loadu_si64(from))); }

SCANT_DETAIL_INLINE Pair widen_f16(W halves) {
  return {_mm256_cvtph_ps(low_half(raw(halves))), _mm256_cvtph_ps(high_half(raw(halves)))};
}

SCANT_DETAIL_INLINE void store_f16(uint8_t* to, F v) { store(to, _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT)); }
SCANT_DETAIL_INLINE void store_u32_as_u16(uint8_t* to, I v) {
  store(to, _mm_packus_epi32(low_half(raw(v)), high_half(raw(v))));
}
SCANT_DETAIL_INLINE void store_u16_as_u8(uint8_t* to, W v) {
  store(to, _mm_packus_epi16(low_half(raw(v)), high_half(raw(v))));
}

SCANT_DETAIL_INLINE Pair split_even_odd(Pair values) {
  return {as<F>(_mm256_permute4x64_epi64(raw(_mm256_shuffle_ps(values.low, values.high, 0x88)), 0xD8)),
          as<F>(_mm256_permute4x64_epi64(raw(_mm256_shuffle_ps(values.low, values.high, 0xDD)), 0xD8))};
}

SCANT_DETAIL_INLINE B in_order(B packed) {
  return as<B>(_mm256_permutevar8x32_epi32(raw(packed), raw(I{0, 4, 1, 5, 2, 6, 3, 7})));
}

SCANT_DETAIL_INLINE I merge_u16(I low, I high) { return as<I>(_mm256_blend_epi16(raw(low), raw(high), 0xAA)); }
SCANT_DETAIL_INLINE I join_u16(I low, I high) { return merge_u16(low, high << 16U); }

SCANT_DETAIL_INLINE B repeat_16_bytes(const void* from) {
  return as<B>(_mm256_broadcastsi128_si256(load<__m128i>(from)));
}

template <int Count>
SCANT_DETAIL_INLINE B load_quads(const uint8_t* from, [[maybe_unused]] int64_t step) {
  const I first = splat_u32(read<uint32_t>(from));
  if constexpr (Count == 1) {
    return as<B>(first);
  } else {
    return as<B>(_mm256_blend_epi32(raw(first), raw(splat_u32(read<uint32_t>(from + step))), 0xAA));
  }
}

// Keeps a NaN. In assembly, since -ffast-math may swap the operands.
SCANT_DETAIL_INLINE F bounded_power(F x) {
  __asm__("vmaxps {%2, %1, %0|%0, %1, %2}" : "=x"(x) : "x"(floats(min_power)), "x"(x));
  return x;
}

SCANT_DETAIL_INLINE F fraction_of(F x) { return bounded_power(x) - _mm256_floor_ps(bounded_power(x)); }

SCANT_DETAIL_INLINE F times_power(F v, F x) {
  const I whole = as<I>(_mm256_cvttps_epi32(_mm256_floor_ps(bounded_power(x))));
  return v * as<F>((whole + 127U) << 23U & ~as<I>(x < min_power));
}

// Without the prefix, the assembler would take AVX-512's encoding of these.
SCANT_DETAIL_INLINE I dot_i16(I sum, W a, W b) {
  __asm__("%{vex%} vpdpwssd {%2, %1, %0|%0, %1, %2}" : "+x"(sum) : "x"(a), "x"(b));
  return sum;
}

SCANT_DETAIL_INLINE I dot_bytes(I sum, B a, B b) {
  __asm__("%{vex%} vpdpbusd {%2, %1, %0|%0, %1, %2}" : "+x"(sum) : "x"(a), "x"(b));
  return sum;
}

SCANT_DETAIL_INLINE I dot_i16(I sum, W a, const void* pair) {
  return dot_i16(sum, a, as<W>(splat_u32(read<uint32_t>(pair))));
}
SCANT_DETAIL_INLINE I dot_bytes(I sum, B a, const void* quad) {
  return dot_bytes(sum, a, as<B>(splat_u32(read<uint32_t>(quad))));
}

// Declared only: kernels that need these are never chosen for this ISA.
F look_up_floats(F table, I index);
I dot_small_bytes(const B (&a)[4], const B (&b)[4]);
F dot_bf16(F sum, I a, I b);
