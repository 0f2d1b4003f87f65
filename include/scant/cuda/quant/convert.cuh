// One kernel for every elementwise pass: cast, dequantize, and the copies that pad, align or widen an operand.
#pragma once

#include "scant/cuda/cover.cuh"
#include "scant/cuda/runs.cuh"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

enum class Conversion : uint8_t {
  saturating,  // the codes' values, as far as y's format reaches
  exact,       // the same, but FP8 keeps infinity or makes it NaN
  dequantize,  // times all scales
  widen,       // times the scales that change along K, and no finite value becomes infinite in bf16
};

struct ConvertParams {
  Matrix x;
  MutMatrix y;  // where it is larger than x, it gets zeros
  Conversion conversion;
  Cover cover;
};

template <int = 0>
SCANT_DETAIL_KERNEL(Cover::threads, 4)
convert_kernel(const ConvertParams p) {
  const Spot spot = p.cover.spot(block_index());
  const int64_t r = spot.row;
  const int64_t k = spot.col * run_length;
  const bool scaled = p.conversion == Conversion::dequantize
                          ? !p.x.is_dense()
                          : p.conversion == Conversion::widen && block_length(p.x.layout.scaling) != 0;
  float factor = 1.0F;
  if (scaled && r < p.x.rows && k < p.x.cols) factor = load_scale(p.x, r, k);
  Run<> run = load_codes(p.x, r, k);
  if (scaled) {
    multiply(run, p.conversion == Conversion::widen ? factor : mul_rn(factor, load_f32_or_one(p.x.global_scale)));
  }
  if (p.conversion == Conversion::widen) {
    constexpr uint32_t largest_bf16 = 0x7F7F0000U;
    SCANT_DETAIL_CUDA_UNROLL
    for (float& value : run.at) {
      if (magnitude_bits(value) > largest_bf16 && magnitude_bits(value) < f32_infinity)
        value = as_float(as_bits(value) & 0xFFFF0000U);
    }
  }
  if (size_of(p.y.layout.format) != 1) return store_wide(p.y, r, k, run);
  if (p.y.layout.format == DType::e2m1) {
    SCANT_DETAIL_CUDA_UNROLL
    for (float& value : run.at) value = magnitude_bits(value) > f32_infinity ? 6.0F : value;
  }
  store_narrow(p.y, r, k, run, p.conversion == Conversion::saturating);
}

template <int = 0>
Status convert(const char* op, const Queue& queue, const Matrix& x, const MutMatrix& y, Conversion conversion) {
  const Cover cover(y.rows, ceil_div(y.cols, run_length));
  return launch(op, queue, convert_kernel<>, cover.grid(), ConvertParams{x, y, conversion, cover});
}

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
