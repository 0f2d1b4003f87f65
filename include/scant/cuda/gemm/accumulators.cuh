// One warp's part of the tensor-core matmul: 32 rows of w by groups of 8 rows of x.
//
// The weights are mma.sync's 16-row operand and are decoded in registers. A product does not care in which order K is
// taken, so a lane keeps adjacent values as they lie in a word, and reads the same values of x.
// Lane 4g + t holds rows 4g to 4g + 3 of w, and of every 8 rows of x it sums rows 2t and 2t + 1.
#pragma once

#include "scant/cuda/formats/decoder.cuh"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

template <int Groups>
class Accumulators {
 public:
  static SCANT_DETAIL_DEVICE int warp() { return thread_index() >> 5; }
  static SCANT_DETAIL_DEVICE int lane() { return thread_index() & 31; }
  static SCANT_DETAIL_DEVICE int g() { return lane() >> 2; }
  static SCANT_DETAIL_DEVICE int t() { return lane() & 3; }

  // x has the four pairs of row 8 * group + g that meet the lane's weights.
  template <class Half>
  SCANT_DETAIL_DEVICE void add(int group, const StepWeights& w, const Words<4>& x) {
    SCANT_DETAIL_CUDA_UNROLL
    for (int i = 0; i < 4; ++i)
      Half::mma(sums_[group][i % 2], w.at[i / 2][i % 2], x.at[i / 2 * 2], x.at[i / 2 * 2 + 1]);
  }

  // Adds a part's sums, each times the scale of its row of w.
  SCANT_DETAIL_DEVICE void add_scaled(Accumulators& part, const Fragment<4>& scales) {
    SCANT_DETAIL_CUDA_UNROLL
    for (int i = 0; i < 8 * Groups; ++i)
      sum(i / 4, i % 4) = fma_rn(part.sum(i / 4, i % 4), scales.at[i % 4], sum(i / 4, i % 4));
  }

  // Takes a decoder's NaN flags for the lane's rows. A NaN in a row of w enters all of its sums, which four lanes hold.
  SCANT_DETAIL_DEVICE void poison(const uint32_t (&nan_flags)[4]) {
    uint32_t rows = 0;
    SCANT_DETAIL_CUDA_UNROLL
    for (int j = 0; j < 4; ++j) rows |= (nan_flags[j] & 0x80808080U) != 0 ? 1U << j : 0;
    rows |= shuffle_xor(rows, 1);
    rows |= shuffle_xor(rows, 2);
    if (rows == 0) return;
    SCANT_DETAIL_CUDA_UNROLL
    for (int i = 0; i < 2 * Groups; ++i) {
      SCANT_DETAIL_CUDA_UNROLL
      for (int j = 0; j < 4; ++j) sum(i, j) = (rows >> j & 1U) != 0 ? as_float(f32_nan) : sum(i, j);
    }
  }

  // The lane's i-th row of x, and its sums for the lane's four rows of w.
  static SCANT_DETAIL_DEVICE int token(int i) { return i / 2 * 8 + 2 * t() + i % 2; }
  SCANT_DETAIL_DEVICE Fragment<4> sums(int i) { return {{sum(i, 0), sum(i, 1), sum(i, 2), sum(i, 3)}}; }
  SCANT_DETAIL_DEVICE float& sum(int i, int j) { return sums_[i / 2][j / 2][j % 2 * 2 + i % 2]; }

 private:
  float sums_[Groups][2][4] = {};
};

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
