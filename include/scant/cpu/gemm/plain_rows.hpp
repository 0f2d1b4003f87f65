// repack() for a dense or scaled weight that is transposed or strided: the same layout, with contiguous rows.
#pragma once

#include <cstdint>

#include "scant/cpu/copies.hpp"
#include "scant/cpu/formats/streams.hpp"
#include "scant/cpu/gemm/table.hpp"

namespace scant::detail {
inline namespace SCANT_DETAIL_BUILD {

class PlainRows {
 public:
  // With null storage it only measures. A cropped weight keeps the rest of its last block, as its layout demands.
  PlainRows(const Matrix& w, uint8_t* storage)
      : w_(w),
        cols_(w.format.has_byte_scales() ? round_up(w.cols, w.format.block_cols) : w.cols),
        row_bytes_(stored_bytes(w.format.element, cols_)),
        grid_(grid_of(w)),
        arena_(storage),
        codes_(arena_.take(w.rows * row_bytes_)),
        scales_(arena_.take(grid_.rows * grid_.cols * size_of(w.format.scale))),
        global_scale_(arena_.take<float>(w.global_scale != nullptr ? 1 : 0)) {}

  static int64_t bytes(const Matrix& w) {
    return (w.is_dense() ? w.has_contiguous_rows() : can_stream(w)) ? 0 : PlainRows(w, nullptr).arena_.used();
  }

  SCANT_DETAIL_COLD static Result<Operand> run(const Executor& executor, const Matrix& w, uint8_t* storage) {
    const PlainRows copy(w, storage);
    for_each_block(executor, w.rows, copy.cols_, 128, 4 * chunk, copy_codes, copy);
    if (w.is_dense()) return Operand(view(copy.codes_, w.format.element, {w.rows, w.cols}));
    copy_to_rows(copy.grid_, copy.scales_, copy.grid_.cols * size_of(w.format.scale));
    View global_scale;
    if (w.global_scale != nullptr) {
      *copy.global_scale_ = w.global();
      global_scale = view(copy.global_scale_, {1});
    }
    const Result<Storage> parts = checked_storage("repack", w.format.layout(), w.rows, copy.cols_);
    if (!parts.ok()) return parts.status();
    const Result<Operand> whole = scaled(w.format.layout(), view(copy.codes_, parts->data_dtype, parts->data_shape),
                                         view(copy.scales_, parts->scale_dtype, parts->scale_shape), global_scale);
    return whole.ok() ? whole->cropped(w.rows, w.cols) : whole.status();
  }

 private:
  // The scales as they are stored. Swizzled ones have a row for each band.
  static Matrix grid_of(const Matrix& w) {
    if (w.is_dense()) return {};
    const int64_t rows = w.format.grid_rows(w.rows);
    const int64_t cols = w.format.grid_cols(w.cols);
    const Format format = unscaled(w.format.scale);
    if (w.format.swizzle == Swizzle::none) return {w.scale, rows, cols, w.scale_row_step, w.scale_col_step, format};
    const Dims bands = banded_grid(padded_grid(rows, cols));
    return {w.scale, bands[0], bands[1], 128 * w.scale_row_step, 1, format};
  }

  static void copy_codes(const PlainRows& copy, const Block& block) {
    uint8_t* to = copy.codes_ + block.row * copy.row_bytes_ + stored_bytes(copy.w_.format.element, block.col);
    copy_to_rows(elements_of(copy.w_, block), to, copy.row_bytes_);
  }

  const Matrix& w_;
  int64_t cols_;
  int64_t row_bytes_;
  Matrix grid_;
  Arena arena_;
  uint8_t* codes_;
  uint8_t* scales_;
  float* global_scale_;
};

inline constexpr RepackSteps into_plain_rows{PlainRows::bytes, PlainRows::run};

}  // namespace SCANT_DETAIL_BUILD
}  // namespace scant::detail
