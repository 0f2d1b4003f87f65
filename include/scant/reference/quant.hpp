// The plain definition of the quant family: one thread, one element at a time.
#pragma once

#include <cstdint>
#include <cstring>

#include "scant/format/scales.hpp"
#include "scant/ops/quant/kernels.hpp"

namespace scant::detail::reference {

// Without the global scale.
inline float scale_value(const Matrix& m, int64_t r, int64_t k) {
  return m.is_dense() ? 1.0F : read_float(m.format.scale, m.scale_at(r, m.group_of(k)));
}

inline float dequantized_value(const Matrix& m, int64_t r, int64_t k) {
  const volatile float factor = scale_value(m, r, k) * m.global();  // or -ffast-math would regroup
  return code_value(m, r, k) * factor;
}

inline void cast(const Executor& /*executor*/, const CastProblem& p) {
  for (int64_t r = 0; r < p.x.rows; ++r) {
    for (int64_t k = 0; k < p.x.cols; ++k) write_value(p.y, r, k, code_value(p.x, r, k), p.saturate);
  }
}

inline void dequantize(const Executor& /*executor*/, const DequantizeProblem& p) {
  for (int64_t r = 0; r < p.y.rows; ++r) {
    for (int64_t k = 0; k < p.y.cols; ++k) write_value(p.y, r, k, dequantized_value(p.x, p.source_of(r), k));
  }
}

struct Block {
  int64_t row;
  int64_t row_end;
  int64_t col;
  int64_t col_end;
};

inline uint32_t amax(const Matrix& x, const Block& block, bool finite_only = false) {
  uint32_t largest = 0;
  for (int64_t r = block.row; r < block.row_end; ++r) {
    for (int64_t k = block.col; k < block.col_end; ++k) {
      const uint32_t magnitude = magnitude_of(code_value(x, r, k));
      if (magnitude > largest && (!finite_only || magnitude < f32_infinity)) largest = magnitude;
    }
  }
  return largest;
}

inline void quantize_block(const QuantizeProblem& p, const Block& block, uint8_t* scale) {
  const Format& format = p.y.format;
  const bool isolates = p.isolate_non_finite && format.scaling == Scaling::tensor;
  if (format.scaling == Scaling::block_1x16) {
    *scale = static_cast<uint8_t>(e4m3_scale(amax(p.x, block), p.y.global()));
  } else if (format.scaling == Scaling::block_1x32) {
    *scale = static_cast<uint8_t>(e8m0_scale(amax(p.x, block), e8m0_offset(format.element, p.rounding)));
  } else if (p.given_scale != nullptr) {
    write(scale, read<float>(p.given_scale));
  } else {
    write(scale, f32_scale(amax(p.x, block, isolates), largest_value(format.element)));
  }
  const float factor = read_float(format.scale, scale) * p.y.global();
  const bool all_zero = is_dead(factor);
  for (int64_t r = block.row; r < block.row_end; ++r) {
    for (int64_t k = block.col; k < block.col_end; ++k) {
      const float value = code_value(p.x, r, k);
      const float quotient = all_zero ? 0.0F : divide(value, factor);
      write_value(p.y, r, k, isolates && magnitude_of(value) == f32_infinity ? float_of(f32_nan) : quotient);
    }
  }
}

inline void quantize(const Executor& /*executor*/, const QuantizeProblem& p) {
  const Scaling scaling = p.y.format.scaling;
  const Block whole{0, p.x.rows, 0, p.x.cols};
  if (scaling == Scaling::tensor) return quantize_block(p, whole, p.y.scale);
  if (p.y.format.has_global_scale) {
    write(p.y.global_scale, p.given_scale != nullptr
                                ? read<float>(p.given_scale)
                                : f32_scale(amax(p.x, whole, p.isolate_non_finite), global_scale_range));
  }
  if (p.y.format.swizzle != Swizzle::none && p.x.rows != 0 && p.x.cols != 0) {
    std::memset(p.y.scale, 0, static_cast<std::size_t>(round_up(p.x.rows, 128) * p.y.scale_row_step));
  }
  const int64_t height = p.y.format.block_rows;
  const int64_t width = scaling == Scaling::row ? p.x.cols : p.y.format.block_cols;
  for (int64_t r = 0; r < p.x.rows; r += height) {
    for (int64_t j = 0; j < p.y.format.grid_cols(p.x.cols); ++j) {
      quantize_block(p, {r, min(r + height, p.x.rows), j * width, min((j + 1) * width, p.x.cols)}, p.y.scale_at(r, j));
    }
  }
}

inline void swizzle(const Executor& /*executor*/, const SwizzleProblem& p) {
  for (int64_t r = 0; r < p.y.rows; ++r) {
    for (int64_t c = 0; c < p.y.cols; ++c) {
      p.y.data[swizzled_offset(r, c, p.y.cols)] = r < p.x.rows && c < p.x.cols ? *p.x.at(r, c) : 0;
    }
  }
}

inline void unswizzle(const Executor& /*executor*/, const SwizzleProblem& p) {
  for (int64_t r = 0; r < p.y.rows; ++r) {
    for (int64_t c = 0; c < p.y.cols; ++c) *p.y.at(r, c) = p.x.data[swizzled_offset(r, c, p.x.cols)];
  }
}

inline constexpr QuantKernels quant_kernels = host_quant_kernels<cast, quantize, dequantize, swizzle, unswizzle>;

}  // namespace scant::detail::reference
