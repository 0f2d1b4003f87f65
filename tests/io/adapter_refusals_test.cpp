// No key or setting of an adapter is passed over in silence.
#include <gmock/gmock.h>

#include <limits>
#include <tuple>

#include "io/adapters.hpp"

namespace scant::test {
namespace {

using AdapterRefusal = WithAdapter;
using testing::ElementsAre;

TEST_F(AdapterRefusal, AnUnknownKeyIsNamedUnlessTheCallerSkipsIt) {
  for (const char* key :
       {"m.lora_mid.weight", "z.oft_blocks", "z.lokr_t1", "m.lora_A.weight_scale", "z.weight", "z.bias",
        "m.lora_up.bias", "step", "m.lora_A.a.b.weight", "z.to_q_lora.down.weight", "base_model.model.m.lora_A.bias",
        "base_model.model.m.lora_E", "base_model.model.m.lora_mid.weight", "base_model.model.z.running_mean",
        "base_model.model.z.oft_R.weight", "base_model.model.z.ln_tuning_layers.weight", "z.w_norm", "z.set_weight",
        "m.reshape_weight"}) {
    const Tensors file = pair_at("m") + stored_as(key, {3});
    EXPECT_TRUE(fails(open(file), StatusCode::unsupported, {"adapter_model.safetensors", "unsupported", key}));
    ASSERT_VALUE(rest, open(file, "", "", {{}, true}));
    EXPECT_THAT(rest.skipped(), ElementsAre(key));
    EXPECT_THAT(rest.stems(), ElementsAre("m"));
  }
  EXPECT_TRUE(fails(open({stored_as("z.oft_blocks", {3})}), StatusCode::unsupported, {"OFT", "Merge"}));
  ASSERT_VALUE(oft, open({stored_as("z.oft_blocks", {3}), scalar("z.alpha", 1)}, "", "", {{}, true}));
  EXPECT_THAT(oft.skipped(), ElementsAre("z.alpha", "z.oft_blocks"));
}

TEST_F(AdapterRefusal, AFaultyEntryFailsTheWholeFile) {
  const Stored down = stored_as("z.lora_A.weight", {2, 2});
  const Stored up = stored_as("z.lora_B.weight", {3, 2});
  const Stored magnitude = stored_as("z.lora_magnitude_vector", {3});
  const Stored table_up = stored_as("z.lora_embedding_B", {3, 2});
  constexpr StatusCode invalid = StatusCode::invalid_file;
  constexpr StatusCode unsupported = StatusCode::unsupported;
  // The last tensor is the one that the message must name.
  const std::tuple<Tensors, StatusCode, const char*> faults[] = {
      {{down}, invalid, "missing"},
      {{up}, invalid, "missing"},
      {{table_up, down}, invalid, "missing"},
      {{magnitude}, invalid, "missing"},
      {{scalar("z.alpha", 1)}, invalid, "missing"},
      {{stored_as("z.lora_B.bias", {3})}, invalid, "missing"},
      {{down, stored_as(up.name, {3, 4})}, invalid, "rank"},
      {{up, stored_as(down.name, {2})}, invalid, "shape"},
      {{down, stored_as(up.name, {3, 2, 3, 3})}, invalid, "shape"},
      {{down, up, stored_as(magnitude.name, {2})}, invalid, "shape"},
      {{down, up, stored_as("z.lora_B.bias", {1, 3})}, invalid, "shape"},
      {{down, up, stored_as("z.alpha", {2})}, invalid, "shape"},
      {{down, up, scalar("z.alpha", std::numeric_limits<float>::quiet_NaN())}, invalid, "finite"},
      {{down, up, varied("z.alpha", "U8", {})}, unsupported, "dtype"},
      {{down, varied(up.name, "I8", {3, 2})}, unsupported, "dtype"},
      {{down, {up.name, "F4", {3, 2}, "abc"}}, unsupported, "FP4"},
      {{down, up, stored_as("z.lora_down.weight", {2, 2})}, unsupported, "unsupported"},
      {{down, up, stored_as("z.lora_A.other.weight", {2, 2})}, unsupported, "unsupported"},
      {{stored_as("z.lora_embedding_A", {2, 2}), table_up, magnitude}, unsupported, "unsupported"},
      {{down, up, magnitude, stored_as("z.lora_B.bias", {3})}, unsupported, "unsupported"},
      {{down, up, magnitude, stored_as("z.diff", {3, 2})}, unsupported, "unsupported"}};
  for (const auto& [entry, code, word] : faults) {
    EXPECT_TRUE(fails(open(pair_at("m") + entry), code, {word, entry.back().name}));
  }
}

TEST_F(AdapterRefusal, ASettingThatScantCannotHonourIsNamed) {
  const std::pair<std::string, const char*> settings[] = {
      {"peft_type", R"("ADALORA")"},       {"init_lora_weights", R"("pissa_niter_4")"},
      {"init_lora_weights", R"("OLoRA")"}, {"init_lora_weights", R"("corda")"},
      {"init_lora_weights", R"("loftq")"}, {"init_lora_weights", R"("lora_ga")"},
      {"init_lora_weights", R"("astra")"}, {"init_lora_weights", R"("not_yet_invented")"},
      {"alora_invocation_tokens", "[0]"},  {"layer_replication", "[[0,4]]"},
      {"arrow_config", R"({"top_k":3})"},  {"use_qalora", "true"},
      {"use_bdlora", R"({"nblocks":2})"},  {"kasa_config", R"({"beta":1})"}};
  for (const auto& [key, value] : settings) {
    const std::string config = R"({"r":2,")" + key + "\":" + value + "}";
    EXPECT_TRUE(
        fails(open(pair_at("m"), config), StatusCode::unsupported, {"adapter_config.json", "unsupported", key}));
  }
}

TEST_F(AdapterRefusal, ABrokenOrContradictedConfigIsNamed) {
  const std::pair<const char*, const char*> configs[] = {
      {"{", "json"},
      {"[]", "json"},
      {"{}", "its rank is 2, but the config gives it r 8"},
      {R"({"r":2,"rank_pattern":{"m":4}})", "its rank is 2, but the config gives it r 4"},
      {R"({"r":2.5})", "r is 2.5"},
      {R"({"r":2,"lora_alpha":NaN})", "lora_alpha"},
      {R"({"r":2,"lora_alpha":1e300})", "lora_alpha"},
      {R"({"r":2,"use_rslora":"yes"})", "use_rslora"},
      {R"({"r":2,"alpha_pattern":["m"]})", "alpha_pattern"},
      {R"({"r":2,"rank_pattern":{"m":-1}})", "rank_pattern"},
      {R"({"r":2,"use_dora":true})", "lora_magnitude_vector is missing"},
      {R"({"r":2,"lora_bias":true})", "lora_B.bias is missing"}};
  for (const auto& [config, words] : configs) {
    EXPECT_TRUE(fails(open(pair_at("m"), config), StatusCode::invalid_file, {folder(), words})) << config;
  }
  for (const auto& [flag, key] : {std::pair{"use_dora", "m.lora_magnitude_vector"}, {"lora_bias", "m.lora_B.bias"}}) {
    EXPECT_TRUE(fails(open(pair_at("m") + stored_as(key, {3}), R"({"r":2,")" + std::string(flag) + "\":false}"),
                      StatusCode::invalid_file, {flag, "is there"}));
  }
  const char* const many = R"({"a.r":1,"b.r":1,"c.r":1,"d.r":1,"e.r":1,"f.r":1,"g.r":1,"h.r":1,"i.r":1})";
  for (const auto& [text, word] : {std::pair{"{", "json"}, std::pair{many, "limit"}}) {
    EXPECT_TRUE(fails(open(pair_at("m"), "", diffusers_metadata(text)), StatusCode::invalid_file,
                      {"lora_adapter_metadata", word}));
  }
}

TEST_F(AdapterRefusal, ADictLosesNoEntry) {
  ASSERT_VALUE(adapter, open(pair_at("q") + pair_at("k")));
  EXPECT_TRUE(fails(adapter.dict({"q", "kk"}), StatusCode::invalid_argument, {"\"k\"", "Unreached::skip"}));
  EXPECT_THAT(keys_of(dict_in(adapter.dict({"q", "kk"}, io::Adapter::Unreached::skip)).leaves()), ElementsAre("q"));
  for (const char* stem : {"q.inner", "x.A", "B.x", "base_model.model.q"}) {
    ASSERT_VALUE(odd, open(pair_at("q") + pair_at(stem), R"({"r":2})"));
    EXPECT_TRUE(fails(odd.dict(), StatusCode::unsupported, {"its path"})) << stem;
  }
}

TEST_F(AdapterRefusal, OtherFilesGetTheWayOut) {
  EXPECT_TRUE(fails(io::Adapter::open(path("absent")), StatusCode::not_found, {"absent"}));
  put("old/adapter_model.bin", "PK\x03\x04 and the rest of an archive");
  EXPECT_TRUE(fails(io::Adapter::open(path("old")), StatusCode::invalid_file, {"adapter_model.bin", "convert"}));
  ASSERT_TRUE(io::write_loradict(path("dict"), ones_leaf()).ok());
  EXPECT_TRUE(fails(io::Adapter::open(path("dict")), StatusCode::unsupported, {"read_loradict"}));
  EXPECT_TRUE(
      fails(io::read_loradict(put("kohya", file_of(pair_at("m")))), StatusCode::invalid_file, {"Adapter::open"}));
}

// Under the sanitizers, this also shows that no read strays.
TEST_F(AdapterRefusal, AnyShapesEitherFuseOrFail) {
  const char* const suffixes[] = {
      ".lora_A.weight", ".lora_B.weight", ".alpha",  ".lora_B.bias", ".lora_magnitude_vector",
      ".diff",          ".diff_b",        ".weight", ".bias"};
  const int64_t sizes[] = {0, 1, 2, 2, 2, 2};
  Random random(5);
  int fused = 0;
  for (int round = 0; round < 400; ++round) {
    Tensors file;
    for (size_t i = 0; i < std::size(suffixes); ++i) {
      if (random.between(0, 5) > (i < 2 ? 4 : 0)) continue;
      std::vector<int64_t> shape(static_cast<size_t>(i < 2 && random.between(0, 5) != 0 ? 2 : random.between(0, 3)));
      for (int64_t& size : shape) size = random.pick(sizes);
      file.push_back(stored_as(peft_stem + suffixes[i], shape));
    }
    const Result<io::Adapter> adapter = open(file, "", R"({"alpha":"1"})");
    if (!adapter.ok() || file.empty()) continue;
    const LoraTensor w = tensor_of({2, 2}, {3});
    const LoraTensor bias = tensor_of({2});
    const Status status =
        io::fuse_entry(default_context(), w.view(), entry_in(adapter), w.mut_view(), {1, bias.view(), bias.mut_view()});
    fused += status.ok() ? 1 : 0;
    if (status.ok()) continue;
    EXPECT_TRUE(fails(status, StatusCode::invalid_argument, {peft_stem, "shape"}));
    EXPECT_EQ(floats_in(w.view()), Floats(4, 3));
  }
  EXPECT_GT(fused, 5);
}

}  // namespace
}  // namespace scant::test
