// The layouts and operands that a case's keys describe. A suffix such as "_b" picks one of several.
#pragma once

#include <string>

#include "case.hpp"
#include "scant/gptq.hpp"
#include "scant/quant.hpp"

namespace replay {

inline scant::Layout layout_of(const Case& c, const std::string& suffix = "") {
  return {c.choice<scant::DType>("format" + suffix), c.choice<scant::Scaling>("scaling" + suffix),
          c.choice<scant::Swizzle>("swizzle" + suffix, "none"),
          c.choice<scant::Nibbles>("nibbles" + suffix, "low_first"), c.number<int32_t>("group_size" + suffix, "0")};
}

// Data, scale and global scale.
inline Views parts_of(Case& c, const std::string& data, const std::string& suffix = "") {
  return {c.input(data), c.input("scale" + suffix), c.input("global_scale" + suffix)};
}

inline scant::Operand operand_of(scant::Layout layout, const Views& parts) {
  if (layout.scaling == scant::Scaling::none && !parts[1].present()) return parts[0];
  return scant::or_throw(scant::scaled(layout, parts[0], parts[1], parts[2]));
}

// From qweight, qzeros, scales and g_idx.
inline scant::Operand layer_of(const Case& c, const Views& parts) {
  const scant::GptqLayout layout{c.choice<scant::GptqFormat>("format"), c.number<int>("bits"),
                                 c.number<int64_t>("group_size")};
  return scant::or_throw(scant::gptq(layout, parts[0], parts[1], parts[2], parts[3]));
}

}  // namespace replay
