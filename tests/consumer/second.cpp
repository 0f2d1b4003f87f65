#include "product.hpp"

std::vector<float> second_product(float weight) { return product(weight); }
