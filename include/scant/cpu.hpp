// The CPU back end. Only the source file that calls cpu::context() compiles its kernels.
#pragma once

// All headers that the kernels need come in here, ahead of any target region: one that was first included inside a
// region would give the whole program functions with AVX code.
#include <atomic>
#include <cfloat>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <optional>
#include <type_traits>
#include <utility>

#include "scant/cpu/copies.hpp"
#include "scant/cpu/formats/streams.hpp"
#include "scant/cpu/gemm/backend.hpp"
#include "scant/cpu/gemm/gptq/spans.hpp"
#include "scant/cpu/gemm/plain_rows.hpp"
#include "scant/cpu/isa.hpp"
#include "scant/cpu/ops/attention/driver.hpp"
#include "scant/cpu/ops/lora/tasks.hpp"
#include "scant/cpu/ops/quant/swizzle.hpp"
#include "scant/cpu/simd/amx.hpp"
#include "scant/format/gptq_blocks.hpp"
#include "scant/format/gptq_order.hpp"
#include "scant/format/gptq_scales.hpp"
#include "scant/format/scales.hpp"
#include "scant/ops/gptq/awq.hpp"
#include "scant/reference/attention.hpp"
#include "scant/reference/gptq.hpp"
#include "scant/reference/lora.hpp"
#include "scant/reference/matmul.hpp"
#include "scant/reference/quant.hpp"
#include "scant/reference/requantize/passes.hpp"

#ifdef SCANT_DETAIL_X86
#include <immintrin.h>
#endif
#ifdef SCANT_DETAIL_NEON
#include <arm_neon.h>
#endif

namespace scant::cpu {

// Formats of weights, as a set. A context compiles matmul kernels only for those that it is asked for.
enum class Formats : uint32_t {
  dense = detail::features_of({detail::Family::dense}),  // f32, f16 and bf16
  fp8 = detail::features_of({detail::Family::fp8}),
  fp4 = detail::features_of({detail::Family::fp4}),
  int8 = detail::features_of({detail::Family::integer}),
  gptq = detail::features_of({detail::Family::gptq}),
  all = dense | fp8 | fp4 | int8 | gptq,
};

constexpr Formats operator|(Formats a, Formats b) {
  return static_cast<Formats>(static_cast<uint32_t>(a) | static_cast<uint32_t>(b));
}

}  // namespace scant::cpu

namespace scant::detail {

constexpr bool contains(cpu::Formats set, Family family) {
  return (static_cast<uint32_t>(set) & features_of({family})) != 0;
}

inline namespace SCANT_DETAIL_BUILD {

#include "scant/cpu/targets.inl"

// Those of a list's targets that belong to one of the ISAs, and the scalar one. No ISA stands for all of them.
template <cpu::Isa... Isas>
constexpr TargetList<> targets_of(TargetList<> /*list*/) {
  return {};
}

template <cpu::Isa... Isas, class First, class... Rest>
constexpr auto targets_of(TargetList<First, Rest...> /*list*/) {
  constexpr auto rest = targets_of<Isas...>(TargetList<Rest...>{});
  if constexpr (sizeof...(Isas) == 0 || First::features == cpu_any ||
                ((best_isa_with(First::features) == Isas) || ...)) {
    return typename decltype(rest)::template After<First>{};
  } else {
    return rest;
  }
}

template <class... Targets>
CpuFeatures first_target(TargetList<Targets...> /*list*/, CpuFeatures has) {
  for (const CpuFeatures needs : {Targets::features...}) {
    if (has_features(has, needs)) return needs;
  }
  return cpu_any;
}

// One family's kernels, from the first target whose features the CPU has.
template <class Kernels, cpu::Formats Weights = cpu::Formats::all, class... Targets>
const Kernels* target_kernels(TargetList<Targets...> /*list*/, CpuFeatures has) {
  const Kernels* found = nullptr;
  ((found = found == nullptr && has_features(has, Targets::features) ? Targets::template kernels<Kernels, Weights>()
                                                                     : found),
   ...);
  return found;
}

template <class Kernels>
const Kernels* reference_kernels() {
  if constexpr (std::is_same_v<Kernels, QuantKernels>) return &reference::quant_kernels;
  if constexpr (std::is_same_v<Kernels, MatmulKernels>) return &reference::matmul_kernels;
  if constexpr (std::is_same_v<Kernels, GptqKernels>) return &reference::gptq_kernels;
  if constexpr (std::is_same_v<Kernels, LoraKernels>) return reference::lora_kernels<>();
  if constexpr (std::is_same_v<Kernels, AttentionKernels>) return reference::attention_kernels<>();
}

// A family that is not asked for is never compiled. The reference ranks below "cpu", which takes every problem, so it
// runs only when it is asked for by name. Nor does it stand in for a format that was left out.
template <Ops Families, class Targets = CpuTargets, cpu::Formats Weights = cpu::Formats::all>
Context cpu_context(const Executor& executor, const Workspace& workspace, CpuFeatures features) {
  ContextState state({}, executor, workspace);
  const char* isa = Names<cpu::Isa>::names[static_cast<int>(best_isa_with(first_target(Targets{}, features)))];
  const auto add = [&](Ops family, uint32_t formats, uint32_t options, auto kernels) {
    using Kernels = decltype(kernels);
    state.add({"cpu", isa, family, 1, DeviceKind::cpu, formats | options,
               target_kernels<Kernels, Weights>(Targets{}, features)});
    if (family == Ops::matmul) formats &= static_cast<uint32_t>(Weights);
    state.add({"reference", "reference", family, 0, DeviceKind::cpu, formats | options, reference_kernels<Kernels>()});
  };
  constexpr auto formats = static_cast<uint32_t>(cpu::Formats::all);
  constexpr uint32_t options = feature_bias | feature_quantize_activations | feature_full_precision;
  if constexpr (contains(Families, Ops::quant)) add(Ops::quant, formats, 0, QuantKernels{});
  if constexpr (contains(Families, Ops::matmul)) add(Ops::matmul, formats, options, MatmulKernels{});
  if constexpr (contains(Families, Ops::gptq)) add(Ops::gptq, 0, 0, GptqKernels{});
  if constexpr (contains(Families, Ops::lora)) add(Ops::lora, formats, 0, LoraKernels{});
  if constexpr (contains(Families, Ops::attention)) add(Ops::attention, 0, 0, AttentionKernels{});
  return detail::Access::make<Context>(std::move(state));
}

}  // namespace SCANT_DETAIL_BUILD
}  // namespace scant::detail

namespace scant::cpu {

struct Options {
  // Use nothing above this. By default it is best_isa(). Another architecture's ISA leaves the scalar
  // one.
  std::optional<Isa> max_isa{};
};

inline namespace SCANT_DETAIL_BUILD {

// By default it runs on the calling thread, and owns a workspace that grows as needed. It compiles only the
// Families of ops, matmul only for these Weights, and only the scalar kernels and those of the Isas, if any are named.
template <Ops Families = Ops::all, Formats Weights = Formats::all, Isa... Isas>
Context context(const Executor& executor = {}, const Workspace& workspace = {}, const Options& options = {}) {
  using namespace detail;
  constexpr CpuFeatures by_default = ((Isas == Isa::amx) || ...) ? ~cpu_any : all_but_amx;
  CpuFeatures features = cpu_features() & (options.max_isa ? features_of(*options.max_isa).allowed : by_default);
  if (has_features(features, cpu_amx) && !is_granted_amx()) features &= all_but_amx;
  // Intel's BF16 dot product is reported to do fewer products a cycle than its f32 FMA; AMD's does twice as many.
  if (!cpu_has(cpu_amd)) features &= ~cpu_avx512_bf16 | cpu_avx512_vnni | cpu_bf16_dot;
  return cpu_context<Families, decltype(targets_of<Isas...>(CpuTargets{})), Weights>(executor, workspace, features);
}

}  // namespace SCANT_DETAIL_BUILD
}  // namespace scant::cpu
