// The streaming kernel: the tensor-core matmul for few rows of x, which memory bounds. It reads each weight once for
// every 64 rows.
//
// A multiprocessor holds one block, which keeps a ring of stages filled with cp.async. One cursor copies rounds, and
// another multiplies them a ring's length behind, so the copies go on from one tile into the next. All that is
// irregular happens between runs of like rounds, which leaves the inner loop one counter.
#pragma once

#include "scant/cuda/gemm/operands.cuh"
#include "scant/cuda/gemm/stream_sums.cuh"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

// One thread's share of the copies of x. Eight threads take a k-tile of a row, in two lines of 128 bytes.
template <int Groups>
class XFeeder {
  // The block takes 32 k-tiles of rows in a pass. With one group of rows, that is all of a round.
  static constexpr int rows = Groups < 4 ? 8 * Groups : 32;
  static constexpr int k_tiles = 32 / rows;
  static constexpr int row_passes = 8 * Groups / rows;
  static constexpr int k_passes = Groups == 1 ? 1 : max_k_warps(Groups, 1) / k_tiles;
  static constexpr int k_tile_bytes = 2 * k_tile_cols;

 public:
  // Rows past x's reach only sums that are not stored. A thread whose second row is one copies its first again, which
  // spares the predicates.
  SCANT_DETAIL_DEVICE XFeeder(const StreamJob& job, const StreamTile& tile, int first, int count) {
    const int rows_log2 = Groups == 1 ? 2 + job.shape.row_warps_log2 : Groups == 2 ? 4 : 5;
    const int row = own_thread() / 8 & ((1 << rows_log2) - 1);
    const int k_tile = own_thread() / 8 >> rows_log2;
    along_ = k_tile * k_tile_bytes + own_thread() % 8 * 16;
    left_ = row < tile.tokens ? count - k_tile : 0;
    SCANT_DETAIL_CUDA_UNROLL
    for (int r = 0; r < row_passes; ++r) {
      const int own = row + r * rows;
      const int read = own < tile.tokens ? own : (row < tile.tokens ? row : 0);
      from_[r] = global_in_register(job.x.data + job.routed.x_row(tile.m + read) * job.x.step +
                                    int64_t{first} * k_tile_bytes + (along_ - job.x_advance));
      to_[r] = shared_in_register(shared_memory() + stream_warps * job.shape.record_pitch + own * job.shape.x_pitch +
                                  along_);
    }
  }

  SCANT_DETAIL_DEVICE void fill(const StreamJob& job, int stage) {
    SCANT_DETAIL_CUDA_UNROLL
    for (const uint8_t*& from : from_) from = global_in_register(from + static_cast<uint32_t>(job.x_advance));
    SCANT_DETAIL_CUDA_UNROLL
    for (int line = 0; line < 2 * k_passes; ++line) {
      SCANT_DETAIL_CUDA_UNROLL
      for (int r = 0; r < row_passes; ++r)
        copy_async_16_if(line / 2 * k_tiles < left_, to_[r] + stage + offset(line), from_[r] + offset(line));
    }
  }

  // Copies zeros past K, and leaves fill() nothing to do.
  SCANT_DETAIL_DEVICE void fill_edge(const StreamJob& job, int stage, int first) {
    const auto bytes = static_cast<int>(min(job.x.bytes - int64_t{first} * k_tile_bytes, 4096)) - along_;
    SCANT_DETAIL_CUDA_NO_UNROLL
    for (int line = 0; line < 2 * k_passes && (line >> 1) * k_tiles < left_; ++line) {
      const int at = offset(line);
      SCANT_DETAIL_CUDA_UNROLL
      for (int r = 0; r < row_passes; ++r)
        copy_async_16(to_[r] + stage + at, from_[r] + (at + job.x_advance), bytes > at ? min_i32(bytes - at, 16) : 0);
    }
    left_ = 0;
  }

 private:
  static SCANT_DETAIL_DEVICE int offset(int line) { return (line >> 1) * k_tiles * k_tile_bytes + (line & 1) * 128; }

  const uint8_t* from_[row_passes];
  uint8_t* to_[row_passes];
  int along_;
  int left_;  // k-tiles, from the thread's first on
};

// The lane's pairs of x in a stage: 16 bytes for each step and each group of 8 rows.
template <int Groups, int Run>
struct LaneX {
  using Lane = Accumulators<Groups>;
  static constexpr int groups = Groups;

  SCANT_DETAIL_DEVICE LaneX(const StreamShape& shape, const WarpPlace& warp) {
    SCANT_DETAIL_CUDA_UNROLL
    for (int group = 0; group < Groups; ++group) {
      at[group] = shared_in_register(shared_memory() + stream_warps * shape.record_pitch +
                                     min_i32(8 * group + Lane::g(), shape.tokens - 1) * shape.x_pitch +
                                     2 * (k_tile_cols * warp.k_tile + Run * Lane::t()));
    }
  }

  template <class Half>
  SCANT_DETAIL_DEVICE void multiply(Accumulators<Groups>& sums, const StepWeights& w, int step) const {
    const int along = stage + (Run == 8 ? 64 * step : step / 2 * 128 + step % 2 * 16);
    SCANT_DETAIL_CUDA_UNROLL
    for (int group = 0; group < Groups; ++group) sums.template add<Half>(group, w, load<Words<4>>(at[group] + along));
  }

  int stage = 0;
  const uint8_t* at[Groups];
};

// Waits for the oldest stage of a ring. cp.async counts groups by a constant, so a shorter ring takes several waits.
template <int MaxStages>
SCANT_DETAIL_DEVICE void wait_for_stage(int stages) {
  wait_copies<MaxStages - 2>();
  if constexpr (MaxStages > 2) {
    if (stages < MaxStages) wait_for_stage<MaxStages - 1>(stages);
  }
}

template <class Source, int Groups>
class StreamBlock {
  using Inputs = typename Source::Inputs;

 public:
  SCANT_DETAIL_DEVICE StreamBlock(const Inputs& in, const StreamJob& job)
      : in_(in),
        job_(job),
        warp_(job.shape),
        copied_(job.shape, job.slabs(), job.share()),
        multiplied_(copied_),
        record_(shared_in_register(shared_memory() + warp_.index * job.shape.record_pitch)),
        x_(job.shape, warp_) {}

  // Brings the first rounds into L2, which is all that a kernel may do while the one before it runs.
  SCANT_DETAIL_DEVICE void prefetch_weights() const {
    const StreamShape& shape = job_.shape;
    const int64_t n = int64_t{copied_.row_tile} * shape.rows() + warp_.row;
    const int end =
        min_i32(copied_.k_tile + min_i32(copied_.left, (shape.stages - 1) * shape.k_warps()), shape.k_tiles);
    SCANT_DETAIL_CUDA_NO_UNROLL
    for (int k_tile = copied_.k_tile + warp_.k_tile; has_rows(n) && k_tile < end; k_tile += shape.k_warps())
      prefetch(Source::line(in_, n, k_tile));
  }

  SCANT_DETAIL_DEVICE void run() {
    const StreamShape& shape = job_.shape;
    int lead = shape.stages - 1;  // rounds that only copy
    SCANT_DETAIL_CUDA_NO_UNROLL
    while (multiplied_.left > 0) {
      const int whole_end = copied_.row_tile < job_.whole_row_tiles ? job_.whole_k_tiles : 0;
      const Rounds copies = copied_.left > 0 ? copied_.rounds(shape, whole_end) : Rounds{INT32_MAX, 0};
      const Rounds products = lead > 0 ? Rounds{lead, 0} : multiplied_.rounds(shape, shape.k_tiles);
      const int count = min_i32(copies.count, products.count);
      run_rounds(count, copies.k_tiles, copied_.k_tile + copies.k_tiles > whole_end, products.k_tiles);
      if (copies.k_tiles != 0 && copied_.advance(shape, count * copies.k_tiles)) copied_.next_tile(shape);
      if (lead > 0) {
        lead -= count;
      } else if (multiplied_.advance(shape, count * products.k_tiles)) {
        if constexpr (Source::flags_nans) sums_.poison(nan_flags_);
        finish_tile(job_, multiplied_, warp_, sums_, shared_memory() + spent_);
        sums_ = {};
        SCANT_DETAIL_CUDA_UNROLL
        for (uint32_t& flags : nan_flags_) flags = 0;
        multiplied_.next_tile(shape);
      }
    }
  }

 private:
  struct Feeders {
    typename Source::Feeder w;
    XFeeder<Groups> x;
  };

  SCANT_DETAIL_DEVICE bool has_rows(int64_t n) const { return n < job_.epilogue.y.cols; }

  SCANT_DETAIL_DEVICE Inputs inputs_of(const StreamTile& tile) const {
    Inputs in = in_;
    if (job_.routed.is_routed()) Source::point_at(tile.expert->w, in);
    return in;
  }

  // `count` rounds that each copy and multiply so many k-tiles. There is only one if its copies meet an edge.
  SCANT_DETAIL_DEVICE void run_rounds(int count, int copies, bool meets_edge, int products) {
    const StreamTile tile = copied_.tile(job_);
    const RecordPlace place{tile.n + warp_.row, copied_.k_tile + warp_.k_tile, job_.shape.k_warps(), record_,
                            warp_.k_tile < copies && has_rows(tile.n + warp_.row) && tile.tokens > 0};
    Feeders feeders{{inputs_of(tile), place}, {job_, tile, copied_.k_tile, copies}};
    if (copies != 0 && meets_edge) {
      sync_block();  // all are done with the spent stage
      feeders.w.fill_edge(in_, spent_, place);
      feeders.x.fill_edge(job_, spent_, copied_.k_tile);
    }
    const StreamTile band = multiplied_.tile(job_);
    const int multiplies =
        in_register(warp_.k_tile < products && has_rows(band.n + warp_.row) && band.tokens > 0 ? 1 : 0);
    if constexpr (Source::has_f16) {
      if (job_.in_f16) return loop_in<F16Pair>(count, feeders, band, multiplies != 0);
    }
    loop_in<Bf16Pair>(count, feeders, band, multiplies != 0);
  }

  // One kernel has a loop for each type and Reader, since the rest of it takes longer to compile than they do.
  template <class Half>
  SCANT_DETAIL_DEVICE void loop_in(int count, Feeders& feeders, const StreamTile& band, bool multiplies) {
    if constexpr (Source::has_fine) {
      if (in_.rules.is_fine) return loop<Half, true>(count, feeders, band, multiplies);
    }
    loop<Half, false>(count, feeders, band, multiplies);
  }

  // Every round commits a group, if only an empty one, so that waiting can count them.
  template <class Half, bool Fine>
  SCANT_DETAIL_DEVICE void loop(int count, Feeders& feeders, const StreamTile& band, bool multiplies) {
    const StreamShape& shape = job_.shape;
    const typename Source::template Reader<Half, Fine> reader(inputs_of(band), record_, band.n + warp_.row);
    SCANT_DETAIL_CUDA_NO_UNROLL
    do {
      wait_for_stage<max_stages(Source::bits)>(shape.stages);
      sync_block();  // the next stage has come for all, and all are done with the spent one
      feeders.w.template fill<Fine>(in_, spent_);
      feeders.x.fill(job_, spent_);
      commit_copies();
      spent_ += shape.stage_bytes;
      x_.stage = spent_ = spent_ == job_.ring_bytes ? 0 : spent_;
      if (multiplies) reader.add(in_, spent_, x_, sums_, nan_flags_);
    } while (--count != 0);
  }

  const Inputs& in_;
  const StreamJob& job_;
  WarpPlace warp_;
  Cursor copied_;
  Cursor multiplied_;
  uint8_t* record_;  // the warp's, in the first stage
  LaneX<Groups, Source::run> x_;
  int spent_ = 0;  // the offset of the stage that was last multiplied, and is next filled
  Accumulators<Groups> sums_;
  uint32_t nan_flags_[4] = {};
};

template <class Source, int Groups>
SCANT_DETAIL_KERNEL(32 * stream_warps, 1)
stream_kernel(const MmaParams<typename Source::Inputs, StreamJob> p) {
  let_next_kernel_start();
  const bool is_routed = p.job.routed.is_routed();
  if (is_routed) wait_for_last_kernel();  // which may write the ids
  StreamBlock<Source, Groups> block(p.in, p.job);
  if (!is_routed) {
    block.prefetch_weights();
    wait_for_last_kernel();
  }
  block.run();
}

template <class Source, int Groups = 1>
auto stream_kernel_for(int groups) -> void (*)(MmaParams<typename Source::Inputs, StreamJob>) {
  if constexpr ((Source::groups & Groups) != 0) {
    if (groups == Groups) return stream_kernel<Source, Groups>;
  }
  if constexpr (Groups < 8) {
    return stream_kernel_for<Source, 2 * Groups>(groups);
  } else {
    return nullptr;
  }
}

template <class Source>
Status run_stream(MmaCall& call) {
  const StreamShape& shape = call.route.stream;
  const Card& card = call.queue.gpu->card;
  if (shape.blocks() > card.multiprocessors) {  // there is a counter for each
    return refuse("matmul", "the card has ", card.multiprocessors, " multiprocessors, but the plan was tuned for ",
                  shape.blocks(), " or more");
  }
  const bool in_f16 = call.route.half == DType::f16;
  const typename Source::Inputs in = Source::inputs(call.w, in_f16, call.epilogue);
  const StreamJob job{call.x_rows(),
                      call.epilogue,
                      shape,
                      shape.stages * shape.stage_bytes,
                      2 * k_tile_cols * shape.k_warps(),
                      static_cast<int>(call.x.cols / k_tile_cols),
                      Source::whole_row_tiles(call.w, shape),
                      in_f16,
                      call.sums.data,
                      call.queue.arrivals(),
                      call.routed,
                      !call.w.in_records() && !call.w.format.has_row_scales()};
  // With room for two blocks, those of a kernel that starts early would crowd onto the multiprocessors that are free
  // first.
  const int limit = card.shared_bytes;
  const auto shared_bytes =
      static_cast<int>(max(shape.stages * shape.stage_bytes, call.queue.built_for >= 90 ? limit / 2 + 128 : 0));
  return launch("matmul", call.queue, stream_kernel_for<Source>(shape.groups),
                {call.routed.list != nullptr ? card.multiprocessors : shape.blocks(), 32 * stream_warps, shared_bytes,
                 true, limit},
                MmaParams<typename Source::Inputs, StreamJob>{in, job});
}

template <int = 0>
Status stream(MmaCall& call) {
  return with_streamed(call.w, [&](auto format) { return run_stream<StreamSource<decltype(format)>>(call); });
}

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
