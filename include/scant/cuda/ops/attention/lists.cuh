// Makes the lists of key blocks: from the scores, or from a caller's lut.
#pragma once

#include "scant/cuda/ops/attention/job.cuh"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {
namespace sla {

struct TopParams {
  MutHeads scores;
  BlockLists lists;  // may have no data, but always has the count
  MutHeads chosen;
  MutHeads sparse_map;
  int64_t tiles;  // of query blocks, one for each warp
};

inline constexpr int top_warps = 4;

// An integer that is ordered as score j is, with +0 and -0 alike.
SCANT_DETAIL_DEVICE uint32_t rank_of(const uint8_t* scores, uint32_t j) {
  const uint32_t bits = as_bits(add_rn(load<float>(scores + 4 * int64_t{j}), 0.0F));
  return bits ^ ((0 - (bits >> 31U)) | f32_sign);
}

SCANT_DETAIL_DEVICE uint32_t count_from(const uint8_t* scores, uint32_t blocks, uint32_t min_rank) {
  uint32_t count = 0;
  for (auto j = static_cast<uint32_t>(own_thread() % 32); j < blocks; j += 32) {
    count += rank_of(scores, j) >= min_rank ? 1U : 0U;
  }
  SCANT_DETAIL_CUDA_UNROLL
  for (int mask = 1; mask < 32; mask *= 2) count += shuffle_xor(count, mask);
  return count;
}

SCANT_DETAIL_DEVICE bool all_finite(const uint8_t* scores, uint32_t blocks) {
  uint32_t largest = 0;
  for (auto j = static_cast<uint32_t>(own_thread() % 32); j < blocks; j += 32)
    largest = max_u32(largest, magnitude_bits(load<float>(scores + 4 * int64_t{j})));
  return ballot(largest >= f32_infinity) == 0;
}

// A warp finds its row's cut one bit at a time, which needs no memory however long the row is.
template <int = 0>
SCANT_DETAIL_KERNEL(32 * top_warps, 8)
top_kernel(const TopParams p) {
  begin_step();
  Digits place{block_index()};
  const int64_t row = int64_t{place.take(p.tiles)} * top_warps + own_thread() / 32;
  const uint32_t head = place.rest;
  if (row >= p.scores.first.rows) return;
  const uint8_t* scores = p.scores.at(head).at(row, 0);
  const auto blocks = static_cast<uint32_t>(p.scores.first.cols);
  const auto kept = static_cast<uint32_t>(p.lists.kept);
  const bool undecided = kept < blocks && !all_finite(scores, blocks);

  uint32_t cut = 0;
  uint32_t from_cut = blocks;
  uint32_t above = 0;
  for (uint32_t bit = f32_sign; bit != 0 && from_cut != kept; bit >>= 1U) {
    const uint32_t count = count_from(scores, blocks, cut | bit);
    if (count < kept) {
      above = count;
    } else {
      cut |= bit;
      from_cut = count;
    }
  }

  // After the last bit, `above` counts the ranks past the cut. If the search ended early, all at the cut are in.
  const uint32_t room_for_ties = from_cut == kept ? kept : kept - above;
  const auto lane = static_cast<uint32_t>(own_thread() % 32);
  const auto before_lane = [&](uint32_t votes) {
    return static_cast<uint32_t>(count_bits(votes & ((1U << lane) - 1)));
  };
  uint32_t ties = 0;
  uint32_t taken = 0;
  for (uint32_t first = 0; first < blocks; first += 32) {
    const uint32_t j = first + lane;
    const uint32_t rank = j < blocks ? rank_of(scores, j) : 0;
    const bool is_tie = j < blocks && rank == cut;
    const uint32_t tie_votes = ballot(is_tie);
    const bool is_in = rank > cut || (is_tie && ties + before_lane(tie_votes) < room_for_ties);
    const uint32_t votes = ballot(is_in);
    const uint32_t n = taken + before_lane(votes);
    if (is_in && p.lists.data != nullptr)
      store(p.lists.row(head * p.scores.first.rows + row) + n,
            undecided && n == 0 ? static_cast<uint32_t>(BlockLists::bad) : j);
    if (is_in && p.chosen.present()) store_f32(p.chosen.at(head).at(row, n), as_float(j));
    if (j < blocks && p.sparse_map.present()) store(p.sparse_map.at(head).at(row, j), static_cast<uint8_t>(is_in));
    ties += static_cast<uint32_t>(count_bits(tie_votes));
    taken += static_cast<uint32_t>(count_bits(votes));
  }
}

template <int = 0>
Status keep_best(const Queue& queue, const AttentionCall& call, const AttentionSteps& s) {
  const TopParams p{s.scores,
                    {s.lists.data, static_cast<int32_t>(call.kept)},
                    heads_of(call.chosen),
                    heads_of(call.sparse_map),
                    ceil_div(s.queries.count, top_warps)};
  return launch_step(queue, top_kernel<>, {s.q.count * p.tiles, 32 * top_warps}, p);
}

struct LutParams {
  Heads lut;
  MutHeads claims;  // a word for each key block, with anything in it
  BlockLists lists;
  uint64_t* error_word;
};

inline constexpr int lut_threads = 64;

// A block copies one row. Each entry writes its position under its key block, and of two that name the same block only
// one finds its own there afterwards.
template <int = 0>
SCANT_DETAIL_KERNEL(lut_threads, 8)
lut_kernel(const LutParams p) {
  begin_step();
  Digits place{block_index()};
  const int64_t row = place.take(p.lut.first.rows);
  const Matrix lut = p.lut.at(place.rest);
  const MutMatrix claims = p.claims.at(place.rest);
  int32_t* list = p.lists.row(block_index());
  for (int64_t n = own_thread(); n < lut.cols; n += lut_threads) {
    const uint32_t block = as_bits(load_f32(lut.at(row, n)));
    store(list + n, block);
    if (block < claims.cols) store(claims.at(row, block), static_cast<uint32_t>(n));
  }
  sync_block();
  bool bad = false;
  for (int64_t n = own_thread(); n < lut.cols; n += lut_threads) {
    const auto block = load<uint32_t>(list + n);
    if (block == ~0U || (block < claims.cols && load<uint32_t>(claims.at(row, block)) == n)) continue;
    report_fault(p.error_word, block < claims.cols ? Fault::lut_twice : Fault::lut_range, block);
    bad = true;
  }
  sync_block();
  // The empty places go to the end, 64 entries at a time.
  uint32_t kept = 0;
  for (int64_t n = own_thread(); n - own_thread() < lut.cols; n += lut_threads) {
    const uint32_t block = n < lut.cols ? load<uint32_t>(list + n) : ~0U;
    const uint32_t votes = ballot(block != ~0U);
    if (own_thread() % 32 == 0) store(shared_memory() + own_thread() / 8, count_bits(votes));
    if (n < lut.cols) store(list + n, ~0U);
    sync_block();
    const auto counts = load<Words<2>>(shared_memory());
    const uint32_t before = kept + (own_thread() < 32 ? 0 : counts.at[0]);
    if (block != ~0U) store(list + before + count_bits(votes & ~(~0U << own_thread() % 32)), block);
    kept += counts.at[0] + counts.at[1];
    sync_block();
  }
  if (bad) store(list, BlockLists::bad);
}

template <int = 0>
Status take_lut(const Queue& queue, const AttentionCall& call, const AttentionSteps& s) {
  return launch_step(queue, lut_kernel<>, {s.q.count * s.queries.count, lut_threads, 8},
                     LutParams{heads_of(call.lut), s.scores, s.lists, queue.error_word});
}

}  // namespace sla
}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
