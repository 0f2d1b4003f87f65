// The inner loop of attention on Hopper's wgmma.
#pragma once

#include "scant/cuda/ops/attention/softmax.cuh"
#include "scant/cuda/ops/attention/tiles.cuh"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {
namespace sla {

// Each of a block's 1 or 2 warpgroups takes 64 rows. At 128 registers a multiprocessor holds four warpgroups, and the
// products of one run while the others take their softmax, so no warp has a role of its own.
// Two warpgroups share k and v, which halves the traffic from L2, and have room for two stages of them. One warpgroup
// has one stage, and fetches k while it multiplies v and the other way round.
template <class Pair, int D, int Warpgroups>
class WgmmaLoop {
 public:
  static constexpr int threads = 128 * Warpgroups;
  static constexpr int blocks = 4 / Warpgroups;
  static constexpr int stages = Warpgroups;

  using Half = Pair;
  using Tile = SwizzledTile<D>;
  using Copy = TileCopy<Tile, threads>;
  using Softmax = RunningSoftmax<1>;
  static constexpr int tiles = 2 * stages;

  template <class Keys>
  SCANT_DETAIL_DEVICE void sweep(const uint8_t* q, Keys& keys, float scale, Softmax& softmax) {
    // The shuffle tells nvcc that a warp's lanes agree, so that the descriptors stay in uniform registers.
    const int warpgroup = Warpgroups == 1 ? 0 : static_cast<int>(shuffle(static_cast<uint32_t>(own_thread()) / 128, 0));
    const MatrixDescriptor queries = Tile::along(q).advanced(warpgroup * Tile::bytes);
    const MatrixDescriptor k = Tile::along(shared_memory());
    const MatrixDescriptor v = Tile::down(shared_memory() + Tile::bytes);
    const auto fetch_stage = [&](int at) {
      keys.start_k(shared_memory() + at);
      if constexpr (stages == 2) keys.start_v(shared_memory() + at + Tile::bytes);
      commit_copies();
    };
    keys.advance();
    fetch_stage(0);
    int stage = 0;  // its offset
    SCANT_DETAIL_CUDA_NO_UNROLL
    for (bool more = true; more; stage ^= (stages - 1) * 2 * Tile::bytes) {
      await_tiles();  // k has come for all, and all are done with the last v
      const auto mask = keys.mask();
      Softmax::Logits s;
      start_logits(s, queries, k.advanced(stage));
      if constexpr (stages == 1) {
        keys.start_v(shared_memory() + Tile::bytes);
        commit_copies();
      }
      more = keys.advance();
      if (stages == 2 && more) fetch_stage(stage ^ 2 * Tile::bytes);
      wait_wgmma(s.at[0]);

      softmax.admit(s, mask, scale, out);
      Words<4> weights[4];
      SCANT_DETAIL_CUDA_UNROLL
      for (int step = 0; step < 4; ++step) softmax.weigh<Half>(s, step, &weights[step]);

      if constexpr (stages == 1) await_tiles();  // v has come for all, and all are done with k
      start_values<Half>(weights, v.advanced(stage));
      if (stages == 1 && more) fetch_stage(0);
      wait_wgmma(out.at[0]);
    }
  }

  SCANT_DETAIL_DEVICE void add_product(const uint8_t* q) {
    await_tiles();
    const int row = own_thread() / 32 * 16 + own_thread() % 16;
    SCANT_DETAIL_CUDA_UNROLL
    for (int tile = 0; tile < D / 64; ++tile) {
      Words<4> a[4];
      SCANT_DETAIL_CUDA_UNROLL
      for (int step = 0; step < 4; ++step)
        a[step] = load_matrices(q + Tile::at(row, 128 * tile + 32 * step + own_thread() % 32 / 16 * 16));
      start_values<Bf16Pair>(a, Tile::down(shared_memory() + tile * Tile::bytes));
      wait_wgmma(out.at[0]);
    }
  }

  WarpTile<1, D / 8> out;

 private:
  static SCANT_DETAIL_DEVICE void await_tiles() {
    wait_copies<0>();
    publish_to_wgmma();
    sync_block();
  }

  static SCANT_DETAIL_DEVICE void start_logits(Softmax::Logits& s, MatrixDescriptor q, MatrixDescriptor k) {
    constexpr bool f16 = Half::dtype == DType::f16;
    begin_wgmma();
    wgmma_shared<f16, false>(s.at[0], q, k);
    SCANT_DETAIL_CUDA_UNROLL
    for (int step = 1; step < D / 16; ++step)
      wgmma_shared<f16, true>(s.at[0], q.advanced(Tile::at(0, 32 * step)), k.advanced(Tile::at(0, 32 * step)));
    commit_wgmma();
  }

  template <class Factors>
  SCANT_DETAIL_DEVICE void start_values(Words<4> (&a)[4], MatrixDescriptor v) {
    begin_wgmma(out.at[0], a);
    SCANT_DETAIL_CUDA_UNROLL
    for (int step = 0; step < 4; ++step)
      wgmma_registers<Factors::dtype == DType::f16>(out.at[0], a[step], v.advanced(Tile::at(16 * step, 0)));
    commit_wgmma();
  }
};

}  // namespace sla
}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
