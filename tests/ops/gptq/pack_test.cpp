#include <string>

#include "support/assertions.hpp"
#include "support/executors.hpp"
#include "support/gptq_layer.hpp"
#include "support/random.hpp"
#include "support/target.hpp"

namespace scant::test {
namespace {

SCANT_TARGET_SUITE(Pack, every_target({"sm90"}));
SCANT_TARGET_SUITE(HostPack, host_targets());
SCANT_TARGET_SUITE(PackThreads, cpu_targets());

static_assert(planes_of<7>.size() == 3 && planes_of<7>[1].width == 2 && planes_of<7>[2].offset == 6);
static_assert(is_planar_only(5) && !is_planar_only(3));

// Every packing at each of its widths, along both axes.
std::vector<PackOptions> all_options(const Target& target) {
  std::vector<PackOptions> all;
  for (const GptqLayout layout : every_gptq_layout(-1)) {
    if (layout.format == GptqFormat::gptq) continue;
    for (const PackAxis axis : {PackAxis::rows, PackAxis::cols}) {
      all.push_back(options_for(layout, axis));
      all.back().backend = target.backend();
    }
  }
  return all;
}

std::string describe(const PackOptions& o) {
  return std::to_string(o.bits) + " bits, " + name(o.packing) + ", " + name(o.axis);
}

Grid sequences(const PackOptions& o, int64_t count, int64_t length, DType dtype = DType::u8) {
  const auto seed = static_cast<uint64_t>(count * length + o.bits);
  return o.axis == PackAxis::rows ? random_integers(o.bits, length, count, seed, dtype)
                                  : random_integers(o.bits, count, length, seed, dtype);
}

// pack() or unpack() from x to y, both in the target's memory.
Status reorder(const Target& target, bool packs, const View& x, const MutView& y, const PackOptions& o) {
  return target.run([&](const Context& ctx) {
    return packs ? pack(ctx, x, y, target.options(o)) : unpack(ctx, x, y, target.options(o));
  });
}

// Both ways, against the definition.
testing::AssertionResult round_trips(Target target, const Grid& codes, const PackOptions& o,
                                     Placement of_codes = Placement::packed, Placement of_words = Placement::packed) {
  const Grid want = packed_by_definition(codes, o);
  const Grid words = blank_like(want, of_words);
  const Grid back = blank_like(codes, of_codes);
  auto result = succeeded(reorder(target, true, target.place(codes.placed(of_codes)), target.place_output(words), o));
  if (result) result = same_bits(words, want) << " in the words";
  if (result) result = succeeded(reorder(target, false, target.place(words), target.place_output(back), o));
  if (result) result = same_bits(back, codes) << " in the codes";
  return result << ": " << describe(o) << ", " << codes.rows() << " by " << codes.cols();
}

// The formats' own examples, which hold the oracle's packer to account too.
TEST_P(Pack, GivesTheKnownWordsForACountingSequence) {
  const auto words_of = [&](int bits, Packing packing) {
    Grid codes(DType::i32, 32, 1);
    for (uint32_t i = 0; i < 32; ++i) codes.set(i, 0, i % (1U << bits));
    const Grid words(DType::i32, bits, 1);
    EXPECT_TRUE(
        succeeded(reorder(target(), true, target().place(codes), target().place_output(words), {bits, packing})));
    EXPECT_TRUE(same_bits(words, packed_by_definition(codes, {bits, packing})));
    const auto* first = static_cast<const uint32_t*>(words.view().data());
    return std::vector<uint32_t>(first, first + bits);
  };
  using Words = std::vector<uint32_t>;
  EXPECT_EQ(words_of(3, Packing::classic), (Words{0x88FAC688, 0xC688FAC6, 0xFAC688FA}));
  EXPECT_EQ(words_of(3, Packing::planar), (Words{0xE4E4E4E4, 0xE4E4E4E4, 0xF0F0F0F0}));
  EXPECT_EQ(words_of(5, Packing::planar), (Words{0x76543210, 0xFEDCBA98, 0x76543210, 0xFEDCBA98, 0xFFFF0000}));
}

TEST_P(Pack, AColumnOf320CodesTakesTenWordsForEachBit) {
  Grid codes(DType::u8, 320, 1);
  for (const PackOptions& o : all_options(target())) {
    if (o.axis == PackAxis::cols) continue;
    for (uint32_t k = 0; k < 320; ++k) codes.set(k, 0, k % (1U << o.bits));
    EXPECT_EQ(*packed_shape({320, 1}, o), (Dims{10 * o.bits, 1}));
    EXPECT_EQ(*unpacked_shape({10 * o.bits, 1}, o), (Dims{320, 1}));
    EXPECT_TRUE(round_trips(target(), codes, o));
  }
}

// The sizes straddle a vector, and the 512 sequences and 1024 codes that the CPU's kernels take at a time.
TEST_P(Pack, RoundTripsAtEveryWidth) {
  for (const PackOptions& o : all_options(target())) {
    const bool down = o.axis == PackAxis::rows;
    EXPECT_TRUE(round_trips(target(), sequences(o, down ? 581 : 2, down ? 32 : 1312), o));
    EXPECT_TRUE(round_trips(target(), sequences(o, 3, 33 * 32), o));
    EXPECT_TRUE(round_trips(target(), sequences(o, down ? 64 : 3, down ? 64 : 256), o));
    EXPECT_TRUE(round_trips(target(), sequences(o, o.bits == 5 ? 260 : 12, 96), o));
    if (o.packing == Packing::classic && o.bits != 3) {
      EXPECT_TRUE(round_trips(target(), sequences(o, 9, 32 + 32 / o.bits), o)) << "with a short last block";
    }
  }
}

TEST_P(Pack, TwoFourAndEightBitsAreTheSameInBothPackings) {
  for (PackOptions o : all_options(target())) {
    if (o.packing != Packing::classic || o.bits == 3) continue;
    const Grid codes = sequences(o, 17, 96);
    const Dims shape = *packed_shape(codes.view().shape(), o);
    const Grid classic(DType::u32, shape[0], shape[1]);
    const Grid planar = blank_like(classic);
    ASSERT_TRUE(succeeded(reorder(target(), true, target().place(codes), target().place_output(classic), o)));
    o.packing = Packing::planar;
    ASSERT_TRUE(succeeded(reorder(target(), true, target().place(codes), target().place_output(planar), o)));
    EXPECT_TRUE(same_bits(planar, classic)) << describe(o);
  }
}

TEST_P(Pack, TakesAnyPlacement) {
  const std::vector<PackOptions> all = all_options(target());
  std::size_t next = 0;
  for (const Placement placement : awkward_placements) {
    for (const int64_t length : {96, 96, 256, 256}) {  // ragged and whole, along each axis
      const PackOptions& o = all[next++ % all.size()];
      const Grid codes = o.axis == PackAxis::rows ? sequences(o, length / 4, 32) : sequences(o, 9, length);
      EXPECT_TRUE(round_trips(target(), codes, o, placement, Placement::packed)) << "codes " << placement;
      EXPECT_TRUE(round_trips(target(), codes, o, Placement::packed, placement)) << "words " << placement;
    }
  }
}

// Codes in place are unpacked by whole rows, and staged ones by strips of 512.
TEST_P(HostPack, TakesRowsWiderThanAStrip) {
  Random random(1);
  for (const PackOptions& o : all_options(target())) {
    if (o.axis != PackAxis::rows) continue;
    const Grid codes = sequences(o, random.between(513, 700), 32);
    EXPECT_TRUE(round_trips(target(), codes, o));
    const bool stages_codes = random.coin();
    EXPECT_TRUE(round_trips(target(), codes, o, stages_codes ? random.pick(awkward_placements) : Placement::packed,
                            stages_codes ? Placement::packed : random.pick(awkward_placements)));
  }
}

TEST_P(Pack, TakesShortBlocksOfAnyIntegerInAnyPlacement) {
  Random random(1);
  for (const Placement placement : awkward_placements) {
    for (const DType dtype : {DType::u8, DType::i16, DType::i32}) {
      const int bits = 2 << random.between(0, 2);
      const PackOptions options{bits, Packing::classic, random.coin() ? PackAxis::rows : PackAxis::cols};
      const Grid codes = sequences(options, 4, 32 + 32 / bits * random.between(0, 1), dtype);
      EXPECT_TRUE(round_trips(target(), codes, options, placement, random.pick(awkward_placements)));
    }
  }
}

TEST_P(HostPack, OffsetsHave64Bits) {
  if (!can_place_far_rows()) GTEST_SKIP() << "there is too little address space";
  for (const PackAxis axis : {PackAxis::rows, PackAxis::cols}) {
    EXPECT_TRUE(round_trips(target(), random_integers(5, 32, 64, 1), {5, Packing::planar, axis, target().backend()},
                            Placement::far_rows, Placement::far_rows));
  }
}

TEST_P(Pack, TakesCodesOfEveryIntegerType) {
  for (const PackAxis axis : {PackAxis::rows, PackAxis::cols}) {
    PackOptions o{7, Packing::planar, axis, target().backend()};
    EXPECT_TRUE(round_trips(target(), random_integers(7, 32, 96, 1, DType::i8), o));
    o.bits = 8;
    for (const DType dtype : {DType::u16, DType::i16, DType::u32, DType::i32}) {
      EXPECT_TRUE(round_trips(target(), random_integers(8, 32, 96, 2, dtype), o)) << name(dtype);
    }
    EXPECT_TRUE(round_trips(target(), random_integers(8, 32, 32, 3, DType::i32), o, Placement::col_gaps));

    // A Grid has no 64-bit elements, so each code is two words, of which the second is 0.
    const Grid bytes = random_integers(8, 32, 32, 4);
    Grid wide(DType::u32, 32, 64);
    for (int64_t i = 0; i < 2048; ++i) wide.set(i / 64, i % 64, i % 2 == 0 ? bytes.get(i / 64, i % 64 / 2) : 0);
    const auto as_i64 = [](const MutView& pairs) {
      return view(pairs.data(), DType::i64, {32, 32}).on(pairs.device());
    };
    const Grid want = packed_by_definition(bytes, o);
    const Grid words = blank_like(want);
    const Grid back = blank_like(wide);
    ASSERT_TRUE(succeeded(reorder(target(), true, as_i64(target().place(wide)), target().place_output(words), o)));
    EXPECT_TRUE(same_bits(words, want));
    ASSERT_TRUE(succeeded(reorder(target(), false, target().place(want), as_i64(target().place_output(back)), o)));
    EXPECT_TRUE(same_bits(back, wide));
  }
}

TEST_P(Pack, TakesEmptyMatrices) {
  const Context ctx = target().context();
  const PackOptions o{3, Packing::planar, PackAxis::rows, target().backend()};
  for (const Dims& shape : {Dims{0, 5}, Dims{32, 0}}) {
    const MutView codes = target().null_tensor(DType::u8, shape);
    const MutView words = target().null_tensor(DType::i32, *packed_shape(shape, o));
    EXPECT_TRUE(succeeded(pack(ctx, codes, words, o)));
    EXPECT_TRUE(succeeded(unpack(ctx, words, codes, o)));
  }
}

TEST_P(HostPack, RefusesABadCodeByPositionAndValue) {
  const Context ctx = target().context();
  const auto refuses = [&](auto code, int bits, const std::string& value) {
    for (const int64_t col : {1, 69}) {  // in a whole vector, and in the tail
      std::vector<decltype(code)> codes(32 * 70);
      codes[static_cast<std::size_t>(31 * 70 + col)] = code;
      const Grid words(DType::i32, bits, 70);
      const PackOptions o{bits, Packing::planar, PackAxis::rows, target().backend()};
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
      const Context ctx = target().with(executor).context();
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
        succeeded(unpack(target().with(reverse.executor()).context(), view(want, shape), view(back, {side, side}), o)));
    EXPECT_GT(reverse.widest_job(), 1);
  }
}

TEST(PackCalls, TakeTheWidthAsATemplateArgument) {
  const Context ctx = default_context();
  const Grid codes = random_integers(6, 32, 3, 1);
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
  const Grid codes = random_integers(2, 32, 8, 1);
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
}  // namespace scant::test
