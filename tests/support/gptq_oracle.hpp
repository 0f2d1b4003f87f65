// Runs matmul and dequantize on GPTQ layers, and judges the results in double.
#pragma once

#include <array>

#include "support/gptq_layer.hpp"
#include "support/matmul_oracle.hpp"
#include "support/quant_oracle.hpp"

namespace scant::test {

// Rows of x for the GEMV kernels, and for a whole tile and a part of one in the GEMM kernels.
inline std::array<int64_t, 2> gptq_rows(const Target& target) { return {2, target.is_card() ? 19 : 7}; }

struct LayerProduct {
  // With random activations.
  LayerProduct(int64_t m, PlainLayer weight, DType x_dtype = DType::bf16);

  Grid x;
  PlainLayer w;
  Grid bias;  // [1, N]
  bool full_precision = false;
  Activations activations{};
  bool repack = false;
  DType out = DType::f32;
  Placement of_y = Placement::packed;
  LayerPlacement of_w;
};

std::ostream& operator<<(std::ostream& out, const LayerProduct& p);

// The same product, with the layer's values as an f32 weight.
Product plain_product(const LayerProduct& p);

// `w` is in the target's memory already, and stands in for p.w. A refusal fails the test.
Grid run_matmul(const Target& target, const LayerProduct& p, const Operand& w);
Grid run_matmul(Target target, const LayerProduct& p);

// is_product() of the layer's values. The default bound holds for every kernel of the CPU.
testing::AssertionResult is_product(const Grid& y, const LayerProduct& p, double bound = exact_weights_bound);
// As multiplies() of any other product.
testing::AssertionResult multiplies(const Target& target, const LayerProduct& p, const Operand& w,
                                    std::string_view kernel = "");
testing::AssertionResult multiplies(Target target, const LayerProduct& p, std::string_view kernel = "");

Grid dequantize_by_definition(const PlainLayer& w, DType dtype);
testing::AssertionResult dequantizes(Target target, const PlainLayer& w, DType dtype = DType::f32,
                                     Placement of_y = Placement::packed, const LayerPlacement& of_w = {});

}  // namespace scant::test
