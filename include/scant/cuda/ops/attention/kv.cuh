// The launches of attention over a KV cache: one for the long sequences, and two for each wave of short ones.
#pragma once

#include "scant/cuda/ops/attention/kv_flash.cuh"
#include "scant/cuda/ops/attention/kv_general.cuh"
#include "scant/cuda/ops/attention/kv_rows.cuh"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {
namespace sla {

// The type in which the tensor cores take a call, or f32 if they do not. They need a cache in q's dtype or in FP8.
inline DType kv_factor_type(const KvProblem& p) {
  if (p.k.dim != p.v.dim || (p.k.dim != 64 && p.k.dim != 128) || p.pages == 0 || p.page_size == 0) return DType::f32;
  const auto is_aligned_to = [](const HeadRows& x, int64_t bytes) {
    return is_aligned(x.data, bytes) && (x.page_step | x.slot_step | x.head_step) % bytes == 0;
  };
  for (const HeadRows* side : {&p.k, &p.v}) {
    if ((side->dtype != p.q.dtype && size_of(side->dtype) != 1) || side->col_step != size_of(side->dtype) ||
        !is_aligned_to(*side, 8 * side->col_step))
      return DType::f32;
  }
  return is_aligned_to(p.k_scale, 4) && is_aligned_to(p.v_scale, 4) ? p.q.dtype : DType::f32;
}

template <int Lazy = 0>
class KvLaunches {
 public:
  KvLaunches(const AttentionCall& call, bool on_tensor_cores)
      : params_{KvProblem(call), base_2_scale(call.scale), base_2_scale(call.soft_cap), 0, 0, 0, false, 0, 0, {},
                nullptr},
        p_(params_.p),
        type_(on_tensor_cores ? kv_factor_type(p_) : DType::f32),
        short_height_(type_ != DType::f32 ? 16 : Panel::size) {
    params_.short_rows = static_cast<int>(round_up(p_.group, short_height_));
    // About a thousand blocks fill a card with one sequence.
    params_.max_parts = static_cast<int>(min(max(1024 / p_.kv_heads, Panel::size), 128));
    params_.grid_parts = static_cast<int>(max(min(ceil_div(p_.capacity, min_part_keys), params_.max_parts), 1));
    max_queries_ = min(params_.short_rows / p_.group, p_.tokens);
    const int64_t row_bytes = round_up(4 * (p_.v.dim + 1), 16);
    const int64_t query_bytes = p_.kv_heads * p_.group * row_bytes;
    const int64_t sequence_bytes = min(params_.max_parts, params_.grid_parts * max_queries_) * query_bytes;
    params_.partials = {nullptr, sequence_bytes, query_bytes, row_bytes, 4, p_.v.dim};
    wave_ = max(max_partial_bytes / sequence_bytes, 1);
  }

  DType type() const { return type_; }

  int64_t scratch_bytes() const {
    return max(min(p_.sequences * params_.partials.page_step, max_partial_bytes), params_.partials.page_step);
  }

  Status run(const Queue& queue, uint8_t* scratch) {
    params_.partials.data = scratch;
    params_.error_word = queue.error_word;
    if (p_.tokens * p_.group > params_.short_rows) {
      params_.height = type_ != DType::f32 ? 128 : Panel::size;
      SCANT_DETAIL_TRY(attend<2>(queue, p_.tokens * p_.group / params_.height + p_.sequences));
      if (p_.sequences == 1) return {};
    }
    params_.takes_short = true;
    params_.height = short_height_;
    for (int64_t first = 0; first < p_.sequences; first += wave_) {
      const int64_t count = min(wave_, p_.sequences - first);
      params_.first_sequence = static_cast<int>(first);
      SCANT_DETAIL_TRY(attend<1>(queue, count * params_.grid_parts * (params_.short_rows / short_height_)));
      SCANT_DETAIL_TRY(launch_step(queue, kv_merge_kernel<Lazy>,
                                   grid_of_rows(count * max_queries_ * p_.kv_heads * p_.group),
                                   KvMergeParams{params_, count, max_queries_}));
    }
    return {};
  }

 private:
  static constexpr int64_t max_partial_bytes = int64_t{64} << 20;

  template <int M>
  Status attend(const Queue& queue, int64_t blocks) const {
    if (type_ == DType::f32) return attend_to_pages_in_f32<Lazy>(queue, params_, blocks);
    return type_ == DType::f16 ? attend_in<F16Pair, M>(queue, blocks) : attend_in<Bf16Pair, M>(queue, blocks);
  }

  template <class Half, int M>
  Status attend_in(const Queue& queue, int64_t blocks) const {
    return p_.k.dim == 64 ? attend_to_pages<MmaLoop<Half, 64, M>>(queue, params_, blocks)
                          : attend_to_pages<MmaLoop<Half, 128, M>>(queue, params_, blocks);
  }

  KvParams params_;
  const KvProblem& p_;
  DType type_;
  int short_height_;
  int64_t max_queries_ = 0;
  int64_t wave_ = 0;
};

}  // namespace sla
}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
