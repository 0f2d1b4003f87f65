// A thread's walk down one column of fragments. It loads the next fragment while it works on this one, and pays for its
// column's arithmetic once.
#pragma once

#include "scant/cuda/formats/families.cuh"
#include "scant/cuda/runtime/grid.cuh"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

inline bool has_aligned_halves(const Matrix& x) { return size_of(x.format.element) == 2 && has_aligned_rows(x); }

struct Walk {
  // The longest walk, up to 8 rows, that still leaves each multiprocessor two rounds of four blocks.
  static int length_for(Coord extent, const Card& card) {
    const int64_t blocks = extent.row * extent.col / (int64_t{GridMapping::threads} * fragment_length);
    return static_cast<int>(max(min(blocks / (int64_t{8} * card.multiprocessors), min(extent.row, 8)), 1));
  }

  // The walks cover `extent` values. `narrowest` is as GridMapping takes it.
  Walk(const Matrix& x, Coord extent, int narrowest, const Card& card)
      : Walk(x, extent, narrowest, length_for(extent, card)) {}

  Walk(const Matrix& x, Coord extent, int narrowest, int rows)
      : length(rows),
        mapping(ceil_div(extent.row, length), ceil_div(extent.col, fragment_length), narrowest),
        loads_ahead(has_aligned_halves(x)) {}

  Grid grid() const { return starting_early(mapping.grid()); }

  // Calls visit(r, k, values) for each of the thread's fragments, which may lie outside x. All lanes of a warp make
  // each call. load_fragment(r, k) gives the fragments that cannot be loaded ahead.
  template <class Load, class Visit>
  SCANT_DETAIL_DEVICE void over(const Matrix& x, const Load& load_fragment, const Visit& visit) const {
    const Coord coord = mapping.coord(block_index());
    const int64_t k = coord.col * fragment_length;
    int64_t r = coord.row * length;
    const int ahead =
        loads_ahead && k + fragment_length <= x.cols ? static_cast<int>(max(min(x.rows - r, length), 0)) : 0;
    const uint8_t* from = x.data + (ahead != 0 ? r * x.row_step + 2 * k : 0);
    Packed<2, fragment_length> next{};
    if (ahead != 0) next.read_vectors(from);
    SCANT_DETAIL_CUDA_NO_UNROLL
    for (int i = 0; i < length; ++i, ++r) {
      Fragment<> values = i < ahead ? widen_halves(x.format.element, next) : load_fragment(r, k);
      if (i + 1 < ahead) next.read_vectors(from += x.row_step);
      visit(r, k, values);
    }
  }

  int length;
  GridMapping mapping;
  bool loads_ahead;
};

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
