// NVFP4 and MXFP4 in records.
//
// In each half of a k-tile a lane takes inputs 16t to 16t + 15, eight in a step. A scale is a byte that one integer
// multiply-add turns into a factor for the codes. NVFP4's has five bits of exponent and three of mantissa, and its sign
// or zero has gone into the codes. MXFP4's is an exponent. The Matrix's scales are an f32 for each row, for the
// epilogue: the global scale, or the power of two that brings an MXFP4 row's scales to at most 2, or NaN if one of them
// is.
#pragma once

#include "scant/cuda/formats/fp4.cuh"
#include "scant/cuda/formats/outer_scale.cuh"
#include "scant/cuda/formats/records.cuh"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

struct Fp4Records {
  static constexpr int bits = 4;
  static constexpr int run = 16;
  static constexpr int groups = 1 | 2 | 4 | 8;
  static constexpr bool has_fine = false;
  static constexpr bool reads_global_scale = true;
  static constexpr uint32_t nan_scale = 255;
  static constexpr uint32_t nvfp4_bias = 10;   // of a scale's exponent
  static constexpr uint32_t mxfp4_lift = 126;  // undoes the bias of biased()

  // Pair i of a word in bf16, times 2^-126. Three pairs are a rotation and a mask away, and the fourth is in place but
  // for its mantissa.
  static SCANT_DETAIL_DEVICE uint32_t biased(uint32_t word, int i) {
    if (i == 3) return and_xor(word >> 8U, 0x00400040U, word & 0x81808180U);
    return (i == 0 ? word << 6U : i == 1 ? word << 2U : word >> 4U | word << 28U) & 0x81C081C0U;
  }

  // The inverse: that pair's bits of the word.
  static SCANT_DETAIL_DEVICE uint32_t placed(uint32_t pair, int i) {
    if (i == 3) return (pair & 0x81808180U) | (pair & 0x00400040U) << 8U;
    return i == 0 ? pair >> 6U : i == 1 ? pair >> 2U : pair << 4U | pair >> 28U;
  }

  // Where a record has the scale of row n and input k. A lane's four rows make a word.
  static SCANT_DETAIL_DEVICE int scale_at(int slots, int64_t n, int k) {
    const auto row = static_cast<int>(n & 31);
    return bits * vector_bytes + 2 * slots * (8 * (k >> 6) + (row >> 2)) + 4 * ((k & 63) * slots >> 7) + (row & 3);
  }

  // The power of two in an MXFP4 row's factor. A NaN has it in its low bits.
  static SCANT_DETAIL_DEVICE uint32_t shift_in(uint32_t factor) {
    return factor > f32_infinity ? factor & 0xFFU : (factor >> 23U) - 127;
  }

  struct Rules {
    Rules(const Matrix& w, bool /*in_f16*/)
        : global{w.global_scale}, slots(w.records.slots), is_nvfp4(w.format.has_global_scale) {}

    OuterScale global;
    int slots;
    bool is_nvfp4;
  };

  static float gain(const Matrix& w, bool /*f16*/) { return w.format.has_global_scale ? 128.0F : 1.0F; }

  // Only NVFP4's scales fit f16. One of them is below 2^9, so it has room for all but 2^7 of the codes' bias.
  template <class Half, bool Fine>
  class Reader {
   public:
    SCANT_DETAIL_DEVICE Reader(const Rules& rules, uint8_t* record)
        : unit_(rules.is_nvfp4 ? 1U << (Half::mantissa_bits - 3) : 1U << Half::mantissa_bits) {
      SCANT_DETAIL_CUDA_UNROLL
      for (int half = 0; half < 2; ++half)
        scales_[half] = shared_in_register(
            record + scale_at(rules.slots, thread_index() & 28, 64 * half + 16 * (thread_index() & 3)));
      uint32_t exponent = 2 * Half::bias - 8 - nvfp4_bias;
      if constexpr (Half::has_f32_range) exponent += (as_bits(rules.global.prescale(0)) >> 23U) - 127;
      base_ = rules.is_nvfp4 ? Half::twice(exponent << Half::mantissa_bits) : 0;
    }

    template <class X, class Sums>
    SCANT_DETAIL_DEVICE void add(const Rules& /*rules*/, const uint8_t* vectors, int stage, const X& x,
                                 Sums& sums) const {
      uint32_t factors[2] = {};  // of two rows each
      SCANT_DETAIL_CUDA_UNROLL
      for (int step = 0; step < 4; ++step) {
        if (step % 2 == 0) {
          const auto scales = load<uint32_t>(scales_[step / 2] + stage);
          factors[0] = permute(scales, 0, 0x4140U) * unit_ + base_;
          factors[1] = permute(scales, 0, 0x4342U) * unit_ + base_;
        }
        const auto words = load<Words<4>>(vectors + stage + step * vector_bytes);
        StepWeights w;
        SCANT_DETAIL_CUDA_UNROLL
        for (int j = 0; j < 4; ++j) {
          const uint32_t factor = repeat_half(factors[j / 2], j % 2);
          SCANT_DETAIL_CUDA_UNROLL
          for (int i = 0; i < 4; ++i) {
            const uint32_t pair = biased(words.at[j], i);
            // Times 9 puts a copy of the magnitude where f16 has it.
            w.pair(j, i) = Half::mul(Half::has_f32_range ? pair : pair * 9 & 0x8E008E00U, factor);
          }
        }
        x.template multiply<Half>(sums, w, step);
      }
    }

   private:
    const uint8_t* scales_[2];
    uint32_t unit_;
    uint32_t base_;
  };
};

// Rows n to n + 3 at a stored position.
SCANT_DETAIL_DEVICE RecordValues load_fp4_record(const Matrix& w, int64_t n, uint32_t position) {
  using R = Fp4Records;
  const uint8_t* record = record_at(w.data, w.row_step, w.records.bytes, n, position);
  const auto k = static_cast<int>(position & 127);
  const auto words =
      load<Words<4>>(record + ((k >> 6) * 2 + (k >> 3 & 1)) * vector_bytes + word_in_vector(n, k >> 4 & 3));
  const auto scales = load<uint32_t>(record + R::scale_at(w.records.slots, n, k & ~15));
  const auto factors = load<Words<4>>(w.scale + 4 * n);
  RecordValues values;
  SCANT_DETAIL_CUDA_UNROLL
  for (int j = 0; j < 4; ++j) {
    const uint32_t pair = R::biased(words.at[j], k >> 1 & 3);
    values.codes.at[j] = mul_rn(as_float((k & 1) == 0 ? pair << 16U : pair & 0xFFFF0000U), 0x1p126F);
    const uint32_t byte = scales >> 8 * j & 0xFFU;
    values.scales.at[j] = w.format.has_global_scale ? as_float((byte + 8 * (127 - R::nvfp4_bias)) << 20U)
                                                    : from_e8m0(byte + R::shift_in(factors.at[j]) - R::mxfp4_lift);
    if (byte == R::nan_scale) values.scales.at[j] = as_float(f32_nan);
  }
  return values;
}

// The factor of row n, which all lanes of a warp find together.
SCANT_DETAIL_DEVICE uint32_t fp4_row_factor(const Matrix& w, int64_t n) {
  uint32_t top = 0;
  bool has_nan = false;
  SCANT_DETAIL_CUDA_NO_UNROLL
  for (int64_t k = (thread_index() & 31) * w.format.block_cols; n < w.rows && k < w.cols;
       k += 32 * w.format.block_cols) {
    const uint32_t scale = magnitude_bits(load_scale(w, n, k));
    has_nan = has_nan || scale > f32_infinity;
    if (scale < f32_infinity) top = max_u32(top, scale >> 23U);
  }
  SCANT_DETAIL_CUDA_UNROLL
  for (int mask = 1; mask < 32; mask *= 2) top = max_u32(top, shuffle_xor(top, mask));
  const uint32_t shift = max_u32(top, 128) - 128;
  if (ballot(has_nan) != 0) return f32_infinity | 0x00400000U | shift;
  return w.format.has_global_scale ? as_bits(load_f32_or_one(w.global_scale)) : (127 + shift) << 23U;
}

// Writes lane t's words and scales of row n, in the record that starts at input `first`.
SCANT_DETAIL_DEVICE void store_fp4_record(const RecordTarget& to, const Matrix& w, uint32_t row_factor, int64_t n,
                                          int64_t first, int t) {
  using R = Fp4Records;
  uint8_t* record = to.at(n, first);
  SCANT_DETAIL_CUDA_NO_UNROLL
  for (int step = 0; step < 4; ++step) {
    const int k = step / 2 * 64 + 16 * t + step % 2 * 8;
    const int count = values_inside<8>(w, n, first + k);
    Packed<1, 4> codes{};
    uint32_t scale = 0;
    if (count != 0) {
      codes.read(w.at(n, first + k), w.col_step, (count + 1) / 2);
      scale = as_bits(load_scale(w, n, first + k));
    }
    const uint32_t magnitude = scale & ~f32_sign;
    const float factor = as_float((scale & f32_sign) | (magnitude != 0 ? as_bits(0x1p-126F) : 0));
    uint32_t word = 0;
    SCANT_DETAIL_CUDA_UNROLL
    for (int i = 0; i < 8; ++i) {
      const uint32_t half = as_bits(mul_rn(Fp4Codec::decode(codes.at[0], i, w.format), factor)) >> 16U;
      if (i < count) word |= R::placed(half << i % 2 * 16, i / 2);
    }
    store(record + step * vector_bytes + word_in_vector(n, t), word);
    if ((k & (w.format.block_cols - 1)) != 0) continue;
    uint32_t byte = w.format.has_global_scale ? (magnitude >> 20U) - 8 * (127 - R::nvfp4_bias)
                                              : (magnitude >> 23U) + R::mxfp4_lift - R::shift_in(row_factor);
    if (magnitude == 0) byte = 0;
    store(record + R::scale_at(to.slots, n, k), static_cast<uint8_t>(magnitude > f32_infinity ? R::nan_scale : byte));
  }
}

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
