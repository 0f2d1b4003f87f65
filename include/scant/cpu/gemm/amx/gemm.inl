// The GEMM of gemm.inl on AMX, with the same Panels. Products of int16 are made exactly, from their planes of bytes,
// so they give the very sums that VNNI does, and the guard holds as it is.

// Weights is i16, or i8 for a Panel whose integers fit in a byte, which halves the products.
template <class TileUnit, TileType Weights>
struct AmxInt16Math : Int16Math<true> {
  using Unit = TileUnit;
  static constexpr TileType weights = Weights;
};

// The Output of int16 products, as tile() scales them.
struct ScaledSums {
  float* sums;
  int64_t step;
  const float* x_scales;
  const float* w_scales;

  SCANT_DETAIL_INLINE void add(int64_t row, int64_t vector, I product) const {
    float* to = sums + row * step + vector * lanes;
    store(to, multiply_add(to_float(product) * load<F>(x_scales + vector * lanes), floats(w_scales[row]), load<F>(to)));
  }
};

// As tile_row(). It reads rows of the panel past its last, but drops their sums. A depth that is not whole tiles ends
// the row of x, and is padded with zeros there.
template <class Math>
void amx_tile_row(int64_t vectors, const float* x, const TilePrefetch& /*ahead*/, const WeightPanel& w, float* sums) {
  using Unit = typename Math::Unit;
  const int64_t height = vectors * lanes;
  const TileOperands at{x, height, w.words, Math::depth, 1, w.depth};
  if constexpr (Math::has_scales) {
    const ScaledSums out{sums, height, x + Math::depth * height, w.scales};
    multiply_tiles<Unit, Math::weights, TileType::i16>(at, w.rows, vectors, out);
  } else {
    float ones[tile_rows];
    for (float& one : ones) one = 1;
    multiply_tiles<Unit, TileType::bf16, TileType::bf16>(at, w.rows, vectors, FloatSums{sums, height, ones});
  }
}

template <class Panel, class Math>
struct AmxGemm {
  using Plain = Gemm<Panel, Math>;

  static void pack(const Slab& slab, int64_t row, uint8_t* scratch) {
    Plain::pack(slab, row, scratch);
    const int64_t height = group_vectors(slab, row) * lanes;
    float* x = floats_at(slab.packed_row(row));
    for (int64_t k = 0; Math::has_scales && k < slab.x.cols; k += chunk, x += packed_depth<Math> * height)
      split_columns_into_planes(x, height, Math::depth);
  }

  static void multiply(const Slab& slab, const Block& block, uint8_t* scratch) {
    const TileScope<typename Math::Unit> tiles;
    Plain::multiply(slab, block, scratch);
  }

  static const MatmulKernel* kernel_for(const Matrix& w) {
    static constexpr MatmulKernel kernel{
        tile_rows, amx_strip, max_gemm_block, 4 * max_gemm_block, 4 * packed_depth<Math>, pack, multiply};
    return Plain::reads(w) ? &kernel : nullptr;
  }
};
