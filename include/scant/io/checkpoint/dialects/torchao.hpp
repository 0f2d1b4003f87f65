// torchao flattens a weight into _weight_qdata, _weight_scale and so on, and describes it in the header.
#pragma once

#include <cstdint>
#include <string>

#include "scant/io/checkpoint/config_sources.hpp"
#include "scant/io/checkpoint/scheme.hpp"

namespace scant::detail {

// `entry` has the weight's class and attributes.
inline Scheme torchao_scheme(const Json& entry, const Dims& shape) {
  const std::string_view type = json_text(json_at(entry, "_type"));
  const Json& attributes = json_at(entry, "_data");
  Scheme scheme = plain_scheme("torchao's " + printable(type));
  if (is_set(json_at(attributes, "is_swizzled_scales"))) scheme.swizzle = Swizzle::tile_32_4_4;
  const std::string_view element = json_text(json_at(json_at(attributes, "elem_dtype"), "_data"));
  const int64_t length = config_size(json_at(attributes, "block_size")).value_or(0);
  if (type == "NVFP4Tensor" && length == 16) scheme.layouts = {nvfp4};
  if (type == "MXTensor" && length == 32 && starts_with(element, "float8")) scheme.layouts = {mxfp8};
  if (type == "MXTensor" && length == 32 && starts_with(element, "float4")) scheme.layouts = {mxfp4};

  // The other classes have a size for each axis.
  const Json::array_t& sizes = json_items(json_at(attributes, "block_size"));
  if (sizes.size() < 2 || sizes.size() != static_cast<std::size_t>(shape.rank())) return scheme;
  const auto [rows, cols] = block_sizes(Json::array_t(sizes.end() - 2, sizes.end()));
  if (type == "Float8Tensor") {
    scheme.layouts = {fp8_per_tensor, fp8_per_row};
    allow_fp8_block(scheme, {rows, cols});
  } else if (is_among(type, {"Int8Tensor", "IntxUnpackedToInt8Tensor"}) && rows != 0) {
    scheme.integers = {int8_by_row, {rows, cols}};
  }
  return scheme;
}

// The header has an entry under the name of each parameter, which for a stack of experts may be the prefix itself.
inline Result<Scheme> torchao_scheme(const Shards& shards, const std::string& prefix, const Dims& shape) {
  for (const io::Safetensors& file : shards.files()) {
    for (const std::string& key : {prefix + ".weight", prefix}) {
      const auto text = file.metadata().find(key);
      if (text == file.metadata().end()) continue;
      Json entry;
      SCANT_DETAIL_TRY(parse_json_object(file.path(), in_quotes(key), text->second, RepeatedKeys::last_wins, entry));
      return torchao_scheme(entry, shape);
    }
  }
  return Scheme{"torchao's names without their entry in the header's metadata"};
}

}  // namespace scant::detail
