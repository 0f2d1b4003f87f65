// The plain definitions of the ops on a KV cache: one thread, one row at a time, in double.
#pragma once

#include <cmath>
#include <cstdint>

#include "scant/format/scales.hpp"
#include "scant/ops/attention/kernels.hpp"

namespace scant::detail::reference {

inline double value_in(const Matrix& row, int64_t c) { return static_cast<double>(code_value(row, 0, c)); }

inline float scale_in(const HeadRows& scales, int64_t page, int64_t slot, int64_t head) {
  return scales.data != nullptr ? read<float>(scales.at(page, slot, head)) : 1.0F;
}

// The sum of exp(logit) over some logits, as exp(top) * total.
class LogSum {
 public:
  // Returns what the earlier weights shrink by. -infinity adds nothing.
  double add(double logit) {
    if (is_minus_infinity(logit)) return 1;
    const double shrink = is_empty_ ? 0 : (logit > top_ ? std::exp(top_ - logit) : 1);
    if (is_empty_ || logit > top_) top_ = logit;
    is_empty_ = false;
    total_ = total_ * shrink + weight(logit);
    return shrink;
  }

  static bool is_minus_infinity(double x) { return bit_cast<uint64_t>(x) == uint64_t{0xFFF} << 52U; }
  double weight(double logit) const { return is_minus_infinity(logit) ? 0 : std::exp(logit - top_); }
  float mean(double sum) const { return is_empty_ ? 0.0F : static_cast<float>(sum / total_); }
  void write_to(const MutHeadRows& lse, int64_t token, int64_t head) const {
    if (lse.data == nullptr) return;
    write(lse.at(0, token, head),
          is_empty_ ? KvProblem::minus_infinity_bits : bits_of(static_cast<float>(top_ + std::log(total_))));
  }

 private:
  bool is_empty_ = true;
  double top_ = 0;
  double total_ = 0;
};

// `sums` has room for a row of v.
inline void attend_row(const KvProblem& p, const KvSequence& s, int64_t query, int64_t head, double* sums) {
  const Matrix q = p.q.row(0, s.first + query, head);
  const int64_t kv_head = head / p.group;
  const KeySpan seen = p.visible(s, query, query);
  LogSum all;
  all.add(static_cast<double>(KvProblem::sink_of(p.sinks, head)));
  for (int64_t c = 0; c < p.v.dim; ++c) sums[c] = 0;
  for (int64_t j = seen.begin; j < seen.end; ++j) {
    const int64_t page = p.page_of(s.index, j / p.page_size);
    const int64_t slot = j % p.page_size;
    const Matrix k = p.k.row(page, slot, kv_head);
    const Matrix v = p.v.row(page, slot, kv_head);
    double logit = 0;
    for (int64_t c = 0; c < k.cols; ++c) logit += value_in(q, c) * value_in(k, c);
    logit *= static_cast<double>(p.scale) * static_cast<double>(scale_in(p.k_scale, page, slot, kv_head));
    if (const auto cap = static_cast<double>(p.soft_cap); cap != 0) logit = cap * std::tanh(logit / cap);
    const double shrink = all.add(logit);
    const double weight = all.weight(logit) * static_cast<double>(scale_in(p.v_scale, page, slot, kv_head));
    for (int64_t c = 0; c < v.cols; ++c) sums[c] = sums[c] * shrink + weight * value_in(v, c);
  }
  const MutMatrix out = p.out.row(0, s.first + query, head);
  for (int64_t c = 0; c < out.cols; ++c) write_value(out, 0, c, all.mean(sums[c]));
  all.write_to(p.lse, s.first + query, head);
}

inline Status kv_attention(const KvProblem& p, uint8_t* scratch) {
  for (int64_t b = 0; b < p.sequences; ++b) {
    const KvSequence s = p.sequence(b);
    for (int64_t query = 0; query < s.queries; ++query) {
      for (int64_t head = 0; head < p.kv_heads * p.group; ++head)
        attend_row(p, s, query, head, reinterpret_cast<double*>(scratch));
    }
  }
  return {};
}

inline void append_row(const AppendProblem::Side& side, int64_t token, int64_t head, int64_t page, int64_t slot) {
  const Matrix from = side.from.row(0, token, head);
  const MutMatrix to = side.to.row(page, slot, head);
  float scale = scale_in(side.given_scale, 0, 0, head);
  if (side.made_scale.data != nullptr) {
    int64_t amax = 0;
    for (int64_t c = 0; c < from.cols; ++c) amax = max(amax, magnitude_of(code_value(from, 0, c)));
    scale = f32_scale(static_cast<uint32_t>(amax), largest_value(side.to.dtype));
    write(side.made_scale.at(page, slot, head), scale);
  }
  for (int64_t c = 0; c < from.cols; ++c)
    write_value(to, 0, c, is_dead(scale) ? 0.0F : divide(code_value(from, 0, c), scale));
}

inline Status append_kv(const ContextState& /*state*/, const AppendProblem& p) {
  for (int64_t token = 0; token < p.tokens; ++token) {
    const int64_t slot = read<int32_t>(p.slots.at(0, 0, token));
    for (int64_t head = 0; head < p.heads && slot >= 0; ++head) {
      for (const AppendProblem::Side& side : p.sides)
        append_row(side, token, head, slot / p.page_size, slot % p.page_size);
    }
  }
  return {};
}

inline Status merge_attention(const ContextState& /*state*/, const MergeProblem& p) {
  for (int64_t row = 0; row < p.tokens * p.heads; ++row) {
    const int64_t token = row / p.heads;
    const int64_t head = row % p.heads;
    const auto lse_of = [&](int64_t part) {
      return static_cast<double>(read<float>(p.part_lse.at(part, token, head)));
    };
    LogSum all;
    for (int64_t part = 0; part < p.count; ++part) all.add(lse_of(part));
    for (int64_t c = 0; c < p.out.dim; ++c) {
      double sum = 0;
      for (int64_t part = 0; part < p.count; ++part) {
        if (!LogSum::is_minus_infinity(lse_of(part)))
          sum += all.weight(lse_of(part)) * value_in(p.parts.row(part, token, head), c);
      }
      write_value(p.out.row(0, token, head), 0, c, all.mean(sum));
    }
    all.write_to(p.lse, token, head);
  }
  return {};
}

}  // namespace scant::detail::reference
