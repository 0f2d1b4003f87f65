// What a call asks for, copied out of the real library's descriptors:
// D[m, n] = alpha * op(A)[m, k] * op(B)[k, n] + beta * C + bias[m], all column-major.
#pragma once

#include <cublasLt.h>

#include <array>
#include <cstdint>

namespace scant::test::cublaslt {

using ScaleMode = cublasLtMatmulMatrixScale_t;
constexpr ScaleMode scalar = CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F;
constexpr ScaleMode vec16 = CUBLASLT_MATMUL_MATRIX_SCALE_VEC16_UE4M3;
constexpr ScaleMode vec32 = CUBLASLT_MATMUL_MATRIX_SCALE_VEC32_UE8M0;
constexpr ScaleMode outer_vec = CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F;
constexpr ScaleMode vec128 = CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F;
constexpr ScaleMode blk128 = CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F;

const char* name_of(cudaDataType type);
const char* name_of(ScaleMode mode);
int64_t bits_of(cudaDataType type);

struct Matrix {
  const char* name = "";
  cudaDataType type = CUDA_R_32F;
  int64_t rows = 0, cols = 0, ld = 0;  // as stored, in elements

  bool narrow() const { return bits_of(type) <= 8; }
  // From the first element to the last.
  int64_t bytes() const { return (((cols - 1) * ld + rows) * bits_of(type) + 7) / 8; }
};

// A or B.
struct Factor : Matrix {
  bool k_contiguous = false;  // A transposed, or B not
  ScaleMode mode = scalar;
  const void* scale = nullptr;

  int64_t inner() const { return k_contiguous ? rows : cols; }
  int64_t outer() const { return k_contiguous ? cols : rows; }
};

struct Problem {
  Factor a, b;
  Matrix c, d;
  bool device_scalars = false;  // alpha and beta
  bool fast_accumulation = false;
  bool has_bias = false;
  bool has_gelu = false;  // in its tanh form, after all else
  const void* bias = nullptr;
  cudaDataType bias_type = CUDA_R_32F;

  int64_t m() const { return d.rows; }
  int64_t n() const { return d.cols; }
  int64_t k() const { return a.inner(); }
  std::array<const Matrix*, 4> matrices() const { return {&a, &b, &c, &d}; }
  // The one type that the manual's tables list for these inputs and this output.
  cudaDataType listed_bias_type() const { return a.narrow() && d.type == CUDA_R_32F ? CUDA_R_16BF : d.type; }
};

struct Preference {
  uint64_t workspace_limit = 0;
  std::array<uint32_t, 4> alignments{};  // of A, B, C and D, in bytes
};

// The other arguments of cublasLtMatmul.
struct Buffers {
  const void *alpha, *a, *b, *beta, *c;
  void *d, *workspace;
  uint64_t workspace_bytes;
  bool one_layout;  // for C and D

  std::array<const void*, 4> matrices() const { return {a, b, c, d}; }
};

// The largest power of two, up to 256, that divides the number.
inline uint32_t alignment_of(uint64_t number) {
  const auto low = static_cast<uint32_t>(number % 256) | 256U;
  return low & (~low + 1);
}
inline uint32_t alignment_of(const void* pointer) { return alignment_of(reinterpret_cast<uintptr_t>(pointer)); }

// Both throw a Refusal for a value that means nothing, and for a feature that the stand-in does not model.
Problem read_problem(cublasLtMatmulDesc_t operation, cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                     cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d);
Preference read_preference(cublasLtMatmulPreference_t preference);

}  // namespace scant::test::cublaslt
