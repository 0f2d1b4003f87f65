// Adapters by slot id, by leaf and by token, against the same sums in double.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "scant/exceptions.hpp"
#include "support/executors.hpp"
#include "support/gptq_oracle.hpp"
#include "support/lora_problems.hpp"
#include "support/matrix.hpp"
#include "support/random.hpp"

namespace scant::test {
namespace {

SCANT_TARGET_SUITE(LoraThreads, host_targets());
SCANT_TARGET_SUITE(LoraApply, every_target({"sm80_1mp", "sm90_132mp_reversed"}));

// A table of these adapters in the target's memory.
LoraTable table_on(Target& target, const std::vector<LoraSlot>& slots, int64_t max_rank, int64_t first = 0,
                   int64_t columns = -1) {
  const Grid bytes(DType::u8, static_cast<int64_t>(slots.size()), sizeof(LoraSlot));
  std::memcpy(bytes.view().data(), slots.data(), slots.size() * sizeof(LoraSlot));
  return {static_cast<const LoraSlot*>(target.place(bytes).data()),
          bytes.rows(),
          max_rank,
          first,
          columns,
          target.device()};
}

View indices_on(Target& target, const std::vector<int32_t>& indices) {
  const Grid row(DType::i32, 1, static_cast<int64_t>(indices.size()));
  std::memcpy(row.view().data(), indices.data(), indices.size() * sizeof(int32_t));
  return target.place(row).at(0);
}

// From -1 to count - 1.
std::vector<int32_t> drawn_ids(int rows, int count, int rows_per_id = 1) {
  Random random(static_cast<uint64_t>(rows));
  std::vector<int32_t> ids;
  ids.reserve(static_cast<std::size_t>(rows));
  for (int i = 0; i < rows; ++i)
    ids.push_back(i % rows_per_id == 0 ? random.between(i == 0 ? 0 : -1, count - 1) : ids.back());
  return ids;
}

void place_adapters(AdaptedRows& p, Placement of_a, Placement of_b) {
  for (TestAdapter& adapter : p.adapters) adapter = adapter.placed(of_a, of_b);
}

TEST_P(LoraApply, HoldsForEachRankInBothLayoutsAloneAndInTiles) {
  for (const int64_t rank : {0, 1, 3, 4, 8, 16, 17, 33, 50, 65, 261}) {
    AdaptedRows p = random_rows(37, 70, {rank, rank}, {1, 7, 1}, wide_dtypes[rank % 3], static_cast<uint64_t>(rank));
    EXPECT_TRUE(applies(target(), p));
    place_adapters(p, Placement::transposed, Placement::transposed);
    EXPECT_TRUE(applies(target(), p));
  }
}

TEST_P(LoraApply, HoldsWhereTheCpuCutsItsWork) {
  const DType bf16 = DType::bf16;
  for (AdaptedRows p : {random_rows(4200, 5, {3, 2}, {1, 5}, bf16), random_rows(4200, 3, {2, 1}, {4, 4}, DType::f32),
                        random_rows(9, 1100, {4, 3}, {1, 5}, DType::f16), random_rows(0, 64, {2, 2}, {1, 6}, bf16),
                        random_rows(5, 64, {2, 1, 5}, {97, 425, 3, 4}, bf16)}) {
    EXPECT_TRUE(applies(target(), p));
    place_adapters(p, Placement::transposed, Placement::transposed);
    p.before = {};
    EXPECT_TRUE(applies(target(), p));
  }
}

TEST_P(LoraApply, HoldsWhereACardCutsItsWork) {
  struct Sizes {
    int rows, in, rank, out;
  };
  uint64_t seed = 0;
  for (const Sizes s : {Sizes{1, 1, 1, 1},
                        {1, 2056, 16, 264},
                        {2, 130, 17, 255},
                        {16, 520, 8, 40},
                        {17, 120, 33, 32},
                        {32, 16, 64, 520},
                        {33, 264, 65, 24},
                        {3, 40, 136, 272},
                        {4, 0, 8, 24},
                        {5, 24, 0, 8},
                        {9, 296, 20, 8},
                        {2, 8, 512, 8},
                        {2, 8, 520, 8},
                        {31, 520, 128, 8}}) {
    for (const DType dtype : {seed % 3 == 0 ? DType::f16 : DType::bf16, DType::f32}) {
      const std::vector<int32_t> ids(static_cast<std::size_t>(s.rows));
      EXPECT_TRUE(applies(target(), ternary_rows(s.in, s.out, {s.rank}, ids, dtype, seed), {}, s.rows));
    }
    ++seed;
  }
}

TEST_P(LoraApply, TakesAnIdForEachRowWithMixedRanks) {
  for (const int rows : {1, 16, 17, 70, 290})
    EXPECT_TRUE(applies(target(), ternary_rows(136, 40, {16, 3, 0, 40}, drawn_ids(rows, 4))));
  EXPECT_TRUE(applies(target(), ternary_rows(24, 264, {8, 72}, drawn_ids(40, 2), DType::f16)));
  EXPECT_TRUE(applies(target(), ternary_rows(24, 24, {8, 33}, drawn_ids(40, 2), DType::f32)));
  EXPECT_TRUE(applies(target(), ternary_rows(8, 8, std::vector<int64_t>(31, 2), drawn_ids(50, 31))));
}

TEST_P(LoraApply, TakesAnIdForEachItem) {
  for (const int item_rows : {2, 15, 16, 35}) {
    AdaptedRows p = ternary_rows(40, 24, {8, 5}, drawn_ids(item_rows * (item_rows < 16 ? 17 : 3), 2, item_rows));
    if (item_rows % 2 != 0) p.before = {};
    EXPECT_TRUE(applies(target(), p, {}, item_rows));
  }
}

// Beyond 1024 rows, a card groups 64 rows into a segment, and its sort takes a second round.
TEST_P(LoraApply, TakesOverAThousandRows) {
  std::vector<int32_t> ids = drawn_ids(1075, 3, 47);
  for (std::size_t i = 0; i < ids.size(); i += 97) ids[i] = 1;
  EXPECT_TRUE(applies(target(), ternary_rows(72, 136, {8, 40, 2}, ids)));
  EXPECT_TRUE(applies(target(), ternary_rows(8, 8, {3}, std::vector<int32_t>(1025), DType::f32), {}, 1025));
}

// The tensor cores read a factor in a way of its own for each dtype and layout.
TEST_P(LoraApply, TakesFactorsOfEveryDtypeAndLayout) {
  for (const DType of_x : {DType::f16, DType::bf16}) {
    AdaptedRows p = ternary_rows(40, 40, {}, {0, 1, 2, 3, 4, 5, 6, 7, 8}, of_x);
    for (const DType dtype : wide_dtypes) {
      for (const Placement placement : {Placement::packed, Placement::transposed, Placement::misaligned})
        p.adapters.push_back(ternary_adapter(40, 24, 40, dtype, p.adapters.size()).placed(placement, placement));
    }
    EXPECT_TRUE(applies(target(), p));
  }
}

TEST_P(LoraApply, TouchesNothingOutsideAwkwardViews) {
  for (const Placement placement : awkward_placements) {
    SCOPED_TRACE(placement);
    AdaptedRows p = random_rows(35, 67, {5, 16, 6}, {2, 1, 6, 1}, DType::bf16);
    place_adapters(p, placement, placement);
    p.x = p.x.placed(placement);
    EXPECT_TRUE(applies(target(), p, placement));
  }
}

TEST_P(LoraApply, HoldsOnRandomBatches) {
  for (uint64_t seed = 0; seed < 24; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const std::vector<int64_t> ranks{random.between(0, 40), random.between(1, 9), random.between(1, 20)};
    const std::vector<int> rows{random.between(0, 3), random.between(1, 30), random.between(0, 6),
                                random.between(0, 6)};
    const int in = random.between(1, 300);
    const int out = random.between(1, 140);
    AdaptedRows p = random_rows(in, out, ranks, rows, random.pick(wide_dtypes), seed);
    for (TestAdapter& adapter : p.adapters) {
      const Placement of_a = random.pick(awkward_placements);
      adapter = adapter.placed(of_a, random.pick(awkward_placements));
    }
    if (random.coin()) p.x = p.x.placed(random.pick(awkward_placements));
    p.before = random.coin() ? random_values(random.pick(wide_dtypes), p.x.rows(), out, seed) : Grid();
    EXPECT_TRUE(applies(target(), p, random.coin() ? Placement::packed : random.pick(awkward_placements)));
  }
}

// A vector that is longer than a row of a factor reads into the next one, and a tile spans several rows of x.
TEST_P(LoraApply, KeepsANanOrInfinityToItsOwnRowOrColumn) {
  for (const Placement placement : {Placement::packed, Placement::transposed}) {
    AdaptedRows p = random_rows(21, 40, {3, 3}, {2, 6}, DType::f32);
    for (TestAdapter& adapter : p.adapters) adapter.b.set_value(0, 7, NAN);
    for (const int32_t id : {0, 1})
      p.x.set_value(std::find(p.ids.begin(), p.ids.end(), id) - p.ids.begin(), 2, INFINITY);
    place_adapters(p, placement, placement);
    EXPECT_TRUE(applies(target(), p));
  }
  AdaptedRows halves = ternary_rows(20, 20, {5, 9}, drawn_ids(40, 2));
  halves.ids[7] = 0;
  halves.x.set_value(7, 19, NAN);
  EXPECT_TRUE(applies(target(), halves));
}

TEST_P(LoraApply, LeavesRowsWithNoAdapterOrAnEmptySlotAlone) {
  AdaptedRows p = random_rows(8, 64, {2, 2}, {1, 5, 6}, DType::bf16);
  p.adapters[1] = {};
  p.before.fill(0xFFA5);  // a NaN that no arithmetic would keep
  const Grid y = run_rows(target(), p);
  for (int64_t m = 0; m < y.rows(); ++m) EXPECT_EQ(y.get(m, 63) == 0xFFA5, p.ids.data()[m] != 0);
  p.before = {};
  EXPECT_TRUE(applies(target(), p));  // which writes zeros there
}

TEST_P(LoraThreads, ApplyGivesTheSameBits) {
  const AdaptedRows p = random_rows(2100, 1100, {4, 3}, {2, 5}, DType::f32);
  const Grid alone = run_rows(target(), p);
  for_each_executor(
      [&](const Executor& executor) { EXPECT_TRUE(same_bits(run_rows(target().with(executor), p), alone)); });
}

// x is [4, 3, 20]. With a gap after each item, its rows are no single matrix.
TEST_P(LoraApply, GivesConsecutiveItemsOneAdapterOfALeafOrTable) {
  const Grid a = random_values(DType::f16, 2 * 20, 4, 1);
  const Grid b = random_values(DType::f32, 2 * 4, 9, 2);
  const Grid c = random_values(DType::bf16, 2, 9, 3);
  AdaptedRows p{random_values(DType::f32, 12, 20, 4), {}, {0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1}, 1.5F, {}};
  const auto half_of = [](const Grid& both, int64_t g) {
    Grid half(both.dtype(), both.rows() / 2, both.cols());
    for (int64_t r = 0; r < half.rows(); ++r) {
      for (int64_t k = 0; k < half.cols(); ++k) half.set(r, k, both.get(g * half.rows() + r, k));
    }
    return half;
  };
  for (int64_t g = 0; g < 2; ++g) p.adapters.push_back({half_of(a, g), half_of(b, g), half_of(c, g)});
  Grid wide(DType::f32, 4 * 5, 20);
  for (int64_t i = 0; i < 240; ++i) wide.set(i / 60 * 5 + i / 20 % 3 + 1, i % 20, p.x.get(i / 20, i % 20));

  const LoraLeaf leaf{target().place(a).reshaped({2, 20, 4}), target().place(b).reshaped({2, 4, 9}), target().place(c)};
  const LoraBatch by_ids(table_on(target(), {*lora_slot_at(leaf, 1), *lora_slot_at(leaf, 0)}, 4),
                         indices_on(target(), {1, 1, 0, 0}));
  const LoraOptions options = target().options(LoraOptions{1.5F});
  for (const LoraBatch& batch : {LoraBatch(leaf), by_ids}) {
    for (const View x :
         {target().place(p.x).reshaped({4, 3, 20}), target().place(wide).reshaped({4, 5, 20}).slice(1, 1, 4)}) {
      const Grid y(DType::f32, 12, 9);
      const MutView to = target().place_output(y).reshaped({4, 3, 9});
      ASSERT_TRUE(succeeded(
          target().run(ample_bytes, [&](const Context& ctx) { return apply_lora(ctx, x, batch, to, options); })));
      EXPECT_TRUE(is_applied(y, p));
    }
  }
}

// q has columns [0, 40) and v [70, 96). k has no table, and adapter 1 leaves v alone.
TEST_P(LoraApply, AddsToSlicesOfAJoinedProductOnAnyBase) {
  Target& on = target();
  const AdaptedRows q = random_rows(64, 40, {4, 8}, {2, 6, 1}, DType::f32);
  const std::vector<LoraSlot> q_slots{q.adapters[0].slot_on(on), q.adapters[1].slot_on(on)};
  const std::vector<LoraSlot> v_slots{random_adapter(64, 3, 26, 7).slot_on(on), {}};
  const View x = on.place(q.x);
  const View ids = indices_on(on, q.ids);
  const LoraBatch batch = LoraBatch(table_on(on, q_slots, 8, 0, 40), ids).with(table_on(on, v_slots, 3, 70));
  const LoraOptions alone = on.options(LoraOptions{q.strength});
  LoraOptions options = alone;
  options.base.bias = on.place(random_values(DType::bf16, 1, 96, 5)).at(0);
  std::vector<Operand> bases{
      random_layer({GptqFormat::gptq, 4, 32}, 96, 64, Grouping::shuffled).packed().operand_on(on),
      random_layer({GptqFormat::gptq_p, 5, 32}, 96, 64).packed().operand_on(on)};
  for (const Layout layout : {bf16, fp8_per_row, nvfp4, int8_per_group(32)})
    bases.push_back(random_matrix(layout, 96, 64, 1).operand_on(on));
  for (const Operand& w : bases) {
    const Grid want(DType::f32, 9, 96);
    const MutView sum = on.place_output(want);
    const MatmulPlan plan = or_throw(plan_matmul(on.context(), x, w, sum, on.options(options.base)));
    ASSERT_TRUE(succeeded(on.run(ample_bytes, [&](const Context& ctx) {
      or_throw(matmul(ctx, plan, x, w, sum, options.base));
      or_throw(add_lora(ctx, x, {table_on(on, q_slots, 8), ids}, sum.slice(1, 0, 40), alone));
      return add_lora(ctx, x, {table_on(on, v_slots, 3), ids}, sum.slice(1, 70, 96), alone);
    })));
    for (const MatmulPlan* given : {static_cast<const MatmulPlan*>(nullptr), &plan}) {
      options.base_plan = given;
      const Grid y(DType::f32, 9, 96);
      const MutView to = on.place_output(y);
      EXPECT_TRUE(succeeded(on.run(lora_workspace_bytes(on.context(), x, w, batch, to, options),
                                   [&](const Context& ctx) { return apply_lora(ctx, x, w, batch, to, options); })));
      EXPECT_TRUE(same_bits(y, want)) << w.layout();
    }
  }
}

// A token acts as a row of x that is 1 in one place, and the embeddings as the base layer.
TEST_P(LoraApply, AdaptsAnEmbedding) {
  for (AdaptedRows p :
       {random_rows(11, 70, {3, 261}, {2, 5, 2}, DType::bf16), ternary_rows(11, 24, {4, 72}, cycling_ids(20, 2)),
        ternary_rows(11, 24, {4, 72}, cycling_ids(3, 2), DType::f32)}) {
    for (const Placement placement : {Placement::packed, Placement::transposed}) {
      place_adapters(p, placement, placement);
      const Grid embeddings = random_values(p.x.dtype(), 11, p.before.cols(), 9).placed(placement);
      std::vector<int32_t> tokens;
      p.x.fill(0);
      for (int m = 0; m < p.x.rows(); ++m) {
        const int32_t token = tokens.emplace_back((7 * m + 10) % 11);
        p.x.set_value(m, token, 1);
        for (int64_t n = 0; n < embeddings.cols(); ++n) p.before.set(m, n, embeddings.get(token, n));
      }
      PlacedRows call(target(), p, Grid(p.x.dtype(), p.x.rows(), embeddings.cols()));
      const View given = indices_on(call.target, tokens).reshaped({p.x.rows(), 1});
      const View base = call.target.place(embeddings);
      EXPECT_TRUE(succeeded(call.target.run(call.workspace_bytes(), [&](const Context& ctx) {
        return embed_lora(ctx, given, base, call.batch(), call.y, call.options);
      })));
      EXPECT_TRUE(is_applied(call.result(), p, lora_share(target(), p)));
    }
  }
}

// `values` is the table in f32. Rounding its rows to y's type first would miss the bound.
void expect_embeds(const Target& target, const Operand& table, const Grid& values, DType dtype) {
  AdaptedRows p = random_rows(values.rows(), values.cols(), {3, 20}, {2, 7, 2}, dtype);
  p.before = Grid(DType::f32, p.x.rows(), values.cols());
  p.x.fill(0);
  std::vector<int32_t> tokens;
  for (int m = 0; m < p.x.rows(); ++m) {
    const int32_t token = tokens.emplace_back((7 * m + 10) % 11);
    p.x.set_value(m, token, 1);
    for (int64_t n = 0; n < values.cols(); ++n) p.before.set(m, n, values.get(token, n));
  }
  PlacedRows call(target, p, Grid(dtype, p.x.rows(), values.cols()));
  const View given = indices_on(call.target, tokens).reshaped({p.x.rows(), 1});
  EXPECT_TRUE(succeeded(call.target.run(call.workspace_bytes(), [&](const Context& ctx) {
    return embed_lora(ctx, given, table, call.batch(), call.y, call.options);
  })));
  EXPECT_TRUE(is_applied(call.result(), p)) << table.layout();
}

TEST_P(LoraApply, AdaptsAQuantizedEmbeddingAndRoundsOnce) {
  for (const Layout layout : {fp8_per_row, comfy_nvfp4, int8_per_group(32)}) {
    const Matrix table = random_matrix(layout, 11, 70, 1);
    const Operand placed = table.operand_on(target());
    expect_embeds(target(), placed, dequantize_by_definition(table, DType::f32), DType::bf16);
  }
  const PlainLayer layer = random_layer({GptqFormat::gptq, 4, 64}, 11, 530, Grouping::shuffled);
  const Operand stored = layer.packed().operand_on(target());
  for (const Operand& table : {stored, run_repack(target(), stored)})
    expect_embeds(target(), table, dequantize_by_definition(layer, DType::f32), DType::f16);
}

// An adapter file gives an empty slot for each module that it leaves alone.
TEST_P(LoraApply, TakesAnEmptySlotAsNoAdapter) {
  const Context ctx = target().context(target().workspace(ample_bytes));
  const auto ran = [&](const Status& queued) { return succeeded(target().finish(ctx, queued)); };
  const auto options = target().options<LoraOptions>();
  const Grid weight = random_values(DType::f32, 40, 8, 2);
  const View w = target().place(weight);
  for (const int64_t rows : {1, 9}) {
    const View x = target().place(random_values(DType::f32, rows, 8, 1));
    const Grid got(DType::f32, rows, 40);
    const MutView y = target().place_output(got);
    ASSERT_TRUE(ran(matmul(ctx, x, w, y, target().options<MatmulOptions>())));
    Grid want = got.placed(Placement::packed);
    EXPECT_TRUE(ran(apply_lora(ctx, x, LoraSlot(), y, options)));
    EXPECT_TRUE(all_equal(got, 0));
    EXPECT_TRUE(ran(apply_lora(ctx, x, w, LoraSlot(), y, options)));
    EXPECT_TRUE(ran(add_lora(ctx, x, LoraSlot(), y, options)));
    EXPECT_TRUE(same_bits(got, want));

    const std::vector<int32_t> tokens{7, 0, 3, 3, 7, 1, 6, 5, 2};
    for (int64_t i = 0; i < rows * 40; ++i) want.set(i / 40, i % 40, weight.get(i % 40, tokens.data()[i / 40]));
    EXPECT_TRUE(
        ran(embed_lora(ctx, indices_on(target(), tokens).slice(0, 0, rows), w.transposed(), LoraSlot(), y, options)));
    EXPECT_TRUE(same_bits(got, want));
  }
}

TEST_P(LoraApply, AWorkspaceAlsoServesFewerRows) {
  const auto rows_of = [](std::size_t count) { return ternary_rows(1024, 8, {8}, std::vector<int32_t>(count)); };
  const int64_t bytes = PlacedRows(target(), rows_of(65), Grid(DType::bf16, 65, 8), 65).workspace_bytes();
  for (const AdaptedRows& p : {rows_of(1), rows_of(33), rows_of(64)}) {
    const PlacedRows call(target(), p, p.before.placed(Placement::packed));
    ASSERT_TRUE(succeeded(target().run(bytes, [&](const Context& ctx) { return call.queue(ctx); })));
    EXPECT_TRUE(is_applied(call.result(), p));
  }
}

TEST_P(LoraApply, DoesNothingForNoRows) {
  const LoraSlot slot = random_adapter(8, 2, 4, 1).slot_on(target());
  const View w = target().place(random_values(DType::f32, 4, 8, 1));
  const auto none = [&](const Dims& shape) { return target().null_tensor(DType::f32, shape); };
  const Context ctx = target().context(target().workspace(ample_bytes));
  const auto options = target().options<LoraOptions>();
  EXPECT_TRUE(succeeded(apply_lora(ctx, none({0, 3, 8}), w, slot, none({0, 3, 4}), options)));
  LoraTable no_slots;
  no_slots.device = target().device();
  EXPECT_TRUE(
      succeeded(add_lora(ctx, none({0, 8}), {no_slots, target().null_tensor(DType::i32, {0})}, none({0, 4}), options)));
  EXPECT_EQ(target().launches(), 0);
}

}  // namespace
}  // namespace scant::test
