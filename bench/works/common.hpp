// What the works share: their shapes, and our side of a matmul.
#pragma once

#include <string>
#include <vector>

#include "harness/catalog.hpp"
#include "harness/data.hpp"
#include "scant/matmul.hpp"

namespace bench {

// The layers of a 7B model, for each of these M.
std::vector<Shape> target_shapes(const std::vector<int64_t>& ms);
// Small, odd, tall and wide weights, for each of these M.
std::vector<Shape> odd_shapes(const std::vector<int64_t>& ms);
// M on both sides of each likely tile edge, then the odd shapes.
std::vector<Shape> matmul_sweep_shapes();

// The read bandwidth for cold weights, and the peaks of arithmetic for more than one row.
std::vector<std::string> matmul_limits(const Shape& shape);

// For weights that are narrower than the activations. The ratio at 512 rows depends on the kind of peer.
Target matmul_target(const Shape& shape, double many_rows_ratio);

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

// bf16 activations times each operand in turn, into f32. The operands view `memory`. `exact` stands in for
// bands_of() where that cannot cut them.
Trial matmul_trial(const Shape& shape, const Copies& memory, std::vector<scant::Operand> operands, int64_t bytes,
                   const scant::MatmulOptions& options = {}, const Band& exact = {});

}  // namespace bench
