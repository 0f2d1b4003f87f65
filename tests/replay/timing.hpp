// Times a call, with its weights in cache or out of it.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "scant/core/status.hpp"
#include "scant/core/view.hpp"

namespace replay {

using Views = std::vector<scant::View>;

// What an engine pays for on each call.
using Call = std::function<scant::Status()>;

// What it does ahead, untimed: makes the call for one copy of the weights.
using Prepare = std::function<Call(const Views& weights)>;

// Repeats the call at least once and for about `seconds`, rotating over copies of the weights that fill `cold_bytes`.
// The weights are contiguous or absent.
double median_ms(const Views& weights, const Prepare& prepare, double seconds, int64_t cold_bytes);

}  // namespace replay
