// The card that is measured, and the data that every row starts from.
#pragma once

#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "fixture/fixture.hpp"
#include "scant/exceptions.hpp"

namespace gpu_bench {

using scant::DType;
using scant::or_throw;

// Of a weight, or of a matrix to convert.
struct Shape {
  int64_t n;
  int64_t k;
};

inline void require(cudaError_t error, const char* what) {
  if (error != cudaSuccess) throw std::runtime_error(std::string(what) + " failed with " + cudaGetErrorName(error));
}

// Failures are thrown. An emulated card has no clock: its rows are run and checked, but not timed.
class Card {
 public:
  // `elements` is the size of the largest matrix that values() will be asked for.
  Card(std::unique_ptr<scant::test::Fixture> fixture, bool emulated, int64_t elements);

  bool emulated() const { return emulated_; }
  scant::test::Fixture& fixture() const { return *fixture_; }
  const scant::cuda::Gpu& gpu() const { return gpu_; }
  cudaStream_t stream() const { return stream_.get(); }
  // It has no workspace.
  const scant::Context& context() const { return context_; }
  void wait() const { or_throw(scant::cuda::wait(context_)); }

  // What a rotation must fill to leave nothing of its first copy in the L2 cache.
  int64_t cold_bytes() const { return cold_bytes_; }

  // Bell-shaped bf16 values. Zeros would draw less power, and so run at a higher clock.
  scant::View values(int64_t rows, int64_t cols) const;

  // A time means nothing unless both sides gave the same result. It throws if two contiguous bf16 tensors differ.
  void require_agreement(const scant::View& ours, const scant::View& peer) const;

 private:
  // Some 64K of the values, from both ends.
  std::vector<float> sample(const scant::View& matrix) const;

  std::unique_ptr<scant::test::Fixture> fixture_;
  bool emulated_;
  scant::cuda::Gpu gpu_;
  std::shared_ptr<CUstream_st> stream_;
  scant::Context context_;
  std::shared_ptr<uint8_t> values_;
  int64_t elements_;
  int64_t cold_bytes_ = 0;
};

}  // namespace gpu_bench
