// A checked matrix as the back ends see it: codes, scales and zero points, each with its steps in bytes.
#pragma once

#include <cstdint>
#include <type_traits>

#include "scant/format/descriptor.hpp"

namespace scant::detail {

// What repack() adds to a layer whose inputs it has sorted by group, with each group padded to whole blocks. The
// three tables lie in one buffer, in this order.
struct SortedRows {
  int64_t groups = 0;                 // rows of scales and qzeros, which bound g_idx; set for every layer
  int64_t length = 0;                 // of the stored K; 0 if the inputs are in their natural order
  const int32_t* position = nullptr;  // where each input's codes lie
  const int32_t* input = nullptr;     // the inverse, and -1 in the padding
  const int32_t* group = nullptr;     // of each block
};

// What repack() on a card adds to a weight that it has put in records, which only cuda/formats/records.cuh can read.
struct Records {
  int64_t cols = 0;   // K as it was then
  int32_t bytes = 0;  // of one; 0 if the weight is not in records
  int32_t slots = 0;  // of scales, in one
};

template <class Byte>
struct BasicMatrix {
  Byte* data = nullptr;
  int64_t rows = 0;
  int64_t cols = 0;  // in values, however many share a stored element
  int64_t row_step = 0;
  int64_t col_step = 0;  // to the next stored element along K: a value, a pair of codes or a word
  Format format{};
  Byte* scale = nullptr;
  int64_t scale_row_step = 0;  // when swizzled, the padded width of the grid, or of the one that it is a slice of
  int64_t scale_col_step = 0;  // to the next block along K
  Byte* global_scale = nullptr;
  bool repacked = false;  // it is padded as repack() pads, with zeros
  Records records{};      // with them, row_step leads to the next 32 rows
  // With format.has_zero_points. They are packed into words along N.
  int64_t stored_rows = 0;  // N with its padding
  const uint8_t* zeros = nullptr;
  int64_t zeros_group_step = 0;
  int64_t zeros_word_step = 0;
  const uint8_t* g_idx = nullptr;  // null where the groups lie in order
  int64_t g_idx_step = 0;
  SortedRows sorted{};
  // Not 0 if the codes lie in strips, and then the zero points are plain bytes. N is padded to four strips.
  int64_t strip_step = 0;

  SCANT_DETAIL_SHARED bool is_dense() const { return !format.has_scales(); }
  SCANT_DETAIL_SHARED bool in_records() const { return records.bytes != 0; }
  bool has_contiguous_rows() const { return col_step == size_of(format.element); }
  bool has_contiguous_cols() const { return row_step == size_of(format.element); }
  bool is_stored_by_columns() const { return has_contiguous_cols() && !has_contiguous_rows(); }

  // The stored element that holds value (r, k). Where codes are packed into words, k counts words.
  SCANT_DETAIL_SHARED Byte* at(int64_t r, int64_t k) const {
    return data + r * row_step + (format.element == DType::e2m1 ? k >> 1 : k) * col_step;
  }

  // The scale of the j-th block of row r.
  SCANT_DETAIL_SHARED Byte* scale_at(int64_t r, int64_t j) const {
    if (format.swizzle != Swizzle::none) return scale + swizzled_offset(r, j, scale_row_step);
    return scale + (format.block_rows == 128 ? r >> 7 : r) * scale_row_step + j * scale_col_step;
  }

  // The block of input k, and where its codes lie.
  int64_t group_of(int64_t k) const {
    if (g_idx != nullptr) return read<int32_t>(g_idx + k * g_idx_step);
    return format.block_cols == 0 ? 0 : k / format.block_cols;
  }
  int64_t position_of(int64_t k) const { return sorted.length != 0 ? sorted.position[k] : k; }

  float global() const { return global_scale != nullptr ? read<float>(global_scale) : 1.0F; }

  // How far up its byte the FP4 code of column k lies.
  int nibble_shift(int64_t k) const { return ((k & 1) != 0) == (format.nibbles == Nibbles::low_first) ? 4 : 0; }
};

using Matrix = BasicMatrix<const uint8_t>;
using MutMatrix = BasicMatrix<uint8_t>;

// No op writes a matrix with zero points as one MutMatrix, so there are none to keep.
inline Matrix as_input(const MutMatrix& m) {
  return {m.data,  m.rows,           m.cols,           m.row_step,     m.col_step, m.format,
          m.scale, m.scale_row_step, m.scale_col_step, m.global_scale, m.repacked};
}

// For a dense matrix.
template <class Byte>
BasicMatrix<Byte> transposed(const BasicMatrix<Byte>& m) {
  return {m.data, m.cols, m.rows, m.col_step, m.row_step, m.format};
}

template <class Void>
auto matrix_of(const Format& format, const BasicView<Void>& data, const BasicView<Void>& scale = {},
               const BasicView<Void>& global_scale = {}) {
  using Byte = std::conditional_t<std::is_const_v<Void>, const uint8_t, uint8_t>;
  const int64_t size = size_of(data.dtype());
  BasicMatrix<Byte> m;
  m.data = static_cast<Byte*>(data.data());
  m.rows = data.shape()[0];
  m.cols = data.shape()[1] * codes_per_element(format.element);
  m.row_step = data.strides()[0] * size;
  m.col_step = data.shape()[1] == 1 ? size : data.strides()[1] * size;
  m.format = format;
  m.scale = static_cast<Byte*>(scale.data());
  m.global_scale = static_cast<Byte*>(global_scale.data());
  if (format.swizzle != Swizzle::none) {
    m.scale_row_step = scale.contiguous() ? round_up(format.grid_cols(m.cols), 4) : scale.strides()[0] / 128;
  } else if (scale.present() && format.block_rows != 0) {
    const int64_t scale_size = size_of(scale.dtype());
    m.scale_row_step = scale.strides()[0] * scale_size;
    m.scale_col_step = scale.rank() == 2 && scale.shape()[1] > 1 ? scale.strides()[1] * scale_size : scale_size;
  }
  return m;
}

template <class Void>
auto matrix_of(const BasicView<Void>& dense) {
  return matrix_of(unscaled(dense.dtype()), dense);
}

// A vector as one row. An absent one has no rows.
template <class Void>
auto row_matrix(const BasicView<Void>& vector) {
  using Row = decltype(matrix_of(vector));
  return vector.present() ? matrix_of(view(vector.data(), vector.dtype(), {1, vector.size()}, {0, vector.strides()[0]}))
                          : Row();
}

// Some rows, or some columns, of a dense matrix. An absent one stays so. The data may be a placeholder.
template <class Byte>
BasicMatrix<Byte> dense_part(BasicMatrix<Byte> m, int64_t row, int64_t rows, int64_t col, int64_t cols) {
  if (m.rows == 0) rows = 0;
  const auto offset = static_cast<uintptr_t>(row * m.row_step + col * m.col_step);
  m.data = reinterpret_cast<Byte*>(reinterpret_cast<uintptr_t>(m.data) + offset);
  m.rows = rows;
  m.cols = cols;
  return m;
}

}  // namespace scant::detail
