// The weight matrices that the demo works on: a file's, or generated ones.
#pragma once

#include <cstdint>
#include <map>
#include <scant/core/context.hpp>
#include <scant/core/tensor.hpp>
#include <string>
#include <vector>

namespace demo {

struct Model {
  std::string source;
  std::vector<scant::Tensor> weights;                       // each [N, K] and row-major, in the file's own type
  std::map<std::string, std::vector<std::string>> skipped;  // the names of the other tensors, by reason
  bool transposed = false;                                  // whether the file stores any as [K, N]

  int64_t values() const;
};

// Throws a scant::Error for a file that cannot be read.
Model load_model(const scant::Context& ctx, const std::string& path);

// Bell-shaped weights in the sizes of GPT-2's first blocks.
Model generate_model(const scant::Context& ctx);

// A bf16 matrix of repeatable, bell-shaped values.
scant::Tensor random_matrix(const scant::Context& ctx, int64_t rows, int64_t cols, float deviation, unsigned seed);

}  // namespace demo
