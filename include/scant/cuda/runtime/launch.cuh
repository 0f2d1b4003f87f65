// Starts a kernel on a context's stream.
#pragma once

// A build for the host names its own emulation of the PTX wrappers.
#ifdef SCANT_DETAIL_CUDA_EMULATION
#include SCANT_DETAIL_CUDA_EMULATION
#else
#include "scant/cuda/arch/ptx.cuh"
#include "scant/cuda/arch/sm90a.cuh"
#endif

#include "scant/cuda/runtime/state.hpp"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

inline Status check_grid(const char* op, const Grid& grid) {
  if (grid.shared_bytes > grid.shared_limit) {
    return fail(StatusCode::unsupported, op, ": the call needs ", grid.shared_bytes,
                " bytes of shared memory, but a block has at most ", grid.shared_limit);
  }
  if (grid.blocks <= INT32_MAX) return {};
  return fail(StatusCode::unsupported, op, ": the call needs ", grid.blocks,
              " blocks, but a grid has at most 2^31 - 1");
}

// Kernels and the functions that launch them are all templates, so that a file compiles only those that it uses.
template <class Params>
Status launch(const char* op, const Queue& queue, void (*kernel)(Params), Grid grid, const Params& params) {
  if (grid.blocks == 0) return {};
  SCANT_DETAIL_TRY(check_grid(op, grid));
  grid.starts_early = grid.starts_early && queue.built_for >= 90;  // older code would not wait
  return checked(op, "a kernel launch", start_kernel(kernel, grid, queue.stream, params));
}

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
