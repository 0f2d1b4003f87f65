// Copies of a strided matrix in which its rows are contiguous. A transposed one goes through squares of 16 bytes a
// side, which every CPU can shuffle, so this is compiled once for all ISAs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "scant/cpu/rows.hpp"

namespace scant::detail {
inline namespace SCANT_DETAIL_BUILD {

using SixteenBytes = uint8_t __attribute__((vector_size(16)));
using EightHalfwords = uint16_t __attribute__((vector_size(16)));
using FourWords = uint32_t __attribute__((vector_size(16)));

// The elements of one half of a and of b in turn. Compilers make one shuffle of it.
template <std::size_t Half, class V, std::size_t... Place>
SCANT_DETAIL_INLINE V interleave(V a, V b, std::index_sequence<Place...> /*places*/) {
  return V{(Place % 2 == 0 ? a : b)[(Half * sizeof...(Place) + Place) / 2]...};
}

template <class V, int64_t Side>
SCANT_DETAIL_INLINE void transpose_square(const uint8_t* from, int64_t from_step, uint8_t* to, int64_t to_step) {
  V lines[2][Side];
  SCANT_DETAIL_UNROLL
  for (int64_t i = 0; i < Side; ++i) lines[0][i] = read<V>(from + i * from_step);
  constexpr int rounds = __builtin_ctzll(Side);
  SCANT_DETAIL_UNROLL
  for (int round = 0; round < rounds; ++round) {
    const V* in = lines[round % 2];
    SCANT_DETAIL_UNROLL
    for (int64_t i = 0; i < Side / 2; ++i) {
      lines[1 - round % 2][2 * i] = interleave<0>(in[i], in[i + Side / 2], std::make_index_sequence<Side>());
      lines[1 - round % 2][2 * i + 1] = interleave<1>(in[i], in[i + Side / 2], std::make_index_sequence<Side>());
    }
  }
  SCANT_DETAIL_UNROLL
  for (int64_t i = 0; i < Side; ++i) write(to + i * to_step, lines[rounds % 2][i]);
}

// For at least one square. The last squares overlap their neighbours, so none is ragged.
template <class V, int64_t Side>
SCANT_DETAIL_NOINLINE void transpose_squares(const Matrix& m, uint8_t* to, int64_t to_step) {
  constexpr int64_t size = 16 / Side;
  constexpr int64_t ahead = 32;  // columns lie too far apart for the hardware's prefetcher
  const uint8_t* from = m.data;
  const int64_t from_step = m.col_step;
  const int64_t rows = m.rows;
  const int64_t cols = m.cols;
  for (int64_t next_col = 0; next_col < cols; next_col += Side) {
    const int64_t col = min(next_col, cols - Side);
    for (int64_t i = 0; i < Side; ++i) {
      prefetch_bytes(from, (col + ahead + i) * from_step, rows * size);
      prefetch_far(from, (col + ahead + i) * from_step + rows * size - 1);
    }
    for (int64_t next_row = 0; next_row < rows; next_row += Side) {
      const int64_t row = min(next_row, rows - Side);
      transpose_square<V, Side>(from + col * from_step + row * size, from_step, to + row * to_step + col * size,
                                to_step);
    }
  }
}

// `m` has one value in each element.
SCANT_DETAIL_NOINLINE inline void copy_to_rows(const Matrix& m, uint8_t* to, int64_t to_step) {
  const int64_t size = size_of(m.format.element);
  if (m.is_stored_by_columns() && min(m.rows, m.cols) * size >= 16) {
    if (size == 1) return transpose_squares<SixteenBytes, 16>(m, to, to_step);
    if (size == 2) return transpose_squares<EightHalfwords, 8>(m, to, to_step);
    return transpose_squares<FourWords, 4>(m, to, to_step);
  }
  for (int64_t r = 0; r < m.rows; ++r)
    copy_elements(to + r * to_step, size, m.at(r, 0), m.col_step, m.format.element, m.cols);
}

// The stored elements that hold a block's values, for a format that is not `transposed`. It starts an element.
inline Matrix elements_of(const Matrix& m, const Block& block) {
  const DType element = m.format.element;
  return {m.at(block.row, block.col),
          block.rows(),
          ceil_div(block.cols(), codes_per_element(element)),
          m.row_step,
          m.col_step,
          unscaled(size_of(element) == 1 ? DType::u8 : element)};
}

// Copies the scale of each block of each row in `block`, where scales vary along K. One of the two steps is the size of
// a scale.
SCANT_DETAIL_NOINLINE inline void copy_scales(const Matrix& m, const Block& block, uint8_t* to, int64_t row_step,
                                              int64_t col_step) {
  const int shift = block_shift(m.format);
  const int64_t first = block.col >> shift;
  const int64_t count = ((block.col_end - 1) >> shift) + 1 - first;
  const int64_t size = size_of(m.format.scale);
  if (m.format.swizzle == Swizzle::none && m.format.block_rows == 1) {
    const Matrix grid{m.scale_at(block.row, first), block.rows(), count, m.scale_row_step, m.scale_col_step,
                      unscaled(m.format.scale)};
    return col_step == size ? copy_to_rows(grid, to, row_step) : copy_to_rows(transposed(grid), to, col_step);
  }
  for (int64_t r = 0; r < block.rows(); ++r) {
    for (int64_t j = 0; j < count; ++j) {
      const uint8_t* from = m.scale_at(block.row + r, first + j);
      uint8_t* place = to + r * row_step + j * col_step;
      size == 1 ? write(place, *from) : write(place, read<float>(from));
    }
  }
}

// Like for_each_block(), for a job that reads its `x` by rows and writes its `y`. If x is dense and stored by columns,
// the body gets a copy of one tile at a time, as a whole problem. A tile starts at a multiple of 512 columns.
template <class Job>
void for_each_input_block(const Executor& executor, int64_t height, int64_t width,
                          void (*body)(const Job&, const Block&), const Job& job) {
  if (!job.x.is_dense() || !job.x.is_stored_by_columns())
    return for_each_block(executor, job.x.rows, job.x.cols, height, width, body, job);
  constexpr int64_t tile_width = 2 * chunk;
  using Tiles = std::pair<decltype(body), const Job&>;
  const auto each_tile = [](const Tiles& tiles, const Block& block) {
    const Job& whole = tiles.second;
    const int64_t size = size_of(whole.x.format.element);
    // A tile takes a cache line of each column. Swizzled scales have even steps within 32 rows, so it has no more.
    const int64_t tile_height = min(cache_line / size, 32);
    alignas(cache_line) uint8_t staging[32 * (2 * tile_width + cache_line)];
    Job tile = whole;
    tile.x.data = staging;
    tile.x.row_step = size * tile_width + cache_line;
    tile.x.col_step = size;
    tile.x.cols = tile.y.cols = block.cols();
    for (int64_t row = block.row; row < block.row_end; row += tile_height) {
      tile.x.rows = tile.y.rows = min(tile_height, block.row_end - row);
      copy_to_rows(elements_of(whole.x, {row, row + tile.x.rows, block.col, block.col_end}), staging, tile.x.row_step);
      tile.y.data = whole.y.at(row, block.col);
      if (!whole.y.is_dense()) tile.y.scale = whole.y.scale_at(row, block.col >> block_shift(whole.y.format));
      tiles.first(tile, {0, tile.x.rows, 0, block.cols()});
    }
  };
  for_each_block<Tiles>(executor, job.x.rows, job.x.cols, 128, tile_width, each_tile, {body, job});
}

// In blocks of about values_per_item.
template <class Job>
void for_each_input_block(const Executor& executor, void (*body)(const Job&, const Block&), const Job& job) {
  for_each_input_block(executor, max(values_per_item / job.x.cols, 1), values_per_item, body, job);
}

}  // namespace SCANT_DETAIL_BUILD
}  // namespace scant::detail
