// For the stand-in's own tests: a machine over host memory, and one legal TN call on it that a test then alters.
#pragma once

#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <new>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "emulator/cublaslt/problem.hpp"
#include "emulator/cublaslt/stand_in.hpp"

namespace scant::test::cublaslt {

class TinyMachine {
 public:
  explicit TinyMachine(const Emulation& emulation) {
    lt = install({emulation, [this] { return current; },
                  [this](const void* pointer, int64_t bytes, int device) { return holds(pointer, bytes, device); },
                  [this](cudaStream_t on, std::function<std::string()> work) {
                    stream = on;
                    if (enqueue_status == cudaSuccess) queue.push_back(std::move(work));
                    return enqueue_status;
                  },
                  [this] { ++counts.allocations; }, [this] { ++counts.heuristics; }, [this] { ++counts.matmuls; }});
  }
  TinyMachine(const TinyMachine&) = delete;

  // Zeroed, and aligned to 256.
  template <class T = uint8_t>
  T* allocate(int64_t count, int device = 0) {
    const size_t bytes = static_cast<size_t>(count) * sizeof(T);
    void* memory = std::memset(::operator new(bytes, alignment), 0, bytes);
    allocations_.push_back({{memory, [](void* p) { ::operator delete(p, alignment); }}, bytes, device});
    return static_cast<T*>(memory);
  }

  // Runs all that was ever enqueued, as the replay of a graph would.
  std::string replay() const {
    std::string complaints;
    for (const auto& work : queue) complaints += work();
    return complaints;
  }

  detail::gpu::LtApi lt{};
  int current = 0;
  Counts counts;
  cudaError_t enqueue_status = cudaSuccess;
  cudaStream_t stream = nullptr;  // of the last work
  std::vector<std::function<std::string()>> queue;

 private:
  struct Allocation {
    std::unique_ptr<void, void (*)(void*)> memory;
    size_t bytes;
    int device;
  };

  bool holds(const void* pointer, int64_t bytes, int device) const {
    for (const Allocation& x : allocations_) {
      const size_t offset = reinterpret_cast<uintptr_t>(pointer) - reinterpret_cast<uintptr_t>(x.memory.get());
      if (offset < x.bytes) return x.device == device && static_cast<size_t>(bytes) <= x.bytes - offset;
    }
    return false;
  }

  static constexpr std::align_val_t alignment{256};
  std::vector<Allocation> allocations_;
};

struct Recipe {
  cudaDataType input;
  ScaleMode a_mode, b_mode;
  int sm;  // a card that runs it
};
constexpr Recipe dense{CUDA_R_16BF, scalar, scalar, 80};
constexpr Recipe tensorwise{CUDA_R_8F_E4M3, scalar, scalar, 90};
constexpr Recipe rowwise{CUDA_R_8F_E4M3, outer_vec, outer_vec, 90};
constexpr Recipe groups{CUDA_R_8F_E4M3, vec128, vec128, 90};
constexpr Recipe squares{CUDA_R_8F_E4M3, blk128, vec128, 90};
constexpr Recipe mxfp8{CUDA_R_8F_E4M3, vec32, vec32, 100};
constexpr Recipe nvfp4{CUDA_R_4F_E2M1, vec16, vec16, 100};

inline Emulation card(int sm, int cublas_version = 130100) {
  Emulation emulation;
  emulation.sm = sm;
  emulation.devices = 2;
  emulation.cublas_version = cublas_version;
  return emulation;
}

struct Sizes {
  int64_t m = 16, n = 8, k = 64;
};

// D is f32 and doubles as C. Everything starts as zeros; the scales have room to spare.
struct Call : TinyMachine {
  explicit Call(Recipe recipe, Sizes sizes = {}) : Call(recipe, card(recipe.sm), sizes) {}
  Call(Recipe recipe, const Emulation& emulation, Sizes sizes = {}) : TinyMachine(emulation) {
    must(lt.create(&handle));
    must(cublasLtMatmulDescInit(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    must(cublasLtMatmulPreferenceInit(&preference));
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{workspace_bytes});
    set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
    set(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, recipe.a_mode);
    set(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, recipe.b_mode);
    if (bits_of(recipe.input) <= 8) {
      set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, a_scale);
      set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, b_scale);
    }
    input = recipe.input;
    resize(sizes);
  }

  static void must(cublasStatus_t status) {
    if (status != CUBLAS_STATUS_SUCCESS) throw std::runtime_error(cublasLtGetStatusName(status));
  }
  template <class T>
  void set(cublasLtMatmulDescAttributes_t attribute, T value) {
    must(cublasLtMatmulDescSetAttribute(&operation, attribute, &value, sizeof(T)));
  }
  template <class T>
  void prefer(cublasLtMatmulPreferenceAttributes_t attribute, T value) {
    must(cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof value));
  }
  template <class T>
  static void change(cublasLtMatrixLayoutOpaque_t& layout, cublasLtMatrixLayoutAttribute_t attribute, T value) {
    must(cublasLtMatrixLayoutSetAttribute(&layout, attribute, &value, sizeof value));
  }
  static void lay_out(cublasLtMatrixLayoutOpaque_t& layout, cudaDataType type, int64_t rows, int64_t cols, int64_t ld) {
    must(cublasLtMatrixLayoutInit(&layout, type, static_cast<uint64_t>(rows), static_cast<uint64_t>(cols), ld));
  }

  void resize(Sizes s, cudaDataType output = CUDA_R_32F) {
    lay_out(a_layout, input, s.k, s.m, s.k);
    lay_out(b_layout, input, s.k, s.n, s.k);
    lay_out(d_layout, output, s.m, s.n, s.m);
    a = allocate(s.k * s.m * bits_of(input) / 8);
    b = allocate(s.k * s.n * bits_of(input) / 8);
    c = d = allocate<float>(s.m * s.n);
  }
  void add_bias(const void* bias) {
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
  }
  // Returns alpha and beta, both 0.
  float* use_device_scalars() {
    set(CUBLASLT_MATMUL_DESC_POINTER_MODE, CUBLASLT_POINTER_MODE_DEVICE);
    auto* scalars = allocate<float>(2);
    alpha = scalars;
    beta = scalars + 1;
    return scalars;
  }

  cublasStatus_t pick() {
    return lt.heuristic(handle, &operation, &a_layout, &b_layout, c_layout, &d_layout, &preference, 1, &result, &found);
  }
  cublasStatus_t start(cudaStream_t on = nullptr) {
    return lt.matmul(handle, &operation, alpha, a, &a_layout, b, &b_layout, beta, c, c_layout, d, &d_layout, algorithm,
                     workspace, workspace_bytes, on);
  }
  // Returns the first complaint of the three steps, or "".
  std::string run() {
    queue.clear();
    if (pick() != CUBLAS_STATUS_SUCCESS || start() != CUBLAS_STATUS_SUCCESS) return last_refusal();
    return replay();
  }

  cublasLtHandle_t handle = nullptr;
  cublasLtMatmulDescOpaque_t operation{};
  cublasLtMatmulPreferenceOpaque_t preference{};
  cublasLtMatrixLayoutOpaque_t a_layout{}, b_layout{}, d_layout{}, spare_layout{};
  cublasLtMatrixLayout_t c_layout = &d_layout;
  cublasLtMatmulHeuristicResult_t result{};
  const cublasLtMatmulAlgo_t* algorithm = &result.algo;
  int found = -1;

  cudaDataType input = CUDA_R_32F;
  float host_alpha = 1, host_beta = 0;
  const float *alpha = &host_alpha, *beta = &host_beta;
  uint8_t *a = nullptr, *b = nullptr;
  float *c = nullptr, *d = nullptr;
  void *a_scale = allocate(8192), *b_scale = allocate(8192);
  size_t workspace_bytes = 8192;
  uint8_t* workspace = allocate(8192);
};

}  // namespace scant::test::cublaslt
