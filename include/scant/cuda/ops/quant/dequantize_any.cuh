// Dequantizes any format at any strides, and rows that ids pick. A thread makes one fragment, so it writes whole
// sectors.
#pragma once

#include "scant/cuda/formats/families.cuh"
#include "scant/cuda/runtime/grid.cuh"
#include "scant/ops/quant/kernels.hpp"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

struct AnyDequantizeParams : DequantizeProblem {
  uint64_t* error_word;
  GridMapping mapping;
  bool lanes_along_rows;
};

template <int = 0>
SCANT_DETAIL_KERNEL(GridMapping::threads, 3)
dequantize_any_kernel(const AnyDequantizeParams p) {
  const Coord coord = p.mapping.coord(block_index());
  const int64_t r = p.lanes_along_rows ? coord.col : coord.row;
  const int64_t k = (p.lanes_along_rows ? coord.row : coord.col) * fragment_length;
  begin_kernel();
  if (r >= p.y.rows || k >= p.y.cols) return;
  const int64_t source = p.ids != nullptr ? static_cast<int32_t>(load_word(p.ids + r * p.id_step)) : r;
  Fragment<> values{};
  if (source >= 0 && source < p.x.rows) {
    values = load_dequantized(p.x, source, k, p.error_word);
  } else if (p.ids != nullptr) {
    if (k == 0) report_fault(p.error_word, Fault::row_id, static_cast<uint32_t>(source));
    SCANT_DETAIL_CUDA_UNROLL
    for (float& value : values.at) value = as_float(f32_nan);
  }
  store_wide(p.y, r, k, values);
}

// Lanes lie along N where the codes do, unless ids scatter the rows. Where y is larger than x, it gets zeros.
template <int Lazy = 0>
Status dequantize_any(const char* op, const Queue& queue, const DequantizeProblem& p) {
  const bool along_rows = p.x.format.transposed && p.ids == nullptr;
  const int64_t fragments = ceil_div(p.y.cols, fragment_length);
  const GridMapping mapping = along_rows ? GridMapping(fragments, p.y.rows) : GridMapping(p.y.rows, fragments);
  return launch(op, queue, dequantize_any_kernel<Lazy>, starting_early(mapping.grid()),
                AnyDequantizeParams{p, queue.error_word, mapping, along_rows});
}

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
