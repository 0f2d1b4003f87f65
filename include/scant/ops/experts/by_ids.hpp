// The product by ids: each slot of each token meets the weight of its own expert.
#pragma once

#include <cstdint>
#include <string_view>

#include "scant/ops/experts/plan.hpp"

namespace scant {

// As in MatmulOptions.
struct ByIdsOptions {
  Activations activations = Activations::automatic;
  bool full_precision = false;
  std::string_view backend{};
};

namespace detail {

struct ByIdsCall {
  RoutedProblem p;
  const Backend* backend;
};

inline Result<ByIdsCall> check_by_ids(const char* op, const Context& ctx, const View& x, const ExpertWeights& w,
                                      const View& ids, const MutView& y, const ByIdsOptions& options,
                                      std::string_view forced) {
  const Device device = ctx.device();
  SCANT_DETAIL_TRY(check_experts(op, "w", w, device));
  const Result<Routes> routes = check_routes(op, ids, w.size(), device);
  if (!routes.ok()) return routes.status();
  SCANT_DETAIL_TRY(check_input(op, "x", x, device));
  SCANT_DETAIL_TRY(check_wide(op, "x", x));
  const Dims by_token{routes->tokens, w.cols()};
  const Dims by_slot{routes->tokens, routes->per_token, w.cols()};
  if (x.shape() != by_token && x.shape() != by_slot)
    return refuse(op, "x has shape ", x.shape(), ", but ids and w need ", by_token, ", or ", by_slot,
                  " with a row for each slot");
  SCANT_DETAIL_TRY(check_y(op, "y", y, by_slot, w.rows(), device));
  if (!as_rows(x).present() || !as_rows(y).present()) {
    return refuse(op, "x has strides ", x.strides(), " and y ", y.strides(),
                  ", but one stride must lead through all slots of each");
  }
  SCANT_DETAIL_TRY(check_precision(op, options.activations, options.full_precision));
  const ExpertSet& set = state_of(w)->set;
  const Result<const Backend*> backend = experts_backend(op, ctx, forced, features_of({set.first().format.family}));
  if (!backend.ok()) return backend.status();
  RoutedProblem p{
      *routes, matrix_of(as_rows(x)), x.rank() == 2 ? routes->per_token : 1, {{&set, matrix_of(as_rows(y))}}};
  p.clears = true;
  p.full_precision = options.full_precision;
  p.int8_x = options.activations == Activations::int8;
  return ByIdsCall{p, *backend};
}

inline Status matmul_by_ids(const Context& ctx, const ExpertsPlanState* stored, const View& x, const ExpertWeights& w,
                            const View& ids, const MutView& y, const ByIdsOptions& options) {
  const char* op = "matmul_by_ids";
  const Result<ByIdsCall> call = check_by_ids(op, ctx, x, w, ids, y, options, backend_under(stored, options.backend));
  if (!call.ok()) return call.status();
  if (stored != nullptr)
    SCANT_DETAIL_TRY(
        stored->check(op, *call->backend, call->p.routes.tokens, workspace_of(ctx, *call->backend, call->p)));
  const auto check_inputs = [&](const char* arg, const Footprint& written) {
    SCANT_DETAIL_TRY(check_apart(op, arg, written, "x", x));
    SCANT_DETAIL_TRY(check_apart(op, arg, written, "ids", ids));
    return check_apart(op, arg, written, "w", w);
  };
  SCANT_DETAIL_TRY(check_written(op, ctx, "y", y, check_inputs));
  SCANT_DETAIL_TRY(check_expert_ids(op, call->p.routes, ctx.device()));
  return run_routed(op, ctx, *call->backend, call->p);
}

}  // namespace detail

// y[t, s] = x[t] w[ids[t, s]]^T + bias[ids[t, s]], or zeros where the id is -1. ids is i32 [T, k] and y [T, k, N]. x is
// [T, K], or [T, k, K] with a row for each slot. On a card a bad id gives a row of NaN, and the next wait reports it.
inline Status matmul_by_ids(const Context& ctx, const View& x, const ExpertWeights& w, const View& ids,
                            const MutView& y, const ByIdsOptions& options = {}) {
  return detail::matmul_by_ids(ctx, nullptr, x, w, ids, y, options);
}

// The same under a plan, which refuses a call that does not fit it.
inline Status matmul_by_ids(const Context& ctx, const ExpertsPlan& plan, const View& x, const ExpertWeights& w,
                            const View& ids, const MutView& y, const ByIdsOptions& options = {}) {
  return detail::matmul_by_ids(ctx, &detail::state_of(plan), x, w, ids, y, options);
}

// Checks a call and sizes its workspace. It reads no tensor.
inline Result<ExpertsPlan> plan_matmul_by_ids(const Context& ctx, const View& x, const ExpertWeights& w,
                                              const View& ids, const MutView& y, const ByIdsOptions& options = {}) {
  using namespace detail;
  const Result<ByIdsCall> call = check_by_ids("plan_matmul_by_ids", ctx, x, w, ids, y, options, options.backend);
  if (!call.ok()) return call.status();
  return Access::make<ExpertsPlan>(
      ExpertsPlanState::of(ctx, *call->backend, call->p, workspace_of(ctx, *call->backend, call->p)));
}

}  // namespace scant
