// Keys and values as the products take them, and the walk over those that a query block lists.

// One pass over a part of k and v both packs it and sums its linear state.
template <class Math>
void read_keys(const AttentionTask& t, int64_t part) {
  const AttentionPlan& plan = t.plan;
  const Matrix k = t.k();
  const Matrix v = t.v();
  float* k_rows = t.own + plan.worker.k;
  float* v_rows = t.own + plan.worker.v;
  float* state = t.shared + plan.head.states + (plan.linear ? part * plan.state_size() : 0);
  if (plan.linear) clear(state, plan.state_size());
  const int64_t end = min((part + 1) * plan.part_keys, plan.keys);
  for (int64_t first = part * plan.part_keys; first < end; first += panel_keys) {
    const int64_t count = min(panel_keys, end - first);
    read_rows(k, first, count, k_rows, plan.pitch);
    read_rows(v, first, count, v_rows, plan.pitch);
    float* values = plan.packs ? t.packed_v(first) : v_rows;
    pack_across<Math>(v_rows, count, plan, values);
    if (plan.packs) pack_along<Math>(k_rows, count, plan, t.packed_k(first));
    if (plan.linear) add_to_state<Math>(t, k_rows, values, count, state);
  }
}

// Consecutive keys.
struct KeyRange {
  int64_t first;
  int64_t count;
};

// The keys of one query block, in the order of its lut.
class KeyWalk {
 public:
  KeyWalk(const AttentionTask& t, int64_t member, int64_t block) : plan_(t.plan), block_(block) {
    if (plan_.dense) {
      rest_ = {0, plan_.keys};
    } else {
      lut_ = matrix_of(plan_.chooses ? View(t.own_lut(member)) : t.of_member(t.call.lut, member));
    }
  }

  // At most `limit` keys, and none once all are taken.
  KeyRange take(int64_t limit) {
    while (rest_.count == 0 && listed_ < lut_.cols) {
      const int64_t first = read<int32_t>(lut_.at(block_, listed_++)) * plan_.block_k;
      if (first >= 0) rest_ = {first, min(plan_.block_k, plan_.keys - first)};
    }
    const KeyRange range{rest_.first, min(limit, rest_.count)};
    rest_ = {range.first + range.count, rest_.count - range.count};
    return range;
  }

 private:
  const AttentionPlan& plan_;
  Matrix lut_;
  int64_t block_;
  int64_t listed_ = 0;
  KeyRange rest_{0, 0};
};

inline KeyPanel packed_panel(const AttentionTask& t, KeyWalk& walk) {
  const KeyRange range = walk.take(panel_keys);
  return {t.packed_k(range.first), t.packed_v(range.first), range.count};
}

// Fills a panel from as many blocks as it takes.
template <class Math>
KeyPanel gathered_panel(const AttentionTask& t, const Matrix& k, const Matrix& v, KeyWalk& walk) {
  const AttentionPlan& plan = t.plan;
  float* k_rows = t.own + plan.worker.k;
  float* v_rows = t.own + plan.worker.v;
  int64_t count = 0;
  for (KeyRange range{}; (range = walk.take(panel_keys - count)).count != 0; count += range.count) {
    read_rows(k, range.first, range.count, k_rows + count * plan.pitch, plan.pitch);
    read_rows(v, range.first, range.count, v_rows + count * plan.pitch, plan.pitch);
  }
  pack_along<Math>(k_rows, count, plan, k_rows);
  pack_across<Math>(v_rows, count, plan, v_rows);
  return {k_rows, v_rows, count};
}
