// Where each scale mode keeps the scale of a block. `outer` runs along m for A and n for B; `inner` numbers the blocks
// along k.
#pragma once

#include <cstdint>

#include "emulator/cublaslt/problem.hpp"

namespace scant::test::cublaslt {

class ScaleLayout {
 public:
  explicit ScaleLayout(const Factor& x) : mode_(x.mode), outers_(x.outer()), k_(x.inner()) {}

  // Elements along k that share a scale.
  int64_t block() const {
    if (tiled()) return mode_ == vec16 ? 16 : 32;
    return mode_ == vec128 || mode_ == blk128 ? 128 : k_;
  }
  int64_t inners() const { return (k_ + block() - 1) / block(); }

  // One byte a scale, in tiles of 128 by 4 that are filled up with zeros. The other modes hold floats.
  bool tiled() const { return mode_ == vec16 || mode_ == vec32; }
  int64_t padded_outers() const { return (outers_ + 127) / 128 * 128; }
  int64_t padded_inners() const { return (inners() + 3) / 4 * 4; }

  int64_t index(int64_t outer, int64_t inner) const {
    switch (mode_) {
      case scalar: return 0;
      case outer_vec:
      case vec128: return outer + inner * outers_;
      case blk128: return inner + outer / 128 * padded_inners();
      default: break;
    }
    const int64_t row = outer % 128, column = inner % 4;
    const int64_t tile_start = (outer - row) * padded_inners() + (inner - column) * 128;
    return tile_start + row % 32 * 16 + row / 32 * 4 + column;
  }

  int64_t bytes() const {
    switch (mode_) {
      case scalar: return 4;
      case outer_vec:
      case vec128: return 4 * outers_ * inners();
      case blk128: return 4 * (padded_outers() / 128) * padded_inners();
      default: return padded_outers() * padded_inners();
    }
  }

 private:
  ScaleMode mode_;
  int64_t outers_, k_;
};

}  // namespace scant::test::cublaslt
