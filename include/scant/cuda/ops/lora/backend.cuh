// The CUDA back end of the lora ops. Whatever the adapters are, a table takes two to four launches:
//   sort_rows  only for many ids, to bring together the rows that share one
//   shrink     x A, with K split over blocks
//   add_parts  unless they are so few that update adds them
//   update     y += scale * (x A B + C)
// DoRA's gains take one more, before the base product for its inputs or after it for its outputs.
#pragma once

#include "scant/cuda/formats/staging.hpp"
#include "scant/cuda/ops/lora/f32.cuh"
#include "scant/cuda/ops/lora/gains.cuh"
#include "scant/cuda/ops/lora/shrink.cuh"
#include "scant/cuda/ops/lora/update.cuh"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

template <int Lazy = 0>
class LoraOps {
  static constexpr int64_t max_parts = PartialSums::max_parts;
  // Up to this many rows, a call is bound by latency: segments are half as high, and kernels prefetch their factors.
  static constexpr int64_t max_latency_rows = 1024;
  // The maximum of partial sums that each block of update may add for itself.
  static constexpr int64_t max_totals = 8192;
  // Blocks for each multiprocessor. Many rows get several waves, which evens out their ends.
  static constexpr int64_t shrink_blocks = 2;
  static constexpr int64_t update_blocks = 2;
  static constexpr int64_t waves = 4;

  struct Scratch {
    Segment* list;
    int32_t* order;
    float* sums;
  };

  static int64_t sums_pitch(const LoraProblem& p) { return round_up(p.adapters.max_rank, 8); }
  static int height_for(int64_t rows) { return rows <= max_latency_rows ? segment_rows / 2 : segment_rows; }

  static int64_t blocks_wanted(const Queue& queue, int64_t rows, int64_t each) {
    return each * queue.gpu->card.multiprocessors * (rows <= max_latency_rows ? 1 : waves);
  }

  // K is split only while there are fewer blocks than wanted.
  static Scratch place(const Queue& queue, const LoraProblem& p, Arena& memory) {
    const int64_t rows = p.y.rows;
    const int64_t listed = p.adapters.ids != nullptr ? rows : 0;
    const int64_t filling = segment_rows * blocks_wanted(queue, rows, shrink_blocks);
    return {memory.take<Segment>(listed), memory.take<int32_t>(listed),
            memory.take<float>(min(max_parts * rows, max(rows, filling)) * sums_pitch(p))};
  }

  static Status check_sizes(const char* op, int64_t rows, int64_t in, int64_t out) {
    if (max(rows, max(in, out)) <= int64_t{1} << 30) return {};
    return fail(StatusCode::unsupported, op, ": the rows, in and out are ", Dims{rows, in, out},
                ", but on CUDA each must be at most 2^30");
  }

  static bool has_half_vectors(const Matrix& m) {
    return size_of(m.format.element) == 2 && m.cols % 8 == 0 && has_aligned_rows(m);
  }

  static Status shrink(const char* op, const Queue& queue, const Segments& segments, const Matrix& x,
                       PartialSums& sums) {
    const int64_t slices = ceil_div(sums.pitch, ShrinkParams::slice);
    const int64_t wanted = blocks_wanted(queue, x.rows, shrink_blocks);
    const int64_t parts = max(min(wanted / (segments.expected * slices), max_parts), 1);
    const int64_t span = round_up(ceil_div(max(x.cols, 1), parts), 256);
    sums.parts = static_cast<int>(ceil_div(max(x.cols, 1), span));
    const bool fast = has_half_vectors(x);
    return launch(op, queue, fast ? shrink_kernel<Lazy> : shrink_f32_kernel<Lazy>,
                  {segments.blocks(sums.parts * slices, wanted), lora_threads,
                   fast ? ShrinkTiles::bytes : F32Tile::shared_bytes, true},
                  ShrinkParams{segments, elements_of(x), sums, static_cast<int>(span), static_cast<uint32_t>(slices),
                               x.rows <= max_latency_rows});
  }

  static Status update(const char* op, const Queue& queue, UpdateParams p, bool fast) {
    const Segments& segments = p.segments;
    const int64_t wanted = blocks_wanted(queue, segments.rows, update_blocks);
    const int64_t width = fast ? 256 : Panel::size;
    const int64_t span = width * min(ceil_div(segments.expected * ceil_div(segments.out, width), wanted), 16);
    p.span = static_cast<int>(span);
    p.spans = static_cast<uint32_t>(ceil_div(segments.out, span));
    p.prefetches = segments.rows <= max_latency_rows;
    p.error_word = queue.error_word;
    // At least shrink's shared memory, so that a multiprocessor that is set up for either kernel holds both.
    const auto panel_bytes = static_cast<int>(
        max(segments.height * LeftPanel::pitch(static_cast<int>(segments.adapters.max_rank)), ShrinkTiles::bytes));
    return launch(op, queue, fast ? update_kernel<Lazy> : update_f32_kernel<Lazy>,
                  {segments.blocks(p.spans, wanted), lora_threads, fast ? panel_bytes : F32Tile::shared_bytes, true},
                  p);
  }

  static Status run(const char* op, const ContextState& state, const LoraProblem& p, uint8_t* scratch) {
    const Queue& queue = queue_of(state);
    const bool embeds = p.x.format.element == DType::i32;
    const int64_t rows = p.y.rows;
    const int64_t in = embeds ? p.embeddings.rows : p.x.cols;
    SCANT_DETAIL_TRY(check_sizes(op, rows, in, p.y.cols));
    Arena memory(scratch, device_alignment);
    const Scratch placed = place(queue, p, memory);

    UpdateParams next;
    Segments& segments = next.segments = Segments(p.adapters, rows, in, p.y.cols, height_for(rows), state.device());
    if (segments.gains_from_sort()) SCANT_DETAIL_TRY(sort_rows<Lazy>(op, queue, segments, placed.list, placed.order));
    next.y = p.y;
    next.strength = p.strength;
    next.in_place = p.accumulate;
    if (p.accumulate) next.old = elements_of(p.y);
    if (embeds) next.old = elements_of(p.embeddings);
    next.table = p.embeddings;
    if (embeds) next.tokens = elements_of(p.x);
    // The factors of a product may be rounded to bf16 only if an input has 16 bits.
    const bool fast = size_of(p.x.format.element) == 2 && has_half_vectors(as_input(p.y)) &&
                      p.adapters.max_rank <= LeftPanel::max_rank;
    if (embeds || sums_pitch(p) == 0) return update(op, queue, next, fast);

    PartialSums sums{placed.sums, sums_pitch(p), rows * sums_pitch(p)};
    SCANT_DETAIL_TRY(shrink(op, queue, segments, p.x, sums));
    next.left = {reinterpret_cast<const uint8_t*>(sums.data), 4 * sums.pitch, 4, DType::f32};
    next.follows_shrink = true;
    if (sums.parts == 1) return update(op, queue, next, fast);
    if (fast && ceil_div(rows, segments.expected) * sums.pitch * sums.parts <= max_totals) {
      next.sums = sums;
    } else {
      SCANT_DETAIL_TRY(
          launch(op, queue, add_parts_kernel<Lazy>, {ceil_div(sums.part_step, 2 * 128), 128, 0, true}, sums));
    }
    return update(op, queue, next, fast);
  }

  // y = old + scale * (left B + C), for the B and C of `slot`.
  static Status add_product(const ContextState& state, const Matrix& old, const Factor& left, const SlotState& slot,
                            const MutMatrix& y) {
    if (y.rows == 0 || y.cols == 0) return {};
    UpdateParams p;
    RowAdapters one;
    one.run = y.rows;
    one.max_rank = slot.rank;
    one.first = slot;
    p.segments = Segments(one, y.rows, 0, y.cols, height_for(y.rows), state.device());
    p.left = left;
    p.old = old.rows != 0 ? elements_of(old) : Factor();
    p.y = y;
    // The tensor cores round nothing only if both factors have one 16-bit type.
    const bool exact = left.dtype == slot.b.dtype && left.dtype != DType::f32;
    const bool vectors =
        old.format.element == y.format.element && has_half_vectors(old) && has_half_vectors(as_input(y));
    return update("fuse_lora", queue_of(state), p, exact && vectors && slot.rank <= LeftPanel::max_rank);
  }

  static Status fuse(const ContextState& state, const LoraFuseProblem& p, uint8_t* /*scratch*/) {
    SCANT_DETAIL_TRY(check_sizes("fuse_lora", 1, p.w.cols, p.w.rows));
    return on_device("fuse_lora", state, [&](const Queue& /*queue*/) {
      SlotState slot = p.slot;
      slot.rank = 0;
      SCANT_DETAIL_TRY(add_product(state, p.bias, {}, slot, p.fused_bias));
      slot = p.slot;
      slot.c = {};
      if (p.fused.has_contiguous_cols() && !p.fused.has_contiguous_rows())
        return add_product(state, transposed(p.w), p.slot.a, slot, transposed(p.fused));
      slot.b = transposed(p.slot.a);
      return add_product(state, p.w, transposed(p.slot.b), slot, p.fused);
    });
  }

  static int64_t apply_bytes(const ContextState& state, const LoraProblem& p) {
    Arena memory(nullptr, device_alignment);
    place(queue_of(state), p, memory);
    return memory.used();
  }

  static Status apply(const ContextState& state, const LoraProblem& p, uint8_t* scratch) {
    const char* op = p.x.format.element == DType::i32 ? "embed_lora" : "apply_lora";
    return on_device(op, state, [&](const Queue& /*queue*/) { return run(op, state, p, scratch); });
  }

  static Status apply_gains(const ContextState& state, const LoraGainProblem& p) {
    const char* op = "apply_lora";
    SCANT_DETAIL_TRY(check_sizes(op, p.to.rows, p.in, p.out));
    const GainParams params{Segments(p.adapters, p.to.rows, p.in, p.out, segment_rows, state.device()),
                            GridMapping(p.to.rows, ceil_div(p.to.cols, GainParams::width)),
                            elements_of(p.from),
                            p.bias.rows != 0 ? elements_of(p.bias) : Factor(),
                            p.to,
                            p.strength,
                            p.side};
    return on_device(op, state, [&](const Queue& queue) {
      return launch(op, queue, gains_kernel<Lazy>, starting_early(params.mapping.grid()), params);
    });
  }

  static int64_t fuse_bytes(const ContextState& /*state*/, const LoraFuseProblem& /*problem*/) { return 0; }

 public:
  static constexpr LoraKernels kernels{apply_bytes, apply, fuse_bytes, fuse, apply, apply_gains};
};

template <int Lazy = 0>
void add_lora_backends(ContextState& state) {
  state.add({"cuda", "segments", Ops::lora, 1, DeviceKind::cuda, 0, &LoraOps<Lazy>::kernels});
}

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
