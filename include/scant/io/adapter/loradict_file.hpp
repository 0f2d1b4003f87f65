// Saves a loradict, and opens it again unchanged. docs/adapters.md defines the format.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "scant/io/safetensors/safetensors.hpp"
#include "scant/io/safetensors/write.hpp"
#include "scant/ops/lora/dict.hpp"

namespace scant {
namespace io {

struct LoraDictReadOptions {
  // Copy the tensors into memory of their own, where an optimizer can change them. By default they stay in the file.
  bool writable = false;
};

}  // namespace io

namespace detail {

inline constexpr const char* loradict_version_key = "scant.loradict.version";
inline constexpr const char* loradict_tree_key = "scant.loradict.tree";
inline constexpr std::size_t max_stored_nodes = 500'000;
inline constexpr std::size_t max_stored_path = 1024;  // bytes, which also bounds the depth

inline std::string child_path(const std::string& path, bool is_root, LoraDict::Kind kind, const std::string& key,
                              std::size_t index) {
  if (kind == LoraDict::Kind::list) return path + "[" + std::to_string(index) + "]";
  return is_root ? key : path + "." + key;
}

// The nodes are listed flat, each after its parent, so neither writing nor reading recurses.
class LoraDictWriter {
 public:
  static constexpr const char* op = "write_loradict";

  Status add_tree(const LoraDict& root) {
    std::vector<std::pair<const LoraDict*, std::string>> queue{{&root, ""}};
    SCANT_DETAIL_TRY(add_node(root, "", Json::object()));
    for (std::size_t parent = 0; parent < queue.size(); ++parent) {
      const LoraDict& node = *queue[parent].first;
      const std::string path = std::move(queue[parent].second);
      for (std::size_t i = 0; i < node.items().size(); ++i) {
        const auto& [key, child] = node.items()[i];
        const std::string& below =
            queue.emplace_back(&child, child_path(path, parent == 0, node.kind(), key, i)).second;
        if (queue.size() > max_stored_nodes || below.size() > max_stored_path) {
          return refuse(op, in_quotes(below), " passes the limit of ", max_stored_nodes, " nodes, or that of ",
                        max_stored_path, " bytes in a path");
        }
        if (!is_utf8(key)) return refuse(op, in_quotes(below), " has a key that is not valid UTF-8");
        Json entry = Json::object();
        entry["parent"] = parent;
        if (node.kind() == LoraDict::Kind::map) entry["key"] = key;
        SCANT_DETAIL_TRY(add_node(child, below, std::move(entry)));
      }
    }
    return {};
  }

  Status write(const std::string& path, std::map<std::string, std::string> metadata) {
    for (const auto& [key, value] : metadata) {
      if (starts_with(key, "scant.")) return refuse(op, "metadata ", in_quotes(key), " has a name that is reserved");
    }
    Json tree = Json::object();
    tree["nodes"] = std::move(nodes_);
    tree["tensors"] = std::move(flags_);
    metadata[loradict_version_key] = "1";
    metadata[loradict_tree_key] = json_dump(tree);
    FileReplacement file(path);
    SCANT_DETAIL_TRY(stage_safetensors(op, file, tensors_, metadata));
    return file.commit();
  }

 private:
  Status add_node(const LoraDict& node, const std::string& path, Json entry) {
    entry["type"] = name(node.kind());
    if (const LoraTensor tensor = node.tensor(); tensor.present()) {
      const auto [known, fresh] = names_.emplace(tensor.id(), path);
      std::string& stored = known->second;
      if (fresh) {
        SCANT_DETAIL_TRY(check_input(op, shown_path(path).c_str(), tensor.view(), Device{}));
        // Two paths can read alike, where keys hold dots.
        while (stored.empty() || stored == metadata_key || flags_.contains(stored)) {
          stored += "#" + std::to_string(nodes_.size());
        }
        flags_[stored]["requires_grad"] = tensor.requires_grad();
        flags_[stored]["computed"] = tensor.computed();
        const Dims kernel = tensor.kernel();
        if (std::any_of(kernel.begin(), kernel.end(), [](int64_t size) { return size < 0; }))
          return refuse(op, shown_path(path), " has the kernel ", kernel, ", but no size may be negative");
        for (const int64_t size : kernel) flags_[stored]["kernel"].push_back(size);
        tensors_.push_back({stored, tensor.view()});
      }
      entry["tensor"] = stored;
    }
    nodes_.push_back(std::move(entry));
    return {};
  }

  Json nodes_ = Json::array();
  Json flags_ = Json::object();
  std::map<const void*, std::string> names_;
  std::vector<io::NamedView> tensors_;
};

class LoraDictReader {
 public:
  explicit LoraDictReader(const io::Safetensors& file) : file_(std::make_shared<const io::Safetensors>(file)) {}

  Result<LoraDict> read(const io::LoraDictReadOptions& options) {
    SCANT_DETAIL_TRY(check_version());
    const auto text = file_->metadata().find(loradict_tree_key);
    if (text == file_->metadata().end()) return bad_file(file_->path(), loradict_tree_key, " is missing");
    const auto add = [&](const std::string& list, const std::string& key, const Json& value) {
      return list == "nodes" ? add_node(value) : (list == "tensors" ? add_flags(key, value) : Status());
    };
    SCANT_DETAIL_TRY(stream_json_object(file_->path(), "the tree's json", text->second, {2, add}));
    if (nodes_.empty()) return bad_file(file_->path(), "the tree has 0 nodes, but needs a root");
    for (const std::string& each : file_->names()) {
      const auto used = tensors_.find(each);
      if (used == tensors_.end()) return bad_file(file_->path(), "tensor ", in_quotes(each), " is not in the tree");
      SCANT_DETAIL_TRY(load(each, options.writable, used->second));
    }
    return assemble();
  }

 private:
  struct Node {
    LoraDict::Kind kind = LoraDict::Kind::none;
    std::size_t parent = 0;
    std::string key{};
    std::size_t index = 0;       // among its siblings
    std::size_t path_bytes = 0;  // the paths themselves could take many times the file's size
    std::size_t count = 0;
    const LoraTensor* tensor = nullptr;
    std::vector<LoraDict::Item> items{};  // last first
  };

  struct Flags {
    bool requires_grad;
    bool computed;
    Dims kernel;
  };

  Status check_version() const {
    const auto version = file_->metadata().find(loradict_version_key);
    if (version == file_->metadata().end()) {
      return bad_file(file_->path(), "has no ", loradict_version_key, "; Adapter::open reads other adapter files");
    }
    if (version->second == "1") return {};
    return fail(StatusCode::unsupported, file_->path(), ": ", loradict_version_key, " is ", in_quotes(version->second),
                ", which is unsupported: this release reads version 1, and a newer file needs a newer scant");
  }

  Status add_node(const Json& entry) {
    const auto wrong = [&](const char* key, const char* need) {
      return bad_file(file_->path(), "in its json, node ", nodes_.size(), " of the tree has ", key, " ",
                      json_shown(json_at(entry, key)), ", but needs ", need);
    };
    if (nodes_.size() == max_stored_nodes) {
      return bad_file(file_->path(), "the tree has more than the limit of ", max_stored_nodes, " nodes");
    }
    const Result<LoraDict::Kind> kind = parse<LoraDict::Kind>(json_text(json_at(entry, "type")));
    if (!kind.ok()) return wrong("type", "none, tensor, list or map");
    Node node{*kind};
    if (!nodes_.empty()) {
      node.parent = static_cast<std::size_t>(json_size(json_at(entry, "parent")).value_or(INT64_MAX));
      if (node.parent >= nodes_.size()) return wrong("parent", "the number of an earlier node");
      Node& parent = nodes_[node.parent];
      const bool in_map = parent.kind == LoraDict::Kind::map;
      if (!in_map && parent.kind != LoraDict::Kind::list) return wrong("parent", "that of a map or a list");
      if (json_at(entry, "key").is_string() != in_map) return wrong("key", "a string in a map, and none in a list");
      node.key = json_text(json_at(entry, "key"));
      node.index = parent.count++;
      node.path_bytes = parent.path_bytes + path_below("", node).size();
      if (node.path_bytes > max_stored_path) return wrong("parent", "a path within the limit of 1024 bytes");
    }
    if (node.kind == LoraDict::Kind::tensor) {
      const Json& stored = json_at(entry, "tensor");
      if (!stored.is_string() || !file_->contains(json_text(stored))) return wrong("tensor", "one that the file has");
      node.tensor = &tensors_[std::string(json_text(stored))];
    }
    nodes_.push_back(std::move(node));
    return {};
  }

  std::string path_below(const std::string& above, const Node& node) const {
    return child_path(above, node.parent == 0, nodes_[node.parent].kind, node.key, node.index);
  }

  std::string path_of(std::size_t i) const { return i == 0 ? "" : path_below(path_of(nodes_[i].parent), nodes_[i]); }

  Status wrong_flags(const std::string& stored, const Json& flags) const {
    return bad_file(file_->path(), "tensor ", in_quotes(stored), " has the flags ", json_shown(flags),
                    ", but needs requires_grad and computed once, each true or false, and in a kernel at most 8 sizes");
  }

  Status add_flags(const std::string& stored, const Json& flags) {
    const auto* requires_grad = json_at(flags, "requires_grad").get_ptr<const bool*>();
    const auto* computed = json_at(flags, "computed").get_ptr<const bool*>();
    Dims kernel;
    for (const Json& size : json_items(json_at(flags, "kernel"))) {
      if (!json_size(size)) return wrong_flags(stored, flags);
      kernel.push_back(*json_size(size));
    }
    const bool added = requires_grad != nullptr && computed != nullptr && kernel.ok() &&
                       flags_.emplace(stored, Flags{*requires_grad, *computed, kernel}).second;
    return added ? Status() : wrong_flags(stored, flags);
  }

  Status load(const std::string& stored, bool writable, LoraTensor& tensor) const {
    const auto flags = flags_.find(stored);
    if (flags == flags_.end()) return wrong_flags(stored, Json());
    const Result<View> mapped = file_->tensor(stored);
    if (!mapped.ok()) return mapped.status();
    tensor = LoraTensor(*mapped, file_);
    if (writable) {
      Result<Tensor> copy = Tensor::zeros(mapped->dtype(), mapped->shape());
      if (!copy.ok()) return copy.status();
      std::copy_n(static_cast<const char*>(mapped->data()), stored_bytes(*mapped),
                  static_cast<char*>(copy->view().data()));
      tensor = *std::move(copy);
    }
    tensor.set_requires_grad(flags->second.requires_grad)
        .set_computed(flags->second.computed)
        .set_kernel(flags->second.kernel);
    return {};
  }

  Result<LoraDict> assemble() {
    for (std::size_t i = nodes_.size() - 1;; --i) {
      Node& node = nodes_[i];
      std::reverse(node.items.begin(), node.items.end());
      LoraDict made;
      if (node.tensor != nullptr) made = *node.tensor;
      if (node.kind == LoraDict::Kind::map) made = LoraDict::map(std::move(node.items));
      if (node.kind == LoraDict::Kind::list) {
        std::vector<LoraDict> children;
        for (LoraDict::Item& item : node.items) children.push_back(std::move(item.second));
        made = LoraDict::list(std::move(children));
      }
      if (made.items().size() != node.count) {
        return bad_file(file_->path(), "the map at ", in_quotes(path_of(i)), " has a duplicate key");
      }
      if (i == 0) return made;
      nodes_[node.parent].items.emplace_back(std::move(node.key), std::move(made));
    }
  }

  std::shared_ptr<const io::Safetensors> file_;
  std::vector<Node> nodes_;
  std::map<std::string, Flags> flags_;
  std::map<std::string, LoraTensor> tensors_;
};

}  // namespace detail

namespace io {

// Keeps order, lists, nones, flags and the sharing of tensors. The file is replaced as by write_safetensors().
inline Status write_loradict(const std::string& path, const LoraDict& dict,
                             const std::map<std::string, std::string>& metadata = {}) {
  SCANT_DETAIL_TRY(detail::check_path(detail::LoraDictWriter::op, path));
  detail::LoraDictWriter writer;
  SCANT_DETAIL_TRY(writer.add_tree(dict));
  return writer.write(path, metadata);
}

// Each tensor keeps the file mapped.
inline Result<LoraDict> read_loradict(const std::string& path, const LoraDictReadOptions& options = {}) {
  const Result<Safetensors> file = Safetensors::open(path);
  if (!file.ok()) return file.status();
  return detail::LoraDictReader(*file).read(options);
}

}  // namespace io
}  // namespace scant
