// Rows grouped by id, on the host: the rows of one adapter, or of one expert, come to lie side by side.
#pragma once

#include <algorithm>
#include <cstdint>

#include "scant/core/arena.hpp"

namespace scant::detail {

// Places [first, first + rows) of the sorted order.
struct RowGroup {
  int64_t first;
  int64_t rows;
  int64_t id;
};

class RowGroups {
 public:
  // Its table, for up to `capacity` rows, lies in the arena. Fewer than 2^31 rows fit.
  RowGroups(int64_t capacity, Arena& arena) : keys_(arena.take<int64_t>(capacity)) {}

  // Sorts rows [0, rows) by id_of(row), from -1 to below 2^31, and rows of one id by their index. Then calls
  // use(group) for each id that has rows, in rising order.
  template <class IdOf, class Use>
  void sort(int64_t rows, const IdOf& id_of, const Use& use) {
    for (int64_t i = 0; i < rows; ++i) keys_[i] = (int64_t{id_of(i)} + 1) << row_bits | i;
    if (!std::is_sorted(keys_, keys_ + rows)) std::sort(keys_, keys_ + rows);
    for (int64_t begin = 0, end = 0; begin < rows; begin = end) {
      while (end < rows && keys_[end] >> row_bits == keys_[begin] >> row_bits) ++end;
      use(RowGroup{begin, end - begin, (keys_[begin] >> row_bits) - 1});
    }
  }

  // The row at a place of the sorted order.
  int64_t row(int64_t place) const { return keys_[place] & ((int64_t{1} << row_bits) - 1); }

 private:
  static constexpr int row_bits = 31;

  int64_t* keys_;  // the id above the row, so that sorting them is stable
};

}  // namespace scant::detail
