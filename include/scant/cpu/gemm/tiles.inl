// The tiles of a GEMM, which is bound by arithmetic: a panel of w is decoded once into cache, and serves all rows of x.
//
// Vectors lie down the rows of x, which is packed that way once, and weights are broadcast. So a weight is decoded
// along K as it lies in memory, in whatever order suits its decoder, and never has to be transposed.

// Words that one row of x takes for a chunk.
template <class Math>
inline constexpr int64_t packed_depth = Math::depth + (Math::has_scales ? 1 : 0);

// sums[c][i] += sum over d of x[d][i] * w[c][d], for Vectors * lanes rows i. x's scales follow its last word.
template <class Math, int Vectors, int Cols>
SCANT_DETAIL_INLINE void tile(const float* x, StridedPrefetch<>& prefetcher, const float* w, const float* w_scales,
                              int64_t depth, float* sums) {
  constexpr int64_t rows = Vectors * lanes;
  const float* x_scales = x + Math::depth * rows;
  typename Math::Sum partial[Cols][Vectors] = {};
  SCANT_DETAIL_UNROLL
  for (int64_t i = 0; i < 4 * Cols * rows; i += 2 * cache_line) {  // in twos, since g++ unrolls at most 16 iterations
    prefetch(sums, i);
    if (i + cache_line < 4 * Cols * rows) prefetch(sums, i + cache_line);
  }
  micro_kernel<Math, 4>({x, rows, w, Math::depth, 1, depth}, prefetcher, partial);
  SCANT_DETAIL_UNROLL
  for (int64_t c = 0; c < Cols; ++c) {
    SCANT_DETAIL_UNROLL
    for (int64_t v = 0; v < Vectors; ++v) {
      float* to = sums + c * rows + v * lanes;
      if constexpr (Math::has_scales) {
        store(to,
              multiply_add(to_float(partial[c][v]) * load<F>(x_scales + v * lanes), floats(w_scales[c]), load<F>(to)));
      } else {
        store(to, load<F>(to) + partial[c][v]);
      }
    }
  }
}

// A chunk of decoded weights: Math::depth words for each row, of which `depth` are in use.
struct WeightPanel {
  float* words;
  float* scales;
  int64_t rows;
  int64_t depth;
  float* sizes = nullptr;  // for an int16 Panel: each row's largest weight so far, divided by its size_gain
  int64_t k = 0;           // and the chunk's first input
};

// Memory that the tiles of a row prefetch between them, evenly: all at once, it would stall the core.
struct TilePrefetch {
  const void* base;
  int64_t offset = 0;
  int64_t bytes = 0;
};

// All of a panel against one group of x.
template <class Math, int Vectors>
SCANT_DETAIL_NOINLINE void tile_row(const float* x, const TilePrefetch& ahead, WeightPanel w, float* sums) {
  constexpr int cols = 2 * Vectors <= tile_vectors ? tile_cols : tile_cols / 2;
  StridedPrefetch<> prefetcher{ahead.base, ahead.offset, ceil_div(ahead.bytes * 4 * cols, max(w.rows * w.depth, 1))};
  for (int64_t c = 0; c < w.rows; c += cols)
    tile<Math, Vectors, cols>(x, prefetcher, w.words + c * Math::depth, w.scales + c, w.depth,
                              sums + c * Vectors * lanes);
}

template <class Math, int Vectors = tile_vectors>
SCANT_DETAIL_INLINE void tile_row_of(int64_t vectors, const float* x, const TilePrefetch& ahead, const WeightPanel& w,
                                     float* sums) {
  if constexpr (Vectors > 1) {
    if (vectors < Vectors) return tile_row_of<Math, Vectors - 1>(vectors, x, ahead, w, sums);
  }
  tile_row<Math, Vectors>(x, ahead, w, sums);
}

// The vectors in the group of x that starts at `row`. The last group of a slab has only as many vectors as it needs.
inline int64_t group_vectors(const Slab& slab, int64_t row) {
  return min(tile_vectors, ceil_div(slab.rows - row, lanes));
}

using PackChunk = void (*)(const float* columns, Nibbles order, float* out, int64_t height, RoundingError& error);

// A group of tile_rows rows of x is stored as [chunk][word][row], with `depth` words in a chunk.
SCANT_DETAIL_NOINLINE inline void pack_group(const Slab& slab, int64_t row, uint8_t* scratch, PackChunk pack,
                                             int64_t depth) {
  float* rows = floats_at(scratch);
  float* columns = rows + lanes * chunk;
  const int64_t height = group_vectors(slab, row) * lanes;
  for (int64_t first = 0; first < height; first += lanes) {
    XRow x[lanes];
    const int64_t count = min(lanes, slab.rows - row - first);
    RoundingError error{};
    for (int64_t i = 0; i < count; ++i) x[i] = XRow(slab, row + first + i);
    float* out = floats_at(slab.packed_row(row)) + first;
    for (int64_t k = 0; k < slab.x.cols; k += chunk, out += depth * height) {
      for (int64_t i = 0; i < lanes; ++i) x[i].read(k, rows + i * chunk);
      transpose_rows(rows, chunk, chunk, columns, lanes);
      pack(columns, slab.p.w.format.nibbles, out, height, error);
    }
    for (int64_t i = 0; slab.guard.x_errors != nullptr && i < count; ++i)
      slab.guard.x_errors[row + first + i] = error.of_row(i, i + 1);
  }
}
