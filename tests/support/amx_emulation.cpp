#include "support/amx_emulation.hpp"

#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace scant::test {
namespace {

using detail::TileType;

constexpr int amx_tiles = 8;
constexpr int amx_words = 16;
constexpr int amx_row_bytes = 4 * amx_words;

using TileBytes = uint8_t[amx_words][amx_row_bytes];

// The configuration is kept as bytes and read by Intel's offsets, so that a mistake in TileConfig shows.
struct TileState {
  uint8_t config[64];
  TileBytes tiles[amx_tiles];
  int64_t products;

  int row_bytes(int tile) const { return config[16 + 2 * tile] | config[17 + 2 * tile] << 8; }
  int rows(int tile) const { return config[48 + tile]; }
};

thread_local TileState tile_state{};

void fault_unless(bool holds, const char* cause) {
  if (holds) return;
  std::fprintf(stderr, "AMX would fault: %s\n", cause);
  std::abort();
}

TileBytes& usable_tile(int tile) {
  fault_unless(tile_state.config[0] == 1, "the tiles are not configured");
  fault_unless(tile >= 0 && tile < amx_tiles && tile_state.rows(tile) != 0, "the tile is not in use");
  fault_unless(tile_state.row_bytes(tile) % 4 == 0, "the tile's rows are not whole words");
  return tile_state.tiles[tile];
}

// Subnormals count as zero, going in and coming out.
float flushed_float(uint32_t bits) {
  if ((bits & 0x7F800000U) == 0) bits &= 0x80000000U;
  float value = 0;
  std::memcpy(&value, &bits, 4);
  return value;
}

float flushed_sum(double sum) {
  const auto rounded = static_cast<float>(sum);
  uint32_t bits = 0;
  std::memcpy(&bits, &rounded, 4);
  return flushed_float(bits);
}

// The products of the even values and those of the odd ones are summed apart, and only then join the sums.
void add_bf16_products(TileBytes& sums, const TileBytes& left, const TileBytes& right, int rows, int depth) {
  uint16_t halves[2][amx_words][2 * amx_words];
  std::memcpy(halves[0], left, sizeof left);
  std::memcpy(halves[1], right, sizeof right);
  double rights[amx_words][2 * amx_words];
  for (int d = 0; d < depth; ++d) {
    for (int j = 0; j < 2 * amx_words; ++j) rights[d][j] = flushed_float(uint32_t{halves[1][d][j]} << 16U);
  }
  for (int i = 0; i < rows; ++i) {
    float parts[2 * amx_words] = {};
    for (int d = 0; d < 2 * depth; ++d) {
      const double factor = flushed_float(uint32_t{halves[0][i][d]} << 16U);
      for (int j = d % 2; j < 2 * amx_words; j += 2) parts[j] = flushed_sum(parts[j] + factor * rights[d / 2][j]);
    }
    uint32_t before[amx_words];
    float after[amx_words];
    std::memcpy(before, sums[i], sizeof before);
    for (std::size_t j = 0; j < amx_words; ++j)
      after[j] = flushed_sum(double{flushed_float(before[j])} + flushed_sum(double{parts[2 * j]} + parts[2 * j + 1]));
    std::memcpy(sums[i], after, sizeof after);
  }
}

int16_t byte_value(uint8_t byte, TileType type) {
  return static_cast<int16_t>(type == TileType::i8 && byte >= 128 ? byte - 256 : byte);
}

// Rows past a tile's depth hold zeros, so the loops can have the constant length that lets them be vectorized.
void add_byte_products(TileBytes& sums, const TileBytes& left, TileType left_type, const TileBytes& right,
                       TileType right_type) {
  int16_t rows[amx_words][amx_row_bytes];
  int16_t columns[amx_words][amx_row_bytes];
  for (int i = 0; i < amx_words; ++i) {
    for (int k = 0; k < amx_row_bytes; ++k) {
      rows[i][k] = byte_value(left[i][k], left_type);
      columns[i][k] = byte_value(right[k / 4][4 * i + k % 4], right_type);
    }
  }
  uint32_t words[amx_words][amx_words];
  std::memcpy(words, sums, sizeof words);
  for (int i = 0; i < amx_words; ++i) {
    for (int j = 0; j < amx_words; ++j) {
      int32_t sum = 0;
      for (int k = 0; k < amx_row_bytes; ++k) sum += rows[i][k] * columns[j][k];
      words[i][j] += static_cast<uint32_t>(sum);
    }
  }
  std::memcpy(sums, words, sizeof words);
}

}  // namespace

void EmulatedAmx::configure(const detail::TileConfig& config) {
  fault_unless(!is_configured(), "the tiles were not released");
  TileState& state = tile_state;
  std::memcpy(state.config, &config, sizeof state.config);
  fault_unless(state.config[0] == 1, "the palette is not 1");
  for (int i = 1; i < 16; ++i) fault_unless(state.config[i] == 0, "the start row or a reserved byte is not 0");
  for (int tile = 0; tile < 16; ++tile) {
    const bool exists = tile < amx_tiles;
    fault_unless(state.row_bytes(tile) <= (exists ? amx_row_bytes : 0), "a tile is too wide");
    fault_unless(state.rows(tile) <= (exists ? amx_words : 0), "a tile is too tall");
    fault_unless((state.rows(tile) == 0) == (state.row_bytes(tile) == 0), "a tile has only one of its sizes");
  }
  std::memset(state.tiles, 0, sizeof state.tiles);
}

void EmulatedAmx::release() { std::memset(tile_state.config, 0, sizeof tile_state.config); }

bool EmulatedAmx::is_configured() { return tile_state.config[0] != 0; }

int64_t EmulatedAmx::products() { return tile_state.products; }

void EmulatedAmx::zero(int tile) { std::memset(usable_tile(tile), 0, sizeof(TileBytes)); }

void EmulatedAmx::load(int tile, const uint8_t* from, int64_t step) {
  zero(tile);
  const auto bytes = static_cast<std::size_t>(tile_state.row_bytes(tile));
  for (int row = 0; row < tile_state.rows(tile); ++row)
    std::memcpy(tile_state.tiles[tile][row], from + row * step, bytes);
}

void EmulatedAmx::store(int tile, uint8_t* to, int64_t step) {
  const TileBytes& data = usable_tile(tile);
  const auto bytes = static_cast<std::size_t>(tile_state.row_bytes(tile));
  for (int row = 0; row < tile_state.rows(tile); ++row) std::memcpy(to + row * step, data[row], bytes);
}

void EmulatedAmx::dot(int sums, int left, TileType left_type, int right, TileType right_type) {
  TileBytes& out = usable_tile(sums);
  const TileBytes& a = usable_tile(left);
  const TileBytes& b = usable_tile(right);
  TileState& state = tile_state;
  fault_unless(sums != left && sums != right && left != right, "a product names a tile twice");
  fault_unless(state.rows(sums) == state.rows(left) && state.row_bytes(left) == 4 * state.rows(right) &&
                   state.row_bytes(right) == state.row_bytes(sums),
               "the shapes of a product do not match");
  fault_unless((left_type == TileType::bf16) == (right_type == TileType::bf16) && left_type != TileType::i16 &&
                   right_type != TileType::i16,
               "no instruction takes these types");
  ++state.products;
  if (left_type == TileType::bf16) return add_bf16_products(out, a, b, state.rows(sums), state.rows(right));
  add_byte_products(out, a, left_type, b, right_type);
}

}  // namespace scant::test
