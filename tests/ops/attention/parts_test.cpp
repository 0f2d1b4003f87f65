// Appending to a cache, merging partial results, and lists and keys of unequal length.
#include <cmath>

#include "support/attention_oracle.hpp"

namespace scant::test {
namespace {

SCANT_TARGET_SUITE(AttentionParts, every_target({"sm90"}));

// Four tokens of two heads, for a cache of two pages of three slots.
struct Appended {
  Appended(DType dtype, int64_t cols) : dim(cols), k(dtype, 12, dim), v(dtype, 12, dim) {
    for (int64_t t = 0; t < 4; ++t) slots.set(0, t, static_cast<uint32_t>(wanted_slots[t]));
  }

  Status run(Target target) const {
    const View from = target.place(rows).reshaped({4, 2, dim});
    const View to = target.place(slots).at(0);
    KvOutputs cache{target.place_output(k).reshaped({2, 3, 2, dim}), target.place_output(v).reshaped({2, 3, 2, dim})};
    if (made.present()) cache.k_scale = target.place_output(made).reshaped({2, 3, 2});
    auto options = target.options<AppendOptions>();
    if (given.present()) options.v_scale = target.place(given).at(0);
    return target.run([&](const Context& ctx) { return append_kv(ctx, from, from, to, cache, options); });
  }

  static constexpr int32_t wanted_slots[] = {4, -1, 0, 2};
  int64_t dim;
  Grid k;
  Grid v;
  Grid rows = random_values(DType::f32, 8, dim, 1, 600);
  Grid slots{DType::i32, 1, 4};
  Grid made{};
  Grid given{};
};

TEST_P(AttentionParts, AppendingCastsOrQuantizesIntoTheListedSlots) {
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16, DType::e4m3, DType::e5m2}) {
    Appended p(dtype, dtype == DType::e4m3 ? 300 : 21);
    Grid k = blank_like(p.k);
    Grid v = blank_like(p.v);
    if (size_of(dtype) == 1) {
      p.made = {DType::f32, 12, 1};
      p.given = constant_values(DType::f32, 1, 2, 0.5);
      p.given.set_value(0, 1, 3);
    }
    ASSERT_TRUE(succeeded(p.run(target())));
    for (const int64_t r : {0, 1, 4, 5, 6, 7}) {
      const int64_t to = 2 * Appended::wanted_slots[r / 2] + r % 2;
      float amax = 0;
      for (int64_t c = 0; c < p.dim; ++c) amax = std::max(amax, std::fabs(static_cast<float>(p.rows.value(r, c))));
      const float k_scale = p.made.present() ? amax / static_cast<float>(largest(dtype)) : 1;
      const auto v_scale = static_cast<float>(p.given.present() ? p.given.value(0, r % 2) : 1);
      EXPECT_TRUE(!p.made.present() || p.made.value(to, 0) == k_scale);
      for (int64_t c = 0; c < p.dim; ++c) {
        k.set(to, c, code_of(dtype, static_cast<float>(p.rows.value(r, c)) / k_scale));
        v.set(to, c, code_of(dtype, static_cast<float>(p.rows.value(r, c)) / v_scale));
      }
    }
    EXPECT_TRUE(same_bits(p.k, k)) << name(dtype);
    EXPECT_TRUE(same_bits(p.v, v)) << name(dtype);
  }
}

TEST_P(AttentionParts, AppendingNamesABadSlotOrScale) {
  for (const int32_t slot : {6, -2}) {
    Appended p(DType::f16, 8);
    p.slots.set(0, 3, static_cast<uint32_t>(slot));
    EXPECT_TRUE(refused(p.run(target()), "slots"));
    EXPECT_TRUE(target().is_card() || p.k.untouched());
  }
  Appended p(DType::e4m3, 8);
  p.given = scalar(0);
  EXPECT_TRUE(refused(p.run(target()), "options.v_scale"));
}

// The first block of queries has keys in both parts, the second in one, and the third in neither.
TEST_P(AttentionParts, ListsWithEmptyPlacesMergeIntoTheWhole) {
  for (const AttentionProblem& p :
       {attention_problem({19, 45, 7, 8, 10}, DType::f32), attention_problem({130, 260, 16}, DType::bf16)}) {
    constexpr uint32_t none = ~0U;
    constexpr uint32_t lists[3][6] = {
        {3, none, 0, none, 4, 2}, {none, none, none, 1, none, none}, {none, none, none, none, none, none}};
    Grid lut(DType::i32, 3, 6);
    for (int64_t i = 0; i < 18; ++i) lut.set(i / 6, i % 6, lists[i / 6][i % 6]);
    const int64_t queries = p.shape.queries;
    const Grid parts(p.dtype, 2 * queries, p.shape.head_dim);
    const Grid part_lse(DType::f32, 2, queries);
    const Grid out = p.new_out();
    const Grid lse = p.new_lse();
    Target on = target();
    const View q = p.as_q(on.place(p.q));
    const View k = p.as_kv(on.place(p.k));
    const View v = p.as_kv(on.place(p.v));
    const View listed = p.as_map(on.place(lut));
    const MutView each = on.place_output(parts).reshaped({2, 1, queries, p.shape.head_dim});
    const MutView each_lse = on.place_output(part_lse).reshaped({2, 1, queries});
    for (const int64_t i : {0, 1}) {
      ASSERT_TRUE(succeeded(on.run(ample_bytes, [&](const Context& ctx) {
        return sparse_attention(ctx, q, k, v, listed.slice(3, 3 * i, 3 * i + 3), each.slice(0, i, i + 1),
                                each_lse.slice(0, i, i + 1), on.options(p.options));
      })));
    }
    const MutView to = p.as_q(on.place_output(out)).at(0);
    const MutView logs = on.place_output(lse);
    ASSERT_TRUE(succeeded(
        on.run([&](const Context& ctx) { return merge_attention(ctx, each, each_lse, to, logs, {on.backend()}); })));
    EXPECT_TRUE(matches_sparse(p, lut, out, lse, {p.dtype == DType::f32 ? 2e-5 : 6e-3}));
    EXPECT_EQ(parts.value(queries - 1, 0), 0);
    EXPECT_EQ(out.value(queries - 1, 0), 0);
    EXPECT_EQ(lse.value(0, queries - 1), -infinity);
  }
}

TEST_P(AttentionParts, PaddedKeysEnterNothing) {
  AttentionProblem p = attention_problem({9, 50, 8, 4, 8, 3, 2, 1}, DType::f32);
  int32_t lengths[] = {17, 17, 50};
  for (Grid* grid : {&p.k, &p.v})
    change_values(*grid,
                  [&](int64_t r, int64_t /*c*/, double x) { return r % 50 < lengths[r / 50] ? x : not_a_number; });
  Target on = target();
  const View q = p.as_q(on.place(p.q));
  const View k = p.as_kv(on.place(p.k));
  const View v = p.as_kv(on.place(p.v));
  const AttentionProjection projection = AttentionProblem::as_projection(on.place(p.weight), on.place(p.bias));
  const Grid got = p.new_out();
  const Grid want = p.new_out();
  const MutView together = p.as_q(on.place_output(got));
  const MutView apart = p.as_q(on.place_output(want));
  const Result<AttentionLayer> layer = attention_layer(on.context(), p.dtype, 8, p.topk, on.options(p.options));
  const auto run_together = [&] {
    const auto needs = explain_attention(on.context(), *layer, q, k, v, projection, together, view(lengths, {3}));
    return !needs.ok() ? needs.status() : on.run(needs->workspace_bytes, [&](const Context& ctx) {
      return attention(ctx, *layer, q, k, v, projection, together, view(lengths, {3}));
    });
  };
  lengths[2] = 51;
  EXPECT_TRUE(refused(run_together(), "key_lengths[2] is 51"));
  EXPECT_TRUE(got.untouched());
  lengths[2] = 50;
  ASSERT_TRUE(succeeded(run_together()));
  for (int64_t b = 0; b < 3; ++b) {
    const auto own = [&](const View& x) { return x.slice(0, b, b + 1).slice(2, 0, lengths[b]); };
    ASSERT_TRUE(succeeded(on.run(ample_bytes, [&](const Context& ctx) {
      return attention(ctx, *layer, q.slice(0, b, b + 1), own(k), own(v), projection, apart.slice(0, b, b + 1));
    })));
  }
  EXPECT_TRUE(same_bits(got, want));
  for (const double value : values_of(got)) ASSERT_TRUE(std::isfinite(value));
}

}  // namespace
}  // namespace scant::test
