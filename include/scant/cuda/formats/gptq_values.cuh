// A GPTQ layer's codes and weights, at any stride and alignment. Codes move between packed words and quads, which are
// four codes in the bytes of a word. A classic sequence is one plane of all its bits, so one loop serves every format.
#pragma once

#include "scant/cuda/formats/fragments.cuh"
#include "scant/format/gptq_blocks.hpp"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

inline constexpr uint32_t each_byte = 0x01010101U;

// A format has a plane for each binary digit of its bits, unless it is classic with 3. Where a loop over the kinds is
// unrolled, each iteration has a constant width.
struct CodePlane {
  static constexpr int kinds = 5;

  SCANT_DETAIL_DEVICE CodePlane(const BlockFormat& format, int kind)
      : bits(format.bits),
        width(kind == 0 ? 8 : 5 - kind),
        offset(width > 2 ? 0 : bits & (8 - 2 * width)),
        exists(bits == 3 && format.packing == Packing::classic ? width == 3 : width != 3 && (bits & width) != 0) {}

  // Where this plane's part of code i starts.
  template <class Index>
  SCANT_DETAIL_DEVICE Index word(Index i) const {
    return (i >> 5) * bits + offset + ((i & 31) * width >> 5);
  }
  SCANT_DETAIL_DEVICE int shift(int64_t i) const { return static_cast<int>(i & 31) * width & 31; }
  // Whether `count` codes from i on reach into the next word. i is a multiple of `count`.
  SCANT_DETAIL_DEVICE bool spills(int64_t i, int count) const {
    return (width == 3 ? shift(i) : 0) + count * width > 32;
  }

  SCANT_DETAIL_DEVICE uint32_t mask(int fields = 1) const { return (1U << fields * width) - 1; }

  // From the four lowest fields to their share of a quad. Each step moves the upper half of what it has.
  SCANT_DETAIL_DEVICE uint32_t spread(uint32_t fields) const {
    if (width == 8) return fields;
    fields &= mask(4);
    if (width == 1) return fields * (0x00204081U << offset) & each_byte << offset;
    const uint32_t pairs = (fields | fields << (16 - 2 * width)) & mask(2) * 0x00010001U;
    return ((pairs | pairs << (8 - width)) & mask() * each_byte) << offset;
  }

  // The inverse.
  SCANT_DETAIL_DEVICE uint32_t squeeze(uint32_t quad) const {
    if (width == 8) return quad;
    const uint32_t fields = quad >> offset & mask() * each_byte;
    if (width <= 2) return fields * (width == 1 ? 0x10204080U : 0x01041040U) >> (32 - 4 * width);
    const uint32_t pairs = (fields | fields >> (8 - width)) & mask(2) * 0x00010001U;
    return (pairs | pairs >> (16 - 2 * width)) & mask(4);
  }

  int bits;
  int width;
  int offset;
  bool exists;
};

SCANT_DETAIL_DEVICE uint32_t shifted_down(uint32_t low, uint32_t high, int shift) {
  return static_cast<uint32_t>((uint64_t{high} << 32U | low) >> shift);
}

SCANT_DETAIL_DEVICE uint32_t with_field_offset(uint32_t quad, const BlockFormat& format) {
  return (quad + format.field_offset * each_byte) & ((1U << format.bits) - 1) * each_byte;
}

// Codes i to i + 3 of a sequence whose words lie `step` apart, at any alignment. i is a multiple of 4.
SCANT_DETAIL_DEVICE uint32_t load_quad(const uint8_t* words, int64_t step, const BlockFormat& format, int64_t i) {
  uint32_t quad = 0;
  SCANT_DETAIL_CUDA_NO_UNROLL
  for (int kind = 0; kind < CodePlane::kinds; ++kind) {
    const CodePlane plane(format, kind);
    if (!plane.exists) continue;
    const uint8_t* from = words + plane.word(i) * step;
    const uint32_t high = plane.spills(i, 4) ? load_word(from + step) : 0;
    quad |= plane.spread(shifted_down(load_word(from) + format.word_offset, high, plane.shift(i)));
  }
  return with_field_offset(quad, format);
}

SCANT_DETAIL_DEVICE uint32_t load_code(const uint8_t* words, int64_t step, const BlockFormat& format, int64_t i) {
  return load_quad(words, step, format, i & ~int64_t{3}) >> 8 * (i & 3) & 0xFFU;
}

// Eight codes of each of four sequences that lie side by side, so that a word of each makes one aligned load.
struct Octets {
  // i is a multiple of 8.
  template <class Index>
  SCANT_DETAIL_DEVICE void add(const CodePlane& plane, const uint8_t* words, int64_t step, Index i) {
    const uint8_t* from = words + plane.word(i) * step;
    const auto low = load<Words<4>>(from);
    const auto high = plane.spills(i, 8) ? load<Words<4>>(from + step) : Words<4>{};
    SCANT_DETAIL_CUDA_UNROLL
    for (int j = 0; j < 8; ++j) {
      const int shift = plane.shift(i & ~7) + j / 4 * 4 * plane.width;
      quads[j / 4].at[j % 4] |= plane.spread(shifted_down(low.at[j % 4], high.at[j % 4], shift));
    }
  }

  Words<4> quads[2] = {};
};

// Packs a block of each of N sequences, and calls put(j, words) with word j of each.
template <int N, class Put>
SCANT_DETAIL_DEVICE void pack_blocks(const Words<N> (&quads)[8], const BlockFormat& format, const Put& put) {
  SCANT_DETAIL_CUDA_UNROLL
  for (int kind = 0; kind < CodePlane::kinds; ++kind) {
    const CodePlane plane(format, kind);
    if (!plane.exists) continue;
    int word = plane.offset;
    Words<N> pending{};
    int filled = 0;
    SCANT_DETAIL_CUDA_UNROLL
    for (const Words<N>& quad : quads) {
      Words<N> fields;
      SCANT_DETAIL_CUDA_UNROLL
      for (int c = 0; c < N; ++c) {
        fields.at[c] = plane.squeeze(quad.at[c]);
        pending.at[c] |= fields.at[c] << filled;
      }
      const int taken = 32 - filled;
      filled = (filled + 4 * plane.width) & 31;
      if (taken > 4 * plane.width) continue;
      put(word++, pending);
      SCANT_DETAIL_CUDA_UNROLL
      for (int c = 0; c < N; ++c) pending.at[c] = shifted_down(fields.at[c], 0, taken);
    }
  }
}

// Byte j of word i becomes byte i of word j.
SCANT_DETAIL_DEVICE Words<4> transposed_bytes(const Words<4>& in) {
  const uint32_t a = permute(in.at[0], in.at[1], 0x5140);
  const uint32_t b = permute(in.at[2], in.at[3], 0x5140);
  const uint32_t c = permute(in.at[0], in.at[1], 0x7362);
  const uint32_t d = permute(in.at[2], in.at[3], 0x7362);
  return {{permute(a, b, 0x5410), permute(a, b, 0x7632), permute(c, d, 0x5410), permute(c, d, 0x7632)}};
}

// One f32, f16 or bf16.
SCANT_DETAIL_DEVICE float load_float(DType dtype, const uint8_t* from) {
  if (dtype == DType::f32) return load_f32(from);
  const uint32_t half = load<uint8_t>(from) | uint32_t{load<uint8_t>(from + 1)} << 8U;
  return dtype == DType::f16 ? widen_f16(half) : as_float(half << 16U);
}

// The group of input k, unchecked. K is below 2^29.
SCANT_DETAIL_DEVICE uint32_t load_group(const Matrix& w, int64_t k) {
  if (w.g_idx != nullptr) return load_word(w.g_idx + k * w.g_idx_step);
  const int64_t size = w.format.block_cols;
  return size == 0 || size > k ? 0 : static_cast<uint32_t>(k) / static_cast<uint32_t>(size);
}

SCANT_DETAIL_DEVICE uint32_t load_zero(const Matrix& w, int64_t group, int64_t r) {
  return load_code(w.zeros + group * w.zeros_group_step, w.zeros_word_step, zeros_format(w.format.gptq_layout()), r);
}

// The weights from (r, k) on; k is a multiple of 16. Past the edges the values are 0, and where g_idx names no group,
// NaN.
SCANT_DETAIL_DEVICE Fragment<> load_gptq(const Matrix& w, int64_t r, int64_t k, uint64_t* error_word) {
  const int count = values_inside<fragment_length>(w, r, k);
  Fragment<> values{};
  if (count == 0) return values;
  int64_t group = -1;
  uint32_t quad = 0;
  int zero = 0;
  float scale = 0;
  // Unrolled, this would be large. The fragment moves down a place each iteration, which keeps it in registers.
  SCANT_DETAIL_CUDA_NO_UNROLL
  for (int i = 0; i < fragment_length; ++i) {
    SCANT_DETAIL_CUDA_UNROLL
    for (int j = 1; j < fragment_length; ++j) values.at[j - 1] = values.at[j];
    values.at[fragment_length - 1] = 0;
    if (i >= count) continue;
    if (const uint32_t next = load_group(w, k + i); next != group) {
      group = next;
      if (group < w.sorted.groups) {
        zero = static_cast<int>(load_zero(w, group, r));
        scale = load_float(w.format.scale, w.scale + r * w.scale_row_step + group * w.scale_col_step);
      } else {
        report_fault(error_word, Fault::g_idx, next);
        scale = as_float(f32_nan);
      }
    }
    if (i % 4 == 0) quad = load_quad(w.data + r * w.row_step, w.col_step, codes_format(w.format.gptq_layout()), k + i);
    const auto code = static_cast<int>(quad >> i % 4 * 8 & 0xFFU);
    values.at[fragment_length - 1] = mul_rn(static_cast<float>(code - zero), scale);
  }
  return values;
}

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
