// A thread's adjacent values as f32 in registers, and their loads and stores in f32, f16 and bf16 matrices.
#pragma once

#include "scant/cuda/formats/numbers.cuh"
#include "scant/format/operand.hpp"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

// 16 values fill a 1x16 block, and make one 16-byte access as FP8.
inline constexpr int fragment_length = 16;

template <int N = fragment_length>
struct Fragment {
  float at[N];
};

SCANT_DETAIL_DEVICE Words<4> words_of(const Fragment<4>& v) {
  return {{as_bits(v.at[0]), as_bits(v.at[1]), as_bits(v.at[2]), as_bits(v.at[3])}};
}

SCANT_DETAIL_DEVICE Fragment<4> fragment_of(const Words<4>& v) {
  return {{as_float(v.at[0]), as_float(v.at[1]), as_float(v.at[2]), as_float(v.at[3])}};
}

// Adds four f32 values, given as their bits.
SCANT_DETAIL_DEVICE void add_words(Fragment<4>& sums, const Words<4>& part) {
  SCANT_DETAIL_CUDA_UNROLL
  for (int j = 0; j < 4; ++j) sums.at[j] = add_rn(sums.at[j], as_float(part.at[j]));
}

// Which block along K holds input k. Blocks are a power of two long, unless the format has zero points.
SCANT_DETAIL_DEVICE int64_t block_of(const Format& format, int64_t k) {
  return format.block_cols == 0 ? 0 : k >> count_bits(static_cast<uint32_t>(format.block_cols) - 1);
}

SCANT_DETAIL_DEVICE float from_byte_scale(DType scale, uint32_t code) {
  return scale == DType::e4m3 ? from_e4m3(code) : from_e8m0(code);
}

// The scale of the block that holds value (r, k), without the global scale.
SCANT_DETAIL_DEVICE float load_scale(const Matrix& m, int64_t r, int64_t k) {
  const uint8_t* from = m.scale_at(r, block_of(m.format, k));
  return m.format.scale == DType::f32 ? load_f32(from) : from_byte_scale(m.format.scale, load<uint8_t>(from));
}

// How many of the N values from (r, k) on lie inside the matrix.
template <int N, class Byte>
SCANT_DETAIL_DEVICE int values_inside(const BasicMatrix<Byte>& m, int64_t r, int64_t k) {
  return r < m.rows ? static_cast<int>(max(min(m.cols - k, N), 0)) : 0;
}

template <int N>
SCANT_DETAIL_DEVICE Fragment<N> widen_halves(DType dtype, const Packed<2, N>& raw) {
  Fragment<N> values;
  if (dtype == DType::bf16) {
    SCANT_DETAIL_CUDA_UNROLL
    for (int i = 0; i < N; ++i)
      values.at[i] = as_float(i % 2 == 0 ? raw.at[i / 2] << 16U : raw.at[i / 2] & 0xFFFF0000U);
  } else {
    SCANT_DETAIL_CUDA_UNROLL
    for (int i = 0; i < N; ++i) values.at[i] = widen_f16(raw.at[i / 2] >> i % 2 * 16);
  }
  return values;
}

// N values from (r, k) on, in an f32, f16 or bf16 matrix. Past its edges the values are 0.
template <int N = fragment_length>
SCANT_DETAIL_DEVICE Fragment<N> load_wide(const Matrix& m, int64_t r, int64_t k) {
  Fragment<N> values{};
  const int count = values_inside<N>(m, r, k);
  if (count == 0) return values;
  const uint8_t* from = m.data + r * m.row_step + k * m.col_step;
  if (m.format.element == DType::f32) {
    Packed<4, N> raw;
    raw.read(from, m.col_step, count);
    SCANT_DETAIL_CUDA_UNROLL
    for (int i = 0; i < N; ++i) values.at[i] = as_float(raw.at[i]);
    return values;
  }
  Packed<2, N> raw;
  raw.read(from, m.col_step, count);
  return widen_halves(m.format.element, raw);
}

template <int N>
SCANT_DETAIL_DEVICE void multiply(Fragment<N>& values, float factor) {
  SCANT_DETAIL_CUDA_UNROLL
  for (float& value : values.at) value = mul_rn(value, factor);
}

template <int N>
SCANT_DETAIL_DEVICE Packed<2, N> as_halves(DType dtype, const Fragment<N>& values) {
  Packed<2, N> raw;
  if (dtype == DType::bf16) {
    SCANT_DETAIL_CUDA_UNROLL
    for (int i = 0; i < N; i += 2) raw.at[i / 2] = pack_bf16(values.at[i], values.at[i + 1]);
  } else {
    SCANT_DETAIL_CUDA_UNROLL
    for (int i = 0; i < N; i += 2) raw.at[i / 2] = pack_f16(values.at[i], values.at[i + 1]);
  }
  return raw;
}

// Rounds into an f32, f16 or bf16 matrix. What lies past its edges is dropped.
template <int N>
SCANT_DETAIL_DEVICE void store_wide(const MutMatrix& m, int64_t r, int64_t k, const Fragment<N>& values) {
  const int count = values_inside<N>(m, r, k);
  if (count == 0) return;
  uint8_t* to = m.data + r * m.row_step + k * m.col_step;
  if (m.format.element == DType::f32) {
    Packed<4, N> raw;
    SCANT_DETAIL_CUDA_UNROLL
    for (int i = 0; i < N; ++i) raw.at[i] = as_bits(values.at[i]);
    raw.write(to, m.col_step, count);
    return;
  }
  as_halves(m.format.element, values).write(to, m.col_step, count);
}

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
