// Which instruction sets this build and this machine can run.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "scant/core/names.hpp"

#if defined(__x86_64__) && defined(__GNUC__)
#define SCANT_DETAIL_X86 1
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__ARM_NEON) && defined(__GNUC__)
#define SCANT_DETAIL_NEON 1
#if defined(__linux__)
#include <sys/auxv.h>
#elif defined(__APPLE__)
#include <sys/sysctl.h>
#endif
#endif

namespace scant::cpu {

enum class Isa : uint8_t {
  scalar = 0,     // plain C++, for any CPU
  avx2 = 1,       // with FMA and F16C
  avx512 = 2,     // F, BW, DQ and VL; VNNI is used where present, and so is BF16 on AMD
  neon = 3,       // on AArch64, with nothing beyond Armv8.0-A
  avx_vnni = 4,   // AVX2 with AVX-VNNI; it ranks below avx512
  amx = 5,        // avx512 with AMX's bf16 and int8 tiles, on Linux. A context takes it only if it is named
  neon_dot = 6,   // with the dot product
  neon_i8mm = 7,  // and i8mm
  neon_bf16 = 8,  // and BF16
};

}  // namespace scant::cpu

namespace scant::detail {

template <>
struct Names<cpu::Isa> {
  static constexpr const char* what = "isa";
  static constexpr const char* names[] = {"scalar", "avx2",     "avx512",    "neon",     "avx_vnni",
                                          "amx",    "neon_dot", "neon_i8mm", "neon_bf16"};
};

// A set of the features below. Each includes those that it builds on.
using CpuFeatures = uint32_t;
inline constexpr CpuFeatures cpu_any = 0;
inline constexpr CpuFeatures cpu_amd = 1U << 0U;
// What kernels ask for, where several ISAs have it.
inline constexpr CpuFeatures cpu_simd = 1U << 1U;                 // vectors with byte shuffles and 16-bit products
inline constexpr CpuFeatures cpu_byte_dot = 1U << 2U | cpu_simd;  // dot_bytes(), for bytes of `a` below 128
inline constexpr CpuFeatures cpu_bf16_dot = 1U << 3U | cpu_simd;  // dot_bf16()
inline constexpr CpuFeatures cpu_avx2 = 1U << 4U | cpu_simd;
inline constexpr CpuFeatures cpu_vnni = 1U << 5U | cpu_avx2 | cpu_byte_dot;  // dot_i16(), and dot_bytes() of any bytes
// The targets.
inline constexpr CpuFeatures cpu_avx_vnni = 1U << 6U | cpu_vnni;
inline constexpr CpuFeatures cpu_avx512 = 1U << 7U | cpu_avx2;
inline constexpr CpuFeatures cpu_avx512_vnni = 1U << 8U | cpu_avx512 | cpu_vnni;
inline constexpr CpuFeatures cpu_avx512_bf16 = 1U << 9U | cpu_avx512_vnni | cpu_bf16_dot;
inline constexpr CpuFeatures cpu_amx = 1U << 10U | cpu_avx512_vnni;  // it has dot_bf16() too, but a slow one
inline constexpr CpuFeatures cpu_neon = 1U << 11U | cpu_simd;
inline constexpr CpuFeatures cpu_neon_dot = 1U << 12U | cpu_neon | cpu_byte_dot;
inline constexpr CpuFeatures cpu_neon_i8mm = 1U << 13U | cpu_neon_dot;
inline constexpr CpuFeatures cpu_neon_bf16 = 1U << 14U | cpu_neon_i8mm | cpu_bf16_dot;

inline constexpr CpuFeatures all_but_amx = ~cpu_amx | cpu_avx512_vnni;

constexpr bool has_features(CpuFeatures has, CpuFeatures needs) { return (has & needs) == needs; }

struct IsaFeatures {
  CpuFeatures needed;
  CpuFeatures allowed;  // under Options::max_isa
};

// In the order of cpu::Isa.
inline constexpr IsaFeatures isa_features[] = {
    {cpu_any, cpu_any},           {cpu_avx2, cpu_avx2},           {cpu_avx512, cpu_avx512_bf16 | cpu_avx_vnni},
    {cpu_neon, cpu_neon},         {cpu_avx_vnni, cpu_avx_vnni},   {cpu_amx, cpu_amx | cpu_avx512_bf16 | cpu_avx_vnni},
    {cpu_neon_dot, cpu_neon_dot}, {cpu_neon_i8mm, cpu_neon_i8mm}, {cpu_neon_bf16, cpu_neon_bf16}};

// The better of two that one machine can have comes later.
inline constexpr cpu::Isa ranked_isas[] = {cpu::Isa::scalar,   cpu::Isa::avx2,      cpu::Isa::avx_vnni,
                                           cpu::Isa::avx512,   cpu::Isa::amx,       cpu::Isa::neon,
                                           cpu::Isa::neon_dot, cpu::Isa::neon_i8mm, cpu::Isa::neon_bf16};

// A value that names no ISA needs more than any machine has, and allows nothing.
constexpr IsaFeatures features_of(cpu::Isa isa) {
  return static_cast<std::size_t>(isa) < std::extent_v<decltype(isa_features)> ? isa_features[static_cast<int>(isa)]
                                                                               : IsaFeatures{~cpu_any, cpu_any};
}

constexpr cpu::Isa best_isa_with(CpuFeatures features) {
  cpu::Isa best = cpu::Isa::scalar;
  for (const cpu::Isa isa : ranked_isas) best = has_features(features, features_of(isa).needed) ? isa : best;
  return best;
}

#ifdef SCANT_DETAIL_X86
// Asks cpuid itself, since clang 14's __builtin_cpu_supports does not know F16C.
inline CpuFeatures detect_cpu() {
  const auto has = has_features;
  unsigned a = 0;
  unsigned b = 0;
  unsigned c = 0;
  unsigned d = 0;
  CpuFeatures found = __get_cpuid(0, &a, &b, &c, &d) != 0 && b == signature_AMD_ebx ? cpu_amd : cpu_any;
  constexpr unsigned fma_osxsave_avx_f16c = 1U << 12U | 1U << 27U | 1U << 28U | 1U << 29U;
  if (__get_cpuid(1, &a, &b, &c, &d) == 0 || !has(c, fma_osxsave_avx_f16c)) return found;
  unsigned saved = 0;  // the registers that the system keeps across a context switch
  __asm__ volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
  if (__get_cpuid_count(7, 0, &a, &b, &c, &d) == 0 || !has(saved, 0x6) || !has(b, 1U << 5U)) return found;
  unsigned later = 0;  // subleaf 1
  unsigned unused[3] = {};
  if (a >= 1) __get_cpuid_count(7, 1, &later, unused, unused + 1, unused + 2);
  found |= has(later, 1U << 4U) ? cpu_avx_vnni : cpu_avx2;
  constexpr unsigned avx512_f_dq_bw_vl = 1U << 16U | 1U << 17U | 1U << 30U | 1U << 31U;
  if (!has(saved, 0xE0) || !has(b, avx512_f_dq_bw_vl)) return found;
  if (!has(c, 1U << 11U)) return found | cpu_avx512;
  if (!has(later, 1U << 5U)) return found | cpu_avx512_vnni;
#ifdef __linux__
  constexpr unsigned amx_bf16_tile_int8 = 1U << 22U | 1U << 24U | 1U << 25U;
  if (has(saved, 0x60000) && has(d, amx_bf16_tile_int8)) found |= cpu_amx;
#endif
  return found | cpu_avx512_bf16;
}
#elif defined(SCANT_DETAIL_NEON) && defined(__linux__)
// The bits are HWCAP_ASIMDDP, HWCAP2_I8MM and HWCAP2_BF16, which older headers lack.
inline CpuFeatures detect_cpu() {
  if ((getauxval(AT_HWCAP) >> 20U & 1U) == 0) return cpu_neon;
  if ((getauxval(AT_HWCAP2) >> 13U & 1U) == 0) return cpu_neon_dot;
  return (getauxval(AT_HWCAP2) >> 14U & 1U) == 0 ? cpu_neon_i8mm : cpu_neon_bf16;
}
#elif defined(SCANT_DETAIL_NEON) && defined(__APPLE__)
// It does not ask for BF16, whose dot product an M2 is reported to run at half the rate of its f32 FMA.
inline CpuFeatures detect_cpu() {
  const auto has = [](const char* name) {
    int value = 0;
    std::size_t size = sizeof value;
    return sysctlbyname(name, &value, &size, nullptr, 0) == 0 && value != 0;
  };
  if (!has("hw.optional.arm.FEAT_DotProd")) return cpu_neon;
  return has("hw.optional.arm.FEAT_I8MM") ? cpu_neon_i8mm : cpu_neon_dot;
}
#elif defined(SCANT_DETAIL_NEON)
inline CpuFeatures detect_cpu() { return cpu_neon; }
#else
inline CpuFeatures detect_cpu() { return cpu_any; }
#endif

// cpuid traps in a virtual machine, so ask once.
inline CpuFeatures cpu_features() {
  static const CpuFeatures features = detect_cpu();
  return features;
}

inline bool cpu_has(CpuFeatures needs) { return has_features(cpu_features(), needs); }

// Linux kills a process that uses AMX before it has asked for the tiles' state. It refuses if a thread's alternate
// signal stack is too small for that state, and once it has agreed, sigaltstack() refuses such stacks.
inline bool is_granted_amx() {
#if defined(SCANT_DETAIL_X86) && defined(__linux__)
  static const bool granted = [] {
    constexpr int64_t arch_prctl = 158;
    constexpr int64_t request_permission = 0x1023;
    constexpr int64_t tile_data = 18;
    int64_t result = arch_prctl;
    __asm__ volatile("syscall" : "+a"(result) : "D"(request_permission), "S"(tile_data) : "rcx", "r11", "memory");
    return result == 0;
  }();
  return granted;
#else
  return false;
#endif
}

}  // namespace scant::detail

namespace scant::cpu {

// Whether this build has kernels for the ISA, and this machine can run them.
inline bool supports(Isa isa) { return detail::cpu_has(detail::features_of(isa).needed); }

// What a context takes by default, and so never amx.
inline Isa best_isa() { return detail::best_isa_with(detail::cpu_features() & detail::all_but_amx); }

}  // namespace scant::cpu
