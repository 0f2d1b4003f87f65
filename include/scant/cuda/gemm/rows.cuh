// Operands that lie in rows, in global and in shared memory, as the tensor-core kernels take them.
#pragma once

#include "scant/cuda/formats/scale_words.hpp"
#include "scant/cuda/gemm/epilogue.cuh"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

// Aligned rows in global memory.
struct Rows {
  const uint8_t* data;
  int64_t step;
  int64_t count;
  int64_t bytes;  // in a row; a kernel gets zeros past them
};

// A tile of `Height` rows of `Pieces` 16-byte pieces. Pieces trade places inside each 128 bytes by a key of their row,
// so that neither the copies nor the fragment loads have bank conflicts, and no byte is spent on padding.
template <int Height, int Pieces, int KeyTimes, int KeyOver>
struct SharedTile {
  static constexpr int bytes = 16 * Height * Pieces;

  static SCANT_DETAIL_DEVICE int offset(int row, int piece) {
    return 16 * ((row * Pieces + piece) ^ (row / KeyOver * KeyTimes & 7));
  }

  // offset(row + down, piece + along) from offset(row, piece), where neither sum carries. With constants for the two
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
          to_(offset(row(), piece())),
          rows_left_(static_cast<int>(min(rows.count - first_row, Height)) - row()) {}

    static SCANT_DETAIL_DEVICE int bytes_in(const Rows& rows, int64_t stage) {
      return static_cast<int>(max(min(rows.bytes - start(stage), 16), 0));
    }

    SCANT_DETAIL_DEVICE void copy_next(const Rows& rows, uint8_t* tile, int count) {
      const uint8_t* from = from_;
      SCANT_DETAIL_CUDA_UNROLL
      for (int r = 0; r < Height; r += Threads / Pieces, from += Threads / Pieces * rows.step) {
        if (r < rows_left_) copy_async_16(tile + moved(to_, r, 0), from, count);
      }
      from_ += 16 * Pieces;
    }

   private:
    static SCANT_DETAIL_DEVICE int row() { return static_cast<int>(static_cast<uint32_t>(thread_index()) / Pieces); }
    static SCANT_DETAIL_DEVICE int piece() { return thread_index() & (Pieces - 1); }
    static SCANT_DETAIL_DEVICE int64_t start(int64_t stage) { return 16 * (stage * Pieces + piece()); }

    const uint8_t* from_;
    int to_;
    int rows_left_;
  };
};

// A weight whose codes lie in rows along K.
template <class Rules>
struct ScaledRows {
  Rows w;
  ScaleWords<const uint8_t> scales;
  int scale_row_shift;  // 7 where 128 rows share their scales
  OuterScale w_scale;
  Rules rules;
};

// Also tells the epilogue what the decoder leaves to it.
template <class Decoder>
ScaledRows<typename Decoder::Rules> scaled_rows(const Matrix& w, Epilogue& epilogue) {
  epilogue.gain = Decoder::gain(w.format);
  epilogue.w.is_prescaled = Decoder::takes_prescale;
  return {{w.data, w.row_step, w.rows, stored_bytes(w.format.element, w.cols)},
          scale_words(w),
          w.format.block_rows == 128 ? 7 : 0,
          epilogue.w,
          typename Decoder::Rules(w.format)};
}

// The RowScales::prescale of a row. Where blocks have scales, the outer scale is the global one.
template <class Decoder>
SCANT_DETAIL_DEVICE uint32_t prescale_of(const OuterScale& scale, int64_t row) {
  if (!Decoder::takes_prescale) return 0;
  return permute(as_bits(scale.prescale(Decoder::scale_span == 0 ? row : 0)), 0, 0x3232U);
}

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
