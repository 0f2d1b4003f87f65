// The LoRA kernels of one ISA. Each file builds on those before it.

namespace lora {
// clang-format off
#include "scant/cpu/ops/lora/squares.inl"
#include "scant/cpu/ops/lora/expand.inl"
#include "scant/cpu/ops/lora/apply.inl"
#include "scant/cpu/ops/lora/gains.inl"
#include "scant/cpu/ops/lora/fuse.inl"
#include "scant/cpu/ops/lora/requantize.inl"
// clang-format on

template <CpuFeatures Features>
const LoraKernels* kernels() {
  static constexpr RequantizeKernels requantize{UpdatedLines::bytes, measure_patch, compare_patch, round_patch};
  using Requantize = RequantizeOps<requantize, true>;
  static constexpr LoraKernels all{lora_apply_bytes,    apply<shrink>, lora_fuse_bytes,   fuse<Features>,
                                   apply<look_up_rows>, apply_gains<>, Requantize::bytes, Requantize::run};
  return &all;
}
}  // namespace lora
