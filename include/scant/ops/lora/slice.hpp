// An adapter's share for one rank of a split layer.
#pragma once

#include <cstdint>

#include "scant/ops/lora/slot.hpp"
#include "scant/ops/quant/slice.hpp"

namespace scant {
namespace detail {

inline View factor_view(const Factor& f, int64_t rows, int64_t cols, Device device) {
  const int64_t size = size_of(f.dtype);
  return view(f.data, f.dtype, {rows, cols}, {f.row_step / size, f.col_step / size}).on(device);
}

}  // namespace detail

// The adapter for the same slice of its layer's weight: along n it has outputs [begin, end), and along k those inputs.
// Any cut is legal, and nothing is copied. Slices along k are added, so only the one that begins at 0 keeps C. An empty
// slot stays empty.
inline Result<LoraSlot> sliced(const LoraSlot& slot, SliceAxis axis, int64_t begin, int64_t end) {
  using namespace detail;
  const char* op = "sliced";
  const SliceRange range{axis, begin, end};
  SCANT_DETAIL_TRY(check_known(op, axis));
  if (slot.empty()) return slot;
  const SlotState& whole = state_of(slot);
  SCANT_DETAIL_TRY(check_slice_range(op, range, range.along_n() ? whole.out : whole.in));
  const View a = factor_view(whole.a, whole.in, whole.rank, whole.device);
  const View b = factor_view(whole.b, whole.rank, whole.out, whole.device);
  const View c = whole.c.data != nullptr ? factor_view(whole.c, 1, whole.out, whole.device).at(0) : View();
  SlotState part = range.along_n() ? slot_of(a, range.cut(b, 1), range.cut(c, 0), whole.scale)
                                   : slot_of(range.cut(a, 0), b, begin == 0 ? c : View(), whole.scale);
  part.side = whole.side;
  part.gains = whole.side == (range.along_n() ? gains_out : gains_in) ? whole.gains + 4 * begin : whole.gains;
  return Access::make<LoraSlot>(part);
}

}  // namespace scant
