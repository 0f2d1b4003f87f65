// Attention over a KV cache, and block-sparse plus linear attention (SLA). No kernels: a Context supplies them.
//
// In SLA, q and out are [B, Hq, Lq, D] and k and v [B, Hkv, Lk, D], or with the middle axes swapped under layout blhd.
// All four are f32, f16 or bf16 alike, with any strides. Query head h reads head h / (Hq / Hkv) of k and v. Mq and Nk
// count the blocks of queries and of keys.
#pragma once

#include "scant/ops/attention/backend.hpp"
#include "scant/ops/attention/dispatch.hpp"
#include "scant/ops/attention/kv.hpp"
#include "scant/ops/attention/layer.hpp"
#include "scant/ops/attention/options.hpp"

namespace scant {

// The forward pass: out = sparse branch over the best blocks + projection of the linear branch. A projection of {}
// counts as zeros. With `key_lengths`, i32 [B] in host memory, item b has only its first key_lengths[b] keys.
inline Status attention(const Context& ctx, const AttentionLayer& layer, const View& q, const View& k, const View& v,
                        const AttentionProjection& projection, const MutView& out, const View& key_lengths = {}) {
  return detail::run_job(ctx, detail::job_of("attention", layer, q, k, v, out, projection), key_lengths);
}

// The key blocks that score best for each query block, of which count_blocks() gives the number. `lut`, i32
// [B, Hq, Mq, kept], lists them in ascending order, and `sparse_map`, i8 [B, Hq, Mq, Nk], marks them. One may be
// absent.
inline Status block_map(const Context& ctx, const View& q, const View& k, double topk, const MutView& lut,
                        const MutView& sparse_map = {}, const AttentionOptions& options = {}) {
  return detail::run_job(ctx, detail::block_map_job("block_map", q, k, topk, lut, sparse_map, options));
}

// Softmax attention over the key blocks that `lut`, i32 [B, Hq, Mq, n], lists in any order; -1 lists none. The optional
// `lse`, f32 [B, Hq, Lq], gets the natural log of each row's sum of exp(logit).
inline Status sparse_attention(const Context& ctx, const View& q, const View& k, const View& v, const View& lut,
                               const MutView& out, const MutView& lse = {}, const AttentionOptions& options = {}) {
  return detail::run_job(ctx, detail::sparse_job("sparse_attention", q, k, v, lut, out, lse, options));
}

// Linear attention over all keys, with no projection.
inline Status linear_attention(const Context& ctx, const View& q, const View& k, const View& v, const MutView& out,
                               const AttentionOptions& options = {}) {
  return detail::run_job(ctx, detail::job_of("linear_attention", {AttentionPass::linear, q, k, v, out}, options));
}

// For each op: its back end, kernel and workspace size, and why each other back end would not run it. These check the
// call, but write no tensor, and read only `key_lengths`.
inline Result<Resolution> explain_attention(const Context& ctx, const AttentionLayer& layer, const View& q,
                                            const View& k, const View& v, const AttentionProjection& projection,
                                            const MutView& out, const View& key_lengths = {}) {
  auto found =
      detail::explain_job(ctx, detail::job_of("explain_attention", layer, q, k, v, out, projection), key_lengths);
  // The call only asks for the layer's back end. The others were passed over when it was configured.
  if (found.ok()) found->declined = detail::state_of(layer).resolution.declined;
  return found;
}

inline Result<Resolution> explain_block_map(const Context& ctx, const View& q, const View& k, double topk,
                                            const MutView& lut, const MutView& sparse_map = {},
                                            const AttentionOptions& options = {}) {
  return detail::explain_job(ctx, detail::block_map_job("explain_block_map", q, k, topk, lut, sparse_map, options));
}

inline Result<Resolution> explain_sparse_attention(const Context& ctx, const View& q, const View& k, const View& v,
                                                   const View& lut, const MutView& out, const MutView& lse = {},
                                                   const AttentionOptions& options = {}) {
  return detail::explain_job(ctx, detail::sparse_job("explain_sparse_attention", q, k, v, lut, out, lse, options));
}

inline Result<Resolution> explain_linear_attention(const Context& ctx, const View& q, const View& k, const View& v,
                                                   const MutView& out, const AttentionOptions& options = {}) {
  const char* op = "explain_linear_attention";
  return detail::explain_job(ctx, detail::job_of(op, {AttentionPass::linear, q, k, v, out}, options));
}

}  // namespace scant
