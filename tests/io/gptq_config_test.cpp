#include <utility>

#include "io/gptq_layers.hpp"

namespace scant::test {
namespace {

using GptqConfig = WithGptqLayer;
constexpr GptqFormat v1 = GptqFormat::gptq;
constexpr GptqFormat v2 = GptqFormat::gptq_v2;
constexpr GptqFormat planar = GptqFormat::gptq_p;

TEST_F(GptqConfig, EachOfTheThreeFilesServes) {
  EXPECT_TRUE(fails(load(gptq_parts()), StatusCode::unsupported, {"\"l\"", "no config", "quantize_config.json"}));
  put("config.json", R"({"text_config":{"quantization_config":{"quant_method":"gptq","group_size":16}}})");
  EXPECT_TRUE(gives("", {v1, 4, 16}));
  configure(R"({"quant_method":"gptq","bits":8,"checkpoint_format":"gptq_v2"})");
  EXPECT_TRUE(gives("", {v2, 8, 128}));
  put("config.json", "{}");
  put("quant_config.json", R"({"bits":2})");
  EXPECT_TRUE(gives("", {v1, 2, 128}));
  fs::remove(path("quant_config.json"));
  EXPECT_TRUE(gives("{}", {v1, 4, 128}));
}

TEST_F(GptqConfig, AsToolsAndEditorsSaveIt) {
  const std::pair<const char*, GptqLayout> configs[] = {
      {R"({"wbits":3,"q_group_size":64})", {v1, 3, 64}},
      {R"({"w_bit":2,"bits":8})", {v1, 8, 128}},
      {R"({"checkpoint_format":"marlin","format":"gptq_v2"})", {v2, 4, 128}},
      {R"({"format":null,"checkpoint_format":"gptq_p","bits":3,"dynamic":null,"rotation":null})", {planar, 3, 128}},
      {R"({"Quant_Method":"GPTQ","FORMAT":"GPTQ_V2","pack_dtype":"torch.int32"})", {v2, 4, 128}},
      {"\xEF\xBB\xBF{\r\n\"bits\":\"8\",\"group_size\":-1.0,\"damp_percent\":NaN}\r\n", {v1, 8, -1}},
      {R"({"group_size":96,"desc_act":true,"sym":false,"is_marlin_format":false,"dynamic":{}})", {v1, 4, 96}},
      {R"({"quant_method":"gptq","backend":"marlin","exllama_config":{"version":2},"version":"1"})", {v1, 4, 128}},
      {R"({"quant_method":"gptq_marlin","bits":8})", {v1, 8, 128}},
      {R"({"bits":5})", {planar, 5, 128}},
      {R"({"bits":7,"format":"gptq_v2"})", {planar, 7, 128}},
      {R"({"quant_method":"auto-round","packing_format":"auto_round:auto_gptq"})", {v1, 4, 128}},
      {R"({"quant_method":"auto-round","packing_format":"auto_round","bits":2})", {v2, 2, 128}},
      {R"({"quant_method":"auto-round","extra_config":{"l":{"bits":8},".*gate":{"bits":16}}})", {v1, 8, 128}}};
  for (const auto& [config, layout] : configs) EXPECT_TRUE(gives(config, layout)) << config;
}

TEST_F(GptqConfig, WhatScantLacksIsNamed) {
  const std::pair<const char*, const char*> configs[] = {
      {R"({"checkpoint_format":"marlin"})", "checkpoint_format is \"marlin\""},
      {R"({"format":"bitblas"})", "format is \"bitblas\""},
      {R"({"format":2})", "format is 2"},
      {R"({"quant_method":"marlin"})", "marlin"},
      {R"({"is_marlin_format":true})", "is_marlin_format"},
      {R"({"pack_dtype":"int16"})", "pack_dtype"},
      {R"({"dynamic":{"^l$":{"pack_dtype":"int8"}}})", "pack_dtype"},
      {R"({"rotation":"hadamard"})", "rotation"},
      {R"({"method":"qqq"})", "qqq"},
      {R"({"version":"GEMV"})", "GEMV"},
      {R"({"quant_method":"awq","bits":8})", "bits is 8"},
      {R"({"quant_method":"awq","backend":"llm-awq"})", "llm-awq"},
      {R"({"quant_method":"auto-round","packing_format":"auto_round:mlx"})", "mlx"}};
  for (const auto& [config, word] : configs) {
    EXPECT_TRUE(fails(load_under(config), StatusCode::unsupported, {word})) << config;
  }
  EXPECT_TRUE(fails(load_under(R"({"format":"marlin"})", {varied("l.B", "I32", {4, 4})}), StatusCode::unsupported,
                    {"quantize_config.json", "marlin"}));
}

TEST_F(GptqConfig, BrokenValuesAreNamed) {
  const std::pair<const char*, const char*> configs[] = {{R"({"bits":9})", "bits is 9"},
                                                         {R"({"bits":4294967300})", "bits"},
                                                         {R"({"bits":2.5})", "bits"},
                                                         {R"({"group_size":0})", "group_size"},
                                                         {R"({"group_size":-2})", "group_size"},
                                                         {R"({"dynamic":[]})", "dynamic"},
                                                         {R"({"dynamic":{"^l$":8}})", "^l$"},
                                                         {R"({"dynamic":{"^l$":{"bits":1}}})", "bits is 1"},
                                                         {"{", "JSON"}};
  for (const auto& [config, word] : configs) {
    EXPECT_TRUE(fails(load_under(config), StatusCode::invalid_file, {"quantize_config.json", word})) << config;
  }
}

TEST_F(GptqConfig, TheFirstMatchInTheFilesOrderWins) {
  SKIP_WITHOUT_PCRE2();
  const std::string config = R"json({"quant_method":"gptq","dynamic":{
      "^m\\.0\\.up$": {"group_size": -1}, "m\\.\\d\\.(up|gate)": {"bits": 8}, "+:.*\\.1\\.": {"bits": 2, "group_size": 32},
      "^m\\.1\\.down$": {"bits": 3}, "down": {"bits": 3}, "-:.*\\.9\\.": {}}})json";
  configure(config);
  for (const std::string& own_file : {std::string(), config}) {
    EXPECT_TRUE(gives(own_file, {v1, 4, -1}, "m.0.up"));
    EXPECT_TRUE(gives(own_file, {v1, 8, 128}, "m.1.up_proj"));
    EXPECT_TRUE(gives(own_file, {v1, 2, 32}, "m.1.down"));
    EXPECT_TRUE(gives(own_file, {v1, 4, 128}, "m.2.down"));
    EXPECT_TRUE(fails(load(gptq_parts(8, 128, "m.9.up"), {}, "", "m.9.up"), StatusCode::invalid_file,
                      {"-:.*\\.9\\.", "unquantized", "qweight"}));
  }
  put("config.json", "{}");
  EXPECT_TRUE(gives(R"({"quant_method":"auto-round","extra_config":{"up|gate":{"bits":8}}})", {v1, 8, 128}, "m.up"));
}

TEST_F(GptqConfig, OnePlanarWidthMakesEveryLayerPlanar) {
  const std::string config = R"({"format":"gptq","dynamic":{"^a$":{"bits":3},"^b$":{"bits":6}}})";
  EXPECT_TRUE(gives(config, {planar, 3, 128}, "a"));
  EXPECT_TRUE(gives(config, {planar, 6, 128}, "b"));
  EXPECT_TRUE(gives(config, {planar, 4, 128}, "c"));
  EXPECT_TRUE(gives(R"({"dynamic":{"-:^b$":{"bits":6}}})", {v1, 4, 128}));
}

TEST_F(GptqConfig, BadPatternsAreRefusedWithTheirFile) {
  SKIP_WITHOUT_PCRE2();
  EXPECT_TRUE(fails(load_under(R"({"dynamic":{"+:(l":{}}})"), StatusCode::invalid_file,
                    {"quantize_config.json", "dynamic", "pattern \"(l\""}));
  const std::string prefix = std::string(60, 'a') + ".";
  put("quantize_config.json", R"({"dynamic":{"(a+)+$":{}}})");
  EXPECT_TRUE(fails(load(gptq_parts(4, 128, prefix), {}, "", prefix), StatusCode::invalid_file,
                    {"quantize_config.json", "(a+)+$", "limit"}));
}

TEST_F(GptqConfig, WithoutPcre2OnlyExactNamesAreRead) {
  ASSERT_TRUE(gives(R"({"dynamic":{"+:^l$":{"bits":8}}})", {v1, 8, 128}));
  ASSERT_VALUE(model, io::Checkpoint::open<detail::NoPatterns>(folder()));
  EXPECT_TRUE(model.layer("l").ok());
  put("quantize_config.json", R"({"dynamic":{"+:l.*":{"bits":8}}})");
  EXPECT_TRUE(fails(io::Checkpoint::open<detail::NoPatterns>(folder()), StatusCode::unsupported,
                    {"quantize_config.json", "dynamic", "PCRE2"}));
}

}  // namespace
}  // namespace scant::test
