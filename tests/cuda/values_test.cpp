// Values at the ends of what the formats hold, where a decoder that works on bits or in 16 of them goes wrong first.
#include <cmath>

#include "cuda/device_product.hpp"
#include "cuda/routes.hpp"
#include "support/assertions.hpp"
#include "support/formats.hpp"
#include "support/inputs.hpp"
#include "support/random.hpp"

namespace scant::test {
namespace {

SCANT_MACHINE_SUITE(Values, "sm80");
SCANT_MACHINE_SUITE(Scales, "sm80", "sm90", "sm100");

constexpr Layout plain_layouts[] = {
    fp8_per_tensor, fp8_per_row, fp8_per_row.with(DType::e5m2), fp8_1x128, fp8_128x128.with(DType::e5m2),
    mxfp8,          mxfp4,       mxfp8.with(DType::e5m2),       nvfp4};

Product by_mma(const Matrix& x, const Matrix& w) {
  Product p(x, w);
  p.options.backend = "cuda/mma";
  return p;
}

// Multiplies w by dense and by quantized activations near 2^exponent, and takes it as the activations too.
void expect_right_in_every_role(const Machine& machine, const Matrix& w, int exponent = 0) {
  Matrix wide = random_matrix(bf16, 2, w.cols, 1);
  Matrix narrow = random_matrix(w.layout, 2, w.cols, 2);
  scale_by(wide, exponent);
  scale_by(narrow, exponent);
  EXPECT_TRUE(multiplies(machine, by_mma(wide, w)));
  EXPECT_TRUE(multiplies(machine, by_mma(narrow, w)));
  EXPECT_TRUE(multiplies(machine, by_mma(w, narrow)));
  if (exponent != 0) return;
  EXPECT_TRUE(multiplies(machine, by_mma(random_matrix(f16, 2, w.cols, 3), w)));
}

// Each output is then one product, so a code or scale that is taken from the wrong place cannot hide in a sum.
TEST_P(Values, OneHotActivationsPickOutEachWeight) {
  for (const Layout layout : {fp8_per_row, fp8_1x128, swizzled_mxfp8, mxfp4, comfy_nvfp4, bf16}) {
    const Matrix w = random_matrix(layout, 5, 256, 1);
    for (const int64_t m : {16, 64}) {
      for (int64_t first = 0; first < (m == 16 ? 256 : 128); first += m) {
        Matrix x = filled_matrix(bf16, m, w.cols, 0);
        for (int64_t r = 0; r < m; ++r) x.set_value(r, first + r, 1);
        ASSERT_TRUE(multiplies(machine(), by_mma(x, w))) << "from column " << first;
      }
    }
  }
}

// A row holds one code only, so even the smallest is judged by its own size.
TEST_P(Values, EveryCodeHasItsValue) {
  for (const Layout layout : plain_layouts) {
    const Matrix w = every_code_weight(layout);
    expect_right_in_every_role(machine(), w);
  }
}

TEST_P(Values, EveryE8m0ScaleHasItsValue) {
  for (const Layout layout : {mxfp8, mxfp8.with(DType::e5m2), mxfp4}) {
    for (const int direction : {-1, 1}) {
      const Matrix w = every_e8m0_scale_weight(layout, direction);
      SCOPED_TRACE(direction < 0 ? "codes 0 to 127" : "codes 254 to 127");
      expect_right_in_every_role(machine(), w, -direction * 64);
    }
  }
}

TEST_P(Values, EveryE4m3ScaleHasItsValue) {
  const Matrix w = every_e4m3_scale_weight();
  expect_right_in_every_role(machine(), w);
}

TEST_P(Values, BlocksOfOneRowMayDifferGreatly) {
  for (const Layout layout : {fp8_1x128, mxfp8, mxfp4, nvfp4}) {
    expect_right_in_every_role(machine(), random_matrix(layout, 7, 512, 1, layout == nvfp4 ? 16 : 40));
  }
}

// From 1e-36 to 1e37. The weights go the other way, far enough to keep each result a normal f32.
TEST_P(Values, ActivationsMayHaveAnyMagnitude) {
  for (const Layout layout : plain_layouts) {
    for (const int exponent : {-120, -100, 100, 122}) {
      for (const Mode mode : {Mode::plain, Mode::full_precision}) {
        Product p = own_product({mode == Mode::plain ? bf16 : f32, layout, mode}, {2, 5, 160});
        scale_by(p.x, exponent);
        scale_by(p.w, -exponent / 8);
        EXPECT_TRUE(multiplies(machine(), p)) << "x near 2^" << exponent;
      }
    }
  }
}

// Rounded to the nearest bf16, it would be infinite.
TEST_P(Values, TheLargestF32ActivationStaysFinite) {
  for (const Layout layout : {fp8_per_row, mxfp4, nvfp4, bf16}) {
    Product p = own_product({f32, layout}, {2, 5, 160});
    p.x.set_value(0, 7, largest(DType::f32));
    p.x.set_value(1, 100, -largest(DType::f32));
    scale_by(p.w, -20);
    EXPECT_TRUE(multiplies(machine(), p));
  }
}

TEST_P(Values, WeightsMayHaveAnyMagnitude) {
  for (const Layout layout : plain_layouts) {
    for (const int exponent : {-90, 110}) {
      Matrix w = random_matrix(layout, 5, 160, 1);
      scale_by(w, exponent);
      SCOPED_TRACE(exponent);
      expect_right_in_every_role(machine(), w, -exponent / 8);
    }
  }
}

TEST_P(Values, HalfActivationsMayBeSubnormalOrLargest) {
  for (const Layout layout : {fp8_per_row, fp8_per_tensor.with(DType::e5m2), mxfp4, nvfp4, f16}) {
    for (const int exponent : {-17, 15}) {
      Product p = own_product({f16, layout}, {2, 5, 160});
      scale_by(p.x, exponent);
      EXPECT_TRUE(multiplies(machine(), p)) << "x near 2^" << exponent;
    }
  }
}

TEST_P(Values, LargestValuesOfOneSignDoNotOverflow) {
  for (const Layout layout : plain_layouts) {
    const double top = largest(layout.format);
    const Matrix w = filled_matrix(layout, 3, 256, top, layout == nvfp4 ? 448 : 1);
    EXPECT_TRUE(multiplies(machine(), by_mma(filled_matrix(f16, 1, w.cols, 65504), w)));
    EXPECT_TRUE(multiplies(machine(), by_mma(filled_matrix(layout, 1, w.cols, -top), w)));
  }
}

TEST_P(Values, TwoScalesMayHaveAProductOutsideF32) {
  const Matrix tiny = filled_matrix(fp8_per_row.with(DType::e5m2), 2, 128, 57344, 1e-23);
  const Matrix huge = filled_matrix(fp8_per_row, 2, 128, 0x1p-9, 1e20);
  EXPECT_TRUE(multiplies(machine(), by_mma(tiny, tiny)));
  EXPECT_TRUE(multiplies(machine(), by_mma(huge, huge)));
}

TEST_P(Scales, OfRowsMayDifferGreatly) {
  for (const Route& route : routes(machine())) {
    const auto has_row_scales = [](Layout layout) {
      return layout == bf16 || layout == f32 || layout.scaling == Scaling::row ||
             layout.scaling == Scaling::block_1x128 || layout.scaling == Scaling::block_1x32;
    };
    Product p = product_on(route, {5, 16, 160});
    if (p.options.quantize_activations) continue;
    for (int r = 0; r < p.x.rows && has_row_scales(p.x.layout); ++r) scale_row_by(p.x, r, 40 - r * 71 % 81);
    for (int r = 0; r < p.w.rows && has_row_scales(p.w.layout); ++r) scale_row_by(p.w, r, r * 53 % 81 - 40);
    EXPECT_TRUE(multiplies(machine(), p));
  }
}

TEST_P(Scales, OfTheTwoOperandsMayCancel) {
  for (const Route& route : routes(machine())) {
    if (route.pairing.x == f16 || route.pairing.w == f16) continue;
    for (const int exponent : {-80, 80}) {
      Product p = product_on(route, {5, 16, 160});
      scale_by(p.x, exponent);
      scale_by(p.w, -exponent);
      EXPECT_TRUE(multiplies(machine(), p)) << "x near 2^" << exponent;
    }
  }
}

TEST_P(Scales, OfZeroRowsGiveExactlyTheBias) {
  for (const Route& route : routes(machine())) {
    Product p = product_on(route, {3, 16, 160});
    for (int64_t k = 0; k < p.x.cols; ++k) {
      p.x.set_value(1, k, 0);
      p.w.set_value(5, k, -0.0);
    }
    p.bias = random_bias(DType::f32, 16);
    EXPECT_TRUE(multiplies(machine(), p));
  }
}

TEST_P(Scales, ThatCarryAResultBeyondHalfRangeMakeItInfinite) {
  Product p(filled_matrix(fp8_per_tensor, 4, 32, -8), filled_matrix(fp8_per_tensor, 16, 32, 2, 224));
  p.out = DType::f16;
  EXPECT_TRUE(all_equal(run_matmul(machine(), p), -HUGE_VAL));
}

}  // namespace
}  // namespace scant::test
