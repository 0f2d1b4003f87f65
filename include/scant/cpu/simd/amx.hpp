// What AMX's instructions, their host emulation and the kernels on them agree on.
#pragma once

#include <cstdint>

namespace scant::detail {

// A tile has at most this many rows, each of as many 32-bit words.
inline constexpr int64_t amx_size = 16;

// What the words of a tile hold. The instructions have no i16: multiply_tiles() makes it of two planes of bytes.
enum class TileType : uint8_t { bf16, u8, i8, i16 };

// The operand of ldtilecfg. Palette 1 has 8 tiles, and all else must be 0.
struct alignas(64) TileConfig {
  uint8_t palette = 1;
  uint8_t start_row = 0;
  uint8_t reserved[14] = {};
  uint16_t row_bytes[16] = {};
  uint8_t rows[16] = {};
};
static_assert(sizeof(TileConfig) == 64);

}  // namespace scant::detail
