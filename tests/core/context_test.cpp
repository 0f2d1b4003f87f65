#include "scant/core/context.hpp"

#include <gtest/gtest.h>

#include <cstdint>
#include <cstring>
#include <string>
#include <thread>
#include <utility>

#include "scant/matmul.hpp"
#include "support/assertions.hpp"
#include "support/contexts.hpp"
#include "support/executors.hpp"
#include "support/matmul_oracle.hpp"

namespace scant::test {
namespace {

Product small_product() { return random_product({dense(DType::bf16), nvfp4, Mode::quantize_x}, {3, 5, 32}); }

Status multiply(const Context& ctx, const Product& p, const Grid& y) {
  return matmul(ctx, p.x.operand(), p.w.operand(), y.view(), p.options);
}

// Fills the scratch memory that a call gets, and returns where it was.
uintptr_t fill_scratch(const Context& ctx, int64_t bytes) {
  uintptr_t address = 0;
  EXPECT_TRUE(succeeded(detail::state_of(ctx).with_scratch("op", bytes + detail::cache_line, [&](uint8_t* memory) {
    std::memset(memory, 0, static_cast<std::size_t>(bytes));
    address = reinterpret_cast<uintptr_t>(memory);
    return Status();
  })));
  return address;
}

TEST(Context, RunsOnTheCallingThreadByDefault) {
  EXPECT_EQ(default_context().threads(), 1);
  EXPECT_EQ(default_context().device(), Device());
}

TEST(Context, CountsTheWorkersOfAnExecutorThatCanRun) {
  ReverseExecutor four(4);
  ReverseExecutor none(0);
  EXPECT_EQ(default_context(four.executor()).threads(), 4);
  EXPECT_EQ(default_context(none.executor()).threads(), 1);
  EXPECT_EQ(default_context({nullptr, 4, nullptr}).threads(), 1);
}

TEST(Context, UsesNothingAboveItsIsa) {
  for (const cpu::Isa isa : runnable_isas()) {
    for (const Ops family : {Ops::quant, Ops::matmul}) {
      const Result<Resolution> resolution = explain(context_for(isa), family);
      ASSERT_TRUE(succeeded(resolution));
      EXPECT_EQ(resolution->backend, "cpu");
      EXPECT_EQ(resolution->kernel.rfind(name(isa), 0), 0U) << resolution->kernel;
    }
  }
}

TEST(Context, AnIsaThatTheMachineLacksIsOnlyALimit) {
  const Product p = small_product();
  for (const cpu::Isa isa :
       {cpu::Isa::avx2, cpu::Isa::avx_vnni, cpu::Isa::avx512, cpu::Isa::neon, cpu::Isa::neon_bf16}) {
    const Grid y(DType::f32, 3, 5);
    ASSERT_TRUE(succeeded(multiply(context_for(isa), p, y)));
    EXPECT_TRUE(is_product(y, p)) << name(isa);
  }
}

TEST(Context, AnIsaOfAnotherArchitectureLeavesTheScalarKernels) {
  const bool arm = cpu::supports(cpu::Isa::neon);
  for (const cpu::Isa isa : {arm ? cpu::Isa::avx2 : cpu::Isa::neon, arm ? cpu::Isa::avx512 : cpu::Isa::neon}) {
    const Result<Resolution> resolution = explain(context_for(isa), Ops::matmul);
    ASSERT_TRUE(succeeded(resolution));
    EXPECT_EQ(resolution->kernel.rfind("scalar", 0), 0U) << resolution->kernel;
  }
}

TEST(Context, TakesTheLastRunnableIsaByDefault) {
  EXPECT_EQ(cpu::best_isa(), runnable_isas().back());
  const Result<Resolution> resolution = explain(default_context(), Ops::matmul);
  ASSERT_TRUE(succeeded(resolution));
  EXPECT_EQ(resolution->kernel.rfind(name(cpu::best_isa()), 0), 0U) << resolution->kernel;
}

TEST(Context, WithOnlyTheQuantOpsRefusesAMatmul) {
  const Context ctx = quant_only_context();
  const Product p = small_product();
  EXPECT_TRUE(succeeded(quantized(ctx, p.x.data.view(), nvfp4)));
  EXPECT_TRUE(refused(multiply(ctx, p, Grid(DType::f32, 3, 5)), "Ops", StatusCode::unsupported));
}

TEST(Context, WithOnlyTheMatmulStillQuantizesItsActivations) {
  const Context ctx = matmul_only_context();
  const Product p = small_product();
  const Grid y(DType::f32, 3, 5);
  ASSERT_TRUE(succeeded(multiply(ctx, p, y)));
  EXPECT_TRUE(is_product(y, p));
  EXPECT_TRUE(refused(quantized(ctx, p.x.data.view(), nvfp4), "Ops", StatusCode::unsupported));
}

TEST(Context, WithSomeFormatsAndIsasTakesOnlyThose) {
  const Context ctx = scalar_int8_context();
  const Product kept = random_product({dense(DType::bf16), int8_per_row}, {3, 5, 32});
  const Grid y(DType::f32, 3, 5);
  EXPECT_TRUE(refused(multiply(ctx, small_product(), y), "leave out FP4 weights", StatusCode::unsupported));
  EXPECT_TRUE(y.untouched());
  ASSERT_TRUE(succeeded(multiply(ctx, kept, y)));
  EXPECT_TRUE(is_product(y, kept));
  EXPECT_EQ(explain(ctx, Ops::matmul)->kernel, "scalar");
}

TEST(Context, RefusesASecondCallWhileOneRuns) {
  const Context ctx = default_context();
  const Product p = small_product();
  const Grid y(DType::f32, 3, 5);
  Status second;
  ASSERT_TRUE(succeeded(detail::state_of(ctx).with_scratch("first", 0, [&](uint8_t* /*memory*/) {
    std::thread([&] { second = multiply(ctx, p, y); }).join();
    return Status();
  })));
  EXPECT_TRUE(refused(second, "one at a time"));
  EXPECT_TRUE(y.untouched());
  EXPECT_TRUE(succeeded(multiply(ctx, p, y)));
}

TEST(Workspace, ALentOneIsAlignedWithinItsBytes) {
  for (const int64_t offset : {0, 1, 32, 63}) {
    const Grid memory(DType::u8, 1, offset + 1000 + detail::cache_line);
    const MutView lent = memory.view().slice(1, offset, memory.cols());
    const uintptr_t address = fill_scratch(default_context({}, {lent.data(), lent.size()}), 1000);
    EXPECT_EQ(address % 64, 0U);
    EXPECT_GE(address, reinterpret_cast<uintptr_t>(lent.data()));
    EXPECT_TRUE(memory.guards_intact());
    EXPECT_FALSE(memory.untouched());
  }
}

TEST(Workspace, ALentOneNeverGrows) {
  const Grid memory(DType::u8, 1, 100);
  Context ctx = default_context({}, {memory.view().data(), 100});
  const Grid y(DType::f32, 3, 5);
  EXPECT_TRUE(refused(multiply(ctx, small_product(), y), "has 100 bytes", StatusCode::out_of_memory));
  EXPECT_TRUE(y.untouched());
  EXPECT_TRUE(refused(ctx.reserve(101), "needs 101", StatusCode::out_of_memory));
  EXPECT_TRUE(succeeded(ctx.reserve(100)));
}

TEST(Workspace, IsNeverHostMemoryOnAnEnginesDevice) {
  const Device npu(DeviceKind::first_custom, 3);
  Context ctx = device_context(npu, std::string("a chip whose name is a temporary"));
  EXPECT_EQ(ctx.device(), npu);
  EXPECT_EQ(detail::state_of(ctx).chip(), "a chip whose name is a temporary");
  EXPECT_TRUE(refused(ctx.reserve(1), "has 0 bytes", StatusCode::out_of_memory));
}

TEST(Workspace, AReservedOneStaysPutThroughCallsAndMoves) {
  Context ctx = default_context();
  ASSERT_TRUE(succeeded(ctx.reserve(100000)));
  const uintptr_t address = fill_scratch(ctx, 10);
  const Context moved = std::move(ctx);
  EXPECT_EQ(fill_scratch(moved, 90000), address);
}

}  // namespace
}  // namespace scant::test
