// From integer codes as other tools pack them to GPTQ's words, which the kernels run.
#pragma once

#include <cstdint>

#include "scant/format/gptq_blocks.hpp"
#include "scant/io/checkpoint/copies.hpp"

namespace scant::detail {

// Sequences of codes, each packed from the low bits up.
struct CodeLines {
  View lines;      // words [lines, W], or signed bytes [lines, length], with any strides
  int64_t length;  // codes in a line
  int bits;
  bool straddle = true;  // a code may run on into the next word; otherwise each word's last bits are unused
  int offset = 0;        // is added to each code, modulo 2^bits
};

constexpr int64_t packed_words(int64_t length, int bits, bool straddle = true) {
  return straddle ? ceil_div(length * bits, 32) : ceil_div(length, 32 / bits);
}

// Codes past the line's end are 0.
inline BlockCodes unpack_block(const CodeLines& from, const uint8_t* line, int64_t step, int64_t first) {
  const int bits = from.bits;
  const int count = static_cast<int>(min(block_codes, from.length - first));
  const auto offset = static_cast<uint64_t>(from.offset);
  const uint64_t mask = (1U << bits) - 1;
  BlockCodes codes;
  if (from.lines.dtype() == DType::i8) {
    for (int i = 0; i < count; ++i) codes.at[i] = static_cast<uint8_t>((line[(first + i) * step] + offset) & mask);
    return codes;
  }
  int64_t word = from.straddle ? first * bits / 32 : first / (32 / bits);
  int left = 32 - (from.straddle ? 0 : static_cast<int>(first % (32 / bits)) * bits);
  uint64_t buffer = read<uint32_t>(line + word * step) >> (32 - left);
  for (int i = 0; i < count; ++i) {
    if (left < bits) {
      if (!from.straddle) buffer = 0, left = 0;
      buffer |= uint64_t{read<uint32_t>(line + ++word * step)} << left;
      left += 32;
    }
    codes.at[i] = static_cast<uint8_t>((buffer + offset) & mask);
    buffer >>= bits;
    left -= bits;
  }
  return codes;
}

// write_block() for the planar packing, several times as fast. The words of 2, 4 and 8 bits are planar too.
inline void pack_planes(const BlockCodes& codes, int bits, uint32_t* words) {
  for (const Plane& plane : Planes(bits)) {
    const uint8_t* code = codes.at;
    const uint32_t mask = (1U << plane.width) - 1;
    for (int j = 0; j < plane.width; ++j) {
      uint32_t word = 0;
      for (int shift = 0; shift < 32; shift += plane.width) word |= (uint32_t{*code++} >> plane.offset & mask) << shift;
      words[plane.offset + j] = word;
    }
  }
}

// Fills the first lines of `words` [lines, W], which has any strides. `to` is gptq_v2 or gptq_p, and at least as wide.
inline void recode(const CodeLines& from, GptqLayout to, const MutView& words) {
  if (from.lines.size() == 0 || words.size() == 0) return;
  const int64_t lines = from.lines.shape()[0];
  const bool whole_codes = 32 % to.bits == 0;
  const bool classic = packing_of(to.format) == Packing::classic && !whole_codes;
  if (from.lines.dtype() != DType::i8 && from.bits == to.bits && from.offset == 0 &&
      (whole_codes || (classic && from.straddle))) {
    return copy_elements(from.lines, words.slice(0, 0, lines).slice(1, 0, from.lines.shape()[1]));
  }
  const Matrix in = matrix_of(from.lines);
  const MutMatrix out = matrix_of(words);
  constexpr int64_t tile = 16;  // the lines whose words share a cache line in a qweight
  for (int64_t top = 0; top < lines; top += tile) {
    for (int64_t first = 0; first < from.length; first += block_codes) {
      const int64_t start = first / block_codes * to.bits;
      for (int64_t line = top; line < min(top + tile, lines); ++line) {
        const BlockCodes codes = unpack_block(from, in.at(line, 0), in.col_step, first);
        if (classic) {
          write_block(out, codes_format(to), {line, first, block_codes}, codes);
          continue;
        }
        uint32_t block[max_code_bits] = {};
        pack_planes(codes, to.bits, block);
        for (int64_t j = 0; j < min(to.bits, out.cols - start); ++j) write(out.at(line, start + j), block[j]);
      }
    }
  }
}

// The default g_idx of the inputs from `first` on.
inline void fill_groups_in_order(GptqLayout layout, const MutView& g_idx, int64_t first = 0) {
  for (int64_t i = 0, count = g_idx.size(); i < count; ++i) {
    static_cast<int32_t*>(g_idx.data())[i] = static_cast<int32_t>(group_count(layout, first + i + 1) - 1);
  }
}

}  // namespace scant::detail
