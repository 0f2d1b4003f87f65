// Which ISA a CPU gets under each cap, on models of CPUs and on this one.
#include "scant/cpu/isa.hpp"

#include <gmock/gmock.h>

#include "support/products.hpp"
#include "support/target.hpp"

namespace scant::test {
namespace {

cpu::Isa isa_under(cpu::Isa cap, detail::CpuFeatures has) {
  return detail::best_isa_with(has & detail::features_of(cap).allowed);
}

TEST(IsaCaps, GiveTheBestThatTheCpuHasUpToThem) {
  using cpu::Isa;
  constexpr detail::CpuFeatures alder_lake = detail::cpu_avx_vnni;
  constexpr detail::CpuFeatures zen4 = detail::cpu_avx512_bf16 | detail::cpu_amd;
  constexpr detail::CpuFeatures sapphire_rapids = detail::cpu_amx | detail::cpu_avx512_bf16 | detail::cpu_avx_vnni;
  EXPECT_EQ(isa_under(Isa::avx2, alder_lake), Isa::avx2);
  EXPECT_EQ(isa_under(Isa::avx512, alder_lake), Isa::avx_vnni);
  EXPECT_EQ(isa_under(Isa::amx, alder_lake), Isa::avx_vnni);
  EXPECT_EQ(isa_under(Isa::avx_vnni, zen4), Isa::avx2);
  EXPECT_EQ(isa_under(Isa::amx, zen4), Isa::avx512);
  EXPECT_EQ(isa_under(Isa::neon_bf16, sapphire_rapids), Isa::scalar);
  for (const Isa isa : {Isa::avx2, Isa::avx_vnni, Isa::avx512, Isa::amx})
    EXPECT_EQ(isa_under(isa, sapphire_rapids), isa);
  for (const Isa isa : {Isa::neon, Isa::neon_dot, Isa::neon_i8mm, Isa::neon_bf16})
    EXPECT_EQ(isa_under(isa, detail::cpu_neon_bf16), isa);
  EXPECT_EQ(isa_under(Isa::neon_bf16, detail::cpu_neon_dot), Isa::neon_dot);
  EXPECT_EQ(detail::best_isa_with(sapphire_rapids & detail::all_but_amx), Isa::avx512);
}

SCANT_TARGET_SUITE(VnniRows, TargetNames{"avx2", "avx_vnni", "avx512", "avx512_vnni"});

TEST_P(VnniRows, AreTakenJustWhereTheTargetHasVnni) {
  const bool has_vnni = GetParam().find("vnni") != std::string::npos;
  for (const int64_t m : gemv_and_gemm_rows) {
    const std::string kernel = kernel_for(target(), random_product({dense(DType::bf16), mxfp4}, {m, 4, 64}));
    EXPECT_EQ(kernel.find(", vnni") != std::string::npos, has_vnni) << kernel;
  }
}

}  // namespace
}  // namespace scant::test
