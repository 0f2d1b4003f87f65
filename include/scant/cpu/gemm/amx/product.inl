// The one loop on AMX, which matmul and attention share. It takes the micro-kernel's operands: 16 rows of its `words`
// are a left tile, and 16 steps of one of its `vectors` a right one. Tiles 4 and 5 are left, 6 and 7 are right, and
// tiles 0 to 3 sum their four products.
//
// All of it is a template on the Unit, which is Amx, so that ISAs without one compile none of it.

// Whether a Math's products run on its Unit, and not in the micro-kernel.
template <class Math, class = void>
inline constexpr bool on_amx = false;
template <class Math>
inline constexpr bool on_amx<Math, std::void_t<typename Math::Unit>> = true;

// Configures this thread's tiles for one task. Releasing them spares each later context switch 8 KiB.
template <class Unit>
class TileScope {
 public:
  // A step takes `depth` words of the depth.
  explicit TileScope(int64_t depth = amx_size) {
    TileConfig config;
    for (int tile = 0; tile < 8; ++tile) {
      config.row_bytes[tile] = static_cast<uint16_t>(4 * (tile == 4 || tile == 5 ? depth : amx_size));
      config.rows[tile] = static_cast<uint8_t>(tile >= 6 ? depth : amx_size);
    }
    Unit::configure(config);
  }
  TileScope(const TileScope&) = delete;
  TileScope& operator=(const TileScope&) = delete;
  ~TileScope() { Unit::release(); }
};

// Turns two vectors of pairs of int16, in place, into one of their low bytes and one of their high bytes. Both operands
// do that with words d and d + 16 of each 32 along the depth, so their bytes still meet.
SCANT_DETAIL_INLINE void split_into_planes(void* first, void* second) {
  const W a = load<W>(first);
  const W b = load<W>(second);
  store(first, (a & 0xFFU) | b << 8U);
  store(second, a >> 8U | (b & 0xFF00U));
}

// The same for all of a contiguous stretch of words.
inline void split_row_into_planes(void* row, int64_t words) {
  auto* bytes = static_cast<uint8_t*>(row);
  for (int64_t d = 0; d < words; d += 2 * lanes) split_into_planes(bytes + 4 * d, bytes + 4 * (d + lanes));
}

// And for `depth` steps of `width` words each.
inline void split_columns_into_planes(float* words, int64_t width, int64_t depth) {
  for (int64_t d = 0; d < depth; d += 2 * amx_size, words += 2 * amx_size * width) {
    for (int64_t i = 0; i < amx_size * width; i += lanes) split_into_planes(words + i, words + amx_size * width + i);
  }
}

// The products of two left tiles with two right ones. An operand of i16 fills both of its tiles with its planes, and
// any other with twice the rows or vectors. An i8 beside an i16 is the low plane of values that fit in a byte.
template <class Unit, TileType Words, TileType Vectors>
class TileBlock {
 public:
  static constexpr bool word_planes = Words == TileType::i16;
  static constexpr bool vector_planes = Vectors == TileType::i16;
  static constexpr int64_t rows = word_planes ? amx_size : 2 * amx_size;
  static constexpr int64_t vectors = vector_planes ? 1 : 2;

  // At an edge, the second tile repeats the first.
  SCANT_DETAIL_INLINE void multiply(const TileOperands& at, int64_t rows_left, int64_t vectors_left) {
    static_assert(lanes == amx_size || sizeof(Unit) == 0);
    const int64_t left = word_planes ? amx_size : (rows_left > amx_size ? amx_size * at.word_row_step : 0);
    const int64_t right = vector_planes ? amx_size * at.vector_step : (vectors_left > 1 ? lanes : 0);
    Unit::template zero<0>();
    Unit::template zero<1>();
    Unit::template zero<2>();
    Unit::template zero<3>();
    for (int64_t d = 0; d < at.depth; d += word_planes || vector_planes ? 2 * amx_size : amx_size) {
      Unit::template load<4>(at.words + d, 4 * at.word_row_step);
      Unit::template load<6>(at.vectors + d * at.vector_step, 4 * at.vector_step);
      dot<0, 0>();
      Unit::template load<7>(at.vectors + d * at.vector_step + right, 4 * at.vector_step);
      dot<0, 1>();
      Unit::template load<5>(at.words + d + left, 4 * at.word_row_step);
      dot<1, 0>();
      dot<1, 1>();
    }
    Unit::template store<0>(sums_[0][0], vector_bytes);
    Unit::template store<1>(sums_[0][1], vector_bytes);
    Unit::template store<2>(sums_[1][0], vector_bytes);
    Unit::template store<3>(sums_[1][1], vector_bytes);
  }

  // The bits of floats for bf16. Integer sums wrap, so planes join to just what products of int16 would give.
  SCANT_DETAIL_INLINE I sum(int64_t row, int64_t vector) const {
    if constexpr (word_planes) return side(0, row, vector) + (side(1, row, vector) << 8U);
    return side(row >> 4, row & 15, vector);
  }

 private:
  static constexpr TileType plane_type(TileType type, int plane) {
    if (type != TileType::i16) return type;
    return plane == 0 ? TileType::u8 : TileType::i8;
  }

  template <int Left, int Right>
  SCANT_DETAIL_INLINE static void dot() {
    Unit::template dot<2 * Left + Right, 4 + Left, plane_type(Words, Left), 6 + Right, plane_type(Vectors, Right)>();
  }

  SCANT_DETAIL_INLINE I side(int64_t left, int64_t row, int64_t vector) const {
    if constexpr (vector_planes) return sums_[left][0][row] + (sums_[left][1][row] << 8U);
    return sums_[left][vector][row];
  }

  alignas(cache_line) I sums_[2][2][amx_size];
};

// Calls out.add(row, vector, sums) with each of the micro-kernel's sums. It reads whole tiles, so rows up to a multiple
// of 16 and a depth up to one of 16 words, or of 32 with planes. Words are contiguous along the depth.
template <class Unit, TileType Words, TileType Vectors, class Output>
SCANT_DETAIL_NOINLINE void multiply_tiles(const TileOperands& at, int64_t rows, int64_t vectors, Output out) {
  using Tiles = TileBlock<Unit, Words, Vectors>;
  Tiles block;
  TileOperands part = at;
  for (int64_t row = 0; row < rows; row += Tiles::rows) {
    for (int64_t vector = 0; vector < vectors; vector += Tiles::vectors) {
      part.words = at.words + row * at.word_row_step;
      part.vectors = at.vectors + vector * lanes;
      block.multiply(part, rows - row, vectors - vector);
      for (int64_t v = 0; v < min(Tiles::vectors, vectors - vector); ++v) {
        for (int64_t r = 0; r < min(Tiles::rows, rows - row); ++r) out.add(row + r, vector + v, block.sum(r, v));
      }
    }
  }
}

// The Output of bf16 products: sums[row][i] = sums[row][i] * keep[i] + the product. Without `keep` they are not read.
struct FloatSums {
  float* sums;
  int64_t step;
  const float* keep;

  SCANT_DETAIL_INLINE void add(int64_t row, int64_t vector, I product) const {
    float* to = sums + row * step + vector * lanes;
    store(to,
          keep == nullptr ? as<F>(product) : multiply_add(load<F>(to), load<F>(keep + vector * lanes), as<F>(product)));
  }
};

template <class TileUnit>
struct AmxBf16Math : Bf16Math {
  using Unit = TileUnit;
};
