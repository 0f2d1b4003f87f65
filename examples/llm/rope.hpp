// The frequencies of RoPE, from a config of transformers 4 or 5.
#pragma once

#include "config.hpp"
#include "keys.hpp"

namespace llm {

// `config` has its family, head size and positions.
Rope read_rope(const Keys& file, const Config& config);

}  // namespace llm
