// What each tool's marker says about the bytes of a quantized layer.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "scant/format/descriptor.hpp"
#include "scant/io/checkpoint/config_sources.hpp"

namespace scant::detail {

struct Scheme {
  std::string marker{};              // for messages; empty where the checkpoint has none
  std::vector<Layout> layouts{};     // those that it allows, of which the tensors pick one; none if scant lacks it
  std::optional<Nibbles> nibbles{};  // absent where it does not tell
  std::optional<Swizzle> swizzle{};
  int64_t row_padding = 1;  // rows are stored up to a multiple of this
  bool fp8_may_be_u8 = false;
  bool inverse_scales = false;                              // weight_scale_inv divides
  std::vector<std::pair<int64_t, int64_t>> other_blocks{};  // the sizes of FP8 blocks that it has and scant lacks
  const char* needs = nullptr;                              // a tensor that each layer must have
};

// The layouts to try without a marker. Types and shapes tell them apart, but not their nibble order or swizzle.
inline Scheme unmarked_scheme() {
  return {"", {fp8_per_tensor, fp8_per_row, fp8_128x128, fp8_1x128, mxfp8, nvfp4, mxfp4}};
}

// `entry` is {"format": NAME}, or in early files the name alone.
inline std::string_view comfy_format(const Json& entry) {
  return json_text(entry.is_string() ? entry : json_at(entry, "format"));
}

// A rotated weight needs rotated activations.
inline bool is_comfy_rotated(const Json& entry) {
  return is_set(json_at(entry, "convrot")) || is_set(json_at(json_at(entry, "params"), "convrot")) ||
         starts_with(comfy_format(entry), "convrot");
}

// full_precision_matrix_mult only keeps ComfyUI from quantizing the activations.
inline Scheme comfy_scheme(const Json& entry) {
  Scheme scheme{"ComfyUI's marker " + json_shown(entry), {}, Nibbles::high_first, Swizzle::tile_32_4_4, 1, true};
  if (is_comfy_rotated(entry)) return scheme;
  const std::string_view format = comfy_format(entry);
  if (format == "float8_e4m3fn") scheme.layouts = {fp8_per_tensor, fp8_per_row};
  if (format == "float8_e5m2") scheme.layouts = {fp8_per_tensor.with(DType::e5m2), fp8_per_row.with(DType::e5m2)};
  if (format == "mxfp8" || format == "nvfp4") {
    scheme.layouts = {format == "mxfp8" ? mxfp8 : nvfp4};
    scheme.row_padding = format_of(scheme.layouts[0]).block_cols;
  }
  return scheme;
}

// Mixed precision names each layer, or a module above it such as a group of experts.
inline const Json& modelopt_entry(const Json& config, std::string module) {
  if (json_text(json_at(config, "quant_algo")) != "MIXED_PRECISION") return config;
  for (;;) {
    const Json& entry = json_at(json_at(config, "quantized_layers"), module);
    if (!entry.is_null()) return entry;
    const std::size_t dot = module.rfind('.');
    if (dot == std::string::npos) return config;
    module.resize(dot);
  }
}

// Reads quant_algo and group_size. ModelOpt's other keys repeat them (config_groups), tell what the tensors show
// (exclude_modules, pre_quant_scale, has_zero_point, lora_rank) or concern the attention cache.
inline Scheme modelopt_scheme(const Json& config, const std::string& prefix) {
  struct Algorithm {
    std::string_view name;
    Layout layout;
  };
  static constexpr Algorithm algorithms[] = {{"FP8", fp8_per_tensor},    {"FP8_PER_CHANNEL_PER_TOKEN", fp8_per_row},
                                             {"FP8_PB_WO", fp8_128x128}, {"MXFP8", mxfp8},
                                             {"NVFP4", nvfp4},           {"W4A16_NVFP4", nvfp4},
                                             {"NVFP4_AWQ", nvfp4},       {"MXFP4", mxfp4},
                                             {"W4A16_MXFP4", mxfp4},     {"W4A8_MXFP4_FP8", mxfp4}};
  const Json& entry = modelopt_entry(config, prefix);
  const Json& algorithm = json_at(entry, "quant_algo");
  const int64_t group = config_size(json_at(entry, "group_size")).value_or(0);
  Scheme scheme{"ModelOpt's quant_algo " + json_shown(algorithm), {}, Nibbles::low_first, Swizzle::none};
  for (const Algorithm& each : algorithms) {
    if (each.name != json_text(algorithm)) continue;
    const Format format = format_of(each.layout);
    if (!format.has_row_scales() && group != 0 && group != format.block_cols) {
      scheme.marker += " with group_size " + std::to_string(group);
    } else {
      scheme.layouts = {each.layout};
    }
  }
  return scheme;
}

inline void allow(Scheme& scheme, Layout layout) {
  if (std::count(scheme.layouts.begin(), scheme.layouts.end(), layout) == 0) scheme.layouts.push_back(layout);
}

// Adds the FP8 layout with blocks of [rows, columns], if scant has one.
inline void allow_fp8_block(Scheme& scheme, const Json& block) {
  if (block == Json::array({128, 128}) || json_text(block) == "128x128") return allow(scheme, fp8_128x128);
  if (block == Json::array({1, 128})) return allow(scheme, fp8_1x128);
  if (block == Json::array({1, 32})) return allow(scheme, mxfp8);
  const Json::array_t& sizes = json_items(block);
  if (sizes.size() != 2) return;
  const std::pair other(config_size(sizes[0]).value_or(0), config_size(sizes[1]).value_or(0));
  const bool known = !scheme.other_blocks.empty() && scheme.other_blocks.back() == other;
  if (other.first != 0 && other.second != 0 && !known) scheme.other_blocks.push_back(other);
}

// The `weights` of one of compressed-tensors' config_groups.
inline void allow_weights(Scheme& scheme, const Json& weights) {
  const std::string_view type = json_text(json_at(weights, "type"));
  const std::string_view strategy = json_text(json_at(weights, "strategy"));
  const int64_t bits = config_size(json_at(weights, "num_bits")).value_or(8);
  const int64_t group = config_size(json_at(weights, "group_size")).value_or(0);
  const Json& block = json_at(weights, "block_structure");
  Text about;
  about.add("; ", bits, "-bit ", printable(type), strategy.empty() ? "" : " by ", printable(strategy));
  if (group != 0) about.add(" of ", group);
  if (!block.is_null()) about.add(" ", json_shown(block));
  if (scheme.marker.size() < 300) scheme.marker += about.c_str();

  if (type != "float") return;
  if (json_at(weights, "symmetric") == false) scheme.needs = "weight_zero_point";
  if (is_among(json_text(json_at(weights, "actorder")), {"group", "dynamic"})) scheme.needs = "weight_g_idx";
  if (bits == 4 && (group == 16 || group == 32)) allow(scheme, group == 16 ? nvfp4 : mxfp4);
  if (bits != 8) return;
  if (group != 0 || !block.is_null()) return allow_fp8_block(scheme, group != 0 ? Json::array({1, group}) : block);
  if (strategy == "tensor" || strategy.empty()) allow(scheme, fp8_per_tensor);
  if (strategy == "channel" || strategy.empty()) allow(scheme, fp8_per_row);
}

// A group's targets may be class names, which no file records, so a layer's tensors choose among all the groups.
// The nibble order comes with the name weight_packed.
inline Scheme compressed_tensors_scheme(const Json& config) {
  const std::string_view format = json_text(json_at(config, "format"));
  Scheme scheme{"compressed-tensors' format " + json_shown(json_at(config, "format")), {}, {}, Swizzle::none};
  bool described = false;
  for (const auto& group : json_members(json_at(config, "config_groups"))) {
    const Json& weights = json_at(group.second, "weights");
    if (!weights.is_object()) continue;
    described = true;
    allow_weights(scheme, weights);
  }
  if (described) return scheme;
  if (format == "float-quantized") scheme.layouts = {fp8_per_tensor, fp8_per_row, fp8_128x128};
  if (format == "nvfp4-pack-quantized") scheme.layouts = {nvfp4};
  return scheme;
}

// The blocks in an "fp8" config, or in one of GPTQModel's overrides.
inline void allow_fp8(Scheme& scheme, const Json& config) {
  const Json& block = json_at(config, "weight_block_size");
  const std::string by = setting(config, {"weight_scale_method"}).word();
  if (!block.is_null() && scheme.marker.size() < 300) scheme.marker += " with weight_block_size " + json_shown(block);
  if (!block.is_null()) return allow_fp8_block(scheme, block);
  if (by == "tensor" || by == "row") allow(scheme, by == "row" ? fp8_per_row : fp8_per_tensor);
}

// DeepSeek, transformers and GPTQModel all write this method. The codes' type stands for `fmt` and `format`, and the
// scales' for `scale_fmt`.
inline Scheme fp8_scheme(const Json& config, Scheme scheme) {
  allow_fp8(scheme, config);
  // transformers reads an absent size as 128x128, and a null one as no blocks.
  if (!setting(config, {"weight_block_size", "weight_scale_method"}).present()) {
    scheme.layouts = {fp8_per_tensor, fp8_per_row, fp8_128x128};
  }
  // Only GPTQModel writes these keys, and "inverse" is its default.
  scheme.inverse_scales = setting(config, {"weight_scale_semantics", "weight_scale_method", "method"}).present();
  std::vector<const Json*> parts{&config};
  for (const auto& entry : json_members(json_at(config, "dynamic"))) parts.push_back(&entry.second);
  for (const Json* part : parts) {
    const Setting semantics = setting(*part, {"weight_scale_semantics"});
    if (semantics.present() && semantics.word() != "inverse") {
      return {Text().add(scheme.marker, ", whose ", semantics).c_str()};
    }
    if (part != &config) allow_fp8(scheme, *part);
  }
  return scheme;
}

// `config` is a quantization_config other than ModelOpt's. These say the same of every layer.
inline Scheme config_scheme(const Json& config) {
  const Setting method = method_of(config);
  Scheme named{"quant_method " + json_shown(method.value), {}, {}, Swizzle::none};
  if (method.is_one_of({"fp8", "fbgemm_fp8"})) return fp8_scheme(config, named);
  if (method.word() == "compressed-tensors") return compressed_tensors_scheme(config);
  if (!method.word().empty()) return named;
  if (setting(config, {"weight_block_size", "weight_scale_semantics"}).present()) return fp8_scheme(config, named);
  return json_at(config, "format").is_string() ? compressed_tensors_scheme(config) : unmarked_scheme();
}

// What two configs allow together. A convention that only one states counts.
inline Scheme both(Scheme first, const Scheme& second) {
  const auto lacking = [&](Layout each) { return std::count(second.layouts.begin(), second.layouts.end(), each) == 0; };
  first.layouts.erase(std::remove_if(first.layouts.begin(), first.layouts.end(), lacking), first.layouts.end());
  if (!first.nibbles) first.nibbles = second.nibbles;
  if (first.needs == nullptr) first.needs = second.needs;
  first.inverse_scales = first.inverse_scales || second.inverse_scales;
  first.other_blocks.insert(first.other_blocks.end(), second.other_blocks.begin(), second.other_blocks.end());
  return first;
}

}  // namespace scant::detail
