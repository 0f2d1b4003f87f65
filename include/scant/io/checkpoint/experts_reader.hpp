// Gathers a layer's experts, from stacks or from a module for each.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "scant/io/checkpoint/experts.hpp"
#include "scant/io/checkpoint/layer_reader.hpp"

namespace scant::detail {

class ExpertsReader {
 public:
  ExpertsReader(const Shards& shards, const Markers& markers, const io::LayerOptions& options)
      : shards_(shards), markers_(markers), options_(options) {}

  // `prefix` names the module that holds the experts, or the one above it.
  Result<ExpertsState> read_experts(const std::string& prefix) {
    prefix_ = prefix;
    if (options_.gate_order) SCANT_DETAIL_TRY(check_known("experts", *options_.gate_order));
    if (options_.rows || options_.cols) {
      return refuse("experts", "LayerOptions::rows or cols is set, but the projections differ in size; call layer()");
    }
    const std::string stem = prefix.empty() ? "" : prefix + ".";
    // The last two are DBRX's.
    for (const std::string& holder : {stem + "experts.", stem, stem + "experts.mlp.", stem + "mlp."}) {
      const Result<std::vector<std::string>> modules = modules_under(holder);
      if (!modules.ok()) return modules.status();
      const ExpertNames* names = names_under(modules->empty() ? holder : modules->front());
      if (names == nullptr) continue;
      SCANT_DETAIL_TRY(check_count(modules->size()));
      for (const std::string& module : *modules) SCANT_DETAIL_TRY(add_module(module, *names, false));
      if (modules->empty()) SCANT_DETAIL_TRY(add_module(holder, *names, true));
      SCANT_DETAIL_TRY(check_sizes(*names));
      SCANT_DETAIL_TRY(find_order(holder, *names));
      return std::move(experts_);
    }
    return problem(StatusCode::not_found, "there are no projections such as gate_up_proj and down_proj, or 0.w1, 0.w3 ",
                   "and 0.w2; layers() lists the prefixes");
  }

 private:
  // The stems "HOLDER.0.", "HOLDER.1." and so on, or with "expert_" before each number.
  Result<std::vector<std::string>> modules_under(const std::string& holder) const {
    std::map<int64_t, std::string> found;
    const std::vector<std::string>& names = shards_.model_names();
    for (auto each = std::lower_bound(names.begin(), names.end(), holder);
         each != names.end() && starts_with(*each, holder); ++each) {
      const char* first = each->data() + holder.size();
      if (starts_with(first, "expert_")) first += std::string_view("expert_").size();
      uint32_t index = 0;
      const auto [end, error] = std::from_chars(first, each->data() + each->size(), index);
      if (end == first || *end != '.') continue;
      if (error != std::errc() || index >= max_experts) return too_many(in_quotes(*each));
      found.try_emplace(index, each->data(), end + 1);
    }
    std::vector<std::string> modules;
    for (auto& [index, module] : found) {
      if (index != static_cast<int64_t>(modules.size())) {
        return problem(StatusCode::invalid_file, "expert ", modules.size(), " is missing, and ", index, " is there");
      }
      modules.push_back(std::move(module));
    }
    return modules;
  }

  const ExpertNames* names_under(const std::string& stem) const {
    const auto has = [&](const char* name) { return name == nullptr || spelling_of(shards_, stem + name) != nullptr; };
    for (const ExpertNames& each : expert_names) {
      if (has(each.gate) && has(each.up) && has(each.down)) return &each;
    }
    return nullptr;
  }

  Status add_module(const std::string& stem, const ExpertNames& names, bool stacks) {
    if (names_under(stem) != &names) {
      return problem(StatusCode::invalid_file, in_quotes(stem), " does not have the projections of the first expert");
    }
    if (names.gate != nullptr) SCANT_DETAIL_TRY(add_layer(stem + names.gate, stacks, experts_.gate));
    SCANT_DETAIL_TRY(add_layer(stem + names.up, stacks, experts_.up));
    return add_layer(stem + names.down, stacks, experts_.down);
  }

  Status add_layer(const std::string& prefix, bool stack, io::ExpertProjection& to) {
    Result<LayerState> layer = LayerReader(shards_, markers_, prefix, options_).read_layer();
    if (!layer.ok()) return layer.status();
    const int64_t count = layer->weight.experts();
    if ((count != 0) != stack) {
      return problem(stack ? StatusCode::not_found : StatusCode::invalid_file, in_quotes(prefix),
                     stack ? " is one matrix, and no stack; layer() gives it" : " is a stack inside one expert");
    }
    if (count > max_experts) return too_many(in_quotes(prefix));
    for (int64_t e = 0; e < max(count, 1); ++e) {
      to.weights.push_back(stack ? *layer->weight.expert(e) : layer->weight);
      to.biases.push_back(stack ? layer->bias.at(e) : layer->bias);
      to.input_scales.push_back(stack ? layer->input_scale.at(e) : layer->input_scale);
    }
    experts_.copies.push_back(std::move(layer->copies));
    return {};
  }

  // Only the config can show that the last modules are missing.
  Status check_count(std::size_t modules) const {
    const auto& stated = markers_.architecture().expert_counts;
    if (modules == 0 || stated.empty() || static_cast<int64_t>(modules) >= *stated.begin()) return {};
    return problem(StatusCode::invalid_file, "the config states ", *stated.begin(), " experts, but there are only ",
                   modules, "; correct the config, or take each with layer()");
  }

  // Experts may differ in their inner size, as those of ERNIE-4.5-VL for text and images do.
  Status check_sizes(const ExpertNames& names) const {
    const std::vector<Operand>& down = experts_.down.weights;
    const bool joined = is_among(names.up, {"gate_up_proj", "w13_weight"}) ||
                        (names.gate == nullptr && experts_.up.weights[0].rows() == 2 * down[0].cols());
    const auto check = [&](const char* name, const std::vector<Operand>& weights, int64_t halves) -> Status {
      if (weights.size() != down.size()) {
        return problem(StatusCode::invalid_file, name, " has ", weights.size(), " experts, but ", names.down, " has ",
                       down.size());
      }
      for (std::size_t e = 0; e < down.size(); ++e) {
        const Dims shape{weights[e].rows(), weights[e].cols()};
        const Dims needed{halves * down[e].cols(), down[0].rows()};
        if (shape == needed && down[e].rows() == down[0].rows()) continue;
        return problem(StatusCode::invalid_file, name, " of expert ", e, " is ", shape, " and its ", names.down, " ",
                       Dims{down[e].rows(), down[e].cols()}, ", but they must be ", needed, " and ",
                       Dims{down[0].rows(), down[e].cols()}, "; take each with layer()");
      }
      return {};
    };
    if (names.gate != nullptr) SCANT_DETAIL_TRY(check(names.gate, experts_.gate.weights, 1));
    return check(names.up, experts_.up.weights, joined ? 2 : 1);
  }

  Status find_order(const std::string& holder, const ExpertNames& names) {
    GateOrder& order = experts_.order;
    order = names.gate != nullptr ? GateOrder::separate : GateOrder::none;
    if (experts_.up.weights[0].rows() == experts_.down.weights[0].cols()) return {};
    const Architecture& model = markers_.architecture();
    const Spelling* spelling = spelling_of(shards_, holder + names.up);
    const bool openais =
        is_among(names.up, {"mlp1_weight"}) || (spelling != nullptr && is_among(spelling->name, {"blocks"}));
    if (options_.gate_order) {
      order = *options_.gate_order;
      if (order != GateOrder::none && order != GateOrder::separate) return {};
      return problem(StatusCode::invalid_argument, "LayerOptions::gate_order is ", order, ", but ", names.up,
                     " holds the gate too, so it must be gate_first, up_first or interleaved");
    }
    if (!model.input_first && !openais) {
      return problem(StatusCode::invalid_argument, names.up,
                     " holds the gate too, and no known model_type says where; ",
                     "put the model's config.json beside the file, or set LayerOptions::gate_order");
    }
    const bool interleaved = !model.input_first || model.gpt_oss || (model.inkling && starts_with(names.up, "w13"));
    order = interleaved ? GateOrder::interleaved : GateOrder::gate_first;
    return {};
  }

  Status too_many(const std::string& name) const {
    return problem(StatusCode::unsupported, name, " passes the limit of ", max_experts, " experts");
  }

  template <class... Parts>
  Status problem(StatusCode code, const Parts&... parts) const {
    return fail(code, shards_.path(), ": experts ", in_quotes(prefix_), ": ", parts...);
  }

  const Shards& shards_;
  const Markers& markers_;
  io::LayerOptions options_;
  std::string prefix_;
  ExpertsState experts_;
};

}  // namespace scant::detail
