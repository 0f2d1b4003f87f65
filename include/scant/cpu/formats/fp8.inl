// Decoders of the 8-bit floats. Both FP8 types fit in an f16, whose conversion also takes care of their subnormals.
//
// The matmul kernels use a quicker form, split(): it gives the f16 of the codes at even and at odd places, divided by
// `gain`, with no shuffle. It takes a NaN for a number where `hides_nan` is set.

struct EvenOdd {
  W even;
  W odd;
};

// Widens one half of a vector of f16. On x86 it reads from memory, since the upper half of a register takes a shuffle.
SCANT_DETAIL_INLINE F half_of(const W& halves, int64_t which) {
  if constexpr (on_neon) return which == 0 ? widen_f16(halves).low : widen_f16(halves).high;
  return load_f16(reinterpret_cast<const uint8_t*>(&halves) + which * 2 * lanes);
}

struct E5m2Decoder {
  static constexpr DType element = DType::e5m2;
  static constexpr int64_t bits = 8;
  static constexpr float gain = 1.0F;
  static constexpr bool hides_nan = false;

  SCANT_DETAIL_INLINE static void split(B codes, EvenOdd& out) {
    out.even = as<W>(codes) << 8U;
    out.odd = as<W>(codes) & 0xFF00U;
  }

  SCANT_DETAIL_INLINE static Pair decode(const uint8_t* from, Nibbles /*order*/) {
    return widen_f16(load_i8_as_i16(from) << 8U);
  }
};

struct E4m3Decoder {
  static constexpr DType element = DType::e4m3;
  static constexpr int64_t bits = 8;
  static constexpr float gain = 256.0F;  // f16's exponent bias is 8 more
  static constexpr bool hides_nan = true;

  // From sign-extended codes that are shifted up by 7 bits.
  SCANT_DETAIL_INLINE static W to_f16(W shifted) { return shifted & 0xBF80U; }
  // Only a NaN code carries into the top bit of the exponent.
  SCANT_DETAIL_INLINE static W restore_nan(W halves) { return halves | ((halves + 0x80U) & 0x4000U); }

  // On x86, one multiplication picks the even bytes, extends their signs and shifts them.
  SCANT_DETAIL_INLINE static void split(B codes, EvenOdd& out) {
    out.even =
        to_f16(on_neon ? signed_shift_right(as<W>(codes) << 8U, 1) : multiply_byte_pairs(as<B>(W{} + 128U), codes));
    out.odd = to_f16(signed_shift_right(as<W>(codes), 1));
  }

  // Values over `gain`.
  SCANT_DETAIL_INLINE static W load_as_f16(const uint8_t* from) {
    return restore_nan(to_f16(load_i8_as_i16(from) << 7U));
  }

  SCANT_DETAIL_INLINE static Pair decode(const uint8_t* from, Nibbles /*order*/) {
    const Pair scaled = widen_f16(load_as_f16(from));
    return {scaled.low * gain, scaled.high * gain};
  }
};

// The largest of each lane's four bytes, in its top byte.
SCANT_DETAIL_INLINE I largest_byte_in_lanes(B bytes) {
  bytes = larger(bytes, as<B>(as<I>(bytes) << 8U));
  return as<I>(larger(bytes, as<B>(as<I>(bytes) << 16U)));
}

SCANT_DETAIL_INLINE uint32_t largest_byte(B bytes) { return largest_of(largest_byte_in_lanes(bytes)) >> 24U; }

// Both decode one e8m0 code in each lane. The first is quicker, and gives infinity for a NaN.
SCANT_DETAIL_INLINE F e8m0_or_infinity(I codes) { return as<F>(larger(codes << 23U, splat_u32(0x00400000))); }
SCANT_DETAIL_INLINE F decode_e8m0(I codes) { return as<F>(as<I>(e8m0_or_infinity(codes)) | equal(codes, 0xFF)); }

struct E8m0Decoder {
  static constexpr DType element = DType::e8m0;
  static constexpr int64_t bits = 8;

  SCANT_DETAIL_INLINE static Pair decode(const uint8_t* from, Nibbles /*order*/) {
    return {decode_e8m0(load_u8_as_u32(from)), decode_e8m0(load_u8_as_u32(from + lanes))};
  }
};
