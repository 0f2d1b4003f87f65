// The plain definition of matmul: one thread, one product at a time, summed in double.
#pragma once

#include <cstdint>

#include "scant/ops/matmul/kernels.hpp"
#include "scant/reference/layers.hpp"

namespace scant::detail::reference {

inline Status matmul(const ContextState& state, const MatmulProblem& p, const Plan& /*plan*/, uint8_t* scratch) {
  Matrix x = p.x;
  if (p.quantize_x) {
    Arena arena(scratch);
    const QuantizeProblem step = activation_quantizer(p, arena);
    reference::quantize(state.executor(), step);
    x = as_input(step.y);
  }
  for (int64_t m = 0; m < x.rows; ++m) {
    for (int64_t n = 0; n < p.w.rows; ++n) write_value(p.y, m, n, dot(x, m, p.w, n, p.bias));
  }
  return {};
}

inline bool prepare_matmul(const ContextState& /*state*/, const MatmulProblem& p, Plan& plan, Text* /*why*/) {
  Arena arena(nullptr);
  if (p.quantize_x && !p.is_empty()) activation_quantizer(p, arena);
  plan.scratch_bytes = arena.used();
  return true;
}

inline Status refit_matmul(const ContextState& state, const MatmulProblem& p, Plan& plan) {
  prepare_matmul(state, p, plan, nullptr);
  return {};
}

inline void describe_matmul(const ContextState& /*state*/, const MatmulProblem& /*p*/, const Plan& /*plan*/,
                            Text& text) {
  text.add("f64");
}

inline constexpr MatmulKernels matmul_kernels{prepare_matmul, refit_matmul, describe_matmul,
                                              matmul,         combine,      &expert_kernels};

}  // namespace scant::detail::reference
