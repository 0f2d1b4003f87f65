// Cuts tensors with leading axes into the matrices that back ends take.
#pragma once

#include <cstdint>

#include "scant/core/status.hpp"
#include "scant/core/view.hpp"

namespace scant::detail {

inline int64_t last_size(const View& v) { return v.shape()[v.rank() - 1]; }

// [rows, last size] if one stride leads through all other axes, else absent.
template <class Void>
BasicView<Void> as_rows(const BasicView<Void>& v) {
  if (v.rank() == 2) return v;
  int64_t rows = 1;
  int64_t step = 0;
  for (int i = v.rank() - 2; i >= 0; --i) {
    if (rows == 1) step = v.strides()[i];
    if (v.shape()[i] != 1 && v.size() != 0 && v.strides()[i] != step * rows) return {};
    rows *= v.shape()[i];
  }
  return view(v.data(), v.dtype(), {rows, last_size(v)}, {step, v.strides()[v.rank() - 1]}).on(v.device());
}

// Matrices of x and y. They hold all items, or some rows of one.
struct RowSpan {
  View x;
  MutView y;
  int64_t item;  // -1 for all
};

// Calls run(matrices) until one fails. All spans have one shape.
template <class Run>
Status for_each_span(const View& x, const MutView& y, int64_t item, const Run& run) {
  if (const RowSpan whole{as_rows(x), as_rows(y), item}; whole.x.present() && whole.y.present()) return run(whole);
  for (int64_t i = 0; i < x.shape()[0]; ++i)
    SCANT_DETAIL_TRY(for_each_span(x.at(i), y.at(i), item < 0 ? i : item, run));
  return {};
}

inline RowSpan first_span(const View& x, const MutView& y, int64_t item = -1) {
  const RowSpan whole{as_rows(x), as_rows(y), item};
  return whole.x.present() && whole.y.present() ? whole : first_span(x.at(0), y.at(0), 0);
}

}  // namespace scant::detail
