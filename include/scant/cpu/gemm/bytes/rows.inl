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

  // Lane i of words[j] is quad `first + j` of row i's scales, for j below `count`.
  SCANT_DETAIL_INLINE void load_scales(int64_t first, int64_t count, I (&words)[4]) const {
    alignas(cache_line) uint32_t quads[4 * lanes] = {};
    const int64_t step = streams_.quad_step();
    if (step == 4 && count == 4) {
      copy_scales<16>(4 * first, quads);
    } else if (step == 4 && count == 2) {
      copy_scales<8>(4 * first, quads);
    } else {
      for (int64_t j = 0; j < count; ++j) copy_scales<4>((first + j) * step, quads + j);
    }
    I pairs[2][2];
    SCANT_DETAIL_UNROLL
    for (int64_t i = 0; i < 2; ++i) {
      pairs[0][i] = alternate_words<0>(load<I>(quads + 2 * i * lanes), load<I>(quads + (2 * i + 1) * lanes));
      pairs[1][i] = alternate_words<1>(load<I>(quads + 2 * i * lanes), load<I>(quads + (2 * i + 1) * lanes));
    }
    SCANT_DETAIL_UNROLL
    for (int j = 0; j < 2; ++j) {
      words[j] = alternate_words<0>(pairs[j][0], pairs[j][1]);
      words[j + 2] = alternate_words<1>(pairs[j][0], pairs[j][1]);
    }
  }

  void prefetch_scales(int64_t ahead) const {
    for (int64_t i = 0; ahead != 0 && i < lanes; ++i) prefetch_far(streams_.scales(i), ahead);
  }

 private:
  struct Numbers {
    int64_t rows[lanes];

    Numbers(const Block& part, int64_t first) {
      for (int64_t i = 0; i < lanes; ++i) rows[i] = min(part.row + first + i, part.row_end - 1);
    }
  };

  // Row i goes to 16 bytes of vector i % 4, so that transposing within 16 bytes puts it in lane i.
  template <std::size_t Bytes>
  SCANT_DETAIL_INLINE void copy_scales(int64_t offset, uint32_t* to) const {
    SCANT_DETAIL_UNROLL
    for (int64_t i = 0; i < lanes; ++i) std::memcpy(to + i % 4 * lanes + i / 4 * 4, streams_.scales(i) + offset, Bytes);
  }

  RowStreams<lanes> streams_;
};

struct RowSource {
  static bool reads(const Matrix& w) { return can_stream(w); }

  // Rows need not start a cache line. A chunk then ends in one line more, and the chunk before has read its first.
  static CodesAhead ahead(const Matrix& w, int64_t row, int64_t k) {
    const DType element = w.format.element;
    const int64_t first = row * w.row_step + stored_bytes(element, k) + (k != 0 ? cache_line - 1 : 0);
    return {w.data, first, w.row_step, byte_cols, stored_bytes(element, chunk) + (k != 0 ? 0 : cache_line)};
  }

  // From a panel's scales to those of the next rows, or 0 where an earlier chunk has prefetched their cache lines.
  static int64_t scales_ahead(const Matrix& w, const Block& part) {
    const bool shares_lines = w.format.has_byte_scales() && w.format.swizzle == Swizzle::none;
    if (part.row + byte_cols >= w.rows || w.format.block_cols == 0 || (shares_lines && part.col % (4 * chunk) != 0))
      return 0;
    return w.scale_at(part.row + byte_cols, 0) - w.scale_at(part.row, 0);
  }
};
