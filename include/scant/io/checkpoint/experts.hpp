// The experts of one layer of a checkpoint.
#pragma once

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "scant/io/checkpoint/layer.hpp"

namespace scant {
namespace io {

// One projection, with an entry for each expert in each list. A view is absent where the file has no such tensor.
struct ExpertProjection {
  std::vector<Operand> weights{};  // [N, K]
  std::vector<View> biases{};
  std::vector<View> input_scales{};
};

}  // namespace io

namespace detail {

struct ExpertsState {
  GateOrder order = GateOrder::none;
  io::ExpertProjection gate;
  io::ExpertProjection up;
  io::ExpertProjection down;
  std::vector<Copies> copies;
  std::shared_ptr<const void> files;  // keeps the mappings alive
};

}  // namespace detail

namespace io {

// The operands and views are valid while any copy of this lives.
class Experts {
 public:
  // Moving copies too, so that no object is ever empty.
  Experts(const Experts&) = default;
  Experts& operator=(const Experts&) = default;

  int64_t size() const { return static_cast<int64_t>(state_->down.weights.size()); }
  GateOrder order() const { return state_->order; }
  // [F, H]. Its lists are empty unless the order is separate.
  const ExpertProjection& gate() const { return state_->gate; }
  // [F, H], or [2F, H] where it holds the gate too.
  const ExpertProjection& up() const { return state_->up; }
  // [H, F]
  const ExpertProjection& down() const { return state_->down; }

 private:
  friend class Checkpoint;
  explicit Experts(detail::ExpertsState state)
      : state_(std::make_shared<const detail::ExpertsState>(std::move(state))) {}

  std::shared_ptr<const detail::ExpertsState> state_;
};

}  // namespace io
}  // namespace scant
