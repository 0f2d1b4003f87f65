// The GEMV for FP8 weights. It works in f32 and rounds nothing.
//
// Codes become f16, which are stored a step ahead of their use, so that no load waits for its store. NEON widens
// either half of a register, so there they are never stored.

// Packs x in the order of split(): of each 2 * lanes values, the even ones and then the odd ones.
inline void pack_even_odd_row(const Slab& slab, int64_t row, uint8_t* scratch) {
  pack_f32_row(slab, row, scratch);
  float* x = floats_at(slab.packed_row(row));
  for (int64_t k = 0; k < slab.x.cols; k += 2 * lanes) {
    const Pair parts = split_even_odd({load<F>(x + k), load<F>(x + k + lanes)});
    store(x + k, parts.low);
    store(x + k + lanes, parts.high);
  }
}

// BlockLength is 32, or 128 for f32 scales.
template <class Decoder, int64_t BlockLength>
struct Fp8Dot {
  static constexpr int64_t packed_bytes_per_chunk = 4 * chunk;
  static constexpr auto pack = pack_even_odd_row;
  static constexpr bool rounds = false;
  static constexpr auto together = streams_together;
  static constexpr DotSteps::Accumulate single() { return nullptr; }
  static constexpr int64_t step = 128;
  static constexpr int64_t slots = step / vector_bytes;

  static bool reads(const Matrix& w) {
    return w.format.element == Decoder::element && can_stream(w) &&
           (w.format.block_cols == 0 ? 128 : w.format.block_cols) == BlockLength;
  }

  // `nan_flags` becomes 0xFF in a byte that met a NaN.
  SCANT_DETAIL_INLINE static void decode(const uint8_t* codes, EvenOdd& slot, B& nan_flags) {
    const B bytes = load<B>(codes);
    if constexpr (Decoder::hides_nan) nan_flags = compiler_barrier(larger(nan_flags, bytes | 0x80));
    Decoder::split(bytes, slot);
  }

  SCANT_DETAIL_INLINE static F scale(const uint8_t* quad, int64_t block) {
    return floats(BlockLength == 32 ? float_of(scale_tables.e8m0[quad[block]]) : read<float>(quad));
  }

  // Adds part `part` of a step, `lanes` values, to the sums of its block, and a finished block to the totals.
  template <int Rows, int Streams>
  SCANT_DETAIL_INLINE static void add_part(int64_t part, const float* x, int64_t x_step,
                                           const EvenOdd (&halves)[Streams], const uint8_t* const (&scales)[Streams],
                                           int64_t quad, F (&sums)[Rows][Streams], F (&totals)[Rows][Streams]) {
    F values[Rows];
    SCANT_DETAIL_UNROLL
    for (int r = 0; r < Rows; ++r) values[r] = load<F>(x + r * x_step + part * lanes);
    SCANT_DETAIL_UNROLL
    for (int s = 0; s < Streams; ++s) {
      const F weights = half_of(part % 2 == 0 ? halves[s].even : halves[s].odd, part % 4 / 2);
      SCANT_DETAIL_UNROLL
      for (int r = 0; r < Rows; ++r) {
        sums[r][s] =
            part * lanes % BlockLength == 0 ? weights * values[r] : multiply_add(weights, values[r], sums[r][s]);
        if constexpr (on_neon) sums[r][s] = compiler_barrier(sums[r][s]);  // or g++ widens far ahead, and spills
        if ((part + 1) * lanes % BlockLength != 0) continue;
        totals[r][s] = multiply_add(sums[r][s], scale(scales[s] + quad, part * lanes / BlockLength), totals[r][s]);
      }
    }
  }

  template <int Rows, int Streams>
  SCANT_DETAIL_INLINE static void add_steps(const float* x, int64_t x_step, const uint8_t* const (&rows)[Streams],
                                            const uint8_t* const (&scales)[Streams], int64_t quad_step, int64_t count,
                                            int64_t ahead, B& nan_flags, F (&totals)[Rows][Streams]) {
    EvenOdd ring[slots][Streams];
    SCANT_DETAIL_UNROLL
    for (int64_t i = 0; i < (slots - 1) * Streams; ++i) {
      decode(rows[i % Streams] + i / Streams * vector_bytes, ring[i / Streams][i % Streams], nan_flags);
    }
    for (int64_t k = 0, quad = 0; k < count; k += step, quad += quad_step) {
      const int64_t next =
          k + step < count ? k + step : k;  // the last step has no next, and decodes its own codes again
      F sums[Rows][Streams] = {};
      if (BlockLength == 32 && (k % (8 * step) == 0 || quad_step != 4)) {
        SCANT_DETAIL_UNROLL
        for (int s = 0; s < Streams; ++s) prefetch(scales[s], quad + (quad_step == 4 ? 2 : 1) * cache_line);
      }
      SCANT_DETAIL_UNROLL
      for (int64_t slot = 0; slot < slots; ++slot) {
        __asm__("" : "+m"(ring));  // keeps the ring in memory, from where half_of() widens it
        SCANT_DETAIL_UNROLL
        for (int64_t i = 0; i < 4; ++i) {
          add_part(4 * slot + i, x + k, x_step, ring[slot], scales, quad, sums, totals);
          if (i >= Streams) continue;
          const int64_t refill = (slot + slots - 1) % slots;  // the slot that was used last
          const uint8_t* codes = rows[i] + (slot == 0 ? k : next) + refill * vector_bytes;
          if (refill * vector_bytes % cache_line == 0) prefetch(codes, ahead);
          decode(codes, ring[refill][i], nan_flags);
        }
      }
    }
  }

  template <int Rows, int Streams>
  SCANT_DETAIL_INLINE static void add_steps_in_registers(const float* x, int64_t x_step,
                                                         const uint8_t* const (&rows)[Streams],
                                                         const uint8_t* const (&scales)[Streams], int64_t quad_step,
                                                         int64_t count, int64_t ahead, B& nan_flags,
                                                         F (&totals)[Rows][Streams]) {
    for (int64_t k = 0, quad = 0; k < count; k += step, quad += quad_step) {
      F sums[Rows][Streams] = {};
      SCANT_DETAIL_UNROLL
      for (int64_t slot = 0; slot < slots; ++slot) {
        EvenOdd halves[Streams];
        SCANT_DETAIL_UNROLL
        for (int s = 0; s < Streams; ++s) {
          const uint8_t* codes = rows[s] + k + slot * vector_bytes;
          if (slot * vector_bytes % cache_line == 0) prefetch(codes, ahead);
          decode(codes, halves[s], nan_flags);
        }
        SCANT_DETAIL_UNROLL
        for (int64_t i = 0; i < 4; ++i) add_part(4 * slot + i, x + k, x_step, halves, scales, quad, sums, totals);
      }
    }
  }

  template <int Rows, int Streams>
  static void accumulate(GemvBlock& work, int64_t row, int64_t first, int64_t end) {
    // Local copies, which the stores below cannot be taken to change.
    const float* x = floats_at(work.slab.packed_row(row));
    const int64_t x_step = work.slab.packed_row_bytes / 4;
    const int64_t whole = work.whole;
    const int64_t each = work.stream_rows;
    const int64_t quad_step = work.quad_step;
    float* out = work.totals(row, 0);
    B nan_flags{};
    for (int64_t c = first; c < end; ++c) {
      const uint8_t* rows[Streams];
      const uint8_t* scales[Streams];
      SCANT_DETAIL_UNROLL
      for (int s = 0; s < Streams; ++s) {
        rows[s] = work.codes[c + s * each];
        scales[s] = work.scales[c + s * each];
      }
      F totals[Rows][Streams] = {};
      if constexpr (on_neon) {
        add_steps_in_registers(x, x_step, rows, scales, quad_step, whole, work.ahead(c), nan_flags, totals);
      } else {
        add_steps(x, x_step, rows, scales, quad_step, whole, work.ahead(c), nan_flags, totals);
      }
      SCANT_DETAIL_UNROLL
      for (int i = 0; i < Rows * Streams; ++i)
        store(out + (i / Streams * gemv_block + c + i % Streams * each) * lanes, totals[i / Streams][i % Streams]);
    }
    work.met_nan = work.met_nan || largest_byte(nan_flags) == 0xFF;
  }

  // Adds inputs [k, k + vector_bytes) to each row's totals.
  SCANT_DETAIL_NOINLINE static void add_tail(GemvBlock& work, int64_t row, int64_t k) {
    const TailCodes<vector_bytes> tail(work, k, vector_bytes);
    const uint8_t* const* codes = tail.rows;
    const int64_t offset = tail.offset;
    const float* values = floats_at(work.slab.packed_row(row)) + k;
    const F x[4] = {load<F>(values), load<F>(values + lanes), load<F>(values + 2 * lanes), load<F>(values + 3 * lanes)};
    const int64_t quad = k / step * work.quad_step;
    const int64_t low_block = k % step / BlockLength;
    const int64_t high_block = min(k + 2 * lanes, work.slab.p.w.cols - 1) % step / BlockLength;
    const int64_t next_block = work.block.cols() * work.slab.p.w.row_step;
    float* to = work.totals(row, 0);
    B nan_flags{};
    for (int64_t c = 0, cols = work.block.cols(); c < cols; ++c, to += lanes) {
      prefetch_far(codes[c], offset + next_block);
      EvenOdd halves;
      decode(codes[c] + offset, halves, nan_flags);
      const Pair even = widen_f16(halves.even);
      const Pair odd = widen_f16(halves.odd);
      const uint8_t* scales = work.scales[c] + quad;
      F total = k == 0 ? F{} : load<F>(to);
      F sum = multiply_add(odd.low, x[1], even.low * x[0]);
      if constexpr (BlockLength < vector_bytes) {
        total = multiply_add(sum, scale(scales, low_block), total);
        sum = F{};
      }
      sum = multiply_add(odd.high, x[3], multiply_add(even.high, x[2], sum));
      store(to, multiply_add(sum, scale(scales, high_block), total));
    }
    work.met_nan = work.met_nan || largest_byte(nan_flags) == 0xFF;
  }

  static void finish(GemvBlock& work, int64_t row, float* sums) {
    const Matrix& w = work.slab.p.w;
    for (int64_t k = work.whole; k < w.cols; k += vector_bytes) add_tail(work, row, k);
    work.write_sums(row, Decoder::gain, sums);
    for (int64_t c = 0; work.met_nan && c < work.block.cols(); ++c) {
      const uint8_t* codes = work.codes[c];
      const auto size = static_cast<std::size_t>(w.cols);
      if (std::memchr(codes, 0x7F, size) != nullptr || std::memchr(codes, 0xFF, size) != nullptr)
        write(sums + c, f32_nan);
    }
  }
};
