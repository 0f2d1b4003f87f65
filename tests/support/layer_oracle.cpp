#include "support/layer_oracle.hpp"

#include <algorithm>
#include <cmath>

namespace scant::test {
namespace {

double nonlinear_in_double(const Activation& a, double g) {
  switch (a.function) {
    case Nonlinearity::none: break;
    case Nonlinearity::silu: return g / (1 + std::exp(-double{a.alpha} * g));
    case Nonlinearity::gelu: return g * (1 + std::erf(g / std::sqrt(2.0))) / 2;
    case Nonlinearity::gelu_tanh:
      return g * (1 + std::tanh(std::sqrt(2 / std::acos(-1.0)) * (g + 0.044715 * g * g * g))) / 2;
    case Nonlinearity::relu2: return g < 0 ? 0 : g * g;
  }
  return g;
}

PlainLayer seeded_layer(const WeightKind& kind, int64_t n, int64_t k, uint64_t seed) {
  const auto layout = std::get<GptqLayout>(kind.layout);
  PlainLayer layer = random_layer(layout, n, k, kind.grouping);
  layer.codes = random_integers(layout.bits, layer.codes.rows(), layer.codes.cols(), seed);
  for (int64_t g = 0; g < layer.scales.rows(); ++g)
    layer.scales.set_value(g, 0, layer.scales.value(g, 0) / double(1 + seed % 3));
  const Grid groups = layer.g_idx.present() ? layer.g_idx.placed(Placement::packed) : Grid();
  for (int64_t i = 0; groups.present() && i < k; ++i)
    layer.g_idx.set(0, i, groups.get(0, (i + static_cast<int64_t>(seed)) % k));
  return layer;
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const WeightKind& kind) {
  if (const auto* layout = std::get_if<Layout>(&kind.layout)) return out << *layout;
  return out << "GPTQ of " << std::get<GptqLayout>(kind.layout).bits << " bits, grouping "
             << static_cast<int>(kind.grouping);
}

std::vector<WeightKind> weight_kinds() {
  return {{f32},
          {bf16},
          {fp8_per_tensor},
          {fp8_per_row},
          {fp8_128x128},
          {mxfp8},
          {mxfp4},
          {swizzled_nvfp4},
          {Layout{DType::i8, Scaling::row}},
          {gptq_4},
          {gptq_4, Grouping::shuffled},
          {GptqLayout{GptqFormat::gptq_p, 5, 64}}};
}

Values& Values::add(const Values& term, double factor) {
  for (std::size_t i = 0; i < term.all.size(); ++i) all[i] += factor * term.all[i];
  return *this;
}

PlacedWeight::PlacedWeight(Target& target, const WeightKind& kind, int64_t n, int64_t k, uint64_t seed, bool has_bias,
                           Placement placement)
    : values(n, k), biases(1, n) {
  if (const auto* layout = std::get_if<Layout>(&kind.layout)) {
    Matrix w = random_matrix(*layout, n, k, seed, 1);
    scale_by(w, -1 - static_cast<int>(seed % 2));
    values.all = w.values();
    operand = w.placed(placement, Placement::packed).operand_on(target);
  } else {
    const PlainLayer layer = seeded_layer(kind, n, k, seed);
    values.all = layer.values();
    operand = layer.packed({placement}).operand_on(target);
  }
  if (!has_bias) return;
  const Grid given = random_values(DType::bf16, 1, n, seed + 1);
  biases = given;
  bias = target.place(given).at(0);
}

Values PlacedWeight::times(const Values& x) const {
  Values y(x.rows, values.rows);
  for (int64_t m = 0; m < y.rows; ++m) {
    for (int64_t n = 0; n < y.cols; ++n) {
      double sum = biases.at(0, n);
      for (int64_t k = 0; k < x.cols; ++k) sum += x.at(m, k) * values.at(n, k);
      y.at(m, n) = sum;
    }
  }
  return y;
}

Values activated(const Activation& a, const Values& sums) {
  const bool is_gated = a.order != GateOrder::none;
  Values y(sums.rows, is_gated ? sums.cols / 2 : sums.cols);
  const double limit = a.limit != 0 ? a.limit : infinity;
  for (int64_t m = 0; m < y.rows; ++m) {
    for (int64_t n = 0; n < y.cols; ++n) {
      int64_t gate = a.order == GateOrder::interleaved ? 2 * n : n;
      int64_t up = a.order == GateOrder::interleaved ? 2 * n + 1 : y.cols + n;
      if (a.order == GateOrder::up_first) std::swap(gate, up);
      y.at(m, n) = nonlinear_in_double(a, std::min(sums.at(m, gate), limit));
      if (is_gated) y.at(m, n) *= std::clamp(sums.at(m, up), -limit, limit) + double{a.up_offset};
    }
  }
  return y;
}

Values side_by_side(const Values& left, const Values& right) {
  Values both(left.rows, left.cols + right.cols);
  for (int64_t r = 0; r < both.rows; ++r) {
    for (int64_t c = 0; c < both.cols; ++c) both.at(r, c) = c < left.cols ? left.at(r, c) : right.at(r, c - left.cols);
  }
  return both;
}

testing::AssertionResult is_near(const Grid& got, const Values& want, double bound) {
  if (!got.guards_intact()) return testing::AssertionFailure() << "something was written around y";
  for (int64_t r = 0; r < want.rows; ++r) {
    double errors = 0;
    double sizes = 0;
    for (int64_t c = 0; c < want.cols; ++c) {
      if (std::isnan(got.value(r, c)) != std::isnan(want.at(r, c)))
        return testing::AssertionFailure()
               << "y[" << r << ", " << c << "] is " << got.value(r, c) << ", not " << want.at(r, c);
      if (std::isnan(want.at(r, c))) continue;
      errors += std::pow(got.value(r, c) - want.at(r, c), 2);
      sizes += std::pow(want.at(r, c), 2);
    }
    if (!(errors <= bound * bound * sizes))
      return testing::AssertionFailure() << "row " << r << " is off by " << std::sqrt(errors / sizes)
                                         << ", but may be by " << bound;
  }
  return testing::AssertionSuccess();
}

double layer_bound(const Target& target, DType out) {
  return (target.is_card() ? 2e-2 : 3e-3) + (out == DType::f32 ? 0 : 4e-3);
}

}  // namespace scant::test
