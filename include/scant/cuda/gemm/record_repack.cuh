// What repack() does for every format that it puts in records: sizing them, and the kernel that writes them.
#pragma once

#include "scant/cuda/formats/records.cuh"
#include "scant/cuda/runtime/grid.cuh"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

// Positions along K are 32-bit in records.
inline constexpr int64_t max_record_cols = INT32_MAX / 4;

// The records of a weight, for `length` stored inputs.
struct RecordPlacement {
  RecordPlacement(const Matrix& w, int64_t length, int slots, int slot_bytes)
      : records{w.cols, w.format.bits * vector_bytes + slots * slot_bytes, slots},
        bands(ceil_div(w.rows, band_rows)),
        k_tiles(ceil_div(length, k_tile_cols)) {}

  void place(Arena& memory) { data = memory.take(bands * k_tiles * records.bytes); }
  View bytes(Device device) const { return view(data, {bands, k_tiles * records.bytes}).on(device); }

  Records records;
  int64_t bands;
  int64_t k_tiles;
  uint8_t* data = nullptr;
};

template <class Writer>
struct WriteRecordsParams {
  Writer writer;
  RecordTarget target;
  int64_t rows;
  int64_t k_tiles;
  GridMapping mapping;
};

template <int Lazy, class Writer>
SCANT_DETAIL_KERNEL(GridMapping::threads, 4)
write_records_kernel(const WriteRecordsParams<Writer> p) {
  const Coord coord = p.mapping.coord(block_index());
  if (coord.col >= p.rows || coord.row >= 4 * p.k_tiles) return;
  p.writer.write(p.target, coord.col, static_cast<int>(coord.row >> 2) * k_tile_cols, static_cast<int>(coord.row & 3));
}

// Calls writer.write(target, row, the record's first stored input, t) for each lane's part of each row of each record.
template <int Lazy, class Writer>
Status write_records(const Queue& queue, const RecordPlacement& to, const Writer& writer) {
  const GridMapping mapping(4 * to.k_tiles, to.bands * band_rows);
  const RecordTarget target{to.data, to.k_tiles * to.records.bytes, to.records.bytes, to.records.slots};
  return launch("repack", queue, write_records_kernel<Lazy, Writer>, mapping.grid(),
                WriteRecordsParams<Writer>{writer, target, to.bands * band_rows, to.k_tiles, mapping});
}

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
