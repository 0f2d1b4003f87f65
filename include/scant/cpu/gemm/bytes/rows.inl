// What the Sources share whose weights lie row by row: they transpose words, so that vectors lie across the rows.

// A vector of rows of w, for one part of at most a chunk. Rows past the part's end repeat its last.
class RowWords {
 public:
  RowWords(const Matrix& w, const Block& part, int64_t first)
      : streams_(w, Numbers(part, first).rows, part.col, part.cols(), 128) {}

  // Lane i of words[j] is word j of row i, counted from this byte.
  SCANT_DETAIL_INLINE void load_words(int64_t byte, F (&words)[lanes]) const {
    SCANT_DETAIL_UNROLL
    for (int64_t i = 0; i < lanes; ++i) words[i] = load<F>(streams_.codes(i) + byte);
    transpose(words);
  }

  // One quad of each row's scales. It prefetches those that lie `ahead` bytes on.
  SCANT_DETAIL_INLINE I load_scales(int64_t quad, int64_t ahead) const {
    I words{};
    SCANT_DETAIL_UNROLL
    for (int64_t i = 0; i < lanes; ++i) words[i] = read<uint32_t>(streams_.scales(i) + quad * streams_.quad_step());
    for (int64_t i = 0; quad == 0 && i < lanes; ++i) prefetch_far(streams_.scales(i), ahead);
    return words;
  }

 private:
  struct Numbers {
    int64_t rows[lanes];

    Numbers(const Block& part, int64_t first) {
      for (int64_t i = 0; i < lanes; ++i) rows[i] = min(part.row + first + i, part.row_end - 1);
    }
  };

  RowStreams<lanes> streams_;
};

struct RowSource {
  static bool reads(const Matrix& w) { return can_stream(w); }

  static CodesAhead ahead(const Matrix& w, int64_t row, int64_t k) {
    const DType element = w.format.element;
    return {w.data, row * w.row_step + stored_bytes(element, k), w.row_step, byte_cols, stored_bytes(element, chunk)};
  }

  // From the scales of a panel's rows to those of the next panel's.
  static int64_t scales_ahead(const Matrix& w, int64_t row) {
    return row + byte_cols < w.rows && w.format.block_cols != 0 ? w.scale_at(row + byte_cols, 0) - w.scale_at(row, 0)
                                                                : 0;
  }
};
