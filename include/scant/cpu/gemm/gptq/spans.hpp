// What the GPTQ matmul kernels of every ISA share: how K falls into spans and groups, and their scratch memory.
#pragma once

#include <cstdint>

#include "scant/cpu/formats/gptq_tables.hpp"
#include "scant/cpu/gemm/driver.hpp"

namespace scant::detail {
inline namespace SCANT_DETAIL_BUILD {

// A block of y is as wide as its sums allow, since that width is the length of each read of qweight: max_gemv_block
// columns with up to gptq_wide_rows rows of x, and gptq_tall_block columns with more.
inline constexpr int64_t gptq_wide_rows = 64;
inline constexpr int64_t gptq_tall_block = 256;
// Ahead of the sums lie zero points and scales for 4 groups, a decoded panel, staged words, and the guard's bounds.
inline constexpr int64_t gptq_fixed_floats = 9 * max_gemv_block + 96 * 4 * max_lanes;

inline int64_t gptq_scratch(int64_t rows) {
  return gptq_fixed_floats +
         min(rows * max_gemv_block, max(gptq_wide_rows * max_gemv_block, gptq_tall_block * slab_rows));
}

// Whether each block of 32 stored codes lies in one group.
inline bool has_block_groups(const Matrix& w) {
  if (w.sorted.length != 0) return w.repacked;
  return w.g_idx == nullptr && (w.format.block_cols % block_codes == 0 || w.format.block_cols >= w.cols);
}

// The int16 kernels take K in spans of 4 blocks. With codes of 8 bits and x of 16, a span's sum just fits in 31.
inline constexpr int64_t span_blocks = 4;
inline constexpr int64_t span_codes = span_blocks * block_codes;

// One span of one row of x, as 16-bit integers in the order of the weights' pairs.
struct XSpan {
  static constexpr bool rounds = true;

  uint32_t pairs[span_codes / 2];
  int32_t sums[span_blocks];
  float x_scale;  // the value of the integer 1
  float padding[3];

  void fill(const uint16_t* rounded, int kind) {
    switch (pair_gap(kind)) {
      case 2: return join<2>(rounded);
      case 4: return join<4>(rounded);
      case 8: return join<8>(rounded);
      default: return join<16>(rounded);
    }
  }

  template <int Gap>
  void join(const uint16_t* rounded) {
    for (int64_t i = 0; i < span_codes; i += 2 * Gap) {
      SCANT_DETAIL_UNROLL
      for (int64_t j = 0; j < Gap; ++j) pairs[i / 2 + j] = rounded[i + j] | uint32_t{rounded[i + j + Gap]} << 16U;
    }
  }
};

// One span of one row of x as signed high and low bytes, with a copy for each plane of the codes. Quad i of a block
// meets the four bytes that one shift and mask make of a word of that plane.
struct XByteSpan {
  static constexpr bool rounds = true;

  uint32_t quads[span_blocks][3][block_codes / 4][2];  // low, then high
  int32_t sums[span_blocks];
  float x_scale;
  float padding[3];

  void fill(const uint16_t* rounded, int kind) {
    const int bits = bits_of_kind(kind);
    int plane = 0;
    if ((bits & 8) != 0) split<1>(rounded, plane++);
    if ((bits & 4) != 0) split<2>(rounded, plane++);
    if ((bits & 2) != 0) split<4>(rounded, plane++);
    if ((bits & 1) != 0) split<8>(rounded, plane);
  }

  template <int InByte>
  void split(const uint16_t* rounded, int plane) {
    for (int64_t t = 0; t < span_blocks; ++t, rounded += block_codes) {
      for (int i = 0; i < block_codes / 4; ++i) {
        const uint16_t* first = rounded + i / InByte * 4 * InByte + i % InByte;
        // Adding 128 carries into the high byte wherever the low one counts as negative.
        const auto at = [&](int byte) { return uint32_t{static_cast<uint16_t>(first[byte * InByte] + 128U)}; };
        const uint32_t even = at(0) | at(2) << 16U;
        const uint32_t odd = at(1) | at(3) << 16U;
        quads[t][plane][i][0] = ((even & 0x00FF00FFU) | (odd << 8U & 0xFF00FF00U)) ^ 0x80808080U;
        quads[t][plane][i][1] = (even >> 8U & 0x00FF00FFU) | (odd & 0xFF00FF00U);
      }
    }
  }
};

// One span of one row of x as floats, in the order of the weights' pairs, for the kernel that rounds nothing.
struct XFloatSpan {
  static constexpr bool rounds = false;

  float pairs[span_codes];

  void fill(const float* values, int kind) {
    const int64_t gap = pair_gap(kind);
    for (int64_t d = 0; d < span_codes / 2; ++d) {
      pairs[2 * d] = values[d + (d & -gap)];
      pairs[2 * d + 1] = values[d + (d & -gap) + gap];
    }
  }
};

// For a matrix that has_block_groups().
inline int64_t group_of_block(const Matrix& w, int64_t block) {
  return w.sorted.length != 0 ? w.sorted.group[block] : w.group_of(block * block_codes);
}

// A span's blocks, cut into segments that each lie in one group. For a matrix that has_block_groups().
struct Segments {
  Segments(const Matrix& w, int64_t span_index) {
    const int64_t first = span_index * span_blocks;
    const int64_t blocks = min(ceil_div(stored_depth(w), block_codes) - first, span_blocks);
    for (int64_t t = 0; t < blocks; ++t) {
      const int64_t own = group_of_block(w, first + t);
      if (count == 0 || own != group[count - 1]) group[count++] = own;
      start[count] = t + 1;
    }
  }

  int64_t count = 0;
  int64_t group[span_blocks] = {};
  int64_t start[span_blocks + 1] = {};  // in blocks
};

// Rows of qweight, in which a vector of columns can be loaded.
struct WordRows {
  const uint8_t* first;
  int64_t step;
  int64_t strip_step = 4 * strip_cols;

  // `first` starts a strip.
  const uint8_t* at(int64_t col) const { return first + col / strip_cols * strip_step + col % strip_cols * 4; }
};

inline WordRows word_rows(const Matrix& w, int64_t block, int64_t col) {
  return {block_words(w, block, col), w.col_step, w.strip_step != 0 ? w.strip_step : 4 * strip_cols};
}

// Copies columns [col, col + cols) of some blocks into rows of `width` words, padded with zeros.
SCANT_DETAIL_NOINLINE inline WordRows stage_words(const Matrix& w, int64_t block, int64_t blocks, int64_t col,
                                                  int64_t cols, int64_t width, uint8_t* staging) {
  for (int64_t r = 0; r < blocks * w.format.bits; ++r) {
    uint8_t* to = staging + 4 * r * width;
    copy_elements(to, 4, block_words(w, block, col) + r * w.col_step, w.row_step, DType::i32, cols);
    std::memset(to + 4 * cols, 0, static_cast<std::size_t>(4 * (width - cols)));
  }
  return {staging, 4 * width};
}

// Whether zero points and scales lie as most files have them: planar words and f16, with no gaps.
inline bool has_plain_groups(const Matrix& w) {
  return packing_of_kind(kind_of(w.format)) == Packing::planar && w.zeros_word_step == 4 &&
         w.format.scale == DType::f16 && w.scale_row_step == 2;
}

// The zero points and scales of one group of a layer that has_plain_groups(), from a column that is a multiple of 32.
// The steps lead to the next group.
struct StoredGroup {
  const uint8_t* zeros = nullptr;
  const uint8_t* scales = nullptr;
  int64_t zeros_step = 0;
  int64_t scales_step = 0;
  uint32_t word_offset = 0;
};

inline StoredGroup stored_group(const Matrix& w, int64_t group, int64_t col) {
  return {w.zeros + group * w.zeros_group_step + col * w.format.bits / 8, w.scale + group * w.scale_col_step + 2 * col,
          w.zeros_group_step, w.scale_col_step, zeros_word_offset(w.format.gptq_layout())};
}

// A group's zero points and scales lie in other pages than its codes, so the hardware does not prefetch them.
inline void prefetch_group(const Matrix& w, int64_t group, int64_t col, int64_t cols) {
  const int64_t bits = w.strip_step != 0 ? 8 : w.format.bits;
  const int64_t size = size_of(w.format.scale);
  prefetch_bytes(w.zeros, group * w.zeros_group_step + col * bits / 8, cols * bits / 8 + cache_line);
  prefetch_bytes(w.scale, group * w.scale_col_step + col * size, cols * size + cache_line);
}

}  // namespace SCANT_DETAIL_BUILD
}  // namespace scant::detail
