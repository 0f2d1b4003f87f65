// The config of a GPTQ or AWQ checkpoint, and the layout that it gives each layer.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "scant/format/gptq_layout.hpp"
#include "scant/io/checkpoint/config_sources.hpp"
#include "scant/io/name_rules.hpp"
#include "scant/io/safetensors/shards.hpp"

namespace scant::detail {

// What the config says of some layers.
struct GptqRule {
  GptqLayout layout{};
  bool excluded = false;
  std::string origin{};    // for messages: the file, and the override if there is one
  bool symmetric = false;  // the config states `sym`
  bool act_order = false;  // the config states `desc_act`
  std::string foreign{};   // why a qweight cannot be read; empty if it can
};

struct GptqConfig {
  bool awq = false;
  GptqRule base{};
  NameRules<GptqRule> exclusions{};
  NameRules<GptqRule> overrides{};
  bool by_auto_gptq = false;
  bool has_fallback = false;  // GPTQModel gave layers that saw few samples their own zero points, whatever `sym` says

  Result<GptqRule> rule_of(const std::string& prefix) const {
    PatternBudget budget;
    for (const NameRules<GptqRule>* rules : {&exclusions, &overrides}) {
      const Result<const GptqRule*> found = rules->find(prefix, budget);
      if (!found.ok()) return fail(found.code(), base.origin, ": ", found.message());
      if (*found == nullptr) continue;
      GptqRule rule = **found;
      rule.layout.format = base.layout.format;
      return rule;
    }
    return base;
  }
};

// Reads the keys that say what a layer's bytes mean. The others that the tools write say how the codes were found
// (damp_percent, static_groups, meta, iters), which layers have them (lm_head, modules_to_not_convert), which kernel
// runs them (backend, exllama_config) or how it rounds activations (activation, act_bits).
class GptqConfigReader {
 public:
  GptqConfigReader(const ConfigSources& sources, PatternCompiler compile) : sources_(sources), compile_(compile) {}

  Result<GptqConfig> read_from(const Shards& shards) {
    // Marlin's tensors have other names, and its layers must not pass for absent.
    const auto expects = [](const ConfigSource& each) {
      return method_of(each.config).is_one_of({"gptq", "marlin"}) || ends_with(each.origin, "quantize_config.json");
    };
    const auto packed = [](const std::string& each) { return last_part(each) == "qweight"; };
    const std::vector<ConfigSource>& all = sources_.all();
    if (std::none_of(all.begin(), all.end(), expects) &&
        std::none_of(shards.names().begin(), shards.names().end(), packed)) {
      return std::move(config_);
    }
    if (all.empty()) {
      config_.base.foreign =
          "has no config to state its format, which the bytes cannot tell; put the model's "
          "quantize_config.json or config.json beside the file";
    }
    SCANT_DETAIL_TRY(each_source(&GptqConfigReader::read_method));
    if (!config_.base.foreign.empty()) return std::move(config_);
    if (facts_.count("method") == 0) SCANT_DETAIL_TRY(each_source(&GptqConfigReader::infer_method));
    if (config_.awq) config_.base.layout.format = GptqFormat::gptq_v2;
    SCANT_DETAIL_TRY(each_source(&GptqConfigReader::read_base));
    SCANT_DETAIL_TRY(each_source(&GptqConfigReader::read_overrides));
    // One layer of 5, 6 or 7 bits makes the whole checkpoint planar, whatever its label. AutoRound also writes these
    // widths under GPTQ's label, but as one stream of bits.
    if ((planar_ || is_planar_only(config_.base.layout.bits)) && !auto_round_) {
      config_.base.layout.format = GptqFormat::gptq_p;
    }
    return std::move(config_);
  }

 private:
  // What one source has stated, which no other may contradict.
  struct Fact {
    Json value;
    std::string statement;
  };

  Status each_source(Status (GptqConfigReader::*read)(const Json&)) {
    for (const ConfigSource& source : sources_.all()) {
      path_ = source.origin;
      SCANT_DETAIL_TRY((this->*read)(source.config));
    }
    return {};
  }

  Status state(const char* topic, const Json& value, const Setting& given) {
    const auto [fact, fresh] = facts_.try_emplace(topic, Fact{value, Text().add(path_, ", whose ", given).c_str()});
    if (fresh || fact->second.value == value) return {};
    return bad_file(path_, given, ", which contradicts ", fact->second.statement,
                    "; correct or remove the one that does not belong to these weights");
  }

  Status state_method(bool awq, const Setting& given) {
    config_.awq = awq;
    return state("method", awq, given);
  }

  Status state_format(GptqFormat format, const Setting& given) {
    config_.base.layout.format = format;
    return state("format", name(format), given);
  }

  Status read_method(const Json& object) {
    const Setting method = setting(object, {"method", "quant_method", "quant_algo"});
    const bool auto_round = method.is_one_of({"auto-round", "auto_round", "intel/auto-round"});
    auto_round_ = auto_round_ || auto_round || setting(object, {"provider"}).word() == "auto-round";
    if (auto_round) return read_packing(setting(object, {"packing_format", "backend"}));
    if (method.is_one_of({"marlin", "bitblas"})) return lacks(method, "gptq and awq");
    // vLLM's names with "marlin" choose a kernel, which repacks the usual tensors as it loads them.
    if (method.is_one_of({"gptq", "auto_gptq", "gptq_marlin"})) return state_method(false, method);
    if (method.is_one_of({"awq", "auto_awq", "awq_marlin"})) return state_method(true, method);
    if (method.present()) {
      config_.base.foreign = Text().add("is under ", path_, ", whose ", method, ", which scant does not read").c_str();
      return {};
    }
    return read_packing(setting(object, {"packing_format"}));
  }

  // AutoRound's early releases have the packing under `backend`.
  Status read_packing(const Setting& packing) {
    if (!packing.present() || packing.word() == "auto") return {};
    if (packing.is_one_of({"auto_round:auto_awq", "auto_round:awq"})) return state_method(true, packing);
    const bool v1 = packing.is_one_of({"auto_round:auto_gptq", "auto_round:gptq"});
    if (!v1 && !packing.is_one_of({"auto_round", "auto_round:gptqmodel"})) {
      return lacks(packing, "only AutoRound's GPTQ and AWQ formats");
    }
    SCANT_DETAIL_TRY(state_method(false, packing));
    return state_format(v1 ? GptqFormat::gptq : GptqFormat::gptq_v2, packing);
  }

  // AutoAWQ's own file names no method.
  Status infer_method(const Json& object) {
    const Setting version = setting(object, {"format", "checkpoint_format", "version"});
    if (version.is_one_of({"gemm", "gemv", "gemv_fast"}) || setting(object, {"zero_point"}).present())
      config_.awq = true;
    return {};
  }

  Status read_base(const Json& object) {
    std::string& origin = config_.base.origin;
    if (origin.size() < 300) origin += (origin.empty() ? "" : " with ") + path_;
    config_.by_auto_gptq = config_.by_auto_gptq || is_set(json_at(object, "auto_gptq_version"));
    const Setting fallback = setting(json_at(json_at(object, "meta"), "fallback"), {"strategy"});
    config_.has_fallback = config_.has_fallback || (fallback.present() && fallback.word() != "rtn");
    SCANT_DETAIL_TRY(read_format(object));
    return read_rule(object, config_.base);
  }

  Status read_format(const Json& object) {
    const Setting marlin = setting(object, {"is_marlin_format"});
    if (is_set(marlin.value)) return lacks(marlin, "the formats ", list_names<GptqFormat>());
    if (config_.awq) {
      const Setting backend = setting(object, {"backend"});
      if (backend.word() == "llm-awq") return lacks(backend, "only AWQ's gemm format");
      const Setting version = setting(object, {"format", "checkpoint_format", "version"});
      return version.present() && version.word() != "gemm" ? lacks(version, "only AWQ's gemm format") : Status();
    }
    const Setting format = setting(object, {"format", "checkpoint_format"});
    if (!format.present()) return {};
    const Result<GptqFormat> known = parse<GptqFormat>(format.word());
    return known.ok() ? state_format(*known, format) : lacks(format, "the formats ", list_names<GptqFormat>());
  }

  // Replaces what `object` states: the whole config, or one of its overrides.
  Status read_rule(const Json& object, GptqRule& rule) {
    const bool base = &rule == &config_.base;
    const std::string& origin = base ? path_ : rule.origin;
    const Setting words = setting(object, {"pack_dtype"});
    if (words.present() && !words.is_one_of({"int32", "torch.int32"})) return lacks(words, "only words of int32");
    if (const Setting type = setting(object, {"data_type"}); type.present()) {
      rule.foreign = Text().add("is under ", origin, ", whose ", type, ", but scant reads only int").c_str();
      if (mentions(type.word(), {"int"}) && !starts_with(type.word(), "mx")) rule.foreign.clear();
    }
    if (const Setting bits = setting(object, {"bits", "w_bit", "wbits"}); bits.present()) {
      const int64_t width = config_integer(bits.value).value_or(0);
      if (config_.awq && width != 4) return lacks(bits, "only AWQ with 4 bits");
      if (width < min_code_bits || width > max_code_bits) return bad_file(origin, bits, ", but must be 2 to 8");
      rule.layout.bits = static_cast<int>(width);
      if (base) SCANT_DETAIL_TRY(state("bits", width, bits));
    }
    if (const Setting group = setting(object, {"group_size", "q_group_size"}); group.present()) {
      const int64_t size = config_integer(group.value).value_or(0);
      if (size <= 0 && size != -1) return bad_file(origin, group, ", but must be above 0, or -1 for one group");
      rule.layout.group_size = size;
      if (base) SCANT_DETAIL_TRY(state("group_size", size, group));
    }
    if (const Setting order = setting(object, {"desc_act"}); order.present()) {
      rule.act_order = is_set(order.value) || (base && rule.act_order);
    }
    // `sym` serves to detect a wrong GPTQ format. AWQ has only one, and its tools set `sym` on asymmetric layers too.
    const Setting sym = setting(object, {"sym"});
    if (!sym.present() || config_.awq) return {};
    rule.symmetric = is_set(sym.value);
    return base ? state("sym", rule.symmetric, sym) : Status();
  }

  Status read_overrides(const Json& object) {
    const Setting dynamic = setting(object, {"dynamic"});
    if (dynamic.present() && !dynamic.value.is_object()) return bad_file(path_, dynamic, ", but must be an object");
    const Setting extra = setting(object, {"extra_config"});
    for (const Setting* list : {&dynamic, &extra}) {
      if (json_members(list->value).empty()) continue;
      if (facts_.count(list->key) == 0) {
        SCANT_DETAIL_TRY(list == &dynamic ? read_dynamic(list->value) : read_extra_config(list->value));
      }
      SCANT_DETAIL_TRY(state(list->key, list->value, *list));
    }
    return {};
  }

  Status read_dynamic(const Json& dynamic) {
    for (const auto* entry : members_in_order(dynamic, sources_.order())) {
      if (starts_with(entry->first, "-:")) {
        SCANT_DETAIL_TRY(add_override(entry->first.substr(2), {{}, true, origin_of("dynamic", entry->first)}));
        continue;
      }
      const Result<GptqRule> rule = read_override("dynamic", entry->first, entry->second);
      if (!rule.ok()) return rule.status();
      planar_ = planar_ || is_planar_only(rule->layout.bits);
      SCANT_DETAIL_TRY(add_override(entry->first.substr(starts_with(entry->first, "+:") ? 2 : 0), *rule));
    }
    return {};
  }

  // AutoRound's keys are names, or patterns that may match anywhere. Its layers of 16 bits have a plain weight.
  Status read_extra_config(const Json& extra) {
    for (const auto* entry : members_in_order(extra, sources_.order())) {
      const std::string& key = entry->first;
      if (config_integer(json_at(entry->second, "bits")).value_or(0) >= 16) continue;
      const Result<GptqRule> rule = read_override("extra_config", key, entry->second);
      if (!rule.ok()) return rule.status();
      const bool is_name =
          std::none_of(key.begin(), key.end(), [](char c) { return c != '.' && is_pattern_syntax(c); });
      SCANT_DETAIL_TRY(add_override(is_name ? exact_pattern(key) : ".*?(?:" + key + ")", *rule));
    }
    return {};
  }

  Result<GptqRule> read_override(const char* list, const std::string& key, const Json& value) {
    GptqRule rule = config_.base;
    rule.origin = origin_of(list, key);
    if (!value.is_object()) return bad_file(rule.origin, "is ", json_shown(value), ", but must be an object");
    SCANT_DETAIL_TRY(read_rule(value, rule));
    return rule;
  }

  Status add_override(const std::string& pattern, const GptqRule& rule) {
    const Status added = (rule.excluded ? config_.exclusions : config_.overrides).add(pattern, rule, compile_, budget_);
    return added.ok() ? added : fail(added.code(), rule.origin, ": ", added.message());
  }

  std::string origin_of(const char* list, const std::string& key) const {
    return path_ + " under " + list + " " + in_quotes(key);
  }

  template <class... Parts>
  Status lacks(const Setting& given, const Parts&... known) const {
    return fail(StatusCode::unsupported, path_, ": ", given, ", but scant reads ", known...);
  }

  const ConfigSources& sources_;
  PatternCompiler compile_;
  PatternBudget budget_;
  std::string path_;  // of the source that is being read
  std::map<std::string, Fact> facts_;
  bool auto_round_ = false;
  bool planar_ = false;
  GptqConfig config_;
};

}  // namespace scant::detail
