#include "scant/core/narrow.hpp"

#include <gtest/gtest.h>

#include <cfenv>
#include <cmath>
#include <limits>

#include "support/formats.hpp"

namespace scant::test {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();

template <class T>
void expect_every_code_to_round_trip(DType format) {
  using Bits = decltype(T().bits());
  for (uint32_t code = 0; code <= std::numeric_limits<Bits>::max(); ++code) {
    const auto wide = static_cast<float>(T::from_bits(static_cast<Bits>(code)));
    const double want = value_of(format, code);
    ASSERT_TRUE(same_code(DType::f32, code_of(DType::f32, static_cast<double>(wide)), code_of(DType::f32, want)))
        << name(format) << " code " << code << " gave " << wide;
    ASSERT_TRUE(same_code(format, T(wide).bits(), code_of(format, want))) << name(format) << " code " << code;
  }
}

// Every cast is judged by the tests' own tables, so those are pinned to published values first.
TEST(FormatOracle, HasThePublishedLimits) {
  EXPECT_EQ(largest(DType::f16), 65504);
  EXPECT_EQ(largest(DType::bf16), 0x1.FEp127);
  EXPECT_EQ(largest(DType::e4m3), 448);
  EXPECT_EQ(largest(DType::e5m2), 57344);
  EXPECT_EQ(value_of(DType::f16, 1), 0x1p-24);
  EXPECT_EQ(value_of(DType::bf16, 1), 0x1p-133);
  EXPECT_EQ(value_of(DType::e4m3, 1), 0x1p-9);
  EXPECT_EQ(value_of(DType::e5m2, 1), 0x1p-16);
  EXPECT_EQ(value_of(DType::e8m0, 0), 0x1p-127);
  EXPECT_EQ(value_of(DType::e8m0, 254), 0x1p127);
}

TEST(FormatOracle, HasTheSixteenFp4Values) {
  constexpr double values[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
  for (uint32_t code = 0; code < 8; ++code) {
    EXPECT_EQ(value_of(DType::e2m1, code), values[code]);
    EXPECT_EQ(value_of(DType::e2m1, code + 8), -values[code]);
  }
}

TEST(FormatOracle, OverflowsWhereTheFormatsDo) {
  EXPECT_EQ(code_of(DType::e4m3, 464, false), 0x7EU);
  EXPECT_EQ(code_of(DType::e4m3, 464.001, false), 0x7FU);
  EXPECT_EQ(code_of(DType::e5m2, 61439, false), 0x7BU);
  EXPECT_EQ(code_of(DType::e5m2, 61440, false), 0x7CU);
  EXPECT_EQ(code_of(DType::e2m1, -1e9), 0xFU);
  EXPECT_EQ(code_of(DType::e2m1, std::nan("")), 0x7U);
}

TEST(NarrowFloat, EveryCodeWidensExactlyAndComesBack) {
  expect_every_code_to_round_trip<F16>(DType::f16);
  expect_every_code_to_round_trip<BF16>(DType::bf16);
  expect_every_code_to_round_trip<E4M3>(DType::e4m3);
  expect_every_code_to_round_trip<E5M2>(DType::e5m2);
}

TEST(NarrowFloat, TiesGoToTheEvenCode) {
  EXPECT_EQ(static_cast<float>(E4M3(17)), 16);
  EXPECT_EQ(static_cast<float>(E4M3(19)), 20);
  EXPECT_EQ(static_cast<float>(BF16(257)), 256);
  EXPECT_EQ(static_cast<float>(F16(2051)), 2052);
  EXPECT_EQ(E5M2(0x1p-17F).bits(), 0);
}

TEST(NarrowFloat, EightBitTypesSaturateAndSixteenBitOnesOverflow) {
  EXPECT_EQ(static_cast<float>(E4M3(1e9F)), 448);
  EXPECT_EQ(static_cast<float>(E5M2(-infinity)), -57344);
  EXPECT_EQ(static_cast<float>(F16(65520)), infinity);
  EXPECT_EQ(static_cast<float>(BF16(std::numeric_limits<float>::lowest())), -infinity);
}

TEST(NarrowFloat, TheSignSurvivesRoundingToZero) {
  EXPECT_EQ(E4M3(-1e-30F).bits(), 0x80);
  EXPECT_EQ(F16(-1e-30F).bits(), 0x8000);
}

TEST(NarrowFloat, IgnoresTheRoundingMode) {
  const volatile float tie = 17;
  ASSERT_EQ(std::fesetround(FE_UPWARD), 0);
  const E4M3 rounded(tie);
  ASSERT_EQ(std::fesetround(FE_TONEAREST), 0);
  EXPECT_EQ(static_cast<float>(rounded), 16);
}

}  // namespace
}  // namespace scant::test
