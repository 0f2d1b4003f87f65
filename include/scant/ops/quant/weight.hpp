// An operand together with whatever keeps its memory alive.
#pragma once

#include <memory>
#include <utility>

#include "scant/ops/quant/quantize.hpp"

namespace scant {

// One type for a weight from any source. Copies share the memory, which lives as long as the last of them.
class Weight {
 public:
  // Absent.
  Weight() = default;
  // It keeps `owner`, such as an io::Experts or a shared_ptr, whose memory must stay where it is when it is moved.
  template <class Owner>
  Weight(const Operand& operand, Owner owner) : operand_(operand), owner_(std::make_shared<Owner>(std::move(owner))) {}
  Weight(Quantized&& quantized)
      : operand_(quantized.operand()), owner_(std::make_shared<Quantized>(std::move(quantized))) {}
  Weight(Tensor&& dense) : operand_(dense.view()), owner_(std::make_shared<Tensor>(std::move(dense))) {}

  const Operand& operand() const& { return operand_; }
  operator const Operand&() const& { return operand_; }
  // The operand might outlive its memory.
  const Operand& operand() const&& = delete;
  operator const Operand&() const&& = delete;

 private:
  Operand operand_;
  std::shared_ptr<const void> owner_;
};

}  // namespace scant
