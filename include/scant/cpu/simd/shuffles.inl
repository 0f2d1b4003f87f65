// What every ISA builds the same way from its shuffles.

// Its i-th 16 bytes come from rows[i * step] + offset.
SCANT_DETAIL_INLINE B load_16_bytes_each(const uint8_t* const* rows, int64_t step, int64_t offset) {
  I all = as<I>(repeat_16_bytes(rows[0] + offset));
  SCANT_DETAIL_UNROLL
  for (uint32_t i = 1; i < lanes / 4; ++i)
    all = lane_numbers() / 4 == i ? as<I>(repeat_16_bytes(rows[i * step] + offset)) : all;
  return as<B>(all);
}

enum class Reduce { max, sum };

template <Reduce Op, class V>
SCANT_DETAIL_INLINE V reduce(V a, V b) {
  return Op == Reduce::sum ? a + b : larger(a, b);
}

// In each 16 bytes: words 0 and 1 of a reduced to one, its words 2 and 3, and then the same for b.
template <Reduce Op, class V>
SCANT_DETAIL_INLINE V reduce_neighbours(V a, V b) {
  return reduce<Op>(as<V>(alternate_words<0>(as<I>(a), as<I>(b))), as<V>(alternate_words<1>(as<I>(a), as<I>(b))));
}

// Lane i is the sum or the largest of the lanes of rows[i]. Halfwords or bytes keep their places in the lane.
template <Reduce Op, class V>
SCANT_DETAIL_INLINE V reduce_each(const V (&rows)[lanes]) {
  I quads[lanes / 4];
  SCANT_DETAIL_UNROLL
  for (int64_t i = 0; i < lanes / 4; ++i) {
    quads[i] = as<I>(reduce_neighbours<Op>(reduce_neighbours<Op>(rows[4 * i], rows[4 * i + 1]),
                                           reduce_neighbours<Op>(rows[4 * i + 2], rows[4 * i + 3])));
  }
  transpose_quads(quads);
  V all = as<V>(quads[0]);
  SCANT_DETAIL_UNROLL
  for (int64_t i = 1; i < lanes / 4; ++i) all = reduce<Op>(all, as<V>(quads[i]));
  return all;
}

SCANT_DETAIL_INLINE void transpose(F (&rows)[lanes]) {
  I columns[4][lanes / 4];
  SCANT_DETAIL_UNROLL
  for (int64_t i = 0; i < lanes / 4; ++i) {
    const F* four = rows + 4 * i;
    const I even01 = alternate_words<0>(as<I>(four[0]), as<I>(four[1]));
    const I odd01 = alternate_words<1>(as<I>(four[0]), as<I>(four[1]));
    const I even23 = alternate_words<0>(as<I>(four[2]), as<I>(four[3]));
    const I odd23 = alternate_words<1>(as<I>(four[2]), as<I>(four[3]));
    columns[0][i] = alternate_words<0>(even01, even23);
    columns[1][i] = alternate_words<0>(odd01, odd23);
    columns[2][i] = alternate_words<1>(even01, even23);
    columns[3][i] = alternate_words<1>(odd01, odd23);
  }
  SCANT_DETAIL_UNROLL
  for (int64_t j = 0; j < 4; ++j) {
    transpose_quads(columns[j]);
    SCANT_DETAIL_UNROLL
    for (int64_t i = 0; i < lanes / 4; ++i) rows[4 * i + j] = as<F>(columns[j][i]);
  }
}

// out[j] = column j of `lanes` rows.
inline void transpose_rows(const float* from, int64_t from_step, int64_t cols, float* out, int64_t out_step) {
  for (int64_t j = 0; j < cols; j += lanes) {
    F square[lanes];
    SCANT_DETAIL_UNROLL
    for (int64_t i = 0; i < lanes; ++i) square[i] = load<F>(from + i * from_step + j);
    transpose(square);
    SCANT_DETAIL_UNROLL
    for (int64_t i = 0; i < lanes; ++i) store(out + (j + i) * out_step, square[i]);
  }
}
