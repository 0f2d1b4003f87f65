// Matches a layer's codes and scales against the layouts that its marker allows.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "scant/format/checks.hpp"
#include "scant/io/checkpoint/members.hpp"
#include "scant/io/checkpoint/parts.hpp"
#include "scant/io/checkpoint/scheme.hpp"

namespace scant::detail {

// Tools give one grid several shapes: a scalar of any rank, swizzled bytes in any shape (torchao: tiles of 32 x 16),
// or block scales with an axis of 1 after each of their own (ModelOpt). Any other stays as it is, to be refused.
inline View as_grid(Layout layout, const View& scale, const Dims& grid) {
  if (scale.size() != grid[0] * grid[1] || !scale.contiguous()) return scale;
  const bool any_shape = layout.scaling == Scaling::tensor || layout.swizzle != Swizzle::none;
  return any_shape || scale.shape() == Dims{grid[0], 1, grid[1], 1} ? scale.reshaped(grid) : scale;
}

// The scales, shaped as scaled() takes them, if the tensors' types and shapes are those of this layout.
inline std::optional<View> fitted_scale(Layout layout, const QuantizedMembers& parts) {
  const View& codes = parts.codes.view;
  const DType stored = parts.scale.view.dtype();
  const Format format = format_of(layout);
  if (!holds(codes.dtype(), layout.format)) return std::nullopt;
  if (parts.global_scale.view.present() && !format.has_global_scale) return std::nullopt;
  const bool widens = is_wide(stored) || (stored == DType::e8m0 && format.block_cols == 128);
  if (format.has_byte_scales() ? !holds(stored, format.scale) : !widens) return std::nullopt;
  const Result<Storage> need = storage(layout, codes.shape()[0], codes.shape()[1] * codes_per_element(layout.format));
  if (!need.ok()) return std::nullopt;
  const View scale = as_grid(layout, parts.scale.view, need->scale_shape);
  if (!is_scale_shape(layout, scale.shape(), need->scale_shape)) return std::nullopt;
  return scale;
}

// The scheme's layouts that the codes' type admits, under the scheme's conventions. FP8 codes name their own format.
inline std::vector<Layout> candidate_layouts(const Scheme& scheme, DType codes) {
  std::vector<Layout> candidates;
  for (Layout layout : scheme.layouts) {
    const bool fp8 = is_fp8(layout.format);
    if (is_fp8(codes) ? !fp8 : fp8 && !scheme.fp8_may_be_u8) continue;
    if (is_fp8(codes)) layout.format = codes;
    if (format_of(layout).family == Family::fp4) layout.nibbles = scheme.nibbles.value_or(Nibbles::low_first);
    if (format_of(layout).has_byte_scales()) layout.swizzle = scheme.swizzle.value_or(Swizzle::none);
    candidates.push_back(layout);
    if (format_of(layout).has_byte_scales() && !scheme.swizzle) candidates.push_back(layout.with(Swizzle::tile_32_4_4));
  }
  return candidates;
}

inline Status no_layout_fits(const Members& members, const Scheme& scheme, const QuantizedMembers& parts,
                             const std::vector<Layout>& candidates) {
  Text text;
  text.add(parts.codes, " and ", parts.scale);
  if (parts.global_scale.view.present()) text.add(" and ", parts.global_scale);
  if (scheme.marker.empty() && candidates.size() != 1) {
    return members.problem(StatusCode::unsupported, text,
                           " fit no FP8 or FP4 layout that scant reads; put the model's config.json beside the file, "
                           "or take the parts from tensor()");
  }
  text.add(" do not fit ", scheme.marker.empty() ? "the layout" : scheme.marker);
  if (candidates.empty()) return members.problem(StatusCode::invalid_file, text);
  const Layout layout = candidates[0];
  const Dims& shape = parts.codes.view.shape();
  const Result<Storage> need = storage(layout, shape[0], shape[1] * codes_per_element(layout.format));
  if (!need.ok()) return members.problem(StatusCode::invalid_file, text, ": ", need.message());
  return members.problem(
      StatusCode::invalid_file, text, ": ", layout, " needs a scale ", need->scale_dtype, " ", need->scale_shape,
      format_of(layout).has_byte_scales() ? "; for a converted file, set LayerOptions::swizzle" : "");
}

inline Status check_conventions(const Members& members, const Scheme& scheme, Layout layout) {
  const bool nibbles = format_of(layout).family == Family::fp4 && !scheme.nibbles;
  const bool swizzle = format_of(layout).has_byte_scales() && !scheme.swizzle;
  if (!nibbles && !swizzle) return {};
  const char* both = nibbles && swizzle ? " and " : "";
  return members.problem(
      StatusCode::invalid_argument, "no marker states its ", nibbles ? "nibble order" : "", both,
      swizzle ? "swizzle" : "", ", which the bytes cannot tell; set ", nibbles ? "LayerOptions::nibbles" : "", both,
      swizzle ? "LayerOptions::swizzle" : "",
      scheme.marker.empty() ? ", or put the model's config.json beside the file (ComfyUI writes high_first and 32_4_4; "
                              "ModelOpt, low_first and none)"
                            : "");
}

// A layer's tensors choose among the config's blocks, and two sizes can give one grid, as 96 and 128 do for 192 values.
inline Status check_no_other_block(const Members& members, const Scheme& scheme, Layout layout,
                                   const QuantizedMembers& parts) {
  if (layout != fp8_128x128.with(layout.format) && layout != fp8_1x128.with(layout.format)) return {};
  const Dims& shape = parts.codes.view.shape();
  const auto blocks = [&](int axis, int64_t size) { return shape[axis] / size + (shape[axis] % size != 0 ? 1 : 0); };
  const int64_t height = format_of(layout).block_rows;
  const Dims grid{blocks(0, height), blocks(1, 128)};
  for (const auto& [rows, cols] : scheme.other_blocks) {
    const bool alike = (rows == height || grid[0] == 1) && (cols == 128 || grid[1] == 1);
    if (alike || grid != Dims{blocks(0, rows), blocks(1, cols)}) continue;
    return members.problem(StatusCode::unsupported, parts.scale, " also fits the blocks of ", Dims{rows, cols}, " in ",
                           scheme.marker, ", which scant does not read; tensor() gives the parts as stored");
  }
  return {};
}

inline Status check_no_lookalike(const Members& members, const Scheme& scheme, Layout layout,
                                 const QuantizedMembers& parts) {
  const bool typed = parts.scale.view.dtype() == DType::e4m3;
  if (format_of(layout).family != Family::fp4 || scheme.fp4_lookalike.empty() || typed) return {};
  return members.unreadable(parts.codes, "a config that has " + scheme.fp4_lookalike + " beside FP4");
}

// The first layout that fits. Two FP8 layouts fit only a matrix so small that they give the same values.
inline Result<Layout> fit_layout(const Members& members, const Scheme& scheme, const QuantizedMembers& parts) {
  const std::vector<Layout> candidates = candidate_layouts(scheme, parts.codes.view.dtype());
  std::optional<Layout> chosen;
  for (const Layout layout : candidates) {
    if (!fitted_scale(layout, parts)) continue;
    if (!chosen) {
      SCANT_DETAIL_TRY(check_conventions(members, scheme, layout));
      SCANT_DETAIL_TRY(check_no_other_block(members, scheme, layout, parts));
      SCANT_DETAIL_TRY(check_no_lookalike(members, scheme, layout, parts));
      chosen = layout;
    } else if (format_of(layout).family == Family::fp4 && layout.scaling != chosen->scaling) {
      return members.problem(StatusCode::invalid_file, parts.scale,
                             " may be NVFP4's scales or MXFP4's; store them as F8_E4M3 or F8_E8M0");
    }
  }
  if (chosen) return *chosen;
  return no_layout_fits(members, scheme, parts, candidates);
}

}  // namespace scant::detail
