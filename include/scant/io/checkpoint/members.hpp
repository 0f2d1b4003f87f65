// The tensors under one layer's prefix. Those that no reader takes are examined, so that none is dropped in silence.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "scant/io/names.hpp"
#include "scant/io/safetensors/shards.hpp"

namespace scant::detail {

// A layer's tensor, or an absent view if the layer has none in that role.
struct Member {
  std::string name{};  // after the prefix
  View view{};
};

template <>
struct Printer<Member> {
  static void append(Text& text, const Member& member) {
    text.add(member.name, " ", member.view.dtype(), " ", member.view.shape());
  }
};

// For a contiguous view.
inline bool is_all_zeros(const View& v) {
  const auto* bytes = static_cast<const uint8_t*>(v.data());
  return std::all_of(bytes, bytes + v.size() * size_of(v.dtype()), [](uint8_t byte) { return byte == 0; });
}

// compressed-tensors keeps a transform of a layer's input or output in a module of that layer, with such a name.
inline bool is_hook_name(std::string_view module) {
  return ends_with(module, "_input") || ends_with(module, "_output");
}

// How a tool names a layer's codes, and the tensors beside them.
struct Spelling {
  const char* codes;  // follows the prefix
  const char* name;   // of the codes, as a member
  const char* stem;   // follows the prefix in the names of the other members
  bool parameter;     // the prefix names a parameter of a module, as those of stacks do, and not the module
};

// In the order of preference. No suffix comes after a shorter one that it ends in.
inline constexpr Spelling spellings[] = {{"_blocks", "blocks", "_", false},
                                         {".blocks", "blocks", ".", false},
                                         {".weight_packed", "weight_packed", ".", false},
                                         {".weight", "weight", ".", false},
                                         {".qweight", "qweight", ".", false},
                                         {".compressed", "compressed", ".", false},
                                         {"._weight_qdata", "qdata", "._weight_", false},
                                         {".weight._data._data", "data", ".weight._", false},
                                         {".weight._data", "data", ".weight._", false},
                                         {"_qdata", "qdata", "_", true},
                                         {"_weight_packed", "weight_packed", "_", true},
                                         {"_packed", "weight_packed", "_", true},
                                         {"", "weight", "_", true}};

// The prefix with a suffix. torchao also puts "_" before a parameter's name.
inline std::string spelled(const std::string& prefix, const Spelling& spelling, std::string_view suffix) {
  if (prefix.empty() && starts_with(suffix, ".")) return std::string(suffix.substr(1));
  const bool flattened = std::string_view(spelling.codes) == "_qdata";
  return (flattened ? parent_stem(prefix) + "_" + std::string(last_part(prefix)) : prefix) + std::string(suffix);
}

// DBRX keeps the rows of all its experts in one matrix.
inline bool is_flat_stack_name(std::string_view prefix) {
  return ends_with(prefix, "experts.mlp.w1") || ends_with(prefix, "experts.mlp.v1") ||
         ends_with(prefix, "experts.mlp.w2");
}

// Whether the model has the layer's codes under this spelling. Other tensors bear some of these names too.
inline bool is_spelled(const Shards& shards, const std::string& prefix, const Spelling& spelling) {
  const std::string name = spelled(prefix, spelling, spelling.codes);
  if (!shards.in_model(name)) return false;
  const Result<View> codes = shards.tensor(name);
  if (std::string_view(spelling.name) == "blocks") return codes.ok() && codes->dtype() == DType::u8;
  if (!spelling.parameter) return true;
  return last_part(prefix) != "weight" && (!codes.ok() || codes->rank() == 3 || is_flat_stack_name(prefix));
}

inline const Spelling* spelling_of(const Shards& shards, const std::string& prefix) {
  for (const Spelling& each : spellings) {
    if (is_spelled(shards, prefix, each)) return &each;
  }
  return nullptr;
}

class Members {
 public:
  Members(const Shards& shards, std::string prefix)
      : shards_(shards), prefix_(std::move(prefix)), spelling_(spelling_of(shards, prefix_)) {
    if (spelling_ != nullptr) add_stem(spelled(prefix_, *spelling_, spelling_->stem));
    add_stem(prefix_.empty() ? "" : prefix_ + ".");
    if (spelling_ == nullptr) return;
    const Result<View> codes = shards.tensor(spelled(prefix_, *spelling_, spelling_->codes));
    if (!codes.ok() || codes->rank() < 3) return;
    // The parts of a stack may follow either joint, and the bias of mlp1_weight is mlp1_bias.
    add_stem(prefix_ + "_");
    if (ends_with(prefix_, "_weight")) add_stem(prefix_.substr(0, prefix_.rfind('_') + 1));
  }

  const std::string& prefix() const { return prefix_; }
  bool has(std::string_view member) const { return shards_.in_model(full_name(member)); }

  std::string full_name(std::string_view member) const {
    for (const std::string& stem : stems_) {
      if (std::string name = stem + std::string(member); shards_.in_model(name)) return name;
    }
    return stems_[0] + std::string(member);
  }

  // Takes the codes, or the dense weight.
  Status take_codes(Member& codes) {
    if (spelling_ != nullptr) return take(spelled(prefix_, *spelling_, spelling_->codes), spelling_->name, codes);
    return problem(StatusCode::not_found, "there is no tensor ", in_quotes(full_name("weight")),
                   "; layers() lists the prefixes, which leave out \".weight\"");
  }

  // Takes the first of these names that the layer has. With none, `member` stays absent.
  Status take(std::initializer_list<const char*> names, Member& member) {
    for (const char* each : names) {
      if (has(each)) return take(full_name(each), each, member);
    }
    return {};
  }

  // "file: layer "prefix": parts". The file is that of the first member taken.
  template <class... Parts>
  Status problem(StatusCode code, const Parts&... parts) const {
    const std::string& path = taken_.empty() ? shards_.path() : shards_.path_of(taken_[0]);
    return fail(code, path, ": layer ", in_quotes(prefix_), ": ", parts...);
  }

  Status missing(const char* what, std::string_view member) const {
    return problem(StatusCode::invalid_file, "its codes need ", what, in_quotes(full_name(member)),
                   ", which is missing", shards_.partial() ? " from this shard; open the index" : "");
  }

  Status unreadable(const Member& member, const std::string& marker) const {
    return problem(StatusCode::unsupported, member, " is under ", marker,
                   ", which scant does not read; tensor() gives the parts as stored");
  }

  // Refuses a tensor that no reader took. In a quantized layer, any may be part of the scheme. A dense weight often
  // shares its module with unrelated parameters, so there only the names that quantizers use are refused.
  Status check_rest(bool quantized) const {
    const std::vector<std::string>& names = shards_.model_names();
    for (auto stem = stems_.begin(); stem != stems_.end(); ++stem) {
      for (auto each = std::lower_bound(names.begin(), names.end(), *stem);
           each != names.end() && starts_with(*each, *stem); ++each) {
        if (std::any_of(stems_.begin(), stem, [&](const auto& seen) { return starts_with(*each, seen); })) continue;
        const std::string_view member = std::string_view(*each).substr(stem->size());
        if (std::find(taken_.begin(), taken_.end(), *each) != taken_.end() || is_harmless(*each, member)) continue;
        if (!quantized && !sounds_quantized(member)) continue;
        if (!shards_.contains(*each)) return in_other_shard(*each);
        return problem(StatusCode::unsupported, "tensor ", in_quotes(*each),
                       " may change the product, and belongs to no scheme that scant reads with this weight; tensor() "
                       "gives the parts as stored");
      }
    }
    return {};
  }

 private:
  void add_stem(std::string stem) {
    if (std::count(stems_.begin(), stems_.end(), stem) == 0) stems_.push_back(std::move(stem));
  }

  Status take(const std::string& name, const char* role, Member& member) {
    if (!shards_.contains(name)) return in_other_shard(name);
    const Result<View> tensor = shards_.tensor(name);
    if (!tensor.ok()) return tensor.status();
    member = {role, *tensor};
    taken_.push_back(name);
    return {};
  }

  Status in_other_shard(const std::string& name) const {
    return problem(taken_.empty() ? StatusCode::not_found : StatusCode::invalid_file, "tensor ", in_quotes(name),
                   " is missing from this shard; open the index or the folder");
  }

  bool is_harmless(const std::string& name, std::string_view member) const {
    // Markers, and what serves only to round activations or the attention cache.
    if (is_among(member,
                 {"comfy_quant", "scaled_fp8", "weight_shape", "q_scale", "k_scale", "v_scale", "kv_scale", "k_bias",
                  "v_bias", "output_scale", "output_zero_point", "activation_global_scale_bits", "input_scale_ub"})) {
      return true;
    }
    // bitsandbytes' weight_format is 0 for plain rows.
    if (!is_among(member, {"weight_zero_point", "zero_point", "input_zero_point", "weight_format"})) return false;
    const Result<View> zeros = shards_.tensor(name);
    return zeros.ok() && is_all_zeros(*zeros);
  }

  static bool sounds_quantized(std::string_view member) {
    const std::string_view head = member.substr(0, member.find('.'));
    if (mentions(head, {"hadamard", "rotation", "smooth"}) || starts_with(head, "lora_")) return true;
    if (head.size() != member.size()) return head == "weight" || ends_with(head, "_quantizer") || is_hook_name(head);
    return starts_with(member, "weight_") || mentions(member, {"scale", "zero", "quant", "qweight", "g_idx"});
  }

  const Shards& shards_;
  std::string prefix_;
  const Spelling* spelling_;        // null if there is no such layer
  std::vector<std::string> stems_;  // a member's full name is one of these, and then its own
  std::vector<std::string> taken_;  // by their full names
};

}  // namespace scant::detail
