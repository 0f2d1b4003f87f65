// cuBLASLt's rules, as one pure function from a problem and a card to a route or a reason.
#pragma once

#include <optional>

#include "scant/cuda/formats/recipes.hpp"
#include "scant/cuda/formats/staging.hpp"
#include "scant/cuda/runtime/state.hpp"

namespace scant::detail::gpu {

struct LtRoute {
  // An operand's format as cuBLASLt gets it: the rowwise recipe broadcasts a tensor's scale.
  Format taken(Format format) const {
    if (recipe == Recipe::rowwise) format = format_of({format.element, Scaling::row});
    return format;
  }

  // Two operands with their nibbles in the same order give the right product in either, so only x changes its order.
  Format x(const MatmulProblem& p) const {
    Format format = taken(p.x_format());
    format.nibbles = p.w.format.nibbles;
    return format;
  }
  Format w(const MatmulProblem& p) const { return taken(p.w.format); }

  Recipe recipe = Recipe::dense;
  // The padded sizes. cuBLASLt is column-major, so it is asked for y transposed: its A is w, and its B is x.
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  DType out = DType::f32;
  bool w_by_columns = false;  // a dense weight stored as [K, N]
  bool fast_accum = false;

  // The steps before and after the product.
  Copies copy_x;  // when the call quantizes x, only a tensor scale is ever copied
  Copies copy_w;
  bool device_alpha = false;  // the product of the global scales
  bool fuse_bias = false;
  bool add_bias = false;  // to f32 sums, which are then rounded once
  bool stage_y = false;
  bool gelu = false;
  bool adds = false;  // the addend, as cuBLASLt's C
};

// Scaled products take a bf16 bias beside an f32 output.
inline bool can_fuse_bias(const MatmulProblem& p, Recipe recipe, DType out) {
  const DType wanted = out == DType::f32 && recipe != Recipe::dense ? DType::bf16 : out;
  return p.bias.rows != 0 && p.bias.format.element == wanted && has_aligned_rows(p.bias) && p.w.rows % 8 == 0;
}

// `may_fuse` is false once the heuristic has turned down a fused bias. The reason goes to `why`, unless that is
// null.
inline std::optional<LtRoute> route_to_cublaslt(const MatmulProblem& p, const Card& card, bool may_fuse, Text* why) {
  const std::optional<Recipe> recipe = native_recipe(p.x_format(), p.w.format, p.w.rows, card.sm, card.cublas, why);
  if (!recipe) return std::nullopt;
  if (p.w.in_records()) return decline(why, "cannot read a w that repack() has laid out for cuda/mma");
  if (p.full_precision && p.w.format.element != DType::f32) return decline(why, "cannot promise full_precision");
  if (max(max(p.x.rows, p.w.rows), p.w.cols) >= lt_step_limit / 8) return decline(why, "takes sizes below 2^27 here");

  LtRoute route;
  route.recipe = *recipe;
  route.fast_accum = p.fast_accum && (*recipe == Recipe::tensorwise || *recipe == Recipe::rowwise);
  route.device_alpha =
      p.w.format.has_global_scale && (p.quantize_x || p.x.global_scale != nullptr || p.w.global_scale != nullptr);

  const DType y = p.y.format.element;
  const bool writes_y_type = *recipe != Recipe::dense || y == DType::f32 || y == p.w.format.element;
  route.fuse_bias = may_fuse && writes_y_type && can_fuse_bias(p, *recipe, y);
  route.add_bias = p.bias.rows != 0 && !route.fuse_bias;
  route.out = writes_y_type && !route.add_bias ? y : DType::f32;

  const bool in_eights = p.w.format.block_cols == 128;
  route.m = in_eights ? padded_rows(p.x.rows) : p.x.rows;
  route.n = round_up(p.w.rows, in_eights ? 8 : 16 / size_of(route.out));
  route.k = padded_cols(p.w.format, p.w.cols);
  route.stage_y = route.out != y || !lt_reads(p.y, route.m, route.n);

  route.gelu = p.activation.function == Nonlinearity::gelu_tanh;
  route.adds = p.addend.rows != 0;
  if (p.has_epilogue()) {
    // It would add C before the activation.
    const bool has_it =
        route.adds ? is_identity(p.activation) && p.addend.format.element == y && lt_reads(p.addend, route.m, route.n)
                   : route.gelu;
    if (!has_it || in_eights || route.device_alpha || route.add_bias || route.stage_y)
      return decline(why, "runs only gelu_tanh, or an aligned addend of y's dtype, and only where it writes y itself");
  }

  route.w_by_columns = is_read_by_columns(p.w);
  if (!route.w_by_columns) route.copy_w = lt_copies(p.w, route.w(p).scaling, route.n, route.k);
  if (p.quantize_x) {
    route.copy_x.scales = p.x_format().scaling != route.x(p).scaling;
  } else {
    route.copy_x = lt_copies(p.x, route.x(p).scaling, route.m, route.k);
    route.copy_x.codes = route.copy_x.codes || p.x.format.nibbles != p.w.format.nibbles;
  }
  return route;
}

// Copying w costs more than reading it in place with our kernel, unless the product is long and has narrow operands.
inline bool is_worth_it(const MatmulProblem& p, const LtRoute& route, Text* why) {
  if (!route.copy_w.codes || (p.x.rows > 16 && !p.w.is_dense())) return true;
  decline(why, "would copy w in each call to pad or align it", repack_hint);
  return false;
}

// Adds all that a call with fewer rows could have to stage: its rows may be ragged, or end inside a tile of scales.
inline LtRoute with_room_for_fewer_rows(const MatmulProblem& p, LtRoute route) {
  if (p.x.rows == 1) return route;
  const int64_t block = p.w.format.block_cols;
  if (block == 128) route.stage_y = true;
  if (!p.quantize_x && block != 0) route.copy_x = {route.copy_x.codes || block == 128, true};
  return route;
}

struct LtScratch {
  MutMatrix quantized_x;
  MutMatrix x;
  MutMatrix w;
  MutMatrix y;
  uint8_t* alpha = nullptr;
  uint8_t* beta = nullptr;
  int64_t bytes = 0;  // cuBLASLt's own workspace comes after these
};

inline LtScratch place_lt(const MatmulProblem& p, const LtRoute& route, uint8_t* base) {
  Arena memory(base, device_alignment);
  LtScratch s;
  if (p.quantize_x) s.quantized_x = place_quantized_x(p, route.m, route.k, memory);
  s.x = place(route.x(p), route.m, route.k, route.copy_x, memory);
  s.w = place(route.w(p), route.n, route.k, route.copy_w, memory);
  s.y = place(unscaled(route.out), route.m, route.n, {route.stage_y}, memory);
  if (route.device_alpha) {
    s.alpha = memory.take(4);
    s.beta = memory.take(4);
  }
  s.bytes = memory.used();
  return s;
}

inline void describe_lt(Text& text, const MatmulProblem& p, const LtRoute& route) {
  text.add(rule_of(route.recipe).name, route.fast_accum ? " with fast accumulation" : "");
  if (p.quantize_x) text.add("; quantizes x");
  const bool swaps = !p.quantize_x && p.x.format.nibbles != p.w.format.nibbles;
  if (swaps) text.add("; swaps x's nibbles");
  describe_copies(text, "x", p.x_format(), route.x(p).scaling, {route.copy_x.codes && !swaps, route.copy_x.scales});
  describe_copies(text, "w", p.w.format, route.w(p).scaling, route.copy_w);
  if (route.copy_w.codes || (route.copy_w.scales && route.w(p).scaling == p.w.format.scaling)) text.add(repack_hint);
  if (route.device_alpha) text.add("; multiplies the global scales");
  if (route.fuse_bias) text.add("; fuses the bias");
  if (route.gelu) text.add("; fuses gelu_tanh");
  if (route.adds) text.add("; fuses the addend");
  if (route.add_bias) text.add("; adds the bias afterwards");
  if (route.stage_y) text.add("; writes y through the workspace");
}

}  // namespace scant::detail::gpu
