// GPTQ layers of every width, read as a file holds them, and act-order ones after repack().
#include <algorithm>
#include <cstring>
#include <random>

#include "harness/machine.hpp"
#include "works/common.hpp"

namespace bench {
namespace {

using scant::DType;
using scant::GptqFormat;
using scant::GptqLayout;

enum class Order : uint8_t { natural, scattered, repacked };

int64_t round_up(int64_t size, int64_t step) { return (size + step - 1) / step * step; }

// qweight, qzeros and scales in a block that can be copied whole, padded as GPTQModel pads them. Codes and zero points
// are random bits: speed does not depend on them, and the error is against these very weights.
class Layer {
 public:
  Layer(GptqLayout layout, const Shape& shape, bool act_order)
      : layout_(layout),
        shape_(shape),
        n_(round_up(shape.n, 32)),
        k_(round_up(shape.k, 32)),
        groups_(round_up(k_, layout.group_size) / layout.group_size),
        zeros_at_(round_up(k_ * n_ * layout.bits / 8, 64)),
        scales_at_(zeros_at_ + round_up(groups_ * n_ * layout.bits / 8, 64)),
        block_(bytes()) {
    std::mt19937_64 engine(1);
    for (int64_t at = 0; at < scales_at_; at += 8) {
      const uint64_t word = engine();
      std::memcpy(block_.at(0) + at, &word, sizeof word);
    }
    std::uniform_real_distribution<float> scale(0.01F, 0.02F);
    std::generate_n(reinterpret_cast<scant::F16*>(block_.at(0) + scales_at_), groups_ * n_,
                    [&] { return scant::F16(scale(engine)); });
    if (!act_order) return;
    g_idx_ = Copies(k_ * 4);
    auto* group = g_idx_.as<int32_t>();
    for (int64_t k = 0; k < k_; ++k) group[k] = static_cast<int32_t>(k / layout.group_size);
    std::shuffle(group, group + k_, engine);
  }

  int64_t bytes() const { return scales_at_ + groups_ * n_ * 2; }
  const uint8_t* block() const { return block_.at(0); }

  // Rows [begin, end) of the weight in a copy of the block. `begin` is a multiple of 32.
  scant::Operand operand(const uint8_t* block, int64_t begin, int64_t end) const {
    const int64_t bits = layout_.bits;
    const int64_t padded = round_up(end, 32);
    const scant::View qweight = scant::view(block, DType::i32, {k_ * bits / 32, n_});
    const scant::View qzeros = scant::view(block + zeros_at_, DType::i32, {groups_, n_ * bits / 32});
    const scant::View scales = scant::view(block + scales_at_, DType::f16, {groups_, n_});
    const int32_t* g_idx = g_idx_.as<int32_t>();
    const scant::Operand stored = checked(
        scant::gptq(layout_, qweight.slice(1, begin, padded), qzeros.slice(1, begin * bits / 32, padded * bits / 32),
                    scales.slice(1, begin, padded), g_idx != nullptr ? scant::view(g_idx, {k_}) : scant::View()));
    return checked(stored.cropped(end - begin, shape_.k));
  }

  // By the reference, so that a tuned decoder does not check itself.
  std::vector<float> operator()(int64_t begin, int64_t end) const {
    std::vector<float> band(static_cast<std::size_t>((end - begin) * shape_.k));
    check(scant::dequantize(context(), operand(block(), begin, end), scant::view(band, {end - begin, shape_.k}),
                            {"reference"}));
    return band;
  }

 private:
  GptqLayout layout_;
  Shape shape_;
  int64_t n_;
  int64_t k_;
  int64_t groups_;
  int64_t zeros_at_;
  int64_t scales_at_;
  Copies block_;
  Copies g_idx_;
};

Trial gptq_trial(const Shape& shape, GptqLayout layout, Order order) {
  const Layer layer(layout, shape, order != Order::natural);
  const scant::Operand w = layer.operand(layer.block(), 0, shape.n);
  const int64_t repacked = order == Order::repacked ? checked(scant::repacked_bytes(context(), w)) : 0;
  const int64_t count = copy_count(shape, layer.bytes());
  const Copies copies = repacked != 0 ? Copies(repacked, count) : Copies(layer.block(), layer.bytes(), count);
  std::vector<scant::Operand> operands;
  operands.reserve(static_cast<std::size_t>(count));
  for (int64_t i = 0; i < count; ++i) {
    operands.push_back(repacked != 0 ? checked(scant::repack(context(), w, scant::view(copies.at(i), {repacked})))
                                     : layer.operand(copies.at(i), 0, shape.n));
  }
  return matmul_trial(shape, copies, std::move(operands), layer.bytes(), {}, layer);
}

Side gptq_side(const std::string& name, GptqLayout layout, Order order = Order::natural) {
  return {name, [=](const Shape& shape) { return gptq_trial(shape, layout, order); }};
}

// With f32 activations PyTorch is tens of times slower, and one call of many rows takes seconds.
std::vector<std::string> peers_of_width(int bits) {
  if (bits == 4) return {"ggml-q4_0*", "ggml-q4_K*", "torch-int4-bf16", "onednn-int4-*"};
  if (bits >= 7) return {"ggml-q8_0*", "torch-int8-bf16"};
  return {"ggml-q" + std::to_string(bits) + "_K*"};
}

constexpr double max_error = 6e-3;

// The targets are for groups of 128.
Work against_peers(const std::string& name, GptqLayout layout) {
  const auto rivals = [layout](const Shape& shape) {
    return Rivals{peers_of_width(layout.bits), matmul_limits(shape),
                  layout.group_size == 128 ? matmul_target(shape, 1.8) : Target()};
  };
  return {gptq_side(name, layout), target_shapes({1, 16, 512}), matmul_sweep_shapes(), rivals, max_error};
}

// Once repacked, it may take a tenth longer than the same layer in natural order.
Work against_plain(const std::string& name, GptqLayout layout, Order order) {
  const bool has_target = order == Order::repacked;
  const auto rivals = [has_target](const Shape& /*shape*/) {
    return Rivals{{"scant-gptq4"}, {}, {has_target ? 1 / 1.1 : 0}};
  };
  Work work{
      gptq_side(name, layout, order), {}, {{1, 4096, 4096}, {16, 4096, 4096}, {512, 4096, 4096}}, rivals, max_error};
  if (has_target) work.target_shapes = target_shapes({1, 16, 512});
  return work;
}

void add_gptq_matmul_works(Catalog& catalog) {
  constexpr GptqLayout plain{GptqFormat::gptq_p, 4, 128};
  std::vector<Work>& works = catalog.works;
  for (int bits = scant::min_code_bits; bits <= scant::max_code_bits; ++bits) {
    works.push_back(against_peers("gptq" + std::to_string(bits), {GptqFormat::gptq_p, bits, 128}));
    if (bits == 3) works.push_back(against_peers("gptq3-classic", {GptqFormat::gptq, 3, 128}));
  }
  works.push_back(against_peers("gptq4-g64", {GptqFormat::gptq_p, 4, 64}));
  works.push_back(against_peers("gptq4-g32", {GptqFormat::gptq_p, 4, 32}));
  works.push_back(against_plain("gptq4-act-order", plain, Order::repacked));
  works.push_back(against_plain("gptq4-act-order-in-place", plain, Order::scattered));
  catalog.peers.push_back(gptq_side("scant-gptq4", plain));
}

const Registration gptq_matmul_registration(add_gptq_matmul_works);

}  // namespace
}  // namespace bench
