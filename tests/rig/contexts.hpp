// cuda::context() from each build of the kernels. Each has a file to itself, so that nothing else recompiles them.
#pragma once

#include "scant/cuda.hpp"

namespace scant::test {

Result<Context> emulated_context(const cuda::Gpu& gpu, cudaStream_t stream, const Workspace& workspace);
// Only in a build with nvcc.
Result<Context> hardware_context(const cuda::Gpu& gpu, cudaStream_t stream, const Workspace& workspace);

}  // namespace scant::test
