// The one resolver: which back end runs a request, and why each other one does not.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "scant/core/plan.hpp"

namespace scant {

struct Declined {
  std::string backend{};  // as it can be forced, such as "cuda/cublaslt"
  std::string reason{};
};

struct Resolution {
  std::string backend{};  // "reference", "cpu", "cuda" or an engine's own
  std::string kernel{};   // for people to read; the text may change between releases
  std::vector<Declined> declined{};
  // Of one explained call: enough for any with the same shapes, strides and alignment, in contexts made alike.
  int64_t workspace_bytes = 0;
};

namespace detail {

// A set of one family's optional features. A back end that lacks one never gets a request that uses it.
struct Features {
  uint32_t bits = 0;
  const char* (*name)(int bit) = nullptr;

  // `first` goes before the first name, and `rest` before each other one.
  SCANT_DETAIL_COLD void list(Text& text, const char* first, const char* rest) const {
    for (int bit = 0; bit < 32; ++bit) {
      if ((bits >> bit & 1U) != 0) text.add(std::exchange(first, rest), name(bit));
    }
  }

  bool are_among(uint32_t declared, Text* why) const {
    const Features missing{bits & ~declared, name};
    if (why != nullptr) missing.list(*why, "does not support ", ", ");
    return missing.bits == 0;
  }
};

constexpr bool is_forced(std::string_view backend) { return !backend.empty() && backend != "auto"; }

struct Request {
  const char* op = "";
  Ops family = Ops::quant;
  std::string_view forced{};  // empty or "auto" leaves the choice to the resolver
  Features features{};
  // Optional. Fills in the plan of plan.backend, or declines and adds the reason to `why` unless that is null.
  bool (*prepare)(const ContextState&, const void* problem, Plan& plan, Text* why) = nullptr;
  const void* problem = nullptr;
};

inline bool prepare_on(const ContextState& state, const Backend& backend, const Request& request, Plan& plan,
                       Text* why) {
  if (is_forced(request.forced) && !backend.answers_to(request.forced)) {
    if (why != nullptr) why->add("\"", request.forced, "\" was requested");
    return false;
  }
  if (backend.device != state.device().kind()) {
    if (why != nullptr)
      why->add("needs a device like ", Device(backend.device), ", but the context is on ", state.device());
    return false;
  }
  if (backend.obstacle != nullptr) {
    if (why != nullptr) why->add(backend.obstacle);
    return false;
  }
  if (!request.features.are_among(backend.features, why)) return false;
  plan.backend = &backend;
  plan.scratch_bytes = plan.min_rows = 0;
  return request.prepare == nullptr || request.prepare(state, request.problem, plan, why);
}

SCANT_DETAIL_COLD inline Status no_backend(const ContextState& state, const Request& request) {
  Text names;
  Text reasons;
  for (const Backend& backend : state) {
    if (backend.family != request.family) continue;
    names.add(names.empty() ? "\"" : ", \"", backend.full_name(), "\"");
    if (is_forced(request.forced) && !backend.answers_to(request.forced)) continue;
    Text why;
    Plan unused;
    prepare_on(state, backend, request, unused, &why);
    reasons.add(reasons.empty() ? "\"" : "; \"", backend.full_name(), "\" ", why);
  }
  const StatusCode code = StatusCode::unsupported;
  if (names.empty()) return fail(code, request.op, ": ctx has no backend for this op; include its family in the Ops");
  if (reasons.empty()) {
    return fail(code, request.op, ": backend \"", request.forced, "\" was requested, but ctx has only ", names);
  }
  return fail(code, request.op, ": no backend can run this call: ", reasons);
}

// Asks the back ends in order of priority, each at most once. Allocates only when it fails.
inline Status prepare(const Context& ctx, const Request& request, Plan& plan) {
  const ContextState& state = state_of(ctx);
  static_assert(ContextState::max_backends <= 32);
  for (uint32_t declined = 0;;) {
    const Backend* best = nullptr;
    for (const Backend& backend : state) {
      if (backend.family != request.family || (declined >> (&backend - state.begin()) & 1U) != 0) continue;
      if (best == nullptr || backend.priority > best->priority) best = &backend;
    }
    if (best == nullptr) return no_backend(state, request);
    if (prepare_on(state, *best, request, plan, nullptr)) return {};
    declined |= 1U << (best - state.begin());
  }
}

// For an op that needs no scratch memory, so that its plan is the kernels alone.
template <class Kernels>
Result<const Kernels*> prepare_kernels(const Context& ctx, const Request& request) {
  Plan plan;
  SCANT_DETAIL_TRY(prepare(ctx, request, plan));
  return &plan.kernels<Kernels>();
}

// A prepared plan as users see it, with the reason why each other back end was passed over.
inline Resolution explain(const Context& ctx, const Request& request, const Plan& plan) {
  const Backend& chosen = *plan.backend;
  Resolution resolution{chosen.name, chosen.variant, {}, workspace_for(ctx, plan.scratch_bytes)};
  for (const Backend& backend : state_of(ctx)) {
    if (backend.family != request.family || &backend == &chosen) continue;
    Text why;
    Plan other;
    if (prepare_on(state_of(ctx), backend, request, other, &why))
      why.add("could run it, but \"", chosen.full_name(), "\" ranks higher");
    resolution.declined.push_back({backend.full_name(), why.c_str()});
  }
  return resolution;
}

}  // namespace detail

// The back end that serves one family of ops in this context. explain_matmul() answers for one particular call.
inline Result<Resolution> explain(const Context& ctx, Ops family, std::string_view backend = {}) {
  const auto bits = static_cast<uint32_t>(family);
  if ((bits & (bits - 1)) != 0) return detail::refuse("explain", "family is a set of several, but must be one of them");
  const detail::Request request{"explain", family, backend};
  detail::Plan plan;
  SCANT_DETAIL_TRY(detail::prepare(ctx, request, plan));
  return detail::explain(ctx, request, plan);
}

}  // namespace scant
