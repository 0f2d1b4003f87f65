// The plain definition of attention: one thread, one row at a time, in double.
#pragma once

#include <cmath>
#include <cstdint>
#include <initializer_list>
#include <type_traits>

#include "scant/reference/kv_attention.hpp"

namespace scant::detail::reference {

// Element (i, j, ...) of a view.
template <class Void>
auto* element(const BasicView<Void>& v, std::initializer_list<int64_t> index) {
  int64_t offset = 0;
  const int64_t* stride = v.strides().begin();
  for (const int64_t i : index) offset += i * *stride++;
  return static_cast<std::conditional_t<std::is_const_v<Void>, const uint8_t, uint8_t>*>(v.data()) +
         offset * size_of(v.dtype());
}

// One query head, and the head of k and v that it reads.
class AttentionHead {
 public:
  static int64_t scratch_bytes(const AttentionCall& call) {
    const int64_t d = call.q.shape()[3];
    return ((d + 1) * d + 3 * d + (d + 2) * ceil_div(call.k.shape()[2], call.block_k) + call.k.shape()[2]) * 8;
  }

  AttentionHead(const AttentionCall& call, int64_t b, int64_t h, uint8_t* scratch)
      : call_(call),
        b_(b),
        h_(h),
        q_(call.q.at(b).at(h)),
        k_(call.k.at(b).at(h / (call.q.shape()[1] / call.k.shape()[1]))),
        v_(call.v.at(b).at(h / (call.q.shape()[1] / call.k.shape()[1]))),
        d_(q_.shape()[1]),
        keys_(k_.shape()[0]),
        key_blocks_(ceil_div(keys_, call.block_k)),
        state_(reinterpret_cast<double*>(scratch)),
        row_(state_ + (d_ + 1) * d_),
        sparse_(row_ + d_),
        linear_(sparse_ + d_),
        pooled_(linear_ + d_),
        scores_(pooled_ + key_blocks_ * d_),
        logits_(scores_ + key_blocks_),
        listed_(reinterpret_cast<bool*>(logits_ + keys_)) {}

  void run() {
    const AttentionPass pass = call_.pass;
    const bool chooses = pass == AttentionPass::forward || pass == AttentionPass::block_map;
    if (chooses) pool_keys();
    if (pass == AttentionPass::forward || pass == AttentionPass::linear) sum_state();
    for (int64_t t = 0; t < q_.shape()[0]; ++t) {
      const int64_t i = t / call_.block_q;
      if (t % call_.block_q == 0 && chooses) choose_blocks(i);
      if (t % call_.block_q == 0 && pass == AttentionPass::sparse) read_lut(i);
      if (pass != AttentionPass::block_map) write_row(t);
    }
  }

 private:
  static double value(const View& v, std::initializer_list<int64_t> index) {
    return v.present() ? static_cast<double>(read_float(v.dtype(), element(v, index))) : 0;
  }

  // Tests the bits, since -ffast-math assumes that every value is finite.
  static bool is_finite(double x) { return (bit_cast<uint64_t>(x) >> 52U & 0x7FFU) != 0x7FFU; }

  // The mean of one channel over the rows of block i.
  static double mean(const View& x, int64_t i, int64_t block, int64_t c) {
    const int64_t rows = min(block, x.shape()[0] - i * block);
    double sum = 0;
    for (int64_t r = 0; r < rows; ++r) sum += value(x, {i * block + r, c});
    return sum / static_cast<double>(rows);
  }

  void pool_keys() {
    for (int64_t c = 0; c < d_; ++c) {
      const double overall = mean(k_, 0, keys_, c);
      for (int64_t j = 0; j < key_blocks_; ++j) pooled_[j * d_ + c] = mean(k_, j, call_.block_k, c) - overall;
    }
  }

  void choose_blocks(int64_t i) {
    for (int64_t c = 0; c < d_; ++c) row_[c] = mean(q_, i, call_.block_q, c);
    undecided_ = false;
    for (int64_t j = 0; j < key_blocks_; ++j) {
      listed_[j] = false;
      scores_[j] = 0;
      for (int64_t c = 0; c < d_; ++c) scores_[j] += row_[c] * pooled_[j * d_ + c];
      if (call_.kept < key_blocks_ && !is_finite(scores_[j])) undecided_ = true;
    }
    for (int64_t n = 0; n < call_.kept; ++n) {
      int64_t best = -1;
      for (int64_t j = 0; j < key_blocks_; ++j) {
        if (!listed_[j] && (best < 0 || scores_[j] > scores_[best])) best = j;
      }
      listed_[best] = true;
    }
    for (int64_t j = 0, n = 0; j < key_blocks_; ++j) {
      if (call_.sparse_map.present()) write<int8_t>(element(call_.sparse_map, {b_, h_, i, j}), listed_[j] ? 1 : 0);
      if (call_.chosen.present() && listed_[j]) write(element(call_.chosen, {b_, h_, i, n++}), static_cast<int32_t>(j));
    }
  }

  void read_lut(int64_t i) {
    for (int64_t j = 0; j < key_blocks_; ++j) listed_[j] = false;
    for (int64_t n = 0; n < call_.kept; ++n) {
      if (const auto j = read<int32_t>(element(call_.lut, {b_, h_, i, n})); j >= 0) listed_[j] = true;
    }
  }

  void sparse_branch(int64_t t) {
    for (int64_t c = 0; c < d_; ++c) row_[c] = value(q_, {t, c});
    int64_t top = -1;
    for (int64_t s = 0; s < keys_; ++s) {
      if (!listed_[s / call_.block_k]) continue;
      double dot = 0;
      for (int64_t c = 0; c < d_; ++c) dot += row_[c] * value(k_, {s, c});
      logits_[s] = static_cast<double>(call_.scale) * dot;
      if (top < 0 || logits_[s] > logits_[top]) top = s;
    }
    double total = 0;
    for (int64_t c = 0; c < d_; ++c) sparse_[c] = 0;
    for (int64_t s = 0; s < keys_; ++s) {
      if (!listed_[s / call_.block_k]) continue;
      const double weight = std::exp(logits_[s] - logits_[top]);
      total += weight;
      for (int64_t c = 0; c < d_; ++c) sparse_[c] += weight * value(v_, {s, c});
    }
    for (int64_t c = 0; c < d_ && top >= 0; ++c) sparse_[c] /= total;
    if (!call_.lse.present()) return;
    write(element(call_.lse, {b_, h_, t}),
          top >= 0 ? bits_of(static_cast<float>(logits_[top] + std::log(total))) : KvProblem::minus_infinity_bits);
  }

  // row_ = phi(row r of x).
  void map_features(const View& x, int64_t r) {
    double top = value(x, {r, 0});
    for (int64_t c = 0; c < d_; ++c) {
      row_[c] = value(x, {r, c});
      if (row_[c] > top) top = row_[c];
    }
    double total = 0;
    for (int64_t c = 0; c < d_; ++c) {
      switch (call_.feature_map) {
        case FeatureMap::softmax: row_[c] = std::exp(row_[c] - top); break;
        case FeatureMap::elu: row_[c] = row_[c] > 0 ? row_[c] + 1 : std::exp(row_[c]); break;
        case FeatureMap::relu: row_[c] = row_[c] < 0 ? 0 : row_[c]; break;
      }
      total += row_[c];
    }
    for (int64_t c = 0; c < d_ && call_.feature_map == FeatureMap::softmax; ++c) row_[c] /= total;
  }

  // The state is S [D, D], and then z [D].
  void sum_state() {
    for (int64_t i = 0; i < (d_ + 1) * d_; ++i) state_[i] = 0;
    for (int64_t s = 0; s < keys_; ++s) {
      map_features(k_, s);
      for (int64_t c = 0; c < d_; ++c) {
        const double v = value(v_, {s, c});
        for (int64_t f = 0; f < d_; ++f) state_[f * d_ + c] += row_[f] * v;
        state_[d_ * d_ + c] += row_[c];
      }
    }
  }

  void linear_branch(int64_t t) {
    map_features(q_, t);
    double denominator = 1e-5;
    for (int64_t f = 0; f < d_; ++f) denominator += row_[f] * state_[d_ * d_ + f];
    for (int64_t c = 0; c < d_; ++c) {
      double sum = 0;
      for (int64_t f = 0; f < d_; ++f) sum += row_[f] * state_[f * d_ + c];
      linear_[c] = sum / denominator;
    }
  }

  void write_row(int64_t t) {
    if (call_.pass != AttentionPass::linear) sparse_branch(t);
    if (call_.pass != AttentionPass::sparse) linear_branch(t);
    for (int64_t c = 0; c < d_; ++c) {
      double sum = call_.pass == AttentionPass::linear ? linear_[c] : sparse_[c];
      // Without a weight there is no linear branch, so a NaN in a block that was not chosen stays out.
      for (int64_t f = 0; f < d_ && call_.proj_weight.present(); ++f) {
        sum += linear_[f] * value(call_.proj_weight, {c, f});
      }
      sum += value(call_.proj_bias, {c});
      write_float(call_.out.dtype(), element(call_.out, {b_, h_, t, c}),
                  undecided_ ? float_of(f32_nan) : static_cast<float>(sum));
    }
  }

  const AttentionCall& call_;
  int64_t b_;
  int64_t h_;
  View q_;  // [Lq, D]
  View k_;  // [Lk, D]
  View v_;
  int64_t d_;
  int64_t keys_;
  int64_t key_blocks_;
  double* state_;
  double* row_;             // [D]
  double* sparse_;          // [D]
  double* linear_;          // [D]
  double* pooled_;          // [Nk, D]
  double* scores_;          // [Nk]
  double* logits_;          // [Lk]
  bool* listed_;            // [Nk]
  bool undecided_ = false;  // a score of this query block is not finite, so no choice of blocks is the right one
};

template <class = void>
const AttentionKernels* attention_kernels() {
  static constexpr AttentionKernels kernels{
      [](const ContextState& /*state*/, const AttentionCall& call) {
        return call.pass == AttentionPass::kv ? 8 * call.v.shape()[3] : AttentionHead::scratch_bytes(call);
      },
      [](const ContextState& /*state*/, const AttentionCall& /*call*/, Text& text) { text.add("f64"); },
      [](const ContextState& /*state*/, const AttentionCall& call, uint8_t* scratch) {
        if (call.pass == AttentionPass::kv) return kv_attention(KvProblem(call), scratch);
        for (int64_t b = 0; b < call.q.shape()[0]; ++b) {
          for (int64_t h = 0; h < call.q.shape()[1]; ++h) AttentionHead(call, b, h, scratch).run();
        }
        return Status();
      },
      append_kv, merge_attention};
  return &kernels;
}

}  // namespace scant::detail::reference
