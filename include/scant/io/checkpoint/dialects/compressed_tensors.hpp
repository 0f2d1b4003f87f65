// compressed-tensors, which llm-compressor writes, describes groups of layers.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "scant/io/checkpoint/config_sources.hpp"
#include "scant/io/checkpoint/scheme.hpp"

namespace scant::detail {

// One of config_groups. `format` is the config's, which the group may replace.
inline void allow_config_group(Scheme& scheme, const Json& config_group, std::string format) {
  const Json& weights = json_at(config_group, "weights");
  const auto word = [&](const char* key) { return lowered(json_text(json_at(weights, key))); };
  if (const Setting own = setting(config_group, {"format"}); own.present()) format = own.word();
  const std::string type = json_at(weights, "type").is_null() ? "int" : word("type");
  const std::string strategy = word("strategy");
  const int64_t bits = config_size(json_at(weights, "num_bits")).value_or(8);
  const int64_t group = config_size(json_at(weights, "group_size")).value_or(0);
  const Json& structure = json_at(weights, "block_structure");
  Text about;
  about.add(bits, "-bit ", printable(type), strategy.empty() ? "" : " by ", printable(strategy));
  if (group != 0) about.add(" of ", group);
  if (!structure.is_null()) about.add(" ", json_shown(structure));
  if (scheme.marker.size() < 300) scheme.marker.append("; ").append(about.c_str());

  const bool blocked = group != 0 || !structure.is_null();
  const std::pair<int64_t, int64_t> block = group != 0 ? std::pair(int64_t{1}, group) : block_sizes(structure);
  const bool by_tensor = !blocked && is_among(strategy, {"tensor", ""});
  const bool by_row = !blocked && is_among(strategy, {"channel", ""});
  const bool asymmetric = json_at(weights, "symmetric") == false;
  const bool reordered = is_among(word("actorder"), {"group", "dynamic"}) || json_at(weights, "actorder") == true;

  // MXINT4, and NVFP4 under scales of another type, have the names, types and shapes of FP4.
  const bool unknown_packing =
      ends_with(format, "-pack-quantized") && !is_among(format, {"nvfp4-pack-quantized", "mxfp4-pack-quantized"});
  if (bits == 4 && (unknown_packing || (type != "float" && mentions(word("scale_dtype"), {"int8", "e8m0"})))) {
    scheme.fp4_lookalike = about.add(" in format ", in_quotes(format)).c_str();
  } else if (type == "int" && bits >= 1 && bits <= 8) {
    const auto add = [&](int64_t rows, int64_t cols) {
      scheme.integers.insert({rows, cols, static_cast<int>(bits), asymmetric, reordered});
    };
    if (block.first != 0) add(block.first, block.second);
    if (by_tensor) add(0, 0);
    if (by_row) add(1, 0);
  } else if (type == "float") {
    if (asymmetric) scheme.needs = "weight_zero_point";
    if (reordered) scheme.needs = "weight_g_idx";
    if (bits == 4 && (group == 16 || group == 32)) allow(scheme, group == 16 ? nvfp4 : mxfp4);
    if (bits != 8) return;
    allow_fp8_block(scheme, block);
    if (by_tensor) allow(scheme, fp8_per_tensor);
    if (by_row) allow(scheme, fp8_per_row);
  }
}

// Before version 0.18, a word held only whole codes.
inline std::optional<bool> codes_straddle_in(std::string_view version) {
  const std::size_t dot = version.find('.');
  if (dot == std::string_view::npos) return std::nullopt;
  const std::string_view rest = version.substr(dot + 1);
  const std::optional<int64_t> first = config_size(std::string(version.substr(0, dot)));
  const std::optional<int64_t> second = config_size(std::string(rest.substr(0, rest.find('.'))));
  // A build from an untagged checkout calls itself 0.1.devN, whatever its age.
  if (!first || !second || starts_with(version, "0.1.dev")) return std::nullopt;
  return *first > 0 || *second >= 18;
}

// A group's targets may be class names, which no file records, so a layer's tensors choose among all the groups.
// The nibble order comes with the name weight_packed.
inline Scheme compressed_tensors_scheme(const Json& config) {
  const std::string format = lowered(json_text(json_at(config, "format")));
  Scheme scheme{"compressed-tensors' format " + json_shown(json_at(config, "format"))};
  scheme.swizzle = Swizzle::none;
  scheme.codes_straddle = codes_straddle_in(json_text(json_at(config, "version")));
  bool described = false;
  for (const auto& group : json_members(json_at(config, "config_groups"))) {
    if (!json_at(group.second, "weights").is_object()) continue;
    described = true;
    allow_config_group(scheme, group.second, format);
  }
  if (described) return scheme;
  if (format == "float-quantized") scheme.layouts = {fp8_per_tensor, fp8_per_row, fp8_128x128};
  if (format == "nvfp4-pack-quantized") scheme.layouts = {nvfp4};
  if (format == "mxfp4-pack-quantized") scheme.layouts = {mxfp4};
  if (format == "mxfp8-quantized") scheme.layouts = {mxfp8};
  if (format == "int-quantized") scheme.integers = {int8_by_tensor, int8_by_row};
  return scheme;
}

}  // namespace scant::detail
