// Damaged files either load or fail with a message. Under the sanitizers, this also shows that no read strays.
#include <random>

#include "io/layers.hpp"

namespace scant::test {
namespace {

class Mutation : public InScratchFolder {
 protected:
  // Most changes leave valid JSON, so that they reach the checks behind the parser.
  std::string mutated(std::string text) {
    static const char* const values[] = {
        "0",      "1",           "2",           "16",      "32",   "128",        "-1",
        "1.5",    "null",        "[]",          "{}",      "true", "\"U8\"",     "\"I8\"",
        "\"F4\"", "\"F8_E4M3\"", "\"F8_E8M0\"", "\"F16\"", "\"\"", "4294967296", "9223372036854775807"};
    const size_t at = below(text.size());
    const size_t kind = below(8);
    if (kind == 0) return text.erase(at, 1 + below(8));
    if (kind == 1) return text.replace(at, 1, 1, static_cast<char>(below(256)));
    const size_t before = text.find_first_of(":[,", at);
    if (before == std::string::npos) return text.substr(0, at);
    return text.replace(before + 1, text.find_first_of(",]}", before + 1) - before - 1,
                        values[below(std::size(values))]);
  }

  size_t below(size_t limit) { return random_() % limit; }

  void read_everything(const std::string& where) {
    const auto checkpoint = io::Checkpoint::open(where);
    if (!note(checkpoint.status())) return;
    for (const std::string& each : checkpoint->names()) {
      const Result<View> tensor = checkpoint->tensor(each);
      if (!note(tensor.status())) continue;
      EXPECT_LE(bytes_in(*tensor).size(), 512U);
    }
    for (const std::string& prefix : checkpoint->layers()) {
      const auto layer = checkpoint->layer(prefix);
      if (!note(layer.status())) continue;
      const Operand& weight = layer->weight();
      if (weight.data().size() == 0) continue;
      values_of(weight.experts() == 0 ? weight : *weight.expert(weight.experts() - 1));
      ++layers_read_;
    }
  }

  void expect_both_outcomes() const {
    EXPECT_GT(layers_read_, 100);
    EXPECT_GT(failures_, 100);
  }

 private:
  bool note(const Status& status) {
    if (status.ok()) return true;
    EXPECT_EQ(std::string(status.message()).rfind(folder(), 0), 0U) << status.message();
    ++failures_;
    return false;
  }

  std::mt19937 random_{20240607};
  int layers_read_ = 0;
  int failures_ = 0;
};

Tensors sample() {
  return {varied("l.weight", "U8", {16, 8}),
          varied("l.weight_scale", "F8_E4M3", {128, 4}),
          scalar("l.weight_scale_2", 2),
          varied("l.bias", "F16", {15}),
          comfy_marker(R"({"format":"nvfp4"})"),
          varied("f.weight", "F8_E4M3", {2, 32}),
          varied("f.weight_scale", "BF16", {2, 1}),
          varied("e_blocks", "U8", {2, 2, 1, 16}),
          varied("e_scales", "U8", {2, 2, 1}),
          varied("e_bias", "F16", {2, 2})};
}

TEST_F(Mutation, OfAHeader) {
  const std::string whole = file_of(sample());
  const auto length = static_cast<size_t>(detail::read<uint64_t>(whole.data()));
  for (int round = 0; round < 1000; ++round) {
    SCOPED_TRACE(round);
    std::string bytes = framed(mutated(whole.substr(8, length)), whole.substr(8 + length));
    if (round % 16 == 0) bytes[below(8)] = static_cast<char>(below(256));
    read_everything(put("m", bytes));
  }
  expect_both_outcomes();
}

TEST_F(Mutation, OfShapesAndTypesInASoundFile) {
  const char* const dtypes[] = {"U8", "F8_E4M3", "F8_E8M0", "BF16", "F32"};
  const int64_t sizes[] = {0, 1, 1, 2, 16};
  for (int round = 0; round < 500; ++round) {
    SCOPED_TRACE(round);
    Tensors tensors = sample();
    Stored& changed = tensors[below(tensors.size())];
    std::vector<int64_t> shape(below(5));
    for (int64_t& size : shape) size = sizes[below(std::size(sizes))];
    changed = varied(changed.name, below(2) == 0 ? changed.dtype : dtypes[below(std::size(dtypes))], shape);
    if (changed.bytes.size() <= 512) read_everything(put("m", file_of(tensors)));
  }
  expect_both_outcomes();
}

TEST_F(Mutation, OfAConfigOrAnIndex) {
  const std::string config = R"({"quantization_config":{"quant_method":"compressed-tensors","format":"mixed-precision",
    "transform_config":{"config_groups":{"r":{"apply":[{"location":"weight_input"}]}}},"config_groups":{
    "a":{"weights":{"type":"float","num_bits":8,"strategy":"channel","group_size":null}},
    "b":{"weights":{"type":"float","num_bits":8,"strategy":"block","block_structure":[128,128]}}}},"limit":Infinity})";
  const std::string index = R"({"metadata":{"total_size":1},"weight_map":{"l.weight":"m","f.weight":"m"}})";
  put("m", file_of(sample()));
  for (int round = 0; round < 500; ++round) {
    SCOPED_TRACE(round);
    put("config.json", round % 4 != 0 ? mutated(config) : config);
    read_everything(put("index.json", round % 4 == 0 ? mutated(index) : index));
  }
  expect_both_outcomes();
}

}  // namespace
}  // namespace scant::test
