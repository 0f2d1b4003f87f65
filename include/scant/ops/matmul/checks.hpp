// The checks of matmul(), written once for all back ends.
#pragma once

#include "scant/core/checks.hpp"
#include "scant/core/resolver.hpp"
#include "scant/format/scales.hpp"
#include "scant/ops/matmul/kernels.hpp"
#include "scant/ops/matmul/options.hpp"

namespace scant::detail {

inline Status check_pairing(const char* op, Device device, const Format& x, const Format& w,
                            const MatmulOptions& options) {
  if (x.weight_only || (w.weight_only && (x.has_scales() || options.quantize_activations))) {
    return refuse(op, "x has scaling ", x.scaling, options.quantize_activations ? " with quantize_activations" : "",
                  " and w has ", w.scaling, ", but ", name_of((x.weight_only ? x : w).family),
                  " can only be w, beside an x that stays dense");
  }
  if (x.has_scales() && (!w.has_scales() || x.block_cols != w.block_cols)) {
    return refuse(op, "x has ", x.scaling, " scaling and w has ", w.scaling,
                  ", but a quantized x needs a quantized w with the same blocks along K: tensor or row, 1x128 or "
                  "128x128, 1x32, or 1x16");
  }
  SCANT_DETAIL_TRY(check_known(op, options.activations));
  if (options.activations == Activations::int8 &&
      (x.has_scales() || options.quantize_activations || options.full_precision)) {
    return refuse(op, "activations is int8 and ",
                  x.has_scales()           ? "x is quantized"
                  : options.full_precision ? "full_precision is set"
                                           : "quantize_activations is set",
                  ", but int8 needs a dense x, and neither full_precision nor quantize_activations");
  }
  if (!options.quantize_activations) return {};
  if (x.has_scales() || !w.has_scales()) {
    return refuse(op, "x has scaling ", x.scaling, " and w has ", w.scaling,
                  ", but quantize_activations needs a dense x and a quantized w");
  }
  SCANT_DETAIL_TRY(check_known(op, options.scale_rounding));
  if (!options.input_scale.present()) return {};
  if (!w.has_row_scales() && !w.has_global_scale) {
    return refuse(op, "input_scale is given and w has ", w.scaling, " scaling, but only tensor, row and 1x16 take one");
  }
  return check_given_scale(op, "input_scale", options.input_scale, device);
}

inline Status check_bias(const char* op, Device device, const View& bias, int64_t n) {
  if (!bias.present()) return {};
  SCANT_DETAIL_TRY(check_input(op, "bias", bias, device));
  SCANT_DETAIL_TRY(check_wide(op, "bias", bias));
  return check_shape(op, "bias", bias, {n});
}

inline Result<MatmulProblem> check_matmul(const char* op, const Context& ctx, const Operand& x, const Operand& w,
                                          const MutView& y, const MatmulOptions& options) {
  const Device device = ctx.device();
  SCANT_DETAIL_TRY(check_operand(op, "x", x, device));
  SCANT_DETAIL_TRY(check_operand(op, "w", w, device));
  SCANT_DETAIL_TRY(check_pairing(op, device, format_of(x), format_of(w), options));
  if (records_of(x).bytes != 0) return refuse(op, "x comes from repack(), whose layout only w may have");
  if (x.cols() != w.cols()) {
    return refuse(op, "x has shape ", Dims{x.rows(), x.cols()}, " and w ", Dims{w.rows(), w.cols()},
                  ", but they must be [M, K] and [N, K] with one K");
  }
  SCANT_DETAIL_TRY(check_bias(op, device, options.bias, w.rows()));
  SCANT_DETAIL_TRY(check_output(op, "y", y, device));
  SCANT_DETAIL_TRY(check_wide(op, "y", y));
  SCANT_DETAIL_TRY(check_shape(op, "y", y, {x.rows(), w.rows()}));

  MatmulProblem p;
  p.x = matrix_of(x);
  p.w = matrix_of(w);
  p.y = matrix_of(y);
  if (const View& bias = options.bias; bias.present()) {
    p.bias = matrix_of(view(bias.data(), bias.dtype(), {1, w.rows()}, {0, bias.strides()[0]}));
  }
  p.quantize_x = options.quantize_activations;
  p.input_scale = p.quantize_x ? options.input_scale.data() : nullptr;
  p.rounding = options.scale_rounding;
  p.fast_accum = options.fast_accum;
  p.full_precision = options.full_precision;
  p.int8_x = options.activations == Activations::int8;
  p.forced = options.backend;
  p.max_scratch_bytes = max(state_of(ctx).lent_bytes() - state_of(ctx).scratch_alignment(), 0);
  return p;
}

inline Status check_apart(const char* op, const char* written_arg, const Footprint& written, const Operand& w,
                          const MatmulOptions& options) {
  SCANT_DETAIL_TRY(check_apart(op, written_arg, written, "w", w));
  SCANT_DETAIL_TRY(check_apart(op, written_arg, written, "bias", options.bias));
  return options.quantize_activations ? check_apart(op, written_arg, written, "input_scale", options.input_scale)
                                      : Status();
}

// The checks of addresses are separate, since planning may be given placeholder pointers.
inline Status check_matmul_memory(const Context& ctx, const Operand& x, const Operand& w, const MutView& y,
                                  const MatmulOptions& options) {
  return check_written("matmul", ctx, "y", y, [&](const char* arg, const Footprint& written) {
    SCANT_DETAIL_TRY(check_apart("matmul", arg, written, "x", x));
    return check_apart("matmul", arg, written, w, options);
  });
}

}  // namespace scant::detail
