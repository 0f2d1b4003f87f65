// From float weights to a GPTQ layer, by rounding to nearest. This is not GPTQ's calibrated solver.
#pragma once

#include <cstdint>
#include <string_view>
#include <utility>

#include "scant/format/gptq_operand.hpp"
#include "scant/format/gptq_scales.hpp"
#include "scant/ops/gptq/kernels.hpp"
#include "scant/ops/quant/quantize.hpp"

namespace scant {

// The tensors that hold a GPTQ layer: two of i32 or u32, and scales of f16, bf16 or f32.
struct GptqStorage {
  Dims qweight_shape{};
  Dims qzeros_shape{};
  Dims scales_shape{};
};

// Where quantize() writes; gptq_storage() gives the shapes.
struct GptqOutputs {
  MutView qweight{};
  MutView qzeros{};
  MutView scales{};
};

struct GptqQuantizeOptions {
  bool symmetric = true;  // every zero point is 2^(bits - 1); otherwise each group's grid spans its own range
  std::string_view backend{};
};

namespace detail {

inline Result<GptqStorage> checked_storage(const char* op, GptqLayout layout, int64_t n, int64_t k) {
  SCANT_DETAIL_TRY(check_layout(op, layout));
  if (n >= 0 && n <= max_elements && k >= 0 && k <= INT32_MAX / 4 / block_codes * block_codes) {
    // GPTQModel pads a planar layer to whole blocks at every width.
    const int64_t rows = round_up(n, layout.format == GptqFormat::gptq_p ? block_codes : column_step(layout.bits));
    const int64_t cols = round_up(k, block_codes);
    const int64_t groups = group_count(layout, cols);
    if (capped_product(max(rows, 1), max(cols, 1)) <= max_elements) {
      return GptqStorage{{cols * layout.bits / 32, rows}, {groups, rows * layout.bits / 32}, {groups, rows}};
    }
  }
  return refuse(op, "the shape is ", Dims{n, k},
                ", but needs N >= 0, K >= 0, and when padded K below 2^29 and at most 2^48 elements");
}

inline Result<GptqStorage> check_quantize_inputs(Device device, const View& x, GptqLayout layout) {
  const char* op = "quantize";
  SCANT_DETAIL_TRY(check_input(op, "x", x, device));
  SCANT_DETAIL_TRY(check_matrix_or_stack(op, "x", x));
  SCANT_DETAIL_TRY(check_wide(op, "x", x));
  Result<GptqStorage> one = checked_storage(op, layout, matrix_shape(x)[0], matrix_shape(x)[1]);
  if (!one.ok()) return one;
  const Matrices matrices(x);
  return GptqStorage{matrices.whole(one->qweight_shape), matrices.whole(one->qzeros_shape),
                     matrices.whole(one->scales_shape)};
}

inline Status check_quantize_outputs(Device device, const View& x, const GptqStorage& need, const GptqOutputs& out) {
  const char* op = "quantize";
  SCANT_DETAIL_TRY(check_word_output(op, "qweight", out.qweight, need.qweight_shape, device));
  SCANT_DETAIL_TRY(check_word_output(op, "qzeros", out.qzeros, need.qzeros_shape, device));
  SCANT_DETAIL_TRY(check_output(op, "scales", out.scales, device));
  SCANT_DETAIL_TRY(check_wide(op, "scales", out.scales));
  SCANT_DETAIL_TRY(check_shape(op, "scales", out.scales, need.scales_shape));
  const std::pair<const char*, View> all[] = {
      {"x", x}, {"qweight", out.qweight}, {"qzeros", out.qzeros}, {"scales", out.scales}};
  for (int i = 1; i < 4; ++i) {
    for (int j = 0; j < i; ++j)
      SCANT_DETAIL_TRY(check_apart(op, all[i].first, all[i].second, all[j].first, all[j].second));
  }
  return {};
}

// Names the first weight of matrix i that no scale can reach.
SCANT_DETAIL_COLD inline Status refuse_weight(const View& all, int64_t i, DType scale_dtype, int bits) {
  const Matrix x = matrix_of(Matrices(all).share(all, i));
  const float limit = largest_weight(scale_dtype, bits);
  for (int64_t n = 0; n < x.rows; ++n) {
    for (int64_t k = 0; k < x.cols; ++k) {
      const float value = read_float(x.format.element, x.at(n, k));
      if (magnitude_of(value) <= bits_of(limit)) continue;
      const Dims at = all.rank() == 3 ? Dims{i, n, k} : Dims{n, k};
      if (magnitude_of(value) >= f32_infinity)
        return refuse("quantize", "x", at, " is ", value, ", but GPTQ holds only finite weights");
      return refuse("quantize", "x", at, " is ", value, ", but ", bits, " bits with ", scale_dtype,
                    " scales hold magnitudes up to ", limit,
                    scale_dtype == DType::f16 ? "; give quantize() scales of bf16 or f32" : "");
    }
  }
  return refuse("quantize", "x changed during the call, but an input must stay as it is");
}

}  // namespace detail

// What to allocate for a weight [n, k]. K is padded to a multiple of 32, and N to what the format needs.
inline Result<GptqStorage> gptq_storage(GptqLayout layout, int64_t n, int64_t k) {
  return detail::checked_storage("gptq_storage", layout, n, k);
}

// Quantizes x [N, K], in f32, f16 or bf16, into the caller's memory; the padding gets weights of zero. A scale is
// rounded up to the dtype of out.scales, and each code is the nearest under that scale. A weight that is not finite, or
// that would overflow its scale, is refused before anything is written. A stack [E, N, K] needs outputs that all have
// that leading axis.
inline Status quantize(const Context& ctx, const View& x, GptqLayout layout, const GptqOutputs& out,
                       const GptqQuantizeOptions& options = {}) {
  using namespace detail;
  SCANT_DETAIL_TRY(check_on_host("quantize", ctx));
  const Result<GptqStorage> need = check_quantize_inputs(ctx.device(), x, layout);
  if (!need.ok()) return need.status();
  SCANT_DETAIL_TRY(check_quantize_outputs(ctx.device(), x, *need, out));
  const auto kernels = prepare_gptq("quantize", ctx, options.backend);
  if (!kernels.ok() || out.scales.size() == 0) return kernels.status();
  const Executor& executor = state_of(ctx).executor();
  const Matrices matrices(x);
  const auto share = [&](const auto& v, int64_t i) { return matrix_of(matrices.share(v, i)); };
  for (int64_t i = 0; i < matrices.count() && x.size() != 0; ++i) {
    if (!(*kernels)->values_fit(executor, share(x, i), largest_weight(out.scales.dtype(), layout.bits)))
      return refuse_weight(x, i, out.scales.dtype(), layout.bits);
  }
  for (int64_t i = 0; i < matrices.count(); ++i) {
    (*kernels)->quantize(executor, {share(x, i), share(out.qweight, i), share(out.qzeros, i), share(out.scales, i),
                                    layout, options.symmetric});
  }
  return {};
}

// quantize(), with f16 scales, into memory that the result owns. Its operand is cropped to x's shape.
inline Result<Quantized> quantized(const Context& ctx, const View& x, GptqLayout layout,
                                   const GptqQuantizeOptions& options = {}) {
  using namespace detail;
  SCANT_DETAIL_TRY(check_on_host("quantized", ctx));
  const Result<GptqStorage> need = check_quantize_inputs(ctx.device(), x, layout);
  if (!need.ok()) return need.status();
  OwnedParts parts;
  SCANT_DETAIL_TRY(allocate_zeros(parts.data, DType::i32, need->qweight_shape));
  SCANT_DETAIL_TRY(allocate_zeros(parts.extra, DType::i32, need->qzeros_shape));
  SCANT_DETAIL_TRY(allocate_zeros(parts.scale, DType::f16, need->scales_shape));
  const GptqOutputs out{parts.data.view(), parts.extra.view(), parts.scale.view()};
  SCANT_DETAIL_TRY(quantize(ctx, x, layout, out, options));
  return owning(*gptq(layout, out.qweight, out.qzeros, out.scales)->cropped(matrix_shape(x)[0], matrix_shape(x)[1]),
                std::move(parts));
}

}  // namespace scant
