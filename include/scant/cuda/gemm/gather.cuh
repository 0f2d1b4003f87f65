// Brings the activations into the order of a sorted layer.
#pragma once

#include "scant/cuda/gemm/routes.cuh"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

struct GatherParams {
  Matrix x;
  const int32_t* input;
  MutMatrix to;
  uint32_t blocks_per_row;
  RoutedRows routed;  // with routes, `to` has a row for each slot, in the order of its own expert
};

// A row of x passes through shared memory in spans of this length. So global memory is read in order, and the
// loads of x need not wait for those of the table.
inline constexpr int gather_span = 16384;

template <int = 0>
SCANT_DETAIL_KERNEL(1024, 1)
gather_kernel(const GatherParams p) {
  const int64_t m = block_index() / p.blocks_per_row;
  const int64_t first = 8 * (int64_t{block_index() % p.blocks_per_row} * block_threads() + thread_index());
  const bool writes = first < p.to.cols;
  let_next_kernel_start();
  if (writes) prefetch(p.input + first);
  wait_for_last_kernel();
  const int32_t* input = p.input;
  int64_t x_row = m;
  if (p.routed.is_routed()) {
    const int32_t id = load_id(p.routed.routes, static_cast<int32_t>(m));
    if (!names_expert(p.routed.routes, id)) return;
    input = reinterpret_cast<const int32_t*>(load<uintptr_t>(&p.routed.table[id].w.sorted.input));
    x_row = static_cast<uint32_t>(m) / p.routed.slots_per_row;
  }
  Words<4> inputs[2] = {};
  if (writes) inputs[0] = load<Words<4>>(input + first);
  if (writes) inputs[1] = load<Words<4>>(input + first + 4);
  Words<4> pairs{};
  SCANT_DETAIL_CUDA_NO_UNROLL
  for (int64_t start = 0; start < p.x.cols; start += gather_span) {
    const auto length = static_cast<int>(min(p.x.cols - start, gather_span));
    if (start != 0) sync_block();
    SCANT_DETAIL_CUDA_NO_UNROLL
    for (int k = 8 * thread_index(); k < length; k += 8 * block_threads()) {
      Fragment<8> values = load_wide<8>(p.x, x_row, start + k);
      if (p.x.format.element == DType::f32) {
        SCANT_DETAIL_CUDA_UNROLL
        for (float& value : values.at) value = finite_in_bf16(value);
      }
      as_halves(p.to.format.element, values).write_vectors(shared_memory() + 2 * k);
    }
    sync_block();
    SCANT_DETAIL_CUDA_UNROLL
    for (int i = 0; i < 8; ++i) {
      const uint32_t k = inputs[i / 4].at[i % 4] - static_cast<uint32_t>(start);
      if (writes && k < static_cast<uint32_t>(length))
        pairs.at[i / 2] |= uint32_t{load<uint16_t>(shared_memory() + 2 * k)} << i % 2 * 16;
    }
  }
  if (writes) store(p.to.data + m * p.to.row_step + 2 * first, pairs);
}

// to[m, p] = x[m, input[p]], or 0 where x has no such element. `to` has aligned rows of f16 or bf16, a multiple of 8
// long, and `input` is aligned too.
template <int = 0>
Status gather_inputs(const char* op, const Queue& queue, const Matrix& x, const int32_t* input, const MutMatrix& to,
                     const RoutedRows& routed = {}) {
  const int64_t blocks = ceil_div(to.cols, 8 * 1024);
  const auto threads = static_cast<int>(round_up(ceil_div(to.cols, 8 * max(blocks, 1)), 32));
  const auto shared_bytes = static_cast<int>(2 * min(round_up(x.cols, 8), gather_span));
  return launch(op, queue, gather_kernel<>, {to.rows * blocks, threads, shared_bytes, true},
                GatherParams{x, input, to, static_cast<uint32_t>(blocks), routed});
}

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
