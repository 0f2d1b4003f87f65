// From floats to FP8 and FP4 codes.

// Codes of magnitudes that are already clamped. Adding 2^(23 - mantissa bits) times a value's own power of two makes
// the adder round it to the format's precision, and leaves the count of steps in the low bits.
template <DType Format>
SCANT_DETAIL_INLINE I round_magnitudes(I clamped) {
  constexpr auto dropped = static_cast<uint32_t>(23 - float_format(Format).mantissa_bits);
  constexpr auto least_normal = static_cast<uint32_t>(128 - float_format(Format).bias()) << 23U;
  const I power = larger(clamped & f32_infinity, dwords(least_normal));
  const I magic = power + (dropped << 23U);
  return as<I>(as<F>(clamped) + as<F>(magic)) - magic + ((power - least_normal) >> dropped);
}

template <DType Format>
inline constexpr uint32_t largest_bits = decode_bits(float_format(Format), float_format(Format).largest);

// What each value is divided by before it is rounded. A block whose `keep` is 0 gets codes of 0.
struct Divisors {
  const float* factors;
  const uint32_t* keep;
  int shift;  // log2 of the values in a block
};

// `Careful` is for values that may be NaN, and for casts that do not saturate.
template <DType Format, bool Careful>
SCANT_DETAIL_NOINLINE void write_codes_as(const float* values, Divisors by, bool saturate, const MutMatrix& m,
                                          Piece piece) {
  constexpr bool fp4 = Format == DType::e2m1;
  // One step beyond the largest value lies the code of infinity, or in e4m3 of NaN.
  const uint32_t beyond = saturate || fp4 ? 0 : 1U << (23 - float_format(Format).mantissa_bits);
  const I limit = dwords(largest_bits<Format> + beyond);
  const bool low_first = m.layout.nibbles == Nibbles::low_first;
  uint8_t staging[chunk];
  uint8_t* to = destination(m, piece, float_step, staging);
  for (int64_t k = 0; k < piece.count; k += float_step) {
    I bits[4];
    I codes[4];
    SCANT_DETAIL_UNROLL
    for (int64_t i = 0; i < 4; ++i) {
      const int64_t block = (k + i * lanes) >> by.shift;
      bits[i] = as<I>(divide(load<F>(values + k + i * lanes), floats(by.factors[block]))) & dwords(by.keep[block]);
      const I magnitude = bits[i] & ~f32_sign;
      codes[i] = round_magnitudes<Format>(smaller(magnitude, limit));
      if constexpr (Careful) {
        const I nan = signed_above(magnitude, f32_infinity);
        codes[i] = select(nan, dwords(float_format(Format).nan), codes[i]);
        bits[i] &= ~nan;
      }
    }
    const W signs = as<W>(pack_bytes(bits)) & 0x8080U;
    if constexpr (fp4) {
      const W pairs = as<W>(pack_bytes(codes)) | signs >> 4U;
      store_words_as_bytes(to + k / 2, (low_first ? pairs | pairs >> 4U : pairs << 4U | pairs >> 8U) & 0xFFU);
    } else {
      store(to + k, as<W>(pack_bytes(codes)) | signs);
    }
  }
  commit(m, piece, to);
}

// For a piece of at most a chunk.
template <bool Careful>
void write_codes(const float* values, Divisors by, bool saturate, const MutMatrix& m, Piece piece) {
  switch (m.layout.format) {
    case DType::e4m3: return write_codes_as<DType::e4m3, Careful>(values, by, saturate, m, piece);
    case DType::e5m2: return write_codes_as<DType::e5m2, Careful>(values, by, saturate, m, piece);
    default: return write_codes_as<DType::e2m1, Careful>(values, by, saturate, m, piece);
  }
}

// Casts and dequantizes: x has scales only in the second case.
inline void convert_block(const CastProblem& p, const Block& block) {
  alignas(cache_line) float values[chunk];
  const float one = 1.0F;
  const uint32_t keep = ~0U;
  for (int64_t r = block.row; r < block.row_end; ++r) {
    for (int64_t k = block.col; k < block.col_end; k += chunk) {
      const Piece piece{r, k, least(chunk, block.col_end - k)};
      widen(p.x, piece, Fold::all, values);
      if (is_wide(p.y.layout.format)) {
        write_wide(values, p.y, piece);
      } else {
        write_codes<true>(values, {&one, &keep, block_shift(Scaling::row)}, p.saturate, p.y, piece);
      }
    }
  }
}

inline void cast(const Executor& executor, const CastProblem& p) { for_each_block(executor, p.x, convert_block, p); }
inline void dequantize(const Executor& executor, const DequantizeProblem& p) { cast(executor, {p.x, p.y}); }
