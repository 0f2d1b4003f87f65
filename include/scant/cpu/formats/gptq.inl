// Decoders and the encoder of GPTQ. qweight lies with N innermost, so vectors lie across the rows of w, and nothing is
// summed across lanes.

// Packed words that lie `step` apart. `offset` is added to each as it is read.
struct WordSequence {
  const uint8_t* first;
  int64_t step;
  int64_t count;
  uint32_t offset;
};

// Vectors lie along the sequence, and each word is broadcast. Words past its end count as 0.
SCANT_DETAIL_INLINE void unpack_sequence(int kind, const WordSequence& words, int64_t blocks, uint32_t* out) {
  const int bits = bits_of_kind(kind);
  for (int64_t i = 0; i < blocks * block_codes; i += lanes) store(out + i, I{});
  for (int64_t j = 0; j < bits; ++j) {
    const WordShares& shares = block_tables.of[kind].shares[j];
    for (int64_t v = 0; v < block_codes; v += lanes) {
      if ((shares.codes >> v & ((1U << lanes) - 1)) == 0) continue;
      const I down = load<I>(shares.down + v);
      const I mask = load<I>(shares.mask + v);
      const I up = load<I>(shares.up + v);
      uint32_t* to = out + v;
      for (int64_t i = j; i < words.count; i += bits, to += block_codes) {
        const I word = splat_u32(read<uint32_t>(words.first + i * words.step) + words.offset);
        store(to, load<I>(to) | (word >> down & mask) << up);
      }
    }
  }
}

// The zero points of one group, from a column that is a multiple of 32. Fills whole blocks of `out`.
SCANT_DETAIL_NOINLINE inline void load_zeros(const Matrix& w, int64_t group, int64_t col, int64_t cols, uint32_t* out) {
  if (w.strip_step != 0) {
    const uint8_t* bytes = w.zeros + group * w.zeros_group_step + col;
    for (int64_t i = 0; i < pad_to(cols, block_codes); i += lanes)
      store(out + i, col + i < w.stored_rows ? load_u8_as_u32(bytes + i) : I{});
    return;
  }
  const GptqLayout layout = w.format.gptq_layout();
  const int64_t step = w.zeros_word_step;
  const uint8_t* first = w.zeros + group * w.zeros_group_step + col / block_codes * layout.bits * step;
  const int64_t blocks = ceil_div(cols, block_codes);
  const int64_t words = min(blocks * layout.bits, (w.stored_rows - col) * layout.bits / 32);
  unpack_sequence(kind_of(w.format), {first, step, words, zeros_word_offset(layout)}, blocks, out);
  if (zeros_field_offset(layout) == 0) return;
  for (int64_t i = 0; i < blocks * block_codes; i += lanes) store(out + i, (load<I>(out + i) + 1U) & 7U);
}

// The scales of one group, padded with zeros to float_step.
inline void load_group_scales(const Matrix& w, int64_t group, int64_t col, int64_t cols, float* out) {
  if (const int64_t size = size_of(w.format.scale); w.scale_row_step == size && cols % float_step == 0) {
    const uint8_t* from = w.scale + group * w.scale_col_step + col * size;
    const DType type = w.format.scale;  // a copy, which no store can change
    for (int64_t i = 0; i < cols; i += lanes) store(out + i, widen_vector(type, from + i * size));
    return;
  }
  const Matrix scales{w.scale + group * w.scale_col_step, 1, w.rows, 0, w.scale_row_step, unscaled(w.format.scale)};
  for (int64_t i = 0; i < cols; i += chunk) widen(scales, {0, col + i, min(chunk, cols - i)}, Fold::none, out + i);
}

// The codes of input k in at most a chunk of columns, in whole vectors.
inline void load_codes(const Matrix& w, int64_t k, int64_t col, int64_t cols, uint32_t* out) {
  const int64_t at = w.position_of(k);
  uint8_t staging[4 * chunk];
  for (const CodePart part : block_tables.of[kind_of(w)].parts[at % block_codes]) {
    const uint8_t* from = block_words(w, at / block_codes, col) + part.word * w.col_step;
    if (w.row_step != 4 || cols % lanes != 0 || w.strip_step != 0) {
      store(staging + 4 * (cols & -lanes & (chunk - 1)), I{});
      for (int64_t i = 0, count = 0; i < cols; i += count) {
        count = w.strip_step != 0 ? min(strip_cols - (col + i) % strip_cols, cols - i) : cols;
        copy_elements(staging + 4 * i, 4, block_words(w, at / block_codes, col + i) + part.word * w.col_step,
                      w.row_step, DType::i32, count);
      }
      from = staging;
    }
    for (int64_t i = 0; i < cols; i += lanes) {
      const I bits = (load<I>(from + 4 * i) >> part.shift & part.mask()) << part.to;
      store(out + i, part.to == 0 ? bits : bits | load<I>(out + i));
    }
  }
}

// The codes of a piece of one row, which starts a block. Fills whole blocks, unless the inputs are sorted.
inline void load_row_codes(const Matrix& w, const Piece& piece, uint32_t* out) {
  const int kind = kind_of(w);
  if (w.sorted.length == 0) {
    const int64_t blocks = ceil_div(piece.count, block_codes);
    const uint8_t* first = block_words(w, piece.k / block_codes, piece.row);
    return unpack_sequence(kind, {first, w.col_step, blocks * w.format.bits, 0}, blocks, out);
  }
  const uint8_t* row = block_words(w, 0, piece.row);
  for (int64_t i = 0; i < piece.count; ++i) {
    const int64_t at = w.sorted.position[piece.k + i];
    out[i] = code_of_block(row + at / block_codes * w.format.bits * w.col_step, w.col_step,
                           block_tables.of[kind].parts[at % block_codes]);
  }
}

// widen() for a piece that starts a block. It runs across the stored order, so it suits only a few rows.
SCANT_DETAIL_NOINLINE inline void widen_gptq(const Matrix& w, const Piece& piece, float* out) {
  // Scattered groups come back many times, so their grids are cached by the low bits of their index.
  constexpr int64_t cached_grids = 128;
  struct Grid {
    int64_t group = -1;
    uint32_t zero = 0;
    float scale = 0;
  } grids[cached_grids];
  // Each run of one group is written in whole vectors, and the next overwrites the excess.
  uint32_t codes[chunk + lanes] = {};
  float values[chunk + lanes];
  load_row_codes(w, piece, codes);
  const bool scattered = w.g_idx != nullptr;
  const int64_t size = w.format.block_cols;
  for (int64_t i = 0; i < piece.count;) {
    const int64_t group = w.group_of(piece.k + i);
    Grid& grid = grids[group & (cached_grids - 1)];
    if (grid.group != group)
      grid = {group, gptq_zero(w, piece.row, group), read_float(w.format.scale, w.scale_at(piece.row, group))};
    const int64_t end = scattered ? i + 1 : min(size == 0 ? piece.count : (group + 1) * size - piece.k, piece.count);
    for (int64_t j = i; j < end; j += lanes) store(values + j, to_float(load<I>(codes + j) - grid.zero) * grid.scale);
    i = end;
  }
  std::memcpy(out, values, static_cast<std::size_t>(4 * piece.count));
  std::memset(out + piece.count, 0, static_cast<std::size_t>(4 * (pad_to(piece.count, float_step) - piece.count)));
}

// The words of one block of codes, for at most a chunk of columns.
struct BlockWords {
  alignas(cache_line) uint32_t rows[max_code_bits][chunk] = {};

  // The inverse of load_codes(), for input i of the block.
  void place(int kind, int64_t i, const uint32_t* codes, int64_t cols) {
    for (const CodePart part : block_tables.of[kind].parts[i]) {
      for (int64_t c = 0; c < cols; c += lanes) {
        uint32_t* to = rows[part.word] + c;
        store(to, load<I>(to) | (load<I>(codes + c) >> part.to & part.mask()) << part.shift);
      }
    }
  }

  // Takes the codes of input `piece.row`, and writes each block to qweight once it is whole. Inputs come in order.
  void write_input(const Format& format, const uint32_t* codes, const MutMatrix& qweight, const Piece& piece) {
    place(kind_of(format), piece.row % block_codes, codes, piece.count);
    for (int j = 0; piece.row % block_codes == block_codes - 1 && j < format.bits; ++j) {
      commit(qweight, {piece.row / block_codes * format.bits + j, piece.k, piece.count},
             reinterpret_cast<const uint8_t*>(rows[j]));
      std::memset(rows[j], 0, sizeof rows[j]);
    }
  }
};

// At most a chunk of columns as floats, one input at a time and in any order of groups.
class GptqFloats {
 public:
  GptqFloats(const Matrix& w, int64_t col, int64_t cols) : w_(w), col_(col), cols_(cols) {}

  // Fills whole vectors.
  void decode(int64_t k, float* out) {
    const int64_t skipped = col_ % block_codes;
    if (const int64_t group = w_.group_of(k); group != group_) {
      group_ = group;
      load_zeros(w_, group, col_ - skipped, pad_to(cols_, lanes) + skipped, zeros_);
      load_group_scales(w_, group, col_, cols_, scales_);
    }
    load_codes(w_, k, col_, cols_, codes_);
    for (int64_t i = 0, cols = cols_; i < cols; i += lanes) {
      store(out + i, to_float(load<I>(codes_ + i) - load<I>(zeros_ + skipped + i)) * load<F>(scales_ + i));
    }
  }

 private:
  alignas(cache_line) uint32_t zeros_[chunk + block_codes];
  alignas(cache_line) uint32_t codes_[chunk];
  alignas(cache_line) float scales_[chunk];
  const Matrix& w_;
  int64_t col_;
  int64_t cols_;
  int64_t group_ = -1;
};

// One block of a vector of columns, as 16 pairs of 16-bit codes in the order of pair_gap().
template <int Kind, bool InDotOrder = true>
class GptqPairs {
 public:
  static constexpr int bits = bits_of_kind(Kind);

  SCANT_DETAIL_INLINE explicit GptqPairs(const I (&words)[bits]) {
    SCANT_DETAIL_UNROLL
    for (int j = 0; j < bits; ++j) {
      const int low = map.low_half[j];
      const int high = map.high_half[j];
      halves_[j] = high == low + 1 && low % 2 == 0 ? words[j]
                                                   : select(splat_u32(0xFFFFU), words[low / 2] >> 16 * (low % 2),
                                                            words[high / 2] << 16 * (1 - high % 2));
      if constexpr (InDotOrder) halves_[j] = as<I>(in_dot_order(as<W>(halves_[j])));
    }
  }

  SCANT_DETAIL_INLINE W pair(int i) const {
    I codes{};
    SCANT_DETAIL_UNROLL
    for (int j = 0; j < static_cast<int>(std::extent_v<decltype(CodeParts::at)>); ++j) {
      if (j >= map.pairs[i].count) continue;  // clang unrolls only a loop whose count is fixed
      const CodePart part = map.pairs[i].at[j];
      const W half = as<W>(halves_[part.word]);
      const W moved = part.shift >= part.to ? half >> (part.shift - part.to) : half << (part.to - part.shift);
      codes |= part.to == 0 && part.shift + part.width == 16 ? as<I>(moved)
                                                             : as<I>(moved) & (part.mask() << part.to) * 0x10001U;
    }
    return as<W>(codes);
  }

  // Pairs 2 i and 2 i + 1 as bytes, interleaved. In a strip those are codes 4 i to 4 i + 3.
  SCANT_DETAIL_INLINE B quad(int i) const {
    static_assert(!InDotOrder);
    if constexpr (pair_gap(Kind) == 2) {
      I codes{};
      SCANT_DETAIL_UNROLL
      for (int j = 0; j < 2; ++j) {
        const CodePart part = map.pairs[2 * i].at[j];
        codes |= halves_[part.word] >> (part.shift - part.to) & (part.mask() << part.to) * 0x01010101U;
      }
      return as<B>(codes);
    } else {
      return as<B>(pair(2 * i) | pair(2 * i + 1) << 8U);
    }
  }

 private:
  static constexpr PairMap map{Kind};

  I halves_[bits];
};
