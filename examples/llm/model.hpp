// A model's weights. Running it changes nothing here.
#pragma once

#include <cstdint>
#include <memory>
#include <scant/experts.hpp>
#include <scant/lora.hpp>
#include <vector>

#include "config.hpp"

namespace llm {

// Absent if there are no values.
inline scant::View view_of(const std::vector<float>& values) {
  return values.empty() ? scant::View() : scant::view(values, {static_cast<int64_t>(values.size())});
}

// A linear layer with a weight [out, in], or a table with a row for each token or position.
struct Layer {
  scant::Weight weight;
  std::vector<float> bias;
  scant::LoraSlot adapter;  // may be empty

  bool present() const { return weight.operand().rows() != 0; }
};

// LayerNorm if it has a bias, and else RMSNorm.
struct Norm {
  std::vector<float> weight;
  std::vector<float> bias;
};

struct Experts {
  Layer router;
  scant::ExpertLayer layer;
  scant::LoraTable gate_lora;
  scant::LoraTable up_lora;
  scant::LoraTable down_lora;
};

// A part that a family lacks stays empty.
struct Block {
  Norm attention_norm;
  Layer q;  // or q, k and v in one
  Layer k;
  Layer v;
  Norm q_norm;
  Norm k_norm;
  std::vector<float> sinks;
  Layer attention_out;

  Norm mlp_norm;
  Layer gate;
  Layer up;
  Layer down;
  Experts experts;  // in place of those three
};

struct Model {
  Config config;
  Layer tokens;
  Layer positions;
  std::vector<Block> blocks;
  Norm final_norm;
  Layer head;
  std::vector<std::shared_ptr<const void>> memory;  // that the adapters' slots and the experts' biases point into
  int64_t bytes = 0;                                // of all but the adapter's factors
};

}  // namespace llm
