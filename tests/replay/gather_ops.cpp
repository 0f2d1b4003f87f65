// gather_rows.
#include "case.hpp"
#include "scant/matmul.hpp"
#include "weights.hpp"

namespace replay {
namespace {

// The table is repacked, as one that is tied to the output layer would be.
void gather_rows(Case& c) {
  const scant::Context& ctx = c.context();
  const scant::View ids = c.input("ids");
  const Views parts = weight_parts(c, "table");
  const scant::Operand given = weight_from(c, parts);
  scant::Dims shape = ids.shape();
  shape.push_back(given.cols());
  const scant::MutView y = c.output("out", c.choice<scant::DType>("out_dtype"), shape);

  const scant::Resolution chosen = scant::or_throw(scant::explain(ctx, scant::Ops::quant, c.backend()));
  const Weights weights{parts, scant::or_throw(scant::repacked_bytes(ctx, given, {c.backend()}))};
  c.run(chosen.backend + " " + chosen.kernel, weights, [&](const Views& copy, const scant::MutView& storage) -> Call {
    const scant::Operand table = scant::or_throw(scant::repack(ctx, weight_from(c, copy), storage, {c.backend()}));
    return [&, table] { return scant::gather_rows(ctx, table, ids, y, {c.backend()}); };
  });
}

const Family gather_family{{"gather_rows", gather_rows}};

}  // namespace
}  // namespace replay
