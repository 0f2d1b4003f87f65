// ComfyUI marks each layer: with a tensor of JSON, or in a list in the header.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "scant/io/checkpoint/config_sources.hpp"
#include "scant/io/checkpoint/members.hpp"
#include "scant/io/checkpoint/scheme.hpp"

namespace scant::detail {

// `entry` is {"format": NAME}, or in early files the name alone.
inline std::string comfy_format(const Json& entry) {
  return lowered(json_text(entry.is_string() ? entry : json_at(entry, "format")));
}

// A rotated weight needs rotated activations.
inline bool is_comfy_rotated(const Json& entry) {
  return is_set(json_at(entry, "convrot")) || is_set(json_at(json_at(entry, "params"), "convrot")) ||
         starts_with(comfy_format(entry), "convrot");
}

// full_precision_matrix_mult only keeps ComfyUI from quantizing the activations.
inline Scheme comfy_scheme(const Json& entry) {
  Scheme scheme{"ComfyUI's marker " + json_shown(entry)};
  scheme.nibbles = Nibbles::high_first;
  scheme.swizzle = Swizzle::tile_32_4_4;
  scheme.fp8_may_be_u8 = true;
  if (is_comfy_rotated(entry)) return scheme;
  const std::string format = comfy_format(entry);
  if (format == "float8_e4m3fn") scheme.layouts = {fp8_per_tensor, fp8_per_row};
  if (format == "float8_e5m2") scheme.layouts = {fp8_per_tensor.with(DType::e5m2), fp8_per_row.with(DType::e5m2)};
  if (format == "int8_tensorwise") scheme.integers = {int8_by_tensor, int8_by_row};
  if (format == "mxfp8" || format == "nvfp4") {
    scheme.layouts = {format == "mxfp8" ? mxfp8 : nvfp4};
    scheme.row_padding = format_of(scheme.layouts[0]).block_cols;
  }
  return scheme;
}

class ComfyMarkers {
 public:
  Status read_header(const io::Safetensors& file) {
    const auto text = file.metadata().find("_quantization_metadata");
    if (text == file.metadata().end()) return {};
    Json comfy;
    SCANT_DETAIL_TRY(parse_json_object(file.path(), text->first, text->second, RepeatedKeys::last_wins, comfy));
    for (const auto& [prefix, entry] : json_members(json_at(comfy, "layers"))) {
      if (*layers_.emplace(prefix, entry).first == entry) continue;
      return bad_file(file.path(), text->first, " contradicts another shard's on layer ", in_quotes(prefix));
    }
    return {};
  }

  // The layer's marker, or null. Its own tensor must agree with the header's list, if that is ComfyUI's.
  Result<Json> marker_of(const Shards& shards, Members& layer, bool list_is_comfyuis) const {
    const Json& listed = entry_of(layer.prefix());
    Member tensor;
    SCANT_DETAIL_TRY(layer.take({"comfy_quant"}, tensor));
    if (!layer.has("comfy_quant")) return Json(listed);
    Json own;
    SCANT_DETAIL_TRY(parse_marker(shards, layer.full_name(tensor.name), tensor.view, own));
    if (listed.is_null() || !list_is_comfyuis) return own;
    if (comfy_format(own) == comfy_format(listed) && is_comfy_rotated(own) == is_comfy_rotated(listed)) return own;
    return layer.problem(StatusCode::invalid_file, "its comfy_quant ", json_shown(own),
                         " contradicts the header's _quantization_metadata ", json_shown(listed),
                         "; remove the one that does not belong to these weights");
  }

 private:
  // The list may name layers as they are once ComfyUI has taken the diffusion model out of a full checkpoint.
  const Json& entry_of(const std::string& prefix) const {
    constexpr std::string_view outer = "model.diffusion_model.";
    const Json& entry = json_at(layers_, prefix);
    return entry.is_null() && starts_with(prefix, outer) ? json_at(layers_, prefix.substr(outer.size())) : entry;
  }

  static Status parse_marker(const Shards& shards, const std::string& name, const View& bytes, Json& entry) {
    const std::string what = "tensor " + in_quotes(name);
    if (bytes.dtype() != DType::u8) {
      return bad_file(shards.path_of(name), what, " has dtype ", bytes.dtype(), ", but must be JSON text in u8");
    }
    const std::string_view text(static_cast<const char*>(bytes.data()), static_cast<std::size_t>(bytes.size()));
    return parse_json_object(shards.path_of(name), what, text, RepeatedKeys::last_wins, entry);
  }

  Json layers_ = Json::object();
};

}  // namespace scant::detail
