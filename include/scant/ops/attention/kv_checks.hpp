// The checks of a KV cache and of a batch, written once for all back ends.
#pragma once

#include <cstdint>

#include "scant/ops/attention/checks.hpp"
#include "scant/ops/attention/kv_problem.hpp"

namespace scant::detail {

// Rows [tokens, heads, dim].
inline Status check_token_rows(const char* op, const char* arg, const View& rows) {
  SCANT_DETAIL_TRY(check_sound(op, arg, rows));
  SCANT_DETAIL_TRY(check_wide(op, arg, rows));
  if (rows.rank() == 3 && rows.shape()[2] >= 1 && rows.shape()[0] * rows.shape()[1] <= INT32_MAX) return {};
  return refuse(op, arg, " has shape ", rows.shape(),
                ", but must be [tokens, heads, head size], with fewer than 2^31 rows and a head size of 1 or more");
}

// With one more axis of 1 in front, if it has `rank` - 1.
template <class Void>
BasicView<Void> with_pages(const BasicView<Void>& v, int rank) {
  if (!v.present() || v.rank() == rank) return v;
  Dims shape{1};
  Dims strides{0};
  for (int i = 0; i < v.rank(); ++i) {
    shape.push_back(v.shape()[i]);
    strides.push_back(v.strides()[i]);
  }
  return BasicView<Void>(v.data(), v.dtype(), shape, strides).on(v.device());
}

inline Dims without_last(const Dims& shape) {
  return Dims::from(shape.begin(), static_cast<std::size_t>(shape.rank() - 1));
}

inline Status check_cache(const char* op, const char* k_arg, const View& k, const char* v_arg, const View& v) {
  for (const auto& [arg, side] : {std::pair(k_arg, &k), std::pair(v_arg, &v)}) {
    SCANT_DETAIL_TRY(check_sound(op, arg, *side));
    if (!is_wide(side->dtype()) && !is_fp8(side->dtype()))
      return refuse(op, arg, " has dtype ", side->dtype(), ", but a cache must be f32, f16, bf16, e4m3 or e5m2");
    if ((side->rank() != 3 && side->rank() != 4) || side->shape()[side->rank() - 1] < 1 ||
        side->shape()[side->rank() - 3] > INT32_MAX) {
      return refuse(op, arg, " has shape ", side->shape(),
                    ", but must be [pages, page size, heads, head size] or [length, heads, head size], "
                    "with a head size of 1 or more and a length below 2^31");
    }
  }
  if (without_last(k.shape()) == without_last(v.shape())) return {};
  return refuse(op, k_arg, " has shape ", k.shape(), " and ", v_arg, " ", v.shape(),
                ", but they may differ only in the head size");
}

// Gives a scale of a checked cache as [pages, page size, heads].
inline Result<View> check_cache_scale(const char* op, const char* arg, const View& scale, const View& cache) {
  if (!scale.present()) return scale;
  SCANT_DETAIL_TRY(check_sound(op, arg, scale));
  SCANT_DETAIL_TRY(check_dtype(op, arg, scale, DType::f32));
  if (!is_fp8(cache.dtype()))
    return refuse(op, arg, " is given for a cache in ", cache.dtype(), ", but only e4m3 and e5m2 have scales");
  const Dims by_token = without_last(cache.shape());
  if (scale.shape() == by_token) return with_pages(scale, 3);
  const Dims shape = without_last(with_pages(cache, 4).shape());
  const bool is_by_head = scale.shape() == Dims{shape[2]};
  if (is_by_head || scale.size() == 1)
    return View(scale.data(), DType::f32, shape, {0, 0, is_by_head ? scale.strides()[0] : 0}).on(scale.device());
  return refuse(op, arg, " has shape ", scale.shape(), ", but must be one value, ", Dims{shape[2]},
                " for each head, or ", by_token, " for each token");
}

inline Status check_list(const char* op, const char* arg, const View& list, const Dims& shape) {
  if (!list.present()) return {};
  SCANT_DETAIL_TRY(check_sound(op, arg, list));
  SCANT_DETAIL_TRY(check_dtype(op, arg, list, DType::i32));
  return check_shape(op, arg, list, shape);
}

inline Status check_batch_shapes(const char* op, const KvBatch& batch, int64_t pages) {
  const int64_t sequences = batch.q_offsets.present() ? min(max(batch.q_offsets.size() - 1, 0), INT32_MAX - 1) : 1;
  SCANT_DETAIL_TRY(check_list(op, "q_offsets", batch.q_offsets, {sequences + 1}));
  SCANT_DETAIL_TRY(check_list(op, "lengths", batch.lengths, {sequences}));
  const View& table = batch.page_table;
  SCANT_DETAIL_TRY(check_list(op, "page_table", table, {sequences, table.rank() == 2 ? table.shape()[1] : 1}));
  if (table.present() && !batch.lengths.present()) return refuse(op, "lengths is absent, but a page_table needs it");
  if (table.present() || pages == sequences) return {};
  return refuse(op, "page_table is absent, so each of ", sequences, " sequences needs one page, but k has ", pages);
}

// On the host. A table's entry counts only if a query sees a key in that page.
inline Status check_batch_values(const char* op, const KvProblem& p) {
  int64_t next = 0;
  for (int64_t b = 0; b < p.sequences; ++b) {
    const KvSequence s = p.sequence(b);
    if (s.first != next || s.queries < 0 || s.first + s.queries > p.tokens) {
      return refuse(op, "q_offsets holds ", s.first, " and ", s.first + s.queries, " at ", b,
                    ", but must rise from 0 to ", p.tokens, ", the number of queries");
    }
    next += s.queries;
    if (s.keys < 0 || s.keys > p.capacity)
      return refuse(op, "lengths[", b, "] is ", s.keys, ", but a length must be from 0 to ", p.capacity,
                    ", which its pages hold");
    const KeySpan seen = p.visible(s);
    if (s.queries == 0 || seen.begin == seen.end) continue;
    for (int64_t entry = seen.begin / p.page_size; entry <= (seen.end - 1) / p.page_size; ++entry) {
      if (const int64_t page = p.page_of(b, entry); page < 0 || page >= p.pages)
        return refuse(op, "page_table", Dims{b, entry}, " is ", page, ", but a page must be at least 0 and below ",
                      p.pages);
    }
  }
  return next == p.tokens ? Status()
                          : refuse(op, "q_offsets ends at ", next, ", but must rise from 0 to ", p.tokens,
                                   ", the number of queries");
}

inline Result<AttentionCall> check_kv_call(const char* op, const View& q, const KvCache& cache, const MutView& out,
                                           const KvAttentionOptions& options) {
  SCANT_DETAIL_TRY(check_token_rows(op, "q", q));
  SCANT_DETAIL_TRY(check_cache(op, "k", cache.k, "v", cache.v));
  AttentionCall call{AttentionPass::kv, q, with_pages(cache.k, 4), with_pages(cache.v, 4), out};
  const int64_t heads = q.shape()[1];
  const Dims& k = call.k.shape();
  if (k[3] != q.shape()[2] || (k[2] == 0 ? heads != 0 : heads % k[2] != 0)) {
    return refuse(op, "q has shape ", q.shape(), " and k ", cache.k.shape(),
                  ", but they must have one head size, and q's heads must be a multiple of k's");
  }
  const Result<View> k_scale = check_cache_scale(op, "k_scale", cache.k_scale, cache.k);
  if (!k_scale.ok()) return k_scale.status();
  const Result<View> v_scale = check_cache_scale(op, "v_scale", cache.v_scale, cache.v);
  if (!v_scale.ok()) return v_scale.status();
  SCANT_DETAIL_TRY(check_batch_shapes(op, options.batch, k[0]));
  if (options.batch.q_offsets.size() == 1 && q.shape()[0] != 0)
    return refuse(op, "q_offsets has one entry and so no sequence, but q has ", q.shape()[0], " queries");
  SCANT_DETAIL_TRY(check_result(op, "out", out, q.dtype(), {q.shape()[0], heads, call.v.shape()[3]}));
  if (options.lse.present()) SCANT_DETAIL_TRY(check_result(op, "lse", options.lse, DType::f32, {q.shape()[0], heads}));
  if (options.sinks.present()) {
    SCANT_DETAIL_TRY(check_sound(op, "sinks", options.sinks));
    SCANT_DETAIL_TRY(check_dtype(op, "sinks", options.sinks, DType::f32));
    SCANT_DETAIL_TRY(check_shape(op, "sinks", options.sinks, {heads}));
  }
  call.scale = options.scale.value_or(static_cast<float>(1 / std::sqrt(static_cast<double>(k[3]))));
  SCANT_DETAIL_TRY(check_finite(op, "scale", call.scale));
  SCANT_DETAIL_TRY(check_finite(op, "soft_cap", options.soft_cap));
  if (options.soft_cap < 0) return refuse(op, "soft_cap is ", options.soft_cap, ", but must be above 0, or 0 for none");
  if (options.window < 0) return refuse(op, "window is ", options.window, ", but must be at least 1, or 0 for none");
  call.lse = options.lse;
  call.batch = options.batch;
  call.k_scale = *k_scale;
  call.v_scale = *v_scale;
  call.causal = options.causal;
  call.window = options.window;
  call.soft_cap = options.soft_cap;
  call.sinks = options.sinks;
  return call;
}

}  // namespace scant::detail
