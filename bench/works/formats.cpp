#include "works/formats.hpp"

#include <cstring>
#include <map>
#include <memory>
#include <tuple>

#include "harness/machine.hpp"
#include "works/common.hpp"
#include "works/gptq_layer.hpp"

namespace bench {
namespace {

constexpr std::size_t spike_step = 256;
constexpr float spike_factor = 1000;

// A view of the same memory and shape whose columns are contiguous.
scant::MutView by_columns(const scant::MutView& v) {
  return scant::view(v.data(), v.dtype(), {v.shape()[1], v.shape()[0]}).transposed();
}

Weight transposed_weight(const Block& block, const Weight& plain) {
  const Copies memory(plain.block.at(0), plain.bytes);
  const scant::QuantizeOutputs from = block.outputs(plain.block.at(0));
  const scant::QuantizeOutputs to = block.outputs(memory.at(0));
  transpose(from.data, to.data.data());
  transpose(from.scale, to.scale.data());
  const auto operand = [block, layout = plain.operand(plain.block.at(0)).layout()](uint8_t* copy) {
    const scant::QuantizeOutputs parts = block.outputs(copy);
    return checked(scant::scaled(layout, by_columns(parts.data), by_columns(parts.scale), parts.global_scale));
  };
  return {memory, plain.bytes, operand, plain.exact};
}

std::optional<Weight> scaled_weight(const Shape& shape, scant::Layout layout, Variant variant) {
  if (!scant::storage(layout, shape.n, shape.k).ok()) return std::nullopt;
  std::vector<scant::BF16> values = weights<scant::BF16>(shape.n, shape.k);
  if (variant == Variant::spiky) {
    for (std::size_t i = 7; i < values.size(); i += spike_step)
      values[i] = scant::BF16(static_cast<float>(values[i]) * spike_factor);
  }
  const Block block(layout, shape);
  const Copies memory(block.bytes());
  check(scant::quantize(context(), scant::view(values, {shape.n, shape.k}), layout, block.outputs(memory.at(0))));
  const Band exact = [memory, bands = bands_of(block.operand(memory.at(0)))](int64_t begin, int64_t end) {
    return bands(begin, end);
  };
  const Weight plain{memory, block.bytes(), [block](uint8_t* copy) { return block.operand(copy); }, exact};
  return variant == Variant::transposed ? transposed_weight(block, plain) : plain;
}

// The copies that the calls rotate over.
struct Rotation {
  Weight weight;
  Copies memory;
  std::vector<scant::Operand> operands;
};

// Cold copies are slow to make, so the sides that are in memory together share them.
std::shared_ptr<const Rotation> rotation(const Format& format, const Shape& shape, Place place) {
  std::optional<Weight> weight = format.make(shape);
  if (!weight) return nullptr;
  const scant::Operand w = weight->operand(weight->block.at(0));
  const int64_t repacked = place == Place::repacked ? checked(scant::repacked_bytes(context(), w)) : 0;
  const int64_t count = copy_count(shape, weight->bytes);

  static std::map<std::tuple<std::string, int64_t, int64_t, int64_t, int64_t>, std::weak_ptr<const Rotation>> live;
  std::weak_ptr<const Rotation>& slot = live[{format.name, shape.n, shape.k, count, repacked}];
  if (auto shared = slot.lock()) return shared;

  const Copies memory = repacked != 0 ? Copies(repacked, count) : Copies(weight->block.at(0), weight->bytes, count);
  auto made = std::make_shared<Rotation>(Rotation{*weight, memory, {}});
  for (int64_t i = 0; i < count; ++i) {
    made->operands.push_back(repacked != 0 ? checked(scant::repack(context(), w, scant::view(memory.at(i), {repacked})))
                                           : weight->operand(memory.at(i)));
  }
  slot = made;
  return made;
}

// A kernel's name says in which type it multiplies. There is no loop for the peak of AMX.
std::string peak_of(const std::string& kernel) {
  if (kernel.find("amx") != std::string::npos) return "";
  for (const std::string type : {"int16", "int8", "bf16"}) {
    if (kernel.find(type) != std::string::npos) return "limit-" + type;
  }
  return "limit-f32";
}

Trial matmul_trial(const Shape& shape, const std::shared_ptr<const Rotation>& w, const scant::MatmulOptions& options) {
  const Copies x_memory(activations<scant::BF16>(shape).data(), shape.m * shape.k * 2);
  const Copies y_memory(shape.m * shape.n * 4);
  const scant::Operand x = scant::view(x_memory.as<scant::BF16>(), {shape.m, shape.k});
  const scant::MutView y = scant::view(y_memory.as<float>(), {shape.m, shape.n});

  Trial trial;
  trial.kernel = checked(scant::explain_matmul(context(), x, w->operands.front(), y, options)).kernel;
  trial.peak = peak_of(trial.kernel);
  trial.bytes = static_cast<double>(w->weight.bytes);
  trial.flops = shape.flops();
  trial.error = [shape, w, y_memory] { return matmul_error(shape, w->weight.exact, y_memory.as<float>()); };
  trial.run = [w, x_memory, y_memory, x, y, options](int64_t call) {
    check(scant::matmul(context(), x, w->operands[static_cast<std::size_t>(call) % w->operands.size()], y, options));
  };
  return trial;
}

}  // namespace

template <class T>
Format dense_format(const std::string& name, bool transposed) {
  return {name, [transposed](const Shape& shape) {
            const std::vector<T> values = weights<T>(shape.n, shape.k);
            const int64_t bytes = shape.n * shape.k * int64_t{sizeof(T)};
            const Copies memory(values.data(), bytes);
            if (transposed) transpose(scant::view(values, {shape.n, shape.k}), memory.at(0));
            const auto operand = [shape, transposed](uint8_t* copy) {
              const scant::MutView w = scant::view(reinterpret_cast<T*>(copy), {shape.n, shape.k});
              return scant::Operand(transposed ? by_columns(w) : w);
            };
            return Weight{memory, bytes, operand, slab_bands(weights<float>(slab_rows, shape.k), shape.k)};
          }};
}

template Format dense_format<float>(const std::string&, bool);
template Format dense_format<scant::BF16>(const std::string&, bool);

Format scaled_format(const std::string& name, scant::Layout layout, Variant variant) {
  return {name, [=](const Shape& shape) { return scaled_weight(shape, layout, variant); }};
}

Format gptq_format(const std::string& name, scant::GptqLayout layout, bool act_order) {
  return {name, [=](const Shape& shape) {
            const GptqLayer layer(layout, shape, act_order);
            const auto operand = [layer, shape](uint8_t* copy) { return layer.operand(copy, 0, shape.n); };
            return Weight{Copies(layer.block(), layer.bytes()), layer.bytes(), operand, layer};
          }};
}

Side matmul_side(const std::string& name, const Format& format, Place place, const scant::MatmulOptions& options) {
  return {place == Place::in_place ? name + "-in-place" : name, [=](const Shape& shape) -> std::optional<Trial> {
            const std::shared_ptr<const Rotation> w = rotation(format, shape, place);
            if (!w) return std::nullopt;
            return matmul_trial(shape, w, options);
          }};
}

}  // namespace bench
