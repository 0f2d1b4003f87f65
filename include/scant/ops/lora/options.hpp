// The options of the ops that apply and fuse adapters.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "scant/ops/matmul/options.hpp"
#include "scant/ops/matmul/plan.hpp"

namespace scant {

struct LoraOptions {
  // Multiplies every adapter's scale. Any finite number.
  float strength = 1;
  // For the base layer's product: its bias, and the rest.
  MatmulOptions base{};
  // Optional: the base product's plan, made for x and y as matrices.
  const MatmulPlan* base_plan = nullptr;
  // A back end's name, to force it. It holds for the base product too, unless base.backend is set.
  std::string_view backend{};
  // For slots with in_gains: contiguous memory of x's shape and dtype, where the call puts x times the gains.
  MutView scaled_x{};
};

struct LoraFuseOptions {
  // Multiplies the slot's scale. Any finite number.
  float strength = 1;
  // fused_bias [out] = bias + strength * scale * C. It is needed if there is a bias or a C, and may be bias itself.
  View bias{};
  MutView fused_bias{};
  // For a quantized weight: keep its scales and zero points, and clip what outgrows them. Otherwise a block
  // gets new ones where they lower its error.
  bool keep_scales = false;
  // For a quantized weight: round stochastically, with this seed, and not to nearest.
  std::optional<uint64_t> stochastic_seed{};
  // For new 1x32 scales.
  ScaleRounding scale_rounding = ScaleRounding::rceil;
  std::string_view backend{};
};

}  // namespace scant
