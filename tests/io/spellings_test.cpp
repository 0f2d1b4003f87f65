// The other names that tools give to methods, algorithms and scales of the FP8 and FP4 layouts.
#include <utility>

#include "io/layers.hpp"

namespace scant::test {
namespace {

using Spellings = WithLayer;

// Codes of 2 in [128, 256].
Stored fp8_twos(const std::string& name = "l.weight") { return filled_with(name, "F8_E4M3", {128, 256}, "\x40"); }
// Pairs of the codes 0.5 and 1.
Stored fp4_pairs(const std::string& name, const char* dtype = "U8", int64_t rows = 8, int64_t bytes = 32) {
  return filled_with(name, dtype, {rows, bytes}, "\x21");
}
int64_t one_then_two(int64_t /*n*/, int64_t k) { return 1 + k % 2; }
int64_t two_then_one(int64_t /*n*/, int64_t k) { return 2 - k % 2; }
double half_then_one(int64_t /*n*/, int64_t k) { return k < 128 ? 0.5 : 1; }

TEST_F(Spellings, DeepSeekV4HasFp4ExpertsBesideItsBlocksAndModelOptMayReplaceThem) {
  const std::string fp8 = R"({"quant_method":"fp8","scale_fmt":"ue8m0","weight_block_size":[128,128])";
  const std::string mixed =
      R"("quant_algo":"MIXED_PRECISION","quantized_layers":{"layers.0.ffn.experts":{"quant_algo":"NVFP4"}}})";
  const Tensors model{fp8_twos("wo_b.weight"),
                      {"wo_b.scale", "F8_E8M0", {1, 2}, "\x7D\x7E"},
                      fp4_pairs("layers.0.ffn.experts.0.w1.weight"),
                      filled_with("layers.0.ffn.experts.0.w1.weight_scale", "F8_E4M3", {8, 4}, "\x38"),
                      scalar("layers.0.ffn.experts.0.w1.weight_scale_2", 2),
                      fp4_pairs("layers.0.ffn.experts2.w1.weight", "I8"),
                      filled_with("layers.0.ffn.experts2.w1.scale", "F8_E8M0", {8, 2}, "\x80")};
  const auto expect = [&](bool listed) {
    EXPECT_TRUE(has_weights(load(model, {}, "", "wo_b"), {128, 256}, half_then_one));
    EXPECT_TRUE(has_weights(load(model, {}, "", "layers.0.ffn.experts2.w1"), {8, 64}, one_then_two));
    EXPECT_EQ(has_weights(load(model, {}, "", "layers.0.ffn.experts.0.w1"), {8, 64}, one_then_two), listed);
  };
  configure(fp8 + "}");
  expect(false);
  configure(fp8 + R"(,"moe_quant_algo":"NVFP4",)" + mixed);
  expect(true);
  put("hf_quant_config.json", R"({"quantization":{)" + mixed + "}");
  expect(true);
  configure(fp8 + "}");
  expect(true);
  fs::remove(path("config.json"));
  EXPECT_TRUE(fails(load(model, {}, "", "wo_b"), StatusCode::unsupported, {"no entry in quantized_layers"}));
}

TEST_F(Spellings, BlocksOfFp8UnderEachMethodAndName) {
  for (
      const char* config :
      {R"({"quant_method":"FP8"})", R"({"quant_method":"deepseek_v4_fp8","weight_block_size":["128",128.0]})",
       R"({"quant_method":"w4afp8"})", R"({"quant_method":"ModelOpt","quant_algo":"fp8_pb_wo"})",
       R"({"producer":{"name":"modelopt"},"quantization":{"quant_algo":"FP8_BLOCK_SCALES"}})",
       R"({"quant_method":"compressed_tensors","config_groups":{"a":{"weights":{"type":"FLOAT","block_structure":"128x128"}}}})",
       R"({"quant_method":"auto-round","data_type":"fp","bits":8,"group_size":[128,128]})",
       R"({"quant_method":"quark","global_quant_config":{"weight":{"dtype":"fp8_e4m3","qscheme":"per_block","block_size":[128,128]}}})"}) {
    configure(config);
    for (const std::string name : {"weight_scale", "weight_scale_inv", "scale", "qscale_weight"}) {
      EXPECT_TRUE(
          has_weights(load({fp8_twos(), f32_tensor("l." + name, {1, 2}, {0.25F, 0.5F})}), {128, 256}, half_then_one))
          << config << name;
    }
  }
  configure(R"({"quant_method":"fp8"})");
  EXPECT_TRUE(
      has_weights(load({fp8_twos(), {"l.weight_scale_inv", "U8", {1, 2}, "\x7D\x7E"}}), {128, 256}, half_then_one));
}

TEST_F(Spellings, Fp4UnderEachMethod) {
  const Tensors nv{fp4_pairs("l.weight"), filled_with("l.weight_scale", "F8_E4M3", {8, 4}, "\x38"),
                   scalar("l.weight_scale_2", 2)};
  const Tensors mx{fp4_pairs("l.weight"), filled_with("l.weight_scale", "U8", {8, 2}, "\x80")};
  const std::pair<const char*, const Tensors*> cases[] = {
      {R"({"quant_method":"modelopt_fp4"})", &nv},
      {R"({"quant_algo":"w4a8_nvfp4_fp8"})", &nv},
      {R"({"quant_method":"mxfp8","moe_quant_algo":"NVFP4"})", &nv},
      {R"({"quant_method":"auto-round","data_type":"nv_fp"})", &nv},
      {R"({"quant_method":"quark","global_quant_config":{"weight":[{"dtype":"fp4","qscheme":"per_group","group_size":16},
           {"dtype":"fp8_e4m3","qscheme":"per_tensor","is_scale_quant":true}]}})",
       &nv},
      {R"({"quant_method":"mxfp4"})", &mx},
      {R"({"quant_method":"auto-round","data_type":"mx_fp"})", &mx},
      {R"({"quant_method":"quark","global_quant_config":{"weight":{"dtype":"int4"}},"layer_quant_config":{
           "l":{"weight":{"dtype":"fp4","qscheme":"per_group","group_size":32,"scale_format":"e8m0"}}}})",
       &mx}};
  for (const auto& [config, tensors] : cases) {
    configure(config);
    EXPECT_TRUE(has_weights(load(*tensors), {8, 64}, one_then_two)) << config;
  }
  configure(R"({"quant_algo":"NVFP4"})");
  put("hf_quant_config.json", R"({"swap_weight_nibbles":true,"quantization":{"quant_algo":"NVFP4"}})");
  EXPECT_TRUE(has_weights(load(nv), {8, 64}, two_then_one));
}

TEST_F(Spellings, HigherBlocksRepeatTheirScales) {
  const Tensors tensors{filled_with("l.weight", "F8_E4M3", {40, 64}, "\x38"),
                        {"l.scale", "F8_E8M0", {2, 2}, "\x7F\x80\x81\x82"}};
  configure(R"({"quant_method":"fp8","weight_block_size":[32,32]})");
  EXPECT_TRUE(has_weights(load(tensors), {40, 64}, [](auto n, auto k) { return 1 << (n / 32 * 2 + k / 32); }));
  configure(R"({"quant_method":"fp8","weight_block_size":[16,32]})");
  EXPECT_TRUE(fails(load(tensors), StatusCode::invalid_file, {"[16,32]"}));
}

TEST_F(Spellings, MixedPrecisionFindsALayerUnderEitherOrderOfItsName) {
  configure(
      R"({"quant_algo":"mixed_precision","quantized_layers":{"model.language_model.l":{"quant_algo":"W8A16_FP8"}}})");
  const Tensors tensors{fp8_twos("language_model.model.l.weight"), scalar("language_model.model.l.weight_scale", 3)};
  EXPECT_TRUE(has_weights(load(tensors, {}, "", "language_model.model.l"), {128, 256}, [](auto, auto) { return 6; }));
}

TEST_F(Spellings, MistralKeepsItsConfigInParamsJson) {
  const Tensors tensors{fp8_twos(), f32_tensor("l.qscale_weight", {1, 2}, {0.25F, 0.5F}), scalar("l.qscale_act", 3)};
  const std::string start =
      R"({"quantization":{"qformat_weight":"fp8_e4m3","qscheme_weight":"BLOCK","block_size_out":128,"block_size_in":)";
  for (const std::string& params : {start + "128}}", std::string("another program's")}) {
    put("params.json", params);
    const Result<io::Layer> layer = load(tensors);
    ASSERT_TRUE(has_weights(layer, {128, 256}, half_then_one));
    EXPECT_EQ(bytes_in(layer->input_scale()), f32_bytes({3}));
  }
  put("params.json", start + "192}}");
  EXPECT_TRUE(fails(load(tensors), StatusCode::unsupported, {"192"}));
}

TEST_F(Spellings, WhatCouldBeMisreadIsRefused) {
  EXPECT_TRUE(fails(load({fp8_twos(), scalar("l.scale", 8)}), StatusCode::unsupported, {"l.scale", "divide"}));
  const Tensors square{varied("l.weight", "F8_E4M3", {4, 4}), varied("l.weight_scale", "F32", {4})};
  const std::string quark =
      R"({"quant_method":"quark","global_quant_config":{"weight":{"dtype":"fp8_e4m3","qscheme":"per_channel","ch_axis":)";
  configure(quark + "0}}}");
  EXPECT_TRUE(load(square).ok());
  configure(quark + "1}}}");
  EXPECT_TRUE(fails(load(square), StatusCode::unsupported, {"per_channel"}));
  configure(quark + R"(0}},"algo_config":[{"name":"rotation","r4":true}]})");
  EXPECT_TRUE(fails(load(square), StatusCode::unsupported, {"algo_config"}));
}

TEST_F(Spellings, TorchaoDescribesItsWeightsInTheHeader) {
  const Tensors tensors{fp4_pairs("l._weight_qdata"), filled_with("l._weight_scale", "F8_E4M3", {8, 4}, "\x40")};
  const std::string entry = R"({"l.weight":"{\"_type\":\"NVFP4Tensor\",\"_data\":{\"block_size\":16}}"})";
  EXPECT_TRUE(has_weights(load(tensors, {}, entry), {8, 64}, one_then_two));
  EXPECT_EQ(io::Checkpoint::open(folder())->layers(), std::vector<std::string>{"l"});
  EXPECT_TRUE(fails(load(tensors), StatusCode::unsupported, {"metadata"}));
  EXPECT_TRUE(fails(load(tensors + varied("l._weight_act_pre_scale", "F32", {64}), {}, entry), StatusCode::unsupported,
                    {"act_pre_scale"}));
}

TEST_F(Spellings, OneLayerOfModelOptsSingleFileShowsTheSwizzleOfAll) {
  const std::string header = R"({"_quantization_metadata":"{\"layers\":{\"l\":{\"format\":\"nvfp4\"}}}",
      "quantization_config":"{\"quant_algo\":\"NVFP4\",\"producer\":{\"name\":\"modelopt\"}}"})";
  const auto beside = [&](int64_t rows, int64_t bytes, const std::vector<int64_t>& grid, const char* prefix = "l") {
    return load(nvfp4_tensors() + fp4_pairs("m.weight", "U8", rows, bytes) +
                    filled_with("m.weight_scale", "F8_E4M3", grid, "\x38") + scalar("m.weight_scale_2", 2),
                {}, header, prefix);
  };
  const auto layout = [](const Result<io::Layer>& layer) { return layer.ok() ? layer->weight().layout() : Layout(); };
  EXPECT_TRUE(layout(beside(16, 32, {16, 4})) == nvfp4);
  EXPECT_TRUE(layout(beside(128, 48, {128, 6})) == nvfp4);
  EXPECT_TRUE(layout(beside(16, 32, {128, 4})) == nvfp4.with(Swizzle::tile_32_4_4));
  EXPECT_TRUE(layout(beside(128, 48, {128, 8})) == nvfp4.with(Swizzle::tile_32_4_4));
  // Either the swizzle or the padding of a plain grid gives 16 columns for 14.
  EXPECT_TRUE(fails(beside(128, 112, {128, 16}), StatusCode::invalid_argument, {"its swizzle"}));
  EXPECT_TRUE(has_weights(beside(16, 48, {16, 16}, "m"), {16, 96}, one_then_two));
  EXPECT_TRUE(has_weights(beside(144, 48, {256, 16}, "m"), {144, 96}, one_then_two));
}

}  // namespace
}  // namespace scant::test
