// DoRA beside a base weight, against the weight that its definition gives in double.
#include <cmath>
#include <cstring>

#include "scant/exceptions.hpp"
#include "support/executors.hpp"
#include "support/gptq_layer.hpp"
#include "support/lora_problems.hpp"

namespace scant::test {
namespace {

SCANT_TARGET_SUITE(DoraApply, every_target({"sm80", "sm90_reversed"}));
SCANT_TARGET_SUITE(DoraPrepare, host_targets());

using Doubles = std::vector<double>;

// A prepared adapter, and the weight [out, in] that it stands for.
struct TestDora {
  TestDora(const Target& host, const Operand& w, const Doubles& base, SliceAxis axis, uint64_t seed, float scale = 1,
           int64_t kernel = 1)
      : pair(random_adapter(w.cols(), 5, w.rows(), 2 * seed)),
        magnitude(
            random_values(wide_dtypes[seed % 3], 1, axis == SliceAxis::n ? w.rows() : w.cols() / kernel, seed, 8)),
        dora(or_throw(
            prepare_dora(host.context(), w, pair.slot(), magnitude.view().at(0), {axis, scale, host.backend()}))),
        weight(pair.update()) {
    const auto line = [&](std::size_t i) {
      return axis == SliceAxis::n ? static_cast<int64_t>(i) / w.cols() : static_cast<int64_t>(i) % w.cols() / kernel;
    };
    Doubles squares(static_cast<std::size_t>(magnitude.cols()));
    for (std::size_t i = 0; i < base.size(); ++i) squares.data()[line(i)] += std::pow(weight[i] += base[i], 2);
    const Doubles wanted = values_of(magnitude);
    for (std::size_t i = 0; i < base.size(); ++i)
      weight[i] = base[i] + scale * (weight[i] * wanted.data()[line(i)] / std::sqrt(squares.data()[line(i)]) - base[i]);
  }

  LoraSlot slot_on(Target& target) const {
    const auto placed = [&](const View& v) {
      if (!v.present()) return v;
      const View rows = v.rank() == 1 ? v.reshaped({1, v.size()}) : v;
      Grid copy(v.dtype(), rows.shape()[0], rows.shape()[1], v.rank() == 1 ? Placement::misaligned : Placement::packed);
      detail::copy_scaled(rows, 1, copy.view());
      return View(v.rank() == 1 ? target.place(copy).at(0) : target.place(copy));
    };
    const LoraFactors& f = dora.factors();
    return or_throw(
        lora_slot({placed(f.a), placed(f.b), {}, placed(f.out_gains), placed(f.in_gains)}, dora.slot().scale()));
  }

  TestAdapter pair;
  Grid magnitude;
  Dora dora;
  Doubles weight;
};

// Row m of y is x[m] weights[m]^T + bias, within `tolerance` in L2.
testing::AssertionResult has_rows(const Grid& y, const Grid& x, const std::vector<Doubles>& weights, const Grid& bias,
                                  double tolerance) {
  const Doubles inputs = values_of(x);
  for (int64_t m = 0; m < y.rows(); ++m) {
    const double* weight = weights[static_cast<std::size_t>(m) % weights.size()].data();
    double error = 0;
    double size = 0;
    for (int64_t n = 0; n < y.cols(); ++n) {
      double want = bias.present() ? bias.value(0, n) : 0;
      for (int64_t k = 0; k < x.cols(); ++k) want += inputs.data()[m * x.cols() + k] * *weight++;
      error += std::pow(y.value(m, n) - want, 2);
      size += want * want;
    }
    if (!(error <= tolerance * tolerance * size))
      return testing::AssertionFailure() << "row " << m << " is off by " << std::sqrt(error / size);
  }
  return testing::AssertionResult(y.guards_intact());
}

double dora_tolerance(DType dtype) { return dtype == DType::f32 ? 2e-5 : 2e-2; }

Status run_beside(Target target, const Grid& x, const Operand& w, const LoraBatch& batch, const Grid& y,
                  const Grid& bias = {}, float strength = 1, bool lends_x = true) {
  const View given = target.place(x);
  const MutView written = target.place_output(y);
  LoraOptions options = target.options(LoraOptions{strength});
  options.base.full_precision = x.dtype() == DType::f32;
  options.base.bias = target.place(bias).at(0);
  if (lends_x) options.scaled_x = target.place_output(blank_like(x));
  return target.run(lora_workspace_bytes(target.context(), given, w, batch, written, options),
                    [&](const Context& ctx) { return apply_lora(ctx, given, w, batch, written, options); });
}

LoraTable dora_table(Target& target, const std::vector<LoraSlot>& slots, int64_t first = 0, int64_t cols = -1) {
  const Grid bytes(DType::u8, static_cast<int64_t>(slots.size()), sizeof(LoraSlot));
  std::memcpy(bytes.view().data(), slots.data(), slots.size() * sizeof(LoraSlot));
  return {
      static_cast<const LoraSlot*>(target.place(bytes).data()), bytes.rows(), 5, first, cols, target.device(), true};
}

View dora_ids(Target& target, const std::vector<int32_t>& ids) {
  const Grid row(DType::i32, 1, static_cast<int64_t>(ids.size()));
  std::memcpy(row.view().data(), ids.data(), 4 * ids.size());
  return target.place(row).at(0);
}

Doubles added_weights(Doubles sum, const Doubles& more) {
  for (std::size_t i = 0; i < sum.size(); ++i) sum[i] += more[i];
  return sum;
}

TEST_P(DoraApply, RunsBesideEachKindOfWeightAlongBothAxes) {
  uint64_t seed = 0;
  const auto check = [&](const auto& stored, const Doubles& values) {
    for (const SliceAxis axis : {SliceAxis::n, SliceAxis::k}) {
      const DType dtype = wide_dtypes[++seed % 3];
      SCOPED_TRACE(seed);
      const TestDora adapter(default_target(), stored.operand(), values, axis, seed, seed % 4 == 0 ? -0.5F : 1.0F);
      const Grid x = random_values(dtype, seed % 5 == 0 ? 7 : 2, 64, seed);
      const Grid bias = seed % 4 == 1 ? Grid() : random_values(wide_dtypes[seed % 2], 1, 24, seed + 1);
      const Grid y(dtype, x.rows(), 24);
      Target own = target();
      const Operand w = stored.operand_on(own);
      const LoraSlot slot = adapter.slot_on(own);
      ASSERT_TRUE(succeeded(run_beside(own, x, w, slot, y, bias)));
      EXPECT_TRUE(has_rows(y, x, {adapter.weight}, bias, dora_tolerance(dtype)));
    }
  };
  for (const Layout layout : {bf16, fp8_per_row, comfy_nvfp4, int8_per_row}) {
    const Matrix w = random_matrix(layout, 24, 64, 1, 1);
    check(w, w.values());
  }
  const PlainLayer layer = random_layer({GptqFormat::gptq, 4, 32}, 24, 64, Grouping::shuffled);
  check(layer.packed(), layer.values());
}

TEST_P(DoraApply, EachRowOfATableGetsItsOwnGainsOrNone) {
  const Matrix stored = random_matrix(f32, 261, 19, 1, 1);
  const Doubles base = stored.values();
  const TestDora of_outputs(default_target(), stored.operand(), base, SliceAxis::n, 1);
  const TestDora of_inputs(default_target(), stored.operand(), base, SliceAxis::k, 2);
  const TestAdapter plain = random_adapter(19, 3, 261, 6);
  const Operand w = stored.operand_on(target());
  const LoraTable table =
      dora_table(target(), {of_outputs.slot_on(target()), plain.slot_on(target()), of_inputs.slot_on(target()), {}});
  const Grid bias = random_values(DType::bf16, 1, 261, 3).placed(Placement::col_gaps);
  for (const auto& [rows, where] : {std::pair{5, Placement::transposed}, {20, Placement::misaligned}}) {
    const Grid x = random_values(DType::f32, rows, 19, 4).placed(where);
    const Grid y(DType::f32, rows, 261, where);
    const LoraBatch batch(table, dora_ids(target(), cycling_ids(rows, 4)));
    ASSERT_TRUE(succeeded(run_beside(target(), x, w, batch, y, bias)));
    EXPECT_TRUE(has_rows(y, x, {of_outputs.weight, added_weights(base, plain.update()), of_inputs.weight, base, base},
                         bias, 2e-5));
  }
}

TEST_P(DoraApply, AStrengthBlendsWithTheBaseAndTablesAddUp) {
  const Matrix stored = random_matrix(f32, 20, 12, 1, 1);
  const Doubles base = stored.values();
  const Doubles tail(base.begin() + 7 * 12, base.end());
  const TestDora adapter(default_target(), or_throw(sliced(stored.operand(), SliceAxis::n, 7, 20)), tail, SliceAxis::n,
                         1);
  const TestAdapter plain = random_adapter(12, 3, 20, 6);
  Doubles want = plain.update();
  for (std::size_t i = 0; i < want.size(); ++i)
    want[i] = base[i] + 0.25 * (want[i] + (i < 7 * 12 ? 0 : adapter.weight[i - 7 * 12] - base[i]));
  LoraTable first = dora_table(target(), {plain.slot_on(target())});
  const LoraTable second = dora_table(target(), {adapter.slot_on(target())}, 7);
  const View ids = dora_ids(target(), {0, 0});
  const Operand w = stored.operand_on(target());
  const Grid x = random_values(DType::f32, 2, 12, 4);
  const Grid bias = random_values(DType::f32, 1, 20, 3);
  const Grid y(DType::f32, 2, 20);
  EXPECT_TRUE(refused(run_beside(target(), x, w, LoraBatch(first, ids).with(second), y), "only one may have dora"));
  first.dora = false;
  ASSERT_TRUE(succeeded(run_beside(target(), x, w, LoraBatch(first, ids).with(second), y, bias, 0.25F)));
  EXPECT_TRUE(has_rows(y, x, {want}, bias, 2e-5));
}

TEST_P(DoraApply, GainsThatACallCannotApplyAreRefused) {
  const Matrix stored = random_matrix(f32, 8, 8, 1, 1);
  const Operand w = stored.operand_on(target());
  const Grid x = random_values(DType::f32, 2, 8, 4);
  for (const SliceAxis axis : {SliceAxis::n, SliceAxis::k}) {
    const LoraSlot slot = TestDora(default_target(), stored.operand(), stored.values(), axis, 1).slot_on(target());
    const Grid y(DType::f32, 2, 8);
    const View given = target().place(x);
    const MutView written = target().place_output(y);
    const Context ctx = target().context(target().workspace(ample_bytes));
    EXPECT_TRUE(refused(add_lora(ctx, given, slot, written), "only apply_lora() with a w"));
    EXPECT_TRUE(refused(apply_lora(ctx, given, slot, written), "gains"));
    EXPECT_TRUE(refused(fuse_lora(ctx, w.data(), slot, target().place_output(Grid(DType::f32, 8, 8))), "gains"));
    if (axis == SliceAxis::k) {
      EXPECT_TRUE(refused(apply_lora(ctx, given, w, slot, written), "options.scaled_x"));
      LoraOptions options;
      options.scaled_x = written;
      EXPECT_TRUE(refused(apply_lora(ctx, given, w, slot, written, options), "overlaps scaled_x"));
      options.scaled_x = target().place_output(Grid(DType::f16, 2, 8));
      EXPECT_TRUE(refused(apply_lora(ctx, given, w, slot, written, options), "must be contiguous f32"));
    }
    target().download();
    EXPECT_TRUE(y.untouched());
    // A card finds these only as it runs.
    LoraTable table = dora_table(target(), {slot});
    table.dora = axis == SliceAxis::k;
    const Grid other(DType::f32, 2, 8);
    EXPECT_TRUE(
        refused(run_beside(target(), x, w, {table, dora_ids(target(), {0, -1})}, other, {}, 1, false), "gains"));
    EXPECT_TRUE(std::isnan(other.value(0, 0)));
  }
}

TEST_P(DoraApply, SlicesJoinAlongNAndAddAlongK) {
  const Matrix stored = random_matrix(f32, 10, 12, 1, 1);
  const Operand w = stored.operand_on(target());
  for (const SliceAxis axis : {SliceAxis::n, SliceAxis::k}) {
    const TestDora adapter(default_target(), stored.operand(), stored.values(), axis, 1);
    const auto corner = [](const auto& whole) {
      return or_throw(sliced(or_throw(sliced(whole, SliceAxis::n, 3, 10)), SliceAxis::k, 5, 12));
    };
    const LoraSlot slot = corner(adapter.slot_on(target()));
    Doubles want;
    for (std::size_t i = 0; i < 49; ++i) want.push_back(adapter.weight[(3 + i / 7) * 12 + 5 + i % 7]);
    const Grid part = random_values(DType::f32, 1, 7, 4);
    const Grid y(DType::f32, 1, 7);
    ASSERT_TRUE(succeeded(run_beside(target(), part, corner(w), slot, y)));
    EXPECT_TRUE(has_rows(y, part, {want}, {}, 2e-5));
  }
}

// 8200 inputs make slabs of 32 rows.
TEST(DoraHost, NormsSpanSlabsAndAChannelSpansItsKernel) {
  const Matrix w = random_matrix(fp8_per_row, 35, 8200, 1, 1);
  const Doubles values = w.values();
  const Grid x = random_values(DType::f32, 1, 8200, 4);
  for (const SliceAxis axis : {SliceAxis::n, SliceAxis::k}) {
    const TestDora adapter(default_target(), w.operand(), values, axis, 1, 1, 4);
    const Grid y(DType::f32, 1, 35);
    ASSERT_TRUE(succeeded(run_beside(default_target(), x, w.operand(), adapter.dora.slot(), y)));
    EXPECT_TRUE(has_rows(y, x, {adapter.weight}, {}, 2e-5));
  }
}

TEST(DoraHost, ThreadsChangeNoBit) {
  const Matrix w = random_matrix(f32, 2000, 4, 1, 1);
  const TestDora adapter(default_target(), w.operand(), w.values(), SliceAxis::n, 1);
  const Grid x = random_values(DType::f32, 40, 4, 4);
  const Grid alone(DType::f32, 40, 2000);
  ASSERT_TRUE(succeeded(run_beside(default_target(), x, w.operand(), adapter.dora.slot(), alone)));
  for_each_executor([&](const Executor& executor) {
    const Grid y = blank_like(alone);
    ASSERT_TRUE(succeeded(run_beside(default_target().with(executor), x, w.operand(), adapter.dora.slot(), y)));
    EXPECT_TRUE(same_bits(y, alone));
  });
}

TEST(DoraHost, ItemsThatDoNotFlattenRunInPieces) {
  const Matrix w = random_matrix(f32, 6, 4, 1, 1);
  const TestDora of_inputs(default_target(), w.operand(), w.values(), SliceAxis::k, 1);
  const TestDora of_outputs(default_target(), w.operand(), w.values(), SliceAxis::n, 2);
  const LoraSlot slots[] = {of_inputs.dora.slot(), of_outputs.dora.slot()};
  const int32_t ids[] = {0, 1};
  const Grid x = random_values(DType::f32, 6, 4, 4);
  const Grid y(DType::f32, 6, 6);
  float scaled[24];
  LoraOptions options;
  options.scaled_x = view(scaled, {2, 3, 4});
  // The items' rows alternate.
  ASSERT_TRUE(succeeded(apply_lora(default_context(), view(x.view().data(), DType::f32, {2, 3, 4}, {4, 8, 1}),
                                   w.operand(), {{slots, 2, 5, 0, -1, {}, true}, view(ids, {2})},
                                   view(y.view().data(), DType::f32, {2, 3, 6}, {6, 12, 1}), options)));
  EXPECT_TRUE(has_rows(y, x, {of_inputs.weight, of_outputs.weight}, {}, 2e-5));
}

TEST_P(DoraPrepare, GivesEachOutputItsMagnitudeAndLeavesOneOfZeros) {
  const float w[] = {2, 3, 4, 11, -1, -1};
  const float ones[] = {1, 1, 1};
  const float magnitude[] = {10, -26, 7};
  const LoraSlot pair = or_throw(lora_slot({view(ones, {2, 1}), view(ones, {1, 3})}));
  const Dora made = or_throw(
      prepare_dora(target().context(), view(w, {3, 2}), pair, view(magnitude, {3}), target().options(DoraOptions{})));
  const auto* gains = static_cast<const float*>(made.factors().out_gains.data());
  EXPECT_EQ(std::vector<float>(gains, gains + 3), (std::vector<float>{2, -2, 1}));
}

TEST(DoraHost, BadArgumentsAreNamed) {
  const Context ctx = default_context();
  const Grid w = random_values(DType::f32, 4, 6, 1);
  const TestAdapter pair = random_adapter(6, 2, 4, 2);
  const View row = w.view().at(0);
  EXPECT_TRUE(refused(prepare_dora(ctx, w.view(), pair.slot(), row), "magnitude has shape [6], but must be [4]"));
  EXPECT_TRUE(refused(prepare_dora(ctx, w.view(), pair.slot(), row.slice(0, 0, 4), {SliceAxis::k}), "must be [6]"));
  EXPECT_TRUE(refused(prepare_dora(ctx, w.view(), random_adapter(6, 2, 4, 1).slot(), row, {SliceAxis::k}), "a C"));
  EXPECT_TRUE(refused(prepare_dora(ctx, w.view().transposed(), pair.slot(), row), "in = 4"));
  EXPECT_TRUE(refused(prepare_dora(ctx, w.view(), {}, row), "empty"));
  const View a = pair.a.view();
  const View b = pair.b.view();
  EXPECT_TRUE(refused(lora_slot({a, b, {}, row}), "out_gains has shape [6]"));
  EXPECT_TRUE(refused(lora_slot({a, b, {}, row.slice(0, 0, 4), row}), "one may be"));
  EXPECT_TRUE(refused(lora_slot({a, b, {}, w.view().transposed().at(0)}), "contiguous f32"));
}

}  // namespace
}  // namespace scant::test
