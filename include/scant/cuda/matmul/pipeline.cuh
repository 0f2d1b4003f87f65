// The stages of the tensor-core matmul in shared memory: their layout, and the copies that fill them.
#pragma once

#include "scant/cuda/matmul/route.hpp"
#include "scant/cuda/numbers.cuh"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

// Aligned rows in global memory.
struct Rows {
  const uint8_t* data;
  int64_t step;
  int64_t count;
  int64_t bytes;  // in a row; a stage gets zeros past them
};

// A tile of `Height` rows of `Chunks` 16-byte chunks. Chunks trade places inside each 128 bytes by a key of their row,
// so that neither the copies nor the fragment loads have bank conflicts, and no byte is spent on padding.
template <int Height, int Chunks, int KeyTimes, int KeyOver>
struct SharedTile {
  static constexpr int bytes = 16 * Height * Chunks;

  static SCANT_DETAIL_DEVICE int offset(int row, int chunk) {
    return static_cast<int>(
        16U * (static_cast<uint32_t>(row * Chunks + chunk) ^ (static_cast<uint32_t>(row) * KeyTimes / KeyOver & 7U)));
  }

  // One thread's share of the copies. Rows past the matrix are never written: they reach only sums that are not stored.
  template <int Threads>
  class Copier {
   public:
    SCANT_DETAIL_DEVICE Copier(const Rows& rows, int64_t first_row, int64_t first_stage) {
      const int64_t start = 16 * (first_stage * Chunks + chunk());
      from_ = rows.data + (first_row + row()) * rows.step + start;
      left_ = rows.bytes - start;
      rows_left_ = static_cast<int>(least(rows.count - first_row, Height)) - row();
    }

    SCANT_DETAIL_DEVICE void copy_next(const Rows& rows, uint8_t* tile) {
      constexpr int down = Threads / Chunks;
      const auto count = static_cast<int>(most(least(left_, 16), 0));
      SCANT_DETAIL_CUDA_UNROLL
      for (int r = 0; r < Height; r += down) {
        if (r < rows_left_) copy_async_16(tile + offset(row() + r, chunk()), from_ + r * rows.step, count);
      }
      from_ += 16 * Chunks;
      left_ -= 16 * Chunks;
    }

   private:
    static SCANT_DETAIL_DEVICE int row() { return static_cast<int>(static_cast<uint32_t>(thread_index()) / Chunks); }
    static SCANT_DETAIL_DEVICE int chunk() { return thread_index() & (Chunks - 1); }

    const uint8_t* from_;
    int64_t left_;
    int rows_left_;
  };
};

// The most that a block may have on sm_86, sm_89 and sm_120.
inline constexpr int shared_limit = 99 * 1024;

template <Tiling Kind, class Format>
struct Stage {
  static constexpr int tokens = shape_of(Kind).tokens;
  static constexpr int rows = shape_of(Kind).rows();
  static constexpr int k_warps = shape_of(Kind).k_warps;
  static constexpr int threads = shape_of(Kind).threads();

  // A lane reads per_word adjacent values of x, so 16 / per_word rows are read at once and need different keys.
  using X = SharedTile<tokens, 8 * k_warps, Format::per_word / 2, 1>;
  // ldmatrix reads every fourth row of w, which gives each lane four adjacent columns of y.
  using W = SharedTile<rows, 16 * k_warps / Format::per_word, 1, 4>;

  // A word of scales for each slab and row. The padding spreads one row's slabs over the banks.
  static constexpr int scales_step = 4 * (rows + (k_warps > 1 ? 8 : 0));
  static constexpr int w_start = X::bytes;
  static constexpr int scales_start = w_start + W::bytes;
  static constexpr int bytes =
      static_cast<int>(round_up(scales_start + (Format::scale_span != 0 ? k_warps * scales_step : 0), 128));
  static constexpr int count = static_cast<int>(least(shared_limit / bytes, 4));
  static_assert(count >= 2 && threads == rows * k_warps);

  static SCANT_DETAIL_DEVICE int scale_offset(int row, int slab_index) {
    return scales_start + slab_index * scales_step + 4 * row;
  }
};

struct TiledInputs {
  Rows x;
  Rows w;
  ScaleWords<const uint8_t> scales;
  int scale_row_shift;  // 7 where 128 rows share their scales
};

// Fills one stage after another.
template <Tiling Kind, class Format>
class Feeder {
  using S = Stage<Kind, Format>;

 public:
  SCANT_DETAIL_DEVICE Feeder(const TiledInputs& in, int64_t m, int64_t n, int64_t first_stage)
      : x_(in.x, m, first_stage), w_(in.w, n, first_stage), slab_(first_stage * S::k_warps + slab_index()) {
    if (Format::scale_span != 0 && n + row() < in.w.count) scales_ = in.scales.row((n + row()) >> in.scale_row_shift);
  }

  SCANT_DETAIL_DEVICE void fill(const TiledInputs& in, uint8_t* stage) {
    w_.copy_next(in.w, stage + S::w_start);
    x_.copy_next(in.x, stage);
    if constexpr (Format::scale_span != 0) {
      const int64_t word = slab_ >> (Format::scale_span == slab ? 0 : 1);
      if (scales_ != nullptr) {
        copy_async_4(stage + S::scale_offset(row(), slab_index()), scales_ + word * in.scales.word_step,
                     in.scales.bytes_in(word));
      }
      slab_ += S::k_warps;
    }
  }

 private:
  static SCANT_DETAIL_DEVICE int row() { return static_cast<int>(static_cast<uint32_t>(thread_index()) / S::k_warps); }
  static SCANT_DETAIL_DEVICE int slab_index() { return thread_index() & (S::k_warps - 1); }

  typename S::X::template Copier<S::threads> x_;
  typename S::W::template Copier<S::threads> w_;
  const uint8_t* scales_ = nullptr;
  int64_t slab_;
};

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
