// The command line of scant_replay.
#pragma once

#include <cstdint>
#include <optional>
#include <sstream>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#include "scant/cpu/isa.hpp"
#include "scant/ops/matmul/options.hpp"

namespace replay {

// The command or the case is malformed, so the library was never asked. A refusal is a scant::Error.
struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Options {
  std::string given;
  std::string written;
  std::string backend = "cpu";  // as the library names it
  bool emulated = false;
  int sm = 90;
  std::optional<scant::cpu::Isa> max_isa;
  scant::Activations activations{};
  int threads = 1;
  std::optional<double> seconds;
  int64_t cold_bytes = 0;
};

extern const char* const usage;

Options parse_options(const std::vector<std::string>& arguments);

template <class Number>
Number parse_number(const std::string& what, const std::string& text) {
  Number value{};
  if (std::istringstream in(text); in >> value && in.eof()) return value;
  throw UsageError(what + " is \"" + text + "\", but must be a " + (std::is_integral_v<Number> ? "whole " : "") +
                   "number");
}

}  // namespace replay
