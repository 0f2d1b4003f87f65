#include <limits>

#include "scant/quant.hpp"
#include "support/assertions.hpp"
#include "support/contexts.hpp"
#include "support/matrix.hpp"

namespace scant::test {
namespace {

// Every output is carved from two buffers, which no test here may write to.
class QuantRefusal : public testing::Test {
 protected:
  void TearDown() override {
    EXPECT_TRUE(first_.untouched());
    EXPECT_TRUE(second_.untouched());
  }

  View in(DType dtype, const Dims& shape) const { return view(zeros_, dtype, shape); }
  MutView out(DType dtype, const Dims& shape) const { return view(first_.view().data(), dtype, shape); }
  MutView other_out(DType dtype, const Dims& shape) const { return view(second_.view().data(), dtype, shape); }
  const Context& ctx() const { return ctx_; }

  // Quantizes [4, 32] into outputs that suit tensor scaling.
  Status quantize_tensor(Layout layout, const QuantizeOptions& options = {}) const {
    return quantize(ctx_, in(DType::f32, {4, 32}), layout, {out(DType::u8, {4, 32}), other_out(DType::f32, {1, 1})},
                    options);
  }

 private:
  Context ctx_ = default_context();
  uint8_t zeros_[4096] = {};
  Grid first_{DType::u8, 1, 4096};
  Grid second_{DType::u8, 1, 4096};
};

TEST_F(QuantRefusal, CastOfAnUnknownFormat) {
  EXPECT_TRUE(refused(cast(ctx(), in(DType::i32, {4}), out(DType::f32, {4})), "format"));
  EXPECT_TRUE(refused(cast(ctx(), in(DType::u8, {4}), out(DType::f32, {4})), "format"));
  EXPECT_TRUE(refused(cast(ctx(), in(DType::f32, {4}), out(DType::f64, {4})), "format"));
}

TEST_F(QuantRefusal, CastToE8m0) {
  EXPECT_TRUE(refused(cast(ctx(), in(DType::f32, {4}), out(DType::e8m0, {4})), "format"));
}

TEST_F(QuantRefusal, CastWhoseOptionContradictsTheDtype) {
  EXPECT_TRUE(refused(cast(ctx(), in(DType::e4m3, {4}), out(DType::f32, {4}), {DType::e5m2}), "format"));
}

TEST_F(QuantRefusal, CastOfAnOddWidthToFp4) {
  CastOptions options;
  options.to = DType::e2m1;
  EXPECT_TRUE(refused(cast(ctx(), in(DType::f32, {2, 5}), out(DType::u8, {2, 2}), options), "even"));
  EXPECT_TRUE(refused(cast(ctx(), in(DType::f32, {}), out(DType::u8, {}), options), "even"));
}

TEST_F(QuantRefusal, CastToAnotherShape) {
  EXPECT_TRUE(refused(cast(ctx(), in(DType::f32, {2, 6}), out(DType::f16, {6, 2})), "shape"));
  EXPECT_TRUE(refused(cast(ctx(), in(DType::u8, {2, 6}), out(DType::f16, {2, 6}), {DType::e2m1}), "shape"));
}

TEST_F(QuantRefusal, CastInPlace) {
  EXPECT_TRUE(refused(cast(ctx(), out(DType::f16, {8}), out(DType::f32, {8})), "overlaps"));
}

TEST_F(QuantRefusal, CastToElementsThatShareMemory) {
  const MutView y = view(out(DType::f16, {8}).data(), DType::f16, {2, 4}, {2, 1});
  EXPECT_TRUE(refused(cast(ctx(), in(DType::f32, {2, 4}), y), "overlap"));
}

TEST_F(QuantRefusal, CastOfADefectiveOrForeignView) {
  EXPECT_TRUE(refused(cast(ctx(), in(DType::f32, {4}).slice(0, 1, 5), out(DType::f16, {4})), "sliced outside"));
  EXPECT_TRUE(refused(cast(ctx(), in(DType::f32, {4}).on(DeviceKind::cuda), out(DType::f16, {4})), "device"));
  EXPECT_TRUE(refused(cast(ctx(), {}, out(DType::f16, {4})), "absent"));
}

TEST_F(QuantRefusal, QuantizeToAnIllegalLayout) {
  EXPECT_TRUE(refused(quantize_tensor(fp8_per_tensor.with(DType::i16)), "format"));
  EXPECT_TRUE(refused(quantize_tensor(fp8_per_tensor.with(DType::e2m1)), "scaling"));
  EXPECT_TRUE(refused(quantize_tensor(fp8_per_tensor.with(Swizzle::tile_32_4_4)), "swizzle"));
}

TEST_F(QuantRefusal, QuantizeWithAnUnknownRounding) {
  QuantizeOptions options;
  options.scale_rounding = static_cast<ScaleRounding>(9);
  EXPECT_TRUE(refused(quantize_tensor(fp8_per_tensor, options), "rounding"));
}

TEST_F(QuantRefusal, QuantizeOfAWidthThatDoesNotFillItsBlocks) {
  const QuantizeOutputs outputs{out(DType::e4m3, {4, 40}), other_out(DType::u8, {4, 2})};
  EXPECT_TRUE(refused(quantize(ctx(), in(DType::f32, {4, 40}), mxfp8, outputs), "multiple"));
}

TEST_F(QuantRefusal, QuantizeOfWhatIsNotAWideMatrix) {
  EXPECT_TRUE(refused(quantized(ctx(), in(DType::e4m3, {4, 32}), mxfp8), "format"));
  EXPECT_TRUE(refused(quantized(ctx(), in(DType::f32, {32}), mxfp8), "shape"));
}

TEST_F(QuantRefusal, QuantizeUnderAScaleThatIsNotFiniteAndPositive) {
  using Limits = std::numeric_limits<float>;
  for (const float bad : {0.0F, -0.0F, -1.0F, Limits::infinity(), Limits::quiet_NaN()}) {
    EXPECT_TRUE(refused(quantize_tensor(fp8_per_tensor, {view(&bad, {1})}), "scale is")) << bad;
    EXPECT_TRUE(refused(quantized(ctx(), in(DType::f32, {4, 32}), nvfp4, {{}, view(&bad, {1})}), "scale is")) << bad;
  }
}

TEST_F(QuantRefusal, QuantizeUnderAScaleThatItWouldIgnore) {
  const float one = 1;
  EXPECT_TRUE(refused(quantized(ctx(), in(DType::f32, {4, 32}), fp8_per_row, {view(&one, {1})}), "scale"));
  EXPECT_TRUE(refused(quantized(ctx(), in(DType::f32, {4, 32}), nvfp4, {view(&one, {1})}), "scale"));
  EXPECT_TRUE(
      refused(quantized(ctx(), in(DType::f32, {4, 32}), int8_per_tensor, {view(&one, {1})}), "i8 takes its scales"));
  EXPECT_TRUE(refused(quantize_tensor(fp8_per_tensor, {{}, view(&one, {1})}), "global_scale"));
}

TEST_F(QuantRefusal, QuantizeIntoOutputsThatDoNotFit) {
  const View x = in(DType::f32, {4, 32});
  EXPECT_TRUE(refused(quantize_tensor(fp8_per_row), "scale has shape"));
  EXPECT_TRUE(refused(quantize(ctx(), x, mxfp4, {out(DType::u8, {4, 32}), other_out(DType::u8, {4, 1})}), "data"));
  EXPECT_TRUE(refused(quantize(ctx(), x, mxfp8, {out(DType::u8, {4, 32}), other_out(DType::f32, {4, 1})}), "scale"));
  EXPECT_TRUE(
      refused(quantize(ctx(), x, nvfp4, {out(DType::u8, {4, 16}), other_out(DType::u8, {4, 2})}), "global_scale"));
}

TEST_F(QuantRefusal, QuantizeIntoOverlappingOutputs) {
  const QuantizeOutputs outputs{out(DType::u8, {4, 32}), out(DType::u8, {4, 1})};
  EXPECT_TRUE(refused(quantize(ctx(), in(DType::f32, {4, 32}), mxfp8, outputs), "overlaps"));
}

TEST_F(QuantRefusal, QuantizeOnAnUnknownBackend) {
  QuantizeOptions options;
  options.backend = "cuda";
  EXPECT_TRUE(refused(quantize_tensor(fp8_per_tensor, options), "\"cuda\"", StatusCode::unsupported));
}

TEST_F(QuantRefusal, DequantizeIntoTheWrongOutput) {
  const Matrix x = random_matrix(nvfp4, 4, 32, 1);
  EXPECT_TRUE(refused(dequantize(ctx(), x.operand(), out(DType::f32, {4, 16})), "shape"));
  EXPECT_TRUE(refused(dequantize(ctx(), x.operand(), out(DType::e4m3, {4, 32})), "format"));
}

TEST_F(QuantRefusal, DequantizeOfCodesWithNoScalesOrOfAStackIntoOneMatrix) {
  EXPECT_TRUE(refused(dequantize(ctx(), in(DType::e4m3, {4, 32}), out(DType::f32, {4, 32})), "scaled()"));
  EXPECT_TRUE(refused(dequantize(ctx(), in(DType::f16, {2, 4, 32}), out(DType::f32, {4, 32})), "must be [2, 4, 32]"));
}

TEST_F(QuantRefusal, SwizzleOfF32Scales) {
  EXPECT_TRUE(refused(swizzle(ctx(), in(DType::f32, {3, 4}), out(DType::f32, {128, 4})), "swizzle"));
}

TEST_F(QuantRefusal, SwizzleOrUnswizzleWithoutThePaddedShape) {
  EXPECT_TRUE(refused(swizzle(ctx(), in(DType::u8, {3, 5}), out(DType::u8, {128, 4})), "shape"));
  EXPECT_TRUE(refused(unswizzle(ctx(), in(DType::u8, {3, 5}), out(DType::u8, {3, 5})), "shape"));
}

TEST_F(QuantRefusal, SwizzleIntoStridedBytes) {
  EXPECT_TRUE(refused(swizzle(ctx(), in(DType::u8, {3, 4}), out(DType::u8, {4, 128}).transposed()), "contiguous"));
}

}  // namespace
}  // namespace scant::test
