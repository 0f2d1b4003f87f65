// int8 weights for the GEMM on int8 activations.

struct Int8Source : RowSource {
  static int bits(const Matrix& /*w*/) { return 8; }
  static int order(const Matrix& /*w*/) { return 2; }

  static void decode(const Matrix& w, const Block& part, uint8_t offset, BytePanel& panel) {
    const int64_t inputs = panel.halves * half_block;
    const int64_t group = w.format.block_cols != 0 ? w.format.block_cols : chunk;
    const int64_t ahead = scales_ahead(w, part);
    for (int64_t c = 0; c < pad_to(part.rows(), byte_tile_vectors * lanes); c += lanes) {
      const RowWords rows(w, part, c);
      rows.prefetch_scales(ahead);
      for (int64_t k = 0; k < inputs; k += vector_bytes) {
        F words[lanes];
        rows.load_words(k, words);
        SCANT_DETAIL_UNROLL
        for (int64_t j = 0; j < lanes; ++j) store(panel.quads[k / 4 + j] + c, as<B>(words[j]) + offset);
      }
      I scales[4] = {as<I>(floats(1.0F))};
      for (int64_t k = 0, j = 0; k < inputs; k += group, ++j) {
        if (w.format.block_cols != 0 && j % 4 == 0) rows.load_scales(j, min(ceil_div(inputs - k, group), 4), scales);
        const int64_t end = min(k + group, inputs);
        store(panel.scales[end / half_block - 1] + c, scales[j % 4]);
        panel.end_run(end);
      }
    }
  }
};
