// Operands as they lie in files and engines: strided, misaligned, padded, and at the very end of a mapping.
#include "scant/matmul.hpp"
#include "support/assertions.hpp"
#include "support/matmul_oracle.hpp"
#include "support/targets.hpp"

namespace scant::test {
namespace {

SCANT_TARGET_SUITE(Memory, targets_and_reference());

TEST_P(Memory, ActivationsTakeAnyPlacement) {
  for (const Pairing& pairing : kernel_pairings()) {
    for (const int64_t m : few_and_many_rows) {
      Product p = random_product(pairing, {m, 5, 160});
      for (const Placement placement : awkward_placements) {
        p.x = p.x.placed(placement, placement);
        EXPECT_TRUE(multiplies(GetParam(), p)) << placement;
      }
    }
  }
}

TEST_P(Memory, WeightCodesAndScalesTakeAnyPlacement) {
  for (const Pairing& pairing : kernel_pairings()) {
    for (const int64_t m : {2, tiled_rows}) {
      Product p = random_product(pairing, {m, 7, 288});
      for (const Placement placement : awkward_placements) {
        p.w = p.w.placed(placement, Placement::packed);
        EXPECT_TRUE(multiplies(GetParam(), p)) << "codes are " << placement;
        if (!p.w.scales.present()) continue;
        p.w = p.w.placed(Placement::packed, placement);
        EXPECT_TRUE(multiplies(GetParam(), p)) << "scales are " << placement;
      }
    }
  }
}

TEST_P(Memory, OutputAndBiasTakeAnyPlacement) {
  for (const Pairing pairing : {Pairing{dense(DType::bf16), nvfp4}, {fp8_per_row, fp8_per_row}}) {
    for (const int64_t m : few_and_many_rows) {
      Product p = random_product(pairing, {m, 53, 32});
      for (const Placement placement : awkward_placements) {
        for (const DType dtype : wide_dtypes) {
          p.out = dtype;
          p.of_y = placement;
          p.bias = random_bias(dtype, 53).placed(placement);
          EXPECT_TRUE(multiplies(GetParam(), p)) << placement;
        }
      }
    }
  }
}

TEST_P(Memory, NothingIsReadPastTheEndOfABuffer) {
  for (const Pairing& pairing : kernel_pairings()) {
    for (const int64_t k : {1, 16, 32, 45, 48, 96, 144, 288, 544}) {
      for (const Shape shape : {Shape{1, 1, k}, {3, 5, k}, {tiled_rows, 7, k}}) {
        Product p = random_product(pairing, shape);
        p.x = p.x.placed(Placement::page_end, Placement::page_end);
        p.w = p.w.placed(Placement::page_end, Placement::page_end);
        p.bias = random_bias(DType::bf16, shape.n).placed(Placement::page_end);
        p.of_y = Placement::page_end;
        EXPECT_TRUE(multiplies(GetParam(), p));
      }
    }
  }
}

TEST_P(Memory, RowsMayBeMoreThanFourGibibytesApart) {
  if (!can_place_far_rows()) GTEST_SKIP() << "not enough address space";
  for (const Pairing& pairing : kernel_pairings()) {
    for (const int64_t m : few_and_many_rows) {
      Product p = random_product(pairing, {m, 13, 160});
      p.x = p.x.placed(Placement::far_rows, Placement::far_rows);
      p.w = p.w.placed(Placement::far_rows, Placement::far_rows);
      p.of_y = Placement::far_rows;
      EXPECT_TRUE(multiplies(GetParam(), p));
    }
  }
}

// The padding of swizzled scales is NaN too, here and in every other test.
TEST_P(Memory, NanPaddingOfCroppedOperandsEntersNoSum) {
  for (const Pairing& pairing : kernel_pairings()) {
    for (const int64_t k : {1, 33, 64, 101, 256}) {
      for (const int64_t m : {2, tiled_rows}) {
        Product p = random_product(pairing, {m, 7, k});
        p.x = p.x.padded(3, 70);
        p.w = p.w.padded(6, 300);
        EXPECT_TRUE(multiplies(GetParam(), p));
      }
    }
  }
}

TEST_P(Memory, AZeroStrideRepeatsARowOrABias) {
  const Context ctx = GetParam().make({}, {});
  for (const int64_t m : few_and_many_rows) {
    Product p(filled_matrix(dense(DType::f32), m, 96, 1.5), random_matrix(mxfp4, 21, 96, 1));
    p.bias = filled_matrix(dense(DType::f32), 1, 21, 3).data;
    const float x = 1.5F;
    const float bias = 3;
    MatmulOptions options;
    options.bias = view(&bias, {21}, {0});
    options.backend = backend_of(GetParam());
    const Grid y(DType::f32, m, 21);
    ASSERT_TRUE(succeeded(matmul(ctx, view(&x, {m, 96}, {0, 0}), p.w.operand(), y.view(), options)));
    EXPECT_TRUE(is_product(y, p));
  }
}

TEST_P(Memory, ScalesAreReadAtEachCall) {
  const Context ctx = GetParam().make({}, {});
  Product p = random_product({fp8_per_row, fp8_per_tensor}, {5, 13, 96});
  p.options.backend = backend_of(GetParam());
  const Operand x = p.x.operand();
  const Operand w = p.w.operand();
  const Grid y(DType::f32, 5, 13);
  for (int call = 0; call < 2; ++call) {
    ASSERT_TRUE(succeeded(matmul(ctx, x, w, y.view(), p.options)));
    EXPECT_TRUE(is_product(y, p));
    scale_by(p.x, 1);
    scale_by(p.w, 2);
  }
}

TEST_P(Memory, OneOwnedWorkspaceServesCallsOfEveryKind) {
  const Context ctx = GetParam().make({}, {});
  for (const Shape shape : {Shape{2, 5, 32}, {33, 13, 288}, {1, 7, 45}, {tiled_rows, 5, 45}}) {
    for (const Pairing& pairing : kernel_pairings()) {
      Product p = random_product(pairing, shape);
      p.options.backend = backend_of(GetParam());
      const Grid y(DType::f32, shape.m, shape.n);
      ASSERT_TRUE(succeeded(matmul(ctx, p.x.operand(), p.w.operand(), y.view(), p.options)));
      EXPECT_TRUE(is_product(y, p));
    }
  }
}

}  // namespace
}  // namespace scant::test
