// Times our call and its peer alternately, on the card's own clock.
#pragma once

#include <cstdint>
#include <functional>

#include "card.hpp"

namespace gpu_bench {

// From a graph, only the card's work counts. From the host, so does the cost of making the call, once it is the larger.
enum class Launch : uint8_t { graph, host };

struct Side {
  // Queues one call on the card's stream, with the copy of the data that this iteration uses.
  std::function<void(int64_t iteration)> call;
  int64_t copies;
  // The bytes or operations of one call.
  double work;
  Launch launch;
};

// For one call; 0 on an emulated card.
struct Medians {
  double ours_us = 0;
  double peer_us = 0;
};

Medians measure(const Card& card, const Side& ours, const Side& peer);
// Beside a peer that another program has timed.
Medians measure(const Card& card, const Side& ours, double peer_us);

}  // namespace gpu_bench
