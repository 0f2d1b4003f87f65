// The int16 Panel of FP8 weights.

// Rounds the scaled weights of a chunk to 13 bits under their largest. e4m3 is exact down to 2^-9 of that.
// BlockLength is 32, 128, or a chunk where the scale covers the row.
template <class Decoder, int64_t BlockLength>
struct Fp8Panel {
  using Order = AdjacentPairs;
  static constexpr int64_t step = 32;
  static constexpr float size_gain = Decoder::gain;
  static constexpr Int16Weights weights{8192, 0x1p-12F, 0x1p-12F * Decoder::gain};
  static constexpr auto pack = pack_int16<Fp8Panel>;
  static constexpr int64_t blocks = chunk / BlockLength;

  static bool reads(const Matrix& w) {
    return w.format.element == Decoder::element && can_stream(w) &&
           (w.format.block_cols == 0 ? chunk : w.format.block_cols) == BlockLength;
  }

  // Block j's scale in lane j.
  SCANT_DETAIL_INLINE static F e8m0_scales(const uint8_t* quads, int64_t quad_step) {
    I placement{};
    SCANT_DETAIL_UNROLL
    for (uint32_t i = 0; i < lanes; ++i) placement[i] = 0x80808000U + i % 8;
    return decode_e8m0(as<I>(look_up(load_quads<2>(quads, quad_step), as<B>(placement))));
  }

  // The largest of each lane's four codes, divided by the gain. A subnormal code comes out a little high.
  SCANT_DETAIL_INLINE static F largest_in_lanes(B unsigned_codes) {
    constexpr FloatFormat format = float_format(Decoder::element);
    const I top = largest_byte_in_lanes(unsigned_codes) >> 24U;
    const I bits = (top << (23 - format.mantissa_bits)) + ((127U - f16_format.bias()) << 23U);
    return as<F>((bits & ~equal(top, 0)) | signed_above(top, format.largest));
  }

  // The magnitudes of a row's largest scaled codes, in some lane each. Its scales go to `scales`.
  template <int64_t Length>
  SCANT_DETAIL_INLINE static I measure(const uint8_t* codes, const uint8_t* quads, int64_t quad_step, float* scales) {
    if constexpr (BlockLength == 32) {
      B rows[lanes] = {};
      SCANT_DETAIL_UNROLL
      for (int64_t j = 0; j < blocks; ++j) {
        rows[j] = (lanes == 8 ? load<B>(codes + 32 * j) : as<B>(load_u16_as_u32(codes + 32 * j))) & 0x7F;
      }
      const F each = e8m0_scales(quads, quad_step);
      store(scales, each);
      return magnitudes(largest_in_lanes(reduce_each<Reduce::max>(rows)) * each);
    } else {
      I sizes{};
      SCANT_DETAIL_UNROLL
      for (int64_t j = 0; j < blocks; ++j) {
        B largest{};
        SCANT_DETAIL_UNROLL
        for (int64_t i = 0; i < Length / blocks; i += vector_bytes)
          largest = larger(largest, load<B>(codes + j * BlockLength + i) & 0x7F);
        scales[j] = blocks == 1 ? 1.0F : read<float>(quads + j * quad_step);
        sizes = larger(sizes, magnitudes(largest_in_lanes(largest) * scales[j]));
      }
      return sizes;
    }
  }

  static void decode(const Matrix& w, const Block& block, const WeightPanel& panel, float* /*transit*/) {
    if constexpr (blocks == 1) {
      if (block.cols() <= short_chunk) return decode_up_to<short_chunk>(w, block, panel);
    }
    decode_up_to<chunk>(w, block, panel);
  }

  template <int64_t Length>
  SCANT_DETAIL_INLINE static void decode_up_to(const Matrix& w, const Block& block, const WeightPanel& panel) {
    constexpr int64_t vectors = Length / vector_bytes;
    const RowStreams<tile_cols> rows = strip_streams(w, block, Length);
    const int64_t quad_step = rows.quad_step();
    EvenOdd halves[tile_cols][vectors];
    I sizes[tile_cols];
    float factors[tile_cols][lanes];
    for (int64_t c = 0; c < tile_cols; ++c) {
      const uint8_t* codes = rows.codes(c);
      sizes[c] = measure<Length>(codes, rows.scales(c), quad_step, factors[c]);
      SCANT_DETAIL_UNROLL
      for (int64_t v = 0; v < vectors; ++v) Decoder::split(load<B>(codes + v * vector_bytes), halves[c][v]);
    }
    float reciprocals[max_lanes];
    choose_row_scales(sizes, panel, reciprocals);
    // For a block of zeros a factor may overflow; the NaN that then results has an integer part of 0.
    for (int64_t c = 0; c < tile_cols; ++c) {
      if constexpr (BlockLength == 32) {
        store(factors[c], load<F>(factors[c]) * reciprocals[c] * 4096.0F);
      } else {
        for (int64_t j = 0; j < blocks; ++j) factors[c][j] = factors[c][j] * reciprocals[c] * 4096.0F;
      }
    }
    float* out = panel.words;
    for (int64_t c = 0; c < tile_cols; ++c, out += chunk / 2) {
      const float* dithers = dithers_of(panel, c);
      SCANT_DETAIL_UNROLL
      for (int64_t i = 0; i < 2 * vectors; ++i) {
        const F factor = floats(factors[c][i * 2 * lanes / BlockLength]);
        const EvenOdd& both = halves[c][i / 2];
        store(out + i * lanes,
              dithered_pairs(half_of(both.even, i % 2), half_of(both.odd, i % 2), factor, dithers + i * lanes));
      }
    }
  }
};
