// LoKr, LoHa, dora_scale, diff_m, and factors in other float types. tests/interop has LyCORIS and PEFT write them.
#include <gmock/gmock.h>

#include <cmath>
#include <limits>
#include <tuple>

#include "io/adapters.hpp"
#include "scant/lora.hpp"

namespace scant::test {
namespace {

using AdapterLycoris = WithAdapter;
using testing::ElementsAre;
using testing::FloatNear;
using testing::Pointwise;

const Floats identity_2x2{1, 0, 0, 1};
const Floats one_to_four{1, 2, 3, 4};
const Floats kronecker_of_both{1, 0, 2, 0, 0, 1, 0, 2, 3, 0, 4, 0, 0, 3, 0, 4};

Floats floats_times(Floats values, float factor) {
  for (float& value : values) value *= factor;
  return values;
}

Tensors whole_lokr(const std::string& stem) {
  return {stored_as(stem + ".lokr_w1", {2, 2}, one_to_four), stored_as(stem + ".lokr_w2", {2, 2}, identity_2x2)};
}

// The weight that dora() stands for, from an x of unit vectors.
Floats weight_beside(const io::AdapterEntry& entry, const Dims& shape, const Floats& base, float strength) {
  const LoraTensor w = tensor_of(shape, base);
  const Result<Dora> dora = entry.dora(default_context(), w.view(), strength);
  EXPECT_TRUE(dora.ok()) << dora.message();
  if (!dora.ok()) return {};
  Floats unit(static_cast<size_t>(shape[1]) + 1);
  unit[0] = 1;
  const LoraTensor x = tensor_of({shape[1], shape[1]}, unit);
  const LoraTensor scaled = tensor_of({shape[1], shape[1]});
  const LoraTensor y = tensor_of(shape);
  LoraOptions options;
  options.scaled_x = scaled.mut_view();
  EXPECT_TRUE(apply_lora(default_context(), x.view(), w.view(), dora->slot(), y.mut_view().transposed(), options).ok());
  return floats_in(y.view());
}

TEST_F(AdapterLycoris, TwoWholeMatricesAreNotScaledWhateverTheAlpha) {
  for (const float alpha : {2.0F, 1e10F, std::numeric_limits<float>::infinity()}) {
    const io::AdapterEntry entry = entry_in(open(whole_lokr("m") + scalar("m.alpha", alpha)));
    EXPECT_EQ(fused_onto(entry, {4, 4}), kronecker_of_both);
    EXPECT_EQ(fused_onto(entry, {4, 4}, {0}, -2), floats_times(kronecker_of_both, -2));
    EXPECT_TRUE(fails(entry.slot(), StatusCode::unsupported, {"LoKr", "fuse_entry"}));
  }
}

TEST_F(AdapterLycoris, PeftScalesThemByItsConfig) {
  const char* config = R"({"peft_type":"LOKR","r":4,"alpha":2,"lora_alpha":100,"alpha_pattern":{"k":12}})";
  const Result<io::Adapter> adapter = open(whole_lokr(peft_stem) + whole_lokr("base_model.model.k"), config);
  EXPECT_EQ(fused_onto(entry_in(adapter), {4, 4}), floats_times(kronecker_of_both, 0.5F));
  EXPECT_EQ(scale_in(adapter, "k"), 3);
  EXPECT_TRUE(fails(open(whole_lokr(peft_stem), "", "", {{}, false, 2}), StatusCode::invalid_file,
                    {"missing", "options.config"}));
  EXPECT_TRUE(fails(open(whole_lokr(peft_stem), "{}"), StatusCode::unsupported, {"unsupported", "peft_type LORA"}));
  EXPECT_TRUE(fails(open(pair_at(peft_stem, 4), config), StatusCode::unsupported, {"unsupported", "peft_type LOKR"}));
}

TEST_F(AdapterLycoris, APairInEitherFactorGivesTheRankThatDividesAlphaOnce) {
  const Tensors w1[] = {
      {stored_as("m.lokr_w1", {2, 2}, one_to_four)},
      {stored_as("m.lokr_w1_a", {2, 2}, one_to_four), stored_as("m.lokr_w1_b", {2, 2}, identity_2x2)}};
  const Tensors w2[] = {
      {stored_as("m.lokr_w2", {2, 2}, identity_2x2)},
      {stored_as("m.lokr_w2_a", {2, 2}, identity_2x2), stored_as("m.lokr_w2_b", {2, 2}, identity_2x2)}};
  for (const auto& [i, j] : {std::pair{0, 1}, {1, 0}, {1, 1}}) {
    EXPECT_EQ(fused_onto(entry_in(open(w1[i] + w2[j] + scalar("m.alpha", 6))), {4, 4}),
              floats_times(kronecker_of_both, 3));
    EXPECT_EQ(fused_onto(entry_in(open(w1[i] + w2[j])), {4, 4}), kronecker_of_both);
  }
}

TEST_F(AdapterLycoris, LohaMultipliesElementByElement) {
  const Tensors file{stored_as("m.hada_w1_a", {2, 1}, {1, 2}), stored_as("m.hada_w1_b", {1, 3}, {1, 2, 3}),
                     stored_as("m.hada_w2_a", {2, 1}, {1, 10}), stored_as("m.hada_w2_b", {1, 3}, {1, -1, 2}),
                     scalar("m.alpha", 2)};
  EXPECT_THAT(fused_onto(entry_in(open(file)), {2, 3}, {1}), ElementsAre(3, -3, 13, 41, -79, 241));
}

TEST_F(AdapterLycoris, ACoreLiesBetweenFactorsThatHaveTheRankFirst) {
  // The sums over i and j of a[i, p] * t[i, j, k] * b[j, c].
  const Tensors file{stored_as("m.lokr_w1", {1, 1}, {2}), stored_as("m.lokr_w2_a", {2, 1}, {1, 10}),
                     stored_as("m.lokr_w2_b", {2, 3}, {1, 0, 1, 0, 1, 1}),
                     stored_as("m.lokr_t2", {2, 2, 1, 2}, {1, 2, 3, 4, 5, 6, 7, 8})};
  EXPECT_EQ(fused_onto(entry_in(open(file)), {1, 3, 1, 2}), floats_times({51, 62, 73, 84, 124, 146}, 2));
}

// 8200 inputs make slabs of 32 rows.
TEST_F(AdapterLycoris, ProductsAndNormsSpanSlabs) {
  Floats rising(35);
  for (size_t i = 0; i < rising.size(); ++i) rising[i] = static_cast<float>(i + 1);
  const Tensors lokr{stored_as("m.lokr_w1", {5, 2}, rising), stored_as("m.lokr_w2", {7, 4100}, rising)};
  const Tensors loha{stored_as("m.hada_w1_a", {35, 1}, rising), stored_as("m.hada_w1_b", {1, 8200}),
                     stored_as("m.hada_w2_a", {35, 1}, rising), stored_as("m.hada_w2_b", {1, 8200}, {2}),
                     stored_as("m.dora_scale", {1, 8200}, {7})};
  const auto last_of = [&](const Tensors& file) {
    const LoraTensor w = *Tensor::zeros(DType::f32, {35, 8200});
    EXPECT_TRUE(io::fuse_entry(default_context(), w.view(), entry_in(open(file)), w.mut_view()).ok());
    return floats_in(w.view().at(34).at(8199))[0];
  };
  EXPECT_EQ(last_of(lokr), 10 * rising[(7 * 4100 - 1) % 35]);
  double squares = 0;
  for (const float value : rising) squares += std::pow(value, 4);
  EXPECT_FLOAT_EQ(last_of(loha), static_cast<float>(7 * 35 * 35 / std::sqrt(squares)));
}

TEST_F(AdapterLycoris, TheShapeOfADoraScaleGivesItsAxisAndAStrengthBlends) {
  const Tensors pair{stored_as("m.lora_down.weight", {1, 2}), stored_as("m.lora_up.weight", {2, 1})};
  const Floats base{2, 3, 3, -4};  // the sum is (3, 4), (4, -3)
  const std::pair<std::vector<int64_t>, Floats> scales[] = {
      {{2, 1}, {6, 8, 16, -12}}, {{2}, {6, 8, 16, -12}}, {{1, 2}, {6, 16, 8, -12}}};
  for (const auto& [shape, adapted] : scales) {
    const io::AdapterEntry entry = entry_in(open(pair + stored_as("m.dora_scale", shape, {10, 20})));
    EXPECT_TRUE(entry.is_dora() && !entry.is_plain());
    for (const float strength : {1.0F, 0.25F, 0.0F}) {
      Floats want = base;
      for (size_t i = 0; i < 4; ++i) want[i] += strength * (adapted[i] - base[i]);
      EXPECT_THAT(fused_onto(entry, {2, 2}, base, strength), Pointwise(FloatNear(1e-5F), want));
      EXPECT_THAT(weight_beside(entry, {2, 2}, base, strength), Pointwise(FloatNear(1e-5F), want));
    }
  }
}

TEST_F(AdapterLycoris, PeftsMagnitudeTakesItsStrengthBeforeTheNorms) {
  const Tensors file = pair_at("m") + stored_as("m.lora_magnitude_vector", {3}, {10, -26, 7});
  EXPECT_THAT(weight_beside(entry_in(open(file)), {3, 2}, {2, 3, 4, 11, -1, -1}, 0.5F),
              Pointwise(FloatNear(1e-5F), Floats{6, 8, -10, -24, 0, 0}));
  const LoraTensor w = tensor_of({3, 2});
  EXPECT_TRUE(
      fails(entry_in(open(pair_at("m"))).dora(default_context(), w.view()), StatusCode::unsupported, {"slot()"}));
  EXPECT_TRUE(fails(entry_in(open(file + stored_as("m.diff_b", {3}))).dora(default_context(), w.view()),
                    StatusCode::unsupported, {"diff_b", "fuse_entry"}));
}

TEST_F(AdapterLycoris, AConvolutionsDoraScaleIsForItsChannelsUnlessTheFileHasPeftsShapes) {
  const auto convolution = [](const std::string& stem, int64_t out) {
    return Tensors{stored_as(stem + ".lora_down.weight", {1, 2, 1, 2}, {1, 1, 3, 3}),
                   stored_as(stem + ".lora_up.weight", {out, 1, 1, 1}),
                   stored_as(stem + ".dora_scale", {1, out, 1, 1}, {2, 4})};
  };
  const io::AdapterEntry entry = entry_in(open(convolution("m", 2)));
  EXPECT_THAT(fused_onto(entry, {2, 2, 1, 2}), ElementsAre(1, 1, 2, 2, 1, 1, 2, 2));
  EXPECT_THAT(weight_beside(entry, {2, 4}, {0}, 1), Pointwise(FloatNear(1e-6F), Floats{1, 1, 2, 2, 1, 1, 2, 2}));
  for (const Tensors& sign : {convolution("n", 3), pair_at("n") + stored_as("n.dora_scale", {3})})
    EXPECT_EQ(entry_in(open(convolution("m", 2) + sign)).parts().magnitude_axis, SliceAxis::n);
}

TEST_F(AdapterLycoris, AMagnitudeJoinsItsPairWhereDiffusersLeftADotInItsStem) {
  const Tensors file{stored_as("lora_unet_a_q.lora_down.weight", {1, 2}),
                     stored_as("lora_unet_a_q.lora_up.weight", {3, 1}),
                     stored_as("lora_unet_a.q.lora_magnitude_vector", {3})};
  EXPECT_TRUE(entry_in(open(file), "a.q").is_dora());
}

TEST_F(AdapterLycoris, ADiffMIsForItsBlocksModulation) {
  const std::string block = "diffusion_model.blocks.0";
  ASSERT_VALUE(adapter, open(pair_at(block + ".q") + stored_as(block + ".q.diff_b", {3}, {0.5F}) +
                             stored_as(block + ".norm.diff", {2}, {0.25F}) +
                             stored_as(block + ".diff_m", {1, 6, 8}, {1, 2, 3})));
  EXPECT_TRUE(adapter.unreached({"blocks.0.q", "blocks.0.norm", "blocks.0.modulation"}).empty());
  EXPECT_TRUE(adapter.entry("blocks.0.q.modulation")->empty());
  const LoraTensor w = tensor_of({3, 2});
  const LoraTensor bias = tensor_of({3});
  ASSERT_TRUE(io::fuse_entry(default_context(), w.view(), entry_in(adapter, "blocks.0.q"), w.mut_view(),
                             {1, bias.view(), bias.mut_view()})
                  .ok());
  EXPECT_EQ(floats_in(w.view()), Floats(6, 3));
  EXPECT_EQ(floats_in(bias.view()), Floats(3, 1.5F));
  EXPECT_EQ(fused_onto(entry_in(adapter, "blocks.0.norm"), {2}, {1}), Floats(2, 1.25F));
  for (const Dims& shape : {Dims{1, 6, 8}, Dims{6, 8}, Dims{48}}) {
    for (const char* name : {"blocks.0", "blocks.0.modulation"})
      EXPECT_EQ(fused_onto(entry_in(adapter, name), shape, {1}, 2), floats_in(tensor_of({48}, {3, 5, 7}).view()));
  }
}

TEST_F(AdapterLycoris, FactorsComeInEveryFloatTypeAndLiveAsLongAsTheAdapter) {
  const std::tuple<const char*, std::string, Floats> types[] = {{"F8_E4M3", "\x3C\xFE", {1.5F, -448}},
                                                                {"F8_E5M2", "\x3E\x01", {1.5F, 0x1p-16F}},
                                                                {"F8_E8M0", "\x80\x7D", {2, 0.25F}},
                                                                {"F64", bytes_of<double>({0.1, -3}), {0.1F, -3}}};
  for (const auto& [dtype, bytes, values] : types) {
    const Result<io::Adapter> adapter = open({{"m.lora_A.weight", dtype, {1, 2}, bytes},
                                              stored_as("m.lora_B.weight", {1, 1}),
                                              {"n.diff", dtype, {2}, bytes}});
    const Result<LoraSlot> slot = entry_in(adapter).slot();
    EXPECT_EQ(update_of(slot), values) << dtype;
    EXPECT_EQ(fused_onto(entry_in(adapter, "n"), {2}), values) << dtype;
  }
}

TEST_F(AdapterLycoris, AFaultyProductIsNamed) {
  const Stored w1 = stored_as("z.lokr_w1", {2, 2});
  const Stored w2 = stored_as("z.lokr_w2", {2, 2});
  const Stored a = stored_as("z.lokr_w2_a", {2, 1});
  const Stored b = stored_as("z.lokr_w2_b", {1, 2});
  const Tensors hada{stored_as("z.hada_w1_a", {2, 1}), stored_as("z.hada_w1_b", {1, 2}),
                     stored_as("z.hada_w2_b", {1, 2})};
  // The last tensor is the one that the message must name.
  const std::pair<Tensors, const char*> faults[] = {
      {{w1}, "w2 that goes with it is missing"},
      {{b, w1}, "w2_a that goes with it is missing"},
      {{w1, w2, a}, "unsupported"},
      {{w1, w2, hada[2]}, "unsupported"},
      {pair_at("z") + w2 + w1, "unsupported"},
      {{w2, stored_as(w1.name, {4})}, "shape"},
      {{w2, stored_as(w1.name, {2, 2, 3})}, "shape"},
      {{w1, a, stored_as(b.name, {2, 2})}, "rank"},
      {{a, b, stored_as("z.lokr_w1_a", {2, 2}), stored_as("z.lokr_w1_b", {2, 2})}, "rank"},
      {{w1, a, b, stored_as("z.lokr_t2", {1, 2, 3, 3})}, "shape"},
      {hada + stored_as("z.hada_w2_a", {3, 1}), "shape"},
      {{w1, w2, stored_as("z.dora_scale", {2, 2})}, "[4, 1] or [1, 4]"},
      {{w1, w2, stored_as("z.dora_scale", {1, 2})}, "shape"},
      {pair_at("z") + stored_as("z.dora_scale", {1, 3}), "shape"},
      {pair_at("z") + stored_as("z.diff_m", {1, 6, 8}), "unsupported"}};
  for (const auto& [file, words] : faults) {
    const Result<io::Adapter> adapter = open(file);
    EXPECT_TRUE(!adapter.ok() && fails(adapter, adapter.code(), {words, file.back().name}))
        << words << ": " << adapter.message();
  }
  const LoraTensor w = tensor_of({2, 8});
  EXPECT_TRUE(fails(io::fuse_entry(default_context(), w.view(), entry_in(open(whole_lokr("m"))), w.mut_view()),
                    StatusCode::invalid_argument, {"shape [4, 4]"}));
}

// Under the sanitizers, this also shows that no read strays.
TEST_F(AdapterLycoris, WhateverShapesOpenAlsoFuse) {
  const std::vector<const char*> kinds[] = {{"lokr_w1", "lokr_w2"},
                                            {"lokr_w1_a", "lokr_w1_b", "lokr_w2"},
                                            {"lokr_w1", "lokr_w2_a", "lokr_w2_b", "lokr_t2"},
                                            {"hada_w1_a", "hada_w1_b", "hada_w2_a", "hada_w2_b", "dora_scale"},
                                            {"lora_down.weight", "lora_up.weight", "dora_scale"}};
  const int64_t sizes[] = {0, 1, 1, 1, 2, 2, 2, 2};
  Random random(7);
  int fused = 0;
  for (size_t round = 0; round < 500; ++round) {
    Tensors file;
    for (const std::string suffix : kinds[round % std::size(kinds)]) {
      std::vector<int64_t> shape(
          static_cast<size_t>(random.between(0, 7) == 0 ? random.between(0, 4) : (suffix == "lokr_t2" ? 3 : 2)));
      for (int64_t& size : shape) size = random.pick(sizes);
      file.push_back(stored_as("m." + suffix, shape));
    }
    const Result<io::Adapter> adapter = open(file);
    if (!adapter.ok()) continue;
    const io::AdapterParts parts = entry_in(adapter).parts();
    const LoraTensor w = tensor_of(parts.product != nullptr ? detail::shape_of(*parts.product)
                                                            : Dims{parts.up.shape()[0], parts.down.shape()[1]});
    const Status status = io::fuse_entry(default_context(), w.view(), entry_in(adapter), w.mut_view());
    EXPECT_TRUE(status.ok()) << status.message();
    for (const float value : floats_in(w.view())) EXPECT_TRUE(value >= 0 && value <= 17);
    ++fused;
  }
  EXPECT_GT(fused, 50);
}

}  // namespace
}  // namespace scant::test
