// The tiles of the GEMM on int8 activations. Weights are decoded into bytes, exactly, and vectors lie across the rows
// of w. x has a scale for each 32 inputs, so its integer sums turn into floats that often.
//
// A Math has the `offset` that it wants added to every weight, start(), which gives the first value of a sum so that
// the offset cancels, and finish(), which gives the sum as one word.

inline constexpr int64_t x_block = 32;
// Weights' scales may change this often, and a step of a tile takes one or two of these.
inline constexpr int64_t half_block = x_block / 2;
inline constexpr int64_t byte_cols = 64;
inline constexpr int byte_tile_rows = 6;

// A chunk of one row of x.
struct XBytes {
  uint32_t quads[chunk / 4];
  uint32_t starts[chunk / half_block];  // for the step that begins at each half block
  float scales[chunk / x_block];
  float sums[chunk / x_block];  // of the rounded values
};

// A chunk of byte_cols rows of w. A run is a stretch of half blocks that share their scales.
struct BytePanel {
  uint32_t quads[chunk / 4][byte_cols];
  float scales[chunk / half_block][byte_cols];  // at the last half block of each run
  // Where a weight does not fit in a byte: what each of the run's weights has beyond it, at its last block.
  float shifts[chunk / x_block][byte_cols];
  uint32_t run_ends;  // a bit for each half block
  uint32_t shifted;   // a bit for each run end that has shifts
  int64_t halves;     // in use

  void end_run(int64_t inputs) { run_ends |= 1U << (inputs / half_block - 1); }
};

struct VnniByteMath : PlainVectors {
  using Sum = I;
  static constexpr uint8_t offset = 128;
  static constexpr int max_bits = 8;
  static constexpr int max_block_bits = 8;  // wider weights need a step for each half block

  SCANT_DETAIL_INLINE static uint32_t start(uint32_t sums) {
    return 0U - offset * static_cast<uint32_t>(static_cast<int16_t>(sums + (sums >> 16U)));
  }
  SCANT_DETAIL_INLINE static I finish(I sum) { return sum; }

  template <int Vectors>
  SCANT_DETAIL_INLINE static void add(I (&sums)[Vectors], const I (&vectors)[Vectors], const float* word) {
    const B x = as<B>(splat_u32(read<uint32_t>(word)));
    SCANT_DETAIL_UNROLL
    for (int v = 0; v < Vectors; ++v) sums[v] = dot_bytes(sums[v], as<B>(vectors[v]), x);
  }
};

// Sums in 16 bits, which may wrap on the way. A halfword ends with 16 products of a weight up to 15, or 8 up to 31.
struct HalfwordByteMath : PlainVectors {
  using Sum = I;
  static constexpr uint8_t offset = 32;
  static constexpr int max_bits = 5;
  static constexpr int max_block_bits = 4;

  SCANT_DETAIL_INLINE static uint32_t start(uint32_t sums) {
    return ((0U - offset * sums) & 0xFFFFU) | (0U - offset * (sums & 0xFFFF0000U));
  }
  SCANT_DETAIL_INLINE static I finish(I sum) { return multiply_i16_pairs(as<W>(sum), W{} + 1); }

  template <int Vectors>
  SCANT_DETAIL_INLINE static void add(I (&sums)[Vectors], const I (&vectors)[Vectors], const float* word) {
    const B x = as<B>(splat_u32(read<uint32_t>(word)));
    SCANT_DETAIL_UNROLL
    for (int v = 0; v < Vectors; ++v)
      sums[v] = compiler_barrier(as<I>(as<W>(sums[v]) + multiply_byte_pairs(as<B>(vectors[v]), x)));
  }
};

// Walks over the codes of the next panel's rows, a few cache lines in each step of a tile, so that reading memory
// overlaps with arithmetic.
struct CodesAhead {
  const uint8_t* base;
  int64_t offset;  // of the row
  int64_t row_step;
  int64_t rows;
  int64_t row_bytes;
  int64_t lines = 0;  // for each step
  int64_t done = 0;

  SCANT_DETAIL_INLINE void step() {
    for (int64_t i = 0; i < lines && rows != 0; ++i) {
      prefetch_far(base, offset + done);
      done += cache_line;
      if (done < row_bytes) continue;
      done = 0;
      offset += row_step;
      --rows;
    }
  }
};

// The iterations of a tile between them prefetch the next tile's x and sums.
struct ByteTilePrefetch {
  const void* x;
  const void* sums;
  int64_t done = 0;

  SCANT_DETAIL_INLINE void iteration(int64_t /*d*/) {
    SCANT_DETAIL_UNROLL
    for (int64_t i = 0; i < 3 * cache_line; i += cache_line) prefetch(x, 3 * done + i);
    SCANT_DETAIL_UNROLL
    for (int64_t i = 0; i < 2 * cache_line; i += cache_line) prefetch(sums, 2 * done + i);
    done += cache_line;
  }
};

// Adds a panel's columns [col, col + tile_rows), times some rows of x, to sums that lie as [row][byte_cols]. A step
// takes `halves` half blocks.
template <class Math, int Rows>
SCANT_DETAIL_NOINLINE void byte_tile(const BytePanel& panel, int64_t col, int64_t halves, const XBytes* x, float* sums,
                                     CodesAhead& codes) {
  alignas(cache_line) static constexpr float zeros[Rows * tile_rows] = {};
  alignas(cache_line) float run[Rows * tile_rows];  // the sums of a run so far, without the weights' scales
  const float* carried = zeros;
  const auto words = [](const uint32_t* quads) { return static_cast<const float*>(static_cast<const void*>(quads)); };
  ByteTilePrefetch prefetcher{x + Rows, sums + Rows * byte_cols};
  CodesAhead ahead = codes;
  for (int64_t h = 0; h < panel.halves; h += halves) {
    ahead.step();
    I totals[Rows][tile_vectors];
    SCANT_DETAIL_UNROLL
    for (int r = 0; r < Rows; ++r) {
      SCANT_DETAIL_UNROLL
      for (I& total : totals[r]) total = splat_u32(x[r].starts[h]);
    }
    micro_kernel<Math, 4>(
        {words(panel.quads[4 * h] + col), byte_cols, words(x->quads + 4 * h), sizeof *x / 4, 1, 4 * halves}, prefetcher,
        totals);
    const int64_t last = h + halves - 1;
    if ((panel.run_ends >> last & 1U) == 0) {
      SCANT_DETAIL_UNROLL
      for (int r = 0; r < Rows; ++r) {
        const F scale = floats(x[r].scales[h / 2]);
        SCANT_DETAIL_UNROLL
        for (int64_t v = 0, at = r * tile_rows; v < tile_vectors; ++v, at += lanes)
          store(run + at, multiply_add(to_float(Math::finish(totals[r][v])), scale, load<F>(carried + at)));
      }
      carried = run;
      continue;
    }
    SCANT_DETAIL_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const F scale = floats(x[r].scales[h / 2]);
      SCANT_DETAIL_UNROLL
      for (int64_t v = 0; v < tile_vectors; ++v) {
        const F sum =
            multiply_add(to_float(Math::finish(totals[r][v])), scale, load<F>(carried + r * tile_rows + v * lanes));
        float* to = sums + r * byte_cols + v * lanes;
        store(to, multiply_add(sum, load<F>(panel.scales[last] + col + v * lanes), load<F>(to)));
      }
    }
    carried = zeros;
  }
  codes = ahead;
}

// All of a panel's columns against up to byte_tile_rows rows of x.
template <class Math>
void byte_tiles(const BytePanel& panel, int64_t cols, int64_t halves, const XBytes* x, int64_t rows, float* sums,
                CodesAhead& codes) {
  static constexpr decltype(&byte_tile<Math, 1>) tiles[] = {byte_tile<Math, 1>, byte_tile<Math, 2>,
                                                            byte_tile<Math, 3>, byte_tile<Math, 4>,
                                                            byte_tile<Math, 5>, byte_tile<Math, byte_tile_rows>};
  for (int64_t col = 0; col < cols; col += tile_rows) tiles[rows - 1](panel, col, halves, x, sums + col, codes);
}
