#include "emulator/cuda/runtime.hpp"

#include <cstdio>
#include <optional>
#include <string>
#include <utility>

#include "emulator/cublaslt/stand_in.hpp"
#include "emulator/cuda/block.hpp"
#include "emulator/cuda/ptx.hpp"

namespace scant::test::emulator {
namespace {

// As the real one does, it leaves the count unwritten when it fails.
cudaError_t device_count(int* count) {
  const int devices = Machine::get().emulation().devices;
  if (devices < 1) return cudaErrorNoDevice;
  *count = devices;
  return cudaSuccess;
}

cudaError_t device_properties(cudaDeviceProp* properties, int device) {
  const Machine& machine = Machine::get();
  if (!machine.has_device(device)) return cudaErrorInvalidDevice;
  const int sm = machine.emulation().sm;
  *properties = {};
  std::snprintf(properties->name, sizeof(properties->name), "emulated sm_%d", sm);
  properties->major = sm / 10;
  properties->minor = sm % 10;
  properties->multiProcessorCount = machine.emulation().multiprocessors;
  properties->l2CacheSize = 256;
  properties->warpSize = 32;
  properties->maxThreadsPerBlock = max_threads;
  properties->sharedMemPerBlock = 48 << 10;
  properties->sharedMemPerBlockOptin = static_cast<std::size_t>(machine.max_shared_bytes());
  return cudaSuccess;
}

cudaError_t get_device(int* device) {
  *device = Machine::get().current_device();
  return cudaSuccess;
}

cudaError_t set_device(int device) { return Machine::get().set_device(device); }

// With unified addressing all pinned memory is mapped, whatever the flags.
cudaError_t host_alloc(void** memory, std::size_t bytes, unsigned /*flags*/) {
  return Machine::get().allocate(memory, bytes, Allocation::pinned);
}

cudaError_t free_memory(void* memory) { return Machine::get().free(memory); }
cudaError_t synchronize_stream(cudaStream_t stream) { return Machine::get().wait(stream); }

// With pageable host memory the real one may wait too.
cudaError_t copy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind, cudaStream_t /*stream*/) {
  return Machine::get().copy(to, from, static_cast<int64_t>(bytes), kind == cudaMemcpyHostToDevice ? to : from);
}

cudaError_t is_capturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  *status = Machine::get().is_capturing(stream) ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t device_alloc(void** memory, std::size_t bytes) {
  return Machine::get().allocate(memory, bytes, Machine::get().current_device());
}

// An event is the time at which the stream passed it, and empty until then.
using Event = std::optional<double>;
Event& time_of(cudaEvent_t event) { return *reinterpret_cast<Event*>(event); }

cudaError_t create_event(cudaEvent_t* event) {
  *event = reinterpret_cast<cudaEvent_t>(new Event);
  return cudaSuccess;
}

cudaError_t destroy_event(cudaEvent_t event) {
  delete &time_of(event);
  return cudaSuccess;
}

cudaError_t record_event(cudaEvent_t event, cudaStream_t stream) {
  time_of(event).reset();
  return Machine::get().enqueue(stream, [event] {
    time_of(event) = Machine::get().counts().microseconds;
    return Fault{};
  });
}

cudaError_t elapsed(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  if (!time_of(start) || !time_of(end)) return cudaErrorNotReady;
  *milliseconds = static_cast<float>((*time_of(end) - *time_of(start)) / 1e3);
  return cudaSuccess;
}

}  // namespace

detail::gpu::RuntimeApi emulated_runtime() {
  return {device_count, device_properties, get_device,         set_device,
          host_alloc,   free_memory,       synchronize_stream, copy,
          nullptr,      is_capturing,      device_alloc,       free_memory,
          create_event, destroy_event,     record_event,       elapsed};
}

detail::gpu::LtApi emulated_lt(Machine& machine) {
  cublaslt::Host host;
  host.emulation = machine.emulation();
  host.current_device = [&machine] { return machine.current_device(); };
  host.on_device = [&machine](const void* pointer, int64_t bytes, int device) {
    return machine.on_device(pointer, bytes, device);
  };
  host.enqueue = [&machine](cudaStream_t stream, std::function<std::string()> work) {
    return machine.enqueue(stream, [work = std::move(work)] {
      const std::string wrong = work();
      return wrong.empty() ? Fault{} : Fault{cudaErrorLaunchFailure, wrong};
    });
  };
  host.on_create = [&machine] { machine.note_handle(); };
  host.on_heuristic = [&machine] { machine.count(&Counts::heuristics); };
  host.on_matmul = [&machine] { machine.count(&Counts::matmuls); };
  host.advance_clock = [&machine](double microseconds) { machine.advance_clock(microseconds); };
  return cublaslt::install(std::move(host));
}

cudaError_t launch(std::function<void()> kernel, const std::type_info& params, const detail::gpu::Grid& grid,
                   cudaStream_t stream) {
  return Machine::get().launch(std::move(kernel), params, grid, stream);
}

cudaError_t kernel_architecture(int& sm) { return Machine::get().kernel_architecture(sm); }
bool kernels_have_wgmma() { return Machine::get().has_wgmma(); }

}  // namespace scant::test::emulator
