// The instructions that kernels need beyond plain operators, in plain C++. This is the scalar ISA, and it defines what
// the same names do in the other ISAs. With 16 lanes it is the host emulation, which tests the AVX-512 kernels.

// Selects the few places where a kernel is written differently for NEON.
inline constexpr bool on_neon = false;

// Fused or not, as the ISA likes.
SCANT_DETAIL_INLINE F multiply_add(F a, F b, F c) { return a * b + c; }
// multiply_add() where `b` has the same value in all lanes.
SCANT_DETAIL_INLINE F multiply_add_uniform(F a, F b, F c) { return multiply_add(a, b, c); }

SCANT_DETAIL_INLINE F divide(F a, F b) {
  for (int i = 0; i < lanes; ++i) a[i] = detail::divide(a[i], b[i]);
  return a;
}

SCANT_DETAIL_INLINE float sum_of(F v) {
  float sum = 0;
  for (int i = 0; i < lanes; ++i) sum += v[i];
  return sum;
}

SCANT_DETAIL_INLINE uint32_t largest_of(I v) {
  uint32_t largest = 0;
  for (int i = 0; i < lanes; ++i) largest = v[i] > largest ? v[i] : largest;
  return largest;
}

// In each 16 bytes: words Parity and Parity + 2 of a, then of b.
template <int Parity>
SCANT_DETAIL_INLINE I alternate_words(I a, I b) {
  I v{};
  for (int i = 0; i < lanes; i += 4) {
    v[i] = a[i + Parity];
    v[i + 1] = a[i + Parity + 2];
    v[i + 2] = b[i + Parity];
    v[i + 3] = b[i + Parity + 2];
  }
  return v;
}

// Transposes a square whose entries are 16 bytes each.
SCANT_DETAIL_INLINE void transpose_quads(I (&rows)[lanes / 4]) {
  for (int i = 0; i < lanes / 4; ++i) {
    for (int j = 0; j < 4 * i; ++j) {
      const uint32_t upper = rows[j / 4][4 * i + j % 4];
      rows[j / 4][4 * i + j % 4] = rows[i][j];
      rows[i][j] = upper;
    }
  }
}

SCANT_DETAIL_INLINE I load_u8_as_u32(const uint8_t* from) {
  I v{};
  for (int i = 0; i < lanes; ++i) v[i] = from[i];
  return v;
}

SCANT_DETAIL_INLINE I load_i8_as_i32(const uint8_t* from) { return (load_u8_as_u32(from) ^ 128U) - 128U; }

SCANT_DETAIL_INLINE I load_u16_as_u32(const uint8_t* from) {
  I v{};
  for (int64_t i = 0; i < lanes; ++i) v[i] = read<uint16_t>(from + 2 * i);
  return v;
}

SCANT_DETAIL_INLINE W load_i8_as_i16(const uint8_t* from) {
  W v{};
  for (int i = 0; i < 2 * lanes; ++i) v[i] = static_cast<uint16_t>(from[i] < 128 ? from[i] : from[i] + 0xFF00);
  return v;
}

// Moves the fields into place, and lets one subtraction normalize the subnormals.
SCANT_DETAIL_INLINE F load_f16(const uint8_t* from) {
  const I half = load_u16_as_u32(from);
  const I fields = (half & 0x7FFFU) << 13U;
  const I exponent = half & 0x7C00U;
  const I normal = fields + (112U << 23U) + (equal(exponent, 0x7C00) & (112U << 23U));
  const I subnormal = as<I>(as<F>(fields + (113U << 23U)) - 0x1p-14F);
  return as<F>(select(equal(exponent, 0), subnormal, normal) | (half & 0x8000U) << 16U);
}

SCANT_DETAIL_INLINE Doubles load_doubles(const float* from) {
  return __builtin_convertvector(load<HalfF>(from), Doubles);
}

SCANT_DETAIL_INLINE Pair widen_f16(W halves) {
  uint8_t bytes[vector_bytes];
  store(bytes, halves);
  return {load_f16(bytes), load_f16(bytes + 2 * lanes)};
}

SCANT_DETAIL_INLINE void store_f16(uint8_t* to, F v) {
  for (int64_t i = 0; i < lanes; ++i) write_float(DType::f16, to + 2 * i, v[i]);
}

// Both narrow lanes whose values fit the smaller type.
SCANT_DETAIL_INLINE void store_u32_as_u16(uint8_t* to, I v) {
  for (int64_t i = 0; i < lanes; ++i) write(to + 2 * i, static_cast<uint16_t>(v[i]));
}

SCANT_DETAIL_INLINE void store_u16_as_u8(uint8_t* to, W v) {
  for (int i = 0; i < 2 * lanes; ++i) to[i] = static_cast<uint8_t>(v[i]);
}

// The values at even places, and those at odd places.
SCANT_DETAIL_INLINE Pair split_even_odd(Pair values) {
  float all[2 * lanes];
  store(all, values.low);
  store(all + lanes, values.high);
  Pair parts{};
  for (int i = 0; i < lanes; ++i) {
    parts.low[i] = all[2 * i];
    parts.high[i] = all[2 * i + 1];
  }
  return parts;
}

// Makes the compiler finish `v` here, in a register. Kernels use it to order their work; it changes no result.
template <class V>
SCANT_DETAIL_INLINE V compiler_barrier(V v) {
  return v;
}

// Signed words to signed bytes, with saturation. An ISA may shuffle them, and in_order() undoes that.
SCANT_DETAIL_INLINE B in_order(B packed) { return packed; }

SCANT_DETAIL_INLINE B pack_bytes(const I (&parts)[4]) {
  B v{};
  for (int i = 0; i < 4 * lanes; ++i) {
    v[i] = static_cast<uint8_t>(min(max(static_cast<int32_t>(parts[i / lanes][i % lanes]), -128), 127));
  }
  return v;
}

// Unsigned bytes times signed bytes, summed in pairs. No kernel lets this saturate.
SCANT_DETAIL_INLINE W multiply_byte_pairs(B a, B b) {
  W v{};
  for (int i = 0; i < vector_bytes; ++i) v[i / 2] = static_cast<uint16_t>(v[i / 2] + a[i] * static_cast<int8_t>(b[i]));
  return v;
}

// The rest serves the kernels on 16-bit lanes, which the scalar ISA does not run.

// The low halfword of each lane of `low`, under that of `high`.
SCANT_DETAIL_INLINE I join_u16(I low, I high) { return (low & 0xFFFFU) | high << 16U; }
// The low halfword of each lane of `low`, and the high halfword of `high`.
SCANT_DETAIL_INLINE I merge_u16(I low, I high) { return select(splat_u32(0xFFFFU), low, high); }

// Looks each byte up in its own 16 bytes of the table. An index is below 16, or else from 128 up and gives 0.
SCANT_DETAIL_INLINE B look_up(B table, B index) {
  B v{};
  for (int i = 0; i < vector_bytes; ++i) v[i] = index[i] < 128 ? table[(i & ~15) + (index[i] & 15)] : uint8_t{0};
  return v;
}

// Takes each index modulo the number of lanes. Only AVX-512 has lanes enough to make it useful.
SCANT_DETAIL_INLINE F look_up_floats(F table, I index) {
  F v{};
  for (int i = 0; i < lanes; ++i) v[i] = table[index[i] % lanes];
  return v;
}

SCANT_DETAIL_INLINE B repeat_16_bytes(const void* from) {
  B v{};
  for (int i = 0; i < vector_bytes; ++i) v[i] = static_cast<const uint8_t*>(from)[i % 16];
  return v;
}

// Each 16 bytes start with the Count words that lie `step` bytes apart.
template <int Count>
SCANT_DETAIL_INLINE B load_quads(const uint8_t* from, int64_t step) {
  I v{};
  for (int i = 0; i < lanes; ++i) v[i] = read<uint32_t>(from + i % Count * step);
  return as<B>(v);
}

// a * b / 2^15 on signed halfwords, rounded.
SCANT_DETAIL_INLINE W multiply_high(W a, W b) {
  for (int i = 0; i < 2 * lanes; ++i)
    a[i] = static_cast<uint16_t>((static_cast<int16_t>(a[i]) * static_cast<int16_t>(b[i]) + 0x4000) >> 15);
  return a;
}

// Signed halfwords, multiplied and summed in pairs.
SCANT_DETAIL_INLINE I multiply_i16_pairs(W a, W b) {
  I v{};
  for (int i = 0; i < 2 * lanes; ++i)
    v[i / 2] += static_cast<uint32_t>(static_cast<int16_t>(a[i]) * static_cast<int16_t>(b[i]));
  return v;
}

// VNNI: multiply_i16_pairs(), added to a sum.
SCANT_DETAIL_INLINE I dot_i16(I sum, W a, W b) { return sum + multiply_i16_pairs(a, b); }
// The next dot_i16() has one pair in memory, which the instruction itself broadcasts. NEON has that form too, but wants
// the halfwords of `a` in an order of its own, which in_dot_order() makes.
SCANT_DETAIL_INLINE W in_dot_order(W pairs) { return pairs; }
SCANT_DETAIL_INLINE I dot_i16(I sum, W a, const void* pair) {
  return dot_i16(sum, a, as<W>(splat_u32(read<uint32_t>(pair))));
}

// VNNI: sum plus the products of each lane's four unsigned and signed bytes. On NEON both are signed.
SCANT_DETAIL_INLINE I dot_bytes(I sum, B a, B b) {
  for (int i = 0; i < vector_bytes; ++i) sum[i / 4] += static_cast<uint32_t>(a[i] * static_cast<int8_t>(b[i]));
  return sum;
}
SCANT_DETAIL_INLINE I dot_bytes(I sum, B a, const void* quad) {
  return dot_bytes(sum, a, as<B>(splat_u32(read<uint32_t>(quad))));
}

// NEON: dot_bytes() over four vectors, for bytes of `a` that are below 32.
SCANT_DETAIL_INLINE I dot_small_bytes(const B (&a)[4], const B (&b)[4]) {
  I sum{};
  for (int v = 0; v < 4; ++v) sum = dot_bytes(sum, a[v], b[v]);
  return sum;
}

// AVX512-BF16: sum plus the products of each lane's two bf16. It reads subnormals as zero.
SCANT_DETAIL_INLINE F dot_bf16(F sum, I a, I b) {
  const auto flushed = [](I bits) { return as<F>(bits & ~equal(bits & f32_infinity, 0)); };
  sum += flushed(a & 0xFFFF0000U) * flushed(b & 0xFFFF0000U);
  return flushed(as<I>(sum + flushed(a << 16U) * flushed(b << 16U)));
}

// For x that is at most 0: x - floor(x). It is NaN for a NaN, and may be any finite value below min_power.
SCANT_DETAIL_INLINE F fraction_of(F x) {
  const F bounded = -as<F>(smaller(magnitudes(x), as<I>(floats(-min_power))));
  const F cut = __builtin_convertvector(__builtin_convertvector(bounded, SignedI), F);
  const F whole = cut + to_float(as<I>(cut > bounded));
  return as<F>(as<I>(bounded - whole) | (signed_above(magnitudes(x), f32_infinity) & f32_nan));
}

// For x that is at most 0: v * 2^floor(x), or 0 below min_power. Where x is NaN, v must be too, and so is the result.
SCANT_DETAIL_INLINE F times_power(F v, F x) {
  const F bounded = -as<F>(smaller(magnitudes(x), as<I>(floats(-min_power))));
  const SignedI cut = __builtin_convertvector(bounded, SignedI);
  const I whole = as<I>(cut) + as<I>(__builtin_convertvector(cut, F) > bounded);
  return v * as<F>((whole + 127U) << 23U & ~signed_above(magnitudes(x), bits_of(-min_power)));
}
