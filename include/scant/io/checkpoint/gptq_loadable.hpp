// The same weights as a GPTQ layer, in a width and a group size that GPTQModel loads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "scant/format/gptq_operand.hpp"
#include "scant/io/checkpoint/recode.hpp"

namespace scant::detail {

// GPTQModel's groups span the row, or are a power of two in this range.
inline constexpr int64_t min_loadable_group = 16;
inline constexpr int64_t max_loadable_group = 1024;

// It takes widths other than 2, 4 and 8 only in whole blocks, so other sizes need the next of those widths. A group
// that it lacks is cut into the largest that divide it. Gives a group_size of 0 if none does.
inline GptqLayout loadable_layout(const Operand& weight) {
  GptqLayout layout = weight.gptq_layout();
  if (32 % layout.bits != 0 && (weight.rows() % block_codes != 0 || weight.cols() % block_codes != 0)) {
    layout = {GptqFormat::gptq_v2, layout.bits < 4 ? 4 : 8, layout.group_size};
  }
  const int64_t size = layout.group_size;
  if (size < 0) return layout;
  const int64_t part = min(size & -size, max_loadable_group);
  const bool one_group = size >= weight.cols() && weight.cols() != 0;
  if (part != size || part < min_loadable_group)
    layout.group_size = one_group ? -1 : part < min_loadable_group ? 0 : part;
  return layout;
}

// The g_idx under `to`, in which each old group has become `parts` groups.
inline Status split_groups(const Matrix& w, GptqLayout to, int64_t parts, const MutView& g_idx) {
  fill_groups_in_order(to, g_idx);
  std::vector<int64_t> seen(static_cast<std::size_t>(w.sorted.groups));
  for (int64_t k = 0; k < w.cols && w.g_idx != nullptr; ++k) {
    const int64_t old = w.group_of(k);
    const int64_t group = old * parts + min(seen[static_cast<std::size_t>(old)]++ / max(to.group_size, 1), parts - 1);
    if (group >= group_count(to, w.cols)) {
      return fail(StatusCode::invalid_argument, "has g_idx[", k, "] = ", old, ", but GPTQModel has no such group in ",
                  w.cols, " inputs; quantize the layer without its padding");
    }
    static_cast<int32_t*>(g_idx.data())[k] = static_cast<int32_t>(group);
  }
  return {};
}

// Row `from_row` of `from` to row `to_row` of `to`, for as many codes as `to` holds.
inline void widen_row(const Matrix& from, const BlockFormat& from_format, int64_t from_row, const MutMatrix& to,
                      const BlockFormat& to_format, int64_t to_row) {
  const int64_t length = to.cols * 32 / to_format.bits;
  for (int64_t first = 0; first < length; first += block_codes) {
    const BlockCodes codes =
        read_block(from, from_format, block_at(from_row, first, from.cols * 32 / from_format.bits));
    write_block(to, to_format, block_at(to_row, first, length), codes);
  }
}

// A failure's message follows the layer's name.
inline Result<Operand> loadable_gptq(const Operand& weight, Copies& copies) {
  const GptqLayout from = weight.gptq_layout();
  const GptqLayout to = loadable_layout(weight);
  if (to.group_size == 0) {
    return fail(StatusCode::invalid_argument, "has group_size ", from.group_size, ", which GPTQModel does not load; ",
                "quantize the layer with -1 or a multiple of ", min_loadable_group);
  }
  const int64_t parts = to.group_size < 0 ? 1 : from.group_size / to.group_size;
  const int64_t n = weight.data().shape()[1];
  const int64_t k = round_up(weight.cols(), block_codes);
  const Result<MutView> g_idx = copies.zeros(DType::i32, {k});
  if (!g_idx.ok()) return g_idx.status();
  SCANT_DETAIL_TRY(split_groups(matrix_of(weight), to, parts, *g_idx));
  if (to == from) return weight;

  const int64_t groups = group_count(to, k);
  const bool widens = to.bits != from.bits;
  const Result<MutView> qweight = copies.zeros(DType::i32, {widens ? k * to.bits / 32 : 0, n});
  const Result<MutView> qzeros = copies.zeros(DType::i32, {groups, n * to.bits / 32});
  const Result<MutView> scales = copies.zeros(weight.scale().dtype(), {groups, n});
  for (const Result<MutView>* each : {&qweight, &qzeros, &scales}) SCANT_DETAIL_TRY(each->status());
  for (int64_t g = 0; g < group_count(to, weight.cols()); ++g) {
    widen_row(matrix_of(weight.qzeros()), zeros_format(from), g / parts, matrix_of(*qzeros), zeros_format(to), g);
    copy_elements(weight.scale().at(g / parts), scales->at(g));
  }
  for (int64_t row = 0; widens && row < weight.rows(); ++row) {
    widen_row(matrix_of(weight.data().transposed()), codes_format(from), row, matrix_of(qweight->transposed()),
              codes_format(to), row);
  }
  const View words = widens ? View(*qweight) : weight.data().slice(0, 0, k * to.bits / 32);
  const Result<Operand> converted = gptq(to, words, *qzeros, *scales, *g_idx);
  return converted.ok() ? converted->cropped(weight.rows(), weight.cols()) : converted;
}

}  // namespace scant::detail
