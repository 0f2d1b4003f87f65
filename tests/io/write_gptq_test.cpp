#include "scant/io/checkpoint/write_gptq.hpp"
#include "io/gptq_layers.hpp"

namespace scant::test {
namespace {

class WriteGptq : public WithGptqLayer {
 protected:
  void expect_round_trip(const std::vector<io::NamedLayer>& layers, GptqFormat format) const {
    const Status written = io::write_gptq_checkpoint(path("out"), layers);
    ASSERT_TRUE(written.ok()) << written.message();
    expect_saved(layers);
    EXPECT_EQ(detail::json_text(setting("format")), name(format));
  }

  void expect_saved(const std::vector<io::NamedLayer>& layers) const {
    ASSERT_VALUE(model, io::Checkpoint::open<detail::NoPatterns>(path("out")));
    for (const io::NamedLayer& given : layers) {
      ASSERT_VALUE(layer, model.layer(given.prefix));
      EXPECT_EQ(layer.weight().rows(), given.weight.rows());
      EXPECT_EQ(values_of(layer.weight()), values_of(given.weight)) << given.prefix;
      EXPECT_EQ(layer.bias().shape(), given.bias.shape());
    }
  }

  detail::Json setting(const char* key) const {
    return detail::json_at(detail::Json::parse(contents("out/quantize_config.json")), key);
  }

  size_t files_in(const std::string& name) const {
    return static_cast<size_t>(std::distance(fs::directory_iterator(path(name)), {}));
  }

  const Tensors three_ = gptq_parts(3);
  const Tensors four_ = gptq_parts();
  const Tensors five_ = gptq_parts(5, 32);
  const Operand v2_ = operand_of({GptqFormat::gptq_v2}, four_);
  const Operand planar_ = operand_of({GptqFormat::gptq_p, 5, 32}, five_);
};

TEST_F(WriteGptq, SymmetricV1KeepsItsBytes) {
  Tensors parts = four_;
  parts[1].bytes.assign(parts[1].bytes.size(), '\x77');
  expect_round_trip({{"l", operand_of({}, parts)}}, GptqFormat::gptq);
  ASSERT_VALUE(model, io::Checkpoint::open(path("out")));
  for (const Stored& part : parts) EXPECT_EQ(bytes_in(*model.tensor(part.name)), part.bytes);
  EXPECT_EQ(model.tensor("l.g_idx")->shape(), Dims{256});
  EXPECT_TRUE(setting("sym") == true && setting("desc_act") == false && setting("dynamic").is_null());
}

TEST_F(WriteGptq, AsymmetricV1BecomesV2) {
  Tensors borrowing = four_;
  borrowing[1].bytes.replace(0, 4, bytes_of<uint32_t>({0x7777776F}));
  expect_round_trip({{"a", operand_of({}, borrowing)}, {"b", operand_of({GptqFormat::gptq, 3}, three_)}},
                    GptqFormat::gptq_v2);
  EXPECT_TRUE(setting("sym") == false);
}

TEST_F(WriteGptq, MixedWidthsAndDenseLayersGoThroughDynamic) {
  const auto groups = alternating_groups<int32_t>();
  const View dense = view_of(four_[2], DType::f16);
  expect_round_trip({{"m.0.a", operand_of({}, four_, view(groups, {256})), dense.at(0)},
                     {"m.0.a+", planar_},
                     {"m.0.ab", v2_},
                     {"m.1.a", dense.transposed()},
                     {"embed", dense}},
                    GptqFormat::gptq_p);
  EXPECT_EQ(setting("dynamic").dump(), R"({"+:^m\\.0\\.a\\+$":{"bits":5,"group_size":32},"-:^m\\.1\\.a$":{}})");
  EXPECT_TRUE(setting("desc_act") == true);
}

TEST_F(WriteGptq, PaddedLayersAreStoredInTheSizesThatGptqModelExpects) {
  struct Case {
    GptqLayout given;
    int64_t n;
    int64_t k;
    GptqLayout written;
  };
  constexpr GptqFormat classic = GptqFormat::gptq_v2;
  constexpr GptqFormat planes = GptqFormat::gptq_p;
  for (const Case& c :
       {Case{{classic, 4, 32}, 13, 45, {classic, 4, 32}}, Case{{GptqFormat::gptq, 2, -1}, 63, 250, {classic, 2, -1}},
        Case{{planes, 5, 32}, 32, 96, {planes, 5, 32}}, Case{{planes, 5, 32}, 40, 250, {classic, 8, 32}},
        Case{{GptqFormat::gptq, 3, 64}, 64, 100, {classic, 4, 64}}, Case{{classic, 8, 96}, 64, 256, {classic, 8, 32}},
        Case{{planes, 3, 48}, 33, 200, {classic, 4, 16}}, Case{{classic, 4, 300}, 64, 256, {classic, 4, -1}}}) {
    SCOPED_TRACE(detail::Text().add(c.given).c_str());
    const Tensors parts = gptq_parts(c.given.bits, c.given.group_size);
    ASSERT_VALUE(padded, operand_of(c.given, parts).cropped(c.n, c.k));
    expect_round_trip({{"l", padded}}, c.written.format);
    EXPECT_TRUE(setting("bits") == c.written.bits && setting("group_size") == c.written.group_size);
    ASSERT_VALUE(file, io::Safetensors::open(path("out/model.safetensors")));
    const int64_t groups = detail::group_count(c.written, c.k);
    EXPECT_EQ(file.tensor("l.qweight")->shape(), (Dims{(c.k * c.written.bits + 31) / 32, c.n}));
    EXPECT_EQ(file.tensor("l.qzeros")->shape(), (Dims{groups, (c.n * c.written.bits + 31) / 32}));
    EXPECT_EQ(file.tensor("l.scales")->shape(), (Dims{groups, c.n}));
    EXPECT_EQ(file.tensor("l.g_idx")->shape(), Dims{c.k});
  }
}

TEST_F(WriteGptq, ScatteredGroupsAreSplitOrRefused) {
  std::vector<int32_t> groups(256);
  for (size_t k = 0; k < groups.size(); ++k) groups[k] = static_cast<int32_t>(k * 77 % 256 / 96);
  const Tensors parts = gptq_parts(4, 96);
  const Operand scattered = operand_of({GptqFormat::gptq_v2, 4, 96}, parts, view(groups, {256}));
  expect_round_trip({{"l", scattered}}, GptqFormat::gptq_v2);
  EXPECT_TRUE(setting("group_size") == 32 && setting("desc_act") == true);
  EXPECT_TRUE(fails(io::write_gptq_checkpoint(path("out"), {{"l", *scattered.cropped(64, 100)}}),
                    StatusCode::invalid_argument, {"\"l\"", "g_idx", "padding"}));
  EXPECT_TRUE(
      fails(io::write_gptq_checkpoint(path("out"), {{"l", operand_of({GptqFormat::gptq, 4, 24}, gptq_parts(4, 24))}}),
            StatusCode::invalid_argument, {"\"l\"", "group_size 24", "multiple of 16"}));
}

TEST_F(WriteGptq, PaddedLayersOfTheFirstReleaseStillOpen) {
  put("quantize_config.json", R"({"format":"gptq_p","bits":5,"group_size":32})");
  ASSERT_VALUE(layer, load(five_, {}, R"({"scant.logical_shapes":"{\"l\":[40,250]}"})"));
  EXPECT_EQ(values_of(layer.weight()), values_of(*planar_.cropped(40, 250)));
}

TEST_F(WriteGptq, KeepsTheRestOfTheModelsConfigAsItIs) {
  const std::string kept = R"({"z": [0.0, Infinity], "a": {"quantization_config": "},\""},)";
  const std::string given = put("in.json", "\xEF\xBB\xBF" + kept + R"( "quantization_config": {"bits": [2, 3]} })");
  const View norm = view_of(four_[2], DType::f16).at(0);
  ASSERT_TRUE(io::write_gptq_checkpoint(path("out"), {{"l", v2_}}, {{"norm.weight", norm}}, {given}).ok());
  const std::string first = contents("out/config.json");
  EXPECT_EQ(first.substr(0, kept.size()), kept);
  EXPECT_EQ(first.find("[2, 3]"), std::string::npos);

  // Over the files that it reads from, and from config.json alone.
  fs::remove(path("out/quantize_config.json"));
  ASSERT_VALUE(model, io::Checkpoint::open(path("out")));
  EXPECT_EQ(bytes_in(*model.tensor("norm.weight")), bytes_in(norm));
  ASSERT_VALUE(layer, model.layer("l"));
  expect_round_trip({{"l", layer.weight()}}, GptqFormat::gptq_v2);
  EXPECT_EQ(contents("out/config.json"), first);
}

TEST_F(WriteGptq, DropsWhatTheModelsConfigSaysOfItsOldWeights) {
  put("out/config.json",
      R"({"transformers_weights": "a.safetensors", "text_config": {"n": 1, "quantization_config": {"bits": 8}, "z": {} }})");
  expect_round_trip({{"l", v2_}}, GptqFormat::gptq_v2);
  detail::Json written = detail::Json::parse(contents("out/config.json"));
  written.erase("quantization_config");
  EXPECT_EQ(written.dump(), R"({"text_config":{"n":1,"z":{}}})");
}

TEST_F(WriteGptq, ADenseLayerOfGpt2IsStoredAsItsConv1DLies) {
  put("out/config.json", R"({"model_type":"gpt2"})");
  const std::vector<float> w{1, 2, 3, 4};
  expect_round_trip({{"l", v2_}, {"h.0.attn.c_proj", view(w, {2, 2})}}, GptqFormat::gptq_v2);
  ASSERT_VALUE(model, io::Checkpoint::open(path("out")));
  EXPECT_EQ(bytes_in(*model.tensor("h.0.attn.c_proj.weight")), f32_bytes({1, 3, 2, 4}));
}

// The first release wrote every GPT-2 folder so.
TEST_F(WriteGptq, DenseLayersStoredAsGivenStaySoUnderGpt2sConfig) {
  const std::vector<float> w{1, 2, 3, 4, 5, 6};
  const std::vector<io::NamedLayer> layers{{"l", v2_},
                                           {"h.0.attn.c_proj", view(w.data(), {2, 2}), view(w.data(), {2})},
                                           {"h.0.mlp.c_fc", view(w, {3, 2}), view(w.data(), {3})},
                                           {"h.1.mlp.c_proj", view(w, {2, 3})}};
  expect_round_trip(layers, GptqFormat::gptq_v2);
  put("out/config.json", R"({"model_type":"gpt2",)" + contents("out/config.json").substr(1));
  expect_saved(layers);
}

TEST_F(WriteGptq, RefusesAFolderWithFilesThatLoadersWouldMixIn) {
  for (const std::string name : {"model-00001-of-00002.safetensors", "gptq_model-4bit.safetensors", "8bit.safetensors",
                                 "hf_quant_config.json"}) {
    put("out/" + name, name == "8bit.safetensors" ? file_of(gptq_parts(8)) : "{}");
    EXPECT_TRUE(
        fails(io::write_gptq_checkpoint(path("out"), {{"l", v2_}}), StatusCode::invalid_argument, {name, "remove it"}));
    EXPECT_EQ(files_in("out"), 1U);
    fs::remove(path("out/" + name));
  }
  put("out/quant_config.json", R"({"w_bit":4,"version":"gemm"})");
  put("out/vae.safetensors", file_of({scalar("a", 1)}));
  expect_round_trip({{"l", v2_}}, GptqFormat::gptq_v2);
  EXPECT_EQ(files_in("out"), 5U);
}

TEST_F(WriteGptq, ARefusalLeavesNothing) {
  const View matrix = view_of(four_[2], DType::f16);
  const auto refuses = [&](const std::vector<io::NamedLayer>& layers, const std::vector<io::NamedView>& tensors,
                           const char* word) {
    EXPECT_TRUE(fails(io::write_gptq_checkpoint(path("out"), layers, tensors), StatusCode::invalid_argument, {word}));
    EXPECT_EQ(files_in(""), 0U) << word;
  };
  refuses({{"l", detail::as_repacked(v2_)}}, {}, "repack()");
  refuses({{"l", matrix}}, {}, "no GPTQ layer");
  const Tensors int8{varied("codes", "I8", {4, 4}), varied("scales", "F32", {4, 1})};
  ASSERT_VALUE(per_row, scaled(int8_per_row, view_of(int8[0], DType::i8), view_of(int8[1], DType::f32)));
  refuses({{"l", v2_}, {"m", per_row}}, {}, "i8 with row scaling, but must be GPTQ or dense");
  refuses({{"l"}}, {}, "layer \"l\"");
  refuses({{"", v2_}}, {}, "empty prefix");
  refuses({{"\xFF", v2_}}, {}, "UTF-8");
  refuses({{"l", v2_}, {"l", v2_}}, {}, "twice");
  refuses({{"l", v2_}}, {{"l.weight", matrix}}, "twice");
  refuses({{"l", v2_}}, {{"l.scales", matrix}}, "twice");
  refuses({{"l", v2_, matrix}}, {}, "bias");
  refuses({{"a", planar_}, {"b", operand_of({GptqFormat::gptq_v2, 3}, three_)}}, {}, "convert_gptq()");
  EXPECT_TRUE(fails(io::write_gptq_checkpoint(path("out"), {{"l", v2_}}, {}, {path("none.json")}),
                    StatusCode::not_found, {"none.json"}));
  EXPECT_EQ(files_in(""), 0U);
}

TEST_F(WriteGptq, AFailureLeavesTheOldModelWhole) {
  put("out/model.safetensors", "old");
  fs::create_directory(path("out/quantize_config.json"));
  EXPECT_TRUE(fails(io::write_gptq_checkpoint(path("out"), {{"l", v2_}}), StatusCode::io_error, {"directory"}));
  fs::remove(path("out/quantize_config.json"));
  put("out/config.json", "{");
  EXPECT_TRUE(fails(io::write_gptq_checkpoint(path("out"), {{"l", v2_}}), StatusCode::invalid_file, {"config.json"}));
  put("out/model.safetensors.index.json", "{}");
  EXPECT_TRUE(fails(io::write_gptq_checkpoint(path("out"), {{"l", v2_}}), StatusCode::invalid_argument, {"index"}));
  EXPECT_EQ(contents("out/model.safetensors"), "old");
  EXPECT_EQ(files_in("out"), 3U);
}

}  // namespace
}  // namespace scant::test
