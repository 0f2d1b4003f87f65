// FP4 from bf16 with no division, on 16-bit lanes.
//
// A call has at most 256 different scales. For each, a table holds the seven bf16 values at which the rounded quotient
// steps to the next code. They are found with true divisions, so a search of the table gives the very same codes.

class Fp4Thresholds {
 public:
  Fp4Thresholds(DType scale, float global) {
    constexpr float midpoints[7] = {0.25F, 0.75F, 1.25F, 1.75F, 2.5F, 3.5F, 5.0F};
    const bool e8m0 = scale == DType::e8m0;
    for (int64_t first = 0; first < (e8m0 ? 256 : 128); first += lanes) {
      const F factors = load<F>((e8m0 ? scale_tables.e8m0 : scale_tables.e4m3) + first) * global;
      for (uint32_t code = 0; code < 7; ++code) {
        // The threshold is the bf16 nearest to the midpoint, or else the one below that.
        const I nearest = round_to_bf16(factors * midpoints[code]) & 0x7FFF0000U;
        const I quotient = as<I>(divide(as<F>(nearest), factors));
        const I steps_up = signed_above(quotient, bits_of(midpoints[code]) - code % 2);  // a tie goes to the even code
        const I threshold = (nearest >> 16U) + steps_up;
        for (int64_t i = 0; i < lanes; ++i) tables_[first + i].largest[code] = static_cast<uint16_t>(threshold[i]);
        if (code != 3) continue;
        for (int64_t i = 0; i < lanes; ++i) tables_[first + i].middle = (threshold[i] & 0xFFFFU) * 0x10001U;
      }
    }
  }

  // Twice the code of each value, given the scale of the vector's first half and that of its second.
  template <bool OneScale>
  SCANT_DETAIL_INLINE W doubled_codes(W values, const uint8_t* scales) const {
    const Table& a = tables_[scales[0]];
    const Table& b = tables_[scales[OneScale ? 0 : 1]];
    const W magnitude = values & 0x7FFFU;
    // `at` picks the two bytes of the threshold of the smallest code that is still possible.
    W at = (signed_above(magnitude, both<OneScale>(as<B>(splat_u32(a.middle)), as<B>(splat_u32(b.middle)))) & 0x0808U) |
           0x0100U;
    const B next = as<B>(both<OneScale>(repeat_16_bytes(a.largest + 1), repeat_16_bytes(b.largest + 1)));
    at |= signed_above(magnitude, as<W>(look_up(next, as<B>(at)))) & 0x0404U;
    const B own = as<B>(both<OneScale>(repeat_16_bytes(a.largest), repeat_16_bytes(b.largest)));
    const W last = signed_above(magnitude, as<W>(look_up(own, as<B>(at))));
    return (at & 0xCU) | (last & 2U) | (values >> 11U & 0x10U);
  }

 private:
  struct alignas(32) Table {
    uint16_t largest[10];  // the largest magnitude with each code; the last three only pad the loads
    uint32_t middle;       // largest[3], twice
  };

  template <bool OneScale>
  SCANT_DETAIL_INLINE static W both(B a, B b) {
    return OneScale ? as<W>(a) : as<W>(join_halves(as<F>(a), as<F>(b)));
  }

  Table tables_[256] = {};
};

struct Bf16ToFp4Job : QuantizeProblem {
  const Fp4Thresholds& thresholds;
};

// The amax of `lanes` consecutive blocks of bf16, one in each lane.
template <int64_t BlockLength>
SCANT_DETAIL_INLINE I amax_of_bf16_blocks(const uint8_t* values) {
  W partial[lanes];
  SCANT_DETAIL_UNROLL
  for (int64_t j = 0; j < lanes; ++j) {
    const uint8_t* block = values + 2 * j * BlockLength;
    partial[j] = (BlockLength < 2 * lanes ? as<W>(load_u16_as_u32(block)) : load<W>(block)) & 0x7FFFU;
    SCANT_DETAIL_UNROLL
    for (int64_t i = 2 * lanes; i < BlockLength; i += 2 * lanes)
      partial[j] = larger(partial[j], load<W>(block + 2 * i) & 0x7FFFU);
  }
  const I pairs = as<I>(reduce_each<Reduce::max>(partial));
  return larger(pairs, pairs << 16U) & 0xFFFF0000U;
}

template <int64_t BlockLength>
void quantize_bf16_to_fp4(const Bf16ToFp4Job& p, const Block& block) {
  constexpr int64_t step = 8 * lanes;
  const Fp4Thresholds& thresholds = p.thresholds;
  const float global = p.y.global();
  const int32_t offset = e8m0_offset(DType::e2m1, p.rounding);
  // One multiplication joins two codes: it takes the one for the high nibble 16 times.
  const W nibble_weights = as<W>(splat_u32(p.y.format.nibbles == Nibbles::low_first ? 0x00100001 : 0x00010010));
  uint8_t input_staging[2 * batch_values];
  uint8_t output_staging[batch_values / 2];
  BatchScales scales;
  for (int64_t r = block.row; r < block.row_end; ++r) {
    for (int64_t k = block.col; k < block.col_end; k += batch_values) {
      const Piece piece{r, k, min(batch_values, block.col_end - k)};
      const uint8_t* values = fetch(p.x, piece, lanes * BlockLength, input_staging);
      const int64_t blocks = ceil_div(piece.count, BlockLength);
      const int64_t vectors = ceil_div(blocks, lanes);
      BatchLanes amax;
      for (int64_t j = 0; j < vectors; ++j)
        amax[j] = amax_of_bf16_blocks<BlockLength>(values + 2 * j * lanes * BlockLength);
      choose_scales<BlockLength>(amax, vectors, global, offset, scales);
      write_byte_scales(scales.codes, blocks, p.y, r, k / BlockLength);

      const uint8_t* source = p.x.at(r, k);
      uint8_t* to = destination(p.y, piece, step, output_staging);
      const uint8_t* scale = scales.codes;
      for (int64_t i = 0, count = piece.count; i < count; i += step, scale += step / BlockLength) {
        I bytes[4];
        SCANT_DETAIL_UNROLL
        for (int64_t v = 0; v < 4; ++v) {
          if (v * vector_bytes % cache_line == 0) prefetch(source, 4 * batch_values + 2 * i + v * vector_bytes);
          const W doubled = thresholds.template doubled_codes<(BlockLength >= 2 * lanes)>(
              load<W>(values + 2 * i + v * vector_bytes), scale + v * 2 * lanes / BlockLength);
          bytes[v] = (multiply_i16_pairs(doubled, nibble_weights) >> 1U) - 128U;
        }
        store(to + (i >> 1), in_order(pack_bytes(bytes)) ^ 0x80);
      }
      if (scales.may_have_dead_blocks)
        clear_dead_blocks({scales.factors, block_shift(p.y.format)}, piece.count, DType::e2m1, to);
      commit(p.y, piece, to);
    }
  }
}

inline void quantize_to_fp4(const Executor& executor, const QuantizeProblem& p, int64_t height) {
  // The thresholds take as long to find as some thousands of values take to divide. The scalar ISA has no look-up.
  if ((lanes < 8 && !on_neon) || p.x.format.element != DType::bf16 || p.x.rows * p.x.cols < 8192)
    return quantize_with_byte_scales(executor, p, height);
  const Fp4Thresholds thresholds(p.y.format.scale, p.y.global());
  const Bf16ToFp4Job job{p, thresholds};
  for_each_input_block(executor, height, values_per_item,
                       p.y.format.block_cols == 16 ? quantize_bf16_to_fp4<16> : quantize_bf16_to_fp4<32>, job);
}
