// The emulation of wgmma: its products, and the mistakes that it catches.
#include "emulator/cuda/harness.hpp"

namespace scant::test {
namespace {

using namespace detail::gpu;
using Wgmma = Emulator;

constexpr Grid warpgroup{1, 128, 8192};

float value_at(int row, int col) { return static_cast<float>((row * 7 + col * col + row * col) % 11 - 5); }

// value_at() as one swizzled panel of 64 x 64.
void fill_panel() {
  for (int i = thread_index(); i < 64 * 32; i += 128) {
    const int row = i / 32;
    store(shared_memory() + 128 * row + (4 * (i % 32) ^ 16 * (row % 8)),
          pack_bf16(value_at(row, i % 32 * 2), value_at(row, i % 32 * 2 + 1)));
  }
}

void publish_panel() {
  fill_panel();
  publish_to_wgmma();
  sync_block();
}

// The panel's first 16 columns times its third 16. `meanwhile` runs while the product is under way.
template <class Meanwhile>
void multiply(float (&d)[8][4], const Meanwhile& meanwhile) {
  const MatrixDescriptor panel(0, 8192);
  begin_wgmma();
  wgmma_shared<false, false>(d, panel, panel.advanced(64));
  commit_wgmma();
  meanwhile();
  wait_wgmma(d);
}

void multiply() {
  float d[8][4] = {};
  multiply(d, [] {});
}

TEST_F(Wgmma, MultipliesFromSharedMemoryAndFromRegisters) {
  auto* out = allocate<float>(64 * 64);
  ASSERT_EQ(run(warpgroup,
                [=] {
                  publish_panel();
                  const int row = thread_index() / 32 * 16 + thread_index() % 32 / 4;
                  const int col = thread_index() % 4 * 2;
                  float d[8][4] = {};
                  multiply(d, [] {});
                  Words<4> a{};
                  for (int j = 0; j < 4; ++j)
                    a.at[j] = pack_bf16(value_at(col + j / 2 * 8, row + j % 2 * 8),
                                        value_at(col + j / 2 * 8 + 1, row + j % 2 * 8));
                  begin_wgmma(d);
                  wgmma_registers<false>(d, a, MatrixDescriptor(16 * 128, 8192));
                  commit_wgmma();
                  wait_wgmma(d);
                  for (int i = 0; i < 32; ++i)
                    store(out + (row + i % 4 / 2 * 8) * 64 + i / 4 * 8 + col + i % 2, d[i / 4][i % 4]);
                }),
            cudaSuccess);
  const std::vector<float> got = download(out, 64 * 64);
  for (int i = 0; i < 64 * 64; ++i) {
    float want = 0;
    for (int k = 0; k < 16; ++k)
      want += value_at(i / 64, k) * value_at(i % 64, 32 + k) + value_at(k, i / 64) * value_at(16 + k, i % 64);
    ASSERT_EQ(got[static_cast<std::size_t>(i)], want) << i;
  }
}

TEST_F(Wgmma, NeedsItsOperandsPublishedAndThenABarrier) {
  const auto too_early = [] {
    publish_to_wgmma();
    fill_panel();
    sync_block();
    multiply();
  };
  EXPECT_TRUE(faulted(run(warpgroup, too_early), cudaErrorLaunchFailure, "publish_to_wgmma"));
  const auto no_barrier = [] {
    fill_panel();
    publish_to_wgmma();
    multiply();
  };
  EXPECT_TRUE(faulted(run(warpgroup, no_barrier), cudaErrorLaunchFailure, "race"));
}

TEST_F(Wgmma, OwnsItsAccumulatorsAndOperandsUntilTheWait) {
  const auto writes_sum = [] {
    publish_panel();
    float d[8][4] = {};
    multiply(d, [&] { d[7][3] = 0; });
  };
  EXPECT_TRUE(faulted(run(warpgroup, writes_sum), cudaErrorLaunchFailure, "an accumulator was written"));
  const auto writes_operand = [] {
    publish_panel();
    float d[8][4] = {};
    multiply(d, [] {
      if (thread_index() == 100) store<uint32_t>(shared_memory() + 64, 0);
    });
  };
  EXPECT_TRUE(faulted(run(warpgroup, writes_operand), cudaErrorLaunchFailure, "race"));
}

TEST_F(Wgmma, IsIllegalWithoutSm90aOrOutOfOrder) {
  const auto sound = [] {
    publish_panel();
    multiply();
  };
  EXPECT_EQ(run(warpgroup, sound), cudaSuccess);
  EXPECT_TRUE(faulted(run(warpgroup, [] { commit_wgmma(); }), cudaErrorIllegalInstruction, "out of order"));
  emulate({100});
  EXPECT_TRUE(faulted(run(warpgroup, sound), cudaErrorIllegalInstruction, "sm_90a"));
}

}  // namespace
}  // namespace scant::test
