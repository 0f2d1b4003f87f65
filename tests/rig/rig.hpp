// A machine with NVIDIA cards, real or emulated, behind one interface: the same test or case runs on both.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "scant/cuda.hpp"

namespace scant::test {

// What the emulator saw since it was made. All stay 0 on hardware.
struct Counts {
  int64_t kernels = 0;           // started or captured
  int64_t matmuls = 0;           // calls of cublasLtMatmul
  int64_t heuristics = 0;        // algorithms picked, also by a cublasLtMatmul that was given none
  int64_t allocations = 0;       // on the device or pinned, and cuBLASLt handles
  int64_t synchronizations = 0;  // by the library or the rig; a free is one too
  int64_t shared_phases = 0;     // warp-wide accesses to shared memory, in parts of at most 128 bytes
  int64_t bank_conflicts = 0;    // how often the card would have to repeat such a part
};

// The rig's own failures are thrown as std::runtime_error. `index` numbers a device.
class Rig {
 public:
  virtual ~Rig() = default;

  virtual int devices() const = 0;
  virtual Result<cuda::Gpu> open(int index = 0) = 0;
  // cuda::context(), from this rig's build of the kernels.
  virtual Result<Context> context(const cuda::Gpu& gpu, cudaStream_t stream, const Workspace& workspace = {}) = 0;

  // Exactly that many bytes of device memory, aligned to 256 and filled with 0xFF. Touching them crashes the host.
  virtual std::shared_ptr<uint8_t> allocate(int64_t bytes, int index = 0) = 0;
  // Both first wait for all work on the memory's device, and return when the copy is done.
  virtual void upload(void* device, const void* host, int64_t bytes) = 0;
  virtual void download(void* host, const void* device, int64_t bytes) = 0;

  // A non-blocking stream.
  virtual std::shared_ptr<CUstream_st> stream(int index = 0) = 0;
  // cudaStreamSynchronize.
  virtual cudaError_t wait(cudaStream_t stream) = 0;
  // Captures what record() puts on the stream, and returns a function that starts the graph there. It throws if the
  // capture was broken, as by an allocation or a wait.
  virtual std::function<void()> capture(cudaStream_t stream, const std::function<void()>& record) = 0;

  // The calling thread's.
  virtual int current_device() const = 0;
  virtual Counts counts() const = 0;
  // Why the emulator last failed a kernel or a call. Empty if it never has, and on hardware.
  virtual std::string last_fault() const = 0;
};

struct Emulation {
  int sm = 90;
  int devices = 1;
  int multiprocessors = 4;
  int cublas_version = 130100;
  int compiled_for = 0;        // what the kernels claim to be built for; 0 is `sm`
  bool reverse_order = false;  // of blocks, warps and lanes

  // Ways in which a real cuBLASLt may answer.
  enum class Refusal : uint8_t { never, with_bias, without_workspace, always };
  Refusal refusal = Refusal::never;      // when the heuristic finds no algorithm
  bool refuses_by_count = false;         // success and a count of 0, in place of CUBLAS_STATUS_NOT_SUPPORTED
  bool algorithms_fit_one_size = false;  // an algorithm is NOT_SUPPORTED at sizes that it was not picked for
  cublasStatus_t matmul_status = CUBLAS_STATUS_SUCCESS;  // what a legal cublasLtMatmul returns
  cudaError_t launch_status = cudaSuccess;               // what a legal launch returns
};

// One emulated machine exists at a time, and must outlive all that was made from it. Like a card, it runs a stream's
// work only when that is waited for. An illegal access or a race fails that wait, with the reason on standard error.
std::unique_ptr<Rig> emulated_rig(const Emulation& emulation = {});

// The cards of this machine. Fails with not_found if it has none, or if the build had no nvcc.
Result<std::unique_ptr<Rig>> hardware_rig();

}  // namespace scant::test
