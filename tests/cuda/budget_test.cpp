// What the streaming kernel's speed depends on, as far as the emulator and its shapes can show it. The budgets of its
// machine code are in .ci/machine_code.awk, and the tests of bank conflicts beside those of the other kernels.
#include <algorithm>
#include <map>
#include <vector>

#include "cuda/machine.hpp"
#include "fixture/fixture.hpp"
#include "scant/cuda/gemm/stream_shape.hpp"
#include "support/assertions.hpp"
#include "support/gptq_oracle.hpp"

namespace scant::test {
namespace {

// What one block has read of a tensor.
struct BlockTraffic {
  int64_t bytes = 0;
  std::vector<int64_t> in_flight;  // at each of its waits
  std::vector<uint32_t> sectors;   // a bit for each byte
};

struct Traffic {
  Traffic(const std::vector<GlobalRead>& reads, const View& tensor) {
    const auto first = reinterpret_cast<uintptr_t>(tensor.data());
    const auto size = static_cast<std::size_t>(tensor.size() * size_of(tensor.dtype()));
    for (const GlobalRead& read : reads) {
      if (read.address - first >= size) continue;
      BlockTraffic& block = blocks[read.block];
      block.bytes += read.bytes;
      block.sectors.resize(size / 32 + 2);
      block.sectors[read.address / 32 - first / 32] |= ((1U << read.bytes) - 1) << read.address % 32;
      block.in_flight.resize(std::max(block.in_flight.size(), static_cast<std::size_t>(read.landed) + 1));
      for (int wait = read.started; wait < read.landed; ++wait)
        block.in_flight[static_cast<std::size_t>(wait)] += read.bytes;
    }
    for (const auto& [index, block] : blocks) {
      bytes += block.bytes;
      for (const uint32_t sector : block.sectors) {
        used += __builtin_popcount(sector);
        fetched += sector != 0 ? 32 : 0;
      }
    }
  }

  std::map<uint32_t, BlockTraffic> blocks;
  int64_t bytes = 0;
  int64_t used = 0;  // this and the next count each block's bytes once, as its L1 would
  int64_t fetched = 0;
};

void expect_traffic_within_budget(const Machine& machine, const PlacedMatmul& call) {
  const Planned planned(call);
  SCOPED_TRACE(testing::Message() << call.host << ", by " << planned.plan.kernel());
  machine.fixture().take_reads();
  const int64_t launches = machine.launches();
  const int64_t conflicts = machine.fixture().counts().bank_conflicts;
  ASSERT_TRUE(succeeded(planned.run(call)));
  EXPECT_EQ(machine.launches() - launches, 1);
  EXPECT_EQ(machine.fixture().counts().bank_conflicts, conflicts);

  const std::vector<GlobalRead> reads = machine.fixture().take_reads();
  const Traffic codes(reads, call.w.data());
  const Traffic scales(reads, call.w.scale());
  EXPECT_EQ(codes.bytes, call.w.data().size() * size_of(call.w.data().dtype())) << "each byte is read once";
  EXPECT_EQ(codes.used, codes.bytes);
  EXPECT_GE(100 * (codes.used + scales.used), 95 * (codes.fetched + scales.fetched));
  if (call.x.rows() > 16) return;  // the tensor cores then set the pace
  for (const auto& [index, block] : codes.blocks)
    EXPECT_GE(*std::max_element(block.in_flight.begin(), block.in_flight.end()),
              std::min<int64_t>(64 << 10, block.bytes));
}

// Each block has more than 64 KiB of codes.
TEST(StreamBudget, OfTrafficHolds) {
  Emulation emulation;
  emulation.multiprocessors = 2;
  emulation.traces_reads = true;
  Machine machine(emulation);
  for (const int bits : {2, 4, 8}) {
    const int64_t k = 10240 / bits;
    const Operand w =
        run_repack(machine, filled_layer({GptqFormat::gptq, bits, 128}, 128, k, 1, 0, 1).packed().operand_on(machine));
    for (const int64_t m : {1, bits == 4 ? 64 : 16}) {
      PlacedMatmul call(machine, {filled_matrix(bf16, m, k, 1), filled_matrix(bf16, 0, k, 0)});
      call.host_y = Grid(DType::f32, m, 128);
      call.y = call.target.place_output(call.host_y);
      call.w = w;
      expect_traffic_within_budget(machine, call);
    }
  }
  for (const Layout layout : {nvfp4, mxfp4, fp8_per_row, fp8_128x128}) {
    const int64_t k = layout.format == DType::e2m1 ? 2560 : 1280;
    PlacedMatmul call(machine, {filled_matrix(bf16, 8, k, 1), filled_matrix(layout, 128, k, 1)});
    call.repack_weight();
    expect_traffic_within_budget(machine, call);
  }
}

// N and K in Llama 2 and 3, Qwen2 7B and gpt-oss.
constexpr int64_t layer_sizes[][2] = {{4096, 4096},  {6144, 4096},  {1024, 4096},  {14336, 4096}, {4096, 14336},
                                      {11008, 4096}, {4096, 11008}, {5120, 5120},  {13824, 5120}, {3584, 3584},
                                      {18944, 3584}, {8192, 8192},  {28672, 8192}, {2880, 2880}};

// Summed over the layers, as a model would run them. A small layer alone may split further, or leave some of the card
// idle, where that is faster.
TEST(StreamBudget, OfBalanceAndPartialSumsHolds) {
  using namespace detail::gpu;
  constexpr StreamFormat formats[] = {{4, 2144, 8, 15}, {4, 2304, 16, 15}, {8, 4096, 16, 13}};  // GPTQ, NVFP4 and FP8
  for (const detail::gpu::Card& card : {detail::gpu::Card{90, 132, 0, 227 << 10}, {80, 108, 0, 163 << 10}}) {
    for (const StreamFormat& format : formats) {
      for (const int64_t m : {1, 8, 16, 32, 64}) {
        int64_t records = 0;
        int64_t longest = 0;  // the records of the busiest scheduler
        int64_t partial_bytes = 0;
        for (const auto& [n, k] : layer_sizes) {
          const StreamShape s = stream_shape(format, m, n, k, card);
          ASSERT_LE(s.blocks(), card.multiprocessors);
          records += n / 32 * s.k_tiles;
          longest += (s.share * s.row_warps() + 3) / 4;
          for (int first = 0; first < s.slabs; first += s.k_tiles) {
            const int blocks = (first + s.k_tiles - 1) / s.share - first / s.share + 1;
            partial_bytes += blocks > 1 ? blocks * s.part_bytes() : 0;
          }
        }
        SCOPED_TRACE(testing::Message() << "sm_" << card.sm << ", records of " << format.record_bytes << ", M " << m);
        EXPECT_GE(100 * records, 93 * longest * 4 * card.multiprocessors);
        EXPECT_LE(4 * partial_bytes, records * format.record_bytes);
      }
    }
  }
}

}  // namespace
}  // namespace scant::test
