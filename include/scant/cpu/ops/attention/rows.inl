// Rows of q, k and v as floats, and the arithmetic that goes along a row.

// Integers that, taken as signed, have the order of the floats. Both zeros give 0.
SCANT_DETAIL_INLINE I in_float_order(I bits) {
  const I negative = ~signed_above(bits, ~0U);
  return ((bits & ~f32_sign) ^ negative) - negative;
}

SCANT_DETAIL_INLINE F largest_lane(F v) {
  const uint32_t rank = largest_of(in_float_order(as<I>(v)) ^ f32_sign) ^ f32_sign;
  return as<F>(splat_u32(rank < f32_sign ? rank : (0 - rank) | f32_sign));
}

// Where heads are interleaved, one head's rows have gaps between them, at which the hardware's prefetcher stops.
template <class Byte>
SCANT_DETAIL_INLINE void prefetch_row(const BasicMatrix<Byte>& m, int64_t row) {
  const int64_t bytes = m.has_contiguous_rows() ? m.cols * m.col_step : 0;
  prefetch_bytes<3>(m.data, row * m.row_step, bytes);
  if (bytes != 0) prefetch(m.data, row * m.row_step + bytes - 1);
}

template <class Decoder, bool Prefetches = true>
SCANT_DETAIL_NOINLINE void read_rows_as(const Matrix& m, int64_t first, int64_t count, float* out, int64_t pitch) {
  constexpr int64_t step = 2 * lanes;
  uint8_t staging[4 * step];
  const int64_t cols = m.cols;
  const int64_t direct = m.has_contiguous_rows() ? cols & -step : 0;
  for (int64_t r = first; r < first + count; ++r, out += pitch) {
    if constexpr (Prefetches) prefetch_row(m, r + 8);
    const uint8_t* row = m.at(r, 0);
    for (int64_t c = 0; c < cols; c += step) {
      const uint8_t* from =
          c < direct ? row + c * (Decoder::bits / 8) : stage(m, {r, c, min(step, cols - c)}, step, staging);
      const Pair values = Decoder::decode(from, Nibbles::low_first);
      store(out + c, values.low);
      store(out + c + lanes, values.high);
    }
  }
}

// Each row is followed by zeros, up to a multiple of 2 * lanes.
inline void read_rows(const Matrix& m, int64_t first, int64_t count, float* out, int64_t pitch) {
  visit_dense(m.format.element, [&](auto decoder) { read_rows_as<decltype(decoder)>(m, first, count, out, pitch); });
}

// Reads `count` rows, and pads them with rows of zeros to the `lanes` rows that a transpose takes.
inline void read_square(const Matrix& m, int64_t first, int64_t count, float* out, int64_t pitch) {
  read_rows(m, first, count, out, pitch);
  std::memset(out + count * pitch, 0, static_cast<std::size_t>((lanes - count) * pitch) * sizeof(float));
}

// Adds the sum of the rows to the total. Summing in two levels keeps the rounding error of a long sum small.
inline void add_rows(const float* rows, int64_t count, int64_t pitch, int64_t dim, float* total) {
  for (int64_t c = 0; c < dim; c += 2 * lanes) {
    Pair sum{};
    for (int64_t r = 0; r < count; ++r) {
      sum.low += load<F>(rows + r * pitch + c);
      sum.high += load<F>(rows + r * pitch + c + lanes);
    }
    store(total + c, load<F>(total + c) + sum.low);
    store(total + c + lanes, load<F>(total + c + lanes) + sum.high);
  }
}

inline void clear(float* values, int64_t count) {
  std::memset(values, 0, static_cast<std::size_t>(count) * sizeof(float));
}

inline void scale_row(float* row, int64_t dim, F factor) {
  for (int64_t c = 0; c < dim; c += lanes) store(row + c, load<F>(row + c) * factor);
}

SCANT_DETAIL_INLINE float dot_rows(const float* a, const float* b, int64_t dim) {
  F sum{};
  for (int64_t c = 0; c < dim; c += lanes) sum = multiply_add(load<F>(a + c), load<F>(b + c), sum);
  return sum_of(sum);
}
