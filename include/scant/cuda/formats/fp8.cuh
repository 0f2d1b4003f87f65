// FP8: its codecs and decoders. e4m3 and e5m2 differ only in constants, so one tensor-core kernel serves both.
#pragma once

#include "scant/cuda/formats/decoder.cuh"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

template <bool E4m3>
struct Fp8Codec {
  static constexpr int bits = 8;
  static constexpr bool has_nan = true;

  static SCANT_DETAIL_DEVICE float decode(uint32_t word, int i, const Format& /*format*/) {
    return E4m3 ? from_e4m3(word >> 8 * i) : from_e5m2(word >> 8 * i);
  }

  static SCANT_DETAIL_DEVICE Packed<1, 16> encode(const Fragment<>& v, const Format& /*format*/, bool saturate) {
    Packed<1, 16> raw{};
    if (has_fp8_conversions() && saturate) {
      SCANT_DETAIL_CUDA_UNROLL
      for (int i = 0; i < 16; i += 2)
        raw.at[i / 4] |= (E4m3 ? pack_e4m3(v.at[i], v.at[i + 1]) : pack_e5m2(v.at[i], v.at[i + 1])) << i % 4 * 8;
    } else {
      SCANT_DETAIL_CUDA_UNROLL
      for (int i = 0; i < 16; ++i)
        raw.at[i / 4] |= (E4m3 ? to_e4m3(v.at[i], saturate) : to_e5m2(v.at[i], saturate)) << i % 4 * 8;
    }
    return raw;
  }
};

// A code's exponent and mantissa, moved to where a half's meet, are its value under the half's bias.
template <class Half>
struct Fp8Rules {
  SCANT_DETAIL_SHARED constexpr Fp8Rules(uint32_t mantissa_bits, uint32_t bias, uint32_t first_nan)
      : lift(1U << (Half::mantissa_bits - mantissa_bits)),
        mask(Half::twice(0x8000U | 0x7FU * lift)),
        unbias(Half::two_to(Half::bias - bias)),
        nan_carry((0x80U - first_nan) * 0x01010101U) {}
  explicit Fp8Rules(const Format& format) : Fp8Rules(format.element == DType::e4m3 ? e4m3() : e5m2()) {}

  SCANT_DETAIL_SHARED static constexpr Fp8Rules e4m3() { return {3, 7, 0x7F}; }
  // In bf16's wider exponent the code of infinity would be a finite number, so there it is flagged like a NaN.
  static constexpr Fp8Rules e5m2() { return {2, 15, Half::bias == 15 ? 0x7DU : 0x7CU}; }

  // Two bytes of a word. Each is extended by its sign, which the shift then leaves in the half's top bit.
  SCANT_DETAIL_DEVICE uint32_t biased(uint32_t word, uint32_t low, uint32_t high) const {
    return (permute(word, 0, 0x8080U + 0x11U * low + 0x1100U * high) * lift) & mask;
  }

  // The carry flips a byte's top bit. It reaches the next byte only from a NaN, which spoils the same row.
  SCANT_DETAIL_DEVICE uint32_t nan_flags(uint32_t word) const { return (word + nan_carry) ^ word; }

  uint32_t lift;
  uint32_t mask;
  uint32_t unbias;
  uint32_t nan_carry;
};

template <class Half>
struct Fp8Codes : DecoderDefaults<Half> {
  static constexpr int per_word = 4;
  using Rules = Fp8Rules<Half>;

  // Pair i, times `factor` over rules.unbias.
  static SCANT_DETAIL_DEVICE uint32_t values(uint32_t word, int i, const Rules& rules, uint32_t factor) {
    return Half::mul(rules.biased(word, 2 * static_cast<uint32_t>(i), 2 * static_cast<uint32_t>(i) + 1), factor);
  }

  static SCANT_DETAIL_DEVICE uint32_t code_nan_flags(uint32_t word, const Rules& rules) {
    return rules.nan_flags(word);
  }
};

// The streaming kernel's decoder under an f32 scale for each 128 values. In bf16 the gain keeps a sum of 128 products
// within x's range.
template <class Half>
struct Fp8SumScaled : Fp8Codes<Half> {
  static constexpr int scale_span = 128;
  static constexpr bool scales_sums = true;
  using typename Fp8Codes<Half>::Factors;

  static uint32_t gain_log2(const Format& format) {
    return !Half::has_f32_range ? 0 : format.element == DType::e4m3 ? 16 : 23;
  }
  static float gain(const Format& format) { return static_cast<float>(1U << gain_log2(format)); }

  struct Rules : Fp8Rules<Half> {
    explicit Rules(const Format& format) : Fp8Rules<Half>(format) {
      this->unbias -= Half::twice(gain_log2(format) << Half::mantissa_bits);
    }
  };

  static SCANT_DETAIL_DEVICE uint32_t pair(uint32_t word, int i, int /*step*/, Factors /*factors*/,
                                           const Rules& rules) {
    return Fp8Codes<Half>::values(word, i, rules, rules.unbias);
  }
};

struct Mxfp8Decoder : Fp8Codes<Bf16Pair> {
  static constexpr int scale_span = 128;
  using Factors = StepFactors;

  static SCANT_DETAIL_DEVICE Factors factors(const RowScales& row, const Rules& /*rules*/) { return e8m0_factors(row); }

  static SCANT_DETAIL_DEVICE uint32_t pair(uint32_t word, int i, int step, const Factors& factors, const Rules& rules) {
    return Half::mul(values(word, i, rules, rules.unbias), factors.at[step]);
  }
};

template <class Half, class Visit>
auto with_fp8_decoder(const Format& format, const Visit& visit) {
  if (format.has_row_scales()) return visit(RowScaled<Fp8Codes<Half>>{});
  return format.has_byte_scales() ? visit(Mxfp8Decoder{}) : visit(BlockScaled<Fp8Codes<Bf16Pair>, 128>{});
}

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
