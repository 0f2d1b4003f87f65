// A weight plus an adapter's update, a few rows at a time, so that work on the sum needs no dense copy of it.
#pragma once

#include <cstdint>
#include <string_view>

#include "scant/ops/lora/fuse.hpp"
#include "scant/ops/lora/slice.hpp"
#include "scant/ops/quant/quantize.hpp"

namespace scant::detail {

// 1 MiB of f32, which stays in L2.
inline constexpr int64_t fused_slab_values = int64_t{1} << 18;

// Calls visit(first row, slab) until one fails. A slab is those rows of w + scale * (A B)^T, as contiguous f32 that the
// visitor may change. w is a checked host matrix that sliced() takes, and the slot fits it and has no C.
template <class Visit>
Status for_each_fused_slab(const Context& ctx, const Operand& w, const LoraSlot& slot, std::string_view backend,
                           const Visit& visit) {
  if (w.rows() == 0 || w.cols() == 0) return {};
  // Each slab packs A anew, which 32 rows repay.
  const int64_t height = min(round_up(max(fused_slab_values / w.cols(), 32), step_along(w, SliceAxis::n)), w.rows());
  Result<Tensor> memory = Tensor::zeros(DType::f32, {height, w.cols()});
  if (!memory.ok()) return memory.status();
  LoraFuseOptions options;
  options.backend = backend;
  for (int64_t first = 0; first < w.rows(); first += height) {
    const int64_t end = min(first + height, w.rows());
    const MutView slab = memory->view().slice(0, 0, end - first);
    const Result<Operand> rows = sliced(w, SliceAxis::n, first, end);
    if (!rows.ok()) return rows.status();
    const bool is_quantized = format_of(w).has_scales();
    if (is_quantized) SCANT_DETAIL_TRY(dequantize(ctx, *rows, slab, {backend}));
    const View dense = is_quantized ? View(slab) : rows->data().slice(1, 0, w.cols());
    SCANT_DETAIL_TRY(fuse_lora(ctx, dense, *sliced(slot, SliceAxis::n, first, end), slab, options));
    SCANT_DETAIL_TRY(visit(first, slab));
  }
  return {};
}

}  // namespace scant::detail
