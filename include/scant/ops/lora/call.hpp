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
    SCANT_DETAIL_TRY(check_batch(op, batch, ctx.device(), shape()));
    SCANT_DETAIL_TRY(check_finite(op, "strength", options.strength));
    if (base != nullptr) {
      SCANT_DETAIL_TRY(check_operand(op, "w", *base, ctx.device()));
      if (base->rows() != shape().out || base->cols() != shape().in) {
        return refuse(op, "w has shape ", Dims{base->rows(), base->cols()}, ", but x ", x.shape(), " and y ", y.shape(),
                      " need ", Dims{shape().out, shape().in}, "; for a weight stored as [in, out], pass transposed()");
      }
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
    const auto& kernels = plan.kernels<LoraKernels>();
    const auto check_inputs = [this](const char* arg, const Footprint& written) {
      return check_inputs_apart(arg, written);
    };
    SCANT_DETAIL_TRY(check_written(op, ctx, "y", y, check_inputs));
    if (scales_x()) {
      SCANT_DETAIL_TRY(check_written(op, ctx, "scaled_x", options.scaled_x, check_inputs));
      SCANT_DETAIL_TRY(check_apart(op, "y", y, "scaled_x", options.scaled_x));
    }
    SCANT_DETAIL_TRY(check_ids(op, ctx, batch, shape(), y, options.scaled_x));
    const ContextState& state = state_of(ctx);
    plan.scratch_bytes = adapter_bytes(plan, first_span(x, y));
    if (base != nullptr) {
      // A workspace that is too small must show before the base product is written.
      SCANT_DETAIL_TRY(run_plan(op, ctx, plan, [](uint8_t* /*scratch*/) { return Status(); }));
    }
    return for_each_span(x, y, -1, [&](const RowSpan& matrices) {
      if (base != nullptr) SCANT_DETAIL_TRY(run_base(kernels, matrices));
      return run_plan(op, ctx, plan, [&](uint8_t* scratch) {
        for (int64_t part = 0; part < parts() && matrices.y.size() != 0; ++part) {
          const LoraProblem p = problem(matrices, part);
          if (p.y.cols != 0)
            SCANT_DETAIL_TRY((embeddings != nullptr ? kernels.embed : kernels.apply)(state, p, scratch));
        }
        return Status();
      });
    });
  }

 private:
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

  // The base product under DoRA's gains. They come before any term, which they must not scale.
  Status run_base(const LoraKernels& kernels, const RowSpan& matrices) const {
    const auto apply_gains = [&](int64_t part, GainSide side) {
      if (matrices.y.size() == 0 || !has_gains(part, side)) return Status();
      const LoraProblem p = problem(matrices, part);
      LoraGainProblem gains{side, as_input(p.y), p.y, {}, p.adapters, p.x.cols, p.y.cols, p.strength};
      if (side == gains_in) {
        gains.from = p.x;
        gains.to = matrix_of(scaled_rows(matrices));
      } else if (options.base.bias.present()) {
        const int64_t first = batch.tables[part].first_col;
        gains.bias = row_matrix(options.base.bias.slice(0, first, first + p.y.cols));
      }
      return gains.to.cols == 0 ? Status() : kernels.apply_gains(state_of(ctx), gains);
    };
    SCANT_DETAIL_TRY(apply_gains(0, gains_in));
    const PlanState* stored = options.base_plan != nullptr ? &state_of(*options.base_plan) : nullptr;
    const View rows = scales_x() ? View(scaled_rows(matrices)) : matrices.x;
    SCANT_DETAIL_TRY(detail::matmul(ctx, stored, rows, *base, matrices.y, base_options()));
    for (int64_t part = 0; part < parts(); ++part) SCANT_DETAIL_TRY(apply_gains(part, gains_out));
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
    return {x.shape()[0], in, last_size(y), adds, base != nullptr, options.scaled_x.present()};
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
