// Where an entry's scale comes from: the caller, then what the file says of itself, then the config beside it.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "scant/io/adapter/entry_keys.hpp"
#include "scant/io/adapter/state.hpp"

namespace scant::detail {

// Of the header's metadata, only lora_adapter_metadata and alpha count. kohya's ss_network_alpha and ss_network_args
// are a log of the training that no loader scales by: converters fold the alpha into the factors, and keep them.
class AdapterScaler {
 public:
  AdapterScaler(AdapterState& state, const io::AdapterOptions& options, PatternCompiler compile)
      : state_(state), options_(options), compile_(compile), budget_(state.budget()) {}

  Status read_sources() {
    const std::string& path = state_.shards.path();
    if (options_.config) return read_config(path + ": options.config", *options_.config, Source::caller);
    has_alpha_tensors_ = any_key([](const std::string& key) { return ends_with(key, ".alpha"); });
    if (const std::string_view text = metadata("lora_adapter_metadata"); !text.empty()) {
      SCANT_DETAIL_TRY(read_config(path + ": lora_adapter_metadata", text, Source::header));
      if (!state_.configs.empty()) return {};
    }
    if (!owns_config_beside()) return {};
    const std::string config = folder_of(path) + adapter_config_name;
    const Result<std::string> text = read_json_text(config);
    return text.ok() ? read_config(config, *text, Source::beside) : text.status();
  }

  // For an entry with a pair or a product.
  Status set_scale(std::string_view stem, const EntryKeys& keys, StoredEntry& entry) {
    const auto* config = config_of(stem);
    if (config != nullptr) SCANT_DETAIL_TRY(check_type(stem, config->second, entry.parts));
    const std::optional<int64_t> known_rank = rank_of(entry.parts);
    // LyCORIS does not scale a LoKr of two whole matrices, and ai-toolkit leaves any alpha there. PEFT does scale it.
    if (!known_rank && config != nullptr) return configure(stem, config->first, config->second, entry);
    if (!known_rank && !is_from_peft(stem)) return {};
    if (!known_rank) {
      return state_.problem(stem, StatusCode::invalid_file, "its r and alpha are missing: PEFT keeps them in the ",
                            adapter_config_name, " beside its file. Open that folder, or set options.config");
    }
    const Result<std::optional<double>> stated = own_alpha(keys, config != nullptr);
    if (!stated.ok()) return stated.status();
    const std::optional<double> alpha = *stated;
    const auto rank = static_cast<double>(*known_rank);
    const auto over_rank = [&](double value) { return rank == 0 ? 1.0F : static_cast<float>(value / rank); };
    // kohya takes an alpha of 0 for the rank.
    const float own = alpha.value_or(0) == 0 ? 1.0F : over_rank(*alpha);
    if (config == nullptr || (alpha && source_ == Source::beside && !config->second.rslora)) {
      entry.parts.scale = options_.alpha ? over_rank(*options_.alpha) : own;
      return alpha || options_.alpha ? Status() : check_needs_no_alpha(stem);
    }
    SCANT_DETAIL_TRY(configure(stem, config->first, config->second, entry));
    // An alpha tensor may be rounded to bf16.
    if (!alpha || std::abs(entry.parts.scale - own) <= std::abs(own) / 128) return {};
    return state_.problem(stem, StatusCode::invalid_file, "its own alpha ", *alpha, " gives the scale ", own,
                          ", which contradicts the ", entry.parts.scale, " of ", config_name_, way_out);
  }

  // The config of an entry, or null, and the name that this config has for its module.
  std::pair<const AdapterConfig*, std::string> config_and_name(std::string_view stem) const {
    const auto* config = config_of(stem);
    if (config == nullptr) return {};
    return {&config->second, std::string(stem.substr(form_under(stem, config->first).prefix.size()))};
  }

  PatternBudget& budget() { return budget_; }

 private:
  enum class Source { none, caller, header, beside };

  static constexpr std::size_t max_configs = 8;  // each may compile its own patterns
  static constexpr const char* way_out = "; state the right one in options.alpha or options.config";

  template <class Test>
  bool any_key(const Test& test) const {
    return std::any_of(state_.shards.names().begin(), state_.shards.names().end(), test);
  }

  // A value of the header's metadata. Empty if it is absent, "null" or "None".
  std::string_view metadata(const char* key) const {
    const std::map<std::string, std::string>& all = state_.shards.files()[0].metadata();
    const auto found = all.find(key);
    return found == all.end() || found->second == "null" || found->second == "None" ? std::string_view()
                                                                                    : found->second;
  }

  Result<std::optional<double>> own_alpha(const EntryKeys& keys, bool configured) const {
    if (source_ == Source::caller || options_.alpha) return std::optional<double>();
    if (keys.key(Role::alpha) != nullptr) {
      const Result<double> stored = keys.read_alpha();
      if (!stored.ok()) return stored.status();
      return std::optional(*stored);
    }
    // As in diffusers, the header's alpha counts only where the file has no other.
    const std::string_view text = metadata("alpha");
    if (text.empty() || has_alpha_tensors_ || (configured && source_ == Source::header)) return std::optional<double>();
    Json holder;
    if (text.size() < 100 &&
        parse_json_object("", "", R"({"":)" + std::string(text) + "}", RepeatedKeys::refuse, holder).ok()) {
      if (const std::optional<double> alpha = alpha_in(json_at(holder, ""))) return alpha;
    }
    return bad_file(state_.shards.path(), "the header's alpha is ", in_quotes(text), ", but must be a finite number",
                    way_out);
  }

  // A folder may hold several adapters. PEFT's config is for adapter_model.*, or for what that was renamed to.
  bool owns_config_beside() const {
    const std::string folder = folder_of(state_.shards.path());
    const bool named = starts_with(state_.shards.path(), folder + "adapter_model.");
    if (!path_exists(folder + adapter_config_name) || (!named && has_peft_weights(folder))) return false;
    if (any_key(is_from_peft)) return true;
    const auto is_pefts_factor = [](const std::string& key) {
      return mentions(key, {".lora_A.", ".lora_embedding_A"});
    };
    return !has_alpha_tensors_ && metadata("alpha").empty() && (named || any_key(is_pefts_factor));
  }

  Status read_config(const std::string& name, std::string_view text, Source source) {
    AdapterConfigReader reader(name, compile_, budget_);
    SCANT_DETAIL_TRY(reader.parse(text));
    const std::set<std::string> prefixes = source == Source::header ? reader.prefixes() : std::set<std::string>{""};
    if (prefixes.size() > max_configs) {
      return bad_file(name, "its fields have ", prefixes.size(), " prefixes, but the limit is ", max_configs);
    }
    for (const std::string& prefix : prefixes) {
      Result<AdapterConfig> config = reader.read(prefix);
      if (!config.ok()) return config.status();
      if (options_.alpha) {
        config->alpha = *options_.alpha;
        config->alphas = {};
      }
      const bool used = any_key([&](const std::string& key) { return starts_with(key, prefix); });
      if (!used && config->may_scale() && !starts_with(prefix, "text_encoder")) unused_prefix_ = prefix;
      by_prefix_ = by_prefix_ || !prefix.empty();
      state_.configs.emplace(prefix, *std::move(config));
    }
    config_name_ = name;
    source_ = source;
    return {};
  }

  // The config with the longest prefix of the stem, or null. If any config has a prefix, the one without applies only
  // to bare stems.
  const AdapterState::Configs::value_type* config_of(std::string_view stem) const {
    const AdapterState::Configs::value_type* found = nullptr;
    for (const auto& each : state_.configs) {
      if (each.first.empty() ? !by_prefix_ || form_of(stem).prefix.empty() : starts_with(stem, each.first))
        found = &each;
    }
    return found;
  }

  // `prefix` is that of the stem's config.
  StemForm form_under(std::string_view stem, std::string_view prefix) const {
    return by_prefix_ && !is_from_peft(stem) ? StemForm{io::Component::model, prefix} : form_of(stem);
  }

  Status check_type(std::string_view stem, const AdapterConfig& config, const io::AdapterParts& parts) const {
    const char* type = parts.product == nullptr ? "LORA" : (parts.product->kronecker ? "LOKR" : "LOHA");
    if (config.type == type) return {};
    return state_.problem(stem, StatusCode::unsupported, "its tensors are of ", type,
                          ", which is unsupported under the ", "peft_type ", config.type, " of ", config_name_,
                          "; use the config that was saved with the file");
  }

  // The other tools write a pair with no alpha only where its scale is 1.
  Status check_needs_no_alpha(std::string_view stem) const {
    if (is_from_peft(stem)) {
      return state_.problem(stem, StatusCode::invalid_file, "its alpha is missing: PEFT keeps it in the ",
                            adapter_config_name,
                            " beside adapter_model.safetensors. Open that folder, without resolving a cache's link, "
                            "or state it in options.alpha or options.config");
    }
    if (unused_prefix_.empty() || form_of(stem).component != io::Component::model) return {};
    return state_.problem(stem, StatusCode::invalid_file,
                          "it has no alpha, and lora_adapter_metadata has one for the prefix ",
                          in_quotes(unused_prefix_), ", which no key has, as after a conversion", way_out);
  }

  Status check_flag(std::string_view stem, const char* flag, std::optional<bool> on, const char* suffix,
                    const View& part) const {
    if (!on || *on == part.present()) return {};
    return state_.problem(stem, StatusCode::invalid_file, "the config has ", flag, *on ? " true" : " false", ", but ",
                          suffix, *on ? " is missing" : " is there", "; use the config that was saved with the file");
  }

  Status configure(std::string_view stem, std::string_view prefix, const AdapterConfig& config, StoredEntry& entry) {
    SCANT_DETAIL_TRY(check_flag(stem, "use_dora", config.dora, "lora_magnitude_vector", entry.parts.magnitude));
    SCANT_DETAIL_TRY(check_flag(stem, "lora_bias", config.bias, "lora_B.bias", entry.parts.up_bias));
    const StemForm form = form_under(stem, prefix);
    const bool certain = by_prefix_ || form.prefix.empty() || is_from_peft(stem);
    if (config.has_patterns() && !certain) entry.pending = &config;
    if (entry.pending != nullptr && form.flat()) return {};
    const auto scale_as = [&](std::string_view name) {
      return state_.scale(stem, rank_of(entry.parts), config, std::string(name), budget_);
    };
    const Result<float> scale = scale_as(stem.substr(form.prefix.size()));
    if (scale.ok()) entry.parts.scale = *scale;
    return !scale.ok() && entry.pending != nullptr && scale_as(stem).ok() ? Status() : scale.status();
  }

  AdapterState& state_;
  const io::AdapterOptions& options_;
  PatternCompiler compile_;
  PatternBudget budget_;
  Source source_ = Source::none;  // of state_.configs
  std::string config_name_;
  bool by_prefix_ = false;     // some fields have a prefix
  std::string unused_prefix_;  // of a config that would change a scale, if any key had it
  bool has_alpha_tensors_ = false;
};

}  // namespace scant::detail
