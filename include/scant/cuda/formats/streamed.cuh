// The table of the formats that the streaming kernel reads: in records, or in rows as they lie.
#pragma once

#include "scant/cuda/formats/families.cuh"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

// A format whose codes lie in rows along K, with the `groups` of its kernels as records have them, and its decoders
// for an x in bf16 and in f16.
template <int Groups, class Bf16Decoder, class F16Decoder = Bf16Decoder>
struct InRows {};

template <int Groups, template <class> class Codes>
using RowScaledInRows = InRows<Groups, RowScaled<Codes<Bf16Pair>>, RowScaled<Codes<F16Pair>>>;

// Returns visit(format), or nothing for a weight that the streaming kernel does not read.
template <class Visit>
auto with_streamed(const Matrix& w, const Visit& visit) -> decltype(visit(Fp4Records{})) {
  const Format& format = w.format;
  switch (format.family) {
    case Family::dense: break;  // cuBLASLt takes nearly all of these
    case Family::fp8:
      if (format.has_row_scales()) return visit(RowScaledInRows<1 | 4 | 8, Fp8Codes>{});
      if (format.has_byte_scales()) return visit(InRows<2 | 4 | 8, Mxfp8Decoder>{});
      return visit(InRows<1 | 4 | 8, Fp8SumScaled<Bf16Pair>, Fp8SumScaled<F16Pair>>{});
    case Family::fp4:
      if (w.in_records()) return visit(Fp4Records{});
      if (format.has_global_scale) return visit(InRows<2, Nvfp4Decoder<Bf16Pair>, Nvfp4Decoder<F16Pair>>{});
      return visit(InRows<2, Mxfp4Decoder>{});
    case Family::integer:
      if (format.has_row_scales()) return visit(RowScaledInRows<2 | 8, Int8Codes>{});
      return visit(InRows<2 | 4 | 8, BlockScaled<Int8Codes<Bf16Pair>, 16>>{});
    case Family::gptq:
      if (w.in_records()) return with_gptq_records(format, visit);
      break;
  }
  return {};
}

// f16 has the range for all scales that the streaming kernel applies to the weights, but those of e8m0 and of f32.
inline bool streams_in_f16(const Format& format) {
  return format.scale != DType::e8m0 && format.scaling != Scaling::group;
}

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
