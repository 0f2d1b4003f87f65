// The inputs that every side gets, the memory that holds them, and the error of a side's results.
#pragma once

#include <cmath>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "harness/catalog.hpp"
#include "scant/core/narrow.hpp"

namespace bench {

// Cold weights are the rule where reading them is a real part of the time.
constexpr bool is_cold(const Shape& shape) { return shape.m <= 128; }

// How many copies of `bytes` to rotate over.
int64_t copy_count(const Shape& shape, int64_t bytes);

// Copies of one block, each on a cache line. Like ggml's own buffers, they come from malloc, in ordinary pages.
class Copies {
 public:
  Copies() = default;
  // Zeros.
  explicit Copies(int64_t bytes, int64_t count = 1);
  Copies(const void* block, int64_t bytes, int64_t count = 1);

  int64_t count() const { return count_; }
  uint8_t* at(int64_t call) const { return memory_.get() + call % count_ * stride_; }
  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(memory_.get());
  }

 private:
  std::shared_ptr<uint8_t> memory_;
  int64_t stride_ = 0;
  int64_t count_ = 1;
};

// A weight's rows repeat after this many, so a slow quantizer need only do these. A prime, to line up with no tile.
inline constexpr int64_t slab_rows = 251;

// Standard normal values that bf16 holds exactly, the same in every run. T is float or scant::BF16.
template <class T>
std::vector<T> weights(int64_t rows, int64_t cols);
template <class T>
std::vector<T> activations(const Shape& shape);

// A matrix of `rows` rows from its first `distinct`.
std::vector<uint8_t> repeat_slab(const void* slab, int64_t row_bytes, int64_t rows, int64_t distinct = slab_rows);

// Rows [begin, end) of a side's dequantized matrix. `begin` is a multiple of band_rows, and the band is no longer.
inline constexpr int64_t band_rows = 128;
using Band = std::function<std::vector<float>(int64_t begin, int64_t end)>;

// The bands of a matrix that repeats these rows, however many they are.
Band slab_bands(std::vector<float> slab, int64_t cols);

class RelativeError {
 public:
  void add(double got, double exact) {
    difference_ += (got - exact) * (got - exact);
    size_ += exact * exact;
  }
  double value() const { return std::sqrt(difference_ / size_); }

 private:
  double difference_ = 0;
  double size_ = 0;
};

// Relative RMS error of y [m, n] against activations() times w in float64, on a sample that includes the edges.
double matmul_error(const Shape& shape, const Band& w, const float* y);
// The same for a dequantized matrix against weights().
double quantization_error(const Shape& shape, const Band& w);
// And against any other.
double matrix_error(const Shape& shape, const Band& w, const Band& input);

}  // namespace bench
