// The names of enumerators, as configs and messages spell them.
#pragma once

#include <cstddef>
#include <iterator>
#include <string_view>

#include "scant/core/status.hpp"

namespace scant {
namespace detail {

// Specialize with `what`, a word for the enum, and `names`, indexed by value.
template <class Enum>
struct Names {};

template <class Enum>
constexpr bool is_known(Enum value) {
  return static_cast<std::size_t>(value) < std::size(Names<Enum>::names);
}

template <class Enum>
SCANT_DETAIL_COLD Text list_names() {
  Text all;
  for (const char* each : Names<Enum>::names) all.add(all.empty() ? "" : ", ", each);
  return all;
}

// Refuses a value that was cast from an integer and names no enumerator.
template <class Enum>
Status check_known(const char* op, Enum value) {
  if (is_known(value)) return {};
  return refuse(op, Names<Enum>::what, " is ", static_cast<int>(value), ", but must be one of ", list_names<Enum>());
}

}  // namespace detail

template <class Enum, class = decltype(detail::Names<Enum>::what)>
constexpr const char* name(Enum value) {
  return detail::is_known(value) ? detail::Names<Enum>::names[static_cast<std::size_t>(value)] : "unknown";
}

// The inverse of name(): parse<DType>("bf16"), parse<Scaling>("1x128").
template <class Enum>
Result<Enum> parse(std::string_view text) {
  using Names = detail::Names<Enum>;
  for (std::size_t i = 0; i < std::size(Names::names); ++i) {
    if (text == Names::names[i]) return static_cast<Enum>(i);
  }
  return detail::refuse("parse", Names::what, " is \"", text, "\", but must be one of ", detail::list_names<Enum>());
}

template <class Enum>
struct detail::Printer<Enum, std::void_t<decltype(detail::Names<Enum>::what)>> {
  static void append(Text& text, Enum value) { text.add(name(value)); }
};

}  // namespace scant
