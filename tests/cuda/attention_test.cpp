// How attention is called on a card: the choice of a kernel, bad block lists, graphs and bank conflicts.
#include <gmock/gmock.h>

#include <cmath>

#include "cuda/machine.hpp"
#include "fixture/fixture.hpp"
#include "scant/exceptions.hpp"
#include "support/assertions.hpp"
#include "support/attention_oracle.hpp"
#include "support/cache_problem.hpp"

namespace scant::test {
namespace {

SCANT_MACHINE_SUITE(AttentionCalls, "sm90", "sm80_reversed");

constexpr const char* attention_backends[] = {"cuda/mma", "cuda/general"};

TEST_P(AttentionCalls, SayThatTheTensorCoresRunAndWhatIsCopied) {
  AttentionProblem p = attention_problem({4, 4, 64, 128, 256}, DType::f16);
  EXPECT_EQ(forward_op(machine(), p, p.new_out()).kernel(), "mma f16 products");
  p.k = p.k.placed(Placement::shifted);
  EXPECT_EQ(forward_op(machine(), p, p.new_out()).kernel(), "mma f16 products; copies k to align it");
}

TEST_P(AttentionCalls, SayWhyTheGeneralKernelRuns) {
  const std::pair<AttentionProblem, const char*> problems[] = {
      {attention_problem({4, 4, 64}, DType::f32), "f32"},
      {attention_problem({4, 4, 48}, DType::bf16), "48"},
      {attention_problem({4, 4, 64, 256, 64}, DType::bf16), "block_q"},
      {attention_problem({4, 4, 64, 64, 32}, DType::bf16), "block_k"}};
  for (auto [p, reason] : problems) {
    const Resolution found = or_throw(forward_op(machine(), p, p.new_out()).explain(machine().context()));
    EXPECT_EQ(found.kernel, "general f32 products");
    ASSERT_EQ(found.declined.size(), 2U);
    EXPECT_THAT(found.declined[0].reason, testing::HasSubstr(reason));
    p.options.backend = "cuda/mma";
    EXPECT_TRUE(refused(attention_layer(machine().context(), p.dtype, p.shape.head_dim, 1, p.options), reason,
                        StatusCode::unsupported));
  }
}

TEST_P(AttentionCalls, ReportABadLutAndPoisonOnlyItsQueryBlock) {
  const std::pair<int32_t, const char*> entries[] = {{3, "lut holds 3, but"},
                                                     {-2, "lut holds -2, but"},
                                                     {INT32_MAX, "lut holds 2147483647, but"},
                                                     {2, "lut holds 2 twice"}};
  for (const char* backend : attention_backends) {
    const AttentionProblem p = rows_first_problem({66, 130, 16});
    const Target forced = machine().forcing(backend);
    const Grid want = p.new_out();
    ASSERT_TRUE(succeeded(sparse_op(forced, p, lut_of(p, {2, 0}), want).run()));
    for (const auto& [entry, message] : entries) {
      Grid lut = lut_of(p, {2, 0});
      lut.set(0, 1, static_cast<uint32_t>(entry));
      const Grid got = p.new_out();
      EXPECT_TRUE(refused(sparse_op(forced, p, lut, got).run(), message)) << backend;
      for (int64_t r = 0; r < got.rows(); ++r) {
        ASSERT_TRUE(r < 64 ? std::isnan(got.value(r, r % 16)) : got.get(r, r % 16) == want.get(r, r % 16)) << r;
      }
    }
  }
}

// An op that was captured in a graph, with its workspace.
class CapturedAttention {
 public:
  CapturedAttention(const Machine& machine, const AttentionOp& op)
      : target_(op.target),
        ctx_(machine.context(target_.workspace(or_throw(op.explain(machine.context())).workspace_bytes))) {
    const int64_t before = machine.slow_calls();
    start_ = machine.fixture().capture(machine.stream(), [&] { EXPECT_TRUE(succeeded(op.queue(ctx_))); });
    EXPECT_EQ(machine.slow_calls(), before);
  }

  // On the inputs as the host has them now.
  Status replay() const {
    target_.upload();
    start_();
    return target_.finish(ctx_, {});
  }

 private:
  Target target_;
  Context ctx_;
  std::function<void()> start_;
};

TEST_P(AttentionCalls, AGraphSeesNewBlockLists) {
  for (const char* backend : attention_backends) {
    const AttentionProblem p = rows_first_problem({9, 130, 16});
    const Target forced = machine().forcing(backend);
    Grid lut = lut_of(p, {0, 1});
    const Grid out = p.new_out();
    const AttentionOp op = sparse_op(forced, p, lut, out);
    const CapturedAttention graph(machine(), op);
    op.target.download();
    EXPECT_TRUE(out.untouched());
    for (const uint32_t block : {1U, 7U, 2U}) {
      lut.set(0, 1, block);
      const Status status = graph.replay();
      EXPECT_TRUE(block == 7 ? refused(status, "lut holds 7") : succeeded(status));
      EXPECT_TRUE(block == 7 || matches_sparse(p, lut, out, {}, {attention_bound(forced, op.kernel())}))
          << backend << ", block " << block;
    }
  }
}

TEST_P(AttentionCalls, AGraphChoosesBlocksAnewForNewInputs) {
  for (const char* backend : attention_backends) {
    AttentionProblem p = rows_first_problem({9, 130, 16});
    const Target forced = machine().forcing(backend);
    const Grid out = p.new_out();
    const AttentionOp op = forward_op(forced, p, out);
    const CapturedAttention graph(machine(), op);
    const uint32_t first_choice = oracle_lut(p).get(0, 0);
    for (int round = 0; round < 2; ++round) {
      ASSERT_TRUE(succeeded(graph.replay()));
      const Grid lut = oracle_lut(p);
      EXPECT_EQ(lut.get(0, 0) == first_choice, round == 0);
      EXPECT_TRUE(matches_forward(p, lut, out, {attention_bound(forced, op.kernel())})) << backend;
      change_values(p.k, [](int64_t /*r*/, int64_t /*c*/, double x) { return -x; });
    }
  }
}

TEST_P(AttentionCalls, AGraphSeesNewOffsetsAndLengthsOfACache) {
  for (const char* backend : attention_backends) {
    CacheProblem p({{{1, 300}, {20, 40}}, 1, 2, 64}, DType::f16, DType::f16);
    const AttentionOp op = p.op(machine().forcing(backend));
    const CapturedAttention graph(machine(), op);
    ASSERT_TRUE(succeeded(graph.replay()));
    EXPECT_TRUE(p.is_right()) << backend;
    p.shape.sequences = {{19, 25}, {2, 33}};
    p.offsets.set(0, 1, 19);
    p.lengths.set(0, 0, 25);
    p.lengths.set(0, 1, 33);
    ASSERT_TRUE(succeeded(graph.replay()));
    EXPECT_TRUE(p.is_right()) << backend;
  }
}

using AttentionAtLength = OnEachMachine;
INSTANTIATE_TEST_SUITE_P(On, AttentionAtLength, testing::Values("hardware"), test_name_of);

// Enough blocks to fill a card, so that kernels overlap and the copies have real latency.
TEST_P(AttentionAtLength, MatchesTheOracleOnSampledRows) {
  for (const AttentionShape& shape :
       {AttentionShape{9000, 4100, 128, 128, 64, 1, 4, 2}, {9000, 4100, 64, 64, 128, 1, 4, 1}}) {
    EXPECT_TRUE(forward_matches(machine().forcing("cuda/mma"), rows_first_problem(shape, DType::bf16, 0.3),
                                Placement::packed, {0, 12}));
  }
}

TEST(AttentionSharedMemory, HasNoBankConflicts) {
  const Machine machine = machine_named("sm80");
  for (const int64_t head_dim : {16, 32, 64, 128}) {
    EXPECT_TRUE(forward_matches(machine.forcing("cuda/mma"), rows_first_problem({5, 5, head_dim})));
    EXPECT_EQ(machine.fixture().counts().bank_conflicts, 0) << head_dim;
  }
}

}  // namespace
}  // namespace scant::test
