// GPTQ's GEMVs, which are bound by memory: codes are decoded in registers, a block or a few at a time across all the
// columns, so that each row of qweight is read from end to end.
//
// A Dot adds the products of a block of codes and each row of x to `chains` sums, which hide each other's latency.

inline constexpr int gptq_gemv_rows = 3;

template <int Kind, bool Vnni>
struct GptqPairDot {
  using Span = XSpan;
  static constexpr int bits = bits_of_kind(Kind);
  static constexpr int chains(int rows) { return 4 / rows; }
  static constexpr int odd_shift = 0;  // the odd chains are shifted up by this before all are added

  static const Span* prepare(const Span* x, int64_t /*first*/, int64_t /*end*/) { return x; }

  template <int Rows, int Chains>
  SCANT_DETAIL_INLINE static void add(const I (&words)[bits], const Span* x, int64_t t, I (&sums)[Rows][Chains]) {
    const GptqPairs<Kind> codes(words);
    SCANT_DETAIL_UNROLL
    for (int i = 0; i < block_codes / 2; ++i) {
      const W pair = codes.pair(i);
      SCANT_DETAIL_UNROLL
      for (int r = 0; r < Rows; ++r) {
        I& sum = sums[r][i % Chains];
        const uint32_t& values = x[r].pairs[t * (block_codes / 2) + i];
        if constexpr (Vnni || on_neon) {
          sum = dot_i16(sum, pair, &values);
        } else {
          sum = compiler_barrier(sum + multiply_i16_pairs(pair, as<W>(splat_u32(values))));
        }
      }
    }
  }
};

// With VNNI, planes need never be joined: each meets its own copy of x, and a mask gives four codes in place of two.
// For one row that takes a third fewer instructions, which counts on a core that another thread shares.
template <int Bits>
struct GptqPlaneDot {
  using Span = XByteSpan;
  static constexpr int bits = Bits;
  static constexpr int chains(int /*rows*/) { return 4; }
  static constexpr int odd_shift = 8;

  static const Span* prepare(const Span* x, int64_t /*first*/, int64_t /*end*/) { return x; }

  template <int Index = 0>
  SCANT_DETAIL_INLINE static void add(const I (&words)[bits], const Span* x, int64_t t, I (&sums)[1][4]) {
    constexpr Plane plane = planes_of<Bits>[Index];
    constexpr int in_byte = 8 / plane.width;
    SCANT_DETAIL_UNROLL
    for (int j = 0; j < plane.width; ++j) {
      const I word = words[plane.offset + j];
      SCANT_DETAIL_UNROLL
      for (int field = 0; field < in_byte; ++field) {
        const int down = field * plane.width - plane.offset;
        const B codes = as<B>((down >= 0 ? word >> down : word << -down) &
                              (((1U << plane.width) - 1) << plane.offset) * 0x01010101U);
        const int i = j * in_byte + field;
        I* both = sums[0] + i % 2 * 2;
        both[0] = dot_bytes(both[0], codes, &x->quads[t][Index][i][0]);
        both[1] = dot_bytes(both[1], codes, &x->quads[t][Index][i][1]);
      }
    }
    if constexpr (Index + 1 < planes_of<Bits>.size()) add<Index + 1>(words, x, t, sums);
  }
};

// GptqPlaneDot with no VNNI, for up to 7 bits. A block's products of 4-bit codes with one byte of x fit in 16 bits, so
// planes of 2 bits and 1 are joined, and the plane of 4 stays apart.
template <int Bits>
struct GptqNibbleDot {
  using Span = XByteSpan;
  static constexpr int bits = Bits;
  static constexpr int chains(int /*rows*/) { return 2; }
  static constexpr int odd_shift = 8;
  static constexpr int parts = (Bits & 4) != 0 && (Bits & 3) != 0 ? 2 : 1;

  // AVX2 cannot broadcast within a product, so that is done once for all columns.
  struct X {
    I quads[span_blocks][parts][block_codes / 4][2];

    X(const Span* x, int64_t first, int64_t end) {
      for (int64_t t = first; t < end; ++t) {
        for (int i = 0; i < parts * 16; ++i)
          quads[t][i / 16][i / 2 % 8][i % 2] = splat_u32(x->quads[t][i / 16][i / 2 % 8][i % 2]);
      }
    }
  };

  // Quad i of a plane of 2 bits, with the plane of 1 above it. Byte b of `twos` holds four codes, so it needs nibble b
  // of one half of `ones`.
  SCANT_DETAIL_INLINE static I joined(I twos, I ones, int i) {
    I picks{};
    SCANT_DETAIL_UNROLL
    for (int lane = 0; lane < lanes; ++lane)
      picks[lane] = 0x80018000U + 0x20002U * static_cast<uint32_t>(lane % 4 * 2 + i / 4);
    const I bytes = as<I>(look_up(as<B>(ones), as<B>(picks)));
    const I nibbles = bytes | bytes << 4U;
    const int field = i % 4;
    return (twos >> 2 * field & 0x03030303U) | ((field <= 2 ? nibbles << (2 - field) : nibbles >> 1U) & 0x04040404U);
  }

  template <int Index = 0>
  SCANT_DETAIL_INLINE static void add(const I (&words)[bits], const X& x, int64_t t, I (&sums)[1][2]) {
    constexpr Plane plane = planes_of<Bits>[Index];
    constexpr int in_byte = 8 / plane.width;
    W products[2] = {};
    SCANT_DETAIL_UNROLL
    for (int i = 0; i < block_codes / 4; ++i) {
      const I word = words[plane.offset + i / in_byte];
      const I codes = plane.width == 2 && Bits % 2 != 0
                          ? joined(word, words[Bits - 1], i)
                          : word >> i % in_byte * plane.width & ((1U << plane.width) - 1) * 0x01010101U;
      SCANT_DETAIL_UNROLL
      for (int byte = 0; byte < 2; ++byte)
        products[byte] =
            compiler_barrier(products[byte] + multiply_byte_pairs(as<B>(codes), as<B>(x.quads[t][Index][i][byte])));
    }
    SCANT_DETAIL_UNROLL
    for (int byte = 0; byte < 2; ++byte)
      sums[0][byte] += multiply_i16_pairs(products[byte], as<W>(splat_u32(0x10001U << plane.offset)));
    if constexpr (Index + 1 < parts) add<Index + 1>(words, x, t, sums);
  }

  static X prepare(const Span* x, int64_t first, int64_t end) { return {x, first, end}; }
};

// The zero points of one vector of columns.
template <int Bits, int Index = 0>
SCANT_DETAIL_INLINE I planar_zeros(const StoredGroup& group, int64_t col) {
  constexpr Plane plane = planes_of<Bits>[Index];
  constexpr uint32_t width = plane.width;
  const uint32_t first_bit = static_cast<uint32_t>(col & (block_codes - lanes)) * width;
  const uint8_t* words = group.zeros + 4 * ((col >> 5) * Bits + plane.offset + first_bit / 32);
  const I bit = lane_numbers() * width;
  I spread = splat_u32(read<uint32_t>(words));
  SCANT_DETAIL_UNROLL
  for (uint32_t j = 1; j < lanes * width / 32; ++j)
    spread = bit / 32 == j ? splat_u32(read<uint32_t>(words + 4 * j)) : spread;
  I zeros = ((spread + group.word_offset) >> (bit + first_bit) % 32 & ((1U << width) - 1)) << plane.offset;
  if constexpr (Index + 1 < planes_of<Bits>.size()) zeros |= planar_zeros<Bits, Index + 1>(group, col);
  return zeros;
}

// Some blocks of one span that share their group, across some columns.
template <class Span>
struct Sweep {
  WordRows words;
  int64_t cols;
  int64_t first;
  int64_t end;
  const Span* x;
  StoredGroup group;  // if it is given, the sweep decodes it into zeros, scales and bounds
  uint32_t* zeros;
  float* scales;
  float* bounds;
  float* sums;  // of the first column, which starts a strip unless it is the only vector
};

// sums += scale * x_scale * (sum of code * x  -  zero * sum of x), in exact integers up to the scales.
template <class Dot, int Rows>
SCANT_DETAIL_NOINLINE void sweep_blocks(const Sweep<typename Dot::Span>& sweep) {
  const auto s = sweep;  // the compiler cannot know that no store reaches the original
  constexpr int chains = Dot::chains(Rows);
  const int64_t step = s.words.step;
  const int64_t to_next_sweep = (s.end - s.first) * Dot::bits * step - 4 * s.cols;
  uint32_t minus_sums[Rows] = {};
  for (int64_t t = s.first; t < s.end; ++t) {
    for (int r = 0; r < Rows; ++r) minus_sums[r] -= static_cast<uint32_t>(s.x[r].sums[t]);
  }
  const auto x = Dot::prepare(s.x, s.first, s.end);
  for (int64_t col = 0; col < s.cols; col += lanes) {
    if (s.group.zeros != nullptr) {
      store(s.zeros + col, planar_zeros<Dot::bits>(s.group, col));
      const F scales = load_f16(s.group.scales + 2 * col);
      store(s.scales + col, scales);
      note_scales(s.bounds, col, scales);
      prefetch_far(s.group.zeros, s.group.zeros_step + col * Dot::bits / 8);
      prefetch_far(s.group.scales, s.group.scales_step + 2 * col);
    }
    I totals[Rows][chains] = {};
    const uint8_t* from = s.words.first + 4 * col;
    const int64_t ahead = prefetch_distance + (4 * col + prefetch_distance < 4 * s.cols ? 0 : to_next_sweep);
    int64_t t = s.first;
    do {
      I words[Dot::bits];
      SCANT_DETAIL_UNROLL
      for (int j = 0; j < Dot::bits; ++j, from += step) {
        __asm__("" : "+r"(from));  // or g++ keeps an address for each row, and spills them
        prefetch(from, ahead);
        words[j] = load<I>(from);
      }
      Dot::add(words, x, t, totals);
    } while (++t != s.end);
    SCANT_DETAIL_UNROLL
    for (int r = 0; r < Rows; ++r) {
      I total = load<I>(s.zeros + col) * minus_sums[r];
      SCANT_DETAIL_UNROLL
      for (int i = 0; i < chains; ++i) total += totals[r][i] << i % 2 * Dot::odd_shift;
      float* to = s.sums + (col & -gptq_strip) * (Rows - 1) + col + r * gptq_strip;
      store(to, multiply_add(to_float(total) * s.x[r].x_scale, load<F>(s.scales + col), load<F>(to)));
    }
  }
}

template <class Span>
void sweep_all(const Slab& slab, const Block& block, uint8_t* scratch, void (*sweep)(const Sweep<Span>&)) {
  const Matrix& w = slab.p.w;
  // A sweep reads at most 16 rows of qweight at once, since more are read more slowly. On AMD the limit is 8 if the
  // rows share a set of L1, or if the codes have 8 bits.
  const bool crowded = (w.col_step % 4096 == 0 || w.format.bits == 8) && cpu_has(cpu_amd);
  const int64_t together = (w.format.bits <= 4 ? 4 : 2) / (crowded ? 2 : 1);
  GptqBlock work(slab, block, scratch);
  const int64_t in_place = work.columns_in_place(lanes);
  // Decoding a group's zero points and scales in a pass of their own leaves memory idle for a tenth of the time. So
  // where it can, the group's first sweep decodes them between its loads.
  const bool decodes = in_place == block.cols() && has_plain_groups(w);
  for (int64_t index = 0; index * span_codes < stored_depth(w); ++index) {
    const Segments segments = decodes ? Segments(w, index) : work.load_groups(index);
    for (int64_t i = 0; i < segments.count; ++i) {
      StoredGroup group;
      if (decodes && work.takes_new_group(i, segments.group[i])) group = stored_group(w, segments.group[i], block.col);
      for (int64_t t = segments.start[i]; t < segments.start[i + 1]; t += together) {
        const int64_t end = min(t + together, segments.start[i + 1]);
        const int64_t first = index * span_blocks + t;
        for (int64_t col = 0, cols = 0; col < block.cols(); col += cols) {
          cols = col < in_place ? in_place : lanes;
          const WordRows words = col < in_place ? WordRows{block_words(w, first, block.col), w.col_step}
                                                : work.staged(first, end - t, col, lanes);
          sweep({words, cols, t, end, x_spans<Span>(slab, index, block.row), std::exchange(group, {}),
                 work.zeros(i) + col, work.scales(i) + col, work.bounds(), work.sums(col)});
        }
      }
    }
  }
  work.write();
}

template <int Kind, bool Vnni>
void multiply_gptq_pairs(const Slab& slab, const Block& block, uint8_t* scratch) {
  using Dot = GptqPairDot<Kind, Vnni>;
  static constexpr decltype(&sweep_blocks<Dot, 1>) sweeps[gptq_gemv_rows] = {sweep_blocks<Dot, 1>, sweep_blocks<Dot, 2>,
                                                                             sweep_blocks<Dot, 3>};
  sweep_all(slab, block, scratch, sweeps[block.rows() - 1]);
}

template <class Dot>
void multiply_gptq_planes(const Slab& slab, const Block& block, uint8_t* scratch) {
  sweep_all(slab, block, scratch, sweep_blocks<Dot, 1>);
}

template <bool Vnni>
struct GptqPairGemv {
  template <int... Kinds>
  static const MatmulKernel* of_kind(int kind, std::integer_sequence<int, Kinds...> /*all*/) {
    static constexpr MatmulKernel kernels[] = {span_kernel<XSpan>(max_gemv_block, multiply_gptq_pairs<Kinds, Vnni>)...};
    return kernels + kind;
  }

  static const MatmulKernel* kernel_for(const Matrix& w) {
    return has_block_groups(w) && w.strip_step == 0
               ? of_kind(kind_of(w.format), std::make_integer_sequence<int, gptq_kinds>())
               : nullptr;
  }
};

// For one row of x, and planar codes of up to Bits bits.
template <template <int> class Dot, int Bits>
struct GptqPlaneGemv {
  static const MatmulKernel* kernel_for(const Matrix& w) {
    static constexpr MatmulKernel kernel = span_kernel<XByteSpan>(max_gemv_block, multiply_gptq_planes<Dot<Bits>>);
    if constexpr (Bits > min_code_bits) {
      if (w.format.bits < Bits) return GptqPlaneGemv<Dot, Bits - 1>::kernel_for(w);
    }
    return kind_of(w.format) == Bits - min_code_bits && has_block_groups(w) && w.strip_step == 0 ? &kernel : nullptr;
  }
};
