#include <cstdio>
#include <scant/cuda.cuh>
#include <scant/exceptions.hpp>
#include <scant/matmul.hpp>
#include <vector>

using scant::DType, scant::or_throw;

// Stands in for an engine's allocator. If it fails, the op that gets the null pointer says so.
scant::MutView allocate(const scant::cuda::Gpu& gpu, DType dtype, const scant::Dims& shape) {
  int64_t bytes = scant::size_of(dtype);
  for (const int64_t size : shape) bytes *= size;
  void* data = nullptr;
  cudaMalloc(&data, static_cast<size_t>(bytes));
  return scant::view(data, dtype, shape).on(gpu.device());
}

int main() try {
  const auto gpu = or_throw(scant::cuda::Gpu::open());
  auto ctx = or_throw(scant::cuda::context(gpu, cudaStreamPerThread));

  const std::vector<scant::BF16> halves(64 * 128, scant::BF16(0.5F));
  const auto dense = allocate(gpu, DType::bf16, {64, 128}), y = allocate(gpu, DType::f32, {1, 64});
  cudaMemcpyAsync(dense.data(), halves.data(), halves.size() * 2, cudaMemcpyHostToDevice, cudaStreamPerThread);
  const auto x = dense.slice(0, 0, 1);

  // Once for each weight: quantize it (or upload a checkpoint's codes and scales), repack it, and plan.
  const auto codes = allocate(gpu, DType::e4m3, {64, 128}), scales = allocate(gpu, DType::f32, {64, 1});
  or_throw(scant::quantize(ctx, dense, scant::fp8_per_row, {codes, scales}));
  auto w = or_throw(scant::scaled(scant::fp8_per_row, codes, scales));
  w = or_throw(scant::repack(ctx, w, allocate(gpu, DType::u8, {or_throw(scant::repacked_bytes(ctx, w))})));
  const auto plan = or_throw(scant::plan_matmul(ctx, x, w, y));
  const auto workspace = allocate(gpu, DType::u8, {plan.workspace_bytes()});
  ctx = or_throw(scant::cuda::context(gpu, cudaStreamPerThread, {workspace.data(), workspace.size()}));

  // For each step. The call only queues work on the stream.
  or_throw(scant::matmul(ctx, plan, x, w, y));
  or_throw(scant::cuda::wait(ctx));

  float first = 0;
  cudaMemcpy(&first, y.data(), sizeof first, cudaMemcpyDeviceToHost);
  std::printf("y[0] = %.0f\n", first);  // 32
} catch (const scant::Error& error) {
  std::puts(error.what());  // such as: there is no CUDA device
  return 1;
}
