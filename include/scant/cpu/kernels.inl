// Every kernel, written once. Each ISA includes this in its own namespace, after its `lanes`, its number of
// `registers` and its instructions. Each file builds on those before it.

// clang-format off
#include "scant/cpu/simd/shuffles.inl"
#include "scant/cpu/simd/exp.inl"
#include "scant/cpu/formats/families.inl"
#include "scant/cpu/ops/quant/quantize.inl"
#include "scant/cpu/ops/quant/cast.inl"
#include "scant/cpu/gemm/registry.inl"
#include "scant/cpu/ops/gptq/kernels.inl"
#include "scant/cpu/ops/lora/kernels.inl"
#include "scant/cpu/ops/attention/kernels.inl"
// clang-format on

// This ISA on a CPU that has these features.
template <CpuFeatures Features>
struct Target {
  static constexpr CpuFeatures features = Features;

  template <class Kernels, cpu::Formats Weights>
  static const Kernels* kernels() {
    if constexpr (std::is_same_v<Kernels, QuantKernels>) return &quant_kernels<>;
    if constexpr (std::is_same_v<Kernels, MatmulKernels>)
      return &CpuMatmul<MatmulTable<Features>::template steps<Weights>>::kernels;
    if constexpr (std::is_same_v<Kernels, GptqKernels>) return &packer::kernels<>;
    if constexpr (std::is_same_v<Kernels, LoraKernels>) return lora::kernels<Features>();
    if constexpr (std::is_same_v<Kernels, AttentionKernels>) return &HostAttention<sla::steps_for<Features>>::kernels;
  }
};
