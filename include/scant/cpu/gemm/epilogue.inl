// The one way from sums to an output, for matmul, LoRA and attention: y = sum * factor + addend, in f32, rounded once.

SCANT_DETAIL_INLINE F output_value(F sum, F factor, F addend) { return multiply_add(sum, factor, addend); }

// For a factor in two parts. They are multiplied first, unless their product leaves f32's range: the result need not.
SCANT_DETAIL_INLINE F output_value(F sum, F row_factor, F col_factor, F addend) {
  const F both = row_factor * col_factor;
  const I exponent = as<I>(both) & f32_infinity;
  const I apart = equal(exponent, 0) | equal(exponent, f32_infinity);
  return output_value(as<F>(select(apart, as<I>(sum * row_factor), as<I>(sum))),
                      as<F>(select(apart, as<I>(col_factor), as<I>(both))), addend);
}

struct OutputRow {
  int64_t y;       // its row of y
  int64_t addend;  // and of the addend, which for a bias is 0
  float factor;
};

// The sums of some rows, for columns [col, col + cols) of y. They lie as [strip][row][tile_rows columns], and are
// padded to whole vectors. The default step is that of one row with no gaps.
struct OutputTile {
  const OutputRow* rows;
  int64_t count;
  int64_t col;
  int64_t cols;
  const float* sums;
  int64_t strip_step = tile_rows;
  const float* col_factors = nullptr;  // optional, from column `col` on
};

// A tile of just this many columns, with no factors for them, takes a loop that is unrolled.
inline constexpr int64_t piece_cols = 64;

class OutputWriter {
 public:
  // `addend` may have no rows, and may be y. While it writes a piece, the writer prefetches the one `ahead` rows down.
  OutputWriter(const MutMatrix& y, const Matrix& addend, int64_t ahead = 0)
      : y_(y),
        addend_(addend),
        ahead_(ahead),
        is_y_contiguous_(y.has_contiguous_rows()),
        is_alike_(addend.rows == 0 || (addend.format.element == y.format.element && addend.has_contiguous_rows())) {}

  SCANT_DETAIL_INLINE void write(const OutputTile& tile) const {
    const bool is_piece = tile.cols == piece_cols && tile.col_factors == nullptr && is_alike_ && is_y_contiguous_;
    visit_dense(y_.format.element, [&](auto decoder) {
      return is_piece ? write_piece<decltype(decoder)>(tile) : write_any<decltype(decoder)>(tile);
    });
  }

 private:
  template <class Decoder>
  SCANT_DETAIL_NOINLINE void write_piece(const OutputTile& tile) const {
    constexpr int64_t size = Decoder::bits / 8;
    static constexpr uint8_t zeros[size * piece_cols] = {};
    const int64_t strip_step = tile.strip_step;
    const float* sums = tile.sums;
    const int64_t first = tile.col * size;
    for (const OutputRow *row = tile.rows, *end = row + tile.count; row != end; ++row, sums += tile_rows) {
      uint8_t* to = y_.data + row->y * y_.row_step + first;
      const uint8_t* from = addend_.rows == 0 ? zeros : addend_.data + row->addend * addend_.row_step + first;
      for (int64_t i = 0; i < piece_cols * size && ahead_ != 0; i += cache_line) {
        prefetch_far(to, ahead_ * y_.row_step + i);
        if (from != to) prefetch_far(from, ahead_ * addend_.row_step + i);
      }
      const F factor = floats(row->factor);
      SCANT_DETAIL_UNROLL
      for (int64_t i = 0; i < piece_cols; i += lanes) {
        const F sum = load<F>(sums + i / tile_rows * strip_step + i % tile_rows);
        Decoder::encode(to + i * size, output_value(sum, factor, Decoder::widen_vector(from + i * size)));
      }
    }
  }

  // A chunk at a time, through copies where y or the addend is strided or ragged, or the addend needs widening.
  template <class Decoder>
  SCANT_DETAIL_NOINLINE void write_any(const OutputTile& tile) const {
    constexpr int64_t size = Decoder::bits / 8;
    static constexpr uint8_t zeros[size * chunk] = {};
    // Copies, since the compiler cannot know that no store reaches the originals.
    const float* col_factors = tile.col_factors;
    const int64_t strip_step = tile.strip_step;
    const bool is_f32 = addend_.format.element == DType::f32 && addend_.col_step == 4;
    alignas(cache_line) uint8_t staging[2][4 * chunk];
    for (int64_t r = 0; r < tile.count; ++r) {
      const F factor = floats(tile.rows[r].factor);
      for (int64_t first = 0; first < tile.cols; first += chunk) {
        const Piece out{tile.rows[r].y, tile.col + first, min(chunk, tile.cols - first)};
        const bool whole = out.count % lanes == 0;
        const bool is_alike = is_alike_ && (whole || addend_.rows == 0);  // otherwise `from` holds f32
        const uint8_t* from = addend_.rows == 0 ? zeros : addend_.at(tile.rows[r].addend, out.k);
        if (!is_alike && !(is_f32 && whole)) {
          widen(addend_, {tile.rows[r].addend, out.k, out.count}, Fold::none, floats_at(staging[0]));
          from = staging[0];
        }
        uint8_t* to = is_y_contiguous_ && whole ? y_.at(out.row, out.k) : staging[1];
        const float* sums = tile.sums + first / tile_rows * strip_step + r * tile_rows;
        for (int64_t i = 0, count = out.count; i < count; i += lanes) {
          const F sum = load<F>(sums + i);
          const F addend = is_alike ? Decoder::widen_vector(from + i * size) : load<F>(from + 4 * i);
          Decoder::encode(to + i * size, col_factors != nullptr
                                             ? output_value(sum, factor, load<F>(col_factors + first + i), addend)
                                             : output_value(sum, factor, addend));
          if ((i + lanes) % tile_rows == 0 && i + lanes < count) sums += strip_step - tile_rows;
        }
        if (to == staging[1]) commit(y_, out, to);
      }
    }
  }

  const MutMatrix& y_;
  const Matrix& addend_;
  int64_t ahead_;
  bool is_y_contiguous_;
  bool is_alike_;  // the addend is absent, or has y's dtype and contiguous rows
};

// Writes 2 * lanes bf16 outputs straight from the accumulators of their even and of their odd columns, which takes no
// shuffle. A NaN here comes from bf16 values or is the default one, so its low half is 0 and rounding cannot carry.
SCANT_DETAIL_INLINE void write_bf16_pairs(F even_sums, F odd_sums, F factor, const uint8_t* addend, uint8_t* to) {
  const I both = load<I>(addend);
  const I even = as<I>(output_value(even_sums, factor, as<F>(both << 16U)));
  const I odd = as<I>(output_value(odd_sums, factor, as<F>(both & 0xFFFF0000U)));
  const W high = as<W>(even >> 16U | (odd & 0xFFFF0000U));
  store(to, (as<W>(join_u16(even, odd)) | (high & 1)) > 0x8000 ? high + 1 : high);
}

// Writes one block of a matmul. The factors are the scales that do not vary along K, and the addend is the bias.
class Epilogue {
 public:
  // `factors` has room for the block's columns, padded to whole vectors.
  Epilogue(const Slab& slab, const Block& block, float* factors)
      : slab_(slab), block_(block), factors_(factors), writer_(slab.p.y, slab.p.bias) {
    const Matrix& w = slab.p.w;
    const float first = row_scale(w, block.col);
    for (int64_t i = 0; i < block.cols(); i += lanes) store(factors + i, floats(first));
    if (w.format.scaling == Scaling::row) {
      copy_elements(reinterpret_cast<uint8_t*>(factors), 4, w.scale_at(block.col, 0), w.scale_row_step, DType::f32,
                    block.cols());
    }
  }

  void prefetch_row(int64_t row) const {
    const MutMatrix& y = slab_.p.y;
    const int64_t bytes = y.has_contiguous_rows() ? block_.cols() * y.col_step : 0;
    for (int64_t i = 0; i <= bytes; i += cache_line) prefetch(y.at(slab_.row_of(row), block_.col), i);
  }

  SCANT_DETAIL_NOINLINE void write_row(int64_t row, const float* sums, int64_t strip_step = tile_rows) const {
    const OutputRow to{slab_.row_of(row), 0, slab_.row_factors[row]};
    writer_.write({&to, 1, block_.col, block_.cols(), sums, strip_step, factors_});
  }

 private:
  const Slab& slab_;
  Block block_;
  const float* factors_;
  OutputWriter writer_;
};
