// The rig on real cards. It has no kernels, but is built only where nvcc builds those that it calls.
#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <stdexcept>
#include <string>

#include "rig/contexts.hpp"
#include "rig/rig.hpp"

namespace scant::test {
namespace {

void require(const char* what, cudaError_t error) {
  if (error == cudaSuccess) return;
  cudaGetLastError();  // or a later, sound call could be blamed for it
  throw std::runtime_error(std::string(what) + " failed with " + cudaGetErrorName(error));
}

const detail::gpu::RuntimeApi& runtime() {
  static const detail::gpu::RuntimeApi api = detail::gpu::linked_runtime();
  return api;
}

// Tests check that scant leaves the current device alone, so the rig must too.
class OnDevice {
 public:
  explicit OnDevice(int index) : scope_(runtime(), index) {
    const Status status = scope_.status("rig");
    if (!status.ok()) throw std::runtime_error(status.message());
  }

 private:
  detail::gpu::DeviceScope scope_;
};

void copy(void* to, const void* from, int64_t bytes, cudaMemcpyKind kind) {
  cudaPointerAttributes attributes{};
  const cudaError_t error = cudaPointerGetAttributes(&attributes, kind == cudaMemcpyHostToDevice ? to : from);
  if (error != cudaSuccess || attributes.type != cudaMemoryTypeDevice) {
    cudaGetLastError();
    if (bytes == 0) return;
    require("cudaPointerGetAttributes", error);
    throw std::runtime_error("a copy's device pointer is not in device memory");
  }
  const OnDevice scope(attributes.device);
  // cudaMemcpy does not wait for non-blocking streams, and from pageable memory it may return before the data lands.
  require("the wait before a copy", cudaDeviceSynchronize());
  if (bytes == 0) return;
  require("cudaMemcpy", cudaMemcpy(to, from, static_cast<std::size_t>(bytes), kind));
  require("the wait after a copy", cudaStreamSynchronize(nullptr));
}

// The built-in handles name a stream of the current device.
int device_of(cudaStream_t stream) {
  int index = 0;
#if CUDART_VERSION >= 12080
  require("cudaStreamGetDevice", cudaStreamGetDevice(stream, &index));
#else
  static_cast<void>(stream);
  require("cudaGetDevice", cudaGetDevice(&index));
#endif
  return index;
}

// Null if the capture was broken.
std::shared_ptr<CUgraph_st> end_capture(cudaStream_t stream, cudaError_t& error) {
  cudaGraph_t graph = nullptr;
  error = cudaStreamEndCapture(stream, &graph);
  if (error == cudaSuccess) return {graph, cudaGraphDestroy};
  cudaGetLastError();
  return nullptr;
}

class HardwareRig final : public Rig {
 public:
  explicit HardwareRig(int devices) : devices_(devices) {}

  int devices() const override { return devices_; }
  Result<cuda::Gpu> open(int index) override { return cuda::Gpu::open(index); }

  Result<Context> context(const cuda::Gpu& gpu, cudaStream_t stream, const Workspace& workspace) override {
    return hardware_context(gpu, stream, workspace);
  }

  std::shared_ptr<uint8_t> allocate(int64_t bytes, int index) override {
    if (bytes < 0) throw std::runtime_error("an allocation cannot have " + std::to_string(bytes) + " bytes");
    const OnDevice scope(index);
    const auto size = static_cast<std::size_t>(std::max<int64_t>(bytes, 1));  // 0 would give a null pointer
    void* memory = nullptr;
    require("cudaMalloc", cudaMalloc(&memory, size));
    std::shared_ptr<uint8_t> owner(static_cast<uint8_t*>(memory), [index](uint8_t* pointer) {
      const detail::gpu::DeviceScope freeing(runtime(), index);
      cudaFree(pointer);
    });
    // cudaMemset returns early, and a non-blocking stream would not wait for it.
    require("cudaMemset", cudaMemset(memory, 0xFF, size));
    require("the wait after cudaMemset", cudaStreamSynchronize(nullptr));
    return owner;
  }

  void upload(void* device, const void* host, int64_t bytes) override {
    copy(device, host, bytes, cudaMemcpyHostToDevice);
  }

  void download(void* host, const void* device, int64_t bytes) override {
    copy(host, device, bytes, cudaMemcpyDeviceToHost);
  }

  std::shared_ptr<CUstream_st> stream(int index) override {
    const OnDevice scope(index);
    cudaStream_t handle = nullptr;
    require("cudaStreamCreateWithFlags", cudaStreamCreateWithFlags(&handle, cudaStreamNonBlocking));
    return {handle, cudaStreamDestroy};
  }

  cudaError_t wait(cudaStream_t stream) override { return cudaStreamSynchronize(stream); }

  std::function<void()> capture(cudaStream_t stream, const std::function<void()>& record) override {
    const int index = device_of(stream);
    // Thread-local: this thread's allocations and waits break the capture, but those of other threads do not.
    require("cudaStreamBeginCapture", cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
    cudaError_t error = cudaSuccess;
    try {
      record();
    } catch (...) {
      end_capture(stream, error);
      throw;
    }
    const std::shared_ptr<CUgraph_st> graph = end_capture(stream, error);
    require("cudaStreamEndCapture", error);
    const OnDevice scope(index);
    cudaGraphExec_t handle = nullptr;
    require("cudaGraphInstantiateWithFlags", cudaGraphInstantiateWithFlags(&handle, graph.get(), 0));
    const std::shared_ptr<CUgraphExec_st> executable(handle, cudaGraphExecDestroy);
    return [executable, stream, index] {
      const OnDevice launching(index);
      require("cudaGraphLaunch", cudaGraphLaunch(executable.get(), stream));
    };
  }

  int current_device() const override {
    int index = 0;
    require("cudaGetDevice", cudaGetDevice(&index));
    return index;
  }

  Counts counts() const override { return {}; }
  std::string last_fault() const override { return {}; }

 private:
  int devices_;
};

}  // namespace

Result<std::unique_ptr<Rig>> hardware_rig() {
  const Result<int> count = cuda::device_count();
  if (!count.ok()) return count.status();
  if (*count == 0) return Status(StatusCode::not_found, "there is no CUDA device");
  return std::unique_ptr<Rig>(std::make_unique<HardwareRig>(*count));
}

}  // namespace scant::test
