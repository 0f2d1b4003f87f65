// What an open card owns, and what each of its contexts adds to that.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "scant/core/context.hpp"
#include "scant/cuda/arch/words.hpp"
#include "scant/cuda/runtime/api.hpp"
#include "scant/cuda/runtime/faults.hpp"

namespace scant::detail::gpu {

// Makes a device current, and puts the caller's back afterwards.
class DeviceScope {
 public:
  DeviceScope(const RuntimeApi& runtime, int index) : runtime_(runtime), error_(runtime.get_device(&before_)) {
    if (error_ != cudaSuccess) return;
    error_ = runtime.set_device(index);  // a new thread reports device 0, but cuBLASLt would find no context on it
    switched_ = error_ == cudaSuccess && before_ != index;
  }
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope() {
    // Going back to a device that the process has never used would take half a gigabyte of it for a context.
    if (switched_ && (runtime_.is_in_use == nullptr || runtime_.is_in_use(before_))) runtime_.set_device(before_);
  }

  bool ok() const { return error_ == cudaSuccess; }
  Status status(const char* op) const { return checked(op, "making the device current", error_); }

 private:
  const RuntimeApi& runtime_;
  int before_ = 0;
  cudaError_t error_;
  bool switched_ = false;
};

// All that the choice of a kernel depends on.
struct Card {
  int sm = 0;  // the compute capability, as in 90
  int multiprocessors = 1;
  int cublas = 0;                       // its version, as in 130100
  int shared_bytes = max_shared_bytes;  // that a block can have
};

struct GpuState {
  static constexpr uint32_t max_contexts = 4096;

  GpuState(const RuntimeApi& runtime_api, const LtApi& lt_api, int device)
      : runtime(runtime_api), lt(lt_api), index(device) {}
  GpuState(const GpuState&) = delete;
  GpuState& operator=(const GpuState&) = delete;
  ~GpuState() {
    const DeviceScope scope(runtime, index);
    if (!scope.ok()) return;  // as when the program ends, and the runtime has gone first
    if (handle != nullptr) lt.destroy(handle);
    if (error_words != nullptr) runtime.free_host(error_words);
    if (arrivals != nullptr) runtime.free_device(arrivals);
  }

  // Words are handed out round robin, so that one is reused as late as can be: its last context's work may still run.
  uint64_t* take_error_word() {
    for (uint32_t tries = 0; tries < max_contexts; ++tries) {
      const uint32_t i = next_word.fetch_add(1, std::memory_order_relaxed) % max_contexts;
      if (taken[i].exchange(true, std::memory_order_acquire)) continue;
      error_words[i] = 0;
      return error_words + i;
    }
    return nullptr;
  }

  void give_back(const uint64_t* word) { taken[word - error_words].store(false, std::memory_order_release); }

  RuntimeApi runtime;
  LtApi lt;
  int index;
  Card card;
  std::string name;
  int64_t l2_bytes = 0;
  cublasLtHandle_t handle = nullptr;
  // In mapped host memory: a kernel writes one only on a fault, and the host reads and clears it with no copy.
  uint64_t* error_words = nullptr;
  // On the device, a counter for each multiprocessor and context. Kernels leave them 0, which a workspace cannot
  // promise.
  uint32_t* arrivals = nullptr;
  std::atomic<bool> taken[max_contexts] = {};
  std::atomic<uint32_t> next_word{0};
};

// Where a context's work goes.
struct Queue {
  Queue(std::shared_ptr<GpuState> owner, cudaStream_t on)
      : gpu(std::move(owner)), stream(on), error_word(gpu->take_error_word()) {}
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  ~Queue() {
    if (error_word != nullptr) gpu->give_back(error_word);
  }

  DeviceScope enter() const { return {gpu->runtime, gpu->index}; }
  uint32_t* arrivals() const { return gpu->arrivals + (error_word - gpu->error_words) * gpu->card.multiprocessors; }

  std::shared_ptr<GpuState> gpu;
  cudaStream_t stream;
  uint64_t* error_word;
  int built_for = 0;  // the architecture whose source text the card runs
};

inline const Queue& queue_of(const ContextState& state) { return *static_cast<const Queue*>(state.device_state()); }

// Returns work(queue), with the context's device current.
template <class Work>
auto on_device(const char* op, const ContextState& state, const Work& work) -> decltype(work(queue_of(state))) {
  const DeviceScope scope = queue_of(state).enter();
  SCANT_DETAIL_TRY(scope.status(op));
  return work(queue_of(state));
}

inline Result<int> count_devices(const char* op, const RuntimeApi& runtime) {
  int count = 0;
  const cudaError_t error = runtime.device_count(&count);
  if (error == cudaErrorInsufficientDriver || error == cudaErrorStubLibrary || error == cudaErrorNoDevice) {
    return fail(StatusCode::not_found, op,
                error == cudaErrorNoDevice ? ": there is no CUDA device: "
                                           : ": there is no CUDA driver, or it is older than this program's runtime: ",
                cudaGetErrorName(error));
  }
  SCANT_DETAIL_TRY(checked(op, "cudaGetDeviceCount", error));
  return count;
}

inline Status make_arrivals(const char* op, GpuState& gpu) {
  const std::vector<uint32_t> zeros(GpuState::max_contexts * static_cast<std::size_t>(gpu.card.multiprocessors));
  const std::size_t bytes = zeros.size() * sizeof(uint32_t);
  void* memory = nullptr;
  SCANT_DETAIL_TRY(checked(op, "cudaMalloc", gpu.runtime.device_alloc(&memory, bytes)));
  gpu.arrivals = static_cast<uint32_t*>(memory);
  SCANT_DETAIL_TRY(checked(op, "cudaMemcpyAsync",
                           gpu.runtime.copy(memory, zeros.data(), bytes, cudaMemcpyHostToDevice, cudaStreamPerThread)));
  return checked(op, "cudaStreamSynchronize", gpu.runtime.synchronize_stream(cudaStreamPerThread));
}

inline Result<std::shared_ptr<GpuState>> open_state(const RuntimeApi& runtime, const LtApi& lt, int index) {
  const char* op = "Gpu::open";
  const Result<int> count = count_devices(op, runtime);
  if (!count.ok()) return count.status();
  if (index < 0 || index >= *count) {
    return fail(index < 0 ? StatusCode::invalid_argument : StatusCode::not_found, op, ": index is ", index,
                ", but must be at least 0 and below ", *count, ", the number of CUDA devices");
  }
  cudaDeviceProp properties{};
  SCANT_DETAIL_TRY(checked(op, "cudaGetDeviceProperties", runtime.device_properties(&properties, index)));
  const int sm = properties.major * 10 + properties.minor;
  if (sm < 80) {
    return fail(StatusCode::unsupported, op, ": device ", index, " (", properties.name, ") is sm_", sm,
                ", but must be sm_80 or later");
  }
  const DeviceScope scope(runtime, index);
  SCANT_DETAIL_TRY(scope.status(op));
  auto state = std::make_shared<GpuState>(runtime, lt, index);
  state->card = {sm, properties.multiProcessorCount, static_cast<int>(lt.version()),
                 static_cast<int>(properties.sharedMemPerBlockOptin)};
  state->name = properties.name;
  state->l2_bytes = properties.l2CacheSize;
  SCANT_DETAIL_TRY(checked(op, "cublasLtCreate", lt, lt.create(&state->handle)));
  void* words = nullptr;
  SCANT_DETAIL_TRY(checked(op, "cudaHostAlloc",
                           runtime.host_alloc(&words, GpuState::max_contexts * sizeof(uint64_t), cudaHostAllocMapped)));
  state->error_words = static_cast<uint64_t*>(words);
  SCANT_DETAIL_TRY(make_arrivals(op, *state));
  return state;
}

}  // namespace scant::detail::gpu
