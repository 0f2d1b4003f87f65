// One read of k and v on the tensor cores, which gives the means of k's blocks and the parts of the linear state.
#pragma once

#include "scant/cuda/formats/halves.cuh"
#include "scant/cuda/ops/attention/linear.cuh"
#include "scant/cuda/ops/attention/tiles.cuh"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {
namespace sla {

// A block takes one split of keys, and each warp 16 of k's channels. A sum over keys is a product with ones, so z is
// made of the same rounded features as S. Features span f32's range, so they are bf16, and an f16 v becomes that too.
template <int D>
class KeySummary {
 public:
  using Tile = HalfTile<D>;
  static constexpr int threads = 2 * D;
  // Two stages of k and v, and the features.
  static constexpr int shared_bytes = 5 * Tile::bytes;

  SCANT_DETAIL_DEVICE void pool(const uint8_t* k, int keys, DType dtype) {
    const uint32_t one = dtype == DType::bf16 ? Bf16Pair::two_to(0) : F16Pair::two_to(0);
    const auto ones = [&](int key) { return key + 1 < keys ? one : (key < keys ? one & 0xFFFFU : 0); };
    SCANT_DETAIL_CUDA_UNROLL
    for (int s = 0; s < Tile::rows; s += 16) {
      const Words<4> a = own_channels(k, s);
      if (dtype == DType::bf16) {
        mma_bf16(pooled_, a, ones(s + 2 * t()), ones(s + 2 * t() + 8));
      } else {
        mma_f16(pooled_, a, ones(s + 2 * t()), ones(s + 2 * t() + 8));
      }
    }
  }

  SCANT_DETAIL_DEVICE void write_mean(uint8_t* row, int keys) {
    if (t() < 2)
      store(row + 4 * (channel() + 8 * t()), div_rn(t() == 0 ? pooled_[0] : pooled_[2], static_cast<float>(keys)));
    SCANT_DETAIL_CUDA_UNROLL
    for (float& sum : pooled_) sum = 0;
  }

  SCANT_DETAIL_DEVICE void add(const uint8_t* k, uint8_t* v, int keys, DType dtype, FeatureMap map) {
    using Row = TileRow<Tile>;
    uint8_t* features = shared_memory() + 4 * Tile::bytes;
    SCANT_DETAIL_CUDA_NO_UNROLL
    for (int iteration = 0; iteration < 2; ++iteration) {
      const int r = Row::row(own_thread() / 32 * 2 + iteration);
      Row row(k, r, dtype);
      const float divisor = row.map(map);
      row.store_bf16(features, r, r < keys ? 1 / divisor : 0);
      if (dtype == DType::f16) Row(v, r, DType::f16).store_bf16(v, r, 1);
    }
    sync_block();
    SCANT_DETAIL_CUDA_NO_UNROLL
    for (int s = 0; s < Tile::rows; s += 16) {
      const Words<4> a = own_channels(features, s);
      mma_bf16(z_, a, Bf16Pair::two_to(0), Bf16Pair::two_to(0));
      SCANT_DETAIL_CUDA_UNROLL
      for (int n = 0; n < D / 16; ++n) {
        const Words<4> b = load_matrices_transposed(v + s * Tile::pitch + Tile::rows_first() + 32 * n);
        mma_bf16(s_[2 * n], a, b.at[0], b.at[1]);
        mma_bf16(s_[2 * n + 1], a, b.at[2], b.at[3]);
      }
    }
  }

  SCANT_DETAIL_DEVICE void write_state(uint8_t* s, uint8_t* z) const {
    if (t() < 2) store(z + 4 * (channel() + 8 * t()), t() == 0 ? z_[0] : z_[2]);
    SCANT_DETAIL_CUDA_UNROLL
    for (int n = 0; n < D / 8; ++n) {
      SCANT_DETAIL_CUDA_UNROLL
      for (int half = 0; half < 2; ++half) {
        store(s + 4 * ((channel() + 8 * half) * D + 8 * n + 2 * t()),
              Words<2>{{as_bits(s_[n][2 * half]), as_bits(s_[n][2 * half + 1])}});
      }
    }
  }

 private:
  static SCANT_DETAIL_DEVICE int t() { return own_thread() % 4; }
  // Of this lane's first row of sums.
  static SCANT_DETAIL_DEVICE int channel() { return own_thread() / 32 * 16 + own_thread() % 32 / 4; }

  // The warp's channels by 16 keys, as a first factor.
  static SCANT_DETAIL_DEVICE Words<4> own_channels(const uint8_t* tile, int key) {
    return load_matrices_transposed(tile + key * Tile::pitch + Tile::cols_first() + own_thread() / 32 * 32);
  }

  float pooled_[4] = {};
  float z_[4] = {};
  float s_[D / 8][4] = {};
};

template <int D>
SCANT_DETAIL_KERNEL(KeySummary<D>::threads, 2)
summary_kernel(const StateParams p) {
  using Summary = KeySummary<D>;
  using Tile = HalfTile<D>;
  begin_step();
  Digits place{block_index()};
  const int64_t split = place.take(p.splits.count);
  const uint32_t head = place.rest;
  const DType dtype = p.k.first.format.element;
  const TileCopy<Tile, Summary::threads> k(p.k, head);
  const TileCopy<Tile, Summary::threads> v(p.v, head);
  const auto stage = [](uint32_t key) { return shared_memory() + ((key & Tile::rows) != 0 ? 2 * Tile::bytes : 0); };
  const auto fetch = [&](uint32_t key) {
    k.start(stage(key), key);
    if (p.partial_s.present()) v.start(stage(key) + Tile::bytes, key);
    commit_copies();
  };

  auto key = static_cast<uint32_t>(split * p.splits.size);
  const auto end = key + static_cast<uint32_t>(p.splits.rows_in(split));
  const auto in_block = static_cast<uint32_t>(p.blocks.size) - 1;  // a mask
  Summary summary;
  fetch(key);
  SCANT_DETAIL_CUDA_NO_UNROLL
  for (; key < end; key += Tile::rows) {
    wait_copies<0>();
    sync_block();  // this stage has come for all, and all are done with the other
    const uint32_t next = key + Tile::rows;
    if (next < end) fetch(next);
    const auto keys = static_cast<int>(min_u32(next, end) - key);
    if (p.means.present()) {
      summary.pool(stage(key), keys, dtype);
      if (next >= end || (next & in_block) == 0) {
        summary.write_mean(p.means.at(head).at(key >> count_bits(in_block), 0),
                           static_cast<int>(key & in_block) + keys);
      }
    }
    if (p.partial_s.present()) summary.add(stage(key), stage(key) + Tile::bytes, keys, dtype, p.feature_map);
  }
  if (p.partial_s.present())
    summary.write_state(p.partial_s.at(block_index()).data, p.partial_z.at(block_index()).data);
}

template <int D>
Status summarize_keys(const Queue& queue, const AttentionCall& call, const AttentionSteps& s) {
  return launch_step(queue, summary_kernel<D>,
                     {s.k.count * s.splits.count, KeySummary<D>::threads, KeySummary<D>::shared_bytes},
                     StateParams{s.k, s.v, s.partial_s, s.partial_z, s.k_means, s.keys, s.splits, call.feature_map});
}

}  // namespace sla
}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
