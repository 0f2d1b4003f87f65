// scaled_mm.
#include "case.hpp"
#include "layouts.hpp"
#include "scant/matmul.hpp"

namespace replay {
namespace {

using scant::or_throw;

void scaled_mm(Case& c) {
  scant::MatmulOptions options;
  options.bias = c.input("bias");
  options.fast_accum = c.number<int>("fast_accum", "0") != 0;
  options.backend = c.backend();

  const scant::Operand x = operand_of(layout_of(c, "_a"), parts_of(c, "a", "_a"));
  if (x.layout().scaling == scant::Scaling::none) options.activations = c.activations();
  const scant::Layout layout = layout_of(c, "_b");
  const Views parts = parts_of(c, "b", "_b");
  const scant::Operand given = operand_of(layout, parts);
  const scant::MutView y = c.output("out", c.choice<scant::DType>("out_dtype"), {x.rows(), given.rows()});

  const scant::Context& ctx = c.context();
  const auto repacked = [&](const Views& copy, const scant::MutView& storage) {
    return or_throw(scant::repack(ctx, operand_of(layout, copy), storage, {c.backend()}));
  };
  const Weights weights{parts, or_throw(scant::repacked_bytes(ctx, given, {c.backend()}))};
  const scant::MatmulPlan plan =
      or_throw(scant::plan_matmul(ctx, x, repacked(parts, c.storage(weights.repacked_bytes)), y, options));
  c.reserve(plan.workspace_bytes());

  c.run(plan.backend() + (" " + plan.kernel()), weights, [&](const Views& copy, const scant::MutView& storage) -> Call {
    return [&, w = repacked(copy, storage)] { return scant::matmul(ctx, plan, x, w, y, options); };
  });
}

const Family matmul_family{{"scaled_mm", scaled_mm}};

}  // namespace
}  // namespace replay
