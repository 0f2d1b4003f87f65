// The C++ side of the interop tests: a client of the public API that Python drives through files.
//
//   layers CHECKPOINT IN OUT [nibbles=NAME] [swizzle=NAME] [cols=K]
//       For each layer P writes P.weight (dequantized), P.y (IN's x times it, with the bias), P.y_quantized (with the
//       activations quantized by the call) and P.input_scale. The metadata gives each layer's layout, or its refusal.
//   experts CHECKPOINT OUT PREFIX...
//       For each prefix P writes P.ROLE.E.weight (dequantized) and P.ROLE.E.bias, where ROLE is gate, up or down and E
//       the expert. The metadata gives each prefix's GateOrder, or its refusal.
//   scaled_mm IN OUT       multiplies IN's layer "a" by its layer "b"
//   copy IN OUT            rewrites every tensor, and each matrix's transpose as NAME.t
//   gptq IN FOLDER PLAN    writes IN's model as a GPTQ folder. PLAN's metadata maps the prefixes to quantize to
//                          "FORMAT BITS GROUP_SIZE sym|asym". Layers that are quantized already stay so.
//   adapted ADAPTER BASE IN OUT
//       IN's metadata maps modules to "out_in" or "in_out". For each module M writes M.y, the adapted layer's result
//       for IN's M.x (i32 for a table), or without one the fused M.weight and M.bias. BASE is a checkpoint.
//   merge FOLDER ADAPTER STRENGTH [ADAPTER STRENGTH...]      writes their union for PEFT, by way of a saved loradict
#include <cstdlib>
#include <map>
#include <sstream>
#include <string>
#include <vector>

#include "client.hpp"
#include "scant/scant.hpp"

namespace {

using namespace scant;
using namespace interop;

io::LayerOptions parse_options(const std::vector<std::string>& words) {
  io::LayerOptions options;
  for (const std::string& word : words) {
    const std::string key = word.substr(0, word.find('='));
    const std::string value = word.substr(word.find('=') + 1);
    if (key == "nibbles") {
      options.nibbles = take(parse<Nibbles>(value));
    } else if (key == "swizzle") {
      options.swizzle = take(parse<Swizzle>(value));
    } else if (key == "cols") {
      options.cols = std::strtoll(value.c_str(), nullptr, 10);
    } else {
      require({StatusCode::invalid_argument, "unknown option " + word});
    }
  }
  return options;
}

void run_matrix(const Context& ctx, const std::string& prefix, const Operand& w, const View& all_x,
                MatmulOptions options, Results& results) {
  const View x = all_x.slice(1, 0, w.cols());
  require(dequantize(ctx, w, results.add(prefix + ".weight", {w.rows(), w.cols()})));
  require(matmul(ctx, x, w, results.add(prefix + ".y", {x.shape()[0], w.rows()}), options));
  // A cropped K need not fill the activations' blocks.
  const Scaling scaling = w.layout().scaling;
  if (scaling == Scaling::none || scaling == Scaling::gptq || w.layout().format == DType::i8) return;
  if (!storage(w.layout(), 1, w.cols()).ok()) return;
  options.quantize_activations = true;
  require(matmul(ctx, x, w, results.add(prefix + ".y_quantized", {x.shape()[0], w.rows()}), options));
}

void run_layers(const Context& ctx, const std::vector<std::string>& args) {
  const auto checkpoint = take(io::Checkpoint::open(args[1]));
  const auto inputs = take(io::Safetensors::open(args[2]));
  const View x = take(inputs.tensor("x"));
  const io::LayerOptions layer_options = parse_options({args.begin() + 4, args.end()});
  std::vector<io::Layer> layers;
  Results results;
  for (const std::string& prefix : checkpoint.layers()) {
    const auto found = checkpoint.layer(prefix, layer_options);
    if (!found.ok()) {
      results.metadata[prefix] = std::string("refused: ") + found.message();
      continue;
    }
    const io::Layer& layer = layers.emplace_back(*found);
    const Operand& w = layer.weight();
    results.metadata[prefix] = std::string(name(w.layout().format)) + " " + name(w.layout().scaling);
    if (layer.input_scale().present()) results.tensors.push_back({prefix + ".input_scale", layer.input_scale()});
    MatmulOptions options;
    options.bias = layer.bias();
    const bool takes_input_scale = w.layout().scaling != Scaling::block_1x32;
    if (takes_input_scale) options.input_scale = layer.input_scale();
    if (w.experts() == 0) run_matrix(ctx, prefix, w, x, options, results);
    for (int64_t e = 0; e < w.experts(); ++e) {
      options.bias = layer.bias().at(e);
      if (takes_input_scale) options.input_scale = layer.input_scale().at(e);
      run_matrix(ctx, prefix + "." + std::to_string(e), take(w.expert(e)), x, options, results);
    }
  }
  require(io::write_safetensors(args[3], results.tensors, results.metadata));
}

void run_experts(const Context& ctx, const std::vector<std::string>& args) {
  const auto checkpoint = take(io::Checkpoint::open(args[1]));
  Results results;
  std::vector<io::Experts> kept;
  for (auto prefix = args.begin() + 3; prefix != args.end(); ++prefix) {
    const auto found = checkpoint.experts(*prefix);
    results.metadata[*prefix] = found.ok() ? name(found->order()) : std::string("refused: ") + found.message();
    if (!found.ok()) continue;
    const io::Experts& experts = kept.emplace_back(*found);
    for (const auto& [role, projection] : {std::pair(".gate.", &experts.gate()), std::pair(".up.", &experts.up()),
                                           std::pair(".down.", &experts.down())}) {
      for (std::size_t e = 0; e < projection->weights.size(); ++e) {
        const std::string stem = *prefix + role + std::to_string(e);
        const Operand& w = projection->weights[e];
        require(dequantize(ctx, w, results.add(stem + ".weight", {w.rows(), w.cols()})));
        if (projection->biases[e].present()) results.tensors.push_back({stem + ".bias", projection->biases[e]});
      }
    }
  }
  require(io::write_safetensors(args[2], results.tensors, results.metadata));
}

void run_scaled_mm(const Context& ctx, const std::string& in, const std::string& out) {
  const auto checkpoint = take(io::Checkpoint::open(in));
  const auto a = take(checkpoint.layer("a"));
  const auto b = take(checkpoint.layer("b"));
  Results results;
  MatmulOptions options;
  options.bias = b.bias();
  require(matmul(ctx, a.weight(), b.weight(), results.add("y", {a.weight().rows(), b.weight().rows()}), options));
  require(io::write_safetensors(out, results.tensors));
}

void run_copy(const std::string& in, const std::string& out) {
  const auto file = take(io::Safetensors::open(in));
  std::vector<io::NamedView> tensors;
  for (const std::string& each : file.names()) {
    const View tensor = take(file.tensor(each));
    tensors.push_back({each, tensor});
    if (tensor.rank() == 2) tensors.push_back({each + ".t", tensor.transposed()});
  }
  require(io::write_safetensors(out, tensors, file.metadata()));
}

Quantized quantized_as(const Context& ctx, const View& weight, const std::string& recipe) {
  GptqLayout layout;
  std::string format;
  std::string grid;
  std::istringstream(recipe) >> format >> layout.bits >> layout.group_size >> grid;
  layout.format = take(parse<GptqFormat>(format));
  return take(quantized(ctx, weight, layout, {grid == "sym"}));
}

void run_gptq(const Context& ctx, const std::string& in, const std::string& folder, const std::string& plan_path) {
  const auto model = take(io::Checkpoint::open(in));
  const std::map<std::string, std::string> plan = take(io::Safetensors::open(plan_path)).metadata();
  std::vector<io::Layer> loaded;
  std::vector<Quantized> made;
  std::vector<io::NamedLayer> layers;
  for (const std::string& prefix : model.layers()) {
    const io::Layer& layer = loaded.emplace_back(take(model.layer(prefix)));
    layers.push_back({prefix, layer.weight(), layer.bias()});
    if (plan.count(prefix) == 0) continue;
    layers.back().weight = made.emplace_back(quantized_as(ctx, layer.weight().data(), plan.at(prefix))).operand();
  }
  std::vector<io::NamedView> rest;
  for (const std::string& each : model.names()) {
    if (!model.layer(each.substr(0, each.rfind('.'))).ok()) rest.push_back({each, take(model.tensor(each))});
  }
  require(io::write_gptq_checkpoint(folder, layers, rest, {in + "/config.json"}));
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> args(argv + 1, argv + argc);
  if (args.size() >= 4 && args[0] == "layers") {
    run_layers(cpu::context(), args);
  } else if (args.size() >= 4 && args[0] == "experts") {
    run_experts(cpu::context(), args);
  } else if (args.size() == 3 && args[0] == "scaled_mm") {
    run_scaled_mm(cpu::context(), args[1], args[2]);
  } else if (args.size() == 3 && args[0] == "copy") {
    run_copy(args[1], args[2]);
  } else if (args.size() == 4 && args[0] == "gptq") {
    run_gptq(cpu::context(), args[1], args[2], args[3]);
  } else if (args.size() == 5 && args[0] == "adapted") {
    run_adapted(cpu::context(), args);
  } else if (args.size() >= 4 && args.size() % 2 == 0 && args[0] == "merge") {
    run_merge(args);
  } else {
    require({StatusCode::invalid_argument, "usage: see the top of tests/interop/client.cpp"});
  }
  return 0;
}
