// What a back end of the LoRA family is given and provides. Problems are already checked, except that on a device the
// host reads neither ids nor tables.
#pragma once

#include <cstdint>
#include <optional>

#include "scant/core/context.hpp"
#include "scant/ops/lora/slot.hpp"
#include "scant/ops/matmul/kernels.hpp"

namespace scant::detail {

// The adapter of each row: from a table by its id, or the next of a leaf for each run of rows.
struct RowAdapters {
  int64_t run = 1;  // consecutive rows that share an id
  int64_t count = 0;
  int64_t max_rank = 0;
  uint8_t allowed_sides = no_gains;
  // With a table.
  const LoraSlot* table = nullptr;
  const uint8_t* ids = nullptr;  // i32, at any alignment; null for a leaf
  int64_t id_step = 0;
  // With a leaf: its first adapter, and the bytes from each factor to the next adapter's.
  SlotState first;
  int64_t a_step = 0;
  int64_t b_step = 0;
  int64_t c_step = 0;

  // On the host.
  int64_t id_of(int64_t row) const { return ids != nullptr ? read<int32_t>(ids + row / run * id_step) : row / run; }

  // For an id in [0, count).
  SCANT_DETAIL_SHARED SlotState slot(int64_t id) const {
    if (ids != nullptr) return state_of(table[id]);
    SlotState found = first;
    found.a.data += id * a_step;
    found.b.data += id * b_step;
    found.c.data += id * c_step;
    return found;
  }

  // Whether a filled slot of the table may be used. A device's kernels must ask this, and check the id's range.
  SCANT_DETAIL_SHARED bool fits(const SlotState& s, int64_t in, int64_t out) const {
    return s.in == in && s.out == out && s.rank >= 0 && s.rank <= max_rank && (s.side & ~allowed_sides) == 0;
  }
};

// y[m] = (y[m] if accumulate, else 0) + strength * scale * ((x[m] A) B + C), summed in f32 and rounded once. With an id
// of -1 or an empty slot the term is 0, and an accumulated row is not touched. x has one row for each of y's.
struct LoraProblem {
  Matrix x;  // dense [M, in]; for embed(), i32 [M, 1]
  MutMatrix y;
  RowAdapters adapters;
  float strength = 1;
  bool accumulate = false;
  // For embed(): [in, out], in any format. Then y[m] = embeddings[x[m]] + strength * scale * (A[x[m]] B + C).
  Matrix embeddings;
};

// to[m, j] = (from[m, j] - bias[j]) * g + bias[j], where g = 1 + strength * scale * (gains[j] - 1), in f32 and rounded
// once. For the outputs `to` is `from`, and a row whose slot has no such gains is not touched. For the inputs it is
// copied.
struct LoraGainProblem {
  GainSide side = no_gains;
  Matrix from;
  MutMatrix to;
  Matrix bias;  // no rows if absent
  RowAdapters adapters;
  int64_t in = 0;  // of the slots
  int64_t out = 0;
  float strength = 1;
};

// fused[n, k] = w[n, k] + scale * sum over j of A[k, j] B[j, n], and fused_bias = bias + scale * C; each summed in f32
// and rounded once. An output may be its input.
struct LoraFuseProblem {
  Matrix w;  // dense [out, in]
  MutMatrix fused;
  SlotState slot;        // its scale includes the strength
  Matrix bias;           // [1, out]; no rows if absent
  MutMatrix fused_bias;  // likewise
};

// The same for a quantized w, whose new codes and scales go to other memory.
struct QuantizedFuseProblem {
  const char* op = "";
  LoraFuseProblem sum;  // w is quantized, and `fused` gets the new codes and their scales
  Dims stored{};        // the shape of w's codes as they are stored, padding included
  MutMatrix zeros{};    // with zero points: the new ones. Then the new scales are apart from the codes too
  MutMatrix scales{};
  bool keep_scales = false;
  ScaleRounding rounding = ScaleRounding::rceil;
  std::optional<uint64_t> stochastic_seed{};
};

// Over all weights, where `change` is the new weight less the old.
struct UpdateSums {
  double update_squared = 0;
  double change_times_update = 0;
  double error_squared = 0;  // of change - update
  int64_t clipped = 0;
};

// None is given an output without rows. A size depends only on shapes, dtypes and ranks, and also holds for fewer rows.
struct LoraKernels {
  int64_t (*apply_bytes)(const ContextState&, const LoraProblem&);
  Status (*apply)(const ContextState&, const LoraProblem&, uint8_t* scratch);
  int64_t (*fuse_bytes)(const ContextState&, const LoraFuseProblem&);
  Status (*fuse)(const ContextState&, const LoraFuseProblem&, uint8_t* scratch);
  Status (*embed)(const ContextState&, const LoraProblem&, uint8_t* scratch);  // with the scratch of apply()
  Status (*apply_gains)(const ContextState&, const LoraGainProblem&);
  // Null in a back end that declares no quantized family.
  int64_t (*requantize_bytes)(const ContextState&, const QuantizedFuseProblem&) = nullptr;
  Status (*requantize)(const ContextState&, const QuantizedFuseProblem&, uint8_t* scratch, UpdateSums&) = nullptr;
};

// On the host, where one row needs no kernel.
inline void fuse_bias(const LoraFuseProblem& p) {
  const Factor& c = p.slot.c;
  for (int64_t n = 0; p.fused_bias.rows != 0 && n < p.fused_bias.cols; ++n) {
    double sum = p.bias.rows != 0 ? static_cast<double>(read_float(p.bias.format.element, p.bias.at(0, n))) : 0.0;
    if (c.data != nullptr)
      sum += static_cast<double>(p.slot.scale) * static_cast<double>(read_float(c.dtype, c.at(0, n)));
    write_float(p.fused_bias.format.element, p.fused_bias.at(0, n), static_cast<float>(sum));
  }
}

}  // namespace scant::detail
