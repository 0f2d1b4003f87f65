// The product by ids on a card: one launch for all experts, whose kernel finds their tensors in a table. That is the
// streaming kernel where all experts lie alike and it reads them in place, and otherwise the f32 kernel.
#pragma once

#include "scant/cuda/gemm/f32.cuh"
#include "scant/cuda/gemm/gather.cuh"
#include "scant/cuda/gemm/stream.cuh"
#include "scant/cuda/ops/quant/convert.cuh"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

// Twice the rows that an expert gets on average, so that most have one segment. It never falls as the tokens grow.
inline int segment_height(const Routes& routes) {
  const int64_t wanted = int64_t{1} << log2_above(2 * ceil_div(routes.slots(), routes.experts), 6);
  return static_cast<int>(min(max(wanted, 8), routes.tokens));
}

inline int64_t max_segments(const Routes& routes, int height) {
  return min(routes.slots(), routes.slots() / height + int64_t{routes.experts});
}

inline MmaRoute route_by_ids(const RoutedProblem& p, int part, const Card& card) {
  const MatmulProblem one = p.product(part, 0, p.x.rows);
  const std::optional<Copies> copies = mma_copies(one.w);
  if (p.full_precision || one.w.cols == 0 || !p.parts[part].set->lie_alike || !copies || copies->codes ||
      copies->scales)
    return {};
  const StreamFormat format = stream_format(one.w);
  int height = segment_height(p.routes);
  if (format.groups_for(height) == 0) height = 16;
  const int64_t segments = max(min(p.routes.slots(), p.routes.tokens == 1 ? INT32_MAX : p.routes.experts),
                               ceil_div(p.routes.slots(), height));
  const StreamShape shape = stream_shape(format, height, one.w.rows, stored_cols(one.w), card, segments);
  if (shape.stages == 0 || max_segments(p.routes, shape.tokens) * shape.row_tiles > INT32_MAX / 2 / shape.k_tiles)
    return {};
  return stream_route(one, shape);
}

struct RoutedScratch {
  RoutedScratch(const RoutedProblem& p, const Card& card, uint8_t* base) : memory(base, device_alignment) {
    rows.routes = p.routes;
    rows.slots_per_row = static_cast<uint32_t>(p.slots_per_row);
    rows.list = memory.take<Segment>(p.routes.slots() + 1);
    rows.order = memory.take<int32_t>(p.routes.slots());
    rows.count = memory.take<int32_t>(1);
    partials.data =
        memory.take(2 * card.multiprocessors * int64_t{4} * segment_height(p.routes) * stream_warps * band_rows);
  }

  // Both parts' copies of x lie at one place.
  MutMatrix place_x(const RoutedProblem& p, int part, const MmaRoute& route, int64_t& bytes) const {
    Arena rest = memory;
    const Matrix& w = p.parts[part].set->first();
    const MutMatrix x = place(unscaled(route.half), w.sorted.length != 0 ? p.routes.slots() : p.x.rows, stored_cols(w),
                              {route.prepare_x}, rest);
    bytes = max(bytes, rest.used());
    return x;
  }

  Arena memory;
  RoutedRows rows;
  MutMatrix partials;
};

template <int Lazy = 0>
struct ExpertOps {
  static int64_t scratch_bytes(const ContextState& state, const RoutedProblem& p) {
    const Card& card = queue_of(state).gpu->card;
    const RoutedScratch scratch(p, card, nullptr);
    int64_t bytes = 0;
    for (int part = 0; part < p.count; ++part) scratch.place_x(p, part, route_by_ids(p, part, card), bytes);
    return bytes;
  }

  static void describe(const ContextState& state, const RoutedProblem& p, Text& text) {
    const MmaRoute route = route_by_ids(p, 0, queue_of(state).gpu->card);
    if (route.tiling == Tiling::stream) return describe_mma(text, p.product(0, 0, p.x.rows), route);
    text.add("f32");
    if (!p.full_precision && !p.parts[0].set->first().is_dense())
      text.add("; the tensor cores need the experts repacked, and alike");
  }

  static Status run(const ContextState& state, const RoutedProblem& p, uint8_t* memory) {
    return on_device("experts", state, [&](const Queue& queue) { return run_parts(queue, p, memory); });
  }

  static Status upload(const ContextState& state, ExpertSet& set) {
    const char* op = "expert_weights";
    return on_device(op, state, [&](const Queue& queue) -> Status {
      const RuntimeApi& runtime = queue.gpu->runtime;
      const std::size_t bytes = set.experts.size() * sizeof(ExpertMatrix);
      void* table = nullptr;
      SCANT_DETAIL_TRY(checked(op, "cudaMalloc", runtime.device_alloc(&table, bytes)));
      set.table.reset(static_cast<ExpertMatrix*>(table), [gpu = queue.gpu](ExpertMatrix* owned) {
        if (const DeviceScope scope(gpu->runtime, gpu->index); scope.ok()) gpu->runtime.free_device(owned);
      });
      SCANT_DETAIL_TRY(checked(op, "cudaMemcpyAsync",
                               runtime.copy(table, set.experts.data(), bytes, cudaMemcpyHostToDevice, queue.stream)));
      return checked(op, "cudaStreamSynchronize", runtime.synchronize_stream(queue.stream));
    });
  }

  static constexpr ExpertKernels kernels{scratch_bytes, describe, run, nullptr, upload};

 private:
  static Status run_parts(const Queue& queue, const RoutedProblem& p, uint8_t* memory) {
    const char* op = "experts";
    const RoutedScratch scratch(p, queue.gpu->card, memory);
    int sorted_height = 0;
    const Matrix* converted_for = nullptr;
    for (int part = 0; part < p.count; ++part) {
      const MmaRoute route = route_by_ids(p, part, queue.gpu->card);
      const ExpertMatrix& first = p.parts[part].set->experts[0];
      const int height = route.tiling == Tiling::stream ? route.stream.tokens : Panel::size;
      RoutedRows rows = scratch.rows;
      rows.table = p.parts[part].set->table.get();
      if (p.routes.tokens == 1 && !p.clears) {
        rows.list = nullptr;
      } else if (std::exchange(sorted_height, height) != height) {
        SCANT_DETAIL_TRY(sort_slots<Lazy>(op, queue, rows, height, p.clears ? p.parts[part].y : MutMatrix()));
      }
      const Epilogue epilogue{p.parts[part].y, {}, outer_scale(first.w), first.bias};
      if (route.tiling == Tiling::f32) {
        const int64_t segments = rows.list != nullptr ? max_segments(p.routes, height) : p.routes.slots();
        SCANT_DETAIL_TRY(run_f32<true, Lazy>(queue, p.x, first.w, epilogue, segments, rows));
        continue;
      }
      int64_t unused = 0;
      const MutMatrix x = scratch.place_x(p, part, route, unused);
      if (first.w.sorted.length != 0) {
        SCANT_DETAIL_TRY(gather_inputs<Lazy>(op, queue, p.x, first.w.sorted.input, x, rows));
        rows.slots_per_row = 1;
      } else if (route.prepare_x) {
        if (converted_for == nullptr || converted_for->format != first.w.format)
          SCANT_DETAIL_TRY(convert<Lazy>(op, queue, p.x, x, Conversion::widen));
        converted_for = &first.w;
      }
      MmaCall call{queue, route, route.prepare_x ? as_input(x) : p.x, first.w, epilogue, scratch.partials, rows};
      SCANT_DETAIL_TRY(stream<Lazy>(call));
    }
    return {};
  }
};

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
