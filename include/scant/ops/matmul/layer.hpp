// A product with an epilogue, taken apart: its products write f32 sums, of which one CombineProblem makes y.
#pragma once

#include <cstdint>

#include "scant/ops/matmul/kernels.hpp"

namespace scant::detail {

// A dense temporary whose rows start on cache lines. With a null arena its data is a placeholder that is aligned alike.
inline MutMatrix place_dense(DType dtype, int64_t rows, int64_t cols, Arena& arena) {
  const int64_t row_step = round_up(cols * size_of(dtype), cache_line);
  uint8_t* data = arena.take(rows * row_step);
  if (data == nullptr) data = reinterpret_cast<uint8_t*>(uintptr_t{device_alignment});
  return {data, rows, cols, row_step, size_of(dtype), unscaled(dtype)};
}

inline MutView view_of(const MutMatrix& dense, Device device) {
  const int64_t size = size_of(dense.format.element);
  return view(dense.data, dense.format.element, {dense.rows, dense.cols},
              {dense.row_step / size, dense.col_step / size})
      .on(device);
}

// The f32 sums of a weight of n rows. Those of a separate gate come before them.
struct GatedSums {
  GatedSums(const Activation& of, int64_t rows, int64_t n, Arena& arena)
      : activation(of), all(place_dense(DType::f32, rows, of.order == GateOrder::separate ? 2 * n : n, arena)) {}

  // Product 0 is the weight's, and 1 the separate gate's.
  MutMatrix of_product(int product, int64_t rows) const {
    const int64_t n = activation.order == GateOrder::separate ? all.cols / 2 : all.cols;
    return dense_part(all, 0, rows, product == 0 ? all.cols - n : 0, n);
  }

  // The step from the first y.rows rows to y.
  CombineProblem into(const MutMatrix& y) const {
    const auto from = [&](int64_t col) { return dense_part(as_input(all), 0, y.rows, col, y.cols); };
    switch (activation.order) {
      case GateOrder::none: break;
      case GateOrder::separate:
      case GateOrder::gate_first: return {from(y.cols), from(0), activation, y};
      case GateOrder::up_first: return {from(0), from(y.cols), activation, y};
      case GateOrder::interleaved: {
        CombineProblem p{from(1), from(0), activation, y};
        p.gate.col_step = p.up.col_step = 8;
        return p;
      }
    }
    return {from(0), {}, activation, y};
  }

  Activation activation;
  MutMatrix all;
};

// One matrix of a call's x, with all that the options add to its product.
struct LayerProblem {
  MatmulProblem whole;
  Matrix gate{};
  Matrix gate_bias{};
  bool shows_sums = false;  // the caller adds to them, and needs all at once

  int products() const { return whole.activation.order == GateOrder::separate ? 2 : 1; }

  // On the host the sums take a slab of rows at a time, which bounds the workspace. A quantized x may have one scale
  // for all its rows, and a card needs them all to fill it.
  int64_t rows_at_once(Device device) const {
    const int64_t rows = whole.y.rows;
    if (shows_sums || device.kind() != DeviceKind::cpu || !whole.x.is_dense() || whole.quantize_x || rows <= 512)
      return rows;
    return whole.for_fewer_rows ? 512 : ceil_div(rows, ceil_div(rows, 512));
  }

  int64_t sums_bytes(const Context& ctx) const {
    Arena arena(nullptr, state_of(ctx).scratch_alignment());
    const GatedSums sums(whole.activation, rows_at_once(ctx.device()), whole.w.rows, arena);
    return workspace_for(ctx, arena.used());
  }

  MatmulProblem bare(int product, int64_t first_row, int64_t rows, const GatedSums& sums, int64_t held_bytes) const {
    MatmulProblem p = whole;
    if (rows != p.x.rows) p.x = dense_part(p.x, first_row, rows, 0, p.x.cols);
    p.y = sums.of_product(product, rows);
    if (product != 0) {
      p.w = gate;
      p.bias = gate_bias;
    }
    p.activation = {};
    p.addend = {};
    p.max_scratch_bytes = max(p.max_scratch_bytes - held_bytes, 0);
    return p;
  }

  // The same for preparing alone.
  MatmulProblem bare(int product, const Context& ctx) const {
    Arena arena(nullptr);
    const int64_t rows = rows_at_once(ctx.device());
    return bare(product, 0, rows, GatedSums(whole.activation, rows, whole.w.rows, arena), sums_bytes(ctx));
  }
};

}  // namespace scant::detail
