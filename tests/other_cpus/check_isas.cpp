// Compares each ISA that this CPU has with the reference, on the products that ISAs have kernels of their own for. It
// needs no GoogleTest, so that .ci/other_cpus.sh can cross-compile it. It prints the kernels that ran.
#include <cmath>
#include <cstdio>
#include <exception>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "scant/cpu.hpp"
#include "scant/exceptions.hpp"
#include "scant/gptq.hpp"
#include "scant/matmul.hpp"
#include "scant/quant.hpp"

namespace {

using namespace scant;

constexpr int64_t outputs = 96;
constexpr int64_t inputs = 288;
// One of each size of GEMV and of tile, and an odd one after whole tiles.
constexpr int64_t row_counts[] = {1, 2, 3, 4, 5, 6, 19};

// Each 32 values are integers up to 128 times a power of two, so both bf16 and int8 activations hold them exactly.
std::vector<float> exact_values(int64_t count, uint32_t seed) {
  std::mt19937 random(seed);
  std::vector<float> values(static_cast<std::size_t>(count));
  for (std::size_t i = 0; i < values.size(); ++i) {
    const int code = i % 32 == 0 ? -128 : static_cast<int>(random() % 255) - 127;
    values[i] = std::ldexp(static_cast<float>(code), static_cast<int>(i / 32 % 3) - 8);
  }
  return values;
}

std::vector<uint16_t> as_bf16(const std::vector<float>& values) {
  std::vector<uint16_t> halves;
  halves.reserve(values.size());
  for (const float value : values) halves.push_back(static_cast<uint16_t>(detail::bits_of(value) >> 16U));
  return halves;
}

class Checker {
 public:
  Checker() {
    for (const cpu::Isa isa : detail::ranked_isas) {
      if (isa != cpu::Isa::amx && cpu::supports(isa))
        contexts_.push_back(cpu::context<Ops::quant | Ops::matmul | Ops::gptq>({}, {}, {isa}));
    }
  }

  const Context& best() const { return contexts_.back(); }

  void check(const std::string& name, const Operand& w) {
    std::vector<float> want(x_.size() / inputs * outputs);
    MatmulOptions reference;
    reference.backend = "reference";
    const int64_t most = static_cast<int64_t>(x_.size()) / inputs;
    or_throw(matmul(best(), rows_of_x(most), w, view(want, {most, outputs}), reference));
    for (const Context& ctx : contexts_) {
      check_rows(ctx, name, w, want);
      std::vector<uint8_t> storage(static_cast<std::size_t>(or_throw(repacked_bytes(ctx, w))));
      if (storage.empty()) continue;
      const MutView room = view(storage.data(), {static_cast<int64_t>(storage.size())});
      check_rows(ctx, name + ", repacked", or_throw(repack(ctx, w, room)), want);
    }
  }

  int report() const {
    for (const std::string& kernel : kernels_) std::puts(kernel.c_str());
    return failures_ == 0 ? 0 : 1;
  }

 private:
  View rows_of_x(int64_t rows) const { return view(x_.data(), DType::bf16, {rows, inputs}); }

  void check_rows(const Context& ctx, const std::string& name, const Operand& w, const std::vector<float>& want) {
    for (const Activations activations : {Activations::automatic, Activations::int8}) {
      MatmulOptions options;
      options.activations = activations;
      for (const int64_t rows : row_counts) {
        std::vector<float> got(static_cast<std::size_t>(rows * outputs));
        const MutView y = view(got, {rows, outputs});
        const std::string kernel = or_throw(explain_matmul(ctx, rows_of_x(rows), w, y, options)).kernel;
        if (activations == Activations::int8 && kernel.find("int8") == std::string::npos) continue;
        or_throw(matmul(ctx, rows_of_x(rows), w, y, options));
        kernels_.insert(kernel);
        double error = 0;
        double norm = 0;
        for (std::size_t i = 0; i < got.size(); ++i) {
          error += std::pow(double{got[i]} - want[i], 2);
          norm += std::pow(double{want[i]}, 2);
        }
        if (std::sqrt(error / norm) < (kernel.find("int16") != std::string::npos ? 2e-3 : 2e-5)) continue;
        std::fprintf(stderr, "%s is off by %g for %d rows and %s\n", kernel.c_str(), std::sqrt(error / norm),
                     static_cast<int>(rows), name.c_str());
        ++failures_;
      }
    }
  }

  std::vector<uint16_t> x_ = as_bf16(exact_values(19 * inputs, 1));
  std::vector<Context> contexts_;
  std::set<std::string> kernels_;
  int failures_ = 0;
};

}  // namespace

int main() try {
  Checker checker;
  const std::vector<float> values = exact_values(outputs * inputs, 2);
  const View dense = view(values, {outputs, inputs});
  const std::vector<uint16_t> halves = as_bf16(values);
  checker.check("bf16", view(halves.data(), DType::bf16, {outputs, inputs}));
  for (const Layout layout : {mxfp4, nvfp4, int8_per_row, int8_per_group(16)}) {
    const Quantized w = or_throw(quantized(checker.best(), dense, layout));
    checker.check(name(layout.format), w);
  }
  for (int bits = 2; bits <= 8; ++bits) {
    const GptqLayout layout{GptqFormat::gptq_p, bits, bits % 2 == 0 ? 128 : 32};
    const Quantized w = or_throw(quantized(checker.best(), dense, layout));
    checker.check(std::to_string(bits) + " bits", w);
  }
  return checker.report();
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
