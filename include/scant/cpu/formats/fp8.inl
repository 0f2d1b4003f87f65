// Decoders of the 8-bit floats. Both FP8 types fit in an f16, whose conversion also takes care of their subnormals.

struct E5m2Format : PlainDecoder<E5m2Format> {
  static constexpr int64_t bits = 8;

  SCANT_DETAIL_INLINE static Pair decode(const uint8_t* from, Nibbles /*order*/) {
    return widen_f16(load_signed_bytes_as_words(from) << 8U);
  }
};

struct E4m3Format {
  static constexpr int64_t bits = 8;
  static constexpr float gain = 256.0F;  // f16's exponent bias is 8 more
  static constexpr bool hides_nan = true;

  // From sign-extended codes that are shifted up by 7 bits.
  SCANT_DETAIL_INLINE static W to_f16(W shifted) { return shifted & 0xBF80U; }
  // Only a NaN code carries into the top bit of the exponent.
  SCANT_DETAIL_INLINE static W restore_nan(W halves) { return halves | ((halves + 0x80U) & 0x4000U); }

  SCANT_DETAIL_INLINE static Pair decode_scaled(const uint8_t* from, Nibbles /*order*/) {
    return widen_f16(to_f16(load_signed_bytes_as_words(from) << 7U));
  }

  SCANT_DETAIL_INLINE static Pair decode(const uint8_t* from, Nibbles /*order*/) {
    const Pair scaled = widen_f16(restore_nan(to_f16(load_signed_bytes_as_words(from) << 7U)));
    return {scaled.low * gain, scaled.high * gain};
  }
};

// The largest of `count` FP8 codes without their signs. count is a multiple of vector_bytes.
SCANT_DETAIL_INLINE uint32_t largest_fp8_code(const uint8_t* codes, int64_t count) {
  B largest{};
  for (int64_t i = 0; i < count; i += vector_bytes) largest = larger(largest, load<B>(codes + i) & 0x7F);
  largest = larger(largest, as<B>(as<I>(largest) << 8U));
  return largest_of(as<I>(larger(largest, as<B>(as<I>(largest) << 16U)))) >> 24U;
}

// From one code in each lane.
SCANT_DETAIL_INLINE F decode_e8m0(I codes) {
  return as<F>(larger(codes << 23U, dwords(0x00400000)) | equal(codes, 0xFF));
}

struct E8m0Format : PlainDecoder<E8m0Format> {
  static constexpr int64_t bits = 8;

  SCANT_DETAIL_INLINE static Pair decode(const uint8_t* from, Nibbles /*order*/) {
    return {decode_e8m0(load_bytes_as_dwords(from)), decode_e8m0(load_bytes_as_dwords(from + lanes))};
  }
};
