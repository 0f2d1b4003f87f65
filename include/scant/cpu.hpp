// The CPU back end. Only the source file that calls cpu::context() compiles its kernels.
#pragma once

#include <optional>
#include <utility>

#include "scant/cpu/isa.hpp"
#include "scant/reference/matmul.hpp"
#include "scant/reference/quant.hpp"

namespace scant::cpu {

struct Options {
  // Use nothing above this. By default, the best that the machine has.
  std::optional<Isa> max_isa{};
};

inline namespace SCANT_DETAIL_BUILD {

template <Ops Families = Ops::all>
Context context(const Executor& executor = {}, const Workspace& workspace = {}, const Options& options = {}) {
  (void)options;
  detail::ContextState state({}, executor, workspace);
  for (const char* name : {"cpu", "reference"}) {
    state.add({name, "scalar", Ops::quant, 0, DeviceKind::cpu, 0, &detail::reference::quant_kernels});
    state.add({name, "scalar", Ops::matmul, 0, DeviceKind::cpu, 7, &detail::reference::matmul_kernels});
  }
  return Context(std::move(state));
}

}  // namespace SCANT_DETAIL_BUILD
}  // namespace scant::cpu
