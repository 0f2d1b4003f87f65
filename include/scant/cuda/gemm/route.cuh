// How our own kernels would run a problem. Pure functions of its formats, sizes and alignment.
#pragma once

#include <algorithm>
#include <vector>

#include "scant/cuda/gemm/stream_sources.cuh"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

// A warp always takes 32 rows of w by all of the block's rows of x. So no weight is decoded twice in a block.
inline constexpr int warp_rows = 32;

enum class Tiling : uint8_t { stream, tiles, large_tiles, deep_tiles, f32 };

struct TileShape {
  int tokens;  // rows of x
  int warps;   // side by side along N
  int blocks;  // that should fit a multiprocessor's registers
  int stages;  // in shared memory, if they fit
  int depth;   // along K in a stage

  SCANT_DETAIL_SHARED constexpr int rows() const { return warp_rows * warps; }
  SCANT_DETAIL_SHARED constexpr int threads() const { return 32 * warps; }
};

// Deep tiles serve weights stored as [K, N]. Large tiles, 128 x 256, keep the traffic from L2 within what an H100
// delivers at the rate of mma.sync.
SCANT_DETAIL_SHARED constexpr TileShape shape_of(Tiling tiling) {
  if (tiling == Tiling::deep_tiles) return {64, 4, 2, 3, 128};
  if (tiling == Tiling::tiles) return {64, 4, 3, 4, 64};
  return {128, 8, 1, 4, 64};
}

// The limits within which the GEMM splits K over blocks.
inline constexpr int min_split_k = 256;
inline constexpr int max_splits = 16;

struct MmaRoute {
  Tiling tiling = Tiling::f32;
  DType half = DType::bf16;  // what the tensor cores multiply in
  bool prepare_x = false;    // to aligned rows of `half`
  Copies w;
  int splits = 1;
  int64_t stages_per_split = 0;
  StreamShape stream;
  bool through_sums = false;  // the kernel writes f32 sums, and a second one makes y of them
};

static_assert(sizeof(MmaRoute) <= sizeof(Plan::notes));

// The values along K that the tensor cores meet: a weight whose inputs are sorted has padding among them.
inline int64_t stored_cols(const Matrix& w) { return w.sorted.length != 0 ? w.sorted.length : w.cols; }

// Whether the kernel can store four columns at once, and read x's scales as words.
inline bool finishes_in_kernel(const MatmulProblem& p) {
  const bool scales_aligned = p.x.format.has_row_scales() ? is_aligned(p.x.scale, 4) && p.x.scale_row_step % 4 == 0
                                                          : is_aligned(p.x.global_scale, 4);
  return scales_aligned && p.addend.rows == 0 && p.y.cols % 4 == 0 &&
         has_aligned_rows(p.y, 4 * size_of(p.y.format.element));
}

inline int64_t tile_count(const TileShape& shape, int64_t m, int64_t n) {
  return ceil_div(m, shape.tokens) * ceil_div(n, shape.rows());
}

// The GEMM's tiling for a weight that the tensor cores take. There is none for records, nor for few rows of x beside a
// weight that the streaming kernel takes at any number of rows.
inline std::optional<Tiling> gemm_tiling(const Matrix& w, int64_t m, bool fills_card) {
  if (w.in_records()) return std::nullopt;
  if (w.format.transposed) return Tiling::deep_tiles;
  // Two stages of a dense weight's large tile would fill the shared memory, and cuBLASLt takes nearly all of those.
  if (m > shape_of(Tiling::tiles).tokens && !w.is_dense() && fills_card) return Tiling::large_tiles;
  return stream_format(w).groups_for(INT64_MAX) != 0 ? std::nullopt : std::optional(Tiling::tiles);
}

// The copies and the type of a route on the tensor cores.
inline MmaRoute staged_route(const MatmulProblem& p, Tiling tiling) {
  MmaRoute route;
  route.tiling = tiling;
  route.w = mma_copies(p.w).value_or(Copies{});
  const DType x = p.x_format().element;
  if (x == DType::f16 && tiling != Tiling::stream)
    route.half = with_decoder<F16Pair>(p.w.format, [](auto decoder) { return decltype(decoder)::Half::dtype; });
  if (x == DType::f16 && tiling == Tiling::stream && streams_in_f16(p.w.format)) route.half = DType::f16;
  route.prepare_x = x != route.half || !has_aligned_rows(p.x) || p.w.sorted.length != 0;
  return route;
}

inline MmaRoute stream_route(const MatmulProblem& p, const StreamShape& shape) {
  MmaRoute route = staged_route(p, Tiling::stream);
  route.stream = shape;
  return route;
}

inline MmaRoute gemm_route(const MatmulProblem& p, Tiling tiling, int64_t wanted_splits) {
  MmaRoute route = staged_route(p, tiling);
  const int64_t stages = ceil_div(p.w.cols, shape_of(tiling).depth);
  route.stages_per_split = ceil_div(stages, wanted_splits);
  route.splits = static_cast<int>(ceil_div(stages, route.stages_per_split));
  route.through_sums = route.splits > 1 || !finishes_in_kernel(p);
  return route;
}

// `m` stands in for the rows of x.
inline MmaRoute route_to_mma(const MatmulProblem& p, int64_t m, const Card& card) {
  if (p.full_precision || !mma_copies(p.w)) return {};
  const bool fills_card = tile_count(shape_of(Tiling::large_tiles), m, p.w.rows) >= card.multiprocessors;
  const std::optional<Tiling> tiling = gemm_tiling(p.w, m, fills_card);
  if (tiling != Tiling::large_tiles) {
    const StreamShape shape = stream_shape(stream_format(p.w), m, p.w.rows, stored_cols(p.w), card);
    if (shape.stages != 0) return stream_route(p, shape);
  }
  if (!tiling) return {};
  const int64_t tiles = tile_count(shape_of(*tiling), m, p.w.rows);
  const int64_t wanted = tiles < card.multiprocessors ? 2 * card.multiprocessors / tiles : 1;
  return gemm_route(p, *tiling, max(min(min(wanted, max_splits), p.w.cols / min_split_k), 1));
}

// The routes that tuning may time, route_to_mma()'s first: the streaming kernel's eight cheapest shapes, the cheapest
// with shorter rings, and the GEMM's splits. Each holds only for m rows and operands laid out like p's.
inline std::vector<MmaRoute> mma_candidates(const MatmulProblem& p, int64_t m, const Card& card) {
  const MmaRoute first = route_to_mma(p, m, card);
  std::vector<MmaRoute> routes{first};
  if (first.tiling == Tiling::f32) return routes;
  std::vector<StreamShape> shapes;
  const StreamFormat format = stream_format(p.w);
  for_each_stream_shape(format, m, p.w.rows, stored_cols(p.w), card,
                        [&](const StreamShape& s) { shapes.push_back(s); });
  std::stable_sort(shapes.begin(), shapes.end(), [&](const StreamShape& a, const StreamShape& b) {
    return stream_cost(a, format) < stream_cost(b, format);
  });
  for (std::size_t i = first.tiling == Tiling::stream ? 1 : 0; i < shapes.size() && i < 8; ++i)
    routes.push_back(stream_route(p, shapes[i]));
  for (StreamShape shorter = first.stream; shorter.stages > 2;) {
    shorter.stages = (shorter.stages + 2) / 2;
    routes.push_back(stream_route(p, shorter));
  }
  const std::optional<Tiling> tiling = first.tiling != Tiling::stream ? first.tiling : gemm_tiling(p.w, m, true);
  for (int wanted = 1, last = 0; tiling && wanted <= max_splits; wanted *= 2) {
    const MmaRoute route = gemm_route(p, *tiling, wanted);
    if (route.splits != last && (route.tiling != first.tiling || route.splits != first.splits)) routes.push_back(route);
    last = route.splits;
  }
  return routes;
}

struct MmaScratch {
  MutMatrix quantized_x;
  MutMatrix x;
  MutMatrix w;
  MutMatrix sums;  // the first part
  int64_t bytes = 0;
};

inline MmaScratch place_mma(const MatmulProblem& p, int64_t m, const MmaRoute& route, uint8_t* base) {
  Arena memory(base, device_alignment);
  MmaScratch s;
  if (p.quantize_x) s.quantized_x = place_quantized_x(p, m, padded_cols(p.x_format(), p.x.cols), memory);
  s.x = place(unscaled(route.half), m, stored_cols(p.w), {route.prepare_x}, memory);
  s.w = place(p.w.format, p.w.rows, p.w.cols, route.w, memory);
  s.sums = place(unscaled(DType::f32), m, round_up(p.w.rows, 4), {}, memory);
  if (route.through_sums) s.sums.data = memory.take(route.splits * m * s.sums.row_step);
  if (route.tiling == Tiling::stream && route.stream.splits()) s.sums.data = memory.take(route.stream.partial_bytes());
  s.bytes = memory.used();
  return s;
}

// The maximum scratch of a call with fewer rows than x, which may split K further. Past the first tile of x, the need
// grows with the rows up to each multiple of 16. No kernel splits K once tiles far outnumber multiprocessors.
inline int64_t mma_scratch_for_fewer_rows(const MatmulProblem& p, const Card& card) {
  int64_t bytes = 0;
  for (int64_t m = 1; m < p.x.rows; m += m < max_stream_tokens ? 1 : 16) {
    bytes = max(bytes, place_mma(p, m, route_to_mma(p, m, card), nullptr).bytes);
    if (tile_count(shape_of(Tiling::large_tiles), m, p.w.rows) >= 32 * int64_t{card.multiprocessors}) break;
  }
  return bytes;
}

inline void describe_mma(Text& text, const MatmulProblem& p, const MmaRoute& route) {
  constexpr const char* names[] = {"stream", "tiles", "large tiles", "tiles", "f32"};
  text.add(names[static_cast<int>(route.tiling)]);
  if (route.tiling != Tiling::f32) text.add(" in ", route.half);
  if (p.quantize_x) text.add("; quantizes x");
  if (route.prepare_x) text.add(p.w.sorted.length != 0 ? "; gathers x as " : "; copies x as ", route.half);
  if (route.tiling == Tiling::f32 && !p.w.is_dense() && !p.full_precision)
    text.add(p.w.in_records() ? "; the tensor cores need w cropped before repack()"
                              : "; the tensor cores need w repacked");
  describe_copies(text, "w", p.w.format, p.w.format.scaling, route.w);
  if (route.w.codes || route.w.scales) text.add(repack_hint);
  if (route.tiling == Tiling::stream) {
    const StreamShape& s = route.stream;
    text.add("; ", s.blocks(), " blocks of ", s.rows(), " rows and ", s.stages, " stages",
             s.splits() ? "; splits K" : "");
  }
  if (route.splits > 1) text.add("; splits K in ", route.splits);
  if (route.through_sums) text.add("; makes y from f32 sums");
}

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
