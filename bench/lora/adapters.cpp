#include "lora/adapters.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

namespace bench {

Adapters::Adapters(const Shape& shape, int64_t rank, Factors order, int64_t distinct, bool cold)
    : shape_(shape), rank_(rank), order_(order), distinct_(distinct) {
  std::vector<scant::BF16> values = weights<scant::BF16>(1, distinct * slot_values());
  // So that an update is of about a weight's size.
  for (scant::BF16& value : values) value = scant::BF16(static_cast<float>(value) / 4);
  const int64_t bytes = 2 * distinct * slot_values();
  if (cold) copies_ = copy_count(shape, bytes);
  memory_ = Copies(bytes * copies_);
  for (int64_t id = 0; id < count(); id += distinct) std::copy(values.begin(), values.end(), slot(id));
}

double Adapters::a(int64_t id, int64_t k, int64_t j) const {
  return static_cast<float>(slot(id)[order_ == Factors::file ? j * shape_.k + k : k * rank_ + j]);
}

double Adapters::b(int64_t id, int64_t j, int64_t n) const {
  return static_cast<float>(slot(id)[rank_ * shape_.k + (order_ == Factors::file ? n * rank_ + j : j * shape_.n + n)]);
}

Band Adapters::added_to(Band w) const {
  return [*this, base = std::move(w)](int64_t begin, int64_t end) {
    std::vector<float> band = base(begin, end);
    float* to = band.data();
    for (int64_t n = begin; n < end; ++n) {
      for (int64_t k = 0; k < shape_.k; ++k, ++to) {
        double sum = *to;
        for (int64_t j = 0; j < rank_; ++j) sum += a(0, k, j) * b(0, j, n);
        *to = static_cast<float>(sum);
      }
    }
    return band;
  };
}

double Adapters::rows_error(const scant::BF16* y) const {
  const std::vector<float> x = activations<float>(shape_);
  RelativeError error;
  for (int64_t row = 0; row < shape_.m; ++row) {
    std::vector<double> sums(static_cast<std::size_t>(shape_.n));
    for (int64_t j = 0; j < rank_; ++j) {
      double hidden = 0;
      for (int64_t k = 0; k < shape_.k; ++k) hidden += x.data()[row * shape_.k + k] * a(row, k, j);
      for (int64_t n = 0; n < shape_.n; ++n) sums.data()[n] += hidden * b(row, j, n);
    }
    for (const double sum : sums) error.add(static_cast<float>(*y++), sum);
  }
  return error.value();
}

FusedWeight::FusedWeight(const Shape& shape, bool in_place, bool is_f32)
    : shape_(shape), in_place_(in_place), is_f32_(is_f32), fused_(bytes()) {
  fill(fused_.at(0));
  w_ = Copies(fused_.at(0), bytes(), copy_count(shape, bytes()));
}

void FusedWeight::fill(uint8_t* to) const {
  const auto size = static_cast<std::size_t>(bytes());
  if (is_f32_) {
    std::memcpy(to, weights<float>(shape_.n, shape_.k).data(), size);
  } else {
    std::memcpy(to, weights<scant::BF16>(shape_.n, shape_.k).data(), size);
  }
}

Trial FusedWeight::trial(const Adapters& adapters, const std::function<void(int64_t call)>& run) const {
  Trial trial;
  trial.run = run;
  // Calls in place pile up, so the error is that of a fresh one.
  trial.error = [*this, adapters, run] {
    fill(from(0));
    run(0);
    const auto fused = [&](int64_t begin, int64_t end) {
      const auto* wide = reinterpret_cast<const float*>(to(0));
      if (is_f32_) return std::vector<float>(wide + begin * shape_.k, wide + end * shape_.k);
      return widened(reinterpret_cast<const scant::BF16*>(to(0)) + begin * shape_.k, (end - begin) * shape_.k);
    };
    return matrix_error(shape_, fused, adapters.added_to(slab_bands(weights<float>(slab_rows, shape_.k), shape_.k)));
  };
  trial.bytes = static_cast<double>(2 * bytes());
  trial.flops = static_cast<double>(2 * fuse_rank * shape_.n * shape_.k);
  return trial;
}

Trial rows_trial(const Shape& shape, const Adapters& adapters, const Copies& y,
                 const std::function<void(int64_t call)>& run) {
  Trial trial;
  trial.run = run;
  trial.error = [=] {
    std::memset(y.at(0), 0, static_cast<std::size_t>(2 * shape.m * shape.n));
    run(0);
    return adapters.rows_error(y.as<scant::BF16>());
  };
  trial.bytes = static_cast<double>(2 * shape.m * adapters.slot_values());
  return trial;
}

std::vector<float> widened(const scant::BF16* values, int64_t count) {
  std::vector<float> wide(static_cast<std::size_t>(count));
  std::transform(values, values + count, wide.begin(), [](scant::BF16 value) { return static_cast<float>(value); });
  return wide;
}

}  // namespace bench
