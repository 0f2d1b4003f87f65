// The modules of each family.
#include "load.hpp"

#include <stdexcept>

#include "modules.hpp"

namespace llm {
namespace {

using Kind = Modules::Kind;

// The table of tokens is also, or has the size of, the output layer, whose errors nothing after it averages out.
Format table_format(const Format& format, Family family) {
  if (std::holds_alternative<AsStored>(format.encoding)) return format;
  const bool stays_dense = family == Family::gpt2 || std::holds_alternative<scant::DType>(format.encoding);
  return stays_dense ? Format{"f16", scant::DType::f16} : Format{"gptq8", gptq_bits(8)};
}

class Loader {
 public:
  Loader(const scant::Context& ctx, const Source& source, const Format& format, Model& model)
      : source_(source),
        format_(format),
        model_(model),
        config_(model.config),
        is_gpt2_(config_.family == Family::gpt2),
        tokens_(is_gpt2_ ? "transformer.wte" : "model.embed_tokens"),
        modules_(ctx, source, tokens_, model) {}

  void load() {
    load_tables();
    const auto block_name = [&](std::size_t i) {
      return (is_gpt2_ ? "transformer.h." : "model.layers.") + std::to_string(i);
    };
    const std::size_t count = config_.blocks.size();
    for (std::size_t i = 0; i < count; ++i)
      model_.blocks.push_back(is_gpt2_ ? gpt2_block(block_name(i)) : llama_block(block_name(i), config_.blocks[i]));
    if (modules_.contains(block_name(count) + (is_gpt2_ ? ".ln_1.weight" : ".input_layernorm.weight"))) {
      throw std::runtime_error(source_.folder + ": the weights have more than the " + std::to_string(count) +
                               " layer(s) that config.json gives");
    }
    model_.final_norm = norm(is_gpt2_ ? "transformer.ln_f" : "model.norm", config_.width);
    modules_.check_adapter_is_used();
  }

 private:
  // They come first, since converting them takes the most memory.
  void load_tables() {
    const Format format = source_.table_format.value_or(table_format(format_, config_.family));
    const scant::Dims shape{config_.vocabulary, config_.width};
    Layer& tokens = model_.tokens = modules_.layer(tokens_, Kind::table, shape, false);
    Layer& head = model_.head = modules_.layer("lm_head", Kind::linear, shape, false);
    const bool is_still_tied = head.weight.operand().data().data() == tokens.weight.operand().data().data();
    tokens.weight = modules_.ready(tokens_, tokens.weight, format);
    head.weight = is_still_tied ? tokens.weight : modules_.ready("lm_head", head.weight, format);
    if (is_gpt2_)
      model_.positions = layer("transformer.wpe", Kind::table, {config_.positions, config_.width}, false, format);
  }

  Block gpt2_block(const std::string& name) {
    const int64_t width = config_.width;
    Block block;
    block.attention_norm = norm(name + ".ln_1", width);
    block.q = linear(name + ".attn.c_attn", {3 * width, width}, true);
    block.attention_out = linear(name + ".attn.c_proj", {width, width}, true);
    block.mlp_norm = norm(name + ".ln_2", width);
    block.up = linear(name + ".mlp.c_fc", {config_.inner, width}, true);
    block.down = linear(name + ".mlp.c_proj", {width, config_.inner}, true);
    return block;
  }

  Block llama_block(const std::string& name, const BlockConfig& own) {
    const int64_t width = config_.width;
    const int64_t size = config_.head_size;
    const bool is_oss = config_.family == Family::gpt_oss;
    const std::string attention = name + ".self_attn.";
    Block block;
    block.attention_norm = norm(name + ".input_layernorm", width);
    block.q = linear(attention + "q_proj", {config_.heads * size, width}, config_.attention_bias);
    block.k = linear(attention + "k_proj", {config_.kv_heads * size, width}, config_.attention_bias);
    block.v = linear(attention + "v_proj", {config_.kv_heads * size, width}, config_.attention_bias);
    block.attention_out = linear(attention + "o_proj", {width, config_.heads * size}, config_.attention_bias);
    if (is_oss) {
      block.sinks = modules_.floats(attention + "sinks", config_.heads);
    } else if (config_.family != Family::llama) {
      block.q_norm = norm(attention + "q_norm", size);
      block.k_norm = norm(attention + "k_norm", size);
    }

    block.mlp_norm = norm(name + ".post_attention_layernorm", width);
    if (own.has_experts) {
      block.experts = modules_.experts(name + ".mlp", format_);
      // A router stays as it is, since a small error there changes the experts.
      block.experts.router = layer(name + (is_oss ? ".mlp.router" : ".mlp.gate"), Kind::linear,
                                   {config_.experts, width}, is_oss, formats[0]);
    } else {
      block.gate = linear(name + ".mlp.gate_proj", {config_.inner, width}, config_.mlp_bias);
      block.up = linear(name + ".mlp.up_proj", {config_.inner, width}, config_.mlp_bias);
      block.down = linear(name + ".mlp.down_proj", {width, config_.inner}, config_.mlp_bias);
    }
    return block;
  }

  Layer layer(const std::string& module, Kind kind, const scant::Dims& shape, bool has_bias, const Format& format) {
    Layer made = modules_.layer(module, kind, shape, has_bias);
    made.weight = modules_.ready(module, made.weight, format);
    return made;
  }

  Layer linear(const std::string& module, const scant::Dims& shape, bool has_bias) {
    return layer(module, is_gpt2_ ? Kind::conv1d : Kind::linear, shape, has_bias, format_);
  }

  Norm norm(const std::string& module, int64_t width) { return modules_.norm(module, width, is_gpt2_); }

  const Source& source_;
  const Format& format_;
  Model& model_;
  const Config& config_;
  bool is_gpt2_;
  std::string tokens_;
  Modules modules_;
};

}  // namespace

Model load_model(const scant::Context& ctx, const Source& source, const Config& config, const Format& format) {
  Model model;
  model.config = config;
  Loader(ctx, source, format, model).load();
  return model;
}

}  // namespace llm
