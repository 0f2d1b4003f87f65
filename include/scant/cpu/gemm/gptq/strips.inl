// The GEMV of a GPTQ layer that repack() has cut into strips. It reads one strip after another, and a shift and a mask
// give four codes as bytes, whatever their width.

inline constexpr int64_t strip_vectors = ceil_div(strip_cols, lanes);
// With one vector and one chain of sums, each product would wait for the one before.
inline constexpr int64_t strip_chains = strip_vectors == 1 ? 2 : 1;
inline constexpr int64_t strip_prefetch = lanes == 16 ? 8192 : 2048;
inline constexpr int64_t prefetch_part = 16384;

// A Zen 5 reads one stream fastest, but a Zen 3 several. So without AVX-512 a sweep, as it reads some Bytes of a
// window, prefetches as many of the next window, from each of its Parts.
template <int64_t Parts, int64_t Bytes>
SCANT_DETAIL_INLINE void prefetch_in_parts(const uint8_t* base, int64_t offset) {
  constexpr int64_t part = prefetch_part;
  const uintptr_t place = (reinterpret_cast<uintptr_t>(base) + static_cast<uintptr_t>(offset)) % (Parts * part);
  const int64_t next = offset - static_cast<int64_t>(place - place / Parts) + Parts * part;
  constexpr int64_t lines = Parts * ceil_div(Bytes / Parts, cache_line);
  SCANT_DETAIL_UNROLL
  for (int64_t i = 0; i < lines; ++i) prefetch_far(base, next + i % Parts * part + i / Parts * cache_line);
}

// A span of x with the group of each block. With Digits it holds the signed low bytes of x, and then the high ones.
template <bool Digits>
struct XStripSpan : XSpan {
  int32_t groups[span_blocks];

  void fill(const uint16_t* rounded, int kind) {
    if constexpr (!Digits) return XSpan::fill(rounded, kind);
    auto* bytes = reinterpret_cast<uint8_t*>(pairs);
    for (int64_t i = 0; i < span_codes; i += 2 * lanes) {
      const W values = load<W>(rounded + i);
      store_u16_as_u8(bytes + i, values & 0xFFU);
      store_u16_as_u8(bytes + span_codes + i, (values + 128U) >> 8U);  // a negative low byte borrows
    }
  }
};

template <bool Digits>
void pack_strip_row(const Slab& slab, int64_t row, uint8_t* scratch) {
  pack_gptq_row<XStripSpan<Digits>>(slab, row, scratch);
  for (int64_t t = 0; t * block_codes < stored_depth(slab.p.w); ++t) {
    x_spans<XStripSpan<Digits>>(slab, t / span_blocks, row)->groups[t % span_blocks] =
        static_cast<int32_t>(group_of_block(slab.p.w, t));
  }
}

// Adds one block of a strip, times x, to two sums for each vector.
template <int Bits, bool Vnni>
struct StripDot {
  // With no VNNI, products of bytes are summed in 16 bits, which hold this many. Fewer than 2 would gain nothing.
  static constexpr int steps = Bits <= 4 ? 8 : 128 >> Bits;
  static constexpr bool digits = Vnni || (steps >= 2 && !on_neon);
  using Span = XStripSpan<digits>;

  // Codes 4 q to 4 q + 3 of a vector of columns, as strip_parts() lays them out.
  SCANT_DETAIL_INLINE static B load_quad(const uint8_t* words, int64_t q) {
    const int64_t first = q * Bits;
    const int64_t over = max(first % 8 + Bits - 8, 0);
    const uint32_t low = ((1U << over) - 1) * 0x01010101U;
    const I high = load<I>(words + first / 8 * 4 * strip_cols) >> static_cast<uint32_t>(first % 8 - over);
    return as<B>((high & (((1U << Bits) - 1) * 0x01010101U ^ low)) |
                 (load<I>(words + (first + Bits - 1) / 8 * 4 * strip_cols) & low));
  }

  // The vectors take turns, so that a broadcast word of x is done with before the next.
  SCANT_DETAIL_INLINE static void add(const uint8_t* words, const Span& x, int64_t t,
                                      I (&sums)[strip_vectors * strip_chains][2]) {
    const uint32_t* values = x.pairs + t * (digits ? block_codes / 4 : block_codes / 2);
    [[maybe_unused]] W products[strip_vectors][2] = {};
    SCANT_DETAIL_UNROLL
    for (int64_t q = 0; q < block_codes / 4; ++q) {
      SCANT_DETAIL_UNROLL
      for (int64_t v = 0; v < strip_vectors; ++v) {
        const B codes = load_quad(words + v * vector_bytes, q);
        SCANT_DETAIL_UNROLL
        for (int64_t i = 0; i < 2; ++i) {
          I& sum = sums[v + q % strip_chains][i];
          const uint32_t* word = values + (digits ? q + i * (span_codes / 4) : 2 * q + i);
          if constexpr (Vnni) {
            sum = dot_bytes(sum, codes, word);
          } else if constexpr (digits) {
            W& product = products[v][i];
            product = compiler_barrier(product + multiply_byte_pairs(codes, as<B>(splat_u32(*word))));
            if ((q + 1) % steps != 0) continue;
            sum += multiply_i16_pairs(product, W{} + 1);
            product = W{};
          } else {
            const W both = in_dot_order(as<W>(codes));
            const W pair = i == 0 ? both & 0xFFU : both >> 8U;
            if constexpr (on_neon) {
              sum = dot_i16(sum, pair, word);
            } else {
              sum = compiler_barrier(sum + multiply_i16_pairs(pair, as<W>(splat_u32(*word))));
            }
          }
        }
      }
    }
  }
};

// All of K for the strip from `col`, and up to gptq_gemv_rows rows of x.
template <int Bits, bool Vnni>
SCANT_DETAIL_NOINLINE void sweep_strip(const Slab& slab, const Block& block, int64_t col, float* sums, float* bounds) {
  using Dot = StripDot<Bits, Vnni>;
  constexpr int64_t block_bytes = int64_t{Bits} * 4 * strip_cols;
  constexpr bool in_parts = lanes != 16 && Bits > 2;  // 2 bits are bound by arithmetic
  constexpr int64_t parts = Bits > 5 ? 4 : 2;
  const Matrix w = slab.p.w;  // a copy, since the compiler cannot know that no store reaches the original
  const int64_t blocks = ceil_div(stored_depth(w), block_codes);
  const int64_t size = size_of(w.format.scale);
  // What lies past the block is likely another thread's, so the last strips prefetch their own window instead.
  constexpr int64_t window = parts * prefetch_part;
  const int64_t back =
      (block.col_end - col) / strip_cols * w.strip_step - w.strip_step / 2 < window * 3 / 4 ? window : 0;
  const uint8_t* top = block_words(w, 0, col);
  for (int64_t first = 0; first < blocks; first += span_blocks) {
    const int64_t count = min(span_blocks, blocks - first);
    const auto* x = x_spans<typename Dot::Span>(slab, first / span_blocks, block.row);
    for (int64_t row = 0; row < block.rows(); ++row, ++x) {
      for (int64_t t = 0; t < count;) {
        const int64_t group = x->groups[t];
        const uint8_t* zeros = w.zeros + group * w.zeros_group_step + col;
        const uint8_t* scales = w.scale + group * w.scale_col_step + col * size;
        prefetch_far(zeros, 4 * strip_cols);
        prefetch_far(scales, 4 * strip_cols * size);
        I totals[strip_vectors * strip_chains][2] = {};
        uint32_t minus_sum = 0;
        do {
          const int64_t offset = (first + t) * block_bytes;
          if constexpr (in_parts) prefetch_in_parts<parts, block_bytes>(top, offset - back);
          SCANT_DETAIL_UNROLL
          for (int64_t i = 0; !in_parts && i < block_bytes; i += cache_line)
            prefetch<lanes == 16 ? 3 : 2>(top, offset + strip_prefetch + i);
          Dot::add(top + offset, *x, t, totals);
          minus_sum -= static_cast<uint32_t>(x->sums[t]);
        } while (++t < count && x->groups[t] == group);
        SCANT_DETAIL_UNROLL
        for (int64_t i = 2; i < 2 * strip_chains; ++i) totals[0][i % 2] += totals[i / 2][i % 2];
        SCANT_DETAIL_UNROLL
        for (int64_t v = 0; v < strip_vectors; ++v) {
          const I total =
              totals[v][0] + (totals[v][1] << (Dot::digits ? 8U : 0U)) + load_u8_as_u32(zeros + v * lanes) * minus_sum;
          const F scale = widen_vector(w.format.scale, scales + v * lanes * size);
          note_scales(bounds, v * lanes, scale);
          float* to = sums + row * gptq_strip + v * lanes;
          store(to, multiply_add(to_float(total) * x->x_scale, scale, load<F>(to)));
        }
      }
    }
  }
}

SCANT_DETAIL_NOINLINE inline void multiply_strips(const Slab& slab, const Block& block, uint8_t* scratch,
                                                  void (*sweep)(const Slab&, const Block&, int64_t col, float* sums,
                                                                float* bounds)) {
  // Nothing has led on to a block's first strip.
  const Matrix& w = slab.p.w;
  prefetch_bytes(block_words(w, 0, block.col), 0, strip_prefetch);
  for (int64_t group = 0; group < min(w.sorted.groups, 32); ++group) prefetch_group(w, group, block.col, strip_cols);
  const GptqBlock work(slab, block, scratch);
  for (int64_t col = 0; col < block.cols(); col += strip_cols)
    sweep(slab, block, block.col + col, work.sums(col), work.bounds() + col);
  work.write();
}

template <bool Vnni, int Bits = max_code_bits>
struct GptqStripGemv {
  static void multiply(const Slab& slab, const Block& block, uint8_t* scratch) {
    multiply_strips(slab, block, scratch, sweep_strip<Bits, Vnni>);
  }

  static const MatmulKernel* kernel_for(const Matrix& w) {
    using Dot = StripDot<Bits, Vnni>;
    static constexpr MatmulKernel kernel =
        span_kernel<typename Dot::Span>(max_gemv_block, multiply, pack_strip_row<Dot::digits>);
    if constexpr (Bits > min_code_bits) {
      if (w.format.bits < Bits) return GptqStripGemv<Vnni, Bits - 1>::kernel_for(w);
    }
    return w.format.bits == Bits && w.strip_step != 0 && has_block_groups(w) ? &kernel : nullptr;
  }
};
