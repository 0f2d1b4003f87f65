// The adapters of a stack of experts, one slot for each.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "scant/io/adapter/parts.hpp"
#include "scant/io/file.hpp"
#include "scant/ops/lora/dict_leaf.hpp"

namespace scant {
namespace detail {

struct ExpertSlotsState {
  std::shared_ptr<const void> files{};
  Tensor up{};
  LoraLeaf factors{};
  std::vector<LoraSlot> slots{};
};

}  // namespace detail

namespace io {

struct ExpertSlotOptions {
  float strength = 1;
  // For square experts, where the file does not tell: whether lora_A meets their outputs.
  std::optional<bool> swapped{};
};

// It keeps the file mapped, and owns a copy of the factor in which the file interleaves the experts.
class ExpertSlots {
 public:
  // One for each expert, so that they can be a LoraTable whose ids are the experts'.
  const std::vector<LoraSlot>& slots() const& { return state_.slots; }
  // What the slots are made of, without their scale(), to copy to a device.
  const LoraLeaf& factors() const& { return state_.factors; }
  // They would outlive their memory.
  const std::vector<LoraSlot>& slots() const&& = delete;
  const LoraLeaf& factors() const&& = delete;

 private:
  friend struct detail::Access;
  explicit ExpertSlots(detail::ExpertSlotsState state) : state_(std::move(state)) {}

  detail::ExpertSlotsState state_;
};

}  // namespace io

namespace detail {

// Whether the pair of a stack [experts, out, in] is for its transpose.
inline Result<bool> is_swapped(const char* op, const std::string& stem, const io::AdapterParts& parts,
                               const Dims& stack, std::optional<bool> stated) {
  const Dims straight{parts.experts, parts.up.shape()[1], parts.down.shape()[2]};
  const Dims swapped{straight[0], straight[2], straight[1]};
  if (stack != straight && stack != swapped) {
    return refuse(op, "the shape is ", stack, ", but entry ", in_quotes(stem), " is for ", straight, " or ", swapped);
  }
  if (straight != swapped) return stack == swapped;
  if (stated || parts.swapped) return stated ? *stated : *parts.swapped;
  return refuse(
      op, "the experts of entry ", in_quotes(stem), " are square, so options.swapped must say whether lora_A ",
      "meets their outputs. Before PEFT 0.19 it did unless the model stored them input first, as gpt-oss does");
}

inline Result<io::ExpertSlots> make_expert_slots(const char* op, std::shared_ptr<const void> files,
                                                 const std::string& stem, const io::AdapterParts& parts,
                                                 const Dims& stack, const io::ExpertSlotOptions& options) {
  const Result<bool> swapped = is_swapped(op, stem, parts, stack, options.swapped);
  if (!swapped.ok()) return swapped.status();
  Result<Tensor> up = Tensor::zeros(parts.up.dtype(), parts.up.shape());
  if (!up.ok()) return up.status();
  // Output by output, which reads the file in order.
  const auto by_output = [](const auto& v) {
    return view(v.data(), v.dtype(), {v.shape()[1], v.shape()[0], v.shape()[2]},
                {v.strides()[1], v.strides()[0], v.strides()[2]});
  };
  copy_scaled(by_output(parts.up), 1.0F, by_output(up->view()));
  ExpertSlotsState made{std::move(files), *std::move(up)};
  const View copy = made.up.view();
  made.factors = *swapped ? LoraLeaf{copy, parts.down} : LoraLeaf{parts.down.transposed(), copy.transposed()};
  for (int64_t e = 0; e < parts.experts; ++e) {
    const Result<LoraSlot> slot = lora_slot_at(made.factors, e, options.strength * parts.scale);
    if (!slot.ok()) return slot.status();
    made.slots.push_back(*slot);
  }
  return Access::make<io::ExpertSlots>(std::move(made));
}

}  // namespace detail
}  // namespace scant
