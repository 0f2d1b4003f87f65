// Applying and fusing bf16 adapters. With "-dict" in the name the factors lie as a loradict has them, not as a file.
#include <memory>

#include "lora/adapters.hpp"
#include "scant/cpu/isa.hpp"
#include "scant/lora.hpp"
#include "works/common.hpp"
#include "works/gptq_layer.hpp"

namespace bench {
namespace {

using scant::BF16;
using scant::DType;
using scant::view;

constexpr scant::GptqLayout four_bits{scant::GptqFormat::gptq_p, 4, 128};

std::vector<scant::LoraSlot> slots_of(const Shape& shape, const Adapters& adapters, int64_t rank, Factors order) {
  const auto factor = [&](const BF16* data, int64_t rows, int64_t cols) {
    return order == Factors::file ? view(data, {cols, rows}).transposed() : view(data, {rows, cols});
  };
  std::vector<scant::LoraSlot> slots;
  for (int64_t id = 0; id < adapters.count(); ++id) {
    const BF16* a = adapters.slot(id);
    slots.push_back(checked(scant::lora_slot({factor(a, shape.k, rank), factor(a + shape.k * rank, rank, shape.n)})));
  }
  return slots;
}

Trial named(Trial trial) {
  trial.kernel = checked(scant::explain(context(), scant::Ops::lora)).kernel;
  return trial;
}

Trial own_adapters_trial(const Shape& shape, Factors order) {
  const Adapters adapters(shape, apply_rank, order, shape.m);
  const std::vector<scant::LoraSlot> slots = slots_of(shape, adapters, apply_rank, order);
  const Copies x(activations<BF16>(shape).data(), 2 * shape.m * shape.k);
  const Copies y(2 * shape.m * shape.n);
  const Copies ids(4 * shape.m);
  return named(rows_trial(shape, adapters, y, [=](int64_t call) {
    for (int64_t row = 0; row < shape.m; ++row) ids.as<int32_t>()[row] = static_cast<int32_t>(adapters.id(call, row));
    const scant::LoraBatch batch({slots.data(), adapters.count(), apply_rank}, view(ids.as<int32_t>(), {shape.m}));
    check(scant::add_lora(context(), view(x.as<BF16>(), {shape.m, shape.k}), batch,
                          view(y.as<BF16>(), {shape.m, shape.n})));
  }));
}

// Without an order, the bare layer. The adapter is as cold as the weight.
Trial adapted_layer_trial(const Shape& shape, std::optional<Factors> order) {
  const GptqLayer layer(four_bits, shape, false);
  const Copies copies(layer.block(), layer.bytes(), copy_count(shape, layer.bytes()));
  std::vector<scant::Operand> layers;
  for (int64_t i = 0; i < copies.count(); ++i) layers.push_back(layer.operand(copies.at(i), 0, shape.n));
  const auto adapters = order ? std::make_shared<Adapters>(shape, apply_rank, *order, 1) : nullptr;
  const auto slots = order ? slots_of(shape, *adapters, apply_rank, *order) : std::vector<scant::LoraSlot>();
  const Copies x_memory(activations<BF16>(shape).data(), 2 * shape.m * shape.k);
  const Copies y_memory(2 * shape.m * shape.n);
  const scant::View x = view(x_memory.as<BF16>(), {shape.m, shape.k});
  const scant::MutView y = view(y_memory.as<BF16>(), {shape.m, shape.n});

  Trial trial;
  trial.run = [copies, adapters, x_memory, layers, slots, x, y](int64_t call) {
    const auto turn = static_cast<std::size_t>(call);
    const scant::Operand& w = layers[turn % layers.size()];
    check(slots.empty() ? scant::matmul(context(), x, w, y)
                        : scant::apply_lora(context(), x, w, slots[turn % slots.size()], y));
  };
  trial.error = [=] {
    return matmul_error(shape, adapters ? adapters->added_to(layer) : Band(layer),
                        widened(y_memory.as<BF16>(), shape.m * shape.n).data());
  };
  trial.bytes = static_cast<double>(layer.bytes() + (adapters ? 2 * adapters->slot_values() : 0));
  trial.flops = shape.flops();
  return named(trial);
}

Trial fuse_trial(const Shape& shape, bool in_place, DType type) {
  const Adapters adapter = Adapters::to_fuse(shape);
  const scant::LoraSlot slot = slots_of(shape, adapter, fuse_rank, Factors::file)[0];
  const FusedWeight w(shape, in_place, type == DType::f32);
  Trial trial = named(w.trial(adapter, [=](int64_t call) {
    check(scant::fuse_lora(context(), view(w.from(call), type, {shape.n, shape.k}), slot,
                           view(w.to(call), type, {shape.n, shape.k})));
  }));
  const bool bf16 = scant::detail::cpu_has(scant::detail::cpu_avx512_bf16 | scant::detail::cpu_amd);
  trial.peak = trial.kernel == "avx512" && bf16 ? "limit-bf16" : "limit-f32";
  return trial;
}

// fuse(slot) turns the weight `before` into `after`.
template <class Fuse>
Trial quantized_fuse_trial(const Shape& shape, const Band& before, const Band& after, const Fuse& fuse) {
  const Adapters adapter = Adapters::to_fuse(shape);
  Trial trial;
  trial.run = [fuse, adapter, slot = slots_of(shape, adapter, fuse_rank, Factors::file)[0]](int64_t) { fuse(slot); };
  trial.error = [=] { return matrix_error(shape, after, adapter.added_to(before)); };
  trial.flops = static_cast<double>(2 * fuse_rank * shape.n * shape.k);
  return named(trial);
}

std::optional<Trial> scaled_fuse_trial(const Shape& shape, scant::Layout layout) {
  if (!scant::storage(layout, shape.n, shape.k).ok()) return std::nullopt;
  const Block block(layout, shape);
  const Copies memory(block.bytes(), 2);
  const std::vector<BF16> values = weights<BF16>(shape.n, shape.k);
  check(scant::quantize(context(), view(values, {shape.n, shape.k}), layout, block.outputs(memory.at(0))));
  const scant::Operand w = block.operand(memory.at(0));
  return quantized_fuse_trial(
      shape, bands_of(w), bands_of(block.operand(memory.at(1))),
      [=](const scant::LoraSlot& slot) { checked(scant::fuse_lora(context(), w, slot, block.outputs(memory.at(1)))); });
}

Trial gptq_fuse_trial(const Shape& shape) {
  const GptqLayer layer(four_bits, shape, false);
  const GptqLayer fused(four_bits, shape, false);
  const scant::Operand parts = fused.operand(fused.block(), 0, shape.n);
  const auto writable = [](const scant::View& v) { return view(const_cast<void*>(v.data()), v.dtype(), v.shape()); };
  const scant::GptqOutputs out{writable(parts.data()), writable(parts.qzeros()), writable(parts.scale())};
  return quantized_fuse_trial(shape, layer, fused,
                              [out, w = layer.operand(layer.block(), 0, shape.n)](const scant::LoraSlot& slot) {
                                checked(scant::fuse_lora(context(), w, slot, out));
                              });
}

void add_lora_works(Catalog& catalog) {
  constexpr double bf16_error = 5e-3;
  const auto add = [&](const Side& ours, const std::vector<int64_t>& ms, const Rivals& rivals) {
    catalog.works.push_back(
        {ours, target_shapes(ms), odd_shapes(ms), [=](const Shape&) { return rivals; }, bf16_error});
  };
  for (const Factors order : {Factors::file, Factors::dict}) {
    const std::string suffix = order == Factors::dict ? "-dict" : "";
    add({"lora-rows" + suffix, [=](const Shape& shape) { return own_adapters_trial(shape, order); }}, {16},
        {{"torch-bmm*"}, {"limit-read"}, {1.5, 0.8}});
    add({"lora-gptq4" + suffix, [=](const Shape& shape) { return adapted_layer_trial(shape, order); }}, {1, 512},
        {{"scant-bare-gptq4"}, {}, {1 / 1.1}});
  }
  catalog.peers.push_back({"scant-bare-gptq4", [](const Shape& shape) { return adapted_layer_trial(shape, {}); }});
  for (const bool in_place : {false, true}) {
    // PyTorch's f32 is the faster where the CPU has no bf16.
    const std::string place = in_place ? "-in-place" : "";
    add({"lora-fuse" + place, [=](const Shape& shape) { return fuse_trial(shape, in_place, DType::bf16); }}, {0},
        {{"torch-addmm-bf16" + place, "torch-addmm-f32" + place}, {"limit-f32", "limit-bf16"}, {1}});
    add({"lora-fuse-f32" + place, [=](const Shape& shape) { return fuse_trial(shape, in_place, DType::f32); }}, {0},
        {{"torch-addmm-f32" + place}, {"limit-f32", "limit-bf16"}, {1}});
  }

  const auto add_quantized = [&](const Side& ours) {
    catalog.works.push_back({ours, {}, {{0, 4096, 4096}}, [](const Shape&) { return Rivals(); }, 0.2});
  };
  add_quantized({"lora-fuse-fp8-row", [](const Shape& shape) { return scaled_fuse_trial(shape, scant::fp8_per_row); }});
  add_quantized({"lora-fuse-nvfp4", [](const Shape& shape) { return scaled_fuse_trial(shape, scant::nvfp4); }});
  add_quantized({"lora-fuse-gptq4", gptq_fuse_trial});
}

const Registration lora_registration(add_lora_works);

}  // namespace
}  // namespace bench
