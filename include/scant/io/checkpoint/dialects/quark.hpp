// AMD's Quark has a config for the model, and others for the layers that match a shell pattern.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "scant/io/checkpoint/config_sources.hpp"
#include "scant/io/checkpoint/scheme.hpp"
#include "scant/io/name_rules.hpp"

namespace scant::detail {

// Adds the layout of one such config, and gives whether scant has it. NVFP4 is a list of two stages.
inline bool allow_quark_weight(Scheme& scheme, const Json& config) {
  const Json::array_t& stages = json_items(json_at(config, "weight"));
  const Json& spec = stages.empty() ? json_at(config, "weight") : stages[0];
  const auto word = [](const Json& stage, const char* key) { return lowered(json_text(json_at(stage, key))); };
  const std::string type = word(spec, "dtype");
  const std::string by = word(spec, "qscheme");
  const int64_t axis = config_integer(json_at(spec, "ch_axis")).value_or(by == "per_group" ? -1 : 0);
  const bool by_row = by == "per_channel" && axis == 0;
  const bool grouped = by == "per_group" && (axis == -1 || axis == 1);
  const int64_t group = grouped ? config_size(json_at(spec, "group_size")).value_or(0) : 0;
  const bool mx = group == 32 && word(spec, "scale_format") == "e8m0";
  if (scheme.marker.size() < 300) scheme.marker += "; " + printable(type) + " " + printable(by);

  const auto with = [&](Layout layout) { return allow(scheme, layout), true; };
  if (stages.size() > 1) {
    const bool two_levels = stages.size() == 2 && is_set(json_at(stages[1], "is_scale_quant")) &&
                            word(stages[1], "dtype") == "fp8_e4m3" && word(stages[1], "qscheme") == "per_tensor";
    return type == "fp4" && group == 16 && two_levels && with(nvfp4);
  }
  if (type == "fp4") return mx && with(mxfp4);
  if (type == "int8" && (by_row || by == "per_tensor")) {
    scheme.integers.insert({by_row ? 1 : 0, 0, 8, json_at(spec, "symmetric") == false});
    return true;
  }
  if (!is_among(type, {"fp8_e4m3", "fp8_e5m2"})) return false;
  if (by_row || by == "per_tensor") return with(by_row ? fp8_per_row : fp8_per_tensor);
  if (mx || group == 128) return with(mx ? mxfp8 : fp8_1x128);
  return by == "per_block" && json_at(spec, "block_size") == Json::array({128, 128}) && with(fp8_128x128);
}

// `by_class` has the configs of classes of layers, which no file records. A layer's tensors choose among them.
inline Scheme quark_scheme(const Json& config, const Json& by_class = {}) {
  Scheme scheme = plain_scheme("quant_method \"quark\"");
  scheme.u8_scales_are_e8m0 = true;
  const auto known = [&](const Json& each) {
    return json_at(each, "weight").is_null() || allow_quark_weight(scheme, each);
  };
  bool all_known = known(config);
  for (const auto& each : json_members(by_class)) all_known = known(each.second) && all_known;
  return all_known ? scheme : Scheme{scheme.marker};
}

inline std::string regex_of_shell_pattern(std::string_view pattern) {
  std::string regex = "^";
  for (const char c : pattern) {
    if (c == '*' || c == '?') {
      regex += c == '*' ? ".*" : ".";
    } else if (c == '!' && regex.back() == '[') {
      regex += '^';
    } else {
      regex.append(is_pattern_syntax(c) && c != '[' && c != ']' ? "\\" : "").push_back(c);
    }
  }
  return regex + "$";
}

// Gives the scheme of the layers that no pattern matches. If the patterns cannot be used, that refuses all quantized
// layers, and the dense ones still load.
inline Scheme read_quark_config(const Json& config, const KeyOrder& order, PatternCompiler compile,
                                NameRules<Scheme>& overrides) {
  PatternBudget budget;
  for (const auto* entry : members_in_order(json_at(config, "layer_quant_config"), order)) {
    const Status added =
        overrides.add(regex_of_shell_pattern(entry->first), quark_scheme(entry->second), compile, budget);
    if (added.ok()) continue;
    overrides = {};
    return {Text().add("Quark's layer_quant_config (", added.message(), ")").c_str()};
  }
  return quark_scheme(json_at(config, "global_quant_config"), json_at(config, "layer_type_quant_config"));
}

}  // namespace scant::detail
