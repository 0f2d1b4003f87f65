// scant_bench: our kernels, the peers and the machine's limits, timed in turns. See --help.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <exception>
#include <iostream>

#include "harness/accuracy.hpp"
#include "harness/flags.hpp"
#include "harness/machine.hpp"
#include "harness/measure.hpp"
#include "harness/report.hpp"

namespace bench {
namespace {

void print_list(const Selection& selection) {
  for (const Group& group : selection.groups) {
    std::cout << describe(group.shape) << ":";
    for (const std::size_t row : group.rows) std::cout << ' ' << selection.rows[row].work->ours.name;
    std::cout << " against";
    for (const Side* side : group.peers) std::cout << ' ' << side->name;
    for (const Side* side : group.limits) std::cout << ' ' << side->name;
    std::cout << '\n';
  }
}

// A missed target is a finding, not a failure; a wrong result is one.
int run() {
  set_up_process();
  const Catalog catalog = Registration::collect();
  Selection selection = select_rows(catalog);
  if (flags().list) {
    print_list(selection);
    return 0;
  }
  if (flags().accuracy && !flags().layers.empty()) {
    print_model_accuracy(catalog);
    return 0;
  }
  if (flags().accuracy) return print_accuracy(catalog, selection) ? 0 : 1;
  std::vector<Row>& rows = selection.rows;
  std::size_t done = 0;
  for (const Group& group : selection.groups) {
    measure(group, rows);
    bound_kept_memory();
    for (const std::size_t row : group.rows) {
      std::cerr << '[' << ++done << '/' << rows.size() << "] " << summary(rows[row]) << '\n';
    }
  }
  print_report(catalog, rows);
  return std::any_of(rows.begin(), rows.end(), [](const Row& row) { return row.is_wrong(); }) ? 1 : 0;
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  try {
    bench::read_flags({argv + 1, argv + argc});
    if (bench::flags().help) {
      std::cout << bench::usage();
      return 0;
    }
    // Google Benchmark times single turns, so its own flags for filters and repetitions do not apply.
    int only_the_name = 1;
    benchmark::Initialize(&only_the_name, argv);
    return bench::run();
  } catch (const std::exception& e) {
    std::cerr << "scant_bench: " << e.what() << '\n';
    return 2;
  }
}
