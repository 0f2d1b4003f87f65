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

  bool is_all_bf16() const {
    const auto bf16 = [](const auto& m) { return m.format.element == DType::bf16; };
    return bf16(w) && bf16(fused) && bf16(left) && bf16(right) && w.has_contiguous_rows() &&
           fused.has_contiguous_rows();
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

// With everything in bf16, a word holds two neighbours along the rank, and one instruction makes both products.
// A strip's vectors hold even and odd columns in turn, so that w is widened and narrowed with no shuffle.
template <class Math>
class Bf16Fuse {
 public:
  // The wider the panel, the longer each contiguous read of w.
  static int64_t panel_cols(int64_t rank) {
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
        add_band(
            p, {band, min(band + band_rows, end), block.col, block.col_end},
            {worker.left + (band - row) * stride_of(p), worker.panel, stride_of(p), pad_to(p.rank(), 8) / 2, p.scale});
      }
    }
  }

 private:
  // A strip serves this many rows while it is in L1, and w is fetched this many columns ahead.
  static constexpr int64_t band_rows = 2 * tile_height;
  static constexpr int64_t ahead = 2 * tile_rows;

  // Sizes count words.
  struct Factors {
    const float* left;   // [row][stride]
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
      for (int64_t i = 0; i < 2 * tile_rows; i += cache_line) {
        prefetch_far(from, (down + (d >> 2)) * from_step + across + i);
        prefetch_far(to, (down + (d >> 2)) * to_step + across + i);
      }
    }
  };

  static int64_t stride_of(const DenseFuse& p) { return pad_to(p.rank(), lanes) / 2; }

  SCANT_DETAIL_INLINE static Pair even_and_odd(const float* from) {
    return split_even_odd({load<F>(from), load<F>(from + lanes)});
  }

  static void pack_strip(const FactorLines& right, const Block& block, float* transit, float* out) {
    const int64_t rank = pad_to(block.rows(), lanes);
    if (block.cols() < tile_rows) std::memset(transit, 0, static_cast<std::size_t>(4 * rank * tile_rows));
    pack_block(right, block, transit, tile_rows);
    for (int64_t j = 0; j < rank; j += 2, transit += 2 * tile_rows) {
      for (int64_t i = 0; i < tile_rows; i += 2 * lanes, out += 2 * lanes) {
        const Pair low = even_and_odd(transit + i);
        const Pair high = even_and_odd(transit + tile_rows + i);
        store(out, bf16_pairs(low.low, high.low));
        store(out + lanes, bf16_pairs(low.high, high.high));
      }
    }
  }

  static void pack_rows(const FactorLines& left, const Block& block, float* out) {
    const int64_t rank = pad_to(block.cols(), lanes);
    const int64_t rows = round_up(block.rows(), tile_height);
    std::memset(out + block.rows() * rank, 0, static_cast<std::size_t>(4 * (rows - block.rows()) * rank));
    pack_block(left, block, out, rank);
    for (int64_t i = 0; i < rows * rank; i += 2 * lanes) {
      const Pair values = even_and_odd(out + i);
      store(out + i / 2, bf16_pairs(values.low, values.high));
    }
  }

  static void add_band(const DenseFuse& p, const Block& band, Factors f) {
    const float* left = f.left;
    for (int64_t col = band.col; col < band.col_end; col += tile_rows, f.right += f.stride * tile_rows) {
      const bool wraps = col + ahead >= band.col_end;
      f.left = left;
      for (int64_t row = band.row; row < band.row_end; row += tile_height, f.left += tile_height * f.stride) {
        if (row + tile_height > band.row_end || col + tile_rows > band.col_end) {
          add_ragged(p, f, {row, min(row + tile_height, band.row_end), col, min(col + tile_rows, band.col_end)});
          continue;
        }
        add_tile(
            f, {p.w.data + row * p.w.row_step + 2 * col, p.w.row_step, p.fused.data + row * p.fused.row_step + 2 * col,
                p.fused.row_step, wraps ? band_rows : 0, 2 * (wraps ? ahead - band.cols() : ahead)});
      }
    }
  }

  SCANT_DETAIL_NOINLINE static void add_ragged(const DenseFuse& p, const Factors& f, const Block& piece) {
    constexpr int64_t step = 2 * tile_rows;
    uint8_t staging[tile_height * step] = {};
    const auto bytes = static_cast<std::size_t>(2 * piece.cols());
    for (int64_t r = 0; r < piece.rows(); ++r) std::memcpy(staging + r * step, p.w.at(piece.row + r, piece.col), bytes);
    add_tile(f, {staging, step, staging, step, 0, 0});
    for (int64_t r = 0; r < piece.rows(); ++r)
      std::memcpy(p.fused.at(piece.row + r, piece.col), staging + r * step, bytes);
  }

  SCANT_DETAIL_NOINLINE static void add_tile(const Factors& f, const Tile& tile) {
    F sums[tile_height][tile_vectors] = {};
    if (f.depth != 0) micro_kernel<Math, 4>({f.right, tile_rows, f.left, f.stride, 1, f.depth}, tile, sums);
    for (int64_t d = f.depth; d < 4 * tile_height; d += 4) tile.iteration(d);
    write_tile(sums, floats(f.scale), tile.from, tile.from_step, tile.to, tile.to_step);
  }

  SCANT_DETAIL_INLINE static void write_tile(const F (&sums)[tile_height][tile_vectors], F scale, const uint8_t* from,
                                             int64_t from_step, uint8_t* to, int64_t to_step) {
    SCANT_DETAIL_UNROLL
    for (int64_t r = 0; r < tile_height; ++r) {
      SCANT_DETAIL_UNROLL
      for (int64_t v = 0; v < tile_vectors; v += 2) {
        write_bf16_pairs(sums[r][v], sums[r][v + 1], scale, from + r * from_step + 2 * lanes * v,
                         to + r * to_step + 2 * lanes * v);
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
  if constexpr (has_features(Features, cpu_bf16_dot)) {
    if (by_rows.is_all_bf16()) kernel = fuse_blocks<Bf16Fuse<Bf16Math>>;
  }
  if (p.w.cols != 0) kernel(state.executor(), by_rows, scratch);
  fuse_bias(p);
  return {};
}
