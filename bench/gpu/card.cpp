#include "card.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

namespace gpu_bench {
namespace {

// Each is the sum of four random bytes, centred and cut to bf16.
std::vector<uint16_t> bell_shaped(int64_t count) {
  std::vector<uint16_t> codes(static_cast<std::size_t>(count));
  uint64_t state = 1;
  for (uint16_t& code : codes) {
    state = state * 6364136223846793005U + 1442695040888963407U;
    const uint64_t sum = (state >> 56U) + (state >> 48U & 255U) + (state >> 40U & 255U) + (state >> 32U & 255U);
    const float value = (static_cast<float>(static_cast<int>(sum)) - 510) / 149;
    uint32_t bits = 0;
    std::memcpy(&bits, &value, sizeof bits);
    code = static_cast<uint16_t>(bits >> 16U);
  }
  return codes;
}

}  // namespace

Card::Card(std::unique_ptr<scant::test::Fixture> fixture, bool emulated, int64_t elements)
    : fixture_(std::move(fixture)),
      emulated_(emulated),
      gpu_(or_throw(fixture_->open())),
      stream_(fixture_->stream()),
      context_(or_throw(fixture_->context(gpu_, stream_.get()))),
      values_(fixture_->allocate(elements * 2)),
      elements_(elements) {
  fixture_->upload(values_.get(), bell_shaped(elements).data(), elements * 2);
  if (emulated) return;
  int l2_bytes = 0;
  require(cudaDeviceGetAttribute(&l2_bytes, cudaDevAttrL2CacheSize, gpu_.device().index()), "cudaDeviceGetAttribute");
  cold_bytes_ = std::max(int64_t{256} << 20, int64_t{4} * l2_bytes);
}

scant::View Card::values(int64_t rows, int64_t cols) const {
  const scant::View all = scant::view(values_.get(), DType::bf16, {elements_}).on(gpu_.device());
  return all.slice(0, 0, rows * cols).reshaped({rows, cols});
}

std::vector<float> Card::sample(const scant::View& matrix) const {
  const int64_t half = std::min<int64_t>(matrix.size(), 1 << 15);
  std::vector<scant::BF16> codes(static_cast<std::size_t>(2 * half));
  const auto* first = static_cast<const uint8_t*>(matrix.data());
  fixture_->download(codes.data(), first, half * 2);
  fixture_->download(codes.data() + half, first + (matrix.size() - half) * 2, half * 2);
  std::vector<float> floats(codes.size());
  std::transform(codes.begin(), codes.end(), floats.begin(), [](scant::BF16 code) { return static_cast<float>(code); });
  return floats;
}

void Card::require_agreement(const scant::View& ours, const scant::View& peer) const {
  // Above two roundings to bf16, and far below what a wrong scale or order gives.
  constexpr double agreement = 0.02;
  const std::vector<float> got = sample(ours);
  const std::vector<float> want = sample(peer);
  double error = 0;
  double norm = 0;
  for (std::size_t i = 0; i < want.size(); ++i) {
    error += std::pow(static_cast<double>(got[i]) - want[i], 2);
    norm += std::pow(static_cast<double>(want[i]), 2);
  }
  const double relative = std::sqrt(error / norm);
  if (relative <= agreement) return;
  throw std::runtime_error("the result differs from the peer's by " + std::to_string(relative));
}

}  // namespace gpu_bench
