// Under default options each row of a product is within 2e-3 of float64, whatever the magnitudes in x and w.
#include <algorithm>
#include <cmath>
#include <limits>
#include <string>
#include <variant>
#include <vector>

#include "scant/exceptions.hpp"
#include "scant/gptq.hpp"
#include "scant/matmul.hpp"
#include "scant/quant.hpp"
#include "support/assertions.hpp"
#include "support/executors.hpp"
#include "support/matmul_oracle.hpp"
#include "support/quant_oracle.hpp"
#include "support/random.hpp"
#include "support/target.hpp"

namespace scant::test {
namespace {

SCANT_TARGET_SUITE(Guard, cpu_targets());

using Format = std::variant<Layout, GptqLayout>;

const Format formats[] = {fp8_per_row,
                          fp8_per_tensor.with(DType::e5m2),
                          fp8_1x128,
                          fp8_128x128,
                          mxfp8,
                          mxfp4,
                          nvfp4,
                          comfy_nvfp4,
                          mxfp4.with(Swizzle::tile_32_4_4),
                          GptqLayout{GptqFormat::gptq_v2, 4, 128},
                          GptqLayout{GptqFormat::gptq_p, 3, 32},
                          GptqLayout{GptqFormat::gptq_p, 8, 64},
                          int8_per_row,
                          int8_per_group(16),
                          int8_per_group(256)};

// Values to multiply or quantize.
struct Dense {
  Dense(int64_t height, int64_t width, Random& random, double mean, double deviation) : rows(height), cols(width) {
    for (int64_t i = 0; i < rows * cols; ++i) {
      // Nearly normal, and never beyond 3.
      const double noise = (static_cast<double>(random.bits()) + random.bits() + random.bits()) * 0x1p-31 - 3;
      values.push_back(static_cast<float>(mean + deviation * noise));
    }
  }

  float& at(int64_t r, int64_t k) { return values[static_cast<std::size_t>(r * cols + k)]; }
  void scale(int64_t r, int64_t k, double factor) { at(r, k) = static_cast<float>(at(r, k) * factor); }
  void scale_columns(int64_t first, int64_t step, double factor) {
    for (int64_t r = 0; r < rows; ++r) {
      for (int64_t k = first; k < cols; k += step) scale(r, k, factor);
    }
  }

  int64_t rows;
  int64_t cols;
  std::vector<float> values;
};

struct Problem {
  Problem(const Dense& activations, const Dense& weight, const Format& format, DType dtype = DType::f32)
      : x(dtype, activations.rows, activations.cols), w(quantize_to(weight, format)) {
    EXPECT_TRUE(succeeded(cast(default_context(), view(activations.values, {x.rows(), x.cols()}), x.view())));
  }

  static Quantized quantize_to(const Dense& m, const Format& format) {
    const View values = view(m.values, {m.rows, m.cols});
    return std::visit([&](auto layout) { return or_throw(quantized(default_context(), values, layout)); }, format);
  }

  Grid product(const Context& ctx, const char* backend = "") const {
    Grid y(DType::f32, x.rows(), w.operand().rows(), Placement::row_gaps);
    MatmulOptions all = options;
    all.backend = backend;
    EXPECT_TRUE(succeeded(matmul(ctx, x.view(), w, y.view(), all)));
    EXPECT_TRUE(y.guards_intact());
    return y;
  }

  // The reference would take most of this suite's time, so it serves only where x is quantized.
  std::vector<double> exact_product(const Context& ctx) const {
    if (options.quantize_activations) return values_of(product(ctx, "reference"));
    std::vector<double> y = product_in_double(x, run_dequantize(default_target(), w, DType::f32));
    const auto* bias = static_cast<const float*>(options.bias.data());
    for (std::size_t i = 0; bias != nullptr && i < y.size(); ++i)
      y[i] += bias[static_cast<int64_t>(i) % options.bias.size()];
    return y;
  }

  // The error of each row, over its finite outputs. The others must not be finite in the exact product either.
  std::vector<double> errors(const Context& ctx) const {
    const Grid got = product(ctx);
    const std::vector<double> exact = exact_product(ctx);
    const double* want = exact.data();
    std::vector<double> found;
    for (int64_t r = 0; r < got.rows(); ++r) {
      double error = 0;
      double norm = 0;
      for (int64_t n = 0; n < got.cols(); ++n, ++want) {
        EXPECT_EQ(std::isfinite(got.value(r, n)), std::isfinite(*want)) << r << ", " << n;
        if (!std::isfinite(*want)) continue;
        error += std::pow(got.value(r, n) - *want, 2);
        norm += std::pow(*want, 2);
      }
      found.push_back(error == 0 ? 0 : std::sqrt(error / norm));
    }
    return found;
  }

  double worst_row(const Context& ctx) const {
    const std::vector<double> found = errors(ctx);
    return *std::max_element(found.begin(), found.end());
  }

  Grid x;
  Quantized w;
  MatmulOptions options;
};

// Runs `change` on x and w with these means, for each format, and for one row and for tiles.
template <class Change>
void expect_rows_hold(const Target& target, double x_mean, double w_mean, const Change& change) {
  const Context ctx = target.context();
  for (std::size_t i = 0; i < std::size(formats); ++i) {
    for (const int64_t m : {1, cpu_gemm_rows}) {
      Random random(i);
      Dense x(m, 1024, random, x_mean, 1);
      Dense w(24, 1024, random, 0.02 * w_mean, 0.02);
      change(x, w);
      EXPECT_LE(Problem(x, w, formats[i]).worst_row(ctx), 2e-3) << "format " << i << ", " << m << " rows";
    }
  }
}

TEST_P(Guard, AHugeChannelWithTinyWeights) {
  for (const double factor : {3e2, 1e4, 1e5, 1e25}) {
    SCOPED_TRACE(factor);
    expect_rows_hold(target(), 0, 0, [&](Dense& x, Dense& w) {
      x.scale_columns(77, 1024, factor);
      w.scale_columns(77, 1024, 1 / factor);
    });
  }
}

TEST_P(Guard, ARowThatSpansMostOfF32) {
  expect_rows_hold(target(), 0, 0, [](Dense& x, Dense& w) {
    x.scale_columns(0, 1, 1e-30);
    for (int64_t r = 0; r < x.rows; ++r) x.at(r, 77) = 0x1p110F;
    w.scale_columns(77, 1024, 0);
  });
}

TEST_P(Guard, HugeWeightsOnQuietChannels) {
  for (const int64_t step : {4, 32, 256}) {
    SCOPED_TRACE(step);
    expect_rows_hold(target(), 0, 0, [&](Dense& x, Dense& w) {
      x.scale_columns(3, step, 1e-3);
      w.scale_columns(3, step, 1e3);
    });
  }
}

// Errors of one sign grow with K, and not with its root.
TEST_P(Guard, ValuesOfOneSignBesideAnOutlier) {
  expect_rows_hold(target(), 3, 3, [](Dense& /*x*/, Dense& w) { w.scale_columns(9, 128, 1e4); });
  expect_rows_hold(target(), 3, 3, [](Dense& x, Dense& w) {
    std::fill(x.values.begin(), x.values.end(), 0.1F);
    x.scale_columns(9, 128, 2500);
    w.scale_columns(9, 128, 0);
  });
}

// The residuals of two blocks have opposite signs and sum to nothing, but only one block has large weights.
TEST_P(Guard, BlocksOfEqualValues) {
  for (const double small : {1.5e-3, 2.2e-3, 3.3e-3, 5e-3}) {
    expect_rows_hold(target(), 0, 0, [&](Dense& x, Dense& w) {
      for (int64_t k = 0; k < x.cols; ++k) {
        const double sizes[] = {1, small, -small, 0};
        for (int64_t r = 0; r < x.rows; ++r) x.at(r, k) = static_cast<float>(sizes[k / 32 % 4]);
        for (int64_t r = 0; r < w.rows; ++r) w.at(r, k) = k / 32 % 4 == 1 ? 1 : 0;
      }
    });
  }
}

TEST_P(Guard, LargeChannelsAtOnePlaceOfEvery256) {
  Random random(1);
  Dense x(cpu_gemm_rows, 8192, random, 0, 1);
  Dense w(12, 8192, random, 0, 0.02);
  for (const int64_t first : {0, 1}) {
    w.scale_columns(first, 256, 0.5);
    for (int64_t i = first; i < x.rows * x.cols; i += 256) x.at(0, i) += 100;
  }
  EXPECT_LE(Problem(x, w, fp8_128x128).worst_row(target().context()), 2e-3);
}

// Two large weights that cancel set each chunk's step, and all others are equal and a few steps high. Their errors then
// share the dither's bias, whether x has one sign or follows the signs of w.
TEST_P(Guard, EqualSmallWeightsAlongALongK) {
  Random random(1);
  for (const float odd_sign : {1.0F, -1.0F}) {
    Dense x(cpu_gemm_rows, 32768, random, 1, 0);
    Dense w(2, x.cols, random, 0.0401718765, 0);
    x.scale_columns(1, 2, odd_sign);
    w.scale_columns(1, 2, odd_sign);
    for (int64_t i = 0; i < w.rows * w.cols; ++i) {
      if (i % 256 < 32) w.at(0, i) = i % 256 == 0 ? 64.0F : (i % 256 == 2 ? -64.0F : 0.0F);
    }
    EXPECT_LE(Problem(x, w, int8_per_group(32)).worst_row(target().context()), 2e-3) << odd_sign;
  }
}

// All outputs then have one error, which nothing averages.
TEST_P(Guard, EqualRowsOfBareSigns) {
  Random random(1);
  Dense w(64, 256, random, 0, 1);
  for (int64_t i = w.rows * w.cols - 1; i >= 0; --i) w.at(0, i) = std::copysign(0.75F, w.at(0, i % w.cols));
  w.scale_columns(5, w.cols, 0);
  Dense x(256, w.cols, random, 0, 1);
  for (int64_t r = 0; r < x.rows; ++r) x.at(r, 5) = static_cast<float>(random.between(30, 300));
  for (const Layout layout : {nvfp4, mxfp4, fp8_per_row})
    EXPECT_LE(Problem(x, w, layout).worst_row(target().context()), 2e-3) << layout;
}

TEST_P(Guard, ProductsThatCancel) {
  // Two huge channels, with opposite weights.
  expect_rows_hold(target(), 0, 0, [](Dense& x, Dense& w) {
    for (int64_t r = 0; r < x.rows; ++r) x.at(r, 4) = x.at(r, 5) = 2000;
    for (int64_t r = 0; r < w.rows; ++r) w.at(r, 5) = -(w.at(r, 4) = 0.02F);
  });
  // Weights that are all alike, and rows of x that sum to nearly 0.
  expect_rows_hold(target(), 0, 1000, [](Dense& x, Dense& /*w*/) {
    for (int64_t r = 0; r < x.rows; ++r) {
      x.at(r, 0) = 0.5F;
      for (int64_t k = 1; k < x.cols; ++k) x.at(r, 0) -= x.at(r, k);
    }
  });
}

TEST_P(Guard, ABiasThatCancelsTheProduct) {
  const Context ctx = target().context();
  for (const Format& format : formats) {
    Random random(1);
    Problem p(Dense(cpu_gemm_rows, 256, random, 1, 1e-3), Dense(24, 256, random, 0, 1), format);
    const Grid y = p.product(ctx, "reference");
    std::vector<float> bias;
    for (int64_t n = 0; n < y.cols(); ++n) bias.push_back(static_cast<float>(-1.01 * y.value(0, n)));
    p.options.bias = view(bias, {y.cols()});
    EXPECT_LE(p.worst_row(ctx), 2e-3);
  }
}

// Gives each row, or each run of `width` columns, a size of its own within `decades`, and returns the runs' sizes.
std::vector<double> spread(Dense& m, Random& random, int64_t width, double decades) {
  const auto size = [&] { return std::pow(10.0, decades * (random.bits() * 0x1p-32 - 0.5)); };
  std::vector<double> sizes;
  for (int64_t k = 0; k < m.cols; ++k) sizes.push_back(k % std::max<int64_t>(width, 1) == 0 ? size() : sizes.back());
  for (int64_t r = 0; r < m.rows; ++r) {
    const double of_row = size();
    for (int64_t k = 0; k < m.cols; ++k) m.scale(r, k, width == 0 ? of_row : sizes[static_cast<std::size_t>(k)]);
  }
  return sizes;
}

TEST_P(Guard, ChannelsBlocksAndRowsThatDifferBySixDecades) {
  const Context ctx = target().context();
  constexpr double means[] = {0, 0, 0, 3};
  for (uint64_t seed = 0; seed < 240; ++seed) {
    Random random(seed);
    const int64_t k = int64_t{32} * random.between(1, 20);
    Dense x(random.coin() ? random.between(1, 3) : random.between(4, 20), k, random, random.pick(means), 1);
    Dense w(random.pick(std::vector{1, 3, 13, 40, 130}), k, random, 0.002 * random.pick(means), 0.002);
    const std::vector<int64_t> widths{1, 1, 16, 32, 128};
    const std::vector<double> sizes = spread(x, random, random.pick(widths), random.between(0, 6));
    if (random.coin()) {
      spread(w, random, random.pick(widths), random.between(0, 6));
    } else {  // the weights undo the sizes of x, so that every channel counts
      for (int64_t i = 0; i < k; ++i) w.scale_columns(i, k, 1 / sizes[static_cast<std::size_t>(i)]);
    }
    spread(x, random, 0, 6);
    spread(w, random, 0, random.between(0, 6));
    const Format format = formats[seed % std::size(formats)];
    Problem p(x, w, format, random.coin() ? DType::f32 : DType::bf16);
    p.options.quantize_activations = std::holds_alternative<Layout>(format) &&
                                     !is_weight_only(std::get<Layout>(format)) && random.between(0, 3) == 0;
    EXPECT_LE(p.worst_row(ctx), 2e-3) << "seed " << seed;
  }
}

// Every `step`-th row of x has a huge value on a channel without weights.
Problem with_hard_rows(const Format& format, Shape shape, int64_t step) {
  Random random(1);
  Dense x(shape.m, shape.k, random, 0, 1);
  Dense w(shape.n, shape.k, random, 0, 0.02);
  w.scale_columns(5, shape.k, 0);
  for (int64_t r = step - 1; r < shape.m; r += step) x.at(r, 5) = 1e5;
  return {x, w, format};
}

// An error above that of f32 shows that a row stayed with the fast kernel.
TEST_P(Guard, OnlyTheRowsThatNeedItAreMultipliedAgain) {
  const Context ctx = target().context();
  for (const Format& format : formats) {
    for (const Shape shape : {Shape{3, 140, 576}, {40, 24, 288}, {530, 24, 32}}) {
      const Problem p = with_hard_rows(format, shape, 3);
      const Grid y(DType::f32, shape.m, shape.n);
      const bool rounds =
          or_throw(explain_matmul(ctx, p.x.view(), p.w, y.view())).kernel.find("int16") != std::string::npos;
      const std::vector<double> errors = p.errors(ctx);
      for (std::size_t r = 0; r < errors.size(); ++r) {
        EXPECT_EQ(errors[r] > 1.5e-6, rounds && r % 3 != 2) << "row " << r << " of " << shape.m << ": " << errors[r];
      }
    }
  }
}

TEST_P(Guard, ANanOrAnInfinityDoesNotHideAnInexactRow) {
  const Context ctx = target().context();
  for (const Format& format : formats) {
    for (const int64_t m : {3, cpu_gemm_rows}) {
      Problem p = with_hard_rows(format, {m, 24, 256}, 1);
      p.x.set_value(0, 9, not_a_number);
      p.x.set_value(1, 9, HUGE_VAL);
      std::vector<float> bias(24);
      bias[0] = std::numeric_limits<float>::quiet_NaN();
      bias[7] = HUGE_VALF;
      p.options.bias = view(bias, {24});
      EXPECT_LE(p.worst_row(ctx), 2e-3);
    }
  }
}

TEST_P(Guard, ThreadsDoNotChangeWhichRowsItPicks) {
  for (const Format& format : {formats[0], formats[7], formats[9]}) {
    for (const int64_t m : {3, 12}) {
      Problem p = with_hard_rows(format, {m, 403, 512}, 1);
      for (int64_t r = 0; r < m; ++r)
        p.x.set_value(r, 5, std::pow(3000.0, static_cast<double>(r) / static_cast<double>(m - 1)));
      const Grid alone = p.product(target().context());
      for_each_executor([&](const Executor& executor) {
        EXPECT_TRUE(same_bits(p.product(target().with(executor).context()), alone));
      });
    }
  }
}

}  // namespace
}  // namespace scant::test
