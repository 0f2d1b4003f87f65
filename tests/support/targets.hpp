// The fixture of tests that run once on each set of kernels.
#pragma once

#include <gtest/gtest.h>

#include <string>
#include <string_view>
#include <vector>

#include "support/contexts.hpp"

namespace scant::test {

// A default context with the reference back end forced, so that it answers to the same oracle as the kernels.
Target reference_target();

// all_targets(), and then the reference.
std::vector<Target> targets_and_reference();

// What to pass as options.backend.
std::string_view backend_of(const Target& target);

std::string test_name_of(const testing::TestParamInfo<Target>& info);

class OnEachTarget : public testing::TestWithParam<Target> {
 protected:
  void SetUp() override;
};

}  // namespace scant::test

// Declares a suite for TEST_P, whose GetParam() is a Target.
// NOLINTBEGIN(bugprone-macro-parentheses): Suite is a name.
#define SCANT_TARGET_SUITE(Suite, targets)   \
  using Suite = ::scant::test::OnEachTarget; \
  INSTANTIATE_TEST_SUITE_P(On, Suite, ::testing::ValuesIn(targets), ::scant::test::test_name_of)
// NOLINTEND(bugprone-macro-parentheses)
