// Attention on "cuda/wgmma": who gets it, and its results at the edges of its tiles and stages.
#include <gmock/gmock.h>

#include <cmath>

#include "cuda/machine.hpp"
#include "fixture/fixture.hpp"
#include "scant/exceptions.hpp"
#include "support/assertions.hpp"
#include "support/attention_oracle.hpp"

namespace scant::test {
namespace {

Result<AttentionLayer> layer_on(const Target& target, std::string_view backend, int64_t head_dim = 64) {
  AttentionOptions options;
  options.backend = backend;
  return attention_layer(target.context(), DType::bf16, head_dim, 1, options);
}

class WgmmaAttention : public OnEachMachine {
 protected:
  void SetUp() override {
    OnEachMachine::SetUp();
    if (IsSkipped() || machine().is_emulated()) return;
    if (const auto layer = layer_on(machine(), "cuda/wgmma"); !layer.ok()) GTEST_SKIP() << layer.message();
  }

  Target wgmma() { return machine().forcing("cuda/wgmma"); }
};

INSTANTIATE_TEST_SUITE_P(On, WgmmaAttention, testing::ValuesIn(card_targets({"sm90", "sm90_reversed"})), test_name_of);

TEST_P(WgmmaAttention, IsChosenOnlyByItsName) {
  AttentionProblem p = attention_problem({4, 4, 64}, DType::bf16);
  EXPECT_EQ(forward_op(machine(), p, p.new_out()).kernel(), "mma bf16 products");
  EXPECT_EQ(forward_op(machine().forcing("cuda"), p, p.new_out()).kernel(), "mma bf16 products");
  EXPECT_EQ(forward_op(wgmma(), p, p.new_out()).kernel(), "wgmma bf16 products");
  EXPECT_TRUE(refused(layer_on(machine(), "cuda/wgmma", 32), "64 or 128", StatusCode::unsupported));
}

// Between them the two orders run each of the eight kernels, on an odd and an even number of tiles.
TEST_P(WgmmaAttention, MatchesTheOracleWithEachKernel) {
  int iteration = GetParam() == "sm90" ? 0 : 1;
  for (const AttentionShape& shape : {AttentionShape{65, 257, 64, 64, 128},
                                      {129, 200, 64, 128, 64},
                                      {63, 130, 128, 64, 64},
                                      {100, 193, 128, 128, 256}}) {
    AttentionProblem p = rows_first_problem(shape, iteration % 2 == 0 ? DType::bf16 : DType::f16, 0.8);
    p.options.feature_map = static_cast<FeatureMap>(iteration++ % 3);
    EXPECT_TRUE(forward_matches(wgmma(), p));
  }
  EXPECT_EQ(machine().fixture().counts().bank_conflicts, 0);
}

TEST_P(WgmmaAttention, MatchesTheOracleOnRandomProblems) {
  Random random(GetParam().size());
  for (int i = 0; i < (machine().is_emulated() ? 2 : 40); ++i) {
    AttentionShape shape{random.between(1, 130), random.between(1, 200), 64};
    shape.block_q = 64 << random.between(0, 1);
    shape.block_k = 64 << random.between(0, 2);
    shape.heads = random.between(1, 2);
    const AttentionProblem p = rows_first_problem(shape, random.coin() ? DType::bf16 : DType::f16, 0.7);
    const Placement placement = random.pick(awkward_placements);
    ASSERT_TRUE(all_passes_match(wgmma(), p.placed(placement), placement)) << placement;
  }
}

// The logits rise far enough to rescale the output between two products. The short block comes first or last, and the
// block that is not listed holds NaN.
TEST_P(WgmmaAttention, ReadsOnlyTheListedBlocksInAnyOrder) {
  for (const int64_t block_q : {64, 128}) {
    AttentionProblem p = rows_first_problem({9, 195, 64, block_q}, DType::f16);
    change_values(p.q, [](int64_t r, int64_t c, double x) { return c != 0 ? x : (r == 6 ? 4 : 0); });
    change_values(p.k, [](int64_t r, int64_t c, double x) { return c == 0 ? static_cast<double>(r - r % 64) : x; });
    change_values(p.v, [](int64_t r, int64_t /*c*/, double x) { return r / 64 == 1 ? NAN : x; });
    EXPECT_TRUE(sparse_matches(wgmma(), p, lut_of(p, {3, 0, 2})));
    p.options.scale = block_q == 64 ? -0.3F : 0.3F;
    EXPECT_TRUE(sparse_matches(wgmma(), p, lut_of(p, {0, 2, 3})));
    const Grid out = p.new_out();
    EXPECT_TRUE(refused(sparse_op(wgmma(), p, lut_of(p, {4}), out).run(), "lut holds 4"));
    EXPECT_TRUE(std::isnan(out.value(8, 63)));
  }
}

// Enough blocks to fill a card, so that the copies have real latency.
TEST_P(WgmmaAttention, MatchesTheOracleAtLength) {
  const int64_t length = machine().is_emulated() ? 7 : 4100;
  for (const int64_t block_q : {64, 128}) {
    const AttentionShape shape{2 * length, length, block_q, block_q, 64, 1, 2, 1};
    EXPECT_TRUE(forward_matches(wgmma(), rows_first_problem(shape, DType::bf16, 0.3), Placement::packed, {0, 12}));
  }
}

TEST(WgmmaBackend, SaysWhatItLacks) {
  for (const char* card : {"sm80", "sm100"})
    EXPECT_TRUE(refused(layer_on(machine_named(card), "cuda/wgmma"), "Hopper", StatusCode::unsupported));
  Emulation plain;
  plain.compiled_for = 90;
  EXPECT_TRUE(refused(layer_on(Machine(plain), "cuda/wgmma"), "compiled for sm_90a", StatusCode::unsupported));
}

}  // namespace
}  // namespace scant::test
