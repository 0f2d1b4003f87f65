// From a weight in records to dense weights.
#pragma once

#include "scant/cuda/formats/families.cuh"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

struct RecordDequantizeParams {
  static constexpr int threads = 256;
  static constexpr int rows = 2 * band_rows;

  Matrix w;
  MutMatrix y;
  uint32_t k_tiles;
};

// With inputs in order, the compiler makes one load of those that the eight share.
template <bool Sorted>
SCANT_DETAIL_DEVICE void load_octets(const Matrix& w, int64_t n, uint32_t k, Fragment<8> (&rows)[4]) {
  const float global = load_f32_or_one(w.global_scale);
  const int count = values_inside<8>(w, n, k);
  with_record_loader(w.format, [&](const auto& load_record) {
    SCANT_DETAIL_CUDA_UNROLL
    for (int i = 0; i < 8; ++i) {
      uint32_t position = k | static_cast<uint32_t>(i);
      if constexpr (Sorted) position = i < count ? load<uint32_t>(w.sorted.position + position) : 0;
      const RecordValues values = load_record(w, n, position);
      SCANT_DETAIL_CUDA_UNROLL
      for (int j = 0; j < 4; ++j)
        rows[j].at[i] = i < count ? mul_rn(values.codes.at[j], mul_rn(values.scales.at[j], global)) : 0.0F;
    }
  });
}

// A thread makes 8 inputs of 4 rows, as a lane of the streaming kernel does in a step.
template <int = 0>
SCANT_DETAIL_KERNEL(RecordDequantizeParams::threads, 2)
dequantize_records_kernel(const RecordDequantizeParams p) {
  const auto thread = static_cast<uint32_t>(own_thread());
  const int64_t n =
      int64_t{block_index() / p.k_tiles} * RecordDequantizeParams::rows + thread / 128 * 32 + (thread & 28);
  const uint32_t k = 8 * (block_index() % p.k_tiles * 16 + thread / 32 % 4 * 4 + thread % 4);
  Fragment<8> rows[4] = {};
  if (n < p.w.rows && k < p.w.cols)
    p.w.sorted.length != 0 ? load_octets<true>(p.w, n, k, rows) : load_octets<false>(p.w, n, k, rows);
  SCANT_DETAIL_CUDA_UNROLL
  for (int j = 0; j < 4; ++j) store_wide(p.y, n + j, k, n + j < p.w.rows ? rows[j] : Fragment<8>{});
}

// Where y is larger than w, it gets zeros.
template <int = 0>
Status dequantize_records(const char* op, const Queue& queue, const Matrix& w, const MutMatrix& y) {
  using Params = RecordDequantizeParams;
  const int64_t k_tiles = ceil_div(y.cols, k_tile_cols);
  return launch(op, queue, dequantize_records_kernel<>, {k_tiles * ceil_div(y.rows, Params::rows), Params::threads},
                Params{w, y, static_cast<uint32_t>(k_tiles)});
}

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
