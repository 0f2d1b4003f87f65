// What a matmul back end is given and provides for experts. Problems are already checked, but for ids on a device.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "scant/ops/matmul/kernels.hpp"

namespace scant::detail {

// A device's sort keeps a counter for each in shared memory.
inline constexpr int64_t max_routed_experts = 8192;

struct ExpertMatrix {
  Matrix w;
  Matrix bias;  // no rows if absent
};

// One projection of all experts. They have one format and one shape.
struct ExpertSet {
  std::vector<ExpertMatrix> experts;
  bool lie_alike = true;  // they differ only in their pointers, which are aligned alike
  int64_t max_sorted_length = 0;
  // On a device: a copy of `experts` in its memory.
  std::shared_ptr<const ExpertMatrix> table{};

  const Matrix& first() const { return experts[0].w; }
};

// y[slot] = x[slot / slots_per_row] w[id]^T + bias[id], for each of one or two sets of weights.
struct RoutedProblem {
  struct Part {
    const ExpertSet* set = nullptr;
    MutMatrix y;
  };

  Routes routes;
  Matrix x;  // dense
  int32_t slots_per_row = 1;
  Part parts[2] = {};
  int count = 1;
  bool clears = false;  // a row whose id is -1 becomes zeros; otherwise it is not written
  bool full_precision = false;
  bool int8_x = false;

  // An expert's product with so many rows, to choose its kernel by. Its matrices have those of all slots.
  MatmulProblem product(int part, int64_t id, int64_t rows) const {
    const ExpertMatrix& expert = parts[part].set->experts[static_cast<std::size_t>(id)];
    MatmulProblem p;
    p.x = x;
    p.x.rows = rows;
    p.w = expert.w;
    p.y = parts[part].y;
    p.bias = expert.bias;
    p.full_precision = full_precision;
    p.int8_x = int8_x;
    return p;
  }
};

// None is given a problem without slots, or without columns in y.
struct ExpertKernels {
  // It holds for any ids, and for fewer tokens.
  int64_t (*scratch_bytes)(const ContextState&, const RoutedProblem&);
  void (*describe)(const ContextState&, const RoutedProblem&, Text&);
  Status (*run)(const ContextState&, const RoutedProblem&, uint8_t* scratch);
  bool (*reads)(Family) = nullptr;  // null if it reads all that it declares
  // Fills in set.table. Null on the host.
  Status (*upload)(const ContextState&, ExpertSet& set) = nullptr;
};

}  // namespace scant::detail
