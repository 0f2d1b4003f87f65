// The card's narrow floats and its NaNs, written apart from scant's own conversions so that each checks the other.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>

namespace scant::test::emulator {

template <class To, class From>
To same_bits_as(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof(to));
  return to;
}

// The card's arithmetic keeps neither the sign nor the payload of a NaN.
inline float canonical(float value) { return std::isnan(value) ? same_bits_as<float>(0x7FFFFFFFU) : value; }

// Rounds to nearest even. Whatever is too large gets the code `Top`: infinity, or the largest finite value.
template <int Exponent, int Mantissa, uint32_t Top>
uint32_t rounded(double value) {
  constexpr uint32_t sign_bit = 1U << (Exponent + Mantissa);
  constexpr uint64_t rebias = uint64_t{1024 - (1 << (Exponent - 1))} << 52U;
  constexpr uint64_t first_normal = rebias + (uint64_t{1} << 52U);
  constexpr int dropped = 52 - Mantissa;
  if (std::isnan(value)) return sign_bit - 1;
  const auto magnitude = same_bits_as<uint64_t>(std::fabs(value));
  uint64_t code = 0;
  if (magnitude >= first_normal) {
    code = (magnitude - rebias + (uint64_t{1} << (dropped - 1)) - 1 + (magnitude >> dropped & 1U)) >> dropped;
  } else {
    // The last bit of this double weighs one subnormal step, so adding it does the rounding.
    constexpr uint64_t anchor = first_normal + (uint64_t{dropped} << 52U);
    code = same_bits_as<uint64_t>(std::fabs(value) + same_bits_as<double>(anchor)) - anchor;
  }
  return static_cast<uint32_t>(std::min<uint64_t>(code, Top)) | (std::signbit(value) ? sign_bit : 0);
}

inline uint32_t to_bf16(double value) { return rounded<8, 7, 0x7F80>(value); }
inline uint32_t to_f16(double value) { return rounded<5, 10, 0x7C00>(value); }
inline uint32_t to_e4m3(double value) { return rounded<4, 3, 0x7E>(value); }
inline uint32_t to_e5m2(double value) { return rounded<5, 2, 0x7B>(value); }

// Both take the low half.
inline float from_bf16(uint32_t pair) { return same_bits_as<float>(pair << 16U); }

inline float from_f16(uint32_t pair) {
  const uint32_t magnitude = pair & 0x7FFFU;
  const uint32_t normal = (magnitude << 13U) + ((magnitude >= 0x7C00 ? 255U - 31U : 127U - 15U) << 23U);
  const auto subnormal = same_bits_as<uint32_t>(static_cast<float>(static_cast<int>(magnitude)) * 0x1p-24F);
  return same_bits_as<float>((magnitude < 0x400 ? subnormal : normal) | (pair & 0x8000U) << 16U);
}

}  // namespace scant::test::emulator
