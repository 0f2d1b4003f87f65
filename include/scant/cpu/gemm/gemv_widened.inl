// A GEMV for any weight that lies row by row: it widens a chunk of w to floats, which then serves all rows of x. The
// scalar ISA takes it for FP8, whose own GEMV would unroll the emulated f16 conversions into a fifth of a context's
// code.

struct WidenedGemv {
  static void multiply(const Slab& slab, const Block& block, uint8_t* scratch) {
    const Matrix& w = slab.p.w;
    float* sums = floats_at(scratch) + gemv_block;
    std::memset(sums, 0, static_cast<std::size_t>(block.rows() * gemv_block) * sizeof(float));
    alignas(cache_line) float weights[chunk];
    for (int64_t c = 0; c < block.cols(); ++c) {
      F totals[max_gemv_rows] = {};
      for (int64_t k = 0; k < w.cols; k += chunk) {
        const int64_t count = min(chunk, w.cols - k);
        widen(w, {block.col + c, k, count}, Fold::blocks, weights);
        for (int64_t r = 0; r < block.rows(); ++r)
          totals[r] += dot(weights, floats_at(slab.packed_row(block.row + r)) + k, count);
      }
      for (int64_t r = 0; r < block.rows(); ++r) sums[r * gemv_block + c] = sum_of(totals[r]);
    }
    const Epilogue epilogue(slab, block, floats_at(scratch));
    for (int64_t r = 0; r < block.rows(); ++r) epilogue.write_row(block.row + r, sums + r * gemv_block);
  }

  // Both are padded with zeros to a float_step.
  SCANT_DETAIL_INLINE static F dot(const float* a, const float* b, int64_t count) {
    F sums[4] = {};
    for (int64_t k = 0; k < count; k += float_step) {
      SCANT_DETAIL_UNROLL
      for (int64_t i = 0; i < 4; ++i)
        sums[i] = multiply_add(load<F>(a + k + i * lanes), load<F>(b + k + i * lanes), sums[i]);
    }
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }

  static const MatmulKernel* kernel_for(const Matrix& w) {
    static constexpr MatmulKernel kernel{1, 1, gemv_block, gemv_block, 4 * chunk, pack_f32_row, multiply};
    return can_stream(w) ? &kernel : nullptr;
  }
};
