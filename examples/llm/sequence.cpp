#include "sequence.hpp"

#include <algorithm>
#include <scant/exceptions.hpp>
#include <stdexcept>

#include "rows.hpp"

namespace llm {

using scant::or_throw;
using scant::Tensor;

Sequence::Sequence(Cpu& cpu, const Model& model, int64_t capacity, const RunOptions& options)
    : cpu_(cpu),
      ctx_(cpu.context()),
      model_(model),
      config_(model.config),
      capacity_(capacity),
      batch_(std::min(options.batch, capacity)),
      activations_(options.activations),
      positions_(batch_, 1),
      turns_(batch_, config_.head_size),
      residual_(batch_, config_.width),
      normed_(residual_),
      qkv_(batch_, (config_.heads + 2 * config_.kv_heads) * config_.head_size),
      attended_(batch_, config_.heads * config_.head_size),
      inner_(batch_, config_.inner),
      scores_(batch_, config_.experts),
      chosen_(batch_, config_.chosen_experts),
      chosen_weights_(batch_, config_.chosen_experts) {
  scant::Dims shape{static_cast<int64_t>(model.blocks.size()), 2, capacity, config_.kv_heads};
  if (scant::size_of(options.cache) == 1) cache_scales_ = or_throw(Tensor::zeros(scant::DType::f32, shape));
  shape.push_back(config_.head_size);
  cache_ = or_throw(Tensor::zeros(options.cache, shape));
}

int64_t Sequence::cache_bytes() const {
  return cache_.view().size() * scant::size_of(cache_.view().dtype()) + 4 * cache_scales_.view().size();
}

const float* Sequence::step(const int32_t* tokens, int64_t count, int64_t scored) {
  if (count < 1 || count > batch_ || count > capacity_ - length_ || scored > count)
    throw std::logic_error("a step must fit the batch and the cache");
  embed(tokens, count);
  for (std::size_t i = 0; i < model_.blocks.size(); ++i) {
    const Block& block = model_.blocks[i];
    // Of the tokens that get no logits, the last block needs only the keys and values.
    const int64_t kept = i + 1 < model_.blocks.size() ? count : scored;
    normalize(block.attention_norm, count);
    project(block, count);
    attend(i, count, kept);
    if (kept < count) std::copy(residual_[count - kept], residual_[count], residual_[0]);
    apply(block.attention_out, attended_.view(kept), residual_.view(kept), residual_.view(kept));
    normalize(block.mlp_norm, kept);
    config_.blocks[i].has_experts ? feed_experts(block.experts, kept) : feed_forward(block, kept);
  }
  length_ += count;
  normalize(model_.final_norm, scored);
  logits_.resize(static_cast<std::size_t>(scored * config_.vocabulary));
  apply(model_.head, normed_.view(scored), scant::view(logits_, {scored, config_.vocabulary}));
  return logits_.data();
}

const float* Sequence::append(const std::vector<int32_t>& tokens) {
  const int32_t* next = tokens.data();
  auto left = static_cast<int64_t>(tokens.size());
  for (; left > batch_; next += batch_, left -= batch_) step(next, batch_, 0);
  return step(next, left, 1);
}

void Sequence::embed(const int32_t* tokens, int64_t count) {
  cpu_.for_each(count, [&](int64_t row) {
    *positions_[row] = static_cast<int32_t>(length_ + row);
    find_turns(config_.rope, length_ + row, turns_[row]);
  });
  const auto look_up = [&](const Layer& table, const int32_t* ids, Rows<float>& y) {
    or_throw(scant::embed_lora(ctx_, scant::view(ids, {count}), table.weight, table.adapter, y.view(count)));
  };
  look_up(model_.tokens, tokens, residual_);
  if (!model_.positions.present()) return;
  look_up(model_.positions, positions_[0], normed_);
  std::transform(residual_[0], residual_[count], normed_[0], residual_[0], std::plus<>());
}

// From normed_ to q, k and v, side by side in qkv_.
void Sequence::project(const Block& block, int64_t count) {
  const scant::View x = normed_.view(count);
  const scant::MutView all = qkv_.view(count);
  if (!block.k.present()) return apply(block.q, x, all);
  const int64_t size = config_.head_size;
  const int64_t k_at = config_.heads * size;
  const int64_t v_at = k_at + config_.kv_heads * size;
  const auto part = [&](const Layer& layer, int64_t first) {
    return scant::Projection{layer.weight, all.slice(1, first, first + layer.weight.operand().rows()),
                             view_of(layer.bias)};
  };
  scant::MatmulOptions options;
  options.activations = activations_;
  or_throw(scant::matmul_each(ctx_, x, {part(block.q, 0), part(block.k, k_at), part(block.v, v_at)}, options));
  for (const auto& [layer, first] : {std::pair(&block.q, int64_t{0}), {&block.k, k_at}, {&block.v, v_at}}) {
    if (!layer->adapter.empty()) or_throw(scant::add_lora(ctx_, x, layer->adapter, part(*layer, first).y));
  }
  cpu_.for_each(count, [&](int64_t row) {
    for (int64_t at = 0; at < v_at; at += size) {
      float* head = qkv_[row] + at;
      const Norm& norm = at < k_at ? block.q_norm : block.k_norm;
      if (!norm.weight.empty()) normalize_row(norm, config_.epsilon, head, head);
      rotate_head(turns_[row], size / 2, head);
    }
  });
}

// All `count` tokens enter the cache, and the last `kept` attend to it.
void Sequence::attend(std::size_t index, int64_t count, int64_t kept) {
  const int64_t k_at = config_.heads;
  const int64_t v_at = k_at + config_.kv_heads;
  const int64_t end = v_at + config_.kv_heads;
  const scant::View heads = qkv_.view(count).reshaped({count, end, config_.head_size});
  const auto filled = [&](Tensor& all, int64_t side) {
    return all.view().at(static_cast<int64_t>(index)).at(side).slice(0, 0, length_ + count);
  };
  const scant::KvOutputs cache{filled(cache_, 0), filled(cache_, 1), filled(cache_scales_, 0),
                               filled(cache_scales_, 1)};
  or_throw(scant::append_kv(ctx_, heads.slice(1, k_at, v_at), heads.slice(1, v_at, end),
                            scant::view(positions_[0], {count}), cache));

  scant::KvAttentionOptions options;
  options.window = config_.blocks[index].window;
  options.sinks = view_of(model_.blocks[index].sinks);
  const scant::View q = heads.slice(0, count - kept, count).slice(1, 0, k_at);
  or_throw(scant::kv_attention(ctx_, q, {cache.k, cache.v, cache.k_scale, cache.v_scale},
                               attended_.view(kept).reshaped(q.shape()), options));
}

void Sequence::feed_forward(const Block& block, int64_t count) {
  scant::LoraOptions options = options_for(block.up);
  options.base.activation = config_.activation;
  options.base.gate = block.gate.weight;
  options.base.gate_bias = view_of(block.gate.bias);
  scant::LoraBatch adapters = block.up.adapter;
  // With a gate, the adapters' columns are the gate's and then those of up.
  const auto table = [&](const Layer& layer, int64_t first) {
    return scant::LoraTable{&layer.adapter, 1, layer.adapter.rank(), first, config_.inner};
  };
  const int32_t id = 0;
  if (block.gate.present() && !(block.gate.adapter.empty() && block.up.adapter.empty()))
    adapters = scant::LoraBatch(table(block.gate, 0), scant::view(&id, {1})).with(table(block.up, config_.inner));
  or_throw(scant::apply_lora(ctx_, normed_.view(count).reshaped({1, count, config_.width}), block.up.weight, adapters,
                             inner_.view(count).reshaped({1, count, config_.inner}), options));
  apply(block.down, inner_.view(count), residual_.view(count), residual_.view(count));
}

void Sequence::feed_experts(const Experts& experts, int64_t count) {
  apply(experts.router, normed_.view(count), scores_.view(count));
  cpu_.for_each(count, [&](int64_t row) { route(config_, scores_[row], chosen_[row], chosen_weights_[row]); });
  scant::ExpertsOptions options;
  options.addend = residual_.view(count);
  options.activations = activations_;
  options.gate_lora = experts.gate_lora;
  options.up_lora = experts.up_lora;
  options.down_lora = experts.down_lora;
  or_throw(scant::apply_experts(ctx_, normed_.view(count), experts.layer, chosen_.view(count),
                                chosen_weights_.view(count), residual_.view(count), options));
}

void Sequence::normalize(const Norm& norm, int64_t count) {
  cpu_.for_each(count, [&](int64_t row) { normalize_row(norm, config_.epsilon, residual_[row], normed_[row]); });
}

scant::LoraOptions Sequence::options_for(const Layer& layer, const scant::View& addend) const {
  scant::LoraOptions options;
  options.base.bias = view_of(layer.bias);
  options.base.addend = addend;
  options.base.activations = activations_;
  return options;
}

// One call serves every format, with an adapter or without.
void Sequence::apply(const Layer& layer, const scant::View& x, const scant::MutView& y,
                     const scant::View& addend) const {
  or_throw(scant::apply_lora(ctx_, x, layer.weight, layer.adapter, y, options_for(layer, addend)));
}

}  // namespace llm
