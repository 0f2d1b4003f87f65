// A case's weights by name. The key `family` holds for all of them, and a leading axis makes one a stack.
#pragma once

#include <string>

#include "case.hpp"
#include "layouts.hpp"

namespace replay {

// The tensors in.NAME.*, without the bias.
inline Views weight_parts(Case& c, const std::string& name) {
  const auto part = [&](const char* role) { return c.input(name + "." + role); };
  if (c.text("family") == "gptq") return {part("qweight"), part("qzeros"), part("scales"), part("g_idx")};
  return {part("data"), part("scale"), part("global_scale")};
}

// From what weight_parts() gave, or from a copy of it.
inline scant::Operand weight_from(const Case& c, const Views& parts) {
  const std::string family = c.text("family");
  if (family == "dense") return parts[0];
  if (family == "scaled") return operand_of(layout_of(c), parts);
  if (family == "gptq") return layer_of(c, parts);
  throw UsageError("family is \"" + family + "\", but must be dense, scaled or gptq");
}

inline scant::Operand weight_of(Case& c, const std::string& name) { return weight_from(c, weight_parts(c, name)); }

}  // namespace replay
