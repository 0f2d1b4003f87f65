// A plan that times its candidates. An emulated card's clock moves as the test says.
#include <gmock/gmock.h>

#include <algorithm>
#include <set>

#include "cuda/machine.hpp"
#include "fixture/fixture.hpp"
#include "scant/exceptions.hpp"
#include "support/assertions.hpp"
#include "support/matmul_oracle.hpp"
#include "support/random.hpp"

namespace scant::test {
namespace {

SCANT_MACHINE_SUITE(Tuning, "sm90");

Product tuned(Product p, std::string_view backend = {}) {
  p.options.tune = true;
  p.options.backend = backend;
  return p;
}

Machine timed_machine(std::vector<double> algorithm_us, double kernel_us = 100) {
  Emulation emulation;
  emulation.algorithm_us = std::move(algorithm_us);
  emulation.kernel_us = [=](int64_t /*blocks*/) { return kernel_us; };
  return Machine(emulation);
}

std::ptrdiff_t chosen_trial(const MatmulPlan& plan) {
  const std::vector<MatmulTrial>& trials = plan.trials();
  const auto is_chosen = [](const MatmulTrial& trial) { return trial.chosen; };
  EXPECT_EQ(std::count_if(trials.begin(), trials.end(), is_chosen), 1);
  return std::find_if(trials.begin(), trials.end(), is_chosen) - trials.begin();
}

// How far a right call under the plan moves the emulated clock.
double microseconds_under(const Machine& machine, const Planned& planned, const PlacedMatmul& call) {
  const double before = machine.fixture().counts().microseconds;
  EXPECT_TRUE(succeeded(planned.run(call)));
  EXPECT_TRUE(call.is_right("expand"));  // the widest bound, since the kernel varies
  return machine.fixture().counts().microseconds - before;
}

TEST_P(Tuning, LeavesYAndTheWorkspaceAloneAndGivesARightPlan) {
  for (const Placement placement : {Placement::packed, Placement::misaligned, Placement::reversed}) {
    Product p = tuned(random_product({bf16, placement == Placement::packed ? nvfp4 : bf16}, {3, 16, 64}));
    p.of_y = placement;
    const PlacedMatmul call(machine(), p);
    Target lender = machine();
    const Grid lent(DType::u8, 1, 1 << 16);
    const Context ctx = lender.context({lender.place_output(lent).data(), lent.cols()});
    const MatmulPlan plan = or_throw(call.plan(ctx));
    lender.download();
    EXPECT_TRUE(lent.untouched());
    EXPECT_TRUE(call.result().untouched());
    ASSERT_GE(plan.trials().size(), 2U);
    EXPECT_EQ(plan.trials()[0].kernel, call.explain(ctx)->kernel);
    EXPECT_EQ(plan.kernel(), plan.trials().begin()[chosen_trial(plan)].kernel);
    for (const MatmulTrial& trial : plan.trials()) EXPECT_GT(trial.microseconds, 0);
    const int64_t slow_calls = machine().slow_calls();
    ASSERT_TRUE(succeeded(call.queue(ctx, plan)));
    EXPECT_EQ(machine().slow_calls(), slow_calls);
    EXPECT_TRUE(call.is_right(plan.kernel()));
  }
}

TEST_P(Tuning, IsRefusedInACaptureAndDoesNotBreakIt) {
  const PlacedMatmul call(machine(), tuned(random_product({bf16, bf16}, {3, 16, 32})));
  const Planned planned(call);
  machine().fixture().capture(machine().stream(), [&] {
    EXPECT_TRUE(refused(call.plan(planned.ctx), "being captured"));
    EXPECT_TRUE(succeeded(call.queue(planned.ctx, planned.plan)));
  })();
  EXPECT_TRUE(call.is_right(planned.plan.kernel()));
}

TEST_P(Tuning, TimesNothingUnlessAskedAndThereIsWork) {
  const Product p = random_product({bf16, bf16}, {3, 16, 32});
  EXPECT_TRUE(Planned(PlacedMatmul(machine(), p)).plan.trials().empty());
  EXPECT_TRUE(Planned(PlacedMatmul(machine(), tuned(random_product({bf16, bf16}, {0, 16, 32})))).plan.trials().empty());
  EXPECT_TRUE(Planned(PlacedMatmul(default_target(), tuned(p))).plan.trials().empty());
  EXPECT_EQ(machine().launches(), 0);
}

TEST(TunedPlan, KeepsTheFastestAlgorithmIfItGainsOver3Percent) {
  Random random(3);
  for (int i = 0; i < 12; ++i) {
    std::vector<double> us(static_cast<std::size_t>(random.between(1, 8)), 50);
    for (std::size_t j = 1; j < us.size(); ++j) us[j] = random.between(i % 2 == 0 ? 40 : 49, 55);
    const double best = *std::min_element(us.begin(), us.end());
    const Machine machine = timed_machine(us);
    const PlacedMatmul call(machine, tuned(random_product({bf16, bf16}, {3, 16, 32}), "cuda/cublaslt"));
    const Planned planned(call);
    ASSERT_EQ(planned.plan.trials().size(), us.size());
    for (std::size_t j = 0; j < us.size(); ++j) EXPECT_NEAR(planned.plan.trials()[j].microseconds, us[j], 1e-3);
    EXPECT_EQ(microseconds_under(machine, planned, call), best < 49 ? best : 50) << i;
  }
}

TEST(TunedPlan, ServesOtherRowsAndStridesAsAnUntunedOne) {
  const Machine machine = timed_machine({50, 20}, 0);
  Product p = tuned(random_product({bf16, bf16}, {3, 16, 32}), "cuda/cublaslt");
  const Planned planned(PlacedMatmul(machine, p));
  EXPECT_EQ(microseconds_under(machine, planned, PlacedMatmul(machine, random_product({bf16, bf16}, {3, 16, 32}, 2))),
            20);
  EXPECT_EQ(microseconds_under(machine, planned, PlacedMatmul(machine, random_product({bf16, bf16}, {2, 16, 32}))), 50);
  p.x = p.x.placed(Placement::misaligned, Placement::packed);
  const PlacedMatmul awkward(machine, p);
  const Planned roomy(awkward);
  EXPECT_EQ(microseconds_under(machine, roomy, awkward), 20);
  EXPECT_EQ(microseconds_under(machine, roomy, PlacedMatmul(machine, random_product({bf16, bf16}, {3, 16, 32}))), 50);
  EXPECT_TRUE(refused(awkward.queue(planned.ctx, planned.plan), "plan"));
}

TEST(TunedPlan, MayChangeTheBackEndWithinTheWorkspace) {
  Machine machine = timed_machine({50}, 1);
  const PlacedMatmul dense_call(machine, tuned(random_product({bf16, bf16}, {3, 16, 32})));
  const Planned planned(dense_call);
  EXPECT_EQ(planned.plan.trials()[0].backend, "cuda/cublaslt");
  EXPECT_TRUE(starts_with(planned.plan.kernel(), "mma"));
  EXPECT_LT(microseconds_under(machine, planned, dense_call), 50);

  const PlacedMatmul call(machine, tuned(random_product({bf16, fp8_per_row}, {1, 64, 128})));
  const auto backends = [&](const Context& ctx) {
    std::set<std::string> names;
    const MatmulPlan plan = or_throw(call.plan(ctx));
    for (const MatmulTrial& trial : plan.trials()) names.insert(trial.backend);
    return names;
  };
  EXPECT_THAT(backends(machine.context()), testing::ElementsAre("cuda/expand", "cuda/mma"));
  EXPECT_THAT(backends(machine.context(machine.workspace(8192))), testing::ElementsAre("cuda/mma"));
}

// On this card the default's grid of two blocks is slow.
TEST(TunedPlan, RunsAnotherSplitOfKInTheWorkspaceThatItAsksFor) {
  Emulation emulation;
  emulation.kernel_us = [](int64_t blocks) { return blocks == 2 ? 1000.0 : 1.0; };
  const Machine machine(emulation);
  Product p = own_product({bf16, bf16}, {70, 8, 256});
  const std::string usual = Planned(PlacedMatmul(machine, p)).plan.kernel();
  const PlacedMatmul call(machine, tuned(p, "cuda/mma"));
  const Planned planned(call);
  EXPECT_NE(planned.plan.kernel(), usual);
  ASSERT_TRUE(succeeded(planned.run(call)));
  EXPECT_TRUE(call.is_right(planned.plan.kernel()));
}

TEST(TunedPlan, ReportsAFailureOfTheCard) {
  Emulation emulation;
  emulation.matmul_status = CUBLAS_STATUS_EXECUTION_FAILED;
  const Machine machine(emulation);
  const PlacedMatmul call(machine, tuned(random_product({bf16, bf16}, {3, 16, 32})));
  EXPECT_TRUE(refused(call.plan(machine.context()), "cublasLtMatmul", StatusCode::device_error));
}

}  // namespace
}  // namespace scant::test
