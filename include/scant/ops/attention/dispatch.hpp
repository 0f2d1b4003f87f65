// The road that all passes take: check, prepare, then run or explain.
#pragma once

#include <cstdint>

#include "scant/ops/attention/backend.hpp"
#include "scant/ops/attention/checks.hpp"
#include "scant/ops/attention/kernels.hpp"
#include "scant/ops/attention/lut.hpp"

namespace scant::detail {

// What a caller asked for. The views of `given` are in the caller's layout, and its other fields are unset.
struct AttentionJob {
  const char* op = "";
  AttentionConfig config{};
  AttentionCall given{};
};

inline AttentionJob job_of(const char* op, const AttentionLayer& layer, const View& q, const View& k, const View& v,
                           const MutView& out, const AttentionProjection& projection) {
  AttentionJob job{op, state_of(layer).pinned(), {AttentionPass::forward, q, k, v, out}};
  job.given.proj_weight = projection.weight;
  job.given.proj_bias = projection.bias;
  return job;
}

// For the passes with no layer, which take the dtype and head size from q.
inline AttentionJob job_of(const char* op, const AttentionCall& given, const AttentionOptions& options) {
  const int64_t head_dim = given.q.rank() == 4 ? given.q.shape()[3] : 0;
  return {op, {given.pass, given.q.dtype(), head_dim, 1, options}, given};
}

inline AttentionJob block_map_job(const char* op, const View& q, const View& k, double topk, const MutView& lut,
                                  const MutView& sparse_map, const AttentionOptions& options) {
  AttentionJob job = job_of(op, {AttentionPass::block_map, q, k}, options);
  job.config.topk = topk;
  job.given.chosen = lut;
  job.given.sparse_map = sparse_map;
  return job;
}

inline AttentionJob sparse_job(const char* op, const View& q, const View& k, const View& v, const View& lut,
                               const MutView& out, const MutView& lse, const AttentionOptions& options) {
  AttentionJob job = job_of(op, {AttentionPass::sparse, q, k, v, out}, options);
  job.config.features = feature_if(lse.present(), feature_lse);
  job.given.lut = lut;
  job.given.lse = lse;
  return job;
}

inline int64_t scratch_bytes(const ContextState& state, const AttentionCall& call, const Plan& plan) {
  if (call.q.size() == 0) return 0;
  const AttentionBackend* engine = engine_backend(*plan.backend);
  if (engine == nullptr) return plan.kernels<AttentionKernels>().scratch_bytes(state, call);
  return engine->workspace_bytes != nullptr ? engine->workspace_bytes(engine->self, call) : 0;
}

// Fits a checked call to the back end of the plan, and sizes its scratch memory.
inline Status finish_plan(const char* op, const Context& ctx, const AttentionRequest& request,
                          std::optional<int32_t> inner_precise, AttentionCall& call, Plan& plan) {
  const Backend& backend = *plan.backend;
  const Result<int32_t> chosen = choose_inner_precise(op, backend, request, inner_precise);
  if (!chosen.ok()) return chosen.status();
  call.inner_precise = *chosen;
  SCANT_DETAIL_TRY(check_not_known_bad(op, backend, request));
  plan.scratch_bytes = scratch_bytes(state_of(ctx), call, plan);
  if (plan.scratch_bytes >= 0 && plan.scratch_bytes <= INT64_MAX / 2) return {};
  return fail(StatusCode::out_of_memory, op, ": \"", backend.full_name(), "\" asks for a workspace of ",
              plan.scratch_bytes, " bytes");
}

inline Status run_call(const char* op, const Context& ctx, const AttentionCall& call, const Plan& plan) {
  if (call.q.size() == 0) return {};
  const AttentionBackend* engine = engine_backend(*plan.backend);
  return run_plan(op, ctx, plan, [&](uint8_t* scratch) {
    if (engine != nullptr) return engine->run(engine->self, call, scratch);
    return plan.kernels<AttentionKernels>().run(state_of(ctx), call, scratch);
  });
}

inline Resolution described(Resolution resolution, const Context& ctx, const AttentionCall& call, const Plan& plan) {
  Text kernel;
  if (call.q.size() == 0) {
    kernel.add(" with nothing to do");
  } else if (engine_backend(*plan.backend) == nullptr) {
    plan.kernels<AttentionKernels>().describe(state_of(ctx), call, kernel.add(" "));
  }
  resolution.kernel += kernel.c_str();
  return resolution;
}

// The back end is chosen ahead of the tensors' checks, as it is for a layer, which has no tensors.
inline Result<AttentionCall> prepare_job(const Context& ctx, const AttentionJob& job, Pointers pointers, Plan& plan) {
  const char* op = job.op;
  const AttentionCall& given = job.given;
  AttentionConfig config = job.config;
  if (config.pass != AttentionPass::forward) {
    SCANT_DETAIL_TRY(check_blocks(op, config.options));
    SCANT_DETAIL_TRY(check_four_axes(op, "q", given.q));
    SCANT_DETAIL_TRY(check_wide(op, "q", given.q));
  }
  SCANT_DETAIL_TRY(configure(op, ctx, config, plan));
  const Result<int64_t> kept = check_tensors(op, config, given);
  if (!kept.ok()) return kept.status();
  SCANT_DETAIL_TRY(check_places(op, ctx, given, pointers));
  AttentionCall call = completed(given, config, *kept);
  if (given.lut.present() && pointers == Pointers::real && ctx.device().kind() == DeviceKind::cpu) {
    const Result<bool> has_empty_places = check_lut_values(op, given.lut, ceil_div(call.k.shape()[2], call.block_k));
    if (!has_empty_places.ok()) return has_empty_places.status();
    config.features |= feature_if(*has_empty_places, feature_empty_places);
    if (*has_empty_places) SCANT_DETAIL_TRY(configure(op, ctx, config, plan));
  }
  SCANT_DETAIL_TRY(finish_plan(op, ctx, config.request(ctx), config.options.inner_precise, call, plan));
  return call;
}

// Calls use(call, plan) for a checked call, or with `key_lengths` for each run of items that have as many keys.
template <class Use>
Status for_each_run(const Context& ctx, const AttentionJob& job, const View& key_lengths, Pointers pointers,
                    const Use& use) {
  Plan plan;
  const Result<AttentionCall> whole = prepare_job(ctx, job, pointers, plan);
  if (!whole.ok()) return whole.status();
  if (!key_lengths.present() || whole->q.size() == 0) return use(*whole, plan);
  const int64_t items = whole->q.shape()[0];
  const int64_t keys = whole->k.shape()[2];
  SCANT_DETAIL_TRY(check_input(job.op, "key_lengths", key_lengths, Device()));
  SCANT_DETAIL_TRY(check_dtype(job.op, "key_lengths", key_lengths, DType::i32));
  SCANT_DETAIL_TRY(check_shape(job.op, "key_lengths", key_lengths, {items}));
  if (pointers == Pointers::real)
    SCANT_DETAIL_TRY(check_apart(job.op, "out", job.given.out, "key_lengths", key_lengths));
  const auto length_of = [&](int64_t item) { return int64_t{read<int32_t>(key_lengths.at(item).data())}; };
  for (int64_t first = 0, end = 0; first < items; first = end) {
    const int64_t length = length_of(first);
    if (length < 1 || length > keys)
      return refuse(job.op, "key_lengths[", first, "] is ", length, ", but must be from 1 to ", keys);
    while (end < items && length_of(end) == length) ++end;
    AttentionJob run = job;
    const int key_axis = job.config.options.layout == AttentionLayout::bhld ? 2 : 1;
    run.given.q = job.given.q.slice(0, first, end);
    run.given.k = job.given.k.slice(0, first, end).slice(key_axis, 0, length);
    run.given.v = job.given.v.slice(0, first, end).slice(key_axis, 0, length);
    run.given.out = job.given.out.slice(0, first, end);
    const Result<AttentionCall> call = prepare_job(ctx, run, pointers, plan);
    if (!call.ok()) return call.status();
    SCANT_DETAIL_TRY(use(*call, plan));
  }
  return {};
}

inline Status run_job(const Context& ctx, const AttentionJob& job, const View& key_lengths = {}) {
  // Each run's refusal must come before the first one writes.
  const auto has_room = [&](const AttentionCall& /*call*/, const Plan& plan) {
    return run_plan(job.op, ctx, plan, [](uint8_t* /*scratch*/) { return Status(); });
  };
  if (key_lengths.present()) SCANT_DETAIL_TRY(for_each_run(ctx, job, key_lengths, Pointers::real, has_room));
  return for_each_run(ctx, job, key_lengths, Pointers::real,
                      [&](const AttentionCall& call, const Plan& plan) { return run_call(job.op, ctx, call, plan); });
}

inline Result<Resolution> explain_job(const Context& ctx, const AttentionJob& job, const View& key_lengths = {}) {
  Resolution greediest;
  const auto keep = [&](const AttentionCall& call, const Plan& plan) {
    if (workspace_for(ctx, plan.scratch_bytes) >= greediest.workspace_bytes)
      greediest = described(explain(ctx, job.config, plan), ctx, call, plan);
    return Status();
  };
  SCANT_DETAIL_TRY(for_each_run(ctx, job, key_lengths, Pointers::placeholders, keep));
  return greediest;
}

}  // namespace scant::detail
