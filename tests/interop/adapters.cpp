// The interop client's commands on adapters.
#include "client.hpp"
#include "scant/lora.hpp"

namespace interop {
namespace {

// One module of the base, as [out, in].
struct BaseLayer {
  Operand weight;
  View bias;
  bool transposed;
};

BaseLayer layer_of(const io::Checkpoint& base, const std::string& name, const io::AdapterEntry& entry,
                   bool transposed) {
  const View bias = base.contains(name + ".bias") ? take(base.tensor(name + ".bias")) : View();
  if (base.contains(name + ".weight_scale")) return {take(base.layer(name)).weight(), bias, transposed};
  // A resized vocabulary has its size only in the adapter.
  View w = entry.parts().weight.present() ? entry.parts().weight : take(base.tensor(name + ".weight"));
  if (w.rank() > 2) w = w.reshaped({w.shape()[0], w.size() / w.shape()[0]});
  return {transposed ? w.transposed() : w, bias, transposed};
}

// A plain entry and DoRA run unfused, as an engine would run them.
void run_module(const Context& ctx, const std::string& name, const io::AdapterEntry& entry, const BaseLayer& layer,
                const View& x, Results& results) {
  const Operand& w = layer.weight;
  const int64_t out = w.data().rank() == 1 ? w.data().size() : w.rows();
  Results unwritten;
  LoraOptions options;
  options.base.full_precision = true;
  const auto run = [&](const Operand& weight, const LoraSlot& slot) {
    const MutView y = results.add(name + ".y", {x.shape()[0], out});
    options.scaled_x = unwritten.add("x", x.shape());
    require(x.dtype() == DType::i32 ? embed_lora(ctx, x, weight.data().transposed(), slot, y)
                                    : apply_lora(ctx, x, weight, slot, y, options));
  };
  if (x.present() && !entry.empty() && (entry.is_plain() || entry.is_dora())) {
    options.base.bias = layer.bias;
    if (entry.is_plain()) return run(w, take(entry.slot()));
    const Dora dora = take(entry.dora(ctx, w));
    return run(w, dora.slot());
  }
  Results& fused = x.present() ? unwritten : results;
  const MutView weight = fused.add(name + ".weight", w.data().shape());
  const MutView fused_bias = fused.add(name + ".bias", {out});
  require(io::fuse_entry(ctx, w.data(), entry, weight, {1, layer.bias, fused_bias, layer.transposed}));
  if (!x.present()) return;
  // What is left is an adapter of rank 0 that adds the bias.
  run(weight, take(lora_slot({weight.transposed().slice(1, 0, 0), weight.transposed().slice(0, 0, 0), fused_bias})));
}

// Writes the stack with each expert's slot fused into it, stored as the base's is.
void fuse_stack(const Context& ctx, const std::string& name, const io::AdapterEntry& entry, const View& stored,
                bool transposed, Results& results) {
  const View stack = transposed ? stored.transposed() : stored;
  const MutView written = results.add(name, stored.shape());
  const MutView fused = transposed ? written.transposed() : written;
  const io::ExpertSlots experts = take(entry.expert_slots(stack.shape()));
  for (int64_t e = 0; e < stack.shape()[0]; ++e)
    require(fuse_lora(ctx, stack.at(e), experts.slots()[static_cast<std::size_t>(e)], fused.at(e)));
}

}  // namespace

// Beside "out_in" and "in_out", a module's layout may be "tied": a head that shares the weight of the table of tokens.
void run_adapted(const Context& ctx, const std::vector<std::string>& args) {
  const auto base = take(io::Checkpoint::open(args[2]));
  const auto inputs = take(io::Safetensors::open(args[3]));
  io::AdapterOptions options;
  options.tied_head = "";
  for (const auto& [name, layout] : inputs.metadata()) {
    if (layout == "tied") options.tied_head = name;
  }
  const auto adapter = take(io::Adapter::open(args[1], options));
  std::vector<io::Module> modules;
  Results results;
  for (const auto& [name, layout] : inputs.metadata()) {
    const io::AdapterEntry entry = take(adapter.entry(modules.emplace_back(name)));
    const bool transposed = layout == "in_out";
    if (entry.parts().experts != 0) {
      const View stack = take(base.tensor(base.contains(name) ? name : name + ".weight"));
      fuse_stack(ctx, name, entry, stack, transposed, results);
      continue;
    }
    const View x = inputs.contains(name + ".x") ? take(inputs.tensor(name + ".x")) : View();
    run_module(ctx, name, entry, layer_of(base, name, entry, transposed), x, results);
  }
  for (const std::string& stem : adapter.unreached(modules)) require({StatusCode::not_found, "unreached: " + stem});
  require(io::write_safetensors(args[4], results.tensors));
}

void run_merge(const std::vector<std::string>& args) {
  std::vector<WeightedLoraDict> dicts;
  io::PeftWriteOptions options;
  for (std::size_t i = 2; i < args.size(); i += 2) {
    const auto adapter = take(io::Adapter::open(args[i]));
    const LoraDict& dict = dicts.emplace_back(take(adapter.dict()), std::strtof(args[i + 1].c_str(), nullptr)).dict;
    for (const auto& [path, leaf] : dict.leaves()) {
      if (take(adapter.entry(path)).parts().embedding) options.embeddings.push_back(path);
    }
  }
  const std::string saved = args[1] + ".safetensors";
  require(io::write_loradict(saved, take(unite(dicts))));
  require(io::write_peft_adapter(args[1], take(io::read_loradict(saved)), options));
}

}  // namespace interop
