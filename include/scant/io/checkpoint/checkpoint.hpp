// A published model: its tensors, and its linear layers as operands.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "scant/io/checkpoint/experts_reader.hpp"
#include "scant/io/checkpoint/layer.hpp"
#include "scant/io/checkpoint/layer_list.hpp"
#include "scant/io/checkpoint/layer_reader.hpp"
#include "scant/io/checkpoint/markers.hpp"
#include "scant/io/safetensors/shards.hpp"

namespace scant::io {

// Copies share the mappings, and views stay valid while any copy or layer lives. Threads may share it.
class Checkpoint {
 public:
  // Takes a safetensors file, an index (*.json) or a model's folder, with the configs that lie beside it. Every shard
  // is mapped and checked, and no tensor is read. The template argument is private.
  template <class Patterns = detail::DefaultPatterns>
  static Result<Checkpoint> open(const std::string& path) {
    return open_with(path, Patterns::compile);
  }

  // Moving copies too, so that no checkpoint is ever empty.
  Checkpoint(const Checkpoint&) = default;
  Checkpoint& operator=(const Checkpoint&) = default;

  // As for Safetensors, over all shards.
  const std::vector<std::string>& names() const { return state_->shards.names(); }
  bool contains(std::string_view name) const { return state_->shards.contains(name); }
  Result<View> tensor(std::string_view name) const { return state_->shards.tensor(name); }

  // The sorted prefixes of all weight matrices and expert stacks, embeddings among them.
  std::vector<std::string> layers() const { return detail::list_layers(state_->shards, state_->markers); }

  // The dense, FP8, FP4 or integer layer whose tensors are PREFIX.weight and so on. Any other scheme is refused.
  // Each call copies codes that the kernels cannot run as they lie, such as AWQ's, into memory that the result owns.
  Result<Layer> layer(std::string_view prefix, const LayerOptions& options = {}) const {
    Result<detail::LayerState> found =
        detail::LayerReader(state_->shards, state_->markers, std::string(prefix), options).read_layer();
    if (!found.ok()) return found.status();
    found->files = state_;
    return Layer(std::move(*found));
  }

  // All experts of one layer, such as "model.layers.0.mlp.experts", from stacks or from a tensor for each.
  Result<Experts> experts(std::string_view prefix, const LayerOptions& options = {}) const {
    Result<detail::ExpertsState> found =
        detail::ExpertsReader(state_->shards, state_->markers, options).read_experts(std::string(prefix));
    if (!found.ok()) return found.status();
    found->files = state_;
    return Experts(std::move(*found));
  }

  // Safetensors::release(), for each tensor of a weight.
  void release(const Operand& weight) const {
    for (const Safetensors& file : state_->shards.files()) {
      for (const View& part : {weight.data(), weight.scale(), weight.qzeros(), weight.g_idx()}) file.release(part);
    }
  }

 private:
  struct State {
    detail::Shards shards;
    detail::Markers markers;
  };

  static Result<Checkpoint> open_with(const std::string& path, detail::PatternCompiler compile) {
    Result<detail::Shards> shards = detail::Shards::open(path);
    if (!shards.ok()) return shards.status();
    detail::Markers markers;
    SCANT_DETAIL_TRY(markers.read_from(*shards, compile));
    // A save in between would pair these weights with another model's configs.
    for (const Safetensors& file : shards->files()) SCANT_DETAIL_TRY(file.check_not_replaced());
    return Checkpoint(std::make_shared<const State>(State{std::move(*shards), std::move(markers)}));
  }

  explicit Checkpoint(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

}  // namespace scant::io
