// The command line.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "harness/catalog.hpp"

namespace bench {

struct Flags {
  std::string set{};
  std::vector<std::string> works{"*"};
  std::vector<std::string> sides{"*"};
  std::vector<int64_t> ms{};
  std::vector<Shape> shapes{};  // only n and k count
  std::string isa{};
  std::string layers{};
  int threads = 2;
  int rounds = 9;
  int turn_ms = 40;
  int64_t cold_mb = 512;
  bool accuracy = false;
  bool details = false;
  bool csv = false;
  bool list = false;
  bool help = false;
};

const char* usage();

// Throws on a flag or a value that it does not know.
void read_flags(const std::vector<std::string>& args);
const Flags& flags();

// Whether any of the shell patterns matches.
bool matches(const std::vector<std::string>& patterns, const std::string& name);

}  // namespace bench
