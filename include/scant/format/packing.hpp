// The two ways in which codes of 2 to 8 bits are packed into 32-bit words.
#pragma once

#include <cstdint>

#include "scant/core/names.hpp"

namespace scant {

// classic is one stream of bits. planar cuts each code into planes, so that none straddles two words. With 2, 4 and 8
// bits both give the same words.
enum class Packing : uint8_t { classic = 0, planar = 1 };

template <>
struct detail::Names<Packing> {
  static constexpr const char* what = "packing";
  static constexpr const char* names[] = {"classic", "planar"};
};

namespace detail {

inline constexpr int min_code_bits = 2;
inline constexpr int max_code_bits = 8;

// Bits [offset, offset + width) of 32 codes, which are words [offset, offset + width) of their block.
struct Plane {
  int width = 0;
  int offset = 0;
};

}  // namespace detail

// The planes of a width, lowest first. There are none for a width outside 2 to 8.
class Planes {
 public:
  constexpr explicit Planes(int bits) {
    if (bits < detail::min_code_bits || bits > detail::max_code_bits) return;
    for (int width = 8, offset = 0; width != 0; width /= 2) {
      if ((bits & width) == 0) continue;
      planes_[count_++] = {width, offset};
      offset += width;
    }
  }

  constexpr int size() const { return count_; }
  constexpr const detail::Plane& operator[](int i) const { return planes_[i]; }
  constexpr const detail::Plane* begin() const { return planes_; }
  constexpr const detail::Plane* end() const { return planes_ + count_; }

 private:
  detail::Plane planes_[3] = {};
  int count_ = 0;
};

template <int Bits>
inline constexpr Planes planes_of{Bits};

// 5, 6 and 7 bits have no classic packing.
constexpr bool is_planar_only(int bits) { return bits >= 5 && bits <= 7; }

namespace detail {

// A block of 32 codes takes `bits` words in either packing.
inline constexpr int64_t block_codes = 32;

// Some adjacent bits of a code: `width` of them, from bit `shift` of word `word` of the block, for the code's bit `to`.
struct CodePart {
  int word = 0;
  int shift = 0;
  int width = 0;
  int to = 0;

  constexpr uint32_t mask() const { return (1U << width) - 1; }
};

struct CodeParts {
  CodePart at[3] = {};
  int count = 0;

  constexpr const CodePart* begin() const { return at; }
  constexpr const CodePart* end() const { return at + count; }
};

// Where code i of a block lies.
constexpr CodeParts code_parts(Packing packing, int bits, int i) {
  CodeParts parts;
  if (packing == Packing::classic) {
    const int first = i * bits;
    const int fits = 32 - first % 32 < bits ? 32 - first % 32 : bits;
    parts.at[parts.count++] = {first / 32, first % 32, fits, 0};
    if (fits < bits) parts.at[parts.count++] = {first / 32 + 1, 0, bits - fits, fits};
    return parts;
  }
  for (const Plane& plane : Planes(bits)) {
    parts.at[parts.count++] = {plane.offset + i * plane.width / 32, i * plane.width % 32, plane.width, plane.offset};
  }
  return parts;
}

// repack() on the CPU cuts a layer into strips of this many outputs, each of which lies whole as [word][output].
inline constexpr int64_t strip_cols = 16;

// Where code i of a block lies in a strip: in byte i % 4 of the words, so that a shift and a mask give four codes as
// bytes. One that straddles two words has its low bits in the second, where they need no shift.
constexpr CodeParts strip_parts(int bits, int i) {
  const int first = i / 4 * bits;
  const int byte = i % 4 * 8;
  const int over = first % 8 + bits > 8 ? first % 8 + bits - 8 : 0;
  CodeParts parts;
  if (over != 0) parts.at[parts.count++] = {first / 8 + 1, byte, over, 0};
  parts.at[parts.count++] = {first / 8, byte + first % 8, bits - over, over};
  return parts;
}

}  // namespace detail
}  // namespace scant
