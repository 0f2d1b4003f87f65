// Host emulation of AVX-512 and AMX: the kernels at its width over plain C++, so that any machine tests their logic.
#include "scant/cpu.hpp"
#include "support/amx_emulation.hpp"
#include "support/contexts.hpp"

// Inlining and unrolling every emulated instruction would take minutes to compile.
#undef SCANT_DETAIL_INLINE
#define SCANT_DETAIL_INLINE inline
#undef SCANT_DETAIL_UNROLL
#define SCANT_DETAIL_UNROLL

namespace scant::detail::emulated {
inline constexpr int64_t lanes = 16;
inline constexpr int registers = 32;
#include "scant/cpu/simd/types.inl"

#include "scant/cpu/simd/portable.inl"

struct Amx : test::EmulatedAmx {};

#include "scant/cpu/kernels.inl"
}  // namespace scant::detail::emulated

namespace scant::test {

Context emulated_avx512(const Executor& executor, const Workspace& workspace) {
  using namespace detail;
  return cpu_context<Ops::all, TargetList<emulated::Target<cpu_avx512>>>(executor, workspace, cpu_avx512);
}

Context emulated_avx512_vnni_bf16(const Executor& executor, const Workspace& workspace) {
  using namespace detail;
  return cpu_context<Ops::all, TargetList<emulated::Target<cpu_avx512_bf16>>>(executor, workspace, cpu_avx512_bf16);
}

Context emulated_amx(const Executor& executor, const Workspace& workspace) {
  using namespace detail;
  return cpu_context<Ops::all, TargetList<emulated::Target<cpu_amx>>>(executor, workspace, cpu_amx);
}

}  // namespace scant::test
