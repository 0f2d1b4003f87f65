// scant::cuda from a project that has no CUDA language. It passes with or without a card.
#include <cstdio>
#include <scant/cuda.hpp>

int main() {
  const auto gpu = scant::cuda::Gpu::open();
  std::puts(gpu.ok() ? gpu->name().c_str() : gpu.message());
  return scant::cuda::cublas_version() >= 120000 ? 0 : 1;
}
