// The engine's own arithmetic, on one row at a time.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>

#include "model.hpp"

namespace llm {

// y may be x.
inline void normalize_row(const Norm& norm, float epsilon, const float* x, float* y) {
  const std::size_t size = norm.weight.size();
  const float* weight = norm.weight.data();
  float mean = 0;
  if (!norm.bias.empty()) {
#pragma omp simd reduction(+ : mean)
    for (std::size_t i = 0; i < size; ++i) mean += x[i];
    mean /= static_cast<float>(size);
  }
  float squares = 0;
#pragma omp simd reduction(+ : squares)
  for (std::size_t i = 0; i < size; ++i) squares += (x[i] - mean) * (x[i] - mean);
  const float scale = 1 / std::sqrt(squares / static_cast<float>(size) + epsilon);
#pragma omp simd
  for (std::size_t i = 0; i < size; ++i) y[i] = (x[i] - mean) * scale * weight[i];
  for (std::size_t i = 0; i < norm.bias.size(); ++i) y[i] += norm.bias[i];
}

inline void find_turns(const Rope& rope, int64_t position, float* turns) {
  const std::size_t half = rope.frequencies.size();
  for (std::size_t i = 0; i < half; ++i) {
    const double angle = static_cast<double>(position) * rope.frequencies[i];
    turns[i] = static_cast<float>(rope.gain * std::cos(angle));
    turns[half + i] = static_cast<float>(rope.gain * std::sin(angle));
  }
}

inline void rotate_head(const float* turns, int64_t half, float* head) {
#pragma omp simd
  for (int64_t i = 0; i < half; ++i) {
    const float low = head[i];
    const float high = head[half + i];
    head[i] = low * turns[i] - high * turns[half + i];
    head[half + i] = high * turns[i] + low * turns[half + i];
  }
}

inline double log_sum_exp(const float* row, int64_t size) {
  const float top = *std::max_element(row, row + size);
  double sum = 0;
  for (int64_t i = 0; i < size; ++i) sum += std::exp(row[i] - top);
  return std::log(sum) + top;
}

// The likeliest experts and their weights. It overwrites the scores.
inline void route(const Config& config, float* scores, int32_t* chosen, float* weights) {
  const double all = config.normalizes_chosen ? 0 : log_sum_exp(scores, config.experts);
  for (int64_t i = 0; i < config.chosen_experts; ++i) {
    float* best = std::max_element(scores, scores + config.experts);
    chosen[i] = static_cast<int32_t>(best - scores);
    weights[i] = std::exchange(*best, -HUGE_VALF);
  }
  const double total = config.normalizes_chosen ? log_sum_exp(weights, config.chosen_experts) : all;
  for (int64_t i = 0; i < config.chosen_experts; ++i) weights[i] = static_cast<float>(std::exp(weights[i] - total));
}

}  // namespace llm
