// Plain types that the PTX wrappers take.
#pragma once

#include <cstdint>

namespace scant::detail::gpu {

// Aligned to its size, so that it moves in one load or store.
template <int N>
struct alignas(4 * N) Words {
  uint32_t at[N];
};

// The most shared memory that a block can have on every card from sm_80 on.
inline constexpr int max_shared_bytes = 99 * 1024;

struct Grid {
  int64_t blocks = 1;
  int threads = 32;  // whole warps
  int shared_bytes = 0;
  bool starts_early = false;            // the kernel calls wait_for_last_kernel()
  int shared_limit = max_shared_bytes;  // or the card's own; the same in every launch of a kernel
};

constexpr Grid starting_early(Grid grid) { return {grid.blocks, grid.threads, grid.shared_bytes, true}; }

}  // namespace scant::detail::gpu
