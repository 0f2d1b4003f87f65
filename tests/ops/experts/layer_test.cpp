// The whole expert layer, and the product by ids.
#include <cmath>

#include "support/executors.hpp"
#include "support/expert_problem.hpp"
#include "support/lora_problems.hpp"
#include "support/random.hpp"

namespace scant::test {
namespace {

SCANT_TARGET_SUITE(Experts, every_target({"sm80", "sm90_reversed"}));

constexpr Activation qwen{Nonlinearity::silu, GateOrder::separate};
constexpr Activation gpt_oss{Nonlinearity::silu, GateOrder::interleaved, 1.702F, 2, 1};
constexpr Activation activations[] = {qwen,
                                      gpt_oss,
                                      {Nonlinearity::gelu_tanh, GateOrder::gate_first},
                                      {Nonlinearity::gelu, GateOrder::up_first},
                                      {Nonlinearity::relu2}};

// Two products, and the activations between them in 16 bits.
double bound_of(const ExpertProblem& p) { return layer_bound(p.target, p.x.dtype()); }

testing::AssertionResult gives_its_definition(const ExpertProblem& p, bool adds_y = false) {
  const Values wanted = adds_y ? p.wanted().add(p.host_y) : p.wanted();
  const Status status = p.run();
  return status.ok() ? is_near(p.host_y, wanted, bound_of(p)) : succeeded(status);
}

TEST_P(Experts, MatchTheirDefinitionInEveryFormat) {
  std::size_t turn = 0;
  for (const WeightKind& kind : weight_kinds()) {
    for (const int64_t tokens : {1, 21}) {
      ++turn;
      ExpertProblem p(target(), kind, {3, tokens, 3, 128, 64}, activations[turn % 5], wide_dtypes[turn % 3],
                      turn % 4 != 1);
      if (turn % 3 == 0) p.options.weight_on = WeightOn::input;
      if (turn % 5 < 2) p.options.addend = p.y;
      EXPECT_TRUE(gives_its_definition(p, turn % 5 < 2)) << kind << ", turn " << turn;
    }
  }
}

TEST_P(Experts, TakeAnyShapeAndRoutes) {
  Random random(7);
  const std::vector<WeightKind> kinds = weight_kinds();
  for (uint64_t trial = 0; trial < target().trials(15); ++trial) {
    const ExpertShape shape{random.between(2, 40), random.between(1, 40), random.between(1, 4),
                            32 * random.between(1, 5), 32 * random.between(1, 2)};
    const WeightKind kind = random.pick(kinds);
    ExpertProblem p(target(), kind, shape, random.pick(activations), random.pick(wide_dtypes), random.coin());
    p.options.full_precision = trial % 5 == 4;
    p.x = p.target.place(p.host_x.placed(random.pick(awkward_placements)));
    p.ids = p.target.place(p.host_ids.placed(random.pick(awkward_placements)));
    p.weights = p.target.place(p.host_weights.placed(random.pick(awkward_placements)));
    p.host_y = blank_like(p.host_y, random.pick(awkward_placements));
    p.y = p.target.place_output(p.host_y);
    EXPECT_TRUE(gives_its_definition(p)) << kind << ", trial " << trial;
  }
}

TEST_P(Experts, GiveOneOfThemMoreRowsThanASlab) {
  const ExpertProblem p(target(), {mxfp4}, {2, target().is_card() ? 150 : 600, 2, 32, 32}, qwen);
  EXPECT_TRUE(gives_its_definition(p));
}

TEST_P(Experts, MayLieInDifferentWays) {
  ExpertProblem p(target(), {fp8_per_row}, {}, activations[4]);
  std::vector<Operand> operands;
  std::vector<View> biases;
  for (std::size_t e = 0; e < 4; ++e) {
    p.up.each[e] = {p.target, {fp8_per_row}, 32, 64, e, e != 1, awkward_placements[e]};
    operands.push_back(p.up.each[e].operand);
    biases.push_back(p.up.each[e].bias);
  }
  p.layer.up = *expert_weights(p.target.context(), operands, biases);
  EXPECT_TRUE(gives_its_definition(p));
}

TEST_P(Experts, OnOtherRanksAddNothingAndNoWorkIsValid) {
  for (const int64_t tokens : {1, 5}) {
    ExpertProblem p(target(), {gptq_4}, {4, tokens}, qwen);
    p.host_ids.fill(~0U);
    p.host_weights.fill(code_of(DType::f32, not_a_number));
    p.target.upload();
    ASSERT_TRUE(succeeded(p.run()));
    EXPECT_TRUE(all_equal(p.host_y, 0));
  }
  EXPECT_TRUE(gives_its_definition({target(), {bf16}, {4, 0}, qwen}));
  EXPECT_TRUE(gives_its_definition({target(), {bf16}, {4, 3, 0}, qwen}));
  EXPECT_TRUE(gives_its_definition({target(), {bf16}, {4, 3, 2, 64, 0}, qwen}));
}

// An outlier in x makes the CPU's guard multiply its row again.
TEST_P(Experts, KeepSmallValuesBesideAnOutlier) {
  Target on = target();
  Matrix w = random_matrix(fp8_per_row, 32, 64, 1);
  for (int64_t n = 0; n < 32; ++n) w.set_value(n, 0, 0);
  Grid x = random_values(DType::f32, 24, 64, 2);
  for (const int64_t row : {3, 17}) x.set_value(row, 0, 1e6);
  Grid ids(DType::i32, 24, 1);
  for (int64_t t = 0; t < 24; ++t) ids.set(t, 0, static_cast<uint32_t>(t % 2));
  const Result<ExpertWeights> weights = expert_weights(on.context(), {w.operand_on(on), w.operand_on(on)});
  const Grid y(DType::f32, 24, 32);
  const View rows = on.place(x);
  const View listed = on.place(ids);
  const MutView to = on.place_output(y).reshaped({24, 1, 32});
  ASSERT_TRUE(succeeded(on.run(ample_bytes * 4, [&](const Context& ctx) {
    return matmul_by_ids(ctx, rows, *weights, listed, to, on.options<ByIdsOptions>());
  })));
  PlacedWeight plain(on, {f32}, 32, 64, 1, false);
  plain.values.all = w.values();
  EXPECT_TRUE(is_near(y, plain.times(x), layer_bound(on)));
}

TEST_P(Experts, HaveAnAdapterEach) {
  for (const Activation& activation : {qwen, gpt_oss}) {
    ExpertProblem p(target(), {mxfp4}, {4, 7}, activation);
    const auto adapt = [&](PlacedExperts& experts, uint64_t seed) {
      Grid slots(DType::u8, 1, 4 * int64_t{sizeof(LoraSlot)});
      for (std::size_t e = 0; e < 4; ++e) {
        Values& w = experts.each[e].values;
        TestAdapter adapter = ternary_adapter(w.cols, 2, w.rows, DType::bf16, seed + 2 * e);
        adapter.scale = 0.125F;
        const LoraSlot slot = e == 1 ? LoraSlot() : adapter.slot_on(p.target);
        std::memcpy(static_cast<uint8_t*>(slots.view().data()) + e * sizeof slot, &slot, sizeof slot);
        if (e != 1) w.add({w.rows, w.cols, adapter.update()}, 0.5);
      }
      return LoraTable{static_cast<const LoraSlot*>(p.target.place(slots).data()), 4, 2, 0, -1, p.target.device()};
    };
    if (activation.order == GateOrder::separate) p.options.gate_lora = adapt(p.gate, 2);
    p.options.up_lora = adapt(p.up, 4);
    p.options.down_lora = adapt(p.down, 6);
    p.options.lora_strength = 0.5F;
    EXPECT_TRUE(gives_its_definition(p));
  }
}

TEST_P(Experts, ByIdsTakeAStackInEitherOrientationAndARowForEachSlot) {
  for (const bool transposed : {false, true}) {
    for (const int64_t x_rows : {5, 15}) {
      ExpertProblem p(target(), {bf16}, {3, 5, 3}, qwen);
      Target& on = p.target;
      const Grid stack = random_values(DType::bf16, 3 * 32, 32, 1);
      const Grid biases = random_values(DType::f32, 3, 32, 2);
      const View stored = on.place(stack).reshaped({3, 32, 32});
      const Result<ExpertWeights> w =
          expert_weights(on.context(), transposed ? stored.transposed() : stored, on.place(biases));
      ASSERT_TRUE(succeeded(w));
      const Grid x = random_values(DType::bf16, x_rows, 32, 3);
      const Grid y(DType::f32, 15, 32);
      Values wanted(15, 32);
      for (int64_t slot = 0; slot < 15; ++slot) {
        const int64_t e = p.id(slot / 3, slot % 3);
        for (int64_t n = 0; n < 32 && e >= 0; ++n) {
          wanted.at(slot, n) = biases.value(e, n);
          for (int64_t k = 0; k < 32; ++k)
            wanted.at(slot, n) +=
                x.value(slot * x_rows / 15, k) * (transposed ? stack.value(32 * e + k, n) : stack.value(32 * e + n, k));
        }
      }
      const View rows = on.place(x).reshaped(x_rows == 5 ? Dims{5, 32} : Dims{5, 3, 32});
      const MutView to = on.place_output(y).reshaped({5, 3, 32});
      const auto options = on.options<ByIdsOptions>();
      const Result<ExpertsPlan> plan = plan_matmul_by_ids(on.context(), rows, *w, p.ids, to, options);
      ASSERT_TRUE(succeeded(plan));
      ASSERT_TRUE(succeeded(on.run(plan->workspace_bytes(), [&](const Context& ctx) {
        return matmul_by_ids(ctx, *plan, rows, *w, p.ids, to, options);
      })));
      EXPECT_TRUE(is_near(y, wanted, 1e-5));
    }
  }
}

TEST_P(Experts, NeedNoMoreWorkspaceForMoreOfThemOrForFewerTokens) {
  const ExpertProblem few(target(), {mxfp4}, {2, 40}, qwen);
  const ExpertProblem many(target(), {mxfp4}, {24, 40}, qwen);
  EXPECT_LE(many.plan()->workspace_bytes(), few.plan()->workspace_bytes());
  const Result<ExpertsPlan> plan = many.plan();
  for (const int64_t tokens : {0, 1, 9, 40}) {
    const auto first = [&](const auto& v) { return v.slice(0, 0, tokens); };
    ASSERT_TRUE(succeeded(many.target.run(plan->workspace_bytes(), [&](const Context& ctx) {
      return apply_experts(ctx, *plan, first(many.x), many.layer, first(many.ids), first(many.weights), first(many.y),
                           many.options);
    })));
  }
  EXPECT_TRUE(is_near(many.host_y, many.wanted(), bound_of(many)));
}

TEST_P(Experts, GiveTheSameBitsOnAnyThreads) {
  if (target().is_card()) GTEST_SKIP() << "a card has no executor";
  for (const int64_t tokens : {1, 30}) {
    ExpertProblem p(target(), {gptq_4}, {4, tokens, 3, 256, 256}, qwen);
    ASSERT_TRUE(succeeded(p.run()));
    const Grid alone = p.host_y.placed(Placement::packed);
    for_each_executor([&](const Executor& executor) {
      p.host_y.fill(~0U);
      ASSERT_TRUE(succeeded(p.queue(target().with(executor).context())));
      EXPECT_TRUE(same_bits(p.host_y, alone));
    });
  }
}

TEST_P(Experts, NameABadId) {
  for (const int64_t tokens : {1, 3}) {
    for (const int32_t bad : {4, -2, INT32_MIN}) {
      ExpertProblem p(target(), {mxfp4}, {4, tokens}, qwen);
      const Grid before = p.host_y.placed(Placement::packed);
      Values wanted = p.wanted();
      p.host_ids.set(0, 1, static_cast<uint32_t>(bad));
      p.target.upload();
      EXPECT_TRUE(refused(p.run(), "ids holds " + std::to_string(bad)));
      for (int64_t n = 0; n < wanted.cols; ++n) wanted.at(0, n) = not_a_number;
      EXPECT_TRUE(target().is_card() ? is_near(p.host_y, wanted, bound_of(p)) : same_bits(p.host_y, before));
    }
  }
}

TEST_P(Experts, AreRefusedByNameWhereTheyDisagree) {
  const ExpertProblem good(target(), {mxfp4}, {}, qwen);
  const Grid before = good.host_y.placed(Placement::packed);
  const auto refuses = [&](const char* words, const std::function<void(ExpertProblem&)>& change) {
    ExpertProblem p = good;
    change(p);
    EXPECT_TRUE(refused(p.run(), words));
  };
  refuses("down has the shape [4, 32, 64], but up [4, 32, 64]", [](ExpertProblem& p) { p.layer.down = p.layer.up; });
  refuses("gate has the shape [4, 64, 32]", [](ExpertProblem& p) { p.layer.gate = p.layer.down; });
  refuses("gate is absent", [](ExpertProblem& p) { p.layer.gate = {}; });
  refuses("up is absent", [](ExpertProblem& p) { p.layer.up = {}; });
  refuses("ids is f32 [3, 2]", [](ExpertProblem& p) { p.ids = p.weights; });
  refuses("weights has shape [3, 1], but must be [3, 2]",
          [](ExpertProblem& p) { p.weights = p.weights.slice(1, 0, 1); });
  refuses("x has shape [2, 64], but must be [3, 64]", [](ExpertProblem& p) { p.x = p.x.slice(0, 0, 2); });
  refuses("y overlaps x", [](ExpertProblem& p) { p.x = p.y; });
  refuses("up_lora has 3 slots", [](ExpertProblem& p) { p.options.up_lora.count = 3; });
  EXPECT_TRUE(same_bits(good.host_y, before));

  Target on = target();
  const Context ctx = on.context();
  const Operand first = good.up.each[0].operand;
  EXPECT_TRUE(refused(expert_weights(ctx, {first, good.down.each[0].operand}), "weights[1] is [64, 32]"));
  EXPECT_TRUE(refused(expert_weights(ctx, {first, PlacedWeight(on, {nvfp4}, 32, 64, 1).operand}),
                      "must have the shape and layout of weights[0]"));
  EXPECT_TRUE(refused(expert_weights(ctx, {first, first}, {View()}), "there are 1 biases"));
  EXPECT_TRUE(refused(expert_weights(ctx, first), "must have 3 axes"));
  const MutView inside = on.allocate(4 * 64 * 64 * 4);
  const View stack = view(inside.data(), DType::f32, {4, 64, 64}).on(on.device());
  const MutView y = view(static_cast<uint8_t*>(inside.data()) + 40000, DType::f32, {3, 2, 64}).on(on.device());
  EXPECT_TRUE(refused(matmul_by_ids(ctx, good.x, *expert_weights(ctx, stack), good.ids, y), "y overlaps w"));
}

}  // namespace
}  // namespace scant::test
