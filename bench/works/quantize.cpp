// Quantizing a cold bf16 matrix, scales included, into memory that is already there.
#include "harness/machine.hpp"
#include "works/common.hpp"

namespace bench {
namespace {

std::optional<Trial> quantize_trial(const Shape& shape, scant::Layout layout) {
  if (!scant::storage(layout, shape.n, shape.k).ok()) return std::nullopt;
  const int64_t input_bytes = shape.n * shape.k * 2;
  const Copies input(weights<scant::BF16>(shape.n, shape.k).data(), input_bytes, copy_count(shape, input_bytes));
  const Block block(layout, shape);
  const Copies output(block.bytes());

  Trial trial;
  trial.kernel = checked(scant::explain(context(), scant::Ops::quant)).kernel;
  trial.bytes = static_cast<double>(input_bytes + block.bytes());
  trial.run = [shape, layout, input, output, out = block.outputs(output.at(0))](int64_t call) {
    check(scant::quantize(context(), scant::view(input.at(call), scant::DType::bf16, {shape.n, shape.k}), layout, out));
  };
  trial.error = [shape, output, w = bands_of(block.operand(output.at(0)))] { return quantization_error(shape, w); };
  return trial;
}

Work quantizer(const char* name, scant::Layout layout, double target_ratio = 0) {
  Work work;
  work.ours = {name, [layout](const Shape& shape) { return quantize_trial(shape, layout); }};
  if (target_ratio != 0) work.target_shapes = target_shapes({0});
  work.sweep_shapes = odd_shapes({0});
  work.sweep_shapes.insert(work.sweep_shapes.begin(), {0, 4096, 4096});
  work.rivals = [=](const Shape& /*shape*/) { return Rivals{{"torch-cast"}, {"limit-memcpy"}, {target_ratio}}; };
  work.max_error = layout.format == scant::DType::e4m3 ? 0.05 : 0.2;
  return work;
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
}

const Registration quantize_registration(add_quantize_works);

}  // namespace
}  // namespace bench
