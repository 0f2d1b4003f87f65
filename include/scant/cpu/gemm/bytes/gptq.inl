// GPTQ layers for the GEMM on int8 activations, in strips or as a file has them.

// Some blocks of a panel, as codes plus a byte for each column.
template <int Kind>
SCANT_DETAIL_NOINLINE void decode_quads(WordRows words, int64_t blocks, const uint32_t* addends, uint32_t* quads) {
  using Codes = GptqPairs<Kind, false>;
  for (int64_t t = 0; t < blocks; ++t, words.first += Codes::bits * words.step, quads += block_codes / 4 * byte_cols) {
    for (int64_t c = 0; c < byte_cols; c += lanes) {
      I block[Codes::bits];
      SCANT_DETAIL_UNROLL
      for (int j = 0; j < Codes::bits; ++j) block[j] = load<I>(words.at(c) + j * words.step);
      const Codes codes(block);
      const B addend = load<B>(addends + c);
      SCANT_DETAIL_UNROLL
      for (int i = 0; i < block_codes / 4; ++i) store(quads + i * byte_cols + c, codes.quad(i) + addend);
    }
  }
}

struct GptqSource {
  static bool reads(const Matrix& w) { return has_block_groups(w); }
  static int bits(const Matrix& w) { return w.format.bits; }
  static int order(const Matrix& w) { return pair_gap(kind_of(w)); }

  static CodesAhead ahead(const Matrix& w, int64_t row, int64_t k) {
    const int64_t down = k / block_codes * w.format.bits * w.col_step;
    const int64_t words = chunk / block_codes * w.format.bits;
    if (w.strip_step == 0) return {w.data, down + row * w.row_step, w.col_step, words, 4 * byte_cols};
    return {w.data, down + row / strip_cols * w.strip_step, w.strip_step, byte_cols / strip_cols, words * w.col_step};
  }

  template <int... Kinds>
  static auto decoder_for(int kind, std::integer_sequence<int, Kinds...> /*all*/) {
    static constexpr decltype(&decode_quads<0>) table[] = {decode_quads<Kinds>...};
    return table[kind];
  }

  static void decode(const Matrix& w, const Block& part, uint8_t offset, BytePanel& panel) {
    decode_with(w, part, offset, panel);
  }

  // With no offset the panel gets bare codes, and their zero points as its shifts.
  SCANT_DETAIL_NOINLINE static void decode_with(const Matrix& w, const Block& part, std::optional<uint8_t> offset,
                                                BytePanel& panel) {
    const auto decode_blocks = decoder_for(kind_of(w), std::make_integer_sequence<int, kinds_with_strips>());
    const int64_t first = part.col / block_codes;
    const int64_t blocks = ceil_div(part.cols(), block_codes);
    const bool in_place = w.strip_step != 0 || (w.row_step == 4 && part.rows() == byte_cols);
    alignas(cache_line) uint8_t staging[4 * max_code_bits * byte_cols];
    alignas(cache_line) uint32_t addends[byte_cols];
    for (int64_t t = 0, end = 0; t < blocks; t = end) {
      const int64_t group = group_of_block(w, first + t);
      while (++end < blocks && group_of_block(w, first + end) == group) {
      }
      panel.end_run(end * block_codes);
      float* scales = panel.scales[2 * end - 1];
      load_zeros(w, group, part.row, byte_cols, addends);
      for (int64_t c = 0; c < byte_cols && part.rows() != byte_cols; c += lanes) store(scales + c, F{});
      load_group_scales(w, group, part.row, part.rows(), scales);
      prefetch_group(w, group, part.row + byte_cols, byte_cols);
      // With 8 bits, a code less its zero point needs 9. The byte then takes 128 for the zero point.
      I shifted{};
      for (int64_t c = 0; c < byte_cols; c += lanes) {
        I zeros = load<I>(addends + c);
        if (w.format.bits == 8) {
          shifted |= zeros ^ 128U;
          store(panel.shifts[end - 1] + c, to_float(128U - zeros) * load<F>(scales + c));
          zeros = splat_u32(128);
        }
        if (!offset) store(panel.shifts[end - 1] + c, zeros);
        store(addends + c, offset ? ((splat_u32(*offset) - zeros) & 0xFFU) * 0x01010101U : I{});
      }
      if (largest_of(shifted) != 0) panel.shifted |= 1U << (end - 1);
      if (in_place)
        decode_blocks(word_rows(w, first + t, part.row), end - t, addends, panel.quads[t * block_codes / 4]);
      for (int64_t i = t; !in_place && i < end; ++i) {
        decode_blocks(stage_words(w, first + i, 1, part.row, part.rows(), byte_cols, staging), 1, addends,
                      panel.quads[i * block_codes / 4]);
      }
    }
    panel.halves = 2 * blocks;
  }
};
