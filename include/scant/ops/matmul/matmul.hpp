// matmul(), and planning and explaining it.
#pragma once

#include "scant/ops/matmul/checks.hpp"
#include "scant/ops/matmul/options.hpp"
#include "scant/ops/matmul/plan.hpp"

namespace scant {
namespace detail {

inline Status matmul(const Context& ctx, const PlanState* stored, const Operand& x, const Operand& w, const MutView& y,
                     const MatmulOptions& options) {
  const Result<MatmulProblem> p = check_matmul("matmul", ctx, x, w, y, options);
  if (!p.ok()) return p.status();
  SCANT_DETAIL_TRY(check_matmul_memory(ctx, x, w, y, options));
  Plan plan;
  SCANT_DETAIL_TRY(stored != nullptr ? stored->restore(ctx, *p, plan)
                                     : prepare(ctx, matmul_request("matmul", *p), plan));
  const auto& kernels = plan.kernels<MatmulKernels>();
  if (p->is_empty()) return y.size() == 0 ? Status() : kernels.write_bias(state_of(ctx), *p);
  return run_plan("matmul", ctx, plan, [&](uint8_t* scratch) { return kernels.run(state_of(ctx), *p, plan, scratch); });
}

}  // namespace detail

// y[m, n] = sum over k of x[m, k] * w[n, k], plus bias[n]; summed in f32 and rounded once to y's f32, f16 or bf16.
// x [M, K] and w [N, K] are views of dense matrices, or quantized operands. If x is quantized, w must be too. M, N and
// K may be 0.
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
  Result<MatmulProblem> p = check_matmul("plan_matmul", ctx, x, w, y, options);
  if (!p.ok()) return p.status();
  if (state_of(ctx).lent_bytes() == 0) p->max_scratch_bytes = INT64_MAX;  // the workspace is yet to be made
  p->for_fewer_rows = true;
  PlanState state{MatmulSignature(*p), x.rows()};
  if (options.tune) SCANT_DETAIL_TRY(state.tune(ctx, *p));
  SCANT_DETAIL_TRY(state.main.prepare(ctx, *p));
  if (state.main.min_rows() != 0) {
    p->x.rows = p->y.rows = state.main.min_rows() - 1;
    SCANT_DETAIL_TRY(state.fewer.prepare(ctx, *p));
  }
  state.workspace_bytes = workspace_for(
      ctx, max(max(state.main.scratch_bytes(), state.fewer.scratch_bytes()), state.tuned.scratch_bytes()));
  return Access::make<MatmulPlan>(std::move(state));
}

// The back end, kernel and workspace of this call, and why each other back end would not run it.
inline Result<Resolution> explain_matmul(const Context& ctx, const Operand& x, const Operand& w, const MutView& y,
                                         const MatmulOptions& options = {}) {
  using namespace detail;
  const Result<MatmulProblem> p = check_matmul("explain_matmul", ctx, x, w, y, options);
  if (!p.ok()) return p.status();
  const Request request = matmul_request("explain_matmul", *p);
  Plan plan;
  SCANT_DETAIL_TRY(prepare(ctx, request, plan));
  Resolution resolution = explain(ctx, request, plan);
  resolution.kernel = describe(ctx, *p, plan);
  return resolution;
}

}  // namespace scant
