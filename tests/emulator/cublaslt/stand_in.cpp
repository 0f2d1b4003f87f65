// The entry points, and the handles that they keep.
#include "emulator/cublaslt/stand_in.hpp"

#include <algorithm>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "emulator/cublaslt/algorithm.hpp"
#include "emulator/cublaslt/multiply.hpp"
#include "emulator/cublaslt/refusal.hpp"
#include "emulator/cublaslt/rules.hpp"

namespace scant::test::cublaslt {
namespace {

// The lock is never held during a call to the host, which has locks of its own.
struct Library {
  std::mutex mutex;
  std::shared_ptr<const Host> host;
  std::map<cublasLtHandle_t, int> devices;  // of the live handles
  uintptr_t handles_made = 0;               // a handle is a serial number, so a stale one never comes back to life
};

Library& library() {
  static auto* const instance = new Library;  // a handle may be destroyed by a static's destructor
  return *instance;
}

thread_local std::string refusal_reason;

std::shared_ptr<const Host> installed_host() {
  const std::lock_guard lock(library().mutex);
  return library().host;
}

// Returns the handle's device.
int check_handle(cublasLtHandle_t handle, const Host& host) {
  const int current = host.current_device();
  const std::lock_guard lock(library().mutex);
  const auto found = library().devices.find(handle);
  require(found != library().devices.end(), CUBLAS_STATUS_NOT_INITIALIZED, "the handle was never made, or destroyed");
  require(found->second == current, undefined, "the handle is for device ", found->second, ", but device ", current,
          " is current");
  return current;
}

template <class Body>
cublasStatus_t answer(const char* function, const Body& body) {
  try {
    body();
    refusal_reason.clear();
    return CUBLAS_STATUS_SUCCESS;
  } catch (const Refusal& refusal) {
    refusal_reason = std::string(function) + ": " + refusal.what();
    return refusal.status;
  }
}

size_t version() { return static_cast<size_t>(installed_host()->emulation.cublas_version); }

cublasStatus_t create(cublasLtHandle_t* handle) {
  return answer("cublasLtCreate", [&] {
    require(handle != nullptr, invalid, "there is no place for the handle");
    const auto host = installed_host();
    const int device = host->current_device();
    host->on_create();
    const std::lock_guard lock(library().mutex);
    *handle = reinterpret_cast<cublasLtHandle_t>(++library().handles_made);
    library().devices[*handle] = device;
  });
}

cublasStatus_t destroy(cublasLtHandle_t handle) {
  return answer("cublasLtDestroy", [&] {
    check_handle(handle, *installed_host());
    const std::lock_guard lock(library().mutex);
    library().devices.erase(handle);
  });
}

Algorithm pick(const Problem& p, const Preference& preference, const Host& host) {
  const Algorithm algorithm = Algorithm::pick(p, preference, host.emulation);
  host.on_heuristic();
  return algorithm;
}

cublasStatus_t heuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation, cublasLtMatrixLayout_t a,
                         cublasLtMatrixLayout_t b, cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                         cublasLtMatmulPreference_t preference, int requested, cublasLtMatmulHeuristicResult_t* results,
                         int* count) {
  const auto host = installed_host();
  const cublasStatus_t status = answer("cublasLtMatmulAlgoGetHeuristic", [&] {
    check_handle(handle, *host);
    require(requested > 0 && results != nullptr && count != nullptr, invalid, "there is no place for a result");
    cublasLtMatmulHeuristicResult_t none{};
    none.state = unsupported;
    std::fill_n(results, requested, none);
    *count = 0;

    const Problem p = read_problem(operation, a, b, c, d);
    check_problem(p, host->emulation);
    Algorithm algorithm = pick(p, read_preference(preference), *host);
    for (; *count < requested && algorithm.rank() < host->emulation.algorithm_us.size(); algorithm.demote())
      results[(*count)++] = {algorithm.pack(), algorithm.workspace_bytes(), CUBLAS_STATUS_SUCCESS, 1.0F, {}};
  });
  return status == unsupported && host->emulation.refuses_by_count ? CUBLAS_STATUS_SUCCESS : status;
}

// What a matmul with no algorithm knows of its own arguments.
Preference preference_for(const Buffers& x) {
  return {x.workspace_bytes, {alignment_of(x.a), alignment_of(x.b), alignment_of(x.c), alignment_of(x.d)}};
}

float load_scalar(const void* pointer) { return *static_cast<const float*>(pointer); }

std::function<std::string()> work_for(const Problem& p, const Buffers& buffers, uint64_t scratch_bytes) {
  const float alpha = p.device_scalars ? 0 : load_scalar(buffers.alpha);
  const float beta = p.device_scalars ? 0 : load_scalar(buffers.beta);
  return [=]() -> std::string {
    try {
      // 0x7F is huge or NaN in every float format here.
      if (scratch_bytes > 0) std::memset(buffers.workspace, 0x7F, scratch_bytes);
      multiply(p, buffers, p.device_scalars ? load_scalar(buffers.alpha) : alpha,
               p.device_scalars ? load_scalar(buffers.beta) : beta);
      return "";
    } catch (const Refusal& refusal) {
      return std::string("cublasLtMatmul: ") + refusal.what();
    }
  };
}

cublasStatus_t matmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation, const void* alpha, const void* a,
                      cublasLtMatrixLayout_t a_layout, const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
                      const void* c, cublasLtMatrixLayout_t c_layout, void* d, cublasLtMatrixLayout_t d_layout,
                      const cublasLtMatmulAlgo_t* given, void* workspace, size_t workspace_bytes, cudaStream_t stream) {
  return answer("cublasLtMatmul", [&] {
    const auto host = installed_host();
    const Emulation& emulation = host->emulation;
    host->on_matmul();
    const int device = check_handle(handle, *host);
    const Problem p = read_problem(operation, a_layout, b_layout, c_layout, d_layout);
    const Buffers buffers{alpha, a, b, beta, c, d, workspace, workspace_bytes, c_layout == d_layout};
    check_problem(p, emulation);
    check_known_defects(p, emulation);
    check_buffers(p, buffers, *host, device);
    const Algorithm algorithm = given != nullptr ? Algorithm::unpack(*given) : pick(p, preference_for(buffers), *host);
    algorithm.check_fits(p, buffers, emulation);

    require(emulation.matmul_status == CUBLAS_STATUS_SUCCESS, emulation.matmul_status, "the emulation is set to fail");
    const cudaError_t error = host->enqueue(
        stream, [host, rank = algorithm.rank(), work = work_for(p, buffers, algorithm.workspace_bytes())] {
          host->advance_clock(host->emulation.algorithm_us.at(rank));
          return work();
        });
    require(error == cudaSuccess, CUBLAS_STATUS_EXECUTION_FAILED, "the launch failed with ", cudaGetErrorName(error));
  });
}

}  // namespace

detail::gpu::LtApi install(Host host) {
  std::shared_ptr<const Host> other = std::make_shared<const Host>(std::move(host));
  {
    const std::lock_guard lock(library().mutex);
    library().host.swap(other);
    library().devices.clear();
  }
  detail::gpu::LtApi api = detail::gpu::linked_lt();
  api.version = version;
  api.create = create;
  api.destroy = destroy;
  api.heuristic = heuristic;
  api.matmul = matmul;
  return api;
}

const std::string& last_refusal() { return refusal_reason; }

int64_t live_handles() {
  const std::lock_guard lock(library().mutex);
  return static_cast<int64_t>(library().devices.size());
}

}  // namespace scant::test::cublaslt
