// Reading a factor in place, a square of `lanes` lines by `lanes` elements at a time. A block's rows are lines, and its
// columns start at a multiple of `lanes` and end at one or at the lines' end.

// One vector of elements from each of several lines. Lanes from `valid` on hold anything.
struct LineSquare {
  const uint8_t* data;
  int64_t step;
  int64_t valid;
};

// A factor as lines along whichever axis is contiguous, so that a file's layout and a loradict's are equally fast.
class FactorLines {
 public:
  explicit FactorLines(const Matrix& m)
      : are_columns_(m.has_contiguous_cols() && (!m.has_contiguous_rows() || m.rows > m.cols)),
        m_(are_columns_ ? transposed(m) : m),
        size_(size_of(m.format.element)),
        whole_(m_.col_step == size_ ? m_.cols : 0),
        packed_bytes_(m_.col_step == size_ && m_.row_step == m_.cols * size_ ? m_.rows * m_.row_step : 0) {}

  bool are_columns() const { return are_columns_; }
  DType format() const { return m_.format.element; }
  // A block of the matrix, as lines by places along them.
  Block block_of(const Block& b) const { return are_columns_ ? Block{b.col, b.col_end, b.row, b.row_end} : b; }
  // How far ahead to prefetch: along a long line, or across short ones.
  int64_t ahead() const { return m_.cols * size_ >= 1024 ? 384 : max(2048, 32 * m_.row_step); }

  // `count` lines from `line`, at [i, i + width). Where short lines lie end to end, as with a rank of 4 or 8, a vector
  // reaches into the next. Otherwise a ragged square is copied, so that nothing outside the factor is touched.
  SCANT_DETAIL_INLINE LineSquare square(int64_t line, int64_t count, int64_t i, int64_t width, uint8_t* staging) const {
    const int64_t valid = min(width, m_.cols - i);
    const int64_t offset = line * m_.row_step + i * m_.col_step;
    if (i + width <= whole_ ||
        (packed_bytes_ != 0 && offset + (count - 1) * m_.row_step + width * size_ <= packed_bytes_)) {
      return {m_.data + offset, m_.row_step, valid};
    }
    copy(m_.data + offset, count, valid, width, staging);
    return {staging, width * size_, valid};
  }

 private:
  SCANT_DETAIL_COLD void copy(const uint8_t* from, int64_t count, int64_t valid, int64_t width, uint8_t* to) const {
    std::memset(to, 0, static_cast<std::size_t>(count * width * size_));
    for (int64_t l = 0; l < count; ++l)
      copy_elements(to + l * width * size_, size_, from + l * m_.row_step, m_.col_step, format(), valid);
  }

  bool are_columns_;
  Matrix m_;
  int64_t size_;
  int64_t whole_;         // a line's length if it is contiguous
  int64_t packed_bytes_;  // the factor's size if it has no gaps
};

template <class Decoder>
SCANT_DETAIL_INLINE F load_masked(const uint8_t* from, I mask) {
  return as<F>(as<I>(Decoder::widen_vector(from)) & mask);
}

// out[line] += sum over i of element (line, i) * v[i].
template <class Decoder>
SCANT_DETAIL_NOINLINE void add_dots(const FactorLines& lines, const Block& block, const float* v, float* out) {
  uint8_t staging[lanes * vector_bytes];
  const int64_t ahead = lines.ahead();
  for (int64_t line = block.row; line < block.row_end; line += lanes, out += lanes) {
    const int64_t count = min(lanes, block.row_end - line);
    F sums[lanes] = {};
    for (int64_t i = block.col; i < block.col_end; i += lanes) {
      const LineSquare square = lines.square(line, count, i, lanes, staging);
      const I mask = first_lanes(square.valid);
      const F factor = load<F>(v + (i - block.col));
      const uint8_t* from = square.data;
      SCANT_DETAIL_UNROLL
      for (int64_t l = 0; l < lanes; ++l) {
        prefetch_far(from, ahead);
        sums[l] = multiply_add(load_masked<Decoder>(from, mask), factor, sums[l]);
        if (l + 1 == count) break;
        from += square.step;
      }
    }
    store(out, load<F>(out) + reduce_each<Reduce::sum>(sums));
  }
}

// out[i] += sum over lines of v[line] * element (line, i).
template <class Decoder>
SCANT_DETAIL_NOINLINE void add_lines(const FactorLines& lines, const Block& block, const float* v, float* out) {
  constexpr int64_t height = 16;
  uint8_t staging[height * vector_bytes];
  const int64_t ahead = lines.ahead();
  for (int64_t line = block.row; line < block.row_end; line += height, v += height) {
    const int64_t count = min(height, block.row_end - line);
    for (int64_t i = block.col; i < block.col_end; i += lanes) {
      const LineSquare square = lines.square(line, count, i, lanes, staging);
      F sums[4] = {};
      const uint8_t* from = square.data;
      SCANT_DETAIL_UNROLL
      for (int64_t l = 0; l < height; ++l) {
        prefetch_far(from, ahead);
        sums[l % 4] = multiply_add(Decoder::widen_vector(from), floats(v[l]), sums[l % 4]);
        if (l + 1 == count) break;
        from += square.step;
      }
      const I sum = as<I>((sums[0] + sums[1]) + (sums[2] + sums[3])) & first_lanes(square.valid);
      float* to = out + (i - block.col);
      store(to, load<F>(to) + as<F>(sum));
    }
  }
}

// out += v times a block of the factor. Both count from the block's corner, and are padded to whole vectors, v with
// zeros.
inline void add_row_product(const FactorLines& lines, const Block& block, const float* v, float* out) {
  visit_dense(lines.format(), [&](auto decoder) {
    (lines.are_columns() ? add_dots<decltype(decoder)> : add_lines<decltype(decoder)>)(lines, lines.block_of(block), v,
                                                                                       out);
  });
}

// A whole square as floats, with zeros for the lines and lanes that it lacks.
template <class Decoder>
SCANT_DETAIL_NOINLINE void widen_square(LineSquare square, int64_t count, int64_t ahead, float* out, int64_t out_step) {
  const I mask = first_lanes(square.valid);
  for (int64_t l = 0; l < count; ++l) {
    prefetch_far(square.data, l * square.step + ahead);
    store(out + l * out_step, load_masked<Decoder>(square.data + l * square.step, mask));
  }
  for (int64_t l = count; l < lanes; ++l) store(out + l * out_step, F{});
}

// A block of the factor as rows of floats, padded with zeros to whole squares.
SCANT_DETAIL_NOINLINE inline void pack_block(const FactorLines& lines, const Block& block, float* out,
                                             int64_t out_step) {
  static constexpr decltype(&widen_square<F32Decoder>) kernels[] = {widen_square<F32Decoder>, widen_square<F16Decoder>,
                                                                    widen_square<Bf16Decoder>};
  const auto widen_one = kernels[static_cast<int>(lines.format())];
  const Block stored = lines.block_of(block);
  uint8_t staging[lanes * vector_bytes];
  alignas(cache_line) float square_rows[lanes * lanes];
  for (int64_t l = 0; l < stored.rows(); l += lanes) {
    const int64_t count = min(lanes, stored.rows() - l);
    for (int64_t i = 0; i < stored.cols(); i += lanes) {
      const LineSquare square = lines.square(stored.row + l, count, stored.col + i, lanes, staging);
      if (lines.are_columns()) {
        widen_one(square, count, lines.ahead(), square_rows, lanes);
        transpose_rows(square_rows, lanes, lanes, out + i * out_step + l, out_step);
      } else {
        widen_one(square, count, lines.ahead(), out + l * out_step + i, out_step);
      }
    }
  }
}
