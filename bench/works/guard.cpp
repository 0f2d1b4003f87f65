// What the precision guard costs: the same kernels with and without it, on normal values and over a model's layers.
#include <algorithm>
#include <memory>

#include "harness/flags.hpp"
#include "harness/machine.hpp"
#include "works/common.hpp"
#include "works/model.hpp"

namespace bench {
namespace {

Layers normal_layers(const Shape& shape, const AnyLayout& format) {
  const std::vector<scant::BF16> x = activations<scant::BF16>(shape);
  const std::vector<scant::BF16> w = weights<scant::BF16>(shape.n, shape.k);
  const auto shared_x = copy_of(scant::view(x, {shape.m, shape.k}));
  Layers layers;
  do {
    layers.push_back(make_layer(shared_x, scant::view(w, {shape.n, shape.k}), format));
  } while (static_cast<int64_t>(layers.size()) < copy_count(shape, layers[0].w.bytes()));
  return layers;
}

double worst_row_error(const scant::Context& ctx, const Layer& layer, int64_t m) {
  std::vector<float> got;
  multiply(ctx, layer.x->view(), layer.w, m, got);
  const std::vector<float> exact = exact_product(layer.x->view(), layer.w);
  const auto n = static_cast<std::size_t>(layer.w.rows());
  double worst = 0;
  for (std::size_t first = 0; first < exact.size(); first += n) {
    RelativeError error;
    for (std::size_t i = first; i < first + n; ++i) error.add(got[i], exact[i]);
    worst = std::max(worst, error.value());
  }
  return worst;
}

// A call takes one copy of a normal layer, or all the layers of a model.
Trial trial_of(const scant::Context& ctx, const Shape& shape, const std::shared_ptr<const Layers>& layers, bool model) {
  const std::size_t count = model ? layers->size() : 1;
  Trial trial;
  for (std::size_t i = 0; i < count; ++i) {
    const scant::Operand w = layers->at(i).w;
    const int64_t calls = layers->at(i).x->view().shape()[0] / shape.m;
    trial.bytes += static_cast<double>(calls * w.bytes());
    trial.flops += Shape{calls * shape.m, w.rows(), w.cols()}.flops();
  }
  trial.run = [&ctx, m = shape.m, layers, count, y = std::vector<float>()](int64_t call) mutable {
    for (std::size_t i = 0; i < count; ++i) {
      const Layer& layer = (*layers)[(static_cast<std::size_t>(call) * count + i) % layers->size()];
      multiply(ctx, layer.x->view(), layer.w, m, y);
    }
  };
  trial.error = [&ctx, m = shape.m, layers, count] {
    double worst = 0;
    for (std::size_t i = 0; i < count; ++i) worst = std::max(worst, worst_row_error(ctx, (*layers)[i], m));
    return worst;
  };
  return trial;
}

void add_work(Catalog& catalog, const std::string& name, const AnyLayout& format, bool model) {
  // Both sides read the same memory, since the luck of its pages is worth more than the guard costs.
  const auto shared = std::make_shared<std::weak_ptr<const Layers>>();
  const auto side = [=](const std::string& prefix, const scant::Context& (*ctx)()) {
    return Side{prefix + name, [=](const Shape& shape) -> std::optional<Trial> {
                  if (shape.k % 32 != 0) return std::nullopt;
                  std::shared_ptr<const Layers> layers = shared->lock();
                  if (!layers)
                    layers =
                        std::make_shared<Layers>(model ? model_layers(shape.m, format) : normal_layers(shape, format));
                  *shared = layers;
                  return trial_of(ctx(), shape, layers, model);
                }};
  };
  const auto rivals = [=](const Shape& /*shape*/) {
    return Rivals{{"unguarded-" + name}, {}, {model ? 1 / 1.1 : 1 / 1.03}};
  };
  const int64_t size = model ? 0 : 4096;
  catalog.works.push_back(
      {side("guard-", context), {{1, size, size}, {16, size, size}, {512, size, size}}, {}, rivals, max_matmul_error});
  catalog.peers.push_back(side("unguarded-", unguarded_context));
}

void add_guard_works(Catalog& catalog) {
  const std::pair<std::string, AnyLayout> formats[] = {{"nvfp4", scant::nvfp4},
                                                       {"mxfp4", scant::mxfp4},
                                                       {"fp8-row", scant::fp8_per_row},
                                                       {"fp8-128x128", scant::fp8_128x128},
                                                       {"gptq4", scant::GptqLayout{scant::GptqFormat::gptq_p, 4, 128}}};
  for (const auto& [name, format] : formats) add_work(catalog, name, format, false);
  if (flags().layers.empty()) return;
  for (const auto& [name, format] : formats) add_work(catalog, "model-" + name, format, true);
}

const Registration guard_registration(add_guard_works);

}  // namespace
}  // namespace bench
