// The matmul that rounds no factor: for f32 weights and for full_precision. It reads any operands where they lie.
#pragma once

#include "scant/cuda/formats/families.cuh"
#include "scant/cuda/gemm/epilogue.cuh"
#include "scant/cuda/gemm/f32_tile.cuh"
#include "scant/cuda/gemm/routes.cuh"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

struct F32Params {
  Matrix x;
  Matrix w;
  Epilogue epilogue;
  uint32_t row_tiles;
  uint64_t* error_word;
  RoutedRows routed;
};

// Half of the block fills each panel, a fragment a thread. Row r of m is the thread's line.
SCANT_DETAIL_DEVICE void fill_panel(const Matrix& m, const OuterScale& outer, int64_t r, int64_t first_k,
                                    uint8_t* panel, uint64_t* error_word) {
  const int term = own_thread() / Panel::size % 2 * fragment_length;
  const float prescale = outer.is_prescaled && r < m.rows ? outer.prescale(r) : 1.0F;
  Panel::put_along(panel, load_values(m, r, first_k + term, prescale, error_word), own_thread() % Panel::size, term);
}

// Multiplies `rows` rows of x, from place `first` on.
SCANT_DETAIL_DEVICE void multiply_in_f32(const F32Params& p, const Matrix& w, const OuterScale& w_scale,
                                         const Matrix& bias, int64_t first, int64_t rows) {
  const Epilogue& e = p.epilogue;
  const int64_t n = int64_t{block_index() % p.row_tiles} * Panel::size;
  const int line = own_thread() % Panel::size;
  const int64_t x_row = line < rows ? p.routed.x_row(first + line) : p.x.rows;
  uint8_t* x_panel = shared_memory();
  uint8_t* w_panel = x_panel + Panel::bytes;
  F32Tile tile;
  for (int64_t k = 0; k < p.w.cols; k += Panel::depth) {
    if (thread_index() < Panel::threads / 2) {
      fill_panel(p.x, e.x, x_row, k, x_panel, nullptr);
    } else {
      fill_panel(w, w_scale, n + line, k, w_panel, p.error_word);
    }
    tile.add(x_panel, w_panel, rows, Panel::depth);
  }
  const Columns columns(e, n + F32Tile::col(), bias, w_scale);
  SCANT_DETAIL_CUDA_UNROLL
  for (int i = 0; i < 4; ++i) {
    if (F32Tile::row() + i >= rows) return;
    const int64_t r = p.routed.y_row(first + F32Tile::row() + i);
    columns.write(tile.at[i], e.x.at(r), AddingWriter{e.addend, e.y, r, n + F32Tile::col()});
  }
}

// An expert's matrices are read from the table, so they may differ in every step and in their alignment.
template <bool Routed>
SCANT_DETAIL_KERNEL(Panel::threads, Routed ? 1 : 2)
f32_kernel(const F32Params p) {
  const uint32_t tile = block_index() / p.row_tiles;
  if constexpr (Routed) {
    if (static_cast<int32_t>(tile) >= p.routed.segments()) return;
    const Segment segment = p.routed.at(static_cast<int32_t>(tile));
    if (segment.rows == 0) return;
    const ExpertMatrix& expert = p.routed.table[segment.id];
    OuterScale w_scale = outer_scale(expert.w);
    w_scale.is_prescaled = true;
    multiply_in_f32(p, expert.w, w_scale, expert.bias, segment.first, segment.rows);
  } else {
    const int64_t m = int64_t{tile} * Panel::size;
    multiply_in_f32(p, p.w, p.epilogue.w, p.epilogue.bias, m, p.x.rows - m);
  }
}

// Routed, `token_tiles` bounds the number of segments.
template <bool Routed, int = 0>
Status run_f32(const Queue& queue, const Matrix& x, const Matrix& w, Epilogue epilogue, int64_t token_tiles,
               const RoutedRows& routed = {}) {
  epilogue.w.is_prescaled = true;
  const int64_t row_tiles = ceil_div(w.rows, Panel::size);
  return launch("matmul", queue, f32_kernel<Routed>, {token_tiles * row_tiles, Panel::threads, F32Tile::shared_bytes},
                F32Params{x, w, epilogue, static_cast<uint32_t>(row_tiles), queue.error_word, routed});
}

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
