// The places where a checkpoint can keep a quantization config, and the values in them.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <list>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "scant/io/config.hpp"
#include "scant/io/names.hpp"
#include "scant/io/safetensors/shards.hpp"

namespace scant::detail {

// Whether Python takes the value for true. The text "false" is false, since a header's metadata holds only strings.
inline bool is_set(const Json& value) {
  if (value.is_string()) return !json_text(value).empty() && lowered(json_text(value)) != "false";
  return !value.empty() && value != false && value != 0;
}

// One value of a config, under the name that it has there.
struct Setting {
  const char* key;
  const Json& value;

  bool present() const { return !value.is_null(); }
  std::string word() const { return lowered(json_text(value)); }
  bool is_one_of(std::initializer_list<std::string_view> words) const { return is_among(word(), words); }
};

template <>
struct Printer<Setting> {
  static void append(Text& text, const Setting& each) { text.add(each.key, " is ", json_shown(each.value)); }
};

// The first of these keys that is there and not null. GPTQModel takes them in any case.
inline Setting setting(const Json& object, std::initializer_list<const char*> keys) {
  for (const std::string_view key : keys) {
    for (const auto& [given, value] : json_members(object)) {
      if (!value.is_null() && given.size() == key.size() && lowered(given) == key) return {key.data(), value};
    }
  }
  static const Json absent;
  return {*keys.begin(), absent};
}

inline Setting method_of(const Json& config) { return setting(config, {"method", "quant_method"}); }

// In lower case, and with "_" for "-", as vLLM takes it.
inline std::string method_name(const Json& config) {
  std::string name = method_of(config).word();
  std::replace(name.begin(), name.end(), '-', '_');
  return name;
}

// ModelOpt's own file keeps its keys under "quantization", and some configs are copies of that file.
inline bool is_modelopt(const Json& config) {
  const std::string method = method_name(config);
  if (!method.empty()) return starts_with(method, "modelopt") || method == "petit_nvfp4";
  return json_at(config, "quant_algo").is_string() ||
         json_at(json_at(config, "quantization"), "quant_algo").is_string();
}

struct ConfigSource {
  std::string origin;  // for messages
  const Json& config;
  bool in_header = false;
};

// Tools write one config to several places, and each loader reads a different one, so all of them count.
class ConfigSources {
 public:
  ConfigSources() = default;
  ConfigSources(const ConfigSources&) = delete;
  ConfigSources& operator=(const ConfigSources&) = delete;

  // Configs lie beside the path as given. In a Hugging Face cache that is a link, and its target has no neighbours.
  Status read_from(const Shards& shards) {
    const std::string folder = folder_of(shards.path());
    // GPTQModel's own file comes first, since transformers sorts the patterns in its copy.
    SCANT_DETAIL_TRY(read_file(folder + "quantize_config.json"));
    SCANT_DETAIL_TRY(read_model_config(folder + "config.json"));
    // GPTQModel and write_gptq_checkpoint() put the same full config in both files. Any other config file is then
    // left over from an older model.
    const bool complete = sources_.size() == 2 && sources_[0].config == sources_[1].config &&
                          sources_[0].config.contains("method") && sources_[0].config.contains("pack_dtype");
    if (!complete) {
      SCANT_DETAIL_TRY(read_file(folder + "quant_config.json"));
      SCANT_DETAIL_TRY(read_modelopt_file(folder + "hf_quant_config.json"));
    }
    if (sources_.empty()) read_mistral_file(folder + "params.json");
    std::set<std::string_view> seen;
    for (const io::Safetensors& file : shards.files()) SCANT_DETAIL_TRY(read_header(file, seen));
    return {};
  }

  const std::vector<ConfigSource>& all() const { return sources_; }
  // The whole config.json, or null.
  const Json& model() const { return model_; }
  const KeyOrder& order() const { return order_; }

 private:
  void add(const std::string& origin, const Json& config, bool in_header = false) {
    if (const Json& inner = json_at(config, "quantization"); is_modelopt(inner)) {
      sources_.push_back({origin, inner, in_header});
    }
    sources_.push_back({origin, config, in_header});
  }

  Status read_file(const std::string& path) {
    if (!path_exists(path)) return {};
    sources_.push_back({path, trees_.emplace_back()});
    return read_json_file(path, trees_.back(), RepeatedKeys::last_wins, &order_);
  }

  Status read_modelopt_file(const std::string& path) {
    SCANT_DETAIL_TRY(read_json_file_if_present(path, trees_.emplace_back(), &order_));
    if (is_modelopt(trees_.back())) add(path, trees_.back());
    return {};
  }

  // Many programs have a params.json of their own, so one that cannot be read is no error.
  void read_mistral_file(const std::string& path) {
    if (!read_json_file_if_present(path, trees_.emplace_back(), &order_).ok()) return;
    for (const char* key : {"quantization_config", "quantization"}) {
      const Json& config = json_at(trees_.back(), key);
      if (config.contains("qformat_weight") || config.contains("quant_method")) return add(path, config);
    }
  }

  // As in transformers, the outermost config hides the others in this file.
  Status read_model_config(const std::string& path) {
    SCANT_DETAIL_TRY(read_json_file_if_present(path, model_, &order_));
    const Json* embedded = nullptr;
    for (const Json* holder : {&model(), &json_at(model_, "text_config")}) {
      for (const char* key : {"quantization_config", "compression_config"}) {
        const Json& found = json_at(*holder, key);
        if (!found.is_null() && !found.is_object()) {
          return bad_file(path, key, " is ", json_shown(found), ", but must be an object");
        }
        if (embedded == nullptr && !found.empty()) embedded = &found;
      }
    }
    if (embedded != nullptr) add(path, *embedded);
    return {};
  }

  Status read_header(const io::Safetensors& file, std::set<std::string_view>& seen) {
    const std::string origin = file.path() + " (the header)";
    const auto& metadata = file.metadata();
    // Other tools use this key for text of their own.
    if (const auto text = metadata.find("quantization_config");
        text != metadata.end() && seen.insert(text->second).second) {
      Json& config = trees_.emplace_back();
      Status parsed =
          parse_json_object(file.path(), text->first, text->second, RepeatedKeys::last_wins, config, &order_);
      if (parsed.code() == StatusCode::out_of_memory) return parsed;
      if (parsed.ok() && (is_modelopt(config) || json_at(config, "quant_method").is_string()))
        add(origin, config, true);
    }
    if (metadata.count("auto_gptq_version") == 0) return {};
    Json& config = trees_.emplace_back(Json::object());
    config["auto_gptq_version"] = true;
    for (const std::string key :
         {"bits", "group_size", "desc_act", "is_marlin_format", "checkpoint_format", "quant_method"}) {
      if (const auto text = metadata.find("gptq_" + key); text != metadata.end()) config[key] = text->second;
    }
    sources_.push_back({origin, config, true});
    return {};
  }

  Json model_;
  std::list<Json> trees_;  // the sources and the order point into these
  KeyOrder order_;
  std::vector<ConfigSource> sources_;
};

}  // namespace scant::detail
