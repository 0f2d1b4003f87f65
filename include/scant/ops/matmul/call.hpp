// A checked matmul on its way to the back ends: cut into matrices, and those into products and their epilogue.
#pragma once

#include <cstdint>

#include "scant/ops/matmul/plan.hpp"

namespace scant::detail {

// x without what cropped() has cut off, if it is dense.
inline View dense_rows(const Operand& x) {
  const View& data = x.data();
  if (x.layout().scaling != Scaling::none) return {};
  return data.rank() < 2 ? data : data.slice(data.rank() - 2, 0, x.rows()).slice(data.rank() - 1, 0, x.cols());
}

inline Spans spans_of(const Operand& x, const View& y, const View& addend) {
  if (y.rank() <= 2) return {};
  const bool is_stack = x.layout().scaling != Scaling::none;
  return {y, dense_rows(x), addend, is_stack ? 1 : 0};
}

inline Matrix x_matrix(const Operand& x, const Spans& spans, int64_t span) {
  if (x.data().rank() == 2) return matrix_of(x);
  return x.layout().scaling != Scaling::none ? matrix_of(*x.expert(span)) : matrix_of(spans.at(dense_rows(x), span));
}

inline MatmulProblem bare_problem(const Context& ctx, const Matrix& x, const Operand& w, const View& bias,
                                  const MutView& y, const MatmulOptions& options) {
  MatmulProblem p;
  p.x = x;
  p.w = matrix_of(w);
  p.y = matrix_of(y);
  if (bias.present()) p.bias = row_matrix(bias);
  p.quantize_x = options.quantize_activations;
  p.input_scale = p.quantize_x ? options.input_scale.data() : nullptr;
  p.rounding = options.scale_rounding;
  p.fast_accum = options.fast_accum;
  p.full_precision = options.full_precision;
  p.int8_x = options.activations == Activations::int8;
  p.forced = options.backend;
  p.max_scratch_bytes = max(state_of(ctx).lent_bytes() - state_of(ctx).scratch_alignment(), 0);
  return p;
}

inline LayerProblem layer_problem(const Context& ctx, const Operand& x, const Operand& w, const MutView& y,
                                  const MatmulOptions& options, const Spans& spans, int64_t span) {
  LayerProblem layer{bare_problem(ctx, x_matrix(x, spans, span), w, options.bias, spans.at(y, span), options)};
  layer.whole.activation = options.activation;
  if (options.addend.present()) layer.whole.addend = matrix_of(spans.at(options.addend, span));
  if (layer.products() == 2) {
    layer.gate = matrix_of(options.gate);
    layer.gate_bias = row_matrix(options.gate_bias);
  }
  return layer;
}

inline Status prepare_product(const char* op, const Context& ctx, const ProductPlan* stored, Product& product) {
  return stored != nullptr ? stored->restore(ctx, product.p, product.plan)
                           : prepare(ctx, matmul_request(op, product.p), product.plan);
}

// A trial makes every refusal that the real pass could, and writes nothing.
enum class Pass : uint8_t { trial, real };

// Calls run(span, pass) for each span. On a card spans may differ in alignment, and so in their need of workspace.
template <class Run>
Status run_spans(const Context& ctx, const Spans& spans, const Run& run) {
  for (int64_t i = 0; i < spans.count() && spans.count() > 1 && ctx.device().kind() != DeviceKind::cpu; ++i)
    SCANT_DETAIL_TRY(run(i, Pass::trial));
  for (int64_t i = 0; i < spans.count(); ++i) SCANT_DETAIL_TRY(run(i, Pass::real));
  return {};
}

// Runs prepared products that share x.
inline Status run_products(const char* op, const Context& ctx, Product* products, int count, Pass pass) {
  const ContextState& state = state_of(ctx);
  const auto& first = products[0].plan.kernels<MatmulKernels>();
  bool together = count > 1 && first.run_each != nullptr;
  int64_t sum = 0;
  int64_t largest = 0;
  for (int i = 0; i < count; ++i) {
    together = together && products[i].plan.backend == products[0].plan.backend && !products[i].p.is_empty();
    sum += products[i].plan.scratch_bytes;
    largest = max(largest, products[i].plan.scratch_bytes);
  }
  return state.with_scratch(op, workspace_for(ctx, together ? sum : largest), [&](uint8_t* scratch) -> Status {
    if (pass == Pass::trial) return {};
    if (together) return first.run_each(state, products, count, scratch);
    for (int i = 0; i < count; ++i) {
      Product& product = products[i];
      const auto& kernels = product.plan.kernels<MatmulKernels>();
      if (product.p.is_empty()) {
        if (product.p.y.rows != 0 && product.p.y.cols != 0) SCANT_DETAIL_TRY(kernels.write_bias(state, product.p));
        continue;
      }
      product.p.reuses_x = i != 0 && kernels.converts_alike != nullptr && !products[i - 1].p.is_empty() &&
                           products[i - 1].plan.backend == product.plan.backend &&
                           kernels.converts_alike(products[i - 1], product);
      SCANT_DETAIL_TRY(kernels.run(state, product.p, product.plan, scratch));
    }
    return {};
  });
}

// Runs the products into f32 sums, calls between(sums), and makes y of the sums.
template <class Between>
Status run_through_sums(const char* op, const Context& ctx, const PlanState* stored, const LayerProblem& layer,
                        Pass pass, const Between& between) {
  const ContextState& state = state_of(ctx);
  const MatmulProblem& whole = layer.whole;
  const int64_t bytes = layer.sums_bytes(ctx);
  return state.with_temporaries(op, bytes, [&](uint8_t* memory) -> Status {
    Arena arena(memory, state.scratch_alignment());
    const int64_t height = layer.rows_at_once(ctx.device());
    const GatedSums sums(whole.activation, height, whole.w.rows, arena);
    int64_t first = 0;
    do {
      const int64_t rows = min(height, whole.y.rows - first);
      Product products[2];
      for (int i = 0; i < layer.products(); ++i) {
        products[i].p = layer.bare(i, first, rows, sums, bytes);
        const ProductPlan* plan = stored == nullptr ? nullptr : (i == 0 ? &stored->product : &*stored->gate);
        SCANT_DETAIL_TRY(prepare_product(op, ctx, plan, products[i]));
      }
      SCANT_DETAIL_TRY(run_products(op, ctx, products, layer.products(), pass));
      if (pass == Pass::trial || rows == 0 || whole.y.cols == 0) return {};
      SCANT_DETAIL_TRY(between(sums.all));
      CombineProblem last = sums.into(dense_part(whole.y, first, rows, 0, whole.y.cols));
      last.addend = dense_part(whole.addend, first, rows, 0, whole.y.cols);
      SCANT_DETAIL_TRY(products[0].plan.kernels<MatmulKernels>().combine(state, last));
      first += rows;
    } while (first < whole.y.rows);
    return {};
  });
}

inline Status run_layer(const Context& ctx, const PlanState* stored, const LayerProblem& layer, Pass pass) {
  const char* op = "matmul";
  Product product{layer.whole, {}};
  const bool is_prepared =
      stored == nullptr && product.p.has_epilogue() && prepare_fused(op, ctx, product.p, product.plan);
  const bool through_sums = stored != nullptr ? stored->through_sums : product.p.has_epilogue() && !is_prepared;
  if (through_sums) {
    return run_through_sums(op, ctx, stored, layer, pass, [](const MutMatrix& /*sums*/) { return Status(); });
  }
  if (stored != nullptr && stored->has_addend && product.p.y.rows == 0) return {};  // then no addend shows in p
  if (!is_prepared) SCANT_DETAIL_TRY(prepare_product(op, ctx, stored != nullptr ? &stored->product : nullptr, product));
  return run_products(op, ctx, &product, 1, pass);
}

}  // namespace scant::detail
