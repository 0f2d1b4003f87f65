// AMX's instructions in plain C++, after Intel's pseudocode. Where the hardware would fault, the program aborts.
#pragma once

#include <cstdint>

#include "scant/cpu/simd/amx.hpp"

namespace scant::test {

// The functions of scant/cpu/simd/amx.inl. Each thread has tiles of its own.
class EmulatedAmx {
 public:
  // It also aborts if the tiles were not released, which hardware allows, but no kernel should.
  static void configure(const detail::TileConfig& config);
  static void release();

  template <int Tile>
  static void zero() {
    zero(Tile);
  }

  template <int Tile>
  static void load(const void* from, int64_t step) {
    load(Tile, static_cast<const uint8_t*>(from), step);
  }

  template <int Tile>
  static void store(void* to, int64_t step) {
    store(Tile, static_cast<uint8_t*>(to), step);
  }

  template <int Sums, int Left, detail::TileType LeftType, int Right, detail::TileType RightType>
  static void dot() {
    dot(Sums, Left, LeftType, Right, RightType);
  }

  // Of the calling thread: whether its tiles are configured, and how many products it has made.
  static bool is_configured();
  static int64_t products();

 private:
  static void zero(int tile);
  static void load(int tile, const uint8_t* from, int64_t step);
  static void store(int tile, uint8_t* to, int64_t step);
  static void dot(int sums, int left, detail::TileType left_type, int right, detail::TileType right_type);
};

}  // namespace scant::test
