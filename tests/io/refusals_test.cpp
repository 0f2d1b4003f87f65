#include "io/layers.hpp"

namespace scant::test {
namespace {

using LayerRefusal = WithLayer;

Tensors fp8_tensors() { return {varied("l.weight", "F8_E4M3", {4, 4}), scalar("l.weight_scale", 2)}; }

TEST_F(LayerRefusal, NamesTheFileAndTheWayOutForAWrongPrefix) {
  EXPECT_TRUE(fails(load(fp8_tensors(), {}, "", "l.weight"), StatusCode::not_found,
                    {path("model.safetensors"), "\"l.weight.weight\"", "layers()"}));
}

TEST_F(LayerRefusal, UnmarkedBytesNeedTheirConventionsStated) {
  EXPECT_TRUE(fails(load(nvfp4_tensors()), StatusCode::invalid_argument,
                    {path("model.safetensors"), "\"l\"", "LayerOptions::nibbles and LayerOptions::swizzle"}));
  EXPECT_TRUE(fails(load(nvfp4_tensors(), {Nibbles::low_first}), StatusCode::invalid_argument, {"states its swizzle"}));
  EXPECT_TRUE(fails(load(nvfp4_tensors(), {{}, Swizzle::none}), StatusCode::invalid_argument, {"its nibble order,"}));
  EXPECT_TRUE(fails(load({varied("l.weight", "F8_E4M3", {128, 128}), varied("l.weight_scale", "U8", {128, 4})}),
                    StatusCode::invalid_argument, {"states its swizzle"}));
}

TEST_F(LayerRefusal, UntypedScalesThatFitTwoFormats) {
  EXPECT_TRUE(fails(load({varied("l.weight", "U8", {128, 32}), varied("l.weight_scale", "U8", {128, 4})},
                         {Nibbles::low_first, Swizzle::tile_32_4_4}),
                    StatusCode::invalid_file, {"NVFP4", "MXFP4"}));
}

TEST_F(LayerRefusal, ModelOptsSingleFileExportLeavesConventionsOpen) {
  const std::string config = R"("quantization_config":"{\"quant_method\":\"modelopt\",\"quant_algo\":\"NVFP4\"}")";
  const std::string list = R"("_quantization_metadata":"{\"layers\":{\"l\":{\"format\":\"nvfp4\"}}}")";
  EXPECT_TRUE(fails(load(nvfp4_tensors(), {}, "{" + config + "}"), StatusCode::invalid_argument, {"its swizzle"}));
  EXPECT_TRUE(fails(load(nvfp4_tensors(), {}, "{" + config + "," + list + "}"), StatusCode::invalid_argument,
                    {"nibble order and swizzle"}));
}

TEST_F(LayerRefusal, IntegerWeights) {
  EXPECT_TRUE(fails(load({varied("l.weight_packed", "I32", {4, 4}), scalar("l.weight_scale", 1)}),
                    StatusCode::unsupported, {"\"l\"", "any width", "config.json"}));
  EXPECT_TRUE(fails(load({varied("l.weight", "I32", {4, 4}), scalar("l.weight_scale", 1)}), StatusCode::unsupported,
                    {"weight i32", "tensor()"}));
  EXPECT_TRUE(fails(load({varied("l.weight", "U8", {4, 4}), varied("l.weight_scale", "F32", {4, 1})}),
                    StatusCode::unsupported, {"weight u8 [4, 4]", "no FP8 or FP4 layout"}));
  EXPECT_TRUE(fails(load({varied("l.weight", "U8", {8, 1}), varied("l.weight.absmax", "F32", {1})}),
                    StatusCode::unsupported, {"\"l.weight.absmax\""}));
}

TEST_F(LayerRefusal, SchemesThatScantLacks) {
  const std::pair<const char*, const char*> configs[] = {
      {R"({"quant_method":"quark"})", "quark"},
      {R"({"quant_method":"fp8","weight_block_size":[64,64]})", "[64,64]"},
      {R"({"quant_method":"modelopt","quant_algo":"W4A8_AWQ"})", "W4A8_AWQ"},
      {R"({"quant_method":"compressed-tensors","config_groups":{"g":{"weights":{"type":"int","num_bits":8}}}})",
       "8-bit int"},
      {R"({"quant_method":"compressed-tensors","format":"float-quantized",
           "transform_config":{"config_groups":{"v":{"apply":[{"location":"input"}]}}}})",
       "transform_config"}};
  for (const auto& [config, word] : configs) {
    configure(config);
    EXPECT_TRUE(fails(load(fp8_tensors()), StatusCode::unsupported, {word, "does not read"}));
    EXPECT_TRUE(load({varied("l.weight", "BF16", {4, 4})}).ok()) << "a dense layer beside " << word;
  }
  for (const char* marker : {R"({"format":"int8_tensorwise"})", R"({"format":"float8_e4m3fn","convrot":true})", "{}"}) {
    EXPECT_TRUE(
        fails(load(fp8_tensors() + comfy_marker(marker)), StatusCode::unsupported, {"ComfyUI", "does not read"}));
  }
}

TEST_F(LayerRefusal, NoTensorThatCouldChangeTheProductIsDropped) {
  for (const char* name : {"l.pre_quant_scale", "l.weight_zero_point", "l.weight_g_idx", "l.scale",
                           "l.input_quantizer._pre_quant_scale", "l.weight_scale_inv"}) {
    const Stored extra = varied(name, "F32", {4});
    EXPECT_TRUE(fails(load(fp8_tensors() + extra), StatusCode::unsupported, {name}));
    EXPECT_TRUE(fails(load({varied("l.weight", "BF16", {4, 4}), extra}), StatusCode::unsupported, {name}));
  }
  EXPECT_TRUE(
      fails(load(fp8_tensors() + varied("l.svdquant_lora_a", "F32", {4})), StatusCode::unsupported, {"lora_a"}));
  EXPECT_TRUE(fails(load(fp8_tensors() + scalar("l.weight_scale_2", 1)), StatusCode::unsupported, {"weight_scale_2"}));
  EXPECT_TRUE(load({varied("l.weight", "BF16", {4, 4}), varied("l.e_score_correction_bias", "F32", {4}),
                    scalar("l.inner.weight_scale", 1), scalar("l2.weight_scale", 1)})
                  .ok());
}

TEST_F(LayerRefusal, MissingScales) {
  const Stored codes = varied("l.weight", "F8_E4M3", {4, 4});
  ASSERT_VALUE(shard, io::Checkpoint::open(put("model-00001-of-00002.safetensors", file_of({codes}))));
  EXPECT_TRUE(fails(shard.layer("l"), StatusCode::invalid_file, {"\"l.weight_scale\"", "open the index"}));
  EXPECT_TRUE(fails(load({varied("l_blocks", "U8", {1, 1, 1, 16})}), StatusCode::invalid_file, {"\"l_scales\""}));
  configure(R"({"quant_method":"fp8"})");
  EXPECT_TRUE(fails(load({codes}), StatusCode::invalid_file, {"\"l.weight_scale\"", "missing"}));
  configure(R"({"quant_algo":"NVFP4"})");
  EXPECT_TRUE(fails(load({nvfp4_tensors()[0], nvfp4_tensors()[1]}), StatusCode::invalid_file, {"weight_scale_2"}));
}

TEST_F(LayerRefusal, TensorsThatContradictTheirMarkerOrEachOther) {
  const Stored comfy = comfy_marker(R"({"format":"nvfp4"})");
  EXPECT_TRUE(fails(load(fp8_tensors() + comfy), StatusCode::invalid_file, {"do not fit", "nvfp4"}));
  EXPECT_TRUE(fails(load({varied("l.weight", "U8", {16, 8}), varied("l.weight_scale", "F8_E4M3", {16, 1}), comfy}),
                    StatusCode::invalid_file, {"[16, 1]", "[128, 4]", "LayerOptions::swizzle"}));
  EXPECT_TRUE(fails(load({varied("l.weight", "F8_E4M3", {4, 4}), varied("l.weight_scale", "F32", {1, 4})}),
                    StatusCode::unsupported, {"weight_scale f32 [1, 4]"}));
  EXPECT_TRUE(fails(load({varied("l_blocks", "U8", {2, 3, 1, 16}), varied("l_scales", "U8", {2, 3, 2})}),
                    StatusCode::invalid_file, {"\"l\"", "[2, 3, 2]"}));
  EXPECT_TRUE(fails(load({varied("l_blocks", "U8", {2, 3, 2, 8}), varied("l_scales", "U8", {2, 3, 1})}),
                    StatusCode::invalid_file, {"[experts, N, K/32, 16]"}));
  EXPECT_TRUE(
      fails(load(fp8_tensors() + varied("l.input_scale", "F32", {4})), StatusCode::unsupported, {"input_scale"}));
  EXPECT_TRUE(fails(load(fp8_tensors() + varied("l.bias", "I32", {4})), StatusCode::invalid_file, {"bias i32"}));
  EXPECT_TRUE(fails(load({varied("l.weight", "F32", {2, 2, 3})}), StatusCode::unsupported, {"no matrix"}));
  EXPECT_TRUE(fails(load(fp8_tensors() + comfy_marker("{")), StatusCode::invalid_file, {"l.comfy_quant", "JSON"}));
  EXPECT_TRUE(fails(load({varied("l.weight_packed", "U8", {1, 8}), varied("l.weight_scale", "F8_E4M3", {1, 1}),
                          scalar("l.weight_global_scale", 0)}),
                    StatusCode::invalid_file, {"weight_global_scale", "finite"}));
  configure(R"({"quant_method":"fp8","weight_block_size":[128,128]})");
  EXPECT_TRUE(fails(load({varied("l.weight", "F8_E4M3", {256, 4}), varied("l.weight_scale_inv", "F32", {4, 1})}),
                    StatusCode::invalid_file, {"[4, 1]", "[2, 1]"}));
}

TEST_F(LayerRefusal, BadOptions) {
  EXPECT_TRUE(fails(load(fp8_tensors(), {static_cast<Nibbles>(7)}), StatusCode::invalid_argument, {"nibbles"}));
  io::LayerOptions options;
  options.transposed = true;
  EXPECT_TRUE(fails(load(fp8_tensors(), options), StatusCode::invalid_argument, {"transposed"}));
}

}  // namespace
}  // namespace scant::test
