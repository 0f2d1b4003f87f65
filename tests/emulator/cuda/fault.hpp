// What the emulator found wrong with a stream's work.
#pragma once

#include <cuda_runtime_api.h>

#include <string>

#include "scant/core/config.hpp"
#include "scant/core/text.hpp"

namespace scant::test::emulator {

struct Fault {
  cudaError_t error = cudaSuccess;
  std::string reason;
};

template <class... Parts>
std::string sentence(const Parts&... parts) {
  return detail::Text().add(parts...).c_str();
}

// Ends the running kernel. Only for code that one of its threads calls.
template <class... Parts>
[[noreturn]] SCANT_DETAIL_COLD void trap(cudaError_t error, Parts... parts) {
  throw Fault{error, sentence(parts...)};
}

}  // namespace scant::test::emulator
