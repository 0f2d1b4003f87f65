// Adapters in PyTorch, called through ATen, in bf16 unless a name says f32. Gathers go into memory that is already
// there.
#include <ATen/core/Tensor.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/bmm.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/index_select.h>
#include <c10/core/InferenceMode.h>

#include "lora/adapters.hpp"

namespace bench {
namespace {

at::Tensor bf16_at(void* data, at::IntArrayRef sizes) { return at::from_blob(data, sizes, at::kBFloat16); }

// A factor of every slot, as [slots, rows * cols].
at::Tensor pool_of(const Adapters& adapters, int64_t first, int64_t values) {
  return bf16_at(adapters.slot(0), {adapters.count(), adapters.slot_values()}).slice(1, first, first + values);
}

Trial bmm_trial(const Shape& shape, Factors order) {
  const Adapters adapters(shape, apply_rank, order, shape.m);
  const at::Tensor all_a = pool_of(adapters, 0, apply_rank * shape.k);
  const at::Tensor all_b = pool_of(adapters, apply_rank * shape.k, apply_rank * shape.n);
  const at::Tensor a = at::empty({shape.m, all_a.size(1)}, at::kBFloat16);
  const at::Tensor b = at::empty({shape.m, all_b.size(1)}, at::kBFloat16);
  const auto factor = [&](const at::Tensor& t, int64_t rows, int64_t cols) {
    return order == Factors::file ? t.view({shape.m, cols, rows}).transpose(1, 2) : t.view({shape.m, rows, cols});
  };
  const Copies x(activations<scant::BF16>(shape).data(), 2 * shape.m * shape.k);
  const Copies y(2 * shape.m * shape.n);
  const at::Tensor ids = at::empty({shape.m}, at::kLong);
  return rows_trial(shape, adapters, y,
                    [=, left = factor(a, shape.k, apply_rank), right = factor(b, apply_rank, shape.n)](int64_t call) {
                      const c10::InferenceMode no_autograd;
                      for (int64_t row = 0; row < shape.m; ++row) ids.data_ptr<int64_t>()[row] = adapters.id(call, row);
                      at::Tensor to_a = a;
                      at::Tensor to_b = b;
                      at::index_select_out(to_a, all_a, 0, ids);
                      at::index_select_out(to_b, all_b, 0, ids);
                      const at::Tensor hidden = at::bmm(bf16_at(x.at(0), {shape.m, 1, shape.k}), left);
                      bf16_at(y.at(0), {shape.m, 1, shape.n}).add_(at::bmm(hidden, right));
                    });
}

Trial addmm_trial(const Shape& shape, bool in_place, at::ScalarType type) {
  const Adapters adapter = Adapters::to_fuse(shape);
  const FusedWeight w(shape, in_place, type == at::kFloat);
  const at::Tensor down = bf16_at(adapter.slot(0), {fuse_rank, shape.k}).to(type);
  const at::Tensor up = bf16_at(adapter.slot(0) + fuse_rank * shape.k, {shape.n, fuse_rank}).to(type);
  return w.trial(adapter, [=](int64_t call) {
    const c10::InferenceMode no_autograd;
    at::Tensor to = at::from_blob(w.to(call), {shape.n, shape.k}, type);
    if (in_place) {
      to.addmm_(up, down);
    } else {
      at::addmm_out(to, at::from_blob(w.from(call), {shape.n, shape.k}, type), up, down);
    }
  });
}

void add_lora_peers(Catalog& catalog) {
  std::vector<Side>& peers = catalog.peers;
  peers.push_back({"torch-bmm", [](const Shape& shape) { return bmm_trial(shape, Factors::file); }});
  peers.push_back({"torch-bmm-dict", [](const Shape& shape) { return bmm_trial(shape, Factors::dict); }});
  for (const bool in_place : {false, true}) {
    const std::string place = in_place ? "-in-place" : "";
    peers.push_back(
        {"torch-addmm-bf16" + place, [=](const Shape& shape) { return addmm_trial(shape, in_place, at::kBFloat16); }});
    peers.push_back(
        {"torch-addmm-f32" + place, [=](const Shape& shape) { return addmm_trial(shape, in_place, at::kFloat); }});
  }
}

const Registration lora_peers_registration(add_lora_peers);

}  // namespace
}  // namespace bench
