// How wgmma finds a matrix of 16-bit values in shared memory.
#pragma once

#include <cstdint>

#include "scant/core/config.hpp"

namespace scant::detail::gpu {

// The matrix lies in panels whose rows are 128 bytes long, under the 128-byte swizzle: the card XORs bits 4 to 6 of
// each address with bits 7 to 9. A panel starts at a multiple of 1024 bytes.
struct MatrixDescriptor {
  static constexpr int row_bytes = 128;
  static constexpr int alignment = 8 * row_bytes;

  // `address` is that of the first value, before the swizzle. Only a transposed operand of several panels needs their
  // size. The fields count units of 16 bytes: the address, that size, and the step to the next 8 rows. The top two bits
  // name the swizzle.
  SCANT_DETAIL_SHARED constexpr explicit MatrixDescriptor(uint32_t address, uint32_t panel_bytes = 16)
      : low((address >> 4U & 0x3FFFU) | panel_bytes >> 4U << 16U) {}

  SCANT_DETAIL_SHARED constexpr MatrixDescriptor advanced(int bytes) const {
    MatrixDescriptor moved = *this;
    moved.low += static_cast<uint32_t>(bytes) >> 4U;
    return moved;
  }

  SCANT_DETAIL_SHARED constexpr uint64_t bits() const { return uint64_t{1U << 30U | alignment / 16U} << 32U | low; }

  uint32_t low;
};

}  // namespace scant::detail::gpu
