// The checks of matmul(), written once for all back ends.
#pragma once

#include "scant/core/checks.hpp"
#include "scant/core/resolver.hpp"
#include "scant/core/row_spans.hpp"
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

// An optional bias or addend.
inline Status check_term(const char* op, const char* arg, const View& term, const Dims& shape, Device device) {
  if (!term.present()) return {};
  SCANT_DETAIL_TRY(check_input(op, arg, term, device));
  SCANT_DETAIL_TRY(check_wide(op, arg, term));
  return check_shape(op, arg, term, shape);
}

// x's shape, counted in values.
inline Dims shape_of_rows(const Operand& x) {
  Dims shape = x.data().shape();
  if (shape.rank() < 2) return shape;
  shape[shape.rank() - 2] = x.rows();
  shape[shape.rank() - 1] = x.cols();
  return shape;
}

// x [..., K]. A quantized one is a matrix or a stack.
inline Status check_x(const char* op, const Operand& x, Device device) {
  SCANT_DETAIL_TRY(check_input(op, "x", x.data(), device));
  if (x.data().rank() == 0) return refuse(op, "x has shape [], but must be [..., K]");
  if (records_of(x).bytes != 0) return refuse(op, "x comes from repack(), whose layout only w may have");
  return check_dense_or_scaled(op, "x", x);
}

inline Status check_weight(const char* op, const char* arg, const Operand& x, const Operand& w, Device device,
                           const MatmulOptions& options) {
  SCANT_DETAIL_TRY(check_operand(op, arg, w, device));
  SCANT_DETAIL_TRY(check_pairing(op, device, format_of(x), format_of(w), options));
  const int rank = x.data().rank();
  if ((rank == 1 ? x.data().shape()[0] : x.cols()) == w.cols()) return {};
  return refuse(op, "x has shape ", shape_of_rows(x), " and ", arg, " ", Dims{w.rows(), w.cols()},
                ", but they must be [..., K] and [N, K] with one K");
}

// y [..., n], with the leading axes of `like`.
inline Status check_y(const char* op, const char* arg, const View& y, Dims like, int64_t n, Device device) {
  SCANT_DETAIL_TRY(check_output(op, arg, y, device));
  SCANT_DETAIL_TRY(check_wide(op, arg, y));
  like[like.rank() - 1] = n;
  return check_shape(op, arg, y, like);
}

// Gives how many values the activation makes of the n outputs of the weight `arg`.
inline Result<int64_t> check_activation(const char* op, const Activation& a, const char* arg, int64_t n,
                                        bool has_gate) {
  if (is_identity(a) && !has_gate && bits_of(a.alpha) == bits_of(1.0F) &&
      (bits_of(a.limit) | bits_of(a.up_offset)) == 0)
    return n;
  SCANT_DETAIL_TRY(check_known(op, a.function));
  SCANT_DETAIL_TRY(check_known(op, a.order));
  SCANT_DETAIL_TRY(check_finite(op, "activation.alpha", a.alpha));
  SCANT_DETAIL_TRY(check_finite(op, "activation.limit", a.limit));
  SCANT_DETAIL_TRY(check_finite(op, "activation.up_offset", a.up_offset));
  if (a.limit < 0) return refuse(op, "activation.limit is ", a.limit, ", but must be above 0, or 0 for none");
  if (a.alpha != 1 && a.function != Nonlinearity::silu)
    return refuse(op, "activation.alpha is ", a.alpha, ", but must be 1 with ", a.function, "; only silu has one");
  if (a.order == GateOrder::none && (a.limit != 0 || a.up_offset != 0))
    return refuse(op, "activation has a limit or an up_offset, but its order is none; only a gate has them");
  if (has_gate != (a.order == GateOrder::separate)) {
    return refuse(op, "gate is ", has_gate ? "given" : "absent", " and activation.order is ", a.order,
                  ", but a gate of its own goes with the order separate");
  }
  if (!is_joined(a.order)) return n;
  if (n % 2 == 0) return n / 2;
  return refuse(op, arg, " has ", n, " rows, but needs an even number with the order ", a.order);
}

// Checks w, its gate and their biases against x, and gives y's width.
inline Result<int64_t> check_layer(const char* op, const Operand& x, const Operand& w, Device device,
                                   const MatmulOptions& options) {
  SCANT_DETAIL_TRY(check_weight(op, "w", x, w, device, options));
  SCANT_DETAIL_TRY(check_term(op, "bias", options.bias, {w.rows()}, device));
  const Operand& gate = options.gate;
  if (gate.data().present()) {
    SCANT_DETAIL_TRY(check_weight(op, "gate", x, gate, device, options));
    if (gate.rows() != w.rows()) {
      return refuse(op, "gate has shape ", Dims{gate.rows(), gate.cols()}, ", but must have w's, ",
                    Dims{w.rows(), w.cols()});
    }
    SCANT_DETAIL_TRY(check_term(op, "gate_bias", options.gate_bias, {w.rows()}, device));
  } else if (options.gate_bias.present()) {
    return refuse(op, "gate_bias is given, but there is no gate; the bias of a joined weight holds both halves");
  }
  return check_activation(op, options.activation, "w", w.rows(), gate.data().present());
}

inline Status check_matmul(const char* op, Device device, const Operand& x, const Operand& w, const MutView& y,
                           const MatmulOptions& options) {
  SCANT_DETAIL_TRY(check_x(op, x, device));
  const Result<int64_t> width = check_layer(op, x, w, device, options);
  if (!width.ok()) return width.status();
  SCANT_DETAIL_TRY(check_y(op, "y", y, shape_of_rows(x), *width, device));
  return check_term(op, "addend", options.addend, y.shape(), device);
}

// An addend may be the very output that it is added to.
inline Status check_addend_apart(const char* op, const char* written_arg, const Footprint& written,
                                 const View& addend) {
  if (!addend.present()) return {};
  const Footprint read(addend);
  bool is_same =
      read.begin == written.begin && read.element_bytes == written.element_bytes && read.rank == written.rank;
  for (int i = 0; is_same && i < read.rank; ++i) is_same = read.shape[i] == 1 || read.strides[i] == written.strides[i];
  if (is_same || !overlap(written, read)) return {};
  return refuse(op, written_arg,
                " overlaps addend, but the call writes it; an addend is either y itself or apart from it");
}

inline Status check_apart(const char* op, const char* written_arg, const Footprint& written, const Operand& w,
                          const MatmulOptions& options) {
  SCANT_DETAIL_TRY(check_apart(op, written_arg, written, "w", w));
  SCANT_DETAIL_TRY(check_apart(op, written_arg, written, "bias", options.bias));
  if (options.gate.data().present()) {
    SCANT_DETAIL_TRY(check_apart(op, written_arg, written, "gate", options.gate));
    SCANT_DETAIL_TRY(check_apart(op, written_arg, written, "gate_bias", options.gate_bias));
  }
  SCANT_DETAIL_TRY(check_addend_apart(op, written_arg, written, options.addend));
  return options.quantize_activations ? check_apart(op, written_arg, written, "input_scale", options.input_scale)
                                      : Status();
}

}  // namespace scant::detail
