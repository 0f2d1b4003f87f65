// What one of scant's own back ends of the attention family provides.
#pragma once

#include "scant/core/context.hpp"
#include "scant/ops/attention/kv_problem.hpp"

namespace scant::detail {

// Only run() reads through a call's pointers.
struct AttentionKernels {
  // Without the bytes that aligning the scratch may take.
  int64_t (*scratch_bytes)(const ContextState&, const AttentionCall&);
  void (*describe)(const ContextState&, const AttentionCall&, Text&);
  Status (*run)(const ContextState&, const AttentionCall&, uint8_t* scratch);
  // Neither is given a problem without rows.
  Status (*append)(const ContextState&, const AppendProblem&);
  Status (*merge)(const ContextState&, const MergeProblem&);
};

}  // namespace scant::detail
