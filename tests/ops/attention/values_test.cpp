// What the four ops compute, on every target and on the reference.
#include <cmath>

#include "support/assertions.hpp"
#include "support/attention_oracle.hpp"
#include "support/executors.hpp"
#include "support/matrix.hpp"
#include "support/target.hpp"

namespace scant::test {
namespace {

SCANT_TARGET_SUITE(AttentionValues, every_target({"sm90"}));

AttentionProblem problem(const AttentionShape& shape, DType dtype = DType::f32, double topk = 0.5) {
  return attention_problem(shape, dtype, topk);
}

TEST_P(AttentionValues, MatchTheOracleOnRandomProblems) {
  Random random(7);
  for (uint64_t i = 0; i < target().trials(16); ++i) {
    const AttentionProblem p = random_attention_problem(random, target().is_emulated() ? 30 : 70);
    ASSERT_TRUE(all_passes_match(target(), p, random.pick(awkward_placements))) << "problem " << i;
  }
}

TEST_P(AttentionValues, BothLayoutsGiveTheSameBits) {
  const AttentionShape shape{21, 37, 8, 16, 8, 2, 4, 2};
  const AttentionProblem heads_first = problem(shape, DType::bf16);
  const AttentionProblem rows_first = rows_first_problem(shape);
  const Grid a = heads_first.new_out();
  const Grid b = rows_first.new_out();
  ASSERT_TRUE(succeeded(forward_op(target(), heads_first, a).run()));
  ASSERT_TRUE(succeeded(forward_op(target(), rows_first, b).run()));
  for (int64_t i = 0; i < a.rows() * a.cols(); ++i) {
    const int64_t r = i / 8;
    ASSERT_EQ(a.get(r, i % 8), b.get(rows_first.q_row(r / 21 / 4, r / 21 % 4, r % 21), i % 8)) << i;
  }
}

TEST_P(AttentionValues, BitsDoNotDependOnThreadsAndAShortWorkspaceIsRefused) {
  const AttentionProblem p = problem({70, 90, 16, 32, 16, 1, 2, 1}, DType::f16);
  const Grid want = p.new_out();
  ASSERT_TRUE(succeeded(forward_op(target(), p, want).run()));
  for_each_executor([&](const Executor& executor) {
    const Grid out = p.new_out();
    const AttentionOp op = forward_op(target().with(executor), p, out);
    const int64_t bytes = op.explain(op.target.context())->workspace_bytes;
    EXPECT_TRUE(refused(op.target.run(bytes - 1, op.queue), "workspace", StatusCode::out_of_memory));
    EXPECT_TRUE(out.untouched());
    ASSERT_TRUE(succeeded(op.run()));
    EXPECT_TRUE(same_bits(out, want));
  });
}

TEST_P(AttentionValues, ScaleMayBeZeroNegativeOrHuge) {
  AttentionProblem p = problem({20, 40, 16, 8, 8});
  for (const float scale : {0.0F, -0.3F, 20.0F}) {
    p.options.scale = scale;
    EXPECT_TRUE(all_passes_match(target(), p, Placement::packed, {5e-4})) << scale;
  }
  AttentionProblem halves = rows_first_problem({9, 150, 16}, DType::f16);
  for (const float scale : {0.0F, -0.3F, 20.0F, 1e6F}) {
    halves.options.scale = scale;
    EXPECT_TRUE(sparse_matches(target(), halves, lut_of(halves, {0, 1, 2}))) << scale;
  }
}

TEST_P(AttentionValues, LogitsMayAllBeFarBelowZero) {
  AttentionProblem p = problem({20, 40, 16, 8, 8});
  change_values(p.q, [](int64_t /*r*/, int64_t c, double x) { return c == 0 ? 40 : x; });
  change_values(p.k, [](int64_t /*r*/, int64_t c, double x) { return c == 0 ? -40 : x; });
  EXPECT_TRUE(all_passes_match(target(), p, Placement::packed, {5e-4}));
}

TEST_P(AttentionValues, ANaNShowsOnlyFromAListedBlock) {
  for (const DType dtype : wide_dtypes) {
    for (const int64_t block : {10, 64}) {
      for (Grid AttentionProblem::*tensor : {&AttentionProblem::k, &AttentionProblem::v}) {
        AttentionProblem p = problem({9, 2 * block + 3, 16, block == 10 ? 8 : 64, block}, dtype);
        change_values(p.*tensor, [&](int64_t r, int64_t /*c*/, double x) { return r / block == 1 ? not_a_number : x; });
        EXPECT_TRUE(sparse_matches(target(), p, lut_of(p, {2, 0})));
        EXPECT_TRUE(sparse_matches(target(), p, lut_of(p, {0, 1})));
      }
    }
  }
}

TEST_P(AttentionValues, ALargeCommonOffsetOfTheKeysChangesNoChoice) {
  AttentionProblem p = problem({32, 150, 32, 8, 8}, DType::f32, 0.3);
  const Grid want = oracle_lut(p);
  change_values(p.k, [](int64_t /*r*/, int64_t /*c*/, double x) { return x + 1000; });
  const Grid lut = p.new_lut();
  ASSERT_TRUE(succeeded(block_map_op(target(), p, lut).run()));
  EXPECT_TRUE(same_bits(lut, want));
}

TEST_P(AttentionValues, BroadcastInputsEqualTheirCopies) {
  AttentionProblem p = problem({20, 30, 8, 8, 8, 2, 2, 2});
  for (Grid* grid : {&p.k, &p.v}) {
    change_values(*grid, [&](int64_t r, int64_t c, double /*x*/) { return grid->value(r % 30, c); });
  }
  const Grid lut = lut_of(p, {3, 1});
  const auto broadcast = [](const View& x) {
    return view(x.data(), x.dtype(), x.shape(), {0, 0, x.strides()[2], 1}).on(x.device());
  };
  const Grid out = p.new_out();
  const View q = p.as_q(target().place(p.q));
  const View k = broadcast(p.as_kv(target().place(p.k)));
  const View v = broadcast(p.as_kv(target().place(p.v)));
  const View listed = broadcast(p.as_map(target().place(lut)));
  const MutView to = p.as_q(target().place_output(out));
  ASSERT_TRUE(succeeded(target().run(ample_bytes, [&](const Context& ctx) {
    return sparse_attention(ctx, q, k, v, listed, to, {}, target().options(p.options));
  })));
  EXPECT_TRUE(matches_sparse(p, lut, out, {}, {attention_bound(target(), "f32")}));
}

TEST_P(AttentionValues, TheMaximumMayLeapFromPanelToPanel) {
  for (const DType dtype : {DType::f32, DType::bf16}) {
    for (const double leap : {8.0, 512.0, 0x1p100}) {
      // Half of the queries see the logits rise, and half see them fall. Beside a huge one, the rest would be lost.
      AttentionProblem p = attention_problem({4, 200, leap < 1000 ? 4 : 1}, dtype, 1);
      for (int64_t t = 0; t < 4; ++t) p.q.set_value(t, 0, t % 2 == 0 ? 1 : -1);
      for (int64_t s = 0; s < 200; ++s) p.k.set_value(s, 0, leap * static_cast<double>(s - s % 32) / 32);
      EXPECT_TRUE(sparse_matches(target(), p, first_blocks(p), {}, {dtype == DType::f32 && leap == 512 ? 5e-4 : 0}))
          << leap;
    }
  }
}

TEST_P(AttentionValues, AWholePanelMayBeMinusInfinity) {
  for (const DType dtype : {DType::f32, DType::bf16}) {
    AttentionProblem p = attention_problem({4, 150, 4}, dtype, 1);
    for (int64_t s = 0; s < 100; ++s) p.k.set_value(s, 0, -infinity);
    // The last query turns them into plus infinity, which gives NaN.
    for (int64_t t = 0; t < 4; ++t) p.q.set_value(t, 0, t < 3 ? 1 : -1);
    EXPECT_TRUE(sparse_matches(target(), p, first_blocks(p)));
  }
}

TEST_P(AttentionValues, ANaNInAQueryStaysInItsRow) {
  for (const DType dtype : {DType::f32, DType::bf16}) {
    for (const FeatureMap map : {FeatureMap::softmax, FeatureMap::elu, FeatureMap::relu}) {
      AttentionProblem p = attention_problem({18, 9, 19}, dtype, 1);
      p.options.feature_map = map;
      p.q.set_value(2, 0, not_a_number);
      p.q.set(16, 17, dtype == DType::f32 ? 0xFFFFFFFF : 0xFFFF);
      EXPECT_TRUE(all_passes_match(target(), p));
    }
  }
}

TEST_P(AttentionValues, FeaturesMayBeFarFromZero) {
  for (const DType dtype : {DType::f32, DType::bf16}) {
    for (const FeatureMap map : {FeatureMap::softmax, FeatureMap::elu}) {
      AttentionProblem p = attention_problem({6, 20, 11}, dtype);
      p.options.feature_map = map;
      for (int64_t i = 0; i < int64_t{20} * 11; ++i) {
        p.k.set_value(i / 11, i % 11, p.k.value(i / 11, i % 11) * 8 + static_cast<double>(i / 11 % 3 - 1) * 200);
      }
      EXPECT_TRUE(linear_matches(target(), p));
    }
  }
}

TEST_P(AttentionValues, F32IsNearlyAsExactAsItsRounding) {
  EXPECT_TRUE(all_passes_match(target(), problem({16, 150, 16}, DType::f32, 1), Placement::packed, {1e-6}));
}

TEST_P(AttentionValues, TensorsMayLieInAnyWay) {
  const AttentionProblem p = rows_first_problem({9, 70, 16});
  for (const Placement placement : awkward_placements) {
    EXPECT_TRUE(forward_matches(target(), p.placed(placement), placement)) << placement;
    EXPECT_TRUE(sparse_matches(target(), p, lut_of(p, {1}).placed(placement), placement)) << placement;
  }
}

TEST_P(AttentionValues, EitherPartOfTheProjectionMayBeAbsent) {
  for (Grid AttentionProblem::*part : {&AttentionProblem::weight, &AttentionProblem::bias}) {
    AttentionProblem p = rows_first_problem({9, 70, 16});
    p.*part = {};
    EXPECT_TRUE(forward_matches(target(), p));
  }
}

// The tensor cores' kernel rescales only after a large rise. These are below it, about it and far above, and they fall.
TEST_P(AttentionValues, LogitsMayRiseOrFallFromBlockToBlock) {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    for (const double rise : {1.0, 5.0, 100.0, -100.0}) {
      AttentionProblem p = rows_first_problem({9, 256, 16}, dtype);
      change_values(p.q, [](int64_t r, int64_t c, double x) { return c != 0 ? x : (r == 6 ? 4 : 0); });
      change_values(p.k, [&](int64_t r, int64_t c, double x) {
        const int64_t block = r / 64;
        return c == 0 ? static_cast<double>(block) * rise - 200 : x;
      });
      EXPECT_TRUE(sparse_matches(target(), p, lut_of(p, {0, 1, 2, 3}))) << rise;
    }
  }
}

// Each of the two outputs by itself.
testing::AssertionResult chooses_best(const Target& target, const AttentionProblem& p) {
  const Grid lut = p.new_lut();
  const Grid map = p.new_map();
  for (const AttentionOp& op : {block_map_op(target, p, lut), block_map_op(target, p, {}, map)}) {
    if (auto ran = succeeded(op.run()); !ran) return ran;
  }
  return is_best_choice(p, lut, map);
}

TEST_P(AttentionValues, TheBestBlocksAreChosenFromRowsOfAnyLength) {
  for (const int64_t blocks : {31, 33, 512, 513, 1300}) {
    EXPECT_TRUE(chooses_best(target(), rows_first_problem({5, blocks, 3, 1, 1}, DType::f32, 0.1)));
  }
}

TEST_P(AttentionValues, TheLowerIndexWinsATie) {
  for (const int64_t block : {1, 4}) {
    for (const double topk : {0.15, 0.4, 1.0}) {
      AttentionProblem p = problem({2 * block, 80, 4, block, block}, DType::f32, topk);
      // Scores are 0 with either sign for the first query block. For the second, every fourth key block is best.
      change_values(p.q, [&](int64_t r, int64_t /*c*/, double /*x*/) { return r < block ? 0.0 : 1.0; });
      change_values(p.k, [&](int64_t r, int64_t /*c*/, double /*x*/) { return static_cast<double>(r / block % 4); });
      EXPECT_TRUE(chooses_best(target(), p));
    }
  }
}

TEST_P(AttentionValues, NaNScoresStillGiveAValidMap) {
  for (const int64_t block : {1, 4}) {
    AttentionProblem p = problem({20, 100, 8, block, block}, DType::f32, 0.3);
    p.q.set_value(5, 1, not_a_number);
    for (const double key : {1.0, infinity, not_a_number}) {
      p.k.set_value(50, 2, key);
      EXPECT_TRUE(chooses_best(target(), p)) << key;
    }
  }
}

// Mistakes that a kernel might make, each of which the oracle has to see even at the tolerance of 16 bits.
TEST(AttentionOracle, RejectsTheResultsOfOtherProblems) {
  AttentionProblem p = attention_problem({30, 70, 16, 16, 16}, DType::bf16);
  const Grid lut = oracle_lut(p);
  const auto passes = [&](const AttentionProblem& run) {
    const Grid out = p.new_out();
    EXPECT_TRUE(succeeded(forward_op(reference_target(), run, out).run()));
    return static_cast<bool>(matches_forward(p, lut, out, {4e-3}));
  };
  EXPECT_TRUE(passes(p));
  AttentionProblem wrong[] = {p, p, p, p, p};
  wrong[0].topk = 0.6;
  wrong[1].options.feature_map = FeatureMap::elu;
  wrong[2].options.scale = 0.26F;
  wrong[3].weight = {};
  wrong[4].bias = {};
  for (const AttentionProblem& each : wrong) EXPECT_FALSE(passes(each)) << &each - wrong;
  EXPECT_TRUE(is_best_choice(p, lut));
  EXPECT_FALSE(is_best_choice(p, oracle_lut(attention_problem(p.shape, p.dtype, p.topk, {}, 2))));
  EXPECT_FALSE(matches_forward(p, lut, p.new_out(), {4e-3, 2}));
}

}  // namespace
}  // namespace scant::test
