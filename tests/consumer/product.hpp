// Two source files call the same kernels, so the linker meets every definition twice.
#pragma once

#include <scant/scant.hpp>
#include <vector>

// A row of 128 ones times 64 rows of this weight, in NVFP4. Empty if a call fails.
static std::vector<float> product(float weight) {
  const std::vector<float> w(64 * 128, weight);
  const std::vector<float> x(128, 1.0F);
  std::vector<float> y(64);
  const auto ctx = scant::cpu::context<scant::Ops::quant | scant::Ops::matmul>();
  const auto fp4 = scant::quantized(ctx, scant::view(w, {64, 128}), scant::nvfp4);
  if (!fp4.ok() || !scant::matmul(ctx, scant::view(x, {1, 128}), *fp4, scant::view(y, {1, 64})).ok()) return {};
  return y;
}
