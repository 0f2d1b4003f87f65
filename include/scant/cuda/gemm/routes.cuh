// The slots of a product by ids, sorted by expert and cut into segments, each of which is a tile's rows of x.
#pragma once

#include "scant/cuda/formats/fragments.cuh"
#include "scant/cuda/runtime/row_groups.cuh"
#include "scant/ops/experts/kernels.hpp"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

SCANT_DETAIL_DEVICE int32_t load_id(const Routes& routes, int32_t slot) {
  return static_cast<int32_t>(load_word(routes.id_at(slot)));
}

SCANT_DETAIL_DEVICE bool names_expert(const Routes& routes, int32_t id) {
  return static_cast<uint32_t>(id) < static_cast<uint32_t>(routes.experts);
}

SCANT_DETAIL_DEVICE const uint8_t* load_pointer(const uint8_t* const& field) {
  return reinterpret_cast<const uint8_t*>(load<uintptr_t>(&field));
}

// Without a list, each slot is a segment of its own, which has no rows unless its id names an expert.
struct RoutedRows {
  SCANT_DETAIL_SHARED bool is_routed() const { return table != nullptr; }
  SCANT_DETAIL_DEVICE int32_t segments() const { return list != nullptr ? load<int32_t>(count) : routes.slots(); }

  // For an index up to segments(), at which there are no rows.
  SCANT_DETAIL_DEVICE Segment at(int32_t index) const {
    if (list != nullptr) return load<Segment>(list + index);
    const int32_t id =
        index < routes.per_token ? static_cast<int32_t>(load_word(routes.ids + index * routes.choice_step)) : -1;
    return names_expert(routes, id) ? Segment{index, 1, id} : Segment{};
  }

  // The rows of y and of x at a place of the sorted order.
  SCANT_DETAIL_DEVICE int64_t y_row(int64_t place) const {
    return list != nullptr ? load<int32_t>(order + place) : place;
  }
  SCANT_DETAIL_DEVICE int64_t x_row(int64_t place) const {
    return is_routed() ? static_cast<uint32_t>(y_row(place)) / slots_per_row : place;
  }

  Routes routes{};
  const ExpertMatrix* table = nullptr;
  uint32_t slots_per_row = 1;
  Segment* list = nullptr;  // only one token can do without
  int32_t* order = nullptr;
  int32_t* count = nullptr;
};

struct RouteParams {
  static constexpr int threads = 256;
  static constexpr int totals_bytes = 8 * threads / 32;

  RoutedRows rows;
  int height;  // the most rows in a segment
  int warps;   // that have slots, and a counter for each expert
  int key_bits;
  MutMatrix cleared;  // where a slot without an expert gets zeros, or NaN if its id is bad; no rows if nowhere
  uint64_t* error_word;
};

// A stable sort by counting, so that no bit of a result depends on timing. Each warp has an equal run of the slots.
class SlotSort {
 public:
  SCANT_DETAIL_DEVICE explicit SlotSort(const RouteParams& p)
      : p_(p), routes_(p.rows.routes), run_((routes_.slots() + 32 * p.warps - 1) / (32 * p.warps) * 32) {}

  SCANT_DETAIL_DEVICE void count() const {
    for (int i = own_thread(); i < p_.warps * routes_.experts; i += RouteParams::threads) store(counter(0, i), 0U);
    sync_block();
    SCANT_DETAIL_CUDA_NO_UNROLL
    for (int32_t slot = warp() * run_ + lane(); slot < end(); slot += 32) {
      const int32_t id = load_id(routes_, slot);
      if (names_expert(routes_, id)) {
        atomic_add(counter(warp(), id), 1);
      } else if (id != -1) {
        report_fault(p_.error_word, Fault::expert_id, static_cast<uint32_t>(id));
      }
    }
    sync_block();
  }

  // Writes the list, and turns each counter into the place of its first slot. A thread takes some adjacent experts.
  SCANT_DETAIL_DEVICE void list_segments() const {
    const int each = (routes_.experts + RouteParams::threads - 1) / RouteParams::threads;
    const int first = own_thread() * each;
    const int last = min_i32(first + each, routes_.experts);
    Words<2> own{};  // rows and segments
    SCANT_DETAIL_CUDA_NO_UNROLL
    for (int id = first; id < last; ++id) {
      uint32_t rows = 0;
      for (int w = 0; w < p_.warps; ++w) rows += load<uint32_t>(counter(w, id));
      own.at[0] += rows;
      own.at[1] += (rows + static_cast<uint32_t>(p_.height) - 1) / static_cast<uint32_t>(p_.height);
    }
    const Words<2> before = sum_before(own);
    auto place = static_cast<int32_t>(before.at[0]);
    auto segment = static_cast<int32_t>(before.at[1]);
    SCANT_DETAIL_CUDA_NO_UNROLL
    for (int id = first; id < last; ++id) {
      int32_t start = place;
      for (int w = 0; w < p_.warps; ++w) {
        const auto rows = load<int32_t>(counter(w, id));
        store(counter(w, id), place);
        place += rows;
      }
      for (; start < place; start += p_.height)
        store(p_.rows.list + segment++, Segment{start, min_i32(place - start, p_.height), id});
    }
    if (own_thread() == RouteParams::threads - 1) {
      store(p_.rows.list + segment, Segment{});
      store(p_.rows.count, segment);
    }
    sync_block();
  }

  SCANT_DETAIL_DEVICE void place_slots() const {
    SCANT_DETAIL_CUDA_NO_UNROLL
    for (int32_t slot = warp() * run_ + lane(); slot - lane() < end(); slot += 32) {
      const int32_t id = slot < end() ? load_id(routes_, slot) : -1;
      const bool is_listed = names_expert(routes_, id);
      uint32_t alike = ballot(is_listed);
      SCANT_DETAIL_CUDA_NO_UNROLL
      for (int bit = 0; bit < p_.key_bits; ++bit) {
        const bool is_set = (static_cast<uint32_t>(id) >> bit & 1U) != 0;
        alike &= ballot(is_set) ^ (is_set ? 0U : ~0U);
      }
      const int before = count_bits(alike & ~(~0U << lane()));
      const uint32_t taken =
          is_listed && before == 0 ? atomic_add(counter(warp(), id), static_cast<uint32_t>(count_bits(alike))) : 0;
      const uint32_t first = shuffle(taken, count_bits(~alike & (alike - 1)) & 31);
      if (is_listed) store(p_.rows.order + first + before, slot);
    }
  }

 private:
  static SCANT_DETAIL_DEVICE int warp() { return own_thread() / 32; }
  static SCANT_DETAIL_DEVICE int lane() { return own_thread() % 32; }
  SCANT_DETAIL_DEVICE int32_t end() const {
    return warp() < p_.warps ? min_i32((warp() + 1) * run_, routes_.slots()) : 0;
  }
  SCANT_DETAIL_DEVICE uint8_t* counter(int of_warp, int id) const {
    return shared_memory() + RouteParams::totals_bytes + 4 * (of_warp * routes_.experts + id);
  }

  // Over the block's earlier threads.
  static SCANT_DETAIL_DEVICE Words<2> sum_before(const Words<2>& own) {
    Words<2> sum = own;
    SCANT_DETAIL_CUDA_UNROLL
    for (int step = 1; step < 32; step *= 2) {
      SCANT_DETAIL_CUDA_UNROLL
      for (uint32_t& each : sum.at) each += shuffle(each, (lane() - step) & 31) & (lane() >= step ? ~0U : 0U);
    }
    if (lane() == 31) store(shared_memory() + 8 * warp(), sum);
    sync_block();
    for (int w = 0; w < warp(); ++w) {
      const auto total = load<Words<2>>(shared_memory() + 8 * w);
      sum = {{sum.at[0] + total.at[0], sum.at[1] + total.at[1]}};
    }
    return {{sum.at[0] - own.at[0], sum.at[1] - own.at[1]}};
  }

  const RouteParams& p_;
  const Routes& routes_;
  int32_t run_;
};

// Block 0 sorts, and any others clear.
template <int = 0>
SCANT_DETAIL_KERNEL(RouteParams::threads, 1)
route_kernel(const RouteParams p) {
  begin_kernel();
  if (block_index() == 0) {
    const SlotSort sort(p);
    sort.count();
    sort.list_segments();
    sort.place_slots();
    return;
  }
  SCANT_DETAIL_CUDA_NO_UNROLL
  for (auto slot = static_cast<int32_t>(block_index() - 1); slot < p.cleared.rows;
       slot += static_cast<int32_t>(grid_blocks() - 1)) {
    const int32_t id = load_id(p.rows.routes, slot);
    const float value = id == -1 ? 0.0F : as_float(f32_nan);
    SCANT_DETAIL_CUDA_NO_UNROLL
    for (int64_t n = 4 * own_thread(); n < p.cleared.cols && !names_expert(p.rows.routes, id);
         n += 4 * RouteParams::threads)
      store_wide(p.cleared, slot, n, Fragment<4>{{value, value, value, value}});
  }
}

template <int = 0>
Status sort_slots(const char* op, const Queue& queue, const RoutedRows& rows, int height, const MutMatrix& cleared) {
  const int64_t experts = rows.routes.experts;
  const auto warps = static_cast<int>(min(max_routed_experts / experts, RouteParams::threads / 32));
  const int64_t blocks = 1 + min(cleared.rows, 2 * int64_t{queue.gpu->card.multiprocessors});
  return launch(op, queue, route_kernel<>,
                {blocks, RouteParams::threads, RouteParams::totals_bytes + static_cast<int>(4 * warps * experts), true},
                RouteParams{rows, height, warps, log2_above(experts, 31), cleared, queue.error_word});
}

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
