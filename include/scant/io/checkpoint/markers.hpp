// Finds a checkpoint's markers, the records of how it was quantized, and picks the one that applies to a layer.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "scant/io/checkpoint/architecture.hpp"
#include "scant/io/checkpoint/conv1d.hpp"
#include "scant/io/checkpoint/dialects/auto_round.hpp"
#include "scant/io/checkpoint/dialects/comfyui.hpp"
#include "scant/io/checkpoint/dialects/compressed_tensors.hpp"
#include "scant/io/checkpoint/dialects/fp8.hpp"
#include "scant/io/checkpoint/dialects/gptq.hpp"
#include "scant/io/checkpoint/dialects/int8.hpp"
#include "scant/io/checkpoint/dialects/mistral.hpp"
#include "scant/io/checkpoint/dialects/modelopt.hpp"
#include "scant/io/checkpoint/dialects/quanto.hpp"
#include "scant/io/checkpoint/dialects/quark.hpp"
#include "scant/io/checkpoint/dialects/torchao.hpp"
#include "scant/io/checkpoint/transforms.hpp"

namespace scant::detail {

// What a config other than Quark's says of all layers.
inline Scheme config_scheme(const Json& config) {
  const std::string method = method_name(config);
  if (is_modelopt(config)) return modelopt_scheme(config);
  if (is_fp8_method(method)) return fp8_scheme(config);
  if (is_int8_method(method)) return int8_scheme(config);
  if (method == "compressed_tensors") return compressed_tensors_scheme(config);
  if (is_among(method, {"auto_round", "intel/auto_round"})) return auto_round_scheme(config);
  if (!method.empty()) {
    Scheme named = plain_scheme("quant_method " + json_shown(method_of(config).value));
    if (is_among(method, {"mxfp4", "gpt_oss_mxfp4"})) named.layouts = {mxfp4};
    return named;
  }
  if (config.contains("qformat_weight")) return mistral_scheme(config);
  if (setting(config, {"weight_block_size", "weight_scale_semantics"}).present()) return fp8_scheme(config);
  return json_at(config, "format").is_string() ? compressed_tensors_scheme(config) : unmarked_scheme();
}

class Markers {
 public:
  Status read_from(const Shards& shards, PatternCompiler compile) {
    ConfigSources sources;
    SCANT_DETAIL_TRY(sources.read_from(shards));
    Result<GptqConfig> found = GptqConfigReader(sources, compile).read_from(shards);
    if (!found.ok()) return found.status();
    gptq_ = std::move(*found);
    transforms_.read_from(sources, shards, gptq_.awq, compile);
    architecture_.read_from(sources.model());
    conv1d_ = has_conv1d_layers(sources.model()) &&
              (sources.all().empty() || !keeps_dense_layers_as_given(sources.all()[0].config));
    for (const ConfigSource& source : sources.all()) add_config(source, sources.order(), compile);
    if (const Json& bits = json_at(sources.model(), "quantization_bit"); is_set(bits) && configs_.empty()) {
      configs_.push_back({"config.json", chatglm_scheme(bits)});
    }
    modelopt_bytes_.read_shapes(shards);
    for (const io::Safetensors& file : shards.files()) SCANT_DETAIL_TRY(read_header(file));
    return {};
  }

  const GptqConfig& gptq_config() const { return gptq_; }
  const Transforms& transforms() const { return transforms_; }
  const Architecture& architecture() const { return architecture_; }
  // ModelOpt turns every Conv1D into a linear layer, whether it quantizes that or not.
  bool conv1d() const { return conv1d_ && !modelopt_; }

  std::optional<int64_t> logical_size(const std::string& prefix, std::size_t axis) const {
    const Json::array_t& shape = json_items(json_at(logical_shapes_, prefix));
    return shape.size() == 2 ? json_size(shape[axis]) : std::nullopt;
  }

  // Null if the layer has none. ModelOpt writes the header's list too, without following ComfyUI's conventions.
  Result<Json> comfy_marker(const Shards& shards, Members& layer) const {
    return comfy_.marker_of(shards, layer, !modelopt_);
  }

  // A layer's own names and ComfyUI marker come before the configs, which a converted file may have outlived.
  Result<Scheme> scheme_of(const Shards& shards, const Members& layer, const Member& codes, const Json& comfy) const {
    if (!comfy.is_null() && (!modelopt_ || layer.has("comfy_quant") || is_comfy_rotated(comfy))) {
      return comfy_scheme(comfy);
    }
    if (codes.name == "qdata") return torchao_scheme(shards, layer.prefix(), codes.view.shape());
    if (codes.name == "data") return quanto_scheme();
    Result<Scheme> scheme = configs_scheme(layer);
    if (scheme.ok() && modelopt_) modelopt_bytes_.apply(*scheme, !comfy.is_null());
    return scheme;
  }

 private:
  // Schemes are read once, since a config may have a group for each layer.
  struct Config {
    std::string origin;
    Scheme scheme;
    bool modelopt = false;
    bool defers = false;            // it has no scheme for the layers that it does not list
    Json listed{};                  // ModelOpt's quantized_layers
    NameRules<Scheme> overrides{};  // Quark's layer_quant_config
  };

  void add_config(const ConfigSource& source, const KeyOrder& order, PatternCompiler compile) {
    const Json& json = source.config;
    Config config{source.origin, config_scheme(json)};
    if (is_among(method_name(json), {"quark", "quark_mxfp4"})) {
      config.scheme = read_quark_config(json, order, compile, config.overrides);
    }
    // ModelOpt adds this list to the config of a model that was quantized before, too.
    if (modelopt_algorithm(json) == "mixed_precision") config.listed = json_at(json, "quantized_layers");
    if (is_modelopt(json)) {
      modelopt_ = config.modelopt = true;
      modelopt_bytes_.read_config(source);
      config.defers = modelopt_defers(json);
    }
    if (!config.scheme.marker.empty()) configs_.push_back(std::move(config));
  }

  // An entry of quantized_layers hides what the configs of other tools say of the whole model.
  Result<Scheme> configs_scheme(const Members& layer) const {
    std::vector<std::pair<const Config*, Scheme>> stated;
    for (const Config& config : configs_) {
      const Json& entry = modelopt_entry(config.listed, layer.prefix());
      if (!entry.is_null()) stated.emplace_back(&config, modelopt_scheme(entry));
    }
    const bool listed = !stated.empty();
    for (const Config& config : configs_) {
      if (config.defers || (listed && !config.modelopt)) continue;
      PatternBudget budget;
      const Result<const Scheme*> own = config.overrides.find(layer.prefix(), budget);
      if (!own.ok()) return fail(own.code(), config.origin, ": ", own.message());
      stated.emplace_back(&config, *own != nullptr ? **own : config.scheme);
    }
    if (stated.empty()) return configs_.empty() ? unmarked_scheme() : configs_[0].scheme;

    Scheme scheme = stated[0].second;
    for (const auto& [config, own] : stated) {
      if (!own.readable()) return Scheme(own);
      if (config == stated[0].first) continue;
      scheme = both(std::move(scheme), own);
      if (scheme.readable()) continue;
      return layer.problem(StatusCode::invalid_file, scheme.marker, " in ", stated[0].first->origin, " contradicts ",
                           own.marker, " in ", config->origin,
                           "; correct or remove the one that does not belong to these weights");
    }
    return scheme;
  }

  // The first release of write_gptq_checkpoint() stored layers with their padding, and noted {prefix: [N, K]} here.
  Status read_header(const io::Safetensors& file) {
    SCANT_DETAIL_TRY(comfy_.read_header(file));
    const auto text = file.metadata().find("scant.logical_shapes");
    if (text == file.metadata().end()) return {};
    return parse_json_object(file.path(), text->first, text->second, RepeatedKeys::last_wins, logical_shapes_);
  }

  std::vector<Config> configs_;
  ComfyMarkers comfy_;
  ModelOptBytes modelopt_bytes_;
  Json logical_shapes_ = Json::object();
  GptqConfig gptq_;
  Transforms transforms_;
  Architecture architecture_;
  bool conv1d_ = false;
  bool modelopt_ = false;
};

}  // namespace scant::detail
