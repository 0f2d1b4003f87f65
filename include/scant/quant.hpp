// Casts, quantizers, rows of a table, slices and the scale swizzle. No kernels: a Context from a back end supplies
// them.
#pragma once

#include "scant/format/checks.hpp"
#include "scant/ops/quant/cast.hpp"
#include "scant/ops/quant/gather.hpp"
#include "scant/ops/quant/quantize.hpp"
#include "scant/ops/quant/slice.hpp"
#include "scant/ops/quant/swizzle.hpp"
#include "scant/ops/quant/weight.hpp"
