// Where the loops of attention get their keys. A source of keys walks tiles of 64, and provides:
//   advance()             moves to the next tile; with none left, it stays and returns false
//   start_k(), start_v()  start this thread's copies of the tile into shared memory
//   mask()                which logits of the tile count, as RunningSoftmax::admit() takes it
//   may_stand_in          whether it serves blocks of two warps
//   load_k(), load_v()    fill the tile through registers instead, if it has_loads
#pragma once

#include "scant/cuda/ops/attention/job.cuh"
#include "scant/cuda/ops/attention/tiles.cuh"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {
namespace sla {

// The mask of a tile whose keys may end early.
struct FirstKeys {
  SCANT_DETAIL_DEVICE bool hides_any() const { return count < 64; }

  template <class Logits>
  SCANT_DETAIL_DEVICE void apply(Logits& s) const {
    SCANT_DETAIL_CUDA_UNROLL
    for (int r = 0; r < Logits::rows; ++r) s.hide_columns(r, count);
  }

  int count;
};

// The keys of the blocks that are listed for this thread block's queries.
template <class Copy>
class ListedKeys {
 public:
  static constexpr bool may_stand_in = true;
  static constexpr bool has_loads = false;

  SCANT_DETAIL_DEVICE ListedKeys(const AttendParams& p, uint32_t head) : p_(p), k_(p.k, head), v_(p.v, head) {}

  // Before the first advance(). A bad list is neither.
  SCANT_DETAIL_DEVICE bool has_any() const { return listed() >= 0; }
  SCANT_DETAIL_DEVICE bool is_empty() const { return listed() == -1; }

  SCANT_DETAIL_DEVICE bool advance() {
    const auto block = static_cast<uint32_t>(p_.keys.size);
    const uint32_t next = key_ + size;
    const bool inside = (next & (block - 1)) != 0 && next < static_cast<uint32_t>(p_.keys.rows);
    const int entry = listed();
    const bool more = inside || entry >= 0;
    key_ = inside ? next : (more ? static_cast<uint32_t>(entry) * block : key_);
    taken_ += more && !inside ? 1 : 0;
    return more;
  }

  // `part` is as TileCopy::start() takes it.
  template <class... Part>
  SCANT_DETAIL_DEVICE void start_k(uint8_t* tile, Part... part) const {
    k_.start(tile, key_, part...);
  }

  template <class... Part>
  SCANT_DETAIL_DEVICE void start_v(uint8_t* tile, Part... part) const {
    v_.start(tile, key_, part...);
  }

  SCANT_DETAIL_DEVICE FirstKeys mask() const {
    return {static_cast<int>(min_u32(static_cast<uint32_t>(p_.keys.rows) - key_, size))};
  }

 private:
  static constexpr uint32_t size = 64;

  // The next entry, or -1. It has no branch, so that the load can start early.
  SCANT_DETAIL_DEVICE int listed() const {
    const bool is_left = taken_ < p_.lists.kept;
    return load<int32_t>(p_.lists.row(block_index()) + (is_left ? taken_ : 0)) | (is_left ? 0 : -1);
  }

  const AttendParams& p_;
  Copy k_;
  Copy v_;
  int taken_ = 0;
  uint32_t key_ = 0 - size;
};

}  // namespace sla
}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
