// PEFT's config of LoRA, LoKr, LoHa or trained tokens, from adapter_config.json or from the metadata that diffusers
// writes.
#pragma once

#include <array>
#include <cfloat>
#include <charconv>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "scant/core/view.hpp"
#include "scant/io/adapter/keys.hpp"
#include "scant/io/adapter/module_rules.hpp"
#include "scant/io/config.hpp"
#include "scant/io/names.hpp"

namespace scant::detail {

// By bits, since -ffast-math would erase a test for NaN.
inline bool fits_f32(double x) { return bit_cast<uint64_t>(x) << 1 <= bit_cast<uint64_t>(double{FLT_MAX}) << 1; }

inline std::optional<double> alpha_in(const Json& value) {
  if (const auto* number = value.get_ptr<const Json::number_float_t*>(); number != nullptr && fits_f32(*number))
    return *number;
  const std::optional<int64_t> whole = config_integer(value);
  if (!whole) return std::nullopt;
  return static_cast<double>(*whole);
}

// Whether PEFT's version is at least that release, or a development version from `development` on. A config has no
// version before 0.18.
inline bool is_peft_since(std::string_view version, std::array<int, 3> release, std::array<int, 3> development) {
  std::array<int, 3> numbers{};
  const char* const end = version.data() + version.size();
  const char* at = version.data();
  for (int& number : numbers) {
    at = std::from_chars(at, end, number).ptr;
    if (at != end) ++at;
  }
  return numbers >= (version.find("dev") != std::string_view::npos ? development : release);
}

using NameSet = std::set<std::string, std::less<>>;

// Calls visit(end) for the whole of a dotted name, and for what follows each dot. PEFT's lists name modules so.
template <class Visit>
void for_each_name_end(std::string_view name, const Visit& visit) {
  visit(name);
  for (std::size_t dot = name.find('.'); dot != std::string_view::npos; dot = name.find('.', dot + 1))
    visit(name.substr(dot + 1));
}

struct AdapterConfig {
  std::string type = "LORA";  // peft_type
  int64_t rank = 8;
  double alpha = 8;
  bool rslora = false;
  std::optional<bool> dora{};
  std::optional<bool> bias{};
  // PEFT before 0.22 applied the pair of a MultiheadAttention's out_proj twice, and later ones double it as they load
  // it.
  bool doubles_out_proj = false;
  bool targets_out_proj = false;  // as a module of its own, which write_peft_adapter() does and PEFT does not
  ModuleRules ranks{};
  ModuleRules alphas{};
  // target_parameters: for each end of a module's name, which may be empty, the names of its parameters.
  std::map<std::string, NameSet, std::less<>> parameters{};
  // target_modules as a list, or as a pattern. They are read only beside a parameter whose module has no name.
  NameSet modules{};
  ModuleRules module_pattern{};
  // From 0.19.1 on, a stack's lora_A meets its inputs. Before, it met the stack's second axis, or in 0.19.0 its
  // outputs.
  bool orients_stacks = false;
  // The ids of trained tokens, for each end of a table's name. A plain list has the empty name.
  std::map<std::string, std::vector<int64_t>, std::less<>> tokens{};

  bool has_patterns() const { return !ranks.empty() || !alphas.empty(); }
  bool may_scale() const { return alpha != static_cast<double>(rank) || rslora || has_patterns(); }
};

// One JSON object, which holds a config for each prefix of its fields. A null counts as absent.
// PEFT 0.22's other fields, with LoKr's and LoHa's, leave the effect of the saved tensors as it is:
// - which tensors exist: target_modules, exclude_modules, layers_to_transform, layers_pattern, modules_to_save, bias,
//   ensure_weight_tying, use_effective_conv2d, decompose_both, decompose_factor
// - training: lora_dropout, inference_mode, runtime_config, velora_config, monteclora_config, init_weights,
// rank_dropout,
//   rank_dropout_scale, module_dropout
// - details of a refused or harmless mode: loftq_config, eva_config, corda_config, astra_config, lora_ga_config,
//   qalora_group_size
// - the base model: fan_in_fan_out, megatron_config, megatron_core, task_type, auto_mapping, base_model_name_or_path,
//   revision
class AdapterConfigReader {
 public:
  // `source` starts each message.
  AdapterConfigReader(std::string source, PatternCompiler compile, PatternBudget& budget)
      : source_(std::move(source)), compile_(compile), budget_(budget) {}
  AdapterConfigReader(const AdapterConfigReader&) = delete;
  AdapterConfigReader& operator=(const AdapterConfigReader&) = delete;

  Status parse(std::string_view text) {
    SCANT_DETAIL_TRY(check_json_cost(source_, "the json text", text));
    // As null, an alpha that is NaN would pass for the default.
    return parse_json_object(source_, "the json text", without_python_floats(text, R"("NaN or infinity")"),
                             RepeatedKeys::last_wins, fields_, &order_);
  }

  // Each with its dot. The empty prefix is that of the fields with none.
  std::set<std::string> prefixes() const {
    std::set<std::string> found;
    for (const auto& [key, value] : json_members(fields_)) found.insert(key.substr(0, key.rfind('.') + 1));
    return found;
  }

  Result<AdapterConfig> read(std::string_view prefix) {
    prefix_ = prefix;
    SCANT_DETAIL_TRY(check_supported());
    AdapterConfig config;
    const std::optional<double> rank = field("r").is_null() ? 8 : rank_in(field("r"));
    if (!field("peft_type").is_null()) config.type = json_text(field("peft_type"));
    const char* alpha_key = config.type == "LORA" ? "lora_alpha" : "alpha";
    const std::optional<double> alpha = field(alpha_key).is_null() ? 8 : alpha_in(field(alpha_key));
    if (!rank) return wrong("r", "a rank: a whole number from 0 to 2^48");
    if (!alpha) return wrong(alpha_key, "a finite number");
    config.rank = static_cast<int64_t>(*rank);
    config.alpha = *alpha;
    const std::string_view version = json_text(field("peft_version"));
    config.doubles_out_proj = !is_peft_since(version, {0, 22, 0}, {0, 21, 1});
    config.orients_stacks = is_peft_since(version, {0, 19, 1}, {0, 19, 2});
    for (const Json& target : json_items(field("target_modules"))) {
      config.targets_out_proj = config.targets_out_proj || ends_with(json_text(target), attention_output);
    }
    std::optional<bool> rslora;
    SCANT_DETAIL_TRY(read_flag("use_rslora", rslora));
    config.rslora = rslora.value_or(false);
    SCANT_DETAIL_TRY(read_flag("use_dora", config.dora));
    SCANT_DETAIL_TRY(read_flag("lora_bias", config.bias));
    SCANT_DETAIL_TRY(read_rules("rank_pattern", rank_in, config.ranks));
    SCANT_DETAIL_TRY(read_rules("alpha_pattern", alpha_in, config.alphas));
    SCANT_DETAIL_TRY(read_parameters(config));
    SCANT_DETAIL_TRY(
        read_tokens(config.type == "TRAINABLE_TOKENS" ? "token_indices" : "trainable_token_indices", config));
    return config;
  }

 private:
  const Json& field(const char* key) const { return json_at(fields_, prefix_ + key); }

  Status wrong(const char* key, const char* need) const {
    return bad_file(source_, prefix_, key, " is ", json_shown(field(key)), ", but must be ", need);
  }

  Status unsupported(const char* key, const char* why) const {
    return fail(StatusCode::unsupported, source_, ": ", prefix_, key, " is ", json_shown(field(key)),
                ", which is unsupported: ", why);
  }

  static std::optional<double> rank_in(const Json& value) {
    const std::optional<int64_t> rank = config_size(value);
    if (!rank || *rank > max_elements) return std::nullopt;
    return static_cast<double>(*rank);
  }

  static bool is_unset(const Json& value) {
    return value.empty() || value == Json(false) || (value.is_string() && json_text(value).empty());
  }

  Status check_supported() const {
    if (!field("peft_type").is_null() &&
        !is_among(json_text(field("peft_type")), {"LORA", "LOKR", "LOHA", "TRAINABLE_TOKENS"})) {
      return unsupported(
          "peft_type",
          "only LORA, LOKR, LOHA and TRAINABLE_TOKENS are read; have PEFT merge the adapter into its base model");
    }
    const std::string init = lowered(json_text(field("init_lora_weights")));
    // The rest, such as pissa, olora, corda, astra, loftq and lora_ga, change the base's weights.
    if (!is_among(init, {"", "true", "false", "gaussian", "eva", "orthogonal", "mica", "nora"})) {
      return unsupported("init_lora_weights", "it may need an altered base model; have PEFT convert it to plain LoRA");
    }
    for (const char* key :
         {"alora_invocation_tokens", "layer_replication", "arrow_config", "use_qalora", "use_bdlora", "kasa_config"}) {
      if (!is_unset(field(key)))
        return unsupported(key,
                           "its effect is not that of plain LoRA; train without it, or have PEFT merge the adapter "
                           "into its base model");
    }
    return {};
  }

  Status read_flag(const char* key, std::optional<bool>& flag) const {
    const Json& value = field(key);
    if (value.is_null()) return {};
    flag = value == Json(true) || value == Json(1);
    return *flag || value == Json(false) || value == Json(0) ? Status() : wrong(key, "true or false");
  }

  Status read_rules(const char* key, std::optional<double> (*number_in)(const Json&), ModuleRules& rules) const {
    if (!field(key).is_object() && !field(key).empty()) return wrong(key, "an object from patterns to numbers");
    for (const auto* member : members_in_order(field(key), order_)) {
      const std::optional<double> number = number_in(member->second);
      if (!number) {
        return bad_file(source_, prefix_, key, " gives ", in_quotes(member->first), " the value ",
                        json_dump(member->second).substr(0, 100), ", but needs a number such as 8");
      }
      const Status added = rules.add(member->first, *number, compile_, budget_);
      if (!added.ok()) return fail(added.code(), source_, ": ", prefix_, key, ": ", added.message());
    }
    return {};
  }

  Status read_parameters(AdapterConfig& config) const {
    const char* key = "target_parameters";
    const char* need = "a list of names, with at most 64 different last parts";
    if (is_unset(field(key))) return {};
    if (!field(key).is_array()) return wrong(key, need);
    NameSet names;
    for (const Json& target : json_items(field(key))) {
      const std::string_view path = json_text(target);
      const std::string_view name = last_part(path);
      names.emplace(name);
      if (name.empty() || names.size() > 64) return wrong(key, need);
      config.parameters[std::string(path.substr(0, name.size() < path.size() ? path.rfind('.') : 0))].emplace(name);
    }
    if (config.parameters.count("") == 0) return {};
    const Json& modules = field("target_modules");
    for (const Json& target : json_items(modules)) config.modules.emplace(json_text(target));
    if (!modules.is_string()) return {};
    const Status added =
        config.module_pattern.add("^(?:" + std::string(json_text(modules)) + ")", 1, compile_, budget_);
    return added.ok() ? added : fail(added.code(), source_, ": ", prefix_, "target_modules: ", added.message());
  }

  Status read_tokens(const char* key, AdapterConfig& config) const {
    const auto add = [&](const std::string& table, const Json& list) {
      for (const Json& item : json_items(list)) {
        const std::optional<int64_t> id = config_size(item);
        if (!id) return false;
        config.tokens[table].push_back(*id);
      }
      return list.is_array();
    };
    bool sound = is_unset(field(key)) || field(key).is_object() || add("", field(key));
    for (const auto& [table, list] : json_members(field(key))) sound = sound && add(table, list);
    return sound ? Status() : wrong(key, "a list of ids from 0 up, or an object from names to such lists");
  }

  std::string source_;
  PatternCompiler compile_;
  PatternBudget& budget_;
  Json fields_;
  KeyOrder order_;
  std::string prefix_;
};

}  // namespace scant::detail
