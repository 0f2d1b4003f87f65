// repack() for all the experts of a projection.
#pragma once

#include <cstdint>
#include <utility>

#include "scant/ops/experts/weights.hpp"
#include "scant/ops/matmul/repack.hpp"

namespace scant {
namespace detail {

// The bytes of each expert. They are laid out for the back end that multiplies by ids, which on a card is not cuBLASLt.
inline Result<std::vector<int64_t>> expert_bytes(const char* op, const Context& ctx, const ExpertWeights& weights,
                                                 RepackOptions& options) {
  SCANT_DETAIL_TRY(check_experts(op, "weights", weights, ctx.device()));
  const ExpertWeightsState& state = *state_of(weights);
  const Result<const Backend*> backend =
      experts_backend(op, ctx, options.backend, features_of({state.set.first().format.family}));
  if (!backend.ok()) return backend.status();
  options.backend = (*backend)->full_name();
  std::vector<int64_t> sizes;
  for (const Operand& w : state.weights) {
    const Result<int64_t> bytes = repacked_bytes(ctx, w, options);
    if (!bytes.ok()) return bytes.status();
    sizes.push_back(*bytes);
  }
  return sizes;
}

}  // namespace detail

inline Result<int64_t> repacked_bytes(const Context& ctx, const ExpertWeights& weights, RepackOptions options = {}) {
  const Result<std::vector<int64_t>> sizes = detail::expert_bytes("repacked_bytes", ctx, weights, options);
  if (!sizes.ok()) return sizes.status();
  int64_t sum = 0;
  for (const int64_t bytes : *sizes) sum += bytes;
  return sum;
}

// As for one weight. The result still refers to the biases.
inline Result<ExpertWeights> repack(const Context& ctx, const ExpertWeights& weights, const MutView& storage,
                                    RepackOptions options = {}) {
  using namespace detail;
  const char* op = "repack";
  const Result<std::vector<int64_t>> sizes = expert_bytes(op, ctx, weights, options);
  if (!sizes.ok()) return sizes.status();
  int64_t sum = 0;
  for (const int64_t bytes : *sizes) sum += bytes;
  if (sum == 0) return weights;
  SCANT_DETAIL_TRY(check_storage(op, storage, sum, ctx.device()));
  SCANT_DETAIL_TRY(check_apart(op, "storage", storage, "weights", weights));
  std::vector<Operand> each = state_of(weights)->weights;
  auto* next = static_cast<uint8_t*>(storage.data());
  for (std::size_t i = 0; i < sizes->size(); next += (*sizes)[i++]) {
    const Result<Operand> one = repack(ctx, each[i], view(next, {(*sizes)[i]}).on(ctx.device()), options);
    if (!one.ok()) return one.status();
    each[i] = *one;
  }
  std::vector<Weight> owned = state_of(weights)->owned;  // of those that were not copied
  for (std::size_t i = 0; i < owned.size(); ++i) owned[i] = (*sizes)[i] == 0 ? owned[i] : Weight(each[i], nullptr);
  return make_expert_weights(op, ctx, std::move(each), state_of(weights)->biases, std::move(owned));
}

// The same into host memory that the result owns.
inline Result<ExpertWeights> repacked(const Context& ctx, const ExpertWeights& weights, RepackOptions options = {}) {
  using namespace detail;
  const char* op = "repacked";
  SCANT_DETAIL_TRY(check_on_host(op, ctx));
  const Result<int64_t> bytes = repacked_bytes(ctx, weights, options);
  if (!bytes.ok()) return bytes.status();
  if (*bytes == 0) return weights;
  std::vector<Operand> each;
  std::vector<Weight> owned;
  const ExpertWeightsState& old = *state_of(weights);
  for (std::size_t i = 0; i < old.weights.size(); ++i) {
    const Weight w = old.owned.empty() ? Weight(old.weights[i], nullptr) : old.owned[i];
    Result<Weight> one = repacked(ctx, w, options);
    if (!one.ok()) return one.status();
    each.push_back(owned.emplace_back(*std::move(one)).operand());
  }
  return make_expert_weights(op, ctx, std::move(each), old.biases, std::move(owned));
}

}  // namespace scant
