// Times a call, with its weights in cache or out of it.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "machine.hpp"

namespace replay {

using Views = std::vector<scant::View>;

// What --cold-mb rotates.
struct Weights {
  Views parts;                 // each contiguous or absent
  int64_t repacked_bytes = 0;  // if not 0, a call reads a copy that Prepare makes in so much storage
};

// What an engine pays for on each call.
using Call = std::function<scant::Status()>;

// What it does ahead, untimed: makes the call for one copy of the weights.
using Prepare = std::function<Call(const Views& parts, const scant::MutView& storage)>;

// Repeats the call at least once and for about `seconds`, rotating over copies of the weights that fill `cold_bytes`.
double median_ms(Machine& machine, const Weights& weights, const Prepare& prepare, double seconds, int64_t cold_bytes);

}  // namespace replay
