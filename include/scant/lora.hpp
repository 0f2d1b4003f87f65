// LoRA adapters: applying them on any base layer, and fusing them into one. No kernels: a Context supplies them.
#pragma once

#include "scant/matmul.hpp"
#include "scant/ops/lora/apply.hpp"
#include "scant/ops/lora/dict.hpp"
#include "scant/ops/lora/dora.hpp"
#include "scant/ops/lora/fuse.hpp"
#include "scant/ops/lora/fuse_quantized.hpp"
#include "scant/ops/lora/slice.hpp"
