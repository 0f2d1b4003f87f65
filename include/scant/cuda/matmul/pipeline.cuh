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
    return 16 * ((row * Chunks + chunk) ^ (row * KeyTimes / KeyOver & 7));
  }

  // offset(row + down, chunk + along) from offset(row, chunk), where neither sum carries. With constants for the two
  // it costs at most an XOR, and the rest becomes an instruction's displacement.
  static SCANT_DETAIL_DEVICE int moved(int from, int down, int along) {
    return (from ^ (offset(down, along) & 127)) + (offset(down, along) & ~127);
  }

  // One thread's share of the copies. Rows past the matrix are never written: they reach only sums that are not stored.
  template <int Threads>
  class Copier {
   public:
    SCANT_DETAIL_DEVICE Copier(const Rows& rows, int64_t first_row, int64_t first_stage)
        : from_(rows.data + (first_row + row()) * rows.step + start(first_stage)),
          to_(offset(row(), chunk())),
          rows_left_(static_cast<int>(least(rows.count - first_row, Height)) - row()) {}

    static SCANT_DETAIL_DEVICE int bytes_in(const Rows& rows, int64_t stage) {
      return static_cast<int>(most(least(rows.bytes - start(stage), 16), 0));
    }

    SCANT_DETAIL_DEVICE void copy_next(const Rows& rows, uint8_t* tile, int count) {
      SCANT_DETAIL_CUDA_UNROLL
      for (int r = 0; r < Height; r += Threads / Chunks) {
        if (r < rows_left_) copy_async_16(tile + moved(to_, r, 0), from_ + r * rows.step, count);
      }
      from_ += 16 * Chunks;
    }

   private:
    static SCANT_DETAIL_DEVICE int row() { return static_cast<int>(static_cast<uint32_t>(thread_index()) / Chunks); }
    static SCANT_DETAIL_DEVICE int chunk() { return thread_index() & (Chunks - 1); }
    static SCANT_DETAIL_DEVICE int64_t start(int64_t stage) { return 16 * (stage * Chunks + chunk()); }

    const uint8_t* from_;
    int to_;
    int rows_left_;
  };
};

// The most that a block may have on sm_86, sm_89 and sm_120.
inline constexpr int shared_limit = 99 * 1024;

template <Tiling Kind, class Format>
struct Stage {
  static constexpr int tokens = shape_of(Kind).tokens;
  static constexpr int rows = shape_of(Kind).rows();
  static constexpr int depth = shape_of(Kind).depth();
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

  // How many stages lie wholly inside K values, and so do their words of scales.
  static int64_t whole_stages(int64_t k) {
    return k / most(depth, Format::scale_span) * most(depth, Format::scale_span) / depth;
  }
};

struct TiledInputs {
  Rows x;
  Rows w;
  ScaleWords<const uint8_t> scales;
  int scale_row_shift;  // 7 where 128 rows share their scales
  int whole_stages;
};

// Fills one stage after another.
template <Tiling Kind, class Format>
class Feeder {
  using S = Stage<Kind, Format>;

 public:
  // A thread whose row of scales lies past the matrix copies the last one's.
  SCANT_DETAIL_DEVICE Feeder(const TiledInputs& in, int64_t m, int64_t n, int first_stage)
      : x_(in.x, m, first_stage), w_(in.w, n, first_stage) {
    if constexpr (Format::scale_span != 0) {
      scales_ = in.scales.row(least(n + row(), in.w.count - 1) >> in.scale_row_shift) +
                word(first_stage) * in.scales.word_step;
    }
  }

  // A copy whose size is not a constant takes ten more instructions, so only the end of K has them.
  SCANT_DETAIL_DEVICE void fill(const TiledInputs& in, int stage, uint8_t* to) {
    if (stage < in.whole_stages) {
      copy(in, stage, to, 16, 16, 4);
    } else {
      copy(in, stage, to, x_.bytes_in(in.x, stage), w_.bytes_in(in.w, stage), in.scales.bytes_in(word(stage)));
    }
  }

 private:
  static constexpr int slabs_in_word = Format::scale_span > slab ? Format::scale_span / slab : 1;

  static SCANT_DETAIL_DEVICE int row() { return static_cast<int>(static_cast<uint32_t>(thread_index()) / S::k_warps); }
  static SCANT_DETAIL_DEVICE int slab_index() { return thread_index() & (S::k_warps - 1); }
  static SCANT_DETAIL_DEVICE int64_t word(int stage) {
    return (int64_t{stage} * S::k_warps + slab_index()) / slabs_in_word;
  }

  SCANT_DETAIL_DEVICE void copy(const TiledInputs& in, int stage, uint8_t* to, int x_bytes, int w_bytes,
                                int scale_bytes) {
    if constexpr (Format::scale_span != 0) {
      copy_async_4(to + S::scale_offset(row(), slab_index()), scales_, scale_bytes);
      scales_ += (S::k_warps < slabs_in_word ? stage & 1 : S::k_warps / slabs_in_word) * in.scales.word_step;
    }
    w_.copy_next(in.w, to + S::w_start, w_bytes);
    x_.copy_next(in.x, to, x_bytes);
  }

  typename S::X::template Copier<S::threads> x_;
  typename S::W::template Copier<S::threads> w_;
  const uint8_t* scales_ = nullptr;
};

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
