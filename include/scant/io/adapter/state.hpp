// The options for opening an adapter, and what an open one holds.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "scant/core/tensor.hpp"
#include "scant/io/adapter/config.hpp"
#include "scant/io/adapter/parts.hpp"
#include "scant/io/safetensors/shards.hpp"

namespace scant {
namespace io {

struct AdapterOptions {
  // The text of an adapter_config.json, in place of all that the file and its folder say of the scale.
  std::optional<std::string> config{};
  // Load a file that also has keys which scant cannot apply, such as OFT's or lora_mid, and list them in skipped().
  // The adapter's effect is then not the one that was trained.
  bool skip_unsupported = false;
  // Every pair's alpha, in place of any that the file or a config has.
  std::optional<double> alpha{};
  // The module that shares its weight with the table of tokens, and so gets that table's trained tokens; "" if none
  // does.
  std::optional<std::string> tied_head{};
  // The names of a module's parameters in the order of their declaration, for target_parameters that scant does not
  // know.
  std::vector<std::string> parameters{};
};

}  // namespace io

namespace detail {

struct StoredEntry {
  io::AdapterParts parts{};
  // Set if the scale depends on the module's name, and the stem does not give that name for certain.
  const AdapterConfig* pending = nullptr;
  bool is_input_table = false;  // it has trained tokens, and is known to be the model's table of tokens
};

struct AdapterState {
  using Configs = std::map<std::string, AdapterConfig>;  // by the prefix of their fields

  Shards shards{};
  Configs configs{};
  std::vector<std::string> stems{};    // sorted
  std::vector<StoredEntry> entries{};  // for each stem
  std::vector<std::string> skipped{};
  // The entries whose trained tokens may be those of a tied head: the input tables, or else all but tables of
  // positions.
  std::vector<std::size_t> token_tables{};
  std::optional<std::string> tied_head{};
  // What parts point to outside the file.
  std::deque<Tensor> converted{};
  std::deque<io::AdapterProduct> products{};

  // Grows with the file, so that opening takes time in proportion to its size, whatever its patterns are.
  PatternBudget budget() const { return {PatternBudget().steps + 2500 * static_cast<int64_t>(shards.names().size())}; }

  template <class... Parts>
  Status problem(std::string_view stem, StatusCode code, const Parts&... parts) const {
    return fail(code, shards.path(), ": entry ", in_quotes(stem), ": ", parts...);
  }

  // The config's r for the module of this name.
  Result<int64_t> rank(std::string_view stem, const AdapterConfig& config, const std::string& name,
                       PatternBudget& budget) const {
    const Result<double> found = config.ranks.find(name, static_cast<double>(config.rank), budget);
    if (!found.ok()) return problem(stem, found.code(), "rank_pattern: ", found.message());
    return static_cast<int64_t>(*found);
  }

  // The scale in the module of this name, for factors of the rank `stored` if they have one.
  Result<float> scale(std::string_view stem, std::optional<int64_t> stored, const AdapterConfig& config,
                      std::string name, PatternBudget& budget) const {
    // PEFT adapts the output of a torch.nn.MultiheadAttention with the rank and alpha of the attention itself.
    const bool of_attention = ends_with(name, attention_output) && !config.targets_out_proj;
    if (of_attention) name.resize(name.size() - attention_output.size());
    const Result<int64_t> expected = rank(stem, config, name, budget);
    if (!expected.ok()) return expected.status();
    const Result<double> alpha = config.alphas.find(name, config.alpha, budget);
    if (!alpha.ok()) return problem(stem, alpha.code(), "alpha_pattern: ", alpha.message());
    if (stored && *expected != *stored) {
      return problem(stem, StatusCode::invalid_file, "its rank is ", *stored, ", but the config gives it r ",
                     *expected);
    }
    const auto r = static_cast<double>(*expected);
    const double times = of_attention && config.doubles_out_proj ? 2 : 1;
    const double factor = *expected == 0 ? 1 : times * *alpha / (config.rslora ? std::sqrt(r) : r);
    if (fits_f32(factor)) return static_cast<float>(factor);
    return problem(stem, StatusCode::invalid_file, "the config gives it the scale ", factor, ", which must fit f32");
  }
};

}  // namespace detail
}  // namespace scant
