// What every ISA builds the same way from its shuffles.

// Halves the dwords that each 16 bytes of a, and then of b, have by keeping the larger of each two neighbours.
template <class V>
SCANT_DETAIL_INLINE V larger_neighbours(V a, V b) {
  return larger(as<V>(alternate_dwords<0>(as<I>(a), as<I>(b))), as<V>(alternate_dwords<1>(as<I>(a), as<I>(b))));
}

// Lane i is the largest of rows[i]. With words, it holds the largest low word and the largest high word.
template <class V>
SCANT_DETAIL_INLINE V largest_of_each(const V (&rows)[lanes]) {
  I quads[lanes / 4];
  SCANT_DETAIL_UNROLL
  for (int64_t i = 0; i < lanes / 4; ++i) {
    quads[i] = as<I>(larger_neighbours(larger_neighbours(rows[4 * i], rows[4 * i + 1]),
                                       larger_neighbours(rows[4 * i + 2], rows[4 * i + 3])));
  }
  transpose_quads(quads);
  V largest = as<V>(quads[0]);
  SCANT_DETAIL_UNROLL
  for (int64_t i = 1; i < lanes / 4; ++i) largest = larger(largest, as<V>(quads[i]));
  return largest;
}

SCANT_DETAIL_INLINE void transpose(F (&rows)[lanes]) {
  I columns[4][lanes / 4];
  SCANT_DETAIL_UNROLL
  for (int64_t i = 0; i < lanes / 4; ++i) {
    const F* four = rows + 4 * i;
    const I even01 = alternate_dwords<0>(as<I>(four[0]), as<I>(four[1]));
    const I odd01 = alternate_dwords<1>(as<I>(four[0]), as<I>(four[1]));
    const I even23 = alternate_dwords<0>(as<I>(four[2]), as<I>(four[3]));
    const I odd23 = alternate_dwords<1>(as<I>(four[2]), as<I>(four[3]));
    columns[0][i] = alternate_dwords<0>(even01, even23);
    columns[1][i] = alternate_dwords<0>(odd01, odd23);
    columns[2][i] = alternate_dwords<1>(even01, even23);
    columns[3][i] = alternate_dwords<1>(odd01, odd23);
  }
  SCANT_DETAIL_UNROLL
  for (int64_t j = 0; j < 4; ++j) {
    transpose_quads(columns[j]);
    SCANT_DETAIL_UNROLL
    for (int64_t i = 0; i < lanes / 4; ++i) rows[4 * i + j] = as<F>(columns[j][i]);
  }
}
