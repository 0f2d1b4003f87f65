// The few-rows kernel for FP4 weights, in integers.
//
// x is rounded to 15 bits under a power of two for each 16 values, which is exact for an NVFP4 x. Split into high and
// low bytes, it meets the codes in byte products, so the codes need one table look-up and no widening. Those products
// want one side unsigned: codes are raised by 12, and each lane's sum starts at -12 times the sum of its x.

// One step of one row of x. Byte j of a lane of high[2h + n] pairs with nibble n of byte j in half h of its block.
struct Fp4XStep {
  B high[4];
  B low[4];
  I start;
  F unit;
};

inline void pack_fp4_step(const float* values, Nibbles order, Fp4XStep& out) {
  F columns[16 / lanes][lanes];  // value i of every block
  I amax{};
  SCANT_DETAIL_UNROLL
  for (int64_t part = 0; part < 16 / lanes; ++part) {
    SCANT_DETAIL_UNROLL
    for (int64_t j = 0; j < lanes; ++j) columns[part][j] = load<F>(values + 16 * block_in_lane(j) + part * lanes);
    transpose(columns[part]);
    SCANT_DETAIL_UNROLL
    for (int64_t j = 0; j < lanes; ++j) amax = larger(amax, magnitudes(columns[part][j]));
  }
  const F unit = power_above(amax) * 0x1p-14F;
  const F factor = reciprocal_of_power(unit);
  const int64_t swap = order == Nibbles::high_first ? 1 : 0;
  I sum{};
  for (int64_t v = 0; v < 4; ++v) {
    I high{};
    I low{};
    SCANT_DETAIL_UNROLL
    for (uint32_t j = 0; j < 4; ++j) {
      const int64_t i = v / 2 * 8 + int64_t{2} * j + (v % 2 ^ swap);
      const I rounded = to_int16(columns[i / lanes][i % lanes], factor) - bits_of(0x1.8p23F);
      sum += rounded;
      high |= ((rounded + 128U) >> 8U & 0xFFU) << 8 * j;  // the low byte counts as signed
      low |= (rounded & 0xFFU) << 8 * j;
    }
    out.high[v] = as<B>(high);
    out.low[v] = as<B>(low);
  }
  out.start = 0U - 12U * sum;
  out.unit = nan_unless_finite(unit * 0.5F, amax);  // the codes are doubled
}

inline Fp4XStep* fp4_steps_at(uint8_t* packed) { return static_cast<Fp4XStep*>(static_cast<void*>(packed)); }

inline void pack_fp4_row(const Slab& slab, int64_t row, uint8_t* scratch) {
  const XRow x(slab, row);
  Fp4XStep* out = fp4_steps_at(slab.packed_row(row));
  for (int64_t k = 0; k < slab.x.cols; k += chunk) {
    x.read(k, floats_at(scratch));
    for (int64_t i = 0; i < chunk; i += fp4_step)
      pack_fp4_step(floats_at(scratch) + i, slab.p.w.layout.nibbles, *out++);
  }
}

template <class Scales, bool Vnni>
struct Fp4Dot {
  static constexpr int64_t packed_bytes_per_chunk = chunk / fp4_step * static_cast<int64_t>(sizeof(Fp4XStep));
  static constexpr auto pack = pack_fp4_row;
  static constexpr float gain = Scales::gain;

  // A word sums 8 products of at most 24 * 128, so it cannot overflow.

  SCANT_DETAIL_INLINE static I block_sums(const B (&codes)[4], const Fp4XStep& x) {
    if constexpr (Vnni) {
      I high{};
      I low = x.start;
      SCANT_DETAIL_UNROLL
      for (int v = 0; v < 4; ++v) {
        high = dot_bytes(high, codes[v], x.high[v]);
        low = dot_bytes(low, codes[v], x.low[v]);
      }
      return (high << 8U) + low;
    } else {
      W high{};
      W low{};
      SCANT_DETAIL_UNROLL
      for (int v = 0; v < 4; ++v) {
        high += multiply_byte_pairs(codes[v], x.high[v]);
        low += multiply_byte_pairs(codes[v], x.low[v]);
      }
      return dot_words<false>(dot_words<false>(x.start, high, W{} + 256U), low, W{} + 1U);
    }
  }

  template <int Rows, int Streams>
  SCANT_DETAIL_NOINLINE static void accumulate(const Slab& slab, int64_t row, const int64_t* w_rows,
                                               F (&out)[Rows][Streams]) {
    static constexpr ByteTable raised = fp4_table(1, 12);
    const B table = load<B>(raised.bytes);
    const Matrix& w = slab.p.w;
    const int64_t x_step = slab.packed_row_bytes / static_cast<int64_t>(sizeof(Fp4XStep));
    const Fp4XStep* x = fp4_steps_at(slab.packed_row(row));
    F totals[Rows][Streams] = {};
    Fp4Staging staging[Streams];
    for (int64_t k = 0, count = 0; k < w.cols; k += count) {
      count = w.cols - k < fp4_step ? w.cols - k : (w.cols - k) & -fp4_step;
      Fp4Row from[Streams];
      SCANT_DETAIL_UNROLL
      for (int s = 0; s < Streams; ++s) from[s] = fetch_fp4<Scales>(w, {w_rows[s], k, count}, staging[s]);
      const int64_t quad_step = from[0].quad_step;
      for (int64_t at = 0, scale_at = 0; 2 * at < count;
           at += fp4_step / 2, scale_at += Scales::quads * quad_step, ++x) {
        SCANT_DETAIL_UNROLL
        for (int s = 0; s < Streams; ++s) {
          SCANT_DETAIL_UNROLL
          for (int64_t line = 0; line < fp4_step / 2; line += cache_line)
            prefetch(from[s].codes, at + prefetch_distance + line);
          const Fp4Codes step = load_fp4_step(from[s].codes + at);
          const F scales = Scales::load_step(from[s].scales + scale_at, quad_step);
          const B codes[4] = {
              look_up(table, as<B>(step.first & 0x0F0F0F0FU)), look_up(table, as<B>(step.first >> 4U & 0x0F0F0F0FU)),
              look_up(table, as<B>(step.second & 0x0F0F0F0FU)), look_up(table, as<B>(step.second >> 4U & 0x0F0F0F0FU))};
          SCANT_DETAIL_UNROLL
          for (int r = 0; r < Rows; ++r) {
            const Fp4XStep& values = x[r * x_step];
            totals[r][s] = multiply_add(to_float(block_sums(codes, values)) * values.unit, scales, totals[r][s]);
          }
        }
      }
    }
    std::memcpy(out, totals, sizeof totals);
  }
};
