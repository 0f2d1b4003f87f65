#include "timing.hpp"

#include <algorithm>
#include <cmath>
#include <memory>
#include <vector>

namespace gpu_bench {
namespace {

constexpr int rounds = 9;
// Long beside an event's resolution and a graph's start, which are a few microseconds.
constexpr double batch_us = 3000;
constexpr int64_t max_calls = 1024;

std::shared_ptr<CUevent_st> make_event() {
  cudaEvent_t event = nullptr;
  require(cudaEventCreate(&event), "cudaEventCreate");
  return {event, cudaEventDestroy};
}

double elapsed_us(const Card& card, const std::function<void()>& work) {
  const auto start = make_event();
  const auto stop = make_event();
  require(cudaEventRecord(start.get(), card.stream()), "cudaEventRecord");
  work();
  require(cudaEventRecord(stop.get(), card.stream()), "cudaEventRecord");
  card.wait();
  float ms = 0;
  require(cudaEventElapsedTime(&ms, start.get(), stop.get()), "cudaEventElapsedTime");
  return 1e3 * static_cast<double>(ms);
}

// Whole laps of a side's copies, so that each batch starts on the coldest.
class Batch {
 public:
  Batch(const Card& card, const Side& side) : card_(card), calls_(side.copies) {
    // The first call loads the kernels, which must not happen inside a capture.
    side.call(0);
    card.wait();
    if (!card.emulated()) {
      const double lap_us = std::max(elapsed_us(card, laps(side)), 1.0);
      const auto wanted = static_cast<int64_t>(std::ceil(batch_us / lap_us));
      calls_ *= std::max<int64_t>(std::min(wanted, max_calls / side.copies), 1);
    }
    run_ = side.launch == Launch::graph ? card.fixture().capture(card.stream(), laps(side)) : laps(side);
    run_();  // a graph is uploaded when it first runs
    card.wait();
  }

  void time() { times_.push_back(elapsed_us(card_, run_) / static_cast<double>(calls_)); }

  double median_us() {
    std::sort(times_.begin(), times_.end());
    return times_[times_.size() / 2];
  }

 private:
  std::function<void()> laps(const Side& side) const {
    return [&side, calls = calls_] {
      for (int64_t iteration = 0; iteration < calls; ++iteration) side.call(iteration);
    };
  }

  const Card& card_;
  int64_t calls_;
  std::function<void()> run_;
  std::vector<double> times_;
};

}  // namespace

Medians measure(const Card& card, const Side& ours, const Side& peer) {
  Batch our_batch(card, ours);
  Batch peer_batch(card, peer);
  if (card.emulated()) return {};
  for (int round = 0; round < rounds; ++round) {
    our_batch.time();
    peer_batch.time();
  }
  return {our_batch.median_us(), peer_batch.median_us()};
}

Medians measure(const Card& card, const Side& ours, double peer_us) {
  Batch batch(card, ours);
  if (card.emulated()) return {};
  for (int round = 0; round < rounds; ++round) batch.time();
  return {batch.median_us(), peer_us};
}

}  // namespace gpu_bench
