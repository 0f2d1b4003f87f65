// scant's kernels, compiled for the host.
#define SCANT_DETAIL_CUDA_EMULATION "emulator/cuda/ptx.hpp"

#include "fixture/contexts.hpp"
#include "scant/cuda.cuh"

namespace scant::test {

Result<Context> emulated_context(const cuda::Gpu& gpu, cudaStream_t stream, const Workspace& workspace) {
  return cuda::context(gpu, stream, workspace);
}

Status emulated_read(const Context& ctx, void* data, int64_t bytes) {
  return detail::gpu::read_through("read", detail::gpu::queue_of(detail::state_of(ctx)), data, bytes, true);
}

}  // namespace scant::test
