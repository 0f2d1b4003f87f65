#include "emulator/cuda/races.hpp"

#include <algorithm>
#include <cstddef>
#include <string>

#include "emulator/cuda/fault.hpp"

namespace scant::test::emulator {
namespace {

// The stamps of four bytes. Spelled as a vector, since the sanitizers' builds would not make one.
using Stamps [[gnu::vector_size(16), gnu::aligned(4), gnu::may_alias]] = int32_t;
using Halves [[gnu::vector_size(16)]] = int64_t;

Stamps& four(int32_t* stamps) { return *reinterpret_cast<Stamps*>(stamps); }

// Whether any of the stamps is from this side of the last barrier, and another's.
inline bool any_foreign(int32_t* stamps, int bytes, int32_t now, int32_t own) {
  if (bytes < 4) return std::any_of(stamps, stamps + bytes, [=](int32_t s) { return s >= now && s != own; });
  Stamps foreign{};
  for (int i = 0; i < bytes; i += 4) foreign |= (four(stamps + i) >= now) & (four(stamps + i) != own);
  const auto halves = reinterpret_cast<Halves>(foreign);
  return (halves[0] | halves[1]) != 0;
}

inline void fill(int32_t* stamps, int bytes, int32_t stamp) {
  if (bytes < 4) {
    stamps[0] = stamps[bytes - 1] = stamp;
  } else {
    for (int i = 0; i < bytes; i += 4) four(stamps + i) = Stamps{} + stamp;
  }
}

}  // namespace

void Races::begin_block(int shared_bytes) {
  const auto size = std::max(writers_.size(), static_cast<std::size_t>(shared_bytes));
  writers_.resize(size);
  readers_.resize(size);
  pass_barrier();
}

void Races::pass_barrier() {
  now_ += tick;
  if (now_ < in_flight) return;
  for (int32_t& stamp : writers_) stamp = stamp >= in_flight ? stamp : 0;
  std::fill(readers_.begin(), readers_.end(), 0);
  std::fill_n(published_, tick, 0);
  now_ = tick;
}

void Races::read(int offset, int bytes, int thread) {
  const int32_t now = now_;
  const int32_t own = now + thread;
  const int32_t many = now + several_threads;
  if (any_foreign(writers_.data() + offset, bytes, now, own)) report("read", offset, bytes, thread);
  int32_t* readers = readers_.data() + offset;
  if (own == many || !any_foreign(readers, bytes, now, own)) return fill(readers, bytes, own);
  if (bytes < 4) {
    for (int i = 0; i < bytes; ++i) readers[i] = readers[i] >= now && readers[i] != own ? many : own;
  } else {
    for (int i = 0; i < bytes; i += 4) {
      four(readers + i) = own + ((four(readers + i) >= now) & (four(readers + i) != own) & (many - own));
    }
  }
}

void Races::claim(const char* access, int offset, int bytes, int thread, int32_t stamp) {
  if (any_foreign(writers_.data() + offset, bytes, now_, now_ + thread) ||
      any_foreign(readers_.data() + offset, bytes, now_, now_ + thread)) {
    report(access, offset, bytes, thread);
  }
  fill(writers_.data() + offset, bytes, stamp);
  if (published_[thread] == now_) published_[thread] -= tick;
}

void Races::write(int offset, int bytes, int thread) { claim("write", offset, bytes, thread, now_ + thread); }
void Races::start_copy(int offset, int bytes, int thread) { claim("copy", offset, bytes, thread, in_flight + thread); }

void Races::land_copy(int offset, int bytes, int thread) {
  fill(writers_.data() + offset, bytes, now_ + thread);
  if (published_[thread] == now_) published_[thread] -= tick;
}

void Races::read_by_wgmma(int offset) {
  read(offset, 16, several_threads);
  for (int i = 0; i < 16; i += 4) {
    const int32_t stamp = writers_[static_cast<std::size_t>(offset) + static_cast<std::size_t>(i)];
    if (stamp - stamp % tick <= published_[stamp % tick]) continue;
    trap(cudaErrorLaunchFailure, "wgmma reads byte ", offset + i, ", which thread ", stamp % tick,
         " wrote with no publish_to_wgmma() after it");
  }
}

void Races::atomic(int offset, int thread) {
  int32_t* writers = writers_.data() + offset;
  if (!any_foreign(writers, 4, now_, now_ + atomics) &&
      !any_foreign(readers_.data() + offset, 4, now_, now_ + thread)) {
    return fill(writers, 4, now_ + atomics);
  }
  // Either a race, or it follows the thread's own plain write, and the word stays closed to the atomics of others.
  claim("atomic", offset, 4, thread, now_ + thread);
}

void Races::report(const char* access, int offset, int bytes, int thread) const {
  const auto foreign = [&](int32_t stamp) { return stamp >= now_ && stamp != now_ + thread; };
  auto stamp = std::find_if(writers_.begin() + offset, writers_.begin() + offset + bytes, foreign);
  const bool written = stamp != writers_.begin() + offset + bytes;
  if (!written) stamp = std::find_if(readers_.begin() + offset, readers_.begin() + offset + bytes, foreign);
  const int32_t who = *stamp % tick;
  const std::string other = who == several_threads ? "several threads"
                            : who == atomics       ? "an atomic"
                                                   : sentence("thread ", who);
  trap(cudaErrorLaunchFailure, "race in shared memory: this ", access, " of ", bytes, " bytes at byte ", offset,
       *stamp >= in_flight
           ? sentence(" meets a copy that ", other, " has not waited for")
           : sentence(" meets what ", other, written ? " wrote" : " read", ", with no barrier between them"));
}

}  // namespace scant::test::emulator
