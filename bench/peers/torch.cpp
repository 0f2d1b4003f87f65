// PyTorch's CPU ops, called through ATen so that Python costs it nothing. Activations come in the type that an op
// takes.
#include <ATen/Parallel.h>
#include <ATen/Version.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/_weight_int8pack_mm.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/linear.h>
#include <c10/core/InferenceMode.h>
#include <torch/version.h>

#include <memory>

#include "harness/catalog.hpp"
#include "harness/data.hpp"
#include "harness/flags.hpp"

namespace bench {
namespace {

at::Tensor tensor(std::vector<float> values, int64_t rows, at::ScalarType type) {
  const int64_t cols = static_cast<int64_t>(values.size()) / rows;
  return at::from_blob(values.data(), {rows, cols}, at::kFloat).to(type, false, true);
}

std::vector<float> floats(const at::Tensor& t) {
  const at::Tensor wide = t.to(at::kFloat).contiguous();
  return {wide.data_ptr<float>(), wide.data_ptr<float>() + wide.numel()};
}

// Copies of an [n, k] matrix that repeats the slab, in the same kind of memory as the other sides'.
class Matrices {
 public:
  Matrices(const Shape& shape, const at::Tensor& slab) : bytes_(shape.n * shape.k * slab.element_size()) {
    memory_ = Copies(repeat_slab(slab.data_ptr(), bytes_ / shape.n, shape.n).data(), bytes_, copy_count(shape, bytes_));
    for (int64_t i = 0; i < memory_.count(); ++i) {
      tensors_.push_back(at::from_blob(memory_.at(i), {shape.n, shape.k}, slab.options()));
    }
  }

  const at::Tensor& at(int64_t call) const { return tensors_[static_cast<std::size_t>(call) % tensors_.size()]; }
  double bytes() const { return static_cast<double>(bytes_); }

 private:
  int64_t bytes_;
  Copies memory_;
  std::vector<at::Tensor> tensors_;
};

// y = op(x, w). `exact` is the slab as the op understands it.
template <class Op>
Trial matmul_trial(const Shape& shape, at::ScalarType type, const at::Tensor& slab, const at::Tensor& exact, Op op) {
  const Matrices w(shape, slab);
  const at::Tensor x = tensor(activations<float>(shape.m, shape.k), shape.m, type);
  const auto y = std::make_shared<at::Tensor>();
  Trial trial;
  trial.run = [=](int64_t call) {
    const c10::InferenceMode no_autograd;
    y->reset();  // so that the result lands in the same, cached memory
    *y = op(x, w.at(call));
  };
  trial.error = [=] { return matmul_error(shape, slab_bands(floats(exact), shape.k), floats(*y).data()); };
  trial.bytes = w.bytes();
  trial.flops = shape.flops();
  return trial;
}

at::Tensor weight_slab(const Shape& shape, at::ScalarType type) {
  return tensor(weights<float>(slab_rows, shape.k), slab_rows, type);
}

Trial linear_trial(const Shape& shape, at::ScalarType type) {
  const at::Tensor slab = weight_slab(shape, type);
  return matmul_trial(shape, type, slab, slab,
                      [](const at::Tensor& x, const at::Tensor& w) { return at::linear(x, w); });
}

std::optional<Trial> int8_trial(const Shape& shape, at::ScalarType type) {
  if (shape.k % 16 != 0) return std::nullopt;  // its kernels have no tail
  const at::Tensor values = weight_slab(shape, at::kFloat);
  const at::Tensor scale = values.abs().amax(1, true).div(127).to(type);
  const at::Tensor codes = values.div(scale).round().clamp(-127, 127);
  const at::Tensor scales = scale.flatten().repeat(shape.n / slab_rows + 1).slice(0, 0, shape.n);
  return matmul_trial(
      shape, type, codes.to(at::kChar), codes.mul(scale),
      [scales](const at::Tensor& x, const at::Tensor& w) { return at::_weight_int8pack_mm(x, w, scales); });
}

// No amax and no scale: less than any quantizer has to do.
Trial cast_trial(const Shape& shape) {
  const Matrices input(shape, weight_slab(shape, at::kBFloat16));
  const Copies memory(shape.n * shape.k);
  const at::Tensor output = at::from_blob(memory.at(0), {shape.n, shape.k}, at::kFloat8_e4m3fn);
  Trial trial;
  trial.run = [input, memory, output](int64_t call) {
    const c10::InferenceMode no_autograd;
    output.copy_(input.at(call));
  };
  trial.error = [shape, memory, output] {
    return quantization_error(shape, [&](int64_t begin, int64_t end) { return floats(output.slice(0, begin, end)); });
  };
  trial.bytes = input.bytes() + static_cast<double>(output.numel());
  return trial;
}

void add_peers(Catalog& catalog) {
  at::set_num_threads(flags().threads);
  catalog.versions.push_back("PyTorch " TORCH_VERSION ", using " + at::get_cpu_capability());
  std::vector<Side>& peers = catalog.peers;
  peers.push_back({"torch-f32", [](const Shape& shape) { return linear_trial(shape, at::kFloat); }});
  peers.push_back({"torch-bf16", [](const Shape& shape) { return linear_trial(shape, at::kBFloat16); }});
  peers.push_back({"torch-int8-f32", [](const Shape& shape) { return int8_trial(shape, at::kFloat); }});
  peers.push_back({"torch-int8-bf16", [](const Shape& shape) { return int8_trial(shape, at::kBFloat16); }});
  peers.push_back({"torch-cast", cast_trial});
}

const Registration registration(add_peers);

}  // namespace
}  // namespace bench
