// Checks that every op makes on its views.
#pragma once

#include <cstdint>

#include "scant/core/narrow.hpp"
#include "scant/core/overlap.hpp"
#include "scant/core/status.hpp"
#include "scant/core/view.hpp"

namespace scant::detail {

inline Status check_sound(const char* op, const char* arg, const View& v) {
  if (!v.present()) return refuse(op, arg, " is absent, but is required");
  if (v.defect() != nullptr) return refuse(op, arg, " ", v.shape(), " ", v.defect());
  return {};
}

inline Status check_device(const char* op, const char* arg, const View& v, Device device) {
  if (!v.present() || v.device() == device) return {};
  return refuse(op, arg, " is on device ", v.device(), ", but must be on ", device);
}

inline Status check_input(const char* op, const char* arg, const View& v, Device device) {
  SCANT_DETAIL_TRY(check_sound(op, arg, v));
  return check_device(op, arg, v, device);
}

// Taken from the shortest stride up, each axis must step over all those before it.
inline bool has_distinct_elements(const View& v) {
  if (v.contiguous()) return true;
  const auto step = [&](int axis) { return max(v.strides()[axis], -v.strides()[axis]); };
  for (int i = 0; i < v.rank(); ++i) {
    if (v.shape()[i] == 1) continue;
    int64_t inner = 0;
    for (int j = 0; j < v.rank(); ++j) {
      if (j != i && step(j) <= step(i)) inner += (v.shape()[j] - 1) * step(j);
    }
    if (step(i) <= inner) return false;
  }
  return true;
}

inline Status check_output(const char* op, const char* arg, const View& v, Device device) {
  SCANT_DETAIL_TRY(check_input(op, arg, v, device));
  if (has_distinct_elements(v)) return {};
  return refuse(op, arg, " ", v.shape(), " has strides ", v.strides(), ", but an output's elements must not overlap");
}

inline Status check_wide(const char* op, const char* arg, const View& v) {
  if (is_wide(v.dtype())) return {};
  return refuse(op, arg, " has dtype ", v.dtype(), ", but its format must be f32, f16 or bf16");
}

inline Status check_finite(const char* op, const char* arg, float value) {
  return magnitude_of(value) < f32_infinity ? Status() : refuse(op, arg, " is ", value, ", but must be finite");
}

inline Status check_matrix(const char* op, const char* arg, const View& v) {
  if (v.rank() == 2) return {};
  return refuse(op, arg, " has shape ", v.shape(), ", but must have 2 axes");
}

inline Status check_shape(const char* op, const char* arg, const View& v, const Dims& shape) {
  if (v.shape() == shape) return {};
  return refuse(op, arg, " has shape ", v.shape(), ", but must be ", shape);
}

}  // namespace scant::detail
