// matmul(), and planning and explaining it.
#pragma once

#include "scant/ops/matmul/call.hpp"

namespace scant {
namespace detail {

inline Status matmul(const Context& ctx, const PlanState* stored, const Operand& x, const Operand& w, const MutView& y,
                     const MatmulOptions& options) {
  const char* op = "matmul";
  SCANT_DETAIL_TRY(check_matmul(op, ctx.device(), x, w, y, options));
  // Planning leaves out the checks of addresses, since it may be given placeholder pointers.
  const auto check_inputs = [&](const char* arg, const Footprint& written) {
    SCANT_DETAIL_TRY(check_apart(op, arg, written, "x", x));
    return check_apart(op, arg, written, w, options);
  };
  SCANT_DETAIL_TRY(check_written(op, ctx, "y", y, check_inputs));
  const Spans spans = spans_of(x, y, options.addend);
  return run_spans(ctx, spans, [&](int64_t span, Pass pass) {
    const LayerProblem layer = layer_problem(ctx, x, w, y, options, spans, span);
    if (stored != nullptr)
      SCANT_DETAIL_TRY(stored->check(options.activation, options.addend.present(), layer.whole.y.rows));
    return run_layer(ctx, stored, layer, pass);
  });
}

// The first matrix of a call stands for all.
inline Result<LayerProblem> first_problem(const char* op, const Context& ctx, const Operand& x, const Operand& w,
                                          const MutView& y, const MatmulOptions& options) {
  SCANT_DETAIL_TRY(check_matmul(op, ctx.device(), x, w, y, options));
  return layer_problem(ctx, x, w, y, options, spans_of(x, y, options.addend), 0);
}

}  // namespace detail

// y[m, n] = sum over k of x[m, k] * w[n, k], plus bias[n]; summed in f32 and rounded once to y's f32, f16 or bf16.
// x [..., K] and w [N, K] are dense views, or quantized operands. If x is quantized, w must be too. Any size may be 0.
inline Status matmul(const Context& ctx, const Operand& x, const Operand& w, const MutView& y,
                     const MatmulOptions& options = {}) {
  return detail::matmul(ctx, nullptr, x, w, y, options);
}

// The same under a plan, which refuses a call that it was not made for.
inline Status matmul(const Context& ctx, const MatmulPlan& plan, const Operand& x, const Operand& w, const MutView& y,
                     const MatmulOptions& options = {}) {
  return detail::matmul(ctx, &detail::state_of(plan), x, w, y, options);
}

// Checks a call and decides its back end, algorithm and workspace size. Unless it tunes, it reads only an
// input_scale on the host.
inline Result<MatmulPlan> plan_matmul(const Context& ctx, const Operand& x, const Operand& w, const MutView& y,
                                      const MatmulOptions& options = {}) {
  using namespace detail;
  Result<LayerProblem> layer = first_problem("plan_matmul", ctx, x, w, y, options);
  if (!layer.ok()) return layer.status();
  if (state_of(ctx).lent_bytes() == 0) layer->whole.max_scratch_bytes = INT64_MAX;  // the workspace is yet to be made
  layer->whole.for_fewer_rows = true;
  Result<PlanState> state = PlanState::make(ctx, *layer, options.addend.present(), options.tune);
  if (!state.ok()) return state.status();
  return Access::make<MatmulPlan>(*std::move(state));
}

// The back end, kernel and workspace of this call, and why each other back end would not run it.
inline Result<Resolution> explain_matmul(const Context& ctx, const Operand& x, const Operand& w, const MutView& y,
                                         const MatmulOptions& options = {}) {
  using namespace detail;
  const char* op = "explain_matmul";
  const Result<LayerProblem> layer = first_problem(op, ctx, x, w, y, options);
  if (!layer.ok()) return layer.status();
  Plan plan;
  const bool through_sums = layer->whole.has_epilogue() && !prepare_fused(op, ctx, layer->whole, plan);
  const MatmulProblem p = through_sums ? layer->bare(0, ctx) : layer->whole;
  const Request request = matmul_request(op, p);
  SCANT_DETAIL_TRY(prepare(ctx, request, plan));
  Resolution resolution = explain(ctx, request, plan);
  resolution.kernel = describe(ctx, p, plan);
  if (!through_sums) return resolution;
  resolution.kernel += describe_epilogue(layer->whole);
  resolution.workspace_bytes += layer->sums_bytes(ctx);
  if (layer->products() == 2) {
    SCANT_DETAIL_TRY(prepare(ctx, matmul_request(op, layer->bare(1, ctx)), plan));
    resolution.workspace_bytes += workspace_for(ctx, plan.scratch_bytes);
  }
  return resolution;
}

}  // namespace scant
