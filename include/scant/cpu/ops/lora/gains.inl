// DoRA's gains on the rows of x or of the base product: one pass, bound by memory.

inline void apply_row_gains(const LoraGainProblem& p, int64_t row) {
  const int64_t id = p.adapters.id_of(row);
  const SlotState slot = id < 0 ? SlotState() : p.adapters.slot(id);
  const bool has_gains = slot.side == p.side;
  if (!has_gains && p.side == gains_out) return;
  const Matrix gains = Factor{slot.gains, 0, 4, DType::f32}.matrix(1, p.to.cols);
  const float share = p.strength * slot.scale;
  const OutputWriter writer(p.to, p.bias);
  const OutputRow to{row, 0, 1.0F};
  alignas(cache_line) float values[chunk];
  alignas(cache_line) float other[chunk];
  for (int64_t col = 0; col < p.to.cols; col += chunk) {
    const int64_t count = min(chunk, p.to.cols - col);
    widen(p.from, {row, col, count}, Fold::none, values);
    if (p.bias.rows != 0) {
      widen(p.bias, {0, col, count}, Fold::none, other);
      for (int64_t i = 0; i < count; i += lanes) store(values + i, load<F>(values + i) - load<F>(other + i));
    }
    if (has_gains) {
      widen(gains, {0, col, count}, Fold::none, other);
      for (int64_t i = 0; i < count; i += lanes)
        store(values + i, load<F>(values + i) * multiply_add(load<F>(other + i), floats(share), floats(1 - share)));
    }
    writer.write({&to, 1, col, count, values});
  }
}

// A task has about this many values, which repay starting a thread.
inline constexpr int64_t gain_task_values = 1 << 15;

inline void apply_task_gains(const void* problem, int64_t task, int /*worker*/) {
  const auto& p = *static_cast<const LoraGainProblem*>(problem);
  const int64_t height = ceil_div(gain_task_values, p.to.cols);
  for (int64_t row = task * height; row < min((task + 1) * height, p.to.rows); ++row) apply_row_gains(p, row);
}

template <class = void>
Status apply_gains(const ContextState& state, const LoraGainProblem& p) {
  const int64_t tasks = ceil_div(p.to.rows, ceil_div(gain_task_values, p.to.cols));
  for_each_item(state.executor(), worker_count(state.executor()), tasks, apply_task_gains, &p);
  return {};
}
