#include "emulator/cuda/sm90a.hpp"

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "emulator/cuda/block.hpp"

namespace scant::test::emulator {
namespace {

using State = WgmmaBatch::State;

// 16 values along K, as pairs.
using OperandRow = uint32_t[8];

// Reads `count` rows from row `first` on. In memory, 16 bytes are 8 values of a row, or one of each of 8 if transposed.
void read_operand(uint64_t descriptor, bool transposed, int first, int count, OperandRow* rows) {
  Block& block = *running_block;
  for (int row = 0; row < count; row += transposed ? 8 : 1) {
    for (int k = 0; k < 16; k += transposed ? 1 : 8) {
      const int offset = wgmma_address(descriptor, transposed, first + row, k);
      if (offset + 16 > block.launch->grid.shared_bytes)
        trap(cudaErrorIllegalAddress, "wgmma reads byte ", offset, ", which is outside shared memory");
      block.races.read_by_wgmma(offset);
      if (!transposed) {
        std::memcpy(rows[row] + k / 2, block.shared + offset, 16);
        continue;
      }
      for (int i = 0; i < 8; ++i)
        std::memcpy(reinterpret_cast<uint8_t*>(rows[row + i]) + 2 * k, block.shared + offset + 2 * i, 2);
    }
  }
}

WgmmaBatch& own_batch(State wanted, const char* call) {
  WgmmaBatch& batch = running_block->thread().wgmma;
  if (batch.state != wanted)
    trap(cudaErrorIllegalInstruction, call, " is out of order: a batch is begun, filled, committed and waited for");
  return batch;
}

}  // namespace

int wgmma_address(uint64_t descriptor, bool transposed, int row, int k) {
  constexpr uint64_t fields = 0x3FFF'3FFF'3FFF;
  if ((descriptor & ~fields) != uint64_t{1} << 62U)
    trap(cudaErrorIllegalInstruction, "only descriptors with the 128-byte swizzle and no base offset are emulated");
  const auto field = [&](unsigned bit) { return static_cast<int>(descriptor >> bit & 0x3FFFU) * 16; };
  const int leading = field(16);
  const int stride = field(32);
  const int address = field(0) + (transposed ? row / 64 * leading + row % 64 * 2 + k / 8 * stride + k % 8 * 128
                                             : row / 8 * stride + row % 8 * 128 + k * 2);
  return address ^ (address >> 7 & 7) << 4;
}

void start_wgmma(const WgmmaProduct& product, Site site) {
  Block& block = *running_block;
  block.thread().site = site;
  if (!block.launch->has_wgmma) trap(cudaErrorIllegalInstruction, "only sm_90a has wgmma");
  if (block.launch->grid.threads % 128 != 0) trap(cudaErrorIllegalInstruction, "wgmma needs whole warpgroups");
  WgmmaBatch& batch = own_batch(State::open, "a wgmma");
  if (batch.products.empty()) {
    batch.sums.resize(static_cast<std::size_t>(product.columns / 2));
    std::memcpy(batch.sums.data(), product.d, 4 * batch.sums.size());
    std::memset(product.d, 0xFF, 4 * batch.sums.size());
  } else if (batch.products[0].d != product.d || batch.products[0].columns != product.columns) {
    trap(cudaErrorIllegalInstruction, "the products of a batch have different accumulators");
  }
  batch.products.push_back(product);
  batch.started = block.races.now();
}

void run_wgmma(WgmmaBatch* const (&lanes)[32], int warp) {
  const std::vector<WgmmaProduct>& products = lanes[0]->products;
  const auto alike = [](const WgmmaProduct& x, const WgmmaProduct& y) { return x.a == y.a && x.b == y.b; };
  for (const WgmmaBatch* lane : lanes) {
    if (!std::equal(products.begin(), products.end(), lane->products.begin(), lane->products.end(), alike))
      trap(cudaErrorIllegalInstruction, "the lanes of a warp give wgmma different descriptors");
  }
  for (std::size_t i = 0; i < products.size(); ++i) {
    const WgmmaProduct& product = products[i];
    OperandRow a[16];
    OperandRow b[128];
    if (!product.from_registers) read_operand(product.a, false, 16 * (warp % 4), 16, a);
    read_operand(product.b, product.from_registers, 0, product.columns, b);
    Fragments f{};
    for (int lane = 0; lane < 32; ++lane) {
      if (!product.adds) std::fill(lanes[lane]->sums.begin(), lanes[lane]->sums.end(), 0.0F);
      for (int j = 0; j < 4; ++j) {
        f.a[lane][j] = product.from_registers ? lanes[lane]->products[i].fragment.at[j]
                                              : a[lane / 4 + 8 * (j % 2)][lane % 4 + 4 * (j / 2)];
      }
    }
    for (int n = 0; n < product.columns / 8; ++n) {
      for (int lane = 0; lane < 32; ++lane) {
        for (int j = 0; j < 2; ++j) f.b[lane][j] = b[8 * n + lane / 4][lane % 4 + 4 * j];
        f.c[lane] = lanes[lane]->sums.data() + 4 * n;
      }
      product.f16 ? multiply_f16(f) : multiply_bf16(f);
    }
  }
}

void finish_wgmma(const float* d, Site site) {
  Block& block = *running_block;
  block.thread().site = site;
  WgmmaBatch& batch = own_batch(State::committed, "wait_wgmma()");
  if (batch.products.empty() || batch.products[0].d != d)
    trap(cudaErrorIllegalInstruction, "wait_wgmma() is not given the batch's accumulators");
  // So the operands are the same at the wait as they were at the start.
  if (batch.started != block.races.now()) trap(cudaErrorIllegalInstruction, "a wgmma across a barrier is not emulated");
  block.operands.batches[block.lane()] = &batch;
  block.stop_at(Stop::wgmma, site);
  const auto* bytes = reinterpret_cast<const uint8_t*>(d);
  if (std::any_of(bytes, bytes + 4 * batch.sums.size(), [](uint8_t byte) { return byte != 0xFF; }))
    trap(cudaErrorLaunchFailure, "an accumulator was written before wait_wgmma()");
  std::memcpy(batch.products[0].d, batch.sums.data(), 4 * batch.sums.size());
  batch.state = State::idle;
}

}  // namespace scant::test::emulator

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

using namespace test::emulator;

void publish_to_wgmma() { running_block->races.publish(running_block->thread().index); }

void open_wgmma_batch() {
  WgmmaBatch& batch = own_batch(State::idle, "begin_wgmma()");
  batch.state = State::open;
  batch.products.clear();
}

void commit_wgmma() { own_batch(State::open, "commit_wgmma()").state = State::committed; }

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
