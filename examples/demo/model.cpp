#include "model.hpp"

#include <algorithm>
#include <initializer_list>
#include <random>
#include <scant/exceptions.hpp>
#include <scant/io.hpp>
#include <scant/quant.hpp>

namespace demo {
namespace {

using scant::DType;
using scant::or_throw;
using scant::View;

// Keeps the run short, and its memory near 1 GiB, for a file of any size.
constexpr int64_t max_values = 128'000'000;

bool mentions(const std::string& name, std::initializer_list<const char*> words) {
  return std::any_of(words.begin(), words.end(), [&](const char* word) { return name.find(word) != name.npos; });
}

// GPT-2's Conv1D layers are stored [K, N]. Other models give the same names to [N, K] layers, so go by a layer that
// is known to widen its input.
bool has_conv1d_layers(const scant::io::Safetensors& file) {
  return std::any_of(file.names().begin(), file.names().end(), [&](const std::string& name) {
    const View tensor = or_throw(file.tensor(name));
    return mentions(name, {"c_attn.weight", "c_fc.weight"}) && tensor.rank() == 2 &&
           tensor.shape()[0] < tensor.shape()[1];
  });
}

// Null for a matrix that the demo can use.
const char* reason_to_skip(const std::string& name, const View& w) {
  if (w.rank() != 2 || w.size() == 0 || mentions(name, {"bias", "scale"})) return "not a weight matrix";
  if (mentions(name, {"embed", "wte", "wpe"})) return "an embedding table";
  if (w.dtype() != DType::f32 && w.dtype() != DType::f16 && w.dtype() != DType::bf16) return "not f32, f16 or bf16";
  return w.shape()[1] % 32 != 0 ? "K is not a multiple of 32, the block of the MX formats" : nullptr;
}

scant::Tensor row_major_copy(const scant::Context& ctx, const View& from, DType dtype) {
  scant::Tensor copy = or_throw(scant::Tensor::zeros(dtype, from.shape()));
  or_throw(scant::cast(ctx, from, copy.view()));
  return copy;
}

}  // namespace

int64_t Model::values() const {
  int64_t count = 0;
  for (const scant::Tensor& weight : weights) count += weight.view().size();
  return count;
}

Model load_model(const scant::Context& ctx, const std::string& path) {
  const scant::io::Safetensors file = or_throw(scant::io::Safetensors::open(path));
  const bool conv1d = has_conv1d_layers(file);
  Model model;
  model.source = path;
  for (const std::string& name : file.names()) {
    const bool transposed = conv1d && mentions(name, {"c_attn.", "q_attn.", "c_fc.", "c_proj."});
    const View stored = or_throw(file.tensor(name));
    const View w = transposed ? stored.transposed() : stored;
    const char* reason = reason_to_skip(name, w);
    if (reason == nullptr && !model.weights.empty() && model.values() + w.size() > max_values) {
      reason = "beyond the demo's limit of 128 million weights";
    }
    if (reason != nullptr) {
      model.skipped[reason].push_back(name);
      continue;
    }
    // scant could read the mapping in place. The copy keeps the disk and the transposition out of the timings.
    model.weights.push_back(row_major_copy(ctx, w, w.dtype()));
    model.transposed = model.transposed || transposed;
  }
  return model;
}

Model generate_model(const scant::Context& ctx) {
  constexpr int64_t width = 768;
  Model model;
  model.source = "generated weights";
  unsigned seed = 100;
  for (int block = 0; block < 6; ++block) {
    for (const scant::Dims& shape :
         {scant::Dims{3 * width, width}, {width, width}, {4 * width, width}, {width, 4 * width}}) {
      model.weights.push_back(random_matrix(ctx, shape[0], shape[1], 0.1F, ++seed));
    }
  }
  return model;
}

scant::Tensor random_matrix(const scant::Context& ctx, int64_t rows, int64_t cols, float deviation, unsigned seed) {
  std::mt19937 bits(seed);
  std::normal_distribution<float> normal(0.0F, deviation);
  std::vector<float> values(static_cast<std::size_t>(rows * cols));
  for (float& value : values) value = normal(bits);
  return row_major_copy(ctx, scant::view(values, {rows, cols}), DType::bf16);
}

}  // namespace demo
