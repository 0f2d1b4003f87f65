// Decoders and encoders of f32, f16 and bf16.
// Every format has `bits` per value, and decode(), which turns 2 * lanes of them into floats, exactly and in order.

struct F32Format {
  static constexpr int64_t bits = 32;

  SCANT_DETAIL_INLINE static Pair decode(const uint8_t* from, Nibbles /*order*/) {
    return {load<F>(from), load<F>(from + vector_bytes)};
  }
  SCANT_DETAIL_INLINE static void encode(uint8_t* to, F v) { store(to, v); }
};

struct F16Format {
  static constexpr int64_t bits = 16;

  SCANT_DETAIL_INLINE static Pair decode(const uint8_t* from, Nibbles /*order*/) {
    return {load_f16(from), load_f16(from + 2 * lanes)};
  }
  SCANT_DETAIL_INLINE static void encode(uint8_t* to, F v) { store_f16(to, v); }
};

// The nearest bf16 in the high half of each lane; the low half is not cleared.
SCANT_DETAIL_INLINE I round_to_bf16(F v) {
  const I bits = as<I>(v);
  return select(signed_above(magnitudes(v), f32_infinity), dwords(f32_nan), bits + 0x7FFFU + (bits >> 16U & 1U));
}

struct Bf16Format {
  static constexpr int64_t bits = 16;

  SCANT_DETAIL_INLINE static Pair decode(const uint8_t* from, Nibbles /*order*/) {
    return {as<F>(load_words_as_dwords(from) << 16U), as<F>(load_words_as_dwords(from + 2 * lanes) << 16U)};
  }
  SCANT_DETAIL_INLINE static void encode(uint8_t* to, F v) { store_dwords_as_words(to, round_to_bf16(v) >> 16U); }
};
