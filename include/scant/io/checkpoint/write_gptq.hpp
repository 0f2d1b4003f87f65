// Writes a model's folder in the form that GPTQModel loads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "scant/io/checkpoint/gptq_export.hpp"
#include "scant/io/replace_folder.hpp"

namespace scant {
namespace io {

struct GptqWriteOptions {
  // The path of the model's config.json, which is copied with a new quantization_config. By default it is the folder's
  // own, if there is one.
  std::string model_config{};
};

}  // namespace io

namespace detail {

// The text of each member of a valid JSON object, with the white space before it.
inline std::vector<std::string_view> members_as_text(std::string_view object) {
  std::vector<std::string_view> members;
  std::size_t start = object.find('{') + 1;
  for (std::size_t i = start, depth = 1; depth != 0; ++i) {
    const char c = object[i];
    if (c == '"') i = end_of_json_string(object, i);
    if (c == '{' || c == '[') ++depth;
    if (c == '}' || c == ']') --depth;
    if (depth != 0 && (depth != 1 || c != ',')) continue;
    std::string_view member = object.substr(start, i - start);
    member = member.substr(0, member.find_last_not_of(" \t\r\n") + 1);
    start = i + 1;
    if (!member.empty()) members.push_back(member);
  }
  return members;
}

// The members of config.json that stay true of the new weights, each with a comma. Their text is kept, since a tree
// would lose Python's Infinity and the order of the keys.
inline std::string members_to_keep(std::string_view object) {
  std::string kept;
  for (const std::string_view member : members_as_text(object)) {
    const auto is = [&](const char* key) { return starts_with(member.substr(member.find('"')), key); };
    // transformers_weights names the file to load.
    if (is("\"quantization_config\"") || is("\"compression_config\"") || is("\"transformers_weights\"")) continue;
    if (is("\"text_config\"") && member.back() == '}') {
      const std::size_t open = member.find('{');
      std::string inner = members_to_keep(member.substr(open));
      if (!inner.empty()) inner.pop_back();
      const std::size_t close = member.find_last_not_of(" \t\r\n", member.size() - 2) + 1;
      kept.append(member.substr(0, open + 1)).append(inner).append(member.substr(close));
    } else {
      kept.append(member);
    }
    kept += ',';
  }
  return kept;
}

inline std::string with_quantization_config(std::string_view object, const std::string& config) {
  std::string merged = "{" + members_to_keep(object) + "\n  \"quantization_config\": ";
  for (const char c : config) merged.append(1, c).append(c == '\n' ? "  " : "");
  return merged + "\n}\n";
}

inline Result<std::string> model_config_text(const std::string& folder, const io::GptqWriteOptions& options,
                                             Json& tree) {
  const std::string path = options.model_config.empty() ? folder + "config.json" : options.model_config;
  if (options.model_config.empty() && !path_exists(path)) return std::string("{}");
  Result<std::string> text = read_json_text(path);
  if (!text.ok()) return text;
  SCANT_DETAIL_TRY(parse_json_object(path, "the file", without_python_floats(*text), RepeatedKeys::last_wins, tree));
  return text;
}

// Whether loaders would prefer this file to the new ones, mix it with them, or read it under the new config.
inline bool is_in_the_way_of_gptq(const std::string& folder, const std::string& name) {
  if (name == "hf_quant_config.json" || ends_with(name, ".safetensors.index.json") || names_one_of_many(name))
    return true;
  if (starts_with(name, "gptq_model") && ends_with(name, ".safetensors")) return true;
  return name != "model.safetensors" && has_tensor_with(folder + name, ".qweight");
}

inline Status fill_gptq_folder(const std::string& folder, GptqExport& model, const io::GptqWriteOptions& options) {
  SCANT_DETAIL_TRY(check_no_other_model(GptqExport::op, folder,
                                        [&](const std::string& name) { return is_in_the_way_of_gptq(folder, name); }));
  Json tree;
  const Result<std::string> given = model_config_text(folder, options, tree);
  if (!given.ok()) return given.status();
  if (has_conv1d_layers(tree)) model.transpose_conv1d_layers();
  const std::string config = model.config.dump(2, ' ', true, Json::error_handler_t::replace);
  FolderReplacement files(GptqExport::op, folder);
  SCANT_DETAIL_TRY(files.add_config("config.json", with_quantization_config(*given, config)));
  SCANT_DETAIL_TRY(files.add_config("quantize_config.json", config + "\n"));
  return files.commit("model.safetensors", model.tensors, model.metadata);
}

}  // namespace detail

namespace io {

// Writes model.safetensors, quantize_config.json and config.json, and makes the folder if its parent exists. `tensors`
// are the rest of the model, such as norms. However the call is interrupted, the folder is the old model, the new
// one, or refused. No weight changes, but a layer that GPTQModel would not load gets another format, width or group
// size.
inline Status write_gptq_checkpoint(const std::string& folder, const std::vector<NamedLayer>& layers,
                                    const std::vector<NamedView>& tensors = {}, const GptqWriteOptions& options = {}) {
  using namespace detail;
  SCANT_DETAIL_TRY(check_path(GptqExport::op, folder));
  GptqExport model;
  SCANT_DETAIL_TRY(model.build(layers, tensors));
  return write_in_folder(folder, [&](const std::string& inside) { return fill_gptq_folder(inside, model, options); });
}

}  // namespace io
}  // namespace scant
