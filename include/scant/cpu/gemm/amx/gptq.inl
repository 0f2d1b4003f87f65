// The GEMM of gptq/tiles.inl on AMX. The high and low bytes of x meet the codes exactly, so it gives the very sums that
// VNNI does.

// A span of x in planes. Tiles load rows that start a cache line twice as fast.
struct alignas(cache_line) XTileSpan : XSpan {
  void fill(const uint16_t* rounded, int kind) {
    XSpan::fill(rounded, kind);
    split_row_into_planes(pairs, span_codes / 2);
  }
};

template <class TileUnit>
struct AmxGptqMath {
  using Unit = TileUnit;
  using Span = XTileSpan;

  struct Output {
    float* sums;
    const Span* x;
    const float* scales;
    Lookahead* next;

    SCANT_DETAIL_INLINE void add(int64_t row, int64_t vector, I product) const {
      if (vector == 0) next->next_row();
      float* to = sums + row * gptq_strip + vector * lanes;
      store(to,
            multiply_add(to_float(product) * floats(x[row].x_scale), load<F>(scales + vector * lanes), load<F>(to)));
    }
  };

  // As gptq_tiles(). A tile takes two blocks at a time, so one that lies outside the segment becomes zeros. The last
  // tile reads spans past the last row, which lie within the packed x, since its room is that of floats.
  static void tiles(const GptqBlock& work, const Segments& segments, int64_t span_index, int64_t col, Lookahead& next) {
    const Span* x = work.x<Span>(span_index);
    const int64_t rows = work.rows();
    constexpr int64_t pairs = block_codes / 2;
    constexpr int64_t block_floats = pairs * gptq_strip;
    alignas(cache_line) float planes[span_blocks * block_floats];
    for (int64_t i = 0; i < segments.count; ++i) {
      const int64_t first = segments.start[i] & -2;
      const int64_t blocks = pad_to(segments.start[i + 1], 2) - first;
      for (int64_t t = first; t < first + blocks; ++t) {
        float* to = planes + (t - first) * block_floats;
        if (t >= segments.start[i] && t < segments.start[i + 1]) {
          std::memcpy(to, floats_at(work.panel()) + t * block_floats, 4 * block_floats);
        } else {
          std::memset(to, 0, 4 * block_floats);
        }
      }
      split_columns_into_planes(planes, gptq_strip, blocks * pairs);
      const auto* words = static_cast<const float*>(static_cast<const void*>(x));
      const TileOperands at{planes, gptq_strip, words + first * pairs, sizeof *x / 4, 1, blocks * pairs};
      const Output out{work.sums(col), x, work.scales(i) + col, &next};
      // With up to 7 bits, a code less its zero point fits in a signed byte.
      if (work.bits() < 8) {
        multiply_tiles<Unit, TileType::i16, TileType::i8>(at, rows, tile_vectors, out);
      } else {
        multiply_tiles<Unit, TileType::i16, TileType::i16>(at, rows, tile_vectors, out);
      }
    }
  }
};

template <class Unit, int64_t BlockCols>
struct AmxGptqGemm {
  static void multiply(const Slab& slab, const Block& block, uint8_t* scratch) {
    const TileScope<Unit> tiles;
    gptq_gemm(AmxGptqMath<Unit>::tiles, slab, block, scratch);
  }

  static const MatmulKernel* kernel_for(const Matrix& w) {
    static constexpr MatmulKernel kernel = span_kernel<XTileSpan>(BlockCols, multiply);
    return has_block_groups(w) ? &kernel : nullptr;
  }
};
