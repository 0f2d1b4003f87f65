// The sizes and settings in a model's config.json.
#pragma once

#include <cstdint>
#include <scant/matmul.hpp>
#include <string>
#include <vector>

namespace llm {

enum class Family { gpt2, llama, qwen3, qwen3_moe, gpt_oss };

struct BlockConfig {
  int64_t window = 0;  // of attention; 0 for none
  bool has_experts = false;
};

// Channels i and i + head_size / 2 of a head turn by position * frequencies[i], and grow by `gain`.
struct Rope {
  std::vector<double> frequencies;  // none for a model with a table of positions
  double gain = 1;
};

struct Config {
  Family family = Family::gpt2;
  int64_t vocabulary = 0;
  int64_t positions = 0;
  int64_t width = 0;
  int64_t inner = 0;  // of a dense MLP
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_size = 0;
  std::vector<BlockConfig> blocks;
  Rope rope;
  scant::Activation activation;
  bool attention_bias = false;
  bool mlp_bias = false;
  float epsilon = 0;

  int64_t experts = 0;
  int64_t expert_inner = 0;
  int64_t chosen_experts = 0;
  bool normalizes_chosen = true;  // the weights of a token's experts add up to 1

  bool tied = false;          // the table of tokens is also the output layer
  std::vector<int32_t> ends;  // the tokens that end a text
};

// Refuses a setting that this engine would compute wrongly, by its key.
Config read_config(const std::string& path);

}  // namespace llm
