// What experts and epilogues cost a card, in launches, and that a graph of them sees new routes.
#include "cuda/machine.hpp"
#include "fixture/fixture.hpp"
#include "support/expert_problem.hpp"

namespace scant::test {
namespace {

SCANT_MACHINE_SUITE(ExpertLaunches, "sm90", "sm120_132mp");

constexpr Activation swiglu{Nonlinearity::silu, GateOrder::gate_first};

TEST_P(ExpertLaunches, AreOneForEachProductOnTheStreamingKernel) {
  if (!machine().is_emulated()) GTEST_SKIP() << "only the emulator counts launches";
  for (const WeightKind& kind : {WeightKind{gptq_4}, {mxfp4}, {fp8_128x128}}) {
    for (const ExpertShape& shape : {ExpertShape{2, 1, 2, 384}, {33, 1, 2, 384}, {2, 9}, {33, 9}}) {
      const ExpertProblem p(machine(), kind, shape, swiglu);
      EXPECT_TRUE(starts_with(p.plan()->kernel(), "mma stream")) << kind;
      const int64_t before = machine().launches();
      ASSERT_TRUE(succeeded(p.run()));
      // Each product is followed by an elementwise step, and with several tokens follows a sort.
      EXPECT_EQ(machine().launches() - before, shape.tokens == 1 ? 4 : 6) << kind;
      EXPECT_TRUE(is_near(p.host_y, p.wanted(), layer_bound(machine()))) << kind;
    }
  }
}

TEST_P(ExpertLaunches, ReplayFromAGraphWithNewRoutes) {
  for (const int64_t tokens : {1, 20}) {
    ExpertProblem p(machine(), {gptq_4}, {300, tokens, 2, 32}, swiglu);
    const Context ctx = p.target.context(p.target.workspace(p.plan()->workspace_bytes()));
    Status captured;
    const int64_t before = machine().slow_calls();
    const auto replay = machine().fixture().capture(machine().stream(), [&] { captured = p.queue(ctx); });
    ASSERT_TRUE(succeeded(captured));
    EXPECT_EQ(machine().slow_calls(), before);
    for (int64_t t = 0; t < tokens; ++t) p.host_ids.set(t, 1, t % 3 == 0 ? 299 : 7);
    p.target.upload();
    replay();
    ASSERT_TRUE(succeeded(p.target.finish(ctx, {})));
    EXPECT_TRUE(is_near(p.host_y, p.wanted(), layer_bound(machine())));
  }
}

TEST_P(ExpertLaunches, LeaveNoLaunchForAnEpilogueThatTheProductRuns) {
  if (!machine().is_emulated()) GTEST_SKIP() << "only the emulator counts launches";
  for (const auto& [layout, gelu] : {std::pair(bf16, true), {bf16, false}, {fp8_per_row, false}}) {
    Target on = machine();
    const Grid x = random_values(DType::bf16, 4, 64, 1);
    const Grid y = random_values(DType::bf16, 4, 32, 2);
    const PlacedWeight w(on, {layout}, 32, 64, 3);
    const View rows = on.place(x);
    const MutView to = on.place_output(y);
    MatmulOptions options;
    options.bias = w.bias;
    if (gelu) options.activation.function = Nonlinearity::gelu_tanh;
    if (!gelu) options.addend = to;
    const Values wanted = activated(options.activation, w.times(x)).add(gelu ? Values(0, 0) : Values(y));
    const int64_t before = machine().launches();
    ASSERT_TRUE(
        succeeded(on.run(ample_bytes, [&](const Context& ctx) { return matmul(ctx, rows, w.operand, to, options); })));
    EXPECT_EQ(machine().launches() - before, 1) << layout;
    EXPECT_TRUE(is_near(y, wanted, layer_bound(on, DType::bf16))) << layout;
  }
}

TEST_P(ExpertLaunches, ConvertXOnceForSeveralWeights) {
  if (!machine().is_emulated()) GTEST_SKIP() << "only the emulator counts launches";
  Target on = machine();
  const View x = on.place(random_values(DType::f32, 4, 64, 1));
  const Operand w = PlacedWeight(on, {fp8_per_row}, 32, 64, 3).operand;
  const auto next = [&] { return Projection{w, on.place_output({DType::f32, 4, 32})}; };
  const std::initializer_list<Projection> three{next(), next(), next()};
  const int64_t before = machine().launches();
  ASSERT_TRUE(succeeded(on.run(ample_bytes, [&](const Context& ctx) { return matmul_each(ctx, x, three); })));
  EXPECT_EQ(machine().launches() - before, 4);
}

}  // namespace
}  // namespace scant::test
