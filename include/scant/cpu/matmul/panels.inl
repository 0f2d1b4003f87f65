// The Panels of tiles.inl.
//
// decode() fills the panel from a block of w that is at most a chunk wide, padded with zeros to `step` values.
// pack() gets a chunk of `lanes` rows of x as one vector for each k, and writes dword d to out + d * height.

struct F32Panel {
  static constexpr int64_t step = float_step;

  static void decode(const Matrix& w, const Block& block, const WeightPanel& panel, float* transit) {
    if (w.is_dense() && !w.has_contiguous_rows() && w.has_contiguous_cols()) {
      return decode_transposed(transposed(w), block, panel, transit);
    }
    for (int64_t c = 0; c < block.rows(); ++c) {
      prefetch_chunk(w, block.row + c, block.col + chunk);
      widen(w, {block.row + c, block.col, block.cols()}, Fold::blocks, panel.dwords + c * chunk);
    }
  }

  static void decode_transposed(const Matrix& stored, const Block& block, const WeightPanel& panel, float* transit) {
    for (int64_t k = 0; k < panel.depth; k += lanes) {
      for (int64_t i = 0; i < lanes; ++i) {
        if (k + i < block.cols()) {
          const uint8_t* row = stored.at(block.col + k + i, block.row);
          for (int64_t at = 0; at <= block.rows() * stored.col_step; at += cache_line)
            prefetch(row, at + 16 * stored.row_step);
          widen(stored, {block.col + k + i, block.row, block.rows()}, Fold::none, transit + i * chunk);
        } else {
          std::memset(transit + i * chunk, 0, chunk * sizeof(float));
        }
      }
      transpose_rows(transit, chunk, block.rows(), panel.dwords + k, chunk);
    }
  }

  static void pack(const float* columns, Nibbles /*order*/, float* out, int64_t height) {
    for (int64_t k = 0; k < chunk; ++k) store(out + k * height, load<F>(columns + k * lanes));
  }
};

// Joins the values of two consecutive vectors lane by lane, which takes no shuffle.
struct VectorPairs {
  static constexpr int64_t step = float_step;
  static constexpr int64_t gap = lanes;  // from a dword's low value to its high one
  static constexpr int64_t low_value(int64_t d, Nibbles /*order*/) { return d / lanes * 2 * lanes + d % lanes; }
};

struct Bf16Panel : VectorPairs {
  SCANT_DETAIL_INLINE static I join(const float* low, const float* high) {
    return round_to_bf16(load<F>(low)) >> 16U | (round_to_bf16(load<F>(high)) & 0xFFFF0000U);
  }

  static void decode(const Matrix& w, const Block& block, const WeightPanel& panel, float* transit) {
    for (int64_t c = 0; c < block.rows(); ++c) {
      prefetch_chunk(w, block.row + c, block.col + chunk);
      widen(w, {block.row + c, block.col, block.cols()}, Fold::blocks, transit);
      float* out = panel.dwords + c * (chunk / 2);
      for (int64_t d = 0; d < panel.depth; d += lanes) store(out + d, join(transit + 2 * d, transit + 2 * d + lanes));
    }
  }

  static void pack(const float* columns, Nibbles order, float* out, int64_t height) {
    for (int64_t d = 0; d < chunk / 2; ++d) {
      const float* low = columns + low_value(d, order) * lanes;
      store(out + d * height, join(low, low + gap * lanes));
    }
  }
};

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
  const F unit = power_above(larger(as<I>(as<F>(amax) * (1.0F / 32767)), as<I>(total * (1.0F / 261000))));
  const F factor = reciprocal_of_power(unit);
  for (int64_t d = 0; d < chunk / 2; ++d) {
    const float* low = columns + Panel::low_value(d, order) * lanes;
    store(out + d * height,
          join_words(to_int16(load<F>(low), factor), to_int16(load<F>(low + Panel::gap * lanes), factor)));
  }
  store(out + chunk / 2 * height, nan_unless_finite(unit * Panel::unit_gain, amax));
}

// The power of two at or below a weight's amax, in a range where its reciprocal is normal too.
struct WeightPower {
  float value;
  float reciprocal;

  explicit WeightPower(uint32_t amax) {
    const auto exponent = static_cast<uint32_t>(most(amax >> 23U, 1));
    value = float_of(amax >= f32_infinity ? f32_nan : exponent << 23U);
    reciprocal = float_of(exponent >= 254 ? 0x00400000U : (254 - exponent) << 23U);
  }
};

// Rounds the scaled weights of a chunk to 13 bits under their largest. e4m3 is exact down to 2^-9 of that.
struct Fp8Int16Panel : VectorPairs {
  static constexpr float unit_gain = 0x1p-12F;  // a weight is its integer times this times its unit
  static constexpr auto pack = pack_int16<Fp8Int16Panel>;

  static void decode(const Matrix& w, const Block& block, const WeightPanel& panel, float* transit) {
    for (int64_t c = 0; c < block.rows(); ++c) {
      prefetch_chunk(w, block.row + c, block.col + chunk);
      widen(w, {block.row + c, block.col, block.cols()}, Fold::blocks, transit);
      I amax{};
      for (int64_t k = 0; k < 2 * panel.depth; k += lanes) amax = larger(amax, magnitudes(load<F>(transit + k)));
      const WeightPower power(largest_of(amax));
      panel.units[c] = power.value;
      const F factor = floats(4096.0F);
      float* out = panel.dwords + c * (chunk / 2);
      for (int64_t d = 0; d < panel.depth; d += lanes) {
        const F low = load<F>(transit + 2 * d) * power.reciprocal;
        const F high = load<F>(transit + 2 * d + lanes) * power.reciprocal;
        store(out + d, join_words(to_int16(low, factor), to_int16(high, factor)));
      }
    }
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

  static constexpr int64_t low_value(int64_t d, Nibbles order) {
    const int64_t vector = d / lanes;
    return vector / 8 * step + 16 * block_in_lane(d % lanes) + vector / 4 % 2 * 8 +
           (vector % 4 ^ (order == Nibbles::high_first ? 1 : 0));
  }

  SCANT_DETAIL_INLINE static void expand(I codes, W multipliers, float* out) {
    static constexpr ByteTable values = fp4_table(8, 0);  // as a high byte: 2^11 times the doubled value
    const W words = as<W>(codes);
    const W nibbles[4] = {words << 8U, words << 4U, words, words >> 4U};
    SCANT_DETAIL_UNROLL
    for (int64_t v = 0; v < 4; ++v) {
      store(out + v * lanes,
            multiply_high(as<W>(look_up(load<B>(values.bytes), as<B>(nibbles[v] & 0x0F00U))), multipliers));
    }
  }

  template <int Steps>
  SCANT_DETAIL_INLINE static float decode_row(const Fp4Row& row, float* out) {
    Fp4Codes codes[Steps];
    F scales[Steps];
    I amax{};
    SCANT_DETAIL_UNROLL
    for (int64_t i = 0; i < Steps; ++i) {
      codes[i] = load_fp4_step(row.codes + i * (step / 2));
      // Some quantizers give a block of zeros the scale 1, which must not cost its neighbours their precision.
      const I empty = equal((codes[i].first | codes[i].second) & 0x77777777U, 0);
      scales[i] = Scales::load_step(row.scales + i * Scales::quads * row.quad_step, row.quad_step) *
                  as<F>(~empty & bits_of(1.0F));
      amax = larger(amax, magnitudes(scales[i]));
    }
    const WeightPower power(largest_of(amax));
    SCANT_DETAIL_UNROLL
    for (int64_t i = 0; i < Steps; ++i) {
      const I multiplier = to_int16(scales[i] * power.reciprocal, floats(16 * top));
      const W both = as<W>(join_words(multiplier, multiplier));
      expand(codes[i].first, both, out + 8 * i * lanes);
      expand(codes[i].second, both, out + (8 * i + 4) * lanes);
    }
    return power.value;
  }

  static void decode(const Matrix& w, const Block& block, const WeightPanel& panel, float* /*transit*/) {
    Fp4Staging staging;
    for (int64_t c = 0; c < block.rows(); ++c) {
      prefetch_chunk(w, block.row + c, block.col + chunk);
      const Fp4Row row = fetch_fp4<Scales>(w, {block.row + c, block.col, block.cols()}, staging);
      float* out = panel.dwords + c * (chunk / 2);
      panel.units[c] = block.cols() > step ? decode_row<chunk / step>(row, out) : decode_row<1>(row, out);
    }
  }
};
