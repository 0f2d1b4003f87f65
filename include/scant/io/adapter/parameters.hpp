// PEFT's target_parameters: pairs for bare parameters, such as stacks of experts. Their keys name only the module. PEFT
// wraps it once for each parameter in the order of declaration, so the last has the module's stem, and each earlier one
// a further ".base_layer".
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "scant/io/adapter/entry_keys.hpp"

namespace scant::detail {

class ParameterReader {
 public:
  // `order` is the caller's, and may be empty.
  ParameterReader(const AdapterState& state, const EntriesByStem& found, const AdapterConfig& config,
                  const std::vector<std::string>& order, PatternBudget& budget)
      : state_(state), found_(found), config_(config), order_(order), budget_(budget) {}

  // For an entry with a pair, whose stem ends in `name`. If the pair is a parameter's, this gives it its scale and its
  // experts, and as its stem that of the module with the parameter's name, unless that is "weight".
  Result<bool> read(const std::string& name, std::string& stem, io::AdapterParts& parts) {
    stem_ = stem;
    module_ = name;
    std::size_t depth = 0;
    for (; ends_with(module_, wrapper); ++depth) module_.resize(module_.size() - wrapper.size());
    const std::string module_stem = stem.substr(0, stem.size() - depth * wrapper.size());
    const std::size_t wrappers = std::max(count_wrappers(module_stem), depth + 1);
    const Result<NameSet> names = targets(wrappers, parts.down.shape()[0]);
    if (!names.ok()) return names.status();
    if (names->empty()) return false;
    const Result<std::string> parameter = name_at(*names, depth, wrappers);
    if (!parameter.ok()) return parameter.status();
    SCANT_DETAIL_TRY(shape_pair(*parameter, parts));
    stem = *parameter == "weight" ? module_stem : module_stem + "." + *parameter;
    return true;
  }

 private:
  static constexpr std::string_view wrapper = ".base_layer";
  static constexpr std::size_t max_wrappers = 8;

  std::size_t count_wrappers(std::string stem) const {
    std::size_t count = 0;
    for (std::size_t i = 1; i <= max_wrappers; ++i, stem += wrapper) {
      if (const auto keys = found_.find(stem); keys != found_.end() && keys->second.has(Role::down)) count = i;
    }
    return count;
  }

  // The parameters that the config may mean in this module. A target with no module's name fits every module that has
  // such a parameter, and the file does not say which do.
  Result<NameSet> targets(std::size_t wrappers, int64_t rank) {
    NameSet names;
    for_each_name_end(module_, [&](std::string_view end) {
      const auto found = config_.parameters.find(end);
      if (!end.empty() && found != config_.parameters.end()) names.insert(found->second.begin(), found->second.end());
    });
    const auto bare = config_.parameters.find("");
    if (names.size() >= wrappers || bare == config_.parameters.end()) return names;
    if (wrappers == 1) {
      const Result<bool> plain = is_plain_module(bare->second, rank);
      if (!plain.ok()) return plain.status();
      if (*plain) return names;
    }
    names.insert(bare->second.begin(), bare->second.end());
    return names;
  }

  // True if the module is a target itself, or if each of those parameters either cannot have this pair or would
  // read it the same way.
  Result<bool> is_plain_module(const NameSet& parameters, int64_t rank) {
    bool listed = ends_with(module_, attention_output);
    for_each_name_end(module_, [&](std::string_view end) { listed = listed || config_.modules.count(end) != 0; });
    const Result<double> matched = config_.module_pattern.find(module_, 0, budget_);
    if (!matched.ok()) return state_.problem(stem_, matched.code(), "target_modules: ", matched.message());
    if (listed || *matched != 0) return true;
    const Result<float> own = state_.scale(stem_, rank, config_, module_, budget_);
    if (!own.ok() || (parameters.count("weight") != 0 && may_be_input_first())) return false;
    for (const std::string& parameter : parameters) {
      const std::string name = module_ + "." + parameter;
      const Result<int64_t> each = state_.rank(stem_, config_, name, budget_);
      if (!each.ok()) return each.status();
      if (*each == 0 || rank % *each != 0) continue;
      const Result<float> other = state_.scale(stem_, rank, config_, name, budget_);
      if (!other.ok() || *other != *own) return false;
    }
    return true;
  }

  // Whether the module is named like a table, or like GPT-2's Conv1D.
  bool may_be_input_first() const {
    return names_a_table(module_) || is_among(last_part(module_), {"c_attn", "q_attn", "c_fc", "c_proj"});
  }

  Result<std::string> name_at(const NameSet& names, std::size_t depth, std::size_t wrappers) const {
    if (names.size() == 1 && wrappers == 1) return *names.begin();
    // Every model in transformers declares its experts in this order.
    const std::vector<std::string> usual{"gate_up_proj", "gate_proj", "up_proj", "down_proj"};
    std::vector<std::string> declared;
    for (const std::string& each : order_.empty() ? usual : order_) {
      if (names.count(each) != 0) declared.push_back(each);
    }
    const bool ordered = !order_.empty() || declared.size() == names.size();
    // Experts may lack the first of two targets, but all have a down_proj.
    const bool counted =
        declared.size() == wrappers || (declared.size() == 2 && wrappers == 1 && declared[1] == "down_proj");
    if (ordered && counted) return declared[declared.size() - 1 - depth];
    std::string listed;
    for (const std::string& each : names) listed += (listed.empty() ? "" : ", ") + in_quotes(each);
    return state_.problem(stem_, StatusCode::unsupported, "its module has ", wrappers, " adapted parameter(s), and ",
                          "target_parameters may mean ", listed,
                          ", which is unsupported without their order; list the ",
                          "module's own in options.parameters, in the order in which the model declares them");
  }

  // A stack's down is [experts * r, in], and its up [out, r * experts].
  Status shape_pair(const std::string& parameter, io::AdapterParts& parts) {
    const std::string name = module_ + "." + parameter;
    const Result<int64_t> rank = state_.rank(stem_, config_, name, budget_);
    if (!rank.ok()) return rank.status();
    const int64_t stored = parts.down.shape()[0];
    if (*rank == 0 || stored == 0 || stored % *rank != 0) {
      return state_.problem(stem_, StatusCode::invalid_file, "its rank is ", stored, ", but the config gives ",
                            in_quotes(name), " r ", *rank, " for each expert");
    }
    const Result<float> scale = state_.scale(stem_, *rank, config_, name, budget_);
    if (!scale.ok()) return scale.status();
    parts.scale = *scale;
    const int64_t experts = stored / *rank;
    const bool replaces =
        parts.weight.present() || parts.bias.present() || parts.diff_bias.present() || parts.token_rows.present();
    if (found_.find(stem_)->second.has(Role::alpha) || needs_dense_sum(parts) || parts.up_bias.present() ||
        parts.kernel.rank() != 0 || config_.type != "LORA" || (replaces && (experts > 1 || parameter != "weight"))) {
      return state_.problem(stem_, StatusCode::unsupported, "target_parameters makes it the pair of ", in_quotes(name),
                            ", which is unsupported with a kernel, another peft_type or more tensors");
    }
    if (experts == 1) {
      parts.like_weight = parameter != "weight" || may_be_input_first();
      return {};
    }
    const int64_t out = parts.up.shape()[0];
    parts.experts = experts;
    parts.down = parts.down.reshaped({experts, *rank, parts.down.shape()[1]});
    parts.up = view(parts.up.data(), parts.up.dtype(), {experts, out, *rank}, {1, stored, experts});
    // Llama 4, whose experts have this name, does not tell PEFT that it stores them input first.
    if (config_.orients_stacks && !ends_with(module_, "feed_forward.experts")) parts.swapped = false;
    return {};
  }

  const AdapterState& state_;
  const EntriesByStem& found_;
  const AdapterConfig& config_;
  const std::vector<std::string>& order_;
  PatternBudget& budget_;
  std::string stem_;
  std::string module_;
};

// gate_up_proj takes H to 2F, and down_proj F to H. So their two pairs show whether they are swapped, even if one is
// square.
inline void orient_stacks(std::map<std::string, StoredEntry>& entries) {
  for (auto& [stem, entry] : entries) {
    io::AdapterParts& first = entry.parts;
    if (first.experts == 0 || last_part(stem) != "gate_up_proj") continue;
    const auto sibling = entries.find(parent_stem(stem) + "down_proj");
    if (sibling == entries.end() || sibling->second.parts.experts == 0) continue;
    io::AdapterParts& second = sibling->second.parts;
    const auto in = [](const io::AdapterParts& parts) { return parts.down.shape()[2]; };
    const auto out = [](const io::AdapterParts& parts) { return parts.up.shape()[1]; };
    if (in(first) == out(second) && out(first) == 2 * in(second)) first.swapped = second.swapped = false;
    if (out(first) == in(second) && in(first) == 2 * out(second)) first.swapped = second.swapped = true;
  }
}

}  // namespace scant::detail
