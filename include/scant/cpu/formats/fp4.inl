// Decoders of FP4: to floats in order, and to small integers with one block of 16 in each lane.

struct ByteTable {
  alignas(vector_bytes) uint8_t bytes[vector_bytes] = {};
};

// For look_up(): the high byte of each code's f16, whose low byte is 0.
constexpr ByteTable fp4_as_f16() {
  constexpr int high[8] = {0, 0x38, 0x3C, 0x3E, 0x40, 0x42, 0x44, 0x46};
  ByteTable table;
  for (int i = 0; i < vector_bytes; ++i) table.bytes[i] = static_cast<uint8_t>(high[i & 7] | (i & 8) << 4);
  return table;
}

struct E2m1Decoder {
  static constexpr DType element = DType::e2m1;
  static constexpr int64_t bits = 4;

  // From a code in bits 8 to 11 of each halfword.
  SCANT_DETAIL_INLINE static Pair look(W placed) {
    static constexpr ByteTable halves = fp4_as_f16();
    return widen_f16(as<W>(look_up(load<B>(halves.bytes), as<B>(placed & 0x0F00U))));
  }

  // The low or the high nibbles of 2 * lanes bytes.
  SCANT_DETAIL_INLINE static Pair decode_across(const uint8_t* from, int64_t high) {
    if constexpr (lanes == 16) {
      static constexpr float values[16] = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6, -0.0F, -0.5F, -1, -1.5F, -2, -3, -4, -6};
      const int shift = high != 0 ? 4 : 0;
      return {look_up_floats(load<F>(values), load_u8_as_u32(from) >> shift),
              look_up_floats(load<F>(values), load_u8_as_u32(from + lanes) >> shift)};
    } else {
      return look(load_i8_as_i16(from) << (high != 0 ? 4 : 8));
    }
  }

  // The scalar ISA has no look-up. There a byte's two codes go to bit 9 of a lane's two halfwords, and their signs to
  // bit 15, which makes an f16 of each.
  SCANT_DETAIL_INLINE static Pair decode(const uint8_t* from, Nibbles order) {
    const I bytes = load_u8_as_u32(from);
    if constexpr (lanes > 4)
      return look(as<W>(order == Nibbles::low_first ? bytes << 8U | bytes << 20U : bytes << 4U | bytes << 24U));
    const I placed = order == Nibbles::low_first ? bytes << 9U | bytes << 21U : bytes << 5U | bytes << 25U;
    const Pair scaled = widen_f16(as<W>((placed & 0x0E000E00U) | (placed << 3U & 0x80008000U)));
    return {scaled.low * 0x1p14F, scaled.high * 0x1p14F};  // f16's exponent bias is 14 more
  }
};

// The integer kernels take two vectors of codes in a step. Its words are dealt so that a lane holds the first 8 codes
// of a 16-block in `first` and the rest in `second`. A block's sum then forms within one lane, and one vector of scales
// serves the whole step.
inline constexpr int64_t fp4_step = 16 * lanes;

constexpr int64_t block_in_lane(int64_t lane) { return (lane & 2) / 2 * (lanes / 2) + lane / 4 * 2 + (lane & 1); }

constexpr int64_t lane_of_block(int64_t block) {
  return block % (lanes / 2) / 2 * 4 + block / (lanes / 2) * 2 + block % 2;
}

struct Fp4Codes {
  I first;
  I second;
};

SCANT_DETAIL_INLINE Fp4Codes load_fp4_step(const uint8_t* from) {
  const I a = load<I>(from);
  const I b = load<I>(from + vector_bytes);
  return {alternate_words<0>(a, b), alternate_words<1>(a, b)};
}

// For look_up(): offset + factor * twice the value of each code. Twice an e2m1 value is an integer, at most 12.
constexpr ByteTable fp4_table(int factor, int offset) {
  constexpr int doubled[8] = {0, 1, 2, 3, 4, 6, 8, 12};
  ByteTable table;
  for (int i = 0; i < vector_bytes; ++i) {
    table.bytes[i] = static_cast<uint8_t>(offset + ((i & 8) != 0 ? -factor : factor) * doubled[i & 7]);
  }
  return table;
}

// For look_up(): puts the scale of lane i at byte `offset + i * step`, and zeros elsewhere.
constexpr ByteTable scale_placement(int64_t blocks_per_scale, int64_t step, int64_t offset) {
  ByteTable table;
  for (uint8_t& byte : table.bytes) byte = 0x80;
  for (int64_t i = 0; i < lanes; ++i)
    table.bytes[offset + i * step] = static_cast<uint8_t>(block_in_lane(i) / blocks_per_scale);
  return table;
}

// Gives a step's scales, divided by `gain`, lane by lane. An e8m0 NaN comes as infinity.
template <int64_t BlockLength>
struct Fp4Scales {
  static constexpr int64_t block = BlockLength;
  static constexpr int quads = static_cast<int>(ceil_div(fp4_step / block, 4));
  // Steps that share those quads of 4 scales: with 4 lanes, a step of MXFP4 has only two scales.
  static constexpr int64_t steps = 4 * quads * block / fp4_step;
  static constexpr float gain = block == 16 ? E4m3Decoder::gain : 1.0F;

  SCANT_DETAIL_INLINE static F load_step(const uint8_t* from, int64_t quad_step, int64_t step = 0) {
    static constexpr ByteTable placement = block == 16 ? scale_placement(1, 2, 1) : scale_placement(2, 4, 0);
    const B places = load<B>(placement.bytes) + static_cast<uint8_t>(steps == 1 ? 0 : 2 * step);
    const B placed = look_up(load_quads<quads>(from, quad_step), places);
    if constexpr (block == 16) {
      return widen_f16(E4m3Decoder::restore_nan(E4m3Decoder::to_f16(signed_shift_right(as<W>(placed), 1)))).low;
    } else {
      return e8m0_or_infinity(as<I>(placed));
    }
  }

  // The same for `lanes` pairs of scales: the first of each, and the second.
  SCANT_DETAIL_INLINE static Pair load_pairs(const uint8_t* from) {
    if constexpr (block == 16) {
      return split_even_odd(widen_f16(E4m3Decoder::load_as_f16(from)));
    } else {
      return {e8m0_or_infinity(load_u16_as_u32(from) & 0xFFU), e8m0_or_infinity(load_u16_as_u32(from) >> 8U)};
    }
  }
};
