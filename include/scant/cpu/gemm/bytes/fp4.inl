// FP4 weights for the GEMM on int8 activations. Twice a value is an integer, so the scales are halved.

struct Fp4Source : RowSource {
  static int bits(const Matrix& /*w*/) { return 4; }
  static int order(const Matrix& /*w*/) { return nibble_order; }

  // One e4m3 code in each lane.
  SCANT_DETAIL_INLINE static F halved_e4m3(I codes) {
    uint8_t halves[2 * lanes];
    store_u32_as_u16(halves, as<I>(E4m3Decoder::restore_nan(as<W>((codes & 0x7FU) << 7U | (codes & 0x80U) << 8U))));
    return load_f16(halves) * (E4m3Decoder::gain / 2);
  }

  static void decode(const Matrix& w, const Block& part, uint8_t offset, BytePanel& panel) {
    static constexpr ByteTable doubled = fp4_table(1, 0);
    const B table = load<B>(doubled.bytes) + offset;
    const int64_t inputs = panel.halves * half_block;
    const int64_t block = w.format.block_cols;
    const int64_t quads = ceil_div(inputs, 4 * block);
    const int64_t low = w.format.nibbles == Nibbles::low_first ? 0 : 1;
    const int64_t ahead = scales_ahead(w, part);
    for (int64_t c = 0; c < pad_to(part.rows(), byte_tile_vectors * lanes); c += lanes) {
      const RowWords rows(w, part, c);
      rows.prefetch_scales(ahead);
      I scales[4];
      rows.load_scales(0, quads, scales);
      for (int64_t k = 0; k < inputs; k += 2 * vector_bytes) {
        F words[lanes];
        rows.load_words(k / 2, words);
        uint32_t* lows = panel.quads[k / 4 + low] + c;
        uint32_t* highs = panel.quads[k / 4 + 1 - low] + c;
        SCANT_DETAIL_UNROLL
        for (int64_t j = 0; j < lanes; ++j) {
          store(lows + 2 * j * byte_cols, look_up(table, as<B>(as<I>(words[j]) & 0x0F0F0F0FU)));
          store(highs + 2 * j * byte_cols, look_up(table, as<B>(as<I>(words[j]) >> 4U & 0x0F0F0F0FU)));
        }
      }
      for (int64_t j = 0; j < quads; ++j) {
        SCANT_DETAIL_UNROLL
        for (int i = 0; i < 4; ++i) {
          const I codes = scales[j] >> 8 * i & 0xFFU;
          if (block == half_block) {
            store(panel.scales[4 * j + i] + c, halved_e4m3(codes));
          } else {
            store(panel.scales[2 * (4 * j + i) + 1] + c, decode_e8m0(codes) * 0.5F);
          }
        }
      }
    }
    panel.run_ends = block == half_block ? 0xFFFFU : 0xAAAAU;
  }
};
