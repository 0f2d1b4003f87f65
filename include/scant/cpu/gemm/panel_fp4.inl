// The int16 Panel of FP4 weights.

// The Order in which Fp4Panel::expand() leaves the codes.
struct Fp4Pairs {
  static constexpr int64_t gap = 4;

  static constexpr int64_t low_value(int64_t d, Nibbles order) {
    const int64_t vector = d / lanes;
    return vector / 8 * fp4_step + 16 * block_in_lane(d % lanes) + vector / 4 % 2 * 8 +
           ((vector % 4) ^ (order == Nibbles::high_first ? 1 : 0));
  }
};

// Multiplies each code by its block's scale relative to the chunk's largest. That is exact for scales down to 2^-5 of
// the largest in NVFP4, and 2^-8 in MXFP4; a row with a smaller one is rounded from floats. A step gives 8 vectors: one
// for each nibble of a halfword, in each half block.
template <int64_t BlockLength>
struct Fp4Panel {
  using Order = Fp4Pairs;
  using Scales = Fp4Scales<BlockLength>;
  static constexpr int64_t step = fp4_step;
  static constexpr float top = 256;  // the multiplier of a block whose scale equals the row's
  static constexpr float size_gain = 6 * Scales::gain;
  // An e4m3 scale can be 1.875 times its power of two. Most rows are exact, so the guard is told a sixth of the true
  // step, and a row that is rounded makes up for that with a bound of rounded_gain times its scale.
  static constexpr Int16Weights weights{12 * top * (BlockLength == 16 ? 1.875F : 1), 1 / (6 * 12 * top),
                                        0.5F * Scales::gain / top};
  static constexpr float rounded_gain = 8;
  static constexpr auto pack = pack_int16<Fp4Panel>;
  static constexpr uint32_t exact_octaves = Scales::block == 16 ? 5 : 8;

  static bool reads(const Matrix& w) { return w.format.block_cols == BlockLength && can_stream(w); }

  SCANT_DETAIL_INLINE static void expand(I codes, W multipliers, float* out) {
    static constexpr ByteTable values = fp4_table(8, 0);  // as a high byte: 2^11 times the doubled value
    SCANT_DETAIL_UNROLL
    for (uint32_t nibble = 0; nibble < 2; ++nibble) {
      const W both = as<W>(look_up(load<B>(values.bytes), as<B>(codes >> 4 * nibble & 0x0F0F0F0FU)));
      store(out + nibble * lanes, multiply_high(both << 8U, multipliers));
      store(out + (2 + nibble) * lanes, multiply_high(both & 0xFF00U, multipliers));
    }
  }

  // A bit for each row with a block's scale too far below its own. `smallest` is negated, so that zeros do not
  // count.
  SCANT_DETAIL_INLINE static uint32_t inexact_rows(const I (&smallest)[tile_cols], const float* scales) {
    I inexact{};
    SCANT_DETAIL_UNROLL
    for (int64_t first = 0; first < tile_cols; first += lanes) {
      const I negated = largest_of_rows(smallest, first);
      const I bit = splat_u32(1U << first) << lane_numbers();
      inexact |= signed_above(load<I>(scales + first) + negated, exact_octaves << 23U) & ~equal(negated, 0) & bit;
    }
    return static_cast<uint32_t>(sum_of(to_float(inexact)));
  }

  SCANT_DETAIL_NOINLINE static void round_row(const Matrix& w, const Block& strip, int64_t c,
                                              const WeightPanel& panel) {
    alignas(cache_line) float values[chunk] = {};
    widen(w, {strip.row + c, strip.col, strip.cols()}, Fold::blocks, values);
    if (panel.sizes[c] < rounded_gain * panel.scales[c]) panel.sizes[c] = rounded_gain * panel.scales[c];
    const F reciprocal = divide(floats(1.0F), floats(panel.scales[c]));
    for (int64_t first = 0; first < panel.depth; first += fp4_step / 2) {
      Fp4Columns columns;
      deal_fp4_step(values + 2 * first, w.format.nibbles, columns);
      SCANT_DETAIL_UNROLL
      for (int64_t v = 0; v < 8; ++v) {
        const F* low = &columns[v / 4 * 2 + v % 2][v % 4 / 2];
        store(panel.words + c * (chunk / 2) + first + v * lanes,
              dithered_pairs(low[0] * reciprocal, low[2] * reciprocal, floats(1 / weights.scale_gain),
                             dithers_of(panel, c) + first + v * lanes));
      }
    }
  }

  template <int64_t Steps>
  SCANT_DETAIL_INLINE static uint32_t decode_steps(const RowStreams<tile_cols>& rows, const WeightPanel& panel) {
    const int64_t quad_step = rows.quad_step();
    I codes[tile_cols][Steps][2];
    F scales[tile_cols][Steps];
    I largest[tile_cols];
    I smallest[tile_cols];
    for (int64_t c = 0; c < tile_cols; ++c) {
      SCANT_DETAIL_UNROLL
      for (int64_t i = 0; i < Steps; ++i) {
        const Fp4Codes both = load_fp4_step(rows.codes(c) + i * (step / 2));
        codes[c][i][0] = both.first;
        codes[c][i][1] = both.second;
        // Some quantizers give a block of zeros the scale 1, which must not cost its neighbours their precision.
        const F used = as<F>(~equal((both.first | both.second) & 0x77777777U, 0) & bits_of(1.0F));
        scales[c][i] = Scales::load_step(rows.scales(c) + i * Scales::quads * quad_step, quad_step) * used;
        const I size = magnitudes(scales[c][i]);
        largest[c] = i == 0 ? size : larger(largest[c], size);
        smallest[c] = i == 0 ? 0U - size : larger(smallest[c], 0U - size);
      }
    }
    float reciprocals[max_lanes];
    choose_row_scales(largest, panel, reciprocals);
    for (int64_t c = 0; c < tile_cols; ++c) {
      float* out = panel.words + c * (chunk / 2);
      SCANT_DETAIL_UNROLL
      for (int64_t i = 0; i < Steps; ++i) {
        const I multiplier = to_int16(scales[c][i] * reciprocals[c], floats(16 * top));
        const W multipliers = as<W>(join_u16(multiplier, multiplier));
        expand(codes[c][i][0], multipliers, out + 8 * i * lanes);
        expand(codes[c][i][1], multipliers, out + (8 * i + 4) * lanes);
      }
    }
    return inexact_rows(smallest, panel.scales);
  }

  static void decode(const Matrix& w, const Block& block, const WeightPanel& panel, float* /*transit*/) {
    const RowStreams<tile_cols> rows = strip_streams(w, block, step);
    const uint32_t inexact =
        block.cols() > step ? decode_steps<chunk / step>(rows, panel) : decode_steps<1>(rows, panel);
    for (int64_t c = 0; inexact != 0 && c < block.rows(); ++c) {
      if ((inexact >> c & 1U) != 0) round_row(w, block, c, panel);
    }
  }
};
