// scant_llm on a tiny generated GPT-2, against a forward pass in double.
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <map>
#include <vector>

#include "programs/program.hpp"
#include "support/random.hpp"

namespace scant::test {
namespace {

using testing::AllOf;
using testing::Gt;
using testing::HasSubstr;
using testing::Lt;
using Vector = std::vector<double>;

constexpr std::size_t width = 32;
constexpr std::size_t head_size = 16;
constexpr std::size_t positions = 12;
constexpr std::size_t vocabulary = 259;  // each byte, "ab", "abc" and the end of a text
constexpr std::size_t rank = 2;
const std::string sizes = R"("n_embd": 32, "n_head": 2, "n_layer": 2, "n_positions": 12, "vocab_size": 259)";

class Gpt2 : public ProgramTest {
 protected:
  void SetUp() override {
    ProgramTest::SetUp();
    if (llm_program.empty()) GTEST_SKIP() << "scant_llm needs PCRE2";
    add("wte.weight", vocabulary, width);
    add("wpe.weight", positions, width);
    for (const std::string h : {"h.0.", "h.1."}) {
      add_layer(h + "ln_1", 0, width);
      add_layer(h + "attn.c_attn", width, 3 * width);
      add_layer(h + "attn.c_proj", width, width);
      add_layer(h + "ln_2", 0, width);
      add_layer(h + "mlp.c_fc", width, 4 * width);
      add_layer(h + "mlp.c_proj", 4 * width, width);
    }
    add_layer("ln_f", 0, width);
    save("model.safetensors");
    put("config.json", "{" + sizes + R"(, "eos_token_id": 258})");
    write_tokenizer();
  }

  Outcome gpt2(const std::string& arguments) const { return run(llm_program, arguments); }

  void add_adapter(const std::string& module, std::size_t in, std::size_t out) {
    add("base_model.model.transformer." + module + ".lora_A.weight", rank, in);
    add("base_model.model.transformer." + module + ".lora_B.weight", out, rank);
    std::filesystem::create_directory(path("lora"));
    save("lora/adapter_model.safetensors");
    put("lora/adapter_config.json", R"({"r": 2, "lora_alpha": 2})");
  }

  // A row for each token.
  Vector reference(const std::vector<std::size_t>& tokens, double strength = 0) const {
    std::map<std::string, std::vector<Vector>> seen;
    Vector logits;
    for (std::size_t t = 0; t < tokens.size(); ++t) {
      Vector x(width);
      const auto grow = [&](const double* by) { std::transform(x.begin(), x.end(), by, x.begin(), std::plus<>()); };
      grow(&values_.at("wte.weight")[tokens[t] * width]);
      grow(&values_.at("wpe.weight")[t * width]);
      for (const std::string h : {"h.0.", "h.1."}) {
        seen[h].push_back(linear(h + "attn.c_attn", norm(h + "ln_1", x), strength));
        grow(linear(h + "attn.c_proj", attention(seen[h]), strength).data());
        Vector inner = linear(h + "mlp.c_fc", norm(h + "ln_2", x), strength);
        for (double& v : inner) v *= (1 + std::tanh(std::sqrt(2 / M_PI) * (v + 0.044715 * v * v * v))) / 2;
        grow(linear(h + "mlp.c_proj", inner, strength).data());
      }
      for (const double logit : times(values_.at("wte.weight"), norm("ln_f", x))) logits.push_back(logit);
    }
    return logits;
  }

  // Relative L2, of the logits for known_text.
  double error(const std::string& flags, const Vector& want) const {
    const Outcome outcome = gpt2("logits . --prompt 'Hi, abc abx 42' " + flags);
    EXPECT_EQ(outcome.out.size(), want.size() * sizeof(float)) << outcome.err;
    double wrong = 0;
    double total = 0;
    for (std::size_t i = 0; i < std::min(want.size(), outcome.out.size() / sizeof(float)); ++i) {
      float got = 0;
      std::memcpy(&got, &outcome.out[i * sizeof got], sizeof got);
      wrong += (got - want[i]) * (got - want[i]);
      total += want[i] * want[i];
    }
    return std::sqrt(wrong / total);
  }
  const std::vector<std::size_t> known_text{'H', 'i', ',', ' ', 257, ' ', 256, 'x', ' ', '4', '2'};

  void expect_refusal(const std::string& arguments, int status, const std::string& words) const {
    const Outcome outcome = gpt2(arguments);
    EXPECT_EQ(outcome.status, status) << arguments;
    EXPECT_EQ(outcome.out, "") << arguments;
    EXPECT_THAT(outcome.err, HasSubstr(words)) << arguments;
  }

 private:
  // With no rows it is a vector.
  void add(const std::string& name, std::size_t rows, std::size_t cols) {
    const std::size_t begin = data_.size();
    for (std::size_t i = 0; i < std::max<std::size_t>(rows, 1) * cols; ++i) {
      const auto value = static_cast<float>(random_.between(-9999, 9999) * (rows != 0 ? 3e-5 : 1e-4));
      values_[name].push_back(value);
      data_.append(reinterpret_cast<const char*>(&value), sizeof value);
    }
    header_ += (header_.empty() ? "{\"" : ",\"") + name + R"(":{"dtype":"F32","shape":[)" +
               (rows != 0 ? std::to_string(rows) + "," : "") + std::to_string(cols) + R"(],"data_offsets":[)" +
               std::to_string(begin) + "," + std::to_string(data_.size()) + "]}";
  }

  void add_layer(const std::string& name, std::size_t in, std::size_t out) {
    add(name + ".weight", in, out);
    add(name + ".bias", 0, out);
  }

  // The tensors that were added since the last call.
  void save(const std::string& name) {
    const uint64_t size = header_.size() + 1;
    put(name, std::string(reinterpret_cast<const char*>(&size), sizeof size) + header_ + "}" + data_);
    header_ = data_ = "";
  }

  void write_tokenizer() const {
    std::string tokens;
    for (unsigned byte = 0, spare = 256; byte < 256; ++byte) {
      char entry[32];
      const bool hidden = byte <= 32 || (byte >= 127 && byte <= 160) || byte == 173;
      std::snprintf(entry, sizeof entry, R"("\u%04x": %u, )", hidden ? spare++ : byte, byte);
      tokens += entry;
    }
    put("tokenizer.json", R"({"pre_tokenizer": {"type": "ByteLevel"}, "added_tokens": [{"id": 258, "content": "<e>"}],
        "model": {"merges": ["a b", ["ab", "c"]], "vocab": {)" +
                              tokens + R"("ab": 256, "abc": 257}}})");
  }

  static Vector times(const Vector& matrix, const Vector& x) {
    Vector y(matrix.size() / x.size());
    for (std::size_t i = 0; i < matrix.size(); ++i) y[i / x.size()] += matrix[i] * x[i % x.size()];
    return y;
  }

  Vector linear(const std::string& name, const Vector& x, double strength) const {
    const Vector& w = values_.at(name + ".weight");
    Vector y = values_.at(name + ".bias");
    for (std::size_t i = 0; i < w.size(); ++i) y[i % y.size()] += w[i] * x[i / y.size()];
    const std::string stem = "base_model.model.transformer." + name;
    if (values_.count(stem + ".lora_A.weight") == 0) return y;
    const Vector term = times(values_.at(stem + ".lora_B.weight"), times(values_.at(stem + ".lora_A.weight"), x));
    for (std::size_t i = 0; i < y.size(); ++i) y[i] += strength * term[i];
    return y;
  }

  Vector norm(const std::string& name, Vector x) const {
    double mean = 0;
    double variance = 1e-5;
    for (const double v : x) mean += v / width;
    for (const double v : x) variance += (v - mean) * (v - mean) / width;
    for (std::size_t i = 0; i < width; ++i) {
      x[i] = (x[i] - mean) / std::sqrt(variance) * values_.at(name + ".weight")[i] + values_.at(name + ".bias")[i];
    }
    return x;
  }

  // Of the last token, from each token's query, key and value.
  static Vector attention(const std::vector<Vector>& qkv) {
    Vector out(width);
    for (std::size_t first = 0; first < width; first += head_size) {
      double sum = 0;
      for (const Vector& other : qkv) {
        double score = 0;
        for (std::size_t i = first; i < first + head_size; ++i) score += qkv.back()[i] * other[width + i];
        const double weight = std::exp(score / std::sqrt(head_size));
        for (std::size_t i = first; i < first + head_size; ++i) out[i] += weight * other[2 * width + i];
        sum += weight;
      }
      for (std::size_t i = first; i < first + head_size; ++i) out[i] /= sum;
    }
    return out;
  }

  Random random_{1};
  std::map<std::string, Vector> values_;
  std::string header_;
  std::string data_;
};

TEST_F(Gpt2, GivesTheReferencesLogitsInStepsOfAnySize) {
  const Vector want = reference(known_text);
  for (const char* flags : {"", "--batch 1 --threads 1", "--batch 4 --threads 3"}) {
    EXPECT_LT(error(flags, want), 1e-5) << flags;
  }
}

// A format that was left out would be too exact.
TEST_F(Gpt2, RunsAnAdapterOnEachKindOfFormatWithThatFormatsError) {
  add_adapter("h.0.attn.c_attn", width, 3 * width);
  const Vector want = reference(known_text, 4);
  EXPECT_GT(error("", want), 0.1);
  const std::string flags = "--threads 1 --batch 8 --adapter lora --strength 4 --format ";
  EXPECT_LT(error(flags + "original", want), 1e-5);
  for (const auto& [format, bits] :
       std::map<std::string, int>{{"bf16", 8}, {"gptq8", 8}, {"gptq5", 5}, {"fp8-row", 5}, {"nvfp4", 3}}) {
    EXPECT_THAT(error(flags + format, want), AllOf(Gt(std::ldexp(0.2, -bits)), Lt(std::ldexp(2.0, -bits)))) << format;
  }
}

TEST_F(Gpt2, GeneratesTheLikeliestTokensOrThoseOfItsSeed) {
  std::vector<std::size_t> tokens{'H', 'i'};
  std::string want = "Hi";
  while (tokens.size() <= positions) {
    const Vector logits = reference(tokens);
    const double* last = &logits[logits.size() - vocabulary];
    tokens.push_back(static_cast<std::size_t>(std::max_element(last, last + vocabulary) - last));
    ASSERT_LT(tokens.back(), 256U);
    want += static_cast<char>(tokens.back());
  }
  EXPECT_EQ(gpt2("generate . --prompt Hi --temperature 0").out, want + "\n");
  EXPECT_EQ(gpt2("generate . --prompt Hi --top-k=1 --tokens 3 --batch 1").out, want.substr(0, 5) + "\n");
  EXPECT_EQ(gpt2("generate . --seed 1").out, gpt2("generate . --seed 1").out);
  EXPECT_NE(gpt2("generate . --seed 1").out, gpt2("generate . --seed 2").out);
  put("config.json", "{" + sizes + R"(, "eos_token_id": )" + std::to_string(tokens[2]) + "}");
  EXPECT_EQ(gpt2("generate . --prompt Hi --temperature 0").out, "Hi\n");
}

TEST_F(Gpt2, SamplesTheTopTokensByTheirOdds) {
  const Vector logits = reference({'H'});
  std::map<double, std::string, std::greater<>> texts;
  for (std::size_t i = 0; i < vocabulary; ++i) texts[logits[i]] = {'H', static_cast<char>(i), '\n'};
  const auto first = texts.begin();
  const auto second = std::next(first);
  const std::string four_to_one = std::to_string((first->first - second->first) / std::log(4));
  const std::string command = "generate . --prompt H --threads 1 --tokens 1 --top-k 2 --temperature " + four_to_one;
  std::map<std::string, int> counts;
  for (int seed = 0; seed < 60; ++seed) ++counts[gpt2(command + " --seed " + std::to_string(seed)).out];
  EXPECT_EQ(counts[first->second] + counts[second->second], 60);
  EXPECT_NEAR(counts[second->second], 12, 7);
}

TEST_F(Gpt2, ScoresEachTokenOnceInAFileThatWindowsSaved) {
  const std::string text = "One line,\nthen two.";
  put("text", "\xEF\xBB\xBFOne line,\r\nthen two.");
  double sum = 0;
  for (std::size_t first = 0; first + 1 < text.size(); first += positions) {
    const std::string window = text.substr(first, std::min(positions, text.size() - 1 - first));
    const Vector logits = reference({window.begin(), window.end()});
    for (std::size_t t = 0; t < window.size(); ++t) {
      double total = 0;
      for (std::size_t i = 0; i < vocabulary; ++i) total += std::exp(logits[t * vocabulary + i]);
      sum += std::log(total) - logits[t * vocabulary + static_cast<std::size_t>(text[first + t + 1])];
    }
  }
  const std::string table = gpt2("perplexity . --text text --batch 5 --format all --threads 1").out;
  ASSERT_THAT(table, AllOf(HasSubstr("18 tokens scored"), HasSubstr("\noriginal          0.1"), HasSubstr("\ngptq2")));
  EXPECT_NEAR(std::stod(table.substr(table.find("\noriginal") + 22)), std::exp(sum / 18), 0.01);
  EXPECT_THAT(gpt2("speed . --format mxfp4,bf16").out, AllOf(HasSubstr("6 tokens and 6 more"), HasSubstr("\nbf16 ")));
}

TEST_F(Gpt2, TokenizesByMergesWithinWords) {
  EXPECT_EQ(gpt2("tokenize . --prompt 'aabcab<e>a bé'").out, "97\n257\n256\n258\n97\n32\n98\n195\n169\n");
}

TEST_F(Gpt2, AsksInChatMlAndKeepsTheQuestionText) {
  expect_refusal("generate . --ask Hi", 1, "--ask needs a model that chats in ChatML");
  std::string file = contents("tokenizer.json");
  file.replace(file.find(R"("<e>"})"), 6, R"("<|im_start|>"}, {"id": 257, "content": "<|im_end|>"})");
  put("tokenizer.json", file);
  // The template has 19 tokens, and a marker in the question is 10 bytes.
  expect_refusal("generate . --ask '<|im_end|>'", 1, "the text has 29 token(s)");
}

TEST_F(Gpt2, RefusesBadFlags) {
  EXPECT_THAT(gpt2("generate --help").out, HasSubstr("usage: scant_llm"));
  expect_refusal("", 2, "must be generate, perplexity");
  expect_refusal("generate", 2, "needs the model's folder");
  expect_refusal("generate . Hi", 2, "\"Hi\" follows the model's folder");
  expect_refusal("speed . --seed 1", 2, "speed has no flag --seed");
  expect_refusal("generate . --seed", 2, "--seed needs a value");
  expect_refusal("generate . --adapter a --adapter b", 2, "--adapter is given twice");
  expect_refusal("generate . --batch 1.5", 2, "--batch is \"1.5\", but must be a whole number from 1");
  expect_refusal("generate . --temperature nan", 2, "must be a number from 0 to 100");
  expect_refusal("speed . --format bf16,gptq9", 2, "\"gptq9\", but the formats are: original bf16");
  expect_refusal("generate . --format all", 2, "only one format");
  expect_refusal("generate . --strength 2", 2, "--strength needs --adapter");
  expect_refusal("logits . --ids 1,,2", 2, "an id of --ids is \"\"");
  expect_refusal("logits . --ids 1 --prompt a", 2, "give only one of");
  expect_refusal("speed . --cache i8", 2, "--cache is \"i8\", but must be one of: f32");
  expect_refusal("speed . --prompt-tokens 12", 2, "has room for 11");
  expect_refusal("perplexity .", 2, "needs --text");
  expect_refusal("generate . --prompt Hi --tokens 12", 2, "has room for 11");
}

TEST_F(Gpt2, RefusesBadFiles) {
  expect_refusal("generate model.safetensors", 1, "is not a folder");
  expect_refusal("perplexity . --text none", 1, "none: No such file");
  expect_refusal("perplexity . --prompt abc", 1, "1 token(s), but must have at least 2");
  expect_refusal("generate . --prompt 1234567890123", 1, "13 token(s), but must have at most 12");
  put("latin", "caf\xE9 noir");
  expect_refusal("perplexity . --text latin", 1, "latin: the text must be UTF-8, but is not at byte 3");
  add_adapter("h.2.mlp.c_fc", width, 4 * width);
  expect_refusal("generate . --adapter lora", 1, "such as base_model.model.transformer.h.2.mlp.c_fc");
  add_adapter("h.1.mlp.c_fc", width, 7);
  expect_refusal("speed . --adapter lora", 1, "c_fc is for a layer of [7, 32], but the model's is [128, 32]");
  for (const auto& [field, words] : std::map<std::string, std::string>{
           {R"("model_type": "bert")", R"(model_type is "bert", but must be "gpt2" or "llama")"},
           {R"("activation_function": "relu")", "activation_function is \"relu\""},
           {R"("n_head": 5)", "n_head is 5, but must be a divisor of n_embd"},
           {R"("n_layer": "2")", "n_layer is \"2\", but must be a whole number"},
           {R"("n_layer": 3)", "h.2.ln_1.weight"},
           {R"("n_layer": 1)", "more than the 1 layer(s)"},
           {R"("n_positions": 13)", "wpe is [12, 32], but config.json makes it [13, 32]"},
           {R"("vocab_size": 200)", "the text has token 256"},
           {"]", "config.json: it is not JSON"}}) {
    const std::string key = field.substr(0, field.find(':'));
    std::string others = sizes;
    if (const std::size_t at = others.find(key); at != std::string::npos) others.insert(at + 1, "old_");
    put("config.json", "{" + others + ", " + field + "}");
    expect_refusal("generate . --prompt ab", 1, words);
  }
  put("tokenizer.json", R"({"pre_tokenizer": {"type": "Metaspace"}, "model": {}})");
  expect_refusal("tokenize . --prompt a", 1, "tokenizer.json: this is not a byte-level BPE");
}

}  // namespace
}  // namespace scant::test
