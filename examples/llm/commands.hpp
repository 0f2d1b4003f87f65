// What each command does.
#pragma once

#include "options.hpp"

namespace llm {

void run_command(const Options& options);

}  // namespace llm
