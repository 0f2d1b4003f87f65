// planar_pack, classic_pack, their inverses, gptq_dequantize and gptq_matmul.
#include "case.hpp"
#include "layouts.hpp"
#include "scant/gptq.hpp"
#include "scant/matmul.hpp"

namespace replay {
namespace {

using scant::DType;
using scant::MutView;
using scant::or_throw;
using scant::Packing;

std::string kernel_of(const Case& c, scant::Ops family) {
  const scant::Resolution chosen = or_throw(scant::explain(c.context(), family, c.backend()));
  return chosen.backend + " " + chosen.kernel;
}

template <Packing Kind, bool Packs>
void pack_or_unpack(Case& c) {
  const scant::PackOptions options{c.number<int>("bits"), Kind, c.choice<scant::PackAxis>("axis"), c.backend()};
  const scant::View in = c.input(Packs ? "codes" : "packed");
  const MutView out = Packs ? c.output("out", DType::i32, or_throw(scant::packed_shape(in.shape(), options)))
                            : c.output("out", DType::u8, or_throw(scant::unpacked_shape(in.shape(), options)));
  c.run(kernel_of(c, scant::Ops::gptq), {{in}}, [&](const Views& copy, const MutView& /*storage*/) -> Call {
    return [&, from = copy[0]] {
      return Packs ? scant::pack(c.context(), from, out, options) : scant::unpack(c.context(), from, out, options);
    };
  });
}

Views layer_parts(Case& c) { return {c.input("qweight"), c.input("qzeros"), c.input("scales"), c.input("g_idx")}; }

void gptq_dequantize(Case& c) {
  const Views parts = layer_parts(c);
  const scant::Operand first = layer_of(c, parts);
  const MutView y = c.output("out", c.choice<DType>("out_dtype"), {first.rows(), first.cols()});
  c.run(kernel_of(c, scant::Ops::quant), {parts}, [&](const Views& copy, const MutView& /*storage*/) -> Call {
    return [&, w = layer_of(c, copy)] { return scant::dequantize(c.context(), w, y, {c.backend()}); };
  });
}

void gptq_matmul(Case& c) {
  scant::MatmulOptions options;
  options.bias = c.input("bias");
  options.activations = c.activations();
  options.backend = c.backend();

  const scant::Operand x = c.input("a");
  const Views parts = layer_parts(c);
  const scant::Operand given = layer_of(c, parts);
  const MutView y = c.output("out", c.choice<DType>("out_dtype"), {x.rows(), given.rows()});

  const scant::Context& ctx = c.context();
  const auto repacked = [&](const Views& copy, const MutView& storage) {
    return or_throw(scant::repack(ctx, layer_of(c, copy), storage, {c.backend()}));
  };
  const Weights weights{parts, or_throw(scant::repacked_bytes(ctx, given, {c.backend()}))};
  const scant::MatmulPlan plan =
      or_throw(scant::plan_matmul(ctx, x, repacked(parts, c.storage(weights.repacked_bytes)), y, options));
  c.reserve(plan.workspace_bytes());

  c.run(plan.backend() + (" " + plan.kernel()), weights, [&](const Views& copy, const MutView& storage) -> Call {
    return [&, w = repacked(copy, storage)] { return scant::matmul(ctx, plan, x, w, y, options); };
  });
}

const Family gptq_family{{"planar_pack", pack_or_unpack<Packing::planar, true>},
                         {"planar_unpack", pack_or_unpack<Packing::planar, false>},
                         {"classic_pack", pack_or_unpack<Packing::classic, true>},
                         {"classic_unpack", pack_or_unpack<Packing::classic, false>},
                         {"gptq_dequantize", gptq_dequantize},
                         {"gptq_matmul", gptq_matmul}};

}  // namespace
}  // namespace replay
