// Finds races in shared memory whatever the schedule: between two barriers, a byte that one thread writes is no other's
// to touch. Lanes of one warp are no exception, as a collective does not order memory.
#pragma once

#include <cstdint>
#include <vector>

namespace scant::test::emulator {

// Each access traps if it races. It covers 1, 2, 4, 8 or 16 bytes.
class Races {
 public:
  // In place of a thread's index: ldmatrix hands one row to four lanes.
  static constexpr int several_threads = 1024;

  void begin_block(int shared_bytes);
  void pass_barrier();

  void read(int offset, int bytes, int thread);
  void write(int offset, int bytes, int thread);
  // An atomic belongs to no thread, so even its own thread needs a barrier before a plain access.
  void atomic(int offset, int thread);
  // A copy is a write that lasts, across barriers too, until it lands.
  void start_copy(int offset, int bytes, int thread);
  void land_copy(int offset, int bytes, int thread);

  // wgmma reads 16 bytes for a whole warpgroup, and sees only what their writer has published since.
  void publish(int thread) { published_[thread] = now_; }
  void read_by_wgmma(int offset);

  // It moves at each barrier.
  int32_t now() const { return now_; }

 private:
  // A stamp is the time of the last barrier plus who made the access. The clock never goes back, so that nothing has to
  // be cleared between blocks.
  static constexpr int32_t atomics = 1025;
  static constexpr int32_t tick = 2048;
  static constexpr int32_t in_flight = INT32_MAX - tick + 1;

  void claim(const char* access, int offset, int bytes, int thread, int32_t stamp);
  [[noreturn]] void report(const char* access, int offset, int bytes, int thread) const;

  std::vector<int32_t> writers_;
  std::vector<int32_t> readers_;
  int32_t published_[tick] = {};  // for each writer, the last time whose writes it has all published
  int32_t now_ = 0;
};

}  // namespace scant::test::emulator
