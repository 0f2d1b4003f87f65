// The GEMV, for a few rows of x. It is bound by memory, so weights are decoded in registers, from several streams.
//
// A Dot says which weights it reads(), and packs a row of x. Its accumulate() multiplies up to 3 packed rows by the
// whole steps of some rows of w. Each stream takes a quarter of the block's rows in order, so it reads one long stretch
// of memory. Its finish() then adds the tail that fills no step, for all rows of the block together, so that a short
// row of w costs little more than its length.

inline constexpr int streams = 4;
inline constexpr int64_t prefetch_distance = 1024;
// How far a stream prefetches. At half of this a Zen 5 reads 5% slower.
inline constexpr int64_t stream_lead = 2 * prefetch_distance;
// A Dot may take its streams one after another, and so read a single one. It then prefetches this far, and reads all of
// the packed x for each row of w, so that must stay in L1.
inline constexpr int64_t single_lead = streams * stream_lead;
inline constexpr int64_t single_x_bytes = int64_t{24} * 1024;
// With 32 rows to a stream, the four share their cache lines of swizzled scales.
inline constexpr int64_t gemv_block = 128;
// The rows of w whose bounds the guard gets together.
inline constexpr int64_t gemv_guard_step = 32;

// One block of y. Its arrays have an entry for each row of w, and are padded to whole vectors of those.
struct GemvBlock {
  const Slab& slab;
  const Block& block;
  int64_t whole;  // the inputs that fill steps
  int64_t stream_rows;
  float* vectors;
  bool met_nan = false;  // for a Dot whose decoder hides them
  // Where each row starts. Scales come in quads, as RowStreams has them, and the padding repeats the last row.
  alignas(cache_line) const uint8_t* codes[gemv_block];
  alignas(cache_line) const uint8_t* scales[gemv_block];
  int64_t quad_step = 0;
  // The prefetches: bytes, and rows of the block.
  int64_t lead = stream_lead;
  int64_t jump = 0;
  int64_t lead_rows = 0;
  int64_t stream_end = 0;

  GemvBlock(const Slab& of, const Block& part, int64_t step, float* memory)
      : slab(of),
        block(part),
        whole(of.p.w.cols & -step),
        stream_rows(ceil_div(part.cols(), streams)),
        vectors(memory) {
    const Matrix& w = slab.p.w;
    const int64_t count = block.cols();
    const bool has_blocks = w.format.block_cols != 0;
    fill_evenly(codes, w.at(block.col, 0), w.row_step);
    if (has_blocks && (w.format.swizzle != Swizzle::none || w.format.block_rows != 1)) {
      const Matrix copy = w;  // the compiler cannot know that no store reaches the original
      for (int64_t c = 0, first = block.col; c < count; ++c) scales[c] = copy.scale_at(first + c, 0);
    } else {
      fill_evenly(scales, has_blocks ? w.scale_at(block.col, 0) : quad_of_one, has_blocks ? w.scale_row_step : 0);
    }
    for (int64_t c = count; c % lanes != 0; ++c) {
      codes[c] = codes[c - 1];
      scales[c] = scales[c - 1];
    }
    if (has_blocks) quad_step = w.format.has_byte_scales() ? 4 : w.scale_col_step;
    if (w.format.swizzle != Swizzle::none) quad_step = swizzled_quad_step;
  }

  // Where rows are short, a stream is too, and starting one cold would cost a quarter of its time. So its last rows
  // prefetch the first of the same stream in the next block, which is taken to be as wide.
  void aim_prefetches(bool is_single, bool has_next) {
    const int64_t step = slab.p.w.row_step;
    lead = is_single ? single_lead : stream_lead;
    if (step <= 0 || step > 2 * lead) return;
    lead_rows = min(ceil_div(lead, step), is_single ? gemv_block : stream_rows);
    lead = lead_rows * step;
    jump = has_next && !is_single ? (block.cols() - stream_rows) * step : 0;
  }

  // What a stream prefetches while the first one in an accumulate() reads row c.
  int64_t ahead(int64_t c) const { return c + lead_rows < stream_end ? lead : lead + jump; }

  // A row of 64 inputs takes a few cycles, so even its address is worth finding in vectors.
  void fill_evenly(const uint8_t** starts, const uint8_t* first, int64_t step) const {
    using Addresses = uintptr_t __attribute__((vector_size(vector_bytes)));
    constexpr int64_t width = vector_bytes / sizeof(uintptr_t);
    Addresses next{};
    SCANT_DETAIL_UNROLL
    for (int64_t i = 0; i < width; ++i) next[i] = reinterpret_cast<uintptr_t>(first) + static_cast<uintptr_t>(i * step);
    for (int64_t c = 0, count = block.cols(); c < count; c += width, next += static_cast<uintptr_t>(width * step))
      store(starts + c, next);
  }

  // The sums so far of a row of x with row c of the block, in a vector whose lanes are yet to be added up.
  float* totals(int64_t row, int64_t c) const { return vectors + ((row - block.row) * gemv_block + c) * lanes; }

  // Lane i is the sum of the totals of row c + i.
  SCANT_DETAIL_INLINE F sums(int64_t row, int64_t c) const {
    F square[lanes];
    SCANT_DETAIL_UNROLL
    for (int64_t i = 0; i < lanes; ++i) square[i] = load<F>(totals(row, c + i));
    return reduce_each<Reduce::sum>(square);
  }

  void clear_totals(int64_t row, int64_t first) const {
    for (int64_t c = first; c < pad_to(block.cols(), lanes); ++c) store(totals(row, c), F{});
  }

  SCANT_DETAIL_NOINLINE void write_sums(int64_t row, float gain, float* out) const {
    for (int64_t c = 0; c < block.cols(); c += lanes) store(out + c, sums(row, c) * gain);
  }
};

// The codes of inputs [k, k + count) of each row of a block lie at rows[c] + offset. If K ends among them, those are
// copies that are padded with zeros.
template <int64_t Bytes>
class TailCodes {
 public:
  const uint8_t* const* rows;
  int64_t offset;

  TailCodes(const GemvBlock& work, int64_t k, int64_t count)
      : rows(work.codes), offset(stored_bytes(work.slab.p.w.format.element, k)) {
    if (k + count > work.slab.p.w.cols) pad(work.slab.p.w, work.block, k, count);
  }
  TailCodes(const TailCodes&) = delete;
  TailCodes& operator=(const TailCodes&) = delete;

 private:
  SCANT_DETAIL_NOINLINE void pad(const Matrix& w, const Block& block, int64_t k, int64_t count) {
    for (int64_t c = 0; c < pad_to(block.cols(), lanes); ++c)
      copies_[c] = stage(w, {min(block.col + c, block.col_end - 1), k, w.cols - k}, count, padded_[c]);
    rows = copies_;
    offset = 0;
  }

  const uint8_t* copies_[gemv_block];
  uint8_t padded_[gemv_block][Bytes];
};

// A Dot as data, so that the loops around it are compiled once.
struct DotSteps {
  // Takes the rows of x from `row` on. The first stream has rows [first, end) of the block.
  using Accumulate = void (*)(GemvBlock&, int64_t row, int64_t first, int64_t end);

  int64_t step;
  // These two go by the number of rows of x.
  Accumulate accumulate[3];
  int together[3];    // the streams that it reads at once
  Accumulate single;  // for one row of x; may be null
  void (*finish)(GemvBlock&, int64_t row, float* sums);
};

// Beyond 2 rows of x, the sums of 4 streams would not fit in 16 registers, nor in NEON's beside their weights.
constexpr int streams_together(int rows) { return rows <= 2 || (registers == 32 && !on_neon) ? streams : streams / 2; }

// What no stream prefetches in time: its own start, unless the block before has, and the scales.
inline void prefetch_starts(const GemvBlock& work, int64_t count, bool is_first) {
  const Matrix& w = work.slab.p.w;
  const int64_t cols = work.block.cols();
  const int64_t bytes = is_first || work.lead_rows == 0 ? work.lead : 0;
  for (int64_t i = 0; i < bytes; i += cache_line) {
    for (int64_t s = 0; s < count; ++s) prefetch(work.codes[s * work.stream_rows], i);
  }
  if (w.format.scaling == Scaling::row) prefetch_bytes<3>(w.scale_at(work.block.col, 0), 0, 4 * cols + cache_line);
  for (int64_t s = 0; w.format.block_cols != 0 && s < count; ++s) {
    if (is_first) prefetch_bytes<3>(work.scales[s * work.stream_rows], 0, 4 * cache_line);
    prefetch_bytes(work.scales[s * work.stream_rows], (cols / w.format.block_rows) * w.scale_row_step, 4 * cache_line);
  }
}

SCANT_DETAIL_INLINE void gemv_block_of(const DotSteps& dot, const Slab& slab, const Block& block, const Block& all,
                                       uint8_t* scratch) {
  const Matrix& w = slab.p.w;
  float* sums = floats_at(scratch) + gemv_block;
  GemvBlock work(slab, block, dot.step, sums + gemv_block);
  const bool is_single = dot.single != nullptr && block.rows() == 1 && w.format.swizzle == Swizzle::none &&
                         slab.packed_row_bytes <= single_x_bytes;
  if (work.whole != 0) {
    work.aim_prefetches(is_single, block.col_end < all.col_end);
    prefetch_starts(work, is_single ? 1 : streams, block.col == all.col);
  }
  if (work.whole != 0 && is_single) dot.single(work, block.row, 0, streams * work.stream_rows);
  // Rows of w that meet x in several turns are taken a few at a time, so that they stay in L1.
  const int64_t batch = block.rows() <= 3 ? gemv_block : max(4096 / stored_bytes(w.format.element, w.cols), 1);
  for (int64_t first = 0; work.whole != 0 && !is_single && first < work.stream_rows; first += batch) {
    const int64_t end = min(first + batch, work.stream_rows);
    for (int64_t row = block.row, rows = 0; row < block.row_end; row += rows) {
      rows = block.row_end - row == 4 ? 2 : min(block.row_end - row, 3);
      for (int64_t s = 0; s < streams; s += dot.together[rows - 1]) {
        work.stream_end = (s + 1) * work.stream_rows;
        dot.accumulate[rows - 1](work, row, first + s * work.stream_rows, end + s * work.stream_rows);
      }
    }
  }
  const Epilogue epilogue(slab, block, floats_at(scratch));
  for (int64_t row = block.row; row < block.row_end; ++row) {
    work.clear_totals(row, work.whole != 0 ? streams * work.stream_rows : block.cols());
    dot.finish(work, row, sums);
    epilogue.write_row(row, sums);
  }
}

// Cuts a thread's share into blocks of one width, or with swizzled scales into their bands.
SCANT_DETAIL_NOINLINE inline void gemv(const DotSteps& dot, const Slab& slab, const Block& all, uint8_t* scratch) {
  const int64_t width = pad_to(ceil_div(all.cols(), ceil_div(all.cols(), gemv_block)), gemv_guard_step);
  const bool in_bands = slab.p.w.format.swizzle != Swizzle::none;
  for (Block block{all.row, all.row_end, 0, all.col}; block.col_end < all.col_end;) {
    block.col = block.col_end;
    block.col_end = min(in_bands ? (block.col | 127) + 1 : block.col + width, all.col_end);
    gemv_block_of(dot, slab, block, all, scratch);
  }
}

// The columns' factors, one row's sums, and the totals.
inline int64_t gemv_scratch(int64_t /*rows*/) { return (2 + max_gemv_rows * max_lanes) * gemv_block; }

template <class Dot>
struct Gemv {
  static void multiply(const Slab& slab, const Block& block, uint8_t* scratch) {
    static constexpr DotSteps steps{
        Dot::step,
        {Dot::template accumulate<1, Dot::together(1)>, Dot::template accumulate<2, Dot::together(2)>,
         Dot::template accumulate<3, Dot::together(3)>},
        {Dot::together(1), Dot::together(2), Dot::together(3)},
        Dot::single(),
        Dot::finish};
    gemv(steps, slab, block, scratch);
  }

  static const MatmulKernel* kernel_for(const Matrix& w) {
    static constexpr MatmulKernel kernel{1,
                                         Dot::rounds ? gemv_guard_step : streams,
                                         max_gemv_block,
                                         max_gemv_block,
                                         Dot::packed_bytes_per_chunk,
                                         Dot::pack,
                                         multiply};
    return Dot::reads(w) ? &kernel : nullptr;
  }
};
