// The CPU back end. Only the source file that calls cpu::context() compiles its kernels.
#pragma once

#include <optional>
#include <utility>

#include "scant/cpu/isa.hpp"
#include "scant/cpu/targets.hpp"
#include "scant/reference/gptq.hpp"
#include "scant/reference/matmul.hpp"
#include "scant/reference/quant.hpp"

namespace scant::detail {
inline namespace SCANT_DETAIL_BUILD {

// One ISA's tables. A family that was not asked for is null, and so is never compiled.
struct CpuKernels {
  const char* isa = "";
  const QuantKernels* quant = nullptr;
  const MatmulKernels* matmul = nullptr;
  const GptqKernels* gptq = nullptr;
  const GptqKernels* reference_gptq = nullptr;  // here, so that it too is compiled only when asked for
};

template <Ops Families>
CpuKernels cpu_kernels([[maybe_unused]] const CpuFeatures& cpu) {
  CpuKernels found{cpu.avx512 ? "avx512" : (cpu.avx2 ? "avx2" : "scalar")};
  if constexpr (contains(Families, Ops::quant)) {
    found.quant = &scalar::quant_kernels<>;
#ifdef SCANT_DETAIL_X86
    if (cpu.avx2) found.quant = &avx2::quant_kernels<>;
    if (cpu.avx512) found.quant = &avx512::quant_kernels<>;
#endif
  }
  if constexpr (contains(Families, Ops::matmul)) {
    found.matmul = &scalar::Matmul<false, false, false>::kernels;
#ifdef SCANT_DETAIL_X86
    if (cpu.avx2) found.matmul = &avx2::Matmul<true, false, false>::kernels;
    if (cpu.avx512) found.matmul = &avx512::Matmul<true, false, false>::kernels;
    if (cpu.avx512_vnni) found.matmul = &avx512::Matmul<true, true, false>::kernels;
    if (cpu.avx512_bf16) found.matmul = &avx512::Matmul<true, true, true>::kernels;
#endif
  }
  if constexpr (contains(Families, Ops::gptq)) {
    found.reference_gptq = &reference::gptq_kernels;
    found.gptq = &scalar::packing_kernels<>;
#ifdef SCANT_DETAIL_X86
    if (cpu.avx2) found.gptq = &avx2::packing_kernels<>;
    if (cpu.avx512) found.gptq = &avx512::packing_kernels<>;
#endif
  }
  return found;
}

// The reference ranks below `cpu`, which takes every problem, so it runs only when it is asked for by name.
inline Context cpu_context(const Executor& executor, const Workspace& workspace, const CpuKernels& kernels) {
  ContextState state({}, executor, workspace);
  if (kernels.quant != nullptr) {
    state.add({"cpu", kernels.isa, Ops::quant, 1, DeviceKind::cpu, feature_gptq, kernels.quant});
    state.add({"reference", "reference", Ops::quant, 0, DeviceKind::cpu, feature_gptq, &reference::quant_kernels});
  }
  if (kernels.matmul != nullptr) {
    constexpr uint32_t features = feature_bias | feature_quantize_activations | feature_full_precision | feature_gptq;
    state.add({"cpu", kernels.isa, Ops::matmul, 1, DeviceKind::cpu, features, kernels.matmul});
    state.add({"reference", "reference", Ops::matmul, 0, DeviceKind::cpu, features, &reference::matmul_kernels});
  }
  if (kernels.gptq != nullptr) {
    state.add({"cpu", kernels.isa, Ops::gptq, 1, DeviceKind::cpu, 0, kernels.gptq});
    state.add({"reference", "reference", Ops::gptq, 0, DeviceKind::cpu, 0, kernels.reference_gptq});
  }
  return Context(std::move(state));
}

}  // namespace SCANT_DETAIL_BUILD
}  // namespace scant::detail

namespace scant::cpu {

struct Options {
  // Use nothing above this. By default, the best that the machine has.
  std::optional<Isa> max_isa{};
};

inline namespace SCANT_DETAIL_BUILD {

// By default it runs on the calling thread, and owns a workspace that grows as needed.
template <Ops Families = Ops::all>
Context context(const Executor& executor = {}, const Workspace& workspace = {}, const Options& options = {}) {
  const Isa limit = options.max_isa.value_or(best_isa());
  detail::CpuFeatures features;
  if (limit == Isa::avx512) features = detail::cpu_features();
  // Intel's BF16 dot product is reported to do fewer products a cycle than its f32 FMA; AMD's does twice as many.
  features.avx512_bf16 = features.avx512_bf16 && features.amd;
  if (limit == Isa::avx2) features.avx2 = supports(Isa::avx2);
  return detail::cpu_context(executor, workspace, detail::cpu_kernels<Families>(features));
}

}  // namespace SCANT_DETAIL_BUILD
}  // namespace scant::cpu
