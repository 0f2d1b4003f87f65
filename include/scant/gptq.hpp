// GPTQ: packing codes, and making and converting layers. No kernels: a Context from a back end supplies them.
#pragma once

#include "scant/gptq/convert.hpp"
#include "scant/gptq/operand.hpp"
#include "scant/gptq/pack.hpp"
#include "scant/gptq/packing.hpp"
#include "scant/gptq/quantize.hpp"
#include "scant/quant.hpp"
