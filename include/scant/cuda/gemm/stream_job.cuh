// What a block of the streaming kernel has to do, and how it goes through its share.
#pragma once

#include "scant/cuda/gemm/epilogue.cuh"
#include "scant/cuda/gemm/rows.cuh"
#include "scant/cuda/gemm/stream_shape.hpp"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

struct StreamJob {
  Rows x;
  Epilogue epilogue;
  StreamShape shape;
  int ring_bytes;
  int x_advance;        // bytes in a round
  int whole_k_tiles;    // that lie inside K
  int whole_row_tiles;  // that a Feeder's fill() can copy
  bool in_f16;
  uint8_t* partials;
  uint32_t* arrivals;  // a counter for each block, which is 0 between kernels
};

// The rows of x and of w that a tile multiplies. The kernel finds rows only through this, so rows that are grouped by
// expert need only another way from a tile's index to it.
struct StreamTile {
  SCANT_DETAIL_DEVICE StreamTile(const StreamJob& job, int token_tile, int row_tile)
      : m(int64_t{token_tile} * job.shape.tokens),
        n(int64_t{row_tile} * job.shape.rows()),
        tokens(static_cast<int>(min(job.x.count - m, job.shape.tokens))) {}

  int64_t m;
  int64_t n;
  int tokens;
};

// Rounds that are all alike.
struct Rounds {
  int count;
  int k_tiles;  // in each
};

// A place in the block's share of slabs.
struct Cursor {
  SCANT_DETAIL_DEVICE explicit Cursor(const StreamShape& shape) {
    const uint32_t first = block_index() * static_cast<uint32_t>(shape.share);
    const auto tile = static_cast<int>(first / static_cast<uint32_t>(shape.k_tiles));
    left = min_i32(shape.slabs - static_cast<int>(first), shape.share);
    k_tile = static_cast<int>(first) - tile * shape.k_tiles;
    token_tile = static_cast<int>(static_cast<uint32_t>(tile) / static_cast<uint32_t>(shape.row_tiles));
    row_tile = tile - token_tile * shape.row_tiles;
  }

  SCANT_DETAIL_DEVICE StreamTile tile(const StreamJob& job) const { return {job, token_tile, row_tile}; }

  // The full rounds from here to k-tile `end`. If there is none, one short round, which may go past it.
  SCANT_DETAIL_DEVICE Rounds rounds(const StreamShape& shape, int end) const {
    const int full = min_i32(end - k_tile, left);
    if (full >= shape.k_warps()) return {full >> (3 - shape.row_warps_log2), shape.k_warps()};
    return {1, min_i32(min_i32(shape.k_tiles - k_tile, left), shape.k_warps())};
  }

  // Whether that ends the block's part of the tile. If so, next_tile() must follow.
  SCANT_DETAIL_DEVICE bool advance(const StreamShape& shape, int k_tiles) {
    k_tile += k_tiles;
    left -= k_tiles;
    return k_tile == shape.k_tiles || left == 0;
  }

  SCANT_DETAIL_DEVICE void next_tile(const StreamShape& shape) {
    k_tile = 0;
    if (++row_tile < shape.row_tiles) return;
    row_tile = 0;
    ++token_tile;
  }

  int left;
  int k_tile;
  int row_tile;
  int token_tile;
};

// Where a warp works in a round. Adjacent warps have different schedulers, so a short round still loads them evenly.
struct WarpPlace {
  // The shuffle tells the compiler that a branch on the warp's index does not diverge.
  SCANT_DETAIL_DEVICE explicit WarpPlace(const StreamShape& shape)
      : index(static_cast<int>(shuffle(static_cast<uint32_t>(thread_index()) >> 5U, 0))),
        row(band_rows * (index & (shape.row_warps() - 1))),
        k_tile(index >> shape.row_warps_log2) {}

  int index;
  int row;
  int k_tile;
};

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
