// The vector types of an ISA that has `lanes` floats in a register, and what plain operators can do with them.
// Integer lanes are unsigned, so that they may wrap; the functions that treat them as signed say so.

inline constexpr int64_t vector_bytes = 4 * lanes;

using F = float __attribute__((vector_size(vector_bytes)));
using I = uint32_t __attribute__((vector_size(vector_bytes)));  // words
using W = uint16_t __attribute__((vector_size(vector_bytes)));  // halfwords
using B = uint8_t __attribute__((vector_size(vector_bytes)));   // bytes
using SignedI = int32_t __attribute__((vector_size(vector_bytes)));
using SignedW = int16_t __attribute__((vector_size(vector_bytes)));
using Doubles = double __attribute__((vector_size(vector_bytes)));
using HalfF = float __attribute__((vector_size(vector_bytes / 2)));

// times_power() gives 0 below 2 to this power, so that products with its results are hardly ever subnormal, and slow.
inline constexpr float min_power = -100;

// The tile instructions. Only an ISA that may have them defines this.
struct Amx;
// Only NEON defines this. Word 2i + j of `sum` gains the products of the signed bytes in half i of a and half j of b.
I dot_byte_squares(I sum, B a, B b);

// 2 * lanes consecutive values.
struct Pair {
  F low;
  F high;
};

template <class To, class From>
SCANT_DETAIL_INLINE To as(From v) {
  return reinterpret_cast<To>(v);
}

template <class V>
SCANT_DETAIL_INLINE V load(const void* from) {
  V v;
  std::memcpy(&v, from, sizeof v);
  return v;
}

template <class V>
SCANT_DETAIL_INLINE void store(void* to, V v) {
  std::memcpy(to, &v, sizeof v);
}

SCANT_DETAIL_INLINE I splat_u32(uint32_t value) { return I{} + value; }
SCANT_DETAIL_INLINE F floats(float value) { return value - F{}; }

SCANT_DETAIL_INLINE I lane_numbers() {
  I numbers{};
  SCANT_DETAIL_UNROLL
  for (uint32_t i = 0; i < lanes; ++i) numbers[i] = i;
  return numbers;
}

SCANT_DETAIL_INLINE I magnitudes(F v) { return as<I>(v) & ~f32_sign; }
SCANT_DETAIL_INLINE F to_float(I signed_lanes) { return __builtin_convertvector(as<SignedI>(signed_lanes), F); }

// Masks are all ones where the test holds.
SCANT_DETAIL_INLINE I equal(I a, uint32_t b) { return as<I>(a == b); }

SCANT_DETAIL_INLINE I signed_above(I a, uint32_t b) { return as<I>(as<SignedI>(a) > static_cast<int32_t>(b)); }
SCANT_DETAIL_INLINE W signed_above(W a, W b) { return as<W>(as<SignedW>(a) > as<SignedW>(b)); }
SCANT_DETAIL_INLINE I select(I mask, I yes, I no) { return (mask & yes) | (~mask & no); }
SCANT_DETAIL_INLINE W signed_shift_right(W a, int bits) { return as<W>(as<SignedW>(a) >> bits); }

SCANT_DETAIL_INLINE I first_lanes(int64_t count) {
  return as<I>(as<SignedI>(lane_numbers()) < static_cast<int32_t>(count));
}

// The first half of a, and the second of b.
SCANT_DETAIL_INLINE F join_halves(F a, F b) {
  I second{};
  SCANT_DETAIL_UNROLL
  for (int i = lanes / 2; i < lanes; ++i) second[i] = ~0U;
  return as<F>(select(second, as<I>(b), as<I>(a)));
}

template <class V>
SCANT_DETAIL_INLINE V larger(V a, V b) {
  return a > b ? a : b;
}

template <class V>
SCANT_DETAIL_INLINE V smaller(V a, V b) {
  return a < b ? a : b;
}
