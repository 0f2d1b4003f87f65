// What a back end of the quant family is given and provides. Problems are already checked.
#pragma once

#include <initializer_list>
#include <string_view>

#include "scant/core/resolver.hpp"
#include "scant/format/checks.hpp"

namespace scant::detail {

// Both matrices have no scaling; their formats may be narrow.
struct CastProblem {
  Matrix x;
  MutMatrix y;
  bool saturate = true;
};

// x may end inside a 1x32 or 1x16 block, which is then filled with zeros; y has room for whole blocks.
struct QuantizeProblem {
  Matrix x;
  MutMatrix y;
  const void* given_scale = nullptr;  // the tensor scale, or the global scale
  ScaleRounding rounding = ScaleRounding::rceil;
  // For activations, whose rows are unrelated. A tensor or global scale then comes from the finite values alone, and
  // under a tensor scale each other value gets the code of NaN.
  bool isolate_non_finite = false;
};

struct DequantizeProblem {
  Matrix x;
  MutMatrix y;
  // Null, or the row of x for each row of y: i32, at any alignment. Only on the host are they checked.
  const uint8_t* ids = nullptr;
  int64_t id_step = 0;

  // On the host.
  int64_t source_of(int64_t row) const { return ids != nullptr ? read<int32_t>(ids + row * id_step) : row; }
};

// Each is a grid of bytes. The swizzled one is contiguous.
struct SwizzleProblem {
  Matrix x;
  MutMatrix y;
};

struct QuantKernels {
  Status (*cast)(const ContextState&, const CastProblem&);
  Status (*quantize)(const ContextState&, const QuantizeProblem&);
  Status (*dequantize)(const ContextState&, const DequantizeProblem&);
  Status (*swizzle)(const ContextState&, const SwizzleProblem&);
  Status (*unswizzle)(const ContextState&, const SwizzleProblem&);
};

// A kernel on the host takes only threads, and cannot fail.
template <auto Kernel, class Problem>
Status on_host(const ContextState& state, const Problem& problem) {
  Kernel(state.executor(), problem);
  return {};
}

template <auto Cast, auto Quantize, auto Dequantize, auto ToTiles, auto FromTiles>
inline constexpr QuantKernels host_quant_kernels{on_host<Cast>, on_host<Quantize>, on_host<Dequantize>,
                                                 on_host<ToTiles>, on_host<FromTiles>};

// The family's features are the format families that a back end decodes and encodes.
inline Result<const QuantKernels*> prepare_quant(const char* op, const Context& ctx, std::string_view forced,
                                                 std::initializer_list<Family> families = {}) {
  return prepare_kernels<QuantKernels>(ctx, {op, Ops::quant, forced, {features_of(families), family_feature_name}});
}

}  // namespace scant::detail
