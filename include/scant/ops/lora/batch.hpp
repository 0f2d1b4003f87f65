// Which adapter each item of a batch gets.
#pragma once

#include <cstdint>

#include "scant/ops/lora/slot.hpp"

namespace scant {

inline constexpr int max_lora_tables = 8;

// The engine's array of slots for one layer, or for one column slice of a joined weight.
struct LoraTable {
  const LoraSlot* slots = nullptr;
  int64_t count = 0;
  int64_t max_rank = 0;  // no slot that an id names has more; it sizes the workspace
  // The columns of y that the slots add to. A width of -1 runs to y's end.
  int64_t first_col = 0;
  int64_t cols = -1;
  Device device{};    // whose memory holds the array
  bool dora = false;  // whether a slot may have gains, which costs a pass over y
};

class LoraBatch;

namespace detail {

struct BatchState {
  enum class Form : uint8_t { slot, leaf, tables };

  Form form = Form::slot;
  LoraSlot slot{};
  LoraLeaf leaf{};
  View ids{};
  LoraTable tables[max_lora_tables] = {};
  int64_t table_count = 0;  // as given, so perhaps too many

  int64_t parts() const { return form == Form::tables ? table_count : 1; }
  bool is_empty_slot() const { return form == Form::slot && slot.empty(); }
};

const BatchState& state_of(const LoraBatch& batch);

}  // namespace detail

// Owns nothing. The items of a batch are the N entries of x's first axis. Making one cannot fail: the op checks it.
class LoraBatch {
 public:
  // All items get this adapter, or none if the slot is empty.
  LoraBatch(const LoraSlot& slot) { state_.slot = slot; }

  // N is a multiple of Lb, and item n gets adapter n / (N / Lb).
  LoraBatch(const LoraLeaf& leaf) {
    state_.form = Form::leaf;
    state_.leaf = leaf;
  }

  // Item n gets table.slots[ids[n]]. ids is i32 [N], and -1 means none.
  LoraBatch(const LoraTable& table, const View& ids) {
    state_.form = Form::tables;
    state_.ids = ids;
    state_.tables[state_.table_count++] = table;
  }

  // A copy with one more table under the same ids: LoraBatch(q, ids).with(k).with(v).
  LoraBatch with(const LoraTable& table) const {
    LoraBatch more = *this;
    if (state_.table_count < max_lora_tables) more.state_.tables[state_.table_count] = table;
    ++more.state_.table_count;
    return more;
  }

 private:
  using Form = detail::BatchState::Form;
  friend const detail::BatchState& detail::state_of(const LoraBatch& batch);

  detail::BatchState state_;
};

inline const detail::BatchState& detail::state_of(const LoraBatch& batch) { return batch.state_; }

}  // namespace scant
