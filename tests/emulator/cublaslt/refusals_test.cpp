// One row for each rule: a legal call, one change, and the answer.
#include <gtest/gtest.h>

#include "emulator/cublaslt/harness.hpp"

namespace scant::test::cublaslt {
namespace {

constexpr cublasStatus_t invalid_value = CUBLAS_STATUS_INVALID_VALUE, not_supported = CUBLAS_STATUS_NOT_SUPPORTED,
                         failed = CUBLAS_STATUS_EXECUTION_FAILED, not_initialized = CUBLAS_STATUS_NOT_INITIALIZED;

struct Row {
  const char* reason;
  cublasStatus_t status;
  Recipe recipe;
  void (*change)(Call& x);
};

void expect_refusal(const Row& row, cublasStatus_t status, const Call& x) {
  EXPECT_EQ(status, row.status);
  EXPECT_NE(last_refusal().find(row.reason), std::string::npos) << last_refusal();
  EXPECT_TRUE(x.queue.empty());
}

void set_type(cublasLtMatrixLayoutOpaque_t& layout, cudaDataType type) {
  Call::change(layout, CUBLASLT_MATRIX_LAYOUT_TYPE, type);
}
void set_ld(cublasLtMatrixLayoutOpaque_t& layout, int64_t ld) { Call::change(layout, CUBLASLT_MATRIX_LAYOUT_LD, ld); }
void set_b_mode(Call& x, int32_t mode) { x.set(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, mode); }
void set_a_scale(Call& x, const void* scale) { x.set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, scale); }
void set_b_scale(Call& x, const void* scale) { x.set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, scale); }
void accumulate_fast(Call& x) { x.set(CUBLASLT_MATMUL_DESC_FAST_ACCUM, int8_t{1}); }

void set_inputs(Call& x, cudaDataType a, cudaDataType b) {
  set_type(x.a_layout, a);
  set_type(x.b_layout, b);
}
void set_output(Call& x, cudaDataType output, cudaDataType bias) {
  set_type(x.d_layout, output);
  x.add_bias(x.allocate(64));
  x.set(CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, bias);
}
void give_c_a_layout(Call& x, cudaDataType type) {
  Call::lay_out(x.spare_layout, type, 16, 8, 16);
  x.c_layout = &x.spare_layout;
}
void offer_workspace(Call& x, uint64_t bytes) {
  x.prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, bytes);
  x.workspace_bytes = bytes;
}

// Both keep the default m, n and k.
void use_nn(Call& x) {
  Call::lay_out(x.a_layout, x.input, 16, 64, 16);
  x.set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_N);
}
void use_tt(Call& x) {
  Call::lay_out(x.b_layout, x.input, 8, 64, 16);
  x.set(CUBLASLT_MATMUL_DESC_TRANSB, CUBLAS_OP_T);
}

constexpr Recipe nvfp4_on_b300{CUDA_R_4F_E2M1, vec16, vec16, 103};
constexpr Recipe mxfp8_on_geforce{CUDA_R_8F_E4M3, vec32, vec32, 120};
constexpr Recipe squares_in_b{CUDA_R_8F_E4M3, vec128, blk128, 90};

// clang-format off
const Row problems[] = {
    {"never made", not_initialized, dense, [](Call& x) { x.handle = nullptr; }},
    {"destroyed", not_initialized, dense, [](Call& x) { x.lt.destroy(x.handle); }},
    {"device 1 is current", failed, dense, [](Call& x) { x.current = 1; }},

    {"layout of C is null", invalid_value, dense, [](Call& x) { x.c_layout = nullptr; }},
    {"A is empty", invalid_value, dense, [](Call& x) { x.resize({0, 8, 64}); }},
    {"B is empty", invalid_value, dense, [](Call& x) { x.resize({16, 0, 64}); }},
    {"A is empty", invalid_value, dense, [](Call& x) { x.resize({16, 8, 0}); }},
    {"an ld of 48", invalid_value, tensorwise, [](Call& x) { set_ld(x.b_layout, 48); }},
    {"31 bits", not_supported, tensorwise, [](Call& x) { set_ld(x.a_layout, int64_t{1} << 31); }},
    {"shapes disagree", invalid_value, tensorwise, [](Call& x) { std::swap(x.a_layout, x.b_layout); }},
    {"shapes disagree", invalid_value, dense, [](Call& x) { Call::lay_out(x.b_layout, x.input, 32, 8, 64); }},
    {"shape and type of D", invalid_value, tensorwise, [](Call& x) { give_c_a_layout(x, CUDA_R_16BF); }},

    {"e5m2 by e5m2", not_supported, tensorwise, [](Call& x) { set_inputs(x, CUDA_R_8F_E5M2, CUDA_R_8F_E5M2); }},
    {"e2m1 by e4m3", not_supported, nvfp4, [](Call& x) { set_type(x.b_layout, CUDA_R_8F_E4M3); }},
    {"e4m3 by bf16", not_supported, tensorwise, [](Call& x) { set_type(x.b_layout, CUDA_R_16BF); }},
    {"bf16 by f16", not_supported, dense, [](Call& x) { set_type(x.b_layout, CUDA_R_16F); }},
    {"cannot give a D of f16", not_supported, dense, [](Call& x) { set_type(x.d_layout, CUDA_R_16F); }},
    {"compute type", not_supported, tensorwise,
     [](Call& x) { x.set(CUBLASLT_MATMUL_DESC_COMPUTE_TYPE, CUBLAS_COMPUTE_16F); }},
    {"scale type", invalid_value, tensorwise, [](Call& x) { x.set(CUBLASLT_MATMUL_DESC_SCALE_TYPE, CUDA_R_16F); }},

    {"99 is not a scale mode", invalid_value, tensorwise, [](Call& x) { set_b_mode(x, 99); }},
    {"does not pair", not_supported, tensorwise, [](Call& x) { set_b_mode(x, outer_vec); }},
    {"does not pair", not_supported, groups, [](Call& x) { set_b_mode(x, outer_vec); }},
    {"does not pair", not_supported, squares, [](Call& x) { set_b_mode(x, blk128); }},
    {"cannot have mode VEC32", not_supported, mxfp8, [](Call& x) { set_inputs(x, CUDA_R_4F_E2M1, CUDA_R_4F_E2M1); }},
    {"cannot have mode VEC16", not_supported, nvfp4, [](Call& x) { set_inputs(x, CUDA_R_8F_E4M3, CUDA_R_8F_E4M3); }},
    {"takes no scale", invalid_value, dense, [](Call& x) { set_a_scale(x, x.a_scale); }},
    {"takes no scale", invalid_value, dense, [](Call& x) { set_b_mode(x, vec32); }},
    {"needs a scale pointer for B", invalid_value, rowwise, [](Call& x) { set_b_scale(x, nullptr); }},
    {"scale of B is not aligned", not_supported, tensorwise, [](Call& x) { set_b_scale(x, x.allocate(8) + 4); }},
    {"scale of A is not aligned", not_supported, mxfp8, [](Call& x) { set_a_scale(x, x.allocate(520) + 8); }},
    {"D_SCALE_POINTER", invalid_value, tensorwise,
     [](Call& x) { x.set(CUBLASLT_MATMUL_DESC_D_SCALE_POINTER, x.a_scale); }},
    {"only A and B", invalid_value, mxfp8, [](Call& x) { x.set(CUBLASLT_MATMUL_DESC_D_OUT_SCALE_MODE, vec32); }},

    {"needs TN", not_supported, tensorwise, use_nn},
    {"needs TN", not_supported, mxfp8_on_geforce, use_tt},
    {"needs TN", not_supported, nvfp4, use_nn},
    {"7 is not a cublasOperation_t", invalid_value, dense, [](Call& x) { x.set(CUBLASLT_MATMUL_DESC_TRANSB, 7); }},
    {"C cannot be transposed", not_supported, dense, [](Call& x) { x.set(CUBLASLT_MATMUL_DESC_TRANSC, CUBLAS_OP_T); }},

    {"24 rows, not a multiple of 16", not_supported, tensorwise, [](Call& x) { x.resize({16, 8, 24}); }},
    {"48 rows, not a multiple of 32", not_supported, nvfp4, [](Call& x) { x.resize({16, 8, 48}); }},
    {"6 rows, not a multiple of 4", not_supported, rowwise, [](Call& x) { x.resize({6, 8, 64}); }},
    {"12 rows, not a multiple of 8", not_supported, mxfp8, [](Call& x) { x.resize({12, 8, 64}, CUDA_R_16F); }},
    {"B has an ld of 80", not_supported, nvfp4, [](Call& x) { set_ld(x.b_layout, 80); }},
    {"an ld of 18", not_supported, tensorwise, [](Call& x) { set_ld(x.d_layout, 18); }},
    {"m is 12", not_supported, squares, [](Call& x) { x.resize({12, 8, 64}); }},
    {"n is 4", not_supported, squares, [](Call& x) { x.resize({16, 4, 64}); }},
    {"n is 6", not_supported, squares_in_b, [](Call& x) { x.resize({16, 6, 64}); }},

    {"f32, but must be bf16", not_supported, tensorwise, [](Call& x) { set_output(x, CUDA_R_32F, CUDA_R_32F); }},
    {"bf16, but must be f16", not_supported, nvfp4, [](Call& x) { set_output(x, CUDA_R_16F, CUDA_R_16BF); }},
    {"bf16, but must be f32", not_supported, dense, [](Call& x) { set_output(x, CUDA_R_32F, CUDA_R_16BF); }},
    {"bias is not aligned", not_supported, tensorwise, [](Call& x) { x.add_bias(x.allocate(40) + 8); }},
    {"epilogue has no bias", invalid_value, dense, [](Call& x) { x.set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, x.a); }},

    {"is for FP8", invalid_value, dense, accumulate_fast},
    {"is for FP8", invalid_value, nvfp4, accumulate_fast},
    {"does not go with BLK128", not_supported, squares, accumulate_fast},
    {"does not go with VEC32", not_supported, mxfp8, accumulate_fast},
    {"5 is not a pointer mode", invalid_value, dense, [](Call& x) { x.set(CUBLASLT_MATMUL_DESC_POINTER_MODE, 5); }},

    // Legal in the real library, but passing over them would give a wrong product.
    {"vector alpha", not_supported, dense,
     [](Call& x) { x.set(CUBLASLT_MATMUL_DESC_POINTER_MODE, CUBLASLT_POINTER_MODE_DEVICE_VECTOR); }},
    {"epilogue 2", not_supported, dense, [](Call& x) { x.set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_RELU); }},
    {"a D of e4m3", not_supported, tensorwise, [](Call& x) { set_type(x.d_layout, CUDA_R_8F_E4M3); }},
    {"data type 1", not_supported, dense, [](Call& x) { set_inputs(x, CUDA_R_64F, CUDA_R_64F); }},
    {"scale for C", not_supported, tensorwise, [](Call& x) { x.set(CUBLASLT_MATMUL_DESC_C_SCALE_POINTER, x.a_scale); }},
    {"triangular", not_supported, dense,
     [](Call& x) { x.set(CUBLASLT_MATMUL_DESC_FILL_MODE, CUBLAS_FILL_MODE_LOWER); }},
    {"column-major", not_supported, dense,
     [](Call& x) { Call::change(x.a_layout, CUBLASLT_MATRIX_LAYOUT_ORDER, CUBLASLT_ORDER_ROW); }},
    {"batches", not_supported, dense, [](Call& x) { Call::change(x.a_layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 2); }},
};

// The allocations that are too small miss by as little as they can.
const Row calls[] = {
    {"2^31 bytes", failed, dense, [](Call& x) { set_ld(x.a_layout, int64_t{1} << 30); }},
    {"multiple of 64", failed, nvfp4_on_b300, [](Call& x) { x.resize({96, 8, 64}); }},

    {"alpha is null", invalid_value, dense, [](Call& x) { x.alpha = nullptr; }},
    {"is null", invalid_value, dense, [](Call& x) { x.b = nullptr; }},
    {"C is null", invalid_value, dense, [](Call& x) { x.c = nullptr; x.host_beta = 1; }},
    {"C is null", invalid_value, dense, [](Call& x) { x.c = nullptr; x.use_device_scalars(); }},
    {"one layout", invalid_value, dense, [](Call& x) { give_c_a_layout(x, CUDA_R_32F); }},
    {"its pointer is null", invalid_value, dense, [](Call& x) { x.add_bias(nullptr); }},
    {"pointer mode is HOST", failed, nvfp4, [](Call& x) { x.alpha = x.allocate<float>(1); }},
    {"beta (4 bytes)", failed, nvfp4, [](Call& x) { x.use_device_scalars(); x.beta = &x.host_beta; }},
    {"alpha (4 bytes)", failed, nvfp4, [](Call& x) { x.use_device_scalars(); x.alpha = x.allocate<float>(1, 1); }},
    {"alpha is not aligned", failed, nvfp4,
     [](Call& x) { x.use_device_scalars(); x.alpha = reinterpret_cast<float*>(x.allocate(8) + 2); }},

    {"workspace is null", invalid_value, dense, [](Call& x) { x.workspace = nullptr; }},
    {"negative size", invalid_value, dense, [](Call& x) { x.workspace_bytes = SIZE_MAX; }},
    {"aligned to 256", invalid_value, dense, [](Call& x) { x.workspace = x.allocate(16384) + 128; }},
    {"heuristic was told 256", not_supported, tensorwise, [](Call& x) { x.b = x.allocate(1024) + 128; }},

    {"A (512 bytes)", failed, nvfp4, [](Call& x) { x.a = x.allocate(511); }},
    {"B (512 bytes)", failed, tensorwise, [](Call& x) { x.b = x.allocate(512, 1); }},
    {"C (512 bytes)", failed, dense, [](Call& x) { x.c = x.allocate<float>(127); }},
    {"D (624 bytes)", failed, dense, [](Call& x) { set_ld(x.d_layout, 20); }},
    {"scale of A (4 bytes)", failed, tensorwise, [](Call& x) { set_a_scale(x, x.allocate(3)); }},
    {"scale of B (32 bytes)", failed, rowwise, [](Call& x) { set_b_scale(x, x.allocate(31)); }},
    {"scale of A (128 bytes)", failed, groups,
     [](Call& x) { x.resize({16, 8, 144}); set_a_scale(x, x.allocate(127)); }},
    {"scale of A (32 bytes)", failed, squares, [](Call& x) { x.resize({136, 8, 64}); set_a_scale(x, x.allocate(31)); }},
    {"scale of B (512 bytes)", failed, mxfp8, [](Call& x) { set_b_scale(x, x.allocate(511)); }},
    {"bias (32 bytes)", failed, tensorwise, [](Call& x) { x.add_bias(x.allocate(31)); }},
    {"workspace (8192 bytes)", failed, dense, [](Call& x) { x.workspace = x.allocate(8191); }},

    {"D overlaps A", failed, dense, [](Call& x) { x.d = reinterpret_cast<float*>(x.a + 256); }},
    {"D overlaps C", failed, dense, [](Call& x) { x.d = x.allocate<float>(256); x.c = x.d + 64; }},
    {"D overlaps the bias", failed, dense, [](Call& x) { x.add_bias(x.d + 64); }},
    {"workspace overlaps the scale of B", failed, mxfp8, [](Call& x) { set_b_scale(x, x.workspace + 4096); }},
    {"workspace overlaps D", failed, dense, [](Call& x) { x.c = x.d = reinterpret_cast<float*>(x.workspace); }},
    {"workspace overlaps beta", failed, nvfp4,
     [](Call& x) { x.use_device_scalars(); x.beta = reinterpret_cast<float*>(x.workspace + 8188); }},
};

const Row reuses[] = {
    {"did not come from", invalid_value, dense, [](Call& x) { x.result.algo = {}; }},
    {"other data types", invalid_value, tensorwise, [](Call& x) { set_type(x.d_layout, CUDA_R_16F); }},
    {"another transposition of A", not_supported, dense, use_nn},
    {"another scale mode of B", not_supported, groups, [](Call& x) { set_b_mode(x, blk128); }},
    {"another use of A's scale", not_supported, tensorwise, [](Call& x) { set_a_scale(x, nullptr); }},
    {"another epilogue", not_supported, tensorwise, [](Call& x) { x.add_bias(x.allocate(32)); }},
    {"another pointer mode", not_supported, nvfp4, [](Call& x) { x.use_device_scalars(); }},
    {"another accumulation", not_supported, rowwise, accumulate_fast},
    {"columns of A", not_supported, dense, [](Call& x) { x.resize({16, 8, 60}); }},
    {"the algorithm needs", invalid_value, dense, [](Call& x) { offer_workspace(x, x.result.workspaceSize - 1); }},
};
// clang-format on

TEST(StandInRefuses, AnIllegalProblemInBothHeuristicAndMatmul) {
  for (const Row& row : problems) {
    SCOPED_TRACE(row.reason);
    Call x(row.recipe);
    ASSERT_EQ(x.pick(), CUBLAS_STATUS_SUCCESS) << last_refusal();
    x.algorithm = nullptr;
    row.change(x);
    expect_refusal(row, x.pick(), x);
    expect_refusal(row, x.start(), x);
  }
}

TEST(StandInRefuses, WhatTheHeuristicCannotSeeInMatmul) {
  for (const Row& row : calls) {
    SCOPED_TRACE(row.reason);
    Call x(row.recipe);
    row.change(x);
    ASSERT_EQ(x.pick(), CUBLAS_STATUS_SUCCESS) << last_refusal();
    expect_refusal(row, x.start(), x);
  }
}

TEST(StandInRefuses, AnAlgorithmThatWasPickedForSomethingElse) {
  for (const Row& row : reuses) {
    SCOPED_TRACE(row.reason);
    Call x(row.recipe);
    ASSERT_EQ(x.pick(), CUBLAS_STATUS_SUCCESS) << last_refusal();
    row.change(x);
    expect_refusal(row, x.start(), x);
    EXPECT_EQ(x.run(), "");
  }
}

TEST(StandInRefuses, ScalePaddingThatIsNotZeroWhenTheWorkRuns) {
  // B has 8 columns of 2 blocks. These are block 2 of column 0, block 0 of column 8, and the last byte.
  for (int offset : {2, 8 * 16, 511}) {
    Call x(mxfp8);
    ASSERT_EQ(x.run(), "");
    static_cast<uint8_t*>(x.b_scale)[offset] = 1;
    EXPECT_EQ(x.replay(),
              "cublasLtMatmul: byte " + std::to_string(offset) + " of the scale of B is padding, but not zero");
  }
}

}  // namespace
}  // namespace scant::test::cublaslt
