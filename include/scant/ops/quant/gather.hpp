// Rows of a table by their ids, as for a quantized embedding.
#pragma once

#include <cstdint>
#include <string_view>

#include "scant/core/checks.hpp"
#include "scant/core/row_spans.hpp"
#include "scant/ops/quant/kernels.hpp"

namespace scant {

struct GatherOptions {
  std::string_view backend{};
};

namespace detail {

// For ids on the host, which lie at `outer` in the caller's tensor.
inline Status check_row_ids(const char* op, const char* arg, const View& ids, int64_t rows, const Dims& outer = {}) {
  const auto place = [&](int64_t i) {
    Dims at = outer;
    if (ids.rank() != 0) at.push_back(i);
    return at;
  };
  const int64_t count = ids.rank() == 0 || ids.size() == 0 ? ids.size() : ids.shape()[0];
  for (int64_t i = 0; i < count; ++i) {
    if (ids.rank() > 1) {
      SCANT_DETAIL_TRY(check_row_ids(op, arg, ids.at(i), rows, place(i)));
      continue;
    }
    const auto id = read<int32_t>(static_cast<const uint8_t*>(ids.data()) + (i != 0 ? 4 * i * ids.strides()[0] : 0));
    if (id < 0 || id >= rows) {
      return refuse(op, arg, " holds ", id, " at ", place(i), ", but an index must be at least 0 and below ", rows);
    }
  }
  return {};
}

// The checks of an op that writes a row of `table` to y for each id. Gives the ids with a last axis of 1.
inline Result<View> check_look_up(const char* op, const char* table_arg, const Operand& table, const char* ids_arg,
                                  const View& ids, const View& y, Device device) {
  SCANT_DETAIL_TRY(check_input(op, ids_arg, ids, device));
  if (ids.dtype() != DType::i32 || ids.rank() == Dims::max_rank) {
    return refuse(op, ids_arg, " has dtype ", ids.dtype(), " and shape ", ids.shape(),
                  ", but must be i32 with at most 7 axes");
  }
  SCANT_DETAIL_TRY(check_operand(op, table_arg, table, device));
  SCANT_DETAIL_TRY(check_output(op, "y", y, device));
  SCANT_DETAIL_TRY(check_wide(op, "y", y));
  Dims shape = ids.shape();
  Dims strides = ids.strides();
  shape.push_back(table.cols());
  SCANT_DETAIL_TRY(check_shape(op, "y", y, shape));
  if (device.kind() == DeviceKind::cpu) SCANT_DETAIL_TRY(check_row_ids(op, ids_arg, ids, table.rows()));
  shape[ids.rank()] = 1;
  strides.push_back(1);
  return view(ids.data(), DType::i32, shape, strides).on(device);
}

}  // namespace detail

// y [..., K] = the rows of table [R, K] that the i32 ids [...] name, with the bits of dequantize(). On a card an id
// outside [0, R) gives a row of NaN, and the next wait reports it.
inline Status gather_rows(const Context& ctx, const Operand& table, const View& ids, const MutView& y,
                          const GatherOptions& options = {}) {
  using namespace detail;
  const char* op = "gather_rows";
  const Result<View> column = check_look_up(op, "table", table, "ids", ids, y, ctx.device());
  if (!column.ok()) return column.status();
  SCANT_DETAIL_TRY(check_apart(op, "y", y, "table", table));
  SCANT_DETAIL_TRY(check_apart(op, "y", y, "ids", ids));
  const auto kernels = prepare_quant(op, ctx, options.backend, {format_of(table).family});
  if (!kernels.ok() || y.size() == 0) return kernels.status();
  return for_each_span(*column, y, [&](const RowSpan& span) {
    const Matrix listed = matrix_of(span.x);
    return (*kernels)->dequantize(state_of(ctx), {matrix_of(table), matrix_of(span.y), listed.data, listed.row_step});
  });
}

}  // namespace scant
