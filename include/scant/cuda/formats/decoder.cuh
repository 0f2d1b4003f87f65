// What the tensor-core kernels ask of a format, and the parts that formats share.
#pragma once

#include "scant/cuda/formats/fragments.cuh"
#include "scant/cuda/formats/halves.cuh"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

// A lane's weights in a step of 32 values along K: four pairs for each of its rows.
struct StepWeights {
  SCANT_DETAIL_DEVICE uint32_t& pair(int row, int i) { return at[i / 2][row / 2].at[i % 2 * 2 + row % 2]; }

  Words<4> at[2][2];  // by 16 values along K, and by pair of rows
};

// What a lane knows of one row's scales in a stage of 64 values.
struct RowScales {
  uint32_t word;
  uint32_t prescale;  // OuterScale::prescale() as a pair of bf16
  int odd;            // the stage's parity along K
  int t;              // the lane's place among the four that share the row
};

// A decoder turns a lane's 32-bit word of weights into pairs for mma.sync, in the order of K. It provides:
//   Half            Bf16Pair or F16Pair
//   per_word        the values in a word
//   scale_span      the values along K that a 4-byte word of scales covers, or 0 if the epilogue applies the scales.
//                   With 16, a piece has a word of its own, which 2^Rules::pieces_log2 pieces share in memory
//   scales_sums     whether the kernel multiplies a k-tile's sums by their f32 scale, which pair() leaves out
//   gain()          what the epilogue must still multiply the sums by
//   takes_prescale  whether factors() folds in RowScales::prescale
//   Rules           made from the Format on the host, for whatever need not be compiled in
//   Factors         what factors() makes of RowScales
//   pair()          pair i of a word, in step 0 or 1 of the stage
//   code_nan_flags(), scale_nan_flags()   set the top bit of each byte that is a NaN which pair() does not give
template <class HalfType>
struct DecoderDefaults {
  using Half = HalfType;
  static constexpr int scale_span = 0;
  static constexpr bool scales_sums = false;
  static constexpr bool takes_prescale = false;

  struct Factors {};

  static float gain(const Format& /*format*/) { return 1.0F; }

  template <class Rules>
  static SCANT_DETAIL_DEVICE Factors factors(const RowScales& /*row*/, const Rules& /*rules*/) {
    return {};
  }
  template <class Rules>
  static SCANT_DETAIL_DEVICE uint32_t code_nan_flags(uint32_t /*word*/, const Rules& /*rules*/) {
    return 0;
  }
  static SCANT_DETAIL_DEVICE uint32_t scale_nan_flags(uint32_t /*scales*/) { return 0; }
};

// An f32 scale as the sum of two bf16. A single bf16 would put the same error of up to 2^-8 into all that it scales.
struct SplitScale {
  static SCANT_DETAIL_DEVICE SplitScale of(uint32_t bits) {
    const float rest = add_rn(as_float(bits), as_float((bits & 0xFFFF0000U) ^ f32_sign));
    return {permute(bits, 0, 0x3232U), pack_bf16(rest, rest)};
  }

  SCANT_DETAIL_DEVICE uint32_t times(uint32_t pair) const { return fma_bf16x2(pair, high, Bf16Pair::mul(pair, low)); }

  uint32_t high;
  uint32_t low;
};

// The decoder of one-byte codes under a tensor or row scale. Codes::values() gives pair i of a word, times a factor
// over Rules::unbias.
template <class Codes>
struct RowScaled : Codes {
  static constexpr bool takes_prescale = Codes::Half::has_f32_range;
  using Factors = uint32_t;
  using typename Codes::Rules;

  static SCANT_DETAIL_DEVICE Factors factors(const RowScales& row, const Rules& rules) {
    return takes_prescale ? Codes::Half::mul(rules.unbias, row.prescale) : rules.unbias;
  }

  static SCANT_DETAIL_DEVICE uint32_t pair(uint32_t word, int i, int /*step*/, Factors factor, const Rules& rules) {
    return Codes::values(word, i, rules, factor);
  }
};

// The decoder of such codes in bf16, under an f32 scale for each `Span` values.
template <class Codes, int Span>
struct BlockScaled : Codes {
  static constexpr int scale_span = Span;
  using Factors = SplitScale;
  using typename Codes::Rules;

  static SCANT_DETAIL_DEVICE Factors factors(const RowScales& row, const Rules& /*rules*/) {
    return SplitScale::of(row.word);
  }

  static SCANT_DETAIL_DEVICE uint32_t pair(uint32_t word, int i, int /*step*/, const Factors& factors,
                                           const Rules& rules) {
    return factors.times(Codes::values(word, i, rules, rules.unbias));
  }
};

struct StepFactors {
  uint32_t at[2];  // a pair of equal halves for each step
};

// Both steps' e8m0 scales. Code 0 is a subnormal in bf16, and 255 a NaN: both set the top bit of the mantissa.
SCANT_DETAIL_DEVICE StepFactors e8m0_factors(const RowScales& row) {
  const uint32_t codes = permute(row.word, 0, row.odd != 0 ? 0x4342U : 0x4140U);
  const uint32_t ordinary = ((codes + 0x00010001U) & 0x00FE00FEU) + 0x00FF00FFU;  // bit 8 of each half
  const uint32_t both = codes << 7U | (~ordinary >> 2U & 0x00400040U);
  return {{permute(both, 0, 0x1010U), permute(both, 0, 0x3232U)}};
}

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
