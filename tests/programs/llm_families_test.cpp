// scant_llm on tiny generated models of the families after GPT-2, against a forward pass in double. The interop tests
// compare them with transformers.
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <numeric>
#include <vector>

#include "programs/program.hpp"
#include "scant/cpu/isa.hpp"
#include "scant/io/safetensors/write.hpp"
#include "support/random.hpp"

namespace scant::test {
namespace {

using Vector = std::vector<double>;

// Two blocks of width 32, with 4 heads of 8 on 2 KV heads, and 2 of 3 experts. A tensor is drawn when the forward pass
// first asks for it.
class Families : public ProgramTest, public testing::WithParamInterface<std::string> {
 protected:
  void SetUp() override {
    ProgramTest::SetUp();
    if (llm_program.empty()) GTEST_SKIP() << "scant_llm needs PCRE2";
    put_config("");
    for (std::size_t position = 0; position < 9; ++position) forward(position);
    std::vector<io::NamedView> all;
    for (const auto& [name, tensor] : tensors_) all.push_back({name, view(tensor.second, tensor.first)});
    ASSERT_TRUE(io::write_safetensors(path("model.safetensors"), all).ok());
  }

  void put_config(const std::string& more) const {
    put("config.json", R"({"vocab_size": 32, "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2,
        "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8, "rms_norm_eps": 1e-3, "sliding_window": 3,
        "rope_parameters": {"rope_theta": 50}, "num_experts": 3, "num_experts_per_tok": 2, "swiglu_limit": 1,
        "moe_intermediate_size": 64, "model_type": ")" +
                           GetParam() + "\"" + more + "}");
  }

  Outcome logits(const std::string& flags) const {
    return run(llm_program, "logits . --ids 0,1,2,3,4,5,6,7,8 " + flags);
  }

  double error(const std::string& flags) const {
    const Outcome outcome = logits(flags);
    std::vector<float> got(logits_.size());
    EXPECT_EQ(outcome.out.size(), 4 * got.size()) << outcome.err;
    std::memcpy(got.data(), outcome.out.data(), std::min(outcome.out.size(), 4 * got.size()));
    double wrong = 0;
    for (std::size_t i = 0; i < got.size(); ++i) wrong += std::pow(got[i] - logits_[i], 2);
    return std::sqrt(wrong / dot(logits_, logits_));
  }

 private:
  static double dot(const Vector& a, const Vector& b) { return std::inner_product(a.begin(), a.end(), b.begin(), 0.0); }
  static void add(Vector& sum, double factor, const Vector& x) {
    for (std::size_t i = 0; i < x.size(); ++i) sum[i] += factor * x[i];
  }
  bool is_oss() const { return GetParam() == "gpt_oss"; }

  const float* tensor(const std::string& name, const Dims& shape) {
    auto& [known, values] = tensors_[name];
    known = shape;
    while (static_cast<int64_t>(values.size()) <
           std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>()))
      values.push_back(static_cast<float>(random_.between(-999, 999)) / (shape.rank() == 1 ? 999.0F : 3000.0F));
    return values.data();
  }

  Vector linear(const std::string& name, int64_t rows, const Vector& x, bool has_bias) {
    const float* w = tensor(name + ".weight", {rows, static_cast<int64_t>(x.size())});
    Vector y;
    for (int64_t r = 0; r < rows; ++r, w += x.size())
      y.push_back(
          std::inner_product(x.begin(), x.end(), w, has_bias ? double{tensor(name + ".bias", {rows})[r]} : 0.0));
    return y;
  }

  Vector norm(const std::string& name, Vector x) {
    const double size = std::sqrt(dot(x, x) / static_cast<double>(x.size()) + 1e-3);
    const float* weight = tensor(name + ".weight", {static_cast<int64_t>(x.size())});
    for (double& each : x) each *= *weight++ / size;
    return x;
  }

  Vector head(const std::string& name, const Vector& x, int64_t heads, int64_t index, std::size_t position) {
    const Vector all = linear(name + "_proj", 8 * heads, x, is_oss());
    Vector own(all.begin() + 8 * index, all.begin() + 8 * index + 8);
    if (name.back() == 'v') return own;
    if (GetParam().find("qwen3") == 0) own = norm(name + "_norm", own);
    for (std::size_t i = 0; i < 4; ++i) {
      const double angle = static_cast<double>(position) * std::pow(50, -static_cast<double>(i) / 4);
      const double low = own[i];
      own[i] = low * std::cos(angle) - own[i + 4] * std::sin(angle);
      own[i + 4] = own[i + 4] * std::cos(angle) + low * std::sin(angle);
    }
    return own;
  }

  Vector attention(const std::string& name, const std::vector<Vector>& seen, std::size_t window) {
    const std::size_t last = seen.size() - 1;
    Vector all;
    for (int64_t h = 0; h < 4; ++h) {
      Vector sum(8);
      double total = is_oss() ? std::exp(tensor(name + "sinks", {4})[h]) : 0;
      for (std::size_t at = seen.size() - std::min(window, seen.size()); at <= last; ++at) {
        const double weight = std::exp(
            dot(head(name + "q", seen[last], 4, h, last), head(name + "k", seen[at], 2, h / 2, at)) / std::sqrt(8));
        add(sum, weight, head(name + "v", seen[at], 2, h / 2, at));
        total += weight;
      }
      for (const double each : sum) all.push_back(each / total);
    }
    return linear(name + "o_proj", 32, all, is_oss());
  }

  Vector mlp(const std::string& name, const Vector& x) {
    const Vector gate = linear(name + "gate_proj", 64, x, is_oss());
    Vector up = linear(name + "up_proj", 64, x, is_oss());
    for (std::size_t i = 0; i < up.size(); ++i) {
      const double g = is_oss() ? std::min(gate[i], 1.0) : gate[i];
      up[i] = (is_oss() ? std::clamp(up[i], -1.0, 1.0) + 1 : up[i]) * g / (1 + std::exp((is_oss() ? -1.702 : -1) * g));
    }
    return linear(name + "down_proj", 32, up, is_oss());
  }

  Vector experts(const std::string& name, const Vector& x) {
    Vector odds = linear(name + (is_oss() ? "router" : "gate"), 3, x, is_oss());
    for (double& each : odds) each = std::exp(each);
    double total = odds[0] + odds[1] + odds[2];
    const double dropped = std::exchange(*std::min_element(odds.begin(), odds.end()), 0);
    total -= is_oss() ? dropped : 0;
    Vector sum(32);
    for (std::size_t e = 0; e < 3; ++e) add(sum, odds[e] / total, mlp(name + "experts." + std::to_string(e) + ".", x));
    return sum;
  }

  // Each token's id is its position.
  void forward(std::size_t position) {
    const float* row = tensor("model.embed_tokens.weight", {32, 32}) + 32 * position;
    Vector x(row, row + 32);
    for (std::size_t i = 0; i < 2; ++i) {
      const std::string name = "model.layers." + std::to_string(i) + ".";
      seen_[i].push_back(norm(name + "input_layernorm", x));
      add(x, 1, attention(name + "self_attn.", seen_[i], is_oss() && i == 0 ? 3 : 99));
      const Vector normed = norm(name + "post_attention_layernorm", x);
      add(x, 1, is_oss() || GetParam() == "qwen3_moe" ? experts(name + "mlp.", normed) : mlp(name + "mlp.", normed));
    }
    for (const double each : linear("lm_head", 32, norm("model.norm", x), false)) logits_.push_back(each);
  }

  Random random_{2};
  std::map<std::string, std::pair<Dims, std::vector<float>>> tensors_;
  std::vector<Vector> seen_[2];
  Vector logits_;
};

TEST_P(Families, GiveTheReferencesLogitsInStepsOfAnySize) {
  for (const char* flags : {"", "--batch 1 --threads 1", "--batch 4 --threads 3"})
    EXPECT_LT(error(flags), 1e-5) << flags;
}

// A flag that was ignored would leave the result too exact.
TEST_P(Families, HaveTheErrorOfTheirCacheAndFormat) {
  for (const auto& [flags, bound] : std::map<std::string, double>{
           {"--cache f16", 1e-3}, {"--cache e4m3", 0.1}, {"--table-format int8", 0.03}, {"--format gptq8", 0.1}})
    EXPECT_THAT(error(flags), testing::AllOf(testing::Gt(bound / 100), testing::Lt(bound))) << flags;
  if (cpu::best_isa() == cpu::Isa::scalar || cpu::best_isa() == cpu::Isa::neon) return;
  EXPECT_NE(error("--format mxfp4 --activations int8"), error("--format mxfp4"));
}

TEST_P(Families, RefuseAConfigByItsKey) {
  for (const auto& [more, words] : std::map<std::string, std::string>{
           {R"(, "hidden_act": "relu")", "hidden_act is \"relu\""},
           {R"(, "rope_scaling": {"rope_type": "longrope"})", "rope_scaling.rope_type is \"longrope\""},
           {R"(, "rope_scaling": {"type": "yarn"})", "rope_scaling.factor is absent"},
           {R"(, "partial_rotary_factor": 0.5)", "partial_rotary_factor is 0.5"},
           {R"(, "eos_token_id": [1, "2"])", "eos_token_id is a collection"}}) {
    put_config(more);
    EXPECT_THAT(logits("").err, testing::HasSubstr(words));
  }
}

INSTANTIATE_TEST_SUITE_P(Each, Families, testing::Values("llama", "qwen3", "qwen3_moe", "gpt_oss"),
                         [](const auto& each) { return each.param; });

}  // namespace
}  // namespace scant::test
