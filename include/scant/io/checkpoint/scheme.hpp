// What a marker says about the bytes of a quantized layer. Each file of dialects/ reads one tool's markers into this.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "scant/format/descriptor.hpp"
#include "scant/io/config.hpp"

namespace scant::detail {

// One way in which a marker lets integer codes be stored.
struct IntegerScheme {
  // The block that shares a scale; 0 where it spans the axis.
  int64_t block_rows = 1;
  int64_t block_cols = 0;
  int bits = 8;
  bool needs_zero_points = false;
  bool needs_g_idx = false;

  auto fields() const { return std::tie(block_rows, block_cols, bits, needs_zero_points, needs_g_idx); }
  friend bool operator<(const IntegerScheme& a, const IntegerScheme& b) { return a.fields() < b.fields(); }
};

inline constexpr IntegerScheme int8_by_tensor{0, 0};
inline constexpr IntegerScheme int8_by_row{1, 0};

// A marker may allow several layouts, of which a layer's tensors pick one. It allows none if scant lacks them.
struct Scheme {
  std::string marker{};  // for messages; empty where the checkpoint has none

  std::vector<Layout> layouts{};                            // of FP8 and FP4
  std::vector<Layout> fp4_beside{};                         // where the marker speaks of FP8, but experts may be FP4
  std::vector<std::pair<int64_t, int64_t>> other_blocks{};  // the sizes of FP8 blocks that it has and scant lacks
  std::string fp4_lookalike{};                              // a format of the model whose tensors could pass for FP4's
  std::optional<Nibbles> nibbles{};                         // absent where it does not tell
  std::optional<Swizzle> swizzle{};
  int64_t row_padding = 1;        // rows are stored up to a multiple of this
  int64_t scale_col_padding = 1;  // and so may the columns of scales be
  int64_t rows_per_scale = 1;     // for blocks that are higher than the layout's
  bool fp8_may_be_u8 = false;
  bool u8_scales_are_e8m0 = false;
  bool inverse_scales = false;          // weight_scale_inv divides
  bool row_scales_are_columns = false;  // they are [N, 1] even beside a weight that is [K, N]
  const char* needs = nullptr;          // a tensor that each FP8 or FP4 layer must have

  std::set<IntegerScheme> integers{};
  std::optional<bool> codes_straddle{};  // whether packed integers run on from one word into the next

  bool readable() const { return !layouts.empty() || !fp4_beside.empty() || !integers.empty(); }
};

// The conventions of all tools but ComfyUI.
inline Scheme plain_scheme(std::string marker) {
  Scheme scheme{std::move(marker)};
  scheme.nibbles = Nibbles::low_first;
  scheme.swizzle = Swizzle::none;
  return scheme;
}

// What to try without a marker. Types and shapes tell these apart, but not their nibble order or swizzle.
inline Scheme unmarked_scheme() {
  Scheme scheme{"", {fp8_per_tensor, fp8_per_row, fp8_128x128, fp8_1x128, mxfp8, nvfp4, mxfp4}};
  scheme.integers = {int8_by_tensor, int8_by_row};
  return scheme;
}

inline void allow(Scheme& scheme, Layout layout) {
  if (std::count(scheme.layouts.begin(), scheme.layouts.end(), layout) == 0) scheme.layouts.push_back(layout);
}

// [rows, columns], or in early files "ROWSxCOLUMNS". Both are 0 for any other value.
inline std::pair<int64_t, int64_t> block_sizes(const Json& block) {
  Json::array_t sizes = json_items(block);
  const std::string text(json_text(block));
  if (const std::size_t x = text.find('x'); x != std::string::npos) sizes = {text.substr(0, x), text.substr(x + 1)};
  if (sizes.size() != 2) return {};
  const std::pair both(config_size(sizes[0]).value_or(0), config_size(sizes[1]).value_or(0));
  return both.first != 0 && both.second != 0 ? both : std::pair<int64_t, int64_t>();
}

// Adds the FP8 layout with these blocks, if scant has one.
inline void allow_fp8_block(Scheme& scheme, std::pair<int64_t, int64_t> block) {
  const auto [rows, cols] = block;
  if (rows == 128 && cols == 128) return allow(scheme, fp8_128x128);
  if (rows == 1 && (cols == 128 || cols == 32)) return allow(scheme, cols == 128 ? fp8_1x128 : mxfp8);
  const bool known = !scheme.other_blocks.empty() && scheme.other_blocks.back() == block;
  if (rows != 0 && cols != 0 && !known) scheme.other_blocks.push_back(block);
}

inline void keep_common(std::vector<Layout>& layouts, const std::vector<Layout>& others) {
  const auto lacking = [&](Layout each) { return std::count(others.begin(), others.end(), each) == 0; };
  layouts.erase(std::remove_if(layouts.begin(), layouts.end(), lacking), layouts.end());
}

// What two configs allow together. A convention that only one states counts.
inline Scheme both(Scheme first, const Scheme& second) {
  keep_common(first.layouts, second.layouts);
  keep_common(first.fp4_beside, second.fp4_beside);
  if (first.rows_per_scale != second.rows_per_scale) first.layouts.clear();
  for (auto each = first.integers.begin(); each != first.integers.end();) {
    each = second.integers.count(*each) != 0 ? std::next(each) : first.integers.erase(each);
  }
  if (!first.nibbles) first.nibbles = second.nibbles;
  if (first.needs == nullptr) first.needs = second.needs;
  if (first.fp4_lookalike.empty()) first.fp4_lookalike = second.fp4_lookalike;
  if (first.codes_straddle != second.codes_straddle) first.codes_straddle.reset();
  first.inverse_scales = first.inverse_scales || second.inverse_scales;
  first.other_blocks.insert(first.other_blocks.end(), second.other_blocks.begin(), second.other_blocks.end());
  return first;
}

}  // namespace scant::detail
