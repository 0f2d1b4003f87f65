// The tensor-core matmul: one kernel text for every tiling and every format of weights.
#pragma once

#include "scant/cuda/matmul/epilogue.cuh"
#include "scant/cuda/matmul/warp.cuh"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

struct TiledJob {
  TiledInputs in;
  OuterScale w_scale;
  Epilogue epilogue;  // its y takes four columns at once, and its x scales are aligned
  int64_t part_step;  // from one split's y to the next
  int stages;
  int stages_per_split;
  uint32_t token_tiles;
  uint32_t row_tiles;
};

template <class Rules>
struct TiledParams {
  TiledJob job;
  Rules rules;
};

struct TilePlace {
  uint32_t token_tile;
  uint32_t row_tile;
  uint32_t split;
};

// Blocks that run together cover a band of 16 tiles of x, so that both operands come from L2.
SCANT_DETAIL_DEVICE TilePlace place_of_block(const TiledJob& job) {
  constexpr uint32_t band = 16;
  const uint32_t tiles = job.token_tiles * job.row_tiles;
  const uint32_t tile = block_index() % tiles;
  const uint32_t top = tile / job.row_tiles / band * band;
  const uint32_t height = smaller(band, job.token_tiles - top);
  const uint32_t inside = tile - top * job.row_tiles;
  return {top + inside % height, inside / height, block_index() / tiles};
}

SCANT_DETAIL_DEVICE void store_columns(uint8_t* to, DType format, const Run<4>& v) {
  if (format == DType::f32) {
    store(to, Words<4>{{as_bits(v.at[0]), as_bits(v.at[1]), as_bits(v.at[2]), as_bits(v.at[3])}});
  } else if (format == DType::bf16) {
    store(to, Words<2>{{pack_bf16(v.at[0], v.at[1]), pack_bf16(v.at[2], v.at[3])}});
  } else {
    store(to, Words<2>{{pack_f16(v.at[0], v.at[1]), pack_f16(v.at[2], v.at[3])}});
  }
}

template <Tiling Kind, class Format>
SCANT_DETAIL_KERNEL(shape_of(Kind).threads(), shape_of(Kind).blocks)
tiled_kernel(const TiledParams<typename Format::Rules> p) {
  using S = Stage<Kind, Format>;
  using Warp = WarpSums<Kind, Format>;
  const TiledJob& job = p.job;
  const TilePlace place = place_of_block(job);
  const int64_t m = int64_t{place.token_tile} * S::tokens;
  const int64_t n = int64_t{place.row_tile} * S::rows;
  const int first = static_cast<int>(place.split) * job.stages_per_split;
  const int end = first + job.stages_per_split < job.stages ? first + job.stages_per_split : job.stages;
  uint8_t* shared = shared_memory();

  // Every round commits a group, if only an empty one, so that waiting can count them.
  Feeder<Kind, Format> feeder(job.in, m, n, first);
  SCANT_DETAIL_CUDA_NO_UNROLL
  for (int i = 0; i < S::count - 1; ++i) {
    if (first + i < end) feeder.fill(job.in, first + i, shared + i * S::bytes);
    commit_copies();
  }
  Warp warp(job.w_scale, n, job.in.w.count);
  int current = 0;
  int spent = (S::count - 1) * S::bytes;
  SCANT_DETAIL_CUDA_NO_UNROLL
  for (int stage = first; stage < end; ++stage) {
    wait_copies<S::count - 2>();
    sync_block();  // this stage has come for all, and all are done with the one before
    warp.add(shared + current, (S::k_warps == 1 ? stage : Warp::k_warp()) & 1, p.rules, [&] {
      if (stage + S::count - 1 < end) feeder.fill(job.in, stage + S::count - 1, shared + spent);
      commit_copies();
    });
    spent = current;
    current = current == (S::count - 1) * S::bytes ? 0 : current + S::bytes;
  }
  warp.spread_nans();
  if constexpr (S::k_warps > 1) warp.gather(shared);

  const Epilogue& e = job.epilogue;
  const int64_t column = n + Warp::first_row() + 4 * Warp::g();
  if (Warp::k_warp() != 0 || column >= e.y.cols) return;
  const Columns columns(e, column);
  uint8_t* y = e.y.data + place.split * job.part_step + m * e.y.row_step + column * e.y.col_step;
  const auto tokens = static_cast<int>(least(e.y.rows - m, S::tokens));
  SCANT_DETAIL_CUDA_UNROLL
  for (int i = 0; i < S::tokens / 4; ++i) {
    const int token = Warp::token(i);
    if (token >= tokens) return;
    const float scale = e.x.data != nullptr ? load<float>(e.x.data + (m + token) * e.x.step) : 1.0F;
    store_columns(y + token * e.y.row_step, e.y.layout.format, columns.finished(warp.sums(i), scale));
  }
}

// x is aligned rows of the format's half type, and w is as mma_copies() wants it.
template <Tiling Kind, class Format>
Status run_tiled(const Queue& queue, const MmaRoute& route, const Matrix& x, const Matrix& w, Epilogue epilogue,
                 const MutMatrix& sums) {
  using S = Stage<Kind, Format>;
  epilogue.gain = Format::gain;
  epilogue.w.leads = Format::takes_lead;
  const int64_t part_step = sums.rows * sums.row_step;
  const int64_t token_tiles = ceil_div(x.rows, S::tokens);
  const int64_t row_tiles = ceil_div(w.rows, S::rows);
  const TiledInputs in{{x.data, x.row_step, x.rows, 2 * w.cols},
                       {w.data, w.row_step, w.rows, stored_bytes(w.layout.format, w.cols)},
                       scale_words(w),
                       w.layout.scaling == Scaling::block_128x128 ? 7 : 0,
                       static_cast<int>(S::whole_stages(w.cols))};
  const Epilogue only_sums{sums};
  const TiledJob job{in,
                     epilogue.w,
                     route.through_sums ? only_sums : epilogue,
                     part_step,
                     static_cast<int>(ceil_div(w.cols, S::depth)),
                     static_cast<int>(route.stages_per_split),
                     static_cast<uint32_t>(token_tiles),
                     static_cast<uint32_t>(row_tiles)};
  using Rules = typename Format::Rules;
  SCANT_DETAIL_TRY(launch("matmul", queue, tiled_kernel<Kind, Format>,
                          {token_tiles * row_tiles * route.splits, S::threads, S::count * S::bytes},
                          TiledParams<Rules>{job, Rules(w.layout)}));
  if (!route.through_sums) return {};
  return finish(queue, {sums.data, sums.row_step, part_step, route.splits}, epilogue);
}

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
