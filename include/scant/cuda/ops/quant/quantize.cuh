// The quantizers. Amax, scales, codes and swizzle are one kernel, after a pass for a scale of the whole matrix.
#pragma once

#include "scant/cuda/ops/quant/encode.cuh"
#include "scant/cuda/ops/quant/move_scales.cuh"
#include "scant/cuda/ops/quant/regions.cuh"
#include "scant/cuda/ops/quant/walk.cuh"
#include "scant/format/scales.hpp"
#include "scant/ops/quant/kernels.hpp"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

struct WholeScaleParams {
  Matrix x;
  uint8_t* scale;
  float range;
  bool isolate;
  bool in_vectors;      // x has aligned rows of f16 or bf16
  GridMapping mapping;  // an item is a fragment of each of `height` rows

  static constexpr int height = 4;
};

// The amax of an item, with all of its loads under way at once.
SCANT_DETAIL_DEVICE uint32_t amax_of_vectors(const Matrix& x, int64_t r, int64_t k) {
  Packed<2, fragment_length> raw[WholeScaleParams::height] = {};
  SCANT_DETAIL_CUDA_UNROLL
  for (int i = 0; i < WholeScaleParams::height; ++i) {
    if (r + i < x.rows) raw[i].read_vectors(x.data + (r + i) * x.row_step + 2 * k);
  }
  HalvesAmax amax;
  SCANT_DETAIL_CUDA_UNROLL
  for (const auto& row : raw) amax.add(row.at);
  return amax.as_f32(x.format.element);
}

// The scale of the whole matrix. With several blocks, `scale` is aligned and starts as 0, and a result of 0 still has
// to become 1. The kernel reads x backwards, so that the next pass finds its first rows in L2.
template <int = 0>
SCANT_DETAIL_KERNEL(GridMapping::threads, 4)
whole_scale_kernel(const WholeScaleParams p) {
  uint32_t amax = 0;
  begin_kernel();
  for (uint32_t tile = block_index(); tile < p.mapping.tiles; tile += grid_blocks()) {
    const Coord coord = p.mapping.coord(static_cast<uint32_t>(p.mapping.tiles) - 1 - tile);
    const int64_t r = coord.row * WholeScaleParams::height;
    const int64_t k = coord.col * fragment_length;
    const uint32_t found = p.in_vectors && k + fragment_length <= p.x.cols ? amax_of_vectors(p.x, r, k) : f32_nan;
    if (found < f32_infinity) {
      amax = max_u32(amax, found);
      continue;
    }
    SCANT_DETAIL_CUDA_NO_UNROLL
    for (int i = 0; i < WholeScaleParams::height; ++i) {
      Fragment<> values = load_wide(p.x, r + i, k);
      amax = max_u32(amax, p.isolate ? isolate_non_finite(values) : amax_of(values));
    }
  }
  const float scale = scale_or_zero(amax_of_block(amax), p.range);
  if (thread_index() != 0) return;
  if (grid_blocks() == 1) return store_f32(p.scale, one_if_zero(scale));
  atomic_max(p.scale, as_bits(scale));
}

struct BlocksParams {
  Matrix x;
  MutMatrix y;
  uint8_t* whole;        // y's tensor or global scale; null if it has neither
  const uint8_t* given;  // what to put there; null if it is there already
  uint64_t* error_word;
  Fault fault;
  float range;
  int32_t e8m0_offset;
  bool isolate;
  Coord extent;  // in values, with the padding of swizzled scales
  Walk walk;
};

// Reads the tensor or global scale. False if a bad given scale must leave the outputs untouched; inside a matmul they
// are scratch memory, and the scale becomes NaN instead, which reaches y.
SCANT_DETAIL_DEVICE bool load_whole_scale(const BlocksParams& p, float& scale) {
  const bool is_first = block_index() == 0 && thread_index() == 0;
  const float found = load_f32(p.given != nullptr ? p.given : p.whole);
  scale = one_if_zero(found);
  if (p.given != nullptr && as_bits(found) - 1 >= f32_infinity - 1) {
    if (is_first) report_fault(p.error_word, p.fault, as_bits(found));
    if (p.fault != Fault::input_scale) return false;
    scale = as_float(f32_nan);
  }
  // Other blocks may read the scale before or after a 0 becomes 1, and take it as 1 either way.
  if (is_first && (p.given != nullptr || as_bits(found) == 0)) store_f32(p.whole, scale);
  return true;
}

// The e4m3 scale of a block of 16.
SCANT_DETAIL_DEVICE uint32_t scale_code(uint32_t amax, float global_scale) {
  return to_e4m3(div_rn(scale_or_zero(amax, 6.0F), global_scale), true) & 0x7FU;
}

// `factor` is the scale of the whole matrix, or 1.
SCANT_DETAIL_DEVICE void quantize_fragment(const BlocksParams& p, int64_t r, int64_t k, Fragment<>& values,
                                           float factor) {
  const Scaling scaling = p.y.format.scaling;
  const uint32_t amax = amax_of_lanes(p.isolate ? isolate_non_finite(values) : amax_of(values),
                                      static_cast<int>(p.y.format.block_cols) / fragment_length);
  const bool inside = r < p.y.rows && k < p.y.cols;
  const bool has_scale = r < p.extent.row && k < p.extent.col;
  if (scaling == Scaling::block_1x32) {
    const auto exponent = static_cast<uint32_t>(max(int64_t{amax} + p.e8m0_offset, 0) >> 23);
    const bool finite = amax < f32_infinity;
    if (has_scale && k % 32 == 0) store(p.y.scale_at(r, k >> 5), static_cast<uint8_t>(finite ? exponent : 0xFF));
    multiply(values, as_float((254 - exponent) << 23U));  // the reciprocal is exact
    if (!finite) values = {};
  } else {
    if (scaling == Scaling::block_1x16) {
      const uint32_t code = scale_code(amax, factor);
      if (has_scale) store(p.y.scale_at(r, k >> 4), static_cast<uint8_t>(inside ? code : 0));
      factor = mul_rn(from_e4m3(code), factor);
    } else if (scaling != Scaling::tensor) {
      factor = one_if_zero(scale_or_zero(amax, p.range));
      if (inside && (k & (p.y.format.block_cols - 1)) == 0) store_f32(p.y.scale_at(r, block_of(p.y.format, k)), factor);
    }
    Divisor(amax, factor).divide(values);
  }
  store_codes(p.y, r, k, values);
}

// For tensor scaling, and for blocks that a few neighbouring lanes hold.
template <int = 0>
SCANT_DETAIL_KERNEL(GridMapping::threads, SCANT_DETAIL_FROM_SM100(3, 4))
quantize_blocks_kernel(const BlocksParams p) {
  begin_kernel();
  float factor = 1.0F;
  if (p.whole != nullptr && !load_whole_scale(p, factor)) return;
  p.walk.over(
      p.x, [&](int64_t r, int64_t k) { return load_wide(p.x, r, k); },
      [&](int64_t r, int64_t k, Fragment<>& values) { quantize_fragment(p, r, k, values, factor); });
}

// The same where quantizes_in_vectors(), for tensor scaling and blocks of 16, whose fragments need no other lane. The
// walk's length is a power of two, so that it never leaves a run of 32 rows, whose swizzled scales lie 16 bytes apart.
template <int = 0>
SCANT_DETAIL_KERNEL(GridMapping::threads, 4)
quantize_vectors_kernel(const BlocksParams p) {
  const Coord coord = p.walk.mapping.coord(block_index());
  const int64_t top = coord.row * p.walk.length;
  const int64_t k = coord.col * fragment_length;
  const auto rows = static_cast<int>(max(min(p.x.rows - top, p.walk.length), 0));
  const bool has_blocks = p.y.format.scaling != Scaling::tensor;
  begin_kernel();
  float whole = 1.0F;
  if (!load_whole_scale(p, whole) || k >= p.x.cols) return;
  for (int i = rows; i < p.walk.length && top + i < p.extent.row; ++i)
    store<uint8_t>(p.y.scale_at(top + i, coord.col), 0);
  if (rows == 0) return;
  const uint8_t* from = p.x.data + top * p.x.row_step + 2 * k;
  uint8_t* to = p.y.at(top, k);
  uint8_t* scale = has_blocks ? p.y.scale_at(top, coord.col) : nullptr;
  Packed<2, fragment_length> next;
  next.read_vectors(from);
  SCANT_DETAIL_CUDA_NO_UNROLL
  for (int left = rows;; to += p.y.row_step) {
    HalvesAmax halves;
    halves.add(next.at);
    uint32_t amax = halves.as_f32(p.x.format.element);
    Fragment<> values = widen_halves(p.x.format.element, next);
    if (--left != 0) next.read_vectors(from += p.x.row_step);
    if (amax >= f32_infinity && p.isolate) amax = isolate_non_finite(values);
    float factor = whole;
    if (has_blocks) {
      const uint32_t code = scale_code(amax, whole);
      store(scale, static_cast<uint8_t>(code));
      if (left != 0) scale += p.y.format.swizzle != Swizzle::none ? 16 : p.y.scale_row_step;
      factor = mul_rn(from_e4m3(code), whole);
    }
    Divisor(amax, factor).divide(values);
    store_code_vector(p.y.format, to, values);
    if (left == 0) return;
  }
}

// Up to this many values, one block takes an amax sooner than a second launch would start.
inline constexpr int64_t one_block_values = 16384;

template <int = 0>
Status find_whole_scale(const char* op, const Queue& queue, const Matrix& x, uint8_t* scale, float range,
                        bool isolate) {
  const GridMapping mapping(ceil_div(x.rows, WholeScaleParams::height), ceil_div(x.cols, fragment_length));
  const bool alone = x.rows * x.cols <= one_block_values || !is_aligned(scale, 4);
  const int64_t blocks = alone ? 1 : min(mapping.tiles, 4 * queue.gpu->card.multiprocessors);
  if (blocks > 1) SCANT_DETAIL_TRY(set(op, queue, {scale}));
  return launch(op, queue, whole_scale_kernel<>, {blocks, GridMapping::threads, amax_shared_bytes, true},
                WholeScaleParams{x, scale, range, isolate, has_aligned_halves(x), mapping});
}

// y may be larger than x, which then counts as padded with zeros. `fault` names the given scale.
template <int Lazy = 0>
Status quantize(const char* op, const Queue& queue, const QuantizeProblem& p, Fault fault) {
  const Scaling scaling = p.y.format.scaling;
  const auto* given = static_cast<const uint8_t*>(p.given_scale);
  const bool isolate = p.isolate_non_finite && scaling == Scaling::tensor;
  if (scaling == Scaling::row) return quantize_regions(op, queue, p.x, p.y, {1, p.y.cols});
  if (scaling == Scaling::block_128x128) return quantize_regions(op, queue, p.x, p.y, {128, 128});
  if (scaling == Scaling::tensor && given == nullptr && p.y.rows * p.y.cols <= one_block_values) {
    return quantize_regions(op, queue, p.x, p.y, {p.y.rows, p.y.cols}, isolate);
  }
  uint8_t* whole = scaling == Scaling::tensor ? p.y.scale : p.y.global_scale;
  const float range = p.y.format.has_global_scale ? global_scale_range : largest_value(p.y.format.element);
  Coord extent{p.y.rows, p.y.cols};
  if (p.y.format.swizzle != Swizzle::none)
    extent = {round_up(p.y.rows, 128), p.y.scale_row_step * p.y.format.block_cols};
  const bool in_vectors = whole != nullptr && extent.col == p.x.cols && quantizes_in_vectors(p.x, p.y);
  const int length = Walk::length_for(extent, queue.gpu->card);
  // The lanes that share a block must lie in one row of a tile.
  const Walk walk(p.x, extent, log2_above(max(p.y.format.block_cols / fragment_length, 8), 5),
                  in_vectors ? 1 << log2_above(length, 3) : length);
  SCANT_DETAIL_TRY(check_grid(op, walk.grid()));
  if (whole != nullptr && given == nullptr)
    SCANT_DETAIL_TRY(find_whole_scale(op, queue, p.x, whole, range, p.isolate_non_finite));
  return launch(op, queue, in_vectors ? quantize_vectors_kernel<Lazy> : quantize_blocks_kernel<Lazy>, walk.grid(),
                BlocksParams{p.x, p.y, whole, given, queue.error_word, fault, range,
                             e8m0_offset(p.y.format.element, p.rounding), isolate, extent, walk});
}

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
