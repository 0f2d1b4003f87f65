// GPTQ's GEMM, which is bound by arithmetic: a span of a tile's columns is decoded once into L1, as code minus
// zero point, and then serves all rows of x. The panel gives the vectors of a tile, and x is broadcast.

// 6 rows of sums take 24 of 32 registers, or 12 of 16.
inline constexpr int gptq_tile_rows = 6;

// A panel lies as [pair][column of the strip].
template <int Kind>
SCANT_DETAIL_NOINLINE void decode_strip(WordRows words, int64_t blocks, const uint32_t* zeros, uint8_t* panel) {
  using Pairs = GptqPairs<Kind>;
  for (int64_t t = 0; t < blocks;
       ++t, words.first += Pairs::bits * words.step, panel += block_codes / 2 * 4 * gptq_strip) {
    for (int64_t col = 0; col < gptq_strip; col += lanes) {
      const W zero = in_dot_order(as<W>(join_u16(load<I>(zeros + col), load<I>(zeros + col))));
      I block[Pairs::bits];
      SCANT_DETAIL_UNROLL
      for (int j = 0; j < Pairs::bits; ++j) block[j] = load<I>(words.at(col) + j * words.step);
      const Pairs codes(block);
      SCANT_DETAIL_UNROLL
      for (int i = 0; i < block_codes / 2; ++i) {
        const W pair = codes.pair(i) - zero;
        store(panel + 4 * (i * gptq_strip + col),
              on_neon ? compiler_barrier(pair) : pair);  // or g++ runs ahead, and spills
      }
    }
  }
}

template <int... Kinds>
auto strip_decoder_for(int kind, std::integer_sequence<int, Kinds...> /*all*/) {
  static constexpr void (*table[])(WordRows, int64_t, const uint32_t*, uint8_t*) = {decode_strip<Kinds>...};
  return table[kind];
}

// Prefetches the next span's codes, a row of qweight at a time: all at once, they would stall the core.
struct Lookahead {
  const uint8_t* base;
  int64_t offset;
  int64_t step;  // between rows of qweight
  int64_t end;
  int64_t strip_step;

  SCANT_DETAIL_INLINE void next_row() {
    if (offset == end) return;
    SCANT_DETAIL_UNROLL
    for (int64_t i = 0; i * strip_cols < gptq_strip; ++i) prefetch_far(base, offset + i * strip_step);
    offset += step;
  }
};

template <bool Vnni>
struct GptqInt16Math : Int16Math<Vnni> {
  using Span = XSpan;

  // The barrier keeps the codes in a register, where the compiler would load them again for each row of x.
  SCANT_DETAIL_INLINE static I load_vector(const float* from, int64_t step, int i) {
    return compiler_barrier(load<I>(from + i * step));
  }
};

// Takes a vector of pairs in two steps: its low codes as floats, and then its high ones. The pairs are in_dot_order().
struct GptqF32Math : F32Math {
  using Span = XFloatSpan;

  SCANT_DETAIL_INLINE static I load_vector(const float* from, int64_t /*step*/, int high) {
    const I pairs = load<I>(from);
    SignedI codes = as<SignedI>(high != 0 ? pairs : pairs << 16U) >> 16;
    if constexpr (on_neon) {
      SCANT_DETAIL_UNROLL
      for (int64_t i = 0; i < lanes; ++i) codes[i] = as<SignedW>(pairs)[high * lanes + i];
    }
    return as<I>(to_float(as<I>(codes)));
  }
};

// Each iteration of a tile prefetches some of the next span's codes. Where a tile is quick, the
// iterations of a span between them also prefetch the next tile's x and sums. With plain AVX2 that costs more than it
// saves.
template <bool Int16, bool Quick>
struct GptqPrefetch {
  Lookahead codes;
  const void* x;
  const float* sums;
  int64_t first;

  SCANT_DETAIL_INLINE void iteration(int64_t d) {
    if (Int16 || d % 4 == 0) codes.next_row();
    SCANT_DETAIL_UNROLL
    for (int64_t i = 0; i < (Quick ? 2 * cache_line : 0); i += cache_line) {
      prefetch(x, (first + d) * 32 + i);
      if (i == 0 || lanes == 16) prefetch(sums, (first + d) * (gptq_strip * 3 / 8) + i);
    }
  }
};

// Adds pairs [first, end) of a span, which share their scales.
template <class Math, int Rows>
SCANT_DETAIL_NOINLINE void gptq_tile(const float* panel, const typename Math::Span* x, int64_t first, int64_t end,
                                     const float* scales, float* sums, Lookahead& next) {
  constexpr bool int16 = Math::has_scales;
  constexpr int64_t steps = int16 ? 1 : 2;             // for each pair
  constexpr int chains = !int16 && Rows <= 2 ? 2 : 1;  // with fewer sums, each product would wait for the one before
  const auto* words = static_cast<const float*>(static_cast<const void*>(x));
  GptqPrefetch<int16, int16 && (registers == 32 || std::is_base_of_v<Int16Math<true>, Math>)> prefetcher{
      next, x + Rows, sums + Rows * gptq_strip, first};
  typename Math::Sum totals[chains * Rows][tile_vectors] = {};
  micro_kernel<Math, 4 / steps, chains>(
      {panel + first * gptq_strip, gptq_strip / steps, words + first * steps, sizeof *x / 4, 1, (end - first) * steps},
      prefetcher, totals);
  next.offset = prefetcher.codes.offset;
  F scale[tile_vectors];
  SCANT_DETAIL_UNROLL
  for (int64_t v = 0; v < tile_vectors; ++v) scale[v] = load<F>(scales + v * lanes);
  SCANT_DETAIL_UNROLL
  for (int r = 0; r < chains * Rows; ++r) {
    [[maybe_unused]] F x_scale{};
    if constexpr (int16) x_scale = floats(x[r].x_scale);
    SCANT_DETAIL_UNROLL
    for (int64_t v = 0; v < tile_vectors; ++v) {
      float* to = sums + r % Rows * gptq_strip + v * lanes;
      const F total = int16 ? to_float(as<I>(totals[r][v])) * x_scale : as<F>(totals[r][v]);
      store(to, multiply_add(total, scale[v], load<F>(to)));
    }
  }
}

// A decoded strip against all rows. The last two tiles split their rows evenly, so that none has fewer than 3 unless
// the block does.
template <class Math>
void gptq_tiles(const GptqBlock& work, const Segments& segments, int64_t span_index, int64_t col, Lookahead& next) {
  static constexpr decltype(&gptq_tile<Math, 1>) tiles[] = {gptq_tile<Math, 1>, gptq_tile<Math, 2>,
                                                            gptq_tile<Math, 3>, gptq_tile<Math, 4>,
                                                            gptq_tile<Math, 5>, gptq_tile<Math, gptq_tile_rows>};
  constexpr int64_t pairs = block_codes / 2;
  const auto* x = work.x<typename Math::Span>(span_index);
  const int64_t rows = work.rows();
  float* sums = work.sums(col);
  for (int64_t row = 0, height = 0; row < rows; row += height) {
    const int64_t left = rows - row;
    height = left <= gptq_tile_rows ? left : min(gptq_tile_rows, (left + 1) / 2);
    for (int64_t i = 0; i < segments.count; ++i) {
      tiles[height - 1](floats_at(work.panel()), x + row, segments.start[i] * pairs, segments.start[i + 1] * pairs,
                        work.scales(i) + col, sums + row * gptq_strip, next);
    }
  }
}

using GptqTiles = void (*)(const GptqBlock&, const Segments&, int64_t span_index, int64_t col, Lookahead&);

inline void gptq_gemm_block(GptqTiles tiles, const Slab& slab, const Block& block, uint8_t* scratch) {
  const Matrix& w = slab.p.w;
  const auto decode = strip_decoder_for(kind_of(w), std::make_integer_sequence<int, kinds_with_strips>());
  const int64_t span_step = span_blocks * w.format.bits * w.col_step;
  GptqBlock work(slab, block, scratch);
  const int64_t in_place = work.columns_in_place(gptq_strip);
  for (int64_t index = 0; index * span_codes < stored_depth(w); ++index) {
    const Segments segments = work.load_groups(index);
    for (int64_t col = 0; col < block.cols(); col += gptq_strip) {
      for (int64_t i = 0; i < segments.count; ++i) {
        const int64_t first = index * span_blocks + segments.start[i];
        const int64_t blocks = segments.start[i + 1] - segments.start[i];
        const WordRows words =
            col < in_place ? word_rows(w, first, block.col + col) : work.staged(first, blocks, col, gptq_strip);
        decode(words, blocks, work.zeros(i) + col,
               work.panel() + segments.start[i] * (block_codes / 2) * 4 * gptq_strip);
      }
      const WordRows top = word_rows(w, 0, block.col + col);
      // After its last span, a strip leads on to the one that takes its place in the next block.
      const bool leads_on = w.strip_step != 0 && (index + 1) * span_codes >= stored_depth(w);
      const int64_t ahead = leads_on ? block.cols() / strip_cols * w.strip_step : (index + 1) * span_step;
      Lookahead next{top.first, ahead, w.col_step, ahead + span_step, top.strip_step};
      tiles(work, segments, index, col, next);
      while (next.offset != next.end) next.next_row();
    }
  }
  work.write();
}

// Strips are read from end to end, a few at a time, so the sums of a few rows stay in L1.
SCANT_DETAIL_NOINLINE inline void gptq_gemm(GptqTiles tiles, const Slab& slab, const Block& block, uint8_t* scratch) {
  const int64_t width = slab.p.w.strip_step != 0 && block.rows() <= gptq_wide_rows ? 4 * strip_cols : block.cols();
  for (int64_t col = block.col; col < block.col_end; col += width)
    gptq_gemm_block(tiles, slab, {block.row, block.row_end, col, min(col + width, block.col_end)}, scratch);
}

template <class Math, int64_t BlockCols>
struct GptqGemm {
  static void multiply(const Slab& slab, const Block& block, uint8_t* scratch) {
    gptq_gemm(gptq_tiles<Math>, slab, block, scratch);
  }

  static const MatmulKernel* kernel_for(const Matrix& w) {
    static constexpr MatmulKernel kernel = span_kernel<typename Math::Span>(BlockCols, multiply);
    static constexpr MatmulKernel on_strips = span_kernel<typename Math::Span>(gptq_tall_block, multiply);
    if (!has_block_groups(w)) return nullptr;
    return w.strip_step != 0 ? &on_strips : &kernel;
  }
};
