// Stacks of experts in both orientations, and all experts of a layer in one call.
#include <utility>

#include "io/layers.hpp"

namespace scant::test {
namespace {

// Value (n, k) of expert e. All are exact in FP8.
float expert_value(int64_t e, int64_t n, int64_t k) { return static_cast<float>((5 * e + 3 * n + k) % 16); }

Stored expert_stack(const std::string& name, int64_t n, int64_t k, bool input_first, const std::string& dtype = "F32") {
  Stored stack{name, dtype, {2, input_first ? k : n, input_first ? n : k}, ""};
  for (int64_t i = 0; i < 2 * n * k; ++i) {
    const int64_t j = i % (n * k);
    const float value = expert_value(i / (n * k), input_first ? j % n : j / k, input_first ? j / n : j % k);
    stack.bytes += dtype == "F32"  ? f32_bytes({value})
                   : dtype == "I8" ? bytes_of<int8_t>({static_cast<int8_t>(value)})
                                   : bytes_of<E4M3>({E4M3(value)});
  }
  return stack;
}

class ExpertStacks : public WithLayer {
 protected:
  Result<io::Layer> stack(const Tensors& tensors, const io::LayerOptions& options = {}) const {
    const std::string& name = tensors[0].name;
    return load(tensors, options, "", name.substr(0, name.find(".weight")));
  }

  // The second expert of the first tensor is expert_stack()'s, with row n times scales[n].
  testing::AssertionResult reads(const Tensors& tensors, const Dims& shape, const std::vector<float>& scales = {},
                                 const io::LayerOptions& options = {}) const {
    const auto want = [&](int64_t n, int64_t k) {
      return expert_value(1, n, k) * (scales.empty() ? 1 : scales[static_cast<size_t>(n)]);
    };
    return has_weights(stack(tensors, options), shape, want, 1);
  }

  void model(const std::string& type, const std::string& more = "") const {
    put("config.json", R"({"model_type":")" + type + '"' + more + "}");
  }

  Result<io::Experts> experts(const Tensors& tensors, const char* prefix = "mlp",
                              const io::LayerOptions& options = {}) const {
    const auto checkpoint = io::Checkpoint::open(put("model.safetensors", file_of(tensors)));
    return checkpoint.ok() ? checkpoint->experts(prefix, options) : checkpoint.status();
  }
};

TEST_F(ExpertStacks, AreListedWithoutTheirPartsOrOtherTensorsOfThreeAxes) {
  model("other", R"(,"num_experts":5)");
  Tensors tensors{varied("a.experts.down_proj", "F8_E4M3", {2, 4, 4}),
                  varied("b.moe.up_proj.weight", "F32", {2, 4, 4}),
                  varied("c.feed_forward.up_proj", "F32", {2, 4, 4}),
                  varied("d.w_in", "F32", {5, 4, 4}),
                  varied("e.bank.weight", "I8", {2, 4, 4}),
                  varied("f.experts._down_proj_qdata", "U8", {2, 4, 4}),
                  varied("g.experts.mlp.v1", "F32", {8, 4})};
  for (const char* name : {"a.experts.down_proj_scale_inv", "e.bank.weight_scale", "f.experts._down_proj_scale",
                           "conv1d.weight", "fc1.weight", "pos_embed", "moe.conv.weight"}) {
    tensors.push_back(varied(name, "F32", {2, 4, 1}));
  }
  ASSERT_VALUE(checkpoint, io::Checkpoint::open(put("model.safetensors", file_of(tensors))));
  EXPECT_EQ(checkpoint.layers(),
            (std::vector<std::string>{"a.experts.down_proj", "b.moe.up_proj", "c.feed_forward.up_proj", "d.w_in",
                                      "e.bank", "f.experts.down_proj", "g.experts.mlp.v1"}));
}

TEST_F(ExpertStacks, LieAsTheShapesSayAndElseAsTheModelsTypeDoes) {
  for (const bool input_first : {false, true}) {
    const Stored square = expert_stack("experts.down_proj", 4, 4, input_first);
    const Stored oblong = expert_stack("experts.down_proj", 4, 6, input_first);
    model(input_first ? "qwen3_moe" : "qwen3_vl_moe", R"(,"text_config":{"hidden_size":4})");
    EXPECT_TRUE(reads({square, expert_stack("experts.gate_up_proj", 8, 4, input_first)}, {4, 4}));
    EXPECT_TRUE(reads({oblong}, {4, 6}));
    EXPECT_TRUE(reads({expert_stack("moe.up_proj.weight", 6, 4, input_first)}, {6, 4}));
    model("wrapper", input_first ? R"(,"text_config":{"model_type":"llama4_text"})"
                                 : R"(,"text_config":{"model_type":"qwen3_5_moe_text"})");
    EXPECT_TRUE(reads({square}, {4, 4}));

    model("unheard_of");
    const Tensors biased{oblong, varied("experts.down_proj_bias", "F32", {2, 4})};
    ASSERT_TRUE(reads(biased, {4, 6}));
    EXPECT_EQ(bytes_in(stack(biased)->bias()), biased[1].bytes);
    EXPECT_TRUE(fails(stack({square}), StatusCode::invalid_argument, {"model_type", "LayerOptions::input_first"}));
    io::LayerOptions options;
    options.input_first = input_first;
    EXPECT_TRUE(reads({square}, {4, 4}, {}, options));
  }
}

TEST_F(ExpertStacks, BlockScalesTurnWithTheirCodes) {
  model("qwen3_vl_moe", R"(,"quantization_config":{"quant_method":"fp8","weight_block_size":[128,128]})");
  const Result<io::Layer> layer = stack({filled_with("experts.gate_up_proj", "F8_E4M3", {2, 128, 256}, "\x40"),
                                         f32_tensor("experts.gate_up_proj_scale_inv", {2, 1, 2}, {1, 2, 3, 4}),
                                         f32_tensor("experts.gate_up_proj_activation_scale", {2}, {5, 7})});
  ASSERT_TRUE(has_weights(
      layer, {256, 128}, [](auto n, auto) { return n < 128 ? 6 : 8; }, 1));
  EXPECT_TRUE(layer->weight().data().contiguous());
  EXPECT_EQ(bytes_in(layer->input_scale().at(1)), f32_bytes({7}));
}

TEST_F(ExpertStacks, RowScalesOfASquareInputFirstStackMustBelongToItsOutputs) {
  const auto scales = [](const std::vector<int64_t>& shape) {
    return f32_tensor("experts.down_proj_scale", shape, {9, 9, 9, 1, 2, 4});
  };
  for (const std::string dtype : {"F8_E4M3", "I8"}) {
    const Stored codes = expert_stack("experts.down_proj", 3, 3, true, dtype);
    model("llama4");
    EXPECT_TRUE(reads({codes, scales({2, 1, 3})}, {3, 3}, {1, 2, 4}));
    EXPECT_TRUE(fails(stack({codes, scales({2, 3, 1})}), StatusCode::unsupported, {"scale"}));
    EXPECT_TRUE(fails(stack({codes, scales({2, 3})}), StatusCode::unsupported, {"inputs or to the outputs"}));
    EXPECT_TRUE(reads({expert_stack("experts.down_proj", 3, 5, true, dtype), scales({2, 3, 1})}, {3, 5}, {1, 2, 4}));
    EXPECT_TRUE(reads({codes, f32_tensor("experts.down_proj_weight_scale", {2}, {9, 2})}, {3, 3}, {2, 2, 2}));
    EXPECT_TRUE(reads({codes, scalar("experts.down_proj_weight_scale", 2)}, {3, 3}, {2, 2, 2}));
  }
  const Tensors column{expert_stack("experts.down_proj", 3, 3, true, "F8_E4M3"), scales({2, 3, 1})};
  model("llama4", R"(,"quantization_config":{"quant_method":"fbgemm_fp8"})");
  EXPECT_TRUE(reads(column, {3, 3}, {1, 2, 4}));
  model("llama4", R"(,"quantization_config":{"quant_method":"fp8"})");
  EXPECT_TRUE(fails(stack(column), StatusCode::invalid_file, {"do not fit"}));
}

TEST_F(ExpertStacks, Fp4MustBePackedAlongTheInputs) {
  model("llama4", R"(,"hidden_size":32,"quantization_config":{"quant_algo":"NVFP4"})");
  const auto fp4 = [](const std::vector<int64_t>& codes, const std::vector<int64_t>& scales) {
    return Tensors{filled_with("experts.gate_up_proj", "U8", codes, "\x21"),
                   filled_with("experts.gate_up_proj_weight_scale", "F8_E4M3", scales, "\x38"),
                   f32_tensor("experts.gate_up_proj_weight_scale_2", {2}, {9, 2}),
                   scalar("experts.gate_up_proj_input_scale", 3)};
  };
  const Result<io::Layer> layer = stack(fp4({2, 16, 48}, {2, 2, 48}));
  ASSERT_TRUE(has_weights(
      layer, {48, 32}, [](auto, auto k) { return 1 + k % 2; }, 1));
  EXPECT_EQ(bytes_in(layer->input_scale().at(1)), f32_bytes({3}));
  // These bytes would also pass for a square stack with its outputs first.
  EXPECT_TRUE(fails(stack(fp4({2, 32, 16}, {2, 32, 2})), StatusCode::unsupported, {"along its outputs"}));
}

TEST_F(ExpertStacks, NoPartIsDroppedUnderEitherJoint) {
  model("qwen3_moe");
  const Stored codes = expert_stack("experts.down_proj", 3, 3, false, "F8_E4M3");
  EXPECT_TRUE(reads({codes, scalar("experts.down_proj.weight_scale", 2)}, {3, 3}, {2, 2, 2}));
  for (const char* name : {"experts.down_proj_pre_quant_scale", "experts.down_proj.scale2"}) {
    EXPECT_TRUE(fails(stack({codes, scalar(name, 2)}), StatusCode::unsupported, {name}));
  }
  EXPECT_TRUE(fails(stack({codes, varied("experts.down_proj_scale", "F32", {3, 1})}), StatusCode::invalid_file,
                    {"each expert"}));
  ASSERT_VALUE(layer,
               stack({expert_stack("experts.w2.weight", 3, 3, false), varied("experts.w2_bias", "F32", {2, 3})}));
  EXPECT_TRUE(layer.bias().present());
}

TEST_F(ExpertStacks, OneCallGivesTheSameFromStacksAsFromModules) {
  model("mixtral", R"(,"num_local_experts":2)");
  const Tensors stacks{expert_stack("mlp.experts.w1", 6, 4, false),
                       expert_stack("mlp.experts.w3", 6, 4, false, "F8_E4M3"),
                       expert_stack("mlp.experts.w2", 4, 6, false)};
  Tensors modules;
  for (const Stored& each : stacks) {
    const size_t half = each.bytes.size() / 2;
    for (size_t e = 0; e < 2; ++e) {
      modules.push_back({"mlp.experts." + std::to_string(e) + each.name.substr(11) + ".weight",
                         each.dtype,
                         {each.shape[1], each.shape[2]},
                         each.bytes.substr(e * half, half)});
    }
  }
  ASSERT_VALUE(joined, experts(stacks));
  ASSERT_VALUE(apart, experts(modules, "mlp.experts"));
  for (const io::Experts& each : {joined, apart}) {
    ASSERT_EQ(each.size(), 2);
    EXPECT_EQ(each.order(), GateOrder::separate);
    EXPECT_EQ(each.up().weights[1].layout().format, DType::e4m3);
    EXPECT_EQ(values_of(each.gate().weights[1]), values_of(each.up().weights[1]));
    EXPECT_EQ(values_of(each.down().weights[1])[7], expert_value(1, 1, 1));
    EXPECT_FALSE(each.down().biases[1].present());
  }

  for (const char* count : {"3", "9000000000000000000"}) {
    model("mixtral", R"(,"num_local_experts":)" + std::string(count));
    EXPECT_TRUE(fails(experts(modules), StatusCode::invalid_file, {count, "only 2"}));
  }
  model("mixtral");
  EXPECT_TRUE(fails(experts(modules + scalar("mlp.experts.3.w1.weight", 1)), StatusCode::invalid_file,
                    {"expert 2 is missing"}));
  EXPECT_TRUE(
      fails(experts(modules + scalar("mlp.experts.99999999999.w1.weight", 1)), StatusCode::unsupported, {"65536"}));
  EXPECT_TRUE(fails(experts(modules, "attention"), StatusCode::not_found, {"\"attention\"", "layers()"}));
  modules[1].shape = {4, 6};
  EXPECT_TRUE(fails(experts(modules), StatusCode::invalid_file, {"w1", "[4, 6]", "[6, 4]"}));
  modules.erase(modules.begin() + 1);
  EXPECT_TRUE(fails(experts(modules), StatusCode::invalid_file, {"\"mlp.experts.1.\""}));
}

TEST_F(ExpertStacks, TheModelsTypeSaysWhereAJoinedGateLies) {
  const Tensors joined{expert_stack("mlp.experts.gate_up_proj", 6, 4, true),
                       expert_stack("mlp.experts.down_proj", 4, 3, true),
                       varied("mlp.experts.gate_up_proj_bias", "F32", {2, 6})};
  for (const auto& [type, order] :
       {std::pair("gpt_oss", GateOrder::interleaved), std::pair("llama4", GateOrder::gate_first)}) {
    model(type);
    ASSERT_VALUE(all, experts(joined));
    EXPECT_EQ(all.order(), order);
    EXPECT_TRUE(all.gate().weights.empty());
    EXPECT_EQ(bytes_in(all.up().biases[1]), joined[2].bytes.substr(24));
  }
  model("unheard_of", R"(,"hidden_size":4)");
  EXPECT_TRUE(fails(experts(joined), StatusCode::invalid_argument, {"LayerOptions::gate_order"}));
  io::LayerOptions options;
  options.gate_order = GateOrder::up_first;
  ASSERT_VALUE(stated, experts(joined, "mlp", options));
  EXPECT_EQ(stated.order(), GateOrder::up_first);
  options.gate_order = GateOrder::separate;
  EXPECT_TRUE(fails(experts(joined, "mlp", options), StatusCode::invalid_argument, {"gate_order is separate"}));
  ASSERT_VALUE(plain, experts({expert_stack("mlp.experts.up_proj", 3, 4, true), joined[1]}));
  EXPECT_EQ(plain.order(), GateOrder::none);
  ASSERT_VALUE(openais, experts({varied("mlp.mlp1_weight.blocks", "U8", {2, 64, 1, 16}),
                                 varied("mlp.mlp1_weight.scales", "U8", {2, 64, 1}),
                                 varied("mlp.mlp2_weight.blocks", "U8", {2, 32, 1, 16}),
                                 varied("mlp.mlp2_weight.scales", "U8", {2, 32, 1})}));
  EXPECT_EQ(openais.order(), GateOrder::interleaved);
}

TEST_F(ExpertStacks, DbrxJoinsTheRowsOfItsExperts) {
  Tensors flat{expert_stack("mlp.experts.mlp.w1", 3, 3, false), expert_stack("mlp.experts.mlp.v1", 3, 3, false),
               expert_stack("mlp.experts.mlp.w2", 3, 3, true)};
  for (Stored& each : flat) each.shape = {6, 3};
  EXPECT_TRUE(fails(experts(flat), StatusCode::unsupported, {"moe_num_experts"}));
  model("dbrx", R"(,"ffn_config":{"moe_num_experts":2})");
  ASSERT_VALUE(all, experts(flat));
  EXPECT_EQ(values_of(all.down().weights[1]), values_of(all.gate().weights[1]));
}

}  // namespace
}  // namespace scant::test
