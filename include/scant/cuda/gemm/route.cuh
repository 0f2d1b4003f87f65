// How our own kernels would run a problem. Pure functions of its formats, sizes and alignment.
#pragma once

#include <vector>

#include "scant/cuda/formats/families.cuh"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

// A warp always takes 32 rows of w by all of the block's rows of x. So no weight is decoded twice in a block.
inline constexpr int warp_rows = 32;

// A multiprocessor holds one block, whose warps lie side by side along N and interleave along K. With room for two,
// the blocks of a kernel that starts early would crowd onto the multiprocessors that are free first.
struct GemvShape {
  static constexpr int max_tokens = 16;
  static constexpr int64_t max_k = 1 << 20;
  static constexpr int warps = 12;
  static constexpr int k_tile = 128;  // values along K in one iteration of a warp

  // The pitch of x in shared memory. The padding puts adjacent rows on different banks.
  SCANT_DETAIL_SHARED static constexpr int x_pitch(int k_tiles) { return 2 * k_tile * k_tiles + 64; }

  int row_warps = 1;
  int k_warps = 1;
  int splits = 1;   // of K over blocks
  int k_tiles = 1;  // in a split
};

// A shape's time in clocks, estimated from counts of instructions. On an H200 the shapes that it picks for weights with
// zero points are within 7% of the best.
inline int64_t gemv_cost(const GemvShape& s, int64_t m, int64_t n, int64_t multiprocessors) {
  const int64_t waves = ceil_div(ceil_div(n, warp_rows * s.row_warps) * s.splits, multiprocessors);
  const int64_t iteration = max(ceil_div(s.row_warps * s.k_warps, 4) * 330, 700);
  const int64_t block = ceil_div(s.k_tiles, s.k_warps) * iteration + m * s.k_tiles * 8 + 2000;
  return waves * block + (s.splits == 1 ? 0 : 2500 + s.splits * m * n / (3 * multiprocessors));
}

inline GemvShape gemv_shape(int64_t m, int64_t n, int64_t k, int64_t multiprocessors) {
  using S = GemvShape;
  const int64_t k_tiles = max(ceil_div(k, S::k_tile), 1);
  const int64_t min_splits = ceil_div(k_tiles, (max_shared_bytes / max(m, 1) - S::x_pitch(0)) / (2 * S::k_tile));
  S best;
  int64_t best_cost = INT64_MAX;
  for (int row_warps = 1; row_warps <= S::warps; ++row_warps) {
    const int64_t filling = multiprocessors / max(ceil_div(n, warp_rows * row_warps), 1);
    for (const int64_t splits : {min_splits, max(filling, min_splits)}) {
      const int64_t each = ceil_div(k_tiles, splits);
      const S s{row_warps, static_cast<int>(min(S::warps / row_warps, each)), static_cast<int>(ceil_div(k_tiles, each)),
                static_cast<int>(each)};
      const int64_t cost = gemv_cost(s, m, n, multiprocessors);
      if (cost < best_cost) {
        best = s;
        best_cost = cost;
      }
    }
  }
  return best;
}

enum class Tiling : uint8_t { gemv, tiles, large_tiles, deep_tiles, f32 };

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
  GemvShape gemv;
  bool through_sums = false;  // the kernel writes f32 sums, and a second one makes y of them
};

static_assert(sizeof(MmaRoute) <= sizeof(Plan::notes));

// The values along K that the tensor cores meet: a weight whose inputs are sorted has padding among them.
inline int64_t stored_cols(const Matrix& w) { return w.sorted.length != 0 ? w.sorted.length : w.cols; }

// Whether the kernel can store four columns at once, and read x's scales as words.
inline bool finishes_in_kernel(const MatmulProblem& p) {
  const bool scales_aligned = p.x.format.has_row_scales() ? is_aligned(p.x.scale, 4) && p.x.scale_row_step % 4 == 0
                                                          : is_aligned(p.x.global_scale, 4);
  return scales_aligned && p.y.cols % 4 == 0 && has_aligned_rows(p.y, 4 * size_of(p.y.format.element));
}

inline int64_t tile_count(const TileShape& shape, int64_t m, int64_t n) {
  return ceil_div(m, shape.tokens) * ceil_div(n, shape.rows());
}

// The GEMV reads a row of codes in whole pieces of 16 bytes. It has no dense weights, which are nearly all cuBLASLt's.
inline bool has_gemv(const Matrix& w) {
  if (w.is_dense() || stored_cols(w) > GemvShape::max_k) return false;
  return w.format.transposed || w.repacked || w.cols * w.format.bits % 128 == 0;
}

inline Tiling tiling_for(const Matrix& w, int64_t m, const Card& card) {
  if (m <= GemvShape::max_tokens && has_gemv(w)) return Tiling::gemv;
  if (w.format.transposed) return Tiling::deep_tiles;
  // Two stages of a dense weight's large tile would fill the shared memory, and cuBLASLt takes nearly all of those.
  const bool large = m > shape_of(Tiling::tiles).tokens && !w.is_dense() &&
                     tile_count(shape_of(Tiling::large_tiles), m, w.rows) >= card.multiprocessors;
  return large ? Tiling::large_tiles : Tiling::tiles;
}

// `m` stands in for the rows of x.
inline MmaRoute route_to_mma(const MatmulProblem& p, int64_t m, const Card& card) {
  MmaRoute route;
  const std::optional<Copies> copies = mma_copies(p.w);
  if (p.full_precision || !copies) return route;
  route.w = *copies;
  route.tiling = tiling_for(p.w, m, card);
  const DType x = p.x_format().element;
  // Deep tiles scale the weights before the product, for which f16 lacks the range.
  if (x == DType::f16 && route.tiling != Tiling::deep_tiles)
    route.half = with_decoder<F16Pair>(p.w.format, [](auto decoder) { return decltype(decoder)::Half::dtype; });
  route.prepare_x = x != route.half || !has_aligned_rows(p.x) || p.w.sorted.length != 0;

  const int64_t k = stored_cols(p.w);
  if (route.tiling == Tiling::gemv) {
    route.gemv = gemv_shape(m, p.w.rows, k, card.multiprocessors);
    route.splits = route.gemv.splits;
  } else {
    const TileShape shape = shape_of(route.tiling);
    const int64_t tiles = tile_count(shape, m, p.w.rows);
    const int64_t wanted = tiles < card.multiprocessors ? 2 * card.multiprocessors / tiles : 1;
    const int64_t stages = ceil_div(k, shape.depth);
    route.stages_per_split = ceil_div(stages, max(min(min(wanted, max_splits), k / min_split_k), 1));
    route.splits = static_cast<int>(ceil_div(stages, route.stages_per_split));
  }
  route.through_sums = route.splits > 1 || !finishes_in_kernel(p);
  return route;
}

// The routes that tuning may time, route_to_mma()'s first. Each holds only for m rows and operands laid out like p's.
inline std::vector<MmaRoute> mma_candidates(const MatmulProblem& p, int64_t m, const Card& card) {
  const MmaRoute first = route_to_mma(p, m, card);
  std::vector<MmaRoute> routes{first};
  if (first.tiling == Tiling::f32 || first.tiling == Tiling::gemv) return routes;
  const int64_t stages = ceil_div(stored_cols(p.w), shape_of(first.tiling).depth);
  for (int64_t splits = 1; splits <= min(stages, max_splits); splits *= 2) {
    MmaRoute route = first;
    route.stages_per_split = ceil_div(stages, splits);
    route.splits = static_cast<int>(ceil_div(stages, route.stages_per_split));
    route.through_sums = route.splits > 1 || !finishes_in_kernel(p);
    if (route.splits != first.splits) routes.push_back(route);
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
  s.bytes = memory.used();
  return s;
}

// The maximum scratch of a call with fewer rows than x, which may split K further. The need grows with the rows up to
// each multiple of a tile, and K is split only while tiles are fewer than multiprocessors.
inline int64_t mma_scratch_for_fewer_rows(const MatmulProblem& p, const Card& card) {
  int64_t bytes = 0;
  const TileShape tiles = shape_of(Tiling::tiles);
  for (int64_t m = 1; m < p.x.rows; m += m < GemvShape::max_tokens ? 1 : GemvShape::max_tokens) {
    if (m > GemvShape::max_tokens && tile_count(tiles, m, p.w.rows) >= card.multiprocessors) break;
    bytes = max(bytes, place_mma(p, m, route_to_mma(p, m, card), nullptr).bytes);
  }
  return bytes;
}

inline void describe_mma(Text& text, const MatmulProblem& p, const MmaRoute& route) {
  constexpr const char* names[] = {"few rows", "tiles", "large tiles", "tiles", "f32"};
  text.add(names[static_cast<int>(route.tiling)]);
  if (route.tiling != Tiling::f32) text.add(" in ", route.half);
  if (p.quantize_x) text.add("; quantizes x");
  if (route.prepare_x) text.add(p.w.sorted.length != 0 ? "; gathers x as " : "; copies x as ", route.half);
  if (route.tiling == Tiling::f32 && !p.w.is_dense() && !p.full_precision)
    text.add("; the tensor cores need w repacked");
  describe_copies(text, "w", p.w.format, p.w.format.scaling, route.w);
  if (route.w.codes || route.w.scales) text.add(repack_hint);
  if (route.splits > 1) text.add("; splits K in ", route.splits);
  if (route.through_sums) text.add("; makes y from f32 sums");
}

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
