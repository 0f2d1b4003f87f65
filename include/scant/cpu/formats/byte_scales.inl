// The quantizers with one-byte scales: MXFP8, MXFP4 and NVFP4.

// The amax of `lanes` consecutive blocks, one in each lane.
template <int64_t BlockLength>
SCANT_DETAIL_INLINE I amax_of_blocks(const float* values) {
  I partial[lanes];
  SCANT_DETAIL_UNROLL
  for (int64_t j = 0; j < lanes; ++j) {
    I largest = magnitudes(load<F>(values + j * BlockLength));
    SCANT_DETAIL_UNROLL
    for (int64_t i = lanes; i < BlockLength; i += lanes) {
      largest = larger(largest, magnitudes(load<F>(values + j * BlockLength + i)));
    }
    partial[j] = largest;
  }
  return reduce_each<Reduce::max>(partial);
}

struct BatchScales {
  uint8_t codes[batch_values / 16];
  float factors[batch_values / 16];
  bool may_have_dead_blocks = false;
};

// One lane for each block of a batch.
using BatchLanes = I[batch_values / 16 / lanes];

// The vector form of e4m3_scale() and e8m0_scale(). `codes` comes in holding each block's amax.
template <int64_t BlockLength>
SCANT_DETAIL_INLINE void choose_scales(BatchLanes& codes, int64_t vectors, float global, int32_t offset,
                                       BatchScales& out) {
  const uint32_t bad_global = is_nan(global) ? ~0U : 0;
  I dead{};
  for (int64_t j = 0; j < vectors; ++j) {
    const I amax = codes[j];
    const I bad = signed_above(amax, f32_infinity - 1) | bad_global;
    F factors{};
    if constexpr (BlockLength == 16) {
      const I ideal = as<I>(divide(divide(as<F>(amax), floats(6.0F)), floats(global)));
      const Rounded scales = round_magnitudes<DType::e4m3>(smaller(ideal, splat_u32(largest_bits<DType::e4m3>)));
      codes[j] = scales.codes | (bad & 0x7FU);
      factors = as<F>(as<I>(scales.values * global) | bad);
    } else {
      const SignedI raised = larger(as<SignedI>(amax + static_cast<uint32_t>(offset)), SignedI{});
      codes[j] = as<I>(raised) >> 23U | (bad & 0xFFU);
      factors = decode_e8m0(codes[j]);
    }
    store(out.factors + j * lanes, factors);
    dead = larger(dead, magnitudes(factors) - (1U << 23U));  // 0 and subnormals wrap around, to above NaN
  }
  out.may_have_dead_blocks = largest_of(dead) >= f32_infinity - (1U << 23U);
  for (int64_t j = 0; j < vectors; j += 4) {
    // pack_bytes() saturates signed values, so codes pass through it with their top bit flipped.
    I four[4];
    SCANT_DETAIL_UNROLL
    for (int64_t i = 0; i < 4; ++i) four[i] = codes[min(j + i, vectors - 1)] - 128U;
    store(out.codes + j * lanes, in_order(pack_bytes(four)) ^ 0x80);
  }
}

inline void write_byte_scales(const uint8_t* codes, int64_t count, const MutMatrix& y, int64_t row, int64_t first) {
  uint8_t* to = y.scale_at(row, first);
  if (y.format.swizzle == Swizzle::none) return copy_elements(to, y.scale_col_step, codes, 1, DType::u8, count);
  int64_t j = 0;
  for (; j + 4 <= count; j += 4) write(to + j * 128, read<uint32_t>(codes + j));
  for (; j < count; ++j) to[swizzled_offset(0, j, 0)] = codes[j];
}

template <int64_t BlockLength>
void quantize_blocks_of(const QuantizeProblem& p, const Block& block) {
  const float global = p.y.global();
  const int32_t offset = e8m0_offset(p.y.format.element, p.rounding);
  BatchScales scales;
  for (int64_t r = block.row; r < block.row_end; ++r) {
    for (int64_t k = block.col; k < block.col_end; k += batch_values) {
      const Piece piece{r, k, min(batch_values, block.col_end - k)};
      const int64_t blocks = ceil_div(piece.count, BlockLength);
      FloatBatch batch(p.x, piece, Fold::none);
      for (int64_t i = pad_to(piece.count, float_step); i < pad_to(piece.count, lanes * BlockLength); i += lanes)
        store(batch.values + i, F{});
      BatchLanes amax;
      const int64_t vectors = ceil_div(blocks, lanes);
      for (int64_t j = 0; j < vectors; ++j)
        amax[j] = amax_of_blocks<BlockLength>(batch.values + j * lanes * BlockLength);
      choose_scales<BlockLength>(amax, vectors, global, offset, scales);
      write_byte_scales(scales.codes, blocks, p.y, r, k / BlockLength);
      write_codes(batch, {scales.factors, block_shift(p.y.format)}, p.y, piece,
                  {2 * batch_values * batch.source_size, false, scales.may_have_dead_blocks});
    }
  }
}

// In tasks of `height` rows.
inline void quantize_with_byte_scales(const Executor& executor, const QuantizeProblem& p, int64_t height) {
  for_each_input_block(executor, height, values_per_item,
                       p.y.format.block_cols == 16 ? quantize_blocks_of<16> : quantize_blocks_of<32>, p);
}
