// The tiles of the GEMM on int8 activations for Arm's i8mm. One instruction multiplies 8 inputs of two rows of x by
// those of two columns, so a vector of sums is a square: the first row's two columns, and then the second's.

// A Source whose panel has both quads of a column side by side. Of each 4 columns, the first two lie in the even quad's
// place, and the last two in the odd one's.
template <class Source>
struct PairedQuads : Source {
  static void decode(const Matrix& w, const Block& part, uint8_t offset, BytePanel& panel) {
    Source::decode(w, part, offset, panel);
    for (int64_t q = 0; q < 4 * panel.halves; q += 2) {
      for (int64_t c = 0; c < part.rows(); c += 4) {
        const I even = load<I>(panel.quads[q] + c);
        const I odd = load<I>(panel.quads[q + 1] + c);
        store(panel.quads[q] + c, I{even[0], odd[0], even[1], odd[1]});
        store(panel.quads[q + 1] + c, I{even[2], odd[2], even[3], odd[3]});
      }
    }
  }
};

// 8 bytes from each.
SCANT_DETAIL_INLINE I load_halves(const void* first, const void* second) {
  using Longs = uint64_t __attribute__((vector_size(vector_bytes)));
  return as<I>(Longs{read<uint64_t>(first), read<uint64_t>(second)});
}

// Adds 8 columns from `col`, times Pairs pairs of rows of x. A last row without a partner stands for both.
template <int Pairs>
SCANT_DETAIL_NOINLINE void i8mm_tile(const BytePanel& panel, int64_t col, int64_t halves, const XBytes* x, int64_t rows,
                                     float* sums, CodesAhead& ahead) {
  const auto partner = [&](int64_t p) { return x + (p + 1 < Pairs ? 2 * p + 1 : rows - 1); };
  F squares[Pairs][4] = {};
  for (int64_t h = 0; h < panel.halves; h += halves) {
    ahead.step();
    I totals[Pairs][4] = {};
    for (int64_t q = 4 * h; q < 4 * (h + halves); q += 2) {
      B inputs[Pairs];
      SCANT_DETAIL_UNROLL
      for (int64_t p = 0; p < Pairs; ++p) inputs[p] = as<B>(load_halves(x[2 * p].quads + q, partner(p)->quads + q));
      SCANT_DETAIL_UNROLL
      for (int64_t c = 0; c < 4; ++c) {
        const B weights = load<B>(panel.quads[q + c % 2] + col + c / 2 * 4);
        SCANT_DETAIL_UNROLL
        for (int64_t p = 0; p < Pairs; ++p) totals[p][c] = dot_byte_squares(totals[p][c], inputs[p], weights);
      }
    }
    const float* w_scales = panel.scales[h + __builtin_ctz(panel.run_ends >> h)] + col;
    SCANT_DETAIL_UNROLL
    for (int64_t p = 0; p < Pairs; ++p) {
      const F x_scales = join_halves(floats(x[2 * p].scales[h / 2]), floats(partner(p)->scales[h / 2]));
      SCANT_DETAIL_UNROLL
      for (int64_t c = 0; c < 4; ++c) {
        const F both = as<F>(load_halves(w_scales + 2 * c, w_scales + 2 * c));
        squares[p][c] = compiler_barrier(multiply_add(to_float(totals[p][c]) * x_scales, both, squares[p][c]));
      }
    }
  }
  SCANT_DETAIL_UNROLL
  for (int64_t r = 0; r < int64_t{2} * Pairs; ++r) {
    SCANT_DETAIL_UNROLL
    for (int64_t c = 0; c < 4; c += 2) {
      const F left = squares[r / 2][c];
      const F right = squares[r / 2][c + 1];
      const F row = r % 2 == 0 ? F{left[0], left[1], right[0], right[1]} : F{left[2], left[3], right[2], right[3]};
      float* to = sums + r * byte_cols + col + 2 * c;
      if (r < rows) store(to, load<F>(to) + row);
    }
  }
}

struct I8mmByteMath : SignedByteMath {
  static constexpr int64_t row_step = 2;

  static void tiles(const BytePanel& panel, int64_t cols, int64_t halves, const XBytes* x, int64_t rows, float* sums,
                    CodesAhead& ahead) {
    const auto tile = rows > 4 ? i8mm_tile<3> : (rows > 2 ? i8mm_tile<2> : i8mm_tile<1>);
    for (int64_t col = 0; col < cols; col += 8) tile(panel, col, halves, x, rows, sums, ahead);
  }
};
