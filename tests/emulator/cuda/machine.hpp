// The emulated devices and their runtime. One lock covers every call, and all work runs under it.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <mutex>
#include <string>
#include <typeinfo>
#include <vector>

#include "emulator/cuda/fault.hpp"
#include "emulator/cuda/memory.hpp"
#include "emulator/cuda/streams.hpp"
#include "fixture/fixture.hpp"
#include "scant/cuda/arch/words.hpp"

namespace scant::test::emulator {

// A call that fails leaves its reason in last_fault() and on standard error.
class Machine {
 public:
  explicit Machine(Emulation emulation);
  Machine(const Machine&) = delete;
  Machine& operator=(const Machine&) = delete;
  ~Machine();

  // The runtime's functions take no context, so they find the one machine here.
  static Machine& get();

  const Emulation& emulation() const { return emulation_; }
  bool has_device(int device) const { return device >= 0 && device < emulation_.devices; }
  int max_shared_bytes() const;
  cudaError_t kernel_architecture(int& sm) const;
  bool has_wgmma() const { return emulation_.sm == 90 && emulation_.compiled_for == 0; }
  int current_device() const;
  cudaError_t set_device(int device);

  // `device` may be Allocation::pinned.
  cudaError_t allocate(void** memory, std::size_t bytes, int device);
  // Waits first. A fault that it meets is kept for the next wait.
  cudaError_t free(void* memory);
  bool on_device(const void* pointer, int64_t bytes, int device) const;
  // `device_side` is `to` or `from`. Waits first.
  cudaError_t copy(void* to, const void* from, int64_t bytes, const void* device_side);
  void note_handle();

  cudaStream_t create_stream(int device);
  void destroy_stream(cudaStream_t stream);
  cudaError_t enqueue(cudaStream_t stream, std::function<Fault()> work);
  cudaError_t launch(std::function<void()> kernel, const std::type_info& params, const detail::gpu::Grid& grid,
                     cudaStream_t stream);
  cudaError_t wait(cudaStream_t stream);

  bool is_capturing(cudaStream_t stream);
  cudaError_t begin_capture(cudaStream_t stream);
  cudaError_t end_capture(cudaStream_t stream, Graph& graph);
  cudaError_t replay(cudaStream_t stream, const Graph& graph);

  void count(int64_t Counts::*what);
  void advance_clock(double microseconds);
  Counts counts() const;
  std::vector<GlobalRead> take_reads();
  std::string last_fault() const;

 private:
  // Recursive, as the work of cuBLASLt's stand-in asks about memory.
  using Lock = std::lock_guard<std::recursive_mutex>;

  template <class... Parts>
  cudaError_t report(cudaError_t error, const Parts&... parts);
  cudaError_t submit(cudaStream_t stream, Work work, bool from_any_device);
  void drain(const std::vector<WorkQueue*>& queues);

  const Emulation emulation_;
  const uint64_t serial_;
  mutable std::recursive_mutex mutex_;
  Memory memory_;
  Streams streams_;
  Counts counts_;
  std::vector<GlobalRead> reads_;
  std::string last_fault_;
};

}  // namespace scant::test::emulator
