// What follows a product in a feed-forward layer: a nonlinearity, and perhaps a gate.
#pragma once

#include <cstdint>

#include "scant/core/names.hpp"

namespace scant {

enum class GateOrder : uint8_t {
  none = 0,         // there is no gate
  separate = 1,     // the gate is a weight of its own
  gate_first = 2,   // one weight [2F, K], whose first F outputs are the gate
  up_first = 3,     // the same, with the gate last
  interleaved = 4,  // the gate is the even outputs
};

template <>
struct detail::Names<GateOrder> {
  static constexpr const char* what = "gate_order";
  static constexpr const char* names[] = {"none", "separate", "gate_first", "up_first", "interleaved"};
};

enum class Nonlinearity : uint8_t {
  none = 0,
  silu = 1,       // g * sigmoid(alpha * g)
  gelu = 2,       // g * (1 + erf(g / sqrt(2))) / 2
  gelu_tanh = 3,  // g * (1 + tanh(sqrt(2 / pi) * (g + 0.044715 * g^3))) / 2
  relu2 = 4,      // max(g, 0)^2
};

template <>
struct detail::Names<Nonlinearity> {
  static constexpr const char* what = "activation.function";
  static constexpr const char* names[] = {"none", "silu", "gelu", "gelu_tanh", "relu2"};
};

// Without a gate it gives function(sum). With one, function(min(gate, limit)) * (clamp(up, -limit, limit) + up_offset).
struct Activation {
  Nonlinearity function = Nonlinearity::none;
  GateOrder order = GateOrder::none;
  float alpha = 1;  // for silu
  float limit = 0;  // 0 for none
  float up_offset = 0;
};

namespace detail {

constexpr bool is_identity(const Activation& a) {
  return a.function == Nonlinearity::none && a.order == GateOrder::none;
}
constexpr bool is_joined(GateOrder order) { return order != GateOrder::none && order != GateOrder::separate; }

// gelu_tanh(g) = g * sigmoid(g * (linear + cubic * g^2)).
inline constexpr float gelu_tanh_linear = 1.5957691216F;
inline constexpr float gelu_tanh_cubic = 0.0713548163F;

// The normal distribution's tail beyond g is t * P(t) * exp(-g^2 / 2), with t = 1 / (1 + gelu_tail_slope * g). The
// coefficients of P, the highest first, are a minimax fit with a relative error of 9e-8.
inline constexpr float gelu_tail_slope = 0.3F;
struct GeluTail {
  float at[8] = {0.036742523F, -0.16168338F, 0.21414009F, -0.06092672F,
                 0.13244385F,  0.09871809F,  0.12094925F, 0.11961626F};
};

template <>
struct Printer<Activation> {
  static void append(Text& text, const Activation& a) {
    text.add(a.function == Nonlinearity::none ? "no activation" : name(a.function));
    if (a.order != GateOrder::none) text.add(" with a gate (", a.order, ")");
  }
};

}  // namespace detail
}  // namespace scant
