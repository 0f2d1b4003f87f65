// The check of a lut's values, for one in host memory.
#pragma once

#include <cstdint>

#include "scant/core/checks.hpp"

namespace scant::detail {

struct LutRow {
  const uint8_t* first = nullptr;
  int64_t step = 0;  // in bytes
  int64_t size = 0;

  int64_t operator[](int64_t i) const { return read<int32_t>(first + i * step); }
};

// Finds an index that a row holds twice, with a bit for each block. The bits are on the stack, so a row takes one pass
// for each window of blocks that it touches: one in all, up to 4 million keys in blocks of 64.
class RepeatFinder {
 public:
  // -1 if there is none. Empty places do not count.
  int64_t find(const LutRow& row) {
    for (int64_t low = 0; low != none;) {
      const auto inside = [low](int64_t block) { return block >= low && block - low < window; };
      int64_t next = none;
      for (int64_t i = 0; i < row.size; ++i) {
        const int64_t block = row[i];
        if (block - low >= window) next = min(next, block);
        if (!inside(block)) continue;
        const uint64_t bit = uint64_t{1} << ((block - low) % 64);
        uint64_t& word = seen_[(block - low) / 64];
        if ((word & bit) != 0) return block;
        word |= bit;
      }
      for (int64_t i = 0; i < row.size; ++i) {
        if (inside(row[i])) seen_[(row[i] - low) / 64] = 0;
      }
      low = next;
    }
    return -1;
  }

 private:
  static constexpr int64_t window = 1 << 16;
  static constexpr int64_t none = INT64_MAX;

  uint64_t seen_[window / 64] = {};
};

// `lut` is a sound i32 [B, Hq, Mq, n]. Gives whether it has an empty place.
inline Result<bool> check_lut_values(const char* op, const View& lut, int64_t key_blocks) {
  const Dims& strides = lut.strides();
  // An axis that is broadcast has one row to check.
  const auto extent = [&](int axis) { return strides[axis] == 0 ? min(lut.shape()[axis], 1) : lut.shape()[axis]; };
  RepeatFinder repeats;
  bool has_empty_places = false;
  for (int64_t r = 0; r < extent(0) * extent(1) * extent(2); ++r) {
    const int64_t b = r / extent(2) / extent(1);
    const int64_t h = r / extent(2) % extent(1);
    const int64_t m = r % extent(2);
    const int64_t offset = b * strides[0] + h * strides[1] + m * strides[2];
    const LutRow row{static_cast<const uint8_t*>(lut.data()) + offset * 4, strides[3] * 4, lut.shape()[3]};
    bool ascending = true;
    for (int64_t i = 0; i < row.size; ++i) {
      if (row[i] < -1 || row[i] >= key_blocks) {
        return refuse(op, "lut", Dims{b, h, m, i}, " is ", row[i], ", but must be a key block from 0 to ",
                      key_blocks - 1, ", or -1");
      }
      has_empty_places = has_empty_places || row[i] < 0;
      ascending = ascending && (i == 0 || row[i - 1] < row[i]);
    }
    if (const int64_t twice = ascending ? -1 : repeats.find(row); twice >= 0) {
      return refuse(op, "lut", Dims{b, h, m}, " lists block ", twice, " twice, but a row may list each only once");
    }
  }
  return has_empty_places;
}

}  // namespace scant::detail
