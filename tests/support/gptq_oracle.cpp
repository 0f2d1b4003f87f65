#include "support/gptq_oracle.hpp"

#include <vector>

namespace scant::test {
namespace {

// Its weight has a shape but no values, which only the oracle needs.
Product without_weights(const LayerProduct& p) {
  Product plain({}, {});
  plain.x.layout = dense(p.x.dtype());
  plain.x.rows = p.x.rows();
  plain.x.cols = p.x.cols();
  plain.x.data = p.x;
  plain.w.layout = f32;
  plain.w.rows = p.w.rows;
  plain.w.cols = p.w.cols;
  plain.bias = p.bias;
  plain.options.full_precision = p.full_precision;
  plain.options.activations = p.activations;
  plain.out = p.out;
  plain.of_y = p.of_y;
  return plain;
}

Operand weight_on(Target& target, const LayerProduct& p) {
  const Operand stored = p.w.packed(p.of_w).operand_on(target);
  return p.repack || (target.is_card() && target.card().repacks_layers) ? run_repack(target, stored) : stored;
}

}  // namespace

LayerProduct::LayerProduct(int64_t m, PlainLayer weight, DType x_dtype)
    : x(random_matrix(dense(x_dtype), m, weight.cols, static_cast<uint64_t>(m + weight.rows)).data),
      w(std::move(weight)) {}

std::ostream& operator<<(std::ostream& out, const LayerProduct& p) {
  out << p.x.rows() << " rows of " << name(p.x.dtype()) << " by " << p.w << " to " << name(p.out);
  if (p.bias.present()) out << ", " << name(p.bias.dtype()) << " bias";
  return out << (p.full_precision ? ", full_precision" : "") << (p.repack ? ", repacked" : "");
}

Product plain_product(const LayerProduct& p) {
  Product plain = without_weights(p);
  plain.w.data = dequantize_by_definition(p.w, DType::f32);
  return plain;
}

Grid run_matmul(const Target& target, const LayerProduct& p, const Operand& w) {
  PlacedMatmul call(target, without_weights(p));
  call.w = w;
  return run_matmul(call);
}

Grid run_matmul(Target target, const LayerProduct& p) {
  const Operand w = weight_on(target, p);
  return run_matmul(target, p, w);
}

testing::AssertionResult is_product(const Grid& y, const LayerProduct& p, double bound) {
  return is_product(y, plain_product(p), bound) << ", from " << p;
}

testing::AssertionResult multiplies(const Target& target, const LayerProduct& p, const Operand& w,
                                    std::string_view kernel) {
  PlacedMatmul call(target, without_weights(p));
  call.w = w;
  call.host = plain_product(p);
  return multiplies(call, kernel) << ", from " << p;
}

testing::AssertionResult multiplies(Target target, const LayerProduct& p, std::string_view kernel) {
  const Operand w = weight_on(target, p);
  return multiplies(target, p, w, kernel);
}

Grid dequantize_by_definition(const PlainLayer& w, DType dtype) {
  const std::vector<double> values = w.values();
  const double* value = values.data();
  Grid y(dtype, w.rows, w.cols);
  for (int64_t n = 0; n < w.rows; ++n) {
    // The product is exact in double, so this rounds it as a multiplication in f32 does.
    for (int64_t k = 0; k < w.cols; ++k) y.set_value(n, k, value_of(DType::f32, code_of(DType::f32, *value++)));
  }
  return y;
}

testing::AssertionResult dequantizes(Target target, const PlainLayer& w, DType dtype, Placement of_y,
                                     const LayerPlacement& of_w) {
  const Operand placed = w.packed(of_w).operand_on(target);
  return same_bits(run_dequantize(target, placed, dtype, of_y), dequantize_by_definition(w, dtype))
         << ", for " << w << " into " << name(dtype) << ", " << of_y;
}

}  // namespace scant::test
