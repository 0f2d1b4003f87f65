#include "timing.hpp"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "scant/core/tensor.hpp"
#include "scant/exceptions.hpp"

namespace replay {
namespace {

int64_t bytes_of(const scant::View& view) { return view.size() * scant::size_of(view.dtype()); }
int64_t whole_cache_lines(int64_t bytes) { return (bytes + 63) / 64 * 64; }

// Copies of some tensors, end to end in one block, so that many copies of a small weight cost no more than their bytes.
class Rotation {
 public:
  Rotation(const Views& weights, int64_t fill_bytes) : weights_(weights) {
    for (const scant::View& weight : weights) copy_bytes_ += whole_cache_lines(bytes_of(weight));
    if (copy_bytes_ != 0) copies_ = (fill_bytes + copy_bytes_ - 1) / copy_bytes_;
    block_ = scant::or_throw(scant::Tensor::zeros(scant::DType::u8, {copies_ * copy_bytes_}));
    for (int64_t copy = 0; copy < copies_; ++copy) {
      for_each_place(copy, [&](std::size_t i, uint8_t* place) {
        std::memcpy(place, weights_[i].data(), static_cast<std::size_t>(bytes_of(weights_[i])));
      });
    }
  }

  Views next() {
    Views views = weights_;
    if (copies_ == 0) return views;
    for_each_place(turn_++ % copies_, [&](std::size_t i, const uint8_t* place) {
      views[i] = scant::view(place, weights_[i].dtype(), weights_[i].shape());
    });
    return views;
  }

 private:
  template <class Visit>
  void for_each_place(int64_t copy, const Visit& visit) {
    uint8_t* place = static_cast<uint8_t*>(block_.view().data()) + copy * copy_bytes_;
    for (std::size_t i = 0; i < weights_.size(); ++i) {
      if (weights_[i].size() != 0) visit(i, place);
      place += whole_cache_lines(bytes_of(weights_[i]));
    }
  }

  Views weights_;
  scant::Tensor block_;
  int64_t copy_bytes_ = 0;
  int64_t copies_ = 0;
  int64_t turn_ = 0;
};

}  // namespace

double median_ms(const Views& weights, const Prepare& prepare, double seconds, int64_t cold_bytes) {
  using Clock = std::chrono::steady_clock;
  Rotation rotation(weights, cold_bytes);
  std::vector<double> times;
  const auto deadline = Clock::now() + std::chrono::duration<double>(seconds);
  do {
    const Call call = prepare(rotation.next());
    const auto start = Clock::now();
    const scant::Status status = call();
    times.push_back(std::chrono::duration<double, std::milli>(Clock::now() - start).count());
    scant::or_throw(status);
  } while (Clock::now() < deadline);
  const auto middle = times.begin() + static_cast<std::ptrdiff_t>(times.size() / 2);
  std::nth_element(times.begin(), middle, times.end());
  return *middle;
}

}  // namespace replay
