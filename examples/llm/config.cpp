// Where a key may be absent, its default is that of transformers.
#include "config.hpp"

#include "files.hpp"
#include "rope.hpp"

namespace llm {
namespace {

using scant::Nonlinearity;

constexpr int64_t max_blocks = 4096;

Nonlinearity nonlinearity(const Keys& file, const char* key, bool is_gpt2) {
  if (is_gpt2)
    return file.one_of(key, {"gelu_new", "gelu_pytorch_tanh", "gelu"}) < 2 ? Nonlinearity::gelu_tanh
                                                                           : Nonlinearity::gelu;
  constexpr Nonlinearity functions[] = {Nonlinearity::silu, Nonlinearity::gelu, Nonlinearity::gelu_tanh};
  return functions[file.one_of(key, {"silu", "gelu", "gelu_pytorch_tanh"})];
}

void read_gpt2(const Keys& file, Config& config) {
  file.one_of("scale_attn_weights", {true});
  file.one_of("scale_attn_by_inverse_layer_idx", {false});
  config.vocabulary = file.whole("vocab_size", 50257);
  config.positions = file.whole("n_positions", 1024, 2);
  config.width = file.whole("n_embd", 768);
  config.inner = file.whole("n_inner", 4 * config.width);
  config.heads = config.kv_heads = file.whole("n_head", 12);
  if (config.width % config.heads != 0)
    throw file.refusal("n_head", "a divisor of n_embd, " + std::to_string(config.width));
  config.head_size = config.width / config.heads;
  config.blocks.resize(static_cast<std::size_t>(file.whole("n_layer", 12, 1, max_blocks)));
  config.activation.function = nonlinearity(file, "activation_function", true);
  config.attention_bias = config.mlp_bias = true;
  config.epsilon = static_cast<float>(file.positive("layer_norm_epsilon", 1e-5));
  if (config.ends.empty() && config.vocabulary > 50256) config.ends = {50256};
}

// Llama, and what the later families share with it.
void read_llama(const Keys& file, Config& config) {
  const bool is_llama = config.family == Family::llama;
  const bool is_oss = config.family == Family::gpt_oss;
  config.vocabulary = file.whole("vocab_size");
  config.positions = file.whole("max_position_embeddings", is_llama ? 2048 : (is_oss ? 131072 : 32768), 2);
  config.width = file.whole("hidden_size");
  config.inner = file.whole("intermediate_size");
  config.heads = file.whole("num_attention_heads");
  config.kv_heads = file.whole("num_key_value_heads", config.heads);
  if (config.heads % config.kv_heads != 0)
    throw file.refusal("num_key_value_heads", "a divisor of num_attention_heads");
  config.head_size = file.whole(
      "head_dim", config.family == Family::qwen3 ? 128 : (is_oss ? 64 : config.width / config.heads), 2, 4096);
  if (config.head_size % 2 != 0 || config.head_size == 0) throw file.refusal("head_dim", "even");
  config.blocks.resize(static_cast<std::size_t>(file.whole("num_hidden_layers", {}, 1, max_blocks)));
  config.rope = read_rope(file, config);
  config.activation = {nonlinearity(file, "hidden_act", false), scant::GateOrder::separate};
  config.attention_bias = file.flag("attention_bias", is_oss);
  config.mlp_bias = is_llama ? file.flag("mlp_bias", false) : is_oss;
  config.epsilon = static_cast<float>(file.positive("rms_norm_eps", is_oss ? 1e-5 : 1e-6));
}

void read_windows(const Keys& file, Config& config) {
  const bool is_oss = config.family == Family::gpt_oss;
  const bool slides = is_oss || (file.flag("use_sliding_window", false) &&
                                 (file.has("sliding_window") || !file.object.contains("sliding_window")));
  const int64_t window = slides ? file.whole("sliding_window", is_oss ? 128 : 4096) : 0;
  const auto first =
      static_cast<std::size_t>(config.family == Family::qwen3 ? file.whole("max_window_layers", 28, 0) : 0);
  const bool is_listed = config.family != Family::qwen3_moe && file.has("layer_types");
  const nlohmann::json types = is_listed ? file.object["layer_types"] : nlohmann::json();
  for (std::size_t i = 0; i < config.blocks.size(); ++i) {
    config.blocks[i].window = (is_oss ? i % 2 == 0 : i >= first) ? window : 0;
    if (!is_listed) continue;
    if (!types.is_array() || types.size() != config.blocks.size() ||
        (types[i] != "full_attention" && (types[i] != "sliding_attention" || !slides)))
      throw file.refusal("layer_types", "full_attention for each layer, or sliding_attention beside a sliding window");
    config.blocks[i].window = types[i] == "full_attention" ? 0 : window;
  }
}

void read_experts(const Keys& file, Config& config) {
  const bool is_oss = config.family == Family::gpt_oss;
  config.experts = file.whole(file.has("num_local_experts") ? "num_local_experts" : "num_experts");
  config.chosen_experts = file.whole("num_experts_per_tok", {}, 1, config.experts);
  config.expert_inner = is_oss ? config.inner : file.whole("moe_intermediate_size");
  config.normalizes_chosen = is_oss || file.flag("norm_topk_prob", false);
  const auto step = static_cast<std::size_t>(is_oss ? 1 : file.whole("decoder_sparse_step", 1));
  const std::vector<int32_t> dense = is_oss ? std::vector<int32_t>() : file.indices("mlp_only_layers");
  for (std::size_t i = 0; i < config.blocks.size(); ++i)
    config.blocks[i].has_experts =
        (i + 1) % step == 0 && std::count(dense.begin(), dense.end(), static_cast<int32_t>(i)) == 0;
  if (!is_oss) return;
  file.one_of("hidden_act", {"silu"});
  config.activation.alpha = static_cast<float>(file.positive("swiglu_alpha", 1.702));
  config.activation.limit = static_cast<float>(file.positive("swiglu_limit", 7));
  config.activation.up_offset = 1;
}

}  // namespace

Config read_config(const std::string& path) {
  const Keys file{path + ": ", read_json(path)};
  Config config;
  config.family = static_cast<Family>(file.one_of("model_type", {"gpt2", "llama", "qwen3", "qwen3_moe", "gpt_oss"}));
  config.tied = file.flag("tie_word_embeddings", config.family == Family::gpt2);
  config.ends = file.indices("eos_token_id");
  config.family == Family::gpt2 ? read_gpt2(file, config) : read_llama(file, config);
  if (config.family >= Family::qwen3) read_windows(file, config);
  if (config.family >= Family::qwen3_moe) read_experts(file, config);
  return config;
}

}  // namespace llm
