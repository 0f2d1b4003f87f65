#include "harness/data.hpp"

#include <algorithm>
#include <cstring>
#include <new>
#include <random>
#include <set>

#include "harness/flags.hpp"

namespace bench {
namespace {

constexpr int64_t cache_line = 64;
constexpr int64_t pool_size = 2000003;  // a prime, so that rows start all over it
constexpr int64_t activations_start = pool_size / 2;
constexpr int64_t outlier_step = 523;  // 8 channels of 4096, each at another place in its block

std::size_t unsigned_size(int64_t size) { return static_cast<std::size_t>(size); }

template <class T>
const std::vector<T>& pool() {
  static const std::vector<T> values = [] {
    std::mt19937 engine(1);
    std::normal_distribution<float> normal;
    std::vector<T> made(pool_size);
    for (T& value : made) value = static_cast<T>(scant::BF16(normal(engine)));
    return made;
  }();
  return values;
}

template <class T>
void append(std::vector<T>& to, int64_t start, int64_t count) {
  while (count > 0) {
    const int64_t offset = start % pool_size;
    const int64_t run = std::min(count, pool_size - offset);
    to.insert(to.end(), pool<T>().begin() + offset, pool<T>().begin() + offset + run);
    start += run;
    count -= run;
  }
}

std::set<int64_t> sampled_bands(int64_t rows) { return {0, rows / 2 / band_rows, (rows - 1) / band_rows}; }

double dot(const float* a, const float* b, int64_t count) {
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += static_cast<double>(a[i]) * static_cast<double>(b[i]);
  return sum;
}

}  // namespace

int64_t copy_count(const Shape& shape, int64_t bytes) {
  if (!is_cold(shape) || flags().accuracy) return 1;
  return std::max<int64_t>(1, (flags().cold_mb * 1024 * 1024 + bytes - 1) / bytes);
}

Copies::Copies(int64_t bytes, int64_t count) : Copies(nullptr, bytes, count) {}

Copies::Copies(const void* block, int64_t bytes, int64_t count)
    : stride_((bytes + cache_line - 1) / cache_line * cache_line), count_(count) {
  constexpr std::align_val_t alignment{cache_line};
  memory_.reset(static_cast<uint8_t*>(::operator new(unsigned_size(stride_ * count), alignment)),
                [](uint8_t* memory) { ::operator delete(memory, alignment); });
  for (int64_t i = 0; i < count; ++i) {
    if (block != nullptr) {
      std::memcpy(at(i), block, unsigned_size(bytes));
    } else {
      std::memset(at(i), 0, unsigned_size(bytes));
    }
  }
}

template <class T>
std::vector<T> weights(int64_t rows, int64_t cols) {
  std::vector<T> w;
  w.reserve(unsigned_size(rows * cols));
  for (int64_t row = 0; row < rows; ++row) append(w, row % slab_rows * cols, cols);
  return w;
}

template <class T>
std::vector<T> activations(const Shape& shape) {
  std::vector<T> x;
  x.reserve(unsigned_size(shape.m * shape.k));
  append(x, activations_start, shape.m * shape.k);
  for (int64_t row = 0; row < shape.m; ++row) {
    for (int64_t channel = outlier_step / 8; channel < shape.k; channel += outlier_step) {
      T& value = x[unsigned_size(row * shape.k + channel)];
      value = static_cast<T>(scant::BF16(static_cast<float>(value) * static_cast<float>(shape.outliers)));
    }
  }
  return x;
}

template std::vector<float> weights(int64_t, int64_t);
template std::vector<scant::BF16> weights(int64_t, int64_t);
template std::vector<float> activations(const Shape&);
template std::vector<scant::BF16> activations(const Shape&);

std::vector<uint8_t> repeat_slab(const void* slab, int64_t row_bytes, int64_t rows, int64_t distinct) {
  std::vector<uint8_t> matrix(unsigned_size(rows * row_bytes));
  for (int64_t row = 0; row < rows; row += distinct) {
    std::memcpy(matrix.data() + row * row_bytes, slab, unsigned_size(std::min(distinct, rows - row) * row_bytes));
  }
  return matrix;
}

Band slab_bands(std::vector<float> slab, int64_t cols) {
  return [values = std::move(slab), cols](int64_t begin, int64_t end) {
    std::vector<float> band;
    for (int64_t row = begin; row < end; ++row) {
      const auto first = values.begin() + row * cols % static_cast<int64_t>(values.size());
      band.insert(band.end(), first, first + cols);
    }
    return band;
  };
}

double matmul_error(const Shape& shape, const Band& w, const float* y) {
  const int64_t m = shape.m;
  const int64_t n = shape.n;
  const int64_t k = shape.k;
  const std::vector<float> x = activations<float>(shape);
  RelativeError error;
  for (const int64_t index : sampled_bands(n)) {
    const int64_t begin = index * band_rows;
    const int64_t end = std::min(begin + band_rows, n);
    const std::vector<float> band = w(begin, end);
    for (const int64_t i : std::set<int64_t>{0, m / 3, m / 2, m - 1}) {
      for (int64_t j = begin; j < end; ++j) {
        error.add(static_cast<double>(y[i * n + j]), dot(x.data() + i * k, band.data() + (j - begin) * k, k));
      }
    }
  }
  return error.value();
}

double quantization_error(const Shape& shape, const Band& w) {
  return matrix_error(shape, w, slab_bands(weights<float>(slab_rows, shape.k), shape.k));
}

double matrix_error(const Shape& shape, const Band& w, const Band& input) {
  RelativeError error;
  for (const int64_t index : sampled_bands(shape.n)) {
    const int64_t begin = index * band_rows;
    const int64_t end = std::min(begin + band_rows, shape.n);
    const std::vector<float> got = w(begin, end);
    const std::vector<float> exact = input(begin, end);
    for (std::size_t i = 0; i < exact.size(); ++i)
      error.add(static_cast<double>(got[i]), static_cast<double>(exact[i]));
  }
  return error.value();
}

}  // namespace bench
