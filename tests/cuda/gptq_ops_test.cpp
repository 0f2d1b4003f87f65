// What only a card does with GPTQ layers: reporting bad values after the fact, and repacking for its tensor cores.
#include <cmath>

#include "cuda/machine.hpp"
#include "fixture/fixture.hpp"
#include "scant/exceptions.hpp"
#include "scant/matmul.hpp"
#include "support/assertions.hpp"
#include "support/gptq_layer.hpp"
#include "support/gptq_oracle.hpp"
#include "support/random.hpp"

namespace scant::test {
namespace {

SCANT_MACHINE_SUITE(GptqOps, "sm90");

testing::AssertionResult holds_weights(const Machine& machine, const Operand& w, const PlainLayer& plain, DType dtype) {
  return same_bits(run_dequantize(machine, w, dtype), dequantize_by_definition(plain, dtype)) << ": " << plain;
}

TEST_P(GptqOps, PackReportsACodeThatDoesNotFit) {
  const Context ctx = machine().context();
  const auto packed = [&](DType dtype, int bits, PackAxis axis, uint32_t code) {
    const PackOptions options{bits, Packing::planar, axis};
    Grid codes = random_integers(2, 32, 32, 1, dtype);
    codes.set(30, 29, code);
    const Dims shape = or_throw(packed_shape({32, 32}, options));
    const MutView words = machine().place_output(Grid(DType::i32, shape[0], shape[1]));
    return machine().finish(ctx, pack(ctx, machine().place(codes), words, options));
  };
  for (const PackAxis axis : {PackAxis::rows, PackAxis::cols}) {
    EXPECT_TRUE(refused(packed(DType::u8, 5, axis, 32), "range, 32"));
    EXPECT_TRUE(refused(packed(DType::i8, 8, axis, 0xFE), "range, -2"));
    EXPECT_TRUE(refused(packed(DType::i16, 8, axis, 0xFF00), "range, -256"));
    EXPECT_TRUE(refused(packed(DType::i32, 3, axis, 8), "range, 8"));
    EXPECT_TRUE(succeeded(packed(DType::u8, 5, axis, 31)));
  }
}

TEST_P(GptqOps, ABadGroupMakesItsColumnNanAndIsReported) {
  const Context ctx = machine().context();
  for (const int32_t group : {2, -1, INT32_MIN}) {
    PackedLayer layer = random_layer({GptqFormat::gptq, 4, 32}, 8, 64, Grouping::shuffled).packed();
    layer.g_idx.set(0, 9, static_cast<uint32_t>(group));
    const Operand w = layer.operand_on(machine());
    for (const DType dtype : {DType::f32, DType::bf16}) {
      const Grid got(dtype, 8, 64);
      EXPECT_TRUE(refused(machine().finish(ctx, dequantize(ctx, w, machine().place_output(got))),
                          "g_idx holds " + std::to_string(group)));
      for (int64_t k = 0; k < 64; ++k) EXPECT_EQ(std::isnan(got.value(7, k)), k == 9);
    }
    EXPECT_TRUE(refused(repacked_bytes(ctx, w), "g_idx[9] is " + std::to_string(group)));
  }
}

TEST_P(GptqOps, RepackKeepsTheWeightsOfALayerThatLiesAnywhere) {
  Random random(3);
  const int64_t sizes[] = {-1, 7, 32, 48, 64, 104};
  for (int i = 0; i < 30; ++i) {
    const GptqLayout layout = gptq_decoder_layouts(sizes[i % 6])[static_cast<std::size_t>(i % 8)];
    const PlainLayer plain = random_layer(layout, random.between(1, 36), random.coin() ? 104 : 128,
                                          static_cast<Grouping>(i % 5), i % 7 == 0 ? DType::f32 : DType::f16);
    const Operand w = plain
                          .packed({Placement::misaligned, random.pick(awkward_placements),
                                   random.pick(awkward_placements), random.pick(awkward_placements)})
                          .operand_on(machine());
    const Operand copy = run_repack(machine(), w);
    EXPECT_TRUE(multiplies(machine(), {2, plain}, copy, "mma stream"));
    EXPECT_TRUE(holds_weights(machine(), copy, plain, DType::f16));
    EXPECT_EQ(or_throw(repacked_bytes(machine().context(), copy)), 0);
    const Operand part = run_repack(machine(), or_throw(copy.cropped(plain.rows, 41)));
    EXPECT_TRUE(holds_weights(machine(), part, cropped(plain, plain.rows, 41), DType::f32));
  }
}

TEST_P(GptqOps, RepackSortsAndPadsOnlyWhatItMust) {
  const auto repacked = [&](Grouping grouping, int64_t size = 64) {
    const Operand w = random_layer({GptqFormat::gptq, 4, size}, 8, 256, grouping).packed().operand_on(machine());
    return detail::matrix_of(run_repack(machine(), w));
  };
  EXPECT_EQ(repacked(Grouping::spelled).sorted.length, 0);
  EXPECT_EQ(repacked(Grouping::shuffled).sorted.length, 256);
  EXPECT_EQ(repacked(Grouping::shuffled, 128).records.slots, 1);
  EXPECT_EQ(repacked(Grouping::shuffled).records.slots, 2);
  EXPECT_EQ(repacked(Grouping::uneven).records.slots, 4);
}

TEST_P(GptqOps, MakingAndConvertingLayersIsLeftToTheHost) {
  const Context ctx = machine().context();
  const Operand w = random_layer({GptqFormat::gptq, 4, 32}, 8, 32).packed().operand_on(machine());
  const auto on_host = [](const Status& status) {
    return refused(status, "only on the host", StatusCode::unsupported);
  };
  const Grid any(DType::i32, 4, 8);
  const MutView words = machine().place(any);
  EXPECT_TRUE(on_host(quantize(ctx, w.scale(), w.gptq_layout(), {words, words, words})));
  EXPECT_TRUE(on_host(convert_gptq(ctx, w, GptqFormat::gptq_v2, words, words)));
  EXPECT_TRUE(on_host(convert_awq(ctx, words, words, GptqFormat::gptq, words, words)));
}

}  // namespace
}  // namespace scant::test
