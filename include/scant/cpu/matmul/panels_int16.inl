// The Panels that round a quantized weight, and a dense x, to int16. Each decodes a whole strip of tile_cols rows in
// two passes, first every row's amax and then its integers, so that no pass is one long chain of dependent steps.
//
// A row's largest weight sets its unit, so beside an outlier the others would keep few bits. decode() returns such
// coarse rows as a mask, and refine() then gives what their rounding lost, for a second pass of the tiles.

// No sum of int16 products can overflow: a weight is at most 2^13, and the magnitudes of a chunk of x add up to less
// than 2^18. That leaves an average value of x about 10 bits and an outlier 15, and errors of about 3e-4.
template <class Panel>
void pack_int16(const float* columns, Nibbles order, float* out, int64_t height) {
  I amax{};
  F totals[4] = {};
  for (int64_t k = 0; k < chunk; k += 4) {
    SCANT_DETAIL_UNROLL
    for (int64_t i = 0; i < 4; ++i) {
      const I magnitude = magnitudes(load<F>(columns + (k + i) * lanes));
      amax = larger(amax, magnitude);
      totals[i] += as<F>(magnitude);
    }
  }
  const F total = (totals[0] + totals[1]) + (totals[2] + totals[3]);
  // A power of two keeps most of a bf16 x exact, but an outlier needs every bit.
  const F unit = as<F>(larger(as<I>(power_above(as<I>(total * (1.0F / 261000)))), as<I>(as<F>(amax) * (1.0F / 32766))));
  const F factor = divide(floats(1.0F), unit);
  for (int64_t first = 0; first < chunk / 2; first += lanes) {
    const float* values = columns + Panel::low_value(first, order) * lanes;
    SCANT_DETAIL_UNROLL
    for (int64_t i = 0; i < lanes; ++i) {
      const float* low = values + Panel::low_value(i, Nibbles::low_first) * lanes;
      store(out + (first + i) * height,
            join_words(to_int16(load<F>(low), factor), to_int16(load<F>(low + Panel::gap * lanes), factor)));
    }
  }
  store(out + chunk / 2 * height, nan_unless_finite(unit * Panel::unit_gain, amax));
}

// A strip at the end of w repeats its last row.
SCANT_DETAIL_INLINE Runs<tile_cols> strip_runs(const Matrix& w, const Block& block, int64_t step) {
  int64_t rows[tile_cols];
  SCANT_DETAIL_UNROLL
  for (int64_t c = 0; c < tile_cols; ++c) rows[c] = least(block.row + c, block.row_end - 1);
  return {w, rows, block.col, block.cols(), step};
}

// The sizes of the parts of each row of a strip, a part to a lane.
struct StripBounds {
  I largest[tile_cols];
  I smallest[tile_cols];  // negated, so that the larger of two is the smaller, and parts of zeros do not count

  SCANT_DETAIL_INLINE void add(int64_t row, bool first, F sizes) {
    const I size = magnitudes(sizes);
    largest[row] = first ? size : larger(largest[row], size);
    smallest[row] = first ? 0U - size : larger(smallest[row], 0U - size);
  }
};

SCANT_DETAIL_INLINE I largest_of_rows(const I (&rows)[tile_cols], int64_t first) {
  I square[lanes];
  SCANT_DETAIL_UNROLL
  for (int64_t i = 0; i < lanes; ++i) square[i] = first + i < tile_cols ? rows[(first + i) % tile_cols] : I{};
  return largest_of_each(square);
}

// Gives each row its unit, the power of two at or below its amax, and that one's reciprocal. Returns the rows that
// have a part more than 2^spread below their unit.
SCANT_DETAIL_INLINE uint32_t choose_units(const StripBounds& bounds, uint32_t spread, float* units,
                                          float* reciprocals) {
  I coarse{};
  SCANT_DETAIL_UNROLL
  for (int64_t first = 0; first < tile_cols; first += lanes) {
    const I amax = largest_of_rows(bounds.largest, first);
    const I smallest = 0U - largest_of_rows(bounds.smallest, first);
    const I power = larger(amax & f32_infinity, dwords(1U << 23U));
    store(reciprocals + first, divide(floats(1.0F), as<F>(power)));
    store(units + first, nan_unless_finite(as<F>(power), amax));  // may run into the next strip's, which come later
    I bit{};
    SCANT_DETAIL_UNROLL
    for (int64_t i = 0; i < lanes; ++i) bit[i] = 1U << (first + i);
    coarse |= signed_above(power - smallest, spread << 23U) & ~equal(smallest, 0) & ~equal(power, f32_infinity) & bit;
  }
  return static_cast<uint32_t>(sum_of(to_float(coarse)));
}

// Replaces a strip by 2^12 times what rounding took from its coarse rows, and zeros.
template <class Panel>
SCANT_DETAIL_NOINLINE void refine_int16(const Matrix& w, const Block& block, uint32_t coarse, const WeightPanel& panel,
                                        float* values) {
  for (int64_t c = 0; c < tile_cols; ++c) {
    float* dwords = panel.dwords + c * (chunk / 2);
    if (c >= block.rows() || (coarse >> c & 1U) == 0) {
      std::memset(dwords, 0, chunk / 2 * sizeof(float));
      continue;
    }
    std::memset(values, 0, chunk * sizeof(float));
    widen(w, {block.row + c, block.col, block.cols()}, Fold::blocks, values);
    const F reciprocal = divide(floats(1.0F), floats(panel.units[c]));
    for (int64_t d = 0; d < panel.depth; d += lanes) {
      F low{};
      F high{};
      SCANT_DETAIL_UNROLL
      for (int64_t i = 0; i < lanes; ++i) {
        low[i] = values[Panel::low_value(d + i, w.layout.nibbles)];
        high[i] = values[Panel::low_value(d + i, w.layout.nibbles) + Panel::gap];
      }
      const I had = load<I>(dwords + d);
      low = low * reciprocal * (1 / Panel::unit_gain) - to_float(had << 16U) * 0x1p-16F;
      high = high * reciprocal * (1 / Panel::unit_gain) - to_float(had & 0xFFFF0000U) * 0x1p-16F;
      store(dwords + d, join_words(to_int16(low, floats(0x1p12F)), to_int16(high, floats(0x1p12F))));
    }
    panel.units[c] *= 0x1p-12F;
  }
}

// Rounds the scaled weights of a chunk to 13 bits under their largest. e4m3 is exact down to 2^-9 of that.
// BlockLength is 32, 128, or a chunk where the scale covers the row.
template <class Format, int64_t BlockLength>
struct Fp8Int16Panel {
  static constexpr int64_t step = chunk;
  static constexpr int64_t gap = 1;
  static constexpr float unit_gain = 0x1p-12F * Format::gain;  // a weight is its integer times this times its unit
  static constexpr auto pack = pack_int16<Fp8Int16Panel>;
  static constexpr auto refine = refine_int16<Fp8Int16Panel>;
  static constexpr int64_t vectors = chunk / vector_bytes;

  static constexpr int64_t low_value(int64_t d, Nibbles /*order*/) { return 2 * d; }

  static constexpr int64_t blocks = chunk / BlockLength;

  // Block j's scale in lane j.
  SCANT_DETAIL_INLINE static F e8m0_scales(const uint8_t* quads, int64_t quad_step) {
    I placement{};
    SCANT_DETAIL_UNROLL
    for (uint32_t i = 0; i < lanes; ++i) placement[i] = 0x80808000U + i % 8;
    return decode_e8m0(as<I>(look_up(load_quads<2>(quads, quad_step), as<B>(placement))));
  }

  // The largest of each lane's four codes, divided by the gain. A subnormal code comes out a little high.
  SCANT_DETAIL_INLINE static F largest_in_lanes(B unsigned_codes) {
    const I top = largest_byte_in_lanes(unsigned_codes) >> 24U;
    const I bits = (top << (23 - Format::format.mantissa_bits)) + ((127U - f16_format.bias()) << 23U);
    return as<F>((bits & ~equal(top, 0)) | signed_above(top, Format::format.largest));
  }

  // Measures the scaled codes of row c. Its scales go to `scales`.
  SCANT_DETAIL_INLINE static void measure(const uint8_t* codes, const uint8_t* quads, int64_t quad_step, int64_t c,
                                          StripBounds& bounds, float* scales) {
    if constexpr (BlockLength == 32) {
      B rows[lanes] = {};
      SCANT_DETAIL_UNROLL
      for (int64_t j = 0; j < blocks; ++j) {
        rows[j] = (lanes == 8 ? load<B>(codes + 32 * j) : as<B>(load_words_as_dwords(codes + 32 * j))) & 0x7F;
      }
      const F each = e8m0_scales(quads, quad_step);
      store(scales, each);
      bounds.add(c, true, largest_in_lanes(largest_of_each(rows)) * each);
    } else {
      SCANT_DETAIL_UNROLL
      for (int64_t j = 0; j < blocks; ++j) {
        B largest{};
        SCANT_DETAIL_UNROLL
        for (int64_t i = 0; i < BlockLength; i += vector_bytes)
          largest = larger(largest, load<B>(codes + j * BlockLength + i) & 0x7F);
        scales[j] = blocks == 1 ? 1.0F : read<float>(quads + j * quad_step);
        bounds.add(c, j == 0, largest_in_lanes(largest) * scales[j]);
      }
    }
  }

  static uint32_t decode(const Matrix& w, const Block& block, const WeightPanel& panel) {
    const Runs<tile_cols> runs = strip_runs(w, block, step);
    const int64_t quad_step = runs.quad_step();
    EvenOdd halves[tile_cols][vectors];
    StripBounds bounds;
    float factors[tile_cols][lanes];
    for (int64_t c = 0; c < tile_cols; ++c) {
      const uint8_t* codes = runs.codes(c);
      measure(codes, runs.scales(c), quad_step, c, bounds, factors[c]);
      SCANT_DETAIL_UNROLL
      for (int64_t v = 0; v < vectors; ++v) Format::split(load<B>(codes + v * vector_bytes), halves[c][v]);
    }
    float reciprocals[max_lanes];
    const uint32_t coarse = choose_units(bounds, 4, panel.units, reciprocals);
    // For a block of zeros a factor may overflow; the NaN that then results has low bits of 0.
    for (int64_t c = 0; c < tile_cols; ++c) {
      if constexpr (BlockLength == 32) {
        store(factors[c], load<F>(factors[c]) * reciprocals[c] * 4096.0F);
      } else {
        for (int64_t j = 0; j < blocks; ++j) factors[c][j] = factors[c][j] * reciprocals[c] * 4096.0F;
      }
    }
    float* out = panel.dwords;
    for (int64_t c = 0; c < tile_cols; ++c, out += chunk / 2) {
      SCANT_DETAIL_UNROLL
      for (int64_t i = 0; i < 2 * vectors; ++i) {
        const F factor = floats(factors[c][i * 2 * lanes / BlockLength]);
        const EvenOdd& both = halves[c][i / 2];
        store(out + i * lanes,
              join_words(to_int16(half_of(both.even, i % 2), factor), to_int16(half_of(both.odd, i % 2), factor)));
      }
    }
    return coarse;
  }
};

// Multiplies each code by its block's scale relative to the chunk's largest. That is exact for scales down to 2^-5 of
// the largest in NVFP4, and 2^-9 in MXFP4. A step gives 8 vectors: one for each nibble of a word, in each half block.
template <class Scales>
struct Fp4Int16Panel {
  static constexpr int64_t step = fp4_step;
  static constexpr int64_t gap = 4;
  // An e4m3 scale can be nearly twice its power of two.
  static constexpr float top = Scales::block == 16 ? 256.0F : 512.0F;
  static constexpr float unit_gain = 0.5F * Scales::gain / top;
  static constexpr auto pack = pack_int16<Fp4Int16Panel>;
  static constexpr auto refine = refine_int16<Fp4Int16Panel>;

  static constexpr int64_t low_value(int64_t d, Nibbles order) {
    const int64_t vector = d / lanes;
    return vector / 8 * step + 16 * block_in_lane(d % lanes) + vector / 4 % 2 * 8 +
           ((vector % 4) ^ (order == Nibbles::high_first ? 1 : 0));
  }

  SCANT_DETAIL_INLINE static void expand(I codes, W multipliers, float* out) {
    static constexpr ByteTable values = fp4_table(8, 0);  // as a high byte: 2^11 times the doubled value
    SCANT_DETAIL_UNROLL
    for (uint32_t nibble = 0; nibble < 2; ++nibble) {
      const W both = as<W>(look_up(load<B>(values.bytes), as<B>(codes >> 4 * nibble & 0x0F0F0F0FU)));
      store(out + nibble * lanes, multiply_high(both << 8U, multipliers));
      store(out + (2 + nibble) * lanes, multiply_high(both & 0xFF00U, multipliers));
    }
  }

  template <int64_t Steps>
  SCANT_DETAIL_INLINE static uint32_t decode_steps(const Runs<tile_cols>& runs, float* strip, float* units) {
    const int64_t quad_step = runs.quad_step();
    I codes[tile_cols][Steps][2];
    F scales[tile_cols][Steps];
    StripBounds bounds;
    for (int64_t c = 0; c < tile_cols; ++c) {
      SCANT_DETAIL_UNROLL
      for (int64_t i = 0; i < Steps; ++i) {
        const Fp4Codes both = load_fp4_step(runs.codes(c) + i * (step / 2));
        codes[c][i][0] = both.first;
        codes[c][i][1] = both.second;
        // Some quantizers give a block of zeros the scale 1, which must not cost its neighbours their precision.
        const F used = as<F>(~equal((both.first | both.second) & 0x77777777U, 0) & bits_of(1.0F));
        scales[c][i] = Scales::load_step(runs.scales(c) + i * Scales::quads * quad_step, quad_step) * used;
        bounds.add(c, i == 0, scales[c][i]);
      }
    }
    float reciprocals[max_lanes];
    const uint32_t coarse = choose_units(bounds, Scales::block == 16 ? 5 : 9, units, reciprocals);
    for (int64_t c = 0; c < tile_cols; ++c) {
      float* out = strip + c * (chunk / 2);
      SCANT_DETAIL_UNROLL
      for (int64_t i = 0; i < Steps; ++i) {
        const I multiplier = to_int16(scales[c][i] * reciprocals[c], floats(16 * top));
        const W multipliers = as<W>(join_words(multiplier, multiplier));
        expand(codes[c][i][0], multipliers, out + 8 * i * lanes);
        expand(codes[c][i][1], multipliers, out + (8 * i + 4) * lanes);
      }
    }
    return coarse;
  }

  static uint32_t decode(const Matrix& w, const Block& block, const WeightPanel& panel) {
    const Runs<tile_cols> runs = strip_runs(w, block, step);
    if (block.cols() > step) return decode_steps<chunk / step>(runs, panel.dwords, panel.units);
    return decode_steps<1>(runs, panel.dwords, panel.units);
  }
};
