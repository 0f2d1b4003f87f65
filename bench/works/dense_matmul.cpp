// Dense weights, stored as [N, K] or, with "-kn" in the name, as [K, N].
#include "works/common.hpp"

namespace bench {
namespace {

template <class T>
Trial dense_trial(const Shape& shape, bool is_kn) {
  std::vector<T> w = weights<T>(shape.n, shape.k);
  if (is_kn) {
    const std::vector<T> slab = weights<T>(slab_rows, shape.k);
    T* to = w.data();
    for (int64_t col = 0; col < shape.k; ++col) {
      for (int64_t row = 0; row < shape.n; ++row)
        *to++ = slab[static_cast<std::size_t>(row % slab_rows * shape.k + col)];
    }
  }
  const int64_t bytes = shape.n * shape.k * int64_t{sizeof(T)};
  const Copies copies(w.data(), bytes, copy_count(shape, bytes));
  std::vector<scant::Operand> operands;
  for (int64_t i = 0; i < copies.count(); ++i) {
    const auto* data = reinterpret_cast<const T*>(copies.at(i));
    operands.emplace_back(is_kn ? scant::view(data, {shape.k, shape.n}).transposed()
                                : scant::view(data, {shape.n, shape.k}));
  }
  return matmul_trial(shape, copies, std::move(operands), bytes);
}

template <class T>
Work dense(const char* name, bool is_kn, const std::vector<std::string>& peers) {
  std::vector<Shape> shapes{{1, 4096, 4096}, {4, 4096, 4096}, {16, 4096, 4096}, {512, 4096, 4096}};
  for (const Shape& shape : odd_shapes({1, 16, 512})) shapes.push_back(shape);
  const auto prepare = [is_kn](const Shape& shape) { return dense_trial<T>(shape, is_kn); };
  const auto rivals = [peers](const Shape& shape) { return Rivals{peers, matmul_limits(shape)}; };
  return {{name, prepare}, {}, shapes, rivals, 0.01};
}

// The peers keep [N, K] for both, which shows what the other order costs us.
void add_dense_matmul_works(Catalog& catalog) {
  catalog.works.push_back(dense<scant::BF16>("bf16", false, {"torch-f32", "torch-bf16"}));
  catalog.works.push_back(dense<scant::BF16>("bf16-kn", true, {"torch-f32", "torch-bf16"}));
  catalog.works.push_back(dense<float>("f32", false, {"torch-f32"}));
  catalog.works.push_back(dense<float>("f32-kn", true, {"torch-f32"}));
}

const Registration dense_matmul_registration(add_dense_matmul_works);

}  // namespace
}  // namespace bench
