// The decoder of 16-bit weights.
#pragma once

#include <type_traits>

#include "scant/cuda/formats/halves.cuh"
#include "scant/quant/layout.hpp"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

template <class Half>
struct DenseDecoder : Decoder<Half> {
  static constexpr int per_word = 2;

  struct Rules {
    explicit Rules(Layout layout) : is_f16(layout.format == DType::f16) {}
    bool is_f16;
  };

  static SCANT_DETAIL_DEVICE uint32_t pair(uint32_t word, int /*i*/, int /*step*/,
                                           typename Decoder<Half>::Factors /*factors*/, const Rules& rules) {
    return std::is_same_v<Half, Bf16Pair> && rules.is_f16 ? pack_bf16(widen_f16(word), widen_f16(word >> 16U)) : word;
  }
};

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
