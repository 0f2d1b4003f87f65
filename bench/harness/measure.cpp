#include "harness/measure.hpp"

#include <benchmark/benchmark.h>

#include <algorithm>
#include <chrono>
#include <exception>
#include <filesystem>
#include <fstream>
#include <thread>

#include "harness/flags.hpp"
#include "harness/machine.hpp"

namespace bench {
namespace {

using Clock = std::chrono::steady_clock;

constexpr double warm_up_seconds = 0.01;
// Beside a call this long, waking the threads and filling the caches is nothing.
constexpr double long_call_seconds = 0.015;
// Each peer is timed briefly when it is set up. Only the fastest few take turns, and none that is far behind.
constexpr std::size_t max_finalists = 4;
constexpr double hopeless_factor = 2;
// A first call that is longer than this is a fair sample, whatever it had to initialize.
constexpr double very_long_call_seconds = 1;

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

// Counts the calling thread too. Without /proc it finds none.
int running_threads() {
  int count = 0;
  std::error_code ignored;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task", ignored)) {
    std::string stat;
    std::getline(std::ifstream(task.path() / "stat"), stat);
    if (stat.find(") R ") != std::string::npos) ++count;
  }
  return count;
}

// The last side's idle workers spin for a while, on the cores that the next side needs.
void let_workers_sleep() {
  const Clock::time_point start = Clock::now();
  while (running_threads() > 1 && seconds_since(start) < 0.5) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

struct Contender {
  Trial trial{};
  Timing timing{};
  int64_t calls = 0;
  double call_seconds = 0;  // when it was set up
  bool active = false;

  void call() { trial.run(calls++); }

  // Returns the median time of a call.
  double warm_up() {
    Timing sample;
    for (const Clock::time_point start = Clock::now();
         sample.turns.empty() || seconds_since(start) < warm_up_seconds;) {
      const Clock::time_point before = Clock::now();
      call();
      sample.turns.push_back(seconds_since(before));
    }
    std::sort(sample.turns.begin(), sample.turns.end());
    return sample.median();
  }
};

using Contenders = std::vector<Contender>;

void enter(Contenders& contenders, const Side& side, const Shape& shape) {
  Contender c;
  c.timing.side = side.name;
  try {
    std::optional<Trial> trial = side.prepare(shape);
    if (!trial) return;
    c.trial = std::move(*trial);
    c.timing.kernel = c.trial.kernel;
    c.timing.peak = c.trial.peak;
    c.timing.bytes = c.trial.bytes / c.trial.size;
    c.timing.flops = c.trial.flops / c.trial.size;
    let_workers_sleep();
    c.call_seconds = c.warm_up();
    if (c.call_seconds < very_long_call_seconds) c.call_seconds = std::min(c.call_seconds, c.warm_up());
    if (c.trial.error) c.timing.error = c.trial.error();
    c.active = true;
  } catch (const std::exception& e) {
    const std::string what = e.what();
    c.timing.failure = what.substr(0, what.find('\n'));
  }
  contenders.push_back(std::move(c));
}

void run_turn(benchmark::State& state, Contender* contender) {
  let_workers_sleep();
  if (contender->call_seconds < long_call_seconds) contender->warm_up();
  while (state.KeepRunning()) contender->call();
}

class Recorder : public benchmark::BenchmarkReporter {
 public:
  explicit Recorder(Contender& contender) : contender_(contender) {}

  bool ReportContext(const Context& /*context*/) override { return true; }

  void ReportRuns(const std::vector<Run>& runs) override {
    for (const Run& run : runs) {
      if (run.run_type != Run::RT_Iteration) continue;
      const double seconds = run.real_accumulated_time / static_cast<double>(run.iterations);
      contender_.timing.rounds.push_back(seconds / contender_.trial.size);
    }
  }

 private:
  Contender& contender_;
};

void take_turns(Contenders& contenders) {
  for (Contender& contender : contenders) {
    if (!contender.active) continue;
    const auto calls = std::max<int64_t>(1, static_cast<int64_t>(flags().turn_ms * 1e-3 / contender.call_seconds));
    benchmark::RegisterBenchmark(contender.timing.side.c_str(), run_turn, &contender)->Iterations(calls)->UseRealTime();
    Recorder recorder(contender);
    benchmark::RunSpecifiedBenchmarks(&recorder);
    benchmark::ClearRegisteredBenchmarks();
  }
}

// A dropped peer gives back its memory, which the next one reuses.
void drop_slow_peers(Contenders& peers) {
  std::vector<Contender*> ranked;
  for (Contender& peer : peers) {
    if (peer.active) ranked.push_back(&peer);
  }
  std::sort(ranked.begin(), ranked.end(), [](auto* a, auto* b) { return a->call_seconds < b->call_seconds; });
  for (std::size_t i = 0; i < ranked.size(); ++i) {
    Contender& peer = *ranked[i];
    if (i < max_finalists && peer.call_seconds <= hopeless_factor * ranked[0]->call_seconds) continue;
    peer.active = false;
    peer.timing.turns = {peer.call_seconds / peer.trial.size};
    peer.trial = {};
  }
}

// A peak of arithmetic says nothing where none of our kernels uses it.
void drop_idle_peaks(Contenders& limits, const Contenders& ours) {
  for (Contender& limit : limits) {
    const auto uses_it = [&](const Contender& c) { return c.timing.peak == limit.timing.side; };
    if (limit.timing.flops != 0 && std::none_of(ours.begin(), ours.end(), uses_it)) limit.active = false;
  }
}

std::vector<Timing> timings(const Contenders& contenders) {
  std::vector<Timing> all;
  for (const Contender& contender : contenders) {
    Timing& timing = all.emplace_back(contender.timing);
    if (contender.active) timing.turns = timing.rounds;
    std::sort(timing.turns.begin(), timing.turns.end());
  }
  return all;
}

}  // namespace

void measure(const Group& group, std::vector<Row>& rows) {
  Contenders ours;
  Contenders peers;
  Contenders limits;
  for (const std::size_t row : group.rows) {
    if (group.runs_ours) enter(ours, rows[row].work->ours, group.shape);
  }
  for (const Side* side : group.peers) {
    enter(peers, *side, group.shape);
    // A type that has no kernel for this CPU may return at once.
    if (!peers.empty() && peers.back().timing.error > 0.5) peers.pop_back();
    drop_slow_peers(peers);
  }
  for (const Side* side : group.limits) enter(limits, *side, group.shape);
  if (group.runs_ours) drop_idle_peaks(limits, ours);

  const Clock::time_point start = Clock::now();
  const double foreign_before = foreign_cpu_seconds();
  for (int round = 0; round < flags().rounds; ++round) {
    take_turns(ours);
    take_turns(peers);
    take_turns(limits);
  }
  // The system counts in ticks, which are too coarse for a short span.
  const double foreign_load = (foreign_cpu_seconds() - foreign_before) / std::max(seconds_since(start), 0.5);

  for (const std::size_t index : group.rows) {
    Row& row = rows[index];
    for (const Timing& timing : timings(ours)) {
      if (timing.side == row.work->ours.name) row.ours = timing;
    }
    row.peers = timings(peers);
    row.limits = timings(limits);
    row.foreign_load = foreign_load;
  }
}

}  // namespace bench
