// Judges a matmul's result against the same product in double.
#pragma once

#include <gtest/gtest.h>

#include "support/products.hpp"

namespace scant::test {

// The promised relative L2 error holds for each row and each column of y alone, and a bound for each element, so one
// wrong output cannot hide among right ones. NaNs must be exactly where the product has them. No bound is
// taken below `least_bound`, which is for hardware that keeps fewer bits in its sums.
testing::AssertionResult is_product(const Grid& y, const Product& p, double least_bound = 0);

// is_product() of run_matmul().
testing::AssertionResult multiplies(const Target& target, const Product& p);

}  // namespace scant::test
