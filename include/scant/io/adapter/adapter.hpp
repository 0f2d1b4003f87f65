// A published LoRA adapter, from PEFT, diffusers, kohya, LyCORIS or ComfyUI.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "scant/io/adapter/fuse_entry.hpp"
#include "scant/io/adapter/reader.hpp"

namespace scant::io {

// Copies share the mapping. It never changes, so threads may share it.
class Adapter {
 public:
  // What dict() does about entries that none of its modules reaches.
  enum class Unreached : int { refuse = 0, skip = 1 };

  // Takes a safetensors file or an adapter's folder. Every key is checked. Only factors in FP8 or f64 are read, to be
  // converted. The template argument is private.
  template <class Patterns = detail::DefaultPatterns>
  static Result<Adapter> open(const std::string& path, const AdapterOptions& options = {}) {
    return open_with(path, options, Patterns::compile);
  }

  // Moving copies too, so that no adapter is ever without its file.
  Adapter(const Adapter&) = default;
  Adapter& operator=(const Adapter&) = default;

  // Of all entries; sorted.
  const std::vector<std::string>& stems() const { return state_->stems; }
  // The keys that have no effect: the spare copies that PEFT saves of modules_to_save, what serves only
  // training, and any that options.skip_unsupported passed over. Sorted.
  const std::vector<std::string>& skipped() const { return state_->skipped; }

  // The entry is empty if the adapter leaves the module as it is.
  Result<AdapterEntry> entry(const Module& module) const {
    detail::PatternBudget budget = state_->budget();
    return entry_of(module, budget);
  }

  // The stems of the entries that none of these modules reaches. A misspelt name shows only here.
  std::vector<std::string> unreached(const std::vector<Module>& modules) const {
    std::vector<bool> reached(stems().size());
    for (const Module& each : modules) {
      if (const std::optional<std::size_t> found = find(each)) reached[*found] = true;
    }
    std::vector<std::string> rest;
    for (std::size_t i = 0; i < reached.size(); ++i) {
      if (!reached[i]) rest.push_back(stems()[i]);
    }
    return rest;
  }

  // The leaves of those modules that have an entry, each at its module's name, whatever the file's dialect. A text
  // encoder's are under its component's name. An entry that is not plain is refused.
  Result<LoraDict> dict(const std::vector<Module>& modules, Unreached others = Unreached::refuse) const {
    using namespace detail;
    if (const std::vector<std::string> rest = unreached(modules); others != Unreached::skip && !rest.empty()) {
      return refuse("dict", "no module reaches the entries ", first_few(rest), " of ", state_->shards.path(),
                    "; Unreached::skip leaves them out");
    }
    PatternBudget budget = state_->budget();
    LoraDict all = LoraDict::map();
    for (const Module& each : modules) {
      const Result<AdapterEntry> found = entry_of(each, budget);
      if (!found.ok()) return found.status();
      const std::string head = each.component == Component::model ? "" : name(each.component);
      SCANT_DETAIL_TRY(add_leaf(all, joined_path(head, each.name), *found));
    }
    return all;
  }

  // Every entry at its stem, less PEFT's "base_model.model.". Only files of one dialect give the same paths.
  Result<LoraDict> dict() const {
    using namespace detail;
    LoraDict all = LoraDict::map();
    for (std::size_t i = 0; i < stems().size(); ++i) {
      const std::string& stem = stems()[i];
      if (state_->entries[i].pending != nullptr) {
        return refuse("dict", "the config's patterns need the module's name for entry ", in_quotes(stem),
                      "; pass the modules");
      }
      const std::string path = stem.substr(starts_with(stem, peft_prefix) ? peft_prefix.size() : 0);
      SCANT_DETAIL_TRY(add_leaf(all, path, {state_, stem, state_->entries[i].parts}));
    }
    return all;
  }

 private:
  explicit Adapter(std::shared_ptr<const detail::AdapterState> state) : state_(std::move(state)) {}

  static Result<Adapter> open_with(const std::string& path, const AdapterOptions& options,
                                   detail::PatternCompiler compile) {
    auto state = detail::AdapterReader(options, compile).open(path);
    if (!state.ok()) return state.status();
    return Adapter(*std::move(state));
  }

  std::optional<std::size_t> find_by_stem(const Module& module) const {
    for (const detail::StemForm& form : detail::stem_forms) {
      if (form.component != module.component) continue;
      if (const std::optional<std::size_t> found = find_stem(detail::stem_in(form, module.name))) return found;
    }
    if (module.component != Component::model || !detail::ends_with(module.name, ".out_proj")) return std::nullopt;
    const std::string attention = module.name.substr(0, module.name.rfind('.'));
    return find_stem(std::string(detail::peft_prefix).append(attention).append(detail::attention_output));
  }

  // A diff_m has the stem of its block, and is for that block's tensor "modulation".
  std::optional<std::size_t> find(const Module& module) const {
    const std::optional<std::size_t> found = find_by_stem(module);
    if (found || !detail::ends_with(module.name, ".modulation")) return found;
    const std::optional<std::size_t> block =
        find_by_stem({module.name.substr(0, module.name.rfind('.')), module.component});
    return block && state_->entries[*block].parts.modulation ? block : std::nullopt;
  }

  std::optional<std::size_t> find_stem(const std::string& stem) const {
    const auto found = std::lower_bound(stems().begin(), stems().end(), stem);
    if (found == stems().end() || *found != stem) return std::nullopt;
    return static_cast<std::size_t>(found - stems().begin());
  }

  Result<AdapterEntry> entry_of(const Module& module, detail::PatternBudget& budget) const {
    SCANT_DETAIL_TRY(detail::check_known("entry", module.component));
    const std::optional<std::size_t> found = find(module);
    if (!found) return with_tied_tokens(module, {});
    const std::string& stem = stems()[*found];
    AdapterParts parts = state_->entries[*found].parts;
    if (const detail::AdapterConfig* config = state_->entries[*found].pending) {
      const Result<float> scale = state_->scale(stem, detail::rank_of(parts), *config, module.name, budget);
      if (!scale.ok()) return scale.status();
      parts.scale = *scale;
    }
    return with_tied_tokens(module, {state_, stem, parts});
  }

  // PEFT gives a table's trained tokens to a head that is tied to it, but the file does not say whether one is.
  Result<AdapterEntry> with_tied_tokens(const Module& module, AdapterEntry entry) const {
    using namespace detail;
    const std::vector<std::size_t>& tables = state_->token_tables;
    const std::optional<std::string>& head = state_->tied_head;
    const bool is_head =
        head ? !head->empty() && module.name == *head : is_among(last_part(module.name), {"lm_head", "embed_out"});
    if (tables.empty() || !is_head || entry.parts().tokens.present()) return entry;
    if (!head) {
      return state_->problem(stems()[tables[0]], StatusCode::invalid_argument, "its trained tokens are also for ",
                             in_quotes(module.name), " if the model ties that to the table; set options.tied_head to ",
                             "that name if so, or else to \"\"");
    }
    const AdapterParts& own = entry.parts();
    const char* why = nullptr;
    if (needs_dense_sum(own) || own.experts != 0) why = "beside the head's DoRA, LoKr, LoHa or diff";
    if (tables.size() > 1 || !state_->entries[tables[0]].is_input_table)
      why = "where the table that it is tied to is unknown";
    if (why != nullptr) {
      return state_->problem(stems()[tables[0]], StatusCode::unsupported,
                             "trained tokens are unsupported in a tied head ", why,
                             "; have PEFT merge the adapter into its base model");
    }
    if (entry.empty()) entry = {state_, stems()[tables[0]], {}};
    entry.parts_.tokens = state_->entries[tables[0]].parts.tokens;
    entry.parts_.token_rows = state_->entries[tables[0]].parts.token_rows;
    return entry;
  }

  // A leaf within a leaf would be passed over, and so would the neighbours of a module that is named A or B.
  static Status add_leaf(LoraDict& all, const std::string& path, const AdapterEntry& entry) {
    using namespace detail;
    if (entry.empty()) return {};
    const Result<LoraDict> leaf = entry.leaf();
    if (!leaf.ok()) return leaf.status();
    const auto no_place = [&](const char* why) {
      return fail(StatusCode::unsupported, "dict: entry ", in_quotes(entry.stem()),
                  " is unsupported in a loradict: its path ", why, "; entry() gives it");
    };
    if (path.empty() || path.size() > 1024) return no_place("must have from 1 to 1024 bytes");
    const std::string dotted = "." + path + ".";
    if (dotted.find(".A.") != std::string::npos || dotted.find(".B.") != std::string::npos) {
      return no_place("has the key A or B");
    }
    for (std::size_t dot = path.find('.'); dot != std::string::npos; dot = path.find('.', dot + 1)) {
      if (all[std::string_view(path).substr(0, dot)].is_leaf()) return no_place("leads through another leaf");
    }
    if (all.contains(path)) return no_place("is taken");
    return all.set(path, *leaf);
  }

  std::shared_ptr<const detail::AdapterState> state_;
};

}  // namespace scant::io
