// The quantizers: amax, scales and codes in one pass over memory, or in two where a scale covers the whole matrix.

struct AmaxJob {
  const Matrix& x;
  bool finite_only;
  mutable std::atomic<uint32_t> largest{0};
};

inline uint32_t block_amax(const Matrix& x, const Block& block) {
  uint32_t largest = 0;
  for (int64_t r = block.row; r < block.row_end; ++r) {
    const uint32_t amax = dense_amax(x, {r, block.col, block.cols()});
    if (amax > largest) largest = amax;
  }
  return largest;
}

// For the rare block that holds a NaN or an infinity.
inline uint32_t finite_amax(const Matrix& x, const Block& block) {
  uint32_t largest = 0;
  for (int64_t i = 0; i < block.rows() * block.cols(); ++i) {
    const uint32_t magnitude =
        magnitude_of(read_float(x.format.element, x.at(block.row + i / block.cols(), block.col + i % block.cols())));
    if (magnitude > largest && magnitude < f32_infinity) largest = magnitude;
  }
  return largest;
}

inline void gather_amax(const AmaxJob& job, const Block& block) {
  uint32_t amax = block_amax(job.x, block);
  if (amax >= f32_infinity && job.finite_only) amax = finite_amax(job.x, block);
  uint32_t seen = job.largest.load(std::memory_order_relaxed);
  while (amax > seen && !job.largest.compare_exchange_weak(seen, amax, std::memory_order_relaxed)) {
  }
}

// The given scale, or the one that maps the whole matrix onto `range`.
inline float whole_scale(const Executor& executor, const QuantizeProblem& p, float range) {
  if (p.given_scale != nullptr) return read<float>(p.given_scale);
  const Matrix stored = p.x.is_stored_by_columns() ? transposed(p.x) : p.x;
  const AmaxJob job{stored, p.isolate_non_finite};
  if (stored.cols != 0) for_each_block(executor, stored, gather_amax, job);
  return f32_scale(job.largest.load(), range);
}

// Writes the codes of a block whose f32 scales are already in place.
inline void encode_block(const QuantizeProblem& p, const Block& block, int64_t ahead) {
  const Matrix y = as_input(p.y);
  const bool isolates = p.isolate_non_finite && y.format.scaling == Scaling::tensor;
  float factors[batch_values / 16] = {};
  const Divisors by{factors, block_shift(y.format)};
  for (int64_t r = block.row; r < block.row_end; ++r) {
    for (int64_t k = block.col; k < block.col_end; k += batch_values) {
      const Piece piece{r, k, min(batch_values, block.col_end - k)};
      load_scales(y, piece, factors);
      FloatBatch batch(p.x, piece, Fold::none);
      // An infinity would saturate, so it becomes a NaN.
      for (int64_t i = 0; isolates && i < piece.count; i += lanes) {
        const F values = load<F>(batch.values + i);
        store(batch.values + i, as<I>(values) | equal(magnitudes(values), f32_infinity));
      }
      write_codes(batch, by, p.y, piece, {ahead, p.given_scale != nullptr || isolates});
    }
  }
}

inline void quantize_under_scales(const QuantizeProblem& p, const Block& block) {
  encode_block(p, block, 2 * batch_values * p.x.col_step);
}

// For an f32 scale for each row or block. A part is encoded while it is still in cache, and the next is prefetched.
inline void quantize_with_f32_scales(const QuantizeProblem& p, const Block& block) {
  const int64_t height = p.y.format.block_rows;
  const int64_t width = height > 1 ? 512 : block.cols();
  const int64_t length = p.y.format.block_cols == 0 ? width : p.y.format.block_cols;
  const float range = largest_value(p.y.format.element);
  for (int64_t r = block.row; r < block.row_end; r += height) {
    for (int64_t col = block.col; col < block.col_end; col += width) {
      const Block part{r, min(r + height, block.row_end), col, min(col + width, block.col_end)};
      for (int64_t k = col; k < part.col_end; k += length) {
        const uint32_t amax = block_amax(p.x, {r, part.row_end, k, min(k + length, part.col_end)});
        write(p.y.scale_at(r, k >> block_shift(p.y.format)), f32_scale(amax, range));
      }
      encode_block(p, part, height > 1 ? width * p.x.col_step : p.x.row_step);
    }
  }
}

// For an x that is stored by columns: the scales of at most a chunk of whole rows, or the one of a square block.
inline void write_scales_by_columns(const QuantizeProblem& p, const Block& block) {
  const Matrix stored = transposed(p.x);
  alignas(cache_line) float values[chunk];
  alignas(cache_line) uint32_t amax[chunk] = {};
  for (int64_t k = block.col; k < block.col_end; ++k) {
    prefetch_bytes(stored.at(k, block.row), 8 * stored.row_step, block.rows() * stored.col_step + 1);
    widen(stored, {k, block.row, block.rows()}, Fold::none, values);
    for (int64_t i = 0; i < block.rows(); i += lanes)
      store(amax + i, larger(load<I>(amax + i), magnitudes(load<F>(values + i))));
  }
  const int64_t height = p.y.format.block_rows;
  for (int64_t r = 0; r < block.rows(); r += height) {
    for (int64_t i = r + 1; i < r + height; ++i) amax[r] = amax[i] > amax[r] ? amax[i] : amax[r];
    write(p.y.scale_at(block.row + r, block.col >> block_shift(p.y.format)),
          f32_scale(amax[r], largest_value(p.y.format.element)));
  }
}

inline void quantize(const Executor& executor, const QuantizeProblem& p) {
  const int64_t rows = p.x.rows;
  const int64_t cols = p.x.cols;
  const Format& format = p.y.format;
  if (format.block_rows == 0) write(p.y.scale, whole_scale(executor, p, largest_value(format.element)));
  if (format.has_global_scale) write(p.y.global_scale, whole_scale(executor, p, global_scale_range));
  if (cols == 0) {
    for (int64_t r = 0; r < rows && format.scaling == Scaling::row; ++r) write(p.y.scale_at(r, 0), 1.0F);
    return;
  }
  if (format.block_rows == 0) return for_each_input_block(executor, quantize_under_scales, p);
  if (p.x.is_stored_by_columns() && (format.block_cols == 0 || format.block_rows > 1)) {
    // These blocks are larger than the tiles in which x is transposed, so their scales take a pass of their own.
    const bool squares = format.block_rows > 1;
    for_each_block(executor, rows, cols, squares ? format.block_rows : chunk, squares ? format.block_cols : cols,
                   write_scales_by_columns, p);
    return for_each_input_block(executor, quantize_under_scales, p);
  }
  if (format.block_rows > 1)
    return for_each_block(executor, rows, cols, format.block_rows, 4096, quantize_with_f32_scales, p);
  int64_t height = max(values_per_item / cols, 1);
  if (!format.has_byte_scales()) {
    const int64_t width = format.block_cols == 0 ? cols : values_per_item;
    return for_each_input_block(executor, height, width, quantize_with_f32_scales, p);
  }
  if (format.swizzle != Swizzle::none) {
    // The scales' padding is zeros: all rows have some where the grid's width is ragged, and else only the last band.
    const int64_t clean_rows = format.grid_cols(cols) % 4 == 0 ? rows & -128 : 0;
    const int64_t bytes = (round_up(rows, 128) - clean_rows) * p.y.scale_row_step;
    if (bytes != 0) std::memset(p.y.scale_at(clean_rows, 0), 0, static_cast<std::size_t>(bytes));
    // The 128 rows of a band share cache lines of scales, so one thread takes a whole band where there are enough.
    if (rows >= int64_t{256} * worker_count(executor)) height = round_up(height, 128);
  }
  quantize_byte_scaled(executor, p, height);
}
