// The online softmax of a warp's 16 or 32 rows, on the accumulators of mma.sync or wgmma.
#pragma once

#include "scant/cuda/formats/halves.cuh"
#include "scant/cuda/ops/attention/heads.cuh"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {
namespace sla {

// 16 M rows by 8 N columns. Lane 4g + t has the rows g + 8r, and of each 8 columns those at 2t and 2t + 1.
template <int M, int N>
struct WarpTile {
  static constexpr int rows = 2 * M;  // of a lane

  // Value i of 2 N in the lane's row r.
  SCANT_DETAIL_DEVICE float& of(int r, int i) { return at[r / 2][i / 2][r % 2 * 2 + i % 2]; }

  SCANT_DETAIL_DEVICE void multiply_row(int r, float factor) {
    SCANT_DETAIL_CUDA_UNROLL
    for (int i = 0; i < 2 * N; ++i) of(r, i) = mul_rn(of(r, i), factor);
  }

  // In the lane's row r, the columns from `first` on become minus infinity.
  SCANT_DETAIL_DEVICE void hide_columns(int r, int first) {
    const int own = first - own_thread() % 4 * 2;
    SCANT_DETAIL_CUDA_UNROLL
    for (int i = 0; i < 2 * N; ++i) of(r, i) = i / 2 * 8 + i % 2 < own ? of(r, i) : -as_float(f32_infinity);
  }

  // The same for those before `first`.
  SCANT_DETAIL_DEVICE void hide_columns_before(int r, int first) {
    const int own = first - own_thread() % 4 * 2;
    SCANT_DETAIL_CUDA_UNROLL
    for (int i = 0; i < 2 * N; ++i) of(r, i) = i / 2 * 8 + i % 2 >= own ? of(r, i) : -as_float(f32_infinity);
  }

  SCANT_DETAIL_DEVICE float lane_max(int r) {
    float top = of(r, 0);
    SCANT_DETAIL_CUDA_UNROLL
    for (int i = 1; i < 2 * N; ++i) top = max_of(top, of(r, i));
    return top;
  }

  // Adds a b to the 16 columns from 16 n on.
  template <class Half>
  SCANT_DETAIL_DEVICE void add(int n, const Words<4> (&a)[M], const Words<4>& b) {
    SCANT_DETAIL_CUDA_UNROLL
    for (int m = 0; m < M; ++m) {
      Half::mma(at[m][2 * n], a[m], b.at[0], b.at[1]);
      Half::mma(at[m][2 * n + 1], a[m], b.at[2], b.at[3]);
    }
  }

  float at[M][N][4] = {};
};

template <class Half>
SCANT_DETAIL_DEVICE uint32_t pack_pair(float low, float high) {
  return Half::has_f32_range ? pack_bf16(low, high) : pack_f16(low, high);
}

// Logits are in units of log 2. A row's `top` is its maximum as of the last exact step, and stays while no logit is far
// above it. So most tiles need no shuffle and no rescaling of the output, and a weight is one FMA and one exponential.
template <int M>
class RunningSoftmax {
 public:
  using Logits = WarpTile<M, 8>;
  static constexpr int rows = Logits::rows;

  SCANT_DETAIL_DEVICE RunningSoftmax() {
    SCANT_DETAIL_CUDA_UNROLL
    for (float& top : top_) top = lowest_float;
  }

  // Takes the products q . k of a tile. If mask.hides_any(), which must be the same for all lanes, then mask.apply(s)
  // sets those that do not count to minus infinity.
  template <class Mask, int N>
  SCANT_DETAIL_DEVICE void admit(Logits& s, const Mask& mask, float scale, WarpTile<M, N>& out) {
    bool exact = needs_exact_ || mask.hides_any();
    factor_ = scale;
    SCANT_DETAIL_CUDA_UNROLL
    for (int r = 0; r < rows; ++r) {
      exact |= fma_rn(s.lane_max(r), scale, -top_[r]) > headroom;
    }
    if (ballot(exact) != 0) step_exactly(s, mask, scale, out);
  }

  // The weights of 16 keys, as the M fragments of the first factor of the product with v.
  template <class Half>
  SCANT_DETAIL_DEVICE void weigh(Logits& s, int step, Words<4>* a) {
    SCANT_DETAIL_CUDA_UNROLL
    for (int r = 0; r < rows; ++r) {
      SCANT_DETAIL_CUDA_UNROLL
      for (int half = 0; half < 2; ++half) {
        const float low = exp2_approx(fma_rn(s.of(r, 4 * step + 2 * half), factor_, -top_[r]));
        const float high = exp2_approx(fma_rn(s.of(r, 4 * step + 2 * half + 1), factor_, -top_[r]));
        sum_[r] += low + high;
        a[r / 2].at[r % 2 + 2 * half] = pack_pair<Half>(low, high);
      }
    }
  }

  // Makes rows that met no key come out as 0, with a log-sum-exp of minus infinity.
  SCANT_DETAIL_DEVICE void end_empty() {
    SCANT_DETAIL_CUDA_UNROLL
    for (int r = 0; r < rows; ++r) {
      top_[r] = -as_float(f32_infinity);
      sum_[r] = 1;
    }
  }

  SCANT_DETAIL_DEVICE float top(int r) const { return top_[r]; }
  SCANT_DETAIL_DEVICE float sum(int r) const { return sum_over_lanes<1, 4>(sum_[r]); }

 private:
  static constexpr float headroom = 14;  // a weight must fit in f16
  // The FMA does not round the logit, so past this the largest weight could be far from 1.
  static constexpr float largest_top = 0x1p14F;

  // The full update of the maximum, for any scale, mask and size of logits. It leaves the logits scaled.
  template <class Mask, int N>
  SCANT_DETAIL_DEVICE void step_exactly(Logits& s, const Mask& mask, float scale, WarpTile<M, N>& out) {
    needs_exact_ = scale <= 0;
    factor_ = 1;
    SCANT_DETAIL_CUDA_UNROLL
    for (int r = 0; r < rows; ++r) s.multiply_row(r, scale);
    if (mask.hides_any()) mask.apply(s);
    SCANT_DETAIL_CUDA_UNROLL
    for (int r = 0; r < rows; ++r) {
      const float top = max_of(top_[r], max_over_lanes<1, 4>(s.lane_max(r)));
      const float shrink = exp2_approx(top_[r] - top);
      out.multiply_row(r, shrink);
      sum_[r] *= shrink;
      top_[r] = top;
      needs_exact_ |= fabsf(top) > largest_top;
    }
  }

  float top_[rows];
  float sum_[rows] = {};  // of this lane's columns
  bool needs_exact_ = true;
  float factor_ = 0;  // a weight of this tile is 2^(s * factor - top)
};

}  // namespace sla
}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
