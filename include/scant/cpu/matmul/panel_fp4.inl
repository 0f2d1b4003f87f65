// The int16 Panel of FP4 weights.

// Multiplies each code by its block's scale relative to the chunk's largest. That is exact for scales down to 2^-5 of
// the largest in NVFP4, and 2^-9 in MXFP4. A step gives 8 vectors: one for each nibble of a word, in each half block.
template <class Scales>
struct Fp4Int16Panel {
  static constexpr int64_t step = fp4_step;
  static constexpr int64_t gap = 4;
  // An e4m3 scale can be nearly twice its power of two.
  static constexpr float top = Scales::block == 16 ? 256.0F : 512.0F;
  static constexpr float unit_gain = 0.5F * Scales::gain / top;
  static constexpr auto pack = pack_int16<Fp4Int16Panel>;
  static constexpr auto refine = refine_int16<Fp4Int16Panel>;

  static constexpr int64_t low_value(int64_t d, Nibbles order) {
    const int64_t vector = d / lanes;
    return vector / 8 * step + 16 * block_in_lane(d % lanes) + vector / 4 % 2 * 8 +
           ((vector % 4) ^ (order == Nibbles::high_first ? 1 : 0));
  }

  SCANT_DETAIL_INLINE static void expand(I codes, W multipliers, float* out) {
    static constexpr ByteTable values = fp4_table(8, 0);  // as a high byte: 2^11 times the doubled value
    SCANT_DETAIL_UNROLL
    for (uint32_t nibble = 0; nibble < 2; ++nibble) {
      const W both = as<W>(look_up(load<B>(values.bytes), as<B>(codes >> 4 * nibble & 0x0F0F0F0FU)));
      store(out + nibble * lanes, multiply_high(both << 8U, multipliers));
      store(out + (2 + nibble) * lanes, multiply_high(both & 0xFF00U, multipliers));
    }
  }

  template <int64_t Steps>
  SCANT_DETAIL_INLINE static uint32_t decode_steps(const Runs<tile_cols>& runs, float* strip, float* units) {
    const int64_t quad_step = runs.quad_step();
    I codes[tile_cols][Steps][2];
    F scales[tile_cols][Steps];
    StripBounds bounds;
    for (int64_t c = 0; c < tile_cols; ++c) {
      SCANT_DETAIL_UNROLL
      for (int64_t i = 0; i < Steps; ++i) {
        const Fp4Codes both = load_fp4_step(runs.codes(c) + i * (step / 2));
        codes[c][i][0] = both.first;
        codes[c][i][1] = both.second;
        // Some quantizers give a block of zeros the scale 1, which must not cost its neighbours their precision.
        const F used = as<F>(~equal((both.first | both.second) & 0x77777777U, 0) & bits_of(1.0F));
        scales[c][i] = Scales::load_step(runs.scales(c) + i * Scales::quads * quad_step, quad_step) * used;
        bounds.add(c, i == 0, scales[c][i]);
      }
    }
    float reciprocals[max_lanes];
    const uint32_t coarse = choose_units(bounds, Scales::block == 16 ? 5 : 9, units, reciprocals);
    for (int64_t c = 0; c < tile_cols; ++c) {
      float* out = strip + c * (chunk / 2);
      SCANT_DETAIL_UNROLL
      for (int64_t i = 0; i < Steps; ++i) {
        const I multiplier = to_int16(scales[c][i] * reciprocals[c], floats(16 * top));
        const W multipliers = as<W>(join_words(multiplier, multiplier));
        expand(codes[c][i][0], multipliers, out + 8 * i * lanes);
        expand(codes[c][i][1], multipliers, out + (8 * i + 4) * lanes);
      }
    }
    return coarse;
  }

  static uint32_t decode(const Matrix& w, const Block& block, const WeightPanel& panel) {
    const Runs<tile_cols> runs = strip_runs(w, block, step);
    if (block.cols() > step) return decode_steps<chunk / step>(runs, panel.dwords, panel.units);
    return decode_steps<1>(runs, panel.dwords, panel.units);
  }
};
