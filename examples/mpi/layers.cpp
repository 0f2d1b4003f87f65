#include "layers.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <scant/exceptions.hpp>

namespace parallel {
namespace {

using scant::or_throw;
using scant::SliceAxis;
using scant::view;

// A rank's part of the axis between two layers: outputs of the first, and inputs of the second.
struct Share {
  int64_t begin;
  int64_t end;

  int64_t size() const { return end - begin; }
};

// Splits the axis evenly, in whole steps. With more ranks than steps, some get nothing.
Share share_of(MPI_Comm comm, int64_t size, int64_t step) {
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(comm, &rank);
  MPI_Comm_size(comm, &ranks);
  const int64_t steps = (size + step - 1) / step;
  const auto cut = [&](int i) { return std::min(steps * i / ranks * step, size); };
  return {cut(rank), cut(rank + 1)};
}

int64_t step_of(const Linear& layer, SliceAxis axis) { return or_throw(scant::slice_step(layer.weight, axis)); }

std::vector<float> zeros(int64_t rows, int64_t cols) {
  return std::vector<float>(static_cast<std::size_t>(rows * cols));
}

// Along n it gives the share's outputs. Along k it takes the share's inputs, and gives a part of every output's sum.
// An engine would slice once, as it loads the model.
std::vector<float> apply_share(const scant::Context& ctx, const Linear& layer, SliceAxis axis, Share share,
                               const scant::View& x) {
  const scant::Operand weight = or_throw(scant::sliced(layer.weight, axis, share.begin, share.end));
  const scant::LoraSlot adapter = or_throw(scant::sliced(layer.adapter, axis, share.begin, share.end));
  scant::LoraOptions options;
  if (axis == SliceAxis::n) {
    options.base.bias = layer.bias.slice(0, share.begin, share.end);
  } else if (share.begin == 0) {
    options.base.bias = layer.bias;  // once in the sum
  }
  const int64_t tokens = x.shape()[0];
  std::vector<float> y = zeros(tokens, weight.rows());
  or_throw(scant::apply_lora(ctx, x, weight, adapter, view(y, {tokens, weight.rows()}), options));
  return y;
}

std::vector<float> summed(MPI_Comm comm, std::vector<float> part) {
  MPI_Allreduce(MPI_IN_PLACE, part.data(), static_cast<int>(part.size()), MPI_FLOAT, MPI_SUM, comm);
  return part;
}

}  // namespace

std::vector<float> run(const scant::Context& ctx, MPI_Comm comm, const Mlp& layer, const scant::View& x) {
  const int64_t tokens = x.shape()[0];
  const int64_t step = std::lcm(step_of(layer.up, SliceAxis::n), step_of(layer.down, SliceAxis::k));
  const Share share = share_of(comm, layer.up.weight.rows(), step);
  if (share.size() == 0) return summed(comm, zeros(tokens, layer.down.weight.rows()));

  std::vector<float> hidden = apply_share(ctx, layer.up, SliceAxis::n, share, x);
  for (float& value : hidden) value /= 1 + std::exp(-value);  // SiLU
  return summed(comm, apply_share(ctx, layer.down, SliceAxis::k, share, view(hidden, {tokens, share.size()})));
}

std::vector<float> run(const scant::Context& ctx, MPI_Comm comm, const Attention& layer, const scant::View& x) {
  const int64_t tokens = x.shape()[0];
  int64_t step = std::lcm(layer.head_size, step_of(layer.out, SliceAxis::k));
  for (const Linear* each : {&layer.q, &layer.k, &layer.v}) step = std::lcm(step, step_of(*each, SliceAxis::n));
  const Share share = share_of(comm, layer.q.weight.rows(), step);
  if (share.size() == 0) return summed(comm, zeros(tokens, layer.out.weight.rows()));

  const std::vector<float> q = apply_share(ctx, layer.q, SliceAxis::n, share, x);
  const std::vector<float> k = apply_share(ctx, layer.k, SliceAxis::n, share, x);
  const std::vector<float> v = apply_share(ctx, layer.v, SliceAxis::n, share, x);

  // Each head chooses its own blocks, so the ranks need not talk. All heads share the projection.
  scant::AttentionOptions options;
  options.layout = scant::AttentionLayout::blhd;
  options.block_q = options.block_k = 16;
  const auto sla = or_throw(scant::attention_layer(ctx, scant::DType::f32, layer.head_size, layer.topk, options));
  const scant::Dims heads{1, tokens, share.size() / layer.head_size, layer.head_size};
  std::vector<float> mixed = zeros(tokens, share.size());
  or_throw(
      scant::attention(ctx, sla, view(q, heads), view(k, heads), view(v, heads), layer.projection, view(mixed, heads)));

  return summed(comm, apply_share(ctx, layer.out, SliceAxis::k, share, view(mixed, {tokens, share.size()})));
}

std::vector<float> run(const scant::Context& ctx, MPI_Comm comm, const Experts& layer, const scant::View& x) {
  std::vector<float> y = zeros(x.shape()[0], x.shape()[1]);
  const Share share = share_of(comm, static_cast<int64_t>(layer.down.size()), 1);
  if (share.size() == 0) return summed(comm, y);

  const auto own = [&](const std::vector<scant::Operand>& all) {
    return or_throw(scant::expert_weights(ctx, std::vector(all.begin() + share.begin, all.begin() + share.end)));
  };
  const scant::ExpertLayer local{
      {}, own(layer.gate_up), own(layer.down), {scant::Nonlinearity::silu, scant::GateOrder::gate_first}};
  const auto* chosen = static_cast<const int32_t*>(layer.ids.data());
  std::vector<int32_t> ids(chosen, chosen + layer.ids.size());
  for (int32_t& id : ids) id = id >= share.begin && id < share.end ? id - static_cast<int32_t>(share.begin) : -1;
  or_throw(scant::apply_experts(ctx, x, local, view(ids, layer.ids.shape()), layer.weights, view(y, x.shape())));
  return summed(comm, y);
}

}  // namespace parallel
