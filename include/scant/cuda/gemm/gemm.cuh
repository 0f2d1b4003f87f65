// The tensor-core GEMM: one kernel text for every tiling and every format of weights.
#pragma once

#include "scant/cuda/gemm/accumulators.cuh"
#include "scant/cuda/gemm/operands.cuh"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

SCANT_DETAIL_SHARED constexpr int stage_count(Tiling tiling, int stage_bytes) {
  return static_cast<int>(min(max_shared_bytes / stage_bytes, shape_of(tiling).stages));
}

// What a block has to do: its first rows of x and of w, and its stages.
struct BlockWork {
  int64_t m;
  int64_t n;
  int first;
  int end;
};

struct GemmJob {
  Epilogue epilogue;  // its y takes four columns at once, and its x scales are aligned
  int64_t part_step;  // from one split's y to the next
  int stages;
  int stages_per_split;
  uint32_t token_tiles;
  uint32_t row_tiles;
};

struct TilePlace {
  uint32_t token_tile;
  uint32_t row_tile;
  uint32_t split;
};

// Blocks that run together cover a band of 16 tiles of x, so that both operands come from L2.
SCANT_DETAIL_DEVICE TilePlace place_of_block(const GemmJob& job) {
  constexpr uint32_t band = 16;
  const uint32_t tiles = job.token_tiles * job.row_tiles;
  const uint32_t tile = block_index() % tiles;
  const uint32_t top = tile / job.row_tiles / band * band;
  const uint32_t height = min_u32(band, job.token_tiles - top);
  const uint32_t inside = tile - top * job.row_tiles;
  return {top + inside % height, inside / height, block_index() / tiles};
}

// A Warp multiplies stages. It also names its tiling, its Stage in shared memory, the Feeder that fills one, and
// Inputs.
template <class Warp>
SCANT_DETAIL_KERNEL(shape_of(Warp::kind).threads(), shape_of(Warp::kind).blocks)
gemm_kernel(const MmaParams<typename Warp::Inputs, GemmJob> p) {
  using S = typename Warp::Stage;
  const GemmJob& job = p.job;
  const TilePlace place = place_of_block(job);
  const int first = static_cast<int>(place.split) * job.stages_per_split;
  const int end = first + job.stages_per_split < job.stages ? first + job.stages_per_split : job.stages;
  const BlockWork work{int64_t{place.token_tile} * S::tokens, int64_t{place.row_tile} * S::rows, first, end};
  uint8_t* shared = shared_memory();
  typename Warp::Feeder feeder(p.in, work);
  begin_kernel();

  // Every round commits a group, if only an empty one, so that waiting can count them.
  SCANT_DETAIL_CUDA_NO_UNROLL
  for (int i = 0; i < S::count - 1; ++i) {
    if (first + i < end) feeder.fill(p.in, first + i, shared + i * S::bytes);
    commit_copies();
  }
  Warp warp(p.in, work);
  int current = 0;
  int spent = (S::count - 1) * S::bytes;
  SCANT_DETAIL_CUDA_NO_UNROLL
  for (int stage = first; stage < end; ++stage) {
    wait_copies<S::count - 2>();
    sync_block();  // this stage has come for all, and all are done with the one before
    warp.add_stage(p.in, stage, shared + current, [&] {
      if (stage + S::count - 1 < end) feeder.fill(p.in, stage + S::count - 1, shared + spent);
      commit_copies();
    });
    spent = current;
    current = current == (S::count - 1) * S::bytes ? 0 : current + S::bytes;
  }
  warp.finish();

  const int64_t m = work.m;
  const Epilogue& e = job.epilogue;
  const int64_t column = work.n + warp_rows * Warp::warp() + 4 * Warp::g();
  if (column >= e.y.cols) return;
  const Columns columns(e, column);
  const auto tokens = static_cast<int>(min(e.y.rows - m, S::tokens));
  SCANT_DETAIL_CUDA_UNROLL
  for (int i = 0; i < S::tokens / 4; ++i) {
    const int token = Warp::token(i);
    if (token >= tokens) return;
    store_columns(e, place.split * job.part_step, m + token, column, columns, warp.sums(i));
  }
}

template <class Warp>
Status run_gemm(MmaCall& call) {
  using S = typename Warp::Stage;
  const typename Warp::Inputs in = Warp::inputs(call);
  const int64_t token_tiles = ceil_div(call.x.rows, S::tokens);
  const int64_t row_tiles = ceil_div(call.w.rows, S::rows);
  const GemmJob job{call.kernel_epilogue(),
                    call.part_step(),
                    static_cast<int>(ceil_div(call.x.cols, S::depth)),
                    static_cast<int>(call.route.stages_per_split),
                    static_cast<uint32_t>(token_tiles),
                    static_cast<uint32_t>(row_tiles)};
  return launch("matmul", call.queue, gemm_kernel<Warp>,
                {token_tiles * row_tiles * call.route.splits, S::threads, S::count * S::bytes, true},
                MmaParams<typename Warp::Inputs, GemmJob>{in, job});
}

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
