// What is particular to AMX. The ops' own suites also run on its emulation, as the target host_amx.
#include <gmock/gmock.h>

#include <cmath>

#include "support/amx_emulation.hpp"
#include "support/attention_oracle.hpp"
#include "support/gptq_oracle.hpp"

namespace scant::test {
namespace {

Target on_emulated_amx() { return Target(KernelSet{"host_amx", true, emulated_amx}); }
Target on_emulated_vnni() { return Target(KernelSet{"host_avx512_vnni_bf16", true, emulated_avx512_vnni_bf16}); }

// Whether the tiles have multiplied since they had made `before` products, and were then released.
bool used_and_released_tiles(int64_t before) {
  return EmulatedAmx::products() > before && !EmulatedAmx::is_configured();
}

// The shapes end within a first tile and within a second one, on each axis.
TEST(Amx, PlanesOfBytesGiveTheBitsOfInt16Products) {
  for (const Layout w : {fp8_per_row, mxfp8, nvfp4, mxfp4, int8_per_row, int8_per_group(32)}) {
    for (const Shape shape : {Shape{7, 13, 32}, {17, 50, 288}, {67, 17, 96}}) {
      const Product p = random_product({dense(DType::f32), w}, shape);
      EXPECT_THAT(kernel_for(on_emulated_amx(), p), testing::HasSubstr("int16 tiles, amx"));
      const int64_t before = EmulatedAmx::products();
      EXPECT_TRUE(same_bits(run_matmul(on_emulated_amx(), p), run_matmul(on_emulated_vnni(), p))) << p;
      EXPECT_TRUE(used_and_released_tiles(before)) << p;
    }
  }
}

// Groups of 32 and 96 begin and end in the middle of a tile's 64 inputs.
TEST(Amx, GptqTilesGiveTheBitsOfInt16Products) {
  for (int bits = 2; bits <= 8; ++bits) {
    for (const int group : {32, 96, 128}) {
      const LayerProduct p(group == 96 ? 17 : 7, random_layer({GptqFormat::gptq_p, bits, group}, 32, 224), DType::f32);
      const int64_t before = EmulatedAmx::products();
      EXPECT_TRUE(same_bits(run_matmul(on_emulated_amx(), p), run_matmul(on_emulated_vnni(), p))) << p;
      EXPECT_TRUE(used_and_released_tiles(before)) << p;
    }
  }
}

TEST(Amx, TheWidestCodesLessTheirZeroPointsStayExact) {
  for (const int bits : {7, 8}) {
    const uint32_t top = (1U << bits) - 1;
    for (const uint32_t code : {0U, top}) {
      const LayerProduct p(7, filled_layer({GptqFormat::gptq_p, bits, 128}, 32, 128, code, top - code, 0.5));
      EXPECT_TRUE(multiplies(on_emulated_amx(), p));
    }
  }
}

TEST(Amx, Int8ActivationsGiveWhatVnniDoes) {
  for (const Layout w : {nvfp4, mxfp4, int8_per_group(128)}) {
    Product p = random_product({dense(DType::f32), w}, {49, 40, 288});
    p.options.activations = Activations::int8;
    const int64_t before = EmulatedAmx::products();
    const Grid got = run_matmul(on_emulated_amx(), p);
    EXPECT_TRUE(used_and_released_tiles(before)) << p;
    const Grid want = run_matmul(on_emulated_vnni(), p);
    double error = 0;
    double norm = 0;
    for (int64_t r = 0; r < got.rows(); ++r) {
      for (int64_t c = 0; c < got.cols(); ++c) {
        error = std::hypot(error, got.value(r, c) - want.value(r, c));
        norm = std::hypot(norm, want.value(r, c));
      }
    }
    EXPECT_LT(error, 1e-6 * norm) << p;  // the same integer sums, scaled in another order
  }
}

TEST(Amx, Bf16TilesTakeOnlyOperandsThatBf16Holds) {
  for (const DType x : wide_dtypes) {
    for (const DType w : wide_dtypes) {
      const Product p = random_product({dense(x), dense(w)}, {35, 50, 70});
      const int64_t before = EmulatedAmx::products();
      EXPECT_TRUE(multiplies(on_emulated_amx(), p));
      EXPECT_EQ(used_and_released_tiles(before), x == DType::bf16 && w == DType::bf16) << p;
    }
  }
}

// Whole panels take the tiles, and the last one and the channels past 32 or 48 take the vectors.
TEST(Amx, AttentionJoinsWholeTilesAndRaggedEdges) {
  for (const AttentionShape& shape : {AttentionShape{35, 150, 40}, {17, 96, 50, 4, 32}}) {
    const int64_t before = EmulatedAmx::products();
    EXPECT_TRUE(all_passes_match(on_emulated_amx(), attention_problem(shape, DType::bf16, 0.7)));
    EXPECT_TRUE(used_and_released_tiles(before));
  }
}

TEST(Amx, TheEmulationRefusesWhatTheHardwareWould) {
  using detail::TileType;
  detail::TileConfig config;
  for (int tile = 0; tile < 3; ++tile) {
    config.row_bytes[tile] = 64;
    config.rows[tile] = tile == 2 ? 8 : 16;
  }
  EXPECT_DEATH(EmulatedAmx::zero<0>(), "not configured");
  EmulatedAmx::configure(config);
  EXPECT_DEATH(EmulatedAmx::zero<3>(), "not in use");
  EXPECT_DEATH((EmulatedAmx::dot<0, 1, TileType::i8, 2, TileType::u8>()), "shapes");
  EmulatedAmx::release();
  config.reserved[3] = 1;
  EXPECT_DEATH(EmulatedAmx::configure(config), "reserved");
}

}  // namespace
}  // namespace scant::test
