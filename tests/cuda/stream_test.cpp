// The streaming kernel: its shares of work, the tiles that blocks split, and the records that repack() makes for it.
#include <gmock/gmock.h>

#include <cmath>

#include "cuda/machine.hpp"
#include "fixture/fixture.hpp"
#include "scant/exceptions.hpp"
#include "support/assertions.hpp"
#include "support/formats.hpp"
#include "support/gptq_oracle.hpp"
#include "support/inputs.hpp"
#include "support/random.hpp"

namespace scant::test {
namespace {

SCANT_MACHINE_SUITE(StreamShares, "sm80_3mp", "sm90_7mp_reversed", "sm120_5mp");
SCANT_MACHINE_SUITE(StreamRecords, "sm90_2mp");

PlacedMatmul repacked_for_mma(Machine machine, const Product& p) {
  PlacedMatmul call(machine.own_matmul(), p);
  const Context ctx = machine.context();
  const RepackOptions options{"cuda/mma"};
  call.w = or_throw(repack(ctx, call.w, call.target.allocate(or_throw(repacked_bytes(ctx, call.w, options))), options));
  return call;
}

testing::AssertionResult streams(const Machine& machine, const Product& p) {
  return multiplies(repacked_for_mma(machine, p), "mma stream");
}

// Shares then begin and end inside tiles, and rounds, bands and k-tiles are cut short in every combination.
TEST_P(StreamShares, GiveTheProductAtRandomSizes) {
  const Pairing pairings[] = {{bf16, mxfp4},          {f16, comfy_nvfp4},       {bf16, nvfp4},
                              {f16, fp8_1x128},       {bf16, fp8_128x128},      {bf16, fp8_per_row},
                              {bf16, swizzled_mxfp8}, {f32, int8_per_group(32)}};
  const int64_t max_rows[] = {4, 8, 16, 32, 64};
  Random random(static_cast<uint64_t>(machine().multiprocessors()));
  for (std::size_t i = 0; i < 16; ++i) {
    const int64_t m = max_rows[i % 5] - random.between(0, 3);
    const int64_t n = random.between(1, m > 16 ? 140 : 280);
    Product p = random_product(pairings[i % 8],
                               {m, n, random.between(1, static_cast<int>((m > 16 ? 60000 : 140000) / (n + 24)))});
    p.out = wide_dtypes[i % 3];
    if (random.coin()) p.bias = random_bias(DType::f16, n);
    if (random.coin()) p.of_y = random.pick(awkward_placements);
    EXPECT_TRUE(streams(machine(), p));
  }
}

TEST_P(StreamShares, CrossTilesOfX) {
  EXPECT_TRUE(streams(machine(), random_product({bf16, mxfp4}, {131, 37, 416})));
  EXPECT_TRUE(streams(machine(), random_product({nvfp4, nvfp4}, {65, 130, 288})));
}

// The counters must be 0 again after each call, and nothing that the workspace held may count.
TEST_P(StreamShares, GiveTheSameBitsAtEachReplayOfOneLaunch) {
  const PlacedMatmul call = repacked_for_mma(machine(), random_product({bf16, nvfp4}, {9, 40, 5000}));
  const Planned planned(call);
  ASSERT_THAT(planned.plan.kernel(), testing::HasSubstr("splits K"));
  ASSERT_TRUE(succeeded(planned.run(call)));
  EXPECT_TRUE(call.is_right(planned.plan.kernel()));
  const Grid first = call.result().placed(Placement::packed);
  const int64_t before = machine().launches();
  const auto replay =
      machine().fixture().capture(machine().stream(), [&] { or_throw(call.queue(planned.ctx, planned.plan)); });
  EXPECT_EQ(machine().launches() - before, machine().is_emulated() ? 1 : 0);
  for (int i = 0; i < 2; ++i) {
    call.upload();
    replay();
    EXPECT_TRUE(same_bits(call.result(), first));
  }
}

TEST_P(StreamShares, OfFewerRowsFitThePlannedWorkspace) {
  const Planned planned(repacked_for_mma(machine(), random_product({bf16, mxfp4}, {70, 8, 2048})));
  for (const int64_t m : {64, 33, 17, 5, 1})
    EXPECT_TRUE(serves(planned, repacked_for_mma(machine(), random_product({bf16, mxfp4}, {m, 8, 2048}))));
}

// Were there no ring for a weight, it would fall to the f32 kernel.
TEST(StreamRing, FitsTheSmallestSharedMemoryForEveryFormat) {
  Machine machine = machine_named("sm120_170mp");
  std::vector<Operand> weights;
  for (const Layout layout : all_layouts())
    weights.push_back(run_repack(machine, Matrix(layout, 8, 256).operand_on(machine)));
  for (int bits = 2; bits <= 8; ++bits) {
    const PlainLayer layer = random_layer({GptqFormat::gptq_p, bits, 32}, 32, 256, Grouping::natural, DType::f32);
    weights.push_back(run_repack(machine, layer.packed().operand_on(machine)));
  }
  const Context ctx = machine.context();
  void* const unread = machine.allocate(1).data();
  for (const Operand& w : weights) {
    for (const int64_t m : {1, 4, 5, 8, 9, 16, 17, 32, 33, 64, 65}) {
      const Resolution chosen = or_throw(explain_matmul(ctx, view(unread, DType::bf16, {m, 256}).on(ctx.device()), w,
                                                        view(unread, DType::f32, {m, w.rows()}).on(ctx.device())));
      const bool stays_in_rows = w.layout().scaling == Scaling::block_1x16 && m > 16;
      EXPECT_TRUE(starts_with(chosen.kernel, stays_in_rows ? "mma tiles" : "mma stream")) << w.layout() << ", M " << m;
    }
  }
}

void expect_records_keep(const Machine& machine, const Matrix& w, int x_exponent = 0) {
  Matrix x = random_matrix(bf16, 3, w.cols, 1);
  scale_by(x, x_exponent);
  PlacedMatmul call = repacked_for_mma(machine, {x, w});
  EXPECT_TRUE(multiplies(call, "mma stream"));
  EXPECT_TRUE(same_bits(run_dequantize(machine, call.w, DType::f32), dequantize_by_definition(w, DType::f32))) << w;
  call.options.full_precision = true;
  EXPECT_TRUE(multiplies(call, "mma f32"));
  if (x_exponent == 0 && w.layout.scaling == Scaling::block_1x16) {
    EXPECT_TRUE(streams(machine, {random_matrix(f16, 3, w.cols, 2), w}));
  }
}

TEST_P(StreamRecords, KeepEveryFp4CodeAndScale) {
  for (const Layout layout : {mxfp4, comfy_nvfp4}) expect_records_keep(machine(), every_code_weight(layout));
  for (const int direction : {-1, 1})
    expect_records_keep(machine(), every_e8m0_scale_weight(mxfp4, direction), -64 * direction);
  Matrix w = every_e4m3_scale_weight();
  expect_records_keep(machine(), w);
  for (int64_t r = 0; r < w.rows; ++r) w.scales.set(r, 1, static_cast<uint32_t>(128 + r));
  expect_records_keep(machine(), w);
}

TEST_P(StreamRecords, KeepFp4OfAnyMagnitude) {
  for (const Layout layout : {mxfp4, nvfp4}) {
    expect_records_keep(machine(), random_matrix(layout, 7, 640, 1, layout == nvfp4 ? 16 : 40));
    for (const auto& [of_w, of_x] : {std::pair{-90, 11}, {110, -13}, {15, -120}, {-15, 122}}) {
      Matrix w = random_matrix(layout, 5, 160, 1);
      scale_by(w, of_w);
      expect_records_keep(machine(), w, of_x);
    }
  }
}

TEST_P(StreamRecords, KeepANanScaleToItsOwnOutputAndItsOwnBlock) {
  for (const Layout layout : {mxfp4, nvfp4}) {
    Matrix w = random_matrix(layout, 9, 288, 1);
    scale_by(w, 20);
    for (int64_t k = 0; k < w.cols; ++k) w.set_value(5, k, 0);
    for (const int64_t r : {0, 5, 6}) w.set_scale(r, 47 * r, not_a_number);
    expect_records_keep(machine(), w);
  }
}

TEST_P(StreamRecords, MayBeCroppedAndExpanded) {
  Product p = random_product({bf16, nvfp4}, {3, 70, 288});
  p.w.set_scale(2, 287, not_a_number);
  PlacedMatmul call = repacked_for_mma(machine(), p);
  call.host.w.rows = 33;
  call.w = or_throw(call.w.cropped(33, 288));
  const auto multiplies_as = [&](const char* backend, const char* kernel) {
    PlacedMatmul other(machine().forcing(backend), call.host);
    other.w = call.w;
    return multiplies(other, kernel);
  };
  EXPECT_TRUE(multiplies_as("cuda", "mma stream"));
  EXPECT_TRUE(multiplies_as("cuda/expand", "expand"));
  call.host.x.cols = call.host.w.cols = 101;
  call.w = or_throw(call.w.cropped(33, 101));
  EXPECT_TRUE(multiplies_as("cuda/mma", "mma f32; the tensor cores need w cropped before repack()"));
}

TEST(StreamRecordsElsewhere, AreRefused) {
  const Machine machine = machine_named("sm100");
  const Product p = random_product({bf16, nvfp4, Mode::quantize_x}, {32, 32, 128});
  PlacedMatmul rows(machine, p);
  rows.repack_weight();
  const Planned planned(rows);
  EXPECT_TRUE(starts_with(planned.plan.kernel(), "cublaslt"));

  PlacedMatmul call = repacked_for_mma(machine, p);
  call.options.backend = {};
  EXPECT_TRUE(refused(call.queue(planned.ctx, planned.plan), "repacked in records"));
  EXPECT_TRUE(multiplies(call, "mma stream"));
  call.options.backend = "cuda/cublaslt";
  EXPECT_TRUE(refused(call.queue(planned.ctx), "laid out for cuda/mma", StatusCode::unsupported));
  EXPECT_TRUE(refused(matmul(planned.ctx, call.w, rows.w, call.y), "x comes from repack()"));
  EXPECT_TRUE(refused(matmul(default_context(), p.x.operand(), call.w, call.host_y.view()), "cuda:0"));
  EXPECT_FALSE(scaled(nvfp4, call.w.data(), call.w.scale(), call.w.global_scale()).ok());
}

}  // namespace
}  // namespace scant::test
