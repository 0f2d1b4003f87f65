// The one product that all of attention is made of. It gives the micro-kernel steps that are known only at run time, so
// that rows of k, of v and of the linear state are all broadcast from where they lie.

// sums[c][i] = sums[c][i] * keep[i] + sum over d of w[c][d] * x[d][i]. Vectors lie along i, and steps count words.
struct Product {
  const float* x;
  int64_t x_step;
  const float* w;
  int64_t w_col_step;
  int64_t w_depth_step;
  int64_t cols;
  int64_t depth;
  float* sums;
  int64_t sums_step;
  const float* keep = nullptr;   // without it, the sums are not read
  const float* ahead = nullptr;  // memory to bring into L2 meanwhile
  int64_t ahead_words = 0;
};

template <class Math, int Vectors, int Cols>
SCANT_DETAIL_INLINE void product_tile(const Product& p, int64_t col, StridedPrefetch<>& prefetcher) {
  F partial[Cols][Vectors] = {};
  micro_kernel<Math, 1>({p.x, p.x_step, p.w + col * p.w_col_step, p.w_col_step, p.w_depth_step, p.depth}, prefetcher,
                        partial);
  float* sums = p.sums + col * p.sums_step;
  const int64_t step = p.sums_step;
  if (p.keep != nullptr) {
    SCANT_DETAIL_UNROLL
    for (int64_t v = 0; v < Vectors; ++v) {
      const F keep = load<F>(p.keep + v * lanes);
      SCANT_DETAIL_UNROLL
      for (int64_t c = 0; c < Cols; ++c)
        partial[c][v] = multiply_add(load<F>(sums + c * step + v * lanes), keep, partial[c][v]);
    }
  }
  SCANT_DETAIL_UNROLL
  for (int64_t c = 0; c < Cols; ++c) {
    SCANT_DETAIL_UNROLL
    for (int64_t v = 0; v < Vectors; ++v) store(sums + c * step + v * lanes, partial[c][v]);
  }
}

// Tiles of 6 and 4 columns cover any even number from 4 up, and nothing past the last column is read.
template <class Math, int Vectors>
SCANT_DETAIL_NOINLINE void product_of(const Product& p) {
  const int64_t fetch_step =
      p.ahead_words == 0 ? 0 : min(4 * p.ahead_words / (ceil_div(p.cols, 6) * p.depth) + 1, cache_line);
  // With nothing ahead it prefetches x, since an address that is not mapped would cost a page walk.
  StridedPrefetch<> prefetcher{fetch_step != 0 ? p.ahead : p.x, 0, fetch_step};
  for (int64_t col = 0; col < p.cols;) {
    const int64_t left = p.cols - col;
    if (left >= 6 && left != 8 && left != 9) {
      product_tile<Math, Vectors, 6>(p, col, prefetcher);
      col += 6;
    } else if (left >= 4) {
      product_tile<Math, Vectors, 4>(p, col, prefetcher);
      col += 4;
    } else {
      product_tile<Math, Vectors, 1>(p, col, prefetcher);
      col += 1;
    }
  }
}

template <class Unit>
void multiply_on_amx(int64_t height, const Product& p);

// For i below `height`, which is whole vectors and at most tile_rows.
template <class Math, int Vectors = tile_vectors>
SCANT_DETAIL_INLINE void multiply(int64_t height, const Product& p) {
  if constexpr (on_amx<Math>) {
    multiply_on_amx<typename Math::Unit>(height, p);
  } else {
    if constexpr (Vectors > 1) {
      if (height < Vectors * lanes) return multiply<Math, Vectors - 1>(height, p);
    }
    product_of<Math, Vectors>(p);
  }
}

// Whole tiles go to AMX, and ragged edges to the vectors, so nothing past the operands is read. A tile's rows must run
// along the depth, so those of v are transposed first.
template <class Unit>
SCANT_DETAIL_NOINLINE void multiply_on_amx(int64_t height, const Product& p) {
  constexpr int64_t max_depth = panel_keys / 2;
  const bool transposes = p.w_depth_step != 1;
  const bool fits = p.depth % amx_size == 0 && (!transposes || (p.depth <= max_depth && p.w_col_step == 1));
  const int64_t whole = fits ? p.cols & -amx_size : 0;
  alignas(cache_line) float transit[2 * amx_size * max_depth];
  for (int64_t col = 0; col < whole; col += 2 * amx_size) {
    const int64_t cols = min(2 * amx_size, whole - col);
    TileOperands at{p.x, p.x_step, p.w + col * p.w_col_step, p.w_col_step, 1, p.depth};
    if (transposes) {
      for (int64_t d = 0; d < p.depth; d += lanes)
        transpose_rows(at.words + d * p.w_depth_step, p.w_depth_step, cols, transit + d, max_depth);
      at.words = transit;
      at.word_row_step = max_depth;
    }
    prefetch_bytes(p.ahead, 4 * p.ahead_words * col / whole, 4 * p.ahead_words * cols / whole);
    multiply_tiles<Unit, TileType::bf16, TileType::bf16>(at, cols, height / lanes,
                                                         FloatSums{p.sums + col * p.sums_step, p.sums_step, p.keep});
  }
  if (whole == p.cols) return;
  Product rest = p;
  rest.w += whole * p.w_col_step;
  rest.cols -= whole;
  rest.sums += whole * p.sums_step;
  multiply<Bf16Math>(height, rest);
}

// The height of the tile that starts at `first`, out of `count`.
inline int64_t tile_height(int64_t first, int64_t count) { return min(tile_rows, pad_to(count - first, lanes)); }
