// The FP8 and FP4 layers of Intel's AutoRound. Its integer layers are GPTQ's or AWQ's, and gptq.hpp reads their keys.
#pragma once

#include <cstdint>
#include <string>

#include "scant/io/checkpoint/config_sources.hpp"
#include "scant/io/checkpoint/scheme.hpp"

namespace scant::detail {

// `entry` is the config, or a layer's settings in its extra_config.
inline void allow_auto_round_type(Scheme& scheme, const Json& config, const Json& entry) {
  const auto value = [&](const char* key) -> const Json& { return json_at(entry.contains(key) ? entry : config, key); };
  const std::string type = lowered(json_text(value("data_type")));
  const int64_t bits = config_integer(value("bits")).value_or(4);
  if (bits >= 16 || type.empty() || starts_with(type, "int")) return;
  if (starts_with(type, "mx_fp") && (bits == 4 || bits == 8)) return allow(scheme, bits == 4 ? mxfp4 : mxfp8);
  if (starts_with(type, "nv_fp") && bits == 4) return allow(scheme, nvfp4);
  if (bits == 4) scheme.fp4_lookalike = "data_type " + in_quotes(type);
  if (!starts_with(type, "fp") || bits != 8) return;
  allow(scheme, fp8_per_tensor);
  allow(scheme, fp8_per_row);
  allow_fp8_block(scheme, block_sizes(value("group_size")));
}

// A layer's tensors choose among all the types in the config.
inline Scheme auto_round_scheme(const Json& config) {
  Scheme scheme = plain_scheme("AutoRound's data_type " + json_shown(json_at(config, "data_type")));
  allow_auto_round_type(scheme, config, config);
  for (const auto& entry : json_members(json_at(config, "extra_config"))) {
    allow_auto_round_type(scheme, config, entry.second);
  }
  return scheme;
}

}  // namespace scant::detail
