// Timing: the sides of a group take turns, so that a noisy moment falls on all of them alike.
#pragma once

#include <vector>

#include "harness/rows.hpp"

namespace bench {

// Sets up the group's sides, times them, writes the timings into its rows, and frees the sides.
void measure(const Group& group, std::vector<Row>& rows);

}  // namespace bench
