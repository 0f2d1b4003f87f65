// The scale that a matmul applies after its sums.
#pragma once

#include "scant/cuda/formats/fragments.cuh"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

// An operand's tensor, row or global scale. With no pointer it is 1.
struct OuterScale {
  const uint8_t* data = nullptr;
  int64_t step = 0;
  // Sums of bare codes and a huge x could overflow where y does not. So a kernel may multiply the codes by prescale(),
  // a power of two that takes them most of the way to their values, and leave only the rest to the epilogue.
  bool is_prescaled = false;

  SCANT_DETAIL_DEVICE float at(int64_t r) const { return data != nullptr ? load_f32(data + r * step) : 1.0F; }
  SCANT_DETAIL_DEVICE float prescale(int64_t r) const { return as_float(prescale_bits(at(r))); }

  SCANT_DETAIL_DEVICE float rest(int64_t r) const {
    const float scale = at(r);
    return is_prescaled ? mul_rn(scale, as_float((254U << 23U) - prescale_bits(scale))) : scale;
  }

  static SCANT_DETAIL_DEVICE uint32_t prescale_bits(float scale) {
    return min_u32(max_u32(as_bits(scale) & f32_infinity, as_bits(0x1p-64F)), as_bits(1.0F));
  }
};

SCANT_DETAIL_SHARED inline OuterScale outer_scale(const Matrix& m) {
  if (!m.format.has_row_scales()) return {m.global_scale, 0};
  return {m.scale, m.scale_row_step};
}

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
