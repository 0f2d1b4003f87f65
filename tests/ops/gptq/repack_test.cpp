// repack() sorts scattered groups once, and changes no weight.
#include "scant/matmul.hpp"
#include "support/assertions.hpp"
#include "support/gptq_oracle.hpp"
#include "support/target.hpp"

namespace scant::test {
namespace {

SCANT_TARGET_SUITE(GptqRepack, every_target({"sm90"}));
SCANT_TARGET_SUITE(GptqHostRepack, host_targets());

constexpr GptqLayout in_groups_of_64{GptqFormat::gptq, 4, 64};

// `w` is in the target's memory.
void expect_same_weight(const Target& target, const Operand& w, const PlainLayer& plain) {
  EXPECT_TRUE(same_bits(run_dequantize(target, w, DType::f32), dequantize_by_definition(plain, DType::f32))) << plain;
  for (const int64_t m : gptq_rows(target)) EXPECT_TRUE(multiplies(target, {m, plain}, w));
}

void expect_repack_keeps(Target target, const PlainLayer& plain) {
  const Operand w = run_repack(target, plain.packed().operand_on(target));
  expect_same_weight(target, w, plain);
}

TEST_P(GptqRepack, KeepsEveryFormatAndWidth) {
  for (const GptqLayout layout : every_gptq_layout(64))
    expect_repack_keeps(target(), random_layer(layout, 20, 160, Grouping::shuffled));
}

TEST_P(GptqRepack, KeepsUnevenAndEmptyGroups) {
  for (const int64_t size : {-1, 1, 24, 32, 128, 256}) {
    for (const Grouping grouping : scattered_groupings) {
      expect_repack_keeps(target(), random_layer({GptqFormat::gptq_p, 5, size}, 12, 608, grouping));
    }
  }
}

TEST_P(GptqRepack, KeepsGroupsThatAreNoWholeBlocks) {
  for (const int64_t size : {1, 15, 16, 24, 33, 100, 200, 1000}) {
    expect_repack_keeps(target(), random_layer({GptqFormat::gptq, 3, size}, 5, 416));
  }
}

TEST_P(GptqRepack, KeepsTheScalesOfEachDtype) {
  for (const DType dtype : wide_dtypes)
    expect_repack_keeps(target(), random_layer(in_groups_of_64, 8, 160, Grouping::shuffled, dtype));
}

TEST_P(GptqRepack, KeepsACroppedLayer) {
  const PlainLayer whole = random_layer(in_groups_of_64, 40, 288, Grouping::shuffled);
  for (const Shape kept : {Shape{0, 1, 1}, {0, 17, 3}, {0, 9, 200}, {0, 33, 287}}) {
    expect_repack_keeps(target(), cropped(whole, kept.n, kept.k));
  }
}

TEST_P(GptqRepack, GivesALayerThatCanBeCropped) {
  for (const PlainLayer& whole :
       {random_layer(in_groups_of_64, 40, 288, Grouping::shuffled), random_layer({GptqFormat::gptq, 4, 24}, 40, 288),
        random_layer({GptqFormat::gptq_p, 7, 32}, 40, 288)}) {
    for (const Shape kept : {Shape{0, 1, 1}, {0, 17, 3}, {0, 9, 288}, {0, 40, 100}}) {
      // What the crop leaves out has NaN scales, so it must not enter even as a product with 0.
      const PlainLayer part = cropped(whole, kept.n, kept.k);
      PackedLayer layer = part.packed();
      layer.rows = layer.qweight.cols();
      layer.cols = part.codes.rows();
      const Operand sorted = run_repack(target(), layer.operand_on(target()));
      const Result<Operand> w = sorted.cropped(kept.n, kept.k);
      ASSERT_TRUE(succeeded(w));
      expect_same_weight(target(), *w, part);
      expect_same_weight(target(), run_repack(target(), *w), part);
    }
  }
}

TEST_P(GptqHostRepack, GivesALayerThatAnyOtherTargetCanRun) {
  const PlainLayer plain = random_layer(in_groups_of_64, 20, 160, Grouping::uneven);
  const PackedLayer layer = plain.packed();
  Target other = default_target();
  expect_same_weight(target(), run_repack(other, layer.operand()), plain);
}

TEST_P(GptqRepack, GivesALayerThatTakesFullPrecision) {
  for (const int64_t m : gptq_rows(target())) {
    LayerProduct p(m, random_layer(in_groups_of_64, 20, 288, Grouping::uneven), DType::f32);
    p.repack = true;
    p.full_precision = true;
    EXPECT_TRUE(multiplies(target(), p));
  }
}

TEST_P(GptqRepack, HasNothingToDoASecondTime) {
  for (const int64_t size : {-1, 32, 96, 128}) {
    const Operand w =
        run_repack(target(), random_layer({GptqFormat::gptq, 4, size}, 8, 160).packed().operand_on(target()));
    EXPECT_EQ(*repacked_bytes(target().context(), w, {target().backend()}), 0) << size;
    EXPECT_EQ(run_repack(target(), w).data().data(), w.data().data()) << size;
  }
}

TEST_P(GptqRepack, LetsTheOriginalBeOverwritten) {
  const PlainLayer plain = random_layer(in_groups_of_64, 20, 288, Grouping::shuffled);
  const PackedLayer layer = plain.packed();
  const Operand w = layer.operand_on(target());
  const Operand sorted = run_repack(target(), w);
  if (sorted.data().data() != w.data().data()) {
    for (Grid part : {layer.qweight, layer.qzeros, layer.scales, layer.g_idx}) part.fill(0xFFFFFFFF);
    target().upload();
  }
  expect_same_weight(target(), sorted, plain);
}

}  // namespace
}  // namespace scant::test
