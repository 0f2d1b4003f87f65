// Attention over a KV cache: what a block has to do, which it works out from the batch's tensors, and where its results
// go. The host sees none of their values, so a grid is an upper bound, and spare blocks end at once.
//
// A head's rows count through its queries and then through its group. A sequence is short if a head has at most
// `short_rows` of them. Its keys are then split over blocks, at places that depend only on itself, and merged later.
#pragma once

#include "scant/cuda/ops/attention/job.cuh"
#include "scant/ops/attention/kv_problem.hpp"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {
namespace sla {

inline constexpr int min_part_keys = 128;

struct KvParams {
  KvProblem p;
  float scale;     // from q . k to the base-2 logarithm of a weight
  float soft_cap;  // likewise
  int height;      // rows in a block
  int short_rows;
  int max_parts;  // times a short sequence's queries
  // A launch for short sequences takes those from `first_sequence` on, with a grid of this many parts for each.
  bool takes_short;
  int first_sequence;
  int grid_parts;
  // [sequence of the launch][part * queries + query][head], in f32. A row's lse follows its values.
  MutHeadRows partials;
  uint64_t* error_word;
};

SCANT_DETAIL_DEVICE int32_t load_entry(const HeadRows& list, int64_t i, int64_t absent) {
  return static_cast<int32_t>(list.data != nullptr ? load_word(list.at(0, 0, i)) : static_cast<uint32_t>(absent));
}

// One with bad offsets has no queries, and one with a bad length -1 keys.
SCANT_DETAIL_DEVICE KvSequence load_sequence(const KvParams& params, int64_t b) {
  const KvProblem& p = params.p;
  const int64_t first = load_entry(p.offsets, b, 0);
  const int64_t end = load_entry(p.offsets, b + 1, p.tokens);
  const int64_t keys = load_entry(p.lengths, b, p.page_size);
  if (first < 0 || end < first || end > p.tokens || (b == 0 && first != 0) ||
      (b == p.sequences - 1 && end != p.tokens)) {
    report_fault(params.error_word, Fault::q_offsets, static_cast<uint32_t>(b));
    return {b, 0, 0, 0};
  }
  if (keys >= 0 && keys <= p.capacity) return {b, first, end - first, keys};
  report_fault(params.error_word, Fault::length, static_cast<uint32_t>(keys));
  return {b, first, end - first, -1};
}

SCANT_DETAIL_DEVICE bool is_short(const KvParams& params, const KvSequence& s) {
  return s.queries * params.p.group <= params.short_rows;
}

SCANT_DETAIL_DEVICE int parts_of(const KvParams& params, const KvSequence& s) {
  const KeySpan seen = params.p.visible(s);
  const auto by_length = static_cast<uint32_t>(seen.end - seen.begin + min_part_keys - 1) / min_part_keys;
  return static_cast<int>(
      max_u32(min_u32(by_length, static_cast<uint32_t>(params.max_parts) / static_cast<uint32_t>(s.queries)), 1));
}

// Some rows of one head, and the keys that they are to meet. A block keeps it in shared memory, which leaves the
// registers to its loop.
class KvItem {
 public:
  static constexpr int bytes = 64;

  enum Field : uint8_t {
    sequence,
    first_query,  // in q
    queries,
    keys,
    kv_head,
    first_row,
    rows,  // 0 if there is nothing to do
    part,
    begin,  // of the keys that it reads
    end,
    common_begin,  // and of those that all its rows see
    common_end,
    poisoned,  // by a bad length or page
  };

  SCANT_DETAIL_DEVICE KvItem(const KvParams& params, uint8_t* memory)
      : params_(params), p_(params.p), memory_(memory) {}

  SCANT_DETAIL_DEVICE int32_t operator[](Field field) const { return load<int32_t>(memory_ + 4 * field); }

  // All threads call it, with the index of the block among those of one head. Returns whether there is work.
  SCANT_DETAIL_DEVICE bool find(uint32_t index, uint32_t head) const {
    if (own_thread() == 0) place(index, head);
    sync_block();
    return (*this)[rows] > 0;
  }

  // Of row r of the item.
  SCANT_DETAIL_DEVICE int query_of(int r) const {
    return static_cast<int>(static_cast<uint32_t>((*this)[first_row] + r) / group());
  }
  SCANT_DETAIL_DEVICE int head_of(int r) const {
    return static_cast<int>(static_cast<uint32_t>((*this)[kv_head]) * group() +
                            static_cast<uint32_t>((*this)[first_row] + r) % group());
  }

  SCANT_DETAIL_DEVICE Matrix q_row(int r) const {
    Matrix row = p_.q.row(0, (*this)[first_query] + query_of(r), head_of(r));
    row.rows = r < (*this)[rows] ? 1 : 0;
    return row;
  }

  // Which of the 64 keys from `first` on it sees.
  SCANT_DETAIL_DEVICE void seen_by(int r, int first, int& from, int& to) const {
    const int query = query_of(r);
    const KeySpan seen = p_.visible({0, 0, (*this)[queries], (*this)[keys]}, query, query);
    from = static_cast<int>(seen.begin) - first;
    to = min_i32(static_cast<int>(seen.end), (*this)[end]) - first;
  }

  // The page and the slot of a key. The page is -1 past the item's end, and where it is bad.
  SCANT_DETAIL_DEVICE Words<2> place_of(uint32_t key) const {
    if (key >= static_cast<uint32_t>((*this)[end])) return {{~0U, 0}};
    const auto size = static_cast<uint32_t>(p_.page_size);
    const uint32_t page = p_.table.data != nullptr ? load_word(p_.table.at(0, (*this)[sequence], key / size))
                                                   : static_cast<uint32_t>((*this)[sequence]);
    if (page <= INT32_MAX && page < p_.pages) return {{page, key % size}};
    report_fault(params_.error_word, Fault::page, page);
    atomic_max(memory_ + 4 * poisoned, 1);
    return {{~0U, 0}};
  }

  // Where row r's values go, and what their sums must be multiplied by. The lse is written if `writes_lse`.
  SCANT_DETAIL_DEVICE MutMatrix finish_row(int r, float top, float sum, bool writes_lse, float& factor) const {
    const int query = query_of(r);
    const int head = head_of(r);
    if ((*this)[poisoned] != 0) sum = as_float(f32_nan);
    float lse = log_sum(top, sum);
    factor = sum == 0 ? 0.0F : 1 / sum;
    if (params_.takes_short) {
      const MutMatrix row = params_.partials.row((*this)[sequence] - params_.first_sequence,
                                                 (*this)[part] * (*this)[queries] + query, head);
      if (writes_lse) store(row.data + 4 * row.cols, lse);
      return row;
    }
    if (const float sink = p_.sinks.data != nullptr ? load_f32(p_.sinks.at(0, 0, head)) * log2_of_e : lowest_float;
        sink > lowest_float || sink != sink) {
      const float highest = max_of(top, sink);
      const float own = exp2_approx(top - highest);
      const float total = fma_rn(sum, own, exp2_approx(sink - highest));
      lse = log_sum(highest, total);
      factor = own / total;
    }
    if (writes_lse && p_.lse.data != nullptr) store_f32(p_.lse.at(0, (*this)[first_query] + query, head), lse);
    return p_.out.row(0, (*this)[first_query] + query, head);
  }

 private:
  SCANT_DETAIL_DEVICE uint32_t group() const { return static_cast<uint32_t>(p_.group); }
  SCANT_DETAIL_DEVICE void set(Field field, int64_t value) const {
    store(memory_ + 4 * field, static_cast<int32_t>(value));
  }

  // Sequence b has the tiles from this on. Each has one to spare, so that no sum over sequences is needed.
  SCANT_DETAIL_DEVICE int64_t first_tile(int64_t b) const {
    return (load_entry(p_.offsets, b, 0) * p_.group >> count_bits(static_cast<uint32_t>(params_.height) - 1)) + b;
  }

  SCANT_DETAIL_DEVICE void place(uint32_t index, uint32_t head) const {
    Digits digits{index};
    int64_t tile = 0;
    int64_t own_part = 0;
    int64_t b = 0;
    if (params_.takes_short) {
      tile = digits.take(params_.short_rows / params_.height);
      own_part = digits.take(params_.grid_parts);
      b = params_.first_sequence + int64_t{digits.rest};
    } else {
      for (int64_t after = p_.sequences; after - b > 1;) {
        const int64_t middle = (b + after) >> 1;
        if (first_tile(middle) <= index) {
          b = middle;
        } else {
          after = middle;
        }
      }
      tile = index - first_tile(b);
    }
    set(rows, 0);
    const KvSequence s = load_sequence(params_, b);
    const int64_t all_rows = s.queries * p_.group;
    const int64_t tiles = (all_rows + params_.height - 1) >> count_bits(static_cast<uint32_t>(params_.height) - 1);
    if (tile < 0 || tile >= tiles || is_short(params_, s) != params_.takes_short) return;
    const int parts = params_.takes_short ? parts_of(params_, s) : 1;
    if (own_part >= parts) return;
    // The last rows see the most keys, so they go first.
    const int64_t first = (tiles - 1 - tile) * params_.height;
    const int64_t count = min(all_rows - first, params_.height);
    const int64_t first_own = static_cast<uint32_t>(first) / group();
    const int64_t last_own = static_cast<uint32_t>(first + count - 1) / group();
    const KeySpan share = part_of(p_.visible(s), own_part, parts);
    const KeySpan earliest = p_.visible(s, first_own, first_own);
    const KeySpan latest = p_.visible(s, last_own, last_own);
    set(sequence, b);
    set(first_query, s.first);
    set(queries, s.queries);
    set(keys, s.keys);
    set(kv_head, head);
    set(first_row, first);
    set(rows, count);
    set(part, own_part);
    set(begin, max(share.begin, earliest.begin));
    set(end, min(share.end, latest.end));
    set(common_begin, latest.begin);
    set(common_end, min(share.end, earliest.end));
    set(poisoned, s.keys < 0 ? 1 : 0);
  }

  const KvParams& params_;
  const KvProblem& p_;
  uint8_t* memory_;
};

// cap * tanh(x / cap). Near 0 the exponential would cancel.
SCANT_DETAIL_DEVICE float soft_capped(float x, float cap, float inverse) {
  const float size = as_float(magnitude_bits(x)) * inverse;
  const float e = exp2_approx(size * (-2 * log2_of_e));
  const float squared = size * size;
  const float capped = size < 0.1F ? size * fma_rn(fma_rn(squared, 2.0F / 15, -1.0F / 3), squared, 1.0F)
                                   : (1 - e) * exp2_approx(-log2f(1 + e));
  return as_float(as_bits(capped * cap) | (as_bits(x) & f32_sign));
}

SCANT_DETAIL_DEVICE float cache_scale(const HeadRows& scales, const Words<2>& place, int head) {
  return scales.data != nullptr ? load_f32(scales.at(place.at[0], place.at[1], head)) : 1.0F;
}

// Eight codes of FP8, times their scale.
SCANT_DETAIL_DEVICE Fragment<8> decode_cache(DType dtype, uint32_t low, uint32_t high, float scale) {
  Fragment<8> values;
  SCANT_DETAIL_CUDA_UNROLL
  for (int i = 0; i < 4; ++i) {
    // Each code at the top of an f16. For e4m3 the exponent moves down a place, and a NaN gets its top bit back.
    uint32_t pair = permute(0, i < 2 ? low : high, i % 2 == 0 ? 0x5040U : 0x7060U);
    if (dtype == DType::e4m3) {
      const uint32_t moved = pair >> 1U & 0x3F803F80U;
      pair = (pair & 0x80008000U) | moved | ((moved + 0x00800080U) & 0x40004000U);
    }
    values.at[2 * i] = widen_f16(pair);
    values.at[2 * i + 1] = widen_f16(pair >> 16U);
  }
  multiply(values, dtype == DType::e4m3 ? scale * 256 : scale);
  return values;
}

}  // namespace sla
}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
