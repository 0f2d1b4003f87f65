// ik_llama.cpp's CPU matmul, in its plain and its repacked types. Graphs and plans are made ahead, and OpenMP keeps the
// threads. It gets f32 activations, converted free of charge.
#include <dlfcn.h>
#include <ggml.h>

#include <map>
#include <memory>
#include <stdexcept>

#include "harness/catalog.hpp"
#include "harness/data.hpp"
#include "harness/flags.hpp"

namespace bench {
namespace {

// Its symbols have the names of mainline ggml's, so it is loaded into a scope of its own. Lazily, since a build
// without flash attention leaves some of them undefined.
void* symbol(const char* name) {
  static void* const library = dlopen(SCANT_BENCH_IK_LIBRARY, RTLD_LAZY | RTLD_LOCAL | RTLD_DEEPBIND);
  void* found = library != nullptr ? dlsym(library, name) : nullptr;
  if (found == nullptr) throw std::runtime_error(std::string("ik_llama.cpp: ") + dlerror());
  return found;
}

}  // namespace
}  // namespace bench

#define GGML(function) reinterpret_cast<decltype(&(function))>(symbol(#function))
#include "peers/ggml_layers.hpp"

namespace bench {
namespace {

constexpr std::size_t graph_size = 4;
// The most rows that a repacked type interleaves.
constexpr int64_t max_interleaved = 16;
// Only these are quantized, and the weight repeats them.
constexpr int64_t distinct_rows = 3 * max_interleaved;

using Types = std::map<std::string, ggml_type>;

Types all_types() {
  Types types;
  for (int id = 0; id < GGML_TYPE_COUNT; ++id) {
    if (const char* name = GGML(ggml_type_name)(static_cast<ggml_type>(id))) types[name] = static_cast<ggml_type>(id);
  }
  return types;
}

// One graph for each copy of the weight. All share x, y and the plan.
class Graphs {
 public:
  Graphs(const Shape& shape, ggml_type type, const std::vector<uint8_t>& weight)
      : x_(activations<float>(shape).data(), shape.m * shape.k * 4), y_(shape.m * shape.n * 4) {
    const auto bytes = static_cast<int64_t>(weight.size());
    w_ = Copies(weight.data(), bytes, copy_count(shape, bytes));
    const std::size_t each = 3 * GGML(ggml_tensor_overhead)() + GGML(ggml_graph_overhead_custom)(graph_size, false);
    ctx_.reset(GGML(ggml_init)({static_cast<std::size_t>(w_.count()) * each, nullptr, true}));
    ggml_tensor* x = GGML(ggml_new_tensor_2d)(ctx_.get(), GGML_TYPE_F32, shape.k, shape.m);
    x->data = x_.at(0);
    for (int64_t i = 0; i < w_.count(); ++i) {
      ggml_tensor* w = GGML(ggml_new_tensor_2d)(ctx_.get(), type, shape.k, shape.n);
      w->data = w_.at(i);
      ggml_tensor* y = GGML(ggml_mul_mat)(ctx_.get(), w, x);
      y->data = y_.at(0);
      graphs_.push_back(GGML(ggml_new_graph_custom)(ctx_.get(), graph_size, false));
      GGML(ggml_build_forward_expand)(graphs_.back(), y);
    }
    plan_ = GGML(ggml_graph_plan)(graphs_.front(), flags().threads);
    work_ = Copies(static_cast<int64_t>(plan_.work_size));
    plan_.work_data = work_.at(0);
  }

  void run(int64_t call) {
    if (compute_(graphs_[static_cast<std::size_t>(call) % graphs_.size()], &plan_) != GGML_STATUS_SUCCESS)
      throw std::runtime_error("ggml_graph_compute failed");
  }
  const float* y() const { return y_.as<float>(); }

 private:
  Copies x_;
  Copies y_;
  Copies w_;
  Copies work_;
  std::unique_ptr<ggml_context, decltype(&ggml_free)> ctx_{nullptr, GGML(ggml_free)};
  std::vector<ggml_cgraph*> graphs_;
  ggml_cplan plan_{};
  decltype(&ggml_graph_compute) compute_ = GGML(ggml_graph_compute);
};

int64_t row_bytes(ggml_type type, int64_t k) { return static_cast<int64_t>(GGML(ggml_row_size)(type, k)); }

Copies quantized_rows(ggml_type type, int64_t k) {
  Copies codes(distinct_rows * row_bytes(type, k));
  const std::vector<float> values = weights<float>(distinct_rows, k);
  GGML(ggml_quantize_chunk)(type, values.data(), codes.at(0), 0, distinct_rows, k, nullptr, nullptr);
  return codes;
}

// The values of quantized_rows(). A name that ends in "_r8" interleaves 8 rows, which are decoded together.
Band exact_rows(const std::string& name, int64_t k) {
  // The decoder of mxfp4_r8 runs past its buffers. The plain type holds the same values.
  if (name == "mxfp4_r8") return exact_rows("mxfp4", k);
  const ggml_type type = all_types().at(name);
  const std::size_t suffix = name.rfind("_r");
  const int64_t together = suffix == std::string::npos ? 1 : std::stoi(name.substr(suffix + 2));
  const Copies codes = quantized_rows(type, k);
  std::vector<float> values(static_cast<std::size_t>(distinct_rows * k));
  const ggml_to_float_t to_float = GGML(ggml_internal_get_type_traits)(type).to_float;
  for (int64_t row = 0; row < distinct_rows; row += together)
    to_float(codes.at(0) + row * row_bytes(type, k), values.data() + row * k, together * k);
  return slab_bands(std::move(values), k);
}

std::optional<Trial> matmul_trial(const Shape& shape, const std::string& name, ggml_type type) {
  if (shape.k % GGML(ggml_blck_size)(type) != 0 || shape.n % max_interleaved != 0) return std::nullopt;
  const int64_t bytes = row_bytes(type, shape.k);
  const auto graphs = std::make_shared<Graphs>(
      shape, type, repeat_slab(quantized_rows(type, shape.k).at(0), bytes, shape.n, distinct_rows));

  Trial trial;
  trial.run = [graphs](int64_t call) { graphs->run(call); };
  trial.error = [shape, graphs, name] { return matmul_error(shape, exact_rows(name, shape.k), graphs->y()); };
  trial.bytes = static_cast<double>(bytes * shape.n);
  trial.flops = shape.flops();
  return trial;
}

struct Fork {
  static ggml_cplan plan(ggml_cgraph* graph) { return GGML(ggml_graph_plan)(graph, flags().threads); }

  static ggml_tensor* experts(ggml_context* ctx, const ExpertTensors& t) {
    ggml_tensor* inner = GGML(ggml_moe_up_gate)(ctx, t.up, t.gate, t.x, t.ids, GGML_UNARY_OP_SILU);
    return GGML(ggml_mul_multi_add)(ctx, GGML(ggml_mul_mat_id)(ctx, t.down, inner, t.ids), t.weights);
  }
};

std::optional<Trial> layer_trial(const Shape& shape, const std::string& name, ggml_type type) {
  const int64_t step = std::max<int64_t>(GGML(ggml_blck_size)(type), max_interleaved);
  if (shape.k % step != 0 || shape.n % step != 0) return std::nullopt;
  const auto matrix = [&](int64_t rows, int64_t cols) {
    return StoredMatrix{repeat_slab(quantized_rows(type, cols).at(0), row_bytes(type, cols), rows, distinct_rows),
                        exact_rows(name, cols)};
  };
  const auto place = [](ggml_tensor* w, const std::vector<uint8_t>& bytes) {
    const auto copy = std::make_shared<Copies>(bytes.data(), static_cast<int64_t>(bytes.size()));
    w->data = copy->at(0);
    return copy;
  };
  return experts_trial<Fork>(shape, type, matrix(shape.n, shape.k), matrix(shape.k, shape.n), place);
}

// A build without the CPU's features would flatter us, so the report shows them.
std::string version() {
  std::string text = "ik_llama.cpp, built with";
  for (const std::string feature : {"avx2", "avx_vnni", "avx512", "avx512_vnni", "avx512_bf16", "neon"}) {
    if (reinterpret_cast<int (*)()>(symbol(("ggml_cpu_has_" + feature).c_str()))() != 0) text += " " + feature;
  }
  return text;
}

void add_peers(Catalog& catalog) {
  GGML(ggml_free)(GGML(ggml_init)({0, nullptr, true}));  // the first context fills its tables
  catalog.versions.push_back(version());
  const std::vector<std::string> timed{"q[2-6]_K",  "q[2-6]_k_r4", "q[48]_0",   "q[48]_0_r8",   "q[56]_0_r4",
                                       "q8_k_r*",   "mxfp4*",      "iq[2-6]_k", "iq[2-5]_k_r4", "iq[45]_ks",
                                       "iq?_ks_r4", "iq4_xs*",     "iq4_nl_r4"};
  for (const Types::value_type& type : all_types()) {
    if (!matches(timed, type.first)) continue;
    catalog.peers.push_back(
        {"ik-" + type.first, [type](const Shape& shape) { return matmul_trial(shape, type.first, type.second); }});
    if (!matches({"q4_0_r8", "q4_k_r4", "iq4_nl_r4", "iq4_xs_r8", "mxfp4*", "q8_[0k]_r8"}, type.first)) continue;
    catalog.peers.push_back({"experts-ik-" + type.first,
                             [type](const Shape& shape) { return layer_trial(shape, type.first, type.second); }});
  }
  add_kv_peers<Fork>(catalog, "ik");
}

const Registration registration(add_peers);

}  // namespace
}  // namespace bench
