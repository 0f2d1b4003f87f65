// Calls that are captured in a CUDA graph, and replayed after their inputs have changed in place.
#include "cuda/machine.hpp"
#include "fixture/fixture.hpp"
#include "support/assertions.hpp"
#include "support/matmul_oracle.hpp"
#include "support/quant_oracle.hpp"

namespace scant::test {
namespace {

SCANT_MACHINE_SUITE(Graph, "sm80", "sm90", "sm100");

void overwrite(Grid to, const Grid& from) {
  for (int64_t r = 0; r < to.rows(); ++r) {
    for (int64_t c = 0; c < to.cols(); ++c) to.set(r, c, from.get(r, c));
  }
}

void overwrite(const Matrix& to, const Matrix& from) {
  overwrite(to.data, from.data);
  overwrite(to.scales, from.scales);
  overwrite(to.global, from.global);
}

void expect_replays(const Machine& machine, const Product& first, const Product& second) {
  const PlacedMatmul call(machine, first);
  const Planned planned(call);
  Status captured;
  const int64_t before = machine.slow_calls();
  const auto replay =
      machine.fixture().capture(machine.stream(), [&] { captured = call.queue(planned.ctx, planned.plan); });
  ASSERT_TRUE(succeeded(captured)) << first;
  EXPECT_EQ(machine.slow_calls(), before) << first;
  EXPECT_TRUE(call.result().untouched()) << "capturing ran " << first;
  replay();
  ASSERT_TRUE(succeeded(cuda::wait(planned.ctx)));
  EXPECT_TRUE(call.is_right(planned.plan.kernel()));

  overwrite(first.x, second.x);
  overwrite(first.w, second.w);
  overwrite(first.bias, second.bias);
  overwrite(first.input_scale, second.input_scale);
  call.upload();
  replay();
  ASSERT_TRUE(succeeded(cuda::wait(planned.ctx)));
  EXPECT_TRUE(call.is_right(planned.plan.kernel()));
  EXPECT_TRUE(same_bits(call.host_y, run_matmul(machine, first))) << first;
}

TEST_P(Graph, ReplaysAnFp8MatmulLikeADirectCallAfterDataAndScalesChange) {
  const Pairing fp8{fp8_per_tensor, fp8_per_tensor};
  expect_replays(machine(), random_product(fp8, {16, 64, 64}, 1), random_product(fp8, {16, 64, 64}, 2));
}

TEST_P(Graph, ReplaysEveryRoute) {
  for (const Pairing& pairing : kernel_pairings(machine())) {
    const Shape shape = pairing.is_native() ? Shape{19, 15, 72} : Shape{3, 15, 72};
    Product first = random_product(pairing, shape, 1);
    Product second = random_product(pairing, shape, 2);
    first.bias = random_bias(DType::f16, 15);
    second.bias = filled_matrix(f16, 1, 15, 3).data;
    expect_replays(machine(), first, second);
  }
}

TEST_P(Graph, ReplaysASplitSum) {
  expect_replays(machine(), own_product({bf16, nvfp4}, {2, 16, 1024}, 1), own_product({bf16, nvfp4}, {2, 16, 1024}, 2));
}

TEST_P(Graph, ReadsTheInputScaleAtEachReplay) {
  for (const Layout w : {fp8_per_tensor, fp8_per_row, nvfp4}) {
    Product first = random_product({bf16, w, Mode::quantize_x}, {3, 16, 64}, 1);
    Product second = random_product({bf16, w, Mode::quantize_x}, {3, 16, 64}, 2);
    first.input_scale = scalar(0.02F);
    second.input_scale = scalar(0.0003F);
    expect_replays(machine(), first, second);
  }
}

// The second input is the smaller, so an amax that was left from the first replay would show.
TEST_P(Graph, ReplaysAQuantizerOnNewInput) {
  for (const Layout layout : {fp8_per_tensor, fp8_128x128, swizzled_nvfp4}) {
    QuantizeJob job(random_matrix(bf16, 140, 128, 1), layout);
    const PlacedQuantize call(machine(), job);
    const Context ctx = machine().context();
    Status captured;
    const int64_t before = machine().slow_calls();
    const auto replay = machine().fixture().capture(machine().stream(), [&] { captured = call.queue(ctx); });
    ASSERT_TRUE(succeeded(captured));
    EXPECT_EQ(machine().slow_calls(), before);
    for (int round = 0; round < 2; ++round) {
      scale_by(job.x, -3);
      call.target.upload();
      replay();
      ASSERT_TRUE(succeeded(cuda::wait(ctx)));
      EXPECT_TRUE(same_bits(call.result(), quantize_by_definition(job))) << layout;
    }
  }
}

TEST_P(Graph, ReadsTheIdsOfAGatherAtEachReplay) {
  Target on = machine();
  const Matrix x = random_matrix(nvfp4, 3, 48, 1);
  const Grid values = dequantize_by_definition(x, DType::f32);
  Grid id(DType::i32, 1, 1);
  const Grid y(DType::f32, 1, 48);
  const Operand rows = x.operand_on(on);
  const View ids = on.place(id).at(0);
  const MutView to = on.place_output(y);
  const Context ctx = on.context();
  Status captured;
  const int64_t before = on.slow_calls();
  const auto replay =
      machine().fixture().capture(machine().stream(), [&] { captured = gather_rows(ctx, rows, ids, to); });
  ASSERT_TRUE(succeeded(captured));
  EXPECT_EQ(on.slow_calls(), before);
  for (const uint32_t row : {2U, 0U}) {
    id.fill(row);
    on.upload();
    replay();
    ASSERT_TRUE(succeeded(on.finish(ctx, {})));
    for (int64_t k = 0; k < 48; ++k) EXPECT_EQ(y.get(0, k), values.get(row, k));
  }
}

}  // namespace
}  // namespace scant::test
