// From a GPTQ layer to dense weights.
#pragma once

#include "scant/cuda/formats/gptq_in_place.hpp"
#include "scant/cuda/formats/gptq_values.cuh"
#include "scant/cuda/formats/staging.hpp"
#include "scant/cuda/ops/quant/dequantize_any.cuh"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

struct AlignedLayerParams {
  Matrix w;
  MutMatrix y;
  uint64_t* error_word;
  BlockFormat zeros;
  uint32_t group_size;
  uint32_t tiles_along;
};

// A thread makes 8 inputs of 4 rows, so it loads and stores 16 bytes at a time and transposes in its registers. A warp
// reads 128 adjacent bytes, and writes 64.
struct LayerTile {
  static constexpr int threads = 256;
  static constexpr int rows = 64;
  static constexpr int cols = 128;
};

// The scales and zero points of four rows, for each of `Groups` inputs: 1 if the thread's eight share a group.
template <int Groups>
struct GroupGrids {
  SCANT_DETAIL_DEVICE GroupGrids(const AlignedLayerParams& p, int64_t n, int32_t k) {
    if constexpr (Groups == 1) {
      groups[0] = static_cast<uint32_t>(k) / p.group_size;
    } else {
      const Words<4> given[] = {load<Words<4>>(p.w.g_idx + 4 * int64_t{k}),
                                load<Words<4>>(p.w.g_idx + 4 * int64_t{k} + 16)};
      SCANT_DETAIL_CUDA_UNROLL
      for (int i = 0; i < Groups; ++i) groups[i] = given[i / 4].at[i % 4];
    }
    uint32_t worst = 0;
    SCANT_DETAIL_CUDA_UNROLL
    for (int i = 0; i < Groups; ++i) {
      const bool exists = groups[i] < static_cast<uint32_t>(p.w.sorted.groups);
      scales[i] = exists ? load<Words<2>>(p.w.scale + 2 * n + groups[i] * p.w.scale_col_step) : Words<2>{{~0U, ~0U}};
      if (!exists) worst = groups[i];
      if (!exists) groups[i] = 0;
    }
    if (worst != 0) report_fault(p.error_word, Fault::g_idx, worst);
  }

  SCANT_DETAIL_DEVICE void add_zeros(const CodePlane& plane, const AlignedLayerParams& p, int64_t n) {
    const uint8_t* first = p.w.zeros + 4 * plane.word(n);
    SCANT_DETAIL_CUDA_UNROLL
    for (int i = 0; i < Groups; ++i) {
      const uint8_t* from = first + groups[i] * p.w.zeros_group_step;
      const uint32_t high = plane.spills(n, 4) ? load<uint32_t>(from + 4) : 0;
      zeros[i] |= plane.spread(shifted_down(load<uint32_t>(from) + p.zeros.word_offset, high, plane.shift(n)));
    }
  }

  uint32_t groups[Groups];
  Words<2> scales[Groups];
  uint32_t zeros[Groups] = {};
};

template <int Groups>
SCANT_DETAIL_KERNEL(LayerTile::threads, Groups == 1 ? 5 : 2)
dequantize_aligned_kernel(const AlignedLayerParams p) {
  const int thread = thread_index();
  const int64_t n = int64_t{block_index() / p.tiles_along} * LayerTile::rows + thread / 128 * 32 + thread / 4 % 8 * 4;
  const int32_t k =
      static_cast<int32_t>(block_index() % p.tiles_along) * LayerTile::cols + thread / 32 % 4 * 32 + thread % 4 * 8;
  if (n >= p.y.rows || k >= p.y.cols) return;
  uint8_t* to = p.y.data + n * p.y.row_step + 2 * k;
  const int inside = k < p.w.cols ? static_cast<int>(max(min(p.w.rows - n, 4), 0)) : 0;
  SCANT_DETAIL_CUDA_NO_UNROLL
  for (int c = inside; c < 4 && n + c < p.y.rows; ++c) store(to + c * p.y.row_step, Words<4>{});
  if (inside == 0) return;

  Octets codes;
  GroupGrids<Groups> grids(p, n, k);
  SCANT_DETAIL_CUDA_UNROLL
  for (int kind = 0; kind < CodePlane::kinds; ++kind) {
    const CodePlane plane(p.zeros, kind);
    if (!plane.exists) continue;
    codes.add(plane, p.w.data + 4 * n, p.w.col_step, k);
    grids.add_zeros(plane, p, n);
  }
  SCANT_DETAIL_CUDA_UNROLL
  for (uint32_t& zeros : grids.zeros) zeros = with_field_offset(zeros, p.zeros);

  SCANT_DETAIL_CUDA_UNROLL
  for (int c = 0; c < 4; ++c) {
    Fragment<8> values;
    SCANT_DETAIL_CUDA_UNROLL
    for (int i = 0; i < 8; ++i) {
      const uint32_t half = grids.scales[i % Groups].at[c / 2] >> c % 2 * 16;
      const float scale = p.w.format.scale == DType::f16 ? widen_f16(half) : as_float(half << 16U);
      const float steps =
          fms_rn(biased_byte(codes.quads[i / 4].at[c], i % 4), 1, biased_byte(grids.zeros[i % Groups], c));
      values.at[i] = mul_rn(steps, scale);
    }
    if (c < inside) as_halves(p.y.format.element, values).write_vectors(to + c * p.y.row_step);
  }
}

inline bool has_aligned_halves(const Matrix& w, const MutMatrix& y) {
  const bool groups = w.g_idx != nullptr ? w.g_idx_step == 4 && is_aligned(w.g_idx, 16) : has_groups_of(w, 8);
  return groups && w.format.scale != DType::f32 && has_aligned_parts(w, 8) && w.cols % 8 == 0 &&
         y.format.element != DType::f32 && has_aligned_rows(y) && y.cols % 8 == 0;
}

// Where y is larger than w, it gets zeros.
template <int Lazy = 0>
Status dequantize_gptq(const char* op, const Queue& queue, const Matrix& w, const MutMatrix& y) {
  if (!has_aligned_halves(w, y)) return dequantize_any<Lazy>(op, queue, {w, y});
  const int64_t size = w.format.block_cols;
  const int64_t along = ceil_div(y.cols, LayerTile::cols);
  return launch(
      op, queue, w.g_idx != nullptr ? dequantize_aligned_kernel<8> : dequantize_aligned_kernel<1>,
      {along * ceil_div(y.rows, LayerTile::rows), LayerTile::threads},
      AlignedLayerParams{w, y, queue.error_word, zeros_format(w.format.gptq_layout()),
                         static_cast<uint32_t>(size == 0 ? w.cols : min(size, w.cols)), static_cast<uint32_t>(along)});
}

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
