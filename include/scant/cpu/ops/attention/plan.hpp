// How a call of attention is cut up, and where its scratch memory lies. All that can change a result's bits follows
// from the shapes alone.
#pragma once

#include <cstdint>
#include <utility>

#include "scant/cpu/rows.hpp"
#include "scant/ops/attention/call.hpp"

namespace scant::detail {
inline namespace SCANT_DETAIL_BUILD {

// Keys between two updates of the online softmax. Their weights for a tile of queries then take 16 KiB of L1.
inline constexpr int64_t panel_keys = 64;
// Queries that one thread takes through their keys together, so that a panel comes from beyond L2 once for them all.
inline constexpr int64_t band_queries = 128;

// What a plan must know of the kernels.
struct AttentionTiling {
  int64_t lanes;
  int64_t tile_rows;
  int64_t per_word;  // values of q, k or v: 2 with bf16 products
};

// How rows of `dim` values lie in the scratch memory. Here and below, sizes and offsets count words.
struct RowLayout {
  // It has room for rows of `widest` values.
  RowLayout(int64_t values, int64_t widest, int64_t per_word)
      : dim(values), pitch(pad_to(widest, 32) + 16), key_pitch(pad_to(ceil_div(widest, per_word), 32) + 16) {}

  int64_t dim;
  int64_t pitch;      // from row to row of floats: an odd number of cache lines, to use all of L1's sets
  int64_t key_pitch;  // the same for a packed row of k
};

struct AttentionPlan : RowLayout {
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t group = 0;  // query heads for each head of k and v
  int64_t block_q = 0;
  int64_t block_k = 0;
  int64_t query_blocks = 0;
  int64_t key_blocks = 0;

  bool sparse = false;   // the call has the sparse branch
  bool linear = false;   // and the linear one
  bool dense = false;    // every query takes every key, if any, so blocks do not matter
  bool chooses = false;  // scores the blocks
  bool packs = false;    // packs k and v once. Otherwise each band gathers its keys from where they lie

  int64_t per_word = 0;
  int64_t part_keys = 0;  // keys that one thread packs and sums into a linear state
  int64_t parts = 0;
  int64_t band = 0;  // queries
  int64_t bands_per_block = 0;
  int64_t wave = 0;  // heads of k and v that are in the scratch together
  int workers = 0;

  struct {
    int64_t packed_k, packed_v, pooled, lut, states, folded, size;
  } head{};
  struct {
    int64_t k, v, queries, sums, weights, scores, size;
  } worker{};
  int64_t projection_size = 0;

  AttentionPlan(const AttentionCall& call, const AttentionTiling& tiling, int threads)
      : RowLayout(call.q.shape()[3], call.q.shape()[3], tiling.per_word),
        queries(call.q.shape()[2]),
        keys(call.k.shape()[2]),
        group(call.q.shape()[1] / call.k.shape()[1]),
        block_q(min(call.block_q, queries)),
        block_k(min(call.block_k, keys)),
        sparse(call.pass == AttentionPass::forward || call.pass == AttentionPass::sparse),
        linear(call.pass == AttentionPass::linear || call.proj_weight.present()),
        dense(call.pass == AttentionPass::linear ||
              (call.pass == AttentionPass::forward && call.kept == ceil_div(keys, block_k))),
        chooses(!dense && call.pass != AttentionPass::sparse),
        per_word(tiling.per_word),
        workers(threads) {
    if (dense) {
      block_q = queries;
      block_k = keys;
    }
    query_blocks = ceil_div(queries, block_q);
    key_blocks = ceil_div(keys, block_k);
    cut(call, tiling);
    lay_out(call, tiling);
    // Small heads go together, so that every thread has work; large ones one by one.
    constexpr int64_t words_per_worker = int64_t{1} << 18;
    wave = min(max(words_per_worker * workers / max(head.size, 1), 1), call.k.shape()[0] * call.k.shape()[1]);
  }

  int64_t state_size() const { return (dim + 1) * pitch; }
  int64_t bytes() const { return 4 * (projection_size + wave * head.size + workers * worker.size); }

 private:
  void cut(const AttentionCall& call, const AttentionTiling& tiling) {
    // At most 64 states, which together are much smaller than k.
    part_keys = pad_to(max(ceil_div(keys, 64), max(512, 8 * dim)), panel_keys);
    parts = ceil_div(keys, part_keys);
    const int64_t all_queries = call.q.size() / dim;
    band = all_queries >= 16 * band_queries ? band_queries : max(tiling.tile_rows, band_queries / 2);
    bands_per_block = ceil_div(block_q, band);
    // Packing pays if keys are used again, and in blocks that fill a panel well. A pair must not straddle two blocks.
    const int64_t uses = capped_product(group * query_blocks * bands_per_block, dense ? 1 : call.kept) / key_blocks;
    packs = sparse && uses >= 4 && block_k >= panel_keys / 2 && (dense || block_k % per_word == 0);
  }

  void lay_out(const AttentionCall& call, const AttentionTiling& tiling) {
    int64_t end = 0;
    const auto take = [&end](bool needed, int64_t words) {
      return std::exchange(end, end + (needed ? pad_to(words, cache_line / 4) : 0));
    };
    head.packed_k = take(packs, keys * key_pitch);
    head.packed_v = take(packs, ceil_div(keys, per_word) * pitch);
    head.pooled = take(chooses, key_blocks * pitch);
    head.lut = take(chooses && sparse, group * query_blocks * call.kept);
    head.states = take(linear, parts * state_size());
    head.folded = take(linear, dim * key_pitch);
    head.size = std::exchange(end, 0);

    worker.k = take(true, panel_keys * pitch);
    worker.v = take(true, panel_keys * pitch);
    worker.queries = take(true, band * pitch);
    worker.sums = take(true, band * pitch);
    worker.weights = take(sparse, panel_keys * tiling.tile_rows);
    worker.scores = take(chooses, key_blocks * tiling.lanes);
    worker.size = end;
    projection_size = (call.proj_weight.present() ? dim + 1 : 1) * pitch;
  }
};

}  // namespace SCANT_DETAIL_BUILD
}  // namespace scant::detail
