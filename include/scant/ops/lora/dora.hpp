// DoRA beside any base weight. With V = W + scale * (A B)^T, the adapted weight is V with each output, or each input,
// scaled to its magnitude. Those gains need V's norms only once; then they go on the base product and into a factor.
#pragma once

#include <cmath>
#include <cstdint>
#include <string_view>
#include <utility>

#include "scant/ops/lora/slabs.hpp"

namespace scant {

struct DoraOptions {
  // Whether the magnitudes are for the weight's outputs or its inputs. For a convolution's inputs there may be one for
  // each channel, which then covers the consecutive inputs of its kernel.
  SliceAxis axis = SliceAxis::n;
  // The slot's scale, which blends the adapted layer's output with the base's.
  float scale = 1;
  std::string_view backend{};
};

namespace detail {

struct DoraState {
  Tensor gains{};
  Tensor scaled{};  // as files store a factor, which CUDA reads fastest in f32
  LoraFactors factors{};
  LoraSlot slot{};
};

}  // namespace detail

// Owns the gains and the factor that they scale. The other factor is still the one that prepare_dora() was given.
class Dora {
 public:
  const LoraSlot& slot() const& { return state_.slot; }
  // What the slot is made of, to copy to a device.
  const LoraFactors& factors() const& { return state_.factors; }
  // They would outlive their memory.
  const LoraSlot& slot() const&& = delete;
  const LoraFactors& factors() const&& = delete;

 private:
  friend struct detail::Access;
  explicit Dora(detail::DoraState state) : state_(std::move(state)) {}

  detail::DoraState state_;
};

namespace detail {

// Sums the squares of a weight along its outputs or its inputs, and turns them into gains.
class DoraGains {
 public:
  // `length` is the weight's size along the axis.
  static Result<DoraGains> start(SliceAxis axis, int64_t length) {
    Result<Tensor> sums = Tensor::zeros(DType::f64, {length});
    if (!sums.ok()) return sums.status();
    return DoraGains(axis, *std::move(sums));
  }

  static bool fits(SliceAxis axis, int64_t magnitudes, int64_t length) {
    return magnitudes == length || (axis == SliceAxis::k && magnitudes != 0 && length != 0 && length % magnitudes == 0);
  }

  // For contiguous f32 rows.
  void add(int64_t first_row, const View& slab) {
    const int64_t cols = slab.shape()[1];
    for (int64_t n = 0; n < slab.shape()[0]; ++n) {
      const float* row = static_cast<const float*>(slab.data()) + n * cols;
      if (axis_ == SliceAxis::n) values_[first_row + n] = sum_of_squares(row, cols);
      for (int64_t k = 0; axis_ == SliceAxis::k && k < cols; ++k) values_[k] += double{row[k]} * double{row[k]};
    }
  }

  // Weights that are all 0 have no direction, and stay as they are.
  void finish(const View& magnitude) {
    for (int64_t i = 0; i < magnitude.size(); ++i) {
      const int64_t run = memory_.view().size() / magnitude.size();
      double squares = 0;
      for (int64_t j = i * run; j < (i + 1) * run; ++j) squares += values_[j];
      const double wanted = read_float(magnitude.dtype(), magnitude.at(i).data());
      for (int64_t j = i * run; j < (i + 1) * run; ++j) values_[j] = squares == 0 ? 1 : wanted / std::sqrt(squares);
    }
  }

  // After finish().
  double operator[](int64_t i) const { return values_[i]; }

 private:
  DoraGains(SliceAxis axis, Tensor sums)
      : axis_(axis), memory_(std::move(sums)), values_(static_cast<double*>(memory_.view().data())) {}

  // Eight chains, since one would wait for each addition.
  static double sum_of_squares(const float* values, int64_t count) {
    double sums[8] = {};
    int64_t i = 0;
    for (; i + 8 <= count; i += 8) {
      for (int64_t j = 0; j < 8; ++j) sums[j] += double{values[i + j]} * double{values[i + j]};
    }
    double total = 0;
    for (; i < count; ++i) total += double{values[i]} * double{values[i]};
    for (const double sum : sums) total += sum;
    return total;
  }

  SliceAxis axis_;
  Tensor memory_;
  double* values_;
};

inline Status check_dora(const char* op, const Context& ctx, const Operand& w, const SlotState& pair,
                         const View& magnitude, const DoraOptions& options) {
  SCANT_DETAIL_TRY(check_on_host(op, ctx));
  SCANT_DETAIL_TRY(check_operand(op, "w", w, Device{}));
  if (comes_from_repack(w)) return refuse(op, "w comes from repack(), but must be the weight that was repacked");
  SCANT_DETAIL_TRY(check_slot(op, pair, Device{}, w.cols(), w.rows()));
  if (pair.c.data != nullptr || pair.side != no_gains)
    return refuse(op, "the slot has ", pair.side != no_gains ? "gains" : "a C", ", but must have only A and B");
  SCANT_DETAIL_TRY(check_known(op, options.axis));
  SCANT_DETAIL_TRY(check_finite(op, "scale", options.scale));
  SCANT_DETAIL_TRY(check_input(op, "magnitude", magnitude, Device{}));
  SCANT_DETAIL_TRY(check_wide(op, "magnitude", magnitude));
  const int64_t length = options.axis == SliceAxis::n ? w.rows() : w.cols();
  if (magnitude.rank() == 1 && DoraGains::fits(options.axis, magnitude.size(), length)) return {};
  return check_shape(op, "magnitude", magnitude, {length});
}

}  // namespace detail

// The DoRA adapter with this pair of factors and these magnitudes, for apply_lora() on w or on a repack or an upload of
// it. It reads w once, on the host and a few rows at a time. A quantized w needs a context with Ops::quant.
inline Result<Dora> prepare_dora(const Context& ctx, const Operand& w, const LoraSlot& slot, const View& magnitude,
                                 const DoraOptions& options = {}) {
  using namespace detail;
  const SlotState& pair = state_of(slot);
  SCANT_DETAIL_TRY(check_dora("prepare_dora", ctx, w, pair, magnitude, options));
  const bool of_outputs = options.axis == SliceAxis::n;
  const int64_t length = of_outputs ? pair.out : pair.in;
  Result<DoraGains> exact = DoraGains::start(options.axis, length);
  if (!exact.ok()) return exact.status();
  SCANT_DETAIL_TRY(for_each_fused_slab(ctx, w, slot, options.backend, [&](int64_t first, const View& slab) {
    exact->add(first, slab);
    return Status();
  }));
  exact->finish(magnitude);

  DoraState made;
  SCANT_DETAIL_TRY(allocate_zeros(made.gains, DType::f32, {length}));
  SCANT_DETAIL_TRY(
      allocate_zeros(made.scaled, DType::f32, of_outputs ? Dims{length, pair.rank} : Dims{pair.rank, length}));
  auto* gains = static_cast<float*>(made.gains.view().data());
  auto* scaled = static_cast<float*>(made.scaled.view().data());
  const Factor& factor = of_outputs ? pair.b : pair.a;
  for (int64_t i = 0; i < length; ++i) {
    gains[i] = static_cast<float>((*exact)[i]);
    for (int64_t j = 0; j < pair.rank; ++j) {
      const double value = read_float(factor.dtype, of_outputs ? factor.at(j, i) : factor.at(i, j));
      scaled[of_outputs ? i * pair.rank + j : j * length + i] = static_cast<float>(value * pair.scale * (*exact)[i]);
    }
  }
  LoraFactors& factors = made.factors;
  factors = {factor_view(pair.a, pair.in, pair.rank, {}), factor_view(pair.b, pair.rank, pair.out, {})};
  (of_outputs ? factors.b : factors.a) = made.scaled.view().transposed();
  (of_outputs ? factors.out_gains : factors.in_gains) = made.gains.view();
  made.slot = *lora_slot(factors, options.scale);
  return Access::make<Dora>(std::move(made));
}

}  // namespace scant
