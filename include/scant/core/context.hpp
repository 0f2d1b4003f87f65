// What an op runs with: a device, threads, scratch memory and the back ends to choose from.
#pragma once

#include <atomic>
#include <cstdint>
#include <utility>

#include "scant/core/backend.hpp"
#include "scant/core/buffer.hpp"
#include "scant/core/executor.hpp"
#include "scant/core/status.hpp"

namespace scant {

// Scratch memory that the caller lends, at any alignment. With none, a CPU context owns one that grows as needed.
struct Workspace {
  void* data = nullptr;
  int64_t bytes = 0;
};

class Context;

namespace detail {

class ContextState {
 public:
  static constexpr int max_backends = 16;

  ContextState(Device device, const Executor& executor, const Workspace& lent)
      : device_(device), executor_(executor), lent_(lent) {}

  // False if the context is full.
  bool add(const Backend& backend) {
    if (count_ == max_backends) return false;
    backends_[count_++] = backend;
    return true;
  }

  Device device() const { return device_; }
  const Executor& executor() const { return executor_; }
  const Backend* begin() const { return backends_; }
  const Backend* end() const { return backends_ + count_; }

  // Calls use(memory) with `bytes` of scratch. The need includes a cache line of slack, which is spent on aligning it.
  template <class Use>
  Status with_scratch(const char* op, int64_t bytes, const Use& use) const {
    // Two calls that shared the scratch would give wrong numbers in silence.
    if (busy_.flag.exchange(true, std::memory_order_acquire)) {
      return refuse(op, "ctx is in use by another call, but serves one at a time; make a context for each thread");
    }
    Status status = make_room(op, bytes);
    if (status.ok()) {
      auto* memory = static_cast<uint8_t*>(lent_.data != nullptr ? lent_.data : owned_.data());
      use(bytes == 0 ? nullptr : memory + (0 - reinterpret_cast<uintptr_t>(memory)) % cache_line);
    }
    busy_.flag.store(false, std::memory_order_release);
    return status;
  }

 private:
  // A moved context starts idle.
  struct Busy {
    Busy() = default;
    Busy(Busy&& /*other*/) noexcept {}
    Busy& operator=(Busy&& /*other*/) noexcept { return *this; }
    std::atomic<bool> flag{false};
  };

  Status make_room(const char* op, int64_t bytes) const {
    if (lent_.data == nullptr) return owned_.reserve(op, bytes);
    if (bytes <= lent_.bytes) return {};
    return fail(StatusCode::out_of_memory, op, ": the workspace has ", lent_.bytes, " bytes, but this call needs ",
                bytes, "; a plan gives the size ahead");
  }

  Device device_;
  Executor executor_;
  Workspace lent_;
  mutable Buffer owned_;
  mutable Busy busy_;
  Backend backends_[max_backends];
  int count_ = 0;
};

const ContextState& state_of(const Context& ctx);

}  // namespace detail

// Made by a back end, as in cpu::context(). It serves one call at a time: give each calling thread its own.
class Context {
 public:
  explicit Context(detail::ContextState state) : state_(std::move(state)) {}

  Device device() const { return state_.device(); }
  int threads() const { return detail::worker_count(state_.executor()); }

  // Grows an owned workspace now, so that no later call that fits has to. With a lent one it only checks the size.
  Status reserve(int64_t bytes) {
    return state_.with_scratch("reserve", bytes, [](uint8_t* /*memory*/) {});
  }

 private:
  friend const detail::ContextState& detail::state_of(const Context& ctx);

  detail::ContextState state_;
};

inline const detail::ContextState& detail::state_of(const Context& ctx) { return ctx.state_; }

}  // namespace scant
