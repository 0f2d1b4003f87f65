// Products whose values and scale positions were worked out by hand. D[i, j] is d[i + j * m].
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "emulator/cublaslt/harness.hpp"

namespace scant::test::cublaslt {
namespace {

constexpr uint8_t e4m3_one = 0x38, e4m3_two = 0x40, e4m3_three = 0x44, e4m3_nan = 0x7F;

float* floats(void* memory) { return static_cast<float*>(memory); }
uint16_t* halves(void* memory) { return static_cast<uint16_t*>(memory); }
uint8_t* bytes(void* memory) { return static_cast<uint8_t*>(memory); }

// With the default sizes, every D[i, j] is then 64.
void fill_tensorwise_with_ones(Call& x) {
  std::fill_n(x.a, 16 * 64, e4m3_one);
  std::fill_n(x.b, 8 * 64, e4m3_one);
  *floats(x.a_scale) = *floats(x.b_scale) = 1;
}

TEST(StandInProduct, TensorwiseMultipliesColumnsOfAAndBAndBothScales) {
  Call x(tensorwise);
  Call::change(x.b_layout, CUBLASLT_MATRIX_LAYOUT_TYPE, CUDA_R_8F_E5M2);
  x.a[5 * 64 + 9] = e4m3_three;
  x.b[2 * 64 + 9] = 0xC4;  // -4 in e5m2
  *floats(x.a_scale) = 0.5F;
  *floats(x.b_scale) = 10;
  ASSERT_EQ(x.run(), "");
  EXPECT_EQ(x.d[5 + 2 * 16], -60);
  EXPECT_EQ(std::count(x.d, x.d + 128, 0.0F), 127);

  x.set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, nullptr);  // counts as 1
  ASSERT_EQ(x.run(), "");
  EXPECT_EQ(x.d[5 + 2 * 16], -6);
}

TEST(StandInProduct, RowwiseScalesRowsOfDByAAndColumnsByB) {
  Call x(rowwise, Sizes{4, 3, 16});
  std::fill_n(x.a, 4 * 16, e4m3_one);
  std::fill_n(x.b, 3 * 16, e4m3_one);
  std::copy_n(std::begin({1.0F, 2.0F, 3.0F, -4.0F}), 4, floats(x.a_scale));
  std::copy_n(std::begin({1.0F, 10.0F, 100.0F}), 3, floats(x.b_scale));
  ASSERT_EQ(x.run(), "");
  EXPECT_EQ(std::vector<float>(x.d, x.d + 12),
            (std::vector<float>{16, 32, 48, -64, 160, 320, 480, -640, 1600, 3200, 4800, -6400}));
}

TEST(StandInProduct, Vec128ScalesAreContiguousAlongMAndN) {
  Call x(groups, Sizes{16, 8, 144});  // a block of 128 and one of 16
  std::fill_n(x.a, 16 * 144, e4m3_one);
  std::fill_n(x.b, 8 * 144, e4m3_one);
  floats(x.a_scale)[3] = 2;
  floats(x.a_scale)[16 + 3] = 3;
  floats(x.b_scale)[5] = 1;
  floats(x.b_scale)[8 + 5] = 100;
  ASSERT_EQ(x.run(), "");
  EXPECT_EQ(x.d[3 + 5 * 16], 128 * 2 + 16 * 300);
  EXPECT_EQ(std::count(x.d, x.d + 128, 0.0F), 127);
}

TEST(StandInProduct, Blk128ScalesAreContiguousAlongKInStepsOfFour) {
  Call x({CUDA_R_8F_E4M3, vec128, blk128, 90}, Sizes{8, 132, 256});
  std::fill_n(x.a, 8 * 256, e4m3_one);
  std::fill_n(x.b, 132 * 256, e4m3_one);
  std::fill_n(floats(x.a_scale), 16, 1.0F);
  std::copy_n(std::begin({1.0F, 2.0F, NAN, NAN, 10.0F, 20.0F, NAN, NAN}), 8, floats(x.b_scale));
  ASSERT_EQ(x.run(), "");
  EXPECT_EQ(std::count(x.d, x.d + 8 * 128, 128.0F * 3), 8 * 128);
  EXPECT_EQ(std::count(x.d + 8 * 128, x.d + 8 * 132, 128.0F * 30), 8 * 4);
}

TEST(StandInProduct, Mxfp8ScalesArePowersOfTwoInTiles) {
  Call x(mxfp8, Sizes{164, 3, 176});  // 2 by 2 tiles for A; the sixth block has 16 elements
  std::fill_n(x.a, 164 * 176, e4m3_one);
  std::fill_n(x.b, 3 * 176, e4m3_one);
  // Row 161, block 5: the fourth tile, line 1, second group of four, second byte. The other scales, 2^-127, vanish.
  bytes(x.a_scale)[3 * 512 + 16 + 4 + 1] = 130;
  bytes(x.b_scale)[512 + 2 * 16 + 1] = 126;
  bytes(x.b_scale)[0] = 255;
  ASSERT_EQ(x.run(), "");
  EXPECT_EQ(x.d[161 + 2 * 164], 16 * 8 / 2);
  EXPECT_LT(x.d[160 + 2 * 164], 1e-30F);
  EXPECT_LT(x.d[161 + 164], 1e-30F);
  EXPECT_TRUE(std::isnan(x.d[161]));
}

TEST(StandInProduct, Nvfp4CountsElementsAndIgnoresTheSignOfItsScales) {
  Call x(nvfp4, Sizes{100, 2, 96});
  x.a[(97 * 96 + 80) / 2] = 0xB7;  // 6 and -1.5
  x.b[(96 + 80) / 2] = 0x41;       // 0.5 and 2
  x.a[(97 * 96 + 94) / 2] = 0x50;  // 0 and 3
  x.b[(96 + 94) / 2] = 0x62;       // 1 and 4
  bytes(x.a_scale)[512 + 16 + 12 + 1] = 0x80 | e4m3_three;
  bytes(x.b_scale)[512 + 16 + 1] = e4m3_two;
  ASSERT_EQ(x.run(), "");
  EXPECT_EQ(x.d[97 + 100], (3 - 3 + 12) * 3 * 2);
  EXPECT_EQ(std::count(x.d, x.d + 200, 0.0F), 199);
}

TEST(StandInProduct, DenseTakesAnySizesAndEitherOrder) {
  Call x({CUDA_R_32F, scalar, scalar, 86}, Sizes{2, 2, 2});
  std::copy_n(std::begin({1.0F, 2.0F, 3.0F, 4.0F}), 4, floats(x.a));
  std::copy_n(std::begin({1.0F, 10.0F, 100.0F, 1000.0F}), 4, floats(x.b));
  ASSERT_EQ(x.run(), "");
  EXPECT_EQ(std::vector<float>(x.d, x.d + 4), (std::vector<float>{21, 43, 2100, 4300}));
  x.set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_N);
  ASSERT_EQ(x.run(), "");
  EXPECT_EQ(std::vector<float>(x.d, x.d + 4), (std::vector<float>{31, 42, 3100, 4200}));
  x.set(CUBLASLT_MATMUL_DESC_TRANSB, CUBLAS_OP_T);
  ASSERT_EQ(x.run(), "");
  EXPECT_EQ(std::vector<float>(x.d, x.d + 4), (std::vector<float>{301, 402, 3010, 4020}));
}

TEST(StandInProduct, SkipsTheGapsBetweenColumns) {
  Call x({CUDA_R_32F, scalar, scalar, 80}, Sizes{4, 4, 4});
  Call::lay_out(x.a_layout, CUDA_R_32F, 1, 2, 3);
  Call::lay_out(x.b_layout, CUDA_R_32F, 1, 2, 2);
  Call::lay_out(x.d_layout, CUDA_R_32F, 2, 2, 3);
  std::copy_n(std::begin({2.0F, NAN, NAN, 3.0F}), 4, floats(x.a));
  std::copy_n(std::begin({1.0F, NAN, 10.0F}), 3, floats(x.b));
  std::fill_n(x.d, 6, -1.0F);
  ASSERT_EQ(x.run(), "");
  EXPECT_EQ(std::vector<float>(x.d, x.d + 6), (std::vector<float>{2, 3, -1, 20, 30, -1}));
}

TEST(StandInProduct, RoundsOnceToSixteenBits) {
  struct Row {
    cudaDataType type;
    uint16_t one, half_ulp, tiny;  // tiny squared is lost in f32
  };
  for (const Row& row : {Row{CUDA_R_16BF, 0x3F80, 0x3B80, 0x3880}, Row{CUDA_R_16F, 0x3C00, 0x1000, 0x0400}}) {
    Call x({row.type, scalar, scalar, 80});
    x.resize({2, 1, 3}, row.type);
    std::copy_n(std::begin({row.one, row.half_ulp, uint16_t{0}, row.one, row.half_ulp, row.tiny}), 6, halves(x.a));
    std::copy_n(std::begin({row.one, row.one, row.tiny}), 3, halves(x.b));
    ASSERT_EQ(x.run(), "");
    EXPECT_EQ(halves(x.d)[0], row.one);
    EXPECT_EQ(halves(x.d)[1], row.one + 1);
  }
}

TEST(StandInProduct, AddsABf16BiasToRowsAfterAlpha) {
  Call x(tensorwise);
  fill_tensorwise_with_ones(x);
  auto* bias = x.allocate<uint16_t>(16);
  bias[3] = 0x4040;
  x.add_bias(bias);
  x.host_alpha = 0.5F;
  ASSERT_EQ(x.run(), "");
  for (int i = 0; i < 128; ++i) EXPECT_EQ(x.d[i], i % 16 == 3 ? 35 : 32) << i;
}

TEST(StandInProduct, AddsAnF32BiasToADenseF32Output) {
  Call x(dense, Sizes{2, 1, 1});
  auto* bias = x.allocate<float>(2);
  bias[1] = 0.1F;
  x.add_bias(bias);
  ASSERT_EQ(x.run(), "");
  EXPECT_EQ(x.d[1], 0.1F);
}

TEST(StandInProduct, ReadsCOnlyIfBetaIsNotZero) {
  Call x(tensorwise);
  fill_tensorwise_with_ones(x);
  x.d[0] = NAN;
  ASSERT_EQ(x.run(), "");
  EXPECT_EQ(x.d[0], 64);

  x.c = x.allocate<float>(20 * 8);
  x.c[1 + 20] = 5;
  Call::lay_out(x.spare_layout, CUDA_R_32F, 16, 8, 20);
  x.c_layout = &x.spare_layout;
  x.host_beta = 2;
  ASSERT_EQ(x.run(), "");
  EXPECT_EQ(x.d[1 + 16], 74);
}

TEST(StandInProduct, NanReachesItsRowEvenTimesZero) {
  Call x(tensorwise);
  x.a[3 * 64] = e4m3_nan;
  ASSERT_EQ(x.run(), "");
  for (int i = 0; i < 128; ++i) EXPECT_EQ(std::isnan(x.d[i]), i % 16 == 3) << i;
}

TEST(StandInProduct, FreezesDescriptorsAndAHostAlphaButNotData) {
  Call x(tensorwise);
  x.host_alpha = 2;
  ASSERT_EQ(x.pick(), CUBLAS_STATUS_SUCCESS);
  ASSERT_EQ(x.start(), CUBLAS_STATUS_SUCCESS);
  x.host_alpha = 3;
  x.operation = {};
  x.a_layout = x.b_layout = x.d_layout = {};
  fill_tensorwise_with_ones(x);
  EXPECT_EQ(x.d[0], 0);
  ASSERT_EQ(x.replay(), "");
  EXPECT_EQ(x.d[0], 128);
}

TEST(StandInProduct, ReadsDeviceAlphaAndBetaAtEachReplay) {
  Call x(tensorwise);
  fill_tensorwise_with_ones(x);
  float* scalars = x.use_device_scalars();
  scalars[0] = 2;
  ASSERT_EQ(x.run(), "");
  EXPECT_EQ(x.d[0], 128);
  scalars[0] = 1;
  scalars[1] = 3;
  ASSERT_EQ(x.replay(), "");
  EXPECT_EQ(x.d[0], 64 + 3 * 128);
}

}  // namespace
}  // namespace scant::test::cublaslt
