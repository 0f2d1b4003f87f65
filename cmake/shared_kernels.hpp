// The CPU kernels take a minute to compile, so this repository's programs share the copy in shared_kernels.cpp.
#pragma once

#include "scant/cpu.hpp"

namespace scant::detail {
inline namespace SCANT_DETAIL_BUILD {
extern template CpuKernels cpu_kernels<Ops::all>(const CpuFeatures&);
extern template CpuKernels cpu_kernels<Ops::quant>(const CpuFeatures&);
extern template CpuKernels cpu_kernels<Ops::matmul>(const CpuFeatures&);
}  // namespace SCANT_DETAIL_BUILD
}  // namespace scant::detail
