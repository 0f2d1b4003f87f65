// A source file that asks for one family of ops must compile no other family's kernels.
#include "scant/cuda.cuh"

scant::Result<scant::Context> quant_only(const scant::cuda::Gpu& gpu) {
  return scant::cuda::context<scant::Ops::quant>(gpu, nullptr);
}
