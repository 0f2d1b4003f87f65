// Operands and options as engines have them, through each route of both back ends.
#include "cuda/device_product.hpp"
#include "cuda/routes.hpp"
#include "support/assertions.hpp"
#include "support/inputs.hpp"
#include "support/quant_oracle.hpp"
#include "support/random.hpp"

namespace scant::test {
namespace {

SCANT_MACHINE_SUITE(Operands, "sm80_reversed", "sm90", "sm100");

// cuBLASLt copies a weight only for many rows. Our kernels prepare operands alike for all, and few are quicker.
int64_t rows_for(const Route& route) { return route.native ? 19 : 3; }

TEST_P(Operands, ActivationsTakeAnyPlacement) {
  for (const Route& route : routes(machine())) {
    Product p = product_on(route, {rows_for(route), 16, 160});
    for (const Placement placement : device_placements) {
      p.x = p.x.placed(placement, placement);
      EXPECT_TRUE(multiplies(machine(), p)) << placement;
    }
  }
}

TEST_P(Operands, WeightCodesAndScalesTakeAnyPlacement) {
  for (const Route& route : routes(machine())) {
    Product p = product_on(route, {rows_for(route), 16, 160});
    const auto count = std::size(device_placements);
    for (std::size_t i = 0; i < count; ++i) {
      const Placement of_scales = device_placements[(i + count - 1) % count];
      p.w = p.w.placed(device_placements[i], of_scales);
      EXPECT_TRUE(multiplies(machine(), p)) << "codes are " << device_placements[i] << " and scales " << of_scales;
    }
  }
}

TEST_P(Operands, OutputAndBiasTakeAnyPlacement) {
  for (const Route& route : short_routes(machine())) {
    for (const int64_t m : few_and_tiled_rows) {
      Product p = product_on(route, {m, 24, 32});
      for (const Placement placement : device_placements) {
        p.out = wide_dtypes[(static_cast<int>(placement) + m) % 3];
        p.of_y = placement;
        p.bias = random_bias(p.out, 24).placed(placement);
        EXPECT_TRUE(multiplies(machine(), p)) << placement;
      }
    }
  }
}

TEST_P(Operands, BiasAndOutputTakeEveryWideDtype) {
  for (const Route& route : short_routes(machine())) {
    for (const int64_t m : few_and_tiled_rows) {
      Product p = product_on(route, {m, 40, 32});
      for (const DType out : wide_dtypes) {
        p.out = out;
        p.bias = {};
        EXPECT_TRUE(multiplies(machine(), p));
        for (const DType bias : wide_dtypes) {
          p.bias = random_bias(bias, 40);
          EXPECT_TRUE(multiplies(machine(), p));
        }
      }
    }
  }
}

// The rows stay aligned, so nothing forces a copy that would drop the padding. That of swizzled scales is NaN too.
TEST_P(Operands, NanPaddingOfCroppedOperandsEntersNoSum) {
  for (const Route& route : routes(machine())) {
    for (const Shape shape : {Shape{3, 7, 1}, {19, 8, 33}, {3, 8, 48}, {19, 7, 64}, {4, 16, 101}, {3, 16, 160}}) {
      Product p = product_on(route, shape);
      p.x = p.x.padded(3, 256 - shape.k);
      p.w = p.w.padded(130, 512 - shape.k);
      EXPECT_TRUE(multiplies(machine(), p));
    }
  }
}

TEST_P(Operands, AZeroStrideRepeatsARowOrABias) {
  for (const Pairing pairing : {Pairing{bf16, mxfp4}, {bf16, bf16}, {bf16, fp8_per_tensor, Mode::quantize_x}}) {
    Product p = random_product(pairing, {5, 24, 96});
    p.x = filled_matrix(bf16, 5, 96, 1.5);
    p.bias = filled_matrix(bf16, 1, 24, 3).data;
    DeviceProduct call(machine(), p);
    call.x = view(call.x.data().data(), DType::bf16, {5, 96}, {0, 1}).on(machine().device());
    call.options.bias = view(call.options.bias.data(), DType::bf16, {24}, {0}).on(machine().device());
    EXPECT_TRUE(multiplies(call));
  }
}

TEST_P(Operands, AnAbsentGlobalScaleIsOne) {
  for (const bool of_x : {false, true}) {
    for (const bool of_w : {false, true}) {
      Product p = random_product({nvfp4, nvfp4}, {4, 16, 96});
      if (!of_x) p.x.global = {};
      if (!of_w) p.w.global = {};
      EXPECT_TRUE(multiplies(machine(), p));
    }
  }
}

TEST_P(Operands, QuantizingActivationsUsesTheInputScale) {
  for (const Layout w : all_layouts()) {
    if (!takes_input_scale(w)) continue;
    for (const float scale : {0.0003F, 0.7F}) {  // the first one clips
      Product p = random_product({f16, w, Mode::quantize_x}, {5, 16, 160});
      p.input_scale = scalar(scale);
      EXPECT_TRUE(multiplies(machine(), p)) << scale;
    }
  }
}

TEST_P(Operands, QuantizingActivationsUsesTheScaleRounding) {
  for (const Layout w : {mxfp8, mxfp4}) {
    Product p = random_product({f32, w, Mode::quantize_x}, {5, 16, 160});
    for (const ScaleRounding rounding : all_roundings) {
      p.options.scale_rounding = rounding;
      EXPECT_TRUE(multiplies(machine(), p)) << name(rounding);
    }
  }
}

TEST_P(Operands, QuantizingActivationsTakesTheAmaxOfALargeTensor) {
  for (const Layout w : {fp8_per_tensor, nvfp4}) {
    EXPECT_TRUE(multiplies(machine(), random_product({bf16, w, Mode::quantize_x}, {16, 16, 1056})));
  }
}

TEST_P(Operands, RandomProblemsAreWithinTheirBounds) {
  std::vector<Pairing> pairings;
  for (const Pairing& pairing : every_pairing()) {
    if (tests_own_kernels(machine()) || recipe_on(machine(), pairing) != nullptr) pairings.push_back(pairing);
  }
  for (uint64_t seed = 0; seed < 100; ++seed) {
    Random random(seed);
    const int64_t step = random.coin() ? 1 : 16;
    const Shape shape{random.between(1, random.coin() ? 16 : 40), (random.between(1, 40) + step - 1) / step * step,
                      (random.between(1, 300) + step - 1) / step * step};
    Product p = random_product(random.pick(pairings), shape, seed);
    for (Matrix* operand : {&p.x, &p.w}) {
      if (random.coin()) *operand = operand->padded(1, step * random.between(0, 8));
      const Placement of_data = random.pick(device_placements);
      if (random.between(0, 2) == 0) *operand = operand->placed(of_data, random.pick(device_placements));
    }
    if (random.coin()) p.bias = random_bias(random.pick(wide_dtypes), shape.n);
    if (random.coin()) p.of_y = random.pick(device_placements);
    p.out = random.pick(wide_dtypes);
    p.options.fast_accum = random.between(0, 7) == 0;
    p.options.full_precision = random.between(0, 9) == 0;
    ASSERT_TRUE(multiplies(machine(), p)) << "seed " << seed;
  }
}

}  // namespace
}  // namespace scant::test
