// The machine, and the threads and the context that our side runs on.
#pragma once

#include <optional>
#include <stdexcept>
#include <string>
#include <utility>

#include "scant/core/context.hpp"
#include "scant/cpu/isa.hpp"

namespace bench {

std::string cpu_name();
std::string compiler_name();
// As /proc/cpuinfo spells it.
bool has_flag(const std::string& flag);
// A running count of the CPU time that other processes and the hypervisor took. Only differences mean anything.
double foreign_cpu_seconds();

// Call once, after the flags are read and before any peer runs.
void set_up_process();
// Freed memory is kept, which makes the next set-up quick. This gives it back once much has piled up.
void bound_kept_memory();

scant::Executor executor();
const scant::Context& context();
// Matmuls alone, compiled without the precision guard.
const scant::Context& unguarded_context();
std::optional<scant::cpu::Isa> max_isa();

inline void check(const scant::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.message());
}

template <class T>
T checked(scant::Result<T> result) {
  check(result.status());
  return *std::move(result);
}

}  // namespace bench
