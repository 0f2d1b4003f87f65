// ggml's CPU matmul: each type with its plain kernel, and in each extra buffer type (repacked, AMX) that takes it.
// Graphs and plans are made ahead and the threads persist. It gets f32 activations, converted free of charge.
#include <ggml-backend.h>
#include <ggml-cpu.h>
#include <ggml.h>

#include <cstdio>
#include <cstring>
#include <map>
#include <memory>
#include <stdexcept>

#include "harness/catalog.hpp"
#include "harness/data.hpp"
#include "harness/flags.hpp"

#define GGML(function) function
#include "peers/ggml_layers.hpp"

namespace bench {
namespace {

using ContextPtr = std::unique_ptr<ggml_context, decltype(&ggml_free)>;
using BufferPtr = std::unique_ptr<ggml_backend_buffer, decltype(&ggml_backend_buffer_free)>;

constexpr std::size_t graph_size = 4;

ggml_backend_dev_t device() { return ggml_backend_reg_dev_get(ggml_backend_cpu_reg(), 0); }

template <class Function>
Function entry_point(const char* name) {
  return reinterpret_cast<Function>(ggml_backend_reg_get_proc_address(ggml_backend_cpu_reg(), name));
}

ggml_threadpool* thread_pool() {
  static ggml_threadpool_params params = ggml_threadpool_params_default(flags().threads);
  static const std::unique_ptr<ggml_threadpool, decltype(&ggml_threadpool_free)> pool(ggml_threadpool_new(&params),
                                                                                      ggml_threadpool_free);
  return pool.get();
}

// Holds descriptions only.
ContextPtr make_context(std::size_t graphs) {
  const std::size_t each = 3 * ggml_tensor_overhead() + ggml_graph_overhead_custom(graph_size, false);
  return {ggml_init({graphs * each, nullptr, true}), ggml_free};
}

// The bytes that a weight takes in this buffer type; 0 if it has no kernel for it.
std::size_t stored_bytes(const Shape& shape, ggml_type type, ggml_backend_buffer_type_t buffer_type) {
  if (shape.k % ggml_blck_size(type) != 0) return 0;
  const ContextPtr ctx = make_context(1);
  const BufferPtr empty(ggml_backend_buft_alloc_buffer(buffer_type, 0), ggml_backend_buffer_free);
  ggml_tensor* w = ggml_new_tensor_2d(ctx.get(), type, shape.k, shape.n);
  w->buffer = empty.get();
  const ggml_tensor* y = ggml_mul_mat(ctx.get(), w, ggml_new_tensor_2d(ctx.get(), GGML_TYPE_F32, shape.k, shape.m));
  return ggml_backend_dev_supports_op(device(), y) ? ggml_backend_buft_get_alloc_size(buffer_type, w) : 0;
}

// One graph for each copy of the weight. All share x, y and the plan.
class Graphs {
 public:
  Graphs(const Shape& shape, ggml_type type, ggml_backend_buffer_type_t buffer_type, std::size_t bytes,
         const std::vector<uint8_t>& weight)
      : x_(activations<float>(shape).data(), shape.m * shape.k * 4), y_(shape.m * shape.n * 4) {
    const auto count = static_cast<std::size_t>(copy_count(shape, static_cast<int64_t>(bytes)));
    const std::size_t stride = GGML_PAD(bytes, std::size_t{64});
    ctx_ = make_context(count);
    buffer_.reset(ggml_backend_buft_alloc_buffer(buffer_type, count * stride));
    if (!buffer_) throw std::bad_alloc();
    auto* base = static_cast<uint8_t*>(ggml_backend_buffer_get_base(buffer_.get()));

    ggml_tensor* x = ggml_new_tensor_2d(ctx_.get(), GGML_TYPE_F32, shape.k, shape.m);
    x->data = x_.at(0);
    for (std::size_t i = 0; i < count; ++i) {
      ggml_tensor* w = ggml_new_tensor_2d(ctx_.get(), type, shape.k, shape.n);
      check(ggml_backend_tensor_alloc(buffer_.get(), w, base + i * stride));
      if (i == 0) {
        ggml_backend_tensor_set(w, weight.data(), 0, weight.size());  // this is where it repacks
      } else {
        std::memcpy(w->data, base, bytes);
      }
      ggml_tensor* y = ggml_mul_mat(ctx_.get(), w, x);
      y->data = y_.at(0);
      graphs_.push_back(ggml_new_graph_custom(ctx_.get(), graph_size, false));
      ggml_build_forward_expand(graphs_.back(), y);
    }
    plan_ = ggml_graph_plan(graphs_.front(), flags().threads, thread_pool());
    work_ = Copies(static_cast<int64_t>(plan_.work_size));
    plan_.work_data = work_.at(0);
  }

  void run(int64_t call) {
    check(ggml_graph_compute(graphs_[static_cast<std::size_t>(call) % graphs_.size()], &plan_));
  }
  const float* y() const { return y_.as<float>(); }

 private:
  static void check(ggml_status status) {
    if (status != GGML_STATUS_SUCCESS) throw std::runtime_error(ggml_status_to_string(status));
  }

  Copies x_;
  Copies y_;
  Copies work_;
  ContextPtr ctx_{nullptr, ggml_free};
  BufferPtr buffer_{nullptr, ggml_backend_buffer_free};
  std::vector<ggml_cgraph*> graphs_;
  ggml_cplan plan_{};
};

struct Slab {
  Copies codes;
  Band exact;
};

// Kept, since the k-quants search for their scales.
const Slab& quantized_slab(ggml_type type, int64_t k) {
  static std::map<std::pair<ggml_type, int64_t>, Slab> slabs;
  Slab& slab = slabs[{type, k}];
  if (slab.exact) return slab;
  std::vector<float> values = weights<float>(slab_rows, k);
  slab.codes = Copies(slab_rows * static_cast<int64_t>(ggml_row_size(type, k)));
  ggml_quantize_chunk(type, values.data(), slab.codes.at(0), 0, slab_rows, k, nullptr);
  ggml_get_type_traits(type)->to_float(slab.codes.at(0), values.data(), slab_rows * k);
  slab.exact = slab_bands(std::move(values), k);
  return slab;
}

std::optional<Trial> matmul_trial(const Shape& shape, ggml_type type, ggml_backend_buffer_type_t buffer_type) {
  const std::size_t bytes = stored_bytes(shape, type, buffer_type);
  if (bytes == 0) return std::nullopt;
  const auto row_bytes = static_cast<int64_t>(ggml_row_size(type, shape.k));
  const Slab& slab = quantized_slab(type, shape.k);
  const auto graphs =
      std::make_shared<Graphs>(shape, type, buffer_type, bytes, repeat_slab(slab.codes.at(0), row_bytes, shape.n));

  Trial trial;
  trial.run = [graphs](int64_t call) { graphs->run(call); };
  trial.error = [shape, graphs, w = slab.exact] { return matmul_error(shape, w, graphs->y()); };
  trial.bytes = static_cast<double>(bytes);
  trial.flops = shape.flops();
  return trial;
}

struct Mainline {
  static ggml_cplan plan(ggml_cgraph* graph) { return ggml_graph_plan(graph, flags().threads, thread_pool()); }

  static ggml_tensor* experts(ggml_context* ctx, const ExpertTensors& t) {
    ggml_tensor* inner =
        ggml_swiglu_split(ctx, ggml_mul_mat_id(ctx, t.gate, t.x, t.ids), ggml_mul_mat_id(ctx, t.up, t.x, t.ids));
    ggml_tensor* each = ggml_mul(ctx, ggml_mul_mat_id(ctx, t.down, inner, t.ids), t.weights);
    ggml_tensor* sum = nullptr;
    for (int64_t i = 0; i < each->ne[1]; ++i) {
      ggml_tensor* slot =
          ggml_view_2d(ctx, each, each->ne[0], each->ne[2], each->nb[2], static_cast<std::size_t>(i) * each->nb[1]);
      sum = sum != nullptr ? ggml_add(ctx, sum, slot) : slot;
    }
    return sum;
  }
};

std::optional<Trial> layer_trial(const Shape& shape, ggml_type type, ggml_backend_buffer_type_t buffer_type) {
  if (stored_bytes(shape, type, buffer_type) == 0 || stored_bytes({shape.m, shape.k, shape.n}, type, buffer_type) == 0)
    return std::nullopt;
  const auto matrix = [&](int64_t rows, int64_t cols) {
    const Slab& slab = quantized_slab(type, cols);
    return StoredMatrix{repeat_slab(slab.codes.at(0), static_cast<int64_t>(ggml_row_size(type, cols)), rows),
                        slab.exact};
  };
  const auto place = [&](ggml_tensor* w, const std::vector<uint8_t>& bytes) {
    const std::shared_ptr<ggml_backend_buffer> buffer(
        ggml_backend_buft_alloc_buffer(buffer_type, ggml_backend_buft_get_alloc_size(buffer_type, w)),
        ggml_backend_buffer_free);
    if (!buffer ||
        ggml_backend_tensor_alloc(buffer.get(), w, ggml_backend_buffer_get_base(buffer.get())) != GGML_STATUS_SUCCESS)
      throw std::bad_alloc();
    ggml_backend_tensor_set(w, bytes.data(), 0, bytes.size());
    return buffer;
  };
  return experts_trial<Mainline>(shape, type, matrix(shape.n, shape.k), matrix(shape.k, shape.n), place);
}

// Each with the end of its sides' names.
std::vector<std::pair<std::string, ggml_backend_buffer_type_t>> buffer_types() {
  std::vector<std::pair<std::string, ggml_backend_buffer_type_t>> types{{"", ggml_backend_cpu_buffer_type()}};
  const auto extras = entry_point<ggml_backend_dev_get_extra_bufts_t>("ggml_backend_dev_get_extra_bufts");
  for (auto* each = extras != nullptr ? extras(device()) : nullptr; each != nullptr && *each != nullptr; ++each) {
    const std::string name = ggml_backend_buft_name(*each);
    types.emplace_back(name == "CPU_REPACK" ? "-repacked" : "-" + name, *each);
  }
  return types;
}

// A build without the CPU's features would flatter us, so the report shows them.
std::string version() {
  std::string text = std::string("ggml ") + ggml_version() + ", built with";
  const auto features = entry_point<ggml_backend_get_features_t>("ggml_backend_get_features");
  for (auto* each = features(ggml_backend_cpu_reg()); each->name != nullptr; ++each)
    text.append(" ").append(each->name);
  return text;
}

void log_problems(ggml_log_level level, const char* text, void* /*user*/) {
  if (level == GGML_LOG_LEVEL_WARN || level == GGML_LOG_LEVEL_ERROR) (void)std::fputs(text, stderr);
}

void round_to_q8_0(std::vector<float>& x) {
  const auto count = static_cast<int64_t>(x.size());
  std::vector<uint8_t> blocks(ggml_row_size(GGML_TYPE_Q8_0, count));
  ggml_get_type_traits_cpu(GGML_TYPE_Q8_0)->from_float(x.data(), blocks.data(), count);
  ggml_get_type_traits(GGML_TYPE_Q8_0)->to_float(blocks.data(), x.data(), count);
}

void add_peers(Catalog& catalog) {
  ggml_log_set(log_problems, nullptr);
  ggml_cpu_init();
  catalog.versions.push_back(version());
  catalog.round_like_ggml = round_to_q8_0;
  add_kv_peers<Mainline>(catalog, "ggml");
  // By name, since older versions lack some.
  for (int id = 0; id < GGML_TYPE_COUNT; ++id) {
    const auto type = static_cast<ggml_type>(id);
    const char* name = ggml_type_name(type);
    if (name == nullptr || !matches({"mxfp4", "nvfp4", "q4_0", "q8_0", "q[2-6]_K"}, name)) continue;
    for (const auto& kind : buffer_types()) {
      catalog.peers.push_back({"ggml-" + (name + kind.first),
                               [type, kind](const Shape& shape) { return matmul_trial(shape, type, kind.second); }});
      catalog.peers.push_back({"experts-ggml-" + (name + kind.first),
                               [type, kind](const Shape& shape) { return layer_trial(shape, type, kind.second); }});
    }
  }
}

const Registration registration(add_peers);

}  // namespace
}  // namespace bench
