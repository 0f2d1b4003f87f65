// The report: Markdown tables, printed row by row so that a run which is cut short keeps what it has.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>
#include <utility>

#include "card.hpp"
#include "timing.hpp"

namespace gpu_bench {

enum class Unit : uint8_t { bytes, operations };

// The ratio is our rate over the peer's.
struct Outcome {
  Unit unit;
  double ours_work;
  double peer_work;
  Medians medians;
  std::string kernel{};
  double target = 0;  // in place of the row's, where that depends on what was measured
};

class Table {
 public:
  // Only rows whose name holds `filter` run.
  Table(const Card& card, std::string filter) : card_(card), filter_(std::move(filter)) {}

  // Rows that would start later are left out.
  void stop_after(std::chrono::seconds limit) { deadline_ = std::chrono::steady_clock::now() + limit; }

  // Printed with the first row that follows.
  void section(const std::string& title, const std::string& peer);

  // A target of 0 is none. Whatever `run` throws is shown in its row.
  void row(const std::string& name, const std::string& shape, double target, const std::function<Outcome()>& run);

  // Prints the totals. False if a row failed or none ran; a missed target is a result, not a failure.
  bool finish() const;

 private:
  std::string cells(const Outcome& outcome, double target);

  const Card& card_;
  std::string filter_;
  std::string heading_;
  std::chrono::steady_clock::time_point deadline_ = std::chrono::steady_clock::time_point::max();
  int rows_ = 0;
  int late_ = 0;
  int failed_ = 0;
  int met_ = 0;
  int missed_ = 0;
};

}  // namespace gpu_bench
