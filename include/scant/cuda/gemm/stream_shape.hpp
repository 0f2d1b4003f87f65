// How the streaming kernel divides a product among blocks and warps. Pure functions of sizes.
//
// A tile is up to 64 rows of x by `row_warps` bands of w, and a slab is one k-tile of a tile. The slabs of all tiles
// make one list, of which each block takes an equal share. In a round, each of a block's warps takes one record.
#pragma once

#include "scant/core/math.hpp"
#include "scant/cuda/formats/record_sizes.hpp"
#include "scant/cuda/runtime/state.hpp"

namespace scant::detail::gpu {

// Two warps for each scheduler.
inline constexpr int stream_warps = 8;
inline constexpr int max_stream_tokens = 64;

// The kernel for one group copies 32 k-tiles of rows of x in a round. With many rows, x would crowd the weights out of
// the ring.
SCANT_DETAIL_SHARED constexpr int max_k_warps(int groups, int tokens) {
  return (groups == 1 && tokens > 4) || groups > 2 ? stream_warps / 2 : stream_warps;
}

// An H200 needs about 64 KiB under way on each multiprocessor to reach its bandwidth. One stage is being read.
SCANT_DETAIL_SHARED constexpr int max_stages(int bits) {
  return static_cast<int>(max(ceil_div(64 * 1024, stream_warps * bits * vector_bytes) + 1, 4));
}

// A warp's sums for one row of x, as they pass through a stage. The padding spreads them over the banks.
inline constexpr int warp_sums_bytes = 4 * band_rows + 16;

// What a shape depends on in a weight's format.
struct StreamFormat {
  // The groups of 8 rows of x in the smallest kernel that takes m rows, or 0 if none does. That with 8 takes any
  // number.
  int groups_for(int64_t m) const {
    for (int each = 1; each <= 8; each *= 2) {
      if ((groups & each) != 0 && (m <= 8 * each || each == 8)) return each;
    }
    return 0;
  }

  int bits = 0;
  int record_bytes = 0;  // in shared memory
  int run = 0;           // a lane's adjacent inputs
  int groups = 0;        // the set of its kernels
};

struct StreamShape {
  SCANT_DETAIL_SHARED int row_warps() const { return 1 << row_warps_log2; }
  SCANT_DETAIL_SHARED int k_warps() const { return stream_warps >> row_warps_log2; }
  SCANT_DETAIL_SHARED int rows() const { return band_rows << row_warps_log2; }

  int blocks() const { return static_cast<int>(ceil_div(slabs, share)); }
  SCANT_DETAIL_SHARED bool splits() const { return share % k_tiles != 0; }
  int64_t part_bytes() const { return int64_t{4} * tokens * rows(); }
  // A block leaves parts of at most two tiles to others.
  int64_t partial_bytes() const { return splits() ? 2 * blocks() * part_bytes() : 0; }

  int row_warps_log2 = 0;
  int tokens = 0;  // rows of x in a tile
  int groups = 0;
  int row_tiles = 0;
  int k_tiles = 0;
  int slabs = 0;
  int share = 0;  // of slabs, for each block but the last
  int stages = 0;
  // A stage has the warps' records, and then the rows of x.
  int record_pitch = 0;
  int x_pitch = 0;
  int stage_bytes = 0;
};

// A shape's time in clocks, from the rates of an H200. No card has checked it yet.
inline int64_t stream_cost(const StreamShape& s, const StreamFormat& format) {
  const int64_t records = int64_t{s.share} * s.row_warps();
  const bool shares_align = !s.splits() || s.k_tiles % s.share == 0;
  const int64_t tiles = ceil_div(s.share, s.k_tiles) + (shares_align ? 0 : 1);
  const int64_t rounds = tiles * ceil_div(s.share, tiles * s.k_warps());
  const int64_t bounds[] = {
      records * format.record_bytes / 16,  // device memory
      (records * format.record_bytes +
       int64_t{s.share} * (s.groups == 8 ? 2 * min(s.tokens, 32) : s.tokens) * 2 * k_tile_cols) /
          32,                                           // L2
      ceil_div(records, 4) * max(300, 110 * s.groups),  // a scheduler
      rounds * 1200 / (s.stages - 1),                   // latency
  };
  int64_t longest = 0;
  int64_t total = 0;
  for (const int64_t bound : bounds) {
    longest = max(longest, bound);
    total += bound;
  }
  const int64_t parts = ceil_div(s.k_tiles, s.share) + (shares_align ? 0 : 1);
  const int64_t fix_up = s.splits() ? 600 + (parts + 2) * s.part_bytes() / 32 : 0;
  const int64_t shallow = s.stages < max_stages(format.bits) && s.tokens <= 16 ? longest / 8 : 0;
  return longest + total / 16 + shallow + tiles * (100 + 4 * s.tokens) + fix_up;
}

// Picks the kernel for tiles of up to `tokens` rows of x, and sizes its ring. False if none fits the card.
inline bool fit_ring(StreamShape& s, const StreamFormat& format, int64_t tokens, const Card& card) {
  s.tokens = static_cast<int>(min(tokens, max_stream_tokens));
  s.groups = format.groups_for(tokens);
  if (s.k_warps() > max_k_warps(s.groups, s.tokens)) s.groups = format.groups_for(max(tokens, 16));
  s.record_pitch = static_cast<int>(round_up(format.record_bytes, 128));
  // The padding puts the two rows of x that a quarter of a warp reads on different banks.
  s.x_pitch = 2 * k_tile_cols * s.k_warps() + (format.run == 8 ? 64 : 16);
  const int x_rows = s.groups == 8 ? max_stream_tokens : s.tokens;
  s.stage_bytes = static_cast<int>(
      round_up(max(stream_warps * s.record_pitch + x_rows * s.x_pitch, 8 * stream_warps * warp_sums_bytes), 128));
  s.stages = static_cast<int>(min(card.shared_bytes / s.stage_bytes, max_stages(format.bits)));
  return s.k_warps() <= max_k_warps(s.groups, s.tokens) && s.stages >= 2;
}

// Calls visit(shape) for each one that is worth a look. There is none if no kernel takes m rows, or if the slabs are
// too many to count. A product by ids has `segments` such groups of m rows.
template <class Visit>
void for_each_stream_shape(const StreamFormat& format, int64_t m, int64_t n, int64_t k, const Card& card,
                           const Visit& visit, int64_t segments = 1) {
  StreamShape s;
  s.k_tiles = static_cast<int>(ceil_div(k, k_tile_cols));
  for (; format.groups_for(m) != 0 && s.k_warps() != 0; ++s.row_warps_log2) {
    // A card with 99 KiB has room for 64 rows of x only in its tallest tiles, if at all. It then takes them in parts.
    bool fits = fit_ring(s, format, m, card);
    for (int64_t tokens = 32; !fits && s.row_warps() >= 4 && tokens >= 16; tokens /= 2)
      fits = fit_ring(s, format, min(m, tokens), card);
    if (!fits) continue;
    const int64_t tiles = segments * ceil_div(m, s.tokens) * ceil_div(n, s.rows());
    if (tiles > INT32_MAX / 2 / s.k_tiles) continue;
    s.row_tiles = static_cast<int>(ceil_div(n, s.rows()));
    s.slabs = static_cast<int>(tiles * s.k_tiles);
    const auto with_share = [&](int64_t share) {
      s.share = static_cast<int>(share);
      visit(s);
    };
    const int64_t whole = ceil_div(tiles, card.multiprocessors) * s.k_tiles;
    const int64_t even = ceil_div(s.slabs, card.multiprocessors);
    with_share(whole);
    if (even == whole || tiles >= 16 * int64_t{card.multiprocessors}) continue;
    with_share(even);
    for (int64_t parts = 2; parts <= 16 && s.k_tiles / parts > even; ++parts) {
      if (s.k_tiles % parts == 0) with_share(s.k_tiles / parts);
    }
  }
}

// The cheapest shape. It has no stages if there is none.
inline StreamShape stream_shape(const StreamFormat& format, int64_t m, int64_t n, int64_t k, const Card& card,
                                int64_t segments = 1) {
  StreamShape best;
  int64_t best_cost = INT64_MAX;
  for_each_stream_shape(
      format, m, n, k, card,
      [&](const StreamShape& shape) {
        const int64_t cost = stream_cost(shape, format);
        if (cost >= best_cost) return;
        best = shape;
        best_cost = cost;
      },
      segments);
  return best;
}

}  // namespace scant::detail::gpu
