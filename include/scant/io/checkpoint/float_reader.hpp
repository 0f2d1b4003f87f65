// From FP8 or FP4 codes and their scales to an operand.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "scant/format/scales.hpp"
#include "scant/io/checkpoint/copies.hpp"
#include "scant/io/checkpoint/fit.hpp"

namespace scant::detail {

// One f32 that multiplies, or in a stack perhaps one for each expert. compressed-tensors' global scales divide.
inline Result<View> scalar_factor(const Members& members, const Member& member, int64_t experts, Copies& copies) {
  const View& v = member.view;
  if (!v.present()) return View();
  const bool by_expert = experts != 0 && v.size() == experts && v.rank() > 0 && v.shape()[0] == experts;
  if ((v.size() != 1 && !by_expert) || !is_wide(v.dtype())) {
    return members.problem(StatusCode::unsupported, member, " must be one f32, f16 or bf16 scale",
                           experts != 0 ? ", or one for each expert" : "");
  }
  return copies.as_f32(v.reshaped({v.size()}), ends_with(member.name, "_global_scale"));
}

// The parts have their outputs first, and in a stack a leading axis.
class FloatReader {
 public:
  FloatReader(const Members& members, Scheme scheme, QuantizedMembers parts, Copies& copies)
      : members_(members), scheme_(std::move(scheme)), parts_(std::move(parts)), copies_(copies) {}

  // A plain cast to FP8 has no scale, and NVFP4 may have one level. Where `may_omit` is false, both must be there.
  Result<Operand> read_weight(bool may_omit) {
    View& scale = parts_.scale.view;
    if (!scale.present()) {
      if (!may_omit || !scheme_.marker.empty() || !is_fp8(parts_.codes.view.dtype())) return missing("weight_scale");
      static constexpr float one = 1.0F;
      parts_.scale = {"a scale of 1", parts_.is_stack() ? stack_of(view(&one, {1}), experts(), 0) : view(&one, {1})};
    }
    if (scheme_.u8_scales_are_e8m0 && scale.dtype() == DType::u8 && is_fp8(parts_.codes.view.dtype())) {
      scale = retyped(scale, DType::e8m0);
    }
    SCANT_DETAIL_TRY(repeat_scales());
    drop_padding_of_scales();
    // Even with no marker, these names mean DeepSeek's 128x128 blocks, also where one block covers the matrix.
    const QuantizedMembers first = parts_.first();
    if ((named_inverse() || parts_.scale.name == "scale") && first.scale.view.rank() == 2) {
      std::stable_partition(scheme_.layouts.begin(), scheme_.layouts.end(), [](Layout l) { return l == fp8_128x128; });
    }
    const Result<Layout> layout = fit_layout(members_, scheme_, first);
    if (!layout.ok()) return layout.status();
    const bool one_level = may_omit && (scheme_.marker.empty() || parts_.codes.name == "qdata");
    if (format_of(*layout).has_global_scale && !parts_.global_scale.view.present() && !one_level) {
      return missing(parts_.codes.name == "weight_packed" ? "weight_global_scale" : "weight_scale_2");
    }
    const View grid = fitted_scale(*layout, first).value_or(View());
    return join(*layout, parts_.is_stack() ? stack_of(grid, experts(), scale.strides()[0]) : grid);
  }

 private:
  int64_t experts() const { return parts_.is_stack() ? parts_.codes.view.shape()[0] : 0; }
  bool named_inverse() const { return ends_with(parts_.scale.name, "scale_inv"); }

  Status repeat_scales() {
    const QuantizedMembers first = parts_.first();
    const Dims& shape = first.codes.view.shape();
    const Dims& grid = first.scale.view.shape();
    const int64_t times = scheme_.rows_per_scale;
    if (times == 1 || !is_fp8(first.codes.view.dtype())) return {};
    if (grid.rank() != 2 || grid[0] != ceil_div(shape[0], times) || grid[1] > shape[1]) {
      return members_.problem(StatusCode::invalid_file, parts_.codes, " and ", parts_.scale, " do not fit ",
                              scheme_.marker);
    }
    View& scale = parts_.scale.view;
    const Result<View> rows = copies_.repeat_rows(parts_.is_stack() ? scale : stack_of(scale, 1, 0), times, shape[0]);
    if (rows.ok()) scale = parts_.is_stack() ? *rows : rows->at(0);
    return rows.status();
  }

  // ModelOpt can pad NVFP4's scales to more columns than its codes need.
  void drop_padding_of_scales() {
    View& scale = parts_.scale.view;
    if (scheme_.scale_col_padding == 1 || parts_.is_stack() || scale.rank() != 2) return;
    const int64_t rows = scale.shape()[0];
    const int64_t cols = parts_.codes.view.shape()[1] / 8;
    const int64_t stored = scale.shape()[1];
    if (stored == cols || stored != round_up(cols, scheme_.scale_col_padding)) return;
    if (scheme_.swizzle != Swizzle::tile_32_4_4) {
      scale = scale.slice(1, 0, cols);
    } else if (rows % 128 == 0) {
      scale = scale.reshaped(banded_grid(scale.shape())).slice(1, 0, 128 * round_up(cols, 4));
    }
  }

  // With no config, weight_scale_inv is DeepSeek's, which multiplies, or GPTQModel's, which divides. The latter is
  // never below 1, and multiplying by more than 16 would give weights in the thousands.
  Status check_multiplies(const View& scale) const {
    bool large = false;
    for (int64_t i = 0, count = scale.size(); i < count; ++i) {
      const auto value = read<float>(static_cast<const uint8_t*>(scale.data()) + 4 * i);
      if (value < 1) return {};
      large = large || value > 16;
    }
    if (!large) return {};
    return members_.problem(StatusCode::unsupported, parts_.scale,
                            " is so large that it may divide, as GPTQModel's does, and ",
                            "no config states weight_scale_semantics; put the model's config.json beside the file");
  }

  Result<Operand> join(Layout layout, const View& grid) {
    const bool divides = named_inverse() && scheme_.inverse_scales;
    if (divides && format_of(layout).has_byte_scales()) return members_.unreadable(parts_.scale, scheme_.marker);
    const Result<View> scale = format_of(layout).has_byte_scales() ? grid : copies_.as_f32(grid, divides);
    if (!scale.ok()) return scale.status();
    if ((named_inverse() || parts_.scale.name == "scale") && scheme_.marker.empty() && scale->dtype() == DType::f32) {
      SCANT_DETAIL_TRY(check_multiplies(*scale));
    }
    const Result<View> global = scalar_factor(members_, parts_.global_scale, experts(), copies_);
    if (!global.ok()) return global.status();
    for (int64_t i = 0; i < global->size() && parts_.global_scale.name == "weight_global_scale"; ++i) {
      const Status usable = check_given_scale("weight_global_scale", "its reciprocal", global->at(i), Device{});
      if (!usable.ok()) return members_.problem(StatusCode::invalid_file, usable.message());
    }
    Result<Operand> weight = scaled(layout, parts_.codes.view, *scale, *global);
    if (!weight.ok()) return members_.problem(StatusCode::invalid_file, weight.message());
    return weight;
  }

  Status missing(const char* member) const { return members_.missing("the scale ", member); }

  const Members& members_;
  Scheme scheme_;
  QuantizedMembers parts_;
  Copies& copies_;
};

}  // namespace scant::detail
