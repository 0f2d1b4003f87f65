// The names in adapter files: each key is a stem, which names a module, and a suffix, which gives the tensor's role.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "scant/core/names.hpp"
#include "scant/io/file.hpp"
#include "scant/io/names.hpp"

namespace scant {
namespace io {

// The part of a pipeline that a module belongs to.
enum class Component : int { model = 0, text_encoder = 1, text_encoder_2 = 2, text_encoder_3 = 3 };

// A module's dotted name, such as "model.layers.0.self_attn.q_proj".
struct Module {
  Module(std::string dotted, Component of = Component::model) : name(std::move(dotted)), component(of) {}
  Module(const char* dotted, Component of = Component::model) : Module(std::string(dotted), of) {}

  std::string name;
  Component component;
};

}  // namespace io

namespace detail {

template <>
struct Names<io::Component> {
  static constexpr const char* what = "component";
  static constexpr const char* names[] = {"model", "text_encoder", "text_encoder_2", "text_encoder_3"};
};

inline constexpr std::string_view peft_prefix = "base_model.model.";
inline constexpr const char* adapter_config_name = "adapter_config.json";

// Whether the folder has the file that PEFT reads its adapter_config.json for. `folder` is empty or ends in a slash.
inline bool has_peft_weights(const std::string& folder) {
  return path_exists(folder + "adapter_model.safetensors") || path_exists(folder + "adapter_model.bin");
}

struct StemForm {
  io::Component component;
  std::string_view prefix;

  // kohya's forms turn a name's dots into underscores, which cannot be undone.
  bool flat() const { return ends_with(prefix, "_"); }
};

// In the order in which they are tried.
inline constexpr StemForm stem_forms[] = {{io::Component::model, peft_prefix},
                                          {io::Component::model, "transformer."},
                                          {io::Component::model, "unet."},
                                          {io::Component::model, "diffusion_model."},
                                          {io::Component::model, ""},
                                          {io::Component::model, "lora_unet_"},
                                          {io::Component::model, "lora_transformer_"},
                                          {io::Component::model, "lycoris_"},
                                          {io::Component::model, "lora_prior_unet_"},
                                          {io::Component::model, "transformer.base_model.model."},
                                          {io::Component::model, "unet.base_model.model."},
                                          {io::Component::text_encoder, "text_encoder."},
                                          {io::Component::text_encoder, "lora_te_"},
                                          {io::Component::text_encoder, "lora_te1_"},
                                          {io::Component::text_encoder, "lora_prior_te_"},
                                          {io::Component::text_encoder_2, "text_encoder_2."},
                                          {io::Component::text_encoder_2, "lora_te2_"},
                                          {io::Component::text_encoder_3, "text_encoder_3."},
                                          {io::Component::text_encoder_3, "lora_te3_"}};

inline std::string stem_in(const StemForm& form, std::string name) {
  if (form.flat()) std::replace(name.begin(), name.end(), '.', '_');
  return std::string(form.prefix) + name;
}

// The form that a stem looks like. It could also be a bare name that happens to start that way.
inline StemForm form_of(std::string_view stem) {
  StemForm longest{io::Component::model, ""};
  for (const StemForm& form : stem_forms) {
    if (form.prefix.size() > longest.prefix.size() && starts_with(stem, form.prefix)) longest = form;
  }
  return longest;
}

// Whether PEFT wrote the key, whose alpha is then only in a config. A pipeline may have put its own prefix in front.
inline bool is_from_peft(std::string_view key) { return ends_with(form_of(key).prefix, peft_prefix); }

// What PEFT calls the output of a torch.nn.MultiheadAttention, after the attention's name.
inline constexpr std::string_view attention_output = ".base_layer.out_proj";

// The names that transformers gives its table of tokens.
inline bool names_a_token_table(std::string_view module) {
  return is_among(last_part(module),
                  {"embed_tokens", "embed_in", "wte", "tok_embeddings", "word_embeddings", "token_embedding"});
}

inline bool names_a_table(std::string_view module) {
  return names_a_token_table(module) || is_among(last_part(module), {"embed_positions", "wpe", "position_embeddings",
                                                                     "token_type_embeddings", "position_embedding"});
}

// Each of a product's two factors has four roles in a row: whole, a pair's up and down, and Tucker's core.
// clang-format off
enum class Role : int {
  down, up, alpha, up_bias, magnitude, diff, diff_bias, weight, bias, tokens,
  w1, w1_up, w1_down, w1_core, w2, w2_up, w2_down, w2_core
};
// clang-format on

// What a suffix says beyond its role.
enum class Flavor : int { none, embedding, dora_scale, modulation, lokr, loha };

template <>
struct Names<Role> {
  static constexpr const char* what = "role";
  static constexpr const char* names[] = {"down factor", "up factor", "alpha", "up bias",        "magnitude", "diff",
                                          "diff_b",      "weight",    "bias",  "trained tokens", "w1",        "w1_a",
                                          "w1_b",        "t1",        "w2",    "w2_a",           "w2_b",      "t2"};
};

struct AdapterKey {
  std::string_view stem;
  Role role;
  Flavor flavor;
};

// The key without the suffix, in which a * stands for an adapter's name.
inline std::optional<std::string_view> without_suffix(std::string_view key, std::string_view suffix) {
  const std::size_t star = suffix.find('*');
  const std::string_view tail = star == std::string_view::npos ? suffix : suffix.substr(star + 1);
  if (!ends_with(key, tail)) return std::nullopt;
  key.remove_suffix(tail.size());
  if (star == std::string_view::npos) return key;
  if (ends_with(key, ".")) return std::nullopt;
  return without_suffix(key.substr(0, key.rfind('.') + 1), suffix.substr(0, star));
}

// A .weight inside a tuner's own module belongs to another method, or to a raw state dict, and replaces nothing.
inline bool is_inside_tuner(std::string_view stem) {
  for (int level = 0; level < 2; ++level) {
    const std::size_t dot = stem.rfind('.');
    const std::string_view part = stem.substr(dot + 1);
    if (part == "lora" || starts_with(part, "lora_") || part == "modules_to_save" || part == "original_module") {
      return true;
    }
    stem = stem.substr(0, dot);
  }
  return false;
}

// PEFT also saves a wrapped module's inner tensors, as M.modules_to_save.weight and M.original_module.weight, if the
// vocabulary was resized or bias is "all". It runs M.weight alone, which is what this returns for them.
inline std::optional<std::string> outside_wrapper(std::string_view key) {
  if (!starts_with(key, peft_prefix)) return std::nullopt;
  for (const std::string_view inner : {".modules_to_save.", ".original_module."}) {
    const std::size_t at = key.find(inner);
    if (at != std::string_view::npos) return std::string(key).replace(at, inner.size(), ".");
  }
  return std::nullopt;
}

// What VeLoRA and MonteCLoRA save beside a plain pair, and the rows that trained tokens had before.
inline bool serves_only_training(std::string_view key) {
  return mentions(key, {".lora_velora_", ".lora_monteclora_sampler.", ".trainable_tokens_original"});
}

// PEFT's other tuners whose keys end in .weight. Where the config is missing, those would pass for replacements.
inline bool is_of_other_tuner(std::string_view key) {
  return mentions(key, {".oft_", ".psoft_", ".glora_", ".gralora_", ".ln_tuning_layers.", ".adamss_", ".lily_",
                        ".peanut_", ".poly_router.", ".shadow_", ".supertuning_"});
}

// For the message on a key that has no role.
inline const char* kind_of_key(std::string_view key) {
  static constexpr std::pair<const char*, const char*> kinds[] = {{".oft_", "OFT"},
                                                                  {".a1.", "GLoRA"},
                                                                  {".on_input", "IA3"},
                                                                  {".lora_mid.", "a Tucker decomposition"},
                                                                  {".lora_E", "AdaLoRA"}};
  for (const auto& [part, kind] : kinds) {
    if (mentions(key, {part})) return kind;
  }
  return "no kind of adapter that scant applies";
}

struct KeySuffix {
  std::string_view text;
  Role role;
  Flavor flavor = Flavor::none;
};

inline constexpr KeySuffix key_suffixes[] = {{".lora_A.weight", Role::down},
                                             {".lora_B.weight", Role::up},
                                             {".lora_A.*.weight", Role::down},
                                             {".lora_B.*.weight", Role::up},
                                             {".lora_down.weight", Role::down},
                                             {".lora_up.weight", Role::up},
                                             {".lora.down.weight", Role::down},
                                             {".lora.up.weight", Role::up},
                                             {".lora_linear_layer.down.weight", Role::down},
                                             {".lora_linear_layer.up.weight", Role::up},
                                             {".lora_embedding_A", Role::down, Flavor::embedding},
                                             {".lora_embedding_B", Role::up, Flavor::embedding},
                                             {".lora_embedding_A.*", Role::down, Flavor::embedding},
                                             {".lora_embedding_B.*", Role::up, Flavor::embedding},
                                             {".alpha", Role::alpha},
                                             {".lora_B.bias", Role::up_bias},
                                             {".lora_B.*.bias", Role::up_bias},
                                             {".lora_magnitude_vector", Role::magnitude},
                                             {".lora_magnitude_vector.*", Role::magnitude},
                                             {".lora_magnitude_vector.*.weight", Role::magnitude},
                                             {".dora_scale", Role::magnitude, Flavor::dora_scale},
                                             {".diff", Role::diff},
                                             {".diff_m", Role::diff, Flavor::modulation},
                                             {".diff_b", Role::diff_bias},
                                             {".weight", Role::weight},
                                             {".bias", Role::bias},
                                             {".base_layer.weight", Role::weight},
                                             {".base_layer.bias", Role::bias},
                                             {".token_adapter.base_layer.weight", Role::weight},
                                             {".token_adapter.base_layer.bias", Role::bias},
                                             {".trainable_tokens_delta", Role::tokens},
                                             {".trainable_tokens_delta.*", Role::tokens},
                                             {".token_adapter.trainable_tokens_delta", Role::tokens},
                                             {".token_adapter.trainable_tokens_delta.*", Role::tokens},
                                             {".lokr_w1", Role::w1, Flavor::lokr},
                                             {".lokr_w1_a", Role::w1_up, Flavor::lokr},
                                             {".lokr_w1_b", Role::w1_down, Flavor::lokr},
                                             {".lokr_w2", Role::w2, Flavor::lokr},
                                             {".lokr_w2_a", Role::w2_up, Flavor::lokr},
                                             {".lokr_w2_b", Role::w2_down, Flavor::lokr},
                                             {".lokr_t2", Role::w2_core, Flavor::lokr},
                                             {".hada_w1_a", Role::w1_up, Flavor::loha},
                                             {".hada_w1_b", Role::w1_down, Flavor::loha},
                                             {".hada_t1", Role::w1_core, Flavor::loha},
                                             {".hada_w2_a", Role::w2_up, Flavor::loha},
                                             {".hada_w2_b", Role::w2_down, Flavor::loha},
                                             {".hada_t2", Role::w2_core, Flavor::loha}};

// Nothing if the key has no role that scant applies.
inline std::optional<AdapterKey> split_adapter_key(std::string_view key) {
  std::optional<AdapterKey> longest;
  for (const auto& [suffix, role, flavor] : key_suffixes) {
    const std::optional<std::string_view> stem = without_suffix(key, suffix);
    if (!stem || (longest && longest->stem.size() <= stem->size())) continue;
    const bool replaces = role == Role::weight || role == Role::bias;
    if (replaces && (!starts_with(key, peft_prefix) || is_inside_tuner(*stem) || is_of_other_tuner(key))) continue;
    longest = AdapterKey{*stem, role, flavor};
  }
  return longest;
}

}  // namespace detail
}  // namespace scant
