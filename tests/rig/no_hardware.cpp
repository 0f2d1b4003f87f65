// Takes the place of the .cu files in a build without nvcc.
#include "rig/rig.hpp"

namespace scant::test {

Result<std::unique_ptr<Rig>> hardware_rig() {
  return Status(StatusCode::not_found, "this build had no nvcc, so it has no kernels for a card");
}

}  // namespace scant::test
