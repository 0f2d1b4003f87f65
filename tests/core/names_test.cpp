#include "scant/core/names.hpp"

#include <gtest/gtest.h>

#include <initializer_list>

#include "scant/cpu/isa.hpp"
#include "scant/format/layout.hpp"
#include "support/assertions.hpp"

namespace scant::test {
namespace {

template <class Enum>
struct Named {
  Enum value;
  const char* text;
};

template <class Enum>
void expect_names(std::initializer_list<Named<Enum>> all) {
  for (const Named<Enum>& each : all) {
    EXPECT_STREQ(name(each.value), each.text);
    const Result<Enum> parsed = parse<Enum>(each.text);
    ASSERT_TRUE(succeeded(parsed));
    EXPECT_EQ(*parsed, each.value);
  }
}

TEST(Names, OfDtypesGoBothWays) {
  expect_names<DType>({{DType::f32, "f32"},
                       {DType::f16, "f16"},
                       {DType::bf16, "bf16"},
                       {DType::e4m3, "e4m3"},
                       {DType::e5m2, "e5m2"},
                       {DType::e2m1, "e2m1"},
                       {DType::e8m0, "e8m0"},
                       {DType::u8, "u8"},
                       {DType::i32, "i32"},
                       {DType::boolean, "bool"}});
}

TEST(Names, OfLayoutsGoBothWays) {
  expect_names<Scaling>({{Scaling::none, "none"},
                         {Scaling::tensor, "tensor"},
                         {Scaling::row, "row"},
                         {Scaling::block_1x128, "1x128"},
                         {Scaling::block_128x128, "128x128"},
                         {Scaling::block_1x32, "1x32"},
                         {Scaling::block_1x16, "1x16"}});
  expect_names<Swizzle>({{Swizzle::none, "none"}, {Swizzle::tile_32_4_4, "32_4_4"}});
  expect_names<Nibbles>({{Nibbles::low_first, "low_first"}, {Nibbles::high_first, "high_first"}});
  expect_names<ScaleRounding>({{ScaleRounding::rceil, "rceil"},
                               {ScaleRounding::floor, "floor"},
                               {ScaleRounding::ceil, "ceil"},
                               {ScaleRounding::even, "even"}});
}

TEST(Names, OfIsasGoBothWays) {
  using cpu::Isa;
  expect_names<Isa>({{Isa::scalar, "scalar"},
                     {Isa::avx2, "avx2"},
                     {Isa::avx512, "avx512"},
                     {Isa::neon, "neon"},
                     {Isa::avx_vnni, "avx_vnni"},
                     {Isa::amx, "amx"},
                     {Isa::neon_dot, "neon_dot"},
                     {Isa::neon_i8mm, "neon_i8mm"},
                     {Isa::neon_bf16, "neon_bf16"}});
}

TEST(Names, AnUnknownTextIsRefusedWithItsKindAndTheChoices) {
  EXPECT_TRUE(refused(parse<DType>("e4m3fnuz"), "format is \"e4m3fnuz\""));
  EXPECT_TRUE(refused(parse<Scaling>(""), "scaling"));
  EXPECT_TRUE(refused(parse<ScaleRounding>("Floor"), "rounding"));
  EXPECT_TRUE(refused(parse<Nibbles>("low"), "low_first, high_first"));
}

TEST(Names, AnUnknownValueStillHasOne) { EXPECT_STREQ(name(static_cast<DType>(200)), "unknown"); }

}  // namespace
}  // namespace scant::test
