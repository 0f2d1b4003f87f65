// The GEMM's loops around its tiles: which part of w is decoded when, and the way from a block's sums to y.
//
// A Panel says which weights it reads(), and has two more functions. decode() fills a WeightPanel from a block of w
// that is at most a chunk wide, padded with zeros to `step` values. pack() gets a chunk of `lanes` rows of x as one
// vector for each k, and writes word d to out + d * height. If it rounds, it adds what that loses to the rows' error.

// A Panel and a Math as data, so that the loops are compiled once.
struct GemmSteps {
  void (*decode)(const Matrix& w, const Block&, const WeightPanel&, float* transit);
  int64_t step;
  float size_gain;
  int64_t depth;
  bool has_scales;
  bool on_amx;
  void (*tile_row)(int64_t vectors, const float* x, const TilePrefetch& ahead, const WeightPanel& w, float* sums);
};

// The fewest rows of w that are both whole strips of a decoder and whole AMX tiles.
inline constexpr int64_t amx_strip = 48;

template <class Math>
void amx_tile_row(int64_t vectors, const float* x, const TilePrefetch& ahead, const WeightPanel& w, float* sums);

// At most max_gemm_block rows of w against some groups of x, in one worker's scratch.
class GemmBlock {
 public:
  GemmBlock(const GemmSteps& steps, const Slab& slab, const Block& block, uint8_t* scratch)
      : steps_(steps),
        slab_(slab),
        block_(block),
        width_(round_up(round_up(block.cols(), tile_cols), lanes)),
        copied_(scratch),
        transit_(floats_at(scratch + max_gemm_block * CopiedChunk::row_bytes)),
        words_(transit_ + 2 * lanes * chunk),
        scales_(words_ + max_gemm_block * chunk),
        sizes_(scales_ + max_gemm_block + max_lanes),
        sums_(sizes_ + max_gemm_block + max_lanes) {}

  void run() const {
    const Matrix& w = slab_.p.w;
    std::memset(sizes_, 0,
                static_cast<std::size_t>(sums_ - sizes_ + width_ * round_up(block_.rows(), lanes)) * sizeof(float));
    const int64_t together = !by_strips() ? max_gemm_block : (steps_.on_amx ? amx_strip : tile_cols);
    for (int64_t first = block_.col; first < block_.col_end; first += together) {
      const int64_t end = min(first + together, block_.col_end);
      for (int64_t k = 0; k < w.cols; k += chunk) add_chunk({first, end, k, min(k + chunk, w.cols)});
    }
    write_sums();
    if (guarded && steps_.has_scales) {
      for (int64_t c = 0; c < block_.cols(); ++c)
        sizes_[c] *= steps_.size_gain * (w.format.scaling == Scaling::row ? row_scale(w, block_.col + c) : 1.0F);
      note_bounds(slab_, block_, sizes_);
    }
  }

 private:
  // While x stays in L2, each strip of w goes through all of K before the next: it is read in order, and decoded into
  // L1. Otherwise a wide panel makes each pass over x count.
  bool by_strips() const { return slab_.fits_in_cache() && slab_.p.w.has_contiguous_rows(); }

  void decode(const Matrix& w, const Block& part, const WeightPanel& panel) const {
    if (steps_.has_scales) {
      for (int64_t c = 0; c < part.rows(); c += tile_cols) {
        const Block strip{part.row + c, min(part.row + c + tile_cols, part.row_end), part.col, part.col_end};
        steps_.decode(w, strip,
                      {words_ + c * steps_.depth, scales_ + c, tile_cols, panel.depth, panel.sizes + c, panel.k},
                      transit_);
      }
    } else {
      steps_.decode(w, part, panel, transit_);
      // Rows that only fill the last tile must hold numbers.
      for (int64_t c = part.rows(); c < panel.rows; ++c)
        std::memset(words_ + c * steps_.depth, 0, static_cast<std::size_t>(steps_.depth) * sizeof(float));
    }
  }

  // `part` is a block of w.
  void add_chunk(const Block& part) const {
    const Matrix& w = slab_.p.w;
    const WeightPanel panel{words_,
                            scales_,
                            round_up(part.rows(), tile_cols),
                            pad_to(part.cols(), steps_.step) * steps_.depth / chunk,
                            sizes_ + (part.row - block_.col),
                            part.col};
    if (CopiedChunk::is_needed(w)) {
      decode(CopiedChunk::of(w, part, copied_), {0, part.rows(), 0, part.cols()}, panel);
    } else {
      decode(w, part, panel);
    }
    // Rows of w lie too far apart for the hardware's prefetcher.
    if (part.col_end < w.cols) {
      prefetch_chunk(w, part.row, part.row_end, part.col_end);
    } else {
      prefetch_chunk(w, part.row_end, part.row_end + panel.rows, 0);
    }
    multiply(panel, part);
  }

  const float* packed_x(int64_t row, int64_t k) const {
    return floats_at(slab_.packed_row(row)) +
           k / chunk * (steps_.depth + (steps_.has_scales ? 1 : 0)) * group_vectors(slab_, row) * lanes;
  }

  // What the tiles of the group at `row` prefetch: the next x, which is in L3, or else their share of the next strip,
  // in the order of memory.
  TilePrefetch ahead_of(const Block& part, int64_t row) const {
    const Matrix& w = slab_.p.w;
    if (by_strips()) {
      const int64_t bytes =
          stored_bytes(w.format.element, part.cols()) * part.rows() / ceil_div(block_.rows(), tile_rows);
      const int64_t done =
          stored_bytes(w.format.element, part.col) * part.rows() + (row - block_.row) / tile_rows * bytes;
      return {w.data, part.row_end * w.row_step + done, bytes};
    }
    const bool is_last = row + tile_rows >= block_.row_end;
    const int64_t k = is_last ? (part.col_end < w.cols ? part.col_end : 0) : part.col;
    return {packed_x(is_last ? block_.row : row + tile_rows, k), 0, 4 * steps_.depth * tile_rows};
  }

  void multiply(const WeightPanel& panel, const Block& part) const {
    if (lanes == 16 && steps_.on_amx && steps_.has_scales)
      split_row_into_planes(panel.words, panel.rows * steps_.depth);
    for (int64_t row = block_.row; row < block_.row_end; row += tile_rows) {
      const int64_t vectors = group_vectors(slab_, row);
      float* sums = sums_ + (row - block_.row) * width_ + (part.row - block_.col) * vectors * lanes;
      steps_.tile_row(vectors, packed_x(row, part.col), ahead_of(part, row), panel, sums);
    }
  }

  void write_sums() const {
    const Epilogue epilogue(slab_, block_, words_);
    for (int64_t row = block_.row; row < block_.row_end; row += lanes) {
      const int64_t group = row - row % tile_rows;
      const int64_t height = group_vectors(slab_, group) * lanes;
      const float* from = sums_ + (group - block_.row) * width_ + (row - group);
      for (int64_t i = row + lanes; i < min(row + 2 * lanes, block_.row_end); ++i) epilogue.prefetch_row(i);
      for (int64_t c = 0; c < width_; c += lanes)
        transpose_rows(from + c * height, height, lanes, transit_ + c, max_gemm_block);
      for (int64_t i = 0; i < min(lanes, block_.row_end - row); ++i)
        epilogue.write_row(row + i, transit_ + i * max_gemm_block);
    }
  }

  const GemmSteps& steps_;
  const Slab& slab_;
  Block block_;
  int64_t width_;
  uint8_t* copied_;
  float* transit_;
  float* words_;
  float* scales_;
  float* sizes_;
  float* sums_;  // [group][row of w][row of x]
};

SCANT_DETAIL_NOINLINE inline void gemm(const GemmSteps& steps, const Slab& slab, const Block& block, uint8_t* scratch) {
  for (int64_t col = block.col; col < block.col_end; col += max_gemm_block) {
    GemmBlock(steps, slab, {block.row, block.row_end, col, min(col + max_gemm_block, block.col_end)}, scratch).run();
  }
}

// A block's sums, a panel of w with its scales and sizes, a copy of its codes, and rows in transit.
inline int64_t gemm_scratch(int64_t rows) {
  return max_gemm_block * (rows + chunk + 4 + CopiedChunk::row_bytes / 4) + 2 * max_lanes * chunk;
}

template <class Panel, class Math>
struct Gemm {
  static void pack(const Slab& slab, int64_t row, uint8_t* scratch) {
    pack_group(slab, row, scratch, Panel::pack, packed_depth<Math>);
  }

  static void multiply(const Slab& slab, const Block& block, uint8_t* scratch) {
    GemmSteps steps{Panel::decode, Panel::step, Panel::size_gain, Math::depth, Math::has_scales, on_amx<Math>, nullptr};
    if constexpr (on_amx<Math>) {
      steps.tile_row = amx_tile_row<Math>;
    } else {
      steps.tile_row = tile_row_of<Math>;
    }
    gemm(steps, slab, block, scratch);
  }

  static bool reads(const Matrix& w) { return Panel::reads(CopiedChunk::is_needed(w) ? CopiedChunk::like(w) : w); }

  static const MatmulKernel* kernel_for(const Matrix& w) {
    static constexpr MatmulKernel kernel{
        tile_rows, tile_cols, max_gemm_block, 4 * max_gemm_block, 4 * packed_depth<Math>, pack, multiply};
    return reads(w) ? &kernel : nullptr;
  }
};
