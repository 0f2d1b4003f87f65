// PEFT's target_parameters and trainable_token_indices. tests/interop has PEFT itself write them.
#include <gmock/gmock.h>

#include "io/adapters.hpp"
#include "io/gptq_layers.hpp"

namespace scant::test {
namespace {

using testing::ElementsAre;

const std::string model_stem = "base_model.model.";

class AdapterParameters : public WithAdapter {
 protected:
  // All ones, for 2 experts of rank 2.
  static Tensors stack_at(const std::string& module, int64_t in, int64_t out) {
    return {stored_as(model_stem + module + ".lora_A.weight", {4, in}),
            stored_as(model_stem + module + ".lora_B.weight", {out, 4})};
  }

  static std::string targeting(const std::string& parameters, const std::string& more = "") {
    return R"({"r":2,"lora_alpha":4,"target_parameters":[)" + parameters + "]" + more + "}";
  }

  static std::vector<Floats> updates_of(const io::AdapterEntry& entry, const Dims& shape,
                                        const io::ExpertSlotOptions& options = {}) {
    const Result<io::ExpertSlots> experts = entry.expert_slots(shape, options);
    EXPECT_TRUE(experts.ok()) << experts.message();
    std::vector<Floats> updates;
    for (size_t e = 0; experts.ok() && e < experts->slots().size(); ++e)
      updates.push_back(update_of(experts->slots()[e]));
    return updates;
  }
};

TEST_F(AdapterParameters, EachExpertHasASlotBesideAPlainModule) {
  // lora_A has each expert's rows in turn, and lora_B interleaves their columns.
  const Tensors file = pair_at(model_stem + "q_proj") +
                       stored_as(model_stem + "mlp.experts.lora_A.weight", {4, 1}, {1, 2, 3, 4}) +
                       stored_as(model_stem + "mlp.experts.lora_B.weight", {2, 4}, {1, 0, 10, 0, 0, 100, 0, 1000});
  for (const char* target : {R"("mlp.experts.down_proj")", R"("down_proj")", R"("gate_up_proj","down_proj")"}) {
    ASSERT_VALUE(adapter, open(file, targeting(target)));
    EXPECT_THAT(adapter.stems(), ElementsAre(model_stem + "mlp.experts.down_proj", model_stem + "q_proj"));
    EXPECT_EQ(update_of(entry_in(adapter, "q_proj").slot()), Floats(6, 4));
    const io::AdapterEntry entry = entry_in(adapter, "mlp.experts.down_proj");
    EXPECT_EQ(entry.parts().experts, 2);
    EXPECT_THAT(updates_of(entry, {2, 2, 1}), ElementsAre(Floats{42, 0}, Floats{0, 8600}));
    EXPECT_THAT(updates_of(entry, {2, 1, 2}, {0.5F}), ElementsAre(Floats{21, 0}, Floats{0, 4300}));
    EXPECT_TRUE(
        fails(entry.expert_slots({4, 2, 1}), StatusCode::invalid_argument, {"shape is [4, 2, 1]", "[2, 2, 1]"}));
    EXPECT_TRUE(fails(entry.slot(), StatusCode::unsupported, {"expert_slots"}));
    EXPECT_TRUE(fails(adapter.dict(), StatusCode::unsupported, {"expert_slots"}));
    const LoraTensor w = tensor_of({2, 1});
    EXPECT_TRUE(fails(io::fuse_entry(default_context(), w.view(), entry, w.mut_view()), StatusCode::unsupported,
                      {"expert_slots"}));
    EXPECT_TRUE(
        fails(entry_in(adapter, "q_proj").expert_slots({2, 3, 2}), StatusCode::invalid_argument, {"not for a stack"}));
  }
}

TEST_F(AdapterParameters, TheInnerWrapperIsTheFirstParameterAndPatternsSeeItsName) {
  const Tensors file = stack_at("experts.base_layer", 3, 4) + stack_at("experts", 2, 3) + pair_at(model_stem + "gate");
  ASSERT_VALUE(adapter,
               open(file, targeting(R"("down_proj","gate.weight","gate_up_proj")",
                                    R"(,"rank_pattern":{"gate_up_proj":1},"alpha_pattern":{"gate.weight":6})")));
  EXPECT_TRUE(adapter.unreached({"experts.gate_up_proj", "experts.down_proj", "gate"}).empty());
  EXPECT_EQ(updates_of(entry_in(adapter, "experts.gate_up_proj"), {4, 4, 3}), std::vector(4, Floats(12, 4)));
  EXPECT_EQ(updates_of(entry_in(adapter, "experts.down_proj"), {2, 3, 2}), std::vector(2, Floats(6, 4)));
  EXPECT_EQ(update_of(entry_in(adapter, "gate").slot()), Floats(6, 6));
}

TEST_F(AdapterParameters, TargetModulesTellsAModuleFromAStackOfTheSameRank) {
  SKIP_WITHOUT_PCRE2();
  const Tensors file = pair_at(model_stem + "l.experts") + pair_at(model_stem + "l.q_proj");
  for (const std::string modules : {R"(["q_proj"])", R"(".*q_proj")"}) {
    ASSERT_VALUE(adapter, open(file, targeting(R"("down_proj")",
                                               R"(,"rank_pattern":{"down_proj":1},"target_modules":)" + modules)));
    EXPECT_EQ(entry_in(adapter, "l.experts.down_proj").parts().experts, 2);
    EXPECT_TRUE(entry_in(adapter, "l.q_proj").is_plain());
  }
}

TEST_F(AdapterParameters, SquareExpertsTakeTheirOrientationFromTheSiblingTheVersionOrTheCaller) {
  const Tensors square{stored_as(model_stem + "experts.lora_A.weight", {4, 2}, {1, 0}),
                       stored_as(model_stem + "experts.lora_B.weight", {2, 4})};
  const std::vector<Floats> straight(2, {4, 0, 4, 0});
  const std::vector<Floats> swapped(2, {4, 4, 0, 0});
  const auto down_proj = [&](const Tensors& file, const std::string& version) {
    return entry_in(open(file, targeting(R"("gate_up_proj","down_proj")", R"(,"peft_version":)" + version)),
                    "experts.down_proj");
  };
  EXPECT_EQ(updates_of(down_proj(square + stack_at("experts.base_layer", 2, 4), "null"), {2, 2, 2}), straight);
  EXPECT_EQ(updates_of(down_proj(square + stack_at("experts.base_layer", 4, 2), R"("0.22.0")"), {2, 2, 2}), swapped);
  EXPECT_EQ(updates_of(down_proj(square, R"("0.19.1")"), {2, 2, 2}), straight);
  for (const char* version : {"null", R"("0.18.1")", R"("0.19.0")", R"("0.19.1.dev0")"}) {
    const io::AdapterEntry entry = down_proj(square, version);
    EXPECT_TRUE(fails(entry.expert_slots({2, 2, 2}), StatusCode::invalid_argument, {"options.swapped"}));
    EXPECT_EQ(updates_of(entry, {2, 2, 2}, {1, true}), swapped);
    EXPECT_EQ(updates_of(entry, {2, 2, 2}, {1, false}), straight);
  }
}

TEST_F(AdapterParameters, UnknownParametersNeedTheirOrderFromTheCaller) {
  const Tensors file = stack_at("ffn.base_layer", 3, 4) + stack_at("ffn", 2, 3);
  const std::string config = targeting(R"("ffn.w2","ffn.v1")");
  EXPECT_TRUE(fails(open(file, config), StatusCode::unsupported, {"\"v1\", \"w2\"", "options.parameters"}));
  io::AdapterOptions options;
  options.parameters = {"w1", "w2", "v1"};
  EXPECT_EQ(entry_in(open(file, config, "", options), "ffn.w2").parts().up.shape(), (Dims{2, 4, 2}));
  EXPECT_TRUE(fails(open(file, targeting(R"("ffn.w2")")), StatusCode::unsupported, {"2 adapted"}));
  EXPECT_TRUE(fails(open(pair_at(peft_stem, 3), targeting(R"("m.w")")), StatusCode::invalid_file, {"rank is 3"}));
  EXPECT_TRUE(fails(open(stack_at("m", 2, 3) + stored_as(peft_stem + ".diff", {3, 2}), targeting(R"("m.w")")),
                    StatusCode::unsupported, {"more tensors"}));
  EXPECT_TRUE(fails(open(stack_at("m", 2, 3) + pair_at(peft_stem + ".w"), targeting(R"("m.w")")),
                    StatusCode::unsupported, {"both"}));
  EXPECT_TRUE(
      fails(open(file, R"({"target_parameters":"w"})"), StatusCode::invalid_file, {"target_parameters", "list"}));
}

TEST_F(AdapterParameters, AMatrixThatMayBeStoredInputFirstGetsItsPairAsStored) {
  const Tensors file{stored_as(model_stem + "c_proj.lora_A.weight", {2, 2}, {1, 0}),
                     stored_as(model_stem + "c_proj.lora_B.weight", {2, 2})};
  for (const char* target : {R"("c_proj.weight")", R"("weight")"}) {
    const io::AdapterEntry entry = entry_in(open(file, targeting(target)), "c_proj");
    EXPECT_TRUE(fails(entry.slot(), StatusCode::unsupported, {"[in, out]", "fuse_entry"}));
    for (const bool transposed : {false, true})
      EXPECT_THAT(fused_onto(entry, {2, 2}, {0}, 1, transposed), ElementsAre(4, 0, 4, 0));
  }
}

class AdapterTokens : public WithAdapter {
 protected:
  static Stored rows_at(const std::string& table, const Floats& values = {1, 2, 3, 4}) {
    return stored_as(model_stem + table + ".token_adapter.trainable_tokens_delta", {2, 2}, values);
  }

  static io::AdapterOptions tying(const std::string& head) { return {{}, false, {}, head}; }

  const std::string config = R"({"r":2,"lora_alpha":2,"trainable_token_indices":[2,0]})";
};

TEST_F(AdapterTokens, ReplaceTheirRowsWhateverTheStrength) {
  const io::AdapterEntry entry = entry_in(open({rows_at("wte")}, config), "wte");
  for (const bool transposed : {false, true})
    EXPECT_THAT(fused_onto(entry, {3, 2}, {9}, 0, transposed), ElementsAre(3, 4, 9, 9, 1, 2));
  EXPECT_TRUE(fails(entry.slot(), StatusCode::unsupported, {"trained tokens", "fuse_entry"}));
  for (const auto& [shape, words] : {std::pair{Dims{2, 2}, "token index 2"}, {Dims{3, 3}, "shape"}}) {
    const LoraTensor w = tensor_of(shape);
    EXPECT_TRUE(
        fails(io::fuse_entry(default_context(), w.view(), entry, w.mut_view()), StatusCode::invalid_argument, {words}));
    EXPECT_EQ(floats_in(w.view().at(0)), Floats(static_cast<size_t>(shape[1]), 1));
  }
}

TEST_F(AdapterTokens, EachTableHasItsOwnIdsAndAResizedOneComesFirst) {
  const Tensors file{rows_at("m.wte"), rows_at("lm_head", {5}),
                     stored_as(model_stem + "m.wte.token_adapter.base_layer.weight", {3, 2}, {7})};
  const Result<io::Adapter> adapter = open(file, R"({"trainable_token_indices":{"wte":[0,1],"lm_head":[1,2]}})");
  EXPECT_THAT(fused_onto(entry_in(adapter, "m.wte"), {3, 2}, {9}, 1, true), ElementsAre(1, 2, 3, 4, 7, 7));
  EXPECT_THAT(fused_onto(entry_in(adapter, "lm_head"), {3, 2}, {9}), ElementsAre(9, 9, 5, 5, 5, 5));
}

TEST_F(AdapterTokens, AHeadGetsThemOnlyIfTheCallerSaysThatItIsTied) {
  const Tensors file{rows_at("wte")};
  EXPECT_TRUE(fails(open(file, config)->entry("lm_head"), StatusCode::invalid_argument, {"options.tied_head"}));
  EXPECT_TRUE(open(file, config, "", tying(""))->entry("lm_head")->empty());
  EXPECT_THAT(fused_onto(entry_in(open(file, config, "", tying("out")), "out"), {3, 2}, {9}),
              ElementsAre(3, 4, 9, 9, 1, 2));
  const Tensors with_pair = file + pair_at(model_stem + "out");
  EXPECT_THAT(fused_onto(entry_in(open(with_pair, config, "", tying("out")), "out"), {3, 2}, {9}),
              ElementsAre(5, 6, 11, 11, 3, 4));
  const auto head_beside = [&](const std::string& table) {
    return open({rows_at(table)}, R"({"trainable_token_indices":{")" + table + R"(":[0,1]}})", "", tying("out"))
        ->entry("out");
  };
  EXPECT_TRUE(head_beside("wpe")->empty());
  EXPECT_TRUE(fails(head_beside("extra"), StatusCode::unsupported, {"tied", "unknown"}));
}

TEST_F(AdapterTokens, IdsAndRowsMustAgree) {
  const std::pair<const char*, const char*> configs[] = {{"", "ids of its trained tokens are missing"},
                                                         {"{}", "ids of its trained tokens are missing"},
                                                         {R"({"trainable_token_indices":[1]})", "lists 1 ids"},
                                                         {R"({"trainable_token_indices":[1,-1]})", "from 0 up"},
                                                         {R"({"trainable_token_indices":{"wte":1}})", "from 0 up"}};
  for (const auto& [text, words] : configs)
    EXPECT_TRUE(fails(open({rows_at("wte")}, text), StatusCode::invalid_file, {words}));
  EXPECT_TRUE(fails(open(pair_at(peft_stem), config), StatusCode::invalid_file, {"trainable_tokens_delta is missing"}));
}

}  // namespace
}  // namespace scant::test
