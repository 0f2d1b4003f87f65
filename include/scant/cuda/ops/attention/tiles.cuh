// Tiles of 64 rows of 16-bit values in shared memory: how they get there, and how they become features.
#pragma once

#include "scant/cuda/arch/descriptor.hpp"
#include "scant/cuda/ops/attention/heads.cuh"
#include "scant/cuda/runtime/grid.cuh"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {
namespace sla {

template <int D>
struct TilePieces {
  static constexpr int rows = 64;
  static constexpr int cols = D;
  static constexpr int pieces = D / 8;  // of 16 bytes in a row

  // Consecutive threads take a piece each. Eight lanes cover 128 bytes of one row, or where rows are shorter one piece
  // of eight rows.
  static SCANT_DETAIL_DEVICE int row_of(int thread) {
    return pieces >= 8 ? thread / pieces : thread % 8 + thread / (8 * pieces) * 8;
  }
  static SCANT_DETAIL_DEVICE int byte_of(int thread) { return (pieces >= 8 ? thread : thread / 8) % pieces * 16; }
};

// A tile for ldmatrix. In both kinds of tile, at() gives the offset of a row's byte, and rows from 64 on lie in the
// tiles that follow. Within a tile, going 8 rows down adds 8 times the pitch.
template <int D>
struct HalfTile : TilePieces<D> {
  static constexpr int pitch = 2 * D + 16;  // so that eight rows' pieces cover all banks
  static constexpr int bytes = 64 * pitch;
  static constexpr int alignment = 16;

  static SCANT_DETAIL_DEVICE int at(int row, int byte) { return row * pitch + byte; }

  // Where a lane points for ldmatrix to read 16 x 16 values: the halves of the rows first, or those of the columns.
  static SCANT_DETAIL_DEVICE int rows_first() { return at(own_thread() % 16, own_thread() % 32 / 16 * 16); }
  static SCANT_DETAIL_DEVICE int cols_first() {
    return at(own_thread() % 8 + own_thread() % 32 / 16 * 8, own_thread() % 16 / 8 * 16);
  }
};

// A tile for wgmma: a swizzled panel for each 64 columns.
template <int D>
struct SwizzledTile : TilePieces<D> {
  static_assert(D % 64 == 0);
  static constexpr int pitch = MatrixDescriptor::row_bytes;
  static constexpr int panel_bytes = 64 * pitch;
  static constexpr int bytes = D / 64 * panel_bytes;
  static constexpr int alignment = MatrixDescriptor::alignment;

  static SCANT_DETAIL_DEVICE int at(int row, int byte) {
    return (row >> 6) * bytes + (byte >> 7) * panel_bytes + (row & 63) * pitch + ((byte & 127) ^ (row & 7) << 4);
  }

  // For a product that sums along the tile's rows, as with q and k; and for one that sums down its columns, as with v.
  static SCANT_DETAIL_DEVICE MatrixDescriptor along(const uint8_t* tile) {
    return MatrixDescriptor(shared_address(tile));
  }
  static SCANT_DETAIL_DEVICE MatrixDescriptor down(const uint8_t* tile) {
    return MatrixDescriptor(shared_address(tile), D > 64 ? panel_bytes : 0);
  }
};

// One thread's share of the copies of a head's tiles. Rows past the head's end repeat its last: they are as harmless as
// the tile's own, and the copy needs no branch. All that it keeps is the same for the whole block, which costs no
// thread a register.
template <class Tile, int Threads>
class TileCopy {
 public:
  static constexpr int stride = Threads / Tile::pieces;
  static constexpr int count = Tile::rows / stride;

  SCANT_DETAIL_DEVICE TileCopy(const Heads& x, uint32_t head)
      : from_(x.at(head).data),
        step_(static_cast<uint32_t>(x.first.row_step)),
        last_(static_cast<uint32_t>(x.first.rows) - 1) {}

  // Copies `begin` to `end` of its `count`, for the tile that starts at row `first`. A thread may also stand in for the
  // one that is `shift` rows further down.
  SCANT_DETAIL_DEVICE void start(uint8_t* tile, uint32_t first, int begin = 0, int end = count, int shift = 0) const {
    const int own = Tile::row_of(own_thread()) + shift;
    const auto byte = static_cast<uint32_t>(Tile::byte_of(own_thread()));
    const uint8_t* from = from_ + uint64_t{first} * step_;
    const uint32_t last = min_u32(last_ - first, Tile::rows - 1) * step_ + byte;
    uint32_t offset = static_cast<uint32_t>(own + begin * stride) * step_ + byte;
    SCANT_DETAIL_CUDA_UNROLL
    for (int i = begin; i < end; ++i) {
      offset = min_u32(offset, last);
      copy_async_16(tile + Tile::at(own, static_cast<int>(byte)) + i * stride * Tile::pitch, from + offset, 16);
      offset += stride * step_;
    }
  }

 private:
  const uint8_t* from_;
  uint32_t step_;
  uint32_t last_;
};

struct AlignParams {
  Heads from;
  MutHeads to;
  GridMapping mapping;  // of one head, in pieces of 8 values
};

// Copies a tensor that TileCopy cannot read where it lies.
template <int = 0>
SCANT_DETAIL_KERNEL(GridMapping::threads, 4)
align_kernel(const AlignParams p) {
  begin_step();
  Digits place{block_index()};
  const Coord coord = p.mapping.coord(place.take(p.mapping.tiles));
  if (coord.row >= p.from.first.rows) return;
  Packed<2, 8> piece;
  piece.read(p.from.at(place.rest).at(coord.row, 8 * coord.col), p.from.first.col_step, 8);
  piece.write_vectors(p.to.at(place.rest).at(coord.row, 8 * coord.col));
}

// Makes x refer to the copy, if there is room for one. Its head size is a power of two.
template <int = 0>
Status align(const Queue& queue, Heads& x, const MutHeads& room) {
  if (!room.present()) return {};
  const AlignParams p{x, room, GridMapping(x.first.rows, x.first.cols / 8)};
  x = read_only(room);
  return launch_step(queue, align_kernel<>, {x.count * p.mapping.tiles, GridMapping::threads}, p);
}

// A lane's 16 values of one row of a tile, in f32.
template <class Tile>
struct TileRow : Fragment<16> {
  static constexpr int count = 16;
  static constexpr int lanes = Tile::cols / count;
  static constexpr int in_warp = 32 / lanes;

  // The lane's row in an iteration. Where a warp takes only four, it takes every other one, to avoid bank conflicts.
  static SCANT_DETAIL_DEVICE int row(int iteration) {
    const int own = own_thread() % in_warp;
    return in_warp == 4 ? iteration / 2 * 8 + 2 * own + iteration % 2 : iteration * in_warp + own;
  }
  static SCANT_DETAIL_DEVICE int channel(int i) { return (own_thread() % 32 / in_warp + i / 8 * lanes) * 8 + i % 8; }

  SCANT_DETAIL_DEVICE TileRow(const uint8_t* tile, int r, DType dtype) {
    Packed<2, count> raw;
    SCANT_DETAIL_CUDA_UNROLL
    for (int i = 0; i < count; i += 8) {
      const auto piece = load<Words<4>>(tile + Tile::at(r, 2 * channel(i)));
      SCANT_DETAIL_CUDA_UNROLL
      for (int j = 0; j < 4; ++j) raw.at[i / 2 + j] = piece.at[j];
    }
    Fragment::operator=(widen_halves(dtype, raw));
  }

  // The sum of the whole row, in each of its lanes.
  SCANT_DETAIL_DEVICE float sum() const {
    float sums[4] = {at[0], at[1], at[2], at[3]};
    SCANT_DETAIL_CUDA_UNROLL
    for (int i = 4; i < count; ++i) sums[i % 4] += at[i];
    return sum_over_lanes<in_warp, 32>((sums[0] + sums[1]) + (sums[2] + sums[3]));
  }

  // Applies the feature map, but for a division by the number that it returns.
  SCANT_DETAIL_DEVICE float map(FeatureMap feature_map) {
    if (feature_map == FeatureMap::softmax) {
      float tops[2] = {at[0], at[1]};
      SCANT_DETAIL_CUDA_UNROLL
      for (int i = 2; i < count; ++i) tops[i % 2] = max_of(tops[i % 2], at[i]);
      const float top = max_over_lanes<in_warp, 32>(max_of(tops[0], tops[1]));
      SCANT_DETAIL_CUDA_UNROLL
      for (float& x : at) x = exp_approx(x - top);
      return sum();
    }
    SCANT_DETAIL_CUDA_UNROLL
    for (float& x : at) x = feature_map == FeatureMap::elu ? elu_feature(x) : relu_feature(x);
    return 1;
  }

  SCANT_DETAIL_DEVICE void store_bf16(uint8_t* tile, int r, float factor) const {
    SCANT_DETAIL_CUDA_UNROLL
    for (int i = 0; i < count; i += 8) {
      Words<4> piece;
      SCANT_DETAIL_CUDA_UNROLL
      for (int j = 0; j < 4; ++j) piece.at[j] = pack_bf16(at[i + 2 * j] * factor, at[i + 2 * j + 1] * factor);
      store(tile + Tile::at(r, 2 * channel(i)), piece);
    }
  }
};

}  // namespace sla
}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
