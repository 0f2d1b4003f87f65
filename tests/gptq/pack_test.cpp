#include <string>

#include "gptq/pack_oracle.hpp"
#include "support/assertions.hpp"
#include "support/executors.hpp"
#include "support/targets.hpp"

namespace scant::test::packing {
namespace {

SCANT_TARGET_SUITE(Pack, targets_and_reference());
SCANT_TARGET_SUITE(PackThreads, all_targets());

static_assert(planes_of<7>.size() == 3 && planes_of<7>[1].width == 2 && planes_of<7>[2].offset == 6);
static_assert(is_planar_only(5) && !is_planar_only(3));

// Every packing at each of its widths, along both axes.
std::vector<PackOptions> all_options(const Target& target) {
  std::vector<PackOptions> all;
  for (const GptqLayout layout : layouts_with(-1)) {
    if (layout.format == GptqFormat::gptq) continue;
    for (const PackAxis axis : {PackAxis::rows, PackAxis::cols}) {
      all.push_back(options_for(layout, axis));
      all.back().backend = backend_of(target);
    }
  }
  return all;
}

std::string describe(const PackOptions& o) {
  return std::to_string(o.bits) + " bits, " + name(o.packing) + ", " + name(o.axis);
}

Grid sequences(const PackOptions& o, int64_t count, int64_t length, DType dtype = DType::u8) {
  const auto seed = static_cast<uint64_t>(count * length + o.bits);
  return o.axis == PackAxis::rows ? random_codes(o.bits, length, count, seed, dtype)
                                  : random_codes(o.bits, count, length, seed, dtype);
}

// Both ways, against the definition.
testing::AssertionResult round_trips(const Context& ctx, const Grid& codes, const PackOptions& o,
                                     Placement of_codes = Placement::packed, Placement of_words = Placement::packed) {
  const Grid want = packed_by_definition(codes, o);
  const Grid words = blank_like(want, of_words);
  const Grid back = blank_like(codes, of_codes);
  testing::AssertionResult result = succeeded(pack(ctx, codes.placed(of_codes).view(), words.view(), o));
  if (result) result = same_bits(words, want) << " in the words";
  if (result) result = succeeded(unpack(ctx, words.view(), back.view(), o));
  if (result) result = same_bits(back, codes) << " in the codes";
  return result << ": " << describe(o) << ", " << codes.rows() << " by " << codes.cols();
}

TEST_P(Pack, GivesTheKnownWordsForACountingSequence) {
  const Context ctx = GetParam().make({}, {});
  const auto words_of = [&](int bits, Packing packing) {
    std::vector<int> codes(32);
    for (std::size_t i = 0; i < 32; ++i) codes[i] = static_cast<int>(i % (1U << bits));
    std::vector<uint32_t> words(static_cast<std::size_t>(bits));
    const PackOptions options{bits, packing, PackAxis::rows, backend_of(GetParam())};
    EXPECT_TRUE(succeeded(pack(ctx, view(codes, {32, 1}), view(words, {bits, 1}), options)));
    return words;
  };
  using Words = std::vector<uint32_t>;
  EXPECT_EQ(words_of(3, Packing::classic), (Words{0x88FAC688, 0xC688FAC6, 0xFAC688FA}));
  EXPECT_EQ(words_of(3, Packing::planar), (Words{0xE4E4E4E4, 0xE4E4E4E4, 0xF0F0F0F0}));
  EXPECT_EQ(words_of(5, Packing::planar), (Words{0x76543210, 0xFEDCBA98, 0x76543210, 0xFEDCBA98, 0xFFFF0000}));
}

TEST_P(Pack, AColumnOf320CodesTakesTenWordsForEachBit) {
  Grid codes(DType::u8, 320, 1);
  for (const PackOptions& o : all_options(GetParam())) {
    if (o.axis == PackAxis::cols) continue;
    for (uint32_t k = 0; k < 320; ++k) codes.set(k, 0, k % (1U << o.bits));
    EXPECT_EQ(*packed_shape({320, 1}, o), (Dims{10 * o.bits, 1}));
    EXPECT_EQ(*unpacked_shape({10 * o.bits, 1}, o), (Dims{320, 1}));
    EXPECT_TRUE(round_trips(GetParam().make({}, {}), codes, o));
  }
}

// The sizes straddle a vector, a strip of 512 sequences and a run of 1024 codes.
TEST_P(Pack, RoundTripsAtEveryWidth) {
  const Context ctx = GetParam().make({}, {});
  for (const PackOptions& o : all_options(GetParam())) {
    const bool down = o.axis == PackAxis::rows;
    EXPECT_TRUE(round_trips(ctx, sequences(o, down ? 581 : 2, down ? 32 : 1312), o));
    EXPECT_TRUE(round_trips(ctx, sequences(o, down ? 64 : 3, down ? 64 : 256), o));
    EXPECT_TRUE(round_trips(ctx, sequences(o, 3, 96), o));
    if (o.packing == Packing::classic && o.bits != 3) {
      EXPECT_TRUE(round_trips(ctx, sequences(o, 9, 32 + 32 / o.bits), o)) << "with a short last block";
    }
  }
}

TEST_P(Pack, TwoFourAndEightBitsAreTheSameInBothPackings) {
  const Context ctx = GetParam().make({}, {});
  for (PackOptions o : all_options(GetParam())) {
    if (o.packing != Packing::classic || o.bits == 3) continue;
    const Grid codes = sequences(o, 17, 96);
    const Dims shape = *packed_shape(codes.view().shape(), o);
    const Grid classic(DType::u32, shape[0], shape[1]);
    const Grid planar = blank_like(classic);
    ASSERT_TRUE(succeeded(pack(ctx, codes.view(), classic.view(), o)));
    o.packing = Packing::planar;
    ASSERT_TRUE(succeeded(pack(ctx, codes.view(), planar.view(), o)));
    EXPECT_TRUE(same_bits(planar, classic)) << describe(o);
  }
}

TEST_P(Pack, TakesAnyPlacement) {
  const Context ctx = GetParam().make({}, {});
  const std::vector<PackOptions> all = all_options(GetParam());
  std::size_t next = 0;
  for (const Placement placement : awkward_placements) {
    for (const int64_t length : {96, 96, 256, 256}) {  // ragged and whole, along each axis
      const PackOptions& o = all[next++ % all.size()];
      const Grid codes = o.axis == PackAxis::rows ? sequences(o, length / 4, 32) : sequences(o, 9, length);
      EXPECT_TRUE(round_trips(ctx, codes, o, placement, Placement::packed)) << "codes " << placement;
      EXPECT_TRUE(round_trips(ctx, codes, o, Placement::packed, placement)) << "words " << placement;
    }
  }
}

TEST_P(Pack, OffsetsHave64Bits) {
  if (!can_place_far_rows()) GTEST_SKIP() << "there is too little address space";
  for (const PackAxis axis : {PackAxis::rows, PackAxis::cols}) {
    EXPECT_TRUE(round_trips(GetParam().make({}, {}), random_codes(5, 32, 64, 1),
                            {5, Packing::planar, axis, backend_of(GetParam())}, Placement::far_rows,
                            Placement::far_rows));
  }
}

TEST_P(Pack, TakesCodesOfEveryIntegerType) {
  const Context ctx = GetParam().make({}, {});
  for (const PackAxis axis : {PackAxis::rows, PackAxis::cols}) {
    PackOptions o{7, Packing::planar, axis, backend_of(GetParam())};
    EXPECT_TRUE(round_trips(ctx, random_codes(7, 32, 96, 1, DType::i8), o));
    o.bits = 8;
    for (const DType dtype : {DType::u16, DType::i16, DType::u32, DType::i32}) {
      EXPECT_TRUE(round_trips(ctx, random_codes(8, 32, 96, 2, dtype), o)) << name(dtype);
    }
    EXPECT_TRUE(round_trips(ctx, random_codes(8, 32, 32, 3, DType::i32), o, Placement::col_gaps));

    const Grid bytes = random_codes(8, 32, 32, 4);
    const Grid want = packed_by_definition(bytes, o);
    std::vector<int64_t> wide;
    for (int64_t i = 0; i < 1024; ++i) wide.push_back(bytes.get(i / 32, i % 32));
    const Grid words = blank_like(want);
    ASSERT_TRUE(succeeded(pack(ctx, view(wide, {32, 32}), words.view(), o)));
    EXPECT_TRUE(same_bits(words, want));
    std::vector<int64_t> back(1024, -1);
    ASSERT_TRUE(succeeded(unpack(ctx, words.view(), view(back, {32, 32}), o)));
    EXPECT_EQ(back, wide);
  }
}

TEST_P(Pack, TakesEmptyMatrices) {
  const Context ctx = GetParam().make({}, {});
  const PackOptions o{3, Packing::planar, PackAxis::rows, backend_of(GetParam())};
  for (const Dims& shape : {Dims{0, 5}, Dims{32, 0}}) {
    const MutView codes = view(static_cast<uint8_t*>(nullptr), shape);
    const MutView words = view(static_cast<int32_t*>(nullptr), *packed_shape(shape, o));
    EXPECT_TRUE(succeeded(pack(ctx, codes, words, o)));
    EXPECT_TRUE(succeeded(unpack(ctx, words, codes, o)));
  }
}

TEST_P(Pack, RefusesABadCodeByPositionAndValue) {
  const Context ctx = GetParam().make({}, {});
  const auto refuses = [&](auto code, int bits, const std::string& value) {
    for (const int64_t col : {1, 69}) {  // in a whole vector, and in the tail
      std::vector<decltype(code)> codes(32 * 70);
      codes[static_cast<std::size_t>(31 * 70 + col)] = code;
      const Grid words(DType::i32, bits, 70);
      const PackOptions o{bits, Packing::planar, PackAxis::rows, backend_of(GetParam())};
      EXPECT_TRUE(refused(pack(ctx, view(codes, {32, 70}), words.view(), o),
                          "codes[31, " + std::to_string(col) + "] is " + value + ","));
      EXPECT_TRUE(words.untouched());
    }
  };
  for (int bits = 2; bits < 8; ++bits) refuses(static_cast<uint8_t>(1 << bits), bits, std::to_string(1 << bits));
  refuses(int8_t{-128}, 8, "-128");
  refuses(uint16_t{256}, 8, "256");
  refuses(int32_t{-1}, 4, "-1");
  refuses(int64_t{1} << 40, 4, "1099511627776");
  refuses(~uint64_t{0}, 8, "18446744073709551615");
}

TEST_P(PackThreads, GiveTheSameBitsAndFindABadCodeInAnyTask) {
  const int64_t side = 544;  // more than one task's share
  std::vector<uint8_t> codes(side * side);
  Random random(1);
  for (uint8_t& code : codes) code = static_cast<uint8_t>(random.bits() >> 27U);
  for (const PackAxis axis : {PackAxis::rows, PackAxis::cols}) {
    PackOptions o{5, Packing::planar, axis, "reference"};
    const Dims shape = *packed_shape({side, side}, o);
    std::vector<uint32_t> want(codes.size() * 5 / 32);
    ASSERT_TRUE(succeeded(pack(default_context(), view(codes, {side, side}), view(want, shape), o)));
    o.backend = {};
    for_each_executor([&](const Executor& executor) {
      const Context ctx = GetParam().make(executor, {});
      std::vector<uint32_t> words(want.size());
      std::vector<uint8_t> back(codes.size());
      EXPECT_TRUE(succeeded(pack(ctx, view(codes, {side, side}), view(words, shape), o)));
      EXPECT_TRUE(succeeded(unpack(ctx, view(words, shape), view(back, {side, side}), o)));
      EXPECT_TRUE(words == want && back == codes) << name(axis);
      back[300 * side + 7] = 32;
      EXPECT_TRUE(refused(pack(ctx, view(back, {side, side}), view(words, shape), o), "codes[300, 7] is 32"));
    });
    ReverseExecutor reverse(3);
    std::vector<uint8_t> back(codes.size());
    EXPECT_TRUE(
        succeeded(unpack(GetParam().make(reverse.executor(), {}), view(want, shape), view(back, {side, side}), o)));
    EXPECT_GT(reverse.widest_job(), 1);
  }
}

TEST(PackCalls, TakeTheWidthAsATemplateArgument) {
  const Context ctx = default_context();
  const Grid codes = random_codes(6, 32, 3, 1);
  const Grid words(DType::i32, 6, 3);
  const Grid back = blank_like(codes);
  EXPECT_TRUE(refused(pack<6>(ctx, codes.view(), words.view(), {5}), "options.bits is 5"));
  ASSERT_TRUE(succeeded(pack<6>(ctx, codes.view(), words.view())));
  EXPECT_TRUE(same_bits(words, packed_by_definition(codes, {6})));
  ASSERT_TRUE(succeeded(unpack<6>(ctx, words.view(), back.view())));
  EXPECT_TRUE(same_bits(back, codes));
}

TEST(PackCalls, RefuseBadArgumentsAndWriteNothing) {
  const Context ctx = default_context();
  const Grid codes = random_codes(2, 32, 8, 1);
  const Grid words(DType::i32, 4, 8);
  const View c = codes.view();
  const MutView w = words.view();
  for (const int bits : {-1, 0, 1, 9}) EXPECT_TRUE(refused(pack(ctx, c, w, {bits}), "bits is"));
  for (const int bits : {5, 6, 7}) EXPECT_TRUE(refused(pack(ctx, c, w, {bits, Packing::classic}), "bits is"));
  EXPECT_TRUE(refused(pack(ctx, c, w, {4, static_cast<Packing>(2)}), "packing is 2"));
  EXPECT_TRUE(refused(pack(ctx, c, w, {4, Packing::planar, static_cast<PackAxis>(2)}), "axis is 2"));
  EXPECT_TRUE(refused(pack(ctx, c, w, {4, Packing::planar, PackAxis::cols}), "multiple of 32 cols"));
  EXPECT_TRUE(refused(pack(ctx, c.slice(0, 0, 12), w, {4, Packing::classic}), "multiple of 8 rows"));
  EXPECT_TRUE(refused(pack(ctx, c, w, {3}), "words has shape [4, 8], but must be [3, 8]"));
  EXPECT_TRUE(refused(pack(ctx, c.reshaped({256}), w, {4}), "2 axes"));
  EXPECT_TRUE(refused(pack(ctx, {}, w, {4}), "codes is absent"));
  EXPECT_TRUE(refused(pack(ctx, c.on(Device(DeviceKind::cuda)), w, {4}), "codes is on device"));
  EXPECT_TRUE(refused(pack(ctx, view(c.data(), DType::e4m3, {32, 8}), w, {4}), "integer"));
  EXPECT_TRUE(refused(pack(ctx, c, view(w.data(), DType::i16, {4, 8}), {4}), "i32 or u32"));
  EXPECT_TRUE(refused(pack(ctx, c, view(w.data(), DType::i32, {4, 8}, {0, 1}), {4}), "must not overlap"));
  EXPECT_TRUE(refused(pack(ctx, view(w.data(), DType::u8, {32, 1}), view(w.data(), DType::i32, {4, 1}), {4}),
                      "words overlaps codes"));
  EXPECT_TRUE(refused(pack(quant_only_context(), c, w, {4}), "no backend", StatusCode::unsupported));
  EXPECT_TRUE(words.untouched());

  const Grid back(DType::i8, 32, 8);
  EXPECT_TRUE(refused(unpack(ctx, w, back.view(), {3}), "multiple of 3 rows"));
  EXPECT_TRUE(refused(unpack(ctx, w, back.view(), {3, Packing::classic}), "multiple of 3 rows"));
  EXPECT_TRUE(refused(unpack(ctx, w, back.view(), {2}), "codes has shape [32, 8], but must be [64, 8]"));
  EXPECT_TRUE(refused(unpack(ctx, Grid(DType::i32, 8, 8).view(), back.view(), {8}), "u8 or wider"));
  EXPECT_TRUE(refused(unpack(ctx, Grid(DType::i64, 4, 8).view(), back.view(), {4}), "i32 or u32"));
  EXPECT_TRUE(back.untouched());
  EXPECT_TRUE(refused(packed_shape({-32, 1}, {4}), "negative"));
}

}  // namespace
}  // namespace scant::test::packing
