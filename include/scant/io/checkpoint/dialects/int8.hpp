// Plain int8 weights, as SGLang, bitsandbytes and ChatGLM store them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>

#include "scant/io/checkpoint/config_sources.hpp"
#include "scant/io/checkpoint/scheme.hpp"

namespace scant::detail {

inline bool is_int8_method(const std::string& method) {
  return is_among(method, {"w8a8_int8", "blockwise_int8", "int8", "bitsandbytes", "bitsandbytes_8bit"});
}

inline Scheme int8_scheme(const Json& config) {
  Scheme scheme{"quant_method " + json_shown(method_of(config).value)};
  const Json& block = json_at(config, "weight_block_size");
  if (block.is_null()) scheme.integers = {int8_by_tensor, int8_by_row};
  if (const auto [rows, cols] = block_sizes(block); rows != 0) scheme.integers = {{rows, cols}};
  return scheme;
}

// ChatGLM gives int8 codes and pairs of int4 the same names and types. `bits` is its config's quantization_bit.
inline Scheme chatglm_scheme(const Json& bits) {
  Scheme scheme{"ChatGLM's quantization_bit " + json_shown(bits)};
  if (config_integer(bits) == 8) scheme.integers = {int8_by_row};
  return scheme;
}

// For a layer that has lost its config. ChatGLM's int4 codes stop at -7, so no nibble is 8, while about one in 16 of
// the low nibbles of int8 weights is. The rows of both kinds reach their largest code.
inline bool may_be_chatglm_int4(const View& codes, const View& scale) {
  if (scale.dtype() == DType::f32 || scale.rank() != 1 || codes.rank() != 2 || codes.size() < 256) return false;
  const auto* first = static_cast<const uint8_t*>(codes.data());
  const auto has_nibble = [&](int nibble) {
    return std::any_of(first, first + codes.size(),
                       [&](int byte) { return byte % 16 == nibble || byte / 16 == nibble; });
  };
  return !has_nibble(8) && has_nibble(7) && has_nibble(9);
}

}  // namespace scant::detail
