// The quantizers: amax, scales and codes in one pass over memory, or in two where a scale covers the whole matrix.

struct AmaxJob {
  const Matrix& x;
  mutable std::atomic<uint32_t> largest{0};
};

inline uint32_t block_amax(const Matrix& x, const Block& block) {
  uint32_t largest = 0;
  for (int64_t r = block.row; r < block.row_end; ++r) {
    const uint32_t amax = wide_amax(x, {r, block.col, block.cols()});
    if (amax > largest) largest = amax;
  }
  return largest;
}

inline void gather_amax(const AmaxJob& job, const Block& block) {
  const uint32_t amax = block_amax(job.x, block);
  uint32_t seen = job.largest.load(std::memory_order_relaxed);
  while (amax > seen && !job.largest.compare_exchange_weak(seen, amax, std::memory_order_relaxed)) {
  }
}

// The given scale, or the one that maps the whole matrix onto `range`.
inline float whole_scale(const Executor& executor, const QuantizeProblem& p, float range) {
  if (p.given_scale != nullptr) return read<float>(p.given_scale);
  const AmaxJob job{p.x};
  for_each_block(executor, p.x, gather_amax, job);
  return f32_scale(job.largest.load(), range);
}

// Writes the codes of a block whose f32 scales are already in place.
inline void encode_block(const QuantizeProblem& p, const Block& block) {
  const Matrix y = as_input(p.y);
  alignas(cache_line) float values[chunk];
  float factors[chunk / 128] = {};
  uint32_t keep[chunk / 128] = {};
  const Divisors by{factors, keep, block_shift(y.layout.scaling)};
  for (int64_t r = block.row; r < block.row_end; ++r) {
    for (int64_t k = block.col; k < block.col_end; k += chunk) {
      const Piece piece{r, k, least(chunk, block.col_end - k)};
      const int64_t count = load_scales(y, piece, factors);
      for (int64_t j = 0; j < count; ++j) keep[j] = is_nan(factors[j]) ? 0 : ~0U;
      widen(p.x, piece, Fold::none, values);
      (p.given_scale != nullptr ? write_codes<true> : write_codes<false>)(values, by, true, p.y, piece);
    }
  }
}

// For row, 1x128 and 128x128 scaling. A band is encoded while it is still in cache.
inline void quantize_with_f32_scales(const QuantizeProblem& p, const Block& block) {
  const Scaling scaling = p.y.layout.scaling;
  const int64_t height = scaling == Scaling::block_128x128 ? 128 : 1;
  const int64_t width = scaling == Scaling::row ? p.x.cols : 128;
  const float range = largest_value(p.y.layout.format);
  for (int64_t r = block.row; r < block.row_end; r += height) {
    const int64_t row_end = least(r + height, block.row_end);
    for (int64_t k = block.col; k < block.col_end; k += width) {
      const uint32_t amax = block_amax(p.x, {r, row_end, k, least(k + width, block.col_end)});
      write(p.y.scale_at(r, k >> block_shift(scaling)), f32_scale(amax, range));
    }
    encode_block(p, {r, row_end, block.col, block.col_end});
  }
}

// The amax of `lanes` consecutive blocks, one in each lane.
template <int64_t BlockLength>
SCANT_DETAIL_INLINE I amax_of_blocks(const float* values) {
  F partial[lanes];
  SCANT_DETAIL_UNROLL
  for (int64_t j = 0; j < lanes; ++j) {
    I largest = magnitudes(load<F>(values + j * BlockLength));
    SCANT_DETAIL_UNROLL
    for (int64_t i = lanes; i < BlockLength; i += lanes) {
      largest = larger(largest, magnitudes(load<F>(values + j * BlockLength + i)));
    }
    partial[j] = as<F>(largest);
  }
  transpose(partial);
  I amax = as<I>(partial[0]);
  SCANT_DETAIL_UNROLL
  for (int64_t j = 1; j < lanes; ++j) amax = larger(amax, as<I>(partial[j]));
  return amax;
}

// Scales are worked out for this many values at a time, so that their long chain of divisions runs several deep.
inline constexpr int64_t scale_run = 4 * chunk;

struct RunScales {
  uint8_t codes[scale_run / 16];
  float factors[scale_run / 16];
  uint32_t keep[scale_run / 16];
};

// The vector form of e4m3_scale() and e8m0_scale().
template <int64_t BlockLength>
SCANT_DETAIL_INLINE void choose_scales(const float* values, int64_t blocks, float global, int32_t offset,
                                       RunScales& out) {
  const uint32_t bad_global = is_nan(global) ? ~0U : 0;
  I codes[scale_run / 16 / lanes] = {};
  for (int64_t j = 0; j < blocks; j += lanes) {
    const I amax = amax_of_blocks<BlockLength>(values + j * BlockLength);
    const I bad = signed_above(amax, f32_infinity - 1) | bad_global;
    if constexpr (BlockLength == 16) {
      const I ideal = as<I>(divide(divide(as<F>(amax), floats(6.0F)), floats(global)));
      codes[j / lanes] =
          round_magnitudes<DType::e4m3>(smaller(ideal, dwords(largest_bits<DType::e4m3>))) | (bad & 0x7FU);
    } else {
      const SignedI raised = larger(as<SignedI>(amax + static_cast<uint32_t>(offset)), SignedI{});
      codes[j / lanes] = as<I>(raised) >> 23U | (bad & 0xFFU);
    }
  }
  for (int64_t j = 0; j < blocks; j += 4 * lanes) {
    // pack_bytes() saturates signed values, so codes above 127 pass through it with their top bit flipped.
    const I* four = codes + j / lanes;
    store(out.codes + j, pack_bytes({four[0] - 128U, four[1] - 128U, four[2] - 128U, four[3] - 128U}) ^ 0x80);
  }
  using Format = std::conditional_t<BlockLength == 16, E4m3Format, E8m0Format>;
  for (int64_t j = 0; j < blocks; j += 2 * lanes) {
    const Pair scales = Format::decode(out.codes + j, Nibbles::low_first);
    SCANT_DETAIL_UNROLL
    for (int64_t half = 0; half < 2; ++half) {
      const F factors = (half == 0 ? scales.low : scales.high) * global;
      store(out.factors + j + half * lanes, factors);
      store(out.keep + j + half * lanes,
            ~(equal(magnitudes(factors), 0) | signed_above(magnitudes(factors), f32_infinity)));
    }
  }
}

inline void write_byte_scales(const uint8_t* codes, int64_t count, const MutMatrix& y, int64_t row, int64_t first) {
  uint8_t* to = y.scale_at(row, first);
  if (y.layout.swizzle == Swizzle::none) return copy_elements(to, y.scale_col_step, codes, 1, DType::u8, count);
  int64_t j = 0;
  for (; j + 4 <= count; j += 4) write(to + j * 128, read<uint32_t>(codes + j));
  for (; j < count; ++j) to[swizzled_offset(0, j, 0)] = codes[j];
}

template <int64_t BlockLength>
void quantize_with_byte_scales(const QuantizeProblem& p, const Block& block) {
  const float global = p.y.global();
  const int32_t offset = e8m0_offset(p.y.layout.format, p.rounding);
  alignas(cache_line) float values[scale_run];
  alignas(cache_line) RunScales scales;
  for (int64_t r = block.row; r < block.row_end; ++r) {
    for (int64_t k = block.col; k < block.col_end; k += scale_run) {
      const int64_t count = least(scale_run, block.col_end - k);
      const int64_t blocks = ceil_div(count, BlockLength);
      for (int64_t i = 0; i < count; i += chunk)
        widen(p.x, {r, k + i, least(chunk, count - i)}, Fold::none, values + i);
      for (int64_t i = pad_to(count, float_step); i < pad_to(count, lanes * BlockLength); i += lanes)
        store(values + i, F{});
      choose_scales<BlockLength>(values, blocks, global, offset, scales);
      write_byte_scales(scales.codes, blocks, p.y, r, k / BlockLength);
      for (int64_t i = 0; i < count; i += chunk) {
        const Divisors by{scales.factors + i / BlockLength, scales.keep + i / BlockLength,
                          block_shift(p.y.layout.scaling)};
        write_codes<false>(values + i, by, true, p.y, {r, k + i, least(chunk, count - i)});
      }
    }
  }
}

inline void quantize(const Executor& executor, const QuantizeProblem& p) {
  const int64_t rows = p.x.rows;
  const int64_t cols = p.x.cols;
  const Layout layout = p.y.layout;
  int64_t height = most(values_per_item / cols, 1);
  switch (layout.scaling) {
    case Scaling::tensor:
      write(p.y.scale, whole_scale(executor, p, largest_value(layout.format)));
      return for_each_block(executor, p.x, encode_block, p);
    case Scaling::row: return for_each_block(executor, rows, cols, height, cols, quantize_with_f32_scales, p);
    case Scaling::block_1x128: return for_each_block(executor, p.x, quantize_with_f32_scales, p);
    case Scaling::block_128x128: return for_each_block(executor, rows, cols, 128, 1024, quantize_with_f32_scales, p);
    case Scaling::block_1x16: write(p.y.global_scale, whole_scale(executor, p, nvfp4_range)); break;
    default: break;
  }
  if (layout.swizzle != Swizzle::none) {
    const int64_t clean_rows = grid_cols(layout.scaling, cols) % 4 == 0 ? rows & -128 : 0;
    const int64_t bytes = (round_up(rows, 128) - clean_rows) * p.y.scale_row_step;
    if (bytes != 0) std::memset(p.y.scale_at(clean_rows, 0), 0, static_cast<std::size_t>(bytes));
    // The rows of a band share cache lines of scales, so one thread takes a band where there are enough.
    if (rows >= int64_t{256} * worker_count(executor)) height = round_up(height, 128);
  }
  for_each_block(executor, rows, cols, height, values_per_item,
                 layout.scaling == Scaling::block_1x16 ? quantize_with_byte_scales<16> : quantize_with_byte_scales<32>,
                 p);
}
