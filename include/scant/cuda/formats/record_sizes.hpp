// The sizes of a record, which records.cuh describes.
#pragma once

namespace scant::detail::gpu {

inline constexpr int band_rows = 32;
inline constexpr int k_tile_cols = 128;
inline constexpr int vector_bytes = 512;

}  // namespace scant::detail::gpu
