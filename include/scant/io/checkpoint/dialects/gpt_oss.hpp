// gpt-oss stores a stack of MXFP4 experts as "blocks" of 32 codes and their "scales", always with the outputs first.
#pragma once

#include <cstddef>

#include "scant/format/checks.hpp"
#include "scant/io/checkpoint/layer.hpp"
#include "scant/io/checkpoint/members.hpp"

namespace scant::detail {

inline Result<Operand> read_gpt_oss_blocks(Members& members, const Member& blocks, const io::LayerOptions& options) {
  Member scales;
  SCANT_DETAIL_TRY(members.take({"scales"}, scales));
  if (!scales.view.present()) return members.missing("the scale ", "scales");
  const Dims& shape = blocks.view.shape();
  const int rank = shape.rank();
  if ((rank != 3 && rank != 4) || shape[rank - 1] != 16) {
    return members.problem(StatusCode::invalid_file, blocks, " must be [experts, N, K/32, 16]");
  }
  Dims merged = Dims::from(shape.begin(), static_cast<std::size_t>(rank - 1));
  merged[rank - 2] *= 16;
  const Layout layout =
      mxfp4.with(options.nibbles.value_or(Nibbles::low_first)).with(options.swizzle.value_or(Swizzle::none));
  Result<Operand> weight = scaled(layout, blocks.view.reshaped(merged), scales.view);
  if (!weight.ok()) return members.problem(StatusCode::invalid_file, weight.message());
  SCANT_DETAIL_TRY(members.check_rest(true));
  return weight;
}

}  // namespace scant::detail
