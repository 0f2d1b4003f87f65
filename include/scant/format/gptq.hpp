// GPTQ codes: 2 to 8 bits, packed into words along K, with a zero point for each group of each row.
#pragma once

#include <cstdint>

#include "scant/format/matrix.hpp"

namespace scant::detail {

// One code of a block whose words lie `step` apart. `offset` is added to each word first.
inline uint32_t code_of_block(const uint8_t* words, int64_t step, const CodeParts& parts, uint32_t offset = 0) {
  uint32_t code = 0;
  for (const CodePart& part : parts)
    code |= ((read<uint32_t>(words + part.word * step) + offset) >> part.shift & part.mask()) << part.to;
  return code;
}

// Code i of a packed sequence.
inline uint32_t packed_code(const uint8_t* words, int64_t step, Packing packing, int bits, int64_t i,
                            uint32_t offset = 0) {
  return code_of_block(words + i / block_codes * bits * step, step,
                       code_parts(packing, bits, static_cast<int>(i % block_codes)), offset);
}

// The first word of a block of output n's codes.
inline const uint8_t* block_words(const Matrix& w, int64_t block, int64_t n) {
  const int64_t across = w.strip_step != 0 ? n / strip_cols * w.strip_step + n % strip_cols * 4 : n * w.row_step;
  return w.data + block * w.format.bits * w.col_step + across;
}

inline uint32_t gptq_code(const Matrix& m, int64_t n, int64_t k) {
  const int64_t at = m.position_of(k);
  const auto i = static_cast<int>(at % block_codes);
  return code_of_block(
      block_words(m, at / block_codes, n), m.col_step,
      m.strip_step != 0 ? strip_parts(m.format.bits, i) : code_parts(packing_of(m.format.words), m.format.bits, i));
}

inline uint32_t gptq_zero(const Matrix& m, int64_t n, int64_t group) {
  if (m.strip_step != 0) return m.zeros[group * m.zeros_group_step + n];
  const GptqLayout layout = m.format.gptq_layout();
  const uint32_t stored = packed_code(m.zeros + group * m.zeros_group_step, m.zeros_word_step,
                                      packing_of(layout.format), layout.bits, n, zeros_word_offset(layout));
  return (stored + zeros_field_offset(layout)) % (1U << layout.bits);
}

inline float read_gptq(const Matrix& m, int64_t n, int64_t k) {
  return static_cast<float>(int64_t{gptq_code(m, n, k)} - gptq_zero(m, n, m.group_of(k)));
}

}  // namespace scant::detail
