// Activations::int8 rounds x and nothing else, so an x that int8 holds exactly must give the exact product.
#include <gmock/gmock.h>

#include <cmath>

#include "support/executors.hpp"
#include "support/gptq_oracle.hpp"
#include "support/random.hpp"

namespace scant::test {
namespace {

SCANT_TARGET_SUITE(Int8Activations, cpu_targets());

constexpr Layout layouts_with_int8_tiles[] = {mxfp4,
                                              nvfp4,
                                              comfy_nvfp4,
                                              mxfp4.with(Swizzle::tile_32_4_4),
                                              int8_per_tensor,
                                              int8_per_row,
                                              int8_per_group(16),
                                              int8_per_group(32),
                                              int8_per_group(128),
                                              int8_per_group(256)};

// Each 32 values are integers times a power of two of their own, and the first is the largest, of either sign.
Grid exact_in_int8(int64_t m, int64_t k, uint64_t seed) {
  Random random(seed);
  Grid x(DType::bf16, m, k);
  for (int64_t r = 0; r < m; ++r) {
    for (int64_t first = 0; first < k; first += 32) {
      const int exponent = random.between(-9, -6);
      for (int64_t i = first; i < std::min(first + 32, k); ++i)
        x.set_value(r, i,
                    std::ldexp(i != first ? random.between(-127, 127) : 256 * random.between(0, 1) - 128, exponent));
    }
  }
  return x;
}

Product int8_product(Layout w, Shape shape, uint64_t seed = 1) {
  Product p = random_product({bf16, w}, shape, seed);
  p.x.data = exact_in_int8(shape.m, shape.k, seed);
  p.options.activations = Activations::int8;
  return p;
}

LayerProduct int8_product(int64_t m, const PlainLayer& w, bool repack) {
  LayerProduct p(m, w);
  p.x = exact_in_int8(m, w.cols, static_cast<uint64_t>(m));
  p.repack = repack;
  p.activations = Activations::int8;
  return p;
}

TEST_P(Int8Activations, RowsOfEveryShapeAndPlacementAreExact) {
  Random random(1);
  for (const Layout layout : layouts_with_int8_tiles) {
    for (uint64_t seed = 0; seed < 6; ++seed) {
      Product p = int8_product(
          layout, {random.between(4, 14), random.between(1, 140), seed == 0 ? 512 : random.between(1, 600)}, seed);
      if (seed % 2 != 0) p.w = p.w.placed(random.pick(awkward_placements), random.pick(awkward_placements));
      if (seed == 2) p.w = p.w.padded(3, 64);
      if (seed == 4) p.w = p.w.placed(Placement::page_end, Placement::page_end);
      if (random.coin()) p.bias = random_bias(DType::f32, p.w.rows);
      p.out = random.pick(wide_dtypes);
      EXPECT_TRUE(multiplies(target(), p));
    }
  }
}

TEST_P(Int8Activations, LayersOfEveryWidthAndGroupAreExact) {
  Random random(2);
  for (const int64_t size : {-1, 32, 96, 128}) {
    for (const GptqLayout layout : gptq_decoder_layouts(size)) {
      const PlainLayer w = random_layer(layout, random.between(1, 140), random.between(1, 600), Grouping::natural,
                                        random.pick(wide_dtypes));
      LayerProduct p = int8_product(random.between(4, 14), w, true);
      EXPECT_TRUE(multiplies(target(), p));
      p.repack = false;
      if (random.coin())
        p.of_w = {random.pick(awkward_placements), random.pick(awkward_placements), random.pick(awkward_placements)};
      EXPECT_TRUE(multiplies(target(), p));
    }
  }
}

// Sorting the inputs regroups x, which stays exact if all its values have one magnitude.
TEST_P(Int8Activations, SortedLayersAreExact) {
  Random random(3);
  for (const int bits : {4, 5, 8}) {
    for (const Grouping grouping : scattered_groupings) {
      LayerProduct p = int8_product(7, random_layer({GptqFormat::gptq_p, bits, 64}, 70, 416, grouping), true);
      for (int64_t i = 0; i < p.x.rows() * p.x.cols(); ++i) p.x.set_value(i % 7, i / 7, random.coin() ? 1.5 : -1.5);
      EXPECT_TRUE(multiplies(target(), p));
    }
  }
}

TEST_P(Int8Activations, TheLargestSumsDoNotOverflow) {
  for (int bits = 2; bits <= 8; ++bits) {
    const uint32_t top = (1U << bits) - 1;
    for (const uint32_t code : {0U, top}) {
      LayerProduct p =
          int8_product(4, filled_layer({GptqFormat::gptq_p, bits, -1}, 32, 256, code, top - code, 0.5), true);
      for (int64_t i = 0; i < 1024; ++i) p.x.set_value(i % 4, i / 4, i % 2 == 0 ? 1 : -1);
      EXPECT_TRUE(multiplies(target(), p));
    }
  }
}

TEST_P(Int8Activations, RowsMayHaveAnyMagnitudeAndANanStaysInItsRow) {
  for (const Layout layout : {mxfp4, nvfp4, int8_per_row}) {
    Product p = int8_product(layout, {8, 20, 288});
    scale_row_by(p.x, 0, 110);
    scale_row_by(p.x, 1, -110);
    for (int64_t k = 0; k < 288; ++k) p.x.set_value(2, k, 0);
    p.x.set_value(3, 270, NAN);
    p.w.set_scale(5, 40, NAN);
    EXPECT_TRUE(multiplies(target(), p));
    p.x.set_value(4, 1, -HUGE_VAL);
    EXPECT_FALSE(std::isfinite(run_matmul(target(), p).value(4, 7)));
  }
}

TEST_P(Int8Activations, LayersTakeRowsOfAnyMagnitudeAndANanStaysInItsRow) {
  for (const int bits : {4, 5, 6}) {
    LayerProduct p = int8_product(7, random_layer({GptqFormat::gptq_p, bits, 128}, 20, 384), true);
    for (int64_t k = 0; k < 384; ++k) {
      p.x.set_value(0, k, std::ldexp(p.x.value(0, k), 100));
      p.x.set_value(1, k, std::ldexp(p.x.value(1, k), -100));
      p.x.set_value(2, k, 0);
      if (k >= 32 && k < 96) p.x.set_value(5, k, 0);
    }
    p.x.set_value(3, 270, NAN);
    EXPECT_TRUE(multiplies(target(), p));
    p.x.set_value(4, 100, -HUGE_VAL);
    EXPECT_FALSE(std::isfinite(run_matmul(target(), p).value(4, 7)));
  }
}

// The squared error of y over that of the usual rounding: 127 steps to the largest magnitude of each 32 values.
double error_over_usual(const Grid& y, const Grid& x, const Grid& w) {
  Grid rounded(DType::f32, x.rows(), x.cols());
  for (int64_t r = 0; r < x.rows(); ++r) {
    for (int64_t first = 0; first < x.cols(); first += 32) {
      double step = 0;
      for (int64_t k = first; k < first + 32; ++k) step = std::max(step, std::abs(x.value(r, k)) / 127);
      for (int64_t k = first; k < first + 32; ++k) rounded.set_value(r, k, std::round(x.value(r, k) / step) * step);
    }
  }
  const std::vector<double> exact = product_in_double(x, w);
  const std::vector<double> usual = product_in_double(rounded, w);
  double ours = 0;
  double theirs = 0;
  for (std::size_t i = 0; i < exact.size(); ++i) {
    const auto at = static_cast<int64_t>(i);
    ours += std::pow(y.value(at / y.cols(), at % y.cols()) - exact[i], 2);
    theirs += std::pow(usual[i] - exact[i], 2);
  }
  return ours / theirs;
}

// Each row's first value is `outlier`, if that is not 0.
Grid heavy_tails(double outlier) {
  Random random(4);
  Grid x(DType::bf16, 48, 512);
  for (int64_t i = 0; i < x.rows() * x.cols(); ++i)
    x.set_value(i % 48, i / 48, random.between(-999, 999) / static_cast<double>(random.between(100, 999)));
  for (int64_t r = 0; outlier != 0 && r < x.rows(); ++r) x.set_value(r, 0, outlier);
  return x;
}

// Either sum of squares varies by some 4% with the seed.
TEST_P(Int8Activations, HeavyTailsLoseNoMoreThanUnderASymmetricScale) {
  Product p = int8_product(mxfp4, {48, 64, 512});
  p.x.data = heavy_tails(0);
  EXPECT_LT(error_over_usual(run_matmul(target(), p), p.x.data, run_dequantize(target(), p.w.operand(), DType::f32)),
            1.1);
}

// The outliers are those of real models, where they reach some 30,000 times the other values.
TEST_P(Int8Activations, AnOutlierCostsALayerNoMoreThanUnderASymmetricScale) {
  for (const int bits : {4, 5, 6}) {
    LayerProduct p = int8_product(48, random_layer({GptqFormat::gptq_p, bits, 128}, 64, 512), true);
    for (const double outlier : {0.0, 300.0, -32768.0}) {
      p.x = heavy_tails(outlier);
      EXPECT_LT(error_over_usual(run_matmul(target(), p), p.x, dequantize_by_definition(p.w, DType::f32)), 1.1)
          << bits << " bits, outlier " << outlier;
    }
  }
}

TEST_P(Int8Activations, BitsDoNotDependOnTheThreads) {
  const Product p = int8_product(mxfp4, {530, 70, 96});
  const Grid alone = run_matmul(target(), p);
  EXPECT_TRUE(is_product(alone, p));
  for_each_executor(
      [&](const Executor& executor) { EXPECT_TRUE(same_bits(run_matmul(target().with(executor), p), alone)); });
}

TEST_P(Int8Activations, TakeTheirOwnKernelOnlyOnRequest) {
  Product p = int8_product(mxfp4, {16, 8, 64});
  if (GetParam() != "scalar" && GetParam() != "neon") {
    EXPECT_THAT(kernel_for(target(), p), testing::HasSubstr("int8"));
  }
  p.options.activations = Activations::automatic;
  EXPECT_THAT(kernel_for(target(), p), testing::Not(testing::HasSubstr("int8")));
}

TEST(Int8ActivationsOption, IsRefusedBesideOptionsThatContradictIt) {
  Product p = int8_product(mxfp4, {4, 8, 64});
  p.options.full_precision = true;
  EXPECT_TRUE(refused(explain(default_target(), p), "activations is int8 and full_precision"));
  p.options.full_precision = false;
  p.options.quantize_activations = true;
  EXPECT_TRUE(refused(explain(default_target(), p), "activations is int8 and quantize_activations"));
  p.options.quantize_activations = false;
  p.x = random_matrix(mxfp4, 4, 64, 1);
  EXPECT_TRUE(refused(explain(default_target(), p), "activations is int8 and x is quantized"));
}

}  // namespace
}  // namespace scant::test
