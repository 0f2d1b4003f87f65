// Casting and dequantizing, which is a cast whose input has scales.

inline void cast_block(const CastProblem& p, const Block& block) {
  const float one = 1.0F;
  for (int64_t r = block.row; r < block.row_end; ++r) {
    for (int64_t k = block.col; k < block.col_end; k += batch_values) {
      const Piece piece{r, k, min(batch_values, block.col_end - k)};
      const FloatBatch batch(p.x, piece, Fold::all);
      if (!is_wide(p.y.format.element)) {
        write_codes(batch, {&one, whole_row_shift}, p.y, piece,
                    {2 * batch_values * batch.source_size, true, false, p.saturate});
        continue;
      }
      for (int64_t i = 0; i < piece.count; i += chunk)
        write_dense_piece(batch.values + i, p.y, {r, k + i, min(chunk, piece.count - i)});
    }
  }
}

inline void cast(const Executor& executor, const CastProblem& p) { for_each_input_block(executor, cast_block, p); }

inline void dequantize_transposed(const DequantizeProblem& p, const Block& block) {
  alignas(cache_line) float transit[lanes * max_transposed_rows];
  alignas(cache_line) float values[max_transposed_rows * float_step];
  for (int64_t k = block.col; k < block.col_end; k += float_step) {
    const int64_t count = min(float_step, block.col_end - k);
    decode_transposed(p.x, {block.row, block.row_end, k, k + count}, count, transit, values, float_step);
    for (int64_t c = 0; c < block.rows(); ++c)
      write_dense_piece(values + c * float_step, p.y, {block.row + c, k, count});
  }
}

// For rows that ids pick. The hardware cannot foresee the next one, so it is prefetched.
inline void dequantize_listed(const DequantizeProblem& p, const Block& block) {
  alignas(cache_line) float values[chunk];
  const bool prefetches = !p.x.format.transposed && p.x.has_contiguous_rows();
  for (int64_t r = block.row; r < block.row_end; ++r) {
    const int64_t row = p.source_of(r);
    const int64_t ahead = (p.source_of(min(r + 1, block.row_end - 1)) - row) * p.x.row_step;
    for (int64_t k = block.col; k < block.col_end; k += chunk) {
      const int64_t count = min(chunk, block.col_end - k);
      if (prefetches) prefetch_bytes(p.x.at(row, k), ahead, stored_bytes(p.x.format.element, count));
      widen(p.x, {row, k, count}, Fold::all, values);
      write_dense_piece(values, p.y, {r, k, count});
    }
  }
}

inline void dequantize(const Executor& executor, const DequantizeProblem& p) {
  if (p.ids != nullptr) return for_each_block(executor, as_input(p.y), dequantize_listed, p);
  if (!p.x.format.transposed) return cast(executor, {p.x, p.y});
  for_each_block(executor, p.x.rows, p.x.cols, max_transposed_rows, 4 * chunk, dequantize_transposed, p);
}

// A template, so that it is compiled only for a context that asks for it.
template <class = void>
inline constexpr QuantKernels quant_kernels =
    host_quant_kernels<cast, quantize, dequantize, swizzle_grid, unswizzle_grid>;
