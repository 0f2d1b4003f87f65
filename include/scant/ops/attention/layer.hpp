// Configuring attention: the checks and the choice of back end that need no tensors.
#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "scant/ops/attention/limits.hpp"

namespace scant {

struct BlockCounts {
  int64_t query_blocks = 0;
  int64_t key_blocks = 0;
  int64_t kept = 0;  // key blocks for each query block

  // What SLA returns under the name of sparsity.
  double kept_share() const { return static_cast<double>(kept) / static_cast<double>(key_blocks); }
};

class AttentionLayer;

namespace detail {

struct AttentionConfig {
  AttentionPass pass = AttentionPass::forward;
  DType dtype = DType::f32;
  int64_t head_dim = 0;
  double topk = 1;
  AttentionOptions options{};
  uint32_t features = 0;

  AttentionRequest request(const Context& ctx) const {
    return {state_of(ctx).chip(), pass, features, dtype, head_dim, options.block_q, options.block_k};
  }
};

inline Status check_blocks(const char* op, const AttentionOptions& options) {
  if (options.block_q < 1) return refuse(op, "block_q is ", options.block_q, ", but must be at least 1");
  if (options.block_k < 1) return refuse(op, "block_k is ", options.block_k, ", but must be at least 1");
  return {};
}

// By bits, since -ffast-math would let a NaN through. Positive doubles have the order of their bits.
inline Status check_topk(const char* op, double topk) {
  if (const auto bits = bit_cast<int64_t>(topk); bits > 0 && bits <= bit_cast<int64_t>(1.0)) return {};
  return refuse(op, "topk is ", topk, ", but the share of key blocks kept must be above 0 and at most 1");
}

inline Result<BlockCounts> count_blocks(const char* op, int64_t queries, int64_t keys, double topk,
                                        const AttentionOptions& options) {
  SCANT_DETAIL_TRY(check_blocks(op, options));
  SCANT_DETAIL_TRY(check_topk(op, topk));
  if (queries < 0) return refuse(op, "there are ", queries, " queries, but a length cannot be negative");
  if (keys < 1) return refuse(op, "there are ", keys, " keys, but k must not be empty");
  const int64_t key_blocks = ceil_div(keys, options.block_k);
  if (key_blocks > INT32_MAX) {
    return refuse(op, keys, " keys with block_k ", options.block_k, " make ", key_blocks,
                  " blocks, but a lut can name at most ", INT32_MAX);
  }
  const int64_t kept = max(1, static_cast<int64_t>(topk * static_cast<double>(key_blocks)));
  return BlockCounts{ceil_div(queries, options.block_q), key_blocks, kept};
}

// Allocates only when it fails.
inline Status configure(const char* op, const Context& ctx, const AttentionConfig& config, Plan& plan) {
  const AttentionOptions& options = config.options;
  SCANT_DETAIL_TRY(check_blocks(op, options));
  if (!is_wide(config.dtype)) return refuse(op, "the dtype is ", config.dtype, ", but must be f32, f16 or bf16");
  if (config.head_dim < 1) return refuse(op, "the head size is ", config.head_dim, ", but must be at least 1");
  const AttentionRequest request = config.request(ctx);
  SCANT_DETAIL_TRY(prepare(ctx, {op, Ops::attention, options.backend, {}, fits_declaration, &request}, plan));
  SCANT_DETAIL_TRY(check_topk(op, config.topk));
  SCANT_DETAIL_TRY(check_known(op, options.feature_map));
  SCANT_DETAIL_TRY(check_known(op, options.layout));
  if (const float scale = options.scale.value_or(0.0F); magnitude_of(scale) >= f32_infinity) {
    return refuse(op, "scale is ", scale, ", but must be finite");
  }
  return {};
}

inline Resolution explain(const Context& ctx, const AttentionConfig& config, const Plan& plan) {
  const AttentionRequest request = config.request(ctx);
  return explain(ctx, {"", Ops::attention, config.options.backend, {}, fits_declaration, &request}, plan);
}

struct AttentionLayerState {
  AttentionConfig config;  // without the name of a back end, which is the caller's memory
  std::string full_name;
  Resolution resolution;

  AttentionConfig pinned() const {
    AttentionConfig forced = config;
    forced.options.backend = full_name;
    return forced;
  }
};

const AttentionLayerState& state_of(const AttentionLayer& layer);

}  // namespace detail

// An immutable value that holds no data pointer. It is good for any batch, heads, lengths and projection, in contexts
// made alike.
class AttentionLayer {
 public:
  const char* backend() const { return state_.resolution.backend.c_str(); }
  Result<BlockCounts> count_blocks(int64_t queries, int64_t keys) const {
    return detail::count_blocks("count_blocks", queries, keys, state_.config.topk, state_.config.options);
  }

 private:
  friend struct detail::Access;
  explicit AttentionLayer(detail::AttentionLayerState state) : state_(std::move(state)) {}
  friend const detail::AttentionLayerState& detail::state_of(const AttentionLayer& layer);

  detail::AttentionLayerState state_;
};

inline const detail::AttentionLayerState& detail::state_of(const AttentionLayer& layer) { return layer.state_; }

// Decides the back end of the forward pass for one dtype and head size. `topk` is the share of key blocks kept.
inline Result<AttentionLayer> attention_layer(const Context& ctx, DType dtype, int64_t head_dim, double topk,
                                              const AttentionOptions& options = {}) {
  using namespace detail;
  const char* op = "attention_layer";
  AttentionConfig config{AttentionPass::forward, dtype, head_dim, topk, options};
  Plan plan;
  SCANT_DETAIL_TRY(configure(op, ctx, config, plan));
  Resolution resolution = explain(ctx, config, plan);
  config.options.backend = {};
  return Access::make<AttentionLayer>(AttentionLayerState{config, plan.backend->full_name(), std::move(resolution)});
}

// The sizes of a block map at these lengths.
inline Result<BlockCounts> count_blocks(int64_t queries, int64_t keys, double topk,
                                        const AttentionOptions& options = {}) {
  return detail::count_blocks("count_blocks", queries, keys, topk, options);
}

}  // namespace scant
