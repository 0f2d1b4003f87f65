// Fusing into a dense weight: fused = w + scale * left * right. An element's sum does not depend on its block.
//
// A kernel has pack(), which puts a block's columns of `right` into the worker's panel, and add(), which then serves
// any rows.

// The matrices are transposed where needed, so that the result's rows are contiguous.
struct DenseFuse {
  Matrix w;
  MutMatrix fused;
  Matrix left;
  Matrix right;
  float scale;

  int64_t rank() const { return right.rows; }

  bool has_plain_rows(DType element) const {
    return w.format.element == element && fused.format.element == element && w.has_contiguous_rows() &&
           fused.has_contiguous_rows();
  }

  bool is_all_bf16() const {
    return has_plain_rows(DType::bf16) && left.format.element == DType::bf16 && right.format.element == DType::bf16;
  }
};

struct F32Fuse {
  static int64_t panel_cols(int64_t /*rank*/) { return lora_panel_cols; }

  static void pack(const DenseFuse& p, const Block& block, const LoraWorker& worker) {
    RightPanel(p.rank(), block.col, block.cols(), worker).pack(p.right, {});
  }

  static void add(const DenseFuse& p, const Block& block, const LoraWorker& worker) {
    const FactorLines left(p.left);
    for (int64_t row = block.row; row < block.row_end; row += lora_task_rows) {
      const int64_t rows = min(lora_task_rows, block.row_end - row);
      for (int64_t j = 0; j < p.rank(); j += chunk) {
        float* to = worker.left + j * lora_task_rows;
        std::memset(to + rows * chunk, 0, static_cast<std::size_t>(4 * (round_up(rows, tile_height) - rows) * chunk));
        pack_block(left, {row, row + rows, j, min(j + chunk, p.rank())}, to, chunk);
      }
      OutputRow outputs[lora_task_rows];
      for (int64_t r = 0; r < rows; ++r) outputs[r] = {row + r, row + r, p.scale};
      RightPanel(p.rank(), block.col, block.cols(), worker).multiply(p.fused, p.w, outputs, rows);
    }
  }
};

// Writes each tile straight from its accumulators, for a w of Size bytes: f32, or bf16 with factors in bf16. For bf16,
// a strip's vectors hold even and odd columns in turn, so that w is widened and narrowed with no shuffle. With Bf16Math
// a word holds two neighbours along the rank, and one instruction makes both products.
template <class Math, int64_t Size>
class DirectFuse {
 public:
  // The wider the panel, the longer each contiguous read of w.
  static int64_t panel_cols(int64_t rank) {
    if constexpr (per_word == 1) return rank <= 128 ? 2 * lora_panel_cols : lora_panel_cols;
    const int64_t fitting = 2 * lora_fuse_panel_floats / pad_to(max(rank, 64), lanes) / tile_rows * tile_rows;
    return max(fitting, 2 * lora_panel_cols);
  }

  static void pack(const DenseFuse& p, const Block& block, const LoraWorker& worker) {
    const FactorLines right(p.right);
    for (int64_t col = block.col; col < block.col_end; col += tile_rows) {
      pack_strip(right, {0, p.rank(), col, min(col + tile_rows, block.col_end)}, worker.left,
                 worker.panel + (col - block.col) * stride_of(p));
    }
  }

  static void add(const DenseFuse& p, const Block& block, const LoraWorker& worker) {
    const FactorLines left(p.left);
    for (int64_t row = block.row; row < block.row_end; row += lora_task_rows) {
      const int64_t end = min(row + lora_task_rows, block.row_end);
      pack_rows(left, {row, end, 0, p.rank()}, worker.left);
      for (int64_t band = row; band < end; band += band_rows) {
        add_band(p, {band, min(band + band_rows, end), block.col, block.col_end},
                 {worker.left + (band - row) * left_step(stride_of(p)), worker.panel, stride_of(p),
                  pad_to(p.rank(), 4 * per_word) / per_word, p.scale});
      }
    }
  }

 private:
  static constexpr int64_t per_word = chunk / Math::depth;
  // A strip serves this many rows while it is in L1, and w is fetched this many columns ahead.
  static constexpr int64_t band_rows = 2 * tile_height;
  static constexpr int64_t ahead = 2 * tile_rows;

  // Sizes count words.
  struct Factors {
    const float* left;   // [row][left_step()]
    const float* right;  // [strip][stride][tile_rows]
    int64_t stride;
    int64_t depth;
    float scale;
  };

  // A tile of w, and of the result.
  struct Tile {
    const uint8_t* from;
    int64_t from_step;
    uint8_t* to;
    int64_t to_step;
    // A later tile lies this many rows down, and this many bytes across. It is prefetched a row in each iteration of
    // the micro-kernel, whose products hide the wait.
    int64_t down;
    int64_t across;

    SCANT_DETAIL_INLINE void iteration(int64_t d) const {
      if (d >= 4 * tile_height) return;
      SCANT_DETAIL_UNROLL
      for (int64_t i = 0; i < Size * tile_rows; i += cache_line) {
        prefetch_far(from, (down + (d >> 2)) * from_step + across + i);
        prefetch_far(to, (down + (d >> 2)) * to_step + across + i);
      }
    }
  };

  static int64_t stride_of(const DenseFuse& p) { return pad_to(p.rank(), lanes) / per_word; }
  // With 16 registers, a step that is not a constant makes g++ spill sums.
  static constexpr int64_t left_step(int64_t stride) { return per_word == 1 ? chunk : stride; }

  // Two vectors of f32, or for bf16 their even and their odd values.
  SCANT_DETAIL_INLINE static Pair load_pair(const float* from) {
    const Pair values{load<F>(from), load<F>(from + lanes)};
    return Size == 2 ? split_even_odd(values) : values;
  }

  static void pack_strip(const FactorLines& right, const Block& block, float* transit, float* out) {
    const int64_t rank = pad_to(block.rows(), lanes);
    if (block.cols() < tile_rows) std::memset(transit, 0, static_cast<std::size_t>(4 * rank * tile_rows));
    pack_block(right, block, transit, tile_rows);
    for (int64_t j = 0; j < rank; j += per_word, transit += per_word * tile_rows) {
      for (int64_t i = 0; i < tile_rows; i += 2 * lanes, out += 2 * lanes) {
        const Pair low = load_pair(transit + i);
        if constexpr (per_word == 1) {
          store(out, low.low);
          store(out + lanes, low.high);
        } else {
          const Pair high = load_pair(transit + tile_rows + i);
          store(out, bf16_pairs(low.low, high.low));
          store(out + lanes, bf16_pairs(low.high, high.high));
        }
      }
    }
  }

  static void pack_rows(const FactorLines& left, const Block& block, float* out) {
    const int64_t rank = left_step(pad_to(block.cols(), lanes));
    const int64_t rows = round_up(block.rows(), tile_height);
    std::memset(out + block.rows() * rank, 0, static_cast<std::size_t>(4 * (rows - block.rows()) * rank));
    pack_block(left, block, out, rank);
    for (int64_t i = 0; per_word == 2 && i < rows * rank; i += 2 * lanes) {
      const Pair values = load_pair(out + i);
      store(out + i / 2, bf16_pairs(values.low, values.high));
    }
  }

  static void add_band(const DenseFuse& p, const Block& band, Factors f) {
    const float* left = f.left;
    for (int64_t col = band.col; col < band.col_end; col += tile_rows, f.right += f.stride * tile_rows) {
      const bool wraps = col + ahead >= band.col_end;
      f.left = left;
      for (int64_t row = band.row; row < band.row_end;
           row += tile_height, f.left += tile_height * left_step(f.stride)) {
        if (row + tile_height > band.row_end || col + tile_rows > band.col_end) {
          add_ragged(p, f, {row, min(row + tile_height, band.row_end), col, min(col + tile_rows, band.col_end)});
          continue;
        }
        add_tile(f, {p.w.data + row * p.w.row_step + Size * col, p.w.row_step,
                     p.fused.data + row * p.fused.row_step + Size * col, p.fused.row_step, wraps ? band_rows : 0,
                     Size * (wraps ? ahead - band.cols() : ahead)});
      }
    }
  }

  SCANT_DETAIL_NOINLINE static void add_ragged(const DenseFuse& p, const Factors& f, const Block& piece) {
    constexpr int64_t step = Size * tile_rows;
    uint8_t staging[tile_height * step] = {};
    const auto bytes = static_cast<std::size_t>(Size * piece.cols());
    for (int64_t r = 0; r < piece.rows(); ++r) std::memcpy(staging + r * step, p.w.at(piece.row + r, piece.col), bytes);
    add_tile(f, {staging, step, staging, step, 0, 0});
    for (int64_t r = 0; r < piece.rows(); ++r)
      std::memcpy(p.fused.at(piece.row + r, piece.col), staging + r * step, bytes);
  }

  SCANT_DETAIL_NOINLINE static void add_tile(const Factors& f, const Tile& tile) {
    F sums[tile_height][tile_vectors] = {};
    if (f.depth != 0) micro_kernel<Math, 4>({f.right, tile_rows, f.left, left_step(f.stride), 1, f.depth}, tile, sums);
    for (int64_t d = f.depth; d < 4 * tile_height; d += 4) tile.iteration(d);
    F kept[tile_height][tile_vectors];
    SCANT_DETAIL_UNROLL
    for (int64_t r = 0; r < tile_height; ++r) {
      SCANT_DETAIL_UNROLL
      for (int64_t v = 0; v < tile_vectors; ++v) kept[r][v] = sums[r][v];
    }
    // Rounding needs registers too, and g++ would free them by keeping sums in memory during the products.
    if constexpr (Size == 2 && registers == 16) __asm__("" : "+m"(kept));
    write_tile(kept, floats(f.scale), tile.from, tile.from_step, tile.to, tile.to_step);
  }

  SCANT_DETAIL_INLINE static void write_tile(const F (&sums)[tile_height][tile_vectors], F scale, const uint8_t* from,
                                             int64_t from_step, uint8_t* to, int64_t to_step) {
    SCANT_DETAIL_UNROLL
    for (int64_t r = 0; r < tile_height; ++r) {
      SCANT_DETAIL_UNROLL
      for (int64_t v = 0; v < tile_vectors; v += 4 / Size) {
        const uint8_t* addend = from + r * from_step + Size * lanes * v;
        uint8_t* out = to + r * to_step + Size * lanes * v;
        if constexpr (Size == 2) {
          write_bf16_pairs(sums[r][v], sums[r][v + 1], scale, addend, out);
        } else {
          store(out, output_value(sums[r][v], scale, load<F>(addend)));
        }
      }
    }
  }
};

// Blocks are claimed down a panel's columns first, so a thread packs each panel once at most.
template <class Kernel>
void fuse_blocks(const Executor& executor, const DenseFuse& p, uint8_t* scratch) {
  const int workers = worker_count(executor);
  const int64_t across = ceil_div(p.w.cols, Kernel::panel_cols(p.rank()));
  const int64_t width = round_up(ceil_div(p.w.cols, across), piece_cols);
  const int64_t height = round_up(ceil_div(p.w.rows, ceil_div(int64_t{16} * workers, across)), lora_task_rows);
  const int64_t down = ceil_div(p.w.rows, height);
  for (int i = 0; i < workers; ++i) *LoraWorker::at(scratch, p.rank(), i, lora_fuse_panel_floats).panel_col = -1;
  for_each_index(executor, down * across, [&](int64_t item, int index) {
    const int64_t row = item % down * height;
    const int64_t col = item / down * width;
    const Block block{row, min(row + height, p.w.rows), col, min(col + width, p.w.cols)};
    const LoraWorker worker = LoraWorker::at(scratch, p.rank(), index, lora_fuse_panel_floats);
    if (std::exchange(*worker.panel_col, col) != col) Kernel::pack(p, block, worker);
    Kernel::add(p, block, worker);
  });
}

template <CpuFeatures Features>
Status fuse(const ContextState& state, const LoraFuseProblem& p, uint8_t* scratch) {
  const Matrix a = p.slot.a_matrix();
  const Matrix b = p.slot.b_matrix();
  const DenseFuse by_rows = p.fused.has_contiguous_cols() && (!p.fused.has_contiguous_rows() || p.fused.cols == 1)
                                ? DenseFuse{transposed(p.w), transposed(p.fused), a, b, p.slot.scale}
                                : DenseFuse{p.w, p.fused, transposed(b), transposed(a), p.slot.scale};
  auto* kernel = fuse_blocks<F32Fuse>;
  if constexpr (has_features(Features, cpu_simd)) {
    using Math = std::conditional_t<has_features(Features, cpu_bf16_dot), Bf16Math, F32Math>;
    const bool is_short = by_rows.rank() <= chunk;  // F32Math's rows of `left` are a chunk long
    if (by_rows.is_all_bf16() && (is_short || has_features(Features, cpu_bf16_dot)))
      kernel = fuse_blocks<DirectFuse<Math, 2>>;
    if (by_rows.has_plain_rows(DType::f32) && is_short) kernel = fuse_blocks<DirectFuse<F32Math, 4>>;
  }
  if (p.w.cols != 0) kernel(state.executor(), by_rows, scratch);
  fuse_bias(p);
  return {};
}
