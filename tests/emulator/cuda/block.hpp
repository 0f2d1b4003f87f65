// Runs a kernel, one block at a time and with a fiber for each thread. A lane runs until it needs its warp, and a warp
// until it needs its block, so a missing barrier meets the most uneven schedule there is.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "emulator/cuda/banks.hpp"
#include "emulator/cuda/fault.hpp"
#include "emulator/cuda/fiber.hpp"
#include "emulator/cuda/memory.hpp"
#include "emulator/cuda/mma.hpp"
#include "emulator/cuda/races.hpp"
#include "emulator/cuda/site.hpp"
#include "emulator/cuda/sm90a.hpp"
#include "fixture/fixture.hpp"
#include "scant/cuda/arch/words.hpp"

namespace scant::test::emulator {

inline constexpr int max_threads = 1024;

struct Launch {
  std::function<void()> kernel;
  detail::gpu::Grid grid;
  const Memory* memory = nullptr;
  int device = 0;
  int sm = 0;  // that the kernel is compiled for
  bool reverse_order = false;
  bool has_wgmma = false;
  std::vector<GlobalRead>* reads = nullptr;  // where to trace them, if anywhere
};

// The grid must be legal, and calls must not overlap.
Fault run_kernel(const Launch& launch, BankCounts& counts);

// Where a thread waits for others.
enum class Stop : uint8_t { shuffle, ballot, load_matrices, load_transposed, mma_bf16, mma_f16, wgmma, barrier, end };

struct AsyncCopy {
  const void* from;
  int offset;  // in shared memory
  int size;
  int bytes;  // that are read
  int64_t group;
  int waits;  // the thread's, when it started
};

struct Thread {
  Fiber fiber;
  int index = 0;
  Stop stop = Stop::end;
  Site site;                      // of its last call that can trap
  std::vector<AsyncCopy> copies;  // in flight, oldest first
  int64_t groups = 0;             // committed
  int waits = 0;                  // for copies, in this kernel
  bool is_early = false;          // its kernel starts early, and it has not waited
  bool reads_early = false;       // it has called allow_early_reads()
  WgmmaBatch wgmma;
};

// What the lanes of the running warp hand to a collective.
struct Operands {
  Fragments fragments;
  uint32_t values[32];
  int sources[32];  // a lane, or an offset in shared memory
  uint32_t* results[32];
  WgmmaBatch* batches[32];
};

// From the lowest byte that a kernel has written to the highest.
struct Written {
  void add(uintptr_t address, uintptr_t bytes) {
    if (address < begin) begin = address;
    if (address + bytes > end) end = address + bytes;
  }
  bool holds(uintptr_t address) const { return address >= begin && address < end; }

  uintptr_t begin = UINTPTR_MAX;
  uintptr_t end = 0;
};

// The running block, as the emulated PTX wrappers see it.
class Block {
 public:
  Thread& thread() { return *thread_; }
  int lane() const { return thread_->index & 31; }

  // Returns when all threads of the warp or block have reached the stop, and its collective is done.
  void stop_at(Stop stop, Site site) {
    Thread& self = *thread_;
    self.stop = stop;
    self.site = site;
    if (lane() == last_lane_) return stop_warp();
    thread_ += step_;
    self.fiber.switch_to(thread_->fiber);
  }

  Fault run(const Launch& launched);

  const Launch* launch = nullptr;
  uint32_t index = 0;
  uint8_t* shared = nullptr;
  Operands operands{};
  Races races;
  Banks banks;
  Allocation recent[4];  // the allocations that passed the last checks
  Written written;
  Written last_written;  // by the kernel before

 private:
  static void run_thread();
  void run_block();
  void stop_warp();
  void run_collective(Stop stop);

  Thread threads_[max_threads];
  Fiber host_;
  Thread* thread_ = nullptr;
  Thread* first_ = nullptr;  // in the order of running
  Thread* last_ = nullptr;
  int step_ = 1;
  int last_lane_ = 31;
  int started_ = 0;  // fibers that wait at the end of a kernel, or at their entry
  Fault fault_;
};

// Null outside a kernel.
inline Block* running_block = nullptr;

}  // namespace scant::test::emulator
