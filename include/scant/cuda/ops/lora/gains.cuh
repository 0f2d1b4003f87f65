// DoRA's gains on the rows of x or of the base product: one pass, bound by memory.
#pragma once

#include "scant/cuda/ops/lora/params.cuh"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

// As LoraGainProblem.
struct GainParams {
  static constexpr int width = 8;  // a thread's values, which are one 16-byte access in 16 bits

  Segments segments;
  GridMapping mapping;
  Factor from;
  Factor bias;  // without data, it is 0
  MutMatrix to;
  float strength;
  GainSide side;
};

// A bad id or slot counts as one without gains. The update that follows reports it, and makes its row NaN.
template <int = 0>
SCANT_DETAIL_KERNEL(GridMapping::threads, 4)
gains_kernel(const GainParams p) {
  constexpr int width = GainParams::width;
  const Coord coord = p.mapping.coord(block_index());
  begin_kernel();
  if (coord.row >= p.to.rows || coord.col * width >= p.to.cols) return;
  const auto row = static_cast<int32_t>(coord.row);
  const auto col = static_cast<int>(coord.col * width);
  const int count = static_cast<int>(p.to.cols) - col;
  const int32_t id = p.segments.id_of(row);
  const Factor gains{p.segments.gains(id, p.side), 0, 4, DType::f32};
  if (gains.data == nullptr && p.side == gains_out) return;
  const float share = gains.data != nullptr ? mul_rn(p.segments.adapter(id).scale, p.strength) : 0.0F;
  const float rest = fma_rn(share, -1.0F, 1.0F);
  const Fragment<width> values = load_fragment<width>(p.from, row, col, count);
  const Fragment<width> bias = load_fragment<width>(p.bias, 0, col, p.bias.data != nullptr ? count : 0);
  const Fragment<width> factors = load_fragment<width>(gains, 0, col, gains.data != nullptr ? count : 0);
  write_outputs<width>(MatrixWriter{p.to, row, col}, [&](int e) {
    return ScaledSum{fma_rn(bias.at[e], -1.0F, values.at[e]), fma_rn(factors.at[e], share, rest), bias.at[e]};
  });
}

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
