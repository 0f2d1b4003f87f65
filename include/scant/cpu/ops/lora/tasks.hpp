// The CPU's plan for applying adapters: scratch memory, rows gathered by adapter, and the split between threads.
// Only sizes and ids decide where a sum is cut, so threads cannot change a bit.
#pragma once

#include <cstdint>

#include "scant/core/row_groups.hpp"
#include "scant/cpu/gemm/driver.hpp"
#include "scant/ops/lora/kernels.hpp"

namespace scant::detail {
inline namespace SCANT_DETAIL_BUILD {

// From this many rows of one adapter, tiles repay the packing of its factors.
inline constexpr int64_t lora_tile_threshold = 5;
// The most rows in a task, and the most columns in a packed panel of B.
inline constexpr int64_t lora_task_rows = 96;
inline constexpr int64_t lora_panel_cols = 512;
// In a fuse, the panel has at least 512 KiB, which is half of L2 on the CPUs that have BF16.
inline constexpr int64_t lora_fuse_panel_floats = int64_t{1} << 17;
// With few tasks, x A is cut along K into at most this many parts, so that every thread has work.
inline constexpr int64_t lora_segments = 4;

// One thread's floats. `left` holds rows of the product's left factor as [chunk of the rank][row][chunk], or x.
struct LoraWorker {
  float* left;
  float* panel;
  float* sums;
  int64_t* panel_col;  // in a fuse, the first column of the panel that is packed already

  LoraWorker(int64_t rank, int64_t min_panel, Arena& arena)
      : left(arena.take<float>(lora_task_rows * round_up(max(rank, 1), chunk))),
        panel(arena.take<float>(max(round_up(rank, max_lanes) * lora_panel_cols, min_panel))),
        sums(arena.take<float>(max(lora_task_rows * round_up(rank, max_lanes), lora_panel_cols))),
        panel_col(arena.take<int64_t>(1)) {}

  static int64_t bytes(int64_t rank, int64_t min_panel = 0) {
    Arena arena(nullptr);
    const LoraWorker parts(rank, min_panel, arena);
    return arena.used();
  }

  static LoraWorker at(uint8_t* workers, int64_t rank, int worker, int64_t min_panel = 0) {
    Arena arena(workers + worker * bytes(rank, min_panel));
    return {rank, min_panel, arena};
  }
};

// Some of a slab's sorted rows, which share an adapter.
using LoraTask = RowGroup;

class LoraSlab {
 public:
  const LoraProblem& p;

  LoraSlab(const LoraProblem& problem, int workers, Arena& arena)
      : p(problem),
        capacity_(min(p.y.rows, slab_rows)),
        hidden_step_(round_up(p.adapters.max_rank, max_lanes)),
        groups_(capacity_, arena),
        tasks_(arena.take<LoraTask>(capacity_)),
        hidden_(arena.take<float>(lora_segments * capacity_ * hidden_step_)),
        workers_(arena.take(workers * LoraWorker::bytes(p.adapters.max_rank))) {}

  // The rows of x and y at a place.
  int64_t row(int64_t place) const { return first_ + groups_.row(place); }
  SlotState slot(const LoraTask& task) const { return task.id < 0 ? SlotState() : p.adapters.slot(task.id); }
  int64_t segments() const { return segments_; }
  // One segment's share of a row's x A, padded with zeros to whole vectors.
  float* hidden(int64_t segment, int64_t place) const { return hidden_ + (segment * capacity_ + place) * hidden_step_; }

  // A step gets a task, the index of a part, and that part's inputs or columns.
  using Step = void (*)(const LoraSlab&, const LoraTask&, int64_t part, int64_t begin, int64_t end, const LoraWorker&);

  void run(const Executor& executor, Step shrink, Step expand) {
    for (first_ = 0; first_ < p.y.rows; first_ += slab_rows) {
      const int64_t work = gather(min(slab_rows, p.y.rows - first_));
      if (count_ == 0) continue;
      // A thread is worth starting for a few microseconds of work.
      const int64_t workers = min(worker_count(executor), max(work / 32768, 1));
      segments_ = count_ >= 2 * lora_segments ? 1 : min(max(p.x.cols / 1024, 1), lora_segments);
      batch_step(executor, workers, {this, shrink, segments_, p.x.cols});
      const int64_t parts = workers == 1 ? 1 : ceil_div((count_ < workers ? 2 : 8) * workers, count_);
      batch_step(executor, workers, {this, expand, min(parts, ceil_div(p.y.cols, lora_panel_cols)), p.y.cols});
    }
  }

 private:
  struct Job {
    const LoraSlab* slab;
    Step step;
    int64_t parts;
    int64_t length;
  };

  // Sorts the rows by id and makes the tasks. Returns about how many products they take.
  int64_t gather(int64_t rows) {
    count_ = 0;
    int64_t work = 0;
    const auto id_of = [this](int64_t i) { return p.adapters.id_of(first_ + i); };
    groups_.sort(rows, id_of, [&](const RowGroup& all) {
      const SlotState found = slot(all);
      if (!found.filled && p.accumulate) return;
      work += capped_product(all.rows * (found.rank + 1), p.x.cols + p.y.cols);
      // Tiles are 6 or 12 rows tall. They read their addend in place, which a quantized embedding does not allow.
      const bool by_rows = all.rows < lora_tile_threshold || !p.embeddings.is_dense();
      const int64_t height = by_rows ? 1 : round_up(ceil_div(all.rows, ceil_div(all.rows, lora_task_rows)), 12);
      for (int64_t i = 0; i < all.rows; i += height)
        tasks_[count_++] = {all.first + i, min(height, all.rows - i), all.id};
    });
    return work;
  }

  void batch_step(const Executor& executor, int64_t workers, const Job& job) const {
    const auto body = [](const void* self, int64_t item, int worker) {
      const Job& j = *static_cast<const Job*>(self);
      const LoraSlab& slab = *j.slab;
      const int64_t part = item % j.parts;
      const auto edge = [&](int64_t i) { return min(ceil_div(j.length, chunk) * i / j.parts * chunk, j.length); };
      j.step(slab, slab.tasks_[item / j.parts], part, edge(part), edge(part + 1),
             LoraWorker::at(slab.workers_, slab.p.adapters.max_rank, worker));
    };
    for_each_item(executor, static_cast<int>(workers), count_ * job.parts, body, &job);
  }

  int64_t capacity_;
  int64_t hidden_step_;
  RowGroups groups_;
  LoraTask* tasks_;
  float* hidden_;
  uint8_t* workers_;
  int64_t first_ = 0;
  int64_t count_ = 0;
  int64_t segments_ = 1;
};

inline int64_t lora_apply_bytes(const ContextState& state, const LoraProblem& p) {
  Arena arena(nullptr);
  const LoraSlab slab(p, worker_count(state.executor()), arena);
  return arena.used();
}

inline int64_t lora_fuse_bytes(const ContextState& state, const LoraFuseProblem& p) {
  return worker_count(state.executor()) * LoraWorker::bytes(p.slot.rank, lora_fuse_panel_floats);
}

}  // namespace SCANT_DETAIL_BUILD
}  // namespace scant::detail
