// SLA's sparse branch for a band of queries.

// Each tile of queries fetches its share of the next panel.
template <class Math>
void add_panel(SoftmaxBand<Math>& band, const RowLayout& layout, const KeyPanel& panel, const KeyPanel& next) {
  const int64_t k_share = next.count * layout.key_pitch / band.tiles();
  const int64_t v_share = next.count / per_word<Math> * layout.pitch / band.tiles();
  for (int64_t n = 0; n < band.tiles(); ++n)
    band.add(n * tile_rows, panel, {next.k + n * k_share, k_share, next.v + n * v_share, v_share});
}

// Leaves the results of queries [first, first + count) in the worker's sums, and writes their lse.
template <class Math>
void attend_sparsely(const AttentionTask& t, int64_t member, int64_t block, int64_t first, int64_t count) {
  const AttentionPlan& plan = t.plan;
  SoftmaxBand<Math> band(plan, plan.dim,
                         {t.own + plan.worker.queries, t.own + plan.worker.sums, t.own + plan.worker.weights}, count,
                         t.call.scale);
  const Matrix q = matrix_of(t.of_member(t.call.q, member));
  for (int64_t i = 0; i < count; i += lanes) {
    read_square(q, first + i, min(lanes, count - i), t.own + plan.worker.k, plan.pitch);
    band.take_queries(i, t.own + plan.worker.k);
  }
  KeyWalk walk(t, member, block);
  if (plan.packs) {
    for (KeyPanel next = packed_panel(t, walk); next.count != 0;) {
      const KeyPanel panel = std::exchange(next, packed_panel(t, walk));
      add_panel(band, plan, panel, next);
    }
  } else {
    const Matrix k = t.k();
    const Matrix v = t.v();
    for (KeyPanel panel{}; (panel = gathered_panel<Math>(t, k, v, walk)).count != 0;)
      add_panel(band, plan, panel, {panel.k, panel.v, 0});
  }
  band.finish(false);
  if (!t.call.lse.present()) return;
  const MutView lse = t.of_member(t.call.lse, member);
  for (int64_t i = 0; i < count; ++i)
    write(static_cast<uint8_t*>(lse.data()) + (first + i) * lse.strides()[0] * 4, band.log_sum_exp(i));
}
