// PyTorch's CPU ops, called through ATen so that Python costs it nothing. Activations come in the type that an op
// takes.
#include <ATen/Parallel.h>
#include <ATen/Version.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/_convert_weight_to_int4pack_for_cpu.h>
#include <ATen/ops/_weight_int4pack_mm_for_cpu.h>
#include <ATen/ops/_weight_int8pack_mm.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros_like.h>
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

int64_t bytes_of(const at::Tensor& t) { return t.numel() * t.element_size(); }

at::Tensor repeated(const at::Tensor& slab, int64_t rows) {
  return slab.repeat({rows / slab.size(0) + 1, 1}).slice(0, 0, rows);
}

// Copies of a tensor, in the same kind of memory as the other sides'.
class Matrices {
 public:
  Matrices(const at::Tensor& t, int64_t count)
      : bytes_(bytes_of(t)), memory_(t.contiguous().data_ptr(), bytes_, count) {
    for (int64_t i = 0; i < count; ++i) tensors_.push_back(at::from_blob(memory_.at(i), t.sizes(), t.options()));
  }

  const at::Tensor& at(int64_t call) const { return tensors_[static_cast<std::size_t>(call) % tensors_.size()]; }
  double bytes() const { return static_cast<double>(bytes_); }

 private:
  int64_t bytes_;
  Copies memory_;
  std::vector<at::Tensor> tensors_;
};

// Of an [n, k] matrix that repeats the slab.
Matrices matrices_of(const Shape& shape, const at::Tensor& slab) {
  const at::Tensor whole = repeated(slab, shape.n);
  return {whole, copy_count(shape, bytes_of(whole))};
}

// y = op(x, call). `exact` is the slab as the op understands it.
template <class Op>
Trial matmul_trial(const Shape& shape, at::ScalarType type, double bytes, const at::Tensor& exact, Op op) {
  const at::Tensor x = tensor(activations<float>(shape), shape.m, type);
  const auto y = std::make_shared<at::Tensor>();
  Trial trial;
  trial.run = [=](int64_t call) {
    const c10::InferenceMode no_autograd;
    y->reset();  // so that the result lands in the same, cached memory
    *y = op(x, call);
  };
  trial.error = [=] { return matmul_error(shape, slab_bands(floats(exact), shape.k), floats(*y).data()); };
  trial.bytes = bytes;
  trial.flops = shape.flops();
  return trial;
}

at::Tensor weight_slab(const Shape& shape, at::ScalarType type) {
  return tensor(weights<float>(slab_rows, shape.k), slab_rows, type);
}

Trial linear_trial(const Shape& shape, at::ScalarType type) {
  const at::Tensor slab = weight_slab(shape, type);
  const Matrices w = matrices_of(shape, slab);
  return matmul_trial(shape, type, w.bytes(), slab,
                      [w](const at::Tensor& x, int64_t call) { return at::linear(x, w.at(call)); });
}

std::optional<Trial> int8_trial(const Shape& shape, at::ScalarType type) {
  if (shape.k % 16 != 0) return std::nullopt;  // its kernels have no tail
  const at::Tensor values = weight_slab(shape, at::kFloat);
  const at::Tensor scale = values.abs().amax(1, true).div(127).to(type);
  const at::Tensor codes = values.div(scale).round().clamp(-127, 127);
  const at::Tensor scales = scale.flatten().repeat(shape.n / slab_rows + 1).slice(0, 0, shape.n);
  const Matrices w = matrices_of(shape, codes.to(at::kChar));
  return matmul_trial(shape, type, w.bytes(), codes.mul(scale), [w, scales](const at::Tensor& x, int64_t call) {
    return at::_weight_int8pack_mm(x, w.at(call), scales);
  });
}

// A weight is (code - 8) * scale + offset, in groups of 128.
std::optional<Trial> int4_trial(const Shape& shape) {
  constexpr at::ScalarType type = at::kBFloat16;
  constexpr int64_t group = 128;
  constexpr int64_t rows = 192;  // whole blocks of its packing, which can be repeated as they are
  if (shape.k % group != 0 || shape.n % 64 != 0) return std::nullopt;
  const at::Tensor values = weight_slab(shape, at::kFloat).slice(0, 0, rows).view({rows, -1, group});
  const at::Tensor scale = values.abs().amax(2, true).div(7).to(type);
  const at::Tensor steps = values.div(scale).round().clamp(-8, 7);
  const at::Tensor codes =
      repeated(at::_convert_weight_to_int4pack_for_cpu(steps.add(8).to(at::kInt).view({rows, -1}), 1), shape.n);
  const at::Tensor by_group = repeated(scale.squeeze(2), shape.n).t();
  const at::Tensor pairs = at::stack({by_group, at::zeros_like(by_group)}, 2).contiguous();
  const int64_t count = copy_count(shape, bytes_of(codes) + bytes_of(pairs));
  const Matrices w(codes, count);
  const Matrices scales(pairs, count);
  return matmul_trial(shape, type, w.bytes() + scales.bytes(), steps.mul(scale),
                      [w, scales](const at::Tensor& x, int64_t call) {
                        return at::_weight_int4pack_mm_for_cpu(x, w.at(call), group, scales.at(call));
                      });
}

// No amax and no scale: less than any quantizer has to do.
Trial cast_trial(const Shape& shape) {
  const Matrices input = matrices_of(shape, weight_slab(shape, at::kBFloat16));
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
  peers.push_back({"torch-int4-bf16", int4_trial});
  peers.push_back({"torch-cast", cast_trial});
}

const Registration registration(add_peers);

}  // namespace
}  // namespace bench
