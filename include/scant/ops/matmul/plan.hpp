// Preparing a matmul, and the plan that a caller keeps for many calls.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "scant/ops/matmul/checks.hpp"
#include "scant/ops/matmul/layer.hpp"

namespace scant {

class MatmulPlan;

namespace detail {

inline Features matmul_features(const MatmulProblem& p) {
  uint32_t bits = features_of({p.w.format.family});
  if (p.bias.rows != 0) bits |= feature_bias;
  if (p.quantize_x) bits |= feature_quantize_activations;
  if (p.full_precision) bits |= feature_full_precision;
  if (!is_identity(p.activation)) bits |= feature_activation;
  if (p.addend.rows != 0) bits |= feature_addend;
  return {bits, matmul_feature_name};
}

inline Request matmul_request(const char* op, const MatmulProblem& p) {
  const auto ask = [](const ContextState& state, const void* problem, Plan& plan, Text* why) {
    return plan.kernels<MatmulKernels>().prepare(state, *static_cast<const MatmulProblem*>(problem), plan, why);
  };
  return {op, Ops::matmul, p.forced, matmul_features(p), ask, &p};
}

// Whether the back end that would take the bare product runs its epilogue too. Then `plan` is for both.
inline bool prepare_fused(const char* op, const Context& ctx, const MatmulProblem& p, Plan& plan) {
  // The CPU's guard reads the sums back, and may make them again.
  if (ctx.device().kind() == DeviceKind::cpu || p.activation.order != GateOrder::none || p.is_empty()) return false;
  MatmulProblem bare = p;
  bare.activation = {};
  bare.addend = {};
  if (!prepare(ctx, matmul_request(op, bare), plan).ok()) return false;
  // The back end for fewer rows may lack the activation.
  if (p.for_fewer_rows && plan.min_rows != 0 && !is_identity(p.activation)) return false;
  return prepare_on(state_of(ctx), *plan.backend, matmul_request(op, p), plan, nullptr);
}

inline std::string describe_epilogue(const MatmulProblem& p) {
  Text text;
  text.add("; from f32 sums: ", p.activation, p.addend.rows != 0 ? ", and the addend" : "");
  return text.c_str();
}

inline std::string describe(const Context& ctx, const MatmulProblem& p, const Plan& plan) {
  Text text;
  text.add(plan.backend->variant, p.is_empty() ? " with nothing to do" : " ");
  if (!p.is_empty()) plan.kernels<MatmulKernels>().describe(state_of(ctx), p, plan, text);
  return text.c_str();
}

// All that a plan depends on, apart from the number of rows.
struct MatmulSignature {
  Format x;
  Format multiplied;
  Format w;
  int64_t sorted_length;
  int32_t record_bytes;
  DType y;
  int64_t n;
  int64_t k;
  bool contiguous_w;
  bool fast_accum;
  uint32_t options;  // the features, without w's family

  explicit MatmulSignature(const MatmulProblem& p)
      : x(p.x.format),
        multiplied(p.x_format()),
        w(p.w.format),
        sorted_length(p.w.sorted.length),
        record_bytes(p.w.records.bytes),
        y(p.y.format.element),
        n(p.w.rows),
        k(p.w.cols),
        contiguous_w(p.w.format.transposed || p.w.in_records() || p.w.has_contiguous_rows()),
        fast_accum(p.fast_accum),
        options(matmul_features(p).bits & ~features_of({p.w.format.family})) {}

  bool operator==(const MatmulSignature& o) const {
    return x == o.x && multiplied == o.multiplied && w == o.w && sorted_length == o.sorted_length &&
           record_bytes == o.record_bytes && y == o.y && n == o.n && k == o.k && contiguous_w == o.contiguous_w &&
           fast_accum == o.fast_accum && options == o.options;
  }
};

template <>
struct Printer<MatmulSignature> {
  static void append(Text& text, const MatmulSignature& s) {
    text.add("(x in ", s.x, "; w ", Dims{s.n, s.k}, " in ", s.w);
    if (s.sorted_length != 0) text.add(", repacked to ", s.sorted_length, " inputs");
    if (s.record_bytes != 0) text.add(", repacked in records of ", s.record_bytes, " bytes");
    text.add(s.contiguous_w ? "" : ", strided", "; y in ", s.y);
    Features{s.options, matmul_feature_name}.list(text, "; ", "; ");
    if (s.multiplied != s.x) text.add("; x made ", s.multiplied);
    text.add(s.fast_accum ? "; fast_accum)" : ")");
  }
};

// Whether two matrices of one format differ only in their values and in where they lie: their sizes, steps and
// alignment are the same.
template <class Byte>
bool lie_alike(const BasicMatrix<Byte>& a, const BasicMatrix<Byte>& b) {
  const auto alike = [](const void* p, const void* q) {
    return (p == nullptr) == (q == nullptr) &&
           (reinterpret_cast<uintptr_t>(p) - reinterpret_cast<uintptr_t>(q)) % 16 == 0;
  };
  return a.format == b.format && a.rows == b.rows && a.stored_rows == b.stored_rows && a.repacked == b.repacked &&
         alike(a.data, b.data) && a.row_step == b.row_step && a.col_step == b.col_step && alike(a.scale, b.scale) &&
         a.scale_row_step == b.scale_row_step && a.scale_col_step == b.scale_col_step &&
         alike(a.global_scale, b.global_scale) && alike(a.zeros, b.zeros) && a.zeros_group_step == b.zeros_group_step &&
         a.zeros_word_step == b.zeros_word_step && alike(a.g_idx, b.g_idx);
}

// A plan that outlives its context. All contexts on one kind of device list a family's back ends in the same order, so
// the place in that list finds the back end again.
class StoredPlan {
 public:
  Status prepare(const Context& ctx, const MatmulProblem& p) {
    Plan plan{};
    SCANT_DETAIL_TRY(detail::prepare(ctx, matmul_request("plan_matmul", p), plan));
    keep(ctx, p, plan);
    return {};
  }

  void keep(const Context& ctx, const MatmulProblem& p, const Plan& plan) {
    plan_ = plan;
    kernel_ = describe(ctx, p, plan_);
    backend_ = *std::exchange(plan_.backend, nullptr);
    for (const Backend* each = state_of(ctx).begin(); each->kernels != backend_.kernels; ++each)
      place_ += each->family == Ops::matmul ? 1 : 0;
  }

  Status restore(const Context& ctx, Plan& plan) const {
    plan = plan_;
    int place = 0;
    for (const Backend& each : state_of(ctx)) {
      if (each.family == Ops::matmul && each.device == backend_.device && place++ == place_) plan.backend = &each;
    }
    return plan.backend != nullptr ? Status()
                                   : no_backend(state_of(ctx), {"matmul", Ops::matmul, backend_.full_name()});
  }

  const Backend& backend() const { return backend_; }
  const std::string& kernel() const { return kernel_; }
  int64_t scratch_bytes() const { return plan_.scratch_bytes; }
  int64_t min_rows() const { return plan_.min_rows; }

 private:
  Plan plan_{};
  Backend backend_;
  int place_ = 0;
  std::string kernel_;
};

// The plans of one product, for any number of rows up to a maximum.
struct ProductPlan {
  MatmulSignature signature;
  int64_t workspace_bytes = 0;
  StoredPlan main{};
  StoredPlan fewer{};  // for fewer than main.min_rows()
  std::vector<MatmulTrial> trials{};
  // The winner of the trials, if that is not `main`. It serves only calls like the one that was timed, whose pointers
  // are kept for their alignment alone.
  StoredPlan tuned{};
  MatmulProblem timed{};

  bool is_tuned() const { return !trials.empty() && !trials[0].chosen; }
  const StoredPlan& at_max_rows() const { return is_tuned() ? tuned : main; }

  static Result<ProductPlan> make(const Context& ctx, MatmulProblem p, bool tunes) {
    ProductPlan plan{MatmulSignature(p)};
    if (tunes) SCANT_DETAIL_TRY(plan.tune(ctx, p));
    SCANT_DETAIL_TRY(plan.main.prepare(ctx, p));
    if (plan.main.min_rows() != 0) {
      p.x.rows = p.y.rows = plan.main.min_rows() - 1;
      SCANT_DETAIL_TRY(plan.fewer.prepare(ctx, p));
    }
    plan.workspace_bytes =
        workspace_for(ctx, max(max(plan.main.scratch_bytes(), plan.fewer.scratch_bytes()), plan.tuned.scratch_bytes()));
    return plan;
  }

  Status tune(const Context& ctx, const MatmulProblem& p) {
    const auto found = prepare_kernels<MatmulKernels>(ctx, {"plan_matmul", Ops::matmul, p.forced});
    if (!found.ok() || (*found)->tune == nullptr || p.is_empty()) return found.status();
    Plan best{};
    SCANT_DETAIL_TRY((*found)->tune("plan_matmul", ctx, p, best, trials));
    if (!is_tuned()) return {};
    tuned.keep(ctx, p, best);
    timed = p;
    timed.forced = {};
    return {};
  }

  // The plan of one call, if it is a call that these were made for.
  Status restore(const Context& ctx, const MatmulProblem& p, Plan& plan) const {
    if (const MatmulSignature call(p); !(call == signature)) {
      return refuse("matmul", "the call is ", call, ", but the plan was made for ", signature);
    }
    const char* name = main.backend().full_name();
    if (is_forced(p.forced) && !main.backend().answers_to(p.forced))
      return refuse("matmul", "backend \"", p.forced, "\" was requested, but the plan is for \"", name, "\"");
    SCANT_DETAIL_TRY((p.x.rows < main.min_rows() && p.forced != name ? fewer : main).restore(ctx, plan));
    if (p.is_empty()) return {};
    SCANT_DETAIL_TRY(plan.kernels<MatmulKernels>().refit(state_of(ctx), p, plan));
    const bool was_timed = is_tuned() && lie_alike(p.x, timed.x) && lie_alike(p.w, timed.w) &&
                           lie_alike(p.y, timed.y) && lie_alike(p.bias, timed.bias) &&
                           lie_alike(p.addend, timed.addend);
    return was_timed && (!is_forced(p.forced) || tuned.backend().answers_to(p.forced)) ? tuned.restore(ctx, plan)
                                                                                       : Status();
  }
};

struct PlanState {
  ProductPlan product;
  std::optional<ProductPlan> gate{};
  bool through_sums = false;
  // Of the call as a whole.
  Activation activation{};
  bool has_addend = false;
  int64_t rows = 0;
  int64_t workspace_bytes = 0;
  std::string kernel{};

  static Result<PlanState> make(const Context& ctx, const LayerProblem& layer, bool has_addend, bool tunes) {
    const MatmulProblem& p = layer.whole;
    Plan fused;
    const bool through_sums =
        layer.shows_sums || ((p.has_epilogue() || has_addend) && !prepare_fused("plan_matmul", ctx, p, fused));
    Result<ProductPlan> first = ProductPlan::make(ctx, through_sums ? layer.bare(0, ctx) : p, tunes);
    if (!first.ok()) return first.status();
    PlanState plan{*std::move(first), {}, through_sums, p.activation, has_addend, p.y.rows};
    plan.workspace_bytes = plan.product.workspace_bytes + (through_sums ? layer.sums_bytes(ctx) : 0);
    plan.kernel = plan.product.at_max_rows().kernel() + (through_sums ? describe_epilogue(p) : "");
    if (layer.products() == 1) return plan;
    Result<ProductPlan> second = ProductPlan::make(ctx, layer.bare(1, ctx), tunes);
    if (!second.ok()) return second.status();
    plan.gate = *std::move(second);
    plan.workspace_bytes += plan.gate->workspace_bytes;
    return plan;
  }

  // What the products' own plans do not check.
  Status check(const Activation& called, bool adds, int64_t called_rows) const {
    if (called.function != activation.function || called.order != activation.order || adds != has_addend) {
      return refuse("matmul", "the call has ", called, adds ? " and an addend" : "", ", but the plan was made for ",
                    activation, has_addend ? " and an addend" : "");
    }
    if (called_rows <= rows) return {};
    return refuse("matmul", "x has ", called_rows, " rows, but the plan is for at most ", rows);
  }
};

const PlanState& state_of(const MatmulPlan& plan);

}  // namespace detail

// An immutable value that refers to no data. It is good for any operands of the planned layouts, alignment, N and
// K, with up to the planned number of rows, under the same options, in contexts made alike.
class MatmulPlan {
 public:
  const char* backend() const { return state_.product.at_max_rows().backend().name; }
  // For people to read: the kernel at max_rows(), and what else each call does, such as swizzling x's scales.
  const std::string& kernel() const { return state_.kernel; }
  int64_t max_rows() const { return state_.rows; }
  int64_t workspace_bytes() const { return state_.workspace_bytes; }
  // What MatmulOptions::tune has timed, the untuned choice first.
  const std::vector<MatmulTrial>& trials() const { return state_.product.trials; }

 private:
  friend struct detail::Access;
  explicit MatmulPlan(detail::PlanState state) : state_(std::move(state)) {}
  friend const detail::PlanState& detail::state_of(const MatmulPlan& plan);

  detail::PlanState state_;
};

inline const detail::PlanState& detail::state_of(const MatmulPlan& plan) { return plan.state_; }

}  // namespace scant
