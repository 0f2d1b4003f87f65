// Whole expert layers, and a gate that is fused into its products.
#include "scant/experts.hpp"

#include "harness/machine.hpp"
#include "layers/problems.hpp"
#include "works/common.hpp"
#include "works/formats.hpp"

namespace bench {
namespace {

constexpr scant::Activation swiglu{scant::Nonlinearity::silu, scant::GateOrder::separate};

std::vector<scant::Weight> repacked_copies(const Weight& w, int64_t count) {
  std::vector<scant::Weight> all;
  for (int64_t i = 0; i < count; ++i) {
    const Copies copy(w.block.at(0), w.bytes);
    all.push_back(checked(scant::repacked(context(), scant::Weight(w.operand(copy.at(0)), copy))));
  }
  return all;
}

Side experts_side(const std::string& name, const Format& format, scant::Activations rounding, bool is_skewed = false) {
  return {name, [=](const Shape& shape) -> std::optional<Trial> {
            const ExpertsProblem p(shape);
            const std::optional<Weight> up = format.make(shape);
            const std::optional<Weight> down = format.make(p.down_shape());
            if (!up || !down) return std::nullopt;
            const auto all = [&](const Weight& w) {
              return checked(scant::expert_weights(context(), repacked_copies(w, p.experts)));
            };
            const scant::ExpertLayer layer{all(*up), all(*up), all(*down), swiglu};
            const Copies x(activations<float>(shape).data(), 4 * shape.m * shape.k);
            const Copies y(4 * shape.m * shape.k);
            const Copies ids(4 * shape.m * p.chosen);
            scant::ExpertsOptions options;
            options.activations = rounding;
            const auto with = [=, shares = p.router_weights()](auto op) {
              return op(scant::view(x.as<float>(), {shape.m, shape.k}), layer,
                        scant::view(ids.as<int32_t>(), {shape.m, p.chosen}), scant::view(shares, {shape.m, p.chosen}),
                        scant::view(y.as<float>(), {shape.m, shape.k}), options);
            };
            Trial trial = p.trial(2 * up->bytes + down->bytes);
            trial.kernel = checked(with([](const auto&... arguments) {
                             return scant::plan_experts(context(), arguments...);
                           })).kernel();
            trial.run = [=](int64_t call) {
              p.route(call, is_skewed, ids.as<int32_t>());
              check(with([](const auto&... arguments) { return scant::apply_experts(context(), arguments...); }));
            };
            trial.error = [=] { return p.error(up->exact, down->exact, y.as<float>()); };
            return trial;
          }};
}

// Without the fusing it is the two products alone.
Side gate_side(const std::string& name, const Format& format, bool is_fused) {
  return {name, [=](const Shape& shape) -> std::optional<Trial> {
            const std::optional<Weight> w = format.make(shape);
            if (!w) return std::nullopt;
            const std::vector<scant::Weight> copies =
                repacked_copies(*w, std::max<int64_t>(copy_count(shape, w->bytes), 2));
            const Copies x(activations<float>(shape).data(), 4 * shape.m * shape.k);
            const Copies y(4 * shape.m * shape.n, 2);
            Trial trial;
            trial.bytes = 2 * static_cast<double>(w->bytes);
            trial.flops = 2 * shape.flops();
            trial.run = [=](int64_t call) {
              const auto weight = [&](int64_t i) {
                return copies[static_cast<std::size_t>(2 * call + i) % copies.size()].operand();
              };
              scant::MatmulOptions options;
              if (is_fused) options.activation = swiglu;
              if (is_fused) options.gate = weight(1);
              for (int64_t i = 0; i < (is_fused ? 1 : 2); ++i) {
                check(scant::matmul(context(), scant::view(x.as<float>(), {shape.m, shape.k}), weight(i),
                                    scant::view(y.at(i), scant::DType::f32, {shape.m, shape.n}), options));
              }
            };
            trial.error = [=] { return (is_fused ? gated_error : matmul_error)(shape, w->exact, y.as<float>()); };
            return trial;
          }};
}

void add_format(Catalog& catalog, const Format& format, const std::string& types, bool has_int8) {
  const std::string name = "experts-" + format.name;
  const std::string ggml = "experts-ggml-" + types;
  const std::string ik = "experts-ik-" + types;
  const std::vector<Shape> one_token{{1, 768, 2048}, {1, 2880, 2880}};
  const std::vector<Shape> full{{512, 768, 2048}, {256, 2880, 2880}};  // 32 rows for each expert
  const auto against = [](const std::string& peer, double ratio) {
    return [=](const Shape& /*shape*/) { return Rivals{{peer}, {}, {ratio}}; };
  };
  const auto by_rows = [=](const Shape& shape) {
    return shape.m == 1 ? Rivals{{ggml, ik}, {"limit-read"}, {1.25, 0.85}} : against(ggml, 1.3)(shape);
  };
  constexpr auto exact = scant::Activations::automatic;
  catalog.works.push_back({experts_side(name, format, exact),
                           {one_token[0], one_token[1], full[0], full[1]},
                           {},
                           by_rows,
                           3 * max_matmul_error});
  if (has_int8)
    catalog.works.push_back(
        {experts_side(name + "-a8", format, scant::Activations::int8), full, {}, against(ik, 1.2), 0.05});
  catalog.peers.push_back(experts_side("even-" + format.name, format, exact));
  catalog.works.push_back({experts_side(name + "-skewed", format, exact, true),
                           full,
                           {},
                           against("even-" + format.name, 1 / 1.15),
                           3 * max_matmul_error});
  catalog.peers.push_back(gate_side("two-products-" + format.name, format, false));
  catalog.works.push_back({gate_side("gate-" + format.name, format, true),
                           cross({1, 32, 512}, {{6144, 2048}}),
                           {},
                           against("two-products-" + format.name, 1),
                           2 * max_matmul_error});
}

void add_expert_works(Catalog& catalog) {
  add_format(catalog, gptq_format("gptq4", {scant::GptqFormat::gptq_p, 4, 128}), "*q4_*", true);
  add_format(catalog, scaled_format("mxfp4", scant::mxfp4), "mxfp4*", true);
  add_format(catalog, scaled_format("fp8-row", scant::fp8_per_row), "q8_*", false);
}

const Registration experts_registration(add_expert_works);

}  // namespace
}  // namespace bench
