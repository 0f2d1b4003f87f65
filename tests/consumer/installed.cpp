// Calls no kernel, which keeps it quick: what is under test is that the installed package is whole.
#include <scant/quant.hpp>

int main() {
  const auto need = scant::storage(scant::nvfp4, 4, 32);
  return need.ok() && need->data_shape == scant::Dims{4, 16} ? 0 : 1;
}
