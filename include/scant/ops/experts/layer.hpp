// The whole expert layer: two products by ids, with the activation between them and the sum over slots after them.
#pragma once

#include <cstdint>
#include <string_view>

#include "scant/ops/experts/plan.hpp"
#include "scant/ops/lora/call.hpp"

namespace scant {

struct ExpertLayer {
  ExpertWeights gate{};  // [F, H], only with GateOrder::separate
  ExpertWeights up{};    // [F, H], or [2F, H] where it holds the gate too
  ExpertWeights down{};  // [H, F]
  Activation activation{};
};

// What the router's weight multiplies.
enum class WeightOn : uint8_t {
  output = 0,
  input = 1,  // as in Llama 4
};

template <>
struct detail::Names<WeightOn> {
  static constexpr const char* what = "weight_on";
  static constexpr const char* names[] = {"output", "input"};
};

struct ExpertsOptions {
  // Of y's shape, such as a shared expert's output or the residual. It may be y itself.
  View addend{};
  WeightOn weight_on = WeightOn::output;
  // These three as in MatmulOptions.
  Activations activations = Activations::automatic;
  bool full_precision = false;
  std::string_view backend{};
  // Optional: a slot for each expert, which may be empty. If the gate is joined to `up`, both tables add to the columns
  // of that one product.
  LoraTable gate_lora{};
  LoraTable up_lora{};
  LoraTable down_lora{};
  float lora_strength = 1;
};

namespace detail {

class ExpertsCall {
 public:
  const char* op;
  const Context& ctx;
  const View& x;
  const ExpertLayer& layer;
  const View& ids;
  const View& weights;
  const MutView& y;
  const ExpertsOptions& options;
  Routes routes{};
  const Backend* backend = nullptr;

  // Checks all but values and overlaps, and finds the back end.
  Status prepare(std::string_view forced) {
    const Device device = ctx.device();
    SCANT_DETAIL_TRY(check_weights());
    const Result<Routes> found = check_routes(op, ids, layer.up.size(), device);
    if (!found.ok()) return found.status();
    routes = *found;
    SCANT_DETAIL_TRY(check_input(op, "weights", weights, device));
    if (weights.dtype() != DType::f32) return refuse(op, "weights has dtype ", weights.dtype(), ", but must be f32");
    SCANT_DETAIL_TRY(check_shape(op, "weights", weights, ids.shape()));
    SCANT_DETAIL_TRY(check_sound(op, "x", x));
    SCANT_DETAIL_TRY(check_term(op, "x", x, {routes.tokens, layer.up.cols()}, device));
    SCANT_DETAIL_TRY(check_y(op, "y", y, x.shape(), layer.down.rows(), device));
    SCANT_DETAIL_TRY(check_term(op, "addend", options.addend, y.shape(), device));
    SCANT_DETAIL_TRY(check_known(op, options.weight_on));
    SCANT_DETAIL_TRY(check_precision(op, options.activations, options.full_precision));
    SCANT_DETAIL_TRY(check_adapters());
    uint32_t families = 0;
    for (const ExpertWeights* each : {&layer.gate, &layer.up, &layer.down})
      families |= each->size() != 0 ? features_of({state_of(*each)->set.first().format.family}) : 0;
    const Result<const Backend*> chosen = experts_backend(op, ctx, forced, families);
    if (chosen.ok()) backend = *chosen;
    return chosen.status();
  }

  Result<ExpertsPlanState> plan() const {
    const Temporaries t(*this, nullptr);
    const Result<int64_t> bytes = workspace_bytes(t);
    if (!bytes.ok()) return bytes.status();
    return ExpertsPlanState::of(ctx, *backend, first_products(t), *bytes);
  }

  Status run(const ExpertsPlanState* stored) const {
    const Temporaries sizes(*this, nullptr);
    if (stored != nullptr) {
      const Result<int64_t> bytes = workspace_bytes(sizes);
      if (!bytes.ok()) return bytes.status();
      SCANT_DETAIL_TRY(stored->check(op, *backend, routes.tokens, *bytes));
    }
    SCANT_DETAIL_TRY(check_written(op, ctx, "y", y, [this](const char* arg, const Footprint& written) {
      return check_inputs_apart(arg, written);
    }));
    SCANT_DETAIL_TRY(check_expert_ids(op, routes, ctx.device()));
    if (y.size() == 0) return {};
    // Only the last step writes y, so whatever an earlier one refuses leaves it untouched.
    return state_of(ctx).with_temporaries(op, sizes.bytes,
                                          [this](uint8_t* memory) { return run_steps(Temporaries(*this, memory)); });
  }

 private:
  // Each has a row for every slot. The outputs take the place of what only the first products need.
  struct Temporaries {
    Temporaries(const ExpertsCall& call, uint8_t* memory)
        : arena(memory, state_of(call.ctx).scratch_alignment()),
          inner(place_dense(call.dtype_for(call.layer.down), call.routes.slots(), call.layer.down.cols(), arena)),
          after_inner(arena),
          sums(call.layer.activation, call.routes.slots(), call.layer.up.rows(), arena),
          x(place_dense(call.options.weight_on == WeightOn::input ? call.dtype_for(call.layer.up) : call.x.dtype(),
                        call.expands_x() ? call.routes.slots() : 0, call.layer.up.cols(), arena)),
          outputs(place_dense(DType::f32, call.routes.slots(), call.layer.down.rows(), after_inner)),
          bytes(workspace_for(call.ctx, max(arena.used(), after_inner.used()))) {}

    Arena arena;
    MutMatrix inner;
    Arena after_inner;
    GatedSums sums;
    MutMatrix x;
    MutMatrix outputs;
    int64_t bytes;
  };

  static bool is_given(const LoraTable& table) { return table.slots != nullptr || table.count != 0; }
  bool is_separate() const { return layer.activation.order == GateOrder::separate; }
  bool expands_x() const {
    return options.weight_on == WeightOn::input || is_given(options.gate_lora) || is_given(options.up_lora);
  }

  // The CPU's kernels for quantized weights read f32 as fast as 16 bits. All others multiply in x's dtype.
  DType dtype_for(const ExpertWeights& w) const {
    const bool keeps_f32 = ctx.device().kind() == DeviceKind::cpu && !state_of(w)->set.first().is_dense();
    return keeps_f32 || options.full_precision ? DType::f32 : x.dtype();
  }

  Status check_weights() const {
    const ExpertWeights& up = layer.up;
    SCANT_DETAIL_TRY(check_experts(op, "up", up, ctx.device()));
    SCANT_DETAIL_TRY(check_experts(op, "down", layer.down, ctx.device()));
    const Result<int64_t> width = check_activation(op, layer.activation, "up", up.rows(), layer.gate.size() != 0);
    if (!width.ok()) return width.status();
    const auto check_fit = [&](const char* arg, const ExpertWeights& w, int64_t rows, int64_t cols) {
      if (w.size() == up.size() && w.rows() == rows && w.cols() == cols) return Status();
      return refuse(op, arg, " has the shape ", Dims{w.size(), w.rows(), w.cols()}, ", but up ",
                    Dims{up.size(), up.rows(), up.cols()}, " with the order ", layer.activation.order, " needs ",
                    Dims{up.size(), rows, cols});
    };
    SCANT_DETAIL_TRY(check_fit("down", layer.down, layer.down.rows(), *width));
    if (!is_separate()) return {};
    SCANT_DETAIL_TRY(check_experts(op, "gate", layer.gate, ctx.device()));
    return check_fit("gate", layer.gate, up.rows(), up.cols());
  }

  Status check_adapters() const {
    SCANT_DETAIL_TRY(check_finite(op, "lora_strength", options.lora_strength));
    if (is_given(options.gate_lora) && layer.activation.order == GateOrder::none)
      return refuse(op, "gate_lora is given, but the layer has no gate");
    const std::pair<const char*, const LoraTable*> tables[] = {
        {"gate_lora", &options.gate_lora}, {"up_lora", &options.up_lora}, {"down_lora", &options.down_lora}};
    for (const auto& [arg, table] : tables) {
      if (!is_given(*table)) continue;
      if (table->count != routes.experts || table->dora) {
        return refuse(op, arg, " has ", table->count, " slots", table->dora ? " and dora set" : "",
                      ", but needs one for each of ", routes.experts, " experts, and no dora");
      }
      if (!flat_ids().present())
        return refuse(op, "ids has strides ", ids.strides(), ", but with ", arg, " one stride must lead through it");
    }
    return {};
  }

  View flat_ids() const {
    const View column = as_rows(
        view(ids.data(), DType::i32, {routes.tokens, routes.per_token, 1}, {ids.strides()[0], ids.strides()[1], 1}));
    return column.present() ? view(ids.data(), DType::i32, {routes.slots()}, {column.strides()[0]}).on(ids.device())
                            : View();
  }

  Status check_inputs_apart(const char* arg, const Footprint& written) const {
    SCANT_DETAIL_TRY(check_apart(op, arg, written, "x", x));
    SCANT_DETAIL_TRY(check_apart(op, arg, written, "ids", ids));
    SCANT_DETAIL_TRY(check_apart(op, arg, written, "weights", weights));
    SCANT_DETAIL_TRY(check_apart(op, arg, written, "gate", layer.gate));
    SCANT_DETAIL_TRY(check_apart(op, arg, written, "up", layer.up));
    SCANT_DETAIL_TRY(check_apart(op, arg, written, "down", layer.down));
    return check_addend_apart(op, arg, written, options.addend);
  }

  RoutedProblem routed(const Matrix& rows, int32_t slots_per_row, const ExpertWeights& w, const MutMatrix& out) const {
    RoutedProblem p{routes, rows, slots_per_row, {{&state_of(w)->set, out}}};
    p.full_precision = options.full_precision;
    p.int8_x = options.activations == Activations::int8;
    return p;
  }

  RoutedProblem first_products(const Temporaries& t) const {
    const bool is_weighted = options.weight_on == WeightOn::input;
    RoutedProblem p = routed(is_weighted ? as_input(t.x) : matrix_of(x), is_weighted ? 1 : routes.per_token, layer.up,
                             t.sums.of_product(0, routes.slots()));
    if (is_separate()) p.parts[p.count++] = {&state_of(layer.gate)->set, t.sums.of_product(1, routes.slots())};
    return p;
  }

  RoutedProblem last_product(const Temporaries& t) const { return routed(as_input(t.inner), 1, layer.down, t.outputs); }

  // Returns use(call), for the call that adds a table's terms to a product's sums.
  template <class Use>
  Status with_adapters(const LoraTable& table, const MutMatrix& in, const MutMatrix& out, const Use& use) const {
    if (!is_given(table) || routes.slots() == 0) return {};
    LoraOptions chosen;
    chosen.strength = options.lora_strength;
    chosen.backend = backend->name;
    const View rows = view_of(in, ctx.device());
    const MutView sums = view_of(out, ctx.device());
    const LoraBatch batch(table, flat_ids());
    return use(LoraCall{op, ctx, rows, state_of(batch), sums, chosen, true});
  }

  template <class Use>
  Status with_first_adapters(const Temporaries& t, const Use& use) const {
    SCANT_DETAIL_TRY(
        with_adapters(options.gate_lora, t.x, t.sums.of_product(is_separate() ? 1 : 0, routes.slots()), use));
    return with_adapters(options.up_lora, t.x, t.sums.of_product(0, routes.slots()), use);
  }

  Result<int64_t> workspace_bytes(const Temporaries& t) const {
    int64_t bytes = max(workspace_of(ctx, *backend, first_products(t)), workspace_of(ctx, *backend, last_product(t)));
    const auto measure = [&](const LoraCall& call) {
      const Result<int64_t> own = call.workspace_bytes();
      if (own.ok()) bytes = max(bytes, *own);
      return own.status();
    };
    SCANT_DETAIL_TRY(with_first_adapters(t, measure));
    SCANT_DETAIL_TRY(with_adapters(options.down_lora, t.inner, t.outputs, measure));
    return t.bytes + bytes;
  }

  Status combine(CombineProblem p, bool is_weighted) const {
    p.routes = routes;
    if (is_weighted) p.weights = matrix_of(weights);
    return p.y.rows == 0 || p.y.cols == 0 ? Status() : kernels_of(*backend).combine(state_of(ctx), p);
  }

  Status run_steps(const Temporaries& t) const {
    const bool on_input = options.weight_on == WeightOn::input;
    const auto add = [](const LoraCall& call) { return call.run(); };
    if (expands_x()) {
      CombineProblem copy{matrix_of(x), {}, {}, t.x};
      copy.slots_per_row = routes.per_token;
      SCANT_DETAIL_TRY(combine(copy, on_input));
    }
    SCANT_DETAIL_TRY(run_routed(op, ctx, *backend, first_products(t)));
    SCANT_DETAIL_TRY(with_first_adapters(t, add));
    SCANT_DETAIL_TRY(combine(t.sums.into(t.inner), false));
    SCANT_DETAIL_TRY(run_routed(op, ctx, *backend, last_product(t)));
    SCANT_DETAIL_TRY(with_adapters(options.down_lora, t.inner, t.outputs, add));
    CombineProblem sum{as_input(t.outputs), {}, {}, matrix_of(y)};
    if (options.addend.present()) sum.addend = matrix_of(options.addend);
    sum.terms = routes.per_token;
    return combine(sum, !on_input);
  }
};

inline Status apply_experts(ExpertsCall call, const ExpertsPlanState* stored) {
  SCANT_DETAIL_TRY(call.prepare(backend_under(stored, call.options.backend)));
  return call.run(stored);
}

}  // namespace detail

// y[t] = addend[t] + the sum over s of weights[t, s] * down_e(activation(gate_e(x[t]), up_e(x[t]))), with e = ids[t,
// s]. x and y are [T, H], ids is i32 [T, k] and weights f32 [T, k]. An id of -1 adds nothing. Slots are summed in f32
// in their order. On a card a bad id makes NaN of its token, and the next wait reports it.
inline Status apply_experts(const Context& ctx, const View& x, const ExpertLayer& layer, const View& ids,
                            const View& weights, const MutView& y, const ExpertsOptions& options = {}) {
  return detail::apply_experts({"apply_experts", ctx, x, layer, ids, weights, y, options}, nullptr);
}

// The same under a plan, which refuses a call that does not fit it.
inline Status apply_experts(const Context& ctx, const ExpertsPlan& plan, const View& x, const ExpertLayer& layer,
                            const View& ids, const View& weights, const MutView& y,
                            const ExpertsOptions& options = {}) {
  return detail::apply_experts({"apply_experts", ctx, x, layer, ids, weights, y, options}, &detail::state_of(plan));
}

// Checks a call and sizes its workspace. It reads no tensor.
inline Result<ExpertsPlan> plan_experts(const Context& ctx, const View& x, const ExpertLayer& layer, const View& ids,
                                        const View& weights, const MutView& y, const ExpertsOptions& options = {}) {
  using namespace detail;
  ExpertsCall call{"plan_experts", ctx, x, layer, ids, weights, y, options};
  SCANT_DETAIL_TRY(call.prepare(options.backend));
  Result<ExpertsPlanState> state = call.plan();
  if (!state.ok()) return state.status();
  return Access::make<ExpertsPlan>(*std::move(state));
}

}  // namespace scant
