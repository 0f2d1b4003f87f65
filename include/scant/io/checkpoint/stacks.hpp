// Stacks of experts: which tensors are stacks, and whether one lies as [experts, N, K] or as [experts, K, N].
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "scant/io/checkpoint/architecture.hpp"
#include "scant/io/checkpoint/copies.hpp"
#include "scant/io/checkpoint/parts.hpp"
#include "scant/io/checkpoint/scheme.hpp"

namespace scant::detail {

// Convolutions, tables of positions and the scales of stacks have three axes too.
inline bool is_stack(const Shards& shards, const Architecture& model, const std::string& prefix, const View& codes) {
  const std::string name = lowered(last_part(prefix));
  if (codes.rank() != 3) return false;
  if (mentions(name, {"scale", "scb", "zero", "bias", "shape", "g_idx", "amax", "norm", "conv", "embed"})) return false;
  if (mentions(lowered(prefix), {"expert", "moe"}) || mentions(name, {"gate_up", "gate_and_up", "w13"})) return true;
  if (codes.shape()[0] > 1 && model.expert_counts.count(codes.shape()[0]) != 0) return true;
  // A module's weight under a projection's name is a convolution in many audio models.
  if (expert_role(name) != ExpertRole::unknown && !shards.in_model(prefix + ".weight")) return true;
  Members members(shards, prefix);
  Member scale;
  return !is_wide(codes.dtype()) && (!take_scale(members, scale).ok() || scale.view.present() || members.has("scales"));
}

// One expert's matrix as it is stored, counted in values.
struct StoredMatrix {
  int64_t rows = 0;
  int64_t cols = 0;
  int packed_axis = -1;  // 0 or 1 where several codes share an element
};

// Bytes under one-byte scales are pairs of FP4 codes, which run along the axis that the scales shorten.
inline std::optional<StoredMatrix> stored_matrix(const Shards& shards, const std::string& prefix) {
  Members members(shards, prefix);
  QuantizedMembers parts;
  if (!members.take_codes(parts.codes).ok() || !parts.is_stack() || parts.codes.name == "blocks") return std::nullopt;
  // The layer's reader reports a part that cannot be taken.
  static_cast<void>(take_scale(members, parts.scale));
  static_cast<void>(take_shape(members, parts.shape));
  if (parts.is_packed()) {
    const std::optional<Dims> shape = unpacked_shape(parts);
    return shape ? std::optional(StoredMatrix{(*shape)[0], (*shape)[1], 1}) : std::nullopt;
  }
  const View& codes = parts.codes.view;
  const View& scale = parts.scale.view;
  const int64_t rows = codes.shape()[1];
  const int64_t cols = codes.shape()[2];
  const bool bytes = codes.dtype() == DType::u8 || codes.dtype() == DType::i8;
  if (!bytes || !scale.present() || size_of(scale.dtype()) != 1) return StoredMatrix{rows, cols};
  const bool down_columns = scale.rank() == 3 && scale.shape()[1] < rows && scale.shape()[2] == cols;
  return down_columns ? StoredMatrix{2 * rows, cols, 0} : StoredMatrix{rows, 2 * cols, 1};
}

inline std::optional<bool> if_they_differ(bool input_first, bool output_first) {
  return input_first != output_first ? std::optional(input_first) : std::nullopt;
}

// A joined gate and up [2F, H] beside a down [H, F] fit each other only one way round.
inline std::optional<bool> pair_says_input_first(const Shards& shards, const std::string& prefix) {
  const std::string stem = parent_stem(prefix);
  for (const ExpertNames& names : expert_names) {
    if (names.gate != nullptr || !is_among(last_part(prefix), {names.up, names.down})) continue;
    const std::optional<StoredMatrix> up = stored_matrix(shards, stem + names.up);
    const std::optional<StoredMatrix> down = stored_matrix(shards, stem + names.down);
    if (!up || !down) continue;
    return if_they_differ(up->rows == down->cols && up->cols == 2 * down->rows,
                          up->cols == down->rows && up->rows == 2 * down->cols);
  }
  return std::nullopt;
}

// The shapes come before the model's type, since transformers saves Qwen3-VL-MoE the other way than it was published.
inline std::optional<bool> is_input_first(const Shards& shards, const Architecture& model, const std::string& prefix,
                                          const Member& weight, const StoredMatrix& stored, const View& bias) {
  std::optional<bool> found = pair_says_input_first(shards, prefix);
  if (!found && bias.rank() == 2)
    found = if_they_differ(bias.shape()[1] == stored.cols, bias.shape()[1] == stored.rows);
  if (const ExpertRole role = expert_role(last_part(prefix)); !found && role != ExpertRole::unknown) {
    const bool by_rows = model.widths.count(stored.rows) != 0;
    const bool by_cols = model.widths.count(stored.cols) != 0;
    found = role == ExpertRole::first ? if_they_differ(by_rows, by_cols) : if_they_differ(by_cols, by_rows);
  }
  if (found) return found;
  // NeMo's names mean input first under any model type, and only an input-first stack is packed down its columns.
  if (ends_with(prefix, "_projs") || stored.packed_axis == 0) return true;
  // compressed-tensors defines its packed weights as [N, K].
  return weight.name == "weight_packed" ? model.input_first.value_or(false) : model.input_first;
}

// Gives a stack's scales or zero points a leading axis, where all experts share one value.
inline Status spread_over_experts(const Members& members, int64_t experts, Member& part) {
  const View& v = part.view;
  if (!v.present() || (v.rank() > 0 && v.shape()[0] == experts)) return {};
  if (v.size() != 1)
    return members.problem(StatusCode::invalid_file, part, " must have ", experts, " entries, one for each expert");
  part.view = stack_of(v.reshaped({1}), experts, 0);
  return {};
}

// From [K, N] to [N, K], for a matrix or each of a stack. The codes are copied, since the kernels need whole rows to
// run at their speed. A vector of scales has no axes to swap, so beside a square weight it takes a marker to say that
// it belongs to the outputs. So does a column, which else belongs to the inputs.
inline Status turn_outputs_first(const Members& members, const Scheme& scheme, QuantizedMembers& parts,
                                 Copies& copies) {
  const Dims shape = parts.codes.view.shape();
  const int rank = shape.rank();
  const bool square = shape[rank - 2] == shape[rank - 1];
  for (Member* part : {&parts.codes, &parts.scale, &parts.zero_point}) {
    const View& v = part->view;
    if (!v.present() || (part != &parts.codes && v.size() == (rank == 3 ? shape[0] : 1))) continue;
    if (v.rank() > rank || (v.rank() < rank && square && scheme.marker.empty())) {
      return members.problem(StatusCode::unsupported, *part, " may belong to the inputs or to the outputs of ",
                             parts.codes,
                             "; put the model's config.json beside the file, or take the parts from tensor()");
    }
    if (v.rank() < rank) continue;
    const bool column = part != &parts.codes && v.shape()[rank - 2] == shape[rank - 1] && v.shape()[rank - 1] == 1;
    if (column && (!square || scheme.row_scales_are_columns)) continue;
    const Result<View> turned = copies.contiguous(v.transposed());
    if (!turned.ok()) return turned.status();
    part->view = *turned;
  }
  return {};
}

}  // namespace scant::detail
