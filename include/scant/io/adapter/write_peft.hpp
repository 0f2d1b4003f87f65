// Writes a loradict as a folder that PEFT loads.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "scant/io/adapter/keys.hpp"
#include "scant/io/name_rules.hpp"
#include "scant/io/names.hpp"
#include "scant/io/replace_folder.hpp"
#include "scant/ops/lora/dict.hpp"

namespace scant {
namespace io {

struct PeftWriteOptions {
  // The paths of the leaves that adapt embedding tables, whose tensors PEFT names differently. By default, those
  // with a name that transformers gives its tables, such as embed_tokens and wte.
  std::vector<std::string> embeddings{};
  // Which of the Lb adapters to write. It is needed if Lb is above 1.
  std::optional<int64_t> index{};
  // For the config: base_model_name_or_path, task_type such as "CAUSAL_LM", and whether weights are stored [in, out].
  std::string base_model{};
  std::string task_type{};
  bool fan_in_fan_out = false;
  // By path, a convolution's kernel in place of that of its leaf's A. An empty one says that the layer is linear.
  std::map<std::string, Dims> kernels{};
};

}  // namespace io

namespace detail {

// B holds the scale already, so each module's alpha is its rank, and no value changes.
class PeftExport {
 public:
  static constexpr const char* op = "write_peft_adapter";

  PeftExport(const LoraDict& dict, const io::PeftWriteOptions& options)
      : dict_(dict), options_(options), embeddings_(options.embeddings.begin(), options.embeddings.end()) {}

  Status build() {
    SCANT_DETAIL_TRY(check_only_leaves());
    const std::vector<LoraDict::Item> leaves = dict_.leaves();
    if (leaves.empty()) return refuse(op, "the dict has no leaves, but PEFT needs at least one module");
    for (const auto& [path, leaf] : leaves) {
      SCANT_DETAIL_TRY(check_host_leaf(op + (": " + path), leaf));
      has_bias_ = has_bias_ || !leaf["C"].is_none();
    }
    for (const auto& [path, leaf] : leaves) SCANT_DETAIL_TRY(add_leaf(path, leaf));
    for (const std::string& path : embeddings_) {
      if (ranks_.count(path) == 0) return refuse(op, "options.embeddings has ", in_quotes(path), ", which is no leaf");
    }
    for (const auto& [path, kernel] : options_.kernels) {
      if (ranks_.count(path) == 0) return refuse(op, "options.kernels has ", in_quotes(path), ", which is no leaf");
    }
    return {};
  }

  Status write(const std::string& folder) const {
    // A PEFT file that was renamed would lose its alpha with the config.
    const bool renamed = path_exists(folder + adapter_config_name) && !has_peft_weights(folder);
    SCANT_DETAIL_TRY(check_no_other_model(
        op, folder, [&](const std::string& name) { return renamed && has_tensor_with(folder + name, peft_prefix); }));
    FolderReplacement files(op, folder);
    SCANT_DETAIL_TRY(
        files.add_config(adapter_config_name, config().dump(2, ' ', true, Json::error_handler_t::replace) + "\n"));
    return files.commit("adapter_model.safetensors", tensors_, {{"format", "pt"}});
  }

 private:
  Status check_only_leaves() const {
    Status status;
    const auto stray = [&](const std::string& path, const char* what) {
      status = refuse(op, shown_path(path), " is ", what, ", but PEFT has a place only for the A, B and C of modules");
    };
    walk_dict(dict_, "", [&](const std::string& path, const LoraDict& node) {
      if (!status.ok() || node.is_none()) return false;
      if (node.kind() != LoraDict::Kind::map) stray(path, node.kind() == LoraDict::Kind::list ? "a list" : "a tensor");
      if (!node.is_leaf()) return status.ok();
      if (path.empty()) stray(path, "a leaf with no module's name");
      for (const auto& [key, part] : node.items()) {
        if (key != "A" && key != "B" && key != "C" && !part.is_none()) stray(joined_path(path, key), "another key");
      }
      return false;
    });
    return status;
  }

  static bool names_a_convolution(std::string_view path) {
    const std::string_view name = last_part(path);
    return is_among(name.substr(0, name.find_first_of("0123456789")), {"conv", "conv_in", "conv_out", "conv_shortcut"});
  }

  // A factor [rows, channels * the kernel's size] as [rows, channels, kernel...].
  static View with_kernel(const View& factor, const Dims& kernel) {
    Dims shape = factor.shape();
    Dims strides = factor.strides();
    for (const int64_t size : kernel) {
      shape[1] /= size;
      shape.push_back(size);
      strides.push_back(factor.strides()[1]);
      for (int axis = 1; axis + 1 < strides.rank(); ++axis) strides[axis] *= size;
    }
    return view(factor.data(), factor.dtype(), shape, strides);
  }

  // PEFT finds a factor of the wrong shape only as it loads the folder.
  Result<Dims> kernel_of(const std::string& path, const LoraTensor& a, bool embedding) const {
    const auto stated = options_.kernels.find(path);
    const Dims kernel = stated != options_.kernels.end() ? stated->second : a.kernel();
    if (stated == options_.kernels.end() && kernel.rank() == 0 && !embedding && names_a_convolution(path)) {
      return refuse(op, path, " is named like a convolution, but its leaf has no kernel, which PEFT needs; give its ",
                    "sizes in options.kernels, or none there if the layer is linear");
    }
    const int64_t in = a.view().shape()[1];
    int64_t size = 1;
    for (const int64_t each : kernel) size = capped_product(size, max(each, 0));
    if (kernel.rank() == 0 || (kernel.rank() <= 3 && !embedding && size != 0 && size <= in && in % size == 0))
      return kernel;
    return refuse(
        op, path, " has the kernel ", kernel, ", but needs ",
        embedding ? Text().add("none as an embedding") : Text().add("1 to 3 sizes whose product divides in, ", in));
  }

  static View zeros(DType dtype, const Dims& shape) {
    static const float zero = 0;
    Dims strides = shape;
    for (int i = 0; i < shape.rank(); ++i) strides[i] = 0;
    return view(&zero, dtype, shape, strides);
  }

  Status add_leaf(const std::string& path, const LoraDict& leaf) {
    const int64_t batch = leaf["A"].view().shape()[0];
    const int64_t index = options_.index.value_or(0);
    if (index < 0 || index >= batch || (!options_.index && batch > 1)) {
      return refuse(op, path, " holds a batch of ", batch, " adapters, so options.index must be from 0 to ", batch - 1);
    }
    const bool embedding = embeddings_.empty() ? names_a_table(path) : embeddings_.count(path) != 0;
    if (embedding && has_bias_) {
      return fail(StatusCode::unsupported, op, ": ", path, " is an embedding, which is unsupported in PEFT beside a C");
    }
    View down = leaf["A"].view().at(index).transposed();
    View up = leaf["B"].view().at(index).transposed();
    const int64_t out = up.shape()[0];
    // PEFT needs a rank of at least 1, and a bias in every module or in none.
    if (down.shape()[0] == 0) {
      down = zeros(down.dtype(), {1, down.shape()[1]});
      up = zeros(up.dtype(), {out, 1});
    }
    const Result<Dims> kernel = kernel_of(path, leaf["A"].tensor(), embedding);
    if (!kernel.ok()) return kernel.status();
    Dims ones;
    while (ones.rank() < kernel->rank()) ones.push_back(1);
    down = with_kernel(down, *kernel);
    up = with_kernel(up, ones);
    const std::string stem = std::string(peft_prefix) + path;
    tensors_.push_back({stem + (embedding ? ".lora_embedding_A" : ".lora_A.weight"), down});
    tensors_.push_back({stem + (embedding ? ".lora_embedding_B" : ".lora_B.weight"), up});
    if (has_bias_) {
      const View c = leaf["C"].view();
      tensors_.push_back({stem + ".lora_B.bias", c.present() ? c.at(index) : zeros(up.dtype(), {out})});
    }
    ranks_[path] = down.shape()[0];
    return {};
  }

  Json config() const {
    std::map<int64_t, int64_t> counts;
    for (const auto& [path, rank] : ranks_) ++counts[rank];
    const auto rarer = [](const auto& a, const auto& b) { return a.second < b.second; };
    const int64_t usual = std::max_element(counts.begin(), counts.end(), rarer)->first;
    Json made = Json::object();
    Json others = Json::object();
    for (const auto& [path, rank] : ranks_) {
      made["target_modules"].push_back(path);
      // Without a version, PEFT would double this pair.
      if (ends_with(path, attention_output)) made["peft_version"] = "0.22.0";
      if (rank != usual) others[exact_pattern(path)] = rank;
    }
    made["peft_type"] = "LORA";
    made["r"] = made["lora_alpha"] = usual;
    made["rank_pattern"] = made["alpha_pattern"] = others;
    made["fan_in_fan_out"] = options_.fan_in_fan_out;
    made["inference_mode"] = true;
    if (has_bias_) made["lora_bias"] = true;
    if (!options_.base_model.empty()) made["base_model_name_or_path"] = options_.base_model;
    if (!options_.task_type.empty()) made["task_type"] = options_.task_type;
    return made;
  }

  const LoraDict& dict_;
  const io::PeftWriteOptions& options_;
  std::set<std::string> embeddings_;
  bool has_bias_ = false;
  std::map<std::string, int64_t> ranks_;
  std::vector<io::NamedView> tensors_;
};

}  // namespace detail

namespace io {

// Writes adapter_model.safetensors and adapter_config.json, and makes the folder if its parent exists. Each leaf's path
// is its module's name. However the call is interrupted, the folder is the old adapter, the new one, or refused.
inline Status write_peft_adapter(const std::string& folder, const LoraDict& dict,
                                 const PeftWriteOptions& options = {}) {
  using namespace detail;
  SCANT_DETAIL_TRY(check_path(PeftExport::op, folder));
  PeftExport adapter(dict, options);
  SCANT_DETAIL_TRY(adapter.build());
  return write_in_folder(folder, [&](const std::string& inside) { return adapter.write(inside); });
}

}  // namespace io
}  // namespace scant
