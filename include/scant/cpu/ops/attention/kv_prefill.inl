// Attention over a KV cache for a band of one head's rows, on SLA's tiles. The query heads of a group lie side by side
// in the band, so they share each panel of keys, which is decoded from wherever its pages lie.

template <class Math>
void read_band_queries(const KvTask& t, SoftmaxBand<Math>& band) {
  const KvProblem& p = t.p;
  const int64_t pitch = t.at.keys.pitch;
  float* rows = t.own + t.at.k;
  for (int64_t i = 0; i < t.rows; i += lanes) {
    const int64_t count = min(lanes, t.rows - i);
    for (int64_t r = 0; r < count; ++r) {
      const int64_t row = t.first_row + i + r;
      read_rows(p.q.row(0, t.sequence.first + row / p.group, t.kv_head * p.group + row % p.group), 0, 1,
                rows + r * pitch, pitch);
    }
    clear(rows + count * pitch, (lanes - count) * pitch);
    for (int64_t c = 0; per_word<Math> == 2 && c < count * pitch; c += lanes)
      store(rows + c, round_to_bf16(load<F>(rows + c)) & 0xFFFF0000U);
    band.take_queries(i, rows);
  }
}

// Adds the part of a panel that a tile's queries see. `first_key` is the panel's.
template <class Math>
void add_visible(const KvTask& t, SoftmaxBand<Math>& band, int64_t tile, KeyPanel panel, int64_t first_key,
                 const int32_t (&spans)[2][band_queries]) {
  const int64_t last = min(tile + tile_rows, t.rows) - 1;
  panel.count = min(panel.count, spans[1][last] - first_key);
  if (panel.count <= 0 || spans[0][tile] >= first_key + panel.count) return;
  if (spans[0][last] <= first_key && spans[1][tile] >= first_key + panel.count) return band.add(tile, panel, {});
  int32_t seen[2 * tile_rows];
  for (int64_t i = 0; i < tile_rows; ++i) {
    for (int64_t side = 0; side < 2; ++side)
      seen[side * tile_rows + i] = static_cast<int32_t>(spans[side][min(tile + i, last)] - first_key);
  }
  band.add(tile, panel, {}, seen);
}

template <class Math>
void attend_band(const KvTask& t) {
  const KvProblem& p = t.p;
  const KvLayout& at = t.at;
  const int64_t pitch = at.keys.pitch;
  SoftmaxBand<Math> band(at.keys, p.v.dim, {t.own + at.queries, t.own + at.sums, t.own + at.weights}, t.rows, p.scale,
                         p.soft_cap);
  read_band_queries(t, band);
  int32_t spans[2][band_queries];  // of the keys that each row sees
  for (int64_t i = 0; i < t.rows; ++i) {
    const int64_t query = (t.first_row + i) / p.group;
    const KeySpan seen = p.visible(t.sequence, query, query);
    spans[0][i] = static_cast<int32_t>(seen.begin);
    spans[1][i] = static_cast<int32_t>(seen.end);
  }
  const int64_t end = min(t.keys.end, spans[1][t.rows - 1]);
  float* k = t.own + at.k;
  float* v = t.own + at.v;
  for (int64_t first = max(t.keys.begin, spans[0][0]); first < end; first += panel_keys) {
    const PageRuns pages(t, first, min(first + panel_keys, end));
    read_cache(p.k, p.k_scale, pages, t.kv_head, k, pitch);
    read_cache(p.v, p.v_scale, pages, t.kv_head, v, pitch);
    pack_along<Math>(k, pages.keys, at.keys, k);
    pack_across<Math>(v, pages.keys, at.values, v);
    const PageRuns next(t, first + panel_keys, min(first + 2 * panel_keys, end));
    CachePrefetcher next_k(p.k, next, t.kv_head, 1, band.tiles(), runs_of(t, 0));
    CachePrefetcher next_v(p.v, next, t.kv_head, 1, band.tiles(), runs_of(t, 1));
    for (int64_t tile = 0; tile < t.rows; tile += tile_rows) {
      next_k.fetch();
      next_v.fetch();
      add_visible(t, band, tile, {k, v, pages.keys}, first, spans);
    }
  }
  band.finish(true);
  for (int64_t tile = 0; tile < t.rows; tile += tile_rows) {
    const int64_t height = tile_height(tile, t.rows);
    for (int64_t c = 0; c < p.v.dim; c += lanes)
      transpose_rows(band.sums(tile) + c * height, height, height, k + c, pitch);
    for (int64_t i = tile; i < min(tile + tile_rows, t.rows); ++i) {
      const int64_t row = t.first_row + i;
      write_result(t, row / p.group, t.kv_head * p.group + row % p.group, k + (i - tile) * pitch,
                   needs_lse(t) ? band.log_sum_exp(i) : 0.0F);
    }
  }
}
