// Joins loradicts along the rank, so that the result's effect is the sum of theirs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "scant/ops/lora/dict_leaf.hpp"

namespace scant {

// One of the dicts to merge: {dict} or {dict, strength}.
struct WeightedLoraDict {
  WeightedLoraDict(LoraDict of, float times = 1.0F) : dict(std::move(of)), strength(times) {}

  LoraDict dict;
  float strength;
};

namespace detail {

inline constexpr int max_dict_depth = 256;  // a merge recurses

class DictMerger {
 public:
  // In a union, a side may lack any node.
  DictMerger(const char* op, bool is_union) : op_(op), union_(is_union) {}

  Result<LoraDict> run(const std::vector<WeightedLoraDict>& dicts) {
    Sides sides;
    for (std::size_t i = 0; i < dicts.size(); ++i) {
      SCANT_DETAIL_TRY(check_finite(op_, Text().add("the strength of dict ", i).c_str(), dicts[i].strength));
      if (!dicts[i].dict.is_none()) sides.push_back({&dicts[i].dict, dicts[i].strength, i});
    }
    // All is checked before any element is copied, so that a refusal is quick.
    SCANT_DETAIL_TRY(join(sides, "", 0, nullptr));
    LoraDict joined;
    SCANT_DETAIL_TRY(join(sides, "", 0, &joined));
    return joined;
  }

 private:
  struct Side {
    const LoraDict* node;
    float strength;
    std::size_t number;
  };
  using Sides = std::vector<Side>;

  static const char* type_of(const LoraDict& node) { return node.is_leaf() ? "leaf" : name(node.kind()); }

  // Only checks if `out` is null.
  Status join(const Sides& sides, const std::string& path, int depth, LoraDict* out) const {
    if (sides.empty()) return {};
    const LoraDict& first = *sides[0].node;
    if (sides.size() == 1 && sides[0].strength == 1.0F) {
      if (out != nullptr) *out = first;
      return {};
    }
    for (const Side& side : sides) {
      if (side.node->kind() == LoraDict::Kind::map && side.node->is_leaf() == first.is_leaf()) continue;
      const Side& other = &side == sides.data() ? sides.back() : side;
      return refuse(op_, shown_path(path), ": type is ", type_of(first),
                    sides.size() == 1 ? "" : " and " + std::string(type_of(*other.node)),
                    ", but only leaves can be merged, or maps that are not leaves");
    }
    if (first.is_leaf()) return out == nullptr ? check_leaves(sides, path) : join_leaves(sides, *out);
    if (depth == max_dict_depth) return refuse(op_, path, ": maps are nested beyond the limit of ", depth, " levels");
    if (out == nullptr) SCANT_DETAIL_TRY(union_ ? check_spelling(sides, path) : check_keys(sides, path));
    return join_maps(sides, path, depth, out);
  }

  Status check_keys(const Sides& sides, const std::string& path) const {
    const auto only_in = [](const Side& one, const Side& other) {
      std::string keys;
      for (const auto& [key, child] : one.node->items()) {
        if (other.node->child(key) == nullptr) keys.append(keys.empty() ? "\"" : ", \"").append(key).append("\"");
      }
      return keys.empty() ? keys : "; only dict " + std::to_string(one.number) + " has " + keys;
    };
    for (const Side& side : sides) {
      const std::string differing = only_in(sides[0], side) + only_in(side, sides[0]);
      if (!differing.empty()) return refuse(op_, shown_path(path), ": key mismatch", differing);
    }
    return {};
  }

  // Side by side, the keys "0.q" and "0" could give two leaves one path, and a look-up would miss one of them.
  Status check_spelling(const Sides& sides, const std::string& path) const {
    for (const Side& side : sides) {
      for (const auto& [key, child] : side.node->items()) {
        for (std::size_t dot = key.find('.'); dot != std::string::npos; dot = key.find('.', dot + 1)) {
          const std::string_view head = std::string_view(key).substr(0, dot);
          for (const Side& other : sides) {
            const LoraDict* nested = &other != &side ? other.node->child(head) : nullptr;
            if (nested == nullptr || nested->is_leaf() || nested->is_none()) continue;
            return refuse(op_, shown_path(path), ": key mismatch; dict ", side.number, " has \"", key,
                          "\" as one key, but dict ", other.number, " nests under \"", head,
                          "\"; set() nests a path at every dot");
          }
        }
      }
    }
    return {};
  }

  Status join_maps(const Sides& sides, const std::string& path, int depth, LoraDict* out) const {
    std::vector<LoraDict::Item> items;
    std::vector<Sides> children;
    std::map<std::string_view, std::size_t> places;
    for (const Side& side : sides) {
      for (const auto& [key, child] : side.node->items()) {
        const auto [place, fresh] = places.emplace(key, items.size());
        if (fresh) {
          items.emplace_back(key, LoraDict());
          children.emplace_back();
        }
        if (!union_ || !child.is_none()) children[place->second].push_back({&child, side.strength, side.number});
      }
    }
    for (std::size_t i = 0; i < items.size(); ++i) {
      LoraDict* joined = out != nullptr ? &items[i].second : nullptr;
      SCANT_DETAIL_TRY(join(children[i], joined_path(path, items[i].first), depth + 1, joined));
    }
    if (out != nullptr) *out = LoraDict::map(std::move(items));
    return {};
  }

  Status check_leaves(const Sides& sides, const std::string& path) const {
    for (const Side& side : sides) {
      const Text place = Text().add(op_, ": ", shown_path(path), " of dict ", side.number);
      SCANT_DETAIL_TRY(check_host_leaf(place.c_str(), *side.node));
    }
    const LoraDict& first = *sides[0].node;
    Dims kernel;
    for (const Side& side : sides) {
      if (const Dims own = (*side.node)["A"].tensor().kernel(); own.rank() != 0) {
        if (kernel.rank() != 0 && kernel != own)
          return refuse(op_, joined_path(path, "A"), ": shape mismatch, the kernel is ", kernel, " and ", own);
        kernel = own;
      }
      const auto agree = [&](const char* key, int axis, const char* what) {
        const int64_t ours = first[key].view().shape()[axis];
        const int64_t theirs = (*side.node)[key].view().shape()[axis];
        return ours == theirs ? Status() : refuse(op_, joined_path(path, key), what, ours, " and ", theirs);
      };
      SCANT_DETAIL_TRY(agree("A", 0, ": batch mismatch, Lb is "));
      SCANT_DETAIL_TRY(agree("A", 1, ": shape mismatch, in is "));
      SCANT_DETAIL_TRY(agree("B", 2, ": shape mismatch, out is "));
      if (!union_ && first["C"].is_none() != (*side.node)["C"].is_none()) {
        const bool ours = first["C"].is_none();
        return refuse(op_, joined_path(path, "C"), ": missing in dict ", (ours ? sides[0] : side).number, ", but dict ",
                      (ours ? side : sides[0]).number, " has one");
      }
    }
    return {};
  }

  static Status join_leaves(const Sides& sides, LoraDict& out) {
    std::vector<LoraDict::Item> items;
    for (const char* key : {"A", "B", "C"}) {
      std::vector<WeightedLoraDict> parts;
      for (const Side& side : sides) {
        if (!(*side.node)[key].is_none()) parts.emplace_back((*side.node)[key], *key == 'A' ? 1.0F : side.strength);
      }
      if (parts.empty()) continue;
      Result<LoraTensor> joined = join_tensors(*key, parts);
      if (!joined.ok()) return joined.status();
      items.emplace_back(key, *joined);
    }
    out = LoraDict::map(std::move(items));
    return {};
  }

  static Result<LoraTensor> join_tensors(char key, const std::vector<WeightedLoraDict>& parts) {
    if (parts.size() == 1 && parts[0].strength == 1.0F) return parts[0].dict.tensor();
    DType dtype = parts[0].dict.view().dtype();
    bool trainable = false;
    Dims kernel;
    for (const WeightedLoraDict& part : parts) {
      if (part.dict.view().dtype() != dtype || part.strength != 1.0F) dtype = DType::f32;
      trainable = trainable || part.dict.tensor().requires_grad();
      if (kernel.rank() == 0) kernel = part.dict.tensor().kernel();
    }
    Result<Tensor> made = key == 'C' ? sum(parts, dtype) : concatenate(parts, key == 'A' ? 2 : 1, dtype);
    if (!made.ok()) return made.status();
    return LoraTensor(*std::move(made)).set_requires_grad(trainable).set_computed(trainable).set_kernel(kernel);
  }

  static Result<Tensor> concatenate(const std::vector<WeightedLoraDict>& parts, int axis, DType dtype) {
    Dims shape = parts[0].dict.view().shape();
    shape[axis] = 0;
    for (const WeightedLoraDict& part : parts) {
      shape[axis] = min(shape[axis] + part.dict.view().shape()[axis], max_elements + 1);
    }
    Result<Tensor> whole = Tensor::zeros(dtype, shape);
    if (!whole.ok()) return whole;
    int64_t end = 0;
    for (const WeightedLoraDict& part : parts) {
      const int64_t begin = std::exchange(end, end + part.dict.view().shape()[axis]);
      copy_scaled(part.dict.view(), part.strength, whole->view().slice(axis, begin, end));
    }
    return whole;
  }

  // In f32, and rounded once.
  static Result<Tensor> sum(const std::vector<WeightedLoraDict>& parts, DType dtype) {
    Result<Tensor> total = scaled_copy(parts[0].dict.view(), parts[0].strength, DType::f32);
    if (!total.ok()) return total;
    for (std::size_t i = 1; i < parts.size(); ++i) {
      copy_scaled(parts[i].dict.view(), parts[i].strength, total->view(), true);
    }
    return scaled_copy(total->view(), 1.0F, dtype);
  }

  const char* op_;
  bool union_;
};

}  // namespace detail

// A = [A_a | A_b], B = [B_a ; B_b] and C = C_a + C_b in each leaf, on the host. The trees must have the same keys. If
// one side is none, the result is the other itself. "rl", along the rank, is the only method.
inline Result<LoraDict> merge(const LoraDict& a, const LoraDict& b, std::string_view method = "rl") {
  if (method != "rl") return detail::refuse("merge", "method is \"", method, "\", but must be \"rl\"");
  return detail::DictMerger("merge", false).run({a, b});
}

// The same for any number of dicts: merge({{style, 0.7F}, {subject, 1.2F}}). A B or C that a strength scales is f32.
inline Result<LoraDict> merge(const std::vector<WeightedLoraDict>& dicts) {
  return detail::DictMerger("merge", false).run(dicts);
}

// As merge(), for adapters that touch different modules: what a dict lacks, a C included, counts as zero. What only
// one dict has is shared with it, and at strength 1 not examined.
inline Result<LoraDict> unite(const std::vector<WeightedLoraDict>& dicts) {
  return detail::DictMerger("unite", true).run(dicts);
}

}  // namespace scant
