// Runs one conformance case through the public API.
#include <algorithm>
#include <cstdio>
#include <exception>

#include "case.hpp"
#include "machine.hpp"
#include "options.hpp"
#include "scant/exceptions.hpp"

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (std::count(arguments.begin(), arguments.end(), "--help") != 0) {
    std::fputs(replay::usage, stdout);
    return 0;
  }
  const replay::Options options = replay::parse_options(arguments);
  const auto machine = options.backend == "cuda" ? replay::open_card(options) : replay::open_host(options);
  replay::Case(options, *machine).replay();
  return 0;
} catch (const scant::Error& refusal) {
  std::fprintf(stderr, "%s\n", refusal.what());
  return 2;
} catch (const std::exception& error) {
  std::fprintf(stderr, "scant_replay: %s\n", error.what());
  return 1;
}
