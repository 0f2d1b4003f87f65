#include "support/gptq_oracle.hpp"

#include <algorithm>
#include <cmath>

#include "scant/matmul.hpp"
#include "support/assertions.hpp"
#include "support/formats.hpp"
#include "support/targets.hpp"

namespace scant::test {
namespace {

constexpr double full_precision_bound = 2e-5;

struct Terms {
  double sum = 0;
  double squares = 0;
  double x_squares = 0;
  double w_squares = 0;
};

Terms terms_of(const double* x, const double* w, int64_t length) {
  Terms t;
  for (int64_t k = 0; k < length; ++k) {
    const double product = x[k] * w[k];
    t.sum += product;
    t.squares += product * product;
    t.x_squares += x[k] * x[k];
    t.w_squares += w[k] * w[k];
  }
  return t;
}

// A sum may cancel by chance, so its error is measured against the size that such sums usually have. An x that is
// rounded to int16 has errors that go with its neighbours.
double allowed_error(const LayerProduct& p, const Terms& t) {
  const double size = std::max(std::fabs(t.sum), std::sqrt(t.squares));
  if (p.full_precision) return full_precision_bound * size;
  return p.bound * std::max(size, std::sqrt(t.x_squares * t.w_squares / static_cast<double>(p.w.cols)));
}

// Of adding the bias in f32, and of rounding once to y's dtype.
double allowed_rounding(DType dtype, double value, double bias) {
  return std::max(std::ldexp(std::fabs(value), -mantissa_bits(dtype) - 1), value_of(dtype, 1) / 2) +
         std::ldexp(std::fabs(bias), -22);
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

RepackedLayer run_repack(const Target& target, const Operand& w, const Executor& executor) {
  const Context ctx = target.make(executor, {});
  const Result<int64_t> bytes = repacked_bytes(ctx, w, {backend_of(target)});
  EXPECT_TRUE(succeeded(bytes));
  const Grid storage(DType::u8, 1, bytes.ok() ? *bytes : 0, Placement::misaligned);
  const Result<Operand> operand = repack(ctx, w, storage.view().at(0), {backend_of(target)});
  EXPECT_TRUE(succeeded(operand));
  EXPECT_TRUE(storage.guards_intact()) << "bytes outside the storage were written";
  return {storage, operand.ok() ? *operand : Operand()};
}

Grid run_matmul(const Target& target, const LayerProduct& p, const Operand& w, const Executor& executor) {
  Grid y(p.out, p.x.rows(), p.w.rows, p.of_y);
  MatmulOptions options;
  options.bias = p.bias.view().at(0);
  options.full_precision = p.full_precision;
  options.backend = backend_of(target);
  const Result<MatmulPlan> plan = plan_matmul(target.make(executor, {}), p.x.view(), w, y.view(), options);
  EXPECT_TRUE(succeeded(plan)) << p;
  if (!plan.ok()) return y;

  const Grid scratch(DType::u8, 1, plan->workspace_bytes(), Placement::misaligned);
  const Context ctx = target.make(executor, {scratch.view().data(), scratch.cols()});
  EXPECT_TRUE(succeeded(matmul(ctx, p.x.view(), w, y.view(), options))) << p;
  EXPECT_TRUE(scratch.guards_intact()) << "bytes outside the workspace were written by " << p;
  EXPECT_TRUE(y.guards_intact()) << "bytes outside y were written by " << p;
  return y;
}

Grid run_matmul(const Target& target, const LayerProduct& p, const Executor& executor) {
  const PackedLayer layer = p.w.packed(p.of_w);
  const RepackedLayer w = p.repack ? run_repack(target, layer.operand(), executor) : RepackedLayer{{}, layer.operand()};
  return run_matmul(target, p, w.operand, executor);
}

Grid run_dequantize(const Target& target, const Operand& w, DType dtype, Placement placement,
                    const Executor& executor) {
  Grid y(dtype, w.rows(), w.cols(), placement);
  EXPECT_TRUE(succeeded(dequantize(target.make(executor, {}), w, y.view(), {backend_of(target)})));
  return y;
}

testing::AssertionResult is_product(const Grid& y, const LayerProduct& p) {
  const int64_t length = p.w.cols;
  const std::vector<double> w = p.w.values();
  std::vector<double> x(static_cast<std::size_t>(length));
  for (int64_t m = 0; m < p.x.rows(); ++m) {
    for (int64_t k = 0; k < length; ++k) x[static_cast<std::size_t>(k)] = p.x.value(m, k);
    for (int64_t n = 0; n < p.w.rows; ++n) {
      const Terms t = terms_of(x.data(), w.data() + n * length, length);
      const double bias = p.bias.present() ? p.bias.value(0, n) : 0;
      const double want = t.sum + bias;
      const double got = y.value(m, n);
      const double allowed = allowed_error(p, t) + allowed_rounding(p.out, want, bias);
      if (std::isnan(want) ? std::isnan(got) : std::fabs(got - want) <= allowed) continue;
      return testing::AssertionFailure() << "y(" << m << ", " << n << ") is " << got << ", not " << want << " within "
                                         << allowed << ", for " << p;
    }
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult multiplies(const Target& target, const LayerProduct& p) {
  return is_product(run_matmul(target, p), p);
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

testing::AssertionResult dequantizes(const Target& target, const PlainLayer& w, DType dtype) {
  testing::AssertionResult result =
      same_bits(run_dequantize(target, w.packed().operand(), dtype), dequantize_by_definition(w, dtype));
  if (!result) result << ", for " << w;
  return result;
}

}  // namespace scant::test
