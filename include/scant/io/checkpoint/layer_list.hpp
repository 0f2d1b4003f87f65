// The prefixes of a checkpoint's layers.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "scant/io/checkpoint/markers.hpp"
#include "scant/io/checkpoint/stacks.hpp"

namespace scant::detail {

// The prefix of the layer whose codes or dense weight have this name, if there is one.
inline std::optional<std::string> layer_with_codes(const Shards& shards, const Architecture& model,
                                                   const std::string& name) {
  const std::string dotted = "." + name;
  const auto* spelling = std::find_if(std::begin(spellings), std::end(spellings),
                                      [&](const Spelling& each) { return ends_with(dotted, each.codes); });
  const std::string_view suffix = spelling->codes;
  std::string prefix = name.substr(0, name.size() - std::min(name.size(), suffix.size()));
  if (suffix == "_qdata" && starts_with(last_part(prefix), "_")) prefix.erase(parent_stem(prefix).size(), 1);
  if (!is_spelled(shards, prefix, *spelling)) return std::nullopt;
  if (is_among(spelling->name, {"blocks", "compressed"})) return prefix;
  const Result<View> codes = shards.tensor(name);
  // A tensor of an unknown type has no shape to show.
  if (!codes.ok() && spelling->parameter && expert_role(last_part(prefix)) == ExpertRole::unknown) return std::nullopt;
  const bool listed = !codes.ok() || codes->rank() == 2 || is_stack(shards, model, prefix, *codes);
  return listed ? std::optional(std::move(prefix)) : std::nullopt;
}

// Layers that the reader will refuse are listed too: a caller who walks the list must not miss them.
inline std::vector<std::string> list_layers(const Shards& shards, const Markers& markers) {
  std::vector<std::string> prefixes;
  for (const std::string& name : shards.names()) {
    std::optional<std::string> prefix = layer_with_codes(shards, markers.architecture(), name);
    if (prefix && !markers.transforms().is_transform(shards, *prefix)) prefixes.push_back(std::move(*prefix));
  }
  std::sort(prefixes.begin(), prefixes.end());
  prefixes.erase(std::unique(prefixes.begin(), prefixes.end()), prefixes.end());
  return prefixes;
}

}  // namespace scant::detail
