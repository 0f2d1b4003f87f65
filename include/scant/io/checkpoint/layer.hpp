// One linear layer of a checkpoint, ready for matmul().
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "scant/io/checkpoint/copies.hpp"
#include "scant/ops/matmul/activation.hpp"
#include "scant/ops/quant/weight.hpp"

namespace scant {
namespace detail {

struct LayerState {
  Operand weight;
  View bias;
  View input_scale;
  Copies copies;
  std::shared_ptr<const void> files;  // keeps the mappings alive
};

}  // namespace detail

namespace io {

class Checkpoint;

struct LayerOptions {
  // These override the checkpoint's marker, or stand in for a missing one. A layer that has no FP4 codes, or no
  // one-byte scales, ignores them, so one set of options serves a mixed checkpoint.
  std::optional<Nibbles> nibbles{};
  std::optional<Swizzle> swizzle{};
  // The logical N and K of a weight that its file pads.
  std::optional<int64_t> rows{};
  std::optional<int64_t> cols{};
  // A dense weight is stored as [K, N]. GPT-2's are recognized with or without this, and a GPTQ layer lies one way,
  // whatever it was made from.
  bool transposed = false;
  // These state what the shapes and the config's model_type leave open, or override them: whether a stack is stored as
  // [experts, K, N], and for Checkpoint::experts() where a joined gate lies.
  std::optional<bool> input_first{};
  std::optional<GateOrder> gate_order{};
};

// Codes stay in the mapped file wherever the kernels can run them there, and the layer owns any others.
// The operand and the views are valid while any copy of the layer lives.
class Layer {
 public:
  // Moving copies too, so that no layer is ever empty.
  Layer(const Layer&) = default;
  Layer& operator=(const Layer&) = default;

  // [N, K], or a stack of experts.
  const Operand& weight() const { return state_->weight; }
  // [N], or [experts, N] for a stack; absent if the layer has none.
  const View& bias() const { return state_->bias; }
  // For MatmulOptions::input_scale: one f32, or [experts] for a stack; absent if the layer has none.
  const View& input_scale() const { return state_->input_scale; }
  // weight(), with a share of the layer.
  operator Weight() const { return {weight(), state_}; }

 private:
  friend class Checkpoint;
  explicit Layer(detail::LayerState state) : state_(std::make_shared<const detail::LayerState>(std::move(state))) {}

  std::shared_ptr<const detail::LayerState> state_;
};

}  // namespace io
}  // namespace scant
