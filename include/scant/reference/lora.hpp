// The plain definition of the LoRA family: one thread, one product at a time, summed in double.
#pragma once

#include <cstdint>

#include "scant/reference/requantize/kernels.hpp"

namespace scant::detail::reference {

inline double value_at(const Matrix& m, int64_t r, int64_t k) { return static_cast<double>(code_value(m, r, k)); }

inline int64_t lora_bytes(const ContextState& /*state*/, const LoraProblem& p) { return 8 * p.adapters.max_rank; }

inline Status apply_lora(const ContextState& /*state*/, const LoraProblem& p, uint8_t* scratch) {
  double* hidden = Arena(scratch).take<double>(p.adapters.max_rank);
  const bool embeds = p.x.format.element == DType::i32;
  for (int64_t m = 0; m < p.y.rows; ++m) {
    const int64_t id = p.adapters.id_of(m);
    const SlotState slot = id < 0 ? SlotState() : p.adapters.slot(id);
    if (!slot.filled && p.accumulate) continue;
    const int64_t token = embeds ? read<int32_t>(p.x.at(m, 0)) : 0;
    const Matrix a = slot.a_matrix();
    const Matrix b = slot.b_matrix();
    for (int64_t j = 0; j < slot.rank; ++j) {
      hidden[j] = embeds ? value_at(a, token, j) : 0;
      for (int64_t k = 0; !embeds && k < slot.in; ++k) hidden[j] += value_at(p.x, m, k) * value_at(a, k, j);
    }
    for (int64_t n = 0; n < p.y.cols; ++n) {
      double term = slot.c.data != nullptr ? value_at(slot.c_matrix(), 0, n) : 0;
      for (int64_t j = 0; j < slot.rank; ++j) term += hidden[j] * value_at(b, j, n);
      double sum = static_cast<double>(p.strength) * static_cast<double>(slot.scale) * term;
      if (embeds) sum += static_cast<double>(dequantized_value(p.embeddings, token, n));
      if (p.accumulate) sum += value_at(as_input(p.y), m, n);
      write_value(p.y, m, n, static_cast<float>(sum));
    }
  }
  return {};
}

inline Status apply_gains(const ContextState& /*state*/, const LoraGainProblem& p) {
  for (int64_t m = 0; m < p.to.rows; ++m) {
    const int64_t id = p.adapters.id_of(m);
    const SlotState slot = id < 0 ? SlotState() : p.adapters.slot(id);
    if (slot.side != p.side && p.side == gains_out) continue;
    const double share = static_cast<double>(p.strength) * static_cast<double>(slot.scale);
    for (int64_t j = 0; j < p.to.cols; ++j) {
      const double gain = slot.side == p.side ? static_cast<double>(read<float>(slot.gains + 4 * j)) : 1;
      const double bias = p.bias.rows != 0 ? value_at(p.bias, 0, j) : 0;
      write_value(p.to, m, j, static_cast<float>((value_at(p.from, m, j) - bias) * (1 + share * (gain - 1)) + bias));
    }
  }
  return {};
}

inline int64_t fuse_bytes(const ContextState& /*state*/, const LoraFuseProblem& /*problem*/) { return 0; }

inline Status fuse_lora(const ContextState& /*state*/, const LoraFuseProblem& p, uint8_t* /*scratch*/) {
  for (int64_t n = 0; n < p.w.rows; ++n) {
    for (int64_t k = 0; k < p.w.cols; ++k)
      write_value(p.fused, n, k, static_cast<float>(value_at(p.w, n, k) + lora_update(p.slot, n, k)));
  }
  fuse_bias(p);
  return {};
}

template <class = void>
const LoraKernels* lora_kernels() {
  using Requantize = RequantizeOps<requantize_kernels, false>;
  static constexpr LoraKernels kernels{lora_bytes, apply_lora,  fuse_bytes,        fuse_lora,
                                       apply_lora, apply_gains, Requantize::bytes, Requantize::run};
  return &kernels;
}

}  // namespace scant::detail::reference
