// Runs attention over a KV cache: cuts each sequence into tasks, and merges those that share their queries.
// Only a sequence's own lengths decide where its keys are cut, so neither threads nor other sequences change a bit.
#pragma once

#include <cstdint>

#include "scant/cpu/ops/attention/plan.hpp"
#include "scant/ops/attention/kernels.hpp"

namespace scant::detail {
inline namespace SCANT_DETAIL_BUILD {

// A single token takes the dot kernel, up to this many query heads for each head of k. That goes through them in
// quads, and through the keys in panels.
inline constexpr int64_t max_dot_group = 16;
inline constexpr int64_t dot_rows_together = 4;
inline constexpr int64_t dot_panel_keys = 16;
// The most parts of a sequence, times its queries.
inline constexpr int64_t max_kv_parts = 64;

// Bytes [begin, end) of a cache.
struct ByteRun {
  const uint8_t* begin;
  const uint8_t* end;
};

// Where the scratch memory's parts lie, in words.
struct KvLayout {
  KvLayout(const KvProblem& p, const AttentionTiling& tiling)
      : keys(p.k.dim, max(p.k.dim, p.v.dim), tiling.per_word),
        values(p.v.dim, max(p.k.dim, p.v.dim), tiling.per_word),
        partial_words(p.kv_heads * p.group * values.pitch) {
    const int64_t dot_rows = p.group <= max_dot_group ? p.kv_heads * pad_to(p.group, dot_rows_together) : 0;
    const auto take = [this](int64_t words) {
      return std::exchange(worker_words, worker_words + pad_to(words, cache_line / 4));
    };
    k = take(panel_keys * keys.pitch);
    v = take(panel_keys * keys.pitch);
    queries = take(max(band_queries, dot_rows) * keys.pitch);
    sums = take(max(band_queries, dot_rows) * keys.pitch);
    weights = take(panel_keys * tiling.tile_rows);
    maxima = take(2 * dot_rows / dot_rows_together * tiling.lanes);
    runs = take(2 * p.kv_heads * panel_keys * int64_t{sizeof(ByteRun)} / 4);
  }

  // The partial results of a wave come first.
  int64_t pool_words() const { return 2 * max_kv_parts * partial_words; }
  int64_t bytes(int workers) const { return 4 * (pool_words() + workers * worker_words); }

  RowLayout keys;
  RowLayout values;
  int64_t partial_words;  // of one query in one part: a row for each head, whose last word is its lse
  int64_t k = 0, v = 0, queries = 0, sums = 0, weights = 0, maxima = 0, runs = 0;
  int64_t worker_words = 0;
};

// Some keys of a sequence, for a band of one head's rows, or for all heads of its one token. A head's rows count
// through its queries and then through its group.
struct KvTask {
  const KvProblem& p;
  const KvLayout& at;
  KvSequence sequence;
  KeySpan keys;
  int64_t kv_head;
  int64_t first_row;
  int64_t rows;
  float* partial;  // where the part's results go, or null for `out` itself
  float* own;      // the worker's scratch memory
};

struct SinkMerge {
  MergeProblem p;
  HeadRows sinks;
};

// One ISA's kernels. The blocks of the last two are tokens by heads.
struct KvSteps {
  void (*attend_band)(const KvTask&);
  void (*attend_token)(const KvTask&);
  void (*merge)(const SinkMerge&, const Block&);
  void (*append)(const AppendProblem&, const Block&);
};

inline void merge_parts(const Executor& executor, const KvSteps& steps, const SinkMerge& job) {
  const MergeProblem& p = job.p;
  const int64_t rows = max(values_per_item / 4 / (max(p.count, 1) * p.out.dim), 1);
  for_each_block(executor, p.tokens, p.heads, max(rows / p.heads, 1), rows, steps.merge, job);
}

class KvDriver {
 public:
  KvDriver(const Executor& executor, const KvProblem& p, const AttentionTiling& tiling, const KvSteps& steps,
           uint8_t* scratch)
      : executor_(executor),
        p_(p),
        at_(p, tiling),
        steps_(steps),
        pool_(static_cast<float*>(static_cast<void*>(scratch))) {}

  // Sequences go in waves, which the pool of partial results bounds.
  void run() {
    for (int64_t b = 0; b < p_.sequences; ++b) {
      Cut cut{p_.sequence(b)};
      const int64_t queries = cut.sequence.queries;
      if (queries == 0) continue;
      const KeySpan seen = p_.visible(cut.sequence);
      const int64_t length = seen.end - seen.begin;
      cut.by_dots = queries == 1 && p_.group <= max_dot_group;
      // Parts are short enough for 16 threads to share 2,048 keys, and otherwise long enough to hide their merging.
      const int64_t wanted = cut.by_dots ? min(length / 128, max(length / 512, 16)) : length / 512;
      cut.parts = max(min(wanted, max_kv_parts / queries), 1);
      cut.bands = ceil_div(queries * p_.group, band_queries);
      const int64_t words = cut.parts > 1 ? cut.parts * queries * at_.partial_words : 0;
      if (count_ == max_wave || pool_used_ + words > at_.pool_words()) run_wave();
      cut.partials = pool_ + std::exchange(pool_used_, pool_used_ + words);
      cut.first_task = std::exchange(tasks_, tasks_ + cut.parts * (cut.by_dots ? 1 : cut.bands * p_.kv_heads));
      work_ += capped_product(queries * p_.kv_heads * (p_.group + 4), length);
      wave_[count_++] = cut;
    }
    run_wave();
  }

 private:
  static constexpr int max_wave = 64;

  struct Cut {
    KvSequence sequence;
    bool by_dots = false;
    int64_t parts = 1;
    int64_t bands = 1;
    int64_t first_task = 0;
    float* partials = nullptr;
  };

  // A head's last bands see the most keys, so they go first.
  void run_task(int64_t task, int worker) const {
    const Cut* cut = wave_;
    while (cut + 1 < wave_ + count_ && cut[1].first_task <= task) ++cut;
    const int64_t own = task - cut->first_task;
    const KvSequence& s = cut->sequence;
    const int64_t part = own % cut->parts;
    const int64_t first_row = (cut->bands - 1 - own / cut->parts % cut->bands) * band_queries;
    const KvTask t{p_,
                   at_,
                   s,
                   part_of(p_.visible(s), part, cut->parts),
                   own / cut->parts / cut->bands,
                   first_row,
                   min(band_queries, s.queries * p_.group - first_row),
                   cut->parts > 1 ? cut->partials + part * s.queries * at_.partial_words : nullptr,
                   pool_ + at_.pool_words() + worker * at_.worker_words};
    (cut->by_dots ? steps_.attend_token : steps_.attend_band)(t);
  }

  void run_wave() {
    // A thread is worth starting for a few microseconds of work.
    const auto workers = static_cast<int>(min(worker_count(executor_), max(work_ / 2048, 1)));
    for_each_item(
        executor_, workers, tasks_,
        [](const void* self, int64_t task, int worker) { static_cast<const KvDriver*>(self)->run_task(task, worker); },
        this);
    for (const Cut* cut = wave_; cut != wave_ + count_; ++cut) {
      if (cut->parts == 1) continue;
      const KvSequence& s = cut->sequence;
      const int64_t row_bytes = 4 * at_.values.pitch;
      const HeadRows parts{reinterpret_cast<const uint8_t*>(cut->partials),
                           4 * s.queries * at_.partial_words,
                           4 * at_.partial_words,
                           row_bytes,
                           4,
                           p_.v.dim};
      MergeProblem merge{parts, parts, p_.out, p_.lse, cut->parts, s.queries, p_.kv_heads * p_.group};
      merge.part_lse.data += row_bytes - 4;
      merge.out.data = p_.out.at(0, s.first, 0);
      if (p_.lse.data != nullptr) merge.lse.data = p_.lse.at(0, s.first, 0);
      merge_parts(executor_, steps_, {merge, p_.sinks});
    }
    count_ = 0;
    tasks_ = pool_used_ = work_ = 0;
  }

  const Executor& executor_;
  const KvProblem& p_;
  KvLayout at_;
  const KvSteps& steps_;
  float* pool_;
  Cut wave_[max_wave];
  int count_ = 0;
  int64_t tasks_ = 0;
  int64_t pool_used_ = 0;
  int64_t work_ = 0;
};

}  // namespace SCANT_DETAIL_BUILD
}  // namespace scant::detail
