// PyTorch's attention over a cache, which it gets with the heads first.
#include <ATen/core/Tensor.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <c10/core/InferenceMode.h>

#include <memory>

#include "layers/problems.hpp"

namespace bench {
namespace {

std::optional<Trial> torch_kv_trial(const Shape& shape, int64_t group, at::ScalarType type) {
  const KvProblem p(shape, group);
  const bool decodes = p.queries == 1;
  if (p.dim > 512 || (!decodes && p.queries != p.keys)) return std::nullopt;
  const Copies stored = p.cache<scant::F16>();
  const at::Tensor first =
      at::from_blob(stored.at(0), {2, 1, p.keys, p.kv_heads, p.dim}, at::kHalf).transpose(2, 3).contiguous().to(type);
  std::vector<at::Tensor> caches;
  for (int64_t i = copy_count(shape, static_cast<int64_t>(first.nbytes())); i > 0; --i) caches.push_back(first.clone());
  std::vector<float> values = p.q();
  // One token's heads that share a KV head are its queries.
  const at::Tensor rows = at::from_blob(values.data(), {1, p.queries, p.heads(), p.dim}).to(type, false, true);
  const at::Tensor q = decodes ? rows.view({1, p.kv_heads, group, p.dim}) : rows.transpose(1, 2).contiguous();
  const auto result = std::make_shared<at::Tensor>();
  Trial trial = p.trial(first.element_size());
  trial.run = [=](int64_t call) {
    const c10::InferenceMode no_autograd;
    const at::Tensor& cache = caches[static_cast<std::size_t>(call) % caches.size()];
    *result = at::scaled_dot_product_attention(q, cache[0], cache[1], {}, 0, !decodes, {}, !decodes);
  };
  trial.error = [=] {
    const c10::InferenceMode no_autograd;
    return p.error((decodes ? *result : result->transpose(1, 2)).to(at::kFloat).contiguous().data_ptr<float>());
  };
  return trial;
}

void add_kv_peers(Catalog& catalog) {
  for (const int64_t group : {4, 8}) {
    for (const at::ScalarType type : {at::kFloat, at::kBFloat16}) {
      catalog.peers.push_back({"kv-g" + std::to_string(group) + (type == at::kFloat ? "-torch-f32" : "-torch-bf16"),
                               [=](const Shape& shape) { return torch_kv_trial(shape, group, type); }});
    }
  }
}

const Registration kv_peers_registration(add_kv_peers);

}  // namespace
}  // namespace bench
