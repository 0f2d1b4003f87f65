// A GPTQ layer as the tensor-core kernels take it: rows of words, scales and zero points.
#pragma once

#include "scant/cuda/gemm/operands.cuh"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

struct GptqRows {
  Rows words;
  Rows scales;  // up to the group of x's last value
  Rows zeros;
  DType scale_dtype;
  uint32_t zeros_added;  // as GptqDecoder::offsets() takes it

  SCANT_DETAIL_DEVICE int scale_size() const { return scale_dtype == DType::f32 ? 4 : 2; }
};

// reads_in_place(w) holds, and w meets k values of x.
inline GptqRows gptq_rows(const Matrix& w, int64_t k) {
  const int bits = w.format.bits;
  const int64_t groups = w.format.grid_cols(k);
  const int64_t n = round_up(w.rows, column_step(bits));
  return {{w.data, w.col_step, ceil_div(k, 32) * bits, 4 * n},
          {w.scale, w.scale_col_step, groups, size_of(w.format.scale) * n},
          {w.zeros, w.zeros_group_step, groups, n * bits / 8},
          w.format.scale,
          zeros_word_offset(w.format.gptq_layout()) + zeros_field_offset(w.format.gptq_layout())};
}

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
