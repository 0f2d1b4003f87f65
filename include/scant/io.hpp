// Safetensors files, published checkpoints and adapters. Needs nlohmann/json: link scant::io.
#pragma once

#include "scant/io/adapter/adapter.hpp"
#include "scant/io/adapter/loradict_file.hpp"
#include "scant/io/adapter/write_peft.hpp"
#include "scant/io/checkpoint/attention.hpp"
#include "scant/io/checkpoint/checkpoint.hpp"
#include "scant/io/checkpoint/write_gptq.hpp"
#include "scant/io/safetensors/safetensors.hpp"
#include "scant/io/safetensors/write.hpp"
