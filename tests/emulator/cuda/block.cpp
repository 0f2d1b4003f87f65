#include "emulator/cuda/block.hpp"

#include <cstddef>
#include <cstring>
#include <memory>
#include <new>
#include <utility>

namespace scant::test::emulator {
namespace {

constexpr std::align_val_t shared_alignment{128};

struct FreeShared {
  void operator()(uint8_t* memory) const { ::operator delete(memory, shared_alignment); }
};

std::string place(Site site) {
  const char* slash = std::strrchr(site.file, '/');
  return sentence(slash != nullptr ? slash + 1 : site.file, ":", site.line);
}

std::string state_of(const Thread& thread) {
  constexpr const char* names[] = {"shuffle",  "ballot",  "load_matrices", "load_matrices_transposed",
                                   "mma_bf16", "mma_f16", "wait_wgmma",    "sync_block"};
  if (thread.stop == Stop::end) return sentence("thread ", thread.index, " has returned");
  return sentence("thread ", thread.index, " is in ", names[static_cast<int>(thread.stop)], " at ", place(thread.site));
}

bool is_collective(Stop stop) { return stop < Stop::barrier; }

[[noreturn]] void trap_on_stops(const Thread& a, const Thread& b) {
  const std::string states = sentence(state_of(a), ", but ", state_of(b));
  if (is_collective(a.stop) && is_collective(b.stop)) {
    trap(cudaErrorIllegalInstruction, "lanes are in different collectives: ", states);
  }
  if (is_collective(a.stop) || is_collective(b.stop)) trap(cudaErrorLaunchTimeout, "deadlock: ", states);
  trap(cudaErrorLaunchFailure,
       a.stop == b.stop ? "threads are at different barriers: " : "a barrier is skipped: ", states);
}

void expect_same_stop(const Thread& a, const Thread& b) {
  if (a.stop != b.stop || a.site.line != b.site.line) trap_on_stops(a, b);
}

}  // namespace

// A fiber outlives its kernel: it waits at the end of one for the next block, or the next launch.
void Block::run_thread() {
  Block& block = *running_block;
  try {
    for (;;) {
      block.thread().is_early = block.launch->grid.starts_early;
      block.thread().reads_early = false;
      block.thread().wgmma.state = WgmmaBatch::State::idle;
      block.thread().waits = 0;
      block.launch->kernel();
      // The next kernel would wait for this one alone.
      if (block.thread().is_early) trap(cudaErrorLaunchFailure, "it returns with no wait_for_last_kernel()");
      block.stop_at(Stop::end, {});
    }
  } catch (const Fault& fault) {
    const Thread& thread = block.thread();
    const std::string where = thread.site.line != 0 ? " at " + place(thread.site) : "";
    block.fault_ = {fault.error, sentence("block ", block.index, ", thread ", thread.index, where, ": ", fault.reason)};
  }
  block.thread().fiber.switch_to(block.host_);
}

// The last lane of a warp does the work, and picks who runs next.
void Block::stop_warp() {
  Thread& self = *thread_;
  Thread* const warp = &self - lane();
  for (int i = 0; i < 32; ++i) expect_same_stop(warp[i], self);
  banks.flush();
  if (is_collective(self.stop)) {
    run_collective(self.stop);
    thread_ -= 31 * step_;
  } else {
    expect_same_stop(*first_, self);
    if (thread_ != last_) {
      thread_ += step_;
    } else if (self.stop == Stop::barrier) {
      races.pass_barrier();
      thread_ = first_;
    } else {
      return self.fiber.switch_to(host_);
    }
  }
  self.fiber.switch_to(thread_->fiber);
}

void Block::run_collective(Stop stop) {
  if (stop == Stop::mma_bf16) return multiply_bf16(operands.fragments);
  if (stop == Stop::mma_f16) return multiply_f16(operands.fragments);
  if (stop == Stop::wgmma) return run_wgmma(operands.batches, thread_->index / 32);
  if (stop == Stop::shuffle) {
    for (int i = 0; i < 32; ++i) *operands.results[i] = operands.values[operands.sources[i]];
    return;
  }
  if (stop == Stop::ballot) {
    uint32_t votes = 0;
    for (uint32_t i = 0; i < 32; ++i) votes |= operands.values[i] << i;
    for (uint32_t* result : operands.results) *result = votes;
    return;
  }
  banks.count(operands.sources, 16);
  for (int row = 0; row < 32; ++row) {
    const uint8_t* from = shared + operands.sources[row];
    if (stop == Stop::load_transposed) {
      for (int g = 0; g < 8; ++g) {
        auto* pair = reinterpret_cast<uint8_t*>(operands.results[4 * g + row % 8 / 2] + row / 8);
        std::memcpy(pair + row % 2 * 2, from + 2 * g, 2);
      }
      continue;
    }
    uint32_t* const* lanes = operands.results + row % 8 * 4;
    for (int t = 0; t < 4; ++t) std::memcpy(lanes[t] + row / 8, from + 4 * t, 4);
  }
}

void Block::run_block() {
  std::memset(shared, 0xFF, static_cast<std::size_t>(launch->grid.shared_bytes));
  races.begin_block(launch->grid.shared_bytes);
  thread_ = first_;
  host_.switch_to(thread_->fiber);
  // A thread may end with copies in flight. They must not count as races in the next block.
  for (int i = 0; i < launch->grid.threads; ++i) {
    for (const AsyncCopy& copy : threads_[i].copies) races.land_copy(copy.offset, copy.size, i);
    threads_[i].copies.clear();
  }
}

Fault Block::run(const Launch& launched) {
  const detail::gpu::Grid& grid = launched.grid;
  for (; started_ < grid.threads; ++started_) {
    threads_[started_].index = started_;
    threads_[started_].fiber.start(run_thread, started_);
  }
  const std::unique_ptr<uint8_t, FreeShared> memory(
      static_cast<uint8_t*>(::operator new(static_cast<std::size_t>(grid.shared_bytes), shared_alignment)));
  shared = memory.get();
  launch = &launched;
  for (Allocation& allocation : recent) allocation = {};
  last_written = std::exchange(written, {});
  first_ = threads_;
  last_ = threads_ + grid.threads - 1;
  if (launched.reverse_order) std::swap(first_, last_);
  step_ = launched.reverse_order ? -1 : 1;
  last_lane_ = last_->index % 32;

  running_block = this;
  for (int64_t i = 0; i < grid.blocks && fault_.error == cudaSuccess; ++i) {
    index = static_cast<uint32_t>(launched.reverse_order ? grid.blocks - 1 - i : i);
    run_block();
  }
  running_block = nullptr;
  if (fault_.error != cudaSuccess) started_ = 0;  // the fibers are stuck in the kernel
  return std::exchange(fault_, {});
}

Fault run_kernel(const Launch& launch, BankCounts& counts) {
  // Kept for its stacks, and never destroyed, as a static object's destructor may still wait for work.
  static Block* const block = new Block;
  Fault fault = block->run(launch);
  counts = block->banks.take();
  return fault;
}

}  // namespace scant::test::emulator
