// Repeatable random numbers. The standard distributions differ between libraries, so a seed would not name a case.
#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>

namespace scant::test {

// A linear congruential generator with Knuth's MMIX constants, of which only the high half is used.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {
    for (int i = 0; i < 4; ++i) state_ ^= bits();  // so that neighbouring seeds part ways
  }

  uint32_t bits() {
    state_ = state_ * 6364136223846793005U + 1442695040888963407U;
    return static_cast<uint32_t>(state_ >> 32U);
  }

  // Both ends are included.
  int between(int low, int high) {
    return low + static_cast<int>((uint64_t{bits()} * static_cast<uint64_t>(high - low + 1)) >> 32U);
  }

  bool coin() { return between(0, 1) == 1; }

  template <class List>
  auto pick(const List& list) {
    return list[static_cast<std::size_t>(between(0, static_cast<int>(std::size(list)) - 1))];
  }

 private:
  uint64_t state_;
};

}  // namespace scant::test
