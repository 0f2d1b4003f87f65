// The quant family on CUDA.
#pragma once

#include "scant/cuda/ops/quant/convert.cuh"
#include "scant/cuda/ops/quant/move_scales.cuh"
#include "scant/cuda/ops/quant/quantize.cuh"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

// Part of a matrix of one row, as `rows` rows.
template <class Byte>
BasicMatrix<Byte> folded(const BasicMatrix<Byte>& m, int64_t first, int64_t rows, int64_t cols) {
  return {m.at(0, first), rows, cols, m.at(0, cols) - m.data, m.col_step, m.format};
}

template <int = 0>
struct QuantOps {
  // A contiguous tensor comes as one row, but a thread keeps its loads under way by taking several.
  static Status cast(const ContextState& state, const CastProblem& p) {
    return on_device("cast", state, [&](const Queue& queue) {
      const Conversion conversion = p.saturate ? Conversion::saturating : Conversion::exact;
      constexpr int64_t width = 4096;
      const int64_t rows = p.x.cols / width;
      const int64_t rest = p.x.cols % width;
      if (p.x.rows != 1 || rows < 32) return convert("cast", queue, p.x, p.y, conversion);
      SCANT_DETAIL_TRY(convert("cast", queue, folded(p.x, 0, rows, width), folded(p.y, 0, rows, width), conversion));
      if (rest == 0) return Status();
      return convert("cast", queue, folded(p.x, rows * width, 1, rest), folded(p.y, rows * width, 1, rest), conversion);
    });
  }

  static Status quantize(const ContextState& state, const QuantizeProblem& p) {
    const Fault fault = p.y.format.scaling == Scaling::tensor ? Fault::scale : Fault::global_scale;
    return on_device("quantize", state, [&](const Queue& queue) { return gpu::quantize("quantize", queue, p, fault); });
  }

  static Status dequantize(const ContextState& state, const DequantizeProblem& p) {
    const char* op = p.ids != nullptr ? "gather_rows" : "dequantize";
    return on_device(op, state, [&](const Queue& queue) {
      return p.ids != nullptr ? dequantize_any(op, queue, p) : gpu::dequantize(op, queue, p.x, p.y);
    });
  }

  static Status swizzle(const ContextState& state, const SwizzleProblem& p) {
    return on_device("swizzle", state,
                     [&](const Queue& queue) { return move_scales("swizzle", queue, plain(p.x), tiled(p.y)); });
  }

  static Status unswizzle(const ContextState& state, const SwizzleProblem& p) {
    return on_device("unswizzle", state,
                     [&](const Queue& queue) { return move_scales("unswizzle", queue, tiled(p.x), plain(p.y)); });
  }

  template <class Byte>
  static ScaleWords<Byte> plain(const BasicMatrix<Byte>& grid) {
    return byte_scale_words(grid.data, grid.rows, grid.cols, grid.row_step, grid.col_step);
  }

  template <class Byte>
  static ScaleWords<Byte> tiled(const BasicMatrix<Byte>& grid) {
    return swizzled_scale_words(grid.data, grid.rows, grid.cols, grid.cols);
  }

  static constexpr QuantKernels kernels{cast, quantize, dequantize, swizzle, unswizzle};
};

template <int Lazy = 0>
Backend quant_backend() {
  return {"cuda", "elementwise", Ops::quant, 1, DeviceKind::cuda, decoded_families, &QuantOps<Lazy>::kernels};
}

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
