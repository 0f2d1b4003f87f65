// One call that applies adapters: its checks, and its cutting into the matrices that back ends take.
#pragma once

#include <cstdint>

#include "scant/core/row_spans.hpp"
#include "scant/ops/lora/checks.hpp"
#include "scant/ops/matmul/matmul.hpp"

namespace scant::detail {

class LoraCall {
 public:
  const char* op;
  const Context& ctx;
  const View& x;  // for an embedding, its tokens with a last axis of 1
  const BatchState& batch;
  const MutView& y;
  const LoraOptions& options;
  bool adds;
  const Operand* base = nullptr;
  const Operand* embeddings = nullptr;

  // Checks all but values and overlaps, and finds the back end. x and y are already checked.
  Status prepare(Plan& plan) const {
    if (has_epilogue() && base == nullptr)
      return refuse(op, "options.base has an activation, a gate or an addend, but the call has no base layer");
    if (has_epilogue()) SCANT_DETAIL_TRY(check_matmul(op, ctx.device(), x, *base, y, options.base));
    SCANT_DETAIL_TRY(check_batch(op, batch, ctx.device(), shape()));
    SCANT_DETAIL_TRY(check_finite(op, "strength", options.strength));
    if (base != nullptr) {
      SCANT_DETAIL_TRY(check_base());
      if (scales_x()) SCANT_DETAIL_TRY(check_scaled_x());
    } else if (options.base.bias.present() || options.base_plan != nullptr) {
      return refuse(op, "options has a ", options.base_plan != nullptr ? "base_plan" : "bias",
                    ", but the call has no base layer");
    }
    return prepare_lora(op, ctx, options.backend, plan);
  }

  Result<int64_t> workspace_bytes() const {
    Plan plan;
    SCANT_DETAIL_TRY(prepare(plan));
    // The size must also hold for other strides, so it is that of all rows at once.
    const auto whole = [&](const auto& v) {
      return view(v.data(), v.dtype(), {row_count(v), last_size(v)}).on(v.device());
    };
    const RowSpan matrices{whole(x), whole(y), -1};
    if (has_epilogue()) return workspace_through_sums(plan, matrices);
    const int64_t bytes = workspace_for(ctx, adapter_bytes(plan, matrices));
    if (base == nullptr) return bytes;
    if (options.base_plan != nullptr) return max(bytes, options.base_plan->workspace_bytes());
    const bool flat = as_rows(x).present() && as_rows(y).present();
    const View rows = scales_x() ? View(scaled_rows(matrices)) : (flat ? as_rows(x) : matrices.x);
    const Result<MatmulPlan> product = plan_matmul(ctx, rows, *base, flat ? as_rows(y) : matrices.y, base_options());
    if (!product.ok()) return product.status();
    return max(bytes, product->workspace_bytes());
  }

  Status run() const {
    Plan plan;
    SCANT_DETAIL_TRY(prepare(plan));
    const auto check_inputs = [this](const char* arg, const Footprint& written) {
      return check_inputs_apart(arg, written);
    };
    SCANT_DETAIL_TRY(check_written(op, ctx, "y", y, check_inputs));
    if (scales_x()) {
      SCANT_DETAIL_TRY(check_written(op, ctx, "scaled_x", options.scaled_x, check_inputs));
      SCANT_DETAIL_TRY(check_apart(op, "y", y, "scaled_x", options.scaled_x));
    }
    SCANT_DETAIL_TRY(check_ids(op, ctx, batch, shape(), y, options.scaled_x));
    const Spans spans(x, y, options.base.addend);
    if (has_epilogue()) {
      return run_spans(ctx, spans, [&](int64_t span, Pass pass) { return run_with_epilogue(plan, spans, span, pass); });
    }
    plan.scratch_bytes = adapter_bytes(plan, span_of(spans, x, y, 0));
    if (base != nullptr) {
      // A workspace that is too small must show before the base product is written.
      SCANT_DETAIL_TRY(run_plan(op, ctx, plan, [](uint8_t* /*scratch*/) { return Status(); }));
    }
    return for_each_span(x, y, [&](const RowSpan& matrices) {
      if (base != nullptr) {
        SCANT_DETAIL_TRY(apply_gains(plan, matrices, gains_in));
        const PlanState* stored = options.base_plan != nullptr ? &state_of(*options.base_plan) : nullptr;
        SCANT_DETAIL_TRY(detail::matmul(ctx, stored, base_rows(matrices), *base, matrices.y, base_options()));
      }
      return add_terms(plan, matrices);
    });
  }

 private:
  bool has_epilogue() const {
    return !is_identity(options.base.activation) || options.base.addend.present() || options.base.gate.data().present();
  }

  // The columns that the adapters add to. With a gate they are those of both halves, a separate gate's first.
  int64_t width() const { return (options.base.activation.order != GateOrder::none ? 2 : 1) * last_size(y); }

  Status check_base() const {
    SCANT_DETAIL_TRY(check_operand(op, "w", *base, ctx.device()));
    if (!has_epilogue() && (base->rows() != shape().out || base->cols() != shape().in)) {
      return refuse(op, "w has shape ", Dims{base->rows(), base->cols()}, ", but x ", x.shape(), " and y ", y.shape(),
                    " need ", Dims{shape().out, shape().in}, "; for a weight stored as [in, out], pass transposed()");
    }
    const bool has_two_biases = options.base.activation.order == GateOrder::separate &&
                                (options.base.bias.present() || options.base.gate_bias.present());
    for (int64_t part = 0; has_two_biases && part < parts(); ++part) {
      const LoraTable& table = batch.tables[part];
      if (has_gains(part, gains_out) && table.first_col < base->rows() &&
          table.first_col + table_columns(table, width()) > base->rows())
        return refuse(op, "DoRA's gains span the gate and w, which have biases; give each half a table of its own");
    }
    return {};
  }

  // The bias of these columns of the sums.
  Matrix bias_of(int64_t first, int64_t cols) const {
    const int64_t gate_cols = options.base.activation.order == GateOrder::separate ? base->rows() : 0;
    const View& bias = first < gate_cols ? options.base.gate_bias : options.base.bias;
    return dense_part(row_matrix(bias), 0, 1, first < gate_cols ? first : first - gate_cols, cols);
  }

  View base_rows(const RowSpan& matrices) const { return scales_x() ? View(scaled_rows(matrices)) : matrices.x; }

  LayerProblem layer_of(const RowSpan& matrices, const View& addend) const {
    MatmulOptions chosen = base_options();
    chosen.addend = addend;
    LayerProblem layer = layer_problem(ctx, base_rows(matrices), *base, matrices.y, chosen, {}, 0);
    layer.shows_sums = true;
    return layer;
  }

  // A plan that fuses the epilogue into the product is of no use, since the terms come between the two.
  const PlanState* plan_for_sums() const {
    return options.base_plan != nullptr && state_of(*options.base_plan).through_sums ? &state_of(*options.base_plan)
                                                                                     : nullptr;
  }

  Result<int64_t> workspace_through_sums(const Plan& plan, RowSpan matrices) const {
    LayerProblem layer = layer_of(matrices, {});
    if (state_of(ctx).lent_bytes() == 0) layer.whole.max_scratch_bytes = INT64_MAX;
    layer.whole.for_fewer_rows = true;
    if (!scales_x() && as_rows(x).present()) layer.whole.x = matrix_of(as_rows(x));
    const Result<PlanState> made = PlanState::make(ctx, layer, false, false);
    if (!made.ok()) return made.status();
    const PlanState& products = plan_for_sums() != nullptr ? *plan_for_sums() : *made;
    matrices.y = view(y.data(), DType::f32, {row_count(y), width()}).on(y.device());
    return layer.sums_bytes(ctx) +
           max(products.product.workspace_bytes + (products.gate ? products.gate->workspace_bytes : 0),
               workspace_for(ctx, adapter_bytes(plan, matrices)));
  }

  // The base product and the terms meet in f32 sums, so y is rounded once.
  Status run_with_epilogue(Plan& plan, const Spans& spans, int64_t span, Pass pass) const {
    const RowSpan matrices = span_of(spans, x, y, span);
    const LayerProblem layer = layer_of(matrices, spans.at(options.base.addend, span));
    const PlanState* stored = plan_for_sums();
    if (stored != nullptr)
      SCANT_DETAIL_TRY(stored->check(options.base.activation, options.base.addend.present(), layer.whole.y.rows));
    if (pass == Pass::real) SCANT_DETAIL_TRY(apply_gains(plan, matrices, gains_in));
    return run_through_sums(op, ctx, stored, layer, pass, [&](const MutMatrix& sums) {
      const RowSpan inner{matrices.x, view_of(sums, ctx.device()), matrices.item};
      plan.scratch_bytes = adapter_bytes(plan, inner);
      return add_terms(plan, inner);
    });
  }

  // DoRA's gains come before any term, which they must not scale.
  Status add_terms(const Plan& plan, const RowSpan& matrices) const {
    const auto& kernels = plan.kernels<LoraKernels>();
    if (base != nullptr) SCANT_DETAIL_TRY(apply_gains(plan, matrices, gains_out));
    return run_plan(op, ctx, plan, [&](uint8_t* scratch) {
      for (int64_t part = 0; part < parts() && matrices.y.size() != 0; ++part) {
        const LoraProblem p = problem(matrices, part);
        if (p.y.cols != 0)
          SCANT_DETAIL_TRY((embeddings != nullptr ? kernels.embed : kernels.apply)(state_of(ctx), p, scratch));
      }
      return Status();
    });
  }

  // Whether that part of the batch may have gains for this side. The host cannot look into a device's table.
  bool has_gains(int64_t part, GainSide side) const {
    if (batch.form == BatchState::Form::tables) return (allowed_sides(batch, part, shape()) & side) != 0;
    return state_of(batch.slot).side == side;
  }

  bool scales_x() const { return has_gains(0, gains_in); }

  Status check_scaled_x() const {
    const MutView& scaled = options.scaled_x;
    SCANT_DETAIL_TRY(check_output(op, "scaled_x", scaled, ctx.device()));
    SCANT_DETAIL_TRY(check_shape(op, "scaled_x", scaled, x.shape()));
    if (scaled.dtype() == x.dtype() && scaled.contiguous()) return {};
    return refuse(op, "scaled_x is ", scaled.dtype(), " with strides ", scaled.strides(), ", but must be contiguous ",
                  x.dtype(), ", like x");
  }

  MutView scaled_rows(const RowSpan& matrices) const {
    return view(options.scaled_x.data(), x.dtype(), matrices.x.shape()).on(x.device());
  }

  Status apply_gains(const Plan& plan, const RowSpan& matrices, GainSide side) const {
    for (int64_t part = 0; part < (side == gains_in ? 1 : parts()) && matrices.y.size() != 0; ++part) {
      if (!has_gains(part, side)) continue;
      const LoraProblem p = problem(matrices, part);
      LoraGainProblem gains{side, as_input(p.y), p.y, {}, p.adapters, p.x.cols, p.y.cols, p.strength};
      if (side == gains_in) {
        gains.from = p.x;
        gains.to = matrix_of(scaled_rows(matrices));
        gains.out = width();
      } else {
        gains.bias = bias_of(batch.tables[part].first_col, p.y.cols);
      }
      if (gains.to.cols != 0) SCANT_DETAIL_TRY(plan.kernels<LoraKernels>().apply_gains(state_of(ctx), gains));
    }
    return {};
  }

  Status check_inputs_apart(const char* arg, const Footprint& written) const {
    SCANT_DETAIL_TRY(check_apart(op, arg, written, embeddings != nullptr ? "tokens" : "x", x));
    if (embeddings != nullptr) SCANT_DETAIL_TRY(check_apart(op, arg, written, "embeddings", *embeddings));
    if (base != nullptr) SCANT_DETAIL_TRY(check_apart(op, arg, written, *base, options.base));
    return check_apart(op, arg, written, batch);
  }

  BatchShape shape() const {
    const int64_t in = embeddings != nullptr ? embeddings->rows() : last_size(x);
    return {x.shape()[0], in, width(), adds, base != nullptr, options.scaled_x.present()};
  }

  int64_t parts() const { return adds && batch.is_empty_slot() ? 0 : batch.parts(); }

  // Where y must still be written, an empty slot runs as an adapter of rank 0.
  SlotState first_adapter() const {
    if (!batch.is_empty_slot()) return first_slot(batch);
    return {{}, {}, {}, shape().in, shape().out, 0, 1.0F, ctx.device(), true};
  }

  MatmulOptions base_options() const {
    MatmulOptions chosen = options.base;
    if (chosen.backend.empty()) chosen.backend = options.backend;
    return chosen;
  }

  int64_t adapter_bytes(const Plan& plan, const RowSpan& matrices) const {
    int64_t bytes = 0;
    for (int64_t part = 0; part < parts() && matrices.y.size() != 0; ++part) {
      const LoraProblem p = problem(matrices, part);
      if (p.y.cols != 0) bytes = max(bytes, plan.kernels<LoraKernels>().apply_bytes(state_of(ctx), p));
    }
    return bytes;
  }

  LoraProblem problem(const RowSpan& matrices, int64_t part) const {
    LoraProblem p{matrix_of(matrices.x), matrix_of(matrices.y), {}, options.strength, adds, {}};
    if (p.x.cols == 0) p.x.row_step = 0;  // its pointer may be null
    if (embeddings != nullptr) p.embeddings = matrix_of(*embeddings);
    RowAdapters& a = p.adapters;
    const int64_t items = x.shape()[0];
    if (batch.form == BatchState::Form::tables) {
      const LoraTable& table = batch.tables[part];
      p.y.cols = table_columns(table, p.y.cols);
      if (p.y.cols != 0) p.y.data += table.first_col * p.y.col_step;
      a.run = matrices.item < 0 ? p.y.rows / items : p.y.rows;
      a.count = table.count;
      a.max_rank = table.max_rank;
      a.allowed_sides = allowed_sides(batch, part, shape());
      a.table = table.slots;
      a.id_step = byte_step(batch.ids, 0);
      a.ids = static_cast<const uint8_t*>(batch.ids.data()) + max(matrices.item, 0) * a.id_step;
      return p;
    }
    a.first = first_adapter();
    a.max_rank = a.first.rank;
    a.count = 1;
    if (batch.form == BatchState::Form::leaf) {
      a.count = batch.leaf.a.shape()[0];
      a.a_step = byte_step(batch.leaf.a, 0);
      a.b_step = byte_step(batch.leaf.b, 0);
      a.c_step = byte_step(batch.leaf.c, 0);
    }
    if (matrices.item >= 0) {
      a.first = a.slot(matrices.item / (items / a.count));
      a.count = 1;
    }
    a.run = p.y.rows / a.count;
    return p;
  }
};

}  // namespace scant::detail
