// GPTQ in f32 for any groups, as act-order scatters them. The zero points and scales of a strip of columns are decoded
// once into a table, so that an input's group costs only two loads. One row of x meets the weights in registers, and
// more rows meet them in a panel.

inline constexpr int64_t float_strip = 4 * lanes;

// Some inputs of a strip, in whole blocks.
struct FloatInputs {
  const uint8_t* words;
  int64_t word_step;
  const float* table;      // an entry has a strip of scales, and then one of biases or of zero points
  const int32_t* entries;  // each input's, as an offset into the table
  int64_t count;
};

// The decoder for widths whose words hold whole codes. A weight is (raise + code) * scale + bias, which for a scale in
// f16 is exact.
template <int Bits>
struct WholeCodes {
  static constexpr int in_word = 32 / Bits;
  static constexpr uint32_t mask = (1U << Bits) - 1;
  // AVX-512 masks a code and gives it an exponent in one instruction, which saves the conversion.
  static constexpr float raise = lanes == 16 ? 1U << Bits : 0;

  SCANT_DETAIL_NOINLINE static void fill(const Matrix& w, int64_t group, int64_t col, float* entry) {
    const StoredGroup stored = stored_group(w, group, 0);
    SCANT_DETAIL_UNROLL
    for (int64_t i = 0; i < float_strip; i += lanes) {
      const F scales = load_f16(stored.scales + 2 * (col + i));
      store(entry + i, scales);
      store(entry + float_strip + i, (-raise - to_float(planar_zeros<Bits>(stored, col + i))) * scales);
    }
  }

  SCANT_DETAIL_INLINE static F raised_code(I word, int i) {
    if constexpr (lanes != 16) return to_float(word >> i * Bits & mask);
    const int up = 23 - Bits - i * Bits;
    return as<F>(((up >= 0 ? word << up : word >> -up) & mask << (23 - Bits)) ^ (127U + Bits) << 23U);
  }

  // Adds the products with x to a strip of sums, or without Multiplies writes a strip of weights for each input.
  template <bool Multiplies>
  SCANT_DETAIL_NOINLINE static void decode(const FloatInputs& inputs, const float* x, float* out) {
    constexpr int chains = registers / 16;
    FloatInputs in = inputs;  // the compiler cannot know that no store reaches the original
    F sums[chains][4] = {};
    for (int64_t k = 0; k < in.count; k += in_word, in.words += in.word_step) {
      I words[4];
      SCANT_DETAIL_UNROLL
      for (int64_t v = 0; v < 4; ++v) {
        if (v * vector_bytes % cache_line == 0) prefetch_far(in.words, 4 * Bits * in.word_step + v * vector_bytes);
        words[v] = compiler_barrier(load<I>(in.words + v * vector_bytes));  // or g++ loads it for each code
      }
      prefetch_far(in.words, 4 * Bits * in.word_step + 4 * float_strip - 1);
      SCANT_DETAIL_UNROLL
      for (int i = 0; i < in_word; ++i) {
        const float* entry = in.table + in.entries[k + i];
        SCANT_DETAIL_UNROLL
        for (int64_t v = 0; v < 4; ++v) {
          const F weights = multiply_add(raised_code(words[v], i), load<F>(entry + v * lanes),
                                         load<F>(entry + float_strip + v * lanes));
          if constexpr (Multiplies) {
            sums[i % chains][v] = compiler_barrier(multiply_add(weights, floats(x[k + i]), sums[i % chains][v]));
          } else {
            store(out + (k + i) * float_strip + v * lanes, weights);
          }
        }
      }
    }
    SCANT_DETAIL_UNROLL
    for (int i = 0; i < (Multiplies ? 4 * chains : 0); ++i)
      store(out + i % 4 * lanes, load<F>(out + i % 4 * lanes) + sums[i / 4][i % 4]);
  }
};

// Adds the products of some rows of x and a panel of weights to sums that lie as [row][float_strip].
template <int Rows>
SCANT_DETAIL_NOINLINE void float_tile(const float* panel, int64_t depth, const float* x, int64_t x_step, float* sums) {
  for (int64_t col = 0; col < float_strip; col += tile_rows) {
    F totals[Rows][tile_vectors] = {};
    StridedPrefetch<false> none{};
    micro_kernel<F32Math, 2>({panel + col, float_strip, x, x_step, 1, depth}, none, totals);
    SCANT_DETAIL_UNROLL
    for (int r = 0; r < Rows; ++r) {
      SCANT_DETAIL_UNROLL
      for (int64_t v = 0; v < tile_vectors; ++v) {
        float* to = sums + r * float_strip + col + v * lanes;
        store(to, load<F>(to) + totals[r][v]);
      }
    }
  }
}

// At most `max_rows` rows of x against one strip of columns, in a worker's scratch.
class TableStrip {
 public:
  static constexpr int64_t max_rows = 96;
  static constexpr int64_t panel_depth = 64;
  // A layer with more groups than this, or with its groups in order, gets entries for a few inputs at a time.
  static constexpr int64_t max_entries = 320;
  static constexpr int64_t entry_floats = 2 * float_strip;

  // The columns' factors, the sums, the panel and the table.
  static int64_t scratch(int64_t /*rows*/) { return (1 + max_rows + panel_depth + 2 * max_entries) * 4 * max_lanes; }

  TableStrip(const Slab& slab, const Block& block, uint8_t* scratch)
      : slab_(slab),
        block_(block),
        w_(slab.p.w),
        in_place_(w_.row_step == 4 && w_.strip_step == 0 && w_.sorted.length == 0 && block.cols() == float_strip),
        whole_codes_(in_place_ && has_plain_groups(w_) ? whole_codes_of(w_.format.bits) : nullptr),
        has_all_groups_(w_.g_idx != nullptr && w_.g_idx_step == 4 && w_.sorted.groups <= max_entries),
        factors_(floats_at(scratch)),
        sums_(factors_ + float_strip),
        panel_(sums_ + max_rows * float_strip),
        table_(panel_ + panel_depth * float_strip) {}

  void run() const {
    std::memset(sums_, 0, static_cast<std::size_t>(block_.rows() * float_strip) * sizeof(float));
    for (int64_t group = 0; has_all_groups_ && group < w_.sorted.groups; ++group) fill(group, group);
    // The two ways sum in different orders, so the choice must not depend on how threads cut the slab.
    const bool in_registers = whole_codes_ != nullptr && slab_.rows == 1;
    const int64_t depth = in_registers ? chunk : panel_depth;
    alignas(cache_line) int32_t entries[chunk];
    for (int64_t k = 0; k < w_.cols; k += depth) {
      const int64_t count = min(depth, w_.cols - k);
      find_entries(k, count, entries);
      const FloatInputs inputs{block_words(w_, k / block_codes, block_.col), w_.col_step, table_, entries,
                               pad_to(count, block_codes)};
      if (in_registers) {
        whole_codes_->multiply(inputs, x_at(block_.row, k), sums_);
        continue;
      }
      whole_codes_ != nullptr ? whole_codes_->decode(inputs, nullptr, panel_) : decode_any(inputs, k);
      multiply_panel(k, inputs.count);
    }
    const Epilogue epilogue(slab_, block_, factors_);
    for (int64_t row = 0; row < block_.rows(); ++row) epilogue.write_row(block_.row + row, sums_ + row * float_strip);
  }

 private:
  struct Decoder {
    void (*fill)(const Matrix& w, int64_t group, int64_t col, float* entry);
    void (*decode)(const FloatInputs&, const float* x, float* out);
    decltype(decode) multiply;
  };

  template <int Bits>
  static constexpr Decoder decoder_of{WholeCodes<Bits>::fill, WholeCodes<Bits>::template decode<false>,
                                      WholeCodes<Bits>::template decode<true>};

  static const Decoder* whole_codes_of(int bits) {
    return bits == 4 ? &decoder_of<4> : (bits == 8 ? &decoder_of<8> : nullptr);
  }

  const float* x_at(int64_t row, int64_t k) const { return floats_at(slab_.packed_row(row)) + k; }

  void fill(int64_t index, int64_t group) const {
    float* entry = table_ + index * entry_floats;
    prefetch_group(w_, group, block_.col_end, float_strip);
    if (whole_codes_ != nullptr) return whole_codes_->fill(w_, group, block_.col, entry);
    const int64_t skipped = block_.col % block_codes;
    alignas(cache_line) uint32_t zeros[4 * max_lanes] = {};
    load_zeros(w_, group, block_.col - skipped, block_.cols() + skipped, zeros);
    std::memcpy(entry + float_strip, zeros + skipped, sizeof(float) * float_strip);
    load_group_scales(w_, group, block_.col, block_.cols(), entry);
  }

  // Those of inputs [k, k + count), and the last one's for the rest of its block, where x is 0.
  void find_entries(int64_t k, int64_t count, int32_t* entries) const {
    int64_t i = 0;
    if (has_all_groups_) {
      for (; i + lanes <= count; i += lanes)
        store(entries + i, load<I>(w_.g_idx + 4 * (k + i)) * uint32_t{entry_floats});
      for (; i < count; ++i) entries[i] = static_cast<int32_t>(w_.group_of(k + i) * entry_floats);
    }
    const int64_t size = w_.g_idx != nullptr ? 1 : (w_.format.block_cols != 0 ? w_.format.block_cols : w_.cols);
    for (int64_t index = -1, group = -1; i < count;) {
      if (const int64_t own = w_.group_of(k + i); std::exchange(group, own) != own) fill(++index, own);
      for (const int64_t end = i + min(size - (k + i) % size, count - i); i < end; ++i)
        entries[i] = static_cast<int32_t>(index * entry_floats);
    }
    for (; i % block_codes != 0; ++i) entries[i] = entries[i - 1];
  }

  SCANT_DETAIL_NOINLINE void decode_any(const FloatInputs& inputs, int64_t k) const {
    const FloatInputs in = inputs;
    const BlockTable& places = block_tables.of[kind_of(w_.format)];
    const int64_t bits = w_.format.bits;
    const bool in_place = in_place_;
    float* out = panel_;
    alignas(cache_line) uint32_t loaded[float_strip] = {};
    for (int64_t i = 0; i < in.count; ++i, out += float_strip) {
      I codes[4] = {};
      if (in_place) {
        const uint8_t* words = in.words + (i >> 5) * bits * in.word_step;
        if ((i & 31) < bits) prefetch_bytes(words, (4 * bits + (i & 31)) * in.word_step, 4 * float_strip + 1);
        for (const CodePart part : places.parts[i & 31]) {
          SCANT_DETAIL_UNROLL
          for (int64_t v = 0; v < 4; ++v) {
            const I word = load<I>(words + part.word * in.word_step + v * vector_bytes);
            codes[v] |= (word >> part.shift & part.mask()) << part.to;
          }
        }
      } else {
        load_codes(w_, min(k + i, w_.cols - 1), block_.col, block_.cols(), loaded);
        SCANT_DETAIL_UNROLL
        for (int64_t v = 0; v < 4; ++v) codes[v] = load<I>(loaded + v * lanes);
      }
      const float* entry = in.table + in.entries[i];
      SCANT_DETAIL_UNROLL
      for (int64_t v = 0; v < 4; ++v) {
        const F values = to_float(codes[v] - load<I>(entry + float_strip + v * lanes));
        store(out + v * lanes, values * load<F>(entry + v * lanes));
      }
    }
  }

  void multiply_panel(int64_t k, int64_t depth) const {
    static constexpr decltype(&float_tile<1>) tiles[] = {float_tile<1>, float_tile<2>, float_tile<4>, float_tile<6>};
    for (int64_t row = block_.row, rows = 0; row < block_.row_end; row += rows) {
      rows = max(min(block_.row_end - row, 6) & -2, 1);
      // Rows of x lie too far apart for the hardware's prefetcher.
      for (int64_t r = row; r < row + rows; ++r) prefetch_bytes(x_at(r, k), 4 * panel_depth, 4 * panel_depth);
      tiles[rows / 2](panel_, depth, x_at(row, k), slab_.packed_row_bytes / 4,
                      sums_ + (row - block_.row) * float_strip);
    }
  }

  const Slab& slab_;
  const Block& block_;
  const Matrix& w_;
  bool in_place_;               // the strip is whole, and its words lie in rows as in a file
  const Decoder* whole_codes_;  // null for any other width, scale or placement
  bool has_all_groups_;
  float* factors_;
  float* sums_;
  float* panel_;
  float* table_;
};

struct GptqTableGemm {
  static void multiply(const Slab& slab, const Block& block, uint8_t* scratch) {
    for (int64_t row = block.row; row < block.row_end; row += TableStrip::max_rows) {
      for (int64_t col = block.col; col < block.col_end; col += float_strip) {
        const Block part{row, min(row + TableStrip::max_rows, block.row_end), col,
                         min(col + float_strip, block.col_end)};
        TableStrip(slab, part, scratch).run();
      }
    }
  }

  static const MatmulKernel* kernel_for(const Matrix& /*w*/) {
    static constexpr MatmulKernel kernel{1, 4 * max_lanes, 2 * chunk, 2 * chunk, 4 * chunk, pack_f32_row, multiply};
    return &kernel;
  }
};
