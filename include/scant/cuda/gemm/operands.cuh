// A product as the tensor-core kernels take it.
#pragma once

#include "scant/cuda/gemm/route.cuh"
#include "scant/cuda/gemm/routes.cuh"
#include "scant/cuda/gemm/rows.cuh"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

// A product after staging: x is aligned rows of route.half, and w needs no more copies.
struct MmaCall {
  Rows x_rows() const { return {x.data, x.row_step, x.rows, 2 * x.cols}; }
  int64_t part_step() const { return sums.rows * sums.row_step; }
  Epilogue kernel_epilogue() const { return route.through_sums ? Epilogue{sums} : epilogue; }

  const Queue& queue;
  const MmaRoute& route;
  Matrix x;
  Matrix w;
  Epilogue epilogue;
  MutMatrix sums;  // the first split's
  RoutedRows routed{};
};

template <class Inputs, class Job>
struct MmaParams {
  Inputs in;
  Job job;
};

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
