// What the CPU's matmul kernels share, for every format and ISA: slabs of rows, and their cutting into blocks.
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
  const Matrix& x;  // p.x, whose rows may be more than it says
  int64_t first;
  int64_t rows;
  uint8_t* packed;
  int64_t packed_row_bytes;
  float* row_factors;  // what each row of sums is to be multiplied by
  GuardNotes guard;
  const int32_t* offsets;  // of its rows from `first`; null if they are consecutive
  int64_t slots_per_row;   // the rows of y that share one of x

  int64_t row_of(int64_t row) const { return first + (offsets != nullptr ? offsets[row] : row); }
  int64_t x_row_of(int64_t row) const { return slots_per_row == 1 ? row_of(row) : row_of(row) / slots_per_row; }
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

// A thread is worth starting for a few microseconds of work. Decoding a weight costs about as much as 4 rows.
inline int64_t threads_worth(const Slab& slab) {
  return max(capped_product(slab.p.w.rows * slab.x.cols, slab.rows + 4) / 262144, 1);
}

// One slab's work, cut into a grid of blocks of nearly equal size.
class SlabGrid {
 public:
  // `share` is the slab's part of all the work that the `workers` get.
  SlabGrid(const MatmulKernel& kernel, const Slab& slab, int workers, double share)
      : groups_(ceil_div(slab.rows, kernel.group_rows)),
        steps_(ceil_div(slab.p.w.rows, kernel.block_step)),
        across_(ceil_div(slab.p.w.rows, slab.fits_in_cache() ? kernel.cached_block_cols : kernel.block_cols)) {
    if (workers == 1) return;
    const bool is_alone = share == 1;
    // Codes that lie [K, N] are read in long stretches only by wide blocks. Others even out threads of unequal speed.
    const bool is_streamed = slab.p.w.format.transposed ? slab.p.w.strip_step != 0 : slab.p.w.has_contiguous_rows();
    // Cutting across x repeats the decoding, and cutting finer along w repeats the reading of x.
    int64_t wanted = kernel.block_cols == max_gemv_block && !is_streamed ? workers : int64_t{4} * workers;
    if (!is_alone) wanted = static_cast<int64_t>(share * (slab.rows <= max_gemv_rows ? 4 : 12) * workers) + 1;
    // A block starts with cold prefetches, so it should last some microseconds too.
    wanted = min(wanted, max(threads_worth(slab) / 8, is_alone ? workers : 1));
    down_ = min(ceil_div(wanted, across_), max(slab.rows / 128, 1));
    across_ = min(round_up(max(across_, ceil_div(wanted, down_)), down_ == 1 && is_alone ? workers : 1), steps_);
    if (is_alone && across_ * down_ < workers) down_ = min(ceil_div(workers, across_), groups_);
  }

  int64_t groups() const { return groups_; }
  int64_t blocks() const { return down_ * across_; }

  Block block(const MatmulKernel& kernel, const Slab& slab, int64_t item) const {
    const auto row = [&](int64_t i) { return min(cut(groups_, down_, i) * kernel.group_rows, slab.rows); };
    const auto col = [&](int64_t j) { return min(cut(steps_, across_, j) * kernel.block_step, slab.p.w.rows); };
    const int64_t i = item % down_;
    const int64_t j = item / down_;
    return {row(i), row(i + 1), col(j), col(j + 1)};
  }

 private:
  // Where part i starts when `total` is cut into `parts`, the larger ones first.
  static int64_t cut(int64_t total, int64_t parts, int64_t i) { return i * (total / parts) + min(i, total % parts); }

  int64_t groups_;
  int64_t steps_;
  int64_t across_;
  int64_t down_ = 1;
};

inline int64_t padded_slab_rows(int64_t rows) { return round_up(min(rows, slab_rows), max_lanes); }

}  // namespace SCANT_DETAIL_BUILD
}  // namespace scant::detail
