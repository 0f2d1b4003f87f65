// From a row of logits to a token.
#pragma once

#include <cstdint>
#include <random>
#include <vector>

namespace llm {

struct Sampling {
  double temperature = 0.8;  // 0 takes the likeliest token
  int64_t top_k = 40;
  uint64_t seed = 0;
};

class Sampler {
 public:
  Sampler(const Sampling& sampling, int64_t vocabulary);

  int32_t pick(const float* logits);

 private:
  Sampling sampling_;
  std::mt19937_64 random_;
  int64_t vocabulary_;
  std::vector<int32_t> order_;  // of the likeliest tokens
  std::vector<double> running_sums_;
};

}  // namespace llm
