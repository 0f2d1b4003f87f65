// The quantizers for scales that more values share than a warp holds: those of a row, of 128 x 128 values or of a small
// tensor. A block takes one such region, and keeps it in shared memory between its amax and its codes.
#pragma once

#include "scant/cuda/ops/quant/encode.cuh"
#include "scant/cuda/ops/quant/walk.cuh"
#include "scant/format/scales.hpp"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

struct RegionsParams {
  static constexpr int max_threads = 512;
  static constexpr int max_held_bytes = max_shared_bytes - amax_shared_bytes;

  Matrix x;
  MutMatrix y;
  float range;
  Coord size;  // of a region, in values
  uint32_t across;
  uint32_t width;  // of the block, in threads
  uint32_t held;   // how many of a thread's fragments fit shared memory as f32
};

// A block's region, and this thread's place in it. The loops count within the region in 32 bits, or they would spill.
struct Region {
  SCANT_DETAIL_DEVICE explicit Region(const RegionsParams& p)
      : top(block_index() / p.across * p.size.row),
        column(block_index() % p.across),
        left(column * p.size.col),
        rows(static_cast<uint32_t>(min(p.size.row, p.y.rows - top))),
        fragments(static_cast<uint32_t>((min(p.size.col, p.y.cols - left) + fragment_length - 1) >> 4)),
        width(p.width) {}

  // Calls visit(i, j) for this thread's share of the items, of which each row has `count`.
  template <class Visit>
  SCANT_DETAIL_DEVICE void for_own(uint32_t count, const Visit& visit) const {
    const auto thread = static_cast<uint32_t>(own_thread());
    SCANT_DETAIL_CUDA_NO_UNROLL
    for (uint32_t i = thread / width; i < rows; i += static_cast<uint32_t>(block_threads()) / width) {
      SCANT_DETAIL_CUDA_NO_UNROLL
      for (uint32_t j = thread % width; j < count; j += width) visit(i, j);
    }
  }

  // Writes and returns the region's scale. It has a barrier.
  SCANT_DETAIL_DEVICE float finish_scale(const RegionsParams& p, uint32_t& amax) const {
    amax = amax_of_block(amax);
    const float scale = one_if_zero(scale_or_zero(amax, p.range));
    if (thread_index() == 0) store_f32(p.y.scale_at(top, column), scale);
    return scale;
  }

  int64_t top;
  int64_t column;
  int64_t left;
  uint32_t rows;
  uint32_t fragments;
  uint32_t width;
};

// Where quantizes_in_vectors(), for a row or 128 x 128 values that become 8-bit codes. The whole region is under way at
// once, in pieces of 16 bytes that cost no register.
template <int = 0>
SCANT_DETAIL_KERNEL(RegionsParams::max_threads, 2)
quantize_halves_kernel(const RegionsParams p) {
  const Region region(p);
  const DType dtype = p.x.format.element;
  const auto thread = static_cast<uint32_t>(own_thread());
  const auto threads = static_cast<uint32_t>(block_threads());
  // Items are numbered through the region, with 2^shift numbers for each row. A thread's items lie `threads` apart,
  // which is a fixed step in memory.
  const auto for_own = [&](uint32_t shift, uint32_t in_row, auto* first, int64_t row_step, const auto& visit) {
    const uint32_t mask = (1U << shift) - 1;
    const uint32_t end = (thread & mask) < in_row ? ((region.rows - 1) << shift) + in_row : 0;
    const int64_t step = (threads >> shift) * row_step + 16 * (threads & mask);
    int64_t offset = (thread >> shift) * row_step + 16 * (thread & mask);
    SCANT_DETAIL_CUDA_NO_UNROLL
    for (uint32_t item = thread; item < end; item += threads, offset += step) visit(item, first + offset);
  };
  const uint32_t shift = p.size.row == 1 ? 20 : 3;  // for fragments
  // Lanes read fragments, which are 32 bytes apart. Swapping the pieces of every other four puts them on all banks.
  uint8_t* held = shared_memory() + amax_shared_bytes;
  const auto piece_at = [&](uint32_t piece) { return held + 16 * (piece ^ (thread >> 3U & 1U)); };
  const uint8_t* x = p.x.data + region.top * p.x.row_step + 2 * region.left;
  begin_kernel();
  for_own(shift + 1, 2 * region.fragments, x, p.x.row_step,
          [&](uint32_t piece, const uint8_t* from) { copy_async_16(piece_at(piece), from, 16); });
  commit_copies();
  wait_copies<0>();
  HalvesAmax own;
  for_own(shift + 1, 2 * region.fragments, x, p.x.row_step,
          [&](uint32_t piece, const uint8_t* /*from*/) { own.add(load<Words<4>>(piece_at(piece)).at); });
  uint32_t amax = own.as_f32(dtype);
  const float scale = region.finish_scale(p, amax);
  const Divisor divisor(amax, scale);
  const uint32_t swap = 16 * (thread >> 2U & 1U);
  for_own(shift, region.fragments, p.y.data + region.top * p.y.row_step + region.left, p.y.row_step,
          [&](uint32_t fragment, uint8_t* to) {
            const auto a = load<Words<4>>(held + 32 * fragment + swap);
            const auto b = load<Words<4>>(held + 32 * fragment + (swap ^ 16U));
            Fragment<> values = widen_halves(
                dtype, Packed<2, 16>{{a.at[0], a.at[1], a.at[2], a.at[3], b.at[0], b.at[1], b.at[2], b.at[3]}});
            divisor.divide(values);
            store_code_vector(p.y.format, to, values);
          });
}

// For any x. A thread keeps its own fragments as f32, and reads those for which there is no room again.
template <bool Isolate, int = 0>
SCANT_DETAIL_KERNEL(RegionsParams::max_threads, 2)
quantize_regions_kernel(const RegionsParams p) {
  const Region region(p);
  const auto slot = [](uint32_t n, int quarter) {
    return shared_memory() + amax_shared_bytes +
           16 * ((4 * static_cast<int>(n) + quarter) * block_threads() + own_thread());
  };
  const auto read = [&](uint32_t i, uint32_t j) {
    return load_wide(p.x, region.top + i, region.left + int64_t{j} * fragment_length);
  };
  begin_kernel();
  uint32_t amax = 0;
  uint32_t n = 0;
  region.for_own(region.fragments, [&](uint32_t i, uint32_t j) {
    Fragment<> values = read(i, j);
    amax = max_u32(amax, Isolate ? isolate_non_finite(values) : amax_of(values));
    if (n == p.held) return;
    SCANT_DETAIL_CUDA_UNROLL
    for (int q = 0; q < 4; ++q)
      store(slot(n, q),
            words_of({{values.at[4 * q], values.at[4 * q + 1], values.at[4 * q + 2], values.at[4 * q + 3]}}));
    ++n;
  });
  const float scale = region.finish_scale(p, amax);
  n = 0;
  region.for_own(region.fragments, [&](uint32_t i, uint32_t j) {
    Fragment<> values;
    if (n < p.held) {
      SCANT_DETAIL_CUDA_UNROLL
      for (int q = 0; q < 4; ++q) {
        const auto words = load<Words<4>>(slot(n, q));
        SCANT_DETAIL_CUDA_UNROLL
        for (int c = 0; c < 4; ++c) values.at[4 * q + c] = as_float(words.at[c]);
      }
      ++n;
    } else {
      values = read(i, j);
      if (Isolate) isolate_non_finite(values);
    }
    Divisor(amax, scale).divide(values);
    store_codes(p.y, region.top + i, region.left + int64_t{j} * fragment_length, values);
  });
}

template <int Lazy = 0>
Status quantize_regions(const char* op, const Queue& queue, const Matrix& x, const MutMatrix& y, Coord size,
                        bool isolate = false) {
  using P = RegionsParams;
  const int64_t across = y.format.grid_cols(y.cols);
  const int64_t blocks = across * (y.format.scaling == Scaling::tensor ? 1 : ceil_div(y.rows, size.row));
  const int64_t fragments = max(ceil_div(size.col, fragment_length), 1);  // in a row
  const int64_t halves_bytes = 2 * fragment_length * fragments * size.row;
  const bool in_halves = y.format.scaling != Scaling::tensor && y.format.bits == 8 && y.cols != 0 &&
                         quantizes_in_vectors(x, y) && halves_bytes <= P::max_held_bytes;
  // Once there are blocks enough, four fragments for each thread share the cost of its indices and of the scale.
  const int64_t wanted =
      ceil_div(fragments * size.row, in_halves && blocks >= 2 * queue.gpu->card.multiprocessors ? 4 : 1);
  const int64_t threads = size.row == 1 ? round_up(ceil_div(wanted, ceil_div(wanted, P::max_threads)), 32)
                                        : max(int64_t{1} << log2_above(wanted, 9), 32);
  const int64_t width = size.row == 1 ? threads : min(int64_t{1} << log2_above(fragments, 9), threads);
  const int64_t f32_bytes = 4 * fragment_length * threads;  // a fragment of each thread
  const int64_t held =
      min(ceil_div(size.row, threads / width) * ceil_div(fragments, width), P::max_held_bytes / f32_bytes);
  const auto general = isolate ? quantize_regions_kernel<true, Lazy> : quantize_regions_kernel<false, Lazy>;
  const Grid grid{blocks, static_cast<int>(threads),
                  amax_shared_bytes + static_cast<int>(in_halves ? halves_bytes : held * f32_bytes), true};
  return launch(op, queue, in_halves ? quantize_halves_kernel<Lazy> : general, grid,
                P{x, y, largest_value(y.format.element), size, static_cast<uint32_t>(across),
                  static_cast<uint32_t>(width), static_cast<uint32_t>(held)});
}

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
