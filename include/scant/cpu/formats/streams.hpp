// How the GEMV and int16 kernels read a quantized weight: several rows at once, each as a stream of codes and scales.
#pragma once

#include <cstdint>
#include <cstring>

#include "scant/cpu/copies.hpp"
#include "scant/cpu/macros.hpp"
#include "scant/cpu/rows.hpp"

namespace scant::detail {
inline namespace SCANT_DETAIL_BUILD {

// Whether the codes of a row lie side by side, and so do its one-byte scales, at least four at a time.
inline bool can_stream(const Matrix& w) {
  const bool quads = !w.format.has_byte_scales() || w.format.swizzle != Swizzle::none || w.scale_col_step == 1;
  return !w.is_dense() && !w.format.transposed && w.has_contiguous_rows() && quads;
}

// How much of a row, from column k on, to take next: all its whole steps, and then its ragged end.
constexpr int64_t next_length(int64_t cols, int64_t k, int64_t step) {
  return cols - k < step ? cols - k : (cols - k) & -step;
}

// The quad of a matrix that has no scale for each block.
inline constexpr uint8_t quad_of_one[4] = {0, 0, 0x80, 0x3F};

// A chunk of some rows of a scaled weight that cannot stream, as a matrix of its own that can.
struct CopiedChunk {
  static constexpr int64_t scale_bytes = chunk / 16 * 4;
  static constexpr int64_t row_bytes = chunk + scale_bytes;

  static bool is_needed(const Matrix& w) { return !w.is_dense() && !w.format.transposed && !can_stream(w); }

  // The layout and steps of the copy.
  static Matrix like(const Matrix& w) {
    Matrix copy{nullptr, w.rows, w.cols, row_bytes, 1, w.format, nullptr, row_bytes, size_of(w.format.scale)};
    copy.format.swizzle = Swizzle::none;
    if (w.format.block_cols != 0) copy.format.block_rows = 1;
    return copy;
  }

  // It has only those scales that vary along K.
  SCANT_DETAIL_NOINLINE static Matrix of(const Matrix& w, const Block& part, uint8_t* to) {
    Matrix copy = like(w);
    copy.data = to;
    copy.scale = to + chunk;
    copy.rows = part.rows();
    copy.cols = part.cols();
    copy_to_rows(elements_of(w, part), to, row_bytes);
    if (w.format.block_cols != 0) copy_scales(w, part, to + chunk, row_bytes, copy.scale_col_step);
    return copy;
  }
};

// The same columns of some rows of a matrix for which can_stream() holds. Scales come in quads of 4 bytes: four
// one-byte scales, or one f32. A matrix with no scale for each block gets quads of 1.
template <int Rows>
class RowStreams {
 public:
  // `step` covers whole quads, and divides k. A count that it does not divide fits in a chunk, and is padded in a copy.
  SCANT_DETAIL_NOINLINE RowStreams(const Matrix& w, const int64_t* rows, int64_t k, int64_t count, int64_t step) {
    const int64_t block = k >> block_shift(w.format);
    const uint8_t* first = w.at(0, k);
    const int64_t row_step = w.row_step;
    const int64_t scale_row_step = w.scale_row_step;
    SCANT_DETAIL_UNROLL
    for (int i = 0; i < Rows; ++i) codes_[i] = first + rows[i] * row_step;
    if (w.format.block_cols == 0) {
      SCANT_DETAIL_UNROLL
      for (int i = 0; i < Rows; ++i) scales_[i] = quad_of_one;
    } else if (w.format.swizzle != Swizzle::none) {
      quad_step_ = swizzled_quad_step;
      first = w.scale + block * 128;
      SCANT_DETAIL_UNROLL
      for (int i = 0; i < Rows; ++i) scales_[i] = first + swizzled_offset(rows[i], 0, scale_row_step);
    } else {
      quad_step_ = w.format.has_byte_scales() ? 4 : w.scale_col_step;
      first = w.scale + block * w.scale_col_step;
      const int band = w.format.block_rows == 128 ? 7 : 0;
      SCANT_DETAIL_UNROLL
      for (int i = 0; i < Rows; ++i) scales_[i] = first + (rows[i] >> band) * scale_row_step;
    }
    if ((count & (step - 1)) != 0) pad(w, rows, k, count, step);
  }
  RowStreams(const RowStreams&) = delete;
  RowStreams& operator=(const RowStreams&) = delete;

  const uint8_t* codes(int64_t i) const { return codes_[i]; }
  const uint8_t* scales(int64_t i) const { return scales_[i]; }
  int64_t quad_step() const { return quad_step_; }

 private:
  void pad(const Matrix& w, const int64_t* rows, int64_t k, int64_t count, int64_t step) {
    for (int i = 0; i < Rows; ++i) codes_[i] = stage(w, {rows[i], k, count}, step, padded_codes_[i]);
    if (w.format.block_cols == 0) return;
    const int64_t bytes = (((count - 1) >> block_shift(w.format)) + 1) * size_of(w.format.scale);
    for (int i = 0; i < Rows; ++i) {
      std::memset(padded_scales_[i], 0, sizeof padded_scales_[i]);
      for (int64_t j = 0; j < bytes; ++j) padded_scales_[i][j] = scales_[i][(j >> 2) * quad_step_ + (j & 3)];
      scales_[i] = padded_scales_[i];
    }
    quad_step_ = 4;
  }

  const uint8_t* codes_[Rows];
  const uint8_t* scales_[Rows];
  int64_t quad_step_ = 0;
  uint8_t padded_codes_[Rows][chunk];
  uint8_t padded_scales_[Rows][chunk / 16 * 4];
};

// Prefetches the codes and scales of the chunk at column k of rows [row, row_end), as far as they exist.
inline void prefetch_chunk(const Matrix& w, int64_t row, int64_t row_end, int64_t k) {
  row_end = min(row_end, w.rows);
  if (k >= w.cols || row >= row_end || w.format.transposed || !w.has_contiguous_rows()) return;
  const uint8_t* codes = w.at(row, k);
  const int64_t bytes = stored_bytes(w.format.element, chunk);
  for (int64_t r = 0; r < row_end - row; ++r) prefetch_bytes<3>(codes, r * w.row_step, bytes);
  const int shift = block_shift(w.format);
  if (w.format.swizzle != Swizzle::none) {
    for (int64_t r = row; r < row_end + 3; r += 4) {  // 4 rows share a line
      const uint8_t* quad = w.scale_at(min(r, row_end - 1), k >> shift);
      for (int64_t j = 0; j < chunk >> shift; j += 4) prefetch(quad, j * 128);
    }
  } else if (w.format.block_cols != 0 && w.format.block_rows == 1) {
    // Most formats have the scales of 4 chunks or more in one cache line.
    if (k % (4 * chunk) != 0 && 4 * (chunk >> shift) * size_of(w.format.scale) <= cache_line) return;
    const uint8_t* scales = w.scale_at(row, k >> shift);
    for (int64_t r = 0; r < row_end - row; ++r) prefetch(scales, r * w.scale_row_step);
  }
}

}  // namespace SCANT_DETAIL_BUILD
}  // namespace scant::detail
