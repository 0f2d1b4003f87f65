// linear, matmul_by_ids and experts.
#include "case.hpp"
#include "scant/experts.hpp"
#include "weights.hpp"

namespace replay {
namespace {

using scant::GateOrder;
using scant::or_throw;

scant::Activation activation_of(const Case& c) {
  return {c.choice<scant::Nonlinearity>("activation", "none"), c.choice<GateOrder>("order", "none"),
          c.number<float>("alpha", "1"), c.number<float>("limit", "0"), c.number<float>("up_offset", "0")};
}

// The named weights of a case, which --cold-mb rotates together. `Weight` is an Operand or an ExpertWeights.
template <class Weight>
class NamedWeights {
 public:
  NamedWeights(Case& c, const std::vector<std::string>& names) : c_(c) {
    for (const std::string& name : names) {
      const Views parts = weight_parts(c, name);
      all_.parts.insert(all_.parts.end(), parts.begin(), parts.end());
      biases_.push_back(c.input(name + ".bias"));
      sizes_.push_back(or_throw(scant::repacked_bytes(c.context(), made(parts, biases_.back()), {c.backend()})));
      all_.repacked_bytes += sizes_.back();
    }
  }

  const Weights& all() const { return all_; }
  const scant::View& bias(std::size_t i) const { return biases_[i]; }

  std::vector<Weight> repacked(const Views& copy, const scant::MutView& storage) const {
    std::vector<Weight> weights;
    const auto each = static_cast<std::ptrdiff_t>(copy.size() / sizes_.size());
    int64_t at = 0;
    for (auto first = copy.begin(); first != copy.end(); first += each) {
      const int64_t size = sizes_[weights.size()];
      const Weight given = made({first, first + each}, biases_[weights.size()]);
      weights.push_back(or_throw(scant::repack(c_.context(), given, storage.slice(0, at, at + size), {c_.backend()})));
      at += size;
    }
    return weights;
  }

  std::vector<Weight> repacked() const { return repacked(all_.parts, c_.storage(all_.repacked_bytes)); }

 private:
  Weight made(const Views& parts, [[maybe_unused]] const scant::View& bias) const {
    const scant::Operand w = weight_from(c_, parts);
    if constexpr (std::is_same_v<Weight, scant::Operand>) {
      return w;
    } else {
      if (c_.text("stored", "stack") != "list") return or_throw(scant::expert_weights(c_.context(), w, bias));
      std::vector<scant::Operand> list;
      Views biases;
      for (int64_t i = 0; i < w.experts(); ++i) {
        list.push_back(or_throw(w.expert(i)));
        biases.push_back(bias.at(i));
      }
      return or_throw(scant::expert_weights(c_.context(), list, biases));
    }
  }

  Case& c_;
  Weights all_;
  Views biases_;
  std::vector<int64_t> sizes_;
};

// The weight that has the `up` half comes first.
std::vector<std::string> first_names(GateOrder order) {
  if (order == GateOrder::separate) return {"up", "gate"};
  return {order == GateOrder::none ? "up" : "gate_up"};
}

void linear(Case& c) {
  scant::MatmulOptions given;
  given.activation = activation_of(c);
  given.addend = c.input("addend");
  given.activations = c.activations();
  given.backend = c.backend();
  const GateOrder order = given.activation.order;
  const NamedWeights<scant::Operand> weights(c, first_names(order));
  given.bias = weights.bias(0);
  const auto options_with = [&](const std::vector<scant::Operand>& w) {
    scant::MatmulOptions options = given;
    if (w.size() == 2) options.gate = w[1];
    if (w.size() == 2) options.gate_bias = weights.bias(1);
    return options;
  };

  const scant::Context& ctx = c.context();
  const scant::View x = c.input("x");
  const std::vector<scant::Operand> first = weights.repacked();
  scant::Dims shape = x.shape();
  const bool is_joined = order != GateOrder::none && order != GateOrder::separate;
  if (shape.rank() != 0) shape[shape.rank() - 1] = first[0].rows() / (is_joined ? 2 : 1);
  const scant::MutView y = c.output("out", c.choice<scant::DType>("out_dtype"), shape);
  const scant::MatmulPlan plan = or_throw(scant::plan_matmul(ctx, x, first[0], y, options_with(first)));
  c.reserve(plan.workspace_bytes());
  c.run(plan.backend() + (" " + plan.kernel()), weights.all(),
        [&](const Views& copy, const scant::MutView& storage) -> Call {
          const std::vector<scant::Operand> w = weights.repacked(copy, storage);
          return [&, up = w[0], options = options_with(w)] { return scant::matmul(ctx, plan, x, up, y, options); };
        });
}

// A size of the ids, whatever their rank: the library says what is wrong with them.
int64_t size_along(const scant::View& ids, int axis) { return axis < ids.rank() ? ids.shape()[axis] : 1; }

void matmul_by_ids(Case& c) {
  const scant::Context& ctx = c.context();
  const scant::ByIdsOptions options{c.activations(), false, c.backend()};
  const scant::View x = c.input("x");
  const scant::View ids = c.input("ids");
  const NamedWeights<scant::ExpertWeights> weights(c, {"up"});
  const scant::ExpertWeights first = weights.repacked()[0];
  const scant::MutView y =
      c.output("out", c.choice<scant::DType>("out_dtype"), {size_along(ids, 0), size_along(ids, 1), first.rows()});
  const scant::ExpertsPlan plan = or_throw(scant::plan_matmul_by_ids(ctx, x, first, ids, y, options));
  c.reserve(plan.workspace_bytes());
  c.run(plan.backend() + (" " + plan.kernel()), weights.all(),
        [&](const Views& copy, const scant::MutView& storage) -> Call {
          return [&, w = weights.repacked(copy, storage)[0]] {
            return scant::matmul_by_ids(ctx, plan, x, w, ids, y, options);
          };
        });
}

void experts(Case& c) {
  const scant::Context& ctx = c.context();
  scant::ExpertsOptions options;
  options.addend = c.input("addend");
  options.weight_on = c.choice<scant::WeightOn>("weight_on", "output");
  options.activations = c.activations();
  options.backend = c.backend();
  const scant::Activation activation = activation_of(c);
  std::vector<std::string> names = first_names(activation.order);
  names.emplace_back("down");
  const NamedWeights<scant::ExpertWeights> weights(c, names);
  const auto layer_from = [&](const std::vector<scant::ExpertWeights>& w) {
    return scant::ExpertLayer{w.size() == 3 ? w[1] : scant::ExpertWeights(), w[0], w.back(), activation};
  };

  const scant::View x = c.input("x");
  const scant::View ids = c.input("ids");
  const scant::View routed = c.input("weights");
  const scant::ExpertLayer first = layer_from(weights.repacked());
  const scant::MutView y = c.output("out", c.choice<scant::DType>("out_dtype"), {size_along(x, 0), first.down.rows()});
  const scant::ExpertsPlan plan = or_throw(scant::plan_experts(ctx, x, first, ids, routed, y, options));
  c.reserve(plan.workspace_bytes());
  c.run(plan.backend() + (" " + plan.kernel()), weights.all(),
        [&](const Views& copy, const scant::MutView& storage) -> Call {
          return [&, layer = layer_from(weights.repacked(copy, storage))] {
            return scant::apply_experts(ctx, plan, x, layer, ids, routed, y, options);
          };
        });
}

const Family layer_family{{"linear", linear}, {"matmul_by_ids", matmul_by_ids}, {"experts", experts}};

}  // namespace
}  // namespace replay
