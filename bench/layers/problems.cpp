#include "layers/problems.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace bench {
namespace {

std::vector<double> times(const Band& w, int64_t rows, const std::vector<double>& x) {
  std::vector<double> y;
  for (int64_t begin = 0; begin < rows; begin += band_rows) {
    const std::vector<float> band = w(begin, std::min(begin + band_rows, rows));
    for (std::size_t at = 0; at < band.size(); at += x.size())
      y.push_back(std::inner_product(x.begin(), x.end(), &band[at], 0.0));
  }
  return y;
}

std::vector<double> gated_row(const Shape& shape, const Band& up, int64_t row) {
  const std::vector<float> x = activations<float>(shape);
  std::vector<double> inner = times(up, shape.n, {x.begin() + row * shape.k, x.begin() + (row + 1) * shape.k});
  for (double& each : inner) each *= each / (1 + std::exp(-each));
  return inner;
}

double row_error(const std::vector<double>& exact, const float* got) {
  RelativeError error;
  for (const double each : exact) error.add(*got++, each);
  return error.value();
}

}  // namespace

double gated_error(const Shape& shape, const Band& up, const float* y) {
  return row_error(gated_row(shape, up, shape.m - 1), y + (shape.m - 1) * shape.n);
}

ExpertsProblem::ExpertsProblem(const Shape& sizes)
    : shape(sizes), experts(shape.k == 2880 ? 32 : (shape.k == 2048 ? 128 : 8)), chosen(shape.k == 2048 ? 8 : 4) {}

void ExpertsProblem::route(int64_t call, bool is_skewed, int32_t* ids) const {
  for (int64_t slot = 0; slot < shape.m * chosen; ++slot)
    ids[slot] = static_cast<int32_t>((call * chosen + (is_skewed && slot % 5 != 0 ? 0 : slot)) * 37 % experts);
}

std::vector<float> ExpertsProblem::router_weights() const {
  std::vector<float> all(static_cast<std::size_t>(shape.m * chosen), 1 / static_cast<float>(chosen));
  return all;
}

Trial ExpertsProblem::trial(int64_t expert_bytes) const {
  Trial made;
  made.bytes = static_cast<double>(std::min(shape.m * chosen, experts) * expert_bytes);
  made.flops = 3 * static_cast<double>(chosen) * shape.flops();
  return made;
}

double ExpertsProblem::error(const Band& up, const Band& down, const float* y) const {
  return row_error(times(down, shape.k, gated_row(shape, up, shape.m - 1)), y + (shape.m - 1) * shape.k);
}

// Two KV heads keep a long prompt's time down.
KvProblem::KvProblem(const Shape& shape, int64_t query_heads_each, int64_t decoding_kv_heads)
    : queries(std::min(shape.m, shape.n)),
      keys(shape.n),
      dim(shape.k),
      group(query_heads_each),
      kv_heads(queries == 1 ? decoding_kv_heads : 2),
      pool_(weights<float>(slab_rows, 257)) {
  for (float& each : pool_) each = static_cast<float>(scant::E4M3(each));
}

std::vector<float> KvProblem::q() const { return activations<float>({queries, 0, heads() * dim}); }

Trial KvProblem::trial(int64_t element_bytes) const {
  Trial made;
  made.bytes = static_cast<double>(2 * keys * kv_heads * dim * element_bytes);
  made.flops = static_cast<double>(2 * queries * (2 * keys - queries + 1) * heads() * dim);
  return made;
}

double KvProblem::error(const float* out, bool is_causal) const {
  const std::vector<float> all = q();
  RelativeError error;
  for (const int64_t row : {queries / 2 * heads(), queries * heads() - 1}) {
    std::vector<double> sums(static_cast<std::size_t>(dim));
    double total = 0;
    for (int64_t key = 0; key < (is_causal ? row / heads() + keys - queries + 1 : keys); ++key) {
      int64_t at = (key * kv_heads + row % heads() / group) * dim;
      double logit = 0;
      for (int64_t c = 0; c < dim; ++c) logit += double{all[static_cast<std::size_t>(row * dim + c)]} * cached(at + c);
      const double weight = std::exp(logit / std::sqrt(dim));
      total += weight;
      for (double& sum : sums) sum += weight * cached(keys * kv_heads * dim + at++);
    }
    const float* got = out + row * dim;
    for (const double sum : sums) error.add(*got++, sum / total);
  }
  return error.value();
}

}  // namespace bench
