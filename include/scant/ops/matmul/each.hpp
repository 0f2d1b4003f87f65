// Several weights on one x, such as a layer's Q, K and V.
#pragma once

#include <cstdint>
#include <initializer_list>

#include "scant/ops/matmul/call.hpp"

namespace scant {

struct Projection {
  Operand w{};
  MutView y{};
  View bias{};
  const MatmulPlan* plan = nullptr;  // optional: made by plan_matmul() for x, w, y and the bias
};

// matmul() for each of up to 8 projections, with x converted once and one fork. The workspace is at most the sum of
// theirs. The options hold for all, and so have no bias and no epilogue.
inline Status matmul_each(const Context& ctx, const Operand& x, std::initializer_list<Projection> projections,
                          const MatmulOptions& options = {}) {
  using namespace detail;
  const char* op = "matmul_each";
  if (projections.size() == 0 || projections.size() > max_products)
    return refuse(op, "there are ", projections.size(), " projections, but there must be from 1 to ", max_products);
  if (options.bias.present() || options.addend.present() || options.gate.data().present() ||
      !is_identity(options.activation))
    return refuse(op,
                  "options has a bias or an epilogue, but each Projection has its own bias, and none has an epilogue");
  SCANT_DETAIL_TRY(check_x(op, x, ctx.device()));
  Spans spans;
  for (const Projection& one : projections) {
    SCANT_DETAIL_TRY(check_weight(op, "w", x, one.w, ctx.device(), options));
    SCANT_DETAIL_TRY(check_term(op, "bias", one.bias, {one.w.rows()}, ctx.device()));
    SCANT_DETAIL_TRY(check_y(op, "y", one.y, shape_of_rows(x), one.w.rows(), ctx.device()));
    if (const Spans own = spans_of(x, one.y, {}); own.count() > spans.count() || spans.is_whole()) spans = own;
  }
  for (const Projection& one : projections) {
    const auto check_inputs = [&](const char* arg, const Footprint& written) -> Status {
      SCANT_DETAIL_TRY(check_apart(op, arg, written, "x", x));
      for (const Projection& other : projections) {
        SCANT_DETAIL_TRY(check_apart(op, arg, written, other.w, options));
        SCANT_DETAIL_TRY(check_apart(op, arg, written, "bias", other.bias));
        if (&other < &one) SCANT_DETAIL_TRY(check_apart(op, arg, written, "another projection's y", other.y));
      }
      return {};
    };
    SCANT_DETAIL_TRY(check_written(op, ctx, "y", one.y, check_inputs));
  }
  return run_spans(ctx, spans, [&](int64_t span, Pass pass) {
    const Matrix rows = x_matrix(x, spans, span);
    Product products[max_products];
    int count = 0;
    for (const Projection& one : projections) {
      Product& product = products[count++];
      product.p = bare_problem(ctx, rows, one.w, one.bias, spans.at(one.y, span), options);
      const PlanState* stored = one.plan != nullptr ? &state_of(*one.plan) : nullptr;
      if (stored != nullptr) SCANT_DETAIL_TRY(stored->check({}, false, rows.rows));
      SCANT_DETAIL_TRY(prepare_product(op, ctx, stored != nullptr ? &stored->product : nullptr, product));
    }
    return run_products(op, ctx, products, count, pass);
  });
}

}  // namespace scant
