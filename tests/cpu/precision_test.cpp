// Products whose error must be small against the result itself, and not only against the operands' norms.
#include <algorithm>
#include <cmath>
#include <vector>

#include "scant/matmul.hpp"
#include "scant/quant.hpp"
#include "support/assertions.hpp"
#include "support/matrix.hpp"
#include "support/products.hpp"
#include "support/target.hpp"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace scant::test {
namespace {

SCANT_TARGET_SUITE(Precision, cpu_targets());

double error_against_reference(const Context& ctx, const Operand& x, const Operand& w) {
  std::vector<float> got(static_cast<std::size_t>(x.rows() * w.rows()));
  std::vector<float> want(got.size());
  MatmulOptions plain;
  plain.backend = "reference";
  EXPECT_TRUE(succeeded(matmul(ctx, x, w, view(got, {x.rows(), w.rows()}))));
  EXPECT_TRUE(succeeded(matmul(ctx, x, w, view(want, {x.rows(), w.rows()}), plain)));
  double error = 0;
  double norm = 0;
  for (std::size_t i = 0; i < got.size(); ++i) {
    error += std::pow(double{got[i]} - double{want[i]}, 2);
    norm += std::pow(double{want[i]}, 2);
  }
  return std::sqrt(error / norm);
}

// The suites of the ops rely on cpu_gemm_rows to reach both kinds of kernel.
TEST_P(Precision, GemmRowsTakeAGemmKernelAndThreeDoNot) {
  const Context ctx = target().context();
  const Matrix w = random_matrix(mxfp4, 4, 64, 1);
  std::vector<float> x(cpu_gemm_rows * 64);
  std::vector<float> y(cpu_gemm_rows * 4);
  for (const int64_t rows : {3, cpu_gemm_rows}) {
    const Result<Resolution> chosen =
        explain_matmul(ctx, view(x.data(), {rows, 64}), w.operand(), view(y.data(), {rows, 4}));
    ASSERT_TRUE(succeeded(chosen));
    EXPECT_EQ(chosen->kernel.find("tiles") != std::string::npos, rows == cpu_gemm_rows) << chosen->kernel;
  }
}

TEST_P(Precision, Fp4TakesInt16WhereThatIsFaster) {
  const Context ctx = target().context();
  const bool vectors = GetParam() != "scalar";
  std::vector<float> x(cpu_gemm_rows * 64);
  std::vector<float> y(cpu_gemm_rows * 4);
  for (const Layout layout : {mxfp4, nvfp4}) {
    const Matrix w = random_matrix(layout, 4, 64, 1);
    for (const int64_t rows : {1, cpu_gemm_rows}) {
      const Result<Resolution> chosen =
          explain_matmul(ctx, view(x.data(), {rows, 64}), w.operand(), view(y.data(), {rows, 4}));
      ASSERT_TRUE(succeeded(chosen));
      EXPECT_EQ(chosen->kernel.find("int16") != std::string::npos,
                vectors && (rows == 1 || GetParam().rfind("neon", 0) != 0))
          << chosen->kernel;
    }
  }
}

TEST_P(Precision, LongDenseSumsOfOneSignStayAccurate) {
  constexpr int64_t k = 65536;
  const std::vector<float> x(k, 0.1F);
  const std::vector<float> w(2 * k, 1.0F);
  const Context ctx = target().context();
  EXPECT_LT(error_against_reference(ctx, view(x, {1, k}), view(w, {2, k})), 2e-5);
  EXPECT_LT(error_against_reference(ctx, view(x, {1, k}), view(w, {k, 2}).transposed()), 2e-5);
}

#ifdef __x86_64__
constexpr uint64_t flush_subnormals = 0x8040;
uint64_t float_mode() { return _mm_getcsr(); }
void set_float_mode(uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
constexpr uint64_t flush_subnormals = 1U << 24U;
uint64_t float_mode() {
  uint64_t mode = 0;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void set_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#endif

TEST_P(Precision, ZerosQuantizeToZerosWhereSubnormalsAreReadAsZero) {
#if defined(__x86_64__) || defined(__aarch64__)
  const Context ctx = target().context();
  const std::vector<uint32_t> zeros(16384);
  for (const Layout layout : all_layouts()) {
    for (const DType dtype : wide_dtypes) {
      for (const char* backend : {"cpu", "reference"}) {
        QuantizeOptions options;
        options.backend = backend;
        const uint64_t mode = float_mode();
        set_float_mode(mode | flush_subnormals);
        const Result<Quantized> q = quantized(ctx, view(zeros.data(), dtype, {32, 256}), layout, options);
        set_float_mode(mode);
        ASSERT_TRUE(q.ok());
        const View codes = q->operand().data();
        const auto* first = static_cast<const uint8_t*>(codes.data());
        EXPECT_EQ(std::count(first, first + codes.size(), 0), codes.size()) << layout << " on " << backend;
      }
    }
  }
#else
  GTEST_SKIP() << "the mode is set through a register of x86 or AArch64";
#endif
}

TEST_P(Precision, NoPairingFallsBackToTheReference) {
  const Context ctx = target().context();
  for (const Pairing& pairing : every_pairing()) {
    const Product p = random_product(pairing, {1, 2, 32});
    const Grid y(DType::f32, 1, 2);
    const Result<Resolution> chosen = explain_matmul(ctx, p.x.operand(), p.w.operand(), y.view(), p.options);
    ASSERT_TRUE(succeeded(chosen));
    EXPECT_EQ(chosen->backend, "cpu") << p;
  }
}

}  // namespace
}  // namespace scant::test
