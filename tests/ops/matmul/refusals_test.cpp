#include <limits>

#include "scant/matmul.hpp"
#include "support/assertions.hpp"
#include "support/products.hpp"

namespace scant::test {
namespace {

// y is [2, 3], and no test here may write to it.
class MatmulRefusal : public testing::Test {
 protected:
  void TearDown() override { EXPECT_TRUE(y_.untouched()); }

  MutView y() const { return y_.view(); }
  Status call(const Operand& x, const Operand& w, const MutView& out, const MatmulOptions& options = {}) const {
    return matmul(ctx_, x, w, out, options);
  }
  Status call(const Product& p) const { return call(p.x.operand(), p.w.operand(), y(), p.all_options()); }

 private:
  Context ctx_ = default_context();
  Grid y_{DType::f32, 2, 3};
};

Product product(Layout x = bf16, Layout w = nvfp4, Mode mode = Mode::plain) {
  return random_product({x, w, mode}, {2, 3, 128});
}

TEST_F(MatmulRefusal, OperandsWithDifferentBlocks) {
  for (const Layout x : activation_layouts()) {
    EXPECT_TRUE(refused(call(product(x, bf16)), "scaling")) << x;
    for (const Layout w : activation_layouts()) {
      if (block_width(x) == block_width(w)) continue;
      EXPECT_TRUE(refused(call(product(x, w)), "scaling")) << x << " by " << w;
    }
  }
}

TEST_F(MatmulRefusal, Int8AsXOrBesideAQuantizedX) {
  for (const Layout layout : {int8_per_tensor, int8_per_row, int8_per_group(128)}) {
    EXPECT_TRUE(refused(call(product(layout, layout)), "can only be w")) << layout;
    EXPECT_TRUE(refused(call(product(layout, fp8_per_row)), "can only be w")) << layout;
    EXPECT_TRUE(refused(call(product(fp8_per_row, layout)), "stays dense")) << layout;
    EXPECT_TRUE(refused(call(product(bf16, layout, Mode::quantize_x)), "quantize_activations")) << layout;
  }
}

TEST_F(MatmulRefusal, OperandsThatDifferInDepth) {
  EXPECT_TRUE(refused(call({random_matrix(bf16, 2, 64, 1), product().w}), "shape"));
  EXPECT_TRUE(refused(call({random_matrix(nvfp4, 2, 144, 1), product().w}), "shape"));
}

TEST_F(MatmulRefusal, AnOperandThatIsNoMatrixOfFloats) {
  const Product p = product();
  const View x = p.x.data.view();
  EXPECT_TRUE(refused(call({}, p.w.operand(), y()), "x is absent"));
  EXPECT_TRUE(refused(call(x.at(0), p.w.operand(), y()), "y has shape"));
  EXPECT_TRUE(refused(call(x.reshaped({1, 2, 128}), p.w.operand(), y()), "y has shape [2, 3], but must be [1, 2, 3]"));
  EXPECT_TRUE(refused(call(view(x.data(), DType::i16, {2, 128}), p.w.operand(), y()), "format"));
  EXPECT_TRUE(refused(call(x, product(bf16, fp8_per_row).w.data.view(), y()), "scaled()"));
  EXPECT_TRUE(refused(call(x.on(DeviceKind::cuda), p.w.operand(), y()), "device"));
}

TEST_F(MatmulRefusal, ABiasThatIsNotNFloats) {
  const Product p = product();
  const float values[4] = {};
  for (const View& bias : {view(values, {2}), view(values, {4}), view(values, {1, 3}), view(values, {}),
                           view(values, DType::i32, {3}), view(values, {3}).on(DeviceKind::cuda)}) {
    EXPECT_TRUE(refused(call(p.x.operand(), p.w.operand(), y(), {bias}), "bias"));
  }
}

TEST_F(MatmulRefusal, AnOutputOfTheWrongShapeOrType) {
  const Product p = product();
  EXPECT_TRUE(refused(call(p.x.operand(), p.w.operand(), y().transposed()), "shape"));
  EXPECT_TRUE(refused(call(p.x.operand(), p.w.operand(), view(y().data(), DType::e4m3, {2, 3})), "format"));
  EXPECT_TRUE(refused(call(p.x.operand(), p.w.operand(), view(y().data(), DType::f32, {2, 3}, {0, 1})), "overlap"));
}

TEST_F(MatmulRefusal, AnOutputThatOverlapsAnInput) {
  const Matrix w = random_matrix(bf16, 3, 3, 1);
  EXPECT_TRUE(refused(call(y(), w.operand(), y()), "overlaps x"));
  const Product p = product();
  EXPECT_TRUE(refused(call(p.x.operand(), p.w.operand(), y(), {y().at(1)}), "overlaps bias"));
}

TEST_F(MatmulRefusal, QuantizingActivationsWithoutADenseXAndAQuantizedW) {
  EXPECT_TRUE(refused(call(product(nvfp4, nvfp4, Mode::quantize_x)), "quantize_activations"));
  EXPECT_TRUE(refused(call(product(bf16, bf16, Mode::quantize_x)), "quantize_activations"));
}

TEST_F(MatmulRefusal, AnInputScaleThatIsNotFiniteAndPositive) {
  using Limits = std::numeric_limits<float>;
  Product p = product(bf16, nvfp4, Mode::quantize_x);
  for (const float bad : {0.0F, -1.0F, Limits::infinity(), Limits::quiet_NaN()}) {
    p.input_scale = scalar(bad);
    EXPECT_TRUE(refused(call(p), "input_scale")) << bad;
  }
}

TEST_F(MatmulRefusal, AnInputScaleForBlocksThatTakeNone) {
  for (const Layout w : {fp8_128x128, mxfp4}) {
    Product p = product(bf16, w, Mode::quantize_x);
    p.input_scale = scalar(1);
    EXPECT_TRUE(refused(call(p), "input_scale")) << w;
  }
}

TEST_F(MatmulRefusal, AnUnknownRounding) {
  Product p = product(bf16, mxfp4, Mode::quantize_x);
  p.options.scale_rounding = static_cast<ScaleRounding>(9);
  EXPECT_TRUE(refused(call(p), "rounding"));
}

TEST_F(MatmulRefusal, ABackendThatTheContextLacks) {
  Product p = product();
  p.options.backend = "cuda";
  EXPECT_TRUE(refused(call(p), "\"cuda\"", StatusCode::unsupported));
}

}  // namespace
}  // namespace scant::test
