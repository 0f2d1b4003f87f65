// Every kind of layer, and shapes on both sides of each edge in the CPU kernels. cuda/gptq_matmul_test.cpp has the
// edges of a card.
#include "scant/matmul.hpp"
#include "support/assertions.hpp"
#include "support/gptq_oracle.hpp"
#include "support/target.hpp"

namespace scant::test {
namespace {

SCANT_TARGET_SUITE(GptqMatmul, every_target({"sm90"}));
SCANT_TARGET_SUITE(GptqEdges, cpu_targets());

constexpr GptqLayout four_bits{GptqFormat::gptq, 4, 128};

// On the CPU also after repack(), which leads to other kernels.
void expect_right(const Target& target, LayerProduct p) {
  EXPECT_TRUE(multiplies(target, p));
  p.repack = true;
  if (!target.is_card() && target.backend() != "reference") {
    EXPECT_TRUE(multiplies(target, p));
  }
}

void expect_right_for_gemv_and_gemm_rows(const Target& target, const PlainLayer& w) {
  for (const int64_t m : gptq_rows(target)) expect_right(target, {m, w});
}

TEST_P(GptqMatmul, TakesEveryFormatAndWidth) {
  for (const GptqLayout layout : every_gptq_layout(128))
    expect_right_for_gemv_and_gemm_rows(target(), random_layer(layout, 32, 288));
}

TEST_P(GptqMatmul, TakesAnyGroupSize) {
  std::size_t iteration = 0;
  for (const int64_t size : {-1, 1, 16, 24, 32, 64, 96, 128, 160, 256, 416, 1000, 1024}) {
    for (const GptqLayout layout : gptq_decoder_layouts(size)) {
      // Most sizes leave a short last group.
      EXPECT_TRUE(multiplies(target(), {gptq_rows(target())[iteration++ % 2], random_layer(layout, 9, 416)}));
    }
    ++iteration;
    expect_right_for_gemv_and_gemm_rows(target(), random_layer({GptqFormat::gptq, 4, size}, 8, 544));
  }
}

TEST_P(GptqMatmul, TakesTheLargestGroupSize) {
  PlainLayer w = random_layer({GptqFormat::gptq, 4, -1}, 8, 160);
  for (const int64_t size : {int64_t{1} << 32, INT64_MAX}) {
    w.layout.group_size = size;
    expect_right_for_gemv_and_gemm_rows(target(), w);
  }
}

TEST_P(GptqMatmul, FollowsAnyGIdx) {
  for (const GptqLayout layout : gptq_decoder_layouts(32)) {
    for (const Grouping grouping : {Grouping::spelled, Grouping::shuffled, Grouping::uneven, Grouping::runs}) {
      expect_right_for_gemv_and_gemm_rows(target(), random_layer(layout, 9, 160, grouping));
    }
  }
}

TEST_P(GptqMatmul, PaddingNeverEntersAResult) {
  for (const GptqLayout layout : {GptqLayout{GptqFormat::gptq_p, 5, 32}, {GptqFormat::gptq, 4, 128}}) {
    for (const Grouping grouping : {Grouping::natural, Grouping::shuffled}) {
      const PlainLayer whole = random_layer(layout, 64, 288, grouping);
      for (const Shape kept : {Shape{0, 1, 1}, {0, 17, 31}, {0, 33, 97}, {0, 7, 129}, {0, 3, 255}}) {
        expect_right_for_gemv_and_gemm_rows(target(), cropped(whole, kept.n, kept.k));
      }
    }
  }
}

TEST_P(GptqMatmul, TakesEveryDtypeOfXAndScales) {
  for (const DType of_scales : wide_dtypes) {
    for (const Grouping grouping : {Grouping::natural, Grouping::shuffled}) {
      const PlainLayer w = random_layer(four_bits, 24, 160, grouping, of_scales);
      for (const DType of_x : wide_dtypes) {
        for (const int64_t m : gptq_rows(target())) expect_right(target(), {m, w, of_x});
      }
    }
  }
}

TEST_P(GptqMatmul, AddsTheBiasAndRoundsOnce) {
  for (const int64_t m : gptq_rows(target())) {
    LayerProduct p(m, random_layer(four_bits, 21, 160));
    for (const DType of_bias : wide_dtypes) {
      p.bias = random_bias(of_bias, 21);
      for (const DType out : wide_dtypes) {
        p.out = out;
        EXPECT_TRUE(multiplies(target(), p));
      }
    }
  }
}

TEST_P(GptqMatmul, FullPrecisionKeepsEveryBitOfX) {
  for (const GptqLayout layout : gptq_decoder_layouts(64)) {
    for (const int64_t m : gptq_rows(target())) {
      LayerProduct p(m, random_layer(layout, 19, 160, Grouping::natural, DType::f32), DType::f32);
      p.full_precision = true;
      expect_right(target(), p);
    }
  }
}

TEST_P(GptqEdges, EachSmallNumberOfRows) {
  for (const GptqLayout layout : gptq_decoder_layouts(64)) {
    const PlainLayer w = random_layer(layout, 72, 160);
    for (const int64_t m : {1, 2, 3, 4, 5, 6, 11, 13}) expect_right(target(), {m, w});
  }
}

// Only with whole vectors of columns do the GEMV kernels decode a group as they sweep its codes.
TEST_P(GptqEdges, GroupsOfWholeVectorsOfColumns) {
  int64_t iteration = 0;
  for (const int64_t size : {-1, 32, 96, 256}) {
    for (const GptqLayout layout : every_gptq_layout(size)) {
      const PlainLayer w = random_layer(layout, 96, 416);
      for (const int64_t m : {int64_t{1}, 2 + iteration++ % 2}) expect_right(target(), {m, w});
    }
  }
  for (const GptqLayout layout : gptq_decoder_layouts(32)) {
    const PlainLayer two_blocks = random_layer(layout, 2112, 64);
    EXPECT_TRUE(multiplies(target(), {1, two_blocks}));
    EXPECT_TRUE(multiplies(target(), {1, cropped(two_blocks, 2111, 64)}));
  }
}

TEST_P(GptqEdges, RowsAcrossBlocks) {
  for (const Grouping grouping : {Grouping::natural, Grouping::shuffled}) {
    const PlainLayer w = random_layer({GptqFormat::gptq_p, 4, 32}, 8, 64, grouping);
    for (const int64_t m : {512, 517, 1033}) expect_right(target(), {m, w});
  }
}

TEST_P(GptqEdges, ColumnsAcrossVectorsAndTiles) {
  for (const GptqLayout layout : gptq_decoder_layouts(32)) {
    for (const int64_t n : {1, 4, 8, 12, 16, 17, 40, 63, 64, 68, 112}) {
      expect_right_for_gemv_and_gemm_rows(target(), random_layer(layout, n, 64));
    }
  }
}

TEST_P(GptqEdges, ColumnsAcrossBlocks) {
  for (const GptqLayout layout : {GptqLayout{GptqFormat::gptq, 4, 32}, {GptqFormat::gptq_p, 7, 32}}) {
    for (const int64_t n : {256, 264, 530}) expect_right(target(), {7, random_layer(layout, n, 64)});
    for (const int64_t n : {2048, 2056, 4130}) expect_right(target(), {1, random_layer(layout, n, 64)});
  }
}

TEST_P(GptqEdges, DepthAcrossGroupsAndPanels) {
  for (const int64_t size : {96, 128}) {
    for (const int64_t k : {32, 64, 96, 128, 160, 255, 512, 513, 1120}) {
      expect_right_for_gemv_and_gemm_rows(target(), random_layer({GptqFormat::gptq_p, 6, size}, 17, k));
    }
  }
}

// Otherwise the tests above could pass on the reference alone.
TEST_P(GptqEdges, AreThoseOfTheCpuBackEnd) {
  for (const Grouping grouping : {Grouping::natural, Grouping::uneven}) {
    for (const GptqLayout layout : every_gptq_layout(24)) {
      const LayerProduct p(1, random_layer(layout, 32, 64, grouping));
      const PackedLayer layer = p.w.packed();
      const Result<MatmulPlan> plan =
          plan_matmul(target().context(), p.x.view(), layer.operand(), Grid(DType::f32, 1, 32).view());
      ASSERT_TRUE(succeeded(plan));
      ASSERT_STREQ(plan->backend(), "cpu") << p;
    }
  }
}

}  // namespace
}  // namespace scant::test
