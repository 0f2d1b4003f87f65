// Every op, and the CPU back end.
#pragma once

#include "scant/attention.hpp"
#include "scant/cpu.hpp"
#include "scant/experts.hpp"
#include "scant/gptq.hpp"
#include "scant/lora.hpp"
#include "scant/matmul.hpp"
#include "scant/quant.hpp"
