#include "support/expert_problem.hpp"

#include "scant/exceptions.hpp"
#include "support/random.hpp"

namespace scant::test {

PlacedExperts::PlacedExperts(Target& target, const WeightKind& kind, const Dims& shape, uint64_t seed, bool repacks) {
  std::vector<Operand> operands;
  std::vector<View> biases;
  for (int64_t e = 0; e < shape[0]; ++e) {
    const PlacedWeight& one = each.emplace_back(target, kind, shape[1], shape[2], seed + 3 * static_cast<uint64_t>(e));
    operands.push_back(one.operand);
    biases.push_back(one.bias);
  }
  const Context ctx = target.context();
  weights = or_throw(expert_weights(ctx, operands, biases));
  if (!repacks) return;
  const MutView storage = target.allocate(or_throw(repacked_bytes(ctx, weights, {target.backend()})));
  weights = or_throw(repack(ctx, weights, storage, {target.backend()}));
}

ExpertProblem::ExpertProblem(Target on, const WeightKind& kind, const ExpertShape& shape, const Activation& activation,
                             DType dtype, bool repacks)
    : target(std::move(on)),
      host_x(random_values(dtype, shape.tokens, shape.hidden, 1)),
      host_ids(DType::i32, shape.tokens, shape.choices),
      host_weights(random_values(DType::f32, shape.tokens, shape.choices, 2)),
      host_y(random_values(DType::f32, shape.tokens, shape.hidden, 3)),
      options(target.options<ExpertsOptions>()) {
  Random random(static_cast<uint64_t>(shape.tokens));
  for (int64_t t = 0; t < shape.tokens; ++t) {
    for (int64_t s = 0; s < shape.choices; ++s)
      host_ids.set(t, s, static_cast<uint32_t>(random.between(s == 0 ? 0 : -1, static_cast<int>(shape.experts) - 2)));
  }
  const bool is_separate = activation.order == GateOrder::separate;
  const int64_t width = is_separate || activation.order == GateOrder::none ? shape.inner : 2 * shape.inner;
  if (is_separate) gate = {target, kind, {shape.experts, width, shape.hidden}, 1, repacks};
  up = {target, kind, {shape.experts, width, shape.hidden}, 2, repacks};
  down = {target, kind, {shape.experts, shape.hidden, shape.inner}, 3, repacks};
  x = target.place(host_x);
  layer = {gate.weights, up.weights, down.weights, activation};
  ids = target.place(host_ids);
  weights = target.place(host_weights);
  y = target.place_output(host_y);
}

Values ExpertProblem::wanted() const {
  const Values rows = host_x;
  Values all(rows.rows, rows.cols);
  all.all.clear();
  for (int64_t t = 0; t < rows.rows; ++t) {
    Values sum(1, rows.cols);
    for (int64_t s = 0; s < host_ids.cols(); ++s) {
      if (id(t, s) < 0) continue;
      const auto e = static_cast<std::size_t>(id(t, s));
      const bool on_input = options.weight_on == WeightOn::input;
      const Values row = Values(1, rows.cols).add(rows.row(t), on_input ? host_weights.value(t, s) : 1);
      const Values sums =
          gate.each.empty() ? up.each[e].times(row) : side_by_side(gate.each[e].times(row), up.each[e].times(row));
      sum.add(down.each[e].times(activated(layer.activation, sums)), on_input ? 1 : host_weights.value(t, s));
    }
    all.all.insert(all.all.end(), sum.all.begin(), sum.all.end());
  }
  return all;
}

Status ExpertProblem::run() const {
  const Result<ExpertsPlan> planned = plan();
  if (!planned.ok()) return planned.status();
  return target.run(planned->workspace_bytes(), [&](const Context& ctx) {
    return apply_experts(ctx, *planned, x, layer, ids, weights, y, options);
  });
}

}  // namespace scant::test
