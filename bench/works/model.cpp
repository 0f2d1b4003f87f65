#include "works/model.hpp"

#include <algorithm>

#include "harness/data.hpp"
#include "harness/flags.hpp"
#include "harness/machine.hpp"
#include "scant/io.hpp"

namespace bench {
namespace {

// Enough to meet the rare rows that fail the guard, and few enough that the sides take quick turns.
int64_t tokens_for(int64_t m) { return m * std::clamp<int64_t>(64 / m, 1, 16); }

}  // namespace

std::shared_ptr<const scant::Tensor> copy_of(const scant::View& x) {
  auto copy = std::make_shared<scant::Tensor>(checked(scant::Tensor::zeros(x.dtype(), x.shape())));
  check(scant::cast(context(), x, copy->view()));
  return copy;
}

Layer make_layer(std::shared_ptr<const scant::Tensor> x, const scant::View& w, const AnyLayout& layout) {
  const auto quantized = std::make_shared<scant::Quantized>(
      std::visit([&](auto each) { return checked(scant::quantized(context(), w, each)); }, layout));
  const int64_t bytes = checked(scant::repacked_bytes(context(), *quantized));
  if (bytes == 0) return {std::move(x), quantized, *quantized};
  const auto storage = std::make_shared<Copies>(bytes);
  return {std::move(x), storage, checked(scant::repack(context(), *quantized, scant::view(storage->at(0), {bytes})))};
}

Layers model_layers(int64_t m, const AnyLayout& layout) {
  const scant::io::Safetensors file = checked(scant::io::Safetensors::open(flags().layers));
  Layers layers;
  for (const std::string& name : file.names()) {
    const std::size_t suffix = name.rfind(".input");
    if (suffix == std::string::npos) continue;
    const scant::View x = checked(file.tensor(name));
    const int64_t tokens = x.shape()[0];
    if (tokens < tokens_for(m)) {
      throw std::runtime_error(name + " has " + std::to_string(tokens) + " tokens, but --m=" + std::to_string(m) +
                               " needs " + std::to_string(tokens_for(m)));
    }
    layers.push_back(make_layer(copy_of(x.slice(0, tokens - tokens_for(m), tokens)),
                                checked(file.tensor(name.substr(0, suffix) + ".weight")), layout));
  }
  if (layers.empty()) throw std::runtime_error(flags().layers + " has no layer; bench/capture_layers.py writes them");
  return layers;
}

void multiply(const scant::Context& ctx, const scant::View& x, const scant::Operand& w, int64_t m,
              std::vector<float>& y, const scant::MatmulOptions& options) {
  const int64_t n = w.rows();
  y.resize(std::max(y.size(), static_cast<std::size_t>(x.shape()[0] * n)));
  for (int64_t row = 0; row + m <= x.shape()[0]; row += m)
    check(scant::matmul(ctx, x.slice(0, row, row + m), w, scant::view(y.data() + row * n, {m, n}), options));
}

std::vector<float> exact_product(const scant::View& x, const scant::Operand& w) {
  scant::MatmulOptions in_f32;
  in_f32.full_precision = true;
  std::vector<float> y;
  multiply(context(), x, w, x.shape()[0], y, in_f32);
  return y;
}

}  // namespace bench
