// The options of matmul().
#pragma once

#include <string>
#include <string_view>

#include "scant/core/view.hpp"
#include "scant/format/operand.hpp"
#include "scant/ops/matmul/activation.hpp"

namespace scant {

// How coarsely a kernel may round a dense x.
enum class Activations : uint8_t {
  automatic = 0,  // as far as the back end's default precision allows
  int8 = 1,       // to 8 bits, under a scale for each 32 values
};

template <>
struct detail::Names<Activations> {
  static constexpr const char* what = "activations";
  static constexpr const char* names[] = {"auto", "int8"};
};

struct MatmulOptions {
  // [N], in f32, f16 or bf16. It is added in f32, after all scales.
  View bias{};
  // Quantize a dense x like the weight first, as a GPU's narrow tensor cores need. On a CPU this is not faster.
  bool quantize_activations = false;
  // With quantize_activations: x's tensor scale (tensor and row weights) or global scale (1x16), one f32. If absent,
  // x's own amax gives it.
  View input_scale{};
  // With quantize_activations and a 1x32 weight.
  ScaleRounding scale_rounding = ScaleRounding::rceil;
  // Lets a back end trade exactness for speed, up to a relative error of 6e-3. The CPU ignores it.
  bool fast_accum = false;
  // Keep every factor in f32, where a kernel would round x or a scaled weight to 16 bits.
  bool full_precision = false;
  // A back end's name, to force it, or one of CUDA's: "cuda/cublaslt", "cuda/expand" or "cuda/mma". Empty or "auto"
  // takes the best.
  std::string_view backend{};
  // int8 is faster on the CPU for many rows and GPTQ, FP4 or int8 weights. Other products keep their precision.
  Activations activations = Activations::automatic;
  // For plan_matmul() on a GPU: time the kernels that could run this very call, and keep the fastest. x, w and the bias
  // must then be real. It allocates, and waits for the stream. All else ignores it.
  bool tune = false;
  // y = activation(x w^T + bias) + addend, all in f32 until y is rounded. A gate that is joined to w halves y's width.
  Activation activation{};
  // With GateOrder::separate: the gate's weight, of w's shape, and its bias.
  Operand gate{};
  View gate_bias{};
  // Of y's shape, in f32, f16 or bf16. It may be y itself.
  View addend{};
};

// One candidate that a tuned plan has timed.
struct MatmulTrial {
  std::string backend{};  // as it can be forced, such as "cuda/cublaslt"
  std::string kernel{};
  double microseconds = 0;  // the median of the last round that it took part in
  bool chosen = false;
};

}  // namespace scant
