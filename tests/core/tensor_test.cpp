#include "scant/core/tensor.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <utility>

#include "support/assertions.hpp"

namespace scant::test {
namespace {

TEST(Tensor, StartsAsAlignedRowMajorZeros) {
  const Result<Tensor> tensor = Tensor::zeros(DType::f32, {3, 5});
  ASSERT_TRUE(succeeded(tensor));
  const View v = tensor->view();
  EXPECT_EQ(v.shape(), (Dims{3, 5}));
  EXPECT_TRUE(v.contiguous());
  EXPECT_EQ(reinterpret_cast<uintptr_t>(v.data()) % 64, 0U);
  const auto* values = static_cast<const float*>(v.data());
  EXPECT_EQ(std::count(values, values + 15, 0.0F), 15);
}

TEST(Tensor, ViewsStayValidWhenItMoves) {
  Tensor kept;
  MutView before;
  {
    Result<Tensor> made = Tensor::zeros(DType::u8, {4});
    ASSERT_TRUE(succeeded(made));
    before = made->view();
    kept = std::move(*made);
  }
  static_cast<uint8_t*>(before.data())[3] = 9;
  EXPECT_EQ(static_cast<uint8_t*>(kept.view().data())[3], 9);
}

TEST(Tensor, ByDefaultIsAbsentWhichIsNotEmpty) {
  EXPECT_FALSE(Tensor().view().present());
  const Result<Tensor> empty = Tensor::zeros(DType::f16, {0, 7});
  ASSERT_TRUE(succeeded(empty));
  EXPECT_TRUE(empty->view().present());
  EXPECT_EQ(empty->view().defect(), nullptr);
}

TEST(Tensor, RefusesWhatNoViewCanDescribe) {
  EXPECT_TRUE(refused(Tensor::zeros(DType::f32, {-1}), "negative"));
  EXPECT_TRUE(refused(Tensor::zeros(DType::f32, {INT64_MAX, 4}), "2^48"));
  EXPECT_TRUE(refused(Tensor::zeros(DType::e2m1, {4}), "u8"));
}

}  // namespace
}  // namespace scant::test
