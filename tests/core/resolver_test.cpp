#include "scant/core/resolver.hpp"

#include <gtest/gtest.h>

#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

#include "support/assertions.hpp"

namespace scant::test {
namespace {

using detail::Backend;
using detail::Request;

Backend backend(const char* name, int priority, uint32_t features = 0) {
  return {name, "variant", Ops::matmul, priority, DeviceKind::cpu, features};
}

// Its problem is an int.
Backend even_only(int priority) {
  Backend picky = backend("even", priority);
  picky.accepts = [](const Backend& /*self*/, const void* problem, detail::Text* why) {
    const int size = *static_cast<const int*>(problem);
    if (size % 2 != 0 && why != nullptr) why->add(size, " is odd");
    return size % 2 == 0;
  };
  return picky;
}

Context context_of(std::initializer_list<Backend> backends) {
  detail::ContextState state({}, {}, {});
  for (const Backend& each : backends) EXPECT_TRUE(state.add(each));
  return Context(std::move(state));
}

Request request(std::string_view forced = {}, uint32_t features = 0, const int* problem = nullptr) {
  return {"op", Ops::matmul, forced, features, problem};
}

// The chosen back end's name, or the message.
std::string chosen(const Context& ctx, const Request& r) {
  const Result<const Backend*> result = detail::resolve(ctx, r);
  return result.ok() ? (*result)->name : result.message();
}

TEST(Resolver, PicksTheHighestPriorityThenTheFirstAdded) {
  const Context ctx = context_of({backend("low", -5), backend("first", 3), backend("second", 3), backend("mid", 1)});
  EXPECT_EQ(chosen(ctx, request()), "first");
  EXPECT_EQ(chosen(ctx, request("auto")), "first");
}

TEST(Resolver, HonoursAForcedName) {
  EXPECT_EQ(chosen(context_of({backend("fast", 9), backend("slow", 0)}), request("slow")), "slow");
}

TEST(Resolver, ListsWhatThereIsWhenAForcedNameIsUnknown) {
  const Context ctx = context_of({backend("fast", 9), backend("slow", 0)});
  EXPECT_TRUE(refused(detail::resolve(ctx, request("gpu")), "\"fast\", \"slow\"", StatusCode::unsupported));
}

TEST(Resolver, PassesOverABackendThatDoesNotDeclareAFeature) {
  const Context ctx = context_of({backend("fast", 9, detail::feature_bias), backend("slow", 0, ~0U)});
  EXPECT_EQ(chosen(ctx, request({}, detail::feature_bias)), "fast");
  EXPECT_EQ(chosen(ctx, request({}, detail::feature_bias | detail::feature_full_precision)), "slow");
}

TEST(Resolver, NeverReplacesAForcedBackendThatDeclines) {
  const Context ctx = context_of({backend("fast", 9), backend("slow", 0, ~0U)});
  EXPECT_TRUE(refused(detail::resolve(ctx, request("fast", detail::feature_bias)), "\"fast\" does not support bias",
                      StatusCode::unsupported));
}

TEST(Resolver, AsksTheBackendsPredicate) {
  const Context ctx = context_of({even_only(9), backend("any", 0)});
  const int sizes[] = {4, 5};
  EXPECT_EQ(chosen(ctx, request({}, 0, &sizes[0])), "even");
  EXPECT_EQ(chosen(ctx, request({}, 0, &sizes[1])), "any");
}

TEST(Resolver, PassesOverOtherDevicesAndFamilies) {
  Backend gpu = backend("gpu", 9);
  gpu.device = DeviceKind::cuda;
  Backend quant = backend("quant", 9);
  quant.family = Ops::quant;
  EXPECT_EQ(chosen(context_of({gpu, quant, backend("host", 0)}), request()), "host");
  EXPECT_TRUE(refused(detail::resolve(context_of({quant}), request()), "no backend", StatusCode::unsupported));
}

TEST(Resolver, GivesEveryReasonWhenAllDecline) {
  Backend picky = even_only(9);
  picky.features = detail::feature_bias;
  const int size = 5;
  const auto none = detail::resolve(context_of({picky, backend("plain", 0)}), request({}, detail::feature_bias, &size));
  EXPECT_TRUE(refused(none, "\"even\" 5 is odd", StatusCode::unsupported));
  EXPECT_TRUE(refused(none, "\"plain\" does not support bias", StatusCode::unsupported));
}

TEST(Explain, SaysWhyEachOtherBackendWasPassedOver) {
  const int size = 5;
  const Context ctx = context_of({even_only(9), backend("winner", 5), backend("slow", 0)});
  const Result<Resolution> resolution = detail::explain(ctx, request({}, 0, &size));
  ASSERT_TRUE(succeeded(resolution));
  EXPECT_EQ(resolution->backend, "winner");
  EXPECT_EQ(resolution->kernel, "variant");
  ASSERT_EQ(resolution->declined.size(), 2U);
  EXPECT_EQ(resolution->declined[0].backend, "even");
  EXPECT_EQ(resolution->declined[0].reason, "5 is odd");
  EXPECT_EQ(resolution->declined[1].backend, "slow");
  EXPECT_NE(resolution->declined[1].reason.find("\"winner\" ranks higher"), std::string::npos);
}

TEST(Explain, OfAFamilyNeedsNoProblem) {
  const Result<Resolution> resolution = explain(context_of({even_only(9)}), Ops::matmul);
  ASSERT_TRUE(succeeded(resolution));
  EXPECT_EQ(resolution->backend, "even");
}

TEST(Explain, RefusesASetOfFamilies) {
  EXPECT_TRUE(refused(explain(context_of({backend("any", 0)}), Ops::quant | Ops::matmul), "family"));
}

TEST(ContextState, RefusesMoreBackendsThanItHolds) {
  detail::ContextState state({}, {}, {});
  for (int i = 0; i < detail::ContextState::max_backends; ++i) ASSERT_TRUE(state.add(backend("some", i)));
  EXPECT_FALSE(state.add(backend("one more", 0)));
}

}  // namespace
}  // namespace scant::test
