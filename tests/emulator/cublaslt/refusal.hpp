// How a broken rule travels from the check that found it to the entry point, which turns it into a status.
#pragma once

#include <cublasLt.h>

#include <sstream>
#include <stdexcept>
#include <string>

namespace scant::test::cublaslt {

// The arguments contradict each other.
constexpr cublasStatus_t invalid = CUBLAS_STATUS_INVALID_VALUE;
// They make sense, but there is no kernel for them.
constexpr cublasStatus_t unsupported = CUBLAS_STATUS_NOT_SUPPORTED;
// The real library would not notice, and then fault or compute garbage. No caller takes this for "try another way".
constexpr cublasStatus_t undefined = CUBLAS_STATUS_EXECUTION_FAILED;

struct Refusal : std::runtime_error {
  Refusal(cublasStatus_t code, const std::string& reason) : std::runtime_error(reason), status(code) {}
  cublasStatus_t status;
};

template <class... Parts>
void require(bool holds, cublasStatus_t status, Parts... reason) {
  if (holds) return;
  std::ostringstream text;
  (text << ... << reason);
  throw Refusal(status, text.str());
}

}  // namespace scant::test::cublaslt
