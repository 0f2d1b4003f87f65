#include "emulator/cuda/machine.hpp"

#include <cxxabi.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <utility>

#include "emulator/cuda/block.hpp"

namespace scant::test::emulator {
namespace {

std::atomic<Machine*> the_machine{nullptr};
std::atomic<uint64_t> machines_made{0};

// A thread's choice lapses with the machine that it was made on.
thread_local uint64_t chosen_on = 0;
thread_local int chosen_device = 0;

std::string kernel_name(const std::type_info& params) {
  const std::unique_ptr<char, void (*)(void*)> name(abi::__cxa_demangle(params.name(), nullptr, nullptr, nullptr),
                                                    std::free);
  return sentence("kernel of ", name != nullptr ? name.get() : params.name());
}

}  // namespace

Machine::Machine(Emulation emulation)
    : emulation_(std::move(emulation)), serial_(++machines_made), streams_(emulation_.devices) {
  Machine* none = nullptr;
  if (!the_machine.compare_exchange_strong(none, this)) {
    throw std::runtime_error("emulator: another emulated machine still exists");
  }
}

Machine::~Machine() { the_machine = nullptr; }

Machine& Machine::get() {
  Machine* machine = the_machine;
  if (machine == nullptr) throw std::runtime_error("emulator: there is no emulated machine");
  return *machine;
}

template <class... Parts>
cudaError_t Machine::report(cudaError_t error, const Parts&... parts) {
  last_fault_ = sentence(parts...);
  std::fprintf(stderr, "emulator: %s (%s)\n", last_fault_.c_str(), cudaGetErrorName(error));
  return error;
}

int Machine::max_shared_bytes() const {
  const int sm = emulation_.sm;
  if (sm < 80) return 64 * 1024;
  if (sm == 80 || sm == 87) return 163 * 1024;
  return (sm >= 90 && sm < 120 ? 227 : 99) * 1024;
}

cudaError_t Machine::kernel_architecture(int& sm) const {
  if (emulation_.compiled_for > emulation_.sm) return cudaErrorNoKernelImageForDevice;
  sm = emulation_.compiled_for != 0 ? emulation_.compiled_for : emulation_.sm;
  return cudaSuccess;
}

int Machine::current_device() const { return chosen_on == serial_ ? chosen_device : 0; }

cudaError_t Machine::set_device(int device) {
  if (!has_device(device)) return cudaErrorInvalidDevice;
  chosen_on = serial_;
  chosen_device = device;
  return cudaSuccess;
}

cudaError_t Machine::allocate(void** memory, std::size_t bytes, int device) {
  const Lock lock(mutex_);
  ++counts_.allocations;
  if (streams_.break_captures("an allocation")) {
    return report(cudaErrorStreamCaptureUnsupported, "an allocation during a capture");
  }
  *memory = memory_.allocate(bytes, device);
  return *memory != nullptr ? cudaSuccess : report(cudaErrorMemoryAllocation, "there is no room for ", bytes, " bytes");
}

cudaError_t Machine::free(void* memory) {
  const Lock lock(mutex_);
  const Allocation* found = memory_.find(memory, 0);
  if (found == nullptr || found->first != address_of(memory)) {
    return report(cudaErrorInvalidValue, "a free of ", memory_.describe(memory));
  }
  ++counts_.synchronizations;
  streams_.break_captures("a free");
  for (int device = 0; device < emulation_.devices; ++device) {
    if (found->device == device || found->device == Allocation::pinned) drain(streams_.queues_of(device));
  }
  memory_.free(*found);
  return cudaSuccess;
}

bool Machine::on_device(const void* pointer, int64_t bytes, int device) const {
  const Lock lock(mutex_);
  const Allocation* found = memory_.find(pointer, static_cast<uintptr_t>(bytes));
  return found != nullptr && found->device == device;
}

cudaError_t Machine::copy(void* to, const void* from, int64_t bytes, const void* device_side) {
  const Lock lock(mutex_);
  const Allocation* found = memory_.find(device_side, static_cast<uintptr_t>(bytes));
  if (found == nullptr && bytes == 0) return cudaSuccess;
  if (found == nullptr || found->device == Allocation::pinned) {
    return report(cudaErrorInvalidValue, "a copy of ", bytes, " bytes at ", memory_.describe(device_side));
  }
  ++counts_.synchronizations;
  if (streams_.break_captures("a wait", found->device)) {
    return report(cudaErrorStreamCaptureUnsupported, "a wait during a capture");
  }
  const std::vector<WorkQueue*> queues = streams_.queues_of(found->device);
  drain(queues);
  cudaError_t error = cudaSuccess;
  for (WorkQueue* queue : queues) {
    if (queue->error != cudaSuccess) error = std::exchange(queue->error, cudaSuccess);
  }
  if (error != cudaSuccess || bytes == 0) return error;
  const Memory::Opened opened(address_of(device_side), static_cast<uintptr_t>(bytes));
  std::memcpy(to, from, static_cast<std::size_t>(bytes));
  return cudaSuccess;
}

void Machine::note_handle() {
  const Lock lock(mutex_);
  ++counts_.allocations;
  streams_.break_captures("a new cuBLASLt handle");
}

cudaStream_t Machine::create_stream(int device) {
  const Lock lock(mutex_);
  return streams_.create(device);
}

void Machine::destroy_stream(cudaStream_t stream) {
  const Lock lock(mutex_);
  streams_.destroy(stream);
}

// The streams alternate, so that work which wrongly shares memory across them gives a wrong result.
void Machine::drain(const std::vector<WorkQueue*>& queues) {
  const auto busy = [](const WorkQueue* queue) { return !queue->pending.empty(); };
  if (std::none_of(queues.begin(), queues.end(), busy)) return;
  const Memory::Opened opened(memory_);
  while (std::any_of(queues.begin(), queues.end(), busy)) {
    for (WorkQueue* queue : queues) {
      if (busy(queue)) queue->run_next();
    }
  }
}

cudaError_t Machine::submit(cudaStream_t stream, Work work, bool from_any_device) {
  Stream* found = streams_.find(stream, current_device());
  if (found == nullptr) return report(cudaErrorInvalidResourceHandle, "work for a stream that does not exist");
  if (!from_any_device && found->queue->device != current_device()) {
    return report(cudaErrorInvalidResourceHandle, "work for a stream of device ", found->queue->device,
                  ", while device ", current_device(), " is current");
  }
  if (!found->capture) {
    found->queue->pending.push_back(std::move(work));
  } else if (found->capture->broken_by == nullptr) {
    found->capture->graph.push_back(std::move(work));
  } else {
    return report(cudaErrorStreamCaptureInvalidated, "work for a capture that was broken by ",
                  found->capture->broken_by);
  }
  return cudaSuccess;
}

cudaError_t Machine::enqueue(cudaStream_t stream, std::function<Fault()> work) {
  const Lock lock(mutex_);
  const auto reporting = [this, work = std::move(work)] {
    const Fault fault = work();
    return fault.error == cudaSuccess ? cudaSuccess : report(fault.error, fault.reason);
  };
  return submit(stream, reporting, false);
}

cudaError_t Machine::launch(std::function<void()> kernel, const std::type_info& params, const detail::gpu::Grid& grid,
                            cudaStream_t stream) {
  const Lock lock(mutex_);
  if (grid.blocks < 1 || grid.blocks > INT32_MAX || grid.threads < 32 || grid.threads > max_threads ||
      grid.threads % 32 != 0) {
    return report(cudaErrorInvalidConfiguration, kernel_name(params), ": ", grid.blocks, " blocks of ", grid.threads,
                  " threads, but a grid has 1 to 2^31 - 1 blocks of 1 to 32 whole warps");
  }
  if (grid.shared_bytes < 0 || grid.shared_bytes > max_shared_bytes()) {
    return report(cudaErrorInvalidValue, kernel_name(params), ": ", grid.shared_bytes,
                  " bytes of shared memory, but a block on sm_", emulation_.sm, " has at most ", max_shared_bytes());
  }
  Launch launch{std::move(kernel), grid, &memory_, current_device(), 0, emulation_.reverse_order, has_wgmma()};
  if (emulation_.traces_reads) launch.reads = &reads_;
  if (const cudaError_t error = kernel_architecture(launch.sm); error != cudaSuccess) {
    return report(error, kernel_name(params), ": it is compiled for a later card");
  }
  if (emulation_.launch_status != cudaSuccess) return emulation_.launch_status;
  const cudaError_t error = enqueue(stream, [this, launch = std::move(launch), type = &params] {
    BankCounts banks;
    Fault fault = run_kernel(launch, banks);
    advance_clock(emulation_.kernel_us(launch.grid.blocks));
    counts_.shared_phases += banks.phases;
    counts_.bank_conflicts += banks.conflicts;
    if (fault.error != cudaSuccess) fault.reason = sentence(kernel_name(*type), ", ", fault.reason);
    return fault;
  });
  if (error == cudaSuccess) ++counts_.kernels;
  return error;
}

cudaError_t Machine::wait(cudaStream_t stream) {
  const Lock lock(mutex_);
  ++counts_.synchronizations;
  Stream* found = streams_.find(stream, current_device());
  if (found == nullptr) return report(cudaErrorInvalidResourceHandle, "a wait for a stream that does not exist");
  if (found->capture) found->capture->broken_by = "a wait";
  if (streams_.break_captures("a wait") || found->capture) {
    return report(cudaErrorStreamCaptureUnsupported, "a wait during a capture");
  }
  drain({found->queue.get()});
  return std::exchange(found->queue->error, cudaSuccess);
}

bool Machine::is_capturing(cudaStream_t stream) {
  const Lock lock(mutex_);
  const Stream* found = streams_.find(stream, current_device());
  return found != nullptr && found->capture;
}

cudaError_t Machine::begin_capture(cudaStream_t stream) {
  const Lock lock(mutex_);
  if (stream == nullptr || stream == cudaStreamLegacy) {
    return report(cudaErrorStreamCaptureUnsupported, "the legacy stream cannot be captured");
  }
  Stream* found = streams_.find(stream, current_device());
  if (found == nullptr) return report(cudaErrorInvalidResourceHandle, "a capture of a stream that does not exist");
  if (found->capture) return report(cudaErrorIllegalState, "the stream is being captured already");
  found->capture = Capture{std::this_thread::get_id(), {}, nullptr};
  return cudaSuccess;
}

cudaError_t Machine::end_capture(cudaStream_t stream, Graph& graph) {
  const Lock lock(mutex_);
  Stream* found = streams_.find(stream, current_device());
  if (found == nullptr || !found->capture) return report(cudaErrorIllegalState, "the stream is not being captured");
  const char* broken_by = found->capture->broken_by;
  graph = std::move(found->capture->graph);
  found->capture.reset();
  if (broken_by == nullptr) return cudaSuccess;
  return report(cudaErrorStreamCaptureInvalidated, "the capture was broken by ", broken_by);
}

cudaError_t Machine::replay(cudaStream_t stream, const Graph& graph) {
  const Lock lock(mutex_);
  for (const Work& work : graph) {
    if (const cudaError_t error = submit(stream, work, true); error != cudaSuccess) return error;
  }
  return cudaSuccess;
}

void Machine::count(int64_t Counts::*what) {
  const Lock lock(mutex_);
  ++(counts_.*what);
}

void Machine::advance_clock(double microseconds) {
  const Lock lock(mutex_);
  counts_.microseconds += microseconds;
}

Counts Machine::counts() const {
  const Lock lock(mutex_);
  return counts_;
}

std::vector<GlobalRead> Machine::take_reads() {
  const Lock lock(mutex_);
  return std::exchange(reads_, {});
}

std::string Machine::last_fault() const {
  const Lock lock(mutex_);
  return last_fault_;
}

}  // namespace scant::test::emulator
