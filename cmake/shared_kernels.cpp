#include "shared_kernels.hpp"

namespace scant::detail {
inline namespace SCANT_DETAIL_BUILD {
template CpuKernels cpu_kernels<Ops::all>(const CpuFeatures&);
template CpuKernels cpu_kernels<Ops::quant>(const CpuFeatures&);
template CpuKernels cpu_kernels<Ops::matmul>(const CpuFeatures&);
}  // namespace SCANT_DETAIL_BUILD
}  // namespace scant::detail
