// What a model's config and the names of its tensors say about its experts.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "scant/io/config.hpp"
#include "scant/io/names.hpp"

namespace scant::detail {

// A model that stores more experts in one layer is refused.
inline constexpr int64_t max_experts = 65536;

// The names of an expert's projections. Without a `gate`, `up` may hold it too.
struct ExpertNames {
  const char* gate;
  const char* up;
  const char* down;
};

// Those that have a gate of its own come first, since others differ from them only by its absence.
inline constexpr ExpertNames expert_names[] = {{"gate_proj", "up_proj", "down_proj"},
                                               {"w1", "w3", "w2"},
                                               {"w1", "v1", "w2"},
                                               {"fc1", "fc3", "fc2"},
                                               {"wi_0", "wi_1", "wo"},
                                               {"linear", "linear_v", "linear_1"},
                                               {nullptr, "gate_up_proj", "down_proj"},
                                               {nullptr, "up_proj", "down_proj"},
                                               {nullptr, "gate_and_up_projs", "down_projs"},
                                               {nullptr, "w13_weight", "w2_weight"},
                                               {nullptr, "mlp1_weight", "mlp2_weight"},
                                               {nullptr, "input_linear", "output_linear"},
                                               {nullptr, "linear_fc1", "linear_fc2"},
                                               {nullptr, "fc1", "fc2"},
                                               {nullptr, "wi", "wo"}};

enum class ExpertRole { unknown, first, down };

inline ExpertRole expert_role(std::string_view name) {
  for (const ExpertNames& each : expert_names) {
    if (name == each.down) return ExpertRole::down;
    if (name == each.up || (each.gate != nullptr && name == each.gate)) return ExpertRole::first;
  }
  return ExpertRole::unknown;
}

// The model types of transformers 5.27 that have stacks, by how their checkpoints store them, without "_text".
inline bool stores_input_first(std::string_view type) {
  return starts_with(type, "gpt_oss") ||
         is_among(type, {"aria", "ergo", "llama4", "openai_privacy_filter", "qwen3_vl_moe"});
}

inline bool stores_output_first(std::string_view type) {
  constexpr std::string_view types =
      " afmoe axk1 axk2 bailing_hybrid beam cohere2_moe deepseek_ocr2 deepseek_v2 deepseek_v3 deepseek_v32 deepseek_v4"
      " diffusion_gemma dots1 dots3_note ernie4_5_moe ernie4_5_vl_moe exaone_moe flex_olmo flint gemma4 glm4_moe"
      " glm4_moe_lite glm4v_moe glm5_next glm_moe_dsa granitemoe granitemoe_swa granitemoehybrid granitemoeshared"
      " hunyuan_v1_moe hy_v3 hy_v4 hy_v4_vl inkling inkling2 inkling2_loop inkling_mm_model jamba jetmoe kimi_linear"
      " kolibri1 kolibri1_1 laguna lara_mini lfm2_moe longcat_flash mellum mimo_v2_flash minicpm5_moe minimax "
      "minimax_m2"
      " minimax_m3_vl mistral4 mistral_large4 mixtral muse_spark nemotron_h olmoe phimoe qwen2_moe qwen3_5_moe "
      "qwen3_moe"
      " qwen3_next qwen3_omni_moe qwen3_omni_moe_talker qwen3_omni_moe_thinker qwen4_exp qwen4_moe solar_open step3p5"
      " step3p7 unlimited_ocr zaya ";
  return types.find(" " + std::string(type) + " ") != std::string_view::npos;
}

// A config may hold those of several towers, and no name says which one a tensor belongs to. So all of them count.
struct Architecture {
  std::optional<bool> input_first;  // absent unless the model's type is known
  bool gpt_oss = false;
  bool inkling = false;
  bool dbrx = false;
  std::set<int64_t> widths;  // of what experts take and give
  std::set<int64_t> expert_counts;

  void read_from(const Json& config, int depth = 0) {
    std::string type = lowered(json_text(json_at(config, "model_type")));
    if (ends_with(type, "_text")) type.resize(type.rfind('_'));
    if (stores_input_first(type)) input_first = true;
    if (stores_output_first(type) && !input_first) input_first = false;
    gpt_oss = gpt_oss || starts_with(type, "gpt_oss");
    inkling = inkling || starts_with(type, "inkling");
    dbrx = dbrx || type == "dbrx";
    for (const auto& [key, value] : json_members(config)) {
      const int64_t size = value.is_number() ? config_size(value).value_or(0) : 0;
      if (size > 0 && is_among(key, {"hidden_size", "d_model", "moe_latent_size", "routed_expert_hidden_size"})) {
        widths.insert(size);
      }
      if (size > 0 && is_among(key, {"num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts"})) {
        expert_counts.insert(size);
      }
      if (depth < 2 && ends_with(key, "_config")) read_from(value, depth + 1);
    }
  }
};

}  // namespace scant::detail
