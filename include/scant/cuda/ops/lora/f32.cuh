// Both halves of an adapter for any dtypes and strides, and for embeddings. They round no factor.
#pragma once

#include "scant/cuda/formats/families.cuh"
#include "scant/cuda/gemm/f32_tile.cuh"
#include "scant/cuda/ops/lora/params.cuh"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

// Sums left[row, k] * right[col, k] over k in [begin, end), for the first `rows` rows of a tile. `row` and `col` are
// the lines that this thread loads, as its Panel::along_row(), or -1 for none.
SCANT_DETAIL_DEVICE F32Tile multiply_factors(const Factor& left, int row, const Factor& right, int col, int begin,
                                             int end, int rows) {
  const auto loader = [begin, end](const Factor& factor, int line) {
    return [=, &factor](int k) { return load_fragment<4>(factor, line, begin + k, line >= 0 ? end - begin - k : 0); };
  };
  F32Tile tile;
  tile.add_rows<4>(loader(left, row), loader(right, col), rows, end - begin);
  return tile;
}

template <int = 0>
SCANT_DETAIL_KERNEL(lora_threads, 2)
shrink_f32_kernel(const ShrinkParams p) {
  const ShrinkBlock block(p);
  wait_for_last_kernel();
  let_next_kernel_start();
  SCANT_DETAIL_CUDA_NO_UNROLL
  for (uint32_t index = block.first; index < p.segments.limit(); index += block.step) {
    const Segment segment = p.segments.at(index);
    if (segment.rows == 0) break;
    const RowAdapter adapter = p.segments.adapter(segment.id);
    if (block.j >= adapter.rank) continue;
    const int line = block.j + Panel::along_row();
    F32Tile tile = multiply_factors(p.x, p.segments.row_at(segment, Panel::along_row()), transposed(adapter.a),
                                    line < adapter.rank ? line : -1, block.begin, block.end, segment.rows);
    const int j = block.j + F32Tile::col();
    SCANT_DETAIL_CUDA_UNROLL
    for (int m = 0; m < 4; ++m) {
      const int i = F32Tile::row() + m;
      if (i >= segment.rows || j >= adapter.rank) break;
      store(p.sums.at(block.part, segment.first + i, j), words_of(tile.at[m]));
    }
  }
}

// The row of the old values for a row of y: itself, or its token. A token that is out of range gives -1.
SCANT_DETAIL_DEVICE int32_t source_of(const UpdateParams& p, int32_t row) {
  if (p.tokens.data == nullptr || row < 0) return row;
  const uint32_t token = load_word(p.tokens.at(row, 0));
  if (token < static_cast<uint32_t>(p.segments.in)) return static_cast<int32_t>(token);
  report_fault(p.error_word, Fault::token_id, token);
  return -1;
}

// The old values from column n on, of which `count` exist. Formats decode whole fragments, so four threads repeat one.
SCANT_DETAIL_DEVICE Fragment<4> load_old(const UpdateParams& p, int32_t source, int n, int count) {
  Fragment<4> old{};
  if (p.old.data == nullptr || source < 0 || count <= 0) return old;
  if (p.table.is_dense()) return load_fragment<4>(p.old, source, n, count);
  const Fragment<> values = load_dequantized(p.table, source, n & -fragment_length, p.error_word);
  SCANT_DETAIL_CUDA_UNROLL
  for (int i = 0; i < fragment_length; ++i)
    old.at[i % 4] = (i & -4) == n % fragment_length ? values.at[i] : old.at[i % 4];
  return old;
}

template <int = 0>
SCANT_DETAIL_KERNEL(lora_threads, 2)
update_f32_kernel(const UpdateParams p) {
  let_next_kernel_start();
  const UpdateBlock block(p);
  wait_for_last_kernel();
  SCANT_DETAIL_CUDA_NO_UNROLL
  for (uint32_t index = block.first; index < p.segments.limit(); index += block.step) {
    const Segment segment = p.segments.at(index);
    if (segment.rows == 0) break;
    const RowAdapter adapter = p.segments.adapter(segment.id);
    if (!adapter.adds && p.in_place) continue;
    report_fault_of(p, segment, adapter);
    const bool embeds = p.tokens.data != nullptr;
    const int line = Panel::along_row();
    int32_t left_row = line < segment.rows ? segment.first + line : -1;
    Factor left = p.left;
    if (embeds) left = adapter.a;
    if (embeds) left_row = source_of(p, p.segments.row_at(segment, line));
    SCANT_DETAIL_CUDA_NO_UNROLL
    for (int col = block.begin; col < block.end; col += Panel::size) {
      const int n = col + F32Tile::col();
      if (const int32_t row = p.segments.row_at(segment, line); row >= 0 && p.old.data != nullptr && !embeds)
        prefetch(p.old.at(row, min_i32(col + thread_index() % 4 * 16, block.end - 1)));
      F32Tile tile = multiply_factors(left, left_row, transposed(adapter.b), col + line < block.end ? col + line : -1,
                                      0, adapter.rank, segment.rows);
      const Fragment<4> offsets = load_fragment<4>(adapter.c, 0, n, adapter.c.data != nullptr ? block.end - n : 0);
      // The rows move up a place each iteration, which keeps them in registers.
      SCANT_DETAIL_CUDA_NO_UNROLL
      for (int i = F32Tile::row(); i < min_i32(F32Tile::row() + 4, segment.rows); ++i) {
        const int32_t row = p.segments.row_at(segment, i);
        const int32_t source = source_of(p, row);
        const float scale = source >= 0 ? mul_rn(adapter.scale, p.strength) : as_float(f32_nan);
        const Fragment<4> old = load_old(p, source, n, block.end - n);
        write_outputs<4>(MatrixWriter{p.y, row, n}, [&](int e) {
          return ScaledSum{add_rn(tile.at[0].at[e], offsets.at[e]), scale, old.at[e]};
        });
        SCANT_DETAIL_CUDA_UNROLL
        for (int m = 1; m < 4; ++m) tile.at[m - 1] = tile.at[m];
      }
    }
  }
}

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
