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
inline void encode_block(const QuantizeProblem& p, const Block& block, int64_t ahead) {
  const Matrix y = as_input(p.y);
  float factors[code_run / 128] = {};
  const Divisors by{factors, block_shift(y.layout.scaling)};
  for (int64_t r = block.row; r < block.row_end; ++r) {
    for (int64_t k = block.col; k < block.col_end; k += code_run) {
      const Piece piece{r, k, least(code_run, block.col_end - k)};
      load_scales(y, piece, factors);
      (p.given_scale != nullptr ? write_codes<true> : write_codes<false>)(FloatRun(p.x, piece, Fold::none), by, p.y,
                                                                          piece, {ahead});
    }
  }
}

inline void quantize_with_one_scale(const QuantizeProblem& p, const Block& block) {
  encode_block(p, block, 2 * code_run * p.x.col_step);
}

// For row, 1x128 and 128x128 scaling. A part is encoded while it is still in cache, and the next one is on its way.
inline void quantize_with_f32_scales(const QuantizeProblem& p, const Block& block) {
  const Scaling scaling = p.y.layout.scaling;
  const bool square = scaling == Scaling::block_128x128;
  const int64_t height = square ? 128 : 1;
  const int64_t width = square ? 512 : block.cols();
  const int64_t length = scaling == Scaling::row ? width : 128;
  const float range = largest_value(p.y.layout.format);
  for (int64_t r = block.row; r < block.row_end; r += height) {
    for (int64_t col = block.col; col < block.col_end; col += width) {
      const Block part{r, least(r + height, block.row_end), col, least(col + width, block.col_end)};
      for (int64_t k = col; k < part.col_end; k += length) {
        const uint32_t amax = block_amax(p.x, {r, part.row_end, k, least(k + length, part.col_end)});
        write(p.y.scale_at(r, k >> block_shift(scaling)), f32_scale(amax, range));
      }
      encode_block(p, part, square ? width * p.x.col_step : p.x.row_step);
    }
  }
}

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
  return largest_of_each(partial);
}

struct RunScales {
  uint8_t codes[code_run / 16];
  float factors[code_run / 16];
  bool has_dead_blocks = false;
};

// The vector form of e4m3_scale() and e8m0_scale().
template <int64_t BlockLength>
SCANT_DETAIL_INLINE void choose_scales(const float* values, int64_t blocks, float global, int32_t offset,
                                       RunScales& out) {
  const uint32_t bad_global = is_nan(global) ? ~0U : 0;
  // Three short loops keep more divisions in flight than one long one.
  I codes[code_run / 16 / lanes];
  const int64_t vectors = ceil_div(blocks, lanes);
  for (int64_t j = 0; j < vectors; ++j) codes[j] = amax_of_blocks<BlockLength>(values + j * lanes * BlockLength);
  I dead{};
  for (int64_t j = 0; j < vectors; ++j) {
    const I amax = codes[j];
    const I bad = signed_above(amax, f32_infinity - 1) | bad_global;
    F factors{};
    if constexpr (BlockLength == 16) {
      const I ideal = as<I>(divide(divide(as<F>(amax), floats(6.0F)), floats(global)));
      const Rounded scales = round_magnitudes<DType::e4m3>(smaller(ideal, dwords(largest_bits<DType::e4m3>)));
      codes[j] = scales.codes | (bad & 0x7FU);
      factors = as<F>(as<I>(scales.values * global) | bad);
    } else {
      const SignedI raised = larger(as<SignedI>(amax + static_cast<uint32_t>(offset)), SignedI{});
      codes[j] = as<I>(raised) >> 23U | (bad & 0xFFU);
      factors = decode_e8m0(codes[j]);
    }
    store(out.factors + j * lanes, factors);
    dead = larger(dead, magnitudes(factors) - 1U);  // 0 wraps around, to above NaN
  }
  out.has_dead_blocks = largest_of(dead) >= f32_infinity;
  for (int64_t j = 0; j < vectors; j += 4) {
    // pack_bytes() saturates signed values, so codes pass through it with their top bit flipped.
    I four[4];
    SCANT_DETAIL_UNROLL
    for (int64_t i = 0; i < 4; ++i) four[i] = codes[least(j + i, vectors - 1)] - 128U;
    store(out.codes + j * lanes, in_order(pack_bytes(four)) ^ 0x80);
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
  RunScales scales;
  for (int64_t r = block.row; r < block.row_end; ++r) {
    for (int64_t k = block.col; k < block.col_end; k += code_run) {
      const Piece piece{r, k, least(code_run, block.col_end - k)};
      const int64_t blocks = ceil_div(piece.count, BlockLength);
      FloatRun run(p.x, piece, Fold::none);
      for (int64_t i = pad_to(piece.count, float_step); i < pad_to(piece.count, lanes * BlockLength); i += lanes)
        store(run.values + i, F{});
      choose_scales<BlockLength>(run.values, blocks, global, offset, scales);
      write_byte_scales(scales.codes, blocks, p.y, r, k / BlockLength);
      write_codes<false>(run, {scales.factors, block_shift(p.y.layout.scaling)}, p.y, piece,
                         {2 * code_run * run.source_size, scales.has_dead_blocks});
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
      return for_each_block(executor, p.x, quantize_with_one_scale, p);
    case Scaling::row: return for_each_block(executor, rows, cols, height, cols, quantize_with_f32_scales, p);
    case Scaling::block_1x128: return for_each_block(executor, p.x, quantize_with_f32_scales, p);
    case Scaling::block_128x128: return for_each_block(executor, rows, cols, 128, 4096, quantize_with_f32_scales, p);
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
