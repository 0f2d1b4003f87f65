// What the works share: their shapes, and blocks of quantized weights.
#pragma once

#include <utility>
#include <vector>

#include "harness/catalog.hpp"
#include "harness/data.hpp"
#include "scant/matmul.hpp"

namespace bench {

// The bound of the default precision.
inline constexpr double max_matmul_error = 2e-3;

// Each of these M with each of these (N, K).
std::vector<Shape> cross(const std::vector<int64_t>& ms, const std::vector<std::pair<int64_t, int64_t>>& weights);
// The layers of a 7B model, for each of these M.
std::vector<Shape> target_shapes(const std::vector<int64_t>& ms);
// Small, odd, tall and wide weights, for each of these M.
std::vector<Shape> odd_shapes(const std::vector<int64_t>& ms);
// M on both sides of each likely tile edge, then the odd shapes.
std::vector<Shape> matmul_sweep_shapes();

// A quantized matrix's tensors, one after another in a block that can be copied whole.
class Block {
 public:
  Block(scant::Layout layout, const Shape& shape);

  int64_t bytes() const { return bytes_; }
  scant::QuantizeOutputs outputs(uint8_t* block) const;
  scant::Operand operand(uint8_t* block) const;

 private:
  scant::Layout layout_;
  scant::Storage storage_;
  int64_t scale_at_;
  int64_t global_scale_at_;
  int64_t bytes_;
};

// Dequantized by the reference, so that a tuned decoder does not check itself.
Band bands_of(const scant::Operand& w);

// Writes the columns of a contiguous matrix one after another.
void transpose(const scant::View& from, void* to);

}  // namespace bench
