// For the ops that take one matrix or a stack of experts, whose tensors all have one more axis in front.
#pragma once

#include <cstdint>

#include "scant/core/checks.hpp"

namespace scant::detail {

inline Status check_matrix_or_stack(const char* op, const char* arg, const View& v) {
  if (v.rank() == 2 || (v.rank() == 3 && v.shape()[0] > 0)) return {};
  return refuse(op, arg, " has shape ", v.shape(), ", but must have 2 axes, or 3 for a stack of one or more experts");
}

// The last two sizes.
inline Dims matrix_shape(const View& v) { return {v.shape()[v.rank() - 2], v.shape()[v.rank() - 1]}; }

// The matrices that a view holds, and the share that each of them has in a tensor beside it.
class Matrices {
 public:
  explicit Matrices(const View& v) : experts_(v.rank() == 3 ? max(v.shape()[0], 0) : 0) {}

  bool is_stack() const { return experts_ != 0; }
  int64_t count() const { return max(experts_, 1); }

  // A tensor's shape, given that of each matrix's share.
  Dims whole(const Dims& share) const {
    Dims shape = is_stack() ? Dims{experts_} : Dims();
    for (const int64_t size : share) shape.push_back(size);
    return shape;
  }

  template <class Void>
  BasicView<Void> share(const BasicView<Void>& v, int64_t i) const {
    return is_stack() && v.rank() > 0 ? v.at(i) : v;
  }

  bool has_one_each(const View& v) const { return v.size() == count() && (count() == 1 || v.shape()[0] == count()); }

 private:
  int64_t experts_;
};

}  // namespace scant::detail
