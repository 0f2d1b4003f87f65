// Doing the work on a weight once.
#include "cuda/device_product.hpp"
#include "cuda/device_quant.hpp"
#include "cuda/routes.hpp"
#include "scant/exceptions.hpp"
#include "support/assertions.hpp"

namespace scant::test {
namespace {

SCANT_MACHINE_SUITE(Repack, "sm80", "sm89", "sm90", "sm100_reversed");

Product awkward_product(const Pairing& pairing, Shape shape) {
  Product p = random_product(pairing, shape);
  p.w = p.w.padded(2, 40).placed(Placement::misaligned, Placement::col_gaps);
  return p;
}

// Leaves NaNs where the weight lay.
void spoil(const MatrixMirror& w) {
  for (Grid part : {w.host.data, w.host.scales, w.host.global}) part.fill(0xFFFFFFFF);
  w.upload();
}

int64_t launches_of(const DeviceProduct& call) {
  const int64_t before = call.machine.launches();
  EXPECT_TRUE(multiplies(call));
  return call.machine.launches() - before;
}

TEST_P(Repack, GivesTheSameProductsWithoutTheOriginal) {
  for (const Route& route : routes(machine())) {
    for (const Shape shape : {Shape{3, 16, 160}, {5, 131, 45}}) {
      DeviceProduct call(machine(), awkward_product(route.pairing, shape));
      const DeviceBytes storage = repack_weight(call);
      call.host.w = call.host.w.placed(Placement::packed, Placement::packed);
      spoil(call.stored_w);
      EXPECT_TRUE(multiplies(call));
    }
  }
}

TEST_P(Repack, KeepsTheSizeAndTheValues) {
  const Context ctx = machine().context();
  for (const Layout layout : all_layouts()) {
    DeviceProduct call(machine(), awkward_product({bf16, layout}, {1, 131, 45}));
    const DeviceBytes storage = repack_weight(call);
    EXPECT_EQ(call.w.rows(), 131);
    EXPECT_EQ(call.w.cols(), 45);
    const Mirror values(machine(), Grid(DType::f32, 131, 45), Role::output);
    ASSERT_TRUE(succeeded(finished(ctx, dequantize(ctx, call.w, values.view()))));
    EXPECT_TRUE(same_bits(values.download(), dequantize_by_definition(call.host.w, DType::f32))) << layout;
  }
}

TEST_P(Repack, LetsCublasltTakeAnAwkwardWeightAtFewRows) {
  for (const Pairing& pairing : native_pairings(machine())) {
    DeviceProduct call(machine(), awkward_product(pairing, {1, 15, 45}));
    EXPECT_TRUE(multiplies(call, "mma"));
    const DeviceBytes storage = repack_weight(call);
    call.upload();
    EXPECT_TRUE(multiplies(call, "cublaslt"));
  }
}

TEST_P(Repack, LeavesNoStepOnTheWeight) {
  for (const Route& route : routes(machine())) {
    const bool broadcast = route.pairing.w.scaling == Scaling::tensor && route.pairing.x.scaling == Scaling::row;
    DeviceProduct call(machine(), awkward_product(route.pairing, {19, 15, 45}));
    const DeviceBytes storage = repack_weight(call);
    const std::string kernel = or_throw(call.plan(machine().context())).kernel();
    const bool concerns_w = kernel.find("w's") != std::string::npos || kernel.find(" w ") != std::string::npos;
    EXPECT_TRUE(broadcast || !concerns_w) << kernel << ", for " << call.host;
  }
}

TEST_P(Repack, SavesLaunches) {
  if (!machine().emulated()) GTEST_SKIP() << "only the emulator counts launches";
  for (const Route& route : short_routes(machine())) {
    if (route.pairing.w.scaling == Scaling::none) continue;
    DeviceProduct call(machine(), awkward_product(route.pairing, {24, 16, 64}));
    const int64_t before = launches_of(call);
    const DeviceBytes storage = repack_weight(call);
    EXPECT_LT(launches_of(call), before) << call.host;
  }
}

TEST_P(Repack, OfARepackedWeightNeedsNoStorage) {
  for (const Layout layout : all_layouts()) {
    DeviceProduct call(machine(), awkward_product({bf16, layout}, {1, 15, 45}));
    const DeviceBytes storage = repack_weight(call);
    const Context ctx = machine().context();
    EXPECT_EQ(or_throw(repacked_bytes(ctx, call.w)), 0) << layout;
    EXPECT_EQ(or_throw(repack(ctx, call.w, {})).data().data(), call.w.data().data()) << layout;
  }
}

// Cropping turns some of its rows and columns into padding that is not zero.
TEST_P(Repack, MayBeCroppedAfterwards) {
  for (const Pairing& pairing : native_pairings(machine())) {
    Product p = awkward_product(pairing, {19, 32, 160});
    if (p.options.quantize_activations) continue;
    p.x.cols = 101;
    DeviceProduct call(machine(), p);
    const DeviceBytes storage = repack_weight(call);
    call.host.w.cols = 101;
    call.w = or_throw(call.w.cropped(32, 101));
    EXPECT_TRUE(multiplies(call));
  }
}

TEST_P(Repack, RefusesStorageThatDoesNotFit) {
  const DeviceProduct call(machine(), awkward_product({bf16, nvfp4}, {1, 16, 64}));
  const Context ctx = machine().context();
  const int64_t bytes = or_throw(repacked_bytes(ctx, call.w));
  const DeviceBytes storage(machine(), bytes);
  const MutView whole = storage.view();
  EXPECT_TRUE(refused(repack(ctx, call.w, {}), "storage"));
  EXPECT_TRUE(refused(repack(ctx, call.w, whole.slice(0, 1, bytes)), "must be at least"));
  EXPECT_TRUE(refused(repack(ctx, call.w, whole.on(Device())), "cpu:0"));
  EXPECT_TRUE(refused(repack(ctx, call.w, view(whole.data(), DType::i8, {bytes}).on(whole.device())), "u8"));
  EXPECT_TRUE(refused(repack(ctx, call.host.w.operand(), whole), "cpu:0"));
  EXPECT_TRUE(refused(repack(ctx, call.w, whole, {"cpu"}), "\"cpu\" was requested", StatusCode::unsupported));
  EXPECT_EQ(machine().launches(), 0);
}

TEST(RepackOnTheCpu, ReturnsTheWeightItself) {
  const Context ctx = default_context();
  for (const Layout layout : all_layouts()) {
    const Matrix w = random_matrix(layout, 3, 45, 1).placed(Placement::misaligned, Placement::misaligned);
    EXPECT_EQ(or_throw(repacked_bytes(ctx, w.operand())), 0);
    EXPECT_EQ(or_throw(repack(ctx, w.operand(), {})).data().data(), w.data.view().data());
  }
}

}  // namespace
}  // namespace scant::test
