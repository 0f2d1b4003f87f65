#include "sampler.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>

namespace llm {

Sampler::Sampler(const Sampling& sampling, int64_t vocabulary)
    : sampling_(sampling),
      random_(sampling.seed),
      vocabulary_(vocabulary),
      running_sums_(static_cast<std::size_t>(sampling.temperature == 0 ? 1 : std::min(sampling.top_k, vocabulary))) {}

int32_t Sampler::pick(const float* logits) {
  const std::size_t kept = running_sums_.size();
  const auto is_likelier = [&](int32_t a, int32_t b) { return logits[a] != logits[b] ? logits[a] > logits[b] : a < b; };
  // A heap with the least likely on top, whose logit nearly all tokens fail to beat.
  order_.clear();
  float floor = std::nanf("");
  for (int32_t token = 0; token < vocabulary_; ++token) {
    if (logits[token] <= floor) continue;
    if (!std::isfinite(logits[token]))
      throw std::runtime_error("the model's logits are not finite; check its weights and the adapter's strength");
    if (order_.size() == kept) {
      std::pop_heap(order_.begin(), order_.end(), is_likelier);
      order_.pop_back();
    }
    order_.push_back(token);
    std::push_heap(order_.begin(), order_.end(), is_likelier);
    if (order_.size() == kept) floor = logits[order_[0]];
  }
  std::sort_heap(order_.begin(), order_.end(), is_likelier);
  if (kept == 1) return order_[0];

  double sum = 0;
  for (std::size_t i = 0; i < kept; ++i) {
    running_sums_[i] = sum += std::exp((logits[order_[i]] - logits[order_[0]]) / sampling_.temperature);
  }
  // The standard's distributions differ between libraries, and a seed should not.
  const double point = std::ldexp(static_cast<double>(random_() >> 11), -53) * sum;
  std::size_t chosen = 0;
  while (chosen + 1 < kept && running_sums_[chosen] <= point) ++chosen;
  return order_[chosen];
}

}  // namespace llm
