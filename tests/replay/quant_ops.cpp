// cast, quantize, dequantize, swizzle and unswizzle.
#include "case.hpp"
#include "layouts.hpp"
#include "scant/quant.hpp"

namespace replay {
namespace {

using scant::DType;
using scant::MutView;
using scant::or_throw;
using scant::View;

// For an op that has nothing to repack.
template <class MakeCall>
void run_quant(Case& c, const Views& inputs, const MakeCall& make_call) {
  const scant::Resolution chosen = or_throw(scant::explain(c.context(), scant::Ops::quant, c.backend()));
  c.run(chosen.backend + " " + chosen.kernel, {inputs},
        [&](const Views& copy, const MutView& /*storage*/) -> Call { return make_call(copy); });
}

// For an op whose one input needs no preparing.
template <class Op>
void run_on(Case& c, const View& x, const Op& op) {
  run_quant(c, {x}, [&](const Views& copy) -> Call { return [&op, in = copy[0]] { return op(in); }; });
}

void cast(Case& c) {
  scant::CastOptions options;
  options.from = c.choice<DType>("from");
  options.to = c.choice<DType>("to");
  options.saturate = c.number<int>("saturate", "1") != 0;
  options.nibbles = c.choice<scant::Nibbles>("nibbles", "low_first");
  options.backend = c.backend();

  const View x = c.input("x");
  scant::Dims shape = x.shape();
  if (shape.rank() > 0 && options.from == DType::e2m1) shape[shape.rank() - 1] *= 2;
  if (shape.rank() > 0 && options.to == DType::e2m1) shape[shape.rank() - 1] /= 2;
  const MutView y = c.output("out", options.to == DType::e2m1 ? DType::u8 : *options.to, shape);
  run_on(c, x, [&](const View& in) { return scant::cast(c.context(), in, y, options); });
}

void quantize(Case& c) {
  const scant::Layout layout = layout_of(c);
  scant::QuantizeOptions options;
  options.scale = c.input("scale");
  options.global_scale = c.input("global_scale");
  options.scale_rounding = c.choice<scant::ScaleRounding>("scale_rounding", "rceil");
  options.backend = c.backend();

  // Where x has no storage in this layout, the outputs stay absent, and quantize() says what is wrong with its inputs.
  const View x = c.input("x");
  const scant::Operand matrix(x);
  scant::QuantizeOutputs out;
  if (const auto need = scant::storage(layout, matrix.rows(), matrix.cols()); need.ok()) {
    out.data = c.output("data", need->data_dtype, need->data_shape);
    out.scale = c.output("scale", need->scale_dtype, need->scale_shape);
    if (layout.scaling == scant::Scaling::block_1x16) out.global_scale = c.output("global_scale", DType::f32, {1});
  }
  run_on(c, x, [&](const View& in) { return scant::quantize(c.context(), in, layout, out, options); });
}

void dequantize(Case& c) {
  const scant::Layout layout = layout_of(c);
  const Views parts = parts_of(c, "data");
  const scant::Operand first = operand_of(layout, parts);
  const MutView y = c.output("out", c.choice<DType>("out_dtype"), {first.rows(), first.cols()});
  run_quant(c, parts, [&](const Views& copy) -> Call {
    return [&, x = operand_of(layout, copy)] { return scant::dequantize(c.context(), x, y, {c.backend()}); };
  });
}

void swizzle(Case& c) {
  const View x = c.input("x");
  const scant::Operand grid(x);
  const MutView y = c.output("out", x.dtype(), or_throw(scant::swizzled_shape(grid.rows(), grid.cols())));
  run_on(c, x, [&](const View& in) { return scant::swizzle(c.context(), in, y, {c.backend()}); });
}

void unswizzle(Case& c) {
  const View x = c.input("x");
  const MutView y = c.output("out", x.dtype(), {c.number<int64_t>("rows"), c.number<int64_t>("cols")});
  run_on(c, x, [&](const View& in) { return scant::unswizzle(c.context(), in, y, {c.backend()}); });
}

const Family quant_family{
    {"cast", cast}, {"quantize", quantize}, {"dequantize", dequantize}, {"swizzle", swizzle}, {"unswizzle", unswizzle}};

}  // namespace
}  // namespace replay
