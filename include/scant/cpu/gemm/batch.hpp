// The one CPU matmul driver. It gathers slabs, of one product or of several, and gives them one fork to pack x and one
// to multiply. Slabs that have the same rows of x, in the same form, share them.
#pragma once

#include <cstdint>
#include <new>

#include "scant/cpu/gemm/table.hpp"

namespace scant::detail {
inline namespace SCANT_DETAIL_BUILD {

// The rows of y that a product is to write, each `first` plus its offset.
struct SlabRows {
  int64_t first;
  int64_t count;
  const int32_t* offsets = nullptr;  // null if they are consecutive
  int64_t slots_per_row = 1;
};

class SlabBatch {
 public:
  static constexpr int max_slabs = 32;

  // What a slab takes whatever its rows, and what it takes for so many padded rows.
  static int64_t fixed_bytes(const Matrix& w) {
    return round_up(sizeof(Entry), cache_line) + 3 * cache_line +
           round_up(guard_steps(w) * int64_t{sizeof(WeightBounds)}, cache_line);
  }
  static int64_t row_bytes(const Matrix& w, int64_t rows) {
    return rows * (4 * round_up(stored_depth(w), chunk) + 8 + int64_t{sizeof(RowError)});
  }

  // It runs what it has whenever the next slab would not fit in `capacity` bytes. Any one slab does.
  SlabBatch(const MatmulSteps& steps, const Executor& executor, int64_t capacity, int64_t worker_floats, Arena& arena)
      : steps_(steps),
        executor_(executor),
        capacity_(capacity),
        worker_bytes_(round_up(4 * worker_floats, cache_line)),
        memory_(arena.take(capacity)),
        workers_(arena.take(worker_bytes_ * worker_count(executor))),
        arena_(memory_) {}

  // p.x is already quantized, if it is to be.
  void add(const MatmulProblem& p, MatmulChoice choice, const SlabRows& rows) {
    if (choice.row->x_form == XForm::int16 && steps_.has_outliers(p.w)) choice = in_f32(p, p.x.rows);
    const int64_t padded = padded_slab_rows(rows.count);
    if (count_ == max_slabs || arena_.used() + fixed_bytes(p.w) + row_bytes(p.w, padded) > capacity_) run();
    Entry& entry = *new (arena_.take<Entry>(1)) Entry(p, choice, rows);
    Slab& slab = entry.slab;
    const bool rounds = is_guarded(choice.row->x_form);
    if (rounds) {
      slab.guard.w_bounds = arena_.take<WeightBounds>(guard_steps(p.w));
      slab.guard.picked = arena_.take<int32_t>(padded);
    }
    if (const Entry* last = count_ != 0 ? entries_[count_ - 1] : nullptr;
        last != nullptr && packs_alike(*last, entry)) {
      entry.shares_x = true;
      slab.packed = last->slab.packed;
      slab.row_factors = last->slab.row_factors;
      slab.guard.x_errors = last->slab.guard.x_errors;
    } else {
      slab.packed = arena_.take(padded * 4 * round_up(stored_depth(p.w), chunk));
      slab.row_factors = arena_.take<float>(padded);
      if (rounds) slab.guard.x_errors = arena_.take<RowError>(padded);
    }
    entries_[count_++] = &entry;
  }

  void run() {
    multiply(entries_, count_);
    pick_inexact_rows();
    // The guard has read all that was packed, so these may overwrite it.
    for (int i = 0; i < count_; ++i) {
      const Entry& entry = *entries_[i];
      if (entry.picks == 0) continue;
      const Slab& slab = entry.slab;
      int32_t* picked = slab.guard.picked;
      for (int64_t j = 0; slab.offsets != nullptr && j < entry.picks; ++j) picked[j] = slab.offsets[picked[j]];
      Entry again(entry.p, in_f32(entry.p, entry.picks), {slab.first, entry.picks, picked, slab.slots_per_row});
      again.slab.packed = slab.packed;
      again.slab.row_factors = slab.row_factors;
      Entry* const only = &again;
      multiply(&only, 1);
    }
    count_ = 0;
    arena_ = Arena(memory_);
  }

 private:
  struct Entry {
    Entry(const MatmulProblem& problem, const MatmulChoice& choice, const SlabRows& rows)
        : p(problem),
          kernel(*choice.kernel),
          slab{p,
               p.x,
               rows.first,
               rows.count,
               nullptr,
               ceil_div(stored_depth(p.w), chunk) * kernel.packed_bytes_per_chunk,
               nullptr,
               {nullptr, nullptr, nullptr, kernel.block_step},
               rows.offsets,
               rows.slots_per_row},
          grid(kernel, slab, 1, 1) {}
    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;

    MatmulProblem p;
    const MatmulKernel& kernel;
    Slab slab;
    SlabGrid grid;
    bool shares_x = false;
    int64_t picks = 0;
  };

  // The items of one fork. Entry i has those from starts[i] on.
  struct Fork {
    const SlabBatch* batch;
    Entry* const* entries;
    int64_t starts[max_slabs + 1];

    // Also makes `item` count from the entry's first.
    const Entry& find(int64_t& item) const {
      int i = 0;
      while (starts[i + 1] <= item) ++i;
      item -= starts[i];
      return *entries[i];
    }
    uint8_t* scratch(int worker) const { return batch->workers_ + worker * batch->worker_bytes_; }
  };

  static int64_t guard_steps(const Matrix& w) { return w.is_dense() ? 0 : ceil_div(w.rows, min_guard_step); }

  // No plan can hold this kernel, since the values decide which rows need it.
  MatmulChoice in_f32(MatmulProblem p, int64_t rows) const {
    p.x.rows = rows;
    p.full_precision = true;
    return choose_kernel(steps_, p);
  }

  static bool packs_alike(const Entry& a, const Entry& b) {
    const auto in_order = [](const Matrix& w) { return w.g_idx == nullptr && w.sorted.length == 0; };
    const Matrix& w = a.p.w;
    bool alike = &a.kernel == &b.kernel && a.slab.rows == b.slab.rows && a.p.x.data == b.p.x.data &&
                 w.format == b.p.w.format && (w.strip_step != 0) == (b.p.w.strip_step != 0) && in_order(w) &&
                 in_order(b.p.w);
    for (int64_t row = 0; alike && row < a.slab.rows; ++row) alike = a.slab.x_row_of(row) == b.slab.x_row_of(row);
    return alike;
  }

  void multiply(Entry* const* entries, int count) const {
    Fork packing{this, entries, {}};
    Fork blocks = packing;
    int64_t values = 0;
    int64_t worth = 0;
    for (int i = 0; i < count; ++i) {
      const Entry& entry = *entries[i];
      packing.starts[i + 1] = packing.starts[i] + (entry.shares_x ? 0 : entry.grid.groups());
      values += entry.shares_x ? 0 : entry.slab.rows * entry.p.x.cols;
      worth += threads_worth(entry.slab);
    }
    const auto workers = static_cast<int>(min(worker_count(executor_), worth));
    for (int i = 0; i < count; ++i) {
      Entry& entry = *entries[i];
      const double share = count == 1 ? 1 : static_cast<double>(threads_worth(entry.slab)) / static_cast<double>(worth);
      entry.grid = SlabGrid(entry.kernel, entry.slab, workers, share);
      blocks.starts[i + 1] = blocks.starts[i] + entry.grid.blocks();
    }
    const auto pack = [](const void* job, int64_t item, int worker) {
      const Fork& fork = *static_cast<const Fork*>(job);
      const Entry& entry = fork.find(item);
      entry.kernel.pack(entry.slab, item * entry.kernel.group_rows, fork.scratch(worker));
    };
    const auto multiply_block = [](const void* job, int64_t item, int worker) {
      const Fork& fork = *static_cast<const Fork*>(job);
      const Entry& entry = fork.find(item);
      entry.kernel.multiply(entry.slab, entry.grid.block(entry.kernel, entry.slab, item), fork.scratch(worker));
    };
    const bool packs_alone = values < values_per_item / 8;  // packing is slow beside other elementwise work
    for_each_item(executor_, packs_alone ? 1 : worker_count(executor_), packing.starts[count], pack, &packing);
    for_each_item(executor_, workers, blocks.starts[count], multiply_block, &blocks);
  }

  // Threads share the rows of a few slabs, or else the slabs.
  void pick_inexact_rows() {
    const auto pick = [this](const Executor& executor, int64_t i) {
      Entry& entry = *entries_[i];
      if (entry.slab.guard.picked != nullptr) entry.picks = steps_.pick_inexact_rows(executor, entry.slab);
    };
    if (count_ > 3 && entries_[0]->slab.guard.picked != nullptr)
      return for_each_index(executor_, count_, [&](int64_t i, int /*worker*/) { pick({}, i); });
    for (int i = 0; i < count_; ++i) pick(executor_, i);
  }

  const MatmulSteps& steps_;
  const Executor& executor_;
  int64_t capacity_;
  int64_t worker_bytes_;
  uint8_t* memory_;
  uint8_t* workers_;
  Arena arena_;
  Entry* entries_[max_slabs] = {};
  int count_ = 0;
};

// Slabs of nearly equal height.
inline int64_t slab_height(int64_t rows, const MatmulKernel& kernel) {
  return round_up(ceil_div(rows, ceil_div(rows, slab_rows)), kernel.group_rows);
}

}  // namespace SCANT_DETAIL_BUILD
}  // namespace scant::detail
