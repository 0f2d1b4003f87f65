// The rows that the flags select, and what was measured for them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/catalog.hpp"

namespace bench {

struct Timing {
  std::string side{};
  std::string kernel{};
  std::string peak{};
  std::string failure{};  // empty unless the side threw
  std::optional<double> error{};
  double bytes = 0;
  double flops = 0;
  std::vector<double> turns{};   // seconds per call, sorted
  std::vector<double> rounds{};  // the same in the order of the rounds; none for a peer that was dropped

  double median() const { return (turns[(turns.size() - 1) / 2] + turns[turns.size() / 2]) / 2; }
};

struct Row {
  const Work* work = nullptr;
  Shape shape{};
  Target target{};
  std::optional<Timing> ours{};
  std::vector<Timing> peers{};
  std::vector<Timing> limits{};
  double foreign_load = 0;  // cores that other processes used meanwhile

  bool is_wrong() const {
    return ours && (!ours->failure.empty() || !(ours->error.value_or(0) <= work->max_error));  // NaN is wrong too
  }
};

// Rows of one shape and the same rivals. They are in memory together, and their sides take turns.
struct Group {
  Shape shape{};
  std::vector<std::size_t> rows{};
  bool runs_ours = true;
  std::vector<const Side*> peers{};
  std::vector<const Side*> limits{};
};

struct Selection {
  std::vector<Row> rows{};
  std::vector<Group> groups{};
};

// Throws if a filter matches nothing.
Selection select_rows(const Catalog& catalog);

}  // namespace bench
