// The checks of the ops that apply adapters, written once for all back ends.
#pragma once

#include <cstdint>

#include "scant/core/resolver.hpp"
#include "scant/core/row_spans.hpp"
#include "scant/ops/lora/batch.hpp"
#include "scant/ops/lora/kernels.hpp"
#include "scant/ops/lora/options.hpp"

namespace scant::detail {

// The family's features are the format families that a back end fuses into.
inline Status prepare_lora(const char* op, const Context& ctx, std::string_view forced, Plan& plan,
                           uint32_t families = 0) {
  return prepare(ctx, {op, Ops::lora, forced, {families, family_feature_name}}, plan);
}

inline int64_t table_columns(const LoraTable& table, int64_t out) {
  return table.cols == -1 ? out - table.first_col : table.cols;
}

// What an op needs of its batch.
struct BatchShape {
  int64_t items;
  int64_t in;
  int64_t out;
  bool adds;  // to what y holds; otherwise the adapters write all of y
  bool has_base;
  bool has_scaled_x;
};

// The sides whose gains the call can apply for one part of its batch. All tables share one base product, and so one x.
inline uint8_t allowed_sides(const BatchState& batch, int64_t part, const BatchShape& need) {
  const bool has_tables = batch.form == BatchState::Form::tables;
  if (!need.has_base || (has_tables && !batch.tables[part].dora)) return no_gains;
  const bool is_alone = !has_tables || (batch.table_count == 1 && table_columns(batch.tables[0], need.out) == need.out);
  return need.has_scaled_x && is_alone ? uint8_t{gains_out | gains_in} : uint8_t{gains_out};
}

// Gains on the same columns would multiply, where the effects of tables are to be added.
inline Status check_dora_tables(const char* op, const BatchState& batch, int64_t out) {
  for (int64_t i = 1; i < batch.table_count; ++i) {
    for (int64_t j = 0; j < i; ++j) {
      const LoraTable& a = batch.tables[i];
      const LoraTable& b = batch.tables[j];
      const int64_t end = min(a.first_col + table_columns(a, out), b.first_col + table_columns(b, out));
      if (a.dora && b.dora && max(a.first_col, b.first_col) < end)
        return refuse(op, "tables ", j, " and ", i, " share columns of y, but then only one may have dora set");
    }
  }
  return {};
}

inline Status check_table(const char* op, const LoraTable& table, int64_t index, Device device, int64_t out) {
  if (table.count < 0 || table.count > INT32_MAX || (table.count != 0 && table.slots == nullptr)) {
    return refuse(op, "table ", index, " has count ", table.count, table.slots == nullptr ? " and null slots" : "",
                  ", but needs from 0 to 2^31 - 1 slots");
  }
  if (table.device != device) {
    return refuse(op, "table ", index, " is on device ", table.device, ", but must be on ", device);
  }
  if (table.max_rank < 0 || table.max_rank > max_lora_rank) {
    return refuse(op, "table ", index, " has max_rank ", table.max_rank, ", but it must be from 0 to ", max_lora_rank);
  }
  const int64_t first = table.first_col;
  if (first >= 0 && first <= out && table.cols >= -1 && table.cols <= out - first) return {};
  return refuse(op, "table ", index, " has first_col ", first, " and cols ", table.cols, ", but y's shape ends in ",
                out);
}

inline Status check_tables(const char* op, const BatchState& batch, Device device, const BatchShape& need) {
  SCANT_DETAIL_TRY(check_input(op, "ids", batch.ids, device));
  if (batch.ids.dtype() != DType::i32) return refuse(op, "ids has dtype ", batch.ids.dtype(), ", but must be i32");
  SCANT_DETAIL_TRY(check_shape(op, "ids", batch.ids, {need.items}));
  if (batch.table_count > max_lora_tables) {
    return refuse(op, "the batch has ", batch.table_count, " tables, but may have at most ", max_lora_tables);
  }
  for (int64_t i = 0; i < batch.table_count; ++i)
    SCANT_DETAIL_TRY(check_table(op, batch.tables[i], i, device, need.out));
  SCANT_DETAIL_TRY(check_dora_tables(op, batch, need.out));
  const int64_t columns = table_columns(batch.tables[0], need.out);
  if (need.adds || (batch.table_count == 1 && columns == need.out)) return {};
  return refuse(op, "the batch has ", batch.table_count, " tables, the first with ", columns,
                " columns, but with no base product it needs one table for all ", need.out, " of y");
}

inline SlotState first_slot(const BatchState& batch) {
  if (batch.form == BatchState::Form::slot) return state_of(batch.slot);
  return slot_of(batch.leaf.a.at(0), batch.leaf.b.at(0), batch.leaf.c.at(0), 1.0F);
}

// Checks the batch, but reads no id and no table.
inline Status check_batch(const char* op, const BatchState& batch, Device device, const BatchShape& need) {
  if (batch.form == BatchState::Form::tables) return check_tables(op, batch, device, need);
  if (batch.table_count != 0) return refuse(op, "with() gave the batch a table, but it has no ids");
  if (batch.is_empty_slot()) return {};
  if (batch.form == BatchState::Form::leaf) {
    const LoraLeaf& leaf = batch.leaf;
    SCANT_DETAIL_TRY(check_factors(op, leaf.a, leaf.b, leaf.c, 1));
    if (need.items % leaf.a.shape()[0] != 0) {
      return refuse(op, "the batch has N = ", need.items,
                    " items, but must have a multiple of Lb = ", leaf.a.shape()[0]);
    }
  }
  const SlotState first = first_slot(batch);
  SCANT_DETAIL_TRY(check_slot(op, first, device, need.in, need.out));
  return check_gains(op, first, allowed_sides(batch, 0, need));
}

inline Status check_named_slot(const char* op, const LoraTable& table, int64_t index, int64_t id, Device device,
                               const BatchShape& need) {
  const SlotState& slot = state_of(table.slots[id]);
  const int64_t out = table_columns(table, need.out);
  if (slot.device != device) {
    return refuse(op, "slot ", id, " of table ", index, " is on device ", slot.device, ", but must be on ", device);
  }
  if (slot.in != need.in || slot.out != out) {
    return refuse(op, "slot ", id, " of table ", index, " has the shape [in, out] = ", Dims{slot.in, slot.out},
                  ", but the call needs ", Dims{need.in, out});
  }
  if (slot.rank <= table.max_rank) return {};
  return refuse(op, "slot ", id, " of table ", index, " has rank ", slot.rank, ", but max_rank is ", table.max_rank);
}

// Checks an output against those tensors of a batch that the host can find without reading the ids.
inline Status check_apart(const char* op, const char* arg, const Footprint& written, const BatchState& batch) {
  if (batch.form == BatchState::Form::slot) return check_apart(op, arg, written, state_of(batch.slot));
  if (batch.form == BatchState::Form::leaf) {
    SCANT_DETAIL_TRY(check_apart(op, arg, written, "A", batch.leaf.a));
    SCANT_DETAIL_TRY(check_apart(op, arg, written, "B", batch.leaf.b));
    return check_apart(op, arg, written, "C", batch.leaf.c);
  }
  for (int64_t i = 0; i < batch.table_count; ++i) {
    const Footprint slots(batch.tables[i].slots, batch.tables[i].count * int64_t{sizeof(LoraSlot)});
    SCANT_DETAIL_TRY(check_apart(op, arg, written, "a table's slots", slots));
  }
  return check_apart(op, arg, written, "ids", batch.ids);
}

// On the host: the ids, and the slots that they name.
inline Status check_ids(const char* op, const Context& ctx, const BatchState& batch, const BatchShape& need,
                        const Footprint& y, const Footprint& scaled_x) {
  const Device device = ctx.device();
  if (batch.form != BatchState::Form::tables || device.kind() != DeviceKind::cpu) return {};
  const int64_t step = byte_step(batch.ids, 0);
  for (int64_t n = 0, previous = -1; n < need.items; ++n) {
    const int64_t id = read<int32_t>(static_cast<const uint8_t*>(batch.ids.data()) + n * step);
    if (id == -1 || std::exchange(previous, id) == id) continue;
    for (int64_t i = 0; i < batch.table_count; ++i) {
      const LoraTable& table = batch.tables[i];
      if (id < 0 || id >= table.count) {
        return refuse(op, "ids[", n, "] is ", id, ", but must be -1, or an index below ", table.count,
                      ", the count of table ", i);
      }
      if (table.slots[id].empty()) continue;
      SCANT_DETAIL_TRY(check_named_slot(op, table, i, id, device, need));
      SCANT_DETAIL_TRY(check_gains(op, state_of(table.slots[id]), allowed_sides(batch, i, need)));
      SCANT_DETAIL_TRY(check_apart(op, "y", y, state_of(table.slots[id])));
      if (need.has_scaled_x) SCANT_DETAIL_TRY(check_apart(op, "scaled_x", scaled_x, state_of(table.slots[id])));
      SCANT_DETAIL_TRY(check_apart(op, "the workspace", state_of(ctx).lent(), state_of(table.slots[id])));
    }
  }
  return {};
}

// x [N, ..., in] and y [N, ..., out].
inline Status check_rows(const char* op, const View& x, const View& y, Device device) {
  SCANT_DETAIL_TRY(check_input(op, "x", x, device));
  SCANT_DETAIL_TRY(check_wide(op, "x", x));
  if (x.rank() < 2) return refuse(op, "x has shape ", x.shape(), ", but must be [N, ..., in], with 2 axes or more");
  SCANT_DETAIL_TRY(check_output(op, "y", y, device));
  SCANT_DETAIL_TRY(check_wide(op, "y", y));
  Dims shape = x.shape();
  shape[x.rank() - 1] = y.rank() != 0 ? last_size(y) : 0;
  if (y.shape() == shape) return {};
  return refuse(op, "x has shape ", x.shape(), " and y ", y.shape(), ", but they may differ only in the last size");
}

}  // namespace scant::detail
