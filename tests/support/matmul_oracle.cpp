#include "support/matmul_oracle.hpp"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <string>
#include <vector>

#include "support/assertions.hpp"
#include "support/quant_oracle.hpp"

namespace scant::test {
namespace {

using testing::AssertionFailure;
using testing::AssertionResult;
using testing::AssertionSuccess;

// x as it is multiplied.
Matrix activations_of(const Product& p) {
  if (!p.options.quantize_activations) return p.x;
  QuantizeJob job(p.x, {p.w.layout.format, p.w.layout.scaling});
  job.rounding = p.options.scale_rounding;
  job.activations = true;
  if (job.layout.scaling == Scaling::block_128x128) job.layout.scaling = Scaling::block_1x128;
  if (p.input_scale.present()) {
    job.given = static_cast<float>(p.input_scale.value(0, 0));
    if (job.layout.scaling == Scaling::row) job.layout.scaling = Scaling::tensor;
  }
  return quantize_by_definition(job);
}

struct Dot {
  double sum = 0;
  double squares = 0;

  void add(double product) {
    sum += product;
    squares += product * product;
  }
};

Dot dot(const double* a, const double* b, int64_t length) {
  Dot even;  // two sums at once, since each addition waits for the one before it
  Dot odd;
  for (int64_t k = 0; k < length; k += 2) {
    even.add(a[k] * b[k]);
    if (k + 1 < length) odd.add(a[k + 1] * b[k + 1]);
  }
  return {even.sum + odd.sum, even.squares + odd.squares};
}

std::vector<double> row_norms(const std::vector<double>& values, int64_t cols) {
  std::vector<double> norms;
  for (std::size_t at = 0; at < values.size(); at += static_cast<std::size_t>(cols)) {
    norms.push_back(std::sqrt(dot(&values[at], &values[at], cols).sum));
  }
  return norms;
}

// What adding the bias in f32 and rounding once to y's dtype may cost.
double rounding_allowance(DType dtype, double value, double bias) {
  const double half_step = std::max(std::fabs(value) / (2 << mantissa_bits(dtype)), value_of(dtype, 1) / 2);
  return half_step + std::fabs(bias) * 0x1p-22;
}

// The squared errors and sizes along one row or column.
struct Line {
  double errors = 0;
  double sizes = 0;
  int count = 0;

  void add(double error, double size) {
    errors += error * error;
    sizes += size * size;
    ++count;
  }
};

// Errors average out only over enough elements; a shorter line has just the bound on each of them.
AssertionResult lines_within(const std::vector<Line>& lines, double bound, const char* what) {
  for (std::size_t i = 0; i < lines.size(); ++i) {
    const Line& line = lines[i];
    if (line.count < 8 || line.errors <= bound * bound * line.sizes) continue;
    return AssertionFailure() << what << " " << i << " has a relative error of " << std::sqrt(line.errors / line.sizes)
                              << ", above " << bound;
  }
  return AssertionSuccess();
}

AssertionResult compare(const Grid& y, const Product& p, double bound) {
  const int64_t length = p.w.cols;
  const std::vector<double> x = activations_of(p).values();
  const std::vector<double> w = p.w.values();
  const std::vector<double> x_norms = row_norms(x, length);
  const std::vector<double> w_norms = row_norms(w, length);
  const bool rounds = bound > f32_bound;
  // The errors of rounded factors are random, so one element needs more room than a line.
  const double element_bound = rounds ? 2.5 * bound : bound;
  std::vector<Line> rows(x_norms.size());
  std::vector<Line> cols(w_norms.size());
  for (int64_t m = 0; m < y.rows(); ++m) {
    for (int64_t n = 0; n < y.cols(); ++n) {
      const auto row = static_cast<std::size_t>(m);
      const auto col = static_cast<std::size_t>(n);
      const Dot d = dot(x.data() + m * length, w.data() + n * length, length);
      const double bias = p.bias.present() ? p.bias.value(0, n) : 0;
      const double want = d.sum + bias;
      const double got = y.value(m, n);
      if (std::isnan(want) && std::isnan(got)) continue;
      // A sum may cancel by chance, so its error is measured against the size that such sums usually have. Factors
      // that are rounded to int16 have errors that go with their whole row.
      double size = std::max(std::fabs(d.sum), std::sqrt(d.squares));
      if (rounds) size = std::max(size, x_norms[row] * w_norms[col] / std::sqrt(static_cast<double>(length)));
      const double error = std::fabs(got - want) - rounding_allowance(y.dtype(), want, bias);
      if (std::isnan(error) || error > element_bound * size) {
        return AssertionFailure() << "y(" << m << ", " << n << ") is " << got << ", not " << want << " within "
                                  << element_bound * size;
      }
      rows[row].add(std::max(error, 0.0), size);
      cols[col].add(std::max(error, 0.0), size);
    }
  }
  const AssertionResult by_row = lines_within(rows, bound, "row");
  return by_row ? lines_within(cols, bound, "column") : by_row;
}

double card_bound(const Target& target, std::string_view kernel, Layout x, Layout w, const MatmulOptions& options) {
  if (starts_with(kernel, "cublaslt")) {
    if (target.is_emulated() || w.scaling == Scaling::none) return f32_bound;
    return options.fast_accum ? 6e-3 : 2e-3;  // FP8 tensor cores keep about 14 bits of a sum
  }
  if (starts_with(kernel, "mma f32") || w.format == DType::f32) return f32_bound;
  const int rounded_x = x.format != DType::bf16 ? 1 : 0;
  if (w.scaling == Scaling::gptq && starts_with(kernel, "mma stream"))
    return bounds_by_rounded_factors[x == f32 ? 1 : 0];
  if (w.scaling == Scaling::gptq || starts_with(kernel, "expand")) return bounds_by_rounded_factors[rounded_x + 1];
  const bool f32_block_scales = block_width(w) != 0 && scale_type(w.scaling) == DType::f32;
  if (x.scaling != Scaling::none || options.quantize_activations)
    return bounds_by_rounded_factors[f32_block_scales ? 2 : 0];
  const bool in_f16 = x == f16 && w != bf16 && block_width(w) <= 16 && !f32_block_scales;
  return bounds_by_rounded_factors[in_f16 ? 0 : rounded_x + (f32_block_scales || w == f16 ? 1 : 0)];
}

}  // namespace

std::vector<double> product_in_double(const Grid& x, const Grid& w) {
  const std::vector<double> left = values_of(x);
  const std::vector<double> right = values_of(w);
  std::vector<double> y;
  for (int64_t m = 0, k = x.cols(); m < x.rows(); ++m) {
    for (int64_t n = 0; n < w.rows(); ++n) y.push_back(dot(left.data() + m * k, right.data() + n * k, k).sum);
  }
  return y;
}

double kernel_bound(const Target& target, std::string_view kernel, Layout x, Layout w, const MatmulOptions& options) {
  if (options.full_precision) return f32_bound;
  if (target.is_card()) return card_bound(target, kernel, x, w, options);
  // Products of two NVFP4 operands are exact in int16.
  if (w.scaling == Scaling::block_1x16 && (x.scaling != Scaling::none || options.quantize_activations))
    return f32_bound;
  const auto mentions = [&](const char* word) { return kernel.find(word) != std::string_view::npos; };
  if (!mentions("int16")) return f32_bound;
  return mentions("gptq") || mentions("dot") ? exact_weights_bound : int16_tiles_bound;
}

AssertionResult is_product(const Grid& y, const Product& p, double bound) {
  AssertionResult result = compare(y, p, bound);
  if (!result) result << ", for " << p;
  return result;
}

AssertionResult is_product(const Grid& y, const Product& p) {
  const bool dense_x = p.x.layout.scaling == Scaling::none && !p.options.quantize_activations;
  const bool rounds = p.w.layout.scaling != Scaling::none && (dense_x || block_width(p.w.layout) == 128);
  return is_product(y, p, rounds && !p.options.full_precision ? int16_tiles_bound : f32_bound);
}

AssertionResult multiplies(const PlacedMatmul& call, std::string_view kernel) {
  const Result<MatmulPlan> plan = call.plan(call.target.context());
  if (!plan.ok()) return succeeded(plan) << ", for " << call.host;
  std::string chosen;
  const Status status = call.target.run(plan->workspace_bytes(), [&](const Context& ctx) {
    if (const Result<Resolution> found = call.explain(ctx); found.ok()) chosen = found->kernel;
    return call.queue(ctx);
  });
  if (!status.ok()) return succeeded(status) << ", for " << call.host << ", by " << chosen;
  if (AssertionResult same = starts_with(chosen, kernel); !same) return same << ", for " << call.host;
  return call.is_right(chosen);
}

AssertionResult multiplies(const Target& target, const Product& p, std::string_view kernel) {
  return multiplies(PlacedMatmul(target, p), kernel);
}

AssertionResult serves(const Planned& planned, const PlacedMatmul& call) {
  const int64_t before = call.target.slow_calls();
  const Status queued = call.queue(planned.ctx, planned.plan);
  if (call.target.slow_calls() != before) {
    return AssertionFailure() << "it searched, allocated or waited, for " << call.host;
  }
  const Status status = planned.target.finish(planned.ctx, queued);
  return status.ok() ? call.is_right(planned.plan.kernel()) : succeeded(status) << ", for " << call.host;
}

}  // namespace scant::test
