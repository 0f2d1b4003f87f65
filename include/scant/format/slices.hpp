// Where each format may be cut, and the views that a slice of it has.
#pragma once

#include <cstdint>

#include "scant/format/gptq_operand.hpp"

namespace scant {

// Of a weight [N, K]. The products of slices along n are joined, and those of slices along k are added.
enum class SliceAxis : uint8_t { n = 0, k = 1 };

template <>
struct detail::Names<SliceAxis> {
  static constexpr const char* what = "axis";
  static constexpr const char* names[] = {"n", "k"};
};

namespace detail {

struct SliceRange {
  SliceAxis axis;
  int64_t begin;
  int64_t end;

  bool along_n() const { return axis == SliceAxis::n; }
  int64_t size() const { return end - begin; }
  // What holds the range, in a tensor that has an element for each `block` values.
  View cut(const View& v, int dim, int64_t block = 1) const {
    return v.slice(dim, begin / block, ceil_div(end, block));
  }
};

// A cut along K keeps blocks of codes whole. Without a g_idx it keeps groups whole too, since a group is then found by
// its place.
inline int64_t gptq_input_step(const Operand& w) {
  const int64_t size = w.gptq_layout().group_size;
  if (gptq_tensors(w).scattered || size < 0 || size >= w.cols()) return block_codes;
  int64_t step = size;
  while (step % block_codes != 0) step *= 2;
  return step;
}

inline int64_t step_along(const Operand& w, SliceAxis axis) {
  const Format format = format_of(w);
  if (format.family == Family::gptq) return axis == SliceAxis::n ? column_step(format.bits) : gptq_input_step(w);
  const bool swizzled = format.swizzle != Swizzle::none;
  if (axis == SliceAxis::n) return swizzled ? 128 : max(format.block_rows, 1);
  return max(format.block_cols, 1) * (swizzled ? 4 : 1);
}

// Swizzled scales as bands of 128 rows, whatever shape they were given in. A stack's axis stays in front.
inline View swizzled_bands(const Operand& w, int stacked) {
  const View& scale = w.scale();
  const int64_t cols = w.data().shape()[stacked + 1] * codes_per_element(w.layout().format);
  const Dims bands = banded_grid(padded_grid(w.data().shape()[stacked], format_of(w).grid_cols(cols)));
  if (!(stacked != 0 ? scale.at(0) : scale).contiguous()) return scale;
  const View all = stacked != 0 ? view(scale.data(), scale.dtype(), {w.experts(), bands[0], bands[1]},
                                       {scale.strides()[0], bands[1], 1})
                                : view(scale.data(), scale.dtype(), bands);
  return all.on(scale.device());
}

inline View sliced_scale(const Operand& w, const SliceRange& range, int stacked) {
  const Format format = format_of(w);
  const int64_t block = format.block_cols;
  if (w.layout().swizzle != Swizzle::none) {
    const View bands = swizzled_bands(w, stacked);
    if (range.along_n()) return range.cut(bands, stacked, 128);
    const int64_t tile = 4 * block;
    return bands.slice(stacked + 1, range.begin / tile * swizzled_quad_step,
                       ceil_div(range.end, tile) * swizzled_quad_step);
  }
  if (!range.along_n()) return block == 0 ? w.scale() : range.cut(w.scale(), stacked + 1, block);
  return format.block_rows == 0 ? w.scale() : range.cut(w.scale(), stacked, format.block_rows);
}

// This and the next two give the slice with the padding that its format needs.
inline Result<Operand> matrix_slice(const Operand& w, SliceRange range) {
  const Layout layout = w.layout();
  const int stacked = w.data().rank() - 2;
  if (!range.along_n() && format_of(w).has_byte_scales()) range.end = round_up(range.end, format_of(w).block_cols);
  const View data = range.along_n() ? range.cut(w.data(), stacked)
                                    : range.cut(w.data(), stacked + 1, codes_per_element(layout.format));
  if (layout.scaling == Scaling::none) return Operand(data);
  return scaled(layout, data, sliced_scale(w, range, stacked), w.global_scale());
}

// Zero points are cut between words, so the borrows of v1 stay whole.
inline Operand gptq_outputs_slice(const Operand& w, SliceRange range) {
  GptqTensors rest = gptq_tensors(w);
  const int bits = rest.layout.bits;
  const int last = w.data().rank() - 1;
  range.end = round_up(range.end, column_step(bits));
  rest.qzeros = rest.qzeros.slice(last, range.begin * bits / 32, range.end * bits / 32);
  return gptq_operand(range.cut(w.data(), last), range.cut(w.scale(), last), rest);
}

inline Operand gptq_inputs_slice(const Operand& w, SliceRange range) {
  GptqTensors rest = gptq_tensors(w);
  GptqLayout& layout = rest.layout;
  int64_t& groups = rest.sorted.groups;
  const int stacked = w.data().rank() - 2;
  range.end = round_up(range.end, block_codes);
  const View words =
      w.data().slice(stacked, range.begin / block_codes * layout.bits, range.end / block_codes * layout.bits);
  if (rest.scattered) {
    // Any input may be of any group, so all groups stay, each with fewer inputs.
    if (group_count(layout, range.size()) != groups) layout.group_size = ceil_div(range.size(), groups);
    rest.g_idx = range.cut(rest.g_idx, stacked);
    return gptq_operand(words, w.scale(), rest);
  }
  const int64_t first = layout.group_size < 0 ? 0 : range.begin / layout.group_size;
  groups = group_count(layout, range.size());
  rest.qzeros = rest.qzeros.slice(stacked, first, first + groups);
  rest.g_idx = {};
  return gptq_operand(words, w.scale().slice(stacked, first, first + groups), rest);
}

inline Result<Operand> padded_slice(const Operand& w, const SliceRange& range) {
  if (w.layout().scaling != Scaling::gptq) return matrix_slice(w, range);
  return range.along_n() ? gptq_outputs_slice(w, range) : gptq_inputs_slice(w, range);
}

}  // namespace detail
}  // namespace scant
