// Rows of a KV cache: where they lie, reading and appending them, and the way from results to `out`.

// Calls visit(decoder) with that of a cache's dtype.
template <class Visitor>
SCANT_DETAIL_INLINE void visit_cache(DType dtype, const Visitor& visit) {
  if (dtype == DType::e4m3) return visit(E4m3Decoder{});
  if (dtype == DType::e5m2) return visit(E5m2Decoder{});
  visit_dense(dtype, visit);
}

// Consecutive slots of one page.
struct PageRun {
  int64_t page;
  int64_t slot;
  int64_t count;
};

// Up to panel_keys keys of a sequence, page by page.
struct PageRuns {
  PageRuns(const KvTask& t, int64_t first, int64_t end) : keys(max(end - first, 0)) {
    if (keys == 0) return;
    const int64_t size = t.p.page_size;
    for (int64_t entry = first / size, slot = first % size; first < end; ++entry, slot = 0) {
      runs[count] = {t.p.page_of(t.sequence.index, entry), slot, min(size - slot, end - first)};
      first += runs[count++].count;
    }
  }

  const PageRun* begin() const { return runs; }
  const PageRun* end() const { return runs + count; }

  int64_t keys;
  int64_t count = 0;
  PageRun runs[panel_keys];
};

// One head's rows as floats, times their scales. Each is followed by zeros, up to a multiple of 2 * lanes.
inline void read_cache(const HeadRows& side, const HeadRows& scales, const PageRuns& pages, int64_t head, float* out,
                       int64_t pitch) {
  for (const PageRun& run : pages) {
    const Matrix rows{
        side.at(run.page, run.slot, head), run.count, side.dim, side.slot_step, side.col_step, unscaled(side.dtype)};
    visit_cache(side.dtype,
                [&](auto decoder) { read_rows_as<decltype(decoder), false>(rows, 0, run.count, out, pitch); });
    for (int64_t i = 0; scales.data != nullptr && i < run.count; ++i)
      scale_row(out + i * pitch, side.dim, floats(read<float>(scales.at(run.page, run.slot + i, head))));
    out += run.count * pitch;
  }
}

// Brings the next keys' rows into L2, a few lines at a time and in the order in which they lie.
class CachePrefetcher {
 public:
  // For heads [head, head + heads), in `calls` calls of share() or fetch(). `memory` has room for a run for each row.
  CachePrefetcher(const HeadRows& side, const PageRuns& pages, int64_t head, int64_t heads, int64_t calls,
                  ByteRun* memory)
      : next_(memory), end_(memory) {
    const int64_t row_bytes = side.dim * side.col_step;
    if (side.col_step != size_of(side.dtype)) return;
    const bool by_heads = side.head_step > side.slot_step;
    const int64_t inner_step = by_heads ? side.slot_step : side.head_step;
    for (const PageRun& run : pages) {
      const int64_t inner = by_heads ? run.count : heads;
      const int64_t together = inner_step == row_bytes ? inner : 1;
      for (int64_t i = 0; i < (by_heads ? heads : run.count); ++i) {
        const uint8_t* first = side.at(run.page, run.slot + (by_heads ? 0 : i), head + (by_heads ? i : 0));
        for (int64_t j = 0; j < inner; j += together) add(first + j * inner_step, together * row_bytes);
      }
    }
    share_ = ceil_div(pages.keys * heads * row_bytes, calls);
  }

  // One call's share, for a loop to prefetch in so many steps, since a burst would stall the core. What does not follow
  // on from the share's start is prefetched at once.
  StridedPrefetch<> share(int64_t steps) {
    const ByteRun first = take(share_);
    for (int64_t left = share_ - (first.end - first.begin); left > 0 && next_ != end_;) {
      const ByteRun rest = take(left);
      prefetch_bytes(rest.begin, 0, rest.end - rest.begin);
      left -= rest.end - rest.begin;
    }
    // With nothing ahead it prefetches this object, since an address that is not mapped would cost a page walk.
    return {first.begin != nullptr ? first.begin : static_cast<const void*>(this), 0,
            ceil_div(first.end - first.begin, steps)};
  }

  void fetch() {
    const StridedPrefetch<> all = share(1);
    prefetch_bytes(all.base, 0, all.step);
  }

 private:
  void add(const uint8_t* begin, int64_t bytes) {
    if (end_ == next_ || end_[-1].end != begin) end_++->begin = begin;
    end_[-1].end = begin + bytes;
  }

  ByteRun take(int64_t bytes) {
    if (next_ == end_) return {};
    const ByteRun part{next_->begin, next_->begin + min(bytes, next_->end - next_->begin)};
    next_->begin = part.end;
    if (part.end == next_->end) ++next_;
    return part;
  }

  ByteRun* next_;
  ByteRun* end_;
  int64_t share_ = 0;
};

inline ByteRun* runs_of(const KvTask& t, int side) {
  return static_cast<ByteRun*>(static_cast<void*>(t.own + t.at.runs)) + side * t.p.kv_heads * panel_keys;
}

inline bool is_minus_infinity(float x) { return bits_of(x) == KvProblem::minus_infinity_bits; }

// The lse of a row's parts and its sink.
inline float joined_lse(const uint8_t* part_lse, int64_t step, int64_t count, float sink) {
  const auto lse_of = [&](int64_t part) { return part < count ? read<float>(part_lse + part * step) : sink; };
  float top = -FLT_MAX;
  for (int64_t part = 0; part <= count; ++part) top = lse_of(part) > top ? lse_of(part) : top;
  float total = 0;
  for (int64_t part = 0; part <= count; ++part)
    total += is_minus_infinity(lse_of(part)) ? 0.0F : std::exp(lse_of(part) - top);
  return log_sum(top, total);
}

inline void merge_rows(const SinkMerge& job, const Block& block) {
  const MergeProblem& p = job.p;
  alignas(cache_line) float sums[chunk];
  alignas(cache_line) float values[chunk];
  for (int64_t token = block.row; token < block.row_end; ++token) {
    for (int64_t head = block.col; head < block.col_end; ++head) {
      const uint8_t* part_lse = p.count != 0 ? p.part_lse.at(0, token, head) : nullptr;
      const float lse = joined_lse(part_lse, p.part_lse.page_step, p.count, KvProblem::sink_of(job.sinks, head));
      for (int64_t col = 0; col < p.out.dim; col += chunk) {
        const Piece piece{0, col, min(chunk, p.out.dim - col)};
        for (int64_t c = 0; c < piece.count; c += lanes) store(sums + c, F{});
        for (int64_t part = 0; part < p.count; ++part) {
          const auto own = read<float>(part_lse + part * p.part_lse.page_step);
          if (is_minus_infinity(own)) continue;
          widen(p.parts.row(part, token, head), piece, Fold::none, values);
          const F weight = floats(std::exp(own - lse));
          for (int64_t c = 0; c < piece.count; c += lanes)
            store(sums + c, multiply_add(load<F>(values + c), weight, load<F>(sums + c)));
        }
        write_dense_piece(sums, p.out.row(0, token, head), piece);
      }
      if (p.lse.data != nullptr) write(p.lse.at(0, token, head), lse);
    }
  }
}

inline bool needs_lse(const KvTask& t) {
  return t.partial != nullptr || t.p.sinks.data != nullptr || t.p.lse.data != nullptr;
}

// Delivers one row of a task's results, whose values it may change.
inline void write_result(const KvTask& t, int64_t query, int64_t head, float* values, float lse) {
  const KvProblem& p = t.p;
  if (t.partial != nullptr) {
    float* to = t.partial + query * t.at.partial_words + head * t.at.values.pitch;
    std::memcpy(to, values, static_cast<std::size_t>(4 * p.v.dim));
    to[t.at.values.pitch - 1] = lse;
    return;
  }
  if (p.sinks.data != nullptr) {
    const float own = lse;
    lse = joined_lse(reinterpret_cast<const uint8_t*>(&own), 0, 1, KvProblem::sink_of(p.sinks, head));
    if (!is_minus_infinity(own)) scale_row(values, p.v.dim, floats(std::exp(own - lse)));
  }
  const MutMatrix out = p.out.row(0, t.sequence.first + query, head);
  for (int64_t col = 0; col < out.cols; col += chunk)
    write_dense_piece(values + col, out, {0, col, min(chunk, out.cols - col)});
  if (p.lse.data != nullptr) write(p.lse.at(0, t.sequence.first + query, head), lse);
}

inline void append_row(const AppendProblem::Side& side, int64_t token, int64_t head, int64_t page, int64_t slot) {
  const Matrix from = side.from.row(0, token, head);
  const MutMatrix to = side.to.row(page, slot, head);
  float scale[1] = {side.given_scale.data != nullptr ? read<float>(side.given_scale.at(0, 0, head)) : 1.0F};
  if (side.made_scale.data != nullptr) {
    scale[0] = f32_scale(dense_amax(from, {0, 0, from.cols}), largest_value(side.to.dtype));
    write(side.made_scale.at(page, slot, head), scale[0]);
  }
  for (int64_t col = 0; col < from.cols; col += chunk) {
    const Piece piece{0, col, min(chunk, from.cols - col)};
    const FloatBatch batch(from, piece, Fold::none);
    if (is_wide(side.to.dtype)) {
      write_dense_piece(batch.values, to, piece);
    } else {
      write_codes(batch, {scale, whole_row_shift}, to, piece, {0, true});
    }
  }
}

inline void append_rows(const AppendProblem& p, const Block& block) {
  for (int64_t token = block.row; token < block.row_end; ++token) {
    const int64_t slot = read<int32_t>(p.slots.at(0, 0, token));
    for (int64_t head = block.col; head < block.col_end && slot >= 0; ++head) {
      for (const AppendProblem::Side& side : p.sides)
        append_row(side, token, head, slot / p.page_size, slot % p.page_size);
    }
  }
}
