// From the sums of a block's warps to y, in the streaming kernel.
//
// A tile that several blocks share goes through the workspace: each block writes its part, and the last to arrive adds
// them all. Parts are always added in the order of K, so no bit depends on timing, and no block waits for another.
#pragma once

#include "scant/cuda/gemm/accumulators.cuh"
#include "scant/cuda/gemm/stream_job.cuh"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

// Matrices of f32 that add up to a tile's sums, as one thread sees its four columns of them.
struct Parts {
  // Rows `first`, first + `step` and so on, of those below `end`. Loads take far longer than their sums, so four parts
  // of all these rows are read at once.
  template <int Count>
  SCANT_DETAIL_DEVICE void add(Fragment<4> (&sums)[Count], int first, int step, int end) const {
    SCANT_DETAIL_CUDA_NO_UNROLL
    for (int part = 0; part < count; part += 4) {
      Words<4> values[4 * Count] = {};
      SCANT_DETAIL_CUDA_UNROLL
      for (int i = 0; i < 4 * Count; ++i) {
        const int row = first + i / 4 * step;
        if (part + i % 4 < count && row < end)
          values[i] = load<Words<4>>(data + ((part + i % 4) * part_step + row * row_step));
      }
      SCANT_DETAIL_CUDA_UNROLL
      for (int i = 0; i < 4 * Count; ++i) add_words(sums[i / 4], values[i]);
    }
  }

  const uint8_t* data;
  int row_step;
  int part_step;
  int count;
};

// Whether this block is the last of `blocks` to arrive; one thread asks, between two barriers. The last one clears the
// counter for the next kernel.
SCANT_DETAIL_DEVICE bool arrives_last(uint32_t* counter, int blocks) {
  fence_device();
  if (atomic_add(counter, 1) + 1 != static_cast<uint32_t>(blocks)) return false;
  fence_device();
  store(counter, 0U);
  return true;
}

// Ends the block's part of the tile at `at`. The warps' sums pass through `stage`, some rows of x at a time.
template <int Groups>
SCANT_DETAIL_DEVICE void finish_tile(const StreamJob& job, const Cursor& at, const WarpPlace& warp,
                                     Accumulators<Groups>& sums, uint8_t* stage) {
  // What depends on this is then computed here, and takes no registers from the inner loop.
  const int thread = in_register(thread_index());
  constexpr int batch = Groups == 8 ? 4 : Groups == 4 ? 2 : 1;
  const StreamShape& shape = job.shape;
  const Epilogue& e = job.epilogue;
  const StreamTile tile = at.tile(job);
  const int column = 4 * thread & (shape.rows() - 1);
  const int own_token = thread >> (3 + shape.row_warps_log2);
  const int token_step = 32 >> shape.row_warps_log2;
  Matrix bias = e.bias;
  OuterScale w_scale = e.w;
  if (job.routed.is_routed()) {
    bias.data = load_pointer(tile.expert->bias.data);
    w_scale.data = load_pointer(job.outer_is_global ? tile.expert->w.global_scale : tile.expert->w.scale);
  }
  const Columns columns(e, tile.n + column, bias, w_scale);

  const auto first_slab = static_cast<uint32_t>((at.token_tile * shape.row_tiles + at.row_tile) * shape.k_tiles);
  const uint32_t share = job.share();
  const auto first_block = static_cast<int>(first_slab / share);
  const int blocks =
      static_cast<int>((first_slab + static_cast<uint32_t>(shape.k_tiles) - 1) / share) - first_block + 1;
  // The next tile that is split begins in this one's last block or later, so their parts do not meet.
  const int row_bytes = 4 * shape.rows();
  const int part_bytes = shape.tokens * row_bytes;
  uint8_t* partials = blocks > 1 ? job.partials + (2 * first_block * part_bytes + 4 * column) : nullptr;

  const int pitch = row_bytes + 16;
  const int pass = shape.stage_bytes / (8 * stream_warps * warp_sums_bytes) * 8;
  SCANT_DETAIL_CUDA_NO_UNROLL
  for (int first = 0; first < tile.tokens + (blocks > 1 ? pass : 0); first += pass) {
    const bool adds_blocks = first >= tile.tokens;
    const int tokens = adds_blocks ? tile.tokens : min_i32(tile.tokens - first, pass);
    sync_block();  // the stage is free, and the block's part is written
    if (adds_blocks) {
      if (thread == 0) store(stage, arrives_last(job.arrivals + first_block, blocks) ? 1 : 0);
    } else {
      uint8_t* own = stage + warp.k_tile * pass * pitch + 4 * warp.row + 4 * (thread & 28);
      SCANT_DETAIL_CUDA_UNROLL
      for (int i = 0; i < 2 * Groups; ++i) {
        const int token = i / 2 * 8 + i % 2 + 2 * (thread & 3) - first;
        if (token >= 0 && token < tokens) store(own + token * pitch, words_of(sums.sums(i)));
      }
    }
    sync_block();
    if (adds_blocks && load<int>(stage) == 0) return;
    const Parts parts = adds_blocks ? Parts{partials, row_bytes, part_bytes, blocks}
                                    : Parts{stage + 4 * column, pitch, pass * pitch, shape.k_warps()};
    SCANT_DETAIL_CUDA_NO_UNROLL
    for (int token = own_token; token < tokens && tile.n + column < e.y.cols;) {
      Fragment<4> totals[batch] = {};
      parts.add(totals, token, token_step, tokens);
      // Unrolled, this would be large. The totals move down a place each time, which keeps them in registers.
      SCANT_DETAIL_CUDA_NO_UNROLL
      for (int i = 0; i < batch && token < tokens; ++i, token += token_step) {
        const int row = adds_blocks ? token : first + token;
        if (blocks > 1 && !adds_blocks) {
          const int part = static_cast<int>(block_index()) - first_block;
          store(partials + (part * part_bytes + row * row_bytes), words_of(totals[0]));
        } else {
          const int64_t m = job.routed.y_row(tile.m + row);
          columns.write(totals[0], e.x.at(m), AddingWriter{e.addend, e.y, m, tile.n + column});
        }
        SCANT_DETAIL_CUDA_UNROLL
        for (int j = 1; j < batch; ++j) totals[j - 1] = totals[j];
      }
    }
  }
}

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
