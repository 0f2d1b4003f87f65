// One text on its way through a model: the forward pass, and its cache of keys and values.
#pragma once

#include <cstdint>
#include <scant/attention.hpp>
#include <vector>

#include "cpu.hpp"
#include "model.hpp"

namespace llm {

struct RunOptions {
  int64_t batch = 256;  // the most tokens that one step takes
  scant::DType cache = scant::DType::f16;
  scant::Activations activations = scant::Activations::automatic;
};

template <class T>
class Rows {
 public:
  Rows(int64_t rows, int64_t width) : values_(static_cast<std::size_t>(rows * width)), width_(width) {}

  T* operator[](int64_t row) { return values_.data() + row * width_; }
  scant::MutView view(int64_t count) { return scant::view(values_.data(), {count, width_}); }

 private:
  std::vector<T> values_;
  int64_t width_;
};

class Sequence {
 public:
  // Its cache holds `capacity` tokens.
  Sequence(Cpu& cpu, const Model& model, int64_t capacity, const RunOptions& options);

  int64_t batch() const { return batch_; }
  int64_t cache_bytes() const;
  void clear() { length_ = 0; }

  // Adds from 1 to batch() tokens. Gives a row of logits for each of the last `scored`, valid until the next call.
  const float* step(const int32_t* tokens, int64_t count, int64_t scored);
  // Adds one or more tokens, in as many steps as that takes, and gives the logits after the last.
  const float* append(const std::vector<int32_t>& tokens);

 private:
  void embed(const int32_t* tokens, int64_t count);
  void project(const Block& block, int64_t count);
  void attend(std::size_t index, int64_t count, int64_t kept);
  void feed_forward(const Block& block, int64_t count);
  void feed_experts(const Experts& experts, int64_t count);
  void normalize(const Norm& norm, int64_t count);
  scant::LoraOptions options_for(const Layer& layer, const scant::View& addend = {}) const;
  void apply(const Layer& layer, const scant::View& x, const scant::MutView& y, const scant::View& addend = {}) const;

  Cpu& cpu_;
  const scant::Context& ctx_;
  const Model& model_;
  const Config& config_;
  int64_t capacity_;
  int64_t batch_;
  scant::Activations activations_;
  int64_t length_ = 0;
  scant::Tensor cache_;         // [block, k or v, position, head, channel]
  scant::Tensor cache_scales_;  // the same without the channels, for FP8
  Rows<int32_t> positions_;
  Rows<float> turns_;  // RoPE's cosines, and then its sines
  Rows<float> residual_;
  Rows<float> normed_;
  Rows<float> qkv_;
  Rows<float> attended_;
  Rows<float> inner_;
  Rows<float> scores_;  // the router's
  Rows<int32_t> chosen_;
  Rows<float> chosen_weights_;
  std::vector<float> logits_;
};

}  // namespace llm
