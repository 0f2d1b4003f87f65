// Fusing into dense weights.
#include <cmath>

#include "support/executors.hpp"
#include "support/formats.hpp"
#include "support/lora_problems.hpp"
#include "support/matrix.hpp"
#include "support/random.hpp"

namespace scant::test {
namespace {

SCANT_TARGET_SUITE(LoraFuse, every_target({"sm80_1mp", "sm90_132mp_reversed"}));
SCANT_TARGET_SUITE(LoraFuseThreads, host_targets());

// `fused` may be `w` itself. The adapter's C is left out unless `options` has a fused bias.
Grid run_fuse(Target target, const Grid& w, TestAdapter adapter, const Grid& fused, const LoraFuseOptions& given = {}) {
  const LoraFuseOptions options = target.options(given);
  if (!options.fused_bias.present()) adapter.c = {};
  const LoraSlot slot = adapter.slot_on(target);
  const MutView to = target.place_output(fused);
  const View from = w.view().data() == fused.view().data() ? to : target.place(w);
  EXPECT_TRUE(succeeded(target.run(fuse_lora_workspace_bytes(target.context(), from, slot, options),
                                   [&](const Context& ctx) { return fuse_lora(ctx, from, slot, to, options); })));
  return fused;
}

TestAdapter bf16_adapter(int64_t in, int64_t rank, int64_t out) {
  return {random_values(DType::bf16, in, rank, 2), random_values(DType::bf16, rank, out, 3), {}, 0.7F};
}

TEST_P(LoraFuse, HoldsAcrossTileEdgesInBothLayoutsAndInPlace) {
  const int64_t shapes[][3] = {{1, 1, 1},   {7, 65, 0},  {25, 64, 5},  {97, 33, 17},
                               {390, 9, 3}, {5, 580, 4}, {13, 18, 261}};
  uint64_t seed = 0;
  for (const auto& [out, in, rank] : shapes) {
    const Grid w = random_values(wide_dtypes[++seed % 3], out, in, 1);
    const TestAdapter adapter = random_adapter(in, rank, out, seed);
    const TestAdapter from_file = adapter.placed(Placement::transposed, Placement::transposed);
    EXPECT_TRUE(is_fused(run_fuse(target(), w, adapter, Grid(w.dtype(), out, in), {-1.3F}), w, adapter, -1.3F));
    for (const Placement layout : {Placement::packed, Placement::transposed}) {
      const Grid own = w.placed(layout);
      EXPECT_TRUE(is_fused(run_fuse(target(), own, from_file, own), w, adapter));
    }
  }
}

// CPUs have a kernel for a w and a result in f32, or in bf16 beside factors in bf16. Ranks of 128 and 256 fill its
// panel.
TEST_P(LoraFuse, HoldsWithBf16FactorsInAWeightOfBf16OrF32) {
  const int64_t shapes[][3] = {{1, 1, 1},    {6, 64, 0},     {103, 65, 7},  {31, 128, 50},
                               {7, 4170, 9}, {1, 1024, 128}, {1, 512, 256}, {1, 1024, 261}};
  for (const DType dtype : {DType::bf16, DType::f32}) {
    for (const auto& [out, in, rank] : shapes) {
      const Grid w = random_values(dtype, out, in, 1);
      const TestAdapter adapter = bf16_adapter(in, rank, out);
      const TestAdapter from_file = adapter.placed(Placement::transposed, Placement::transposed);
      const Grid apart(dtype, out, in, Placement::misaligned);
      EXPECT_TRUE(is_fused(run_fuse(target(), w, from_file, apart, {-1.3F}), w, adapter, -1.3F));
      for (const Placement layout : {Placement::row_gaps, Placement::transposed}) {
        const Grid own = w.placed(layout);
        EXPECT_TRUE(is_fused(run_fuse(target(), own, adapter, own), w, adapter));
      }
    }
  }
}

// Each column's update is a whole number of quarter steps, so there are ties to either side, in even and odd columns.
TEST_P(LoraFuse, RoundsToNearestEvenUpToInfinityAndKeepsNan) {
  const double largest = value_of(DType::bf16, 0x7F7F);
  const double olds[][2] = {{1, 0x1p-7},        {-1.0078125, 0x1p-7}, {1.9921875, 0x1p-7}, {largest, 0x1p120},
                            {-HUGE_VAL, 0x1p0}, {NAN, 0x1p0},         {0x1p-130, 0}};
  constexpr int64_t cols = 66;
  TestAdapter adapter{Grid(DType::bf16, cols, 1), Grid(DType::bf16, 1, 7), {}};
  Grid w(DType::bf16, 7, cols);
  Grid want(DType::bf16, 7, cols);
  for (int64_t n = 0; n < 7; ++n) {
    adapter.b.set_value(0, n, olds[n][1]);
    for (int64_t k = 0; k < cols; ++k) {
      adapter.a.set_value(k, 0, static_cast<double>(k % 13 - 6) / 4);
      w.set_value(n, k, olds[n][0]);
      want.set_value(n, k, olds[n][0] + olds[n][1] * adapter.a.value(k, 0));
    }
  }
  run_fuse(target(), w, adapter, w);
  for (int64_t i = 0; i < 7 * cols; ++i) {
    const double got = w.value(i / cols, i % cols);
    const double exact = want.value(i / cols, i % cols);
    ASSERT_TRUE(std::isnan(exact) ? std::isnan(got) : got == exact) << i << " is " << got << ", not " << exact;
  }
}

TEST_P(LoraFuse, WritesTheBiasOfALayerWithNoInputs) {
  const TestAdapter adapter{Grid(DType::f32, 0, 1), constant_values(DType::f32, 1, 3, 1),
                            constant_values(DType::f32, 1, 3, 2)};
  const Grid w(DType::f32, 3, 0);
  const Grid bias(DType::f32, 1, 3);
  const LoraFuseOptions options{1, {}, target().place_output(bias).at(0)};
  run_fuse(target(), w, adapter, w, options);
  EXPECT_TRUE(all_equal(bias, 2));
}

TEST_P(LoraFuse, TouchesNothingOutsideAwkwardViews) {
  const Grid w = random_values(DType::bf16, 19, 70, 1);
  const TestAdapter adapter = random_adapter(70, 6, 19, 2);
  for (const Placement p : awkward_placements) {
    SCOPED_TRACE(p);
    EXPECT_TRUE(
        is_fused(run_fuse(target(), w.placed(p), adapter.placed(p, p), Grid(DType::bf16, 19, 70, p)), w, adapter));
    EXPECT_TRUE(is_fused(run_fuse(target(), w.placed(p), adapter, Grid(DType::f32, 19, 70)), w, adapter));
  }
}

// The update, 2^-8 + 2^-17, is just over half a step of 1. Rounded to bf16 by itself it would be a tie, and get lost.
TEST_P(LoraFuse, RoundsOnce) {
  TestAdapter adapter{constant_values(DType::bf16, 70, 2, 1), constant_values(DType::bf16, 2, 3, 0x1p-8), {}};
  for (int64_t n = 0; n < 3; ++n) adapter.b.set_value(1, n, 0x1p-17);
  const Grid w = constant_values(DType::bf16, 3, 70, 1);
  EXPECT_TRUE(all_equal(run_fuse(target(), w, adapter, w), 1 + 0x1p-7));
}

TEST_P(LoraFuse, AddsCToTheBiasOrToZeros) {
  const TestAdapter adapter{constant_values(DType::f32, 2, 1, 1), constant_values(DType::f32, 1, 300, 1),
                            constant_values(DType::f16, 1, 300, 0.25), 2};
  for (const Grid& bias : {Grid(DType::bf16, 1, 300, Placement::col_gaps), Grid(DType::f32, 1, 300)}) {
    const Grid w = constant_values(DType::f32, 300, 2, 0);
    LoraFuseOptions options{3, {}, target().place_output(bias).at(0)};
    for (const double want : {1.5, 3.0}) {
      EXPECT_TRUE(all_equal(run_fuse(target(), w, adapter, w, options), 4 * want));
      EXPECT_TRUE(all_equal(bias, want));
      options.bias = options.fused_bias;
    }
  }
}

TEST_P(LoraFuse, ComesOffExactlyOnlyByKeepingTheOriginal) {
  const TestAdapter adapter{constant_values(DType::bf16, 4, 1, 1), constant_values(DType::bf16, 1, 4, 1), {}};
  const Grid w = constant_values(DType::bf16, 4, 4, 0x1p-10);
  const Grid fused(DType::bf16, 4, 4);

  for (int iteration = 0; iteration < 100; ++iteration) run_fuse(target(), w, adapter, fused);
  EXPECT_TRUE(all_equal(fused, 1));
  EXPECT_TRUE(all_equal(w, 0x1p-10));
  EXPECT_TRUE(all_equal(run_fuse(target(), fused, adapter, fused, {-1}), 0));
}

TEST_P(LoraFuseThreads, GiveTheSameBits) {
  const TestAdapter adapter = bf16_adapter(1030, 3, 100);
  for (const DType dtype : {DType::f32, DType::bf16}) {
    const Grid w = random_values(dtype, 100, 1030, 1);
    const Grid alone = run_fuse(target(), w, adapter, Grid(dtype, 100, 1030));
    for_each_executor([&](const Executor& executor) {
      EXPECT_TRUE(same_bits(run_fuse(target().with(executor), w, adapter, Grid(dtype, 100, 1030)), alone));
    });
  }
}

TEST_P(LoraFuse, HoldsWhereACardCutsItsWork) {
  const int64_t shapes[][3] = {{1, 1, 1},  {32, 264, 16}, {33, 40, 64},   {40, 257, 72},
                               {9, 24, 3}, {8, 16, 520},  {1064, 136, 8}, {7, 9, 0}};
  uint64_t seed = 0;
  for (const auto& [out, in, rank] : shapes) {
    const DType dtype = seed % 2 == 0 ? DType::bf16 : DType::f16;
    const TestAdapter adapter = ternary_adapter(in, rank, out, dtype, seed);
    const Grid w = random_values(dtype, out, in, seed++);
    const Grid own = w.placed(Placement::packed);
    EXPECT_TRUE(is_fused(run_fuse(target(), own, adapter, own, {-0.7F}), w, adapter, -0.7F));
    if (out > 100) continue;
    const Grid apart(dtype, out, in, Placement::transposed);
    EXPECT_TRUE(is_fused(run_fuse(target(), w.placed(Placement::transposed), adapter, apart), w, adapter));
  }
}

// No factor is rounded, whatever the dtypes are.
TEST_P(LoraFuse, HoldsOnRandomDtypesAndStrides) {
  Random random(2);
  const auto place = [&] { return random.pick(awkward_placements); };
  for (uint64_t seed = 0; seed < 18; ++seed) {
    const Placement of_a = place();
    const TestAdapter plain = random_adapter(40, random.between(1, 40), 34, seed);
    const TestAdapter adapter = plain.placed(of_a, place());
    const Grid w = random_values(wide_dtypes[seed / 6], 34, 40, seed);
    const Grid from = w.placed(place());
    const Grid to = seed % 2 == 0 ? from : Grid(w.dtype(), 34, 40, place());
    EXPECT_TRUE(is_fused(run_fuse(target(), from, adapter, to, {-0.7F}), w, adapter, -0.7F)) << "seed " << seed;
  }
}

}  // namespace
}  // namespace scant::test
