// The one register-tile loop, which matmul, LoRA and attention share.
//
// It sums outer products: for each step along the depth it loads a few vectors of one operand, and multiplies them by a
// few broadcast words of the other. A Math says what a word holds (one f32, or two 16-bit values) and how words
// multiply. The caller says where the operands lie and what to prefetch, and takes the sums from the accumulators.

// 6 broadcasts by tile_vectors vectors take 12 of 16 registers for the sums, or 24 of 32. The rest hold the vectors, a
// broadcast word and a product.
inline constexpr int64_t tile_vectors = registers / 8;
inline constexpr int64_t tile_rows = tile_vectors * lanes;
// A tile with at most half of those vectors has 12 broadcasts.
inline constexpr int64_t tile_cols = 12;

struct PlainVectors {
  // A vector of step i of an iteration. A Math whose operand is compressed has its own.
  SCANT_DETAIL_INLINE static I load_vector(const float* from, int64_t step, int i) { return load<I>(from + i * step); }
};

struct HeldVectors {
  // The barrier keeps a vector in a register, where the compiler would load it again for each broadcast word.
  SCANT_DETAIL_INLINE static I load_vector(const float* from, int64_t step, int i) {
    return compiler_barrier(load<I>(from + i * step));
  }
};

struct F32Math : PlainVectors {
  using Sum = F;
  static constexpr int64_t depth = chunk;  // words in a chunk
  static constexpr bool has_scales = false;

  template <int Vectors>
  SCANT_DETAIL_INLINE static void add(F (&sums)[Vectors], const I (&vectors)[Vectors], const float* word) {
    const F b = as<F>(splat_u32(read<uint32_t>(word)));
    SCANT_DETAIL_UNROLL
    for (int v = 0; v < Vectors; ++v) sums[v] = multiply_add_uniform(as<F>(vectors[v]), b, sums[v]);
  }
};

struct Bf16Math : PlainVectors {
  using Sum = F;
  static constexpr int64_t depth = chunk / 2;
  static constexpr bool has_scales = false;

  template <int Vectors>
  SCANT_DETAIL_INLINE static void add(F (&sums)[Vectors], const I (&vectors)[Vectors], const float* word) {
    const I b = splat_u32(read<uint32_t>(word));
    SCANT_DETAIL_UNROLL
    for (int v = 0; v < Vectors; ++v) sums[v] = dot_bf16(sums[v], vectors[v], b);
  }
};

// The sums are integers, which the caller multiplies by the scales of both operands.
template <bool Vnni>
struct Int16Math : PlainVectors {
  using Sum = I;
  static constexpr int64_t depth = chunk / 2;
  static constexpr bool has_scales = true;

  template <int Vectors>
  SCANT_DETAIL_INLINE static void add(I (&sums)[Vectors], const I (&vectors)[Vectors], const float* word) {
    if constexpr (on_neon || (Vnni && Vectors == 1)) {
      // The instruction broadcasts the word itself. With one vector, a broadcast apart would double the instructions.
      SCANT_DETAIL_UNROLL
      for (int v = 0; v < Vectors; ++v) sums[v] = dot_i16(sums[v], as<W>(vectors[v]), word);
    } else if constexpr (Vnni) {
      const W b = as<W>(splat_u32(read<uint32_t>(word)));
      SCANT_DETAIL_UNROLL
      for (int v = 0; v < Vectors; ++v) sums[v] = dot_i16(sums[v], as<W>(vectors[v]), b);
    } else {
      // The barriers keep g++ from regrouping the sums, and then spilling them.
      const W b = as<W>(splat_u32(read<uint32_t>(word)));
      I products[Vectors];
      SCANT_DETAIL_UNROLL
      for (int v = 0; v < Vectors; ++v) products[v] = compiler_barrier(multiply_i16_pairs(as<W>(vectors[v]), b));
      SCANT_DETAIL_UNROLL
      for (int v = 0; v < Vectors; ++v) sums[v] = compiler_barrier(sums[v] + products[v]);
    }
  }
};

// Steps count words. Those that are constants where the loop is inlined cost nothing.
struct TileOperands {
  const float* vectors;
  int64_t vector_step;  // along the depth
  const float* words;
  int64_t word_row_step;
  int64_t word_step;  // along the depth
  int64_t depth;
};

// Prefetches one address into L2 in each iteration.
template <bool Enabled = true>
struct StridedPrefetch {
  const void* base;
  int64_t offset;
  int64_t step;

  SCANT_DETAIL_INLINE void iteration(int64_t /*d*/) {
    if constexpr (Enabled) prefetch_far(base, offset);
    offset += step;
  }
};

// sums[r][v] += sum over d of vector v of step d, times word d of row r. An iteration takes Unroll steps, and the depth
// is a multiple of that and above 0. With several Chains, `sums` holds as many tiles, and the steps go to them in turn.
template <class Math, int Unroll, int Chains = 1, class Prefetcher, int Rows, int Vectors>
SCANT_DETAIL_INLINE void micro_kernel(TileOperands at, Prefetcher& prefetcher,
                                      typename Math::Sum (&sums)[Rows][Vectors]) {
  constexpr int rows = Rows / Chains;
  int64_t d = 0;
  do {
    prefetcher.iteration(d);
    SCANT_DETAIL_UNROLL
    for (int i = 0; i < Unroll; ++i) {
      I vectors[Vectors];
      SCANT_DETAIL_UNROLL
      for (int v = 0; v < Vectors; ++v) vectors[v] = Math::load_vector(at.vectors + v * lanes, at.vector_step, i);
      SCANT_DETAIL_UNROLL
      for (int r = 0; r < rows; ++r)
        Math::add(sums[i % Chains * rows + r], vectors, at.words + r * at.word_row_step + i * at.word_step);
    }
    at.vectors += Unroll * at.vector_step;
    at.words += Unroll * at.word_step;
    d += Unroll;
  } while (d != at.depth);
}
