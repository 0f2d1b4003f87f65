// The kernels at AVX-512's width over plain C++ instructions, so that any machine tests their logic.
#include "scant/cpu.hpp"
#include "support/contexts.hpp"

// Inlining and unrolling every emulated instruction would take minutes to compile.
#undef SCANT_DETAIL_INLINE
#define SCANT_DETAIL_INLINE inline
#undef SCANT_DETAIL_UNROLL
#define SCANT_DETAIL_UNROLL

namespace scant::detail::twin {
inline constexpr int64_t lanes = 16;
inline constexpr int registers = 32;
#include "scant/cpu/simd/types.inl"

#include "scant/cpu/simd/portable.inl"

#include "scant/cpu/kernels.inl"
}  // namespace scant::detail::twin

namespace scant::test {

Context avx512_twin(const Executor& executor, const Workspace& workspace) {
  using namespace detail;
  return cpu_context(executor, workspace,
                     {"twin", &twin::quant_kernels<>, &twin::Matmul<true, false, false>::kernels,
                      &twin::packing_kernels<>, &reference::gptq_kernels});
}

Context avx512_twin_with_extensions(const Executor& executor, const Workspace& workspace) {
  using namespace detail;
  return cpu_context(executor, workspace,
                     {"twin", &twin::quant_kernels<>, &twin::Matmul<true, true, true>::kernels,
                      &twin::packing_kernels<>, &reference::gptq_kernels});
}

}  // namespace scant::test
