// Weights of every family behind one type, and feed-forward layers worked out in double.
#pragma once

#include <ostream>
#include <variant>
#include <vector>

#include "scant/experts.hpp"
#include "support/gptq_oracle.hpp"

namespace scant::test {

struct WeightKind {
  std::variant<Layout, GptqLayout> layout;
  Grouping grouping = Grouping::natural;
};

std::ostream& operator<<(std::ostream& out, const WeightKind& kind);

// One for each decoder's family, and for each way in which scales apply.
std::vector<WeightKind> weight_kinds();

inline constexpr GptqLayout gptq_4{GptqFormat::gptq, 4, 32};

// A matrix in double, row by row.
struct Values {
  Values(int64_t height, int64_t width)
      : Values(height, width, std::vector<double>(static_cast<std::size_t>(height * width))) {}
  Values(int64_t height, int64_t width, std::vector<double> given) : rows(height), cols(width), all(std::move(given)) {}
  Values(const Grid& grid) : Values(grid.rows(), grid.cols(), values_of(grid)) {}

  double& at(int64_t r, int64_t c) { return all[static_cast<std::size_t>(r * cols + c)]; }
  double at(int64_t r, int64_t c) const { return all[static_cast<std::size_t>(r * cols + c)]; }
  Values row(int64_t r) const { return {1, cols, {all.begin() + r * cols, all.begin() + (r + 1) * cols}}; }
  // Absent terms add nothing.
  Values& add(const Values& term, double factor = 1);

  int64_t rows;
  int64_t cols;
  std::vector<double> all;
};

// A random weight in a target's memory. Each seed gives other codes, scales and groups.
struct PlacedWeight {
  PlacedWeight(Target& target, const WeightKind& kind, int64_t n, int64_t k, uint64_t seed, bool has_bias = true,
               Placement placement = Placement::packed);

  // x w^T + bias.
  Values times(const Values& x) const;

  Operand operand;
  View bias;
  Values values;
  Values biases;
};

// What the activation makes of a product's sums. Those of a separate gate come first.
Values activated(const Activation& activation, const Values& sums);
Values side_by_side(const Values& left, const Values& right);

// Each row is within `bound` of the wanted one's norm, NaNs are where they are wanted, and nothing lies around `got`.
testing::AssertionResult is_near(const Grid& got, const Values& want, double bound);
// For a layer on the target's default kernels, whose y has that dtype.
double layer_bound(const Target& target, DType out = DType::f32);

}  // namespace scant::test
