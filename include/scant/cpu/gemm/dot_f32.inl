// The GEMV in f32 that needs nothing of a format but its Decoder.

inline void pack_f32_row(const Slab& slab, int64_t row, uint8_t* /*scratch*/) {
  const XRow x(slab, row);
  for (int64_t k = 0; k < slab.x.cols; k += chunk) x.read(k, floats_at(slab.packed_row(row)) + k);
}

// With BlockScales, each weight is multiplied by the scale of its block as it is decoded.
template <class Decoder, bool BlockScales = false>
struct FloatDot {
  static constexpr int64_t packed_bytes_per_chunk = 4 * chunk;
  static constexpr auto pack = pack_f32_row;
  static constexpr bool rounds = false;
  static constexpr auto together = streams_together;
  static constexpr DotSteps::Accumulate single() { return nullptr; }
  static constexpr int64_t step = 2 * lanes;
  static constexpr int64_t size = Decoder::bits / 8;

  static bool reads(const Matrix& w) {
    return w.format.element == Decoder::element && w.has_contiguous_rows() && (w.format.block_cols != 0) == BlockScales;
  }

  // `low` and `high` lead to the scales of the two vectors.
  SCANT_DETAIL_INLINE static Pair decode(const uint8_t* codes, const uint8_t* scales, int64_t low, int64_t high) {
    const Pair weights = Decoder::decode(codes, Nibbles::low_first);
    if constexpr (!BlockScales) return weights;
    return {weights.low * read<float>(scales + low), weights.high * read<float>(scales + (lanes < 16 ? low : high))};
  }

  template <int Rows, int Streams>
  static void accumulate(GemvBlock& work, int64_t row, int64_t first, int64_t end) {
    // Partial sums of this length keep the rounding error of a long sum small.
    constexpr int64_t length = 8 * chunk;
    const float* x = floats_at(work.slab.packed_row(row));
    const int64_t x_step = work.slab.packed_row_bytes / 4;
    const int shift = block_shift(work.slab.p.w.format);
    const int64_t whole = work.whole;
    const int64_t each = work.stream_rows;
    const int64_t quad_step = work.quad_step;
    float* out = work.totals(row, 0);
    for (int64_t c = first; c < end; ++c) {
      const int64_t ahead = work.ahead(c);
      for (int64_t start = 0; start < whole; start += length) {
        F sums[Rows][Streams] = {};
        for (int64_t k = start, stop = min(start + length, whole); k < stop; k += step) {
          SCANT_DETAIL_UNROLL
          for (int s = 0; s < Streams; ++s) {
            const uint8_t* codes = work.codes[c + s * each] + k * size;
            prefetch(codes, ahead);
            const Pair weights =
                decode(codes, work.scales[c + s * each], (k >> shift) * quad_step, ((k + lanes) >> shift) * quad_step);
            SCANT_DETAIL_UNROLL
            for (int r = 0; r < Rows; ++r) {
              const float* values = x + r * x_step + k;
              sums[r][s] = multiply_add(weights.high, load<F>(values + lanes),
                                        multiply_add(weights.low, load<F>(values), sums[r][s]));
            }
          }
        }
        SCANT_DETAIL_UNROLL
        for (int i = 0; i < Rows * Streams; ++i) {
          float* to = out + (i / Streams * gemv_block + c + i % Streams * each) * lanes;
          store(to, start == 0 ? sums[i / Streams][i % Streams] : load<F>(to) + sums[i / Streams][i % Streams]);
        }
      }
    }
  }

  static void finish(GemvBlock& work, int64_t row, float* sums) {
    const Matrix& w = work.slab.p.w;
    const int64_t k = work.whole;
    const float* x = floats_at(work.slab.packed_row(row)) + k;
    const int shift = block_shift(w.format);
    if (k == 0) work.clear_totals(row, 0);
    uint8_t staging[step * size];
    for (int64_t c = 0; k < w.cols && c < work.block.cols(); ++c) {
      const Pair weights = decode(stage(w, {work.block.col + c, k, w.cols - k}, step, staging), work.scales[c],
                                  (k >> shift) * work.quad_step, ((w.cols - 1) >> shift) * work.quad_step);
      const F total = multiply_add(weights.low, load<F>(x), load<F>(work.totals(row, c)));
      store(work.totals(row, c), multiply_add(weights.high, load<F>(x + lanes), total));
    }
    work.write_sums(row, 1, sums);
  }
};
