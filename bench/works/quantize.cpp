// Quantizing a cold bf16 matrix, scales included, into memory that is already there.
#include "harness/machine.hpp"
#include "works/common.hpp"

namespace bench {
namespace {

std::optional<Trial> quantize_trial(const Shape& shape, scant::Layout layout, bool transposed = false) {
  if (!scant::storage(layout, shape.n, shape.k).ok()) return std::nullopt;
  const int64_t input_bytes = shape.n * shape.k * 2;
  std::vector<scant::BF16> values = weights<scant::BF16>(shape.n, shape.k);
  if (transposed) {
    const std::vector<scant::BF16> by_rows = values;
    transpose(scant::view(by_rows, {shape.n, shape.k}), values.data());
  }
  const Copies input(values.data(), input_bytes, copy_count(shape, input_bytes));
  const Block block(layout, shape);
  const Copies output(block.bytes());

  Trial trial;
  trial.kernel = checked(scant::explain(context(), scant::Ops::quant)).kernel;
  trial.bytes = static_cast<double>(input_bytes + block.bytes());
  trial.run = [shape, layout, transposed, input, output, out = block.outputs(output.at(0))](int64_t call) {
    const auto* data = reinterpret_cast<const scant::BF16*>(input.at(call));
    const scant::View x =
        transposed ? scant::view(data, {shape.k, shape.n}).transposed() : scant::view(data, {shape.n, shape.k});
    check(scant::quantize(context(), x, layout, out));
  };
  trial.error = [shape, output, w = bands_of(block.operand(output.at(0)))] { return quantization_error(shape, w); };
  return trial;
}

Work quantizer(const std::string& name, scant::Layout layout, double target_ratio = 0) {
  Work work;
  work.ours = {name, [layout](const Shape& shape) { return quantize_trial(shape, layout); }};
  if (target_ratio != 0) work.target_shapes = target_shapes({0});
  work.sweep_shapes = odd_shapes({0});
  work.sweep_shapes.insert(work.sweep_shapes.begin(), {0, 4096, 4096});
  work.rivals = [=](const Shape& /*shape*/) { return Rivals{{"torch-cast"}, {"limit-memcpy"}, {target_ratio}}; };
  work.max_error = layout.format == scant::DType::e4m3 ? 0.05 : 0.2;
  return work;
}

// A matrix that is stored as [K, N], against the same as [N, K].
void add_transposed(Catalog& catalog, const std::string& name, scant::Layout layout) {
  Work work = quantizer(name + "-kn", layout);
  work.ours.prepare = [layout](const Shape& shape) { return quantize_trial(shape, layout, true); };
  work.target_shapes = {{0, 2048, 2048}};
  work.rivals = [name](const Shape& /*shape*/) { return Rivals{{"scant-" + name}, {}, {1 / 3.0}}; };
  catalog.works.push_back(work);
  catalog.peers.push_back(quantizer("scant-" + name, layout).ours);
}

void add_quantize_works(Catalog& catalog) {
  std::vector<Work>& works = catalog.works;
  works.push_back(quantizer("quantize-fp8-row", scant::fp8_per_row, 1.5));
  works.push_back(quantizer("quantize-nvfp4-swizzled", scant::nvfp4.with(scant::Swizzle::tile_32_4_4), 1.5));
  works.push_back(quantizer("quantize-fp8-tensor", scant::fp8_per_tensor));
  works.push_back(quantizer("quantize-fp8-1x128", scant::fp8_1x128));
  works.push_back(quantizer("quantize-fp8-128x128", scant::fp8_128x128));
  works.push_back(quantizer("quantize-mxfp8", scant::mxfp8));
  works.push_back(quantizer("quantize-mxfp4", scant::mxfp4));
  works.push_back(quantizer("quantize-nvfp4", scant::nvfp4));
  add_transposed(catalog, "quantize-fp8-row", scant::fp8_per_row);
  add_transposed(catalog, "quantize-nvfp4", scant::nvfp4);
}

const Registration quantize_registration(add_quantize_works);

}  // namespace
}  // namespace bench
