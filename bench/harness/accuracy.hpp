// The table of --accuracy.
#pragma once

#include "harness/rows.hpp"

namespace bench {

// Our error beside ggml's, for each selected work that has a ggml peer. False if a result of ours is wrong.
bool print_accuracy(const Catalog& catalog, const Selection& selection);

}  // namespace bench
