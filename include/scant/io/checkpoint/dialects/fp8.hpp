// The method "fp8" of DeepSeek, transformers and GPTQModel, and its kin in vLLM and SGLang.
#pragma once

#include <string>
#include <vector>

#include "scant/io/checkpoint/config_sources.hpp"
#include "scant/io/checkpoint/scheme.hpp"

namespace scant::detail {

inline bool is_fp8_method(const std::string& method) {
  return is_among(method, {"fp8", "fbgemm_fp8", "w8a8_fp8", "deepseek_v4_fp8", "mxfp8", "w4afp8"});
}

// The blocks in the config, or in one of GPTQModel's overrides.
inline void allow_fp8(Scheme& scheme, const Json& config) {
  const Json& block = json_at(config, "weight_block_size");
  const std::string by = setting(config, {"weight_scale_method"}).word();
  if (!block.is_null() && scheme.marker.size() < 300) scheme.marker += " with weight_block_size " + json_shown(block);
  if (!block.is_null()) return allow_fp8_block(scheme, block_sizes(block));
  if (by == "tensor" || by == "row") allow(scheme, by == "row" ? fp8_per_row : fp8_per_tensor);
}

// The codes' type stands for `fmt`, `format` and `expert_dtype`, and the scales' for `scale_fmt`.
inline Scheme fp8_scheme(const Json& config) {
  const std::string method = method_name(config);
  Scheme scheme = plain_scheme("quant_method " + json_shown(method_of(config).value));
  scheme.u8_scales_are_e8m0 = true;
  scheme.row_scales_are_columns = method == "fbgemm_fp8";
  // The experts of w4afp8 are int4.
  if (method != "w4afp8") scheme.fp4_beside = {mxfp4};
  if (setting(config, {"moe_quant_algo"}).word() == "nvfp4") scheme.fp4_beside.push_back(nvfp4);
  allow_fp8(scheme, config);
  // transformers reads an absent size as 128x128, and a null one as no blocks.
  if (!setting(config, {"weight_block_size", "weight_scale_method"}).present()) {
    scheme.layouts = method == "mxfp8" ? std::vector{mxfp8} : std::vector{fp8_per_tensor, fp8_per_row, fp8_128x128};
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
  // Blocks such as [32, 32] run as those of one row, with their scales repeated.
  if (parts.size() == 1 && scheme.other_blocks.size() == 1) {
    const auto [rows, cols] = scheme.other_blocks[0];
    scheme.other_blocks.clear();
    scheme.rows_per_scale = rows;
    allow_fp8_block(scheme, {1, cols});
  }
  return scheme;
}

}  // namespace scant::detail
