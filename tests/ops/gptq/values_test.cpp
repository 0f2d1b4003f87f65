// Values that overflow, cancel or spread in a careless kernel.
#include <cmath>

#include "support/assertions.hpp"
#include "support/formats.hpp"
#include "support/gptq_oracle.hpp"
#include "support/target.hpp"

namespace scant::test {
namespace {

SCANT_TARGET_SUITE(GptqValues, every_target({"sm90", "sm90_repacked"}));

constexpr GptqLayout eight_bits{GptqFormat::gptq_p, 8, 128};

// Multiplies every `step`th column from `first` on.
void multiply_columns(Grid& grid, double factor, int64_t first = 0, int64_t step = 1) {
  for (int64_t r = 0; r < grid.rows(); ++r) {
    for (int64_t c = first; c < grid.cols(); c += step) grid.set_value(r, c, grid.value(r, c) * factor);
  }
}

// 255 times 32767 leaves int32 after 257 terms, and 3 times 32767 after 21846.
TEST_P(GptqValues, ExtremeCodesInALongGroupDoNotOverflow) {
  for (const GptqLayout layout : gptq_decoder_layouts(-1)) {
    const uint32_t top = (1U << layout.bits) - 1;
    const int64_t k = 73728 / top;
    for (const int64_t m : {1, 5}) {
      const bool is_positive = (m == 1) == (layout.bits % 2 == 0);
      LayerProduct p(m, filled_layer(layout, 1, k, is_positive ? top : 0, is_positive ? 0 : top, 0.25), DType::f32);
      p.x.fill(code_of(DType::f32, layout.bits % 3 == 0 ? -1.9999999 : 1.9999999));
      EXPECT_TRUE(multiplies(target(), p));
    }
  }
}

// Just under a power of two, the 16-bit integer or its high byte could wrap.
TEST_P(GptqValues, TheLargestActivationMayRoundUpToTheEndOfItsRange) {
  for (const int64_t m : {1, 2, 5}) {
    LayerProduct p(m, filled_layer(eight_bits, 4, 32, 9, 8, 1), DType::f32);
    for (const uint32_t edge : {0x3FFF0000U, 0x40000000U, 0xBFFF0000U, 0xC0000000U}) {
      for (uint32_t bits = edge - 0x280; bits <= edge + 0x80; bits += 0x40) {
        p.x.fill(bits);
        ASSERT_TRUE(multiplies(target(), p)) << std::hex << bits;
      }
    }
  }
}

TEST_P(GptqValues, TheWidestCodesDoNotOverflowAtAnyGroupSize) {
  for (const int64_t size : {128, 256, 288, 512}) {
    for (const uint32_t code : {0U, 255U}) {
      for (const int64_t m : gptq_rows(target())) {
        LayerProduct p(m, filled_layer({GptqFormat::gptq, 8, size}, 4, 1024, code, 255 - code, 1), DType::f32);
        for (const double x : {-2.0, 1.9999999}) {
          p.x.fill(code_of(DType::f32, x));
          EXPECT_TRUE(multiplies(target(), p));
        }
      }
    }
  }
}

// A kernel that splits off the zero point must take both sums over the same x.
TEST_P(GptqValues, CodesThatEqualTheirZeroPointGiveZero) {
  for (const GptqLayout layout : gptq_decoder_layouts(128)) {
    const uint32_t top = (1U << layout.bits) - 1;
    for (const int64_t m : gptq_rows(target())) {
      const LayerProduct p(m, filled_layer(layout, 8, 160, top, top, 3), DType::f32);
      EXPECT_TRUE(all_equal(run_matmul(target(), p), 0)) << p;
    }
  }
}

TEST_P(GptqValues, XMayHaveAnyMagnitude) {
  for (const GptqLayout layout : {GptqLayout{GptqFormat::gptq, 2, 32}, eight_bits, {GptqFormat::gptq_p, 8, 24}}) {
    for (const int exponent : {-124, -100, -40, 40, 100, 126}) {
      for (const int64_t m : gptq_rows(target())) {
        LayerProduct p(m, random_layer(layout, 5, 160, Grouping::natural, DType::f32));
        multiply_columns(p.x, std::ldexp(1, exponent));
        multiply_columns(p.w.scales, std::ldexp(1, -exponent / 8));
        EXPECT_TRUE(multiplies(target(), p)) << "x near 2^" << exponent;
      }
    }
  }
}

TEST_P(GptqValues, EachRowOfXHasItsOwnMagnitude) {
  for (const int64_t m : gptq_rows(target())) {
    LayerProduct p(m, random_layer(eight_bits, 8, 160));
    for (int64_t k = 0; k < 160; ++k) p.x.set_value(0, k, std::ldexp(p.x.value(0, k), 60));
    EXPECT_TRUE(multiplies(target(), p));
  }
}

TEST_P(GptqValues, HalfXMayBeSubnormalOrLargest) {
  for (const int exponent : {-17, 14}) {
    for (const int64_t m : gptq_rows(target())) {
      LayerProduct p(m, random_layer(eight_bits, 8, 160), DType::f16);
      multiply_columns(p.x, std::ldexp(1, exponent));
      if (exponent > 0) p.x.set(0, 3, largest_code(DType::f16));
      EXPECT_TRUE(multiplies(target(), p)) << "x near 2^" << exponent;
    }
  }
}

TEST_P(GptqValues, XMayBeZeroThroughoutASpan) {
  for (const int64_t m : gptq_rows(target())) {
    LayerProduct p(m, random_layer(eight_bits, 8, 288));
    for (int64_t k = 0; k < 288; ++k) p.x.set(0, k, 0);
    for (int64_t k = 128; k < 256; ++k) p.x.set(1, k, 0);
    EXPECT_TRUE(multiplies(target(), p));
  }
}

TEST_P(GptqValues, ScalesMayHaveAnyMagnitude) {
  for (const auto& [dtype, exponent] :
       {std::pair{DType::f16, -12}, {DType::f16, 22}, {DType::bf16, -90}, {DType::f32, 110}}) {
    for (const int64_t m : gptq_rows(target())) {
      LayerProduct p(m, random_layer(eight_bits, 8, 160, Grouping::natural, dtype));
      multiply_columns(p.w.scales, std::ldexp(1, exponent));
      EXPECT_TRUE(multiplies(target(), p)) << "weights near 2^" << exponent;
    }
  }
}

TEST_P(GptqValues, OutlierChannelsLeaveTheRestAccurate) {
  for (const double factor : {100, 1000, 100000}) {
    for (const int64_t m : gptq_rows(target())) {
      LayerProduct p(m, random_layer({GptqFormat::gptq, 4, 128}, 32, 512));
      multiply_columns(p.x, factor, 5, 201);
      EXPECT_TRUE(target().is_card() ? multiplies(target(), p) : is_product(run_matmul(target(), p), p, 2e-3))
          << factor;
    }
  }
}

TEST_P(GptqValues, FullPrecisionKeepsTheNeighboursOfAnOutlierThatMeetsAZeroWeight) {
  for (const int64_t m : gptq_rows(target())) {
    LayerProduct p(m, random_layer(eight_bits, 8, 128));
    multiply_columns(p.x, 1e6, 5, 128);
    for (int64_t n = 0; n < 8; ++n) p.w.codes.set(5, n, p.w.zeros.get(0, n));
    p.full_precision = true;
    EXPECT_TRUE(multiplies(target(), p));
  }
}

TEST_P(GptqValues, ANanScalePoisonsOnlyItsOwnOutput) {
  for (const DType dtype : wide_dtypes) {
    for (const Grouping grouping : {Grouping::natural, Grouping::shuffled}) {
      for (const int64_t m : gptq_rows(target())) {
        LayerProduct p(m, random_layer({GptqFormat::gptq, 4, 64}, 24, 160, grouping, dtype));
        p.w.scales.set_value(0, 3, not_a_number);
        p.w.scales.set_value(2, 23, not_a_number);
        p.repack = dtype == DType::f16;
        EXPECT_TRUE(multiplies(target(), p));
      }
    }
  }
}

TEST_P(GptqValues, ScalesOfZeroInEitherSignGiveZero) {
  for (const double scale : {0.0, -0.0}) {
    for (const int64_t m : gptq_rows(target())) {
      EXPECT_TRUE(all_equal(run_matmul(target(), {m, filled_layer(eight_bits, 8, 160, 200, 3, scale)}), 0));
    }
  }
}

TEST_P(GptqValues, NeitherFactorsNorSumsLeaveTheirRange) {
  for (const int64_t m : {1, 17}) {
    for (const int power : {-120, 120}) {
      LayerProduct p(m, filled_layer({GptqFormat::gptq_v2, 8, 128}, 8, 256, 255, 0, 1));
      p.w.scales = Grid(DType::f32, 2, 8);
      for (int64_t i = 0; i < 16; ++i) p.w.scales.set_value(i / 8, i % 8, std::ldexp(1.37, power < 0 ? 60 : -60));
      for (int64_t i = 0; i < m * 256; ++i) p.x.set_value(i / 256, i % 256, std::ldexp(1.5, power));
      EXPECT_TRUE(multiplies(target(), p));
    }
    LayerProduct half(m, filled_layer({GptqFormat::gptq_v2, 8, 128}, 8, 128, 0, 255, 60000), DType::f16);
    EXPECT_TRUE(multiplies(target(), half));
    half.w.scales.set_value(0, 5, NAN);
    EXPECT_TRUE(multiplies(target(), half));
  }
}

}  // namespace
}  // namespace scant::test
