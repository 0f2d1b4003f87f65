// From f32 sums to outputs: the one epilogue of matmul, LoRA and attention, and the terms that a matmul gives it.
#pragma once

#include "scant/cuda/formats/outer_scale.cuh"
#include "scant/cuda/runtime/grid.cuh"
#include "scant/ops/matmul/kernels.hpp"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

// An output writer rounds adjacent values of a row and stores them. This one takes any strides, and drops what lies
// past y's edges.
struct MatrixWriter {
  template <int N>
  SCANT_DETAIL_DEVICE void write(const Fragment<N>& values) const {
    store_wide(y, row, col, values);
  }

  const MutMatrix& y;
  int64_t row;
  int64_t col;
};

// The same, which first adds the values of `addend`, if that has rows.
struct AddingWriter {
  SCANT_DETAIL_DEVICE void write(Fragment<4> values) const {
    if (addend.rows != 0) add_words(values, words_of(load_wide<4>(addend, row, col)));
    store_wide(y, row, col, values);
  }

  const Matrix& addend;
  const MutMatrix& y;
  int64_t row;
  int64_t col;
};

// An output writer for values that all exist, and fill one aligned vector.
struct VectorWriter {
  template <int N>
  SCANT_DETAIL_DEVICE void write(const Fragment<N>& values) const {
    if (dtype == DType::f32) {
      if constexpr (N == 4) store(to, words_of(values));
    } else if (dtype == DType::bf16) {
      as_halves(DType::bf16, values).write_vectors(to);
    } else {
      as_halves(DType::f16, values).write_vectors(to);
    }
  }

  DType dtype;  // f32 only with four values
  uint8_t* to;
};

// The terms of one output. The addend is a bias, or the output's old value.
struct ScaledSum {
  SCANT_DETAIL_DEVICE float value() const { return fma_rn(sum, scale, addend); }

  float sum;
  float scale;
  float addend;
};

struct PlainSum {
  SCANT_DETAIL_DEVICE float value() const { return add_rn(sum, addend); }

  float sum;
  float addend;
};

// Writes N adjacent outputs, of which terms(j) gives the j-th ScaledSum or PlainSum. The writer does the last
// rounding.
template <int N, class Terms, class Writer>
SCANT_DETAIL_DEVICE void write_outputs(const Writer& writer, const Terms& terms) {
  Fragment<N> values;
  SCANT_DETAIL_CUDA_UNROLL
  for (int j = 0; j < N; ++j) values.at[j] = terms(j).value();
  writer.write(values);
}

struct Epilogue {
  MutMatrix y;
  OuterScale x{};
  OuterScale w{};
  Matrix bias{};  // no rows if absent
  float gain = 1.0F;
  Matrix addend{};  // likewise. Only an AddingWriter reads it
};

// The bias and w's outer scale, for four adjacent columns of y.
struct Columns {
  SCANT_DETAIL_DEVICE Columns(const Epilogue& e, int64_t n) : Columns(e, n, e.bias, e.w) {}

  // With an expert's own.
  SCANT_DETAIL_DEVICE Columns(const Epilogue& e, int64_t n, const Matrix& biases, const OuterScale& w)
      : bias(load_wide<4>(biases, 0, n)) {
    SCANT_DETAIL_CUDA_UNROLL
    for (int j = 0; j < 4; ++j) scale.at[j] = n + j < e.y.cols ? mul_rn(w.rest(n + j), e.gain) : 0.0F;
  }

  // Two scales on the same side of 1 are applied one by one, and others as their product: so no step leaves f32's range
  // unless the result does.
  template <class Writer>
  SCANT_DETAIL_DEVICE void write(const Fragment<4>& sums, float row_scale, const Writer& writer) const {
    write_outputs<4>(writer, [&](int j) {
      const bool same_side =
          (magnitude_bits(scale.at[j]) < as_bits(1.0F)) == (magnitude_bits(row_scale) < as_bits(1.0F));
      return ScaledSum{mul_rn(same_side ? sums.at[j] : scale.at[j], row_scale), same_side ? scale.at[j] : sums.at[j],
                       bias.at[j]};
    });
  }

  Fragment<4> bias;
  Fragment<4> scale;
};

// Finishes four sums of row m, for a y that takes four columns at once and x scales that are aligned.
SCANT_DETAIL_DEVICE void store_columns(const Epilogue& e, int64_t offset, int64_t m, int64_t n, const Columns& columns,
                                       const Fragment<4>& sums) {
  columns.write(sums, e.x.data != nullptr ? load<float>(e.x.data + m * e.x.step) : 1.0F,
                VectorWriter{e.y.format.element, e.y.data + offset + m * e.y.row_step + n * e.y.col_step});
}

// `parts` f32 matrices like y, whose rows are aligned and padded to 16 bytes. One part may be y itself.
struct Sums {
  uint8_t* data = nullptr;
  int64_t row_step = 0;
  int64_t part_step = 0;
  int parts = 1;
};

struct FinishParams {
  Sums sums;
  Epilogue epilogue;
  GridMapping mapping;
};

// The parts are added in order, so a result never depends on how blocks were scheduled.
template <int = 0>
SCANT_DETAIL_KERNEL(GridMapping::threads, 4)
finish_kernel(const FinishParams p) {
  const Coord coord = p.mapping.coord(block_index());
  const int64_t m = coord.row;
  const int64_t n = 4 * coord.col;
  begin_kernel();
  if (m >= p.epilogue.y.rows || n >= p.epilogue.y.cols) return;
  const uint8_t* from = p.sums.data + m * p.sums.row_step + 4 * n;
  const Columns columns(p.epilogue, n);
  Fragment<4> sums{};
  // Eight loads at a time, since each takes far longer than its sum.
  for (int first = 0; first < p.sums.parts; first += 8) {
    Words<4> parts[8] = {};
    SCANT_DETAIL_CUDA_UNROLL
    for (int i = 0; i < 8; ++i) {
      if (first + i < p.sums.parts) parts[i] = load<Words<4>>(from + (first + i) * p.sums.part_step);
    }
    SCANT_DETAIL_CUDA_UNROLL
    for (const Words<4>& part : parts) add_words(sums, part);
  }
  columns.write(sums, p.epilogue.x.at(m), AddingWriter{p.epilogue.addend, p.epilogue.y, m, n});
}

template <int = 0>
Status finish(const Queue& queue, const Sums& sums, const Epilogue& epilogue) {
  const GridMapping mapping(epilogue.y.rows, ceil_div(epilogue.y.cols, 4));
  return launch("matmul", queue, finish_kernel<>, starting_early(mapping.grid()),
                FinishParams{sums, epilogue, mapping});
}

template <int Lazy = 0>
Status write_bias(const ContextState& state, const MatmulProblem& p) {
  const Sums none{p.y.data, 0, 0, 0};
  return on_device("matmul", state, [&](const Queue& queue) {
    return finish<Lazy>(queue, none, {p.y, {}, {}, p.bias});
  });
}

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
