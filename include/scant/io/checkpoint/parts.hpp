// The tensors of a quantized weight, under all the names that tools give them.
#pragma once

#include <cstdint>
#include <optional>

#include "scant/io/checkpoint/members.hpp"

namespace scant::detail {

struct QuantizedMembers {
  Member codes{};
  Member scale{};
  Member global_scale{};  // FP4's
  // These are those of integers.
  Member zero_point{};
  Member g_idx{};
  Member shape{};

  bool is_stack() const { return codes.view.rank() == 3; }
  bool is_packed() const { return codes.view.dtype() == DType::i32 || codes.view.dtype() == DType::u32; }

  // In a stack, the codes, scales and zero points of the first expert.
  QuantizedMembers first() const {
    QuantizedMembers one = *this;
    if (!is_stack()) return one;
    for (Member* each : {&one.codes, &one.scale, &one.zero_point}) each->view = each->view.at(0);
    return one;
  }
};

// The short names follow the stem of a stack, of torchao or of quanto. DeepSeek-V4 has "scale" too.
inline Status take_scale(Members& members, Member& scale) {
  return members.take(
      {"weight_scale", "weight_scale_inv", "scale_weight", "qscale_weight", "SCB", "scale_inv", "scale"}, scale);
}

inline Status take_shape(Members& members, Member& shape) { return members.take({"weight_shape", "shape"}, shape); }

// Element i of a contiguous tensor of signed integers.
inline std::optional<int64_t> integer_at(const View& v, int64_t i) {
  const uint8_t* at = static_cast<const uint8_t*>(v.data()) + i * size_of(v.dtype());
  if (v.dtype() == DType::i8) return read<int8_t>(at);
  if (v.dtype() == DType::i32) return read<int32_t>(at);
  return v.dtype() == DType::i64 ? std::optional(read<int64_t>(at)) : std::nullopt;
}

// The last two sizes of a packed weight, counted in codes. A stack has its own three sizes, or two for each expert.
inline std::optional<Dims> unpacked_shape(const QuantizedMembers& parts) {
  const View& stated = parts.shape.view;
  const Dims& words = parts.codes.view.shape();
  const int64_t count = stated.size();
  const bool by_expert = parts.is_stack() && stated.shape() == Dims{words[0], 2};
  if (count < 2 || (count != 2 && count != words.rank() && !by_expert)) return std::nullopt;
  const Dims shape{integer_at(stated, count - 2).value_or(0), integer_at(stated, count - 1).value_or(0)};
  for (int64_t i = 0; by_expert && i < count; ++i) {
    if (integer_at(stated, i) != shape[static_cast<int>(i % 2)]) return std::nullopt;
  }
  const bool fits = shape[0] == words[words.rank() - 2] && shape[1] > 0 && shape[1] <= 32 * words[words.rank() - 1];
  return fits ? std::optional(shape) : std::nullopt;
}

}  // namespace scant::detail
