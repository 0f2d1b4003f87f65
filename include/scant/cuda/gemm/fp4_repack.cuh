// repack() for FP4: into records, unless the weight should stay in rows for cuBLASLt.
#pragma once

#include "scant/cuda/gemm/record_repack.cuh"
#include "scant/cuda/gemm/stage.cuh"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

struct Fp4RecordWriter {
  SCANT_DETAIL_DEVICE void write(const RecordTarget& to, int64_t n, int first, int t) const {
    store_fp4_record(to, w, load<uint32_t>(factors + n), n, first, t);
  }

  Matrix w;
  uint32_t* factors;       // of the rows
  uint32_t* global_scale;  // null if w has none
};

// A warp takes a row.
template <int = 0>
SCANT_DETAIL_KERNEL(256, 4)
row_factors_kernel(const Fp4RecordWriter p) {
  const int64_t n = int64_t{block_index()} * 8 + own_thread() / 32;
  const uint32_t factor = fp4_row_factor(p.w, n);
  if (own_thread() % 32 != 0) return;
  store(p.factors + n, factor);
  if (n == 0 && p.global_scale != nullptr) store(p.global_scale, load_word(p.w.global_scale));
}

struct Fp4Placement : RecordPlacement {
  Fp4Placement(const Matrix& w, uint8_t* storage)
      : RecordPlacement(w, w.cols, static_cast<int>(k_tile_cols / w.format.block_cols), band_rows), writer{w, {}, {}} {
    Arena memory(storage, device_alignment);
    place(memory);
    writer.factors = memory.take<uint32_t>(bands * band_rows);
    if (w.global_scale != nullptr) writer.global_scale = memory.take<uint32_t>(1);
    used = memory.used();
  }

  Fp4RecordWriter writer;
  int64_t used;
};

// `ForMma` is true where the caller has named our own back end, and so does not want cuBLASLt's product.
template <bool ForMma>
bool fp4_stays_in_rows(const ContextState& state, const Matrix& w) {
  const Card& card = queue_of(state).gpu->card;
  return w.cols > max_record_cols || (!ForMma && is_native_weight(w.format, card.sm, card.cublas));
}

template <bool ForMma>
int64_t fp4_repacked_bytes(const ContextState& state, const Matrix& w) {
  return fp4_stays_in_rows<ForMma>(state, w) ? rows_repacked_bytes(state, w) : Fp4Placement(w, nullptr).used;
}

template <bool ForMma, int Lazy>
Result<Operand> repack_fp4(const ContextState& state, const Matrix& w, uint8_t* storage) {
  if (fp4_stays_in_rows<ForMma>(state, w)) return repack_rows<Lazy>(state, w, storage);
  const Fp4Placement to(w, storage);
  return on_device("repack", state, [&](const Queue& queue) -> Result<Operand> {
    const int64_t rows = to.bands * band_rows;
    SCANT_DETAIL_TRY(launch("repack", queue, row_factors_kernel<Lazy>, {rows / 8, 256}, to.writer));
    SCANT_DETAIL_TRY(write_records<Lazy>(queue, to, to.writer));
    const Device device = state.device();
    const View global = w.global_scale != nullptr ? view(to.writer.global_scale, DType::f32, {1}).on(device) : View();
    return record_operand(w, to.records,
                          {to.bytes(device), view(to.writer.factors, DType::f32, {rows}).on(device), global});
  });
}

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
