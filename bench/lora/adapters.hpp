// The adapters that every side gets, and the exact results that they give.
#pragma once

#include <cstdint>
#include <vector>

#include "harness/data.hpp"

namespace bench {

inline constexpr int64_t apply_rank = 16;
inline constexpr int64_t fuse_rank = 64;

// A file has A and B as [r, in] and [out, r]; a loradict has them as [in, r] and [r, out].
enum class Factors : uint8_t { file, dict };

// Slots of bf16 adapters, each A followed by its B. The first `distinct` differ, and the rest are cold copies of them.
class Adapters {
 public:
  Adapters(const Shape& shape, int64_t rank, Factors order, int64_t distinct, bool cold = true);
  // One adapter, which is nothing beside the weight.
  static Adapters to_fuse(const Shape& shape) { return {shape, fuse_rank, Factors::file, 1, false}; }

  int64_t count() const { return distinct_ * copies_; }
  int64_t slot_values() const { return rank_ * (shape_.k + shape_.n); }
  scant::BF16* slot(int64_t id) const { return memory_.as<scant::BF16>() + id * slot_values(); }
  // The slot of a row in a call. It is a copy of adapter `row`, and lies far from the other rows'.
  int64_t id(int64_t call, int64_t row) const { return (call + 7 * row) % copies_ * distinct_ + row; }

  // The bands of w plus the first adapter's update.
  Band added_to(Band w) const;
  // Of y [m, n] against each row of activations() through its own adapter.
  double rows_error(const scant::BF16* y) const;

 private:
  double a(int64_t id, int64_t k, int64_t j) const;
  double b(int64_t id, int64_t j, int64_t n) const;

  Shape shape_;
  int64_t rank_;
  Factors order_;
  int64_t distinct_;
  int64_t copies_ = 1;
  Copies memory_;
};

// A cold weight in bf16 or f32, and where it goes once it is fused.
class FusedWeight {
 public:
  FusedWeight(const Shape& shape, bool in_place, bool is_f32);

  uint8_t* from(int64_t call) const { return w_.at(call); }
  uint8_t* to(int64_t call) const { return in_place_ ? w_.at(call) : fused_.at(0); }
  // The trial of a side that fuses the first of `adapters`.
  Trial trial(const Adapters& adapters, const std::function<void(int64_t call)>& run) const;

 private:
  // The weight before any call.
  void fill(uint8_t* to) const;
  int64_t bytes() const { return shape_.n * shape_.k * (is_f32_ ? 4 : 2); }

  Shape shape_;
  bool in_place_;
  bool is_f32_;
  Copies w_;
  Copies fused_;
};

// The trial of a side that adds each row's own adapter to the bf16 y.
Trial rows_trial(const Shape& shape, const Adapters& adapters, const Copies& y,
                 const std::function<void(int64_t call)>& run);

std::vector<float> widened(const scant::BF16* values, int64_t count);

}  // namespace bench
