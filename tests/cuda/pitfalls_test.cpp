// Small cases that kernels of this kind often get wrong, each with its exact answer, on every card.
#include <cmath>

#include "cuda/device_product.hpp"
#include "cuda/device_quant.hpp"
#include "cuda/routes.hpp"
#include "support/assertions.hpp"

namespace scant::test {
namespace {

SCANT_MACHINE_SUITE(Pitfall, "sm80", "sm89", "sm90", "sm100", "sm120");

TEST_P(Pitfall, FifteenColumnsNeedNoPaddingFromTheCaller) {
  for (const int64_t m : {2, 17}) {
    const Product p(filled_matrix(fp8_per_tensor, m, 32, 1, 2), filled_matrix(fp8_per_tensor, 15, 32, 0.5, 0.25));
    EXPECT_TRUE(all_equal(run_matmul(machine(), p), 8));
  }
}

TEST_P(Pitfall, ZerosGetFiniteScalesAndMultiplyToZero) {
  for (const Layout layout : {fp8_per_tensor, fp8_per_row, fp8_1x128, mxfp8, nvfp4}) {
    for (const int64_t zero_rows : {2, 1}) {
      SCOPED_TRACE(testing::Message() << layout << ", " << zero_rows << " rows of zeros");
      Matrix x = filled_matrix(f32, 2, 32, 0);
      for (int64_t k = 0; k < 32 && zero_rows == 1; ++k) x.set_value(1, k, 3);
      Matrix q = run_quantize(machine(), {x, layout});
      for (const int64_t r : {0, 1}) EXPECT_TRUE(std::isfinite(q.scale(r, 0) * q.global_scale()));
      q.rows = zero_rows;
      EXPECT_TRUE(all_equal(run_dequantize(machine(), q, DType::f32), 0));
      EXPECT_TRUE(all_equal(run_matmul(machine(), {q, random_matrix(layout, 16, 32, 1)}), 0));
    }
  }
}

// Before the global scales, the sum is 4.6e8: far beyond f16.
TEST_P(Pitfall, Nvfp4IsScaledThenBiasedInF32AndRoundedOnce) {
  for (const DType bias : {DType::f16, DType::f32}) {
    Product p(filled_matrix(nvfp4, 2, 64, 6, 448), filled_matrix(nvfp4, 16, 64, 6, 448));
    p.x.global = p.w.global = scalar(0x1p-10F);
    p.bias = filled_matrix(dense(bias), 1, 16, 1).data;
    p.out = DType::f16;
    EXPECT_TRUE(all_equal(run_matmul(machine(), p), 442));
  }
}

// The sum of 257 is a tie in bf16. Rounded before the bias is added, it would end as 256.
TEST_P(Pitfall, ABiasThatCannotBeFusedIsAddedBeforeRounding) {
  Product p(filled_matrix(fp8_per_tensor, 2, 32, 1), filled_matrix(fp8_per_tensor, 16, 32, 8));
  for (int64_t r = 0; r < 16; ++r) p.w.set_value(r, 5, 9);
  p.bias = filled_matrix(f32, 1, 16, 0.25).data;
  p.out = DType::bf16;
  EXPECT_TRUE(all_equal(run_matmul(machine(), p), 258));
}

TEST_P(Pitfall, NibbleOrderIsStatedForEachOperand) {
  for (const Nibbles order : {Nibbles::low_first, Nibbles::high_first}) {
    Matrix w = filled_matrix(nvfp4.with(order), 16, 32, 0);
    w.data.set(0, 0, 0x21);
    Matrix x = filled_matrix(nvfp4, 2, 32, 0);
    x.set_value(0, 0, 1);
    x.set_value(1, 1, 1);
    const Grid y = run_matmul(machine(), {x, w});
    const Grid values = run_dequantize(machine(), w, DType::f32);
    const double first = order == Nibbles::low_first ? 0.5 : 1;
    EXPECT_EQ(y.value(0, 0), first);
    EXPECT_EQ(y.value(1, 0), 1.5 - first);
    EXPECT_EQ(values.value(0, 0), first);
    EXPECT_EQ(values.value(0, 1), 1.5 - first);
  }
}

TEST_P(Pitfall, NoRowsNeedNoPointersAndLaunchNothing) {
  const Context ctx = machine().context();
  const MatrixMirror w(machine(), random_matrix(fp8_per_row, 16, 32, 1));
  const auto nothing = [&](DType dtype, const Dims& shape) {
    return view(static_cast<void*>(nullptr), dtype, shape).on(machine().device());
  };
  const Result<Operand> x = scaled(fp8_per_row, nothing(DType::e4m3, {0, 32}), nothing(DType::f32, {0, 1}));
  ASSERT_TRUE(succeeded(x));
  const MutView y = nothing(DType::f32, {0, 16});
  EXPECT_TRUE(succeeded(matmul(ctx, *x, w.operand(), y)));
  EXPECT_TRUE(succeeded(matmul(ctx, nothing(DType::bf16, {0, 32}), w.operand(), y)));
  EXPECT_TRUE(succeeded(matmul(ctx, w.operand(), *x, nothing(DType::f32, {16, 0}))));
  EXPECT_TRUE(succeeded(dequantize(ctx, *x, nothing(DType::f32, {0, 32}))));
  EXPECT_TRUE(succeeded(finished(ctx, cast(ctx, y, nothing(DType::e4m3, {0, 16})))));
  EXPECT_EQ(machine().launches(), 0);
}

}  // namespace
}  // namespace scant::test
