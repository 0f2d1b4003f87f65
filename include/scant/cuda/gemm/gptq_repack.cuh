// repack() for GPTQ: puts a layer in records. Where groups must be sorted or checked, that is done on the host, so both
// functions then wait for the stream.
#pragma once

#include "scant/cuda/formats/gptq_in_place.hpp"
#include "scant/cuda/formats/gptq_records.cuh"
#include "scant/cuda/gemm/record_repack.cuh"
#include "scant/format/gptq_operand.hpp"
#include "scant/format/gptq_order.hpp"
#include "scant/ops/matmul/kernels.hpp"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

struct GptqRecordWriter {
  SCANT_DETAIL_DEVICE void write(const RecordTarget& to, int64_t n, int first, int t) const {
    store_gptq_record(to, w, order, n, first, t);
  }

  Matrix w;
  SortedRows order;
};

class LayerCopy {
 public:
  explicit LayerCopy(const Matrix& w) : w_(w) {}

  Status measure(const Queue& queue) {
    Matrix on_host = w_;
    bool in_order = true;
    if (on_host.g_idx != nullptr) {
      SCANT_DETAIL_TRY(fetch_groups(queue));
      on_host.g_idx = static_cast<const uint8_t*>(g_idx_.data());
      on_host.g_idx_step = 4;
      const Result<bool> checked = check_groups("repack", w_.format.gptq_layout(),
                                                view(g_idx_.data(), DType::i32, {w_.cols}), on_host.sorted.groups);
      if (!checked.ok()) return checked.status();
      in_order = *checked;
    }
    group_size_ = w_.format.block_cols >= w_.cols ? 0 : w_.format.block_cols;
    length_ = w_.cols;
    sorts_ = !in_order || !has_groups_of(w_, block_codes);
    if (!sorts_) return {};
    SCANT_DETAIL_TRY(order_.measure(on_host));
    length_ = order_.length();
    group_size_ = w_.format.block_cols;
    if (group_size_ % block_codes != 0 || !order_.has_even_groups(group_size_)) group_size_ = block_codes;
    if (length_ <= max_record_cols) return {};
    return fail(StatusCode::unsupported, "repack: w has K = ", length_,
                " once its groups are padded to 32 inputs, but that must be below 2^29");
  }

  int64_t bytes() const {
    Arena memory(nullptr, device_alignment);
    int32_t* tables = nullptr;
    place(memory, tables);
    return memory.used();
  }

  template <int Lazy>
  Result<Operand> write(const Queue& queue, uint8_t* storage, Device device) {
    Arena memory(storage, device_alignment);
    int32_t* tables = nullptr;
    const RecordPlacement to = place(memory, tables);
    SortedRows sorted;
    if (sorts_) {
      SCANT_DETAIL_TRY(send_tables(queue, tables));
      sorted = {order_.groups(), length_, tables, tables + inputs(), tables + inputs() + length_};
    }
    SCANT_DETAIL_TRY(write_records<Lazy>(queue, to, GptqRecordWriter{w_, sorted}));
    // The scales lie in the records, so their view only keeps the dtype.
    return record_operand(w_, to.records,
                          {to.bytes(device), view(to.data, w_.format.scale, {0}).on(device), {}, sorted});
  }

 private:
  int64_t inputs() const { return round_up(w_.cols, block_codes); }
  int64_t table_words() const { return inputs() + length_ + length_ / block_codes; }

  RecordPlacement place(Arena& memory, int32_t*& tables) const {
    const int slots = group_size_ % k_tile_cols == 0 ? 1 : group_size_ % (k_tile_cols / 2) == 0 ? 2 : 4;
    RecordPlacement to(w_, length_, slots, gptq_slot_bytes(w_.format.scale));
    to.place(memory);
    if (sorts_) tables = memory.take<int32_t>(table_words());
    return to;
  }

  Status send_tables(const Queue& queue, int32_t* tables) {
    Buffer host;
    SCANT_DETAIL_TRY(host.reserve("repack", 4 * table_words()));
    std::memset(host.data(), 0, static_cast<std::size_t>(4 * table_words()));
    auto* first = static_cast<int32_t*>(host.data());
    order_.fill(first, first + inputs(), first + inputs() + length_);
    SCANT_DETAIL_TRY(copy(queue, tables, first, table_words(), cudaMemcpyHostToDevice));
    return wait(queue);
  }

  static Status copy(const Queue& queue, void* to, const void* from, int64_t words, cudaMemcpyKind kind) {
    return checked("repack", "cudaMemcpyAsync",
                   queue.gpu->runtime.copy(to, from, static_cast<std::size_t>(4 * words), kind, queue.stream));
  }

  static Status wait(const Queue& queue) {
    return checked("repack", "cudaStreamSynchronize", queue.gpu->runtime.synchronize_stream(queue.stream));
  }

  Status fetch_groups(const Queue& queue) {
    SCANT_DETAIL_TRY(g_idx_.reserve("repack", 4 * w_.cols));
    const int64_t count = w_.g_idx_step == 4 ? w_.cols : 1;
    for (int64_t k = 0; k < w_.cols; k += count) {
      SCANT_DETAIL_TRY(copy(queue, static_cast<int32_t*>(g_idx_.data()) + k, w_.g_idx + k * w_.g_idx_step, count,
                            cudaMemcpyDeviceToHost));
    }
    return wait(queue);
  }

  Matrix w_;
  int64_t group_size_ = 0;  // that the stored order has; 0 for one group
  int64_t length_ = 0;
  bool sorts_ = false;
  Buffer g_idx_;
  GroupOrder order_;
};

// -1 if the layer cannot be measured; repack_gptq() then says why.
inline int64_t gptq_repacked_bytes(const ContextState& state, const Matrix& w) {
  LayerCopy copy(w);
  const Status status = on_device("repack", state, [&](const Queue& queue) { return copy.measure(queue); });
  return status.ok() ? copy.bytes() : -1;
}

template <int Lazy = 0>
Result<Operand> repack_gptq(const ContextState& state, const Matrix& w, uint8_t* storage) {
  return on_device("repack", state, [&](const Queue& queue) -> Result<Operand> {
    LayerCopy copy(w);
    SCANT_DETAIL_TRY(copy.measure(queue));
    if (storage == nullptr) return fail(StatusCode::device_error, "repack: w could not be read at the first try");
    return copy.write<Lazy>(queue, storage, state.device());
  });
}

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
