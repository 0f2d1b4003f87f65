// Attention over a paged KV cache, with its result in double.
#pragma once

#include <vector>

#include "support/attention_problem.hpp"

namespace scant::test {

struct CacheShape {
  struct Sequence {
    int64_t queries;
    int64_t keys;
  };

  std::vector<Sequence> sequences;
  int64_t kv_heads = 1;
  int64_t group = 2;
  int64_t dim = 16;
  int64_t page_size = 16;
  int64_t value_dim = dim;
};

enum class CacheScales : uint8_t { none, tensor, head, token };

// Pages lie in no order. What is in no sequence is NaN, and unused entries of the table are out of range. A test may
// change any grid before op(), or after it and then upload().
struct CacheProblem {
  CacheProblem(const CacheShape& sizes, DType dtype, DType cache, CacheScales scaled = CacheScales::none,
               bool is_heads_first = false);

  int64_t heads() const { return shape.kv_heads * shape.group; }
  // The row of k and v.
  int64_t row_of(int64_t sequence, int64_t key, int64_t head) const;
  // A grid like k's as [pages, page size, heads, columns].
  MutView as_cache(const MutView& grid) const;
  MutView as_tokens(const MutView& grid) const;

  AttentionOp op(Target target) const;
  // Of out and lse, within the promised bound.
  testing::AssertionResult is_right() const;
  testing::AssertionResult runs_right(const Target& target) const;

  CacheShape shape;
  CacheScales scales;
  bool heads_first;
  int64_t pages = 2;
  KvAttentionOptions options;  // without tensors
  Grid q, k, v, k_scale, v_scale, offsets, table, lengths, sinks, out, lse;
};

}  // namespace scant::test
