// One projection of all the experts of a layer.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "scant/ops/experts/kernels.hpp"
#include "scant/ops/matmul/plan.hpp"
#include "scant/ops/quant/weight.hpp"

namespace scant {

class ExpertWeights;

namespace detail {

struct ExpertWeightsState {
  ExpertSet set;
  std::vector<Operand> weights;
  std::vector<View> biases;
  // The bounds of each expert's tensors, by their first bytes. An end is the last of all up to it.
  std::vector<std::pair<uintptr_t, uintptr_t>> bounds;
  std::vector<Weight> owned{};

  Device device() const { return weights[0].data().device(); }
};

const ExpertWeightsState* state_of(const ExpertWeights& weights);

}  // namespace detail

// Made by expert_weights(). It refers to the experts' tensors, and owns only a table of them, which its copies share.
class ExpertWeights {
 public:
  // Absent, as for "no gate".
  ExpertWeights() = default;

  int64_t size() const { return state_ != nullptr ? static_cast<int64_t>(state_->weights.size()) : 0; }
  // Of each expert.
  int64_t rows() const { return state_ != nullptr ? state_->set.first().rows : 0; }
  int64_t cols() const { return state_ != nullptr ? state_->set.first().cols : 0; }

 private:
  friend struct detail::Access;
  explicit ExpertWeights(detail::ExpertWeightsState state)
      : state_(std::make_shared<const detail::ExpertWeightsState>(std::move(state))) {}
  friend const detail::ExpertWeightsState* detail::state_of(const ExpertWeights& weights);

  std::shared_ptr<const detail::ExpertWeightsState> state_;
};

namespace detail {

inline const ExpertWeightsState* state_of(const ExpertWeights& weights) { return weights.state_.get(); }

// The first back end that reads these formats and has kernels for experts.
inline Result<const Backend*> experts_backend(const char* op, const Context& ctx, std::string_view forced,
                                              uint32_t families) {
  const auto ask = [](const ContextState& /*state*/, const void* problem, Plan& plan, Text* why) {
    const ExpertKernels* kernels = plan.kernels<MatmulKernels>().experts;
    if (kernels == nullptr && why != nullptr) why->add("has no product by ids");
    for (int i = 0; kernels != nullptr && kernels->reads != nullptr && i < family_count; ++i) {
      const auto family = static_cast<Family>(i);
      if ((*static_cast<const uint32_t*>(problem) & features_of({family})) == 0 || kernels->reads(family)) continue;
      if (why != nullptr) why->add("was compiled without ", name_of(family));
      return false;
    }
    return kernels != nullptr;
  };
  Plan plan;
  SCANT_DETAIL_TRY(prepare(ctx, {op, Ops::matmul, forced, {families, matmul_feature_name}, ask, &families}, plan));
  return plan.backend;
}

inline const MatmulKernels& kernels_of(const Backend& backend) {
  return *static_cast<const MatmulKernels*>(backend.kernels);
}

inline Status check_expert(const char* op, std::size_t i, const Operand& w, const View& bias, const Operand& first,
                           Device device) {
  const Text name = Text().add("weights[", i, "]");
  SCANT_DETAIL_TRY(check_operand(op, name.c_str(), w, device));
  if (format_of(w) != format_of(first) || w.rows() != first.rows() || w.cols() != first.cols()) {
    return refuse(op, name, " is ", Dims{w.rows(), w.cols()}, " in ", format_of(w),
                  ", but must have the shape and layout of weights[0], ", Dims{first.rows(), first.cols()}, " in ",
                  format_of(first));
  }
  return check_term(op, Text().add("biases[", i, "]").c_str(), bias, {w.rows()}, device);
}

inline bool lie_alike(const ExpertMatrix& a, const ExpertMatrix& b) {
  return lie_alike(a.w, b.w) && lie_alike(a.bias, b.bias) && a.w.format.scale == b.w.format.scale &&
         a.w.records.bytes == b.w.records.bytes && a.w.records.cols == b.w.records.cols &&
         a.w.sorted.length == b.w.sorted.length;
}

inline Result<ExpertWeights> make_expert_weights(const char* op, const Context& ctx, std::vector<Operand> weights,
                                                 std::vector<View> biases, std::vector<Weight> owned = {}) {
  ExpertWeightsState state;
  state.weights = std::move(weights);
  state.biases = std::move(biases);
  state.owned = std::move(owned);
  const std::size_t count = state.weights.size();
  if (count == 0 || count > max_routed_experts)
    return refuse(op, "there are ", count, " weights, but there must be from 1 to ", max_routed_experts);
  if (state.biases.empty()) state.biases.resize(count);
  if (state.biases.size() != count)
    return refuse(op, "there are ", state.biases.size(), " biases, but there must be none or ", count,
                  ", one for each weight");
  for (std::size_t i = 0; i < count; ++i) {
    const Operand& w = state.weights[i];
    SCANT_DETAIL_TRY(check_expert(op, i, w, state.biases[i], state.weights[0], ctx.device()));
    const ExpertMatrix& expert =
        state.set.experts.emplace_back(ExpertMatrix{matrix_of(w), row_matrix(state.biases[i])});
    state.set.lie_alike = state.set.lie_alike && lie_alike(expert, state.set.experts[0]);
    state.set.max_sorted_length = max(state.set.max_sorted_length, expert.w.sorted.length);
    const auto add_bounds = [&](const View& part) {
      if (const Footprint bytes(part); bytes.begin != bytes.end) state.bounds.emplace_back(bytes.begin, bytes.end);
      return Status();
    };
    SCANT_DETAIL_TRY(for_each_part(w, add_bounds));
    SCANT_DETAIL_TRY(add_bounds(state.biases[i]));
  }
  std::sort(state.bounds.begin(), state.bounds.end());
  for (std::size_t i = 1; i < state.bounds.size(); ++i)
    state.bounds[i].second = std::max(state.bounds[i].second, state.bounds[i - 1].second);
  const Result<const Backend*> backend = experts_backend(op, ctx, {}, features_of({state.set.first().format.family}));
  if (!backend.ok()) return backend.status();
  if (const auto upload = kernels_of(**backend).experts->upload) SCANT_DETAIL_TRY(upload(state_of(ctx), state.set));
  return Access::make<ExpertWeights>(std::move(state));
}

inline Status check_experts(const char* op, const char* arg, const ExpertWeights& weights, Device device) {
  if (state_of(weights) == nullptr)
    return refuse(op, arg, " is absent, but is required; make it with expert_weights()");
  if (state_of(weights)->device() == device) return {};
  return refuse(op, arg, " is on device ", state_of(weights)->device(), ", but must be on ", device);
}

// One search of the bounds clears nearly every output, however many experts there are.
inline Status check_apart(const char* op, const char* written_arg, const Footprint& written, const char* arg,
                          const ExpertWeights& weights) {
  const ExpertWeightsState* state = state_of(weights);
  if (state == nullptr) return {};
  const auto after = std::lower_bound(state->bounds.begin(), state->bounds.end(), std::pair(written.end, uintptr_t{0}));
  if (after == state->bounds.begin() || (after - 1)->second <= written.begin) return {};
  for (std::size_t i = 0; i < state->weights.size(); ++i) {
    SCANT_DETAIL_TRY(check_apart(op, written_arg, written, arg, state->weights[i]));
    SCANT_DETAIL_TRY(check_apart(op, written_arg, written, arg, state->biases[i]));
  }
  return {};
}

}  // namespace detail

// From a list of weights [N, K] of one layout and shape, and none or as many biases [N], each of which may be absent.
// No tensor is copied. On a card it allocates a small table there and waits for the stream, so call it at load time.
inline Result<ExpertWeights> expert_weights(const Context& ctx, std::vector<Operand> weights,
                                            std::vector<View> biases = {}) {
  return detail::make_expert_weights("expert_weights", ctx, std::move(weights), std::move(biases));
}

// The same from weights that own their memory, which the result shares.
inline Result<ExpertWeights> expert_weights(const Context& ctx, const std::vector<Weight>& weights,
                                            std::vector<View> biases = {}) {
  return detail::make_expert_weights("expert_weights", ctx, {weights.begin(), weights.end()}, std::move(biases),
                                     weights);
}

// The same from a stack [E, N, K], and perhaps biases [E, N].
inline Result<ExpertWeights> expert_weights(const Context& ctx, const Operand& stack, const View& biases = {}) {
  using namespace detail;
  const char* op = "expert_weights";
  SCANT_DETAIL_TRY(check_input(op, "stack", stack.data(), ctx.device()));
  if (stack.experts() < 1 || stack.experts() > max_routed_experts)
    return refuse(op, "stack has shape ", stack.data().shape(), ", but must have 3 axes, the first of 1 to ",
                  max_routed_experts, " experts");
  SCANT_DETAIL_TRY(check_term(op, "biases", biases, {stack.experts(), stack.rows()}, ctx.device()));
  std::vector<Operand> each;
  std::vector<View> own_biases;
  for (int64_t i = 0; i < stack.experts(); ++i) {
    each.push_back(*stack.expert(i));
    own_biases.push_back(biases.at(i));
  }
  return make_expert_weights(op, ctx, std::move(each), std::move(own_biases));
}

}  // namespace scant
