// The attention of a language model, over a KV cache; appending to that cache; and merging partial results.
#pragma once

#include "scant/format/scales.hpp"
#include "scant/ops/attention/dispatch.hpp"
#include "scant/ops/attention/kv_checks.hpp"

namespace scant {
namespace detail {

inline AttentionRequest kv_request(const Context& ctx, const AttentionCall& call) {
  const KvBatch& batch = call.batch;
  const uint32_t features =
      feature_if(call.lse.present(), feature_lse) |
      feature_if(batch.q_offsets.present() || batch.page_table.present() || batch.lengths.present(), feature_batches) |
      feature_if(call.v.shape()[3] != call.k.shape()[3], feature_value_dim) |
      feature_if(call.window != 0, feature_window) | feature_if(call.soft_cap != 0, feature_soft_cap) |
      feature_if(call.sinks.present(), feature_sinks);
  return {state_of(ctx).chip(), AttentionPass::kv, features, call.q.dtype(), call.k.shape()[3], 0, 0,
          call.k.dtype(),       call.v.dtype()};
}

inline Result<AttentionCall> prepare_kv(const char* op, const Context& ctx, const View& q, const KvCache& cache,
                                        const MutView& out, const KvAttentionOptions& options, Pointers pointers,
                                        Plan& plan) {
  Result<AttentionCall> call = check_kv_call(op, q, cache, out, options);
  if (!call.ok()) return call;
  SCANT_DETAIL_TRY(check_places(op, ctx, *call, pointers));
  if (pointers == Pointers::real && ctx.device().kind() == DeviceKind::cpu)
    SCANT_DETAIL_TRY(check_batch_values(op, KvProblem(*call)));
  const AttentionRequest request = kv_request(ctx, *call);
  SCANT_DETAIL_TRY(prepare(ctx, {op, Ops::attention, options.backend, {}, fits_declaration, &request}, plan));
  SCANT_DETAIL_TRY(finish_plan(op, ctx, request, options.inner_precise, *call, plan));
  return call;
}

// An engine's back end has neither of the two small ops.
inline Result<const AttentionKernels*> own_attention_kernels(const char* op, const Context& ctx,
                                                             std::string_view forced) {
  const auto is_own = [](const ContextState& /*state*/, const void* /*problem*/, Plan& plan, Text* why) {
    if (plan.backend->engine != nullptr && why != nullptr) why->add("runs only the passes that it declares");
    return plan.backend->engine == nullptr;
  };
  return prepare_kernels<AttentionKernels>(ctx, {op, Ops::attention, forced, {}, is_own});
}

// The names are those of the new rows, the cache, its scales, and the given scale.
inline Result<AppendProblem::Side> check_append_side(const char* op, const Context& ctx, const char* const (&names)[4],
                                                     const View& rows, const MutView& cache, const MutView& made,
                                                     const View& given, int64_t tokens) {
  const MutView paged = with_pages(cache, 4);
  SCANT_DETAIL_TRY(check_token_rows(op, names[0], rows));
  SCANT_DETAIL_TRY(check_shape(op, names[0], rows, {tokens, paged.shape()[2], paged.shape()[3]}));
  SCANT_DETAIL_TRY(check_output(op, names[1], cache, ctx.device()));
  if (made.present()) {
    if (given.present())
      return refuse(op, names[2], " and ", names[3], " are both given, but a scale is either made or given");
    SCANT_DETAIL_TRY(check_cache_scale(op, names[2], made, cache).status());
    SCANT_DETAIL_TRY(check_result(op, names[2], made, DType::f32, without_last(cache.shape())));
  }
  const Result<View> divisor = check_cache_scale(op, names[3], given, cache);
  if (!divisor.ok()) return divisor.status();
  if (given.size() > 1 && given.rank() != 1)
    return refuse(op, names[3], " has shape ", given.shape(), ", but must be one f32, or one for each head");
  for (int64_t i = 0; i < given.size(); ++i)
    SCANT_DETAIL_TRY(check_given_scale(op, names[3], given.size() > 1 ? given.at(i) : given, ctx.device()));
  return AppendProblem::Side{head_rows(rows, 1), head_rows(paged, 2), head_rows(*divisor, 2),
                             head_rows(with_pages(made, 3), 2)};
}

}  // namespace detail

// out [Tq, Hq, Dv] = softmax(scale * q k^T) v, for the queries q [Tq, Hq, D] of all sequences, end to end. Query head h
// reads head h / (Hq / Hkv) of the cache. A row that sees no key is 0.
inline Status kv_attention(const Context& ctx, const View& q, const KvCache& cache, const MutView& out,
                           const KvAttentionOptions& options = {}) {
  using namespace detail;
  Plan plan;
  const Result<AttentionCall> call = prepare_kv("kv_attention", ctx, q, cache, out, options, Pointers::real, plan);
  return call.ok() ? run_call("kv_attention", ctx, *call, plan) : call.status();
}

// It reads no tensor. The workspace holds for any values of the batch, and for fewer queries, sequences and keys.
inline Result<Resolution> explain_kv_attention(const Context& ctx, const View& q, const KvCache& cache,
                                               const MutView& out, const KvAttentionOptions& options = {}) {
  using namespace detail;
  const char* op = "explain_kv_attention";
  Plan plan;
  const Result<AttentionCall> call = prepare_kv(op, ctx, q, cache, out, options, Pointers::placeholders, plan);
  if (!call.ok()) return call.status();
  const AttentionRequest request = kv_request(ctx, *call);
  return described(explain(ctx, {op, Ops::attention, options.backend, {}, fits_declaration, &request}, plan), ctx,
                   *call, plan);
}

// Casts or quantizes k [T, Hkv, D] and v [T, Hkv, Dv] into the cache. Token t goes to slot slots[t], which is
// page * page size + its place in the page, or nowhere if that is -1. slots is i32 [T], and lists no slot twice.
inline Status append_kv(const Context& ctx, const View& k, const View& v, const View& slots, const KvOutputs& cache,
                        const AppendOptions& options = {}) {
  using namespace detail;
  const char* op = "append_kv";
  SCANT_DETAIL_TRY(check_cache(op, "cache.k", cache.k, "cache.v", cache.v));
  SCANT_DETAIL_TRY(check_sound(op, "slots", slots));
  SCANT_DETAIL_TRY(check_list(op, "slots", slots, {k.rank() != 0 ? k.shape()[0] : 0}));
  const auto keys = check_append_side(op, ctx, {"k", "cache.k", "cache.k_scale", "options.k_scale"}, k, cache.k,
                                      cache.k_scale, options.k_scale, slots.size());
  if (!keys.ok()) return keys.status();
  const auto values = check_append_side(op, ctx, {"v", "cache.v", "cache.v_scale", "options.v_scale"}, v, cache.v,
                                        cache.v_scale, options.v_scale, slots.size());
  if (!values.ok()) return values.status();
  SCANT_DETAIL_TRY(check_places(op, ctx,
                                {{"cache.k", cache.k},
                                 {"cache.v", cache.v},
                                 {"cache.k_scale", cache.k_scale},
                                 {"cache.v_scale", cache.v_scale},
                                 {"k", k},
                                 {"v", v},
                                 {"slots", slots},
                                 {"options.k_scale", options.k_scale},
                                 {"options.v_scale", options.v_scale}},
                                4, Pointers::real));
  const Dims shape = with_pages(cache.k, 4).shape();
  const AppendProblem p{{*keys, *values}, head_rows(slots, 0), slots.size(), shape[2], shape[1], shape[0] * shape[1]};
  for (int64_t t = 0; t < p.tokens && ctx.device().kind() == DeviceKind::cpu; ++t) {
    if (const auto slot = read<int32_t>(p.slots.at(0, 0, t)); slot < -1 || slot >= p.capacity)
      return refuse(op, "slots[", t, "] is ", slot, ", but must be -1, or at least 0 and below ", p.capacity,
                    ", which the pages hold");
  }
  const auto kernels = own_attention_kernels(op, ctx, options.backend);
  return kernels.ok() && k.size() != 0 ? (*kernels)->append(state_of(ctx), p) : kernels.status();
}

// Joins results over disjoint keys: parts [P, A, B, Dv] and their f32 part_lse [P, A, B] give out [A, B, Dv], and
// perhaps lse. A part whose lse is -infinity is not read, and a row of only such parts gives 0 and -infinity.
inline Status merge_attention(const Context& ctx, const View& parts, const View& part_lse, const MutView& out,
                              const MutView& lse = {}, const AttentionMergeOptions& options = {}) {
  using namespace detail;
  const char* op = "merge_attention";
  SCANT_DETAIL_TRY(check_four_axes(op, "parts", parts));
  SCANT_DETAIL_TRY(check_wide(op, "parts", parts));
  const Dims& shape = parts.shape();
  SCANT_DETAIL_TRY(check_sound(op, "part_lse", part_lse));
  SCANT_DETAIL_TRY(check_dtype(op, "part_lse", part_lse, DType::f32));
  SCANT_DETAIL_TRY(check_shape(op, "part_lse", part_lse, without_last(shape)));
  SCANT_DETAIL_TRY(check_token_rows(op, "out", out));
  SCANT_DETAIL_TRY(check_result(op, "out", out, out.dtype(), {shape[1], shape[2], shape[3]}));
  if (lse.present()) SCANT_DETAIL_TRY(check_result(op, "lse", lse, DType::f32, {shape[1], shape[2]}));
  SCANT_DETAIL_TRY(
      check_places(op, ctx, {{"out", out}, {"lse", lse}, {"parts", parts}, {"part_lse", part_lse}}, 2, Pointers::real));
  const auto kernels = own_attention_kernels(op, ctx, options.backend);
  if (!kernels.ok() || out.size() == 0) return kernels.status();
  return (*kernels)->merge(state_of(ctx), {head_rows(parts, 2), head_rows(part_lse, 2), head_rows(out, 1),
                                           head_rows(lse, 1), shape[0], shape[1], shape[2]});
}

}  // namespace scant
