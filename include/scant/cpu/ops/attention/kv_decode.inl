// Attention over a KV cache for a single token, which memory bounds. A task takes all heads through some keys, a panel
// at a time, so it reads each page once and in order. Vectors lie along the head size, and are decoded in registers.
//
// Query heads go in quads. Their scores lie as [key][4], so a vector holds lanes / 4 keys.

inline constexpr int64_t keys_in_vector = lanes / dot_rows_together;

// One head's rows of a panel, at rows[key] + offset. The last is repeated up to a whole vector of keys.
struct DotPanel {
  const uint8_t* const* rows;
  int64_t offset;
  int64_t count;
  int64_t dim;  // whole pairs of vectors
  int64_t pitch;
};

// The cache lines in a pair of vectors of so many keys.
template <class Decoder>
constexpr int64_t lines_in(int64_t keys) {
  return ceil_div(keys * 2 * lanes * Decoder::bits / 8, cache_line);
}

template <class Decoder>
SCANT_DETAIL_NOINLINE void score_keys(const DotPanel& panel, const float* q, float* scores, CachePrefetcher& next) {
  constexpr int64_t lines = lines_in<Decoder>(keys_in_vector);
  const int64_t pitch = panel.pitch;
  const int64_t dim = panel.dim;
  StridedPrefetch<> ahead = next.share(dot_panel_keys / keys_in_vector * lines * (dim / (2 * lanes)));
  for (int64_t key = 0; key < panel.count; key += keys_in_vector) {
    const uint8_t* rows[keys_in_vector];
    SCANT_DETAIL_UNROLL
    for (int64_t j = 0; j < keys_in_vector; ++j) rows[j] = panel.rows[key + j] + panel.offset;
    F sums[lanes] = {};
    for (int64_t d = 0; d < dim; d += 2 * lanes) {
      SCANT_DETAIL_UNROLL
      for (int64_t i = 0; i < lines; ++i) ahead.iteration(d);
      Pair k[keys_in_vector];
      SCANT_DETAIL_UNROLL
      for (int64_t j = 0; j < keys_in_vector; ++j)
        k[j] = Decoder::decode(rows[j] + d * (Decoder::bits / 8), Nibbles::low_first);
      SCANT_DETAIL_UNROLL
      for (int64_t i = 0; i < 2 * dot_rows_together; ++i) {
        const int64_t r = i % dot_rows_together;
        const bool is_low = i < dot_rows_together;
        const F query = compiler_barrier(load<F>(q + r * pitch + d + (is_low ? 0 : lanes)));
        SCANT_DETAIL_UNROLL
        for (int64_t j = 0; j < keys_in_vector; ++j)
          sums[j * dot_rows_together + r] =
              multiply_add(is_low ? k[j].low : k[j].high, query, sums[j * dot_rows_together + r]);
      }
    }
    store(scores + key * dot_rows_together, reduce_each<Reduce::sum>(sums));
  }
}

// sums[r] = sums[r] * keep[r] + the sum over the keys of weights[key][r] * v[key].
template <class Decoder>
SCANT_DETAIL_NOINLINE void add_values(const DotPanel& panel, const float* weights, const float* keep, float* sums,
                                      CachePrefetcher& next) {
  constexpr int64_t lines = lines_in<Decoder>(keys_in_vector);
  StridedPrefetch<> ahead = next.share(dot_panel_keys / keys_in_vector * lines * (panel.dim / (2 * lanes)));
  const int64_t pitch = panel.pitch;
  const uint8_t* const* rows = panel.rows;
  for (int64_t d = 0; d < panel.dim; d += 2 * lanes) {
    const int64_t offset = panel.offset + d * (Decoder::bits / 8);
    Pair own[dot_rows_together];
    SCANT_DETAIL_UNROLL
    for (int64_t r = 0; r < dot_rows_together; ++r)
      own[r] = {load<F>(sums + r * pitch + d) * keep[r], load<F>(sums + r * pitch + d + lanes) * keep[r]};
    for (int64_t first = 0; first < panel.count; first += keys_in_vector) {
      SCANT_DETAIL_UNROLL
      for (int64_t i = 0; i < lines; ++i) ahead.iteration(d);
      SCANT_DETAIL_UNROLL
      for (int64_t j = 0; j < keys_in_vector; ++j) {
        const int64_t key = first + j;
        const Pair v = Decoder::decode(rows[key] + offset, Nibbles::low_first);
        SCANT_DETAIL_UNROLL
        for (int64_t r = 0; r < dot_rows_together; ++r) {
          const F weight = floats(weights[key * dot_rows_together + r]);
          own[r] = {multiply_add(v.low, weight, own[r].low), multiply_add(v.high, weight, own[r].high)};
        }
      }
    }
    SCANT_DETAIL_UNROLL
    for (int64_t r = 0; r < dot_rows_together; ++r) {
      store(sums + r * pitch + d, own[r].low);
      store(sums + r * pitch + d + lanes, own[r].high);
    }
  }
}

// k or v, as a task reads it. Rows that are strided or ragged go through a copy in f32. e4m3 goes through one in
// f16, which is quicker than decoding it among the products, and leaves its gain to the factor.
class DotSide {
 public:
  DotSide(const HeadRows& side, const HeadRows& scales, float* staging, int64_t pitch)
      : side_(side),
        scales_(scales),
        staging_(staging),
        in_place_(side.col_step == size_of(side.dtype) && side.dim % (2 * lanes) == 0),
        in_halves_(in_place_ && side.dtype == DType::e4m3),
        panel{rows_, 0, 0, pad_to(side.dim, 2 * lanes), pitch} {
    visit_cache(in_halves_ ? DType::f16 : (in_place_ ? side.dtype : DType::f32), [this](auto decoder) {
      using Decoder = decltype(decoder);
      if constexpr (!std::is_same_v<Decoder, E4m3Decoder>) {
        score = score_keys<Decoder>;
        add = add_values<Decoder>;
      }
    });
  }
  DotSide(const DotSide&) = delete;
  DotSide& operator=(const DotSide&) = delete;

  void start_panel(const PageRuns& pages) {
    panel.count = 0;
    for (const PageRun& run : pages) {
      for (int64_t i = 0; i < run.count; ++i, ++panel.count)
        rows_[panel.count] = in_place_ && !in_halves_
                                 ? side_.at(run.page, run.slot + i, 0)
                                 : reinterpret_cast<const uint8_t*>(staging_ + panel.count * panel.pitch);
    }
    for (int64_t key = panel.count; key % keys_in_vector != 0; ++key) rows_[key] = rows_[key - 1];
  }

  void start_head(const PageRuns& pages, int64_t head) {
    if (!in_place_) return read_cache(side_, scales_, pages, head, staging_, panel.pitch);
    panel.offset = in_halves_ ? 0 : head * side_.head_step;
    if (in_halves_) copy_as_halves(pages, head);
    if (!has_token_scales()) return;
    float* to = token_scales_;
    for (const PageRun& run : pages) {
      for (int64_t i = 0; i < run.count; ++i, to += dot_rows_together) {
        const auto scale = read<float>(scales_.at(run.page, run.slot + i, head));
        for (int64_t r = 0; r < dot_rows_together; ++r) to[r] = scale;
      }
    }
    std::fill(to, token_scales_ + pad_to(panel.count, keys_in_vector) * dot_rows_together, 0.0F);
  }

  // What a head's products must still be multiplied by, besides the scales of their tokens.
  float factor(int64_t head) const {
    if (!in_place_) return 1.0F;
    const float scale = scales_.data != nullptr && !has_token_scales() ? read<float>(scales_.at(0, 0, head)) : 1.0F;
    return side_.dtype == DType::e4m3 ? scale * E4m3Decoder::gain : scale;
  }

  void scale_by_token(float* scores) const {
    for (int64_t i = 0; has_token_scales() && i < panel.count * dot_rows_together; i += lanes)
      store(scores + i, load<F>(scores + i) * load<F>(token_scales_ + i));
  }

 private:
  void copy_as_halves(const PageRuns& pages, int64_t head) const {
    const int64_t dim = panel.dim;
    const int64_t pitch = panel.pitch;
    const int64_t step = side_.slot_step;
    float* to = staging_;
    for (const PageRun& run : pages) {
      const uint8_t* from = side_.at(run.page, run.slot, head);
      for (int64_t i = run.count; i > 0; --i, to += pitch) {
        for (int64_t d = 0; d < dim; d += 2 * lanes) store(to + d / 2, E4m3Decoder::load_as_f16(from + d));
        if (i > 1) from += step;
      }
    }
  }

  bool has_token_scales() const { return in_place_ && (scales_.page_step != 0 || scales_.slot_step != 0); }

  const HeadRows& side_;
  const HeadRows& scales_;
  float* staging_;
  bool in_place_;
  bool in_halves_;
  const uint8_t* rows_[dot_panel_keys] = {};
  float token_scales_[dot_panel_keys * dot_rows_together] = {};

 public:
  DotPanel panel;
  decltype(&score_keys<F32Decoder>) score = nullptr;
  decltype(&add_values<F32Decoder>) add = nullptr;
};

// Turns a quad's products into weights, in place. `state` has a vector of maxima, and one of totals whose keys are yet
// to be added up. Returns what the earlier weights shrink by.
SCANT_DETAIL_INLINE F weigh_quad(float* scores, int64_t keys, float factor, float soft_cap, float* state) {
  const int64_t count = keys * dot_rows_together;
  const F old_max = load<F>(state);
  F top = old_max;
  for (int64_t i = 0; i < count; i += lanes) {
    F logit = load<F>(scores + i) * factor;
    if (soft_cap != 0) logit = soft_capped(logit, floats(1 / soft_cap), floats(soft_cap));
    if (count - i < lanes)
      logit = as<F>(select(first_lanes(count - i), as<I>(logit), splat_u32(KvProblem::minus_infinity_bits)));
    store(scores + i, logit);
    top = larger(logit, top);
  }
  float quads[lanes];
  store(quads, top);
  SCANT_DETAIL_UNROLL
  for (int64_t i = 0; i < lanes; i += dot_rows_together) top = larger(as<F>(repeat_16_bytes(quads + i)), top);
  F total{};
  for (int64_t i = 0; i < count; i += lanes) {
    const F weight = power_of_two((load<F>(scores + i) - top) * log2_e);
    store(scores + i, weight);
    total += weight;
  }
  const F keep = power_of_two((old_max - top) * log2_e);
  store(state, top);
  store(state + lanes, multiply_add(load<F>(state + lanes), keep, total));
  return keep;
}

inline void attend_token(const KvTask& t) {
  const KvProblem& p = t.p;
  const int64_t pitch = t.at.keys.pitch;
  const int64_t quads = ceil_div(p.group, dot_rows_together);  // of a head of k
  const auto row_of = [&](int64_t head) { return head / p.group * quads * dot_rows_together + head % p.group; };
  float* queries = t.own + t.at.queries;
  float* sums = t.own + t.at.sums;
  float* states = t.own + t.at.maxima;
  float* scores = t.own + t.at.weights;
  if (p.group % dot_rows_together != 0) clear(queries, p.kv_heads * quads * dot_rows_together * pitch);
  clear(sums, p.kv_heads * quads * dot_rows_together * pitch);
  for (int64_t head = 0; head < p.kv_heads; ++head) {
    const Matrix group{p.q.at(0, t.sequence.first, head * p.group),
                       p.group,
                       p.q.dim,
                       p.q.head_step,
                       p.q.col_step,
                       unscaled(p.q.dtype)};
    read_rows(group, 0, p.group, queries + row_of(head * p.group) * pitch, pitch);
  }
  for (int64_t quad = 0; quad < p.kv_heads * quads; ++quad)
    store(states + 2 * lanes * quad, Pair{floats(-FLT_MAX), F{}});

  DotSide k(p.k, p.k_scale, t.own + t.at.k, pitch);
  DotSide v(p.v, p.v_scale, t.own + t.at.v, pitch);
  for (int64_t first = t.keys.begin; first < t.keys.end; first += dot_panel_keys) {
    const PageRuns pages(t, first, min(first + dot_panel_keys, t.keys.end));
    const PageRuns next(t, first + dot_panel_keys, min(first + 2 * dot_panel_keys, t.keys.end));
    CachePrefetcher next_k(p.k, next, 0, p.kv_heads, p.kv_heads * quads, runs_of(t, 0));
    CachePrefetcher next_v(p.v, next, 0, p.kv_heads, p.kv_heads * quads, runs_of(t, 1));
    k.start_panel(pages);
    v.start_panel(pages);
    for (int64_t head = 0; head < p.kv_heads; ++head) {
      k.start_head(pages, head);
      v.start_head(pages, head);
      for (int64_t quad = head * quads; quad < (head + 1) * quads; ++quad) {
        k.score(k.panel, queries + quad * dot_rows_together * pitch, scores, next_k);
        k.scale_by_token(scores);
        float keep[lanes];
        store(keep, weigh_quad(scores, pages.keys, p.scale * k.factor(head), p.soft_cap, states + 2 * lanes * quad));
        v.scale_by_token(scores);
        v.add(v.panel, scores, keep, sums + quad * dot_rows_together * pitch, next_v);
      }
    }
  }

  for (int64_t head = 0; head < p.kv_heads * p.group; ++head) {
    const int64_t row = row_of(head);
    const float* state = states + 2 * lanes * (row / dot_rows_together) + row % dot_rows_together;
    float total = 0;
    for (int64_t i = 0; i < lanes; i += dot_rows_together) total += state[lanes + i];
    if (bits_of(total) != 0) scale_row(sums + row * pitch, p.v.dim, floats(v.factor(head / p.group) / total));
    write_result(t, 0, head, sums + row * pitch, needs_lse(t) ? log_sum(state[0], total) : 0.0F);
  }
}
