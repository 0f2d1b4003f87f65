// Where the codes of a block of 32 lie in GPTQ's words, as tables that every ISA shares.
#pragma once

#include <cstdint>

#include "scant/cpu/rows.hpp"

namespace scant::detail {
inline namespace SCANT_DETAIL_BUILD {

// A kind is one of the packings that differ: planar with 2 to 8 bits, and then classic with 3. After those of files
// come the strips of 2 to 7 bits. With 8, a strip's words are a file's.
inline constexpr int gptq_kinds = 8;
inline constexpr int kinds_with_strips = gptq_kinds + 6;
constexpr int bits_of_kind(int kind) { return kind == gptq_kinds - 1 ? 3 : kind % gptq_kinds + min_code_bits; }
constexpr Packing packing_of_kind(int kind) { return kind == gptq_kinds - 1 ? Packing::classic : Packing::planar; }
constexpr int kind_of(Packing packing, int bits) {
  return bits == 3 && packing == Packing::classic ? gptq_kinds - 1 : bits - min_code_bits;
}
constexpr int kind_of(const Format& format) { return kind_of(packing_of(format.words), format.bits); }
constexpr int strip_kind(int bits) { return bits - min_code_bits + (bits == 8 ? 0 : gptq_kinds); }
inline int kind_of(const Matrix& w) { return w.strip_step != 0 ? strip_kind(w.format.bits) : kind_of(w.format); }

constexpr CodeParts parts_of_kind(int kind, int i) {
  return kind >= gptq_kinds ? strip_parts(bits_of_kind(kind), i)
                            : code_parts(packing_of_kind(kind), bits_of_kind(kind), i);
}

// What each word of a block gives to each of its 32 codes: ((word >> down) & mask) << up.
struct WordShares {
  uint32_t down[block_codes] = {};
  uint32_t mask[block_codes] = {};
  uint32_t up[block_codes] = {};
  uint32_t codes = 0;  // a bit for each that gets anything
};

struct BlockTable {
  CodeParts parts[block_codes] = {};
  WordShares shares[max_code_bits] = {};
};

struct BlockTables {
  BlockTable of[kinds_with_strips] = {};

  constexpr BlockTables() {
    for (int kind = 0; kind < kinds_with_strips; ++kind) {
      for (int i = 0; i < block_codes; ++i) {
        of[kind].parts[i] = parts_of_kind(kind, i);
        for (const CodePart& part : of[kind].parts[i]) {
          WordShares& shares = of[kind].shares[part.word];
          shares.down[i] = static_cast<uint32_t>(part.shift);
          shares.mask[i] = part.mask();
          shares.up[i] = static_cast<uint32_t>(part.to);
          shares.codes |= 1U << i;
        }
      }
    }
  }
};

inline constexpr BlockTables block_tables{};

// Codes i and i + gap make a pair of 16-bit values. Where a word holds whole codes, those are its two halves. Otherwise
// the words are first rejoined, so that each has a half from codes 0 to 15 and the matching one from 16 to 31.
constexpr int pair_gap(int kind) {
  if (kind >= gptq_kinds) return 2;
  return 32 % bits_of_kind(kind) == 0 ? 16 / bits_of_kind(kind) : 16;
}

struct PairMap {
  // Which 16-bit halves of the block's words make each rejoined word.
  int low_half[max_code_bits] = {};
  int high_half[max_code_bits] = {};
  CodeParts pairs[block_codes / 2] = {};  // within either half of a rejoined word

  constexpr explicit PairMap(int kind) {
    const int bits = bits_of_kind(kind);
    if (kind >= gptq_kinds) {
      for (int j = 0; j < bits; ++j) high_half[j] = (low_half[j] = 2 * j) + 1;
      for (int i = 0; i < block_codes / 2; ++i) pairs[i] = strip_parts(bits, i / 2 * 4 + i % 2);
    } else if (packing_of_kind(kind) == Packing::classic) {
      add({bits, 0}, true);
    } else {
      for (const Plane& plane : Planes(bits)) add(plane, pair_gap(kind) == 16);
    }
  }

  constexpr void add(Plane plane, bool rejoins) {
    for (int j = 0; j < plane.width; ++j) {
      low_half[plane.offset + j] = 2 * plane.offset + (rejoins ? j : 2 * j);
      high_half[plane.offset + j] = low_half[plane.offset + j] + (rejoins ? plane.width : 1);
    }
    for (int i = 0; i < block_codes / 2; ++i) {
      for (int done = 0; done < plane.width;) {
        const int at = i * plane.width + done;
        const auto fits = static_cast<int>(min(plane.width - done, 16 - at % 16));
        pairs[i].at[pairs[i].count++] = {plane.offset + at / 16, at % 16, fits, plane.offset + done};
        done += fits;
      }
    }
  }
};

}  // namespace SCANT_DETAIL_BUILD
}  // namespace scant::detail
