// The instructions of portable.inl, in AVX-512 F, BW, DQ and VL. VNNI and BF16 instructions are written in assembly:
// that keeps them out of the region's target, so the compiler never uses them on a CPU that lacks them.

template <class V>
SCANT_DETAIL_INLINE __m512i raw(V v) {
  return reinterpret_cast<__m512i>(v);
}

SCANT_DETAIL_INLINE __m256i load_half(const uint8_t* from) {
  return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from));
}
SCANT_DETAIL_INLINE void store_half(uint8_t* to, __m256i v) { _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), v); }

SCANT_DETAIL_INLINE F multiply_add(F a, F b, F c) { return _mm512_fmadd_ps(a, b, c); }

// In assembly, since -ffast-math would use a reciprocal.
SCANT_DETAIL_INLINE F divide(F a, F b) {
  __asm__("vdivps {%2, %1, %0|%0, %1, %2}" : "=v"(a) : "v"(a), "v"(b));
  return a;
}

SCANT_DETAIL_INLINE float sum_of(F v) { return _mm512_reduce_add_ps(v); }
SCANT_DETAIL_INLINE uint32_t largest_of(I v) { return _mm512_reduce_max_epu32(raw(v)); }

SCANT_DETAIL_INLINE void transpose(F (&rows)[lanes]) {
  F quads[lanes];
  SCANT_DETAIL_UNROLL
  for (int i = 0; i < lanes; i += 4) {
    const F low01 = _mm512_unpacklo_ps(rows[i], rows[i + 1]);
    const F high01 = _mm512_unpackhi_ps(rows[i], rows[i + 1]);
    const F low23 = _mm512_unpacklo_ps(rows[i + 2], rows[i + 3]);
    const F high23 = _mm512_unpackhi_ps(rows[i + 2], rows[i + 3]);
    quads[i] = _mm512_shuffle_ps(low01, low23, 0x44);
    quads[i + 1] = _mm512_shuffle_ps(low01, low23, 0xEE);
    quads[i + 2] = _mm512_shuffle_ps(high01, high23, 0x44);
    quads[i + 3] = _mm512_shuffle_ps(high01, high23, 0xEE);
  }
  SCANT_DETAIL_UNROLL
  for (int i = 0; i < 4; ++i) {
    const F even01 = _mm512_shuffle_f32x4(quads[i], quads[i + 4], 0x88);
    const F odd01 = _mm512_shuffle_f32x4(quads[i], quads[i + 4], 0xDD);
    const F even23 = _mm512_shuffle_f32x4(quads[i + 8], quads[i + 12], 0x88);
    const F odd23 = _mm512_shuffle_f32x4(quads[i + 8], quads[i + 12], 0xDD);
    rows[i] = _mm512_shuffle_f32x4(even01, even23, 0x88);
    rows[i + 4] = _mm512_shuffle_f32x4(odd01, odd23, 0x88);
    rows[i + 8] = _mm512_shuffle_f32x4(even01, even23, 0xDD);
    rows[i + 12] = _mm512_shuffle_f32x4(odd01, odd23, 0xDD);
  }
}

SCANT_DETAIL_INLINE I load_bytes_as_dwords(const uint8_t* from) {
  return as<I>(_mm512_cvtepu8_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
}
SCANT_DETAIL_INLINE I load_words_as_dwords(const uint8_t* from) {
  return as<I>(_mm512_cvtepu16_epi32(load_half(from)));
}
SCANT_DETAIL_INLINE W load_signed_bytes_as_words(const uint8_t* from) {
  return as<W>(_mm512_cvtepi8_epi16(load_half(from)));
}
SCANT_DETAIL_INLINE F load_f16(const uint8_t* from) { return _mm512_cvtph_ps(load_half(from)); }

SCANT_DETAIL_INLINE Pair widen_f16(W halves) {
  return {_mm512_cvtph_ps(_mm512_castsi512_si256(raw(halves))),
          _mm512_cvtph_ps(_mm512_extracti64x4_epi64(raw(halves), 1))};
}

SCANT_DETAIL_INLINE void store_f16(uint8_t* to, F v) {
  store_half(to, _mm512_maskz_cvtps_ph(0xFFFF, v, _MM_FROUND_TO_NEAREST_INT));
}
SCANT_DETAIL_INLINE void store_dwords_as_words(uint8_t* to, I v) { store_half(to, _mm512_cvtepi32_epi16(raw(v))); }
SCANT_DETAIL_INLINE void store_words_as_bytes(uint8_t* to, W v) { store_half(to, _mm512_cvtepi16_epi8(raw(v))); }

SCANT_DETAIL_INLINE B pack_bytes(const I (&parts)[4]) {
  const __m512i mixed = _mm512_packs_epi16(_mm512_packs_epi32(raw(parts[0]), raw(parts[1])),
                                           _mm512_packs_epi32(raw(parts[2]), raw(parts[3])));
  return as<B>(_mm512_permutexvar_epi32(raw(I{0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15}), mixed));
}

SCANT_DETAIL_INLINE B look_up(B table, B index) { return as<B>(_mm512_shuffle_epi8(raw(table), raw(index))); }

template <int Parity>
SCANT_DETAIL_INLINE I alternate_dwords(I a, I b) {
  return as<I>(_mm512_shuffle_ps(as<F>(a), as<F>(b), Parity == 0 ? 0x88 : 0xDD));
}

template <int Count>
SCANT_DETAIL_INLINE B load_quads(const uint8_t* from, int64_t step) {
  __m512i quads = raw(dwords(read<uint32_t>(from)));
  SCANT_DETAIL_UNROLL
  for (int i = 1; i < Count; ++i) {
    quads = _mm512_mask_set1_epi32(quads, static_cast<__mmask16>(0x1111 << i), read<int32_t>(from + i * step));
  }
  return as<B>(quads);
}

SCANT_DETAIL_INLINE W multiply_high(W a, W b) { return as<W>(_mm512_mulhrs_epi16(raw(a), raw(b))); }
SCANT_DETAIL_INLINE W multiply_byte_pairs(B a, B b) { return as<W>(_mm512_maddubs_epi16(raw(a), raw(b))); }

template <bool Fused>
SCANT_DETAIL_INLINE I dot_words(I sum, W a, W b) {
  if constexpr (Fused) {
    __asm__("vpdpwssd {%2, %1, %0|%0, %1, %2}" : "+v"(sum) : "v"(a), "v"(b));
  } else {
    __asm__("vpaddd {%1, %0, %0|%0, %0, %1}" : "+v"(sum) : "v"(_mm512_madd_epi16(raw(a), raw(b))));
  }
  return sum;
}

SCANT_DETAIL_INLINE I dot_bytes(I sum, B a, B b) {
  __asm__("vpdpbusd {%2, %1, %0|%0, %1, %2}" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}

SCANT_DETAIL_INLINE F dot_bf16(F sum, I a, I b) {
  __asm__("vdpbf16ps {%2, %1, %0|%0, %1, %2}" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}
