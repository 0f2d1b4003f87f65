// Quantized weights of every format, in enough equal copies to stay out of the L2 cache.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "copies.hpp"

namespace gpu_bench {

struct ColdWeights {
  // Any iteration from 0 up.
  const scant::Operand& at(int64_t iteration) const {
    return copies[static_cast<std::size_t>(iteration) % copies.size()];
  }

  std::vector<scant::Operand> copies;
  int64_t bytes;  // of one
  std::shared_ptr<const void> memory;
};

ColdWeights scaled_weights(const Card& card, scant::Layout layout, Shape shape, ScaleOrder order);

struct WeightFormat {
  std::string name;
  int bits;
  double share;  // of a copy's rate, that a product with few rows should reach beyond its fixed cost
  std::function<ColdWeights(const Card&, Shape)> make;
};

// As checkpoints store them. GPTQ has groups of 128, unless the name says otherwise.
std::vector<WeightFormat> weight_formats();

}  // namespace gpu_bench
