// The tiles of the GEMM on int8 activations. Weights are decoded into bytes, exactly, and vectors lie across the rows
// of w. x has a scale for each 32 inputs, so its integer sums turn into floats that often.
//
// A Math has the `offset` that it wants added to every weight, start(), which gives the first value of a sum so that
// the offset cancels, and finish(), which gives the sum as one word. Its tiles() take up to `max_rows` rows of x.

inline constexpr int64_t x_block = 32;
// Weights' scales may change this often, and a step of a tile takes one or two of these.
inline constexpr int64_t half_block = x_block / 2;
inline constexpr int64_t byte_cols = 64;
// 12 integer sums hide the products' latency, and leave room for as many floats in 32 registers.
inline constexpr int byte_tile_rows = 6;
inline constexpr int byte_tile_vectors = 2;

// A chunk of one row of x. In multiples, scales[0] is the unit, starts[t] the sum in units of the values before block
// t, and sums[t] holds that block's multiple in both halfwords.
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

struct ByteMath {
  static constexpr int64_t max_rows = byte_tile_rows;
  static constexpr int64_t row_step = 1;  // its tiles are best filled by multiples of this
  // If this is not 0, x is in multiples: a block's scale is a whole multiple of its chunk's unit, and at most this one.
  static constexpr float max_multiple = 0;
};

struct VnniByteMath : ByteMath, HeldVectors {
  using Sum = I;
  static constexpr uint8_t offset = on_neon ? 0 : 128;  // NEON multiplies signed bytes
  static constexpr int max_bits = 8;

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

// For a Math that needs no offset, and has tiles() of its own.
struct SignedByteMath : ByteMath {
  static constexpr uint8_t offset = 0;
  static constexpr int max_bits = 8;

  SCANT_DETAIL_INLINE static uint32_t start(uint32_t /*sums*/) { return 0; }
};

// Sums in 16 bits, which may wrap on the way. A halfword ends with 16 products of a weight up to 15.
struct HalfwordByteMath : ByteMath, HeldVectors {
  using Sum = I;
  static constexpr uint8_t offset = 32;
  static constexpr int max_bits = 4;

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

// Walks over the codes of the next panel, a few cache lines in each step of a tile, so that reading memory
// overlaps with arithmetic.
struct CodesAhead {
  const uint8_t* base;
  int64_t offset;  // of the row
  int64_t row_step;
  int64_t rows;
  int64_t row_bytes;
  int64_t lines = 0;  // for each step
  int64_t done = 0;

  SCANT_DETAIL_INLINE void step(int64_t steps = 1) {
    for (int64_t i = 0; i < steps * lines && rows != 0; ++i) {
      prefetch(base, offset + done);
      done += cache_line;
      if (done < row_bytes) continue;
      done = 0;
      offset += row_step;
      --rows;
    }
  }
};

// The float sums of a tile. They stay in registers if there are 32, since storing them at each step would cost a third
// of the time. With 16, the integer sums take all there are.
template <int Rows>
class ByteTileSums {
 public:
  SCANT_DETAIL_INLINE explicit ByteTileSums(float* sums) : sums_(sums) {}

  SCANT_DETAIL_INLINE void add(int r, int v, F a, F b) {
    if constexpr (registers == 32) {
      held_[r][v] = multiply_add(a, b, held_[r][v]);
    } else {
      store(at(r, v), multiply_add(a, b, load<F>(at(r, v))));
    }
  }

  // Adds what the registers hold to memory, times these scales if there are any.
  SCANT_DETAIL_INLINE void flush(const float* scales) {
    if constexpr (registers != 32) return;
    SCANT_DETAIL_UNROLL
    for (int v = 0; v < byte_tile_vectors; ++v) {
      const F scale = scales != nullptr ? load<F>(scales + v * lanes) : floats(1.0F);
      SCANT_DETAIL_UNROLL
      for (int r = 0; r < Rows; ++r) {
        store(at(r, v), multiply_add(held_[r][v], scale, load<F>(at(r, v))));
        held_[r][v] = F{};
      }
    }
  }

 private:
  SCANT_DETAIL_INLINE float* at(int r, int v) const { return sums_ + r * byte_cols + v * lanes; }

  float* sums_;
  F held_[Rows][byte_tile_vectors] = {};
};

// The cache lines that a step prefetches, so that those of a row of tiles cover the next rows of x.
template <int Rows, int Halves>
inline constexpr int64_t x_lines = ceil_div(int64_t{Rows} * Halves * lanes, 80);

template <int Rows, int Halves>
SCANT_DETAIL_INLINE void prefetch_x(const XBytes* x, int64_t& next) {
  SCANT_DETAIL_UNROLL
  for (int i = 0; i < x_lines<Rows, Halves>; ++i, next += cache_line) prefetch(x, next);
}

// Adds Quads quads from q on to the integer sums of a tile.
template <class Math, int Quads, int Rows>
SCANT_DETAIL_INLINE void add_quads(const BytePanel& panel, int64_t col, const XBytes* x, int64_t q,
                                   I (&totals)[Rows][byte_tile_vectors]) {
  const auto words = [](const uint32_t* quads) { return static_cast<const float*>(static_cast<const void*>(quads)); };
  StridedPrefetch<false> none{};
  micro_kernel<Math, Quads>({words(panel.quads[q] + col), byte_cols, words(x->quads + q), sizeof *x / 4, 1, Quads},
                            none, totals);
}

// Adds a panel's first `cols` columns, times some rows of x, to sums that lie as [row][byte_cols]. A step takes Halves
// half blocks. With LongRuns the weights' scales are applied once for each run, and otherwise in each step.
template <class Math, int Halves, bool LongRuns, int Rows>
SCANT_DETAIL_NOINLINE void byte_tile(const BytePanel& panel, int64_t cols, const XBytes* x, float* sums,
                                     CodesAhead& codes) {
  const int64_t halves = panel.halves;
  const uint32_t run_ends = panel.run_ends;
  CodesAhead ahead = codes;
  int64_t next_x = Rows * sizeof *x;
  for (int64_t col = 0; col < cols; col += byte_tile_vectors * lanes) {
    ByteTileSums<Rows> out(sums + col);
    for (int64_t h = 0; h < halves; h += Halves) {
      ahead.step();
      prefetch_x<Rows, Halves>(x, next_x);
      I totals[Rows][byte_tile_vectors];
      SCANT_DETAIL_UNROLL
      for (int r = 0; r < Rows; ++r) {
        SCANT_DETAIL_UNROLL
        for (I& total : totals[r]) total = splat_u32(x[r].starts[h]);
      }
      add_quads<Math, 4 * Halves>(panel, col, x, 4 * h, totals);
      const int64_t end = h + __builtin_ctz(run_ends >> h);
      const float* scales = panel.scales[end] + col;
      SCANT_DETAIL_UNROLL
      for (int r = 0; r < Rows; ++r) {
        const F scale = floats(x[r].scales[h >> 1]);
        SCANT_DETAIL_UNROLL
        for (int v = 0; v < byte_tile_vectors; ++v) {
          const F sum = to_float(Math::finish(totals[r][v]));
          out.add(r, v, LongRuns ? sum : sum * scale, LongRuns ? scale : load<F>(scales + v * lanes));
        }
      }
      if (LongRuns && end < h + Halves) out.flush(scales);
    }
    if constexpr (!LongRuns) out.flush(nullptr);
  }
  codes = ahead;
}

template <class Math, int Halves, bool LongRuns>
SCANT_DETAIL_INLINE auto byte_tile_for(int64_t rows) {
  static constexpr decltype(&byte_tile<Math, Halves, LongRuns, 1>) tiles[byte_tile_rows] = {
      byte_tile<Math, Halves, LongRuns, 1>, byte_tile<Math, Halves, LongRuns, 2>, byte_tile<Math, Halves, LongRuns, 3>,
      byte_tile<Math, Halves, LongRuns, 4>, byte_tile<Math, Halves, LongRuns, 5>, byte_tile<Math, Halves, LongRuns, 6>};
  return tiles[rows - 1];
}

// All of a panel's columns against up to byte_tile_rows rows of x.
template <class Math>
void byte_tiles(const BytePanel& panel, int64_t cols, int64_t halves, const XBytes* x, int64_t rows, float* sums,
                CodesAhead& codes) {
  auto tile = halves == 1 ? byte_tile_for<Math, 1, false>(rows) : byte_tile_for<Math, 2, false>(rows);
  if constexpr (registers == 32 && Math::max_bits == 8) {
    if (halves == 2 && 8 * __builtin_popcount(panel.run_ends) <= panel.halves)
      tile = byte_tile_for<Math, 2, true>(rows);
  }
  tile(panel, cols, x, sums, codes);
}
