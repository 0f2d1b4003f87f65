// The options of the attention ops.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "scant/core/names.hpp"
#include "scant/ops/attention/call.hpp"

namespace scant {

// The order of the axes of q, k, v and out: batch, heads, length and head size.
enum class AttentionLayout : uint8_t { bhld = 0, blhd = 1 };

template <>
struct detail::Names<AttentionLayout> {
  static constexpr const char* what = "layout";
  static constexpr const char* names[] = {"bhld", "blhd"};
};

template <>
struct detail::Names<FeatureMap> {
  static constexpr const char* what = "feature_map";
  static constexpr const char* names[] = {"softmax", "elu", "relu"};
};

template <>
struct detail::Names<AttentionPass> {
  static constexpr const char* what = "pass";
  static constexpr const char* names[] = {"forward", "block_map", "sparse", "linear", "kv"};
};

// One set serves all four ops of SLA. Each checks all of it, and uses what concerns it.
struct AttentionOptions {
  AttentionLayout layout = AttentionLayout::bhld;
  // Rows of q, and of k and v, in a block. A last block may be short.
  int64_t block_q = 64;
  int64_t block_k = 64;
  FeatureMap feature_map = FeatureMap::softmax;
  // Of the sparse branch's logits. By default, 1 / sqrt(head size).
  std::optional<float> scale{};
  // A mode of precision, for a back end that declares some. By default, the first that it declares.
  std::optional<int32_t> inner_precise{};
  // A back end's name, to force it. Empty or "auto" takes the best.
  std::string_view backend{};
};

// SLA's proj_l, which all heads share. Each part is in f32, f16 or bf16, and is zeros if absent.
struct AttentionProjection {
  View weight{};  // [D, D] as (out, in)
  View bias{};    // [D]
};

// Keys [pages, page size, Hkv, D] and values [.., Dv], or [L, Hkv, D] for one page, in f32, f16, bf16, e4m3 or e5m2.
struct KvCache {
  View k{};
  View v{};
  // Optional with FP8: one f32, one for each head, or k's shape without its last axis.
  View k_scale{};
  View v_scale{};
};

struct KvAttentionOptions {
  KvBatch batch{};
  // Of Lq queries on Lk keys, query i stands at p = i + Lk - Lq. A causal one sees the keys up to p.
  bool causal = true;
  // If not 0, it sees only keys j with |p - j| < window.
  int64_t window = 0;
  // Of the logits. By default, 1 / sqrt(D).
  std::optional<float> scale{};
  // If not 0, a logit s becomes soft_cap * tanh(s / soft_cap).
  float soft_cap = 0;
  // f32 [Hq]: one more logit for each head, whose value is 0.
  View sinks{};
  // An output, f32 [Tq, Hq]: the natural log of each row's sum of exp(logit).
  MutView lse{};
  std::optional<int32_t> inner_precise{};
  std::string_view backend{};
};

// A KvCache to write to. Scales that are given here are those of each token, which append_kv() makes.
struct KvOutputs {
  MutView k{};
  MutView v{};
  MutView k_scale{};
  MutView v_scale{};
};

struct AppendOptions {
  // For FP8 without scales by token: what the values are divided by. One f32, or one for each head.
  View k_scale{};
  View v_scale{};
  std::string_view backend{};
};

struct AttentionMergeOptions {
  std::string_view backend{};
};

}  // namespace scant
