// The CPU's product by ids. Each expert's rows make slabs of the one driver, which reads and writes them where they
// lie.
#pragma once

#include <cstdint>
#include <cstring>

#include "scant/core/row_groups.hpp"
#include "scant/cpu/gemm/batch.hpp"
#include "scant/reference/layers.hpp"

namespace scant::detail {
inline namespace SCANT_DETAIL_BUILD {

class RoutedJob {
 public:
  // With a null arena it only measures. A slab of one row is padded to max_lanes, and a batch has slab_rows for each
  // part.
  RoutedJob(const MatmulSteps& steps, const Executor& executor, const RoutedProblem& p, Arena& arena)
      : steps_(steps),
        p_(p),
        groups_(p.routes.slots(), arena),
        order_(arena.take<int32_t>(p.routes.slots())),
        batch_(steps, executor, capacity(p), worker_floats(steps, p), arena) {}

  void run() {
    groups_.sort(
        p_.routes.slots(), [this](int64_t slot) { return p_.routes.id_of(slot); },
        [this](const RowGroup& group) {
          for (int64_t place = group.first; place < group.first + group.rows; ++place)
            order_[place] = static_cast<int32_t>(groups_.row(place));
          group.id >= 0 ? add(group) : clear(group);
        });
    batch_.run();
  }

 private:
  static int64_t capacity(const RoutedProblem& p) {
    const int64_t slots = p.routes.slots();
    int64_t bytes = 0;
    for (int part = 0; part < p.count; ++part) {
      Matrix w = p.parts[part].set->first();
      w.sorted.length = p.parts[part].set->max_sorted_length;
      bytes += min(slots, SlabBatch::max_slabs) * SlabBatch::fixed_bytes(w) +
               SlabBatch::row_bytes(w, padded_slab_rows(max_lanes * slots));
    }
    return bytes;
  }

  static int64_t worker_floats(const MatmulSteps& steps, const RoutedProblem& p) {
    int64_t floats = 0;
    for (int part = 0; part < p.count; ++part)
      floats = max(floats, choose_kernel(steps, p.product(part, 0, p.routes.slots())).worker_floats);
    return floats;
  }

  void add(const RowGroup& group) {
    const int64_t height = round_up(ceil_div(group.rows, ceil_div(group.rows, slab_rows)), 4 * max_lanes);
    for (int64_t first = 0; first < group.rows; first += height) {
      const SlabRows rows{0, min(height, group.rows - first), order_ + group.first + first, p_.slots_per_row};
      for (int part = 0; part < p_.count; ++part) {
        const MatmulProblem product = p_.product(part, group.id, group.rows);
        batch_.add(product, choose_kernel(steps_, product), rows);
      }
    }
  }

  void clear(const RowGroup& group) const {
    static constexpr uint8_t zero[4] = {};
    const MutMatrix& y = p_.parts[0].y;
    for (int64_t place = group.first; p_.clears && place < group.first + group.rows; ++place) {
      if (y.has_contiguous_rows()) {
        std::memset(y.at(order_[place], 0), 0, static_cast<std::size_t>(y.cols * y.col_step));
      } else {
        copy_elements(y.at(order_[place], 0), y.col_step, zero, 0, y.format.element, y.cols);
      }
    }
  }

  const MatmulSteps& steps_;
  const RoutedProblem& p_;
  RowGroups groups_;
  int32_t* order_;
  SlabBatch batch_;
};

template <const MatmulSteps& Steps>
struct CpuExperts {
  static int64_t scratch_bytes(const ContextState& state, const RoutedProblem& p) {
    Arena arena(nullptr);
    const RoutedJob job(Steps, state.executor(), p, arena);
    return arena.used();
  }

  static void describe(const ContextState& /*state*/, const RoutedProblem& p, Text& text) {
    text.add(choose_kernel(Steps, p.product(0, 0, ceil_div(p.routes.slots(), p.routes.experts))).row->name);
  }

  static Status run(const ContextState& state, const RoutedProblem& p, uint8_t* scratch) {
    if (p.x.cols == 0) return reference::multiply_by_ids(state, p, scratch);  // which only writes the biases
    Arena arena(scratch);
    RoutedJob(Steps, state.executor(), p, arena).run();
    return {};
  }

  static bool reads(Family family) { return Steps.rows_of(family).count != 0; }

  static constexpr ExpertKernels kernels{scratch_bytes, describe, run, reads};
};

}  // namespace SCANT_DETAIL_BUILD
}  // namespace scant::detail
