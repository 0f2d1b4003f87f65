#include <cstdio>
#include <scant/scant.hpp>
#include <vector>

int main() {
  std::vector<float> w(64 * 128, 0.5F), x(128, 1.0F), y(64);
  auto ctx = scant::cpu::context();
  auto fp4 = scant::quantized(ctx, scant::view(w, {64, 128}), scant::nvfp4);
  auto status = fp4.ok() ? scant::matmul(ctx, scant::view(x, {1, 128}), *fp4, scant::view(y, {1, 64})) : fp4.status();
  if (!status.ok()) return std::puts(status.message()), 1;
  std::printf("y[0] = %g\n", y[0]);  // 64
}
