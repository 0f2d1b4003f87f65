#include <cmath>
#include <cstdio>

#include "product.hpp"

std::vector<float> second_product(float weight);

int main() {
  const std::vector<float> y = product(0.5F);
  if (!y.empty() && std::fabs(y.back() - 64) < 0.01F && y == second_product(0.5F)) return 0;
  std::puts("the two source files do not both give 64");
  return 1;
}
