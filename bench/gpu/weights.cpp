#include "weights.hpp"

#include <algorithm>
#include <random>

#include "rows.hpp"
#include "scant/gptq.hpp"

namespace gpu_bench {
namespace {

// The card's bell-shaped values serve as scales, and their bits as codes and zero points.
ColdWeights gptq_weights(const Card& card, scant::GptqLayout layout, bool act_order, Shape shape) {
  const int64_t n = (shape.n + 31) / 32 * 32;
  const int64_t groups = shape.k / layout.group_size;
  const int64_t words = shape.k * layout.bits / 32;
  const int64_t zero_words = n * layout.bits / 32;
  const int64_t zeros_at = 4 * words * n;
  const int64_t scales_at = zeros_at + (4 * groups * zero_words + 15) / 16 * 16;
  const int64_t g_idx_at = scales_at + 2 * groups * n;
  const auto memory =
      std::make_shared<Copies>(card, DType::u8, scant::Dims{g_idx_at + 4 * shape.k}, cold_count(card, g_idx_at));
  std::vector<int32_t> g_idx;
  for (int64_t k = 0; k < shape.k; ++k) g_idx.push_back(static_cast<int32_t>(k / layout.group_size));
  std::shuffle(g_idx.begin(), g_idx.end(), std::mt19937(1));  // NOLINT(cert-msc32-c,cert-msc51-cpp): repeatable

  ColdWeights weights{{}, g_idx_at, memory};
  for (int64_t iteration = 0; iteration < memory->count(); ++iteration) {
    auto* first = static_cast<uint8_t*>(memory->at(iteration).data());
    const auto part = [&](int64_t at, DType dtype, const scant::Dims& dims) {
      return scant::view(first + at, dtype, dims).on(card.gpu().device());
    };
    or_throw(scant::cast(card.context(), card.values(1, g_idx_at / 2), part(0, DType::bf16, {1, g_idx_at / 2})));
    if (act_order) card.fixture().upload(first + g_idx_at, g_idx.data(), 4 * shape.k);
    const scant::Operand layer =
        or_throw(scant::gptq(layout, part(0, DType::i32, {words, n}), part(zeros_at, DType::i32, {groups, zero_words}),
                             part(scales_at, DType::bf16, {groups, n}),
                             act_order ? scant::View(part(g_idx_at, DType::i32, {shape.k})) : scant::View()));
    weights.copies.push_back(or_throw(layer.cropped(shape.n, shape.k)));
  }
  card.wait();
  return weights;
}

}  // namespace

ColdWeights scaled_weights(const Card& card, scant::Layout layout, Shape shape, ScaleOrder order) {
  const int64_t bytes = quantized_bytes(layout, shape);
  const auto memory = std::make_shared<QuantizedCopies>(card, layout, shape, cold_count(card, bytes), order);
  memory->fill(card);
  ColdWeights weights{{}, bytes, memory};
  for (int64_t iteration = 0; iteration < memory->count(); ++iteration)
    weights.copies.push_back(memory->operand(iteration));
  return weights;
}

std::vector<WeightFormat> weight_formats() {
  std::vector<WeightFormat> formats;
  for (const NamedLayout& named : named_layouts) {
    const bool fp4 = named.layout.format == DType::e2m1;
    formats.push_back({named.name, fp4 ? 4 : 8, fp4 ? 0.8 : 0.9, [&named](const Card& card, Shape shape) {
                         return scaled_weights(card, named.layout, shape, ScaleOrder::checkpoint);
                       }});
  }
  const auto add = [&](const std::string& name, scant::GptqLayout layout, bool act_order = false) {
    const double share = layout.bits < 4 ? 0.65 : (layout.bits % 4 == 0 ? 0.9 : 0.8);
    formats.push_back({name, layout.bits, share,
                       [=](const Card& card, Shape shape) { return gptq_weights(card, layout, act_order, shape); }});
  };
  for (int bits = 2; bits <= 8; ++bits) add("gptq" + std::to_string(bits), {scant::GptqFormat::gptq_p, bits, 128});
  add("gptq3-classic", {scant::GptqFormat::gptq, 3, 128});
  add("gptq4-g32", {scant::GptqFormat::gptq, 4, 32});
  add("gptq4-act-order", {scant::GptqFormat::gptq, 4, 128}, true);
  return formats;
}

}  // namespace gpu_bench
