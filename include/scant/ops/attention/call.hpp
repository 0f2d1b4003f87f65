// One checked call of attention, as a back end gets it.
#pragma once

#include <cstdint>

#include "scant/core/view.hpp"

namespace scant {

enum class FeatureMap : uint8_t { softmax = 0, elu = 1, relu = 2 };

enum class AttentionPass : uint8_t {
  forward = 0,    // all of it
  block_map = 1,  // q and k to `chosen` and `sparse_map`
  sparse = 2,     // the sparse branch, over `lut`
  linear = 3,     // the linear branch, with no projection
  kv = 4,         // kv_attention()
};

// Which queries and keys each of B sequences has. All three are i32.
struct KvBatch {
  View q_offsets{};   // [B + 1], from 0 to Tq. Absent for one sequence
  View page_table{};  // [B, max pages]. If absent, sequence b has page b
  View lengths{};     // [B], of keys, which include the queries' own. If absent, each has all of its one page
};

// Whatever the caller's layout, tensors are [B, H, L, D] here, with any strides and alignment. A view that the pass
// does not use is absent. A call that runs is never empty.
struct AttentionCall {
  AttentionPass pass = AttentionPass::forward;
  View q{};  // [B, Hq, Lq, D]
  View k{};  // [B, Hkv, Lk, D]
  View v{};
  MutView out{};
  int64_t block_q = 0;
  int64_t block_k = 0;
  int64_t kept = 0;  // key blocks for each query block
  float scale = 0;   // of the logits; finite, and may be 0 or negative
  FeatureMap feature_map = FeatureMap::softmax;
  int32_t inner_precise = 0;

  View proj_weight{};  // [D, D] as (out, in), in f32, f16 or bf16; absent means zeros
  View proj_bias{};    // [D], likewise

  // i32 [B, Hq, Mq, kept], each row in any order, where -1 is an empty place. In host memory its values are checked;
  // elsewhere the kernel must.
  View lut{};
  MutView lse{};         // optional with `sparse`: f32 [B, Hq, Lq], the natural log of each row's sum of exp(logit)
  MutView chosen{};      // optional with `block_map`: like `lut`, each row ascending
  MutView sparse_map{};  // optional with `block_map`: i8 [B, Hq, Mq, Nk]

  // With `kv`, q is [Tq, Hq, D], out [Tq, Hq, Dv], lse [Tq, Hq], and k and v [pages, page size, Hkv, D or Dv]. In host
  // memory the batch's values are checked; elsewhere the kernel must.
  KvBatch batch{};
  View k_scale{};  // optional with FP8: f32 [pages, page size, Hkv], perhaps with strides of 0
  View v_scale{};
  bool causal = false;
  int64_t window = 0;  // 0 for none
  float soft_cap = 0;  // likewise
  View sinks{};        // optional: f32 [Hq]
};

}  // namespace scant
