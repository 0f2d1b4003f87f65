// An expert layer in a target's memory, with its result in double.
#pragma once

#include <vector>

#include "support/layer_oracle.hpp"

namespace scant::test {

struct ExpertShape {
  int64_t experts = 4;
  int64_t tokens = 3;
  int64_t choices = 2;
  int64_t hidden = 64;
  int64_t inner = 32;
};

// One projection. It throws if the library refuses it.
struct PlacedExperts {
  PlacedExperts() = default;
  PlacedExperts(Target& target, const WeightKind& kind, const Dims& shape, uint64_t seed, bool repacks);

  std::vector<PlacedWeight> each;
  ExpertWeights weights;
};

// Its ids repeat in a row, hold -1, and leave the last expert out. A test may change them, and then upload().
struct ExpertProblem {
  ExpertProblem(Target on, const WeightKind& kind, const ExpertShape& shape, const Activation& activation,
                DType dtype = DType::bf16, bool repacks = true);

  int32_t id(int64_t token, int64_t choice) const { return static_cast<int32_t>(host_ids.get(token, choice)); }
  Values wanted() const;

  Result<ExpertsPlan> plan() const { return plan_experts(target.context(), x, layer, ids, weights, y, options); }
  Status queue(const Context& ctx) const { return apply_experts(ctx, x, layer, ids, weights, y, options); }
  // Under a plan, in a workspace of just its size.
  Status run() const;

  Target target;
  Grid host_x;
  Grid host_ids;
  Grid host_weights;
  Grid host_y;
  PlacedExperts gate;
  PlacedExperts up;
  PlacedExperts down;

  View x;
  ExpertLayer layer;
  View ids;
  View weights;
  MutView y;
  ExpertsOptions options;
};

}  // namespace scant::test
