// Attention over a KV cache on the tensor cores: SLA's inner loop, with keys that come from pages.
#pragma once

#include "scant/cuda/ops/attention/kv_item.cuh"
#include "scant/cuda/ops/attention/mma_loop.cuh"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {
namespace sla {

// Behind the loop's tiles, shared memory has the item, the places of two tiles' keys, the keys that each row sees, and
// q.
template <class Loop>
struct KvMemory {
  static constexpr int rows = Loop::Softmax::rows == 4 ? 128 : 16;
  static constexpr int threads = rows == 128 ? 128 : 32;
  static constexpr int item_at = Loop::tiles * Loop::Tile::bytes;
  static constexpr int places_at = item_at + KvItem::bytes;
  static constexpr int spans_at = places_at + 2 * 64 * 8;
  static constexpr int q_at = spans_at + rows * 8;
  static constexpr int bytes = q_at + rows * Loop::Tile::pitch;

  static SCANT_DETAIL_DEVICE KvItem item(const KvParams& params) { return {params, shared_memory() + item_at}; }
  // own_thread(), by way of a load that gives 0. Otherwise nvcc keeps all that follows from it in registers, which the
  // loop cannot spare.
  static SCANT_DETAIL_DEVICE int thread() {
    return (own_thread() | load<int32_t>(shared_memory() + item_at + 4 * KvItem::rows) >> 31) & 1023;
  }
  // Of the item, for the lane's row r.
  static SCANT_DETAIL_DEVICE int own_row(int r) {
    return thread() / 32 * 8 * Loop::Softmax::rows + thread() % 32 / 4 + 8 * r;
  }
};

// A source of keys, as keys.cuh describes them. 16-bit rows come by cp.async, and FP8 through registers.
template <class Loop>
class PagedKeys {
  using Memory = KvMemory<Loop>;
  using Tile = typename Loop::Tile;
  using Copy = typename Loop::Copy;

 public:
  static constexpr bool may_stand_in = false;
  static constexpr bool has_loads = true;

  struct Mask {
    SCANT_DETAIL_DEVICE bool hides_any() const {
      const KvItem item = Memory::item(params);
      return params.soft_cap != 0 || first < item[KvItem::common_begin] || first > item[KvItem::common_end] - 64;
    }

    template <class Logits>
    SCANT_DETAIL_DEVICE void apply(Logits& s) const {
      const float inverse = exp2_approx(-log2f(params.soft_cap));
      SCANT_DETAIL_CUDA_UNROLL
      for (int r = 0; r < Logits::rows; ++r) {
        if (params.soft_cap != 0) {
          SCANT_DETAIL_CUDA_UNROLL
          for (int i = 0; i < 16; ++i) s.of(r, i) = soft_capped(s.of(r, i), params.soft_cap, inverse);
        }
        const auto seen = load<Words<2>>(shared_memory() + Memory::spans_at + 8 * Memory::own_row(r));
        s.hide_columns(r, static_cast<int>(seen.at[1]) - first);
        s.hide_columns_before(r, static_cast<int>(seen.at[0]) - first);
      }
    }

    const KvParams& params;
    int first;
  };

  SCANT_DETAIL_DEVICE explicit PagedKeys(const KvParams& params)
      : params_(params), key_(Memory::item(params)[KvItem::begin] - 64) {}

  // The loop has a barrier between this and the copies that follow, except for the first tile.
  SCANT_DETAIL_DEVICE bool advance() {
    const KvItem item = Memory::item(params_);
    if (key_ >= item[KvItem::end] - 64) return false;
    key_ += 64;
    for (int i = Memory::thread(); i < 64; i += Memory::threads)
      store(place(i), item.place_of(static_cast<uint32_t>(key_) + static_cast<uint32_t>(i)));
    if (key_ == item[KvItem::begin]) sync_block();
    return true;
  }

  SCANT_DETAIL_DEVICE void start_k(uint8_t* tile, int begin = 0, int end = Copy::count, int /*shift*/ = 0) const {
    start(params_.p.k, tile, begin, end);
  }
  SCANT_DETAIL_DEVICE void start_v(uint8_t* tile, int begin, int end, int /*shift*/ = 0) const {
    start(params_.p.v, tile, begin, end);
  }

  SCANT_DETAIL_DEVICE void load_k(uint8_t* tile) const { decode(params_.p.k, params_.p.k_scale, tile); }
  SCANT_DETAIL_DEVICE void load_v(uint8_t* tile) const { decode(params_.p.v, params_.p.v_scale, tile); }

  SCANT_DETAIL_DEVICE Mask mask() const { return {params_, key_}; }

 private:
  // Consecutive tiles take turns between two lists.
  SCANT_DETAIL_DEVICE uint8_t* place(int row) const {
    return shared_memory() + Memory::places_at + 8 * ((key_ & 64) + row);
  }

  // A key without a page is zeros.
  SCANT_DETAIL_DEVICE void start(const HeadRows& side, uint8_t* tile, int begin, int end) const {
    if (side.col_step != 2) return;
    const int head = Memory::item(params_)[KvItem::kv_head];
    const int byte = Tile::byte_of(Memory::thread());
    SCANT_DETAIL_CUDA_NO_UNROLL
    for (int row = Tile::row_of(Memory::thread()) + begin * Copy::stride; row < end * Copy::stride;
         row += Copy::stride) {
      const auto at = load<Words<2>>(place(row));
      const bool exists = at.at[0] != ~0U;
      copy_async_16(tile + Tile::at(row, byte), side.at(exists ? at.at[0] : 0, at.at[1], head) + byte, exists ? 16 : 0);
    }
  }

  SCANT_DETAIL_DEVICE void decode(const HeadRows& side, const HeadRows& scales, uint8_t* tile) const {
    if (side.col_step == 2) return;
    const int head = Memory::item(params_)[KvItem::kv_head];
    const int byte = Tile::byte_of(Memory::thread());
    // One warp alone has the registers to keep a tile's loads under way together.
    constexpr int together = Memory::threads == 32 ? 8 : 1;
    SCANT_DETAIL_CUDA_NO_UNROLL
    for (int first = Tile::row_of(Memory::thread()); first < 64; first += together * Copy::stride) {
      Words<2> codes[together] = {};
      float factors[together] = {};
      SCANT_DETAIL_CUDA_UNROLL
      for (int i = 0; i < together; ++i) {
        const auto at = load<Words<2>>(place(first + i * Copy::stride));
        if (at.at[0] == ~0U) continue;
        codes[i] = load<Words<2>>(side.at(at.at[0], at.at[1], head) + byte / 2);
        factors[i] = scales.data != nullptr ? load<float>(scales.at(at.at[0], at.at[1], head)) : 1.0F;
      }
      SCANT_DETAIL_CUDA_UNROLL
      for (int i = 0; i < together; ++i) {
        as_halves(Loop::Half::dtype, decode_cache(side.dtype, codes[i].at[0], codes[i].at[1], factors[i]))
            .write_vectors(tile + Tile::at(first + i * Copy::stride, byte));
      }
    }
  }

  const KvParams& params_;
  int key_;
};

template <class Loop>
SCANT_DETAIL_KERNEL(KvMemory<Loop>::threads, 2)
kv_flash_kernel(const KvParams params) {
  using Memory = KvMemory<Loop>;
  using Tile = typename Loop::Tile;
  wait_for_last_kernel();
  const KvItem item = Memory::item(params);
  const auto heads = static_cast<uint32_t>(params.p.kv_heads);
  if (!item.find(block_index() / heads, block_index() % heads)) return;
  uint8_t* q = shared_memory() + Memory::q_at;
  SCANT_DETAIL_CUDA_NO_UNROLL
  for (int r = Tile::row_of(own_thread()); r < Memory::rows; r += Loop::Copy::stride) {
    const int byte = Tile::byte_of(own_thread());
    as_halves(Loop::Half::dtype, load_wide<8>(item.q_row(r), 0, byte / 2)).write_vectors(q + Tile::at(r, byte));
  }
  if (own_thread() < Memory::rows) {
    int from = 0;
    int to = 0;
    item.seen_by(own_thread(), 0, from, to);
    store(shared_memory() + Memory::spans_at + 8 * own_thread(),
          Words<2>{{static_cast<uint32_t>(from), static_cast<uint32_t>(to)}});
  }
  Loop loop;
  typename Loop::Softmax softmax;
  if (PagedKeys<Loop> keys(params); item[KvItem::begin] < item[KvItem::end]) loop.sweep(q, keys, params.scale, softmax);
  wait_copies<0>();
  sync_block();

  // A row at a time passes through k's place as f32, so that it is stored in pieces of 16 bytes.
  constexpr int pitch = 4 * Tile::cols + 32;
  uint8_t* own = shared_memory() + own_thread() / 4 * pitch;
  const int t = own_thread() % 4;
  SCANT_DETAIL_CUDA_UNROLL
  for (int r = 0; r < Loop::Softmax::rows; ++r) {
    SCANT_DETAIL_CUDA_UNROLL
    for (int n = 0; n < Tile::cols / 8; ++n)
      store(own + 32 * n + 8 * t, Words<2>{{as_bits(loop.out.of(r, 2 * n)), as_bits(loop.out.of(r, 2 * n + 1))}});
    const float sum = softmax.sum(r);
    sync_block();
    if (Memory::own_row(r) < item[KvItem::rows]) {
      float factor = 0;
      const MutMatrix to = item.finish_row(Memory::own_row(r), softmax.top(r), sum, t == 0, factor);
      SCANT_DETAIL_CUDA_NO_UNROLL
      for (int c = 4 * t; c < Tile::cols; c += 16) {
        Fragment<4> values = fragment_of(load<Words<4>>(own + 4 * c));
        multiply(values, factor);
        store_wide(to, 0, c, values);
      }
    }
    sync_block();
  }
}

// `blocks` is for one head.
template <class Loop>
Status attend_to_pages(const Queue& queue, const KvParams& params, int64_t blocks) {
  return launch_step(queue, kv_flash_kernel<Loop>,
                     {blocks * params.p.kv_heads, KvMemory<Loop>::threads, KvMemory<Loop>::bytes}, params);
}

}  // namespace sla
}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
