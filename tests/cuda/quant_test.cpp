// The quant ops on matrices so large that each thread of a card takes several rows, and their fast paths.
#include <cmath>

#include "cuda/machine.hpp"
#include "support/quant_oracle.hpp"
#include "support/random.hpp"

namespace scant::test {
namespace {

SCANT_MACHINE_SUITE(LongWalks, "sm90_1mp");

// A thread takes several rows only of a matrix that fills the card several times, which on a real one is large.
TEST_P(LongWalks, CrossTheLastRowAndColumn) {
  const Matrix x = random_matrix(bf16, 186 * machine().multiprocessors() + 1, 544, 3, 8);
  EXPECT_TRUE(quantizes(machine(), {x, comfy_nvfp4}));
  if (!machine().is_emulated()) return;
  for (const Layout layout : {fp8_per_tensor, fp8_1x128, swizzled_mxfp8}) {
    EXPECT_TRUE(quantizes(machine(), {x, layout}));
    EXPECT_TRUE(dequantizes(machine(), random_matrix(layout, x.rows, 546, 4, 8), DType::f16));
  }
  EXPECT_TRUE(quantizes(machine(), {random_matrix(f32, x.rows, 544, 3, 8), mxfp4}));
  EXPECT_TRUE(casts(machine(), random_matrix(f16, x.rows, 520, 3, 8), DType::e4m3));
}

SCANT_MACHINE_SUITE(VectorQuantizers, "sm90_1mp", "sm80_reversed");

// Whole fragments in aligned rows of f16 or bf16 take the kernels that rely on them. The sizes end inside a region, a
// walk and a tile of swizzled scales, and some values are not finite.
TEST_P(VectorQuantizers, MatchTheDefinitionOnRandomJobs) {
  const Layout layouts[] = {fp8_per_row, fp8_128x128, fp8_per_tensor, comfy_nvfp4, int8_per_row, nvfp4};
  for (uint64_t seed = 0; seed < (machine().is_emulated() ? 12 : 240); ++seed) {
    Random random(seed + GetParam().size());
    const Layout layout = layouts[seed % 6];
    const int64_t rows = random.between(1, layout.scaling == Scaling::row ? 9 : 140);
    const int64_t cols =
        layout == comfy_nvfp4 ? 64 * random.between(1, 3) : 16 * random.between(1, 2400 / static_cast<int>(rows + 70));
    Matrix x = random_matrix(dense(random.coin() ? DType::bf16 : DType::f16), rows, cols, seed, 8);
    if (seed % 5 == 4) x.set_value(rows / 2, cols - 1, random.coin() ? -HUGE_VAL : std::nan(""));
    QuantizeJob job(x.placed(Placement::pitched, Placement::packed), layout);
    if (layout == fp8_per_tensor && random.coin()) job.given = 0.37F;
    job.of_data = Placement::pitched;
    ASSERT_TRUE(quantizes(machine(), job)) << "seed " << seed;
  }
}

// The first is too long for shared memory as it lies, and the second as f32.
TEST_P(VectorQuantizers, LeaveRowsThatSharedMemoryCannotHoldToTheGeneralKernel) {
  EXPECT_TRUE(quantizes(machine(), {random_matrix(bf16, 1, 50704, 3, 8), fp8_per_row}));
  EXPECT_TRUE(quantizes(machine(), {random_matrix(f32, 1, 24600, 3, 8), fp8_per_row}));
}

}  // namespace
}  // namespace scant::test
