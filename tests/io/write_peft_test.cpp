// Saving a loradict for PEFT. tests/interop has PEFT itself load the result.
#include <gmock/gmock.h>

#include "io/adapters.hpp"

namespace scant::test {
namespace {

using testing::ElementsAre;

class WritePeft : public InScratchFolder {
 protected:
  Status write(const LoraDict& dict, const io::PeftWriteOptions& options = {}) const {
    return io::write_peft_adapter(path("out"), dict, options);
  }

  LoraDict reopened() const {
    const Result<io::Adapter> adapter = io::Adapter::open(path("out"));
    return dict_in(adapter.ok() ? adapter->dict() : adapter.status());
  }
};

TEST_F(WritePeft, EveryModuleKeepsItsRankAndItsValues) {
  Random random(1);
  LoraDict dict;
  for (const auto& [name, rank] : {std::pair{"h.0.q", 2}, std::pair{"h.1.q", 2}, std::pair{"q", 3}}) {
    dict = with_node(
        dict, name,
        {{"A", random_tensor({1, 4, rank}, random, DType::bf16)}, {"B", random_tensor({1, rank, 5}, random)}});
  }
  ASSERT_TRUE(write(dict, {{}, {}, "org/model", "CAUSAL_LM", true}).ok());
  EXPECT_EQ(text_of(reopened()), text_of(dict));
  EXPECT_EQ(detail::Json::parse(contents("out/adapter_config.json")), detail::Json::parse(R"({
      "peft_type":"LORA","r":2,"lora_alpha":2,"rank_pattern":{"^q$":3},"alpha_pattern":{"^q$":3},
      "target_modules":["h.0.q","h.1.q","q"],"fan_in_fan_out":true,"inference_mode":true,
      "base_model_name_or_path":"org/model","task_type":"CAUSAL_LM"})"));
}

TEST_F(WritePeft, AnEmbeddingHasItsOwnNames) {
  ASSERT_TRUE(write({{"table", ones_leaf()}}, {{"table"}}).ok());
  EXPECT_TRUE(io::Adapter::open(path("out"))->entry("table")->parts().embedding);
  ASSERT_TRUE(write({{"wte", ones_leaf(7, 2, 3)}, {"q", ones_leaf()}}).ok());
  ASSERT_VALUE(file, io::Safetensors::open(path("out/adapter_model.safetensors")));
  ASSERT_THAT(file.names(),
              ElementsAre("base_model.model.q.lora_A.weight", "base_model.model.q.lora_B.weight",
                          "base_model.model.wte.lora_embedding_A", "base_model.model.wte.lora_embedding_B"));
  EXPECT_EQ(file.tensor(file.names()[2])->shape(), (Dims{2, 7}));
}

TEST_F(WritePeft, ZerosStandInForARankOfZeroAndAnAbsentC) {
  const LoraDict dict{{"k", ones_leaf(2, 0)}, {"q", with_node(ones_leaf(), "C", tensor_of({1, 3}, {1, 2, 3}))}};
  ASSERT_TRUE(write(dict).ok());
  const LoraDict zeros{
      {"A", tensor_of({1, 2, 1}, {0})}, {"B", tensor_of({1, 1, 3}, {0})}, {"C", tensor_of({1, 3}, {0})}};
  EXPECT_EQ(text_of(reopened()), text_of(with_node(dict, "k", zeros)));
  EXPECT_THAT(contents("out/adapter_config.json"), testing::HasSubstr(R"("lora_bias": true)"));
}

TEST_F(WritePeft, AnIndexPicksOneOfABatch) {
  const LoraDict leaf{
      {"A", tensor_of({2, 1, 1}, {1, 2})}, {"B", tensor_of({2, 1, 1}, {3, 4})}, {"C", tensor_of({2, 1}, {5, 6})}};
  ASSERT_TRUE(write({{"q", leaf}}, {{}, 1}).ok());
  const LoraDict want{
      {"A", tensor_of({1, 1, 1}, {2})}, {"B", tensor_of({1, 1, 1}, {4})}, {"C", tensor_of({1, 1}, {6})}};
  EXPECT_EQ(text_of(reopened()["q"]), text_of(want));
}

TEST_F(WritePeft, AnAttentionsOutputIsNotDoubled) {
  const LoraDict dict = with_node({}, "attn.base_layer.out_proj", ones_leaf());
  ASSERT_TRUE(write(dict).ok());
  EXPECT_EQ(text_of(reopened()), text_of(dict));
  // The first release wrote no version.
  detail::Json config = detail::Json::parse(contents("out/adapter_config.json"));
  EXPECT_EQ(config.erase("peft_version"), 1U);
  put("out/adapter_config.json", config.dump());
  EXPECT_EQ(text_of(reopened()), text_of(dict));
}

TEST_F(WritePeft, AConvolutionKeepsItsKernelThroughAMergeAndALoradictFile) {
  const Tensors file{varied("m.lora_down.weight", "BF16", {2, 2, 2, 3}),
                     stored_as("m.lora_up.weight", {3, 2, 1, 1}, {1, 2, 3})};
  ASSERT_VALUE(kohya, io::Adapter::open(put("kohya.safetensors", file_of(file))));
  const LoraDict own = dict_in(kohya.dict());
  for (const LoraDict& dict : {own, dict_in(merge({{"m", ones_leaf(12)}}, own))}) {
    ASSERT_TRUE(io::write_loradict(path("dict"), dict).ok());
    ASSERT_TRUE(write(dict_in(io::read_loradict(path("dict")))).ok());
    ASSERT_VALUE(written, io::Safetensors::open(path("out/adapter_model.safetensors")));
    const int64_t rank = dict["m.A"].view().shape()[2];
    EXPECT_EQ(written.tensor(peft_stem + ".lora_A.weight")->shape(), (Dims{rank, 2, 2, 3}));
    EXPECT_EQ(written.tensor(peft_stem + ".lora_B.weight")->shape(), (Dims{3, rank, 1, 1}));
    EXPECT_EQ(text_of(reopened()), text_of(dict));
  }
  const LoraDict other{{"m", ones_leaf(12)}};
  other["m.A"].tensor().set_kernel({3, 2});
  EXPECT_TRUE(fails(merge(own, other), StatusCode::invalid_argument, {"m.A", "kernel is [2, 3] and [3, 2]"}));
}

TEST_F(WritePeft, ALeafThatMayBeAConvolutionsNeedsAKernelThatFits) {
  const LoraDict dict{{"conv1", ones_leaf(6)}};
  io::PeftWriteOptions options;
  EXPECT_TRUE(fails(write(dict), StatusCode::invalid_argument, {"conv1", "options.kernels"}));
  for (const Dims& kernel : {Dims{2, 2}, Dims{0}, Dims{-2, -3}, Dims{1, 1, 1, 1}}) {
    options.kernels["conv1"] = kernel;
    EXPECT_TRUE(fails(write(dict, options), StatusCode::invalid_argument, {"conv1 has the kernel"}));
  }
  EXPECT_FALSE(fs::exists(path("out")));
  for (const Dims& kernel : {Dims{3}, Dims{}}) {
    options.kernels["conv1"] = kernel;
    ASSERT_TRUE(write(dict, options).ok());
    EXPECT_EQ(reopened()["conv1.A"].tensor().kernel(), kernel);
  }
  options.kernels["conv2"] = {};
  EXPECT_TRUE(fails(write(dict, options), StatusCode::invalid_argument, {"conv2", "no leaf"}));
}

TEST_F(WritePeft, LeavesARenamedAdapterItsConfig) {
  put("out/mine.safetensors", file_of(pair_at(peft_stem)));
  put("out/adapter_config.json", R"({"r":2})");
  EXPECT_TRUE(fails(write({{"q", ones_leaf()}}), StatusCode::invalid_argument, {"mine.safetensors", "another folder"}));
  EXPECT_EQ(contents("out/adapter_config.json"), R"({"r":2})");
}

TEST_F(WritePeft, ARefusalNamesThePathAndLeavesTheFolder) {
  const LoraDict good{{"q", ones_leaf()}};
  const LoraDict with_c = with_node(good, "q.C", tensor_of({1, 3}));
  const auto expect_refusals = [&] {
    const std::pair<LoraDict, const char*> faults[] = {
        {{}, "no leaves"},
        {ones_leaf(), "the root"},
        {with_node(good, "h.extra", tensor_of({1})), "h.extra is a tensor"},
        {with_node(good, "h", LoraDict::list({ones_leaf()})), "h is a list"},
        {with_node(good, "q.note", tensor_of({1})), "q.note"},
        {with_node(good, "v.A", tensor_of({1, 2, 1})), "v: B is missing"},
        {with_node(good, "v", ones_leaf(2, 1, 3, 2)), "v holds a batch of 2"}};
    for (const auto& [dict, words] : faults) EXPECT_TRUE(fails(write(dict), StatusCode::invalid_argument, {words}));
    EXPECT_TRUE(fails(write(good, {{}, 1}), StatusCode::invalid_argument, {"options.index"}));
    EXPECT_TRUE(fails(write(good, {{"wte"}}), StatusCode::invalid_argument, {"wte"}));
    EXPECT_TRUE(fails(write(with_c, {{"q"}}), StatusCode::unsupported, {"q is an embedding"}));
  };
  expect_refusals();
  EXPECT_FALSE(fs::exists(path("out")));
  ASSERT_TRUE(write(good).ok());
  expect_refusals();
  EXPECT_EQ(text_of(reopened()), text_of(good));
}

}  // namespace
}  // namespace scant::test
