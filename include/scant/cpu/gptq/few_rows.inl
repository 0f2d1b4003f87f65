// GPTQ with few rows of x is bound by memory: codes are decoded in registers, a segment at a time across the whole
// block, so that each row of qweight is read as one long run.

inline constexpr int gptq_few_rows = 3;

struct Sweep {
  WordRows words;
  int64_t cols;
  int64_t first_block;  // of the span
  int64_t blocks;
  const XSpan* x;
  const uint32_t* zeros;
  const float* scales;
  float* sums;  // of the first column, which starts a strip unless it is the only vector
};

template <bool Vnni>
SCANT_DETAIL_INLINE I add_pairs(I sum, W codes, const uint32_t& x) {
  if constexpr (Vnni) {
    return dot_words(sum, codes, x);
  } else {
    return settled(sum + multiply_word_pairs(codes, as<W>(dwords(x))));
  }
}

// sums += scale * unit * (sum of code * x  -  zero * sum of x), in exact integers up to the scales.
template <int Kind, bool Vnni, int Rows>
SCANT_DETAIL_NOINLINE void sweep_segment(const Sweep& sweep) {
  const Sweep s = sweep;  // the compiler cannot know that no store reaches it
  const XSpan* x = s.x;
  using Pairs = GptqPairs<Kind>;
  constexpr int chains = Rows == 1 && Vnni ? 4 : (Rows == 2 && Vnni ? 2 : 1);  // to cover the dot product's latency
  const int64_t step = s.words.step;
  // Up to 32 rows stream at once, and often share their cache sets, so the more there are the less each may run ahead.
  constexpr int64_t distance = Pairs::bits <= 4 ? 768 : 320;
  const int64_t to_next_segment = s.blocks * Pairs::bits * step - 4 * s.cols;
  uint32_t minus_sums[Rows] = {};
  for (int64_t t = s.first_block; t < s.first_block + s.blocks; ++t) {
    for (int r = 0; r < Rows; ++r) minus_sums[r] -= static_cast<uint32_t>(x[r].sums[t]);
  }
  for (int64_t col = 0; col < s.cols; col += lanes) {
    I totals[Rows][chains] = {};
    const uint8_t* from = s.words.first + 4 * col;
    const int64_t ahead = distance + (4 * col + distance < 4 * s.cols ? 0 : to_next_segment);
    for (int64_t t = s.first_block; t < s.first_block + s.blocks; ++t, from += Pairs::bits * step) {
      SCANT_DETAIL_UNROLL
      for (int j = 0; j < Pairs::bits; ++j) prefetch(from, ahead + j * step);
      const Pairs codes(from, step);
      SCANT_DETAIL_UNROLL
      for (int i = 0; i < block_codes / 2; ++i) {
        const W pair = codes.pair(i);
        SCANT_DETAIL_UNROLL
        for (int r = 0; r < Rows; ++r) {
          totals[r][i % chains] = add_pairs<Vnni>(totals[r][i % chains], pair, x[r].pairs[t * (block_codes / 2) + i]);
        }
      }
    }
    SCANT_DETAIL_UNROLL
    for (int r = 0; r < Rows; ++r) {
      I total = load<I>(s.zeros + col) * minus_sums[r];
      SCANT_DETAIL_UNROLL
      for (int i = 0; i < chains; ++i) total += totals[r][i];
      float* to = s.sums + (col & -gptq_strip) * (Rows - 1) + col + r * gptq_strip;
      store(to, multiply_add(to_float(total) * x[r].unit, load<F>(s.scales + col), load<F>(to)));
    }
  }
}

template <bool Vnni, int... Kinds>
auto sweep_for(int kind, int64_t rows, std::integer_sequence<int, Kinds...> /*all*/) {
  static constexpr void (*table[][gptq_few_rows])(const Sweep&) = {
      {sweep_segment<Kinds, Vnni, 1>, sweep_segment<Kinds, Vnni, 2>, sweep_segment<Kinds, Vnni, 3>}...};
  return table[kind][rows - 1];
}

template <bool Vnni>
void multiply_gptq_few(const Slab& slab, const Block& block, uint8_t* scratch) {
  const Matrix& w = slab.p.w;
  const auto sweep =
      sweep_for<Vnni>(kind_of(w.gptq.layout), block.rows(), std::make_integer_sequence<int, gptq_kinds>());
  GptqBlock work(slab, block, scratch);
  const int64_t in_place = work.columns_in_place(lanes);
  for (int64_t index = 0; index * span < stored_depth(w); ++index) {
    const Segments segments = work.load_groups(index);
    for (int64_t i = 0; i < segments.count; ++i) {
      const int64_t first = index * span_blocks + segments.start[i];
      const int64_t blocks = segments.start[i + 1] - segments.start[i];
      for (int64_t col = 0, cols = 0; col < block.cols(); col += cols) {
        cols = col < in_place ? in_place : lanes;
        const WordRows words = col < in_place ? WordRows{block_words(w, first, block.col), w.col_step}
                                              : work.staged(first, blocks, col, lanes);
        sweep({words, cols, segments.start[i], blocks, x_spans(slab, index, block.row), work.zeros(i) + col,
               work.scales(i) + col, work.sums(col)});
      }
    }
  }
  work.write();
}

template <bool Vnni>
constexpr MatmulKernel gptq_few_rows_kernel() {
  return gptq_int16_kernel(Vnni ? "gptq int16 columns, vnni" : "gptq int16 columns", max_few_block,
                           multiply_gptq_few<Vnni>);
}
