// FP4: its codec and decoders, in either nibble order.
#pragma once

#include "scant/cuda/formats/fp8.cuh"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

struct Fp4Codec {
  static constexpr int bits = 4;
  static constexpr bool has_nan = false;

  static SCANT_DETAIL_DEVICE uint32_t in_order(uint32_t codes, Nibbles nibbles) {
    return nibbles == Nibbles::low_first ? codes : (codes >> 4U & 0x0F0F0F0FU) | (codes << 4U & 0xF0F0F0F0U);
  }

  static SCANT_DETAIL_DEVICE float decode(uint32_t word, int i, const Format& format) {
    return from_e2m1(in_order(word, format.nibbles) >> 4 * i);
  }

  static SCANT_DETAIL_DEVICE Packed<1, 16> encode(const Fragment<>& v, const Format& format, bool /*saturate*/) {
    return {{in_order(to_e2m1(v.at), format.nibbles), in_order(to_e2m1(v.at + 8), format.nibbles)}};
  }
};

template <class Half>
struct Fp4Decoder : DecoderDefaults<Half> {
  static constexpr int per_word = 8;
  using Factors = StepFactors;

  struct Rules {
    // Selectors for permute(): byte i's first code to the low half and its second to the high. The other two bytes
    // repeat a top bit, which is 0.
    explicit Rules(const Format& format) {
      for (uint32_t i = 0; i < 4; ++i)
        select[i] = (format.nibbles == Nibbles::low_first ? 0x8480U : 0x8084U) + 0x0101U * i;
    }
    uint32_t select[4];
  };

  // Pair i under the half's bias, so times 2^(1 - bias).
  static SCANT_DETAIL_DEVICE uint32_t biased(uint32_t word, int i, const Rules& rules) {
    constexpr uint32_t shift = Half::mantissa_bits - 1;
    const uint32_t codes = permute(word & 0x0F0F0F0FU, word >> 4U & 0x0F0F0F0FU, rules.select[i]);
    // Two copies of a code, one for the sign and one for the rest. Where they do not overlap, one product makes both.
    const uint32_t copies = shift + 4 <= 12 ? codes * (1U << 12U | 1U << shift) : codes << 12U | codes << shift;
    return copies & Half::twice(0x8000U | 7U << shift);
  }
};

struct Mxfp4Decoder : Fp4Decoder<Bf16Pair> {
  static constexpr int scale_span = 128;

  static SCANT_DETAIL_DEVICE Factors factors(const RowScales& row, const Rules& /*rules*/) { return e8m0_factors(row); }

  static SCANT_DETAIL_DEVICE uint32_t pair(uint32_t word, int i, int step, const Factors& factors, const Rules& rules) {
    return Half::mul(Half::mul(biased(word, i, rules), Half::two_to(Half::bias - 1)), factors.at[step]);
  }
};

// A scale is below 2^9, so it has room for all but 2^7 of the codes' bias, and one exact product does for a pair.
template <class Half>
struct Nvfp4Decoder : Fp4Decoder<Half> {
  static constexpr int scale_span = 64;
  static constexpr bool takes_prescale = Half::has_f32_range;
  using typename Fp4Decoder<Half>::Rules;

  static float gain(const Format& /*format*/) { return 128.0F; }

  // A lane's 8 values of a step lie in block t / 2 of its two.
  static SCANT_DETAIL_DEVICE StepFactors factors(const RowScales& row, const Rules& /*rules*/) {
    constexpr auto e4m3 = Fp8Rules<Half>::e4m3();
    const auto block = static_cast<uint32_t>(row.t / 2);
    const uint32_t lift =
        takes_prescale ? Half::mul(Half::two_to(Half::bias - 8), row.prescale) : Half::two_to(Half::bias - 8);
    const uint32_t both = Half::mul(Half::mul(e4m3.biased(row.word, block, block + 2), e4m3.unbias), lift);
    return {{permute(both, 0, 0x1010U), permute(both, 0, 0x3232U)}};
  }

  static SCANT_DETAIL_DEVICE uint32_t pair(uint32_t word, int i, int step, const StepFactors& factors,
                                           const Rules& rules) {
    return Half::mul(Fp4Decoder<Half>::biased(word, i, rules), factors.at[step]);
  }

  static SCANT_DETAIL_DEVICE uint32_t scale_nan_flags(uint32_t scales) { return (scales & 0x7F7F7F7FU) + 0x01010101U; }
};

template <class Half, class Visit>
auto with_fp4_decoder(const Format& format, const Visit& visit) {
  return format.has_global_scale ? visit(Nvfp4Decoder<Half>{}) : visit(Mxfp4Decoder{});
}

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
