// Carries out the copies that staging.hpp places: in each call, or once by repack(), for codes that lie in rows along
// K.
#pragma once

#include "scant/cuda/formats/recipes.hpp"
#include "scant/cuda/formats/staging.hpp"
#include "scant/cuda/ops/quant/convert.cuh"
#include "scant/cuda/ops/quant/quantize.cuh"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

// Copies the parts that were placed, and makes `m` refer to them.
template <int = 0>
Status stage(const char* op, const Queue& queue, Matrix& m, const MutMatrix& placed) {
  if (placed.data != nullptr) SCANT_DETAIL_TRY(convert(op, queue, m, placed, Conversion::exact));
  if (placed.scale != nullptr) {
    const ScaleWords<uint8_t> to = padded_scale_words(placed);
    ScaleWords<const uint8_t> from = scale_words(m);
    if (m.format.scaling == Scaling::tensor) from.rows = to.rows;
    SCANT_DETAIL_TRY(move_scales(op, queue, from, to));
  }
  m = with_placed(m, placed);
  return {};
}

// Quantizes p.x into `placed`, and makes `x` refer to that.
template <int = 0>
Status quantize_x(const Queue& queue, const MatmulProblem& p, const MutMatrix& placed, Matrix& x) {
  x = as_input(placed);
  if (p.reuses_x) return {};
  return quantize("matmul", queue, {p.x, placed, p.input_scale, p.rounding, true}, Fault::input_scale);
}

inline bool needs_repacking(const Matrix& w, const Card& card) {
  const Copies ours = mma_copies(w).value_or(Copies{});
  if (ours.codes || ours.scales) return true;
  Format native = w.format;
  if (native.element == DType::e5m2) native.element = DType::e4m3;  // an e5m2 weight is native beside an e4m3 x
  if (!is_native_weight(native, card.sm, card.cublas) || is_read_by_columns(w)) return false;
  const Copies theirs = lt_copies(w, w.format.scaling, padded_rows(w.rows), padded_cols(w.format, w.cols));
  return theirs.codes || theirs.scales;
}

inline MutMatrix place_repacked(const Matrix& w, Arena& memory) {
  MutMatrix placed = place(w.format, padded_rows(w.rows), padded_cols(w.format, w.cols), {true, true}, memory);
  if (w.global_scale != nullptr) placed.global_scale = memory.take(4);
  return placed;
}

inline int64_t rows_repacked_bytes(const ContextState& state, const Matrix& w) {
  if (!needs_repacking(w, queue_of(state).gpu->card)) return 0;
  Arena memory(nullptr, device_alignment);
  place_repacked(w, memory);
  return memory.used();
}

// The inverse of matrix_of(), for a placed matrix.
inline Result<Operand> operand_of(const Matrix& m, Device device) {
  if (m.is_dense()) return Operand(view(m.data, m.format.element, {m.rows, m.cols}).on(device));
  const Result<Storage> parts = checked_storage("repack", m.format.layout(), m.rows, m.cols);
  if (!parts.ok()) return parts.status();
  const View scale = m.format.has_byte_scales()
                         ? view(m.scale, parts->scale_dtype, parts->scale_shape)
                         : view(m.scale, DType::f32, parts->scale_shape, {m.scale_row_step / 4, m.scale_col_step / 4});
  return scaled(m.format.layout(), view(m.data, parts->data_dtype, parts->data_shape).on(device), scale.on(device),
                m.global_scale != nullptr ? view(m.global_scale, DType::f32, {1}).on(device) : View());
}

template <int = 0>
Result<Operand> repack_rows(const ContextState& state, const Matrix& w, uint8_t* storage) {
  Arena memory(storage, device_alignment);
  const MutMatrix placed = place_repacked(w, memory);
  const Result<Operand> whole = operand_of(as_input(placed), state.device());
  if (!whole.ok()) return whole.status();
  return on_device("repack", state, [&](const Queue& queue) -> Result<Operand> {
    Matrix copy = w;
    SCANT_DETAIL_TRY(stage("repack", queue, copy, placed));
    if (w.global_scale != nullptr)
      SCANT_DETAIL_TRY(set("repack", queue, {nullptr, placed.global_scale, w.global_scale}));
    return as_repacked(*whole->cropped(w.rows, w.cols));
  });
}

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
