// Mixture-of-experts layers: the product by ids, and the whole layer. No kernels: a Context supplies them.
#pragma once

#include "scant/lora.hpp"
#include "scant/ops/experts/by_ids.hpp"
#include "scant/ops/experts/layer.hpp"
#include "scant/ops/experts/repack.hpp"
