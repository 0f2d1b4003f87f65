// scant's kernels, compiled for the cards.
#include "rig/contexts.hpp"
#include "scant/cuda.cuh"

namespace scant::test {

Result<Context> hardware_context(const cuda::Gpu& gpu, cudaStream_t stream, const Workspace& workspace) {
  return cuda::context(gpu, stream, workspace);
}

}  // namespace scant::test
