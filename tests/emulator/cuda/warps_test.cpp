#include <algorithm>
#include <numeric>

#include "emulator/cuda/harness.hpp"
#include "support/random.hpp"

namespace scant::test {
namespace {

using namespace detail::gpu;
using Warps = EmulatorInBothOrders;
using Mma = void (*)(float (&)[4], const Words<4>&, uint32_t, uint32_t, CallSite);

INSTANTIATE_TEST_SUITE_P(Order, Warps, testing::Bool());

TEST_P(Warps, EachWarpRunsAsFarAsItCanInTheChosenOrder) {
  int* clock = upload<int>({0});
  int* times = allocate<int>(128);
  const auto body = [=] {
    shuffle_xor(0, 1);
    const int now = load<int>(clock);
    store(clock, now + 1);
    store(times + static_cast<int>(block_index()) * block_threads() + thread_index(), now);
  };
  ASSERT_EQ(run({2, 64}, body), cudaSuccess);
  std::vector<int> want(128);
  std::iota(want.begin(), want.end(), 0);
  if (GetParam()) std::reverse(want.begin(), want.end());
  EXPECT_EQ(download(times, 128), want);
}

TEST_P(Warps, ShufflesAndABarrierReduceTheLargestBlock) {
  auto* sums = allocate<uint32_t>(3);
  const auto warp_sum = [](uint32_t value) {
    for (int mask = 1; mask < 32; mask *= 2) value += shuffle_xor(value, mask);
    return value;
  };
  const auto body = [=] {
    const int i = thread_index();
    const uint32_t part = warp_sum(static_cast<uint32_t>(i) + block_index() * grid_blocks());
    if (i % 32 == 0) store(shared_memory() + i / 8, part);
    sync_block();
    if (i < 32) store(sums + block_index(), warp_sum(load<uint32_t>(shared_memory() + 4 * i)));
  };
  ASSERT_EQ(run({3, 1024, 128}, body), cudaSuccess);
  EXPECT_EQ(download(sums, 3), (std::vector<uint32_t>{523776, 523776 + 3 * 1024, 523776 + 6 * 1024}));
}

TEST_P(Warps, LanesMustMeetInTheSameCollective) {
  const auto two_kinds = [] {
    if (thread_index() == 5) load_matrices(shared_memory());
    shuffle_xor(0, 1);
  };
  EXPECT_TRUE(faulted(run({1, 32, 16}, two_kinds), cudaErrorIllegalInstruction, "different collectives"));
  const auto two_places = [] {
    if (thread_index() < 16) shuffle_xor(0, 1);
    if (thread_index() >= 16) shuffle_xor(0, 1);
  };
  EXPECT_TRUE(faulted(run({}, two_places), cudaErrorIllegalInstruction, "different collectives"));
}

TEST_P(Warps, ALaneThatNeverJoinsIsADeadlock) {
  for (const bool barrier : {false, true}) {
    const auto body = [=] {
      if (thread_index() != 7) shuffle_xor(0, 1);
      if (barrier) sync_block();
    };
    EXPECT_TRUE(faulted(run({}, body), cudaErrorLaunchTimeout, "deadlock"));
  }
}

TEST_P(Warps, EveryThreadMustReachTheSameBarrier) {
  for (const int staying : {1, 32, 63}) {
    const auto body = [=] {
      if (thread_index() < staying) sync_block();
    };
    EXPECT_TRUE(faulted(run({1, 64}, body), cudaErrorLaunchFailure, "a barrier is skipped"));
  }
  const auto two_places = [] {
    if (thread_index() < 32) sync_block();
    if (thread_index() >= 32) sync_block();
  };
  EXPECT_TRUE(faulted(run({1, 64}, two_places), cudaErrorLaunchFailure, "different barriers"));
  EXPECT_EQ(run({1, 64}, [] { sync_block(); }), cudaSuccess);
}

TEST_P(Warps, LoadMatricesGivesEachLaneItsWordOfEachMatrix) {
  auto* got = allocate<uint32_t>(128);
  const auto body = [=] {
    const auto lane = static_cast<uint32_t>(thread_index());
    uint8_t* row = shared_memory() + 16 * (lane * 5 % 32);
    store(row, Words<4>{{4 * lane, 4 * lane + 1, 4 * lane + 2, 4 * lane + 3}});
    sync_block();
    store(got + 4 * lane, load_matrices(row));
  };
  ASSERT_EQ(run({1, 32, 512}, body), cudaSuccess);
  std::vector<uint32_t> want;
  for (uint32_t lane = 0; lane < 32; ++lane) {
    for (uint32_t j = 0; j < 4; ++j) want.push_back(4 * (8 * j + lane / 4) + lane % 4);
  }
  EXPECT_EQ(download(got, 128), want);
}

// The tables of the PTX manual for m16n8k16, with matrices in row-major order.
void multiply(Mma mma, uint32_t (*pack)(float, float), const float* a, const float* b, float* c) {
  const int g = thread_index() / 4;
  const int t = thread_index() % 4;
  const auto of_a = [=](int j, int h) { return load<float>(a + (g + 8 * (j % 2)) * 16 + 2 * t + h + 8 * (j / 2)); };
  const auto of_b = [=](int j, int h) { return load<float>(b + (2 * t + h + 8 * j) * 8 + g); };
  const auto in_c = [=](int i) { return c + (g + 8 * (i / 2)) * 8 + 2 * t + i % 2; };
  Words<4> words{};
  float sums[4];
  for (int j = 0; j < 4; ++j) {
    words.at[j] = pack(of_a(j, 0), of_a(j, 1));
    sums[j] = load<float>(in_c(j));
  }
  mma(sums, words, pack(of_b(0, 0), of_b(0, 1)), pack(of_b(1, 0), of_b(1, 1)), {});
  for (int i = 0; i < 4; ++i) store(in_c(i), sums[i]);
}

TEST_P(Warps, MmaFollowsTheFragmentTables) {
  Random random(1);
  const auto integers = [&](std::size_t count) {
    std::vector<float> values(count);
    for (float& value : values) value = static_cast<float>(random.between(-200, 200));
    return values;
  };
  const std::vector<float> a = integers(256), b = integers(128), c = integers(128);
  std::vector<float> want = c;
  for (std::size_t i = 0; i < 128; ++i) {
    for (std::size_t k = 0; k < 16; ++k) want[i] += a[i / 8 * 16 + k] * b[k * 8 + i % 8];
  }
  const float *on_a = upload(a), *on_b = upload(b);
  float *as_bf16 = upload(c), *as_f16 = upload(c);
  ASSERT_EQ(run({}, [=] { multiply(mma_bf16, pack_bf16, on_a, on_b, as_bf16); }), cudaSuccess);
  ASSERT_EQ(run({}, [=] { multiply(mma_f16, pack_f16, on_a, on_b, as_f16); }), cudaSuccess);
  EXPECT_EQ(download(as_bf16, 128), want);
  EXPECT_EQ(download(as_f16, 128), want);
}

TEST_P(Warps, MmaKeepsSubnormalsAndInfinityAndGivesTheCanonicalNan) {
  auto* got = allocate<uint32_t>(1);
  const auto sum_of_16 = [&](Mma mma, uint32_t a, uint32_t b) {
    const auto body = [=] {
      float c[4] = {};
      const uint32_t pair = a * 0x10001;
      mma(c, {{pair, pair, pair, pair}}, b * 0x10001, b * 0x10001, {});
      store(got, c[3]);
    };
    EXPECT_EQ(run({}, body), cudaSuccess);
    return download(got, 1)[0];
  };
  EXPECT_EQ(sum_of_16(mma_f16, 0x8003, 0x3C00), as_bits(-48 * 0x1p-24F));
  EXPECT_EQ(sum_of_16(mma_bf16, 0x0001, 0x3F80), as_bits(0x1p-129F));
  EXPECT_EQ(sum_of_16(mma_f16, 0x7C00, 0xBC00), 0xFF800000);
  EXPECT_EQ(sum_of_16(mma_f16, 0x7C00, 0), 0x7FFFFFFFU);
  EXPECT_EQ(sum_of_16(mma_bf16, 0xFFFF, 0), 0x7FFFFFFFU);
}

}  // namespace
}  // namespace scant::test
