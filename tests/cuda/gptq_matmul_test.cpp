// GPTQ layers on the tensor cores, across the edges of tiles, stages and groups; and those that need another way.
#include <gmock/gmock.h>

#include <cmath>

#include "cuda/machine.hpp"
#include "fixture/fixture.hpp"
#include "support/assertions.hpp"
#include "support/gptq_oracle.hpp"
#include "support/matmul_oracle.hpp"

namespace scant::test {
namespace {

SCANT_MACHINE_SUITE(GptqMma, "sm80_1mp", "sm90_132mp_reversed");
SCANT_MACHINE_SUITE(GptqRoutes, "sm90");

testing::AssertionResult on_tensor_cores(const Machine& machine, const LayerProduct& p) {
  return multiplies(machine, p, p.repack ? "mma stream" : "mma tiles");
}

LayerProduct repacked(LayerProduct p) {
  p.repack = true;
  return p;
}

// With such scales and a bf16 x nothing is rounded, so one wrong code shows in the tiles too.
PlainLayer with_exact_scales(PlainLayer w) {
  for (int64_t g = 0; g < w.scales.rows(); ++g) {
    for (int64_t n = 0; n < w.scales.cols(); ++n)
      w.scales.set_value(g, n, std::ldexp(n % 2 == 0 ? 1 : -1, static_cast<int>((g + n) % 3) - 6));
  }
  return w;
}

TEST_P(GptqMma, DecodesEveryFormatAndWidthExactly) {
  for (const GptqLayout layout : every_gptq_layout(128)) {
    const PlainLayer w = with_exact_scales(random_layer(layout, 32, 160));
    EXPECT_TRUE(on_tensor_cores(machine(), repacked({9, w})));
    EXPECT_TRUE(on_tensor_cores(machine(), repacked({2, w, DType::f16})));
    const LayerProduct tiled(17, w);
    EXPECT_TRUE(is_product(run_matmul(machine(), tiled), tiled, f32_bound));
  }
}

TEST_P(GptqMma, CrossesEveryEdge) {
  const Shape shapes[] = {{1, 1, 1},     {16, 129, 255}, {8, 127, 257}, {5, 33, 1313},
                          {17, 128, 65}, {65, 130, 33},  {33, 9, 544},  {3, 31, 1024}};
  std::size_t iteration = 0;
  for (const GptqLayout layout : gptq_decoder_layouts(128)) {
    for (int i = 0; i < 3; ++i, ++iteration) {
      const Shape s = shapes[iteration % std::size(shapes)];
      const PlainLayer whole =
          random_layer(layout, (s.n + 7) / 8 * 8, s.k, Grouping::natural, wide_dtypes[iteration % 3]);
      LayerProduct p(s.m, cropped(whole, s.n, s.k), wide_dtypes[iteration / 3 % 3]);
      p.out = wide_dtypes[iteration / 2 % 3];
      if (iteration % 2 == 0) p.bias = random_bias(DType::f16, s.n);
      if (s.m > 5) {
        EXPECT_TRUE(on_tensor_cores(machine(), p));
      }
      EXPECT_TRUE(on_tensor_cores(machine(), repacked(p)));
    }
  }
}

TEST_P(GptqMma, TakesAnyGroupOfWholeBlocks) {
  int bits = 2;
  for (const int64_t size : {-1L, 32L, 64L, 96L, 160L, 384L, 1200L, INT64_MAX}) {
    const PlainLayer w = random_layer({GptqFormat::gptq_p, bits++ % 7 + 2, size == INT64_MAX ? -1 : size}, 32, 1120);
    for (const int64_t m : {2, 17}) {
      LayerProduct p(m, w);
      p.w.layout.group_size = size;
      p.repack = m == 2;
      EXPECT_TRUE(on_tensor_cores(machine(), p));
    }
  }
}

// Small groups and f32 scales have loops of their own, in each type and each kernel.
TEST_P(GptqMma, StreamsEveryWidthInSmallGroups) {
  const int64_t rows[] = {4, 7, 16, 32, 49};
  std::size_t i = 0;
  for (int bits = 2; bits <= 8; ++bits) {
    for (const DType x : {DType::bf16, DType::f16}) {
      for (const int64_t size : {32, 64}) {
        const PlainLayer w =
            random_layer({GptqFormat::gptq_p, bits, size}, 32, 224, Grouping::natural, wide_dtypes[i % 3]);
        EXPECT_TRUE(on_tensor_cores(machine(), repacked({rows[i++ % 5], w, x})));
      }
    }
  }
}

TEST_P(GptqMma, TakesAnyLayerOnceItIsRepacked) {
  int iteration = 0;
  for (const Grouping grouping : {Grouping::natural, Grouping::spelled, Grouping::shuffled, Grouping::uneven}) {
    for (const GptqLayout layout : {GptqLayout{GptqFormat::gptq, 3, 64}, {GptqFormat::gptq_p, 8, 24}}) {
      LayerProduct p(iteration % 3 == 0 ? 18 : 3, random_layer(layout, 12, 290, grouping), wide_dtypes[iteration % 3]);
      p.repack = true;
      p.of_w.qweight = awkward_placements[iteration++];
      EXPECT_TRUE(on_tensor_cores(machine(), p));
    }
  }
}

TEST_P(GptqRoutes, ALayerThatIsNotRepackedIsExpandedOrReadInF32) {
  for (const Grouping grouping : {Grouping::spelled, Grouping::shuffled}) {
    LayerProduct p(3, cropped(random_layer({GptqFormat::gptq, 3, 48}, 32, 128, grouping), 27, 101), DType::f16);
    p.bias = random_bias(DType::f32, 27);
    EXPECT_TRUE(multiplies(machine(), p, "expand w as bf16"));
    EXPECT_TRUE(multiplies(machine().own_matmul(), p, "mma f32"));
    p.full_precision = p.repack = true;
    EXPECT_TRUE(multiplies(machine(), p, "mma f32"));
  }
}

TEST_P(GptqRoutes, ABadGIdxGivesNanAndIsReported) {
  const LayerProduct p(2, random_layer({GptqFormat::gptq, 4, 32}, 8, 64, Grouping::shuffled));
  PackedLayer bad = p.w.packed();
  bad.g_idx.set(0, 7, 2);
  const Operand w = bad.operand_on(machine());
  const View x = machine().place(p.x);
  const Workspace scratch = machine().workspace(1 << 16);
  for (const Workspace& workspace : {Workspace{}, scratch}) {
    const Grid y(DType::f32, 2, 8);
    const Context ctx = machine().context(workspace);
    EXPECT_THAT(machine().finish(ctx, matmul(ctx, x, w, machine().place_output(y))).message(),
                testing::HasSubstr("g_idx holds 2"));
    EXPECT_TRUE(std::isnan(y.value(1, 3)));
  }
}

TEST(GptqSharedMemory, HasNoBankConflicts) {
  const Machine machine = machine_named("sm80_1mp");
  for (const GptqLayout layout : gptq_decoder_layouts(128)) {
    const PlainLayer w = random_layer(layout, 32, 128);
    EXPECT_TRUE(on_tensor_cores(machine, {24, w}));
    for (const int64_t m : {3, 16, 64}) EXPECT_TRUE(on_tensor_cores(machine, repacked({m, w})));
    EXPECT_EQ(machine.fixture().counts().bank_conflicts, 0) << layout.bits << " bits";
  }
}

}  // namespace
}  // namespace scant::test
