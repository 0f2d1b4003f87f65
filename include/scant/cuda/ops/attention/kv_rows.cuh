// The small kernels around a KV cache: merging partial results, and appending rows.
#pragma once

#include "scant/cuda/ops/attention/kv_item.cuh"
#include "scant/cuda/ops/quant/encode.cuh"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {
namespace sla {

// Each kernel gives a warp one row.
inline constexpr int row_warps = 4;

SCANT_DETAIL_DEVICE uint32_t own_warp() { return block_index() * row_warps + static_cast<uint32_t>(own_thread()) / 32; }

inline Grid grid_of_rows(int64_t rows) { return {ceil_div(rows, row_warps), 32 * row_warps}; }

// `parts` has a row for each, and part i's lse lies at part_lse + i * step. `lse` may be null.
SCANT_DETAIL_DEVICE void merge_row(const Matrix& parts, const uint8_t* part_lse, int64_t step, float sink,
                                   const MutMatrix& out, uint8_t* lse) {
  const int lane = own_thread() % 32;
  const float nothing = -as_float(f32_infinity);
  float top = max_of(sink, lowest_float);
  for (int64_t part = lane; part < parts.rows; part += 32) top = max_of(top, load_f32(part_lse + part * step));
  top = max_over_lanes<1, 32>(top);
  float total = lane == 0 ? exp_approx(sink - top) : 0.0F;
  for (int64_t part = lane; part < parts.rows; part += 32) total += exp_approx(load_f32(part_lse + part * step) - top);
  total = sum_over_lanes<1, 32>(total);
  if (lse != nullptr && lane == 0) store_f32(lse, total == 0 ? nothing : fma_rn(log2f(total), log_of_2, top));
  for (int64_t c = 4 * lane; c < out.cols; c += 128) {
    Fragment<4> sums{};
    for (int64_t part = 0; part < parts.rows; ++part) {
      const float own = load_f32(part_lse + part * step);
      if (own == nothing) continue;
      const Fragment<4> values = load_wide<4>(parts, part, c);
      SCANT_DETAIL_CUDA_UNROLL
      for (int j = 0; j < 4; ++j) sums.at[j] = fma_rn(values.at[j], exp_approx(own - top), sums.at[j]);
    }
    multiply(sums, total == 0 ? 0.0F : 1 / total);
    store_wide(out, 0, c, sums);
  }
}

template <int = 0>
SCANT_DETAIL_KERNEL(32 * row_warps, 4)
merge_kernel(const MergeProblem p) {
  begin_step();
  Digits digits{own_warp()};
  const uint32_t head = digits.take(p.heads);
  const uint32_t token = digits.rest;
  if (token >= p.tokens) return;
  Matrix parts = p.parts.row(0, token, head);
  parts.rows = p.count;
  parts.row_step = p.parts.page_step;
  merge_row(parts, p.part_lse.at(0, token, head), p.part_lse.page_step, -as_float(f32_infinity),
            p.out.row(0, token, head), p.lse.data != nullptr ? p.lse.at(0, token, head) : nullptr);
}

struct KvMergeParams {
  KvParams of;
  int64_t sequences;
  int64_t max_queries;  // of a short one
};

template <int = 0>
SCANT_DETAIL_KERNEL(32 * row_warps, 4)
kv_merge_kernel(const KvMergeParams merge) {
  const KvParams& params = merge.of;
  const KvProblem& p = params.p;
  begin_step();
  Digits digits{own_warp()};
  const uint32_t head = digits.take(p.kv_heads * p.group);
  const uint32_t query = digits.take(merge.max_queries);
  if (digits.rest >= merge.sequences) return;
  const KvSequence s = load_sequence(params, params.first_sequence + int64_t{digits.rest});
  if (query >= s.queries || !is_short(params, s)) return;
  const Matrix parts{params.partials.at(digits.rest, query, head),
                     parts_of(params, s),
                     p.v.dim,
                     s.queries * params.partials.slot_step,
                     4,
                     unscaled(DType::f32)};
  merge_row(parts, parts.data + 4 * parts.cols, parts.row_step,
            p.sinks.data != nullptr ? load_f32(p.sinks.at(0, 0, head)) : -as_float(f32_infinity),
            p.out.row(0, s.first + query, head), p.lse.data != nullptr ? p.lse.at(0, s.first + query, head) : nullptr);
}

struct AppendParams {
  AppendProblem p;
  uint64_t* error_word;
};

SCANT_DETAIL_DEVICE void append_row(const AppendProblem::Side& side, uint32_t token, uint32_t head, uint32_t page,
                                    uint32_t slot, uint64_t* error_word) {
  const Matrix from = side.from.row(0, token, head);
  const MutMatrix to = side.to.row(page, slot, head);
  const int first = own_thread() % 32 * fragment_length;
  float scale = side.given_scale.data != nullptr ? load_f32(side.given_scale.at(0, 0, head)) : 1.0F;
  if (as_bits(scale) == 0 || as_bits(scale) >= f32_infinity)
    return report_fault(error_word, Fault::cache_scale, as_bits(scale));
  if (side.made_scale.data != nullptr) {
    uint32_t amax = 0;
    for (int64_t c = first; c < from.cols; c += 32 * fragment_length)
      amax = max_u32(amax, amax_of(load_wide(from, 0, c)));
    scale = one_if_zero(scale_or_zero(amax_of_lanes(amax, 32), side.to.dtype == DType::e4m3 ? 448.0F : 57344.0F));
    if (first == 0) store_f32(side.made_scale.at(page, slot, head), scale);
  }
  for (int64_t c = first; c < from.cols; c += 32 * fragment_length) {
    Fragment<> values = load_wide(from, 0, c);
    if (to.format.bits > 8) {
      store_wide(to, 0, c, values);
      continue;
    }
    Divisor(amax_of(values), scale).divide(values);
    store_codes(to, 0, c, values);
  }
}

template <int = 0>
SCANT_DETAIL_KERNEL(32 * row_warps, 2)
append_kernel(const AppendParams params) {
  const AppendProblem& p = params.p;
  begin_step();
  Digits digits{own_warp()};
  const bool is_v = digits.take(2) != 0;
  const uint32_t head = digits.take(p.heads);
  const uint32_t token = digits.rest;
  if (token >= p.tokens) return;
  const uint32_t slot = load_word(p.slots.at(0, 0, token));
  if (slot > INT32_MAX || slot >= p.capacity) {
    if (slot != ~0U) report_fault(params.error_word, Fault::cache_slot, slot);
    return;
  }
  const auto size = static_cast<uint32_t>(p.page_size);
  append_row(is_v ? p.sides[1] : p.sides[0], token, head, slot / size, slot % size, params.error_word);
}

template <int = 0>
Status append_kv(const ContextState& state, const AppendProblem& p) {
  return on_device("append_kv", state, [&](const Queue& queue) {
    return launch_step(queue, append_kernel<>, grid_of_rows(2 * p.tokens * p.heads), AppendParams{p, queue.error_word});
  });
}

template <int = 0>
Status merge_attention(const ContextState& state, const MergeProblem& p) {
  return on_device("merge_attention", state, [&](const Queue& queue) {
    return launch_step(queue, merge_kernel<>, grid_of_rows(p.tokens * p.heads), p);
  });
}

}  // namespace sla
}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
