// optimum-quanto stores weight._data and weight._scale, names that are marker enough.
#pragma once

#include "scant/io/checkpoint/scheme.hpp"

namespace scant::detail {

inline Scheme quanto_scheme() {
  Scheme scheme{"quanto's names", {fp8_per_tensor, fp8_per_row}};
  scheme.integers = {int8_by_tensor, int8_by_row};
  return scheme;
}

}  // namespace scant::detail
