// scaled_mm.
#include "case.hpp"
#include "layouts.hpp"
#include "scant/matmul.hpp"

namespace replay {
namespace {

void scaled_mm(Case& c) {
  scant::MatmulOptions options;
  options.bias = c.input("bias");
  options.fast_accum = c.number<int>("fast_accum", "0") != 0;
  options.backend = c.backend();

  const scant::Operand x = operand_of(layout_of(c, "_a"), parts_of(c, "a", "_a"));
  const scant::Layout layout = layout_of(c, "_b");
  const Views parts = parts_of(c, "b", "_b");
  const scant::Operand first = operand_of(layout, parts);
  const scant::MutView y = c.output("out", c.choice<scant::DType>("out_dtype"), {x.rows(), first.rows()});

  const scant::Context& ctx = c.context();
  const scant::MatmulPlan plan = scant::or_throw(scant::plan_matmul(ctx, x, first, y, options));
  c.run(scant::or_throw(scant::explain_matmul(ctx, x, first, y, options)), parts, [&](const Views& copy) -> Call {
    return [&, w = operand_of(layout, copy)] { return scant::matmul(ctx, plan, x, w, y, options); };
  });
}

const Family family{{"scaled_mm", scaled_mm}};

}  // namespace
}  // namespace replay
