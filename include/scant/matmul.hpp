// One matmul for dense and quantized operands. No kernels: a Context from a back end supplies them.
#pragma once

#include "scant/ops/matmul/each.hpp"
#include "scant/ops/matmul/matmul.hpp"
#include "scant/ops/matmul/repack.hpp"
#include "scant/quant.hpp"
