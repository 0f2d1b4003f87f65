// The tables of --accuracy.
#pragma once

#include "harness/rows.hpp"

namespace bench {

// Our error beside ggml's, for each selected work that has a ggml peer. False if a result of ours is wrong.
bool print_accuracy(const Catalog& catalog, const Selection& selection);

// The same for int8 activations, over the layers of --layers.
void print_model_accuracy(const Catalog& catalog);

}  // namespace bench
