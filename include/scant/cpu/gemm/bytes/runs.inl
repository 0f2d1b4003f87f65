// The tiles of the GEMM on int8 activations for GPTQ's codes of up to 6 bits, where there is no VNNI.
//
// x's scales are multiples of one unit, so the instruction that widens 16-bit sums also scales them, and a run's sum
// stays an integer. Codes keep their zero points, which are taken from that sum exactly.

// Adds blocks [first, end) of some columns from `col`. As a function of its own it keeps g++ from carrying an address
// for each row and column through the stack.
template <int Rows, int Quads>
SCANT_DETAIL_NOINLINE void run_tile(const BytePanel& panel, int64_t col, const XBytes* x, int64_t first, int64_t end,
                                    float* sums) {
  I run[Rows][byte_tile_vectors];
  SCANT_DETAIL_UNROLL
  for (int r = 0; r < Rows; ++r) {
    const I minus_sum = splat_u32(x[r].starts[first]) - splat_u32(x[r].starts[end]);
    SCANT_DETAIL_UNROLL
    for (int v = 0; v < byte_tile_vectors; ++v)
      run[r][v] = load<I>(panel.shifts[end - 1] + col + v * lanes) * minus_sum;
  }
  constexpr int64_t block_quads = x_block / 4;
  int64_t next_x = Rows * int64_t{sizeof *x} + (col / lanes * 4 + first) * x_lines<Rows, 2> * cache_line;
  const float* multiples = x->sums + first;
  for (int64_t q = first * block_quads; q < end * block_quads; ++multiples) {
    __asm__("" : "+r"(multiples));
    prefetch_x<Rows, 2>(x, next_x);
    do {
      I totals[Rows][byte_tile_vectors] = {};
      add_quads<HalfwordByteMath, Quads>(panel, col, x, q, totals);
      if constexpr (registers == 16) __asm__("" : "+m"(run));  // the totals take all the registers
      SCANT_DETAIL_UNROLL
      for (int r = 0; r < Rows; ++r) {
        const W multiple = as<W>(splat_u32(read<uint32_t>(multiples + r * int64_t{sizeof *x / 4})));
        SCANT_DETAIL_UNROLL
        for (int v = 0; v < byte_tile_vectors; ++v) run[r][v] += multiply_i16_pairs(as<W>(totals[r][v]), multiple);
      }
      q += Quads;
    } while (Quads < block_quads && (q & (block_quads - 1)) != 0);
  }
  SCANT_DETAIL_UNROLL
  for (int v = 0; v < byte_tile_vectors; ++v) {
    const F scale = load<F>(panel.scales[2 * end - 1] + col + v * lanes);
    SCANT_DETAIL_UNROLL
    for (int r = 0; r < Rows; ++r) {
      float* to = sums + r * byte_cols + v * lanes;
      store(to, multiply_add(to_float(run[r][v]) * x[r].scales[0], scale, load<F>(to)));
    }
  }
}

template <int Bits>
struct RunByteMath : SignedByteMath {
  static constexpr int max_bits = Bits;
  // Then a chunk's sum stays below 2^31, and that of so many quads below 2^15.
  static constexpr float max_multiple = 65536 >> Bits;
  static constexpr int quads = 128 >> Bits;
  // To save code, the rarer widths have no tiles of 3 or 5 rows, and the last row takes one of its own.
  static constexpr int row_step = Bits == 4 ? 1 : 2;
  static constexpr decltype(&run_tile<1, quads>) table[] = {run_tile<1, quads>,
                                                            run_tile<2, quads>,
                                                            run_tile<4 - row_step, quads>,
                                                            run_tile<4, quads>,
                                                            run_tile<6 - row_step, quads>,
                                                            run_tile<6, quads>};

  static void tiles(const BytePanel& panel, int64_t cols, int64_t halves, const XBytes* x, int64_t rows, float* sums,
                    CodesAhead& codes) {
    if (rows % row_step != 0 && rows != 1)
      tiles(panel, cols, halves, x + rows - 1, 1, sums + (rows - 1) * byte_cols, codes);
    const auto tile = table[rows - 1];
    CodesAhead ahead = codes;
    for (int64_t col = 0; col < cols; col += byte_tile_vectors * lanes) {
      for (int64_t first = 0, end = 0; 2 * first < panel.halves; first = end) {
        end = first + __builtin_ctz(panel.run_ends >> 2 * first) / 2 + 1;
        ahead.step(end - first);
        tile(panel, col, x, first, end, sums + col);
      }
    }
    codes = ahead;
  }
};

struct GptqCodeSource : GptqSource {
  // With groups of one block each step ends a run, so byte_tile() is quicker for the widths that fit its step.
  static bool reads(const Matrix& w) {
    return has_block_groups(w) && (w.format.block_cols != block_codes || w.format.bits > HalfwordByteMath::max_bits);
  }

  static void decode(const Matrix& w, const Block& part, uint8_t /*offset*/, BytePanel& panel) {
    decode_with(w, part, std::nullopt, panel);
  }
};
