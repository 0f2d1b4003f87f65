// The checks of an operand's tensors, and scaled(), which makes one from those that pass.
#pragma once

#include <cstdint>

#include "scant/core/checks.hpp"
#include "scant/format/operand.hpp"

namespace scant {
namespace detail {

// Bytes stand for any one-byte float, since many files and engines have no name for them. They do not stand for i8,
// where u8 would mean codes with an offset.
constexpr bool holds(DType dtype, DType format) {
  return dtype == format || (dtype == DType::u8 && size_of(format) == 1 && format != DType::i8);
}

// The grid itself, a scalar for `tensor`, a vector for `row`, or swizzled bytes in one run or in bands.
inline bool is_scale_shape(Layout layout, const Dims& shape, const Dims& grid) {
  if (shape == grid) return true;
  if (layout.scaling == Scaling::tensor && shape.rank() == 0) return true;
  if (layout.swizzle != Swizzle::none && shape == banded_grid(grid)) return true;
  const bool may_be_flat = format_of(layout).block_cols == 0 || layout.swizzle != Swizzle::none;
  return may_be_flat && shape == Dims{grid[0] * grid[1]};
}

// Whether swizzled scales lie as some columns of a wider grid do.
inline bool has_spaced_bands(const View& scale, const Dims& grid) {
  if (scale.shape() != banded_grid(grid) || scale.strides()[1] != 1) return false;
  return scale.strides()[0] > scale.shape()[1] && scale.strides()[0] % swizzled_quad_step == 0;
}

// Checks the three tensors of a quantized matrix, or of a stack of them, against each other. Only an input may have
// gaps between its bands, since a writer would clear them as padding.
inline Status check_parts(const char* op, Layout layout, const View& data, const View& scale, const View& global,
                          bool is_input = false) {
  SCANT_DETAIL_TRY(check_layout(op, layout));
  SCANT_DETAIL_TRY(check_sound(op, "data", data));
  SCANT_DETAIL_TRY(check_input(op, "scale", scale, data.device()));
  const int stacked = data.rank() - 2;
  if (stacked != 0 && stacked != 1) {
    return refuse(op, "data has shape ", data.shape(), ", but must be [R, K], or [experts, R, K] for a stack");
  }
  const Result<Storage> need =
      checked_storage(op, layout, data.shape()[stacked], data.shape()[stacked + 1] * codes_per_element(layout.format));
  if (!need.ok()) return need.status();
  if (!holds(data.dtype(), layout.format)) {
    return refuse(op, "data has dtype ", data.dtype(), ", but format ", layout.format, " needs ", need->data_dtype);
  }
  if (!holds(scale.dtype(), format_of(layout).scale)) {
    return refuse(op, "scale has dtype ", scale.dtype(), ", but ", layout.scaling, " scaling needs ",
                  format_of(layout).scale);
  }
  const int64_t experts = stacked != 0 ? data.shape()[0] : 1;
  const bool stacks_agree = stacked == 0 || (experts > 0 && scale.rank() > 0 && scale.shape()[0] == experts);
  const View one = stacked != 0 ? scale.at(0) : scale;
  if (!stacks_agree || !is_scale_shape(layout, one.shape(), need->scale_shape)) {
    return refuse(op, "scale has shape ", scale.shape(), ", but data ", data.shape(), " in ", layout, " needs ",
                  need->scale_shape, stacked != 0 ? " for each of one or more experts" : "");
  }
  if (layout.swizzle != Swizzle::none && !one.contiguous() && !(is_input && has_spaced_bands(one, need->scale_shape))) {
    return refuse(op, "scale has strides ", scale.strides(), ", but with a swizzle it must be contiguous");
  }
  if (!global.present()) return {};
  if (!format_of(layout).has_global_scale) {
    return refuse(op, "global_scale is given, but ", layout.scaling, " scaling has none; only 1x16 does");
  }
  SCANT_DETAIL_TRY(check_input(op, "global_scale", global, data.device()));
  const bool per_expert = global.rank() > 0 && global.shape()[0] == experts && global.size() == experts;
  if (global.dtype() == DType::f32 && (global.size() == 1 || per_expert)) return {};
  return refuse(op, "global_scale is ", global.dtype(), " ", global.shape(), ", but must be one f32",
                stacked != 0 ? ", or one for each expert" : "");
}

inline Status check_dense_or_scaled(const char* op, const char* arg, const Operand& operand) {
  if (operand.layout().scaling != Scaling::none || is_wide(operand.layout().format)) return {};
  return refuse(op, arg, " has dtype ", operand.layout().format,
                " and no scaling, but a dense format is f32, f16 or bf16; join codes and scales with scaled()");
}

// One matrix, usable on this device.
inline Status check_operand(const char* op, const char* arg, const Operand& operand, Device device) {
  SCANT_DETAIL_TRY(check_input(op, arg, operand.data(), device));
  if (operand.experts() != 0) {
    return refuse(op, arg, " has shape ", operand.data().shape(),
                  ", but must have 2 axes; for a stack, pass expert(i)");
  }
  SCANT_DETAIL_TRY(check_matrix(op, arg, operand.data()));
  return check_dense_or_scaled(op, arg, operand);
}

// Calls visit(view) for each of an operand's tensors, until one fails. Some may be absent.
template <class Visit>
Status for_each_part(const Operand& operand, const Visit& visit) {
  SCANT_DETAIL_TRY(visit(operand.data()));
  SCANT_DETAIL_TRY(visit(operand.scale()));
  if (operand.layout().scaling != Scaling::gptq) return visit(operand.global_scale());
  const GptqTensors& rest = gptq_tensors(operand);
  SCANT_DETAIL_TRY(visit(rest.qzeros));
  SCANT_DETAIL_TRY(visit(rest.g_idx));
  const SortedRows& sorted = rest.sorted;
  if (sorted.length == 0) return {};
  return visit(view(sorted.position, {sorted.group + sorted.length / block_codes - sorted.position}));
}

inline Status check_apart(const char* op, const char* output_arg, const Footprint& output, const char* arg,
                          const Operand& operand) {
  return for_each_part(operand, [&](const View& part) { return check_apart(op, output_arg, output, arg, part); });
}

}  // namespace detail

// Joins codes [R, K] (FP4: u8 [R, K/2]) and their scales, whose shape storage() gives. A leading axis on both makes a
// stack of experts. `global_scale` is the second level of 1x16 scaling, 1 if absent.
inline Result<Operand> scaled(Layout layout, const View& data, const View& scale, const View& global_scale) {
  SCANT_DETAIL_TRY(detail::check_parts("scaled", layout, data, scale, global_scale, true));
  Operand operand(data);
  operand.layout_ = layout.format == DType::e2m1 ? layout : layout.with(Nibbles::low_first);
  operand.cols_ *= detail::codes_per_element(layout.format);
  operand.scale_ = scale;
  operand.global_scale_ = global_scale;
  return operand;
}

}  // namespace scant
