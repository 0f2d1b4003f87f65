// The expert layers and the attention over a cache that every side runs, and the errors of their results.
#pragma once

#include <cstdint>
#include <vector>

#include "harness/data.hpp"

namespace bench {

// A SwiGLU layer on m tokens, with an inner size n and a hidden size k. The experts are copies of one, whose gate is
// its up. Their number is gpt-oss-20b's at its hidden size, Qwen3-30B-A3B's at its own, and else small.
struct ExpertsProblem {
  explicit ExpertsProblem(const Shape& sizes);

  Shape down_shape() const { return {shape.m, shape.k, shape.n}; }
  // Each call has other experts. They all get as many rows, unless one gets 80% of them.
  void route(int64_t call, bool is_skewed, int32_t* ids) const;
  std::vector<float> router_weights() const;
  // For experts of so many bytes each.
  Trial trial(int64_t expert_bytes) const;
  double error(const Band& up, const Band& down, const float* y) const;

  Shape shape;
  int64_t experts;
  int64_t chosen;
};

// Of SwiGLU alone, with a gate that is a copy of up.
double gated_error(const Shape& shape, const Band& up, const float* y);

// The last m of n tokens attend causally, with a head size of k. A cache is [n, KV heads, k].
struct KvProblem {
  KvProblem(const Shape& shape, int64_t query_heads_each, int64_t decoding_kv_heads = 8);

  int64_t heads() const { return kv_heads * group; }
  std::vector<float> q() const;
  // k and then v. T is scant::F16, scant::BF16 or scant::E4M3, all of which hold the values exactly, or float.
  template <class T>
  Copies cache() const {
    std::vector<T> values(static_cast<std::size_t>(2 * keys * kv_heads * dim));
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = T(cached(static_cast<int64_t>(i)));
    const auto bytes = static_cast<int64_t>(values.size() * sizeof(T));
    return {values.data(), bytes, copy_count({queries}, bytes)};
  }
  Trial trial(int64_t element_bytes) const;
  // Of out [m, heads, k].
  double error(const float* out, bool is_causal = true) const;

  int64_t queries;
  int64_t keys;
  int64_t dim;
  int64_t group;
  int64_t kv_heads;

 private:
  float cached(int64_t i) const { return pool_[static_cast<std::size_t>(i) % pool_.size()]; }

  std::vector<float> pool_;
};

}  // namespace bench
