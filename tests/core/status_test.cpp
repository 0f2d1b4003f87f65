#include "scant/core/status.hpp"

#include <gtest/gtest.h>

#include <cstdint>
#include <memory>
#include <string>

#include "scant/core/view.hpp"
#include "scant/exceptions.hpp"
#include "support/assertions.hpp"

namespace scant::test {
namespace {

Status missing() { return {StatusCode::not_found, "no such layer"}; }

TEST(Status, IsASuccessWithAnEmptyMessageByDefault) {
  const Status status;
  EXPECT_TRUE(status.ok());
  EXPECT_EQ(status.code(), StatusCode::ok);
  EXPECT_STREQ(status.message(), "");
}

TEST(Status, KeepsAMessageOfAnyLength) {
  const std::string message(100000, 'x');
  EXPECT_EQ(Status(StatusCode::io_error, message).message(), message);
}

TEST(Status, ACopyOutlivesItsSource) {
  auto source = std::make_unique<Status>(missing());
  Status copy;
  copy = *source;
  source.reset();
  EXPECT_TRUE(refused(copy, "no such layer", StatusCode::not_found));
}

TEST(Status, AFailureAlwaysSaysSomething) { EXPECT_STRNE(Status(StatusCode::io_error, "").message(), ""); }

TEST(Status, MessagesSpellOutNumbersShapesAndNames) {
  const Status status = detail::refuse("op", INT64_MIN, " ", UINT64_MAX, " ", 0.5F, " ", Dims{2, 3}, " ", DType::bf16,
                                       " ", Device(DeviceKind::cuda, 1));
  EXPECT_STREQ(status.message(), "op: -9223372036854775808 18446744073709551615 0.5 [2, 3] bf16 cuda:1");
}

TEST(Result, HoldsAMoveOnlyValue) {
  Result<std::unique_ptr<int>> result = std::make_unique<int>(7);
  ASSERT_TRUE(result.ok());
  EXPECT_TRUE(result.status().ok());
  const std::unique_ptr<int> taken = *std::move(result);
  EXPECT_EQ(*taken, 7);
}

TEST(Result, HoldsAFailure) {
  const Result<int> result = missing();
  EXPECT_FALSE(result.ok());
  EXPECT_EQ(result.code(), StatusCode::not_found);
  EXPECT_STREQ(result.message(), "no such layer");
}

TEST(Result, MadeFromASuccessWithNoValueIsAFailure) {
  const Result<int> result = Status();
  EXPECT_FALSE(result.ok());
  EXPECT_FALSE(result.status().ok());
}

TEST(OrThrow, PassesASuccessThrough) {
  EXPECT_NO_THROW(or_throw(Status()));
  EXPECT_EQ(*or_throw(Result<std::unique_ptr<int>>(std::make_unique<int>(7))), 7);
}

TEST(OrThrow, ThrowsTheCodeAndTheMessage) {
  EXPECT_THROW(or_throw(missing()), Error);
  try {
    or_throw(Result<int>(missing()));
    ADD_FAILURE() << "nothing was thrown";
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), StatusCode::not_found);
    EXPECT_STREQ(error.what(), "no such layer");
  }
}

}  // namespace
}  // namespace scant::test
