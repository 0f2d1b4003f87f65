// Safetensors files, and the layers of published checkpoints. Needs nlohmann/json and POSIX: link scant::io.
#pragma once

#include "scant/io/checkpoint.hpp"
#include "scant/io/safetensors.hpp"
#include "scant/io/write.hpp"
#include "scant/io/write_gptq.hpp"
