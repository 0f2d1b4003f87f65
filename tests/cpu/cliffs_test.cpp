// The CPU's kernels for weights that lie awkwardly: stored as [K, N], with short rows, with scattered groups, or with
// outliers.
#include <gmock/gmock.h>

#include "scant/exceptions.hpp"
#include "support/executors.hpp"
#include "support/gptq_oracle.hpp"

namespace scant::test {
namespace {

SCANT_TARGET_SUITE(Cliffs, cpu_targets());

// One for each decoder and each kind of scale.
const Layout sampled_layouts[] = {fp8_per_row,  fp8_per_tensor.with(DType::e5m2),
                                  fp8_1x128,    fp8_128x128,
                                  mxfp8,        mxfp4,
                                  nvfp4,        comfy_nvfp4,
                                  int8_per_row, int8_per_group(16)};

Product by_columns(Layout layout, Shape shape, Placement of_scales = Placement::packed) {
  Product p = random_product({f32, layout}, shape);
  p.w = p.w.placed(Placement::transposed, of_scales);
  return p;
}

TEST_P(Cliffs, AFewRowsReadATransposedWeightInPlace) {
  for (const Layout layout : sampled_layouts) {
    for (const Shape shape : {Shape{1, 131, 608}, {5, 37, 101}}) {
      const Product p = by_columns(layout, shape, shape.m == 1 ? Placement::packed : Placement::transposed);
      EXPECT_THAT(kernel_for(target(), p), testing::HasSubstr("f32 columns"));
      EXPECT_TRUE(multiplies(target(), p));
    }
  }
  for (const Layout layout : {nvfp4, f32}) EXPECT_TRUE(multiplies(target(), by_columns(layout, {3, 2085, 32})));
}

TEST_P(Cliffs, ManyRowsGiveATransposedWeightTheTilesOfAPlainOne) {
  for (const Layout layout : sampled_layouts) {
    const Product plain = random_product({f32, layout}, {cpu_gemm_rows, 29, 301});
    Product p = plain;
    for (const Placement of_scales : {Placement::packed, Placement::transposed}) {
      p.w = plain.w.placed(Placement::transposed, of_scales);
      EXPECT_EQ(kernel_for(target(), p), kernel_for(target(), plain)) << p;
      EXPECT_TRUE(multiplies(target(), p));
    }
  }
  EXPECT_TRUE(multiplies(target(), by_columns(swizzled_mxfp8, {cpu_gemm_rows, 150, 64})));
}

TEST_P(Cliffs, ANanInATransposedOrShortRowStaysInItsOutput) {
  for (const Placement placement : {Placement::transposed, Placement::packed}) {
    for (const Layout layout : {mxfp8, mxfp4, nvfp4}) {
      Product p = random_product({f32, layout}, {1, 40, 96});
      p.w.set_scale(17, 70, not_a_number);
      if (layout == mxfp8) p.w.set_value(33, 95, not_a_number);
      p.w = p.w.placed(placement, Placement::packed);
      EXPECT_TRUE(multiplies(target(), p));
    }
  }
}

// Several blocks of rows, whose tails are multiplied together.
TEST_P(Cliffs, ShortRowsAndTails) {
  for (const Layout layout : sampled_layouts) {
    for (const Shape shape : {Shape{1, 530, 64}, {2, 141, 208}, {1, 141, 576}})
      EXPECT_TRUE(multiplies(target(), random_product({f32, layout}, shape)));
  }
}

// The guard sees that x loses too much only if it finds the one large scale, wherever in its row that lies.
TEST_P(Cliffs, TheGuardFindsTheLargestScaleOfAShortRow) {
  for (const Layout layout : {mxfp4, nvfp4, swizzled_nvfp4}) {
    for (const int64_t k : {64, 288, 576, 2368}) {
      for (const int64_t at : {int64_t{0}, k / 64 * 32, k - 32, k - 16}) {
        Product p(filled_matrix(f32, 1, k, 0), filled_matrix(layout, 19, k, 1, 0x1p-6));
        p.x.set_value(0, at, 1);
        p.x.set_value(0, at + 1, 2.3e-3);
        p.x.set_value(0, at == 0 ? 32 : 0, 1);
        for (int64_t r = 0; r < p.w.rows; ++r) p.w.set_value(r, at, 0);
        p.w.set_scale(17, at, 256);
        EXPECT_TRUE(is_product(run_matmul(target(), p), p, f32_bound)) << at;
      }
    }
  }
}

TEST_P(Cliffs, ScatteredGroupsFillWholeStrips) {
  for (const int bits : {3, 4, 5, 8}) {
    const GptqLayout layout{bits == 5 ? GptqFormat::gptq_p : GptqFormat::gptq, bits, 32};
    const PlainLayer w = random_layer(layout, 96, 288, Grouping::shuffled);
    for (const int64_t m : {1, 11}) EXPECT_TRUE(multiplies(target(), {m, w}));
    EXPECT_TRUE(multiplies(target(), {1, cropped(w, 70, 269)}));
  }
  const PlainLayer wide_scales = random_layer({GptqFormat::gptq, 4, 32}, 64, 96, Grouping::uneven, DType::f32);
  for (const int64_t m : {1, 100}) EXPECT_TRUE(multiplies(target(), {m, wide_scales}));
  // More groups than the table holds, and groups in order.
  for (const Grouping grouping : {Grouping::shuffled, Grouping::natural}) {
    for (const int64_t size : {1, 24}) {
      const PlainLayer w = random_layer({GptqFormat::gptq_v2, 4, size}, 64, 352, grouping);
      for (const int64_t m : {1, 2}) EXPECT_TRUE(multiplies(target(), {m, w}));
    }
  }
}

TEST_P(Cliffs, AWeightWithAnOutlierInEachChunkSkipsTheInt16Tiles) {
  Product p = random_product({f32, fp8_per_row}, {cpu_gemm_rows, 13, 512});
  p.w = filled_matrix(fp8_per_row, 13, 512, 0.25);
  for (int64_t i = 7; i < p.w.rows * p.w.cols; i += 256) p.w.set_value(i / p.w.cols, i % p.w.cols, 64);
  // The int16 tiles would keep this row, whose large values lose little.
  p.x.set_value(0, 7, 300);
  const Grid y = run_matmul(target(), p);
  p.options.full_precision = true;
  EXPECT_TRUE(same_bits(y, run_matmul(target(), p)));
}

TEST_P(Cliffs, ARowOfFp4WithOneTinyBlockIsRoundedInTheOrderOfItsCodes) {
  for (const Layout layout : {mxfp4, comfy_nvfp4}) {
    Product p = random_product({bf16, layout}, {cpu_gemm_rows, 140, 256});
    for (int64_t k = 0; k < p.w.cols; k += 16) p.w.set_scale(5, k, k / 32 == 3 ? 0x1p-9 : 1);
    EXPECT_TRUE(multiplies(target(), p));
  }
}

TEST_P(Cliffs, ThreadsChangeNoBit) {
  const Product columns = by_columns(nvfp4, {2, 700, 160});
  const Product tails = random_product({f32, swizzled_nvfp4}, {1, 900, 288});
  // With one strip of columns, the threads take a row of x each.
  const LayerProduct scattered(2, random_layer({GptqFormat::gptq, 4, 32}, 64, 1536, Grouping::shuffled));
  const Grid alone[] = {run_matmul(target(), columns), run_matmul(target(), tails), run_matmul(target(), scattered)};
  ReverseExecutor reverse(3);
  const Target split = target().with(reverse.executor());
  EXPECT_TRUE(same_bits(run_matmul(split, columns), alone[0]));
  EXPECT_TRUE(same_bits(run_matmul(split, tails), alone[1]));
  EXPECT_TRUE(same_bits(run_matmul(split, scattered), alone[2]));
  EXPECT_GT(reverse.widest_job(), 1);
}

TEST_P(Cliffs, ATransposedInputQuantizesAndCastsToTheSameBits) {
  for (const DType dtype : {DType::bf16, DType::f32}) {
    Matrix x = random_matrix(dense(dtype), dtype == DType::bf16 ? 139 : 21, 544, 1, 8);
    const Matrix stored = x.placed(Placement::transposed, Placement::packed);
    for (const Layout layout : sampled_layouts)
      EXPECT_TRUE(same_bits(run_quantize(target(), {stored, layout}), run_quantize(target(), {x, layout}))) << layout;
    EXPECT_TRUE(casts(target(), stored, DType::e2m1));
  }
  Matrix tall = random_matrix(f16, 270, 32, 2).placed(Placement::transposed, Placement::packed);
  tall.set_value(260, 3, not_a_number);
  for (const Layout layout : {fp8_per_row, fp8_128x128}) EXPECT_TRUE(quantizes(target(), {tall, layout}));
}

TEST_P(Cliffs, RepackGivesAStridedWeightPlainRows) {
  const Context ctx = target().context();
  std::vector<Layout> layouts(std::begin(sampled_layouts), std::end(sampled_layouts));
  layouts.insert(layouts.end(), {f32, bf16});
  for (const Layout layout : layouts) {
    for (const Shape shape : {Shape{1, 133, 45}, {1, 17, 1056}}) {
      const Product p = random_product({f32, layout}, shape);
      const Placement placement = shape.k == 45 ? Placement::col_gaps : Placement::transposed;
      // The copy outlives the weight that it was made from.
      const Quantized w = or_throw(repacked(ctx, p.w.padded(130, 70).placed(placement, placement).operand()));
      EXPECT_EQ(or_throw(repacked_bytes(ctx, w)), 0) << p;
      const Grid y(DType::f32, 1, shape.n);
      ASSERT_TRUE(succeeded(matmul(ctx, p.x.operand(), w, y.view())));
      EXPECT_TRUE(same_bits(y, run_matmul(target(), p))) << p;
    }
  }
}

TEST_P(Cliffs, RepackStaysInItsStorage) {
  for (const Layout layout : {fp8_per_tensor, comfy_nvfp4, f16}) {
    PlacedMatmul call(target(), by_columns(layout, {1, 37, 80}));
    call.repack_weight();
    EXPECT_TRUE(multiplies(call));
    EXPECT_THAT(or_throw(call.explain(target().context())).kernel, testing::HasSubstr("dot"));
  }
}

TEST_P(Cliffs, RepackedRefersToAWeightThatGainsNothing) {
  const Context ctx = target().context();
  const Matrix w = random_matrix(f32, 3, 5, 1);
  const Quantized same = or_throw(repacked(ctx, w.operand()));
  EXPECT_EQ(same.operand().data().data(), w.data.view().data());
  EXPECT_TRUE(refused(repacked(ctx, Operand()), "repacked: w"));
}

}  // namespace
}  // namespace scant::test
