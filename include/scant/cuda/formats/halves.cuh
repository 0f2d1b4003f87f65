// The two 16-bit types that the tensor cores multiply in, as pairs in a register.
#pragma once

#include "scant/core/dtype.hpp"
#include "scant/cuda/formats/numbers.cuh"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

template <uint32_t MantissaBits, uint32_t Bias>
struct HalfBits {
  static constexpr uint32_t mantissa_bits = MantissaBits;
  static constexpr uint32_t bias = Bias;

  SCANT_DETAIL_SHARED static constexpr uint32_t twice(uint32_t bits) { return bits * 0x10001U; }
  SCANT_DETAIL_SHARED static constexpr uint32_t two_to(uint32_t power) { return twice((Bias + power) << MantissaBits); }
};

struct Bf16Pair : HalfBits<7, 127> {
  static constexpr DType dtype = DType::bf16;
  static constexpr bool has_f32_range = true;
  // sm_80 has no product of bf16 pairs; adding -0 changes nothing.
  static SCANT_DETAIL_DEVICE uint32_t mul(uint32_t a, uint32_t b) { return fma_bf16x2(a, b, 0x80008000U); }
  static SCANT_DETAIL_DEVICE uint32_t fma(uint32_t a, uint32_t b, uint32_t c) { return fma_bf16x2(a, b, c); }
  static SCANT_DETAIL_DEVICE void mma(float (&c)[4], const Words<4>& a, uint32_t b0, uint32_t b1) {
    mma_bf16(c, a, b0, b1);
  }
};

struct F16Pair : HalfBits<10, 15> {
  static constexpr DType dtype = DType::f16;
  static constexpr bool has_f32_range = false;
  static SCANT_DETAIL_DEVICE uint32_t mul(uint32_t a, uint32_t b) { return mul_f16x2(a, b); }
  static SCANT_DETAIL_DEVICE uint32_t fma(uint32_t a, uint32_t b, uint32_t c) { return fma_f16x2(a, b, c); }
  static SCANT_DETAIL_DEVICE void mma(float (&c)[4], const Words<4>& a, uint32_t b0, uint32_t b1) {
    mma_f16(c, a, b0, b1);
  }
};

SCANT_DETAIL_DEVICE uint32_t f16_pair_as_bf16(uint32_t pair) {
  return pack_bf16(widen_f16(pair), widen_f16(pair >> 16U));
}

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
