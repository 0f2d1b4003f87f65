// Reads a whole adapter: finds its file, and makes an entry of each stem.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "scant/io/adapter/parameters.hpp"
#include "scant/io/adapter/scale.hpp"

namespace scant::detail {

// For a message: "a", "b", "c" and 5 more.
inline std::string first_few(const std::vector<std::string>& names) {
  const std::size_t shown = std::min<std::size_t>(names.size(), 3);
  std::string text;
  for (std::size_t i = 0; i < shown; ++i) text += (i == 0 ? "" : ", ") + in_quotes(names[i]);
  return shown == names.size() ? text : text + " and " + std::to_string(names.size() - shown) + " more";
}

class AdapterReader {
 public:
  AdapterReader(const io::AdapterOptions& options, PatternCompiler compile) : options_(options), compile_(compile) {}

  Result<std::shared_ptr<const AdapterState>> open(const std::string& path) {
    SCANT_DETAIL_TRY(check_path("open", path));
    if (options_.alpha && !fits_f32(*options_.alpha))
      return refuse("open", "options.alpha is ", *options_.alpha, ", but must be finite");
    Result<Shards> shards = Shards::open(weights_of(path));
    if (!shards.ok()) return shards.status();
    state_->shards = *std::move(shards);
    const auto tensors = static_cast<int64_t>(state_->shards.names().size());
    SCANT_DETAIL_TRY(check_memory(state_->shards.path(), "its entries", tensors * entry_bytes));
    AdapterScaler scaler(*state_, options_, compile_);
    SCANT_DETAIL_TRY(scaler.read_sources());
    SCANT_DETAIL_TRY(gather());
    for (const auto& [stem, keys] : found_) SCANT_DETAIL_TRY(add_entry(stem, keys, scaler));
    SCANT_DETAIL_TRY(finish());
    for (const io::Safetensors& file : state_->shards.files()) SCANT_DETAIL_TRY(file.check_not_replaced());
    std::sort(state_->skipped.begin(), state_->skipped.end());
    return std::shared_ptr<const AdapterState>(state_);
  }

 private:
  // For each tensor: an entry as it is read and as it is stored, its keys and its stem.
  static constexpr int64_t entry_bytes = 2 * sizeof(StoredEntry) + 640;

  // The adapter's file. A pickle is returned too, so that it is refused as one and no other file is loaded instead.
  static std::string weights_of(const std::string& path) {
    std::string folder = ends_with(path, "/") ? path : path + "/";
    if (path == folder_of(path) + adapter_config_name && path_exists(path)) folder = folder_of(path);
    if (folder.empty()) folder = "./";
    if (!is_folder(folder)) return path;
    for (const char* usual : {"adapter_model.safetensors", "pytorch_lora_weights.safetensors", "adapter_model.bin",
                              "pytorch_lora_weights.bin"}) {
      if (path_exists(folder + usual)) return folder + usual;
    }
    return folder;
  }

  // Converting to kohya's names, diffusers leaves the last dot in the stem of a magnitude, but not in that of its pair.
  std::string_view stem_of_magnitude(std::string_view stem) const {
    const StemForm form = form_of(stem);
    if (!form.flat()) return stem;
    const std::string key = stem_in(form, std::string(stem.substr(form.prefix.size()))) + ".lora_down.weight";
    const std::vector<std::string>& names = state_->shards.names();
    const auto pair = std::lower_bound(names.begin(), names.end(), key);
    return pair != names.end() && *pair == key ? std::string_view(*pair).substr(0, stem.size()) : stem;
  }

  Status gather() {
    const Shards& shards = state_->shards;
    if (shards.files()[0].metadata().count("scant.loradict.version") != 0) {
      return fail(StatusCode::unsupported, shards.path(),
                  ": is a loradict, which is unsupported here; use read_loradict");
    }
    std::vector<std::string> unknown;
    for (const std::string& key : shards.names()) {
      if (const std::optional<std::string> used = outside_wrapper(key);
          (used && shards.contains(*used)) || serves_only_training(key)) {
        state_->skipped.push_back(key);
      } else if (const std::optional<AdapterKey> split = split_adapter_key(key)) {
        const std::string_view stem = split->role == Role::magnitude ? stem_of_magnitude(split->stem) : split->stem;
        SCANT_DETAIL_TRY(found_.try_emplace(stem, *state_, stem).first->second.add(key, *split));
      } else {
        state_->skipped.push_back(unknown.emplace_back(key));
      }
    }
    for (const auto& [stem, keys] : found_)
      has_pefts_magnitudes_ = has_pefts_magnitudes_ || keys.has_pefts_dora_scale();
    if (unknown.empty() || options_.skip_unsupported) return {};
    return fail(
        StatusCode::unsupported, shards.path(), ": has unsupported keys: ", first_few(unknown), "; the first is of ",
        kind_of_key(unknown[0]),
        ". Merge the adapter into its base model with the tool that wrote it; options.skip_unsupported loads the rest");
  }

  Status add_entry(std::string_view stem, const EntryKeys& keys, AdapterScaler& scaler) {
    // Other methods have an alpha too.
    if (options_.skip_unsupported && keys.only_alpha()) {
      state_->skipped.push_back(*keys.key(Role::alpha));
      return {};
    }
    const Result<io::AdapterParts> parts = keys.read(has_pefts_magnitudes_);
    if (!parts.ok()) return parts.status();
    StoredEntry entry{*parts};
    const auto [config, name] = scaler.config_and_name(stem);
    std::string own_stem(stem);
    Result<bool> is_parameter = false;
    if (config != nullptr && !config->parameters.empty() && parts->down.present() && !parts->embedding) {
      is_parameter = ParameterReader(*state_, found_, *config, options_.parameters, scaler.budget())
                         .read(name, own_stem, entry.parts);
      if (!is_parameter.ok()) return is_parameter.status();
    }
    if (!*is_parameter && (parts->down.present() || parts->product != nullptr))
      SCANT_DETAIL_TRY(scaler.set_scale(stem, keys, entry));
    if (parts->token_rows.present()) SCANT_DETAIL_TRY(set_tokens(stem, config, name, entry));
    if (entries_.emplace(own_stem, entry).second) return {};
    return state_->problem(own_stem, StatusCode::unsupported,
                           "both a parameter and a module have this name, which is unsupported");
  }

  Status set_tokens(std::string_view stem, const AdapterConfig* config, const std::string& name,
                    StoredEntry& entry) const {
    const std::vector<int64_t>* ids = nullptr;
    if (config != nullptr) {
      for_each_name_end(name, [&](std::string_view end) {
        if (const auto found = config->tokens.find(end); ids == nullptr && found != config->tokens.end())
          ids = &found->second;
      });
      // Beside a resized vocabulary PEFT also saves the tokens of a tied head, which the config does not name.
      if (ids == nullptr && config->tokens.size() == 1) ids = &config->tokens.begin()->second;
    }
    if (ids == nullptr) {
      return state_->problem(stem, StatusCode::invalid_file,
                             "the ids of its trained tokens are missing: PEFT keeps them in the ", adapter_config_name,
                             " beside its file. Open that folder, or set options.config");
    }
    entry.is_input_table = (config->type == "LORA" && config->tokens.count("") != 0) || names_a_token_table(name);
    entry.parts.tokens = view(ids->data(), {static_cast<int64_t>(ids->size())});
    if (entry.parts.tokens.size() == entry.parts.token_rows.shape()[0]) return {};
    return state_->problem(stem, StatusCode::invalid_file, "its trained tokens have shape ",
                           entry.parts.token_rows.shape(), ", but the config lists ", ids->size(), " ids");
  }

  Status finish() {
    orient_stacks(entries_);
    state_->tied_head = options_.tied_head;
    state_->entries.reserve(entries_.size());
    bool has_tokens = false;
    std::vector<std::size_t> unknown_tables;
    for (const auto& [stem, entry] : entries_) {
      if (entry.is_input_table) state_->token_tables.push_back(state_->entries.size());
      if (entry.parts.tokens.present() && !names_a_table(stem)) unknown_tables.push_back(state_->entries.size());
      has_tokens = has_tokens || entry.parts.tokens.present();
      state_->stems.push_back(stem);
      state_->entries.push_back(entry);
    }
    if (state_->token_tables.empty()) state_->token_tables = std::move(unknown_tables);
    for (const auto& [prefix, config] : state_->configs) {
      if (has_tokens || config.tokens.empty()) continue;
      return bad_file(state_->shards.path(), "the config has trainable_token_indices, but trainable_tokens_delta is ",
                      "missing; use the config that was saved with the file");
    }
    return {};
  }

  const io::AdapterOptions& options_;
  PatternCompiler compile_;
  std::shared_ptr<AdapterState> state_ = std::make_shared<AdapterState>();
  EntriesByStem found_;
  bool has_pefts_magnitudes_ = false;
  std::map<std::string, StoredEntry> entries_;  // a parameter's has a stem that no key has
};

}  // namespace scant::detail
