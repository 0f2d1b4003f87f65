// The Panels in f32 and bf16, which need nothing of a format but widen() or a LineReader.

static_assert(max_gemm_block <= max_transposed_rows);

struct F32Panel {
  static constexpr int64_t step = float_step;
  static constexpr float size_gain = 1;

  static bool reads(const Matrix& w) { return !w.format.transposed; }

  static void decode(const Matrix& w, const Block& block, const WeightPanel& panel, float* transit) {
    if (w.is_stored_by_columns()) {
      return decode_transposed(transposed(w), block, panel.depth, transit, panel.words, chunk);
    }
    for (int64_t c = 0; c < block.rows(); ++c) {
      widen(w, {block.row + c, block.col, block.cols()}, Fold::blocks, panel.words + c * chunk);
    }
  }

  static void pack(const float* columns, Nibbles /*order*/, float* out, int64_t height, RoundingError& /*error*/) {
    for (int64_t k = 0; k < chunk; ++k) store(out + k * height, load<F>(columns + k * lanes));
  }
};

// An Order says which two values of a chunk share word d. This one joins two consecutive vectors lane by lane, which
// takes no shuffle.
struct VectorPairs {
  static constexpr int64_t gap = lanes;  // from a word's low value to its high one
  static constexpr int64_t low_value(int64_t d, Nibbles /*order*/) { return d / lanes * 2 * lanes + d % lanes; }
};

struct Bf16Panel : VectorPairs {
  static constexpr int64_t step = float_step;
  static constexpr float size_gain = 1;

  static bool reads(const Matrix& w) { return !w.format.transposed; }

  SCANT_DETAIL_INLINE static I join(const float* low, const float* high) {
    return round_to_bf16(load<F>(low)) >> 16U | (round_to_bf16(load<F>(high)) & 0xFFFF0000U);
  }

  // join() for values that are bf16 already, and so need no rounding. It too makes every NaN the default one.
  SCANT_DETAIL_INLINE static void join_bf16(const uint8_t* from, int64_t depth, float* out) {
    for (int64_t d = 0; d < depth; d += lanes) {
      const W pairs = as<W>(load_u16_as_u32(from + 4 * d) | load_u16_as_u32(from + 4 * d + 2 * lanes) << 16U);
      store(out + d, (pairs & 0x7FFFU) > 0x7F80 ? W{} + 0x7FC0U : pairs);
    }
  }

  static void decode(const Matrix& w, const Block& block, const WeightPanel& panel, float* transit) {
    const bool in_place = w.format.element == DType::bf16 && w.col_step == 2 && block.cols() == 2 * panel.depth;
    for (int64_t c = 0; c < block.rows(); ++c) {
      float* out = panel.words + c * (chunk / 2);
      if (in_place) {
        join_bf16(w.at(block.row + c, block.col), panel.depth, out);
        continue;
      }
      widen(w, {block.row + c, block.col, block.cols()}, Fold::blocks, transit);
      for (int64_t d = 0, depth = panel.depth; d < depth; d += lanes)
        store(out + d, join(transit + 2 * d, transit + 2 * d + lanes));
    }
  }

  static void pack(const float* columns, Nibbles order, float* out, int64_t height, RoundingError& /*error*/) {
    for (int64_t d = 0; d < chunk / 2; ++d) {
      const float* low = columns + low_value(d, order) * lanes;
      store(out + d * height, join(low, low + gap * lanes));
    }
  }
};
