// The kernels, compiled once for each ISA, and the list of targets among which a context chooses.

namespace scalar {
inline constexpr int64_t lanes = 4;
inline constexpr int registers = 16;
#include "scant/cpu/simd/types.inl"

#include "scant/cpu/simd/portable.inl"

#include "scant/cpu/kernels.inl"
}  // namespace scalar

#ifdef SCANT_DETAIL_X86
SCANT_DETAIL_BEGIN_TARGET("avx2,fma,f16c")
namespace avx2 {
inline constexpr int64_t lanes = 8;
inline constexpr int registers = 16;
#include "scant/cpu/simd/types.inl"

#include "scant/cpu/simd/avx2.inl"

#include "scant/cpu/kernels.inl"
}  // namespace avx2
SCANT_DETAIL_END_TARGET

SCANT_DETAIL_BEGIN_TARGET("avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl")
namespace avx512 {
inline constexpr int64_t lanes = 16;
inline constexpr int registers = 32;
#include "scant/cpu/simd/types.inl"

#include "scant/cpu/simd/avx512.inl"

#include "scant/cpu/kernels.inl"
}  // namespace avx512
SCANT_DETAIL_END_TARGET
#endif

#ifdef SCANT_DETAIL_NEON
namespace neon {
inline constexpr int64_t lanes = 4;
inline constexpr int registers = 32;
#include "scant/cpu/simd/types.inl"

#include "scant/cpu/simd/neon.inl"

#include "scant/cpu/kernels.inl"
}  // namespace neon
#endif

template <class... Targets>
struct TargetList {
  template <class First>
  using After = TargetList<First, Targets...>;
};

// A context takes the first whose features the CPU has.
using CpuTargets = TargetList<
#ifdef SCANT_DETAIL_X86
    avx512::Target<cpu_amx>, avx512::Target<cpu_avx512_bf16>, avx512::Target<cpu_avx512_vnni>,
    avx512::Target<cpu_avx512>, avx2::Target<cpu_avx_vnni>, avx2::Target<cpu_avx2>,
#elif defined(SCANT_DETAIL_NEON)
    neon::Target<cpu_neon_bf16>, neon::Target<cpu_neon_i8mm>, neon::Target<cpu_neon_dot>, neon::Target<cpu_neon>,
#endif
    scalar::Target<cpu_any>>;
