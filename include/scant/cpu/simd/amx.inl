// AMX's instructions, one to a function. tests/support/amx_emulation.hpp has the same in plain C++.
//
// The compiler does not know the tiles. Each statement is volatile, which keeps them in order, and those that touch
// memory say so. Steps count bytes.

struct Amx {
  SCANT_DETAIL_INLINE static void configure(const TileConfig& config) {
    __asm__ volatile("ldtilecfg {(%0)|[%0]}" : : "r"(&config) : "memory");
  }

  SCANT_DETAIL_INLINE static void release() { __asm__ volatile("tilerelease"); }

  template <int Tile>
  SCANT_DETAIL_INLINE static void zero() {
    __asm__ volatile("tilezero {%%|}tmm%c0" : : "i"(Tile));
  }

  template <int Tile>
  SCANT_DETAIL_INLINE static void load(const void* from, int64_t step) {
    __asm__ volatile("tileloadd {(%1,%2,1), %%tmm%c0|tmm%c0, [%1+%2*1]}"
                     :
                     : "i"(Tile), "r"(from), "r"(step)
                     : "memory");
  }

  template <int Tile>
  SCANT_DETAIL_INLINE static void store(void* to, int64_t step) {
    __asm__ volatile("tilestored {%%tmm%c0, (%1,%2,1)|[%1+%2*1], tmm%c0}" : : "i"(Tile), "r"(to), "r"(step) : "memory");
  }

  // Word j of row i of Sums += the sum over d of word d of row i of Left, times word j of row d of Right.
  template <int Sums, int Left, TileType LeftType, int Right, TileType RightType>
  SCANT_DETAIL_INLINE static void dot() {
#define SCANT_DETAIL_TILE_DOT(name) \
  __asm__ volatile(name " {%%tmm%c2, %%tmm%c1, %%tmm%c0|tmm%c0, tmm%c1, tmm%c2}" : : "i"(Sums), "i"(Left), "i"(Right))
    if constexpr (LeftType == TileType::bf16) SCANT_DETAIL_TILE_DOT("tdpbf16ps");
    if constexpr (LeftType == TileType::i8 && RightType == TileType::i8) SCANT_DETAIL_TILE_DOT("tdpbssd");
    if constexpr (LeftType == TileType::i8 && RightType == TileType::u8) SCANT_DETAIL_TILE_DOT("tdpbsud");
    if constexpr (LeftType == TileType::u8 && RightType == TileType::i8) SCANT_DETAIL_TILE_DOT("tdpbusd");
    if constexpr (LeftType == TileType::u8 && RightType == TileType::u8) SCANT_DETAIL_TILE_DOT("tdpbuud");
#undef SCANT_DETAIL_TILE_DOT
  }
};
