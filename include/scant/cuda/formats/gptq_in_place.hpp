// Which GPTQ layers the tensor cores read as they lie.
#pragma once

#include "scant/cuda/formats/scale_words.hpp"
#include "scant/format/operand.hpp"

namespace scant::detail::gpu {

// Each row of qweight, scales and qzeros is contiguous, and aligned to 16, `scale_alignment` and 4 bytes.
inline bool has_aligned_parts(const Matrix& w, int64_t scale_alignment = 16) {
  const auto rows_are = [](const void* first, int64_t step, int64_t alignment) {
    return is_aligned(first, alignment) && step % alignment == 0;
  };
  const bool one_zero_word = w.stored_rows * w.format.bits == 32;
  return w.row_step == 4 && rows_are(w.data, w.col_step, 16) && w.scale_row_step == size_of(w.format.scale) &&
         rows_are(w.scale, w.scale_col_step, scale_alignment) && (one_zero_word || w.zeros_word_step == 4) &&
         rows_are(w.zeros, w.zeros_group_step, 4);
}

// Whether groups that lie in order change only after a multiple of `step` inputs.
inline bool has_groups_of(const Matrix& w, int64_t step) {
  const int64_t size = w.format.block_cols;
  return size >= w.cols || size % step == 0;
}

inline bool reads_in_place(const Matrix& w) {
  return w.g_idx == nullptr && has_groups_of(w, block_codes) && has_aligned_parts(w);
}

}  // namespace scant::detail::gpu
