// The functions of the CUDA runtime and of cuBLASLt that the host code calls, as tables, and their errors as a Status.
#pragma once

#include <cublasLt.h>
#include <cuda_runtime_api.h>

#include "scant/core/status.hpp"

namespace scant::detail::gpu {

struct RuntimeApi {
  decltype(&cudaGetDeviceCount) device_count;
  decltype(&cudaGetDeviceProperties) device_properties;
  decltype(&cudaGetDevice) get_device;
  decltype(&cudaSetDevice) set_device;
  cudaError_t (*host_alloc)(void** memory, std::size_t bytes, unsigned flags);
  decltype(&cudaFreeHost) free_host;
  decltype(&cudaStreamSynchronize) synchronize_stream;
  decltype(&cudaMemcpyAsync) copy;
  bool (*is_in_use)(int device) = nullptr;  // null counts every device as in use
  decltype(&cudaStreamIsCapturing) is_capturing = nullptr;
  cudaError_t (*device_alloc)(void** memory, std::size_t bytes) = nullptr;
  decltype(&cudaFree) free_device = nullptr;
  // Only tuning calls these.
  cudaError_t (*create_event)(cudaEvent_t* event) = nullptr;
  decltype(&cudaEventDestroy) destroy_event = nullptr;
  decltype(&cudaEventRecord) record_event = nullptr;
  decltype(&cudaEventElapsedTime) elapsed = nullptr;
};

// Whether the process has the device's primary context. Only the driver knows; if it will not say, the answer is yes.
inline bool has_primary_context(int device) {
  using Query = int (*)(int device, unsigned* flags, int* active);
  static const Query query = [] {
    const char* name = "cuDevicePrimaryCtxGetState";
    void* function = nullptr;
#if CUDART_VERSION >= 12050
    const cudaError_t error = cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault, nullptr);
#else
    const cudaError_t error = cudaGetDriverEntryPoint(name, &function, cudaEnableDefault, nullptr);
#endif
    return error == cudaSuccess ? reinterpret_cast<Query>(function) : nullptr;
  }();
  unsigned flags = 0;
  int active = 1;
  return query == nullptr || query(device, &flags, &active) != 0 || active != 0;
}

inline RuntimeApi linked_runtime() {
  return {cudaGetDeviceCount,
          cudaGetDeviceProperties,
          cudaGetDevice,
          cudaSetDevice,
          cudaHostAlloc,
          cudaFreeHost,
          cudaStreamSynchronize,
          cudaMemcpyAsync,
          has_primary_context,
          cudaStreamIsCapturing,
          cudaMalloc,
          cudaFree,
          cudaEventCreate,
          cudaEventDestroy,
          cudaEventRecord,
          cudaEventElapsedTime};
}

// Each entry's name here, and in the library.
#define SCANT_DETAIL_LT_FUNCTIONS(F)                        \
  F(version, cublasLtGetVersion)                            \
  F(status_name, cublasLtGetStatusName)                     \
  F(create, cublasLtCreate)                                 \
  F(destroy, cublasLtDestroy)                               \
  F(init_operation, cublasLtMatmulDescInit_internal)        \
  F(set_operation, cublasLtMatmulDescSetAttribute)          \
  F(init_layout, cublasLtMatrixLayoutInit_internal)         \
  F(init_preference, cublasLtMatmulPreferenceInit_internal) \
  F(set_preference, cublasLtMatmulPreferenceSetAttribute)   \
  F(heuristic, cublasLtMatmulAlgoGetHeuristic)              \
  F(matmul, cublasLtMatmul)

struct LtApi {
// NOLINTNEXTLINE(bugprone-macro-parentheses): `entry` is a name.
#define SCANT_DETAIL_ENTRY(entry, function) decltype(&(function)) entry;
  SCANT_DETAIL_LT_FUNCTIONS(SCANT_DETAIL_ENTRY)
#undef SCANT_DETAIL_ENTRY
};

inline LtApi linked_lt() {
#define SCANT_DETAIL_ENTRY(entry, function) function,
  return {SCANT_DETAIL_LT_FUNCTIONS(SCANT_DETAIL_ENTRY)};
#undef SCANT_DETAIL_ENTRY
}

inline Status checked(const char* op, const char* what, cudaError_t error) {
  if (error == cudaSuccess) return {};
  return fail(error == cudaErrorMemoryAllocation ? StatusCode::out_of_memory : StatusCode::device_error, op, ": ", what,
              " failed with ", cudaGetErrorName(error), " (", cudaGetErrorString(error), ")");
}

inline Status checked(const char* op, const char* what, const LtApi& lt, cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return {};
  return fail(status == CUBLAS_STATUS_ALLOC_FAILED ? StatusCode::out_of_memory : StatusCode::device_error, op, ": ",
              what, " failed with ", lt.status_name(status));
}

}  // namespace scant::detail::gpu
