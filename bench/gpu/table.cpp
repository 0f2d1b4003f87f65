#include "table.hpp"

#include <algorithm>
#include <cstdio>
#include <exception>

namespace gpu_bench {
namespace {

std::string fixed(double value, int decimals) {
  char text[64];
  std::snprintf(text, sizeof text, "%.*f", decimals, value);
  return text;
}

std::string rate(Unit unit, double work_per_us) {
  return unit == Unit::bytes ? fixed(work_per_us / 1e3, 0) + " GB/s" : fixed(work_per_us / 1e6, 1) + " TFLOP/s";
}

std::string as_cell(std::string text) {
  std::replace_if(
      text.begin(), text.end(), [](char c) { return c == '|' || c == '\n'; }, ' ');
  return text;
}

}  // namespace

void Table::section(const std::string& title, const std::string& peer) {
  heading_ = "\n### " + title + "\n\n| Work | Shape | scant, us | Rate | " + peer +
             " | Ratio | Target | Met | Notes |\n|---|---|---|---|---|---|---|---|---|\n";
}

std::string Table::cells(const Outcome& outcome, double target) {
  if (card_.emulated()) return "not timed | | | | | | " + as_cell(outcome.kernel);
  const double ours = outcome.ours_work / outcome.medians.ours_us;
  const double peer = outcome.peer_work / outcome.medians.peer_us;
  if (outcome.target != 0) target = outcome.target;
  std::string verdict = " | ";
  if (target != 0) {
    const bool met = ours / peer >= target;
    ++(met ? met_ : missed_);
    verdict = fixed(target, 2) + (met ? " | yes" : " | **no**");
  }
  return fixed(outcome.medians.ours_us, 1) + " | " + rate(outcome.unit, ours) + " | " + rate(outcome.unit, peer) +
         " | " + fixed(ours / peer, 3) + " | " + verdict + " | " + as_cell(outcome.kernel);
}

void Table::row(const std::string& name, const std::string& shape, double target, const std::function<Outcome()>& run) {
  if (name.find(filter_) == std::string::npos) return;
  if (std::chrono::steady_clock::now() > deadline_) {
    ++late_;
    return;
  }
  ++rows_;
  std::string rest;
  try {
    rest = cells(run(), target);
  } catch (const std::exception& error) {
    ++failed_;
    rest = "**failed** | | | | | | " + as_cell(error.what());
    // So that the next row is not blamed for this one's error.
    static_cast<void>(scant::cuda::wait(card_.context()));
    if (!card_.emulated()) cudaGetLastError();
  }
  std::printf("%s| %s | %s | %s |\n", std::exchange(heading_, "").c_str(), name.c_str(), shape.c_str(), rest.c_str());
  std::fflush(stdout);
}

bool Table::finish() const {
  std::printf("\n%d rows, of which %d failed. Targets: %d met, %d missed.\n", rows_, failed_, met_, missed_);
  if (late_ != 0) std::printf("There was no time for %d more.\n", late_);
  return rows_ != 0 && failed_ == 0;
}

}  // namespace gpu_bench
