// The quant ops on a device, judged by the oracles of the CPU. Each runs in a context that has no workspace.
#pragma once

#include "cuda/mirror.hpp"
#include "support/quant_oracle.hpp"

namespace scant::test {

struct DeviceJob {
  DeviceJob(const Machine& machine, const QuantizeJob& on_host);

  Status run(const Context& ctx) const;

  QuantizeJob job;
  Mirror x;
  Mirror given;
  MatrixMirror out;
};

// A refusal fails the test.
Matrix run_quantize(const Machine& machine, const QuantizeJob& job);
Grid run_dequantize(const Machine& machine, const Matrix& x, DType dtype, Placement placement = Placement::packed);
Matrix run_cast(const Machine& machine, const Matrix& x, DType to, bool saturate = true,
                Placement placement = Placement::packed);

testing::AssertionResult quantizes(const Machine& machine, const QuantizeJob& job);
testing::AssertionResult dequantizes(const Machine& machine, const Matrix& x, DType dtype,
                                     Placement placement = Placement::packed);
testing::AssertionResult casts(const Machine& machine, const Matrix& x, DType to, bool saturate = true,
                               Placement placement = Placement::packed);

}  // namespace scant::test
