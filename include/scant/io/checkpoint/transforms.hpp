// What a checkpoint applies around a layer's product at run time. An operand cannot hold it, so such layers are
// refused.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "scant/io/checkpoint/config_sources.hpp"
#include "scant/io/checkpoint/members.hpp"
#include "scant/io/name_rules.hpp"

namespace scant::detail {

// The key of a config that may act on any layer, dense ones too, or null.
inline const char* model_wide_transform(const Json& config) {
  // GPTQModel's rotation and EoRA, then AutoRound's Hadamard transform.
  for (const char* key : {"rotation", "adapter", "rotation_config"}) {
    if (is_set(setting(config, {key}).value)) return key;
  }
  for (const auto& layer : json_members(json_at(config, "extra_config"))) {
    if (is_set(json_at(layer.second, "rotation_config"))) return "extra_config";
  }
  // SpinQuant's R2 and an offline R1 are folded into the weights, and R3 cancels in the attention scores.
  // AutoRound and Quark both have it.
  const auto spins = [&](const char* key) { return is_set(json_at(json_at(config, "spinquant_config"), key)); };
  if (spins("r4") || (spins("r1") && spins("online_r1_rotation"))) return "spinquant_config";
  for (const Json& step : json_items(json_at(config, "algo_config"))) {
    if (is_set(json_at(step, "r4")) || is_set(json_at(step, "online_r1_rotation"))) return "algo_config";
  }
  // BitNet then stores dense weights, and makes them ternary in each call.
  if (json_text(json_at(config, "quantization_mode")) == "online") return "quantization_mode";
  return nullptr;
}

class Transforms {
 public:
  void read_from(const ConfigSources& sources, const Shards& shards, bool awq, PatternCompiler compile) {
    PatternBudget budget;
    for (const ConfigSource& source : sources.all()) {
      if (const char* key = model_wide_transform(source.config)) {
        model_wide_ = Text().add(source.origin, ", whose ", setting(source.config, {key})).c_str();
      }
      read_hooks(source, shards, compile, budget);
    }
    for (const std::string& name : shards.model_names()) {
      if (!ends_with(name, ".scales")) continue;
      const std::string module = name.substr(0, name.rfind('.'));
      const bool activation = awq || mentions(last_part(module), {"act", "gelu"});
      const auto has = [&](const char* member) { return shards.in_model(module + member); };
      if (activation && !has(".qweight") && !has(".weight") && !has(".blocks")) divisors_[parent_stem(module)] = name;
    }
  }

  // Whether this module is a transform of compressed-tensors, whose matrix is named like a layer's.
  bool is_transform(const Shards& shards, const std::string& module) const {
    for (const std::string_view location : {"_input", "_output", "_q_attn", "_k_cache"}) {
      const std::string_view name = last_part(module);
      if (ends_with(name, location) && groups_.count(name.substr(0, name.size() - location.size())) != 0) return true;
    }
    return is_hook_name(module) && shards.in_model(parent_stem(module) + "weight");
  }

  Status check(const Shards& shards, const Members& layer, bool quantized) const {
    const auto refused = [&](const std::string& origin) {
      return layer.problem(StatusCode::unsupported, "is under ", origin,
                           ". That changes the product at run time, in a ",
                           "way that scant does not read; tensor() gives the parts as stored");
    };
    if (!model_wide_.empty()) return refused(model_wide_);
    PatternBudget budget;
    for (const Hook& hook : hooks_) {
      if (quantized || reaches(hook, layer.prefix(), budget)) return refused(hook.origin);
    }
    return check_divisor(shards, layer);
  }

 private:
  // Tools store a shared matrix once, so most layers that have a hook show it only in the config.
  struct Hook {
    std::string origin;
    NameRules<int> targets;
    NameRules<int> ignored;
    bool anywhere = false;
  };

  void read_hooks(const ConfigSource& source, const Shards& shards, PatternCompiler compile, PatternBudget& budget) {
    const Json& groups = json_at(json_at(source.config, "transform_config"), "config_groups");
    for (const auto& [name, group] : json_members(groups)) {
      groups_.insert(name);
      for (const Json& use : json_items(json_at(group, "apply"))) {
        const std::string_view location = json_text(json_at(use, "location"));
        // The first two are folded into the weights, and the others cancel in the attention scores.
        if (is_among(location, {"weight_input", "weight_output", "q_attn", "k_cache"})) continue;
        Hook& hook = hooks_.emplace_back();
        hook.origin = source.origin + ", whose transform_config has " + in_quotes(name) + " at " + in_quotes(location);
        hook.anywhere = hooks_.size() > max_hooks;
        if (hook.anywhere) return;
        hook.anywhere = !add_names(json_at(use, "targets"), shards, hook.targets, compile, budget);
        add_names(json_at(use, "ignore"), shards, hook.ignored, compile, budget);
      }
    }
  }

  // `list` is one entry or several: a module's name, "re:" and a pattern, or a class, which no file records. Gives
  // whether all of them could be added.
  static bool add_names(const Json& list, const Shards& shards, NameRules<int>& rules, PatternCompiler compile,
                        PatternBudget& budget) {
    const Json::array_t one{list.is_string() ? list : Json()};
    bool all = true;
    for (const Json& entry : list.is_string() ? one : json_items(list)) {
      const std::string text(json_text(entry));
      const bool pattern = starts_with(text, "re:");
      if (!pattern && !shards.in_model(text + ".weight")) {
        all = false;
      } else if (!rules.add(pattern ? text.substr(3) : exact_pattern(text), 0, compile, budget).ok()) {
        return false;
      }
    }
    return all;
  }

  // Whether the hook may apply to the module. If a target's pattern exceeds its limits, the answer is yes.
  static bool reaches(const Hook& hook, std::string module, PatternBudget& budget) {
    const Result<const int*> ignored = hook.ignored.find(module, budget);
    if (ignored.ok() && *ignored != nullptr) return false;
    if (hook.anywhere) return true;
    for (;; module.resize(module.rfind('.'))) {
      const Result<const int*> found = hook.targets.find(module, budget);
      if (!found.ok() || *found != nullptr) return true;
      if (module.find('.') == std::string::npos) return false;
    }
  }

  // AWQ divides an MLP's activation by these scales, which changes the input of the layer after it. It stores ones
  // where it found none.
  Status check_divisor(const Shards& shards, const Members& layer) const {
    const auto found = divisors_.find(parent_stem(layer.prefix()));
    if (found == divisors_.end()) return {};
    if (is_among(last_part(layer.prefix()), {"c_fc", "dense_h_to_4h", "fc_in", "fc1", "gate_proj", "up_proj"}))
      return {};
    const Result<View> scales = shards.tensor(found->second);
    bool ones = scales.ok() && is_wide(scales->dtype());
    for (int64_t i = 0, count = ones ? scales->size() : 0; ones && i < count; ++i) {
      ones =
          read_float(scales->dtype(), static_cast<const uint8_t*>(scales->data()) + i * size_of(scales->dtype())) == 1;
    }
    if (ones) return {};
    return layer.problem(StatusCode::unsupported, "its input must be divided by tensor ", in_quotes(found->second),
                         ", which scant does not do; take the parts from tensor(), call convert_awq() and gptq(), and "
                         "divide x yourself");
  }

  static constexpr std::size_t max_hooks = 256;  // each is tried on each layer; with more, all layers are refused

  std::string model_wide_;
  std::vector<Hook> hooks_;
  std::set<std::string, std::less<>> groups_;    // a transform's module is named GROUP_LOCATION
  std::map<std::string, std::string> divisors_;  // from an MLP's stem to a tensor's name
};

}  // namespace scant::detail
