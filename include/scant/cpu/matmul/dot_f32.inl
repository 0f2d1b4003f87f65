// The few-rows kernels in f32, which serve every format and round nothing.

inline void pack_f32_row(const Slab& slab, int64_t row, uint8_t* /*scratch*/) {
  const XRow x(slab, row);
  for (int64_t k = 0; k < slab.x.cols; k += chunk) x.read(k, floats_at(slab.packed_row(row)) + k);
}

// Sums a block of codes, and then adds that times the block's scale.
template <class Format>
struct FloatDot {
  static constexpr int64_t packed_bytes_per_chunk = 4 * chunk;
  static constexpr auto pack = pack_f32_row;
  static constexpr float gain = Format::gain;
  // No block is shorter than a step.
  static constexpr int64_t step = Format::bits == 4 ? most(16, 2 * lanes) : 32;
  // Scales are looked up, and NaN codes looked for, this many values at a time.
  static constexpr int64_t run = 2048;

  template <int Rows, int Streams>
  SCANT_DETAIL_INLINE static void add_run(const float* x, int64_t x_step, const uint8_t* const (&codes)[Streams],
                                          const float (&scales)[Streams][run / 16], int64_t count, int64_t block,
                                          Nibbles order, F (&totals)[Rows][Streams]) {
    // One row alone has too few chains of additions to hide their latency.
    constexpr int chains = Rows == 1 ? 2 : 1;
    for (int64_t k = 0, j = 0; k < count; ++j) {
      F sums[Rows][Streams][chains] = {};
      for (const int64_t end = least(k + block, count); k < end; k += step) {
        SCANT_DETAIL_UNROLL
        for (int s = 0; s < Streams; ++s) {
          const uint8_t* from = codes[s] + static_cast<uint64_t>(k) * Format::bits / 8;
          SCANT_DETAIL_UNROLL
          for (int64_t line = 0; line < step * Format::bits / 8; line += cache_line)
            prefetch(from, prefetch_distance + line);
          SCANT_DETAIL_UNROLL
          for (int64_t i = 0; i < step; i += 2 * lanes) {
            const Pair w = Format::decode_scaled(from + i * Format::bits / 8, order);
            SCANT_DETAIL_UNROLL
            for (int r = 0; r < Rows; ++r) {
              const float* values = x + r * x_step + k + i;
              sums[r][s][0] = multiply_add(w.low, load<F>(values), sums[r][s][0]);
              sums[r][s][chains - 1] = multiply_add(w.high, load<F>(values + lanes), sums[r][s][chains - 1]);
            }
          }
        }
      }
      SCANT_DETAIL_UNROLL
      for (int s = 0; s < Streams; ++s) {
        SCANT_DETAIL_UNROLL
        for (int r = 0; r < Rows; ++r) {
          const F sum = chains == 1 ? sums[r][s][0] : sums[r][s][0] + sums[r][s][chains - 1];
          totals[r][s] = multiply_add(sum, floats(scales[s][j]), totals[r][s]);
        }
      }
    }
  }

  template <int Rows, int Streams>
  SCANT_DETAIL_NOINLINE static void accumulate(const Slab& slab, int64_t row, const int64_t* w_rows,
                                               F (&totals)[Rows][Streams]) {
    const Matrix& w = slab.p.w;
    const int64_t block = block_length(w.layout.scaling);
    uint8_t staging[Streams][128 * Format::bits / 8];
    float scales[Streams][run / 16];
    for (int64_t k = 0, count = 0; k < w.cols; k += count) {
      count = least(run, w.cols - k);
      if (count > 128 && count % float_step + count % step != 0) count &= -128;  // only the ragged end is copied
      const uint8_t* codes[Streams];
      for (int s = 0; s < Streams; ++s) {
        const Piece piece{w_rows[s], k, count};
        codes[s] = fetch(w, piece, most(step, float_step), staging[s]);
        scales[s][0] = 1.0F;
        if (Format::bits <= 8 && block != 0) load_scales(w, piece, scales[s]);
      }
      add_run(floats_at(slab.packed_row(row)) + k, slab.packed_row_bytes / 4, codes, scales, count,
              block != 0 ? block : run, w.layout.nibbles, totals);
      if constexpr (Format::hides_nan) {
        for (int s = 0; s < Streams; ++s) {
          if (largest_fp8_code(codes[s], pad_to(count, float_step)) != e4m3_format.nan) continue;
          for (int r = 0; r < Rows; ++r) totals[r][s] = as<F>(dwords(f32_nan));
        }
      }
    }
  }
};

// For a dense w stored as [K, N]: adds `depth` of its stored rows at a time to sums that stay in L1.
template <class Format>
void multiply_few_transposed(const Slab& slab, const Block& block, uint8_t* scratch) {
  constexpr int64_t depth = 4;
  const Matrix w = transposed(slab.p.w);
  float* sums = floats_at(scratch) + 2 * max_few_block;
  for (int64_t row = 0; row < block.rows(); ++row) {
    std::memset(sums + row * max_few_block, 0,
                static_cast<std::size_t>(pad_to(block.cols(), 2 * lanes)) * sizeof(float));
  }
  static constexpr uint8_t zeros[max_few_block * Format::bits / 8] = {};
  uint8_t staging[depth][2 * lanes * Format::bits / 8];
  const int64_t whole = block.cols() & -(2 * lanes);
  for (int64_t k = 0; k < w.rows; k += depth) {
    for (const Piece part : {Piece{k, 0, whole}, Piece{k, whole, block.cols() - whole}}) {
      if (part.count == 0) continue;
      const uint8_t* from[depth];
      for (int64_t d = 0; d < depth; ++d) {
        from[d] = k + d < w.rows ? fetch(w, {k + d, block.col + part.k, part.count}, 2 * lanes, staging[d]) : zeros;
      }
      for (int64_t n = 0; n < part.count; n += 2 * lanes) {
        Pair values[depth];
        SCANT_DETAIL_UNROLL
        for (int64_t d = 0; d < depth; ++d) {
          prefetch(from[d], n * (Format::bits / 8) + depth * w.row_step);
          values[d] = Format::decode(from[d] + n * (Format::bits / 8), Nibbles::low_first);
        }
        for (int64_t row = 0; row < block.rows(); ++row) {
          const float* x = floats_at(slab.packed_row(block.row + row)) + k;
          float* to = sums + row * max_few_block + part.k + n;
          Pair sum{};
          SCANT_DETAIL_UNROLL
          for (int64_t d = 0; d < depth; ++d) {
            sum = {multiply_add(values[d].low, floats(x[d]), sum.low),
                   multiply_add(values[d].high, floats(x[d]), sum.high)};
          }
          store(to, load<F>(to) + sum.low);
          store(to + lanes, load<F>(to + lanes) + sum.high);
        }
      }
    }
  }
  const Epilogue epilogue(slab, block, floats_at(scratch), floats_at(scratch) + max_few_block);
  for (int64_t row = 0; row < block.rows(); ++row) epilogue.write_row(block.row + row, sums + row * max_few_block);
}

template <class Format>
constexpr MatmulKernel transposed_kernel(const char* name) {
  return {name, 1, 32, max_few_block, 4 * chunk, pack_f32_row, multiply_few_transposed<Format>};
}
