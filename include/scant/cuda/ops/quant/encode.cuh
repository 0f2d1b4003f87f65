// The arithmetic of the quantizers: format/scales.hpp's rules on the device, and an exact division by a block's factor.
#pragma once

#include "scant/cuda/formats/families.cuh"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

SCANT_DETAIL_DEVICE uint32_t amax_of(const Fragment<>& values) {
  float amax = 0;
  SCANT_DETAIL_CUDA_UNROLL
  for (const float value : values.at) amax = max_magnitude(amax, value);
  return as_bits(amax);
}

// The amax of f16 or bf16 values, found without widening them: magnitudes have the order of their bits.
class HalvesAmax {
 public:
  template <int N>
  SCANT_DETAIL_DEVICE void add(const uint32_t (&pairs)[N]) {
    SCANT_DETAIL_CUDA_UNROLL
    for (const uint32_t pair : pairs) top_ = max_u32(top_, max_u32(pair << 1U, pair << 17U));
  }

  SCANT_DETAIL_DEVICE uint32_t as_f32(DType dtype) const {
    return dtype == DType::bf16 ? top_ >> 17U << 16U : as_bits(widen_f16(top_ >> 17U));
  }

 private:
  uint32_t top_ = 0;  // in its 15 high bits
};

// Makes NaN of each infinity, which would saturate. Returns the amax of the finite values.
SCANT_DETAIL_DEVICE uint32_t isolate_non_finite(Fragment<>& values) {
  float amax = 0;
  SCANT_DETAIL_CUDA_UNROLL
  for (float& value : values.at) {
    value = fma_rn(value, 0.0F, value);
    amax = max_of(amax, as_float(magnitude_bits(value)));
  }
  return as_bits(amax);
}

// The amax of each aligned group of `lanes` lanes, a power of two.
SCANT_DETAIL_DEVICE uint32_t amax_of_lanes(uint32_t amax, int lanes) {
  for (int mask = 1; mask < lanes; mask *= 2) amax = max_u32(amax, shuffle_xor(amax, mask));
  return amax;
}

inline constexpr int amax_shared_bytes = 4 * 32;

// The amax of all threads. A kernel may call it only once, since no barrier follows its reads.
SCANT_DETAIL_DEVICE uint32_t amax_of_block(uint32_t amax) {
  const int lane = thread_index() % 32;
  amax = amax_of_lanes(amax, 32);
  if (lane == 0) store(shared_memory() + thread_index() / 32 * 4, amax);
  sync_block();
  return amax_of_lanes(lane < block_threads() / 32 ? load<uint32_t>(shared_memory() + lane * 4) : 0, 32);
}

// The scale's bits never fall when amax grows, so atomic_max() of several blocks' scales is that of their largest amax.
SCANT_DETAIL_DEVICE float scale_or_zero(uint32_t amax, float range) {
  // This is capped_amax(), with bits compared in place of floats, since -ftz changes that instruction.
  if (amax == f32_infinity - 1 && as_bits(range) == as_bits(int8_range)) --amax;
  return amax >= f32_infinity ? as_float(f32_nan) : div_rn(as_float(amax), range);
}

SCANT_DETAIL_DEVICE float one_if_zero(float scale) { return as_bits(scale) == 0 ? 1.0F : scale; }

// Divides values by `factor`, rounded as a true division would be wherever a code can tell. `amax` bounds the values.
class Divisor {
 public:
  SCANT_DETAIL_DEVICE Divisor(uint32_t amax, float factor) : factor_(factor) {
    const uint32_t bits = magnitude_bits(factor);
    // In this range no quotient overflows, and the remainder is exact for every quotient above 2^-18.
    if (bits >= as_bits(0x1p-50F) && bits <= as_bits(0x1p50F) && amax <= bits + (20U << 23U))
      reciprocal_ = div_rn(1.0F, factor);
  }

  SCANT_DETAIL_DEVICE void divide(Fragment<>& values) const {
    if (as_bits(reciprocal_) != 0) {
      // One correction brings the quotient within a last place, and by Markstein's theorem the next rounds it
      // correctly. The signs are placed so that -0 survives.
      const float minus_reciprocal = mul_rn(reciprocal_, -1.0F);
      SCANT_DETAIL_CUDA_UNROLL
      for (float& value : values.at) {
        float quotient = mul_rn(value, reciprocal_);
        quotient = fma_rn(fms_rn(quotient, factor_, value), minus_reciprocal, quotient);
        value = fma_rn(fms_rn(quotient, factor_, value), minus_reciprocal, quotient);
      }
    } else if (magnitude_bits(factor_) == 0 || magnitude_bits(factor_) > f32_infinity) {
      values = {};
    } else {
      SCANT_DETAIL_CUDA_UNROLL
      for (float& value : values.at) value = div_rn(value, factor_);
    }
  }

 private:
  float factor_;
  float reciprocal_ = 0;  // 0 where only a true division will do
};

// Whether each fragment of y is one aligned vector, and is made from two aligned vectors of f16 or bf16 in x. Kernels
// that can rely on that spend far fewer instructions on addresses and edges, which would make them slower than memory.
inline bool quantizes_in_vectors(const Matrix& x, const MutMatrix& y) {
  return size_of(x.format.element) == 2 && has_aligned_rows(x) && x.rows == y.rows && x.cols == y.cols &&
         x.cols % fragment_length == 0 && has_aligned_rows(y, 2 * y.format.bits);
}

SCANT_DETAIL_DEVICE void store_code_vector(const Format& format, uint8_t* to, const Fragment<>& values) {
  with_codec(format, [&](auto codec) {
    const Packed<1, 16> raw = codec.encode(values, format, true);
    if constexpr (decltype(codec)::bits == 8) {
      raw.write_vectors(to);
    } else {
      store(to, Words<2>{{raw.at[0], raw.at[1]}});
    }
  });
}

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
