// Expert layers and attention as llama.cpp builds them, for ggml and for ik_llama.cpp's fork of it. The including file
// defines GGML(function), and is the Library: plan(graph), and experts(ctx, ...), which gives the layer's result.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>
#include <stdexcept>

#include "layers/problems.hpp"

namespace bench {

struct ExpertTensors {
  ggml_tensor* gate;
  ggml_tensor* up;
  ggml_tensor* down;
  ggml_tensor* x;
  ggml_tensor* ids;
  ggml_tensor* weights;
};

// One matrix, as quantized.
struct StoredMatrix {
  std::vector<uint8_t> bytes;
  Band exact;
};

template <class Library>
class LayerGraph {
 public:
  explicit LayerGraph(int64_t bytes) : memory_(bytes + (1 << 22)) {
    owning_.reset(GGML(ggml_init)({static_cast<std::size_t>(bytes + (1 << 22)), memory_.at(0), false}));
    bare_.reset(GGML(ggml_init)({1 << 20, nullptr, true}));
    graph_ = GGML(ggml_new_graph_custom)(ctx(), 256, false);
  }

  ggml_context* ctx() const { return owning_.get(); }

  // Without memory.
  ggml_tensor* bare(ggml_type type, int64_t a, int64_t b, int64_t c) const {
    return GGML(ggml_new_tensor_3d)(bare_.get(), type, a, b, c);
  }

  template <class T>
  ggml_tensor* filled(ggml_type type, int64_t a, int64_t b, int64_t c, const std::vector<T>& values) const {
    ggml_tensor* made = GGML(ggml_new_tensor_3d)(ctx(), type, a, b, c);
    std::memcpy(made->data, values.data(), values.size() * sizeof(T));
    return made;
  }

  void add(ggml_tensor* result) {
    GGML(ggml_build_forward_expand)(graph_, result);
    plan_ = Library::plan(graph_);
    work_ = Copies(static_cast<int64_t>(plan_.work_size));
    plan_.work_data = work_.at(0);
  }

  void run() {
    if (compute_(graph_, &plan_) != GGML_STATUS_SUCCESS) throw std::runtime_error("ggml_graph_compute failed");
  }

 private:
  Copies memory_;
  Copies work_;
  std::unique_ptr<ggml_context, decltype(&ggml_free)> owning_{nullptr, GGML(ggml_free)};
  std::unique_ptr<ggml_context, decltype(&ggml_free)> bare_{nullptr, GGML(ggml_free)};
  ggml_cgraph* graph_ = nullptr;
  ggml_cplan plan_{};
  decltype(&ggml_graph_compute) compute_ = GGML(ggml_graph_compute);
};

// place(tensor, bytes) gives a stack its memory and its values, and returns the memory's owner.
template <class Library, class Place>
Trial experts_trial(const Shape& shape, ggml_type type, const StoredMatrix& up, const StoredMatrix& down,
                    const Place& place) {
  const ExpertsProblem p(shape);
  const auto graph = std::make_shared<LayerGraph<Library>>(16 * shape.m * p.chosen * (shape.n + shape.k));
  std::vector<std::shared_ptr<void>> owners;
  const auto stack = [&](const StoredMatrix& one, int64_t rows, int64_t cols) {
    ggml_tensor* made = graph->bare(type, cols, rows, p.experts);
    owners.push_back(place(made, repeat_slab(one.bytes.data(), static_cast<int64_t>(one.bytes.size()), p.experts, 1)));
    return made;
  };
  const ExpertTensors tensors{stack(up, shape.n, shape.k),
                              stack(up, shape.n, shape.k),
                              stack(down, shape.k, shape.n),
                              graph->filled(GGML_TYPE_F32, shape.k, 1, shape.m, activations<float>(shape)),
                              GGML(ggml_new_tensor_2d)(graph->ctx(), GGML_TYPE_I32, p.chosen, shape.m),
                              graph->filled(GGML_TYPE_F32, 1, p.chosen, shape.m, p.router_weights())};
  ggml_tensor* y = Library::experts(graph->ctx(), tensors);
  graph->add(y);
  Trial trial = p.trial(static_cast<int64_t>(2 * up.bytes.size() + down.bytes.size()));
  trial.run = [p, graph, owners, ids = tensors.ids](int64_t call) {
    p.route(call, false, static_cast<int32_t*>(ids->data));
    graph->run();
  };
  trial.error = [p, graph, y, first = up.exact, last = down.exact] {
    return p.error(first, last, static_cast<float*>(y->data));
  };
  return trial;
}

// A prompt goes in batches of 512, each against the keys up to its end, so that little of the mask costs time.
template <class Library>
std::optional<Trial> kv_trial(const Shape& shape, int64_t group) {
  const KvProblem p(shape, group);
  if ((p.dim != 64 && p.dim != 128) || p.keys % 256 != 0) return std::nullopt;
  const Copies cache = p.cache<scant::F16>();
  const int64_t row = p.heads() * p.dim;
  const auto graph = std::make_shared<LayerGraph<Library>>(8 * p.queries * row + 2 * (p.queries + 64) * p.keys);
  const Copies q(p.q().data(), 4 * p.queries * row);
  const Copies out(4 * p.queries * row);
  // [dim, tokens, heads] over memory that has the tokens first.
  const auto by_head = [&](ggml_type type, int64_t tokens, int64_t heads) {
    ggml_tensor* made = graph->bare(type, p.dim, tokens, heads);
    made->nb[2] = made->nb[1];
    made->nb[1] *= static_cast<std::size_t>(heads);
    return made;
  };
  std::vector<ggml_tensor*> sides;
  for (int64_t first = 0; first < p.queries; first += 512) {
    const int64_t count = std::min<int64_t>(p.queries - first, 512);
    const int64_t seen = p.keys - p.queries + first + count;
    std::vector<scant::F16> mask;
    for (int64_t i = 0; i < std::max<int64_t>(count, 16) * seen; ++i)
      mask.emplace_back(i % seen <= seen - count + i / seen ? 0.0F : -HUGE_VALF);
    ggml_tensor* queries = by_head(GGML_TYPE_F32, count, p.heads());
    queries->data = q.as<float>() + first * row;
    ggml_tensor* k = sides.emplace_back(by_head(GGML_TYPE_F16, seen, p.kv_heads));
    ggml_tensor* v = sides.emplace_back(by_head(GGML_TYPE_F16, seen, p.kv_heads));
    ggml_tensor* y = GGML(ggml_flash_attn_ext)(
        graph->ctx(), queries, k, v, graph->filled(GGML_TYPE_F16, seen, std::max<int64_t>(count, 16), 1, mask),
        1 / std::sqrt(static_cast<float>(p.dim)), 0, 0);
    y->data = out.as<float>() + first * row;
    graph->add(y);
  }
  Trial trial = p.trial(2);
  trial.run = [p, q, cache, graph, sides](int64_t call) {
    for (std::size_t i = 0; i < sides.size(); ++i)
      sides[i]->data = cache.at(call) + (i % 2 == 0 ? 0 : 2 * p.keys * p.kv_heads * p.dim);
    graph->run();
  };
  trial.error = [p, out] { return p.error(out.as<float>()); };
  return trial;
}

template <class Library>
void add_kv_peers(Catalog& catalog, const std::string& name) {
  for (const int64_t group : {4, 8})
    catalog.peers.push_back({"kv-g" + std::to_string(group) + "-" + name,
                             [group](const Shape& shape) { return kv_trial<Library>(shape, group); }});
}

}  // namespace bench
