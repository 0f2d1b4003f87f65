// What the stand-in accepts on each card, its handles and counts, and the settings of Emulation.
#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <thread>

#include "emulator/cublaslt/harness.hpp"

namespace scant::test::cublaslt {
namespace {

constexpr cublasStatus_t success = CUBLAS_STATUS_SUCCESS, not_supported = CUBLAS_STATUS_NOT_SUPPORTED;

Emulation refusing(Emulation::Refusal when) {
  Emulation emulation;
  emulation.refusal = when;
  return emulation;
}

TEST(StandIn, RunsEachRecipeOnItsCardsOnly) {
  const std::pair<Recipe, std::string> rows[] = {{dense, " 80 86 89 90 100 103 120"},
                                                 {tensorwise, " 89 90 100 103 120"},
                                                 {rowwise, " 90"},
                                                 {groups, " 90"},
                                                 {squares, " 90"},
                                                 {mxfp8, " 100 103 120"},
                                                 {nvfp4, " 100 103 120"}};
  for (const auto& [recipe, expected] : rows) {
    std::string cards;
    for (int sm : {80, 86, 89, 90, 100, 103, 120}) {
      Call x(recipe, card(sm), {64, 8, 64});
      if (x.pick() != not_supported && x.run().empty()) cards += " " + std::to_string(sm);
    }
    EXPECT_EQ(cards, expected) << name_of(recipe.a_mode);
  }
}

TEST(StandIn, RunsEachRecipeFromItsFirstVersion) {
  const std::pair<Recipe, int> rows[] = {{{CUDA_R_8F_E4M3, scalar, scalar, 89}, 120103},
                                         {rowwise, 120900},
                                         {squares, 120900},
                                         {mxfp8, 120800},
                                         {nvfp4, 120800}};
  for (const auto& [recipe, version] : rows) {
    SCOPED_TRACE(name_of(recipe.a_mode));
    EXPECT_EQ(Call(recipe, card(recipe.sm, version)).run(), "");
    Call older(recipe, card(recipe.sm, version - 1));
    EXPECT_EQ(older.lt.version(), static_cast<size_t>(version - 1));
    EXPECT_NE(older.run().find("needs cuBLAS"), std::string::npos);
  }
}

TEST(StandIn, AcceptsTheSmallestLegalSizes) {
  EXPECT_EQ(Call(dense, Sizes{1, 1, 1}).run(), "");
  EXPECT_EQ(Call(tensorwise, Sizes{4, 1, 16}).run(), "");
  EXPECT_EQ(Call(groups, Sizes{8, 8, 16}).run(), "");
  EXPECT_EQ(Call({CUDA_R_8F_E4M3, vec128, blk128, 90}, Sizes{8, 4, 16}).run(), "");
  EXPECT_EQ(Call(mxfp8, Sizes{4, 1, 16}).run(), "");
  EXPECT_EQ(Call(nvfp4, Sizes{4, 1, 32}).run(), "");
}

TEST(StandIn, AcceptsFp8ThatIsNotTnOnSm100) {
  Call x(mxfp8, Sizes{64, 8, 64});
  x.set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_N);
  EXPECT_EQ(x.run(), "");
}

TEST(StandIn, AcceptsNoCWithAHostBetaOfZero) {
  Call x(tensorwise);
  x.c = nullptr;
  EXPECT_EQ(x.run(), "");
}

TEST(StandIn, NeedsTheAlignmentItWasToldButAtLeast16ForFp8) {
  Call x(tensorwise);
  x.a = x.allocate(2048) + 16;
  x.prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, uint32_t{16});
  EXPECT_EQ(x.run(), "");
  x.prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, uint32_t{8});
  EXPECT_EQ(x.pick(), not_supported);
  x.prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, uint32_t{0});
  EXPECT_EQ(x.pick(), CUBLAS_STATUS_INVALID_VALUE);
}

TEST(StandIn, PicksForTheActualPointersWhenGivenNoAlgorithm) {
  Call x(tensorwise);
  x.algorithm = nullptr;
  x.a = x.allocate(2048) + 16;
  EXPECT_EQ(x.start(), success);
  EXPECT_EQ(x.counts.heuristics, 1);
  x.a += 8;
  EXPECT_EQ(x.start(), not_supported);
  EXPECT_EQ(x.counts.matmuls, 2);
}

TEST(StandIn, AsksForWorkspaceUpToTheLimitAndOverwritesIt) {
  Call x(dense);
  ASSERT_EQ(x.run(), "");
  const size_t asked = x.result.workspaceSize;
  EXPECT_GT(asked, 1000U);
  EXPECT_EQ(std::count(x.workspace, x.workspace + asked, 0), 0);
  x.resize({64, 64, 64});
  ASSERT_EQ(x.pick(), success);
  EXPECT_GT(x.result.workspaceSize, asked);

  x.prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{0});
  x.workspace = nullptr;
  x.workspace_bytes = 0;
  EXPECT_EQ(x.run(), "");
}

TEST(StandIn, FindsNoAlgorithmWhenSetTo) {
  EXPECT_EQ(Call(dense, refusing(Emulation::Refusal::always)).pick(), not_supported);
  {
    Call x(dense, refusing(Emulation::Refusal::with_bias));
    EXPECT_EQ(x.pick(), success);
    x.add_bias(x.allocate(64));
    EXPECT_EQ(x.pick(), not_supported);
  }
  Call x(dense, refusing(Emulation::Refusal::without_workspace));
  EXPECT_EQ(x.pick(), success);
  x.prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{0});
  EXPECT_EQ(x.pick(), not_supported);
}

TEST(StandIn, RefusesByCountWhenSetTo) {
  Emulation emulation = refusing(Emulation::Refusal::always);
  emulation.refuses_by_count = true;
  Call x(dense, emulation);
  EXPECT_EQ(x.pick(), success);
  EXPECT_EQ(x.found, 0);
  EXPECT_EQ(x.result.state, not_supported);
  EXPECT_NE(last_refusal(), "");
  x.algorithm = nullptr;
  EXPECT_EQ(x.start(), not_supported);
}

TEST(StandIn, ReusesAnAlgorithmAtOtherSizesUnlessSetNotTo) {
  for (bool one_size : {false, true}) {
    Emulation emulation;
    emulation.algorithms_fit_one_size = one_size;
    Call x(tensorwise, emulation);
    ASSERT_EQ(x.run(), "");
    x.resize({16, 3, 64});
    EXPECT_EQ(x.start(), one_size ? not_supported : success);
  }
}

TEST(StandIn, FailsALegalMatmulWhenSetTo) {
  Emulation emulation;
  emulation.matmul_status = CUBLAS_STATUS_INTERNAL_ERROR;
  Call x(dense, emulation);
  ASSERT_EQ(x.pick(), success);
  EXPECT_EQ(x.start(), CUBLAS_STATUS_INTERNAL_ERROR);
  EXPECT_TRUE(x.queue.empty());
}

TEST(StandIn, UsesTheCallersStreamAndReportsItsError) {
  Call x(dense);
  auto* const stream = cudaStreamPerThread;
  x.enqueue_status = cudaErrorInvalidResourceHandle;
  ASSERT_EQ(x.pick(), success);
  EXPECT_EQ(x.start(stream), CUBLAS_STATUS_EXECUTION_FAILED);
  EXPECT_EQ(x.stream, stream);
  EXPECT_NE(last_refusal().find("cudaErrorInvalidResourceHandle"), std::string::npos);
}

TEST(StandIn, DestroysAHandleOnceAndOnItsOwnDevice) {
  Call x(dense);
  cublasLtHandle_t second = nullptr;
  x.current = 1;
  ASSERT_EQ(x.lt.create(&second), success);
  EXPECT_EQ(x.counts.allocations, 2);
  EXPECT_NE(x.lt.destroy(x.handle), success);
  EXPECT_EQ(live_handles(), 2);
  EXPECT_EQ(x.lt.destroy(second), success);
  EXPECT_EQ(last_refusal(), "");
  EXPECT_EQ(x.lt.destroy(second), CUBLAS_STATUS_NOT_INITIALIZED);
  EXPECT_EQ(live_handles(), 1);
}

TEST(StandIn, KeepsHandlesAndRefusalsOfThreadsApart) {
  const auto nothing = [] {};
  const auto lt = install({{}, [] { return 0; }, nullptr, nullptr, nothing, nothing, nothing});
  ASSERT_NE(lt.create(nullptr), success);
  std::atomic<int> failures{0};
  const auto churn = [&] {
    for (int i = 0; i < 2000; ++i) {
      cublasLtHandle_t handle = nullptr;
      failures += lt.create(&handle) != success || lt.destroy(handle) != success;
    }
  };
  std::thread first(churn), second(churn);
  first.join();
  second.join();
  EXPECT_EQ(failures, 0);
  EXPECT_EQ(live_handles(), 0);
  EXPECT_NE(last_refusal(), "");
}

}  // namespace
}  // namespace scant::test::cublaslt
