// The machine, and the threads and the context that our side runs on.
#pragma once

#include <stdexcept>
#include <string>
#include <utility>

#include "scant/core/context.hpp"

namespace bench {

std::string cpu_name();
std::string compiler_name();
bool has_amx();

// Call once, after the flags are read and before any peer runs.
void set_up_process();

scant::Executor executor();
const scant::Context& context();

inline void check(const scant::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.message());
}

template <class T>
T checked(scant::Result<T> result) {
  check(result.status());
  return *std::move(result);
}

}  // namespace bench
