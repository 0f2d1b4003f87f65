// The ops on a KV cache as scant's own kernels see them, on the host and on a device. Steps count bytes.
#pragma once

#include <cstdint>

#include "scant/format/matrix.hpp"
#include "scant/ops/attention/call.hpp"

namespace scant::detail {

// A tensor [pages, slots, heads, dim], or one that lacks the first axis or the last. Absent, it has no data.
template <class Byte>
struct BasicHeadRows {
  Byte* data = nullptr;
  int64_t page_step = 0;
  int64_t slot_step = 0;
  int64_t head_step = 0;
  int64_t col_step = 0;
  int64_t dim = 0;
  DType dtype = DType::f32;

  SCANT_DETAIL_SHARED Byte* at(int64_t page, int64_t slot, int64_t head) const {
    return data + page * page_step + slot * slot_step + head * head_step;
  }
  // As a matrix of one row, with no scale.
  SCANT_DETAIL_SHARED BasicMatrix<Byte> row(int64_t page, int64_t slot, int64_t head) const {
    return {at(page, slot, head), 1, dim, 0, col_step, unscaled(dtype)};
  }
};

using HeadRows = BasicHeadRows<const uint8_t>;
using MutHeadRows = BasicHeadRows<uint8_t>;

// `heads` is the axis of the heads. Those before it that the view lacks count as 1.
template <class Void>
auto head_rows(const BasicView<Void>& v, int heads) {
  using Byte = std::conditional_t<std::is_const_v<Void>, const uint8_t, uint8_t>;
  if (!v.present()) return BasicHeadRows<Byte>();
  const int64_t size = size_of(v.dtype());
  const auto step = [&](int axis) { return axis >= 0 && v.shape()[axis] > 1 ? v.strides()[axis] * size : 0; };
  const int64_t dim = heads + 1 < v.rank() ? v.shape()[heads + 1] : 1;
  return BasicHeadRows<Byte>{static_cast<Byte*>(v.data()),
                             step(heads - 2),
                             step(heads - 1),
                             step(heads),
                             dim > 1 ? step(heads + 1) : size,
                             dim,
                             v.dtype()};
}

// Keys [begin, end). It is empty, and never backwards, where there are none.
struct KeySpan {
  int64_t begin;
  int64_t end;
};

struct KvSequence {
  int64_t index;
  int64_t first;  // of its queries in q
  int64_t queries;
  int64_t keys;
};

struct KvProblem {
  explicit KvProblem(const AttentionCall& call)
      : q(head_rows(call.q, 1)),
        k(head_rows(call.k, 2)),
        v(head_rows(call.v, 2)),
        k_scale(head_rows(call.k_scale, 2)),
        v_scale(head_rows(call.v_scale, 2)),
        sinks(head_rows(call.sinks, 0)),
        offsets(head_rows(call.batch.q_offsets, 0)),
        table(head_rows(call.batch.page_table, 1)),
        lengths(head_rows(call.batch.lengths, 0)),
        out(head_rows(call.out, 1)),
        lse(head_rows(call.lse, 1)),
        tokens(call.q.shape()[0]),
        sequences(call.batch.q_offsets.present() ? call.batch.q_offsets.size() - 1 : 1),
        kv_heads(call.k.shape()[2]),
        group(kv_heads != 0 ? call.q.shape()[1] / kv_heads : 0),
        pages(call.k.shape()[0]),
        page_size(call.k.shape()[1]),
        capacity(min(capped_product(page_size, call.batch.page_table.present() ? call.batch.page_table.shape()[1] : 1),
                     INT32_MAX)),
        window(call.window != 0 ? min(call.window, int64_t{1} << 32) : int64_t{1} << 32),
        causal(call.causal),
        scale(call.scale),
        soft_cap(call.soft_cap) {}

  // What queries [first, last] of a sequence see between them.
  SCANT_DETAIL_SHARED KeySpan visible(const KvSequence& s, int64_t first, int64_t last) const {
    const int64_t shift = s.keys - s.queries;
    const int64_t end = max(min(last + shift + (causal ? 1 : window), s.keys), 0);
    return {min(max(first + shift - window + 1, 0), end), end};
  }
  SCANT_DETAIL_SHARED KeySpan visible(const KvSequence& s) const { return visible(s, 0, s.queries - 1); }

  // These read the batch on the host.
  KvSequence sequence(int64_t b) const {
    const auto entry = [](const HeadRows& list, int64_t i, int64_t absent) {
      return list.data != nullptr ? int64_t{read<int32_t>(list.at(0, 0, i))} : absent;
    };
    return {b, entry(offsets, b, 0), entry(offsets, b + 1, tokens) - entry(offsets, b, 0),
            entry(lengths, b, page_size)};
  }
  int64_t page_of(int64_t b, int64_t entry) const {
    return table.data != nullptr ? read<int32_t>(table.at(0, b, entry)) : b;
  }
  static float sink_of(const HeadRows& sinks, int64_t head) {
    return sinks.data != nullptr ? read<float>(sinks.at(0, 0, head)) : float_of(minus_infinity_bits);
  }

  static constexpr uint32_t minus_infinity_bits = f32_sign | f32_infinity;

  HeadRows q, k, v, k_scale, v_scale, sinks, offsets, table, lengths;
  MutHeadRows out, lse;
  int64_t tokens;
  int64_t sequences;
  int64_t kv_heads;
  int64_t group;  // query heads for each of them
  int64_t pages;
  int64_t page_size;
  int64_t capacity;  // the most keys that a sequence can have
  int64_t window;    // beyond any length if there is none
  bool causal;
  float scale;
  float soft_cap;
};

// Part `part` of `parts` of a span. Parts start at multiples of 64 from its first key, so the last may be empty.
SCANT_DETAIL_SHARED inline KeySpan part_of(const KeySpan& all, int64_t part, int64_t parts) {
  const int64_t length = round_up(ceil_div(all.end - all.begin, parts), 64);
  return {min(all.begin + part * length, all.end), min(all.begin + (part + 1) * length, all.end)};
}

// Row t of `from` [tokens, heads, dim] goes to slot slots[t] of the cache, counted through its pages, unless that is
// -1.
struct AppendProblem {
  struct Side {
    HeadRows from;
    MutHeadRows to;
    HeadRows given_scale;
    MutHeadRows made_scale;
  };

  Side sides[2];
  HeadRows slots;  // i32; only on the host are they checked ahead
  int64_t tokens;
  int64_t heads;
  int64_t page_size;
  int64_t capacity;
};

// Each row of `out` [1, tokens, heads, dim] joins `count` parts, which take the place of the pages.
struct MergeProblem {
  HeadRows parts;
  HeadRows part_lse;
  MutHeadRows out;
  MutHeadRows lse;
  int64_t count;
  int64_t tokens;
  int64_t heads;
};

}  // namespace scant::detail
