// What repack() does on the CPU, whose vector kernels want GPTQ groups in order and in whole blocks.
#include <gmock/gmock.h>

#include <algorithm>

#include "scant/exceptions.hpp"
#include "scant/quant.hpp"
#include "support/gptq_oracle.hpp"

namespace scant::test {
namespace {

TargetNames vector_targets() {
  TargetNames names = cpu_targets();
  names.erase(std::find(names.begin(), names.end(), "scalar"));
  return names;
}

SCANT_TARGET_SUITE(Repack, vector_targets());

constexpr GptqLayout four_bits{GptqFormat::gptq, 4, 64};

std::string kernel_for_rows(const Target& target, const Operand& w, int64_t m) {
  const Grid x(DType::bf16, m, w.cols());
  return or_throw(plan_matmul(target.context(), x.view(), w, Grid(DType::f32, m, w.rows()).view())).kernel();
}

TEST_P(Repack, MovesScatteredAndOddGroupsToTheInt16Kernels) {
  for (const PlainLayer& plain :
       {random_layer(four_bits, 8, 288, Grouping::shuffled), random_layer({GptqFormat::gptq_p, 7, 24}, 8, 288)}) {
    const Operand w = plain.packed().operand_on(target());
    const Operand sorted = run_repack(target(), w);
    for (const int64_t m : gptq_rows(target())) {
      EXPECT_THAT(kernel_for_rows(target(), w, m), testing::Not(testing::HasSubstr("int16"))) << plain;
      EXPECT_THAT(kernel_for_rows(target(), sorted, m), testing::HasSubstr("int16")) << plain;
    }
  }
}

TEST_P(Repack, CutsALayerThatIsInOrderIntoStripsThatItsPlanServesToo) {
  const LayerProduct p(2, random_layer(four_bits, 72, 288));
  const Operand w = p.w.packed().operand_on(target());
  const Operand strips = run_repack(target(), w);
  EXPECT_THAT(kernel_for_rows(target(), strips, 1), testing::HasSubstr("strips"));
  EXPECT_FALSE(strips.qzeros().present());
  EXPECT_TRUE(refused(sliced(strips, SliceAxis::n, 0, 32), "repack"));

  const Context ctx = target().context();
  const Grid y(DType::f32, 2, 72);
  ASSERT_TRUE(
      succeeded(matmul(ctx, or_throw(plan_matmul(ctx, p.x.view(), w, y.view())), p.x.view(), strips, y.view())));
  EXPECT_TRUE(is_product(y, p));
}

TEST_P(Repack, DoesNotBlowUpTinyGroups) {
  const PackedLayer layer = random_layer({GptqFormat::gptq, 4, 8}, 8, 288).packed();
  EXPECT_EQ(*repacked_bytes(target().context(), layer.operand()), 0);
}

TEST_P(Repack, NeedsAllOfItsStorageAndHasNothingToDoASecondTime) {
  const Context ctx = target().context();
  const PackedLayer layer = random_layer(four_bits, 32, 256, Grouping::shuffled).packed();
  const Grid storage(DType::u8, 1, *repacked_bytes(ctx, layer.operand()));
  ASSERT_GT(storage.cols(), 0);
  EXPECT_TRUE(refused(repack(ctx, layer.operand(), storage.view().at(0).slice(0, 1, storage.cols())), "storage"));
  EXPECT_TRUE(storage.untouched());
  const Operand w = or_throw(repack(ctx, layer.operand(), storage.view().at(0)));
  EXPECT_EQ(*repacked_bytes(ctx, w), 0);
  EXPECT_EQ(*repacked_bytes(ctx, *w.cropped(24, 256)), 0);

  // Its parts are private, and the tables at the end of the storage count as part of it.
  EXPECT_TRUE(refused(gptq(w.gptq_layout(), w.data(), w.qzeros(), w.scale(), w.g_idx()), "qzeros"));
  uint8_t* tables = static_cast<uint8_t*>(storage.view().data()) + storage.cols() - 1024;
  EXPECT_TRUE(refused(matmul(ctx, Grid(DType::f32, 1, 256).view(), w, view(tables, DType::f32, {1, 32})), "overlaps"));
}

TEST_P(Repack, APlanForTheOriginalRefusesTheRepackedLayer) {
  const LayerProduct p(2, random_layer(four_bits, 8, 288, Grouping::uneven));
  const PackedLayer layer = p.w.packed();
  const Context ctx = target().context();
  const Grid y(DType::f32, 2, 8);
  const Result<MatmulPlan> plan = plan_matmul(ctx, p.x.view(), layer.operand(), y.view());
  ASSERT_TRUE(succeeded(plan));
  EXPECT_TRUE(refused(matmul(ctx, *plan, p.x.view(), run_repack(target(), layer.operand()), y.view()), "repacked"));
  EXPECT_TRUE(y.untouched());
}

TEST_P(Repack, ReturnsAnyOtherWeightItself) {
  const Context ctx = target().context();
  for (const Layout layout : all_layouts()) {
    const Matrix w = random_matrix(layout, 3, 45, 1).placed(Placement::misaligned, Placement::misaligned);
    EXPECT_EQ(or_throw(repacked_bytes(ctx, w.operand())), 0);
    EXPECT_EQ(or_throw(repack(ctx, w.operand(), {})).data().data(), w.data.view().data());
  }
}

}  // namespace
}  // namespace scant::test
