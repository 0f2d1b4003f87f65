// Runs one conformance case through the public API. The only file here that compiles kernels.
#include <algorithm>
#include <cstdio>
#include <exception>

#include "case.hpp"
#include "options.hpp"
#include "scant/cpu.hpp"
#include "scant/exceptions.hpp"
#include "scant/thread_pool.hpp"

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (std::count(arguments.begin(), arguments.end(), "--help") != 0) {
    std::fputs(replay::usage, stdout);
    return 0;
  }
  const replay::Options options = replay::parse_options(arguments);
  scant::ThreadPool pool(options.threads);
  const scant::Context context = scant::cpu::context(pool.executor(), {}, {options.max_isa});
  replay::Case(options, context).replay();
  return 0;
} catch (const scant::Error& refusal) {
  std::fprintf(stderr, "%s\n", refusal.what());
  return 2;
} catch (const std::exception& error) {
  std::fprintf(stderr, "scant_replay: %s\n", error.what());
  return 1;
}
