// The one CPU matmul driver, for every format and ISA: scratch memory, slabs of rows, and the split between threads.
// No sum is ever split, and a kernel's arithmetic does not depend on its block, so threads cannot change a bit.
#pragma once

#include <cstdint>

#include "scant/cpu/rows.hpp"
#include "scant/ops/matmul/kernels.hpp"

namespace scant::detail {
inline namespace SCANT_DETAIL_BUILD {

// A slab is at most this many rows of x, which are packed together. That bounds the scratch memory, and keeps a block's
// sums in L2.
inline constexpr int64_t slab_rows = 512;
// The widest vector of any ISA, in floats.
inline constexpr int64_t max_lanes = 16;
// The most rows of w in a block of a GEMM and of a GEMV, and the most rows of x that a GEMV takes.
inline constexpr int64_t max_gemm_block = 96;
inline constexpr int64_t max_gemv_block = 2048;
inline constexpr int64_t max_gemv_rows = 9;

// The benchmark shadows this in a namespace of its own, to time the kernels without their guard.
inline constexpr bool guarded = true;

// The squared error that rounding a row of x gives an output whose weights have magnitude 1: `random` if the weights
// are unrelated to the rounding errors, and `coherent` if they line up with them.
struct RowError {
  double random;
  double coherent;
};

// A summary of some rows' bounds. A row's bound is its largest magnitude, without a tensor or global scale.
struct WeightBounds {
  double squares;  // the sum of the squared bounds
  double largest;
};

// What a kernel that rounds measures for guard.inl, and the rows that the guard picks. All null for the other kernels.
struct GuardNotes {
  RowError* x_errors;      // for each row of the slab
  int32_t* picked;         // the rows of the slab to multiply again
  WeightBounds* w_bounds;  // for each `step` rows of w. Blocks start at such rows, so threads cannot change the sums
  int64_t step;
};
// The smallest block_step of a kernel that rounds.
inline constexpr int64_t min_guard_step = 12;

// Some rows of x and y, as the kernels see them.
struct Slab {
  const MatmulProblem& p;
  const Matrix& x;  // p.x, or its quantized copy
  int64_t first;
  int64_t rows;
  uint8_t* packed;
  int64_t packed_row_bytes;
  float* row_factors;  // what each row of sums is to be multiplied by
  GuardNotes guard;
  const int32_t* offsets;  // of its rows from `first`; null if they are consecutive

  int64_t row_of(int64_t row) const { return first + (offsets != nullptr ? offsets[row] : row); }
  uint8_t* packed_row(int64_t row) const { return packed + row * packed_row_bytes; }
  // Whether the packed rows fit in the smallest L2 of the CPUs that we tune for, with room to spare.
  bool fits_in_cache() const { return rows * packed_row_bytes <= int64_t{384} * 1024; }
};

// How a kernel wants its work cut, and its two steps.
struct MatmulKernel {
  int64_t group_rows;              // rows of x that are packed, and then multiplied, together
  int64_t block_step;              // a block has a multiple of this many rows of w
  int64_t block_cols;              // and at most this many,
  int64_t cached_block_cols;       // or this many where the slab fits in cache
  int64_t packed_bytes_per_chunk;  // for each row of x
  // Both count rows from the slab's first, and get one worker's scratch.
  void (*pack)(const Slab&, int64_t row, uint8_t* scratch);
  void (*multiply)(const Slab&, const Block&, uint8_t* scratch);
};

struct MatmulScratch {
  uint8_t* packed;
  float* row_factors;
  GuardNotes guard{};
  int64_t worker_bytes;
  uint8_t* workers;

  static int64_t padded_rows(const MatmulProblem& p) { return round_up(min(p.x.rows, slab_rows), max_lanes); }

  MatmulScratch(const MatmulProblem& p, int worker_count, int64_t worker_floats, Arena& arena)
      : worker_bytes(4 * worker_floats) {
    const int64_t rows = padded_rows(p);
    packed = arena.take(rows * round_up(stored_depth(p.w), chunk) * 4);
    row_factors = arena.take<float>(rows);
    if (!p.w.is_dense()) {
      guard.x_errors = arena.take<RowError>(rows);
      guard.w_bounds = arena.take<WeightBounds>(ceil_div(p.w.rows, min_guard_step));
      guard.picked = arena.take<int32_t>(rows);
    }
    workers = arena.take(worker_bytes * worker_count);
  }
};

// One slab's work, cut into a grid of blocks of nearly equal size.
class SlabJob {
 public:
  SlabJob(const MatmulKernel& kernel, const Slab& slab, const MatmulScratch& scratch, int threads)
      : kernel_(kernel),
        slab_(slab),
        scratch_(scratch),
        groups_(ceil_div(slab.rows, kernel.group_rows)),
        steps_(ceil_div(slab.p.w.rows, kernel.block_step)),
        across_(ceil_div(slab.p.w.rows, slab.fits_in_cache() ? kernel.cached_block_cols : kernel.block_cols)) {
    // A thread is worth starting for a few microseconds of work. Decoding a weight costs about as much as 4 rows.
    const int64_t worth = max(capped_product(slab.p.w.rows * slab.x.cols, slab.rows + 4) / 262144, 1);
    workers_ = static_cast<int>(min(threads, worth));
    if (workers_ == 1) return;
    // Cutting across x repeats the decoding, and cutting finer along w repeats the reading of x.
    int64_t wanted = kernel.block_cols == max_gemv_block ? workers_ : int64_t{4} * workers_;
    // A block starts with cold prefetches, so it should last some microseconds too.
    wanted = min(wanted, max(worth / 8, workers_));
    down_ = min(ceil_div(wanted, across_), max(slab.rows / 128, 1));
    across_ = min(round_up(max(across_, ceil_div(wanted, down_)), down_ == 1 ? workers_ : 1), steps_);
    if (across_ * down_ < workers_) down_ = min(ceil_div(workers_, across_), groups_);
  }

  void run(const Executor& executor) const {
    const int packers = slab_.rows * slab_.x.cols < values_per_item ? 1 : worker_count(executor);
    for_each_item(executor, packers, groups_, pack, this);
    for_each_item(executor, workers_, down_ * across_, multiply, this);
  }

 private:
  uint8_t* scratch_of(int worker) const { return scratch_.workers + worker * scratch_.worker_bytes; }

  static void pack(const void* self, int64_t group, int worker) {
    const auto& job = *static_cast<const SlabJob*>(self);
    job.kernel_.pack(job.slab_, group * job.kernel_.group_rows, job.scratch_of(worker));
  }

  static void multiply(const void* self, int64_t item, int worker) {
    const auto& job = *static_cast<const SlabJob*>(self);
    const auto row = [&](int64_t i) {
      return min(cut(job.groups_, job.down_, i) * job.kernel_.group_rows, job.slab_.rows);
    };
    const auto col = [&](int64_t j) {
      return min(cut(job.steps_, job.across_, j) * job.kernel_.block_step, job.slab_.p.w.rows);
    };
    const int64_t i = item % job.down_;
    const int64_t j = item / job.down_;
    job.kernel_.multiply(job.slab_, {row(i), row(i + 1), col(j), col(j + 1)}, job.scratch_of(worker));
  }

  // Where part i starts when `total` is cut into `parts`, the larger ones first.
  static int64_t cut(int64_t total, int64_t parts, int64_t i) { return i * (total / parts) + min(i, total % parts); }

  const MatmulKernel& kernel_;
  const Slab& slab_;
  const MatmulScratch& scratch_;
  int64_t groups_;
  int64_t steps_;
  int64_t across_;
  int64_t down_ = 1;
  int workers_ = 1;
};

}  // namespace SCANT_DETAIL_BUILD
}  // namespace scant::detail
