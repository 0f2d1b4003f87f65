// A matrix in one of the formats, in memory that the caller owns, as an engine would hold it.
#pragma once

#include <cstdint>
#include <scant/core/tensor.hpp>
#include <scant/gptq.hpp>
#include <variant>

namespace demo {

// A Layout with no scaling stands for a dense format.
using Format = std::variant<scant::Layout, scant::GptqLayout>;

class Converted {
 public:
  Converted(const Format& format, const scant::Dims& shape);

  void fill(const scant::Context& ctx, const scant::View& w);
  scant::Operand operand() const;
  int64_t bytes() const;

 private:
  Format format_;
  scant::Dims shape_;
  scant::Tensor data_;
  scant::Tensor scale_;
  scant::Tensor extra_;  // NVFP4's global scale, or GPTQ's zero points
};

}  // namespace demo
