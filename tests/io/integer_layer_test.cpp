// int8 layers, compressed-tensors' packed integers and AutoRound's streams, against values that are packed bit by bit.
#include <functional>

#include "io/layers.hpp"
#include "scant/matmul.hpp"

namespace scant::test {
namespace {

using IntegerLayer = WithLayer;
using IntegerAt = std::function<int64_t(int64_t, int64_t)>;

// [lines, words], or with `across` [words, lines].
Stored bit_lines(const std::string& name, int64_t lines, int64_t length, int64_t bits, const IntegerAt& code,
                 bool straddle = true, bool across = false) {
  const auto start = [&](int64_t i) { return straddle ? i * bits : i / (32 / bits) * 32 + i % (32 / bits) * bits; };
  const int64_t width = (start(length - 1) + bits + 31) / 32;
  std::vector<uint32_t> words(static_cast<size_t>(lines * width));
  for (int64_t line = 0; line < lines; ++line) {
    for (int64_t i = 0; i < length; ++i) {
      for (int64_t b = 0; b < bits; ++b) {
        const int64_t at = start(i) + b;
        const int64_t word = across ? at / 32 * lines + line : line * width + at / 32;
        words[static_cast<size_t>(word)] |= static_cast<uint32_t>(code(line, i) >> b & 1) << at % 32;
      }
    }
  }
  return {name, "I32", {across ? width : lines, across ? lines : width}, bytes_of(words)};
}

template <class T>
Stored integer_table(const std::string& name, const char* dtype, int64_t rows, int64_t cols, const IntegerAt& at) {
  std::vector<T> values(static_cast<size_t>(rows * cols));
  for (int64_t i = 0; i < rows * cols; ++i) values[static_cast<size_t>(i)] = static_cast<T>(at(i / cols, i % cols));
  return {name, dtype, {rows, cols}, bytes_of(values)};
}

int64_t mixed_bits(int64_t a, int64_t b, int64_t bits) {
  return ((a * 7919 + b + 11) * 2654435761 >> 13) % (1 << bits);
}
int64_t signed_code(int64_t n, int64_t k) { return mixed_bits(n, k, 8) - 128; }
int64_t whole_scale(int64_t n, int64_t g) { return 1 + (3 * n + g) % 7; }

std::string integer_config(const std::string& weights, const std::string& more = "") {
  return R"({"quant_method":"compressed-tensors",)" + more + R"("config_groups":{"a":{"weights":{"type":"int",)" +
         weights + "}}}}";
}

struct PackedCase {
  int64_t bits = 4;
  int64_t n = 8;
  int64_t k = 64;
  int64_t group = 32;  // 0 for a channel
  bool asymmetric = false;
  bool straddle = true;
  bool scattered = false;
  int64_t seed = 0;

  int64_t groups() const { return group == 0 ? 1 : (k + group - 1) / group; }
  int64_t group_of(int64_t i) const { return group == 0 ? 0 : (scattered ? (i * 11 + seed) % k : i) / group; }
  int64_t code(int64_t r, int64_t i) const { return mixed_bits(r + seed, i, bits); }
  int64_t zero(int64_t r, int64_t g) const { return asymmetric ? mixed_bits(g + 99 + seed, r, bits) : 1 << (bits - 1); }
  int64_t operator()(int64_t r, int64_t i) const {
    return (code(r, i) - zero(r, group_of(i))) * whole_scale(r + seed, group_of(i));
  }

  std::string config(const std::string& more = "") const {
    return integer_config(R"("num_bits":)" + std::to_string(bits) + (asymmetric ? R"(,"symmetric":false)" : "") +
                              (scattered ? R"(,"actorder":"group")" : "") +
                              (group == 0 ? R"(,"strategy":"channel")" : R"(,"group_size":)" + std::to_string(group)),
                          more);
  }

  Tensors tensors(const std::string& stem = "l.") const {
    Tensors all{bit_lines(
                    stem + "weight_packed", n, k, bits, [&](auto r, auto i) { return code(r, i); }, straddle),
                integer_table<float>(stem + "weight_scale", "F32", n, groups(),
                                     [&](auto r, auto g) { return whole_scale(r + seed, g); }),
                {stem + "weight_shape", "I64", {2}, bytes_of<int64_t>({n, k})}};
    if (asymmetric) {
      all.push_back(bit_lines(
          stem + "weight_zero_point", groups(), n, bits, [&](auto g, auto r) { return zero(r, g); }, straddle, true));
    }
    if (scattered) {
      all.push_back(
          integer_table<int32_t>(stem + "weight_g_idx", "I32", 1, k, [&](auto, auto i) { return group_of(i); }));
      all.back().shape = {k};
    }
    return all;
  }
};

TEST_F(IntegerLayer, AWordOfFourBitCodesHasTheirSignedValues) {
  configure(PackedCase().config());
  const float want[] = {-4, -1, -0.5F, 0, 0.5F, 1, 1.5F, 3.5F};
  EXPECT_TRUE(has_weights(load({filled_with("l.weight_packed", "I32", {8, 8}, bytes_of<uint32_t>({0xFBA98760})),
                                filled_with("l.weight_scale", "BF16", {8, 2}, bytes_of<BF16>({BF16(0.5F)})),
                                {"l.weight_shape", "I32", {2}, bytes_of<int32_t>({8, 64})}}),
                          {8, 64}, [&](auto, auto k) { return want[k % 8]; }));
}

TEST_F(IntegerLayer, PackedCodesLoadAtEveryWidthInBothPackings) {
  for (int64_t bits = 1; bits <= 8; ++bits) {
    for (const bool straddle : {true, false}) {
      for (const PackedCase& c :
           {PackedCase{bits, 32, 96, 32, false, straddle}, PackedCase{bits, 37, 111, 0, true, straddle},
            PackedCase{bits, 19, 112, 16, true, straddle, true}}) {
        configure(c.config());
        const Result<io::Layer> layer = load(c.tensors());
        ASSERT_TRUE(has_weights(layer, {c.n, c.k}, c)) << c.config() << straddle;
        EXPECT_EQ(layer->weight().gptq_layout().bits, std::max<int64_t>(bits, 2));
        EXPECT_TRUE(layer->weight().data().contiguous() && layer->weight().scale().contiguous());
      }
    }
  }
}

TEST_F(IntegerLayer, TheVersionDecidesWhereBothPackingsHaveOneWidth) {
  for (const bool straddle : {true, false}) {
    const PackedCase c{3, 4, 20, 0, false, straddle};
    configure(c.config(straddle ? R"("version":"0.18.0",)" : R"("version":"0.9.3.a20250404",)"));
    EXPECT_TRUE(has_weights(load(c.tensors()), {4, 20}, c));
    configure(c.config());
    EXPECT_TRUE(fails(load(c.tensors()), StatusCode::unsupported, {"two readings", "version"}));
  }
  // Whole codes of 7 bits take the words of 8.
  configure(R"({"quant_method":"compressed_tensors","version":"0.17.1","config_groups":{
      "a":{"weights":{"num_bits":7,"group_size":32}},"b":{"weights":{"num_bits":8,"group_size":32}},
      "c":{"weights":{"num_bits":4,"group_size":32}}}})");
  EXPECT_TRUE(fails(load(PackedCase{8}.tensors()), StatusCode::unsupported, {"two readings"}));
  EXPECT_TRUE(has_weights(load(PackedCase().tensors()), {8, 64}, PackedCase()));
}

TEST_F(IntegerLayer, PackedLayersMayHaveOneScaleUnpackedZeroPointsOrAnUnsetGIdx) {
  const PackedCase c;
  Tensors parts = c.tensors() + filled_with("l.weight_g_idx", "I32", {64}, bytes_of<int32_t>({-1}));
  configure(c.config());
  EXPECT_TRUE(has_weights(load(parts), {8, 64}, c));
  configure(integer_config(R"("num_bits":4,"strategy":"tensor","symmetric":false)"));
  parts[1] = f32_tensor("l.weight_scale", {1}, {2});
  parts[3] = {"l.weight_zero_point", "I8", {1}, "\xFD"};
  EXPECT_TRUE(has_weights(load(parts), {8, 64}, [&](auto n, auto k) { return 2 * (c.code(n, k) - 8 + 3); }));
  parts[3].bytes = "\x08";
  EXPECT_TRUE(fails(load(parts), StatusCode::unsupported, {"weight_zero_point", "-8 to 7"}));
}

TEST_F(IntegerLayer, DamagedPackedLayersAreRefused) {
  const PackedCase c{4, 8, 64, 32, true, true, true};
  configure(c.config());
  for (size_t i = 1; i < 5; ++i) {
    Tensors parts = c.tensors();
    const std::string name = parts[i].name;
    parts.erase(parts.begin() + static_cast<int64_t>(i));
    EXPECT_TRUE(fails(load(parts), StatusCode::invalid_file, {name, "missing"}));
  }
  for (const int64_t k : {int64_t{-1}, int64_t{56}, int64_t{65}, INT64_MAX}) {
    Tensors parts = c.tensors();
    parts[2].bytes = bytes_of<int64_t>({8, k});
    EXPECT_TRUE(fails(load(parts), StatusCode::invalid_file, {"weight_packed"})) << k;
  }
  configure(PackedCase().config());
  EXPECT_TRUE(fails(load(c.tensors()), StatusCode::invalid_file, {"weight_zero_point", "symmetric"}));
  configure(c.config());
  for (const int32_t group : {-1, 1, 2}) {
    Tensors parts = c.tensors();
    parts[4].bytes.replace(4, 4, bytes_of<int32_t>({group}));
    EXPECT_TRUE(fails(load(parts), StatusCode::invalid_file, {"weight_g_idx", "32 inputs"})) << group;
  }
}

TEST_F(IntegerLayer, APackedStackGivesEachExpertAndItsSlices) {
  for (const std::string stem : {"experts.down_proj.", "experts.down_proj_"}) {
    const PackedCase experts[] = {{4, 16, 64, 32, true, true, true, 0}, {4, 16, 64, 32, true, true, true, 5}};
    Tensors stack = experts[0].tensors(stem);
    for (size_t i = 0; i < stack.size(); ++i) {
      stack[i].shape.insert(stack[i].shape.begin(), 2);
      stack[i].bytes += experts[1].tensors()[i].bytes;
    }
    configure(experts[0].config());
    const Result<io::Layer> layer = load(stack, {}, "", "experts.down_proj");
    for (int64_t e = 0; e < 2; ++e) ASSERT_TRUE(has_weights(layer, {16, 64}, experts[e], e));
    EXPECT_EQ(io::Checkpoint::open(folder())->layers(), std::vector<std::string>{"experts.down_proj"});
    for (const auto& [axis, begin] : {std::pair(SliceAxis::n, 8), std::pair(SliceAxis::k, 32)}) {
      ASSERT_VALUE(part, sliced(layer->weight(), axis, begin, 2 * begin));
      EXPECT_EQ(values_of(*part.expert(1)), values_of(*sliced(*layer->weight().expert(1), axis, begin, 2 * begin)));
    }
    EXPECT_TRUE(fails(repacked_bytes(default_context(), layer->weight()), StatusCode::invalid_argument, {"expert(i)"}));
    put("config.json", R"({"model_type":"llama4","quantization_config":)" + experts[0].config() + "}");
    EXPECT_TRUE(fails(load(stack, {}, "", "experts.down_proj"), StatusCode::unsupported, {"along its outputs"}));
  }
}

TEST_F(IntegerLayer, SymmetricInt8RunsInPlaceUnderEachMarker) {
  struct Case {
    std::string config;
    int64_t rows;  // of a block
    int64_t cols;
    Layout layout;
  };
  for (const Case& c :
       {Case{"null", 6, 64, int8_per_tensor}, Case{"null", 1, 64, int8_per_row},
        Case{integer_config(R"("strategy":"CHANNEL")"), 1, 64, int8_per_row},
        Case{integer_config(R"("num_bits":4,"group_size":16)"), 1, 16, int8_per_group(16)},
        Case{R"({"quant_method":"w8a8_int8"})", 1, 64, int8_per_row},
        Case{R"({"quant_method":"blockwise_int8","weight_block_size":[4,32]})", 4, 32, int8_per_group(32)},
        Case{R"({"quant_algo":"W8A16"})", 1, 64, int8_per_row},
        Case{R"({"quant_algo":"INT8_PB_WO","group_size":32})", 1, 32, int8_per_group(32)}}) {
    configure(c.config);
    put("model.safetensors",
        file_of({integer_table<int8_t>("l.weight", "I8", 6, 64, signed_code),
                 integer_table<float>("l.weight_scale", "F32", (5 + c.rows) / c.rows, 64 / c.cols, whole_scale),
                 scalar("l.input_scale", 2),
                 {"l.input_zero_point", "I8", {1}, "\x05"}}));
    ASSERT_VALUE(model, io::Checkpoint::open(folder()));
    const Result<io::Layer> layer = model.layer("l");
    const auto want = [&](auto n, auto k) { return signed_code(n, k) * whole_scale(n / c.rows, k / c.cols); };
    ASSERT_TRUE(has_weights(layer, {6, 64}, want)) << c.config;
    EXPECT_TRUE(layer->weight().layout() == c.layout) << c.config;
    EXPECT_EQ(layer->weight().data().data(), model.tensor("l.weight")->data());
    EXPECT_FALSE(layer->input_scale().present());
  }
}

TEST_F(IntegerLayer, Int8WithZeroPointsOrOddGroupsBecomesEightBitWords) {
  const Tensors parts{integer_table<int8_t>("l.weight", "I8", 5, 45, signed_code),
                      integer_table<float>("l.weight_scale", "F32", 5, 3, whole_scale)};
  configure(integer_config(R"("group_size":15)"));
  EXPECT_TRUE(
      has_weights(load(parts), {5, 45}, [](auto n, auto k) { return signed_code(n, k) * whole_scale(n, k / 15); }));
  const auto want = [](auto n, auto k) {
    return (signed_code(n, k) - signed_code(n, k / 15)) * whole_scale(n, k / 15);
  };
  EXPECT_TRUE(has_weights(load(parts + integer_table<int32_t>("l.weight_zero_point", "I32", 5, 3, signed_code)),
                          {5, 45}, want));
}

TEST_F(IntegerLayer, Int8UnderTheNamesOfOtherTools) {
  const auto codes = [](const char* name) { return integer_table<int8_t>(name, "I8", 2, 8, signed_code); };
  const auto want = [](auto n, auto k) { return signed_code(n, k) * (n + 1); };
  const Tensors bitsandbytes{codes("l.weight"), f32_tensor("l.SCB", {2}, {127, 254})};
  EXPECT_TRUE(has_weights(load(bitsandbytes + Stored{"l.weight_format", "U8", {}, {'\0'}}), {2, 8}, want));
  EXPECT_TRUE(fails(load(bitsandbytes + Stored{"l.weight_format", "U8", {}, "\x02"}), StatusCode::unsupported,
                    {"weight_format"}));
  const Tensors comfy{codes("l.weight"), f32_tensor("l.weight_scale", {2, 1}, {1, 2})};
  EXPECT_TRUE(has_weights(load(comfy + comfy_marker(R"({"format":"int8_tensorwise"})")), {2, 8}, want));
  EXPECT_TRUE(fails(load(comfy + comfy_marker(R"({"format":"int8_tensorwise","convrot":true})")),
                    StatusCode::unsupported, {"convrot"}));
  EXPECT_TRUE(
      has_weights(load({codes("l.weight._data"), f32_tensor("l.weight._scale", {2, 1}, {1, 2})}), {2, 8}, want));
  EXPECT_EQ(io::Checkpoint::open(folder())->layers(), std::vector<std::string>{"l"});
}

TEST_F(IntegerLayer, PairsOfInt4AreNotTakenForInt8OrFp4) {
  const auto pairs = [](int64_t n, int64_t k) { return (n + k) % 15 * 16 - 112 + ((3 * k) % 15 + 9) % 16; };
  const Tensors chatglm{integer_table<int8_t>("l.weight", "I8", 8, 32, pairs), varied("l.weight_scale", "F16", {8})};
  EXPECT_TRUE(fails(load(chatglm), StatusCode::unsupported, {"ChatGLM", "config.json"}));
  put("config.json", R"({"quantization_bit":4})");
  EXPECT_TRUE(fails(load(chatglm), StatusCode::unsupported, {"quantization_bit 4"}));
  put("config.json", R"({"quantization_bit":8})");
  EXPECT_TRUE(load(chatglm).ok());

  const Tensors mxint4{varied("l.weight_packed", "U8", {4, 16}), varied("l.weight_scale", "U8", {4, 1})};
  for (
      const char* config :
      {R"({"quant_method":"auto-round","data_type":"mx_int","bits":4})",
       R"({"quant_method":"auto-round","data_type":"mx_fp","bits":4,"extra_config":{"l":{"data_type":"mx_int4"}}})",
       R"({"quant_method":"compressed-tensors","config_groups":{"a":{"weights":{"type":"float","num_bits":4,"group_size":32}},
            "b":{"weights":{"type":"int","num_bits":4,"group_size":32,"scale_dtype":"torch.uint8"}}}})",
       R"({"quant_method":"compressed-tensors","format":"mxint4-pack-quantized",
            "config_groups":{"a":{"weights":{"type":"float","num_bits":4,"group_size":32}}}})"}) {
    configure(config);
    EXPECT_TRUE(fails(load(mxint4), StatusCode::unsupported, {"int", "does not read"})) << config;
  }
  configure(R"({"quant_method":"w4afp8"})");
  EXPECT_TRUE(fails(load(chatglm), StatusCode::unsupported, {"w4afp8"}));
}

TEST_F(IntegerLayer, AutoRoundsStreamsOfFiveToSevenBits) {
  for (int64_t bits = 5; bits <= 7; ++bits) {
    for (const auto& [keys, less] :
         {std::pair(R"("quant_method":"auto-round","packing_format":"auto_round")", 0),
          std::pair(R"("quant_method":"auto-round","packing_format":"auto_round:auto_gptq")", 1),
          std::pair(R"("quant_method":"gptq","provider":"auto-round")", 1)}) {
      const PackedCase c{bits, 32, 64, 32, true};
      const int64_t offset = less;
      configure(R"({"group_size":32,"bits":)" + std::to_string(bits) + "," + keys + "}");
      const Tensors parts{
          bit_lines(
              "l.qweight", 32, 64, bits, [&](auto n, auto k) { return c.code(n, k); }, true, true),
          bit_lines("l.qzeros", 2, 32, bits, [&](auto g, auto n) { return c.zero(n, g) + 256 - offset; }),
          integer_table<float>("l.scales", "F32", 2, 32, [](auto g, auto n) { return whole_scale(n, g); })};
      EXPECT_TRUE(has_weights(load(parts), {32, 64}, c)) << keys << bits;
    }
  }
}

}  // namespace
}  // namespace scant::test
