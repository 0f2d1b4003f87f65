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

// The product of the sizes of all axes but the last.
inline int64_t row_count(const View& v) {
  int64_t rows = 1;
  for (int i = 0; i < v.rank() - 1; ++i) rows *= v.shape()[i];
  return rows;
}

// Cuts tensors that differ only in their last size into the fewest matrices, all of one shape. Absent ones do not
// count.
class Spans {
 public:
  Spans() = default;
  // At least `min_depth` leading axes are taken apart.
  Spans(const View& first, const View& second, const View& third = {}, int min_depth = 0) : depth_(min_depth) {
    for (const View* v : {&first, &second, &third}) {
      while (v->present() && v->rank() > 2 && !at(*v, 0).present()) ++depth_;
    }
    for (int axis = 0; axis < depth_; ++axis) count_ *= first.shape()[axis];
  }

  int64_t count() const { return count_; }
  bool is_whole() const { return depth_ == 0; }

  template <class Void>
  BasicView<Void> at(const BasicView<Void>& v, int64_t span) const {
    if (depth_ == 0 || !v.present()) return v.present() ? as_rows(v) : v;
    BasicView<Void> part = v;
    for (int axis = 0; axis < depth_; ++axis) {
      int64_t inner = 1;
      for (int i = axis + 1; i < depth_; ++i) inner *= v.shape()[i];
      part = part.at(span / inner % v.shape()[axis]);
    }
    return as_rows(part);
  }

 private:
  int depth_ = 0;
  int64_t count_ = 1;
};

// Matrices of x and y. They hold all items, or some rows of one.
struct RowSpan {
  View x;
  MutView y;
  int64_t item;  // -1 for all
};

inline RowSpan span_of(const Spans& spans, const View& x, const MutView& y, int64_t span) {
  return {spans.at(x, span), spans.at(y, span), spans.is_whole() ? -1 : span / (spans.count() / x.shape()[0])};
}

// Calls run(matrices) until one fails.
template <class Run>
Status for_each_span(const View& x, const MutView& y, const Run& run) {
  const Spans spans(x, y);
  for (int64_t i = 0; i < spans.count(); ++i) SCANT_DETAIL_TRY(run(span_of(spans, x, y, i)));
  return {};
}

}  // namespace scant::detail
