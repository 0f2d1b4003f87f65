// The plain definitions of the activations, of the step that combines sums, and of the product by ids.
#pragma once

#include <cmath>
#include <cstdint>

#include "scant/ops/experts/kernels.hpp"
#include "scant/reference/quant.hpp"

namespace scant::detail::reference {

inline double scaled_value(const Matrix& m, int64_t r, int64_t k) {
  return static_cast<double>(code_value(m, r, k)) * static_cast<double>(scale_value(m, r, k));
}

// Row m of x with row n of w, plus the bias.
inline float dot(const Matrix& x, int64_t m, const Matrix& w, int64_t n, const Matrix& bias) {
  double sum = 0;
  for (int64_t k = 0; k < x.cols; ++k) sum += scaled_value(x, m, k) * scaled_value(w, n, k);
  const double alpha = static_cast<double>(x.global()) * static_cast<double>(w.global());
  return static_cast<float>(alpha * sum + static_cast<double>(bias.rows != 0 ? code_value(bias, 0, n) : 0.0F));
}

inline double nonlinear(const Activation& a, double g) {
  switch (a.function) {
    case Nonlinearity::none: break;
    case Nonlinearity::silu: return g / (1 + std::exp(-static_cast<double>(a.alpha) * g));
    case Nonlinearity::gelu: return g * std::erfc(-g / std::sqrt(2.0)) / 2;
    case Nonlinearity::gelu_tanh: return g / (1 + std::exp(-1.5957691216057308 * (g + 0.044715 * g * g * g)));
    case Nonlinearity::relu2: return g > 0 ? g * g : 0;
  }
  return g;
}

inline double activated(const CombineProblem& p, int64_t row, int64_t n) {
  const Activation& a = p.activation;
  const bool is_gated = p.gate.rows != 0;
  float up = code_value(p.up, row, n);
  float gate = is_gated ? code_value(p.gate, row, n) : up;
  if (magnitude_of(up) > f32_infinity) return static_cast<double>(up);
  if (magnitude_of(gate) > f32_infinity) return static_cast<double>(gate);
  if (a.limit != 0) {
    gate = gate < a.limit ? gate : a.limit;
    up = up < -a.limit ? -a.limit : (up < a.limit ? up : a.limit);
  }
  return nonlinear(a, static_cast<double>(gate)) *
         (is_gated ? static_cast<double>(up) + static_cast<double>(a.up_offset) : 1);
}

inline Status combine(const ContextState& /*state*/, const CombineProblem& p) {
  for (int64_t r = 0; r < p.y.rows; ++r) {
    for (int64_t n = 0; n < p.y.cols; ++n) {
      double sum = 0;
      for (int64_t slot = r * p.terms; slot < (r + 1) * p.terms; ++slot) {
        if (p.routes.ids != nullptr && p.routes.id_of(slot) < 0) continue;
        const float weight =
            p.weights.rows != 0 ? code_value(p.weights, slot / p.weights.cols, slot % p.weights.cols) : 1.0F;
        sum += static_cast<double>(weight) * activated(p, slot / p.slots_per_row, n);
      }
      if (p.addend.rows != 0) sum += static_cast<double>(code_value(p.addend, r, n));
      write_value(p.y, r, n, static_cast<float>(sum));
    }
  }
  return {};
}

inline Status multiply_by_ids(const ContextState& /*state*/, const RoutedProblem& p, uint8_t* /*scratch*/) {
  for (int part = 0; part < p.count; ++part) {
    const MutMatrix& y = p.parts[part].y;
    for (int64_t slot = 0; slot < y.rows; ++slot) {
      const int32_t id = p.routes.id_of(slot);
      const ExpertMatrix* expert = id >= 0 ? &p.parts[part].set->experts[static_cast<std::size_t>(id)] : nullptr;
      for (int64_t n = 0; n < y.cols && (expert != nullptr || p.clears); ++n)
        write_value(y, slot, n,
                    expert != nullptr ? dot(p.x, slot / p.slots_per_row, expert->w, n, expert->bias) : 0.0F);
    }
  }
  return {};
}

inline constexpr ExpertKernels expert_kernels{
    [](const ContextState& /*state*/, const RoutedProblem& /*p*/) { return int64_t{0}; },
    [](const ContextState& /*state*/, const RoutedProblem& /*p*/, Text& text) { text.add("f64"); }, multiply_by_ids};

}  // namespace scant::detail::reference
