// repack() sorts scattered groups once, and changes no weight.
#include <gmock/gmock.h>

#include <algorithm>
#include <string>

#include "scant/matmul.hpp"
#include "support/assertions.hpp"
#include "support/gptq_oracle.hpp"
#include "support/targets.hpp"

namespace scant::test {
namespace {

SCANT_TARGET_SUITE(GptqRepack, targets_and_reference());

std::vector<Target> vector_targets() {
  std::vector<Target> targets = all_targets();
  targets.erase(std::find_if(targets.begin(), targets.end(), [](const Target& t) { return t.name == "scalar"; }));
  return targets;
}

SCANT_TARGET_SUITE(GptqRepackForVectors, vector_targets());

constexpr GptqLayout four_bits{GptqFormat::gptq, 4, 64};

void expect_same_weight(const Target& target, const Operand& w, const PlainLayer& plain) {
  EXPECT_TRUE(same_bits(run_dequantize(target, w, DType::f32), dequantize_by_definition(plain, DType::f32))) << plain;
  for (const int64_t m : gptq_few_and_many_rows) {
    const LayerProduct p(m, plain);
    EXPECT_TRUE(is_product(run_matmul(target, p, w), p));
  }
}

void expect_repack_keeps(const Target& target, const PlainLayer& plain) {
  expect_same_weight(target, run_repack(target, plain.packed().operand()).operand, plain);
}

std::string kernel_for(const Target& target, const Operand& w, int64_t m) {
  const Result<MatmulPlan> plan =
      plan_matmul(target.make({}, {}), Grid(DType::bf16, m, w.cols()).view(), w, Grid(DType::f32, m, w.rows()).view());
  return plan.ok() ? plan->kernel() : plan.message();
}

TEST_P(GptqRepack, KeepsEveryFormatAndWidth) {
  for (const GptqLayout layout : every_gptq_layout(64))
    expect_repack_keeps(GetParam(), random_layer(layout, 20, 160, Grouping::shuffled));
}

TEST_P(GptqRepack, KeepsUnevenAndEmptyGroups) {
  for (const int64_t size : {-1, 1, 24, 32, 128, 256}) {
    for (const Grouping grouping : scattered_groupings) {
      expect_repack_keeps(GetParam(), random_layer({GptqFormat::gptq_p, 5, size}, 5, 608, grouping));
    }
  }
}

TEST_P(GptqRepack, KeepsGroupsThatAreNoWholeBlocks) {
  for (const int64_t size : {1, 15, 16, 24, 33, 100, 200, 1000}) {
    expect_repack_keeps(GetParam(), random_layer({GptqFormat::gptq, 3, size}, 5, 416));
  }
}

TEST_P(GptqRepack, KeepsTheScalesOfEachDtype) {
  for (const DType dtype : wide_dtypes)
    expect_repack_keeps(GetParam(), random_layer(four_bits, 8, 160, Grouping::shuffled, dtype));
}

TEST_P(GptqRepack, KeepsACroppedLayer) {
  const PlainLayer whole = random_layer(four_bits, 40, 288, Grouping::shuffled);
  for (const Shape kept : {Shape{0, 1, 1}, {0, 17, 3}, {0, 9, 200}, {0, 33, 287}}) {
    expect_repack_keeps(GetParam(), cropped(whole, kept.n, kept.k));
  }
}

TEST_P(GptqRepack, GivesALayerThatCanBeCropped) {
  for (const PlainLayer& whole :
       {random_layer(four_bits, 40, 288, Grouping::shuffled), random_layer({GptqFormat::gptq, 4, 24}, 40, 288)}) {
    for (const Shape kept : {Shape{0, 1, 1}, {0, 17, 3}, {0, 9, 288}, {0, 40, 100}}) {
      // What the crop leaves out has NaN scales, so it must not enter even as a product with 0.
      const PlainLayer part = cropped(whole, kept.n, kept.k);
      const PackedLayer layer = part.packed();
      const RepackedLayer sorted = run_repack(GetParam(), *layer.uncropped());
      const Result<Operand> w = sorted.operand.cropped(kept.n, kept.k);
      ASSERT_TRUE(succeeded(w));
      expect_same_weight(GetParam(), *w, part);
      expect_same_weight(GetParam(), run_repack(GetParam(), *w).operand, part);
    }
  }
}

TEST(GptqRepacked, StaysSortedWithFewerRowsAndKeepsItsPartsToItself) {
  const Context ctx = default_context();
  const PackedLayer layer = random_layer(four_bits, 32, 256, Grouping::shuffled).packed();
  const RepackedLayer sorted = run_repack({"default", true, default_context}, layer.operand());
  const Operand& w = sorted.operand;
  EXPECT_EQ(*repacked_bytes(ctx, *w.cropped(24, 256)), 0);
  EXPECT_TRUE(refused(gptq(w.gptq_layout(), w.data(), w.qzeros(), w.scale(), w.g_idx()), "qzeros"));

  const Grid x(DType::f32, 1, 256);
  uint8_t* tables = static_cast<uint8_t*>(sorted.storage.view().data()) + sorted.storage.cols() - 1024;
  EXPECT_TRUE(refused(matmul(ctx, x.view(), w, view(tables, DType::f32, {1, 32})), "overlaps"));
}

TEST_P(GptqRepack, GivesALayerThatAnyOtherTargetCanRun) {
  const PlainLayer plain = random_layer(four_bits, 20, 160, Grouping::uneven);
  const PackedLayer layer = plain.packed();
  expect_same_weight(GetParam(), run_repack({"default", true, default_context}, layer.operand()).operand, plain);
}

TEST_P(GptqRepack, GivesALayerThatTakesFullPrecision) {
  for (const int64_t m : gptq_few_and_many_rows) {
    LayerProduct p(m, random_layer(four_bits, 20, 288, Grouping::uneven), DType::f32);
    p.repack = true;
    p.full_precision = true;
    EXPECT_TRUE(multiplies(GetParam(), p));
  }
}

TEST_P(GptqRepack, LeavesAloneALayerThatIsInOrder) {
  for (const int64_t size : {-1, 32, 96, 128}) {
    for (const Grouping grouping : {Grouping::natural, Grouping::spelled}) {
      const PackedLayer layer = random_layer({GptqFormat::gptq, 4, size}, 8, 160, grouping).packed();
      const RepackedLayer same = run_repack(GetParam(), layer.operand());
      EXPECT_EQ(same.storage.cols(), 0) << size;
      EXPECT_EQ(same.operand.data().data(), layer.qweight.view().data()) << size;
    }
  }
}

TEST_P(GptqRepackForVectors, MovesScatteredAndOddGroupsToTheInt16Kernels) {
  for (const PlainLayer& plain :
       {random_layer(four_bits, 8, 288, Grouping::shuffled), random_layer({GptqFormat::gptq_p, 7, 24}, 8, 288)}) {
    const PackedLayer layer = plain.packed();
    const RepackedLayer sorted = run_repack(GetParam(), layer.operand());
    for (const int64_t m : gptq_few_and_many_rows) {
      EXPECT_THAT(kernel_for(GetParam(), layer.operand(), m), testing::Not(testing::HasSubstr("int16"))) << plain;
      EXPECT_THAT(kernel_for(GetParam(), sorted.operand, m), testing::HasSubstr("int16")) << plain;
    }
  }
}

TEST_P(GptqRepackForVectors, DoesNotBlowUpTinyGroups) {
  const PackedLayer layer = random_layer({GptqFormat::gptq, 4, 8}, 8, 288).packed();
  EXPECT_EQ(run_repack(GetParam(), layer.operand()).storage.cols(), 0);
}

TEST_P(GptqRepackForVectors, HasNothingToDoASecondTime) {
  const PackedLayer layer = random_layer(four_bits, 8, 288, Grouping::shuffled).packed();
  const RepackedLayer sorted = run_repack(GetParam(), layer.operand());
  EXPECT_EQ(run_repack(GetParam(), sorted.operand).storage.cols(), 0);
}

TEST_P(GptqRepackForVectors, LetsTheOriginalBeFreed) {
  constexpr Placement mapped = Placement::page_end;  // so that a read faults once it is gone
  const PlainLayer plain = random_layer(four_bits, 20, 288, Grouping::shuffled);
  const RepackedLayer sorted = run_repack(GetParam(), plain.packed({mapped, mapped, mapped, mapped}).operand());
  ASSERT_GT(sorted.storage.cols(), 0);
  expect_same_weight(GetParam(), sorted.operand, plain);
}

TEST_P(GptqRepackForVectors, RefusesTooLittleStorageAndWritesNothing) {
  const PackedLayer layer = random_layer(four_bits, 8, 288, Grouping::shuffled).packed();
  const int64_t bytes = run_repack(GetParam(), layer.operand()).storage.cols();
  ASSERT_GT(bytes, 0);
  const Grid storage(DType::u8, 1, bytes - 1);
  EXPECT_TRUE(refused(repack(GetParam().make({}, {}), layer.operand(), storage.view().at(0)), "storage"));
  EXPECT_TRUE(storage.untouched());
}

TEST_P(GptqRepackForVectors, APlanForTheOriginalRefusesTheRepackedLayer) {
  const LayerProduct p(2, random_layer(four_bits, 8, 288, Grouping::uneven));
  const PackedLayer layer = p.w.packed();
  const Context ctx = GetParam().make({}, {});
  const Grid y(DType::f32, 2, 8);
  const Result<MatmulPlan> plan = plan_matmul(ctx, p.x.view(), layer.operand(), y.view());
  ASSERT_TRUE(succeeded(plan));
  EXPECT_TRUE(
      refused(matmul(ctx, *plan, p.x.view(), run_repack(GetParam(), layer.operand()).operand, y.view()), "repacked"));
  EXPECT_TRUE(y.untouched());
}

}  // namespace
}  // namespace scant::test
