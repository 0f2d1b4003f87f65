// Attention over a KV cache, on every target.
#include <cmath>

#include "support/assertions.hpp"
#include "support/cache_problem.hpp"
#include "support/executors.hpp"

namespace scant::test {
namespace {

SCANT_TARGET_SUITE(KvAttention, every_target({"sm80", "sm90_reversed"}));

TEST_P(KvAttention, MatchesTheOracleOnRandomBatches) {
  constexpr DType dtypes[] = {DType::f32, DType::f16, DType::bf16, DType::e4m3, DType::e5m2};
  constexpr int64_t dims[] = {1, 7, 16, 32, 40, 64};
  constexpr int64_t page_sizes[] = {1, 3, 16, 100};
  Random random(5);
  for (uint64_t trial = 0; trial < target().trials(30); ++trial) {
    CacheShape shape{{}, random.between(1, 2), random.between(1, 5), random.pick(dims), random.pick(page_sizes)};
    if (trial % 4 == 0) shape.value_dim = random.pick(dims);
    for (int b = random.between(1, 3); b > 0; --b)
      shape.sequences.push_back({random.coin() ? 1 : random.between(0, 14), random.between(0, 90)});
    const DType cache = random.pick(dtypes);
    const auto scales = static_cast<CacheScales>(size_of(cache) == 1 ? random.between(0, 3) : 0);
    const DType dtype = dtypes[random.between(0, 2)];
    CacheProblem p(shape, dtype, cache, scales, random.coin());
    p.options.causal = trial % 3 != 0;
    if (random.coin()) p.options.window = random.between(1, 70);
    if (trial % 5 == 0) p.options.soft_cap = 2;
    if (trial % 7 == 0) p.options.scale = -0.2F;
    if (random.coin()) p.sinks = random_values(DType::f32, 1, p.heads(), trial, 4);
    for (Grid* grid : {&p.q, &p.k, &p.v, &p.k_scale, &p.table, &p.lengths, &p.out, &p.lse}) {
      if (grid->rows() * grid->cols() != 0 && random.between(0, 3) == 0)
        *grid = grid->placed(random.pick(awkward_placements));
    }
    ASSERT_TRUE(p.runs_right(target())) << "trial " << trial;
  }
}

TEST_P(KvAttention, RunsTheHeadSizesOfModelsOnEachCache) {
  const CacheShape narrow{{{1, 70}, {37, 67}, {2, 9}}, 1, 4, 64};
  const CacheShape wide{{{1, 33}, {18, 18}}, 2, 1, 128};
  for (CacheProblem p : {CacheProblem(narrow, DType::bf16, DType::bf16),
                         {narrow, DType::f16, DType::e4m3, CacheScales::token},
                         {wide, DType::f16, DType::f16},
                         {wide, DType::bf16, DType::e5m2, CacheScales::head, true},
                         {narrow, DType::f32, DType::f16}}) {
    if (p.scales != CacheScales::none) {
      p.options.window = 20;
      p.options.soft_cap = 3;
      p.sinks = random_values(DType::f32, 1, p.heads(), 1, 4);
    }
    EXPECT_TRUE(p.runs_right(target()));
  }
}

TEST_P(KvAttention, BitsDependOnNeitherThreadsNorOtherSequences) {
  const CacheProblem p({{{1, 1100}, {3, 1030}, {1, 5}}, 1, 2, 16}, DType::f32, DType::f16);
  ASSERT_TRUE(p.runs_right(target()));
  CacheProblem again = p;
  ReverseExecutor reversed(3);
  again.out = blank_like(p.out);
  ASSERT_TRUE(succeeded(again.op(target().with(reversed.executor())).run()));
  EXPECT_TRUE(same_bits(again.out, p.out));
  EXPECT_TRUE(target().is_card() || !target().backend().empty() || reversed.widest_job() == 3);

  again.lengths = p.lengths.placed(Placement::packed);
  again.lengths.set(0, 1, 3);
  ASSERT_TRUE(succeeded(again.op(target()).run()));
  for (int64_t c = 0; c < 16; ++c) EXPECT_EQ(again.out.get(1, c), p.out.get(1, c));
}

TEST_P(KvAttention, TakesOneSequenceInAPlainCache) {
  const CacheProblem p({{{5, 21}}, 2, 2, 16, 21}, DType::f32, DType::f32);
  const View q = p.as_tokens(target().place(p.q));
  const int64_t page = p.table.get(0, 0);
  const KvCache cache{p.as_cache(target().place(p.k)).at(page), p.as_cache(target().place(p.v)).at(page)};
  const MutView out = p.as_tokens(target().place_output(p.out));
  auto options = target().options<KvAttentionOptions>();
  options.lse = target().place_output(p.lse);
  ASSERT_TRUE(succeeded(
      target().run(ample_bytes, [&](const Context& ctx) { return kv_attention(ctx, q, cache, out, options); })));
  EXPECT_TRUE(p.is_right());
}

TEST_P(KvAttention, ShowsANaNOfAVisibleKey) {
  for (const DType cache : {DType::f16, DType::e4m3, DType::e5m2}) {
    for (Grid CacheProblem::*side : {&CacheProblem::k, &CacheProblem::v}) {
      CacheProblem p({{{1, 40}, {3, 40}}, 1, 1, 64}, DType::f16, cache);
      for (const int64_t b : {0, 1}) (p.*side).set_value(p.row_of(b, 17, 0), 5, not_a_number);
      ASSERT_TRUE(succeeded(p.op(target()).run()));
      for (int64_t r = 0; r < 4; ++r) EXPECT_TRUE(std::isnan(p.out.value(r, 5))) << name(cache) << ", row " << r;
    }
  }
}

TEST_P(KvAttention, NamesBadOffsetsLengthsAndPages) {
  const struct {
    Grid CacheProblem::*list;
    int64_t at;
    int32_t value;
    const char* words;
  } faults[] = {{&CacheProblem::offsets, 0, 1, "q_offsets"},  {&CacheProblem::offsets, 1, 99, "q_offsets"},
                {&CacheProblem::offsets, 1, -1, "q_offsets"}, {&CacheProblem::offsets, 2, 20, "q_offsets"},
                {&CacheProblem::lengths, 0, -1, "lengths"},   {&CacheProblem::lengths, 1, 9999, "lengths"},
                {&CacheProblem::table, 1, -1, "page_table"},  {&CacheProblem::table, 0, 99, "page_table"}};
  for (const int64_t dim : {8, 64}) {
    for (const auto& fault : faults) {
      CacheProblem p({{{1, 20}, {20, 20}}, 1, 1, dim}, DType::f16, DType::f16);
      (p.*fault.list).set(0, fault.at, static_cast<uint32_t>(fault.value));
      EXPECT_TRUE(refused(p.op(target()).run(), fault.words)) << fault.value << " at " << fault.at;
      EXPECT_TRUE(target().is_card() || p.out.untouched());
    }
  }
}

TEST_P(KvAttention, TheWorkspaceDoesNotGrowWithQueriesTimesKeys) {
  const auto bytes_for = [&](int64_t length) {
    const MutView q = view(reinterpret_cast<void*>(256), DType::f16, {length, 8, 64}).on(target().device());
    const View k = q.slice(1, 0, 2);
    return explain_kv_attention(target().context(), q, {k, k}, q, target().options<KvAttentionOptions>())
        ->workspace_bytes;
  };
  EXPECT_EQ(bytes_for(1 << 20), bytes_for(1 << 18));
  EXPECT_LT(bytes_for(1 << 20), 1 << 21);
}

TEST(KvRefusals, NameTheArgument) {
  const Context ctx = default_context();
  std::vector<float> memory(1024);
  std::vector<float> result(2 * 4 * 8);
  const int32_t zeros[3] = {};
  const View q = view(memory.data(), {2, 4, 8});
  const View k = view(memory.data(), {5, 2, 8});
  const MutView out = view(result, {2, 4, 8});
  const auto with = [&](const auto& change) {
    KvAttentionOptions options;
    change(options);
    return kv_attention(ctx, q, {k, k}, out, options);
  };
  const View three_heads = view(memory.data(), {5, 3, 8});
  EXPECT_TRUE(refused(kv_attention(ctx, q, {three_heads, three_heads}, out), "multiple of k's"));
  EXPECT_TRUE(refused(kv_attention(ctx, q, {k, three_heads}, out), "differ only in the head size"));
  EXPECT_TRUE(refused(kv_attention(ctx, q, {k, k, view(memory.data(), {1})}, out), "only e4m3 and e5m2 have scales"));
  EXPECT_TRUE(refused(kv_attention(ctx, q, {k, k}, out.slice(2, 0, 4)), "out has shape"));
  EXPECT_TRUE(refused(kv_attention(ctx, out, {k, k}, out), "overlap"));
  EXPECT_TRUE(refused(with([](auto& o) { o.window = -1; }), "window is -1"));
  EXPECT_TRUE(refused(with([](auto& o) { o.soft_cap = -1; }), "soft_cap is -1"));
  EXPECT_TRUE(refused(with([&](auto& o) { o.sinks = view(memory.data(), {3}); }), "sinks has shape [3]"));
  EXPECT_TRUE(refused(with([&](auto& o) { o.batch.page_table = view(zeros, {1, 1}); }), "lengths is absent"));
  EXPECT_TRUE(refused(with([&](auto& o) { o.batch.q_offsets = view(zeros, {3}); }), "page_table is absent"));
}

TEST(KvBackends, GetOnlyWhatTheyDeclare) {
  int calls = 0;
  AttentionBackend backend{"engine", DeviceKind::cpu, 2, {}, &calls, [](void* self, const AttentionCall& call, void*) {
                             *static_cast<int*>(self) += call.pass == AttentionPass::kv && call.causal ? 1 : 100;
                             return Status();
                           }};
  backend.takes.passes = {AttentionPass::kv, AttentionPass::sparse};
  backend.takes.batches = backend.takes.lse = true;
  Context ctx = default_context();
  ASSERT_TRUE(succeeded(register_backend(ctx, backend)));
  CacheProblem p({{{2, 9}}}, DType::f16, DType::f16);
  ASSERT_TRUE(succeeded(p.op(default_target()).queue(ctx)));
  EXPECT_EQ(calls, 1);

  p.options.window = 3;
  ASSERT_TRUE(succeeded(p.op(default_target()).queue(ctx)));
  EXPECT_TRUE(p.is_right());
  ASSERT_TRUE(succeeded(CacheProblem({{{2, 9}}}, DType::f16, DType::e4m3).op(default_target()).queue(ctx)));
  const AttentionProblem sla = attention_problem({4, 128, 8}, DType::f16);
  ASSERT_TRUE(succeeded(sparse_op(default_target(), sla, lut_of(sla, {~0U, 1}), sla.new_out()).queue(ctx)));
  EXPECT_EQ(calls, 1);
}

}  // namespace
}  // namespace scant::test
