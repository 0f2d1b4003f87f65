// What the Panels share that round a quantized weight, and a dense x, to int16. Each decodes a whole strip of tile_cols
// rows in two passes, first every row's amax and then its integers, so that no pass is one long chain of dependent
// steps.
//
// A row's largest weight sets its unit, so beside an outlier the others would keep few bits. decode() returns such
// coarse rows as a mask, and refine() then gives what their rounding lost, for a second pass of the tiles.

// No sum of int16 products can overflow: a weight is at most 2^13, and the magnitudes of a chunk of x add up to less
// than 2^18. That leaves an average value of x about 10 bits and an outlier 15, and errors of about 1e-4.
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
