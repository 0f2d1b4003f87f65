// Packing with vectors that run along the sequences, as in qzeros. Here each row of a matrix is a sequence.
//
// A plane of w bits is packed by joining neighbouring bytes until they are full, which halves the run each time, and is
// then dealt out to the blocks. The passes stay in L1, so one set of loops serves every width.

// Codes at a time.
inline constexpr int64_t run_codes = 1024;
// A run is padded to a multiple of this, so that the third halving still reads whole vectors.
inline constexpr int64_t run_step = 4 * vector_bytes;

// Each two bytes become one: `width` bits of the first, from `offset` up, under those of the second. It may be in
// place.
SCANT_DETAIL_NOINLINE inline void join_pairs(uint8_t* to, const uint8_t* from, int64_t count, int width, int offset) {
  const W masks = as<W>(dwords(((1U << width) - 1) * 0x01010101U));
  for (int64_t i = 0; i < count / 2; i += vector_bytes / 2) {
    const W pairs = load<W>(from + 2 * i) >> offset & masks;
    store_words_as_bytes(to + i, (pairs | pairs >> (8 - width)) & 0xFFU);
  }
}

// The inverse, for `count` bytes of output. With an offset they are added to the planes that are there.
SCANT_DETAIL_NOINLINE inline void split_pairs(uint8_t* to, const uint8_t* from, int64_t count, int width, int offset) {
  const W low = as<W>(dwords(((1U << width) - 1) * 0x00010001U));
  for (int64_t i = 0; i < count / 2; i += vector_bytes / 2) {
    const W joined = load_signed_bytes_as_words(from + i);
    W pairs = (joined & low) | (joined << (8 - width) & low << 8);
    if (offset != 0) pairs = load<W>(to + 2 * i) | pairs << offset;
    store(to + 2 * i, pairs);
  }
}

template <std::size_t Bytes>
SCANT_DETAIL_INLINE void copy_each(uint8_t* to, int64_t to_step, const uint8_t* from, int64_t from_step, int64_t n) {
  for (int64_t i = 0; i < n; i += 2) {
    std::memcpy(to + i * to_step, from + i * from_step, Bytes);
    std::memcpy(to + (i + 1) * to_step, from + (i + 1) * from_step, Bytes);
  }
}

// The words of one plane, for an even number of blocks that lie so many words apart.
SCANT_DETAIL_NOINLINE inline void copy_plane(uint8_t* to, int64_t to_words, const uint8_t* from, int64_t from_words,
                                             int width, int64_t blocks) {
  if (width == 4) return copy_each<16>(to, 4 * to_words, from, 4 * from_words, blocks);
  if (width == 2) return copy_each<8>(to, 4 * to_words, from, 4 * from_words, blocks);
  copy_each<4>(to, 4 * to_words, from, 4 * from_words, blocks);
}

// The classic 3 bits: 8 codes become the low 24 bits of a dword, and 4 of those become 3 words.
inline void pack_triples(uint8_t* words, const uint8_t* codes, int64_t count) {
  alignas(cache_line) uint8_t joined[run_codes / 2];
  join_pairs(joined, codes, count, 3, 0);
  for (int64_t i = 0; i < count / 2; i += vector_bytes) {
    const I sixes = load<I>(joined + i);
    const I twelves = (sixes & 0x003F003FU) | (sixes >> 2U & 0x0FC00FC0U);
    store(joined + i, (twelves & 0xFFFU) | (twelves >> 4U & 0xFFF000U));
  }
  for (int64_t block = 0; block < count / block_codes; ++block) {
    uint32_t d[4];
    std::memcpy(d, joined + 16 * block, sizeof d);
    write(words + 12 * block, d[0] | d[1] << 24U);
    write(words + 12 * block + 4, d[1] >> 8U | d[2] << 16U);
    write(words + 12 * block + 8, d[2] >> 16U | d[3] << 8U);
  }
}

inline void unpack_triples(uint8_t* codes, const uint8_t* words, int64_t count) {
  alignas(cache_line) uint8_t joined[run_codes / 2];
  for (int64_t block = 0; block < count / block_codes; ++block) {
    for (int64_t i = 0; i < 3; ++i) write(joined + 16 * block + 4 * i, read<uint32_t>(words + 12 * block + 3 * i));
    write(joined + 16 * block + 12, read<uint32_t>(words + 12 * block + 8) >> 8U);
  }
  for (int64_t i = 0; i < count / 2; i += vector_bytes) {
    const I eight = load<I>(joined + i);
    const I twelves = (eight & 0xFFFU) | (eight << 4U & 0x0FFF0000U);
    store(joined + i, (twelves & 0x003F003FU) | (twelves << 2U & 0x3F003F00U));
  }
  split_pairs(codes, joined, count, 3, 0);
}

// `count` is a multiple of run_step, and at most run_codes.
SCANT_DETAIL_NOINLINE inline void pack_run(uint8_t* words, const uint8_t* codes, int64_t count, Packing packing,
                                           int bits) {
  if (bits == 8) return copy_elements(words, 1, codes, 1, DType::u8, count);
  if (bits == 3 && packing == Packing::classic) return pack_triples(words, codes, count);
  alignas(cache_line) uint8_t joined[run_codes / 2];
  for (const Plane& plane : Planes(bits)) {
    const bool alone = plane.width == bits;
    const uint8_t* from = codes;
    int64_t left = count;
    for (int width = plane.width; width < 8; width *= 2, left /= 2, from = joined) {
      join_pairs(alone && width == 4 ? words : joined, from, left, width, from == codes ? plane.offset : 0);
    }
    if (!alone) copy_plane(words + 4 * plane.offset, bits, joined, plane.width, plane.width, count / block_codes);
  }
}

SCANT_DETAIL_NOINLINE inline void unpack_run(uint8_t* codes, const uint8_t* words, int64_t count, Packing packing,
                                             int bits) {
  if (bits == 8) return copy_elements(codes, 1, words, 1, DType::u8, count);
  if (bits == 3 && packing == Packing::classic) return unpack_triples(codes, words, count);
  alignas(cache_line) uint8_t stages[3][run_codes / 2];
  for (const Plane& plane : Planes(bits)) {
    const uint8_t* from = words;
    if (plane.width != bits) {
      copy_plane(stages[0], plane.width, words + 4 * plane.offset, bits, plane.width, count / block_codes);
      from = stages[0];
    }
    int64_t made = count * plane.width / 4;
    for (int width = 4; width > plane.width; width /= 2, made *= 2) {
      split_pairs(stages[width / 2], from, made, width, 0);
      from = stages[width / 2];
    }
    split_pairs(codes, from, count, plane.width, plane.offset);
  }
}

// How many runs ahead both matrices are prefetched.
inline constexpr int64_t runs_ahead = 2;

inline void pack_along(const PackProblem& p, const Block& block) {
  alignas(cache_line) uint8_t staged_codes[run_codes];
  alignas(cache_line) uint8_t staged_words[run_codes];
  for (int64_t row = block.row; row < block.row_end; ++row) {
    for (int64_t k = block.col; k < block.col_end; k += run_codes) {
      const int64_t count = least(run_codes, block.col_end - k);
      const Piece piece{row, k * p.bits / 32, count * p.bits / 32};
      prefetch_bytes(p.codes.at(row, k), runs_ahead * run_codes, count);
      prefetch_bytes(p.words.at(row, piece.k), runs_ahead * run_codes * p.bits / 8, 4 * piece.count);
      uint8_t* to = count % run_step == 0 ? destination(p.words, piece, 1, staged_words) : staged_words;
      pack_run(to, fetch_codes(p.codes, {row, k, count}, run_step, staged_codes), pad_to(count, run_step), p.packing,
               p.bits);
      commit(p.words, piece, to);
    }
  }
}

inline void unpack_along(const UnpackProblem& p, const Block& block) {
  alignas(cache_line) uint8_t staged_codes[run_codes];
  alignas(cache_line) uint8_t staged_words[run_codes];
  for (int64_t row = block.row; row < block.row_end; ++row) {
    for (int64_t k = block.col; k < block.col_end; k += run_codes) {
      const int64_t count = least(run_codes, block.col_end - k);
      const Piece piece{row, k * p.bits / 32, count * p.bits / 32};
      prefetch_bytes(p.codes.at(row, k), runs_ahead * run_codes, count);
      prefetch_bytes(p.words.at(row, piece.k), runs_ahead * run_codes * p.bits / 8, 4 * piece.count);
      const uint8_t* from = count % run_step == 0 ? fetch(p.words, piece, 1, staged_words)
                                                  : stage(p.words, piece, run_codes / 4, staged_words);
      uint8_t* to = codes_destination(p.codes, {row, k, count}, run_step, staged_codes);
      unpack_run(to, from, pad_to(count, run_step), p.packing, p.bits);
      commit_codes(p.codes, {row, k, count}, to);
    }
  }
}
