// The GEMVs for FP4 weights. One table look-up turns codes into bytes, and a block's sum forms in one lane.
//
// A Math packs a step of x, and gives the blocks' sums in stages: multiply(), join() and value(). Byte j of a lane of
// codes[2h + n] is nibble n of byte j in half h of its block.

// A step of x, with a block in each lane: columns[v][j] meets byte j of codes[v].
using Fp4Columns = F[4][4];

// x is rounded to 16 bits under a power of two for each 16 values, which is exact for an NVFP4 x. Split into high and
// low bytes, it meets the codes in byte products, so the codes need no widening. Those products want one side
// unsigned: codes are raised by 12, and each lane's sum starts at -12 times the sum of its x.
template <bool Vnni>
struct Fp4Int16Math {
  static constexpr bool rounds = true;
  static constexpr int raise = 12;

  struct Step {
    B high[4];
    B low[4];
    F start;
    F scale;
  };

  static void pack(const Fp4Columns& columns, Step& out, RoundingError& error) {
    I amax{};
    SCANT_DETAIL_UNROLL
    for (int64_t i = 0; i < 16; ++i) amax = larger(amax, magnitudes(columns[i / 4][i % 4]));
    const F scale = scale_for_bytes(amax);
    const F factor = reciprocal_of_power(scale);
    Residuals residuals{};
    I sum{};
    for (int64_t v = 0; v < 4; ++v) {
      I high{};
      I low{};
      const IntegerPair pairs[2] = {residuals.round(columns[v][0], columns[v][1], scale, factor),
                                    residuals.round(columns[v][2], columns[v][3], scale, factor)};
      SCANT_DETAIL_UNROLL
      for (uint32_t j = 0; j < 4; ++j) {
        const I rounded = (j % 2 == 0 ? pairs[j / 2].low : pairs[j / 2].high) - bits_of(0x1.8p23F);
        sum += rounded;
        high |= ((rounded + 128U) >> 8U & 0xFFU) << 8 * j;  // the low byte counts as signed
        low |= (rounded & 0xFFU) << 8 * j;
      }
      out.high[v] = as<B>(high);
      out.low[v] = as<B>(low);
    }
    error.add(residuals, scale);
    out.scale = poison_unless_finite(scale * 0.5F, amax);  // the codes are doubled
    out.start = to_float(0U - 12U * sum) * out.scale;
  }

  // A block's products with the high and with the low bytes of x. With VNNI or NEON a lane holds one word, else two
  // halfwords; a halfword sums 8 products of at most 24 * 128, so it cannot overflow.
  struct Products {
    I high;
    I low;
  };

  SCANT_DETAIL_INLINE static Products multiply(const B (&codes)[4], const Step& x) {
    if constexpr (on_neon && !Vnni)
      return {compiler_barrier(dot_small_bytes(codes, x.high)), compiler_barrier(dot_small_bytes(codes, x.low))};
    Products p{};
    SCANT_DETAIL_UNROLL
    for (int v = 0; v < 4; ++v) {
      if constexpr (Vnni) {
        p = {dot_bytes(p.high, codes[v], x.high[v]), dot_bytes(p.low, codes[v], x.low[v])};
      } else {
        p = {as<I>(as<W>(p.high) + multiply_byte_pairs(codes[v], x.high[v])),
             as<I>(as<W>(p.low) + multiply_byte_pairs(codes[v], x.low[v]))};
      }
    }
    return {compiler_barrier(p.high), compiler_barrier(p.low)};
  }

  SCANT_DETAIL_INLINE static I join(Products p) {
    if constexpr (Vnni || on_neon) return (p.high << 8U) + p.low;
    return compiler_barrier(multiply_i16_pairs(as<W>(p.high), W{} + 256U) + multiply_i16_pairs(as<W>(p.low), W{} + 1U));
  }

  SCANT_DETAIL_INLINE static F value(I sum, const Step& x) { return multiply_add(to_float(sum), x.scale, x.start); }
};

// Rounds nothing: each byte of codes becomes a float.
struct Fp4F32Math {
  static constexpr bool rounds = false;
  static constexpr int raise = 0;

  struct Step {
    Fp4Columns columns;
  };

  static void pack(const Fp4Columns& columns, Step& out, RoundingError& /*error*/) {
    for (int64_t i = 0; i < 16; ++i) out.columns[i / 4][i % 4] = columns[i / 4][i % 4] * 0.5F;  // codes are doubled
  }

  using Products = Pair;

  SCANT_DETAIL_INLINE static Products multiply(const B (&codes)[4], const Step& x) {
    Pair p{};
    SCANT_DETAIL_UNROLL
    for (int i = 0; i < 16; ++i) {
      const F code = to_float(as<I>(as<SignedI>(as<I>(codes[i / 4]) << (24 - i % 4 * 8)) >> 24));
      F& sum = i % 2 == 0 ? p.low : p.high;
      sum = multiply_add(code, x.columns[i / 4][i % 4], sum);
    }
    return p;
  }

  SCANT_DETAIL_INLINE static I join(Products p) { return as<I>(p.low + p.high); }
  SCANT_DETAIL_INLINE static F value(I sum, const Step& /*x*/) { return as<F>(sum); }
};

template <class Math>
typename Math::Step* fp4_steps_at(uint8_t* packed) {
  return static_cast<typename Math::Step*>(static_cast<void*>(packed));
}

SCANT_DETAIL_NOINLINE inline void deal_fp4_step(const float* values, Nibbles order, Fp4Columns& columns) {
  const int64_t swap = order == Nibbles::high_first ? 1 : 0;
  SCANT_DETAIL_UNROLL
  for (int64_t first = 0; first < 16; first += lanes) {
    F square[lanes];
    SCANT_DETAIL_UNROLL
    for (int64_t j = 0; j < lanes; ++j) square[j] = load<F>(values + 16 * block_in_lane(j) + first);
    transpose(square);
    SCANT_DETAIL_UNROLL
    for (int64_t i = first; i < first + lanes; ++i) columns[i / 8 * 2 + (i % 2 ^ swap)][i % 8 / 2] = square[i - first];
  }
}

template <class Math>
void pack_fp4_row(const Slab& slab, int64_t row, uint8_t* scratch) {
  const XRow x(slab, row);
  typename Math::Step* out = fp4_steps_at<Math>(slab.packed_row(row));
  RoundingError error{};
  for (int64_t k = 0; k < pad_to(slab.x.cols, chunk); k += fp4_step) {
    if (k % chunk == 0) x.read(k, floats_at(scratch));
    Fp4Columns columns;
    deal_fp4_step(floats_at(scratch) + k % chunk, slab.p.w.format.nibbles, columns);
    Math::pack(columns, *out++, error);
  }
  if constexpr (Math::rounds) slab.guard.x_errors[row] = error.of_row();
}

// Word j of the 16 bytes at rows[i] + offset goes to lane i of words[j].
SCANT_DETAIL_INLINE void load_across_rows(const uint8_t* const* rows, int64_t offset, I (&words)[4]) {
  I quads[4];
  SCANT_DETAIL_UNROLL
  for (int64_t j = 0; j < 4; ++j) quads[j] = as<I>(load_16_bytes_each(rows + j, 4, offset));
  const I even01 = alternate_words<0>(quads[0], quads[1]);
  const I odd01 = alternate_words<1>(quads[0], quads[1]);
  const I even23 = alternate_words<0>(quads[2], quads[3]);
  const I odd23 = alternate_words<1>(quads[2], quads[3]);
  words[0] = alternate_words<0>(even01, even23);
  words[1] = alternate_words<0>(odd01, odd23);
  words[2] = alternate_words<1>(even01, even23);
  words[3] = alternate_words<1>(odd01, odd23);
}

// The two scales from input k on, for each row of the block. Where K ends before the second, that is 0.
SCANT_DETAIL_NOINLINE inline void gather_scale_pairs(const GemvBlock& work, int64_t k, uint8_t* pairs) {
  const Matrix& w = work.slab.p.w;
  const int64_t j = k >> block_shift(w.format);
  const int64_t place = (j >> 2) * work.quad_step + (j & 3);
  const int64_t cols = pad_to(work.block.cols(), lanes);
  if (k + w.format.block_cols >= w.cols) {
    for (int64_t c = 0; c < cols; ++c) write(pairs + 2 * c, uint16_t{work.scales[c][place]});
    return;
  }
  for (int64_t c = 0; c < cols; c += 4) {
    SCANT_DETAIL_UNROLL
    for (int64_t i = c; i < c + 4; ++i) write(pairs + 2 * i, read<uint16_t>(work.scales[i] + place));
  }
}

template <int64_t BlockLength, class Math>
struct Fp4Dot {
  using Scales = Fp4Scales<BlockLength>;
  using Step = typename Math::Step;
  static constexpr int64_t packed_bytes_per_chunk = chunk / fp4_step * static_cast<int64_t>(sizeof(Step));
  static constexpr auto pack = pack_fp4_row<Math>;
  static constexpr int64_t step = Scales::steps * fp4_step;
  static constexpr bool rounds = Math::rounds;

  // More streams would spill from 16 registers. In f32 the arithmetic is the limit, so they would only make more code.
  static constexpr int together(int rows) {
    if (!rounds) return rows == 1 ? 2 : 1;
    return registers == 16 ? 2 : streams_together(rows);
  }

  // A Zen 5 reads one stream of codes and one of scales an eighth faster than four of each.
  static constexpr DotSteps::Accumulate single() {
    if constexpr (lanes == 16 && rounds) return accumulate<1, 1>;
    return nullptr;
  }

  static bool reads(const Matrix& w) { return w.format.block_cols == BlockLength && can_stream(w); }

  SCANT_DETAIL_INLINE static B look(I nibbles) {
    static constexpr ByteTable raised = fp4_table(1, Math::raise);
    return look_up(load<B>(raised.bytes), as<B>(nibbles & 0x0F0F0F0FU));
  }

  template <int Count>
  struct StreamStarts {
    const uint8_t* codes[Count];
    const uint8_t* scales[Count];
    int64_t quad_step;
    int64_t ahead;
  };

  // One step of `Batch` streams, stage by stage: one long chain after another would clog the CPU's scheduler.
  template <int Batch, int Rows, int Streams>
  SCANT_DETAIL_INLINE static void add_step(int first, const StreamStarts<Streams>& from, int64_t at, int64_t quad,
                                           const Step* x, int64_t x_step, F (&totals)[Rows][Streams]) {
    if constexpr (on_neon && Rows > 1) __asm__ volatile("" : "+r"(x));  // or x is kept for the next batch, and spills
    typename Math::Products products[Batch][Rows];
    SCANT_DETAIL_UNROLL
    for (int s = 0; s < Batch; ++s) {
      const uint8_t* bytes = from.codes[first + s] + at;
      SCANT_DETAIL_UNROLL
      for (int64_t line = 0; line < fp4_step / 2; line += cache_line) prefetch(bytes, from.ahead + line);
      const Fp4Codes both = load_fp4_step(bytes);
      const B codes[4] = {look(both.first), look(both.first >> 4U), look(both.second), look(both.second >> 4U)};
      SCANT_DETAIL_UNROLL
      for (int r = 0; r < Rows; ++r) products[s][r] = Math::multiply(codes, x[r * x_step]);
    }
    I sums[Batch][Rows];
    SCANT_DETAIL_UNROLL
    for (int i = 0; i < Batch * Rows; ++i) sums[i / Rows][i % Rows] = Math::join(products[i / Rows][i % Rows]);
    F scales[Batch];
    SCANT_DETAIL_UNROLL
    for (int s = 0; s < Batch; ++s) {
      scales[s] = compiler_barrier(
          Scales::load_step(from.scales[first + s] + quad, from.quad_step, at / (fp4_step / 2) % Scales::steps));
    }
    SCANT_DETAIL_UNROLL
    for (int i = 0; i < Batch * Rows; ++i) {
      F& total = totals[i % Rows][first + i / Rows];
      total = multiply_add(Math::value(sums[i / Rows][i % Rows], x[i % Rows * x_step]), scales[i / Rows], total);
    }
  }

  template <int Rows, int Streams>
  static void accumulate(GemvBlock& work, int64_t row, int64_t first, int64_t end) {
    constexpr int batch = Rows == 1 ? Streams : (Rows == 2 && !on_neon && Streams > 1 ? 2 : 1);
    constexpr bool is_single = Rows == 1 && Streams == 1;
    const int64_t x_step = work.slab.packed_row_bytes / static_cast<int64_t>(sizeof(Step));
    const Step* x_start = fp4_steps_at<Math>(work.slab.packed_row(row));
    const int64_t bytes = work.whole / 2;
    const int64_t each = work.stream_rows;
    float* out = work.totals(row, 0);
    StreamStarts<Streams> from{};
    from.quad_step = work.quad_step;
    for (int64_t c = first; c < end; ++c) {
      SCANT_DETAIL_UNROLL
      for (int s = 0; s < Streams; ++s) {
        from.codes[s] = work.codes[c + s * each];
        from.scales[s] = work.scales[c + s * each];
        if (!is_single && from.quad_step == 4)
          prefetch_bytes<3>(from.scales[s], stream_lead / (BlockLength / 2) + cache_line, 2 * bytes / BlockLength);
      }
      from.ahead = work.ahead(c);
      F totals[Rows][Streams] = {};
      const Step* x = x_start;
      for (int64_t at = 0, quad = 0; at < bytes; at += fp4_step / 2, ++x) {
        // Swizzled scales lie too far apart for the hardware to follow, and there the streams share their lines.
        SCANT_DETAIL_UNROLL
        for (int i = 0; i < Scales::quads; ++i) {
          if (from.quad_step != 4) prefetch(from.scales[0], quad + i * from.quad_step + cache_line);
        }
        if constexpr (is_single) prefetch(from.scales[0], quad + single_lead / (BlockLength / 2));
        SCANT_DETAIL_UNROLL
        for (int s = 0; s < Streams; s += batch) add_step<batch>(s, from, at, quad, x, x_step, totals);
        if (Scales::steps == 1 || (at & fp4_step / 2) != 0) quad += Scales::quads * from.quad_step;
      }
      SCANT_DETAIL_UNROLL
      for (int i = 0; i < Rows * Streams; ++i)
        store(out + (i / Streams * gemv_block + c + i % Streams * each) * lanes, totals[i / Streams][i % Streams]);
    }
  }

  // The block of x at k, in all lanes.
  SCANT_DETAIL_INLINE static void broadcast(const uint8_t* packed_row, int64_t k, Step& out) {
    const uint8_t* from = packed_row + k / fp4_step * int64_t{sizeof(Step)} + 4 * lane_of_block(k % fp4_step / 16);
    SCANT_DETAIL_UNROLL
    for (std::size_t i = 0; i < sizeof(Step); i += vector_bytes)
      store(reinterpret_cast<uint8_t*>(&out) + i, splat_u32(read<uint32_t>(from + i)));
  }

  // Adds inputs [k, k + 32) to the sums, with a row of w in each lane, so that a short tail wastes none. `largest`
  // keeps each row's largest scale.
  SCANT_DETAIL_NOINLINE static void add_tail(const GemvBlock& work, int64_t row, int64_t k, const uint8_t* pairs,
                                             float* sums, float* largest) {
    const TailCodes<16> tail(work, k, 32);
    const uint8_t* const* rows = tail.rows;
    const int64_t offset = tail.offset;
    const int64_t cols = pad_to(work.block.cols(), lanes);
    const int64_t next_block = work.block.cols() * work.slab.p.w.row_step;
    Step x[2];
    broadcast(work.slab.packed_row(row), k, x[0]);
    broadcast(work.slab.packed_row(row), k + 16, x[1]);
    for (int64_t c = 0; c < cols; c += lanes) {
      // Memory would lie idle during the tail. Between them, its turns prefetch each row's in the next block.
      SCANT_DETAIL_UNROLL
      for (int64_t i = 0; i < lanes; i += 2) prefetch_far(rows[c + i + (k >> 5 & 1)], offset + next_block);
      I words[4];
      load_across_rows(rows + c, offset, words);
      F sum = load<F>(sums + c);
      I size = load<I>(largest + c);
      const Pair scales = Scales::load_pairs(pairs + 2 * c);
      SCANT_DETAIL_UNROLL
      for (int64_t j = 0; j < 2; ++j) {
        const B codes[4] = {look(words[2 * j]), look(words[2 * j] >> 4U), look(words[2 * j + 1]),
                            look(words[2 * j + 1] >> 4U)};
        const F scale = (BlockLength == 16 ? j : k & 32) == 0 ? scales.low : scales.high;
        sum = multiply_add(Math::value(Math::join(Math::multiply(codes, x[j])), x[j]), scale, sum);
        size = larger(size, magnitudes(scale));
      }
      store(sums + c, sum);
      store(largest + c, size);
    }
  }

  static void finish(GemvBlock& work, int64_t row, float* sums) {
    const int64_t cols = work.block.cols();
    alignas(cache_line) float largest[gemv_block];
    for (int64_t c = 0; c < cols; c += lanes) {
      store(sums + c, F{});
      store(largest + c, F{});
    }
    if (work.whole != 0) work.write_sums(row, 1, sums);
    alignas(cache_line) uint8_t pairs[2 * gemv_block];
    for (int64_t k = work.whole; k < work.slab.p.w.cols; k += 32) {
      if (k % (2 * BlockLength) == 0) gather_scale_pairs(work, k, pairs);
      add_tail(work, row, k, pairs, sums, largest);
    }
    for (int64_t c = 0; c < cols; c += lanes) {
      const F sum = load<F>(sums + c);
      store(sums + c, poison_unless_finite(sum, magnitudes(sum)) * Scales::gain);  // e8m0's NaN came as infinity
    }
    if (rounds && guarded && row == 0) note_fp4_bounds(work, largest, Scales::gain);
  }
};
