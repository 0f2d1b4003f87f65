// A stack of experts is quantized and dequantized as each of its matrices is alone.
#include <vector>

#include "scant/exceptions.hpp"
#include "scant/lora.hpp"
#include "support/gptq_oracle.hpp"

namespace scant::test {
namespace {

SCANT_TARGET_SUITE(Stacks, every_target({"sm90"}));
SCANT_TARGET_SUITE(HostStacks, host_targets());

// The member `part` of each, one below the other.
template <class Each, class Part>
Grid piled(const std::vector<Each>& all, const Part& part) {
  const Grid first = part(all[0]);
  if (!first.present()) return {};
  Grid pile(first.dtype(), static_cast<int64_t>(all.size()) * first.rows(), first.cols());
  int64_t top = 0;
  for (const Each& each : all) {
    const Grid one = part(each);
    for (int64_t r = 0; r < one.rows(); ++r, ++top) {
      for (int64_t c = 0; c < one.cols(); ++c) pile.set(top, c, one.get(r, c));
    }
  }
  return pile;
}

MutView in_three(const MutView& pile) {
  return pile.present() ? pile.reshaped({3, pile.shape()[0] / 3, pile.shape()[1]}) : pile;
}

// Their sizes differ, so that one scale for all would show.
std::vector<Matrix> three_experts(int64_t rows, int64_t cols) {
  std::vector<Matrix> experts;
  for (int i = 0; i < 3; ++i)
    scale_by(experts.emplace_back(random_matrix(bf16, rows, cols, static_cast<uint64_t>(i))), 3 * i);
  return experts;
}

Grid data_of(const Matrix& m) { return m.data; }

void expect_dequantized_stack(Target target, const Operand& stack, const Grid& want) {
  const Grid y = blank_like(want, Placement::misaligned);
  const MutView to = in_three(target.place_output(y));
  EXPECT_TRUE(
      succeeded(target.run([&](const Context& ctx) { return dequantize(ctx, stack, to, {target.backend()}); })));
  EXPECT_TRUE(same_bits(y, want));
}

// `given` is empty, one scale, or one for each expert.
void expect_quantized_stack(Target target, Layout layout, const std::vector<float>& given = {}) {
  SCOPED_TRACE(layout);
  const std::vector<Matrix> experts = three_experts(5, 160);
  std::vector<Matrix> want;
  for (const Matrix& x : experts) {
    QuantizeJob job(x, layout);
    if (!given.empty()) job.given = given[want.size() % given.size()];
    want.push_back(quantize_by_definition(job));
  }
  auto options = target.options<QuantizeOptions>();
  if (!given.empty()) (layout == nvfp4 ? options.global_scale : options.scale) = target.place(piled(given, scalar));
  const Grid parts[] = {piled(want, data_of), piled(want, [](const Matrix& m) { return m.scales; }),
                        piled(want, [](const Matrix& m) { return m.global; })};
  const Grid got[] = {blank_like(parts[0]), blank_like(parts[1]), parts[2].present() ? blank_like(parts[2]) : Grid()};
  const View x = in_three(target.place(piled(experts, data_of)));
  const QuantizeOutputs out{in_three(target.place_output(got[0])), in_three(target.place_output(got[1])),
                            target.place_output(got[2])};
  ASSERT_TRUE(succeeded(target.run([&](const Context& ctx) { return quantize(ctx, x, layout, out, options); })));
  for (int i = 0; i < 3 && parts[i].present(); ++i) EXPECT_TRUE(same_bits(got[i], parts[i])) << "output " << i;
  expect_dequantized_stack(target, or_throw(scaled(layout, out.data, out.scale, out.global_scale)),
                           piled(want, [](const Matrix& m) { return dequantize_by_definition(m, DType::f32); }));
}

TEST_P(Stacks, GetScalesForEachExpertInEveryLayout) {
  for (const Layout layout : all_layouts()) expect_quantized_stack(target(), layout);
}

TEST_P(Stacks, TakeOneGivenScaleOrOneForEachExpert) {
  for (const Layout layout : {fp8_per_tensor, nvfp4}) {
    expect_quantized_stack(target(), layout, {0.5F});
    expect_quantized_stack(target(), layout, {0.01F, 0.3F, 2});
  }
}

// Only the last expert is in act-order.
std::vector<PlainLayer> three_layers(GptqLayout layout) {
  std::vector<PlainLayer> layers;
  for (int i = 0; i < 3; ++i) {
    PlainLayer& layer =
        layers.emplace_back(random_layer(layout, 64, 96, i < 2 ? Grouping::spelled : Grouping::shuffled));
    layer.codes = random_integers(layout.bits, 96, 64, static_cast<uint64_t>(i));
    layer.zeros = random_integers(layout.bits, layer.zeros.rows(), 64, static_cast<uint64_t>(i) + 3);
  }
  return layers;
}

Result<Operand> stack_of_layers(Target& target, const std::vector<PlainLayer>& layers) {
  std::vector<PackedLayer> packed;
  packed.reserve(layers.size());
  for (const PlainLayer& layer : layers) packed.push_back(layer.packed());
  const auto place = [&](Grid PackedLayer::*part) {
    return target.place(piled(packed, [&](const PackedLayer& layer) { return layer.*part; }));
  };
  return gptq(layers[0].layout, in_three(place(&PackedLayer::qweight)), in_three(place(&PackedLayer::qzeros)),
              in_three(place(&PackedLayer::scales)), place(&PackedLayer::g_idx));
}

TEST_P(Stacks, OfGptqLayersGiveEachExpertAndItsSlices) {
  for (const GptqLayout layout : {GptqLayout{GptqFormat::gptq, 4, 32}, GptqLayout{GptqFormat::gptq_p, 5, 32}}) {
    const std::vector<PlainLayer> layers = three_layers(layout);
    const Operand stack = or_throw(stack_of_layers(target(), layers));
    EXPECT_EQ((Dims{stack.experts(), stack.rows(), stack.cols()}), (Dims{3, 64, 96}));
    const auto values = [](const PlainLayer& w) { return dequantize_by_definition(w, DType::f32); };
    expect_dequantized_stack(target(), stack, piled(layers, values));
    const Operand last = run_repack(target(), or_throw(stack.expert(2)));
    EXPECT_TRUE(same_bits(run_dequantize(target(), last, DType::f32), values(layers[2])));
    const Operand corner = or_throw(sliced(or_throw(sliced(stack, SliceAxis::n, 0, 32)), SliceAxis::k, 0, 64));
    expect_dequantized_stack(target(), corner,
                             piled(layers, [&](const PlainLayer& w) { return values(cropped(w, 32, 64)); }));
  }
}

TEST_P(HostStacks, AreQuantizedIntoTheirOwnMemory) {
  const Context ctx = target().context();
  const Grid pile = piled(three_experts(19, 80), data_of);
  const View x = in_three(pile.view());
  const auto expect_as_alone = [&](auto layout, const auto& options) {
    const Quantized stack = or_throw(quantized(ctx, x, layout, options));
    expect_dequantized_stack(target(), stack, piled(std::vector{0, 1, 2}, [&](int i) {
                               const Quantized one = or_throw(quantized(ctx, x.at(i), layout, options));
                               return run_dequantize(target(), one.operand(), DType::f32);
                             }));
  };
  for (const Layout layout : {fp8_per_tensor, swizzled_nvfp4})
    expect_as_alone(layout, target().options<QuantizeOptions>());
  expect_as_alone(GptqLayout{GptqFormat::gptq, 3, 32}, GptqQuantizeOptions{false, target().backend()});
}

TEST(StackRefusal, NamesTheExpertAndWritesNothing) {
  const Context ctx = default_context();
  Grid pile = piled(three_experts(8, 32), data_of);
  pile.set_value(17, 5, infinity);
  const Grid out[] = {{DType::i32, 12, 8}, {DType::i32, 3, 1}, {DType::f16, 3, 8}};
  const GptqLayout layout{GptqFormat::gptq_v2, 4, 32};
  EXPECT_TRUE(refused(quantize(ctx, in_three(pile.view()), layout,
                               {in_three(out[0].view()), in_three(out[1].view()), in_three(out[2].view())}),
                      "x[2, 1, 5] is inf"));
  for (const Grid& each : out) EXPECT_TRUE(each.untouched());

  Target host = default_target();
  const Operand stack = or_throw(stack_of_layers(host, three_layers(layout)));
  std::vector<int32_t> groups(288);
  groups[100] = 3;
  const auto with = [&](const View& qzeros, const View& g_idx) {
    return gptq(layout, stack.data(), qzeros, stack.scale(), g_idx);
  };
  EXPECT_TRUE(refused(with(stack.qzeros(), view(groups, {3, 96})), "g_idx[1, 4] is 3"));
  EXPECT_TRUE(refused(with(stack.qzeros(), stack.g_idx().at(0)), "needs [3, 96]"));
  EXPECT_TRUE(refused(with(stack.qzeros().slice(0, 0, 2), {}), "qzeros has shape [2, 3, 8]"));
}

TEST(StackRefusal, OfScalesThatAreNotOneForEachExpert) {
  const Context ctx = default_context();
  const Grid pile = piled(three_experts(2, 32), data_of);
  const View x = in_three(pile.view());
  const float scales[] = {1, 1, 0};
  EXPECT_TRUE(refused(quantized(ctx, x, fp8_per_tensor, {view(scales, {2})}), "one for each of 3 experts"));
  EXPECT_TRUE(refused(quantized(ctx, x, fp8_per_tensor, {view(scales, {3})}), "options.scale is 0"));
  EXPECT_TRUE(refused(quantized(ctx, x.slice(0, 0, 0), nvfp4), "one or more experts"));
  const Grid out[] = {{DType::u8, 6, 16}, {DType::e4m3, 6, 2}, {DType::f32, 1, 1}};
  EXPECT_TRUE(refused(quantize(ctx, x, nvfp4, {in_three(out[0].view()), in_three(out[1].view()), out[2].view()}),
                      "global_scale has shape [1, 1]"));
  for (const Grid& each : out) EXPECT_TRUE(each.untouched());
}

TEST(StackRefusal, ByOpsThatTakeOneMatrix) {
  Target host = default_target();
  const Context ctx = host.context();
  const Operand w = or_throw(stack_of_layers(host, three_layers({GptqFormat::gptq, 4, 32})));
  const Grid x = random_values(DType::f32, 1, 96, 1);
  const Grid y(DType::f32, 1, 64);
  for (const Status& status :
       {matmul(ctx, x.view(), w, y.view()), repacked_bytes(ctx, w).status(),
        apply_lora(ctx, x.view(), w, LoraSlot(), y.view()), fused_lora(ctx, w, LoraSlot()).status()}) {
    EXPECT_TRUE(refused(status, "w has shape [3, 12, 64], but must have 2 axes; for a stack, pass expert(i)"));
  }
  EXPECT_TRUE(refused(convert_gptq(ctx, w, GptqFormat::gptq_v2, y.view(), y.view()), "layer has shape [3, 12, 64]"));
}

}  // namespace
}  // namespace scant::test
