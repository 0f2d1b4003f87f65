// The inner loop of attention on mma.sync, in the manner of FlashAttention-2.
#pragma once

#include "scant/cuda/ops/attention/softmax.cuh"
#include "scant/cuda/ops/attention/tiles.cuh"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {
namespace sla {

// Each of a block's 2 or 4 warps takes 32 rows: a fragment of k or v then serves four mma, which keeps shared memory
// from being the limit. At D = 128 the output takes 128 registers and the logits 64, so q stays in shared memory. k and
// v have a tile each, and one is fetched while the other is multiplied. For decoding, a block is one warp of M = 1,
// with 16 rows.
template <class Pair, int D, int M = 2>
class MmaLoop {
 public:
  using Half = Pair;
  using Tile = HalfTile<D>;
  using Copy = TileCopy<Tile, M == 2 ? 128 : 32>;
  using Softmax = RunningSoftmax<M>;
  static constexpr int tiles = 2;

  template <class Keys>
  SCANT_DETAIL_DEVICE void sweep(const uint8_t* q, Keys& keys, float scale, Softmax& softmax) {
    uint8_t* k_tile = shared_memory();
    uint8_t* v_tile = k_tile + Tile::bytes;
    // In a block of two warps, each also makes the copies of a missing one.
    const bool stands_in = Keys::may_stand_in && block_threads() == 64;
    keys.advance();
    keys.start_k(k_tile);
    if (stands_in) keys.start_k(k_tile, 0, Copy::count, Copy::stride / 2);
    if constexpr (Keys::has_loads) keys.load_k(k_tile);
    commit_copies();
    constexpr int half = Copy::count / 2;
    SCANT_DETAIL_CUDA_NO_UNROLL
    for (bool more = true; more;) {
      wait_copies<0>();
      sync_block();  // k has come for all, and all are done with v
      const auto mask = keys.mask();
      if (stands_in) keys.start_v(v_tile, 0, Copy::count, Copy::stride / 2);
      if constexpr (Keys::has_loads) keys.load_v(v_tile);  // while the logits leave it the registers
      typename Softmax::Logits s;
      SCANT_DETAIL_CUDA_UNROLL
      for (int step = 0; step < D / 16; ++step) {
        Words<4> a[M];
        load_queries(q, step, a);
        SCANT_DETAIL_CUDA_UNROLL
        for (int n = 0; n < 4; ++n) {
          s.template add<Half>(n, a, load_matrices(k_tile + 16 * n * Tile::pitch + Tile::cols_first() + 32 * step));
        }
        if (step == 0) keys.start_v(v_tile, 0, half);
        if (step == D / 128) keys.start_v(v_tile, half, Copy::count);
      }
      commit_copies();
      more = keys.advance();
      softmax.admit(s, mask, scale, out);

      wait_copies<0>();
      sync_block();  // v has come for all, and all are done with k
      if (stands_in) keys.start_k(k_tile, 0, Copy::count, Copy::stride / 2);
      SCANT_DETAIL_CUDA_UNROLL
      for (int step = 0; step < 4; ++step) {
        Words<4> a[M];
        softmax.template weigh<Half>(s, step, a);
        add_values<Half>(v_tile, step, a);
        if (step == 0) keys.start_k(k_tile, 0, half);
        if (step == 1) keys.start_k(k_tile, half, Copy::count);
      }
      if constexpr (Keys::has_loads) keys.load_k(k_tile);
      commit_copies();
    }
  }

  SCANT_DETAIL_DEVICE void add_product(const uint8_t* q) {
    wait_copies<0>();
    sync_block();
    SCANT_DETAIL_CUDA_NO_UNROLL
    for (int step = 0; step < D / 16; ++step) {
      Words<4> a[M];
      load_queries(q, step, a);
      add_values<Bf16Pair>(shared_memory(), step, a);
    }
  }

  WarpTile<M, D / 8> out;

 private:
  static SCANT_DETAIL_DEVICE void load_queries(const uint8_t* q, int step, Words<4> (&a)[M]) {
    SCANT_DETAIL_CUDA_UNROLL
    for (int m = 0; m < M; ++m)
      a[m] = load_matrices(q + (own_thread() / 32 * 16 * M + 16 * m) * Tile::pitch + Tile::rows_first() + 32 * step);
  }

  template <class Factors>
  SCANT_DETAIL_DEVICE void add_values(const uint8_t* tile, int step, const Words<4> (&a)[M]) {
    SCANT_DETAIL_CUDA_UNROLL
    for (int n = 0; n < D / 16; ++n) {
      out.template add<Factors>(n, a,
                                load_matrices_transposed(tile + 16 * step * Tile::pitch + Tile::rows_first() + 32 * n));
    }
  }
};

}  // namespace sla
}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
