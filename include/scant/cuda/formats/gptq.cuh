// The GEMM's decoder of GPTQ's codes as a file holds them, for every width and packing.
//
// Of a block of 32 codes, lane 4g + t takes codes 8t to 8t + 7 of columns 4g to 4g + 3. It brings each plane's first
// four to the low half of a register and the other four to the high, so that a mask makes pair i: codes i and i + 4.
// Read as a half, a code is a subnormal or just above one, and so exact; one FMA scales it and takes off the zero
// point.
#pragma once

#include "scant/cuda/formats/decoder.cuh"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

// Four of GPTQ's scales. Only f32 ones reach into `more`.
SCANT_DETAIL_DEVICE Fragment<4> widen_scales(DType dtype, const Words<2>& s, const Words<2>& more) {
  if (dtype == DType::f32) return {{as_float(s.at[0]), as_float(s.at[1]), as_float(more.at[0]), as_float(more.at[1])}};
  if (dtype == DType::f16)
    return {{widen_f16(s.at[0]), widen_f16(s.at[0] >> 16U), widen_f16(s.at[1]), widen_f16(s.at[1] >> 16U)}};
  return {{as_float(s.at[0] << 16U), as_float(s.at[0] & 0xFFFF0000U), as_float(s.at[1] << 16U),
           as_float(s.at[1] & 0xFFFF0000U)}};
}

// A code that is read as a half becomes code minus zero point over the gain, by one FMA. In bf16 the gain keeps a sum
// of 128 products within x's range.
template <int Bits, class Half>
struct CodeScaling {
  static constexpr uint32_t gain_log2 = Half::has_f32_range ? Bits + 7 : 9;
  static constexpr float gain = 1U << gain_log2;

  // For a code that begins at bit `at` of the half.
  SCANT_DETAIL_SHARED static constexpr uint32_t factor(int at) {
    return Half::two_to(Half::bias - 1 + Half::mantissa_bits - gain_log2 - static_cast<uint32_t>(at));
  }

  // The addend, from a pair of zero points.
  static SCANT_DETAIL_DEVICE uint32_t offset(uint32_t zeros) {
    return Half::mul(zeros, factor(0) | Half::twice(0x8000U));
  }
};

// Classic differs from planar only at 3 bits. A width's planes are its binary digits, the widest first.
template <int Bits, bool Classic>
struct GptqDecoder {
  using Half = Bf16Pair;
  using Scaling = CodeScaling<Bits, Half>;
  static constexpr int bits = Bits;
  static constexpr int planes = Classic ? 1 : (Bits & 1) + (Bits >> 1 & 1) + (Bits >> 2 & 1) + (Bits >> 3);
  static constexpr int reads = Bits == 8 || Classic ? 2 : planes;
  static constexpr bool zips = Bits != 8;  // or else its pairs are neighbours

  struct Zeros {
    uint32_t at[Classic ? 2 : planes];
  };

  // The row of a block's words that lane t takes in its i-th read.
  static SCANT_DETAIL_DEVICE int row_of(int i, int t) {
    if (Classic) return i == 0 ? 3 * t >> 2 : t - (t == 3 ? 1 : 0);
    return Bits == 8 ? 2 * t + i : offset(i) + (t * width(i) >> 2);
  }

  // The zero points of columns 4g to 4g + 3, from the words of 32 columns.
  static SCANT_DETAIL_DEVICE Zeros read_zeros(const uint8_t* words, uint32_t g) {
    Zeros zeros;
    SCANT_DETAIL_CUDA_UNROLL
    for (int p = 0; p < planes; ++p)
      zeros.at[p] =
          load<uint32_t>(words + 4 * (static_cast<uint32_t>(offset(p)) + g * static_cast<uint32_t>(width(p)) / 8));
    if constexpr (Classic) zeros.at[1] = load<uint32_t>(words + 4 * min_u32(3 * g / 8 + 1, 2));
    return zeros;
  }

  // Minus each column's zero point, scaled as decode() scales a code. `added` undoes format v1.
  static SCANT_DETAIL_DEVICE Words<4> offsets(const Zeros& words, uint32_t g, uint32_t added) {
    Words<4> zeros{};
    SCANT_DETAIL_CUDA_UNROLL
    for (int p = 0; p < planes; ++p) {
      const auto w = static_cast<uint32_t>(width(p));
      uint32_t fields = (words.at[p] + (planes == 1 ? added : 0)) >> 4 * g * w % 32;
      if constexpr (Classic)
        fields = static_cast<uint32_t>((uint64_t{words.at[1]} << 32U | words.at[0]) >> 12 * g % 32);
      SCANT_DETAIL_CUDA_UNROLL
      for (uint32_t j = 0; j < 4; ++j)
        zeros.at[j] |= (((fields >> j * w) + (Classic ? added : 0)) & ((1U << w) - 1)) << offset(p);
    }
    SCANT_DETAIL_CUDA_UNROLL
    for (uint32_t& zero : zeros.at) zero = Scaling::offset(Half::twice(zero));
    return zeros;
  }

  // `words` has the lane's four columns of each row_of().
  static SCANT_DETAIL_DEVICE StepWeights decode(const Words<4> (&words)[reads], int t, const Words<4>& offsets) {
    StepWeights w;
    SCANT_DETAIL_CUDA_UNROLL
    for (int j = 0; j < 4; ++j) {
      SCANT_DETAIL_CUDA_UNROLL
      for (int i = 0; i < 4; ++i)
        w.pair(j, i) =
            Half::fma(codes(words, j, static_cast<uint32_t>(t), i), Scaling::factor(place(i)), offsets.at[j]);
    }
    return w;
  }

 private:
  SCANT_DETAIL_SHARED static constexpr int widest(int rest) {
    return rest >= 8 ? 8 : rest >= 4 ? 4 : rest >= 2 ? 2 : 1;
  }
  SCANT_DETAIL_SHARED static constexpr int offset(int p) { return p == 0 ? 0 : p == 1 ? widest(Bits) : Bits - 1; }
  SCANT_DETAIL_SHARED static constexpr int width(int p) { return Classic ? Bits : widest(Bits - offset(p)); }

  // A pair stays where the widest plane has it while a half has room, which saves its shift.
  SCANT_DETAIL_SHARED static constexpr int place(int i) {
    return i % ((int{Half::mantissa_bits} + 1 - Bits) / width(0) + 1) * width(0);
  }

  // Only classic codes reach into the `next` word.
  static SCANT_DETAIL_DEVICE uint32_t fields(uint32_t word, uint32_t next, uint32_t t, int p) {
    if constexpr (Classic) {
      const uint32_t stream = permute(word, next, 0x3210U + 3 * t % 4 * 0x1111U);
      return permute(stream, stream << 4U, 0x7610U);
    } else {
      if (width(p) == 2) return permute(word, 0, 0x4140U + t % 2 * 0x0202U);
      if (width(p) == 1) return permute(word, 0, 0x4440U + t) * 0x1001U;
      return word;
    }
  }

  // Pair i of column j, at place(i).
  static SCANT_DETAIL_DEVICE uint32_t codes(const Words<4> (&words)[reads], int j, uint32_t t, int i) {
    if constexpr (Bits == 8) {
      return permute(words[i / 2].at[j], 0, i % 2 == 0 ? 0x4140U : 0x4342U);
    } else {
      uint32_t pair = 0;
      SCANT_DETAIL_CUDA_UNROLL
      for (int p = 0; p < planes; ++p) {
        const int to = place(i) + offset(p);
        const int down = i * width(p) - to;
        const uint32_t plane = fields(words[p].at[j], words[reads - 1].at[j], t, p);
        pair = and_xor(down >= 0 ? plane >> down : plane << -down, Half::twice(((1U << width(p)) - 1) << to), pair);
      }
      return pair;
    }
  }
};

template <class Visit>
auto with_gptq_decoder(const Format& format, const Visit& visit) {
  if (format.bits == 2) return visit(GptqDecoder<2, false>{});
  if (format.bits == 3 && packing_of(format.words) == Packing::classic) return visit(GptqDecoder<3, true>{});
  if (format.bits == 3) return visit(GptqDecoder<3, false>{});
  if (format.bits == 4) return visit(GptqDecoder<4, false>{});
  if (format.bits == 5) return visit(GptqDecoder<5, false>{});
  if (format.bits == 6) return visit(GptqDecoder<6, false>{});
  return format.bits == 7 ? visit(GptqDecoder<7, false>{}) : visit(GptqDecoder<8, false>{});
}

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
