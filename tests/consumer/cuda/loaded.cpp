// scant::cuda_dlopen: the program starts, and gets a status, where cuBLASLt is not installed.
#include <cstdio>
#include <scant/cuda.hpp>

int main() {
  const auto gpu = scant::cuda::Gpu::open_with_dlopen(0, "libscant_absent.so");
  std::puts(gpu.message());
  return gpu.code() == scant::StatusCode::not_found ? 0 : 1;
}
