// Mistral's own format, with consolidated.safetensors and params.json. Its scales are qscale_weight and qscale_act.
#pragma once

#include "scant/io/checkpoint/dialects/fp8.hpp"

namespace scant::detail {

// `config` is the `quantization` of params.json.
inline Scheme mistral_scheme(const Json& config) {
  const Setting format = setting(config, {"qformat_weight"});
  if (format.word() != "fp8_e4m3") return {"Mistral's qformat_weight " + json_shown(format.value)};
  Json fp8{{"quant_method", "fp8"}};
  if (setting(config, {"qscheme_weight"}).word() == "block") {
    fp8["weight_block_size"] = Json::array({json_at(config, "block_size_out"), json_at(config, "block_size_in")});
  }
  return fp8_scheme(fp8);
}

}  // namespace scant::detail
