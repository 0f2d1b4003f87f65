// The Panels that turn a quantized weight, and a dense x, into int16: what they share, and two that need nothing of a
// format but its Decoder. Each decodes a strip of tile_cols rows in two passes, first every row's amax and then its
// integers, so that no pass is one long chain of dependent steps.
//
// A row's largest weight sets its scale, so beside an outlier the others keep few bits or none. They are dithered: then
// their errors are nearly random whatever the data, and the guard can tell their size from the scales alone.

// A dither is a fraction plus 1.5 * 2^17, so that adding it to a value leaves the integer part of the sum in bits 6 to
// 21. The fractions step by irrational amounts, so they cover [0, 1) evenly along any stride.
struct Dithers {
  static constexpr int64_t starts = 61;

  float at[starts * max_lanes + chunk];
};

// A dither has 6 bits, so up to this share of a step is the same error for all equal weights. It does not average out,
// and on a long K it outgrows the random part.
inline constexpr float dither_bias = 1.0F / 80;

constexpr Dithers make_dithers() {
  Dithers dithers{};
  for (uint32_t i = 0; i < Dithers::starts * max_lanes + chunk; ++i)
    dithers.at[i] = 0x1.8p17F + static_cast<float>((i / 16 * 0x9E3779B9U + i % 16 * 0xC13FA9A9U) >> 26U) / 64;
  return dithers;
}

// For row c of a strip. Each row and each chunk starts elsewhere, or equal weights would have equal errors.
SCANT_DETAIL_INLINE const float* dithers_of(const WeightPanel& panel, int64_t c) {
  alignas(cache_line) static constexpr Dithers dithers = make_dithers();
  const float* first = dithers.at + (20 * (panel.k / chunk) % (Dithers::starts - tile_cols) + c) * max_lanes;
  __asm__("" : "+r"(first));  // or g++ carries them from row to row through the stack
  return first;
}

// Rounds low * factor and high * factor, and joins them into words. A value that is already an integer is exact.
SCANT_DETAIL_INLINE I dithered_pairs(F low, F high, F factor, const float* dithers) {
  if constexpr (!guarded) return join_u16(to_int16(low, factor), to_int16(high, factor));
  return merge_u16(as<I>(multiply_add(low, factor, load<F>(dithers))) >> 6U,
                   as<I>(multiply_add(high, factor, load<F>(dithers + chunk / 2))) << 10U);
}

// What packing x must know of a Panel's weights.
struct Int16Weights {
  float max_integer;  // the largest magnitude
  float resolution;   // a row's step, at most, over its bound; 0 if no weight is rounded
  float scale_gain;   // a weight is its integer, times its row's scale, times this
};

// No sum of int16 products can overflow, since the magnitudes of a chunk of x add up to less than 2^31 over
// max_integer. With FP8 that leaves an average value of x about 10 bits, and an outlier 15.
template <class Order>
SCANT_DETAIL_NOINLINE void pack_int16_as(const float* columns, Nibbles order, float* out, int64_t height,
                                         RoundingError& error, Int16Weights w) {
  I amax{};
  I bits{};
  F totals[4] = {};
  for (int64_t k = 0; k < chunk; k += 4) {
    SCANT_DETAIL_UNROLL
    for (int64_t i = 0; i < 4; ++i) {
      const I magnitude = magnitudes(load<F>(columns + (k + i) * lanes));
      amax = larger(amax, magnitude);
      bits |= magnitude;
      totals[i] += as<F>(magnitude);
    }
  }
  const F total = (totals[0] + totals[1]) + (totals[2] + totals[3]);
  const F finest = total * detail::divide(w.max_integer, 0x1.FEp30F);
  const F fitted = scale_for_values(bits, power_above(as<I>(finest)), finest);
  const F scale = as<F>(larger(as<I>(fitted), as<I>(as<F>(amax) * (1.0F / 32766))));
  const F factor = divide(floats(1.0F), scale);
  Residuals residuals{};
  for (int64_t first = 0; first < chunk / 2; first += lanes) {
    const float* values = columns + Order::low_value(first, order) * lanes;
    SCANT_DETAIL_UNROLL
    for (int64_t i = 0; i < lanes; ++i) {
      const float* from = values + Order::low_value(i, Nibbles::low_first) * lanes;
      const IntegerPair pair = residuals.round(load<F>(from), load<F>(from + Order::gap * lanes), scale, factor);
      store(out + (first + i) * height, join_u16(pair.low, pair.high));
    }
  }
  if (w.resolution != 0) residuals.repeated += total * (w.resolution * dither_bias);
  error.add(residuals, scale, w.resolution * w.resolution / 4);  // dithering's variance is at most 1/4
  store(out + chunk / 2 * height, poison_unless_finite(scale * w.scale_gain, amax));
}

template <class Panel>
void pack_int16(const float* columns, Nibbles order, float* out, int64_t height, RoundingError& error) {
  pack_int16_as<typename Panel::Order>(columns, order, out, height, error, Panel::weights);
}

// The Order in which neighbours share a word.
struct AdjacentPairs {
  static constexpr int64_t gap = 1;
  static constexpr int64_t low_value(int64_t d, Nibbles /*order*/) { return 2 * d; }
};

// Small models' K often ends this far into a chunk, and padding that to a whole one would cost a tenth of the time.
inline constexpr int64_t short_chunk = 64;

// A strip at the end of w repeats its last row.
SCANT_DETAIL_INLINE RowStreams<tile_cols> strip_streams(const Matrix& w, const Block& block, int64_t step) {
  int64_t rows[tile_cols];
  SCANT_DETAIL_UNROLL
  for (int64_t c = 0; c < tile_cols; ++c) rows[c] = min(block.row + c, block.row_end - 1);
  return {w, rows, block.col, block.cols(), step};
}

// Lane i is the largest lane of rows[first + i].
SCANT_DETAIL_INLINE I largest_of_rows(const I (&rows)[tile_cols], int64_t first) {
  I square[lanes];
  SCANT_DETAIL_UNROLL
  for (int64_t i = 0; i < lanes; ++i) square[i] = first + i < tile_cols ? rows[(first + i) % tile_cols] : I{};
  return reduce_each<Reduce::max>(square);
}

// A row's scale is the power of two at or below its amax, which is the largest lane of its `sizes`. Writes the scales
// and their reciprocals, and keeps each amax for the guard.
SCANT_DETAIL_INLINE void choose_row_scales(const I (&sizes)[tile_cols], const WeightPanel& panel, float* reciprocals) {
  SCANT_DETAIL_UNROLL
  for (int64_t first = 0; first < tile_cols; first += lanes) {
    const I amax = largest_of_rows(sizes, first);
    const I power = larger(amax & f32_infinity, splat_u32(1U << 23U));
    store(reciprocals + first, divide(floats(1.0F), as<F>(power)));
    // The store may overlap the next strip's scales, which are written later.
    store(panel.scales + first, poison_unless_finite(as<F>(power), amax));
    if constexpr (guarded) store(panel.sizes + first, larger(load<I>(panel.sizes + first), amax));
  }
}

// For signed codes of 8 bits whose scale covers the row. They stay exact, so only x is rounded.
template <class Decoder>
struct IntegerPanel {
  using Order = AdjacentPairs;
  static constexpr int64_t step = 2 * lanes;
  static constexpr float size_gain = 1;
  static constexpr Int16Weights weights{128, 0, 1};
  static constexpr auto pack = pack_int16<IntegerPanel>;

  static bool reads(const Matrix& w) { return w.format.has_row_scales() && can_stream(w); }

  static void decode(const Matrix& w, const Block& block, const WeightPanel& panel, float* /*transit*/) {
    return block.cols() > short_chunk ? decode_up_to<chunk>(w, block, panel)
                                      : decode_up_to<short_chunk>(w, block, panel);
  }

  template <int64_t Length>
  SCANT_DETAIL_INLINE static void decode_up_to(const Matrix& w, const Block& block, const WeightPanel& panel) {
    const RowStreams<tile_cols> rows = strip_streams(w, block, Length);
    I sizes[tile_cols];
    for (int64_t c = 0; c < tile_cols; ++c) {
      const uint8_t* from = rows.codes(c);
      float* out = panel.words + c * (chunk / 2);
      B amax{};
      SCANT_DETAIL_UNROLL
      for (int64_t k = 0; k < Length; k += vector_bytes) {
        const B codes = load<B>(from + k);
        amax = larger(amax, smaller(codes, -codes));
        store(out + k / 2, Decoder::decode_i16(from + k));
        store(out + k / 2 + lanes, Decoder::decode_i16(from + k + step));
      }
      sizes[c] = as<I>(to_float(largest_byte_in_lanes(amax) >> 24U));
    }
    float unused[max_lanes];
    choose_row_scales(sizes, panel, unused);  // for the guard's bounds alone
    for (int64_t c = 0; c < tile_cols; ++c) panel.scales[c] = 1;
  }
};

// For any codes with an f32 scale for each block. It rounds a chunk's weights to 13 bits under their largest.
template <class Decoder>
struct RoundedPanel {
  using Order = VectorPairs;
  static constexpr int64_t step = 2 * lanes;
  static constexpr float size_gain = 1;
  static constexpr Int16Weights weights{8192, 0x1p-12F, 0x1p-12F};
  static constexpr auto pack = pack_int16<RoundedPanel>;

  static bool reads(const Matrix& w) {
    return w.format.block_cols != 0 && !w.format.has_byte_scales() && can_stream(w);
  }

  static void decode(const Matrix& w, const Block& block, const WeightPanel& panel, float* /*transit*/) {
    const RowStreams<tile_cols> rows = strip_streams(w, block, chunk);
    int64_t scale_at[chunk / 16];
    for (int64_t j = 0; j < chunk / 16; ++j) scale_at[j] = (16 * j >> block_shift(w.format)) * rows.quad_step();
    Pair values[tile_cols][chunk / 2 / lanes];
    I sizes[tile_cols];
    for (int64_t c = 0; c < tile_cols; ++c) {
      const uint8_t* codes = rows.codes(c);
      const uint8_t* scales = rows.scales(c);
      I amax{};
      SCANT_DETAIL_UNROLL
      for (int64_t k = 0; k < chunk; k += 2 * lanes) {
        Pair pair = Decoder::decode(codes + k * Decoder::bits / 8, w.format.nibbles);
        pair.low *= read<float>(scales + scale_at[k / 16]);
        pair.high *= read<float>(scales + scale_at[(k + lanes) / 16]);
        values[c][k / 2 / lanes] = pair;
        amax = larger(amax, larger(magnitudes(pair.low), magnitudes(pair.high)));
      }
      sizes[c] = amax;
    }
    float reciprocals[max_lanes];
    choose_row_scales(sizes, panel, reciprocals);
    for (int64_t c = 0; c < tile_cols; ++c) {
      const float* dithers = dithers_of(panel, c);
      const F reciprocal = floats(reciprocals[c]);  // times 4096 it could overflow
      float* out = panel.words + c * (chunk / 2);
      SCANT_DETAIL_UNROLL
      for (int64_t d = 0; d < chunk / 2; d += lanes) {
        const Pair pair = values[c][d / lanes];
        store(out + d, dithered_pairs(pair.low * reciprocal, pair.high * reciprocal, floats(4096), dithers + d));
      }
    }
  }
};
