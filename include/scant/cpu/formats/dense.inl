// Decoders and encoders of f32, f16 and bf16. They also work on single vectors, with widen_vector() and encode().

template <class Decoder, DType Element>
struct DenseDecoder {
  static constexpr DType element = Element;
  static constexpr int64_t bits = 8 * size_of(Element);

  SCANT_DETAIL_INLINE static Pair decode(const uint8_t* from, Nibbles /*order*/) {
    return {Decoder::widen_vector(from), Decoder::widen_vector(from + lanes * bits / 8)};
  }
};

struct F32Decoder : DenseDecoder<F32Decoder, DType::f32> {
  SCANT_DETAIL_INLINE static F widen_vector(const uint8_t* from) { return load<F>(from); }
  SCANT_DETAIL_INLINE static void encode(uint8_t* to, F v) { store(to, v); }
};

struct F16Decoder : DenseDecoder<F16Decoder, DType::f16> {
  SCANT_DETAIL_INLINE static F widen_vector(const uint8_t* from) { return load_f16(from); }
  SCANT_DETAIL_INLINE static void encode(uint8_t* to, F v) { store_f16(to, v); }
};

// The nearest bf16 in the high half of each lane; the low half is not cleared.
SCANT_DETAIL_INLINE I round_to_bf16(F v) {
  const I bits = as<I>(v);
  return select(signed_above(magnitudes(v), f32_infinity), splat_u32(f32_nan), bits + 0x7FFFU + (bits >> 16U & 1U));
}

// Joins floats that bf16 holds exactly.
SCANT_DETAIL_INLINE I bf16_pairs(F low, F high) { return as<I>(low) >> 16U | as<I>(high); }

struct Bf16Decoder : DenseDecoder<Bf16Decoder, DType::bf16> {
  SCANT_DETAIL_INLINE static F widen_vector(const uint8_t* from) { return as<F>(load_u16_as_u32(from) << 16U); }
  SCANT_DETAIL_INLINE static void encode(uint8_t* to, F v) { store_u32_as_u16(to, round_to_bf16(v) >> 16U); }
};

// Calls visit(decoder) with the decoder of f32, f16 or bf16. The ops' checks let no other dtype come here.
template <class Visitor>
SCANT_DETAIL_INLINE void visit_dense(DType element, const Visitor& visit) {
  if (element == DType::f32) return visit(F32Decoder{});
  if (element == DType::bf16) return visit(Bf16Decoder{});
  if (element == DType::f16) return visit(F16Decoder{});
}

SCANT_DETAIL_INLINE F widen_vector(DType element, const uint8_t* from) {
  if (element == DType::f16) return F16Decoder::widen_vector(from);
  return element == DType::bf16 ? Bf16Decoder::widen_vector(from) : F32Decoder::widen_vector(from);
}

template <class Decoder>
SCANT_DETAIL_NOINLINE void write_piece_as(const float* values, const MutMatrix& m, const Piece& piece) {
  uint8_t staging[chunk * Decoder::bits / 8];
  uint8_t* to = destination(m, piece, lanes, staging);
  for (int64_t k = 0; k < piece.count; k += lanes) Decoder::encode(to + k * (Decoder::bits / 8), load<F>(values + k));
  commit(m, piece, to);
}

// For a piece of at most a chunk.
inline void write_dense_piece(const float* values, const MutMatrix& m, const Piece& piece) {
  visit_dense(m.format.element, [&](auto decoder) { write_piece_as<decltype(decoder)>(values, m, piece); });
}

// The bits of the largest magnitude in a piece, of any length, of a dense matrix.
inline uint32_t dense_amax(const Matrix& m, const Piece& piece) {
  const bool is_16_bit = m.format.element != DType::f32;
  I largest[2] = {};
  uint8_t staging[4 * chunk];
  for (int64_t done = 0; done < piece.count;) {
    const int64_t left = piece.count - done;
    const int64_t count = left > chunk && m.has_contiguous_rows() ? left & -chunk : min(left, chunk);
    const uint8_t* from = fetch(m, {piece.row, piece.k + done, count}, float_step, staging);
    for (int64_t i = 0; i < count * (is_16_bit ? 2 : 4); i += 2 * vector_bytes) {
      prefetch(from, i + 2048);
      SCANT_DETAIL_UNROLL
      for (int64_t j = 0; j < 2; ++j) {
        const I bits = load<I>(from + i + j * vector_bytes);
        largest[j] =
            is_16_bit ? as<I>(larger(as<W>(largest[j]), as<W>(bits) & 0x7FFFU)) : larger(largest[j], bits & ~f32_sign);
      }
    }
    done += count;
  }
  if (!is_16_bit) return largest_of(larger(largest[0], largest[1]));
  const I pairs = as<I>(larger(as<W>(largest[0]), as<W>(largest[1])));
  const uint32_t code = largest_of(larger(pairs, pairs << 16U)) >> 16U;
  return m.format.element == DType::bf16 ? code << 16U : decode_bits(f16_format, code);
}
