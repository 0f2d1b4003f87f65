#include "modules.hpp"

#include <algorithm>
#include <cstring>
#include <scant/exceptions.hpp>
#include <stdexcept>

namespace llm {

using scant::GateOrder;
using scant::or_throw;
using scant::io::AdapterEntry;

Modules::Modules(const scant::Context& ctx, const Source& source, const std::string& tokens, Model& model)
    : ctx_(ctx),
      source_(source),
      tokens_(tokens),
      model_(model),
      checkpoint_(or_throw(scant::io::Checkpoint::open(source.folder))),
      is_head_tied_(model.config.tied && !has_own_head()) {
  if (source.adapter.empty()) return;
  scant::io::AdapterOptions options;
  options.tied_head = is_head_tied_ ? "lm_head" : "";
  adapter_ = &keep(or_throw(scant::io::Adapter::open(source.adapter, options)));
}

// As in transformers, a stored head that differs from the table of tokens counts, whatever the config says.
bool Modules::has_own_head() const {
  if (!contains("lm_head.weight")) return contains("lm_head.qweight") || contains("lm_head.weight_packed");
  const scant::View head = or_throw(checkpoint_.tensor("lm_head.weight"));
  const scant::Result<scant::View> tokens = checkpoint_.tensor(in_file(tokens_ + ".weight"));
  if (!tokens.ok() || head.dtype() != tokens->dtype() || head.shape() != tokens->shape()) return true;
  const auto bytes = static_cast<std::size_t>(head.size() * scant::size_of(head.dtype()));
  const bool differs = std::memcmp(head.data(), tokens->data(), bytes) != 0;
  checkpoint_.release(head);
  return differs;
}

// OpenAI's own GPT-2 files leave out "transformer.".
std::string Modules::in_file(const std::string& name) const {
  const std::string_view head = "transformer.";
  const bool bare = checkpoint_.contains("wte.weight") && name.compare(0, head.size(), head) == 0;
  return bare ? name.substr(head.size()) : name;
}

void Modules::check_shape(const std::string& name, const scant::Dims& got, const scant::Dims& need) const {
  if (got == need) return;
  throw std::runtime_error(source_.folder + ": " + in_file(name) + " is " + scant::to_string(got) +
                           ", but config.json makes it " + scant::to_string(need));
}

std::vector<float> Modules::widened(const std::string& name, const scant::View& stored, int64_t size) {
  if (!stored.present())
    throw std::runtime_error(source_.folder + ": config.json calls for " + name + ", which is absent");
  check_shape(name, stored.shape(), {size});
  std::vector<float> values(static_cast<std::size_t>(size));
  or_throw(scant::cast(ctx_, stored, scant::view(values, {size})));
  checkpoint_.release(stored);
  model_.bytes += size * int64_t{sizeof(float)};
  return values;
}

std::vector<float> Modules::floats(const std::string& name, int64_t size) {
  return widened(name, or_throw(checkpoint_.tensor(in_file(name))), size);
}

Norm Modules::norm(const std::string& module, int64_t width, bool has_bias) {
  Norm norm{floats(module + ".weight", width), has_bias ? floats(module + ".bias", width) : std::vector<float>()};
  if (const AdapterEntry found = entry(module); !found.empty())
    fuse(found, scant::view(norm.weight, {width}), norm.bias, Kind::linear);
  return norm;
}

// A pair of factors runs beside the weight, so quantizing loses none of it. Anything more, such as DoRA's magnitude or
// a trained bias, is fused first.
Layer Modules::layer(const std::string& module, Kind kind, const scant::Dims& shape, bool has_bias) {
  const std::string& name = module == "lm_head" && is_head_tied_ ? tokens_ : module;
  const scant::io::Layer stored = or_throw(checkpoint_.layer(in_file(name)));
  check_shape(name, {stored.weight().rows(), stored.weight().cols()}, shape);
  Layer layer{stored, has_bias ? widened(name + ".bias", stored.bias(), shape[0]) : std::vector<float>(), {}};
  const AdapterEntry found = entry(module);
  if (found.is_plain()) {
    layer.adapter = kind == Kind::table ? slot(found, shape[1], shape[0]) : slot(found, shape[0], shape[1]);
    return layer;
  }
  scant::Tensor wide = dense_copy(ctx_, layer.weight, scant::DType::f32);
  checkpoint_.release(layer.weight);
  if (kind != Kind::table) layer.bias.resize(static_cast<std::size_t>(shape[0]));  // the entry may give it one
  fuse(found, kind == Kind::table ? wide.view().transposed() : wide.view(), layer.bias, kind);
  layer.weight = std::move(wide);
  return layer;
}

// Releasing the file's pages keeps them from adding to the memory of the converted model.
scant::Weight Modules::ready(const std::string& module, const scant::Weight& weight, const Format& format) try {
  const scant::Weight converted = encoded(ctx_, weight, format.encoding);
  checkpoint_.release(weight);
  scant::Weight repacked = or_throw(scant::repacked(ctx_, converted));
  checkpoint_.release(converted);
  model_.bytes += repacked.operand().bytes();
  return repacked;
} catch (const scant::Error& error) {
  throw std::runtime_error(module + " cannot run as " + format.name + ": " + error.what());
}

Experts Modules::experts(const std::string& module, const Format& format) {
  const Config& config = model_.config;
  const int64_t inner = config.expert_inner;
  const std::string name = module + ".experts";
  const scant::io::Experts stored = or_throw(checkpoint_.experts(name));
  const scant::Operand& down = stored.down().weights[0];
  check_shape(name + ".down_proj", {stored.size(), down.rows(), down.cols()}, {config.experts, config.width, inner});
  const GateOrder order = stored.order();
  if (order == GateOrder::none) throw std::runtime_error(source_.folder + ": " + name + " has no gate_proj");

  Experts made;
  made.layer.activation = config.activation;
  made.layer.activation.order = order;
  if (order == GateOrder::separate) made.layer.gate = projection(name, stored, stored.gate(), format);
  made.layer.up = projection(name, stored, stored.up(), format);
  made.layer.down = projection(name, stored, stored.down(), format);
  if (adapter_ == nullptr) return made;

  // An adapter may join gate and up where the checkpoint does not, and the other way round.
  const auto gate_up = [&](const char* each, int64_t first, int64_t count) {
    return expert_slots(name, "gate_up_proj", 2 * inner, config.width, each, first, count);
  };
  if (order == GateOrder::interleaved) {
    made.up_lora = table_of(gate_up("gate_up_proj", 0, 2 * inner), 0, -1);
  } else {
    made.gate_lora = table_of(gate_up("gate_proj", 0, inner), order == GateOrder::up_first ? inner : 0, inner);
    made.up_lora = table_of(gate_up("up_proj", inner, inner), order == GateOrder::gate_first ? inner : 0, inner);
  }
  made.down_lora = table_of(expert_slots(name, "down_proj", config.width, inner, "down_proj", 0, config.width), 0, -1);
  return made;
}

scant::ExpertWeights Modules::projection(const std::string& module, const scant::io::Experts& owner,
                                         const scant::io::ExpertProjection& stored, const Format& format) {
  std::vector<scant::Weight> weights;
  std::vector<scant::View> biases;
  for (std::size_t i = 0; i < stored.weights.size(); ++i) {
    weights.push_back(ready(module, {stored.weights[i], owner}, format));
    if (model_.config.mlp_bias)
      biases.push_back(view_of(keep(widened(module + "' biases", stored.biases[i], stored.weights[i].rows()))));
  }
  return or_throw(scant::expert_weights(ctx_, weights, biases));
}

// Outputs [first, first + count) of the entry for a stack [experts, out, in], or else the entries of each expert's own
// module.
Modules::Slots Modules::expert_slots(const std::string& module, const char* stack, int64_t out, int64_t in,
                                     const char* each, int64_t first, int64_t count) {
  const int64_t experts = model_.config.experts;
  Slots slots;
  if (const AdapterEntry found = entry(module + "." + stack); !found.empty()) {
    for (const scant::LoraSlot& whole :
         keep(or_throw(found.expert_slots({experts, out, in}, {source_.strength}))).slots())
      slots.push_back(or_throw(scant::sliced(whole, scant::SliceAxis::n, first, first + count)));
    return slots;
  }
  for (int64_t e = 0; e < experts; ++e)
    slots.push_back(slot(entry(module + "." + std::to_string(e) + "." + each), count, in));
  return slots;
}

scant::LoraTable Modules::table_of(Slots slots, int64_t first_col, int64_t cols) {
  int64_t rank = 0;
  for (const scant::LoraSlot& each : slots) rank = std::max(rank, each.rank());
  if (rank == 0) return {};
  return {keep(std::move(slots)).data(), model_.config.experts, rank, first_col, cols};
}

AdapterEntry Modules::entry(const std::string& module) {
  if (adapter_ == nullptr) return {};
  asked_.emplace_back(module);
  return or_throw(adapter_->entry(module));
}

scant::LoraSlot Modules::slot(const AdapterEntry& found, int64_t out, int64_t in) const {
  const scant::LoraSlot made = or_throw(found.slot(source_.strength));
  if (made.empty() || (made.out() == out && made.in() == in)) return made;
  throw std::runtime_error(source_.adapter + ": " + found.stem() + " is for a layer of " +
                           scant::to_string({made.out(), made.in()}) + ", but the model's is " +
                           scant::to_string({out, in}));
}

void Modules::fuse(const AdapterEntry& found, const scant::MutView& w, std::vector<float>& bias, Kind kind) const {
  scant::io::EntryFuseOptions options;
  options.strength = source_.strength;
  options.transposed = kind != Kind::linear;
  if (!bias.empty()) options.bias = options.fused_bias = scant::view(bias, {w.shape()[0]});
  const scant::Status status = scant::io::fuse_entry(ctx_, w, found, w, options);
  if (!status.ok()) throw std::runtime_error(source_.adapter + ": " + status.message());
}

void Modules::check_adapter_is_used() const {
  const std::vector<std::string> rest = adapter_ != nullptr ? adapter_->unreached(asked_) : std::vector<std::string>();
  if (rest.empty()) return;
  throw std::runtime_error(source_.adapter + ": the model has no module for " + std::to_string(rest.size()) +
                           " of its entries, such as " + rest[0] + "; was it made for another model?");
}

}  // namespace llm
