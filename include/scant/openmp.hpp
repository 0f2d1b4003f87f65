// Runs scant on the program's OpenMP threads. Compile with -fopenmp, or link OpenMP::OpenMP_CXX.
#pragma once

#ifdef _OPENMP
#include <omp.h>
#endif

#include "scant/core/executor.hpp"

namespace scant {

#ifdef _OPENMP
// With 0 or less, OpenMP's own number of threads. Inside a parallel region, OpenMP's nesting rules apply.
inline Executor openmp_executor(int threads = 0) {
  const auto run = [](void* /*self*/, int n, void (*task)(void* arg, int i), void* arg) {
#pragma omp parallel for num_threads(n) schedule(static, 1)
    for (int i = 0; i < n; ++i) task(arg, i);
  };
  return {nullptr, threads > 0 ? threads : omp_get_max_threads(), run};
}
#else
// An error only when it is called, so that a file may include every header.
template <class Never = void>
Executor openmp_executor(int /*threads*/ = 0) {
  static_assert(sizeof(Never*) == 0, "scant::openmp_executor needs OpenMP: compile with -fopenmp");
  return {};
}
#endif

}  // namespace scant
