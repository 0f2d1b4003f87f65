// The GEMV for a weight that is stored as [K, N]. Vectors lie across the rows of w, and a sweep adds a few stored rows
// to sums that stay in L1.

// More streams than this would not fit in a set of L1, if N is a multiple of 4096.
inline constexpr int64_t max_sweep_depth = 8;
// Wide elements are bound by memory, so they take half as many, and their next sweep is prefetched into L1.
constexpr int64_t sweep_depth(DType element) { return size_of(element) == 1 ? max_sweep_depth : max_sweep_depth / 2; }

struct ColumnSweep {
  const uint8_t* lines[max_sweep_depth];  // the stored rows
  int64_t ahead;                          // the bytes to those of the next sweep
  int64_t cols;                           // a multiple of 2 * lanes
  const float* x;
  int64_t x_step;
  const float* scales;  // of the block that the sweep lies in; null if the scales do not vary along K
  float* sums;          // [row of x][max_gemv_block]
  Nibbles order;
};

// A Decoder whose elements hold two codes has decode_across(), which gives one of the two for 2 * lanes elements.
template <class Decoder, int Rows>
SCANT_DETAIL_NOINLINE void sweep_columns(const ColumnSweep& sweep) {
  constexpr int64_t inputs = codes_per_element(Decoder::element);
  constexpr int64_t size = size_of(Decoder::element);
  constexpr int64_t depth = sweep_depth(Decoder::element) * inputs;
  const ColumnSweep s = sweep;  // the compiler cannot know that no store reaches the original
  F x[Rows][depth];
  const int64_t swap = inputs == 2 && s.order == Nibbles::high_first ? 1 : 0;
  for (int r = 0; r < Rows; ++r) {
    for (int64_t i = 0; i < depth; ++i) x[r][i] = floats(s.x[r * s.x_step + (i ^ swap)]);
  }
  for (int64_t n = 0; n < s.cols; n += 2 * lanes) {
    Pair sums[Rows] = {};
    SCANT_DETAIL_UNROLL
    for (int64_t i = 0; i < depth; ++i) {
      const uint8_t* from = s.lines[i / inputs] + n * size;
      if (i % inputs == 0) prefetch<size == 1 ? 2 : 3>(from, s.ahead);
      Pair values{};
      if constexpr (inputs == 2) {
        values = Decoder::decode_across(from, i % 2);
      } else {
        values = Decoder::decode(from, s.order);
      }
      SCANT_DETAIL_UNROLL
      for (int r = 0; r < Rows; ++r)
        sums[r] = {multiply_add(values.low, x[r][i], sums[r].low), multiply_add(values.high, x[r][i], sums[r].high)};
    }
    const Pair scales = s.scales != nullptr ? load<Pair>(s.scales + n) : Pair{floats(1.0F), floats(1.0F)};
    SCANT_DETAIL_UNROLL
    for (int r = 0; r < Rows; ++r) {
      float* to = s.sums + r * max_gemv_block + n;
      store(to, multiply_add(sums[r].low, scales.low, load<F>(to)));
      store(to + lanes, multiply_add(sums[r].high, scales.high, load<F>(to + lanes)));
    }
  }
}

class ColumnBlock {
 public:
  using Sweeper = void (*)(const ColumnSweep&);

  // The columns' factors, their scales as floats and as stored, the totals, and the sums of one chunk.
  static int64_t scratch(int64_t /*rows*/) { return (6 + 2 * max_gemv_rows) * max_gemv_block + 4 * cache_line; }

  // The sweepers take one row of x, and three.
  ColumnBlock(const Slab& slab, const Block& block, uint8_t* scratch, Sweeper one, Sweeper three)
      : slab_(slab),
        block_(block),
        w_(slab.p.w),
        one_(one),
        three_(three),
        factors_(floats_at(scratch)),
        scales_(factors_ + max_gemv_block),
        totals_(scales_ + max_gemv_block),
        sums_(totals_ + max_gemv_rows * max_gemv_block),
        stored_scales_(scratch + 4 * (2 + 2 * max_gemv_rows) * max_gemv_block) {}

  SCANT_DETAIL_NOINLINE void run() const {
    const int64_t width = pad_to(block_.cols(), 2 * lanes);
    const int64_t inputs = sweep_depth(w_.format.element) * codes_per_element(w_.format.element);
    // Summing a chunk at a time keeps the rounding error of a long sum small.
    for (int64_t first = 0; first < w_.cols; first += chunk) {
      float* part = first == 0 ? totals_ : sums_;
      for (int64_t row = 0; row < block_.rows(); ++row)
        std::memset(part + row * max_gemv_block, 0, static_cast<std::size_t>(width) * sizeof(float));
      for (int64_t k = first; k < min(first + chunk, w_.cols); k += inputs) {
        if (w_.format.block_cols != 0 && (k & (w_.format.block_cols - 1)) == 0) load_block_scales(k);
        add_inputs(k, part);
      }
      for (int64_t row = 0; first != 0 && row < block_.rows(); ++row) {
        for (int64_t i = row * max_gemv_block; i < row * max_gemv_block + width; i += lanes)
          store(totals_ + i, load<F>(totals_ + i) + load<F>(sums_ + i));
      }
    }
    const Epilogue epilogue(slab_, block_, factors_);
    for (int64_t row = 0; row < block_.rows(); ++row)
      epilogue.write_row(block_.row + row, totals_ + row * max_gemv_block);
  }

 private:
  // Scales mostly lie by rows even where the codes do not, so 16 bytes of each row's are transposed at a time.
  void load_block_scales(int64_t k) const {
    const int64_t size = size_of(w_.format.scale);
    const int64_t line_bytes = size * max_gemv_block + cache_line;
    const int64_t line = (k >> block_shift(w_.format)) % (16 / size);
    if (line == 0) {
      const Block part{block_.col, block_.col_end, k, min(k + 16 / size * w_.format.block_cols, w_.cols)};
      copy_scales(w_, part, stored_scales_, size, line_bytes);
    }
    const Matrix lines{stored_scales_, 16 / size, block_.cols(), line_bytes, size, unscaled(w_.format.scale)};
    for (int64_t n = 0; n < block_.cols(); n += chunk)
      widen(lines, {line, n, min(chunk, block_.cols() - n)}, Fold::none, scales_ + n);
  }

  void add_inputs(int64_t k, float* sums) const {
    static constexpr uint8_t zeros[4 * max_gemv_block] = {};
    const Matrix stored = transposed(elements_of(w_, {block_.col, block_.col_end, k, w_.cols}));
    uint8_t staging[max_sweep_depth][2 * vector_bytes];
    const int64_t depth = sweep_depth(w_.format.element);
    ColumnSweep sweep{};
    sweep.ahead = depth * stored.row_step;
    sweep.x_step = slab_.packed_row_bytes / 4;
    sweep.order = w_.format.nibbles;
    for (int64_t col = 0, count = 0; col < stored.cols; col += count) {
      count = next_length(stored.cols, col, 2 * lanes);
      for (int64_t d = 0; d < depth; ++d)
        sweep.lines[d] = d < stored.rows ? fetch(stored, {d, col, count}, 2 * lanes, staging[d]) : zeros;
      sweep.cols = pad_to(count, 2 * lanes);
      sweep.scales = w_.format.block_cols != 0 ? scales_ + col : nullptr;
      for (int64_t row = 0, rows = 0; row < block_.rows(); row += rows) {
        rows = block_.rows() - row >= 3 ? 3 : 1;
        sweep.x = floats_at(slab_.packed_row(block_.row + row)) + k;
        sweep.sums = sums + row * max_gemv_block + col;
        (rows == 3 ? three_ : one_)(sweep);
      }
    }
  }

  const Slab& slab_;
  const Block& block_;
  const Matrix& w_;
  Sweeper one_;
  Sweeper three_;
  float* factors_;
  float* scales_;
  float* totals_;
  float* sums_;
  uint8_t* stored_scales_;
};

template <class Decoder>
struct ColumnGemv {
  static void multiply(const Slab& slab, const Block& block, uint8_t* scratch) {
    ColumnBlock(slab, block, scratch, sweep_columns<Decoder, 1>, sweep_columns<Decoder, 3>).run();
  }

  static const MatmulKernel* kernel_for(const Matrix& w) {
    static constexpr MatmulKernel kernel{1,         cache_line,   max_gemv_block, max_gemv_block,
                                         4 * chunk, pack_f32_row, multiply};
    return w.format.element == Decoder::element && w.has_contiguous_cols() ? &kernel : nullptr;
  }
};
