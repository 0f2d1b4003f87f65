// From floats to codes and scales, and back.
#pragma once

#include <string_view>
#include <utility>

#include "scant/core/checks.hpp"
#include "scant/core/tensor.hpp"
#include "scant/format/scales.hpp"
#include "scant/format/stack.hpp"
#include "scant/ops/quant/kernels.hpp"

namespace scant {

struct QuantizeOptions {
  // One f32 to use in place of the one that the amax gives: `scale` for FP8's tensor scaling, `global_scale` for 1x16.
  // For a stack it may also be one for each expert.
  View scale{};
  View global_scale{};
  ScaleRounding scale_rounding = ScaleRounding::rceil;  // for 1x32
  std::string_view backend{};
};

// Where quantize() writes; storage() gives the shapes. Only 1x16 has a global scale.
struct QuantizeOutputs {
  MutView data{};
  MutView scale{};
  MutView global_scale{};
};

struct DequantizeOptions {
  std::string_view backend{};
};

namespace detail {

// One for all matrices, or one for each.
inline Status check_given_scales(const char* op, const char* arg, const View& given, const Matrices& matrices,
                                 Device device) {
  if (given.size() <= 1 || !matrices.is_stack()) return check_given_scale(op, arg, given, device);
  if (!matrices.has_one_each(given)) {
    return refuse(op, arg, " has shape ", given.shape(), ", but must be one f32, or one for each of ", matrices.count(),
                  " experts");
  }
  for (int64_t i = 0; i < matrices.count(); ++i) SCANT_DETAIL_TRY(check_given_scale(op, arg, given.at(i), device));
  return {};
}

// The storage of one matrix.
inline Result<Storage> check_quantize_inputs(Device device, const View& x, Layout layout,
                                             const QuantizeOptions& options) {
  const char* op = "quantize";
  SCANT_DETAIL_TRY(check_input(op, "x", x, device));
  SCANT_DETAIL_TRY(check_matrix_or_stack(op, "x", x));
  SCANT_DETAIL_TRY(check_wide(op, "x", x));
  SCANT_DETAIL_TRY(check_known(op, options.scale_rounding));
  Result<Storage> need = checked_storage(op, layout, matrix_shape(x)[0], matrix_shape(x)[1]);
  if (!need.ok()) return need;
  const auto check_given = [&](const char* arg, const View& given, Scaling taker) -> Status {
    if (!given.present()) return {};
    // Under a given scale, a NaN could only show in its own code.
    if (layout.format == DType::i8) return refuse(op, arg, " is given, but i8 takes its scales from x");
    if (layout.scaling == taker) return check_given_scales(op, arg, given, Matrices(x), device);
    return refuse(op, arg, " is given with ", layout.scaling, " scaling, but only ", taker, " scaling takes one");
  };
  SCANT_DETAIL_TRY(check_given("options.scale", options.scale, Scaling::tensor));
  SCANT_DETAIL_TRY(check_given("options.global_scale", options.global_scale, Scaling::block_1x16));
  return need;
}

inline Status check_quantize_outputs(Device device, const View& x, Layout layout, const Storage& need,
                                     const QuantizeOutputs& out, const QuantizeOptions& options) {
  const char* op = "quantize";
  SCANT_DETAIL_TRY(check_output(op, "data", out.data, device));
  SCANT_DETAIL_TRY(check_output(op, "scale", out.scale, device));
  if (format_of(layout).has_global_scale) SCANT_DETAIL_TRY(check_output(op, "global_scale", out.global_scale, device));
  const Matrices matrices(x);
  SCANT_DETAIL_TRY(check_shape(op, "data", out.data, matrices.whole(need.data_shape)));
  SCANT_DETAIL_TRY(check_parts(op, layout, out.data, out.scale, out.global_scale));
  if (out.global_scale.present() && !matrices.has_one_each(out.global_scale)) {
    return refuse(op, "global_scale has shape ", out.global_scale.shape(), ", but must hold one f32 for each of ",
                  matrices.count(), " experts");
  }
  const std::pair<const char*, View> all[] = {
      {"x", x}, {"data", out.data}, {"scale", out.scale}, {"global_scale", out.global_scale}};
  for (int i = 1; i < 4; ++i) {
    for (int j = 0; j < i; ++j)
      SCANT_DETAIL_TRY(check_apart(op, all[i].first, all[i].second, all[j].first, all[j].second));
    // A given scale may be the very output that it is copied to.
    const bool is_global = options.global_scale.present();
    const View& given = is_global ? options.global_scale : options.scale;
    const View& copy = all[i].second;
    const bool is_copy = i == (is_global ? 3 : 2) && given.data() == copy.data();
    if (is_copy && (given.size() <= 1 || given.strides()[0] == copy.strides()[0])) continue;
    SCANT_DETAIL_TRY(
        check_apart(op, all[i].first, all[i].second, is_global ? "options.global_scale" : "options.scale", given));
  }
  return {};
}

}  // namespace detail

// Quantizes x [R, K], in f32, f16 or bf16, into the caller's memory. A given scale is written to its output too,
// and may be that output. A block that holds a NaN or an infinity comes back as a block of NaN. Each expert of a stack
// [E, R, K] is quantized by itself, into outputs that all have that leading axis.
inline Status quantize(const Context& ctx, const View& x, Layout layout, const QuantizeOutputs& out,
                       const QuantizeOptions& options = {}) {
  using namespace detail;
  const Result<Storage> need = check_quantize_inputs(ctx.device(), x, layout, options);
  if (!need.ok()) return need.status();
  SCANT_DETAIL_TRY(check_quantize_outputs(ctx.device(), x, layout, *need, out, options));
  const Format format = format_of(layout);
  const auto kernels = prepare_quant("quantize", ctx, options.backend, {format.family});
  if (!kernels.ok()) return kernels.status();
  const View& given = options.scale.present() ? options.scale : options.global_scale;
  const Matrices matrices(x);
  for (int64_t i = 0; i < matrices.count(); ++i) {
    const auto share = [&](const auto& v) { return matrices.share(v, i); };
    SCANT_DETAIL_TRY((*kernels)->quantize(
        state_of(ctx),
        {matrix_of(share(x)), matrix_of(format, share(out.data), share(out.scale), share(out.global_scale)),
         (given.size() > 1 ? share(given) : given).data(), options.scale_rounding}));
  }
  return {};
}

class Quantized;

namespace detail {

struct OwnedParts {
  Tensor data;
  Tensor scale;
  Tensor extra;  // the global scale, or the zero points
};

Quantized owning(const Operand& operand, OwnedParts parts);

}  // namespace detail

// A quantized matrix that owns its host memory. Pass it wherever an Operand is taken.
class Quantized {
 public:
  const Operand& operand() const& { return operand_; }
  operator const Operand&() const& { return operand_; }
  // The operand would outlive its memory.
  const Operand& operand() const&& = delete;
  operator const Operand&() const&& = delete;

 private:
  friend Quantized detail::owning(const Operand& operand, detail::OwnedParts parts);
  Quantized(const Operand& operand, detail::OwnedParts parts) : parts_(std::move(parts)), operand_(operand) {}

  detail::OwnedParts parts_;
  Operand operand_;
};

namespace detail {

inline Quantized owning(const Operand& operand, OwnedParts parts) { return {operand, std::move(parts)}; }

inline Status allocate_zeros(Tensor& tensor, DType dtype, const Dims& shape) {
  Result<Tensor> made = Tensor::zeros(dtype, shape);
  if (made.ok()) tensor = std::move(*made);
  return made.status();
}

}  // namespace detail

// quantize(), into memory that the result owns.
inline Result<Quantized> quantized(const Context& ctx, const View& x, Layout layout,
                                   const QuantizeOptions& options = {}) {
  using namespace detail;
  SCANT_DETAIL_TRY(check_on_host("quantized", ctx));
  const Result<Storage> need = check_quantize_inputs(ctx.device(), x, layout, options);
  if (!need.ok()) return need.status();
  const Matrices matrices(x);
  OwnedParts parts;
  SCANT_DETAIL_TRY(allocate_zeros(parts.data, need->data_dtype, matrices.whole(need->data_shape)));
  SCANT_DETAIL_TRY(allocate_zeros(parts.scale, need->scale_dtype, matrices.whole(need->scale_shape)));
  if (format_of(layout).has_global_scale)
    SCANT_DETAIL_TRY(allocate_zeros(parts.extra, DType::f32, matrices.whole({1})));
  const QuantizeOutputs out{parts.data.view(), parts.scale.view(), parts.extra.view()};
  SCANT_DETAIL_TRY(quantize(ctx, x, layout, out, options));
  return owning(*scaled(layout, out.data, out.scale, out.global_scale), std::move(parts));
}

// y [R, K] = each code times its block's factor, in f32, rounded once to y's f32, f16 or bf16. A dense x is copied.
// A stack gives y [E, R, K].
inline Status dequantize(const Context& ctx, const Operand& x, const MutView& y,
                         const DequantizeOptions& options = {}) {
  using namespace detail;
  const char* op = "dequantize";
  const Matrices matrices(x.data());
  const auto matrix = [&](int64_t i) { return matrices.is_stack() ? *x.expert(i) : x; };
  SCANT_DETAIL_TRY(check_operand(op, "x", matrix(0), ctx.device()));
  SCANT_DETAIL_TRY(check_output(op, "y", y, ctx.device()));
  SCANT_DETAIL_TRY(check_wide(op, "y", y));
  SCANT_DETAIL_TRY(check_shape(op, "y", y, matrices.whole({x.rows(), x.cols()})));
  SCANT_DETAIL_TRY(check_apart(op, "y", y, "x", x));
  const auto kernels = prepare_quant(op, ctx, options.backend, {format_of(x).family});
  if (!kernels.ok() || y.size() == 0) return kernels.status();
  for (int64_t i = 0; i < matrices.count(); ++i)
    SCANT_DETAIL_TRY((*kernels)->dequantize(state_of(ctx), {matrix_of(matrix(i)), matrix_of(matrices.share(y, i))}));
  return {};
}

}  // namespace scant
