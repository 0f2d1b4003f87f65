// A model's linear layers with their real inputs, from the file that --layers names.
#pragma once

#include <memory>
#include <variant>
#include <vector>

#include "scant/gptq.hpp"
#include "scant/matmul.hpp"

namespace bench {

using AnyLayout = std::variant<scant::Layout, scant::GptqLayout>;

struct Layer {
  std::shared_ptr<const scant::Tensor> x;
  std::shared_ptr<const void> memory;  // of w
  scant::Operand w;
};
using Layers = std::vector<Layer>;

std::shared_ptr<const scant::Tensor> copy_of(const scant::View& x);
// Quantizes w, and repacks it where that gains.
Layer make_layer(std::shared_ptr<const scant::Tensor> x, const scant::View& w, const AnyLayout& layout);
// Each with as many of the last tokens as suit calls of `m` rows.
Layers model_layers(int64_t m, const AnyLayout& layout);

// All of x, `m` rows at a time. y grows to hold the result.
void multiply(const scant::Context& ctx, const scant::View& x, const scant::Operand& w, int64_t m,
              std::vector<float>& y, const scant::MatmulOptions& options = {});
// With full_precision, since the reference would take minutes.
std::vector<float> exact_product(const scant::View& x, const scant::Operand& w);

}  // namespace bench
