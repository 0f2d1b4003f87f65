// What a back end of attention takes, as plain data.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "scant/ops/attention/call.hpp"

namespace scant {

// By default, any size.
struct SizeRule {
  std::vector<int64_t> one_of{};
  int64_t multiple_of = 1;
};

// Here and below, a chip is a part of the name that the context was made with. An empty one matches any.
struct InnerPreciseRule {
  std::string chip{};
  std::optional<DType> dtype{};    // by default, any
  std::vector<int32_t> allowed{};  // the default first
};

// A size of 0 matches any.
struct KnownBadShape {
  std::string chip{};
  int64_t head_dim = 0;
  int64_t block_q = 0;
  int64_t block_k = 0;
  std::string reason{};
};

// A feature that a later release adds will be off by default, so a kernel never gets a call that it would misread.
struct AttentionDeclaration {
  // A request that fails one of these goes to another back end.
  std::vector<AttentionPass> passes{AttentionPass::forward};
  bool lse = false;
  std::vector<std::string> chips{};  // by default, any
  std::vector<DType> dtypes{DType::f32, DType::f16, DType::bf16};
  SizeRule head_dim{};
  SizeRule block_q{};
  SizeRule block_k{};

  // A call that fails one of these is refused.
  std::vector<InnerPreciseRule> inner_precise{};  // the first row to match counts; if none does, the option is ignored
  std::vector<KnownBadShape> known_bad{};

  // A request that needs one of these goes to another back end too.
  bool empty_places = false;  // -1 in a lut
  // For the pass `kv`.
  std::vector<DType> cache_dtypes{};  // besides q's own. With FP8 it takes scales
  bool batches = false;               // any of KvBatch's tensors
  bool value_dim = false;             // v's head size differs from k's
  bool window = false;
  bool soft_cap = false;
  bool sinks = false;
};

}  // namespace scant
