// y = addend + scale * (left * right + C): the second half of applying an adapter, and the heart of fusing one.
// It uses the GEMM's f32 tiles with the operands swapped. Vectors lie along a row of y, over a packed strip of
// `right`, and the rows of `left` are broadcast. So sums lie as y does, and nothing is transposed on the way out.

// The output writer gets the sums in pieces of this many rows.
inline constexpr int64_t tile_height = tile_cols / 2;
// A band is this many rows, which meet a strip while it is in L1. Writing one prefetches the next band's outputs.
inline constexpr int64_t band_height = 24;

// What the sums of at most lora_panel_cols columns start from: C, or zeros. It is padded to whole pieces.
inline void start_sums(const Factor& c, int64_t col, int64_t cols, float* out) {
  for (int64_t i = 0; i < pad_to(cols, piece_cols); i += lanes) store(out + i, F{});
  for (int64_t i = 0; c.data != nullptr && i < cols; i += chunk)
    widen(c.matrix(1, col + cols), {0, col + i, min(chunk, cols - i)}, Fold::none, out + i);
}

// At most lora_panel_cols columns of the right factor [rank, columns], packed as [strip][rank][tile_rows].
class RightPanel {
 public:
  RightPanel(int64_t rank, int64_t col, int64_t cols, const LoraWorker& worker)
      : rank_(rank), col_(col), cols_(cols), worker_(worker) {}

  void pack(const Matrix& right, const Factor& c) const {
    const FactorLines lines(right);
    const int64_t depth = pad_to(rank_, lanes);
    for (int64_t i = 0; i < cols_; i += tile_rows) {
      float* strip = worker_.panel + i * depth;
      if (cols_ - i < tile_rows) std::memset(strip, 0, static_cast<std::size_t>(4 * tile_rows * depth));
      pack_block(lines, {0, rank_, col_ + i, col_ + min(i + tile_rows, cols_)}, strip, tile_rows);
    }
    start_sums(c, col_, cols_, worker_.sums);
  }

  // The worker's `left` has `count` rows, padded with zeros to whole tiles and along the rank to whole vectors.
  void multiply(const MutMatrix& y, const Matrix& addend, const OutputRow* rows, int64_t count) const {
    const OutputWriter writer(y, addend, band_height);
    for (int64_t band = 0; band < count; band += band_height) {
      const int64_t band_end = min(band + band_height, count);
      for (int64_t i = 0; i < cols_; i += piece_cols) {
        for (int64_t row = band; row < band_end; row += tile_height)
          multiply_piece({row, min(row + tile_height, band_end), col_ + i, col_ + min(i + piece_cols, cols_)}, rows,
                         writer);
      }
    }
  }

 private:
  SCANT_DETAIL_INLINE void multiply_piece(const Block& piece, const OutputRow* rows, const OutputWriter& writer) const {
    alignas(cache_line) float sums[tile_height * piece_cols];
    for (int64_t i = 0; i < piece_cols; i += tile_rows) {
      const int64_t col = piece.col - col_ + i;
      float* to = sums + i * tile_height;
      SCANT_DETAIL_UNROLL
      for (int64_t v = 0; v < tile_rows; v += lanes) {
        const F start = load<F>(worker_.sums + col + v);
        SCANT_DETAIL_UNROLL
        for (int64_t r = 0; r < tile_height; ++r) store(to + r * tile_rows + v, start);
      }
      for (int64_t j = 0; j < rank_ && col < cols_; j += chunk) {
        const float* strip = worker_.panel + col * pad_to(rank_, lanes) + j * tile_rows;
        float* left = worker_.left + j * lora_task_rows + piece.row * chunk;
        tile_row<F32Math, tile_vectors>(strip, {strip}, {left, left, tile_height, pad_to(min(chunk, rank_ - j), 4)},
                                        to);
      }
    }
    writer.write({rows + piece.row, piece.rows(), piece.col, piece.cols(), sums, tile_height * tile_rows});
  }

  int64_t rank_;
  int64_t col_;
  int64_t cols_;
  const LoraWorker& worker_;
};
