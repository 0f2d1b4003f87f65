// Takes the place of the .cu files in a build without nvcc.
#include "rig/probe.hpp"
#include "rig/rig.hpp"

namespace scant::test {

Result<std::unique_ptr<Rig>> hardware_rig() {
  return Status(StatusCode::not_found, "this build had no nvcc, so it has no kernels for a card");
}

cudaError_t start_probe_on_card(const Probe& /*probe*/, cudaStream_t /*stream*/, int& /*built_for*/) {
  return cudaErrorNoKernelImageForDevice;
}

}  // namespace scant::test
