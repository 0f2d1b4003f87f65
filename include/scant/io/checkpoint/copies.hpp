// Memory for what a file does not hold in a form that can run.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "scant/core/tensor.hpp"

namespace scant::detail {

// `count` entries like `first`, which lie `step` elements apart.
inline View stack_of(const View& first, int64_t count, int64_t step) {
  Dims shape{count};
  Dims strides{step};
  for (int i = 0; i < first.rank(); ++i) shape.push_back(first.shape()[i]), strides.push_back(first.strides()[i]);
  return view(first.data(), first.dtype(), shape, strides);
}

inline View retyped(const View& v, DType dtype) { return view(v.data(), dtype, v.shape(), v.strides()); }

// In tiles, so that a transposition uses each cache line whole.
template <class Element>
void copy_matrix_of(const View& from, const MutView& to) {
  constexpr int64_t tile = 64 / sizeof(Element);
  constexpr int64_t size = sizeof(Element);
  const int64_t rows = from.shape()[0];
  const int64_t cols = from.shape()[1];
  const int64_t in_step = from.strides()[1] * size;
  const int64_t out_step = to.strides()[1] * size;
  for (int64_t top = 0; top < rows; top += tile) {
    for (int64_t left = 0; left < cols; left += tile) {
      for (int64_t r = top; r < min(top + tile, rows); ++r) {
        const uint8_t* in = static_cast<const uint8_t*>(from.data()) + r * from.strides()[0] * size;
        uint8_t* out = static_cast<uint8_t*>(to.data()) + r * to.strides()[0] * size;
        for (int64_t c = left, end = min(left + tile, cols); c < end; ++c) {
          write(out + c * out_step, read<Element>(in + c * in_step));
        }
      }
    }
  }
}

// Between views of one shape and one size of element, with any strides.
inline void copy_elements(const View& from, const MutView& to) {
  if (from.size() == 0) return;
  if (from.rank() > 2) {
    for (int64_t i = 0; i < from.shape()[0]; ++i) copy_elements(from.at(i), to.at(i));
    return;
  }
  if (from.rank() < 2) {
    const View row = stack_of(to, 1, 0);
    return copy_elements(stack_of(from, 1, 0), view(to.data(), to.dtype(), row.shape(), row.strides()));
  }
  switch (size_of(from.dtype())) {
    case 1: return copy_matrix_of<uint8_t>(from, to);
    case 2: return copy_matrix_of<uint16_t>(from, to);
    case 4: return copy_matrix_of<uint32_t>(from, to);
    default: return copy_matrix_of<uint64_t>(from, to);
  }
}

// Its views stay valid when it is moved.
class Copies {
 public:
  Result<MutView> zeros(DType dtype, const Dims& shape) {
    Result<Tensor> made = Tensor::zeros(dtype, shape);
    if (!made.ok()) return made.status();
    return tensors_.emplace_back(std::move(*made)).view();
  }

  Result<View> contiguous(const View& from) {
    if (from.contiguous()) return from;
    const Result<MutView> to = zeros(from.dtype(), from.shape());
    if (!to.ok()) return to.status();
    copy_elements(from, *to);
    return View(*to);
  }

  // change(value) for each value, as f32.
  template <class Change>
  Result<View> mapped(const View& stored, const Change& change) {
    Result<View> from = contiguous(stored);
    if (!from.ok()) return from;
    const Result<MutView> to = zeros(DType::f32, stored.shape());
    if (!to.ok()) return to.status();
    const DType dtype = stored.dtype();
    for (int64_t i = 0, count = stored.size(); i < count; ++i) {
      const float value = read_float(dtype, static_cast<const uint8_t*>(from->data()) + i * size_of(dtype));
      static_cast<float*>(to->data())[i] = change(value);
    }
    return View(*to);
  }

  Result<View> as_f32(const View& stored, bool reciprocal = false) {
    if (stored.dtype() == DType::f32 && !reciprocal) return contiguous(stored);
    return mapped(stored, [&](float value) { return reciprocal ? divide(1.0F, value) : value; });
  }

  // [experts, rows, C], from a grid [experts, R, C] whose rows each stand for `times` of those.
  Result<View> repeat_rows(const View& grid, int64_t times, int64_t rows) {
    if (times == 1) return grid;
    const Dims& shape = grid.shape();
    const Dims& steps = grid.strides();
    const Result<MutView> to = zeros(grid.dtype(), {shape[0], rows, shape[2]});
    if (!to.ok()) return to.status();
    for (int64_t first = 0; first < rows && to->size() != 0; first += times) {
      const MutView band = to->slice(1, first, first + min(times, rows - first));
      const View row = grid.slice(1, first / times, first / times + 1);
      copy_elements(view(row.data(), grid.dtype(), band.shape(), {steps[0], 0, steps[2]}), band);
      if (times >= rows) break;
    }
    return View(*to);
  }

 private:
  std::vector<Tensor> tensors_;
};

}  // namespace scant::detail
