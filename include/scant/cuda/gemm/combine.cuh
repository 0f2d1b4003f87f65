// The elementwise step after products: activations, gates, the sum over a token's slots, and the addend.
#pragma once

#include "scant/cuda/gemm/epilogue.cuh"
#include "scant/cuda/gemm/routes.cuh"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

inline constexpr float minus_log2_e = -1.44269504F;

// The exponential is of -|z|, so it cannot overflow.
SCANT_DETAIL_DEVICE float sigmoid(float z) {
  const float e = exp2_approx(mul_rn(as_float(magnitude_bits(z)), minus_log2_e));
  return div_rn(z < 0 ? e : 1.0F, add_rn(e, 1.0F));
}

SCANT_DETAIL_DEVICE float normal_distribution(float g) {
  constexpr GeluTail tail;
  const float t = div_rn(1.0F, fma_rn(as_float(magnitude_bits(g)), gelu_tail_slope, 1.0F));
  float sum = 0;
  SCANT_DETAIL_CUDA_UNROLL
  for (const float each : tail.at) sum = mul_rn(add_rn(sum, each), t);
  const float beyond = mul_rn(sum, exp2_approx(mul_rn(mul_rn(g, g), minus_log2_e / 2)));
  return g < 0 ? beyond : add_rn(1.0F, -beyond);
}

SCANT_DETAIL_DEVICE float nonlinear(const Activation& a, float g) {
  if (a.function == Nonlinearity::none) return g;
  if (a.function == Nonlinearity::relu2) return g < 0 ? 0.0F : mul_rn(g, g);
  if (a.function == Nonlinearity::gelu) return mul_rn(g, normal_distribution(g));
  const float slope =
      a.function == Nonlinearity::silu ? a.alpha : fma_rn(mul_rn(g, g), gelu_tanh_cubic, gelu_tanh_linear);
  return mul_rn(g, sigmoid(mul_rn(g, slope)));
}

SCANT_DETAIL_DEVICE Fragment<4> activated(const CombineProblem& p, int64_t row, int64_t n) {
  const Activation& a = p.activation;
  Fragment<4> values = load_wide<4>(p.up, row, n);
  if (a.function == Nonlinearity::none && p.gate.rows == 0) return values;
  const Fragment<4> gates = p.gate.rows != 0 ? load_wide<4>(p.gate, row, n) : values;
  const float limit = a.limit != 0 ? a.limit : as_float(f32_infinity);
  SCANT_DETAIL_CUDA_UNROLL
  for (int j = 0; j < 4; ++j) {
    // A NaN fails each comparison, and so stays.
    const float up = values.at[j] > limit ? limit : (values.at[j] < -limit ? -limit : values.at[j]);
    const float value = nonlinear(a, gates.at[j] > limit ? limit : gates.at[j]);
    values.at[j] = p.gate.rows != 0 ? mul_rn(value, add_rn(up, a.up_offset)) : value;
  }
  return values;
}

struct CombineParams {
  CombineProblem problem;
  GridMapping mapping;
  uint64_t* error_word;
};

template <int = 0>
SCANT_DETAIL_KERNEL(GridMapping::threads, 2)
combine_kernel(const CombineParams params) {
  const CombineProblem& p = params.problem;
  const Coord coord = params.mapping.coord(block_index());
  const int64_t n = 4 * coord.col;
  begin_kernel();
  if (coord.row >= p.y.rows || n >= p.y.cols) return;
  Fragment<4> sums{};
  SCANT_DETAIL_CUDA_NO_UNROLL
  for (int64_t row = coord.row * p.terms, end = row + p.terms; row < end; ++row) {
    const auto slot = static_cast<int32_t>(row);
    const bool is_routed = p.routes.ids != nullptr;
    if (const int32_t id = is_routed ? load_id(p.routes, slot) : 0; is_routed && !names_expert(p.routes, id)) {
      if (id == -1) continue;
      report_fault(params.error_word, Fault::expert_id, static_cast<uint32_t>(id));
      multiply(sums, as_float(f32_nan));
      continue;
    }
    const float weight =
        p.weights.rows != 0 ? load_f32(p.weights.at(slot / p.routes.per_token, slot % p.routes.per_token)) : 1.0F;
    const Fragment<4> values = activated(p, is_routed ? slot / p.slots_per_row : row, n);
    SCANT_DETAIL_CUDA_UNROLL
    for (int j = 0; j < 4; ++j) sums.at[j] = fma_rn(values.at[j], weight, sums.at[j]);
  }
  AddingWriter{p.addend, p.y, coord.row, n}.write(sums);
}

template <int = 0>
Status combine(const ContextState& state, const CombineProblem& p) {
  return on_device("matmul", state, [&](const Queue& queue) {
    const GridMapping mapping(p.y.rows, ceil_div(p.y.cols, 4));
    return launch("matmul", queue, combine_kernel<>, starting_early(mapping.grid()),
                  CombineParams{p, mapping, queue.error_word});
  });
}

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
