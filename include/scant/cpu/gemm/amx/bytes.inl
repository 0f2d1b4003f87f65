// The GEMM on int8 activations, on AMX. A step is as deep as x's scales allow, which is at most half of a tile.

template <class TileUnit>
struct AmxByteMath : SignedByteMath {
  using Unit = TileUnit;
  static constexpr int64_t max_rows = 2 * amx_size;
  static constexpr int64_t row_step = amx_size;

  struct Output {
    float* sums;
    const XBytes* x;
    int64_t block;
    const float* w_scales;

    SCANT_DETAIL_INLINE void add(int64_t row, int64_t vector, I product) const {
      float* to = sums + row * byte_cols + vector * lanes;
      store(to,
            multiply_add(to_float(product) * x[row].scales[block], load<F>(w_scales + vector * lanes), load<F>(to)));
    }
  };

  // As byte_tiles(). The last tile reads past the last row, but within the packed x, since its
  // room is that of floats.
  static void tiles(const BytePanel& panel, int64_t cols, int64_t halves, const XBytes* x, int64_t rows, float* sums,
                    CodesAhead& ahead) {
    const auto words = [](const uint32_t* quads) { return static_cast<const float*>(static_cast<const void*>(quads)); };
    for (int64_t h = 0; h < panel.halves; h += halves) {
      ahead.step(2 * ceil_div(rows, byte_tile_rows));
      const TileOperands at{
          words(panel.quads[4 * h]), byte_cols, words(x->quads + 4 * h), sizeof *x / 4, 1, 4 * halves};
      const Output out{sums, x, h / 2, panel.scales[h + __builtin_ctz(panel.run_ends >> h)]};
      multiply_tiles<Unit, TileType::i8, TileType::i8>(at, rows, ceil_div(cols, lanes), out);
    }
  }
};

template <class Source, class Unit>
struct AmxByteGemm {
  using Plain = ByteGemm<Source, AmxByteMath<Unit>>;

  static void multiply(const Slab& slab, const Block& block, uint8_t* scratch) {
    const TileScope<Unit> tiles(4 * Plain::source(slab.p.w).halves);
    Plain::multiply(slab, block, scratch);
  }

  static const MatmulKernel* kernel_for(const Matrix& w) {
    static constexpr MatmulKernel kernel = [] {
      MatmulKernel copy = Plain::kernel;
      copy.multiply = multiply;
      return copy;
    }();
    return Plain::kernel_for(w) != nullptr ? &kernel : nullptr;
  }
};
