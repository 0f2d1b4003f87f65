// Packing with vectors that lie across the sequences, as in qweight. Here each column of a matrix is a sequence.
//
// A block's words are taken as 4 * bits rows of bytes. Each part of a code then moves between its row and one of those
// by a shift and a mask, a whole vector of codes at a time, so the same loops serve every width and both packings.

// Columns at a time, where they are staged. The bytes of an 8-bit block then take 16 KiB, and stay in L1.
inline constexpr int64_t strip = 512;

// Where each code of a block lies, with `word` counting bytes.
struct ByteParts {
  CodeParts of[block_codes];
};

SCANT_DETAIL_NOINLINE inline ByteParts byte_parts(Packing packing, int bits) {
  ByteParts all;
  for (int i = 0; i < block_codes; ++i) {
    CodeParts& parts = all.of[i];
    for (const CodePart& part : code_parts(packing, bits, i)) {
      const int byte = 4 * part.word + part.shift / 8;
      const auto fits = static_cast<int>(min(part.width, 8 - part.shift % 8));
      parts.at[parts.count++] = {byte, part.shift % 8, fits, part.to};
      if (fits < part.width) parts.at[parts.count++] = {byte + 1, 0, part.width - fits, part.to + fits};
    }
  }
  return all;
}

template <bool Up, bool Adds>
SCANT_DETAIL_INLINE void shift_into(uint8_t* to, const uint8_t* from, int distance, I masks, int64_t count) {
  for (int64_t i = 0; i < count; i += vector_bytes) {
    const I moved = (Up ? load<I>(from + i) << distance : load<I>(from + i) >> distance) & masks;
    store(to + i, Adds ? load<I>(to + i) | moved : moved);
  }
}

// In each byte, the masked bits from `from_bit` up go to `to_bit`. Bytes are filled from bit 0 up, so a move to bit 0
// overwrites the byte, and the others add to it.
SCANT_DETAIL_INLINE void move_bits(uint8_t* to, int to_bit, const uint8_t* from, int from_bit, uint32_t mask,
                                   int64_t count) {
  const I masks = splat_u32((mask << to_bit) * 0x01010101U);
  if (to_bit == 0) return shift_into<false, false>(to, from, from_bit, masks, count);
  if (to_bit < from_bit) return shift_into<false, true>(to, from, from_bit - to_bit, masks, count);
  shift_into<true, true>(to, from, to_bit - from_bit, masks, count);
}

// A tile is the rows of one block of codes, by some columns. Returns the bytes from it to the next tile, which lies
// to its right or else at the start of the next block. A block of `m` has `height` rows.
template <class AnyMatrix>
int64_t next_tile(const AnyMatrix& m, const Block& tile, int64_t height) {
  return tile.col_end < m.cols ? tile.cols() * m.col_step : height * m.row_step - tile.col * m.col_step;
}

SCANT_DETAIL_NOINLINE inline void pack_tile(const PackProblem& p, const ByteParts& parts, const Block& tile) {
  alignas(cache_line) uint8_t bytes[4 * max_code_bits][strip];
  alignas(cache_line) uint8_t staging[4 * strip];
  const int64_t count = tile.cols();
  const int64_t ahead = next_tile(p.words, tile, p.bits);
  for (int64_t i = 0; i < tile.rows(); ++i) {
    prefetch_bytes(p.codes.at(tile.row + i, tile.col), next_tile(p.codes, tile, block_codes), count);
    const uint8_t* codes = fetch_codes(p.codes, {tile.row + i, tile.col, count}, vector_bytes, staging);
    for (const CodePart& part : parts.of[i])
      move_bits(bytes[part.word], part.shift, codes, part.to, part.mask(), count);
  }
  for (int64_t j = 0; j < tile.rows() * p.bits / 32; ++j) {
    const Piece piece{tile.row * p.bits / 32 + j, tile.col, count};
    uint8_t* to = destination(p.words, piece, lanes, staging);
    for (int64_t c = 0; c < count; c += lanes) {
      prefetch_bytes(to, ahead + 4 * c, vector_bytes);
      I word{};
      SCANT_DETAIL_UNROLL
      for (int b = 0; b < 4; ++b) word |= load_u8_as_u32(bytes[4 * j + b] + c) << (8 * b);
      store(to + 4 * c, word);
    }
    commit(p.words, piece, to);
  }
}

// Rows of codes to unpack, and what to prefetch meanwhile: the rows below them, and a share of the next tile's words.
struct CodeRows {
  uint8_t* to[2];
  int64_t count;
  const uint8_t* first;  // in the caller's matrix
  int64_t row_step;
  const uint8_t* words;
  int64_t words_ahead;
  int64_t bits;
};

// Writes each code once, straight from the words that hold its parts. All Rows have their parts in the same bytes.
template <int Parts, int Rows>
void unpack_rows(CodeRows rows, const uint8_t* const* words, const CodeParts* parts) {
  const uint8_t* from[Parts];
  CodePart part[Rows][Parts];  // a copy, which no store to the codes can change
  SCANT_DETAIL_UNROLL
  for (int i = 0; i < Parts; ++i) {
    from[i] = words[parts[0].at[i].word / 4];
    SCANT_DETAIL_UNROLL
    for (int r = 0; r < Rows; ++r) part[r][i] = parts[r].at[i];
  }
  for (int64_t c = 0; c < rows.count; c += vector_bytes) {
    I codes[Rows] = {};
    SCANT_DETAIL_UNROLL
    for (int i = 0; i < Parts; ++i) {
      const I bytes = as<I>(byte_of_each(from[i] + 4 * c, part[0][i].word % 4));
      SCANT_DETAIL_UNROLL
      for (int r = 0; r < Rows; ++r) {
        const I field = bytes >> part[r][i].shift & splat_u32(part[r][i].mask() * 0x01010101U);
        codes[r] |= i == 0 ? field : field << part[r][i].to;
      }
    }
    SCANT_DETAIL_UNROLL
    for (int r = 0; r < Rows; ++r) {
      prefetch_far(rows.first, (Rows + r) * rows.row_step + c);
      prefetch_far(rows.words, rows.words_ahead + ((Rows * c + r * vector_bytes) * rows.bits >> 3));
      store(rows.to[r] + c, codes[r]);
    }
  }
}

// A tile may be wider than a strip only if neither side is staged.
SCANT_DETAIL_NOINLINE inline void unpack_tile(const UnpackProblem& p, const ByteParts& parts, const Block& tile) {
  static constexpr decltype(&unpack_rows<1, 1>) singles[] = {unpack_rows<1, 1>, unpack_rows<2, 1>};
  static constexpr decltype(&unpack_rows<1, 2>) pairs[] = {unpack_rows<1, 2>, unpack_rows<2, 2>, unpack_rows<3, 2>};
  alignas(cache_line) uint8_t staged_words[max_code_bits][4 * strip];
  alignas(cache_line) uint8_t staged_codes[2][strip];
  const int64_t count = tile.cols();
  const uint8_t* words[max_code_bits] = {};
  for (int64_t j = 0; j < tile.rows() * p.bits / 32; ++j)
    words[j] = fetch(p.words, {tile.row * p.bits / 32 + j, tile.col, count}, vector_bytes, staged_words[j]);

  // Planes are at most 4 bits wide, so neighbouring codes share their bytes. Whole bytes and classic triples do not.
  const bool in_pairs = p.bits != 8 && (p.bits != 3 || p.packing == Packing::planar);
  const int height = in_pairs ? 2 : 1;
  const int64_t next_words = next_tile(p.words, tile, p.bits);
  for (int64_t i = 0; i < tile.rows(); i += height) {
    const int64_t bit = i * p.bits;
    CodeRows rows{{},
                  count,
                  p.codes.at(tile.row + i, tile.col),
                  p.codes.row_step,
                  words[bit / 32],
                  next_words + bit % 32 * count / 8,
                  p.bits};
    for (int r = 0; r < height; ++r)
      rows.to[r] = codes_destination(p.codes, {tile.row + i + r, tile.col, count}, vector_bytes, staged_codes[r]);
    (in_pairs ? pairs : singles)[parts.of[i].count - 1](rows, words, parts.of + i);
    for (int r = 0; r < height; ++r) commit_codes(p.codes, {tile.row + i + r, tile.col, count}, rows.to[r]);
  }
}

// A tile is at most `widest`, and a whole number of vectors if it is wider than a strip.
template <class Problem>
void each_tile(const Problem& p, const Block& block, int64_t widest,
               void (*do_tile)(const Problem&, const ByteParts&, const Block&)) {
  const ByteParts parts = byte_parts(p.packing, p.bits);
  for (int64_t row = block.row; row < block.row_end; row += block_codes) {
    for (int64_t col = block.col, width = 0; col < block.col_end; col += width) {
      const int64_t rest = block.col_end - col;
      width = rest <= strip ? rest : min(rest & -vector_bytes, widest);
      do_tile(p, parts, {row, min(row + block_codes, block.row_end), col, col + width});
    }
  }
}

inline void pack_across(const PackProblem& p, const Block& block) { each_tile(p, block, strip, pack_tile); }

// Memory is fastest when whole rows of codes are written in order, which needs both sides to be used in place.
inline void unpack_across(const UnpackProblem& p, const Block& block) {
  const bool in_place = p.words.has_contiguous_rows() && is_in_place(p.codes.format.element, p.codes.col_step, 0, 1);
  each_tile(p, block, in_place ? block.cols() : strip, unpack_tile);
}
