// A route in cuBLASLt's own terms. Descriptors hold a call's pointers, so each call makes its own, on the stack.
#pragma once

#include <initializer_list>
#include <utility>

#include "scant/cuda/cublaslt/route.hpp"

namespace scant::detail::gpu {

// These go by number, since the headers before 12.8 and 12.9 lack these names and a newer library may be loaded.
inline constexpr int lt_a_scale_mode = 31;
inline constexpr int lt_b_scale_mode = 32;
inline constexpr int lt_fp4_type = 33;

inline constexpr int32_t lt_scale_mode(Scaling scaling) {
  switch (scaling) {
    case Scaling::block_1x16: return 1;
    case Scaling::block_1x32: return 2;
    case Scaling::row: return 3;
    case Scaling::block_1x128: return 4;
    case Scaling::block_128x128: return 5;
    default: return 0;
  }
}

#if CUBLAS_VERSION >= 120900
static_assert(lt_a_scale_mode == CUBLASLT_MATMUL_DESC_A_SCALE_MODE &&
              lt_b_scale_mode == CUBLASLT_MATMUL_DESC_B_SCALE_MODE && lt_fp4_type == CUDA_R_4F_E2M1);
static_assert(lt_scale_mode(Scaling::block_1x16) == CUBLASLT_MATMUL_MATRIX_SCALE_VEC16_UE4M3 &&
              lt_scale_mode(Scaling::block_1x32) == CUBLASLT_MATMUL_MATRIX_SCALE_VEC32_UE8M0 &&
              lt_scale_mode(Scaling::row) == CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F &&
              lt_scale_mode(Scaling::block_1x128) == CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F &&
              lt_scale_mode(Scaling::block_128x128) == CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F);
#endif

inline cudaDataType_t lt_type(DType format) {
  switch (format) {
    case DType::f16: return CUDA_R_16F;
    case DType::bf16: return CUDA_R_16BF;
    case DType::e4m3: return CUDA_R_8F_E4M3;
    case DType::e5m2: return CUDA_R_8F_E5M2;
    case DType::e2m1: return bit_cast<cudaDataType_t>(lt_fp4_type);  // beyond the enum of older headers
    default: return CUDA_R_32F;
  }
}

struct LtPointers {
  const void* x_scale;
  const void* w_scale;
  const void* bias;
};

class LtDescriptors {
 public:
  LtDescriptors(const LtApi& lt, const MatmulProblem& p, const LtRoute& route, const LtPointers& pointers) : lt_(lt) {
    keep(lt.init_operation(&operation_, sizeof operation_, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    set(CUBLASLT_MATMUL_DESC_TRANSA, int32_t{route.w_by_columns ? CUBLAS_OP_N : CUBLAS_OP_T});
    if (route.recipe != Recipe::dense) {
      set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, pointers.w_scale);
      set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, pointers.x_scale);
    }
    if (lt_scale_mode(route.w(p).scaling) != 0) {
      set(lt_a_scale_mode, lt_scale_mode(route.w(p).scaling));
      set(lt_b_scale_mode, lt_scale_mode(route.x(p).scaling));
    }
    if (route.fast_accum) set(CUBLASLT_MATMUL_DESC_FAST_ACCUM, int8_t{1});
    if (route.device_alpha) set(CUBLASLT_MATMUL_DESC_POINTER_MODE, int32_t{CUBLASLT_POINTER_MODE_DEVICE});
    const uint32_t epilogue =
        (route.fuse_bias ? uint32_t{CUBLASLT_EPILOGUE_BIAS} : 0) | (route.gelu ? uint32_t{CUBLASLT_EPILOGUE_GELU} : 0);
    if (epilogue != 0) set(CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue);
    if (route.fuse_bias) {
      set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, pointers.bias);
      set(CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, static_cast<int32_t>(lt_type(p.bias.format.element)));
    }
    // A step of 0 stands for rows without gaps, as staged ones are.
    if (route.w_by_columns) {
      describe(a_, route.w(p).element, route.k, route.n, p.w.col_step);
    } else {
      describe(a_, route.w(p).element, route.n, route.k, route.copy_w.codes ? 0 : p.w.row_step);
    }
    describe(b_, route.x(p).element, route.m, route.k, route.copy_x.codes || p.quantize_x ? 0 : p.x.row_step);
    describe(d_, route.out, route.m, route.n, route.stage_y ? 0 : p.y.row_step);
    describe(c_, route.out, route.m, route.n, route.adds ? p.addend.row_step : (route.stage_y ? 0 : p.y.row_step));
  }

  // Gives NOT_SUPPORTED if the heuristic finds no algorithm. The algorithm asks no more than 16-byte alignment of any
  // matrix.
  cublasStatus_t find_algorithm(cublasLtHandle_t handle, int64_t workspace_limit,
                                cublasLtMatmulHeuristicResult_t& found) {
    int count = 1;
    const cublasStatus_t status = find_algorithms(handle, workspace_limit, &found, count);
    if (status != CUBLAS_STATUS_SUCCESS) return status;
    return count == 0 ? CUBLAS_STATUS_NOT_SUPPORTED : found.state;
  }

  // Up to `count` of them, the likeliest first. `count` becomes their number.
  cublasStatus_t find_algorithms(cublasLtHandle_t handle, int64_t workspace_limit,
                                 cublasLtMatmulHeuristicResult_t* found, int& count) {
    cublasLtMatmulPreferenceOpaque_t preference{};
    keep(lt_.init_preference(&preference, sizeof preference));
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      keep(lt_.set_preference(&preference, attribute, &value, sizeof value));
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, static_cast<uint64_t>(workspace_limit));
    // The other schemes of splitting K round partial sums to the output's type.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    for (const auto attribute :
         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
          CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
      prefer(attribute, uint32_t{16});
    }
    if (status_ != CUBLAS_STATUS_SUCCESS) return status_;
    const int wanted = std::exchange(count, 0);
    return lt_.heuristic(handle, &operation_, &a_, &b_, &c_, &d_, &preference, wanted, found, &count);
  }

  struct Call {
    const void* alpha;
    const void* beta;  // 1 with an addend, and otherwise 0
    const void* x;
    const void* w;
    const void* addend;  // or y
    void* y;
    Workspace workspace;
    cudaStream_t stream;
  };

  cublasStatus_t multiply(cublasLtHandle_t handle, const cublasLtMatmulAlgo_t* algorithm, const Call& c) {
    if (status_ != CUBLAS_STATUS_SUCCESS) return status_;
    // Where C is D, cuBLASLt wants one descriptor for both.
    return lt_.matmul(handle, &operation_, c.alpha, c.w, &a_, c.x, &b_, c.beta, c.addend, c.addend == c.y ? &d_ : &c_,
                      c.y, &d_, algorithm, c.workspace.data, static_cast<std::size_t>(c.workspace.bytes), c.stream);
  }

 private:
  void keep(cublasStatus_t status) {
    if (status_ == CUBLAS_STATUS_SUCCESS) status_ = status;
  }

  template <class Value>
  void set(int attribute, Value value) {
    keep(lt_.set_operation(&operation_, static_cast<cublasLtMatmulDescAttributes_t>(attribute), &value, sizeof value));
  }

  // A row-major matrix is its own transpose in column-major order.
  void describe(cublasLtMatrixLayoutOpaque_t& layout, DType format, int64_t rows, int64_t cols, int64_t step) {
    const int64_t leading = step == 0 || rows == 1 ? cols : step / size_of(format) * codes_per_element(format);
    keep(lt_.init_layout(&layout, sizeof layout, lt_type(format), static_cast<uint64_t>(cols),
                         static_cast<uint64_t>(rows), leading));
  }

  const LtApi& lt_;
  cublasStatus_t status_ = CUBLAS_STATUS_SUCCESS;
  // Older headers make the descriptor too small for a newer library's attributes.
  struct Operation : cublasLtMatmulDescOpaque_t {
    uint64_t more[32];
  } operation_{};
  cublasLtMatrixLayoutOpaque_t a_{};
  cublasLtMatrixLayoutOpaque_t b_{};
  cublasLtMatrixLayoutOpaque_t c_{};
  cublasLtMatrixLayoutOpaque_t d_{};
};

}  // namespace scant::detail::gpu
