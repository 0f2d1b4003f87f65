// What LoRA's kernels are given: segments of up to 64 rows that have one adapter, and x A on its way from the first
// kernel to the second.
#pragma once

#include <cstring>

#include "scant/cuda/formats/fragments.cuh"
#include "scant/cuda/gemm/epilogue.cuh"
#include "scant/cuda/runtime/row_groups.cuh"
#include "scant/ops/lora/kernels.hpp"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

inline constexpr int segment_rows = 64;
inline constexpr int lora_threads = 256;

// A bad id or slot gives an adapter of rank 0 with a scale of NaN.
struct RowAdapter {
  Factor a;
  Factor b;
  Factor c;
  int rank = 0;
  float scale = 0;
  bool adds = false;
  Fault fault = Fault::none;
};

SCANT_DETAIL_DEVICE Factor load_factor(const Factor* from) {
  return {load<const uint8_t*>(&from->data), load<int64_t>(&from->row_step), load<int64_t>(&from->col_step),
          load<DType>(&from->dtype)};
}

struct Segments : RowGroups {
  Segments() = default;

  Segments(const RowAdapters& of, int64_t all_rows, int64_t inputs, int64_t outputs, int max_rows, Device where)
      : RowGroups({of.ids, of.id_step, of.run, of.count, of.table, sizeof(LoraSlot)}, all_rows, max_rows),
        adapters(of),
        in(static_cast<int32_t>(inputs)),
        out(static_cast<int32_t>(outputs)) {
    static_assert(sizeof(device) == sizeof(where));
    std::memcpy(device, &where, sizeof(device));
  }

  SCANT_DETAIL_DEVICE RowAdapter adapter(int32_t id) const {
    if (adapters.ids == nullptr) {
      const SlotState slot = adapters.slot(id);
      return {slot.a, slot.b, slot.c, static_cast<int>(slot.rank), slot.scale, true};
    }
    if (id == -1) return {};
    if (id < 0 || id >= adapters.count) return {{}, {}, {}, 0, as_float(f32_nan), true, Fault::slot_id};
    // All loads go out before any is looked at.
    const SlotState* from = &detail::state_of(adapters.table[id]);
    SlotState slot;
    slot.in = load<int64_t>(&from->in);
    slot.out = load<int64_t>(&from->out);
    slot.rank = load<int64_t>(&from->rank);
    slot.side = load<GainSide>(&from->side);
    const auto* where = reinterpret_cast<const uint32_t*>(&from->device);
    const uint32_t elsewhere = (load<uint32_t>(where) ^ device[0]) | (load<uint32_t>(where + 1) ^ device[1]);
    const RowAdapter found{load_factor(&from->a),       load_factor(&from->b),     load_factor(&from->c),
                           static_cast<int>(slot.rank), load<float>(&from->scale), load<uint8_t>(&from->filled) != 0};
    if (!found.adds) return {};
    if (elsewhere == 0 && adapters.fits(slot, in, out)) return found;
    return {{}, {}, {}, 0, as_float(f32_nan), true, Fault::slot};
  }

  // Null unless the slot fits and has gains for this side.
  SCANT_DETAIL_DEVICE const uint8_t* gains(int32_t id, GainSide side) const {
    if (adapters.ids == nullptr) return adapters.first.gains;
    const RowAdapter found = adapter(id);
    if (!found.adds || found.fault != Fault::none) return nullptr;
    const SlotState* from = &detail::state_of(adapters.table[id]);
    return load<GainSide>(&from->side) == side ? load<const uint8_t*>(&from->gains) : nullptr;
  }

  RowAdapters adapters;
  int32_t in = 0;
  int32_t out = 0;
  uint32_t device[2] = {};
};

SCANT_DETAIL_SHARED inline Factor transposed(const Factor& f) { return {f.data, f.col_step, f.row_step, f.dtype}; }

template <class Byte>
SCANT_DETAIL_SHARED Factor elements_of(const BasicMatrix<Byte>& m) {
  return {m.data, m.row_step, m.col_step, m.format.element};
}

// N values of row i from column k on, of which only the first `count` exist. The others are 0.
template <int N>
SCANT_DETAIL_DEVICE Fragment<N> load_fragment(const Factor& f, int i, int k, int count) {
  return load_wide<N>({count > 0 ? f.at(i, k) : nullptr, 1, count, 0, f.col_step, unscaled(f.dtype)}, 0, 0);
}

SCANT_DETAIL_DEVICE int whole_steps(int count) { return (count + 15) & ~15; }

// f32 [parts, rows, pitch]. Of a row, only as many values as its adapter's rank mean anything.
struct PartialSums {
  static constexpr int max_parts = 16;

  SCANT_DETAIL_DEVICE float* at(int part, int row, int j) const { return data + part * part_step + row * pitch + j; }

  // The totals over all parts, of two values at `first` in the first part. All loads are in flight at once, and their
  // order is fixed.
  SCANT_DETAIL_DEVICE Fragment<2> totals(const float* first) const {
    Words<2> pairs[max_parts];
    SCANT_DETAIL_CUDA_UNROLL
    for (int i = 0; i < max_parts; ++i) pairs[i] = i < parts ? load<Words<2>>(first + i * part_step) : Words<2>{};
    Fragment<2> sums{};
    SCANT_DETAIL_CUDA_UNROLL
    for (int i = 0; i < 2 * max_parts; ++i) sums.at[i % 2] = add_rn(sums.at[i % 2], as_float(pairs[i / 2].at[i % 2]));
    return sums;
  }

  float* data = nullptr;
  int64_t pitch = 0;
  int64_t part_step = 0;
  int parts = 0;
};

// Adds the other parts to the first. What lies past a row's rank is added too, and never read.
template <int = 0>
SCANT_DETAIL_KERNEL(128, 8)
add_parts_kernel(const PartialSums sums) {
  begin_kernel();
  const int64_t at = 2 * (int64_t{block_index()} * block_threads() + thread_index());
  if (at >= sums.part_step) return;
  const Fragment<2> pair = sums.totals(sums.data + at);
  store(sums.data + at, Words<2>{{as_bits(pair.at[0]), as_bits(pair.at[1])}});
}

// sums = x A. A block takes one part of K and one slice of the rank, of each of its segments.
struct ShrinkParams {
  static constexpr int slice = 64;

  Segments segments;
  Factor x;
  PartialSums sums;
  int span;  // of K, for each part
  uint32_t slices;
  bool prefetches;
};

struct ShrinkBlock {
  SCANT_DETAIL_DEVICE explicit ShrinkBlock(const ShrinkParams& p)
      : first(block_index() / p.slices / static_cast<uint32_t>(p.sums.parts)),
        step(grid_blocks() / p.slices / static_cast<uint32_t>(p.sums.parts)),
        part(static_cast<int>(block_index() / p.slices % static_cast<uint32_t>(p.sums.parts))),
        j(static_cast<int>(block_index() % p.slices) * ShrinkParams::slice),
        begin(part * p.span),
        end(begin + min_i32(p.segments.in - begin, p.span)) {}

  uint32_t first;  // of its segments
  uint32_t step;
  int part;
  int j;
  int begin;
  int end;
};

// y = old + scale * (left B + C), rounded once. A block takes one span of the columns, of each of its segments.
struct UpdateParams {
  Segments segments;
  Factor left;       // [rows, rank]
  PartialSums sums;  // if it has parts, their total takes the place of `left`
  Factor old;        // without data, it is 0
  Factor tokens;     // with data, they choose the rows of `old`, and those of A in place of `left`
  Matrix table;      // if it is quantized, it takes the place of `old`
  MutMatrix y;
  float strength = 1;
  bool in_place = false;  // so a row without an adapter needs no work
  bool follows_shrink = false;
  bool prefetches = false;
  int span = 0;
  uint32_t spans = 0;
  uint64_t* error_word = nullptr;
};

struct UpdateBlock {
  SCANT_DETAIL_DEVICE explicit UpdateBlock(const UpdateParams& p)
      : first(block_index() / p.spans),
        step(grid_blocks() / p.spans),
        begin(static_cast<int>(block_index() % p.spans) * p.span),
        end(begin + min_i32(p.segments.out - begin, p.span)) {}

  uint32_t first;  // of its segments
  uint32_t step;
  int begin;
  int end;
};

// Only after wait_for_last_kernel().
SCANT_DETAIL_DEVICE void report_fault_of(const UpdateParams& p, const Segment& segment, const RowAdapter& adapter) {
  if (adapter.fault != Fault::none && thread_index() == 0)
    report_fault(p.error_word, adapter.fault, static_cast<uint32_t>(segment.id));
}

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
