// What a block of the streaming kernel has to do, and how it goes through its share.
#pragma once

#include "scant/cuda/gemm/epilogue.cuh"
#include "scant/cuda/gemm/routes.cuh"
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
  RoutedRows routed;
  bool outer_is_global;  // which of an expert's pointers is that of epilogue.w

  // Only the device knows how many segments the sort has made, so it also works out the shares.
  SCANT_DETAIL_DEVICE int slabs() const {
    return routed.list != nullptr ? routed.segments() * shape.row_tiles * shape.k_tiles : shape.slabs;
  }
  SCANT_DETAIL_DEVICE uint32_t share() const {
    if (routed.list == nullptr) return static_cast<uint32_t>(shape.share);
    const uint32_t unit = shape.splits() ? 1 : static_cast<uint32_t>(shape.k_tiles);
    return max_u32((static_cast<uint32_t>(slabs()) / unit + grid_blocks() - 1) / grid_blocks(), 1) * unit;
  }
};

// The rows of x and of w that a tile multiplies. With routes, m is a place of the sorted order.
struct StreamTile {
  SCANT_DETAIL_DEVICE StreamTile(const StreamJob& job, int token_tile, int row_tile)
      : m(int64_t{token_tile} * job.shape.tokens),
        n(int64_t{row_tile} * job.shape.rows()),
        tokens(static_cast<int>(min(job.x.count - m, job.shape.tokens))) {
    if (!job.routed.is_routed()) return;
    const Segment segment = job.routed.at(token_tile);
    m = segment.first;
    tokens = segment.rows;
    expert = job.routed.table + segment.id;
  }

  int64_t m;
  int64_t n;
  int tokens;
  const ExpertMatrix* expert = nullptr;
};

// Rounds that are all alike.
struct Rounds {
  int count;
  int k_tiles;  // in each
};

// A place in the block's share of slabs.
struct Cursor {
  SCANT_DETAIL_DEVICE Cursor(const StreamShape& shape, int slabs, uint32_t share) {
    const uint32_t first = block_index() * share;
    const auto tile = static_cast<int>(first / static_cast<uint32_t>(shape.k_tiles));
    left = min_i32(slabs - static_cast<int>(first), static_cast<int>(share));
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
