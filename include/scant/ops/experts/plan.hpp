// What the two expert ops share: the check of the routes, and their plan.
#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "scant/ops/experts/weights.hpp"

namespace scant {

class ExpertsPlan;

namespace detail {

// ids [tokens, choices], whose values are not read.
inline Result<Routes> check_routes(const char* op, const View& ids, int64_t experts, Device device) {
  SCANT_DETAIL_TRY(check_input(op, "ids", ids, device));
  if (ids.dtype() != DType::i32 || ids.rank() != 2 ||
      max(max(ids.shape()[0], ids.shape()[1]), ids.size()) > INT32_MAX / 2) {
    return refuse(op, "ids is ", ids.dtype(), " ", ids.shape(),
                  ", but must be i32 [tokens, choices], with fewer than 2^30 of them");
  }
  return Routes{static_cast<const uint8_t*>(ids.data()),
                4 * ids.strides()[0],
                4 * ids.strides()[1],
                static_cast<int32_t>(ids.shape()[0]),
                static_cast<int32_t>(ids.shape()[1]),
                static_cast<int32_t>(experts)};
}

inline Status check_expert_ids(const char* op, const Routes& routes, Device device) {
  for (int32_t slot = 0; device.kind() == DeviceKind::cpu && slot < routes.slots(); ++slot) {
    if (const int32_t id = routes.id_of(slot); id < -1 || id >= routes.experts) {
      return refuse(op, "ids holds ", id, " at ", Dims{slot / routes.per_token, slot % routes.per_token},
                    ", but an id must be -1, or at least 0 and below ", routes.experts, ", the number of experts");
    }
  }
  return {};
}

inline Status check_precision(const char* op, Activations activations, bool full_precision) {
  SCANT_DETAIL_TRY(check_known(op, activations));
  if (activations != Activations::int8 || !full_precision) return {};
  return refuse(op, "activations is int8 and full_precision is set, but only one of them can hold");
}

inline bool is_empty(const RoutedProblem& p) { return p.routes.slots() == 0 || p.parts[0].y.cols == 0; }

inline int64_t workspace_of(const Context& ctx, const Backend& backend, const RoutedProblem& p) {
  return is_empty(p) ? 0 : workspace_for(ctx, kernels_of(backend).experts->scratch_bytes(state_of(ctx), p));
}

inline Status run_routed(const char* op, const Context& ctx, const Backend& backend, const RoutedProblem& p) {
  if (is_empty(p)) return {};
  return state_of(ctx).with_scratch(op, workspace_of(ctx, backend, p), [&](uint8_t* scratch) {
    return kernels_of(backend).experts->run(state_of(ctx), p, scratch);
  });
}

// Kernels are chosen by each expert's number of rows, which only the ids tell. So a plan holds the back end and a
// bound.
struct ExpertsPlanState {
  const char* backend;
  const char* forced;
  std::string kernel;
  int64_t tokens;
  int64_t workspace_bytes;

  static ExpertsPlanState of(const Context& ctx, const Backend& backend, const RoutedProblem& first,
                             int64_t workspace_bytes) {
    Text text;
    text.add(backend.variant, is_empty(first) ? " with nothing to do" : " ");
    if (!is_empty(first)) kernels_of(backend).experts->describe(state_of(ctx), first, text);
    return {backend.name, backend.full_name(), text.c_str(), first.routes.tokens, workspace_bytes};
  }

  Status check(const char* op, const Backend& chosen, int64_t called_tokens, int64_t bytes) const {
    if (called_tokens > tokens)
      return refuse(op, "ids has ", called_tokens, " tokens, but the plan is for at most ", tokens);
    if (!chosen.answers_to(forced))
      return refuse(op, "backend \"", chosen.full_name(), "\" was requested, but the plan is for \"", forced, "\"");
    if (bytes <= workspace_bytes) return {};
    return refuse(op, "the call needs a workspace of ", bytes, " bytes, but the plan has ", workspace_bytes,
                  "; make the plan with the same shapes, layouts, alignment and options");
  }
};

const ExpertsPlanState& state_of(const ExpertsPlan& plan);

}  // namespace detail

// An immutable value that refers to no data. It is good for any ids, and any layer of the planned shapes and layouts,
// with up to the planned number of tokens, in contexts made alike.
class ExpertsPlan {
 public:
  const char* backend() const { return state_.backend; }
  // For people to read: the first product's kernel, where max_tokens() are spread evenly.
  const std::string& kernel() const { return state_.kernel; }
  int64_t max_tokens() const { return state_.tokens; }
  int64_t workspace_bytes() const { return state_.workspace_bytes; }

 private:
  friend struct detail::Access;
  explicit ExpertsPlan(detail::ExpertsPlanState state) : state_(std::move(state)) {}
  friend const detail::ExpertsPlanState& detail::state_of(const ExpertsPlan& plan);

  detail::ExpertsPlanState state_;
};

namespace detail {

inline const ExpertsPlanState& state_of(const ExpertsPlan& plan) { return plan.state_; }

inline std::string_view backend_under(const ExpertsPlanState* stored, std::string_view asked) {
  return stored != nullptr && !is_forced(asked) ? stored->forced : asked;
}

}  // namespace detail
}  // namespace scant
