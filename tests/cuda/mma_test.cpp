// Our own matmul kernels, across the edges of their tiles, stages and splits.
#include <gmock/gmock.h>

#include <algorithm>

#include "cuda/machine.hpp"
#include "fixture/fixture.hpp"
#include "support/assertions.hpp"
#include "support/inputs.hpp"
#include "support/matmul_oracle.hpp"

namespace scant::test {
namespace {

using testing::HasSubstr;
using testing::Not;

// With one multiprocessor K is never split, and more than 64 rows take large tiles.
SCANT_MACHINE_SUITE(Mma, "sm80_1mp", "sm120_1mp_reversed");
SCANT_MACHINE_SUITE(MmaSplit, "sm80_132mp", "sm90_4mp_reversed");
SCANT_MACHINE_SUITE(MmaLaunches, "sm80");

// For weights that are not repacked, and too few tiles to fill the card.
const char* usual_kernel(Layout w, int64_t m) {
  return w.scaling == Scaling::none || (w.format == DType::e2m1 && m > 16) ? "mma tiles" : "mma stream";
}

void expect_right(const Machine& machine, const std::vector<Pairing>& pairings, const std::vector<Shape>& shapes,
                  const char* kernel = nullptr) {
  for (std::size_t i = 0; i < pairings.size(); ++i) {
    for (std::size_t j = 0; j < shapes.size(); ++j) {
      Product p = own_product(pairings[i], shapes[j]);
      p.out = wide_dtypes[(i + j / 2) % 3];
      if (j % 3 != 0) p.bias = random_bias(wide_dtypes[i % 3], shapes[j].n);
      EXPECT_TRUE(multiplies(machine, p, kernel != nullptr ? kernel : usual_kernel(p.w.layout, shapes[j].m)));
    }
  }
}

std::vector<Pairing> quantized_decoder_pairings() {
  std::vector<Pairing> pairings = decoder_pairings();
  pairings.erase(
      std::remove_if(pairings.begin(), pairings.end(), [](const Pairing& p) { return p.w.scaling == Scaling::none; }),
      pairings.end());
  return pairings;
}

// Columns that give a card a large tile for each multiprocessor but one.
int64_t filling_columns(const Machine& machine) { return int64_t{256} * (machine.multiprocessors() - 1); }

TEST_P(Mma, FewRowsCrossEveryEdge) {
  expect_right(machine(), quantized_decoder_pairings(),
               {{1, 1, 32}, {7, 63, 224}, {8, 64, 256}, {9, 65, 288}, {15, 9, 800}, {16, 390, 96}, {2, 7, 3232}});
}

TEST_P(Mma, TilesCrossEveryEdge) {
  expect_right(machine(), decoder_pairings(),
               {{1, 1, 1}, {7, 63, 255}, {33, 127, 63}, {64, 128, 64}, {63, 129, 65}, {18, 9, 416}, {49, 66, 160}});
}

TEST_P(Mma, LargeTilesCrossEveryEdge) {
  const int64_t n = filling_columns(machine());
  // The oracle would take minutes for a real card's width at a longer K.
  const int64_t k = machine().is_emulated() ? 288 : 32;
  expect_right(machine(), quantized_decoder_pairings(), {{65, n + 1, k}}, "mma large tiles");
  if (!machine().is_emulated()) return;
  expect_right(machine(), quantized_decoder_pairings(), {{128, n + 256, 64}}, "mma large tiles");
  expect_right(machine(), {{bf16, fp8_128x128}, {comfy_nvfp4, swizzled_nvfp4}},
               {{129, n + 257, 33}, {127, n + 255, 160}}, "mma large tiles");
}

TEST_P(Mma, F32CrossesEveryEdge) {
  expect_right(machine(), {{f32, f32}, {bf16, f32}, {f32, comfy_nvfp4, Mode::full_precision}},
               {{1, 1, 1}, {3, 31, 17}, {16, 64, 64}, {17, 65, 97}, {65, 33, 300}, {130, 129, 15}}, "mma f32");
}

// Thread blocks go through the tiles of x 16 at a time, so 17 tiles start a second band.
TEST_P(Mma, TilesCrossABand) {
  EXPECT_TRUE(multiplies(machine(), own_product({f16, f16}, {17 * 64 + 1, 132, 8}), "mma tiles"));
}

TEST_P(Mma, ADenseWeightTakesNoLargeTiles) {
  const Product p = own_product({bf16, bf16}, {130, filling_columns(machine()) + 130, 96});
  EXPECT_TRUE(multiplies(machine(), p, "mma tiles"));
}

TEST_P(MmaSplit, FewRowsSplitALongK) {
  expect_right(machine(), quantized_decoder_pairings(), {{16, 5, 3232}});
  EXPECT_THAT(kernel_for(machine(), own_product({bf16, mxfp4}, {16, 5, 3232})), HasSubstr("split"));
  EXPECT_THAT(kernel_for(machine(), own_product({bf16, mxfp4}, {16, 65, 512})), Not(HasSubstr("split")));
}

TEST_P(MmaSplit, TilesSplitALongK) {
  expect_right(machine(), decoder_pairings(), {{17, 5, 513}});
  expect_right(machine(), {{f16, fp8_per_row}, {fp8_1x128, fp8_128x128}}, {{65, 9, 545}, {20, 130, 512}});
  EXPECT_THAT(kernel_for(machine(), own_product({bf16, mxfp4}, {17, 65, 512})), HasSubstr("split"));
  EXPECT_THAT(kernel_for(machine(), own_product({bf16, mxfp4}, {17, 65, 256})), Not(HasSubstr("split")));
}

// Splits and the warps' k-tiles begin inside groups, and K ends inside one.
TEST_P(MmaSplit, FindsTheScaleOfEverySizeOfInt8Group) {
  for (const int size : {16, 32, 64, 128, 256}) {
    expect_right(machine(), {{bf16, int8_per_group(size)}}, {{16, 5, 3216}, {3, 37, 656}});
    expect_right(machine(), {{bf16, int8_per_group(size)}}, {{17, 5, 583}});
  }
}

// Partial sums must not pass through a 16-bit y, nor meet a scale or the bias twice.
TEST_P(MmaSplit, ScalesBiasesAndRoundsOnceAfterTheSplits) {
  for (const Pairing pairing : {Pairing{fp8_per_row, fp8_per_row}, {comfy_nvfp4, nvfp4}, {f32, f32}}) {
    Product p = own_product(pairing, {2, 5, 4384});
    p.bias = random_bias(DType::f32, 5);
    p.out = DType::bf16;
    p.of_y = Placement::transposed;
    EXPECT_TRUE(multiplies(machine(), p));
  }
}

TEST_P(MmaSplit, GivesTheSameBitsAtEachCall) {
  const PlacedMatmul call(machine(), own_product({bf16, nvfp4}, {16, 70, 3232}));
  const Planned planned(call);
  ASSERT_TRUE(succeeded(finished(planned.ctx, call.queue(planned.ctx))));
  const Grid first = call.result().placed(Placement::packed);
  call.upload();
  ASSERT_TRUE(succeeded(finished(planned.ctx, call.queue(planned.ctx))));
  EXPECT_TRUE(same_bits(call.result(), first));
}

// Blocks run in the opposite order, which would change a sum that they add to as they finish.
TEST(MmaSplitOrder, DoesNotChangeTheBits) {
  const Product p = own_product({bf16, nvfp4}, {16, 70, 3232});
  const Grid forward = run_matmul(machine_named("sm80_132mp"), p);
  EXPECT_TRUE(same_bits(run_matmul(machine_named("sm80_132mp_reversed"), p), forward));
}

TEST(MmaSharedMemory, HasNoBankConflicts) {
  const Machine machine = machine_named("sm80_1mp");
  for (const Pairing& pairing : decoder_pairings()) {
    for (const int64_t m : {16, 64, 128}) {
      const int64_t before = machine.fixture().counts().bank_conflicts;
      EXPECT_TRUE(multiplies(machine, own_product(pairing, {m, 64, 64})));
      EXPECT_EQ(machine.fixture().counts().bank_conflicts - before, 0)
          << pairing.x << " by " << pairing.w << ", M " << m;
    }
  }
}

TEST_P(MmaLaunches, AlignedOperandsNeedOneLaunchAndNoWorkspace) {
  for (const Pairing pairing : {Pairing{bf16, fp8_per_row},
                                {f16, fp8_per_tensor},
                                {bf16, fp8_128x128},
                                {bf16, swizzled_mxfp8},
                                {bf16, mxfp4},
                                {f16, comfy_nvfp4},
                                {bf16, nvfp4}}) {
    const PlacedMatmul call(machine(), own_product(pairing, {3, 64, 256}));
    const Context ctx = machine().context();
    const int64_t before = machine().launches();
    ASSERT_TRUE(succeeded(finished(ctx, call.queue(ctx)))) << call.host;
    EXPECT_TRUE(call.is_right("mma"));
    EXPECT_EQ(machine().launches() - before, machine().is_emulated() ? 1 : 0) << call.host;
  }
}

}  // namespace
}  // namespace scant::test
