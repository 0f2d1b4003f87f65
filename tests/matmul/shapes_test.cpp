// Sizes on both sides of each edge of the kernels' tiles and blocks, one axis at a time.
#include "support/matmul_oracle.hpp"
#include "support/targets.hpp"

namespace scant::test {
namespace {

SCANT_TARGET_SUITE(Shapes, all_targets());

void expect_right(const Target& target, Shape shape) {
  for (const Pairing& pairing : kernel_pairings()) {
    Product p = random_product(pairing, shape);
    if (shape.n % 2 != 0) p.bias = random_bias(DType::f32, shape.n);
    EXPECT_TRUE(multiplies(target, p));
  }
}

TEST_P(Shapes, RowsAcrossTheFewRowsKernelAndTheTiles) {
  for (const int64_t m :
       {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 15, 16, 17, 24, 25, 31, 32, 33, 47, 48, 49, 63, 64, 65, 97, 129}) {
    expect_right(GetParam(), {m, 13, 96});
  }
}

TEST_P(Shapes, RowsAcrossBlocks) {
  for (const int64_t m : {255, 256, 257, 511, 512, 513}) expect_right(GetParam(), {m, 7, 32});
}

TEST_P(Shapes, ColumnsAcrossGroups) {
  for (const int64_t n : {1, 2, 3, 4, 5, 6, 7, 11, 12, 13, 47, 48, 49, 95, 96, 97, 127, 128, 129, 193, 257}) {
    for (const int64_t m : {1, 3, tiled_rows}) expect_right(GetParam(), {m, n, 32});
  }
}

// A depth that does not fill its blocks is cropped from one that does.
TEST_P(Shapes, DepthAcrossVectorsAndBlocks) {
  for (const int64_t k : {1, 2, 15, 16, 17, 31, 32, 33, 48, 64, 96, 112, 127, 128, 129, 160, 255, 256, 257, 288}) {
    for (const int64_t m : {1, 4, tiled_rows}) expect_right(GetParam(), {m, 7, k});
  }
}

TEST_P(Shapes, DepthAcrossPanels) {
  for (const int64_t k : {511, 512, 513, 544, 1056, 2047, 2048, 2049, 2080, 4096, 4400}) {
    for (const int64_t m : {1, 3, tiled_rows}) expect_right(GetParam(), {m, 5, k});
  }
}

TEST_P(Shapes, TwoEdgesAtOnce) {
  for (const Shape shape : {Shape{2, 131, 2080}, {tiled_rows, 131, 544}, {131, 7, 544}, {259, 101, 32}}) {
    expect_right(GetParam(), shape);
  }
}

TEST_P(Shapes, ActivationsCrossTheirOwnScaleTiles) {
  for (const Layout layout : {fp8_128x128, mxfp4.with(Swizzle::tile_32_4_4)}) {
    EXPECT_TRUE(multiplies(GetParam(), random_product({layout, layout}, {261, 7, 288})));
  }
}

}  // namespace
}  // namespace scant::test
