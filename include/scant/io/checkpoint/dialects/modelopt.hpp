// NVIDIA's ModelOpt names an algorithm for the model, or with mixed precision for each layer.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "scant/io/checkpoint/config_sources.hpp"
#include "scant/io/checkpoint/scheme.hpp"

namespace scant::detail {

// In lower case. vLLM and SGLang have a method for each common algorithm.
inline std::string modelopt_algorithm(const Json& config) {
  std::string stated = setting(config, {"quant_algo"}).word();
  if (!stated.empty()) return stated;
  const std::string method = method_name(config);
  if (is_among(method, {"modelopt_fp8", "modelopt_mxfp8"})) return method.substr(method.find('_') + 1);
  return method == "modelopt_fp4" ? "nvfp4" : method == "modelopt_mixed" ? "mixed_precision" : "";
}

// Whether the config leaves the algorithm to its list of layers, or to another config.
inline bool modelopt_defers(const Json& config) {
  return is_among(modelopt_algorithm(config), {"", "mixed_precision"});
}

// Reads quant_algo and group_size, of a config or of an entry of its list. ModelOpt's other keys repeat them
// (config_groups), tell what the tensors show (exclude_modules, pre_quant_scale, has_zero_point, lora_rank) or concern
// the attention cache.
inline Scheme modelopt_scheme(const Json& config) {
  const std::string algorithm = modelopt_algorithm(config);
  const Setting stated = setting(config, {"quant_algo"});
  const int64_t group = config_size(json_at(config, "group_size")).value_or(0);
  Scheme scheme = plain_scheme(stated.present() ? "ModelOpt's quant_algo " + json_shown(stated.value)
                                                : "quant_method " + json_shown(method_of(config).value));
  if (algorithm == "mixed_precision") scheme.marker += " with no entry in quantized_layers";
  const auto is = [&](std::initializer_list<std::string_view> names, Layout layout) {
    const Format format = format_of(layout);
    if (!is_among(algorithm, names)) return;
    if (format.has_row_scales() || group == 0 || group == format.block_cols) return allow(scheme, layout);
    scheme.marker += " with group_size " + std::to_string(group);
  };
  is({"fp8", "w8a16_fp8"}, fp8_per_tensor);
  is({"fp8_per_channel_per_token"}, fp8_per_row);
  is({"fp8_pb_wo", "fp8_pb_real", "fp8_block_scales"}, fp8_128x128);
  is({"mxfp8"}, mxfp8);
  is({"nvfp4", "w4a16_nvfp4", "w4a8_nvfp4_fp8", "nvfp4_awq"}, nvfp4);
  is({"mxfp4", "w4a16_mxfp4", "w4a8_mxfp4_fp8", "w4a8_mxfp4_mxfp8"}, mxfp4);
  // SmoothQuant's layers load only where their pre_quant_scale has been folded away.
  if (is_among(algorithm, {"w8a16", "int8", "w8a8_sq_per_channel"})) scheme.integers = {int8_by_tensor, int8_by_row};
  if (algorithm == "int8_pb_wo" && group != 0) scheme.integers = {{1, group}};
  return scheme;
}

// The layer's entry in quantized_layers, or that of a module above it such as a group of experts; null if it has none.
// transformers has swapped the first two parts of the names in vision-language models.
inline const Json& modelopt_entry(const Json& layers, const std::string& prefix) {
  std::string swapped = prefix;
  for (const auto& [from, to] :
       {std::pair("model.language_model.", "language_model.model."),
        std::pair("language_model.model.", "model.language_model."), std::pair("language_model.lm_head", "lm_head")}) {
    if (starts_with(prefix, from)) swapped = to + prefix.substr(std::string_view(from).size());
  }
  for (std::string module : {prefix, swapped}) {
    for (;; module.resize(module.rfind('.'))) {
      if (const Json& entry = json_at(layers, module); !entry.is_null()) return entry;
      if (module.find('.') == std::string::npos) break;
    }
  }
  return json_at(layers, prefix);
}

// The order of NVFP4's bytes, which the export for diffusion models and the converters after it may change.
class ModelOptBytes {
 public:
  void read_config(const ConfigSource& source) {
    const Json& config = source.config;
    if (source.in_header) {
      single_file_ = true;
      signed_ = signed_ || lowered(json_text(json_at(json_at(config, "producer"), "name"))) == "modelopt";
    }
    // These three keys are SGLang's.
    if (const Setting swap = setting(config, {"swap_weight_nibbles", "checkpoint_uses_packed_qkv"}); swap.present()) {
      nibbles_.insert(is_set(swap.value) ? Nibbles::high_first : Nibbles::low_first);
    }
    if (const Setting layout = setting(config, {"checkpoint_weight_scale_layout"}); layout.present()) {
      if (layout.word() != "swizzled") swizzles_.insert(Swizzle::none);
      if (layout.word() != "linear") swizzles_.insert(Swizzle::tile_32_4_4);
    }
  }

  // The single-file export swizzles all layers or none, and leaves no record of it. But swizzling pads a grid to
  // multiples of [128, 4], so one layer of another size tells. The export can also pad plain grids, to 16 columns.
  void read_shapes(const Shards& shards) {
    if (!single_file_ || !swizzles_.empty()) return;
    for (const std::string& name : shards.names()) {
      if (last_part(name) != "weight_scale_2") continue;
      const Result<View> codes = shards.tensor(parent_stem(name) + "weight");
      const Result<View> scale = shards.tensor(parent_stem(name) + "weight_scale");
      if (!codes.ok() || !scale.ok() || codes->rank() != 2 || scale->rank() != 2) continue;
      const int64_t rows = scale->shape()[0];
      const int64_t cols = scale->shape()[1];
      if (rows % 128 != 0 || cols % 4 != 0) {
        swizzles_.insert(Swizzle::none);
      } else if (rows != codes->shape()[0] || (cols != codes->shape()[1] / 8 && cols % 16 != 0)) {
        swizzles_.insert(Swizzle::tile_32_4_4);
      }
    }
  }

  // `listed` says that the header names the layer in a list like ComfyUI's. The export writes one, over its own bytes.
  // Where the header does not show that it did, a converter may have.
  void apply(Scheme& scheme, bool listed) const {
    const bool nvfp4_layer = scheme.layouts == std::vector<Layout>{nvfp4};
    if (nvfp4_layer && single_file_) scheme.row_padding = scheme.scale_col_padding = 16;
    if ((nvfp4_layer && single_file_) || (listed && !signed_)) scheme.swizzle.reset();
    if (nvfp4_layer && !swizzles_.empty()) scheme.swizzle = only(swizzles_);
    // ComfyUI cannot run plain scales, so nobody has converted those for it.
    if (listed && !signed_ && scheme.swizzle != Swizzle::none) scheme.nibbles.reset();
    if (!nibbles_.empty()) scheme.nibbles = only(nibbles_);
  }

 private:
  template <class T>
  static std::optional<T> only(const std::set<T>& values) {
    return values.size() == 1 ? std::optional(*values.begin()) : std::nullopt;
  }

  bool single_file_ = false;
  bool signed_ = false;  // the header names ModelOpt as its producer
  std::set<Nibbles> nibbles_;
  std::set<Swizzle> swizzles_;
};

}  // namespace scant::detail
