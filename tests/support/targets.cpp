#include "support/targets.hpp"

#include <cctype>

namespace scant::test {

Target reference_target() { return {"reference", true, default_context}; }

std::vector<Target> targets_and_reference() {
  std::vector<Target> targets = all_targets();
  targets.push_back(reference_target());
  return targets;
}

std::string_view backend_of(const Target& target) { return target.name == "reference" ? "reference" : ""; }

std::string test_name_of(const testing::TestParamInfo<Target>& info) {
  std::string name = info.param.name;
  for (char& c : name) {
    if (std::isalnum(static_cast<unsigned char>(c)) == 0) c = '_';
  }
  return name;
}

void OnEachTarget::SetUp() {
  if (!GetParam().runnable) GTEST_SKIP() << "this machine cannot run " << GetParam().name;
}

}  // namespace scant::test
