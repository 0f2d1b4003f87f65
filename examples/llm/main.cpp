// An engine for language models, on scant's public headers. docs/llm.md is its manual.
#include <cstdio>
#include <exception>

#include "commands.hpp"

int main(int argc, char** argv) try {
  llm::run_command(llm::parse_options({argv + 1, argv + argc}));
  return 0;
} catch (const llm::UsageError& error) {
  std::fprintf(stderr, "scant_llm: %s\nSee scant_llm --help.\n", error.what());
  return 2;
} catch (const std::exception& error) {
  std::fprintf(stderr, "scant_llm: %s\n", error.what());
  return 1;
}
