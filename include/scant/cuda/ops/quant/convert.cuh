// Every elementwise pass: cast, dequantize, and the copies that pad, align or widen an operand.
#pragma once

#include "scant/cuda/ops/quant/gptq_dequantize.cuh"
#include "scant/cuda/ops/quant/record_dequantize.cuh"
#include "scant/cuda/ops/quant/walk.cuh"
#include "scant/cuda/ops/quant/widen.cuh"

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
  Walk walk;
};

SCANT_DETAIL_DEVICE void convert_fragment(const ConvertParams& p, int64_t r, int64_t k, Fragment<>& values) {
  const bool scaled = p.conversion == Conversion::dequantize
                          ? !p.x.is_dense()
                          : p.conversion == Conversion::widen && p.x.format.block_cols != 0;
  float factor = 1.0F;
  if (scaled && r < p.x.rows && k < p.x.cols) factor = load_scale(p.x, r, k);
  if (scaled) {
    multiply(values, p.conversion == Conversion::widen ? factor : mul_rn(factor, load_f32_or_one(p.x.global_scale)));
  }
  if (p.conversion == Conversion::widen) {
    SCANT_DETAIL_CUDA_UNROLL
    for (float& value : values.at) value = finite_in_bf16(value);
  }
  if (p.y.format.family == Family::dense) return store_wide(p.y, r, k, values);
  store_codes<true>(p.y, r, k, values, p.conversion == Conversion::saturating);
}

template <int = 0>
SCANT_DETAIL_KERNEL(GridMapping::threads, 4)
convert_kernel(const ConvertParams p) {
  begin_kernel();
  p.walk.over(
      p.x, [&](int64_t r, int64_t k) { return load_codes(p.x, r, k); },
      [&](int64_t r, int64_t k, Fragment<>& values) { convert_fragment(p, r, k, values); });
}

// x and y are dense, or have codecs.
template <int = 0>
Status convert(const char* op, const Queue& queue, const Matrix& x, const MutMatrix& y, Conversion conversion) {
  if (conversion != Conversion::widen && widens_in_vectors(x, y))
    return widen(op, queue, x, y, conversion == Conversion::dequantize && !x.is_dense());
  const Walk walk(x, {y.rows, y.cols}, 0, queue.gpu->card);
  return launch(op, queue, convert_kernel<>, walk.grid(), ConvertParams{x, y, conversion, walk});
}

// Where y is larger than x, it gets zeros.
template <int Lazy = 0>
Status dequantize(const char* op, const Queue& queue, const Matrix& x, const MutMatrix& y) {
  if (x.in_records()) return dequantize_records<Lazy>(op, queue, x, y);
  switch (x.format.family) {
    case Family::gptq: return dequantize_gptq<Lazy>(op, queue, x, y);
    case Family::dense:
    case Family::fp8:
    case Family::fp4:
    case Family::integer: break;
  }
  return convert<Lazy>(op, queue, x, y, Conversion::dequantize);
}

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
