// Activations, gates and addends; an x with leading axes; and several weights on one x.
#include "support/layer_oracle.hpp"
#include "support/lora_problems.hpp"
#include "support/random.hpp"

namespace scant::test {
namespace {

SCANT_TARGET_SUITE(Epilogue, every_target({"sm80", "sm90_reversed"}));

constexpr Activation gpt_oss{Nonlinearity::silu, GateOrder::interleaved, 1.702F, 2, 1};
constexpr Activation separate_silu{Nonlinearity::silu, GateOrder::separate};

// A linear layer whose y has `width` columns.
struct Linear {
  Linear(Target on, const WeightKind& kind, int64_t m, int64_t width, int64_t k, Activation activation,
         DType out = DType::f32)
      : target(std::move(on)),
        host_x(random_values(DType::bf16, m, k, 5)),
        host_y(random_values(out, m, width, 6)),
        w(target, kind,
          activation.order == GateOrder::none || activation.order == GateOrder::separate ? width : 2 * width, k, 1),
        gate(target, kind, width, k, 2),
        x(target.place(host_x)),
        y(target.place_output(host_y)),
        options(target.options<MatmulOptions>()) {
    options.activation = activation;
    options.bias = w.bias;
    if (activation.order != GateOrder::separate) return;
    options.gate = gate.operand;
    options.gate_bias = gate.bias;
  }

  Values sums() const {
    return options.gate.data().present() ? side_by_side(gate.times(host_x), w.times(host_x)) : w.times(host_x);
  }
  Values wanted() const { return activated(options.activation, sums()); }

  Status run_planned() const {
    const Result<MatmulPlan> plan = plan_matmul(target.context(), x, w.operand, y, options);
    if (!plan.ok()) return plan.status();
    return target.run(plan->workspace_bytes(),
                      [&](const Context& ctx) { return matmul(ctx, *plan, x, w.operand, y, options); });
  }

  Status run() const {
    const Result<Resolution> how = explain_matmul(target.context(), x, w.operand, y, options);
    if (!how.ok()) return how.status();
    return target.run(how->workspace_bytes, [&](const Context& ctx) { return matmul(ctx, x, w.operand, y, options); });
  }

  Target target;
  Grid host_x;
  Grid host_y;
  PlacedWeight w;
  PlacedWeight gate;
  View x;
  MutView y;
  MatmulOptions options;
};

TEST_P(Epilogue, MatchesItsDefinitionForEveryFormatFunctionAndOrder) {
  Random random(1);
  int turn = 0;
  for (const WeightKind& kind : weight_kinds()) {
    for (const int64_t m : {2, 19}) {
      Activation a{static_cast<Nonlinearity>(turn % 5), static_cast<GateOrder>((turn + turn / 5) % 5)};
      if (a.order != GateOrder::none && random.coin()) a = {a.function, a.order, 1, 1.5F, 1};
      const DType out = random.pick(wide_dtypes);
      Linear layer(target(), kind, m, random.pick(std::vector<int64_t>{24, 64, 296}), 128, a, out);
      Values wanted = layer.wanted();
      if (++turn % 3 == 0) {
        layer.options.addend = layer.y;
        wanted.add(layer.host_y);
      } else if (turn % 3 == 1) {
        const Grid addend =
            random_values(random.pick(wide_dtypes), m, wanted.cols, 7).placed(random.pick(awkward_placements));
        layer.options.addend = layer.target.place(addend);
        wanted.add(addend);
      }
      ASSERT_TRUE(succeeded(turn % 2 == 0 ? layer.run() : layer.run_planned())) << kind;
      EXPECT_TRUE(is_near(layer.host_y, wanted, layer_bound(target(), out))) << kind << ", turn " << turn;
    }
  }
}

// With K = 0 the sums are the bias, so this sees the function alone.
TEST_P(Epilogue, ComputesEachFunctionToF32PrecisionAndKeepsNans) {
  const int64_t n = 801;
  Grid bias(DType::f32, 1, n);
  for (int64_t i = 0; i < n; ++i) bias.set_value(0, i, static_cast<double>(i - 400) / 32);
  const double extremes[] = {not_a_number, 1e18, -1e30, infinity};
  for (int64_t i = 0; i < 4; ++i) bias.set_value(0, i, extremes[i]);
  for (const Nonlinearity function :
       {Nonlinearity::silu, Nonlinearity::gelu, Nonlinearity::gelu_tanh, Nonlinearity::relu2}) {
    const Grid y(DType::f32, 1, n);
    auto options = target().options<MatmulOptions>();
    options.activation.function = function;
    options.bias = target().place(bias).at(0);
    const MutView to = target().place_output(y);
    ASSERT_TRUE(succeeded(target().run(ample_bytes, [&](const Context& ctx) {
      return matmul(ctx, target().null_tensor(DType::f32, {1, 0}), target().null_tensor(DType::f32, {n, 0}), to,
                    options);
    })));
    const Values wanted = activated(options.activation, bias);
    EXPECT_TRUE(std::isnan(y.value(0, 0)));
    EXPECT_EQ(y.value(0, 3), infinity);
    for (int64_t i = 1; i < n; i += i == 2 ? 2 : 1)
      ASSERT_NEAR(y.value(0, i), wanted.at(0, i), 1e-5 * std::abs(wanted.at(0, i)) + 1e-12)
          << name(function) << " of " << bias.value(0, i);
  }
}

TEST_P(Epilogue, KeepsANanThroughTheLimit) {
  Linear layer(target(), {mxfp4}, 3, 32, 64, gpt_oss);
  layer.host_x.set_value(1, 5, not_a_number);
  layer.target.upload();
  ASSERT_TRUE(succeeded(layer.run()));
  EXPECT_TRUE(std::isnan(layer.host_y.value(1, 0)));
  EXPECT_TRUE(is_near(layer.host_y, layer.wanted(), layer_bound(target())));
}

// 256 + 1 is no bf16, so a second rounding would lose the addend.
TEST_P(Epilogue, RoundsOnce) {
  for (const bool with_adapter : {false, true}) {
    Grid x = constant_values(DType::bf16, 1, 32, 8);
    x.set_value(0, 0, 9);
    const Grid y = constant_values(DType::bf16, 1, 8, 1);
    const View rows = target().place(x);
    const View w = target().place(constant_values(DType::bf16, 8, 32, 1));
    const MutView to = target().place_output(y);
    auto options = target().options<LoraOptions>();
    options.base = target().options<MatmulOptions>();
    options.base.addend = to;
    ASSERT_TRUE(succeeded(target().run(ample_bytes, [&](const Context& ctx) {
      return with_adapter ? apply_lora(ctx, rows, w, LoraSlot(), to, options) : matmul(ctx, rows, w, to, options.base);
    })));
    EXPECT_TRUE(all_equal(y, 258));
  }
}

TEST_P(Epilogue, TakesMoreRowsThanASlabAndFewerThanPlanned) {
  const Linear layer(target(), {mxfp4}, target().is_card() ? 70 : 530, 8, 32, separate_silu);
  const Result<MatmulPlan> plan = plan_matmul(target().context(), layer.x, layer.w.operand, layer.y, layer.options);
  ASSERT_TRUE(succeeded(plan));
  const int64_t rows = layer.host_y.rows();
  for (const int64_t m : {int64_t{0}, int64_t{1}, rows - 18, rows}) {
    ASSERT_TRUE(succeeded(layer.target.run(plan->workspace_bytes(), [&](const Context& ctx) {
      return matmul(ctx, *plan, layer.x.slice(0, 0, m), layer.w.operand, layer.y.slice(0, 0, m), layer.options);
    })));
  }
  EXPECT_TRUE(is_near(layer.host_y, layer.wanted(), layer_bound(target())));
}

TEST_P(Epilogue, TakesLeadingAxesInAnyOrder) {
  for (const bool swapped : {false, true}) {
    Linear layer(target(), {fp8_per_row}, 6, 16, 64, gpt_oss);
    const auto in_three_axes = [&](const auto& v) {
      const int64_t cols = v.shape()[1];
      return (swapped ? view(v.data(), v.dtype(), {3, 2, cols}, {cols, 3 * cols, 1})
                      : view(v.data(), v.dtype(), {2, 3, cols}))
          .on(v.device());
    };
    const Values wanted = layer.wanted().add(layer.host_y);
    layer.x = in_three_axes(layer.x);
    layer.options.addend = layer.y = in_three_axes(layer.y);
    ASSERT_TRUE(succeeded(layer.run_planned()));
    EXPECT_TRUE(is_near(layer.host_y, wanted, layer_bound(target())));
  }
  Linear vector(target(), {bf16}, 1, 16, 64, {});
  vector.x = vector.x.at(0);
  vector.y = vector.y.at(0);
  ASSERT_TRUE(succeeded(vector.run()));
  EXPECT_TRUE(is_near(vector.host_y, vector.wanted(), layer_bound(target())));
}

TEST_P(Epilogue, ComesAfterAnAdaptersTerms) {
  for (const Activation& activation : {gpt_oss, separate_silu, Activation{Nonlinearity::gelu_tanh}}) {
    Linear layer(target(), {gptq_4}, 5, 32, 64, activation);
    Values sums = layer.sums();
    const TestAdapter adapter = ternary_adapter(64, 2, sums.cols, DType::bf16, 2);
    PlacedWeight update = layer.w;
    update.values = {sums.cols, 64, adapter.update()};
    update.biases = {1, sums.cols};
    const Values wanted = activated(activation, sums.add(update.times(layer.host_x))).add(layer.host_y);
    auto options = target().options<LoraOptions>();
    options.base = layer.options;
    options.base.addend = layer.y;
    const LoraSlot slot = adapter.slot_on(layer.target);
    ASSERT_TRUE(succeeded(layer.target.run(
        lora_workspace_bytes(target().context(), layer.x, layer.w.operand, slot, layer.y, options),
        [&](const Context& ctx) { return apply_lora(ctx, layer.x, layer.w.operand, slot, layer.y, options); })));
    EXPECT_TRUE(is_near(layer.host_y, wanted, layer_bound(target())));
  }
}

TEST_P(Epilogue, SeveralWeightsGiveTheBitsOfTheirOwnCalls) {
  const std::vector<WeightKind> kinds = weight_kinds();
  for (std::size_t i = 0; i < kinds.size(); ++i) {
    Target on = target();
    const int64_t m = i % 2 == 0 ? 3 : 19;
    const View x = on.place(random_values(wide_dtypes[i % 3], m, 128, i));
    auto options = on.options<MatmulOptions>();
    options.quantize_activations = i >= 2 && i <= 4;
    const Grid joined(DType::f32, m, 96);
    const Grid apart = blank_like(joined);
    const MutView outputs[] = {on.place_output(joined), on.place_output(apart)};
    Projection each[3];
    int64_t bytes = 0;
    for (int64_t j = 0; j < 3; ++j) {
      const PlacedWeight w(on, kinds[j == 2 && !options.quantize_activations ? (i + 1) % kinds.size() : i], 32, 128,
                           static_cast<uint64_t>(j));
      each[j] = {w.operand, outputs[0].slice(1, 32 * j, 32 * j + 32), w.bias};
      MatmulOptions own = options;
      own.bias = w.bias;
      const int64_t own_bytes = plan_matmul(on.context(), x, w.operand, each[j].y, own)->workspace_bytes();
      bytes += own_bytes;
      ASSERT_TRUE(succeeded(on.run(own_bytes, [&](const Context& ctx) {
        return matmul(ctx, x, w.operand, outputs[1].slice(1, 32 * j, 32 * j + 32), own);
      })));
    }
    ASSERT_TRUE(succeeded(on.run(bytes, [&](const Context& ctx) {
      return matmul_each(ctx, x, {each[0], each[1], each[2]}, options);
    })));
    EXPECT_TRUE(same_bits(joined, apart)) << kinds[i];
  }
}

TEST_P(Epilogue, RefusesBeforeItWrites) {
  Linear layer(target(), {bf16}, 4, 16, 32, separate_silu);
  const Grid before = layer.host_y.placed(Placement::packed);
  const MatmulOptions good = layer.options;
  const auto refuses = [&](const char* words, const std::function<void(MatmulOptions&)>& change) {
    layer.options = good;
    change(layer.options);
    EXPECT_TRUE(refused(layer.run(), words));
  };
  refuses("gate is absent and activation.order is separate", [](MatmulOptions& o) { o.gate = {}, o.gate_bias = {}; });
  refuses("gate is given and activation.order is none", [](MatmulOptions& o) { o.activation.order = GateOrder::none; });
  refuses("gate has shape [8, 32], but must have w's", [](MatmulOptions& o) { o.gate = *o.gate.cropped(8, 32); });
  refuses("activation.limit is -1", [](MatmulOptions& o) { o.activation.limit = -1; });
  refuses("only silu has one", [](MatmulOptions& o) { o.activation = {Nonlinearity::gelu, GateOrder::separate, 2}; });
  refuses("addend has shape [3, 16], but must be [4, 16]",
          [&](MatmulOptions& o) { o.addend = layer.y.slice(0, 0, 3); });
  refuses("y overlaps addend", [&](MatmulOptions& o) {
    o.addend = view(layer.y.data(), DType::f32, {4, 16}, {0, 1}).on(layer.y.device());
  });
  refuses("y has shape [4, 16], but must be [4, 8]",
          [](MatmulOptions& o) { o.gate = {}, o.gate_bias = {}, o.activation = gpt_oss; });

  const Result<MatmulPlan> plan = plan_matmul(target().context(), layer.x, layer.w.operand, layer.y, good);
  const auto under_plan = [&](int64_t bytes, const MatmulOptions& options) {
    return layer.target.run(
        bytes, [&](const Context& ctx) { return matmul(ctx, *plan, layer.x, layer.w.operand, layer.y, options); });
  };
  EXPECT_TRUE(refused(under_plan(ample_bytes, {}), "but the plan was made for silu with a gate (separate)"));
  EXPECT_TRUE(refused(under_plan(100, good), "the workspace has 100 bytes", StatusCode::out_of_memory));
  const Projection first{layer.w.operand, layer.y};
  EXPECT_TRUE(refused(matmul_each(target().context(), layer.x, {first, first}), "y overlaps another projection's y"));
  EXPECT_TRUE(refused(matmul_each(target().context(), layer.x, {first}, good), "options has a bias or an epilogue"));
  EXPECT_TRUE(same_bits(layer.host_y, before));
}

}  // namespace
}  // namespace scant::test
