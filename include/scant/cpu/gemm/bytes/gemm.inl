// The GEMM on int8 activations: rounding x, and the loops around the tiles.
//
// A Source says which weights it reads(), how many bits() their magnitudes have, and the order() in which it decodes a
// block's inputs. decode() fills a panel with weights plus an offset, and ahead() gives the codes of the panel at a row
// and an input.

// The order of a block's inputs in its quads. A gap g of 2 to 16 makes quads of inputs (i, i + 1, i + g, i + g + 1), so
// 2 is the natural order. Nibbles make (0, 2, 4, 6) and (1, 3, 5, 7).
inline constexpr int nibble_order = 0;

// A Source and a Math as data, so that the loops are compiled once.
struct ByteSteps {
  void (*decode)(const Matrix& w, const Block& part, uint8_t offset, BytePanel&);
  CodesAhead (*ahead)(const Matrix& w, int64_t row, int64_t k);
  int order;
  int64_t halves;  // in a step of a tile
  uint8_t offset;
  int64_t max_rows;
  int64_t row_step;
  void (*tiles)(const BytePanel&, int64_t cols, int64_t halves, const XBytes* x, int64_t rows, float* sums,
                CodesAhead&);
};

// A slab lies as [chunk][row], so that a tile's rows are contiguous.
inline XBytes* x_bytes(const Slab& slab, int64_t k, int64_t row) {
  return static_cast<XBytes*>(static_cast<void*>(slab.packed)) + k / chunk * slab.rows + row;
}

// The scale of a block of x. It is negative if the larger side is positive, which so gets the 128 steps below 0.
SCANT_DETAIL_INLINE F block_scales(I largest, I largest_negated) {
  const I below = largest & ~f32_sign & as<I>(as<SignedI>(largest) >> 31);
  const I above = largest_negated & ~f32_sign & as<I>(as<SignedI>(largest_negated) >> 31);
  const I amax = larger(below, above);
  const I size = larger(as<I>(as<F>(amax) * 0x1p-7F), as<I>(as<F>(smaller(below, above)) * (1.0F / 127)));
  return poison_unless_finite(as<F>(larger(size, splat_u32(1U << 23U)) | (as<I>(above > below) & f32_sign)), amax);
}

// Raises each of a chunk's scales, which fit in a vector on x86, to a multiple of a unit. Returns the unit.
inline float raise_to_multiples(float max_multiple, float* scales, float* multiples) {
  const I signs = load<I>(scales) & f32_sign;
  const F sizes = as<F>((load<I>(scales) ^ signs) & first_lanes(chunk / x_block));
  const I largest = splat_u32(largest_of(as<I>(sizes)));
  const F unit = as<F>(larger(as<I>(as<F>(largest) * (1 / max_multiple)), splat_u32(1U << 23U)));
  const F ratio = divide(sizes, unit);
  const I nearest = to_int16(ratio, floats(1.0F)) & 0xFFFFU;
  const I above = larger(nearest - signed_above(as<I>(ratio) - as<I>(to_float(nearest)), 0), splat_u32(1));
  store(scales, as<I>(to_float(above) * unit) | signs);
  const I each = select(equal(signs, 0), above, 0U - above);
  const I pairs = join_u16(each, each);
  std::memcpy(multiples, &pairs, sizeof(float) * min(lanes, chunk / x_block));
  return unit[0];
}

inline void round_to_bytes(const float* values, float max_multiple, int order, const B& shuffle, XBytes& out) {
  constexpr int64_t blocks = chunk / x_block;
  static_assert(2 * blocks % lanes == 0);
  uint32_t largest[2 * blocks + lanes] = {};  // of the bits of each block, and then of their negations
  for (int64_t first = 0; first < 2 * blocks; first += lanes) {
    I each[lanes];
    SCANT_DETAIL_UNROLL
    for (int64_t t = first; t < first + lanes; ++t) {
      I bits{};
      SCANT_DETAIL_UNROLL
      for (int64_t i = 0; i < x_block; i += lanes)
        bits = larger(bits, load<I>(values + t % blocks * x_block + i) ^ (t < blocks ? 0 : f32_sign));
      each[t - first] = bits;
    }
    store(largest + first, reduce_each<Reduce::max>(each));
  }
  float scales[blocks + lanes];
  float factors[blocks + lanes];
  for (int64_t t = 0; t < blocks; t += lanes)
    store(scales + t, block_scales(load<I>(largest + t), load<I>(largest + blocks + t)));
  std::memcpy(out.scales, scales, sizeof out.scales);
  if (max_multiple > 0) out.scales[0] = raise_to_multiples(max_multiple, scales, out.sums);
  for (int64_t t = 0; t < blocks; t += lanes) store(factors + t, divide(floats(1.0F), load<F>(scales + t)));
  for (int64_t k = 0; k < chunk; k += float_step) {
    I codes[4];
    SCANT_DETAIL_UNROLL
    for (int64_t v = 0, at = k; v < 4; ++v, at += lanes)
      codes[v] = to_int16(load<F>(values + at), floats(factors[at / x_block])) - bits_of(0x1.8p23F);
    store(out.quads + k / 4, in_order(pack_bytes(codes)));
  }
  // A gap of 16 would cross the 16 bytes that a shuffle reaches, so swapping the middle quarters makes it one of 8.
  for (int64_t i = 0; order == 16 && i < chunk / 4; i += x_block / 4) {
    const auto second = read<uint64_t>(out.quads + i + 2);
    write(out.quads + i + 2, read<uint64_t>(out.quads + i + 4));
    write(out.quads + i + 4, second);
  }
  for (int64_t i = 0; i < chunk / 4; i += lanes) store(out.quads + i, look_up(load<B>(out.quads + i), shuffle));
}

template <class Math>
void pack_bytes_row(const ByteSteps& source, const Slab& slab, int64_t row, uint8_t* scratch) {
  uint8_t places[16];
  const int gap = source.order == 16 ? 8 : source.order;
  for (int i = 0; i < 16; ++i) {
    const int j = gap == nibble_order ? i % 8 : i & (2 * gap - 1);
    places[i] =
        static_cast<uint8_t>(i - j + (gap == nibble_order ? j % 4 * 2 + j / 4 : j / 4 * 2 + j % 2 + j / 2 % 2 * gap));
  }
  const B shuffle = repeat_16_bytes(places);
  const XRow x(slab, row);
  for (int64_t k = 0; k < stored_depth(slab.p.w); k += chunk) {
    XBytes& out = *x_bytes(slab, k, row);
    x.read_as_stored(slab.p.w, k, floats_at(scratch));
    round_to_bytes(floats_at(scratch), Math::max_multiple, source.order, shuffle, out);
    // Each half block's sums over the first two bytes of its quads and over the last two, as two halfwords.
    uint32_t sums[chunk / half_block];
    for (int64_t h = 0; h < chunk / half_block; h += lanes) {
      W pairs[4];
      SCANT_DETAIL_UNROLL
      for (int64_t v = 0; v < 4; ++v) pairs[v] = multiply_byte_pairs(B{} + 1, load<B>(out.quads + 4 * h + v * lanes));
      const W all = reduce_neighbours<Reduce::sum>(reduce_neighbours<Reduce::sum>(pairs[0], pairs[1]),
                                                   reduce_neighbours<Reduce::sum>(pairs[2], pairs[3]));
      SCANT_DETAIL_UNROLL
      for (int i = 0; i < lanes; ++i) sums[h + i % 4 * (lanes / 4) + i / 4] = as<I>(all)[i];
    }
    for (int64_t h = 0; h < chunk / half_block; h += 2) {
      const uint32_t both =
          ((sums[h] + sums[h + 1]) & 0xFFFFU) | ((sums[h] & 0xFFFF0000U) + (sums[h + 1] & 0xFFFF0000U));
      const auto sum = static_cast<int16_t>(both + (both >> 16U));
      if constexpr (Math::max_multiple > 0) {
        if (h == 0) out.starts[0] = 0;
        out.starts[h / 2 + 1] = out.starts[h / 2] + static_cast<uint32_t>(read<int16_t>(out.sums + h / 2) * sum);
      } else {
        out.starts[h] = Math::start(source.halves == 2 ? both : sums[h]);
        out.starts[h + 1] = Math::start(sums[h + 1]);
        out.sums[h / 2] = out.scales[h / 2] * static_cast<float>(sum);
      }
    }
  }
}

// Adds what the weights have beyond their bytes.
inline void add_shifts(const BytePanel& panel, const XBytes& x, float* sums) {
  float sum = 0;
  for (int64_t t = 0; 2 * t < panel.halves; ++t) {
    sum += x.sums[t];
    if ((panel.run_ends >> (2 * t + 1) & 1U) == 0) continue;
    for (int64_t c = 0; (panel.shifted >> t & 1U) != 0 && c < byte_cols; c += lanes)
      store(sums + c, multiply_add(load<F>(panel.shifts[t] + c), floats(sum), load<F>(sums + c)));
    sum = 0;
  }
}

// The columns' factors, a panel and its sums.
inline int64_t byte_scratch(int64_t rows) { return pad_to(sizeof(BytePanel) / 4, byte_cols) + (rows + 1) * byte_cols; }

// Each byte_cols rows of w go through all of K before the next, so w is read in order.
SCANT_DETAIL_NOINLINE inline void byte_gemm(const ByteSteps& source, const Slab& slab, const Block& block,
                                            uint8_t* scratch) {
  const Matrix& w = slab.p.w;
  const int64_t depth = stored_depth(w);
  BytePanel& panel = *static_cast<BytePanel*>(static_cast<void*>(scratch));
  float* factors = floats_at(scratch) + pad_to(sizeof(BytePanel) / 4, byte_cols);
  float* sums = factors + byte_cols;
  const int64_t steps = ceil_div(block.rows(), byte_tile_rows) * (byte_cols / (byte_tile_vectors * lanes)) *
                        (chunk / half_block / source.halves);
  for (int64_t col = block.col; col < block.col_end; col += byte_cols) {
    const int64_t end = min(col + byte_cols, block.col_end);
    const Epilogue epilogue(slab, {block.row, block.row_end, col, end}, factors);
    std::memset(sums, 0, static_cast<std::size_t>(block.rows() * byte_cols) * sizeof(float));
    for (int64_t k = 0; k < depth; k += chunk) {
      const bool is_last = k + chunk >= depth;
      panel.run_ends = panel.shifted = 0;
      panel.halves = ceil_div(min(chunk, depth - k), source.halves * half_block) * source.halves;
      CodesAhead ahead = is_last ? source.ahead(w, col + byte_cols, 0) : source.ahead(w, col, k + chunk);
      ahead.lines = ceil_div(ahead.rows * ceil_div(ahead.row_bytes, cache_line), steps);
      source.decode(w, {col, end, k, min(k + chunk, depth)}, source.offset, panel);
      for (int64_t row = block.row, height = 0; row < block.row_end; row += height) {
        const int64_t left = block.row_end - row;
        // The last two tiles share their rows evenly.
        height = left <= source.max_rows ? left : min(source.max_rows, pad_to((left + 1) / 2, source.row_step));
        const XBytes* x = x_bytes(slab, k, row);
        float* to = sums + (row - block.row) * byte_cols;
        for (int64_t r = 0; is_last && r < height; ++r) epilogue.prefetch_row(row + r);
        source.tiles(panel, end - col, source.halves, x, height, to, ahead);
        for (int64_t r = 0; panel.shifted != 0 && r < height; ++r) add_shifts(panel, x[r], to + r * byte_cols);
        for (int64_t r = 0; is_last && r < height; ++r) epilogue.write_row(row + r, to + r * byte_cols);
      }
    }
  }
}

template <class Source, class Math>
struct ByteGemm {
  static ByteSteps source(const Matrix& w) {
    const bool halved = w.format.block_cols == half_block && w.sorted.length == 0;
    ByteSteps steps{Source::decode, Source::ahead,  Source::order(w), halved ? 1 : 2,
                    Math::offset,   Math::max_rows, Math::row_step,   nullptr};
    if constexpr (std::is_base_of_v<SignedByteMath, Math>) {
      steps.tiles = Math::tiles;
    } else {
      steps.tiles = byte_tiles<Math>;
    }
    return steps;
  }

  static void pack(const Slab& slab, int64_t row, uint8_t* scratch) {
    pack_bytes_row<Math>(source(slab.p.w), slab, row, scratch);
  }

  static void multiply(const Slab& slab, const Block& block, uint8_t* scratch) {
    byte_gemm(source(slab.p.w), slab, block, scratch);
  }

  static constexpr MatmulKernel kernel{1, byte_cols, 4 * byte_cols, 16 * byte_cols, sizeof(XBytes), pack, multiply};

  static const MatmulKernel* kernel_for(const Matrix& w) {
    return Source::reads(w) && Source::bits(w) <= Math::max_bits ? &kernel : nullptr;
  }
};
