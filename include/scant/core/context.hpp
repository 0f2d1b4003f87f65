// What an op runs with: a device, threads, scratch memory and the back ends to choose from.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>

#include "scant/core/backend.hpp"
#include "scant/core/buffer.hpp"
#include "scant/core/executor.hpp"
#include "scant/core/overlap.hpp"
#include "scant/core/status.hpp"

namespace scant {

// Scratch memory that the caller lends, at any alignment. With none, a CPU context owns one that grows as needed.
// On a device it is that device's memory, and never grows, since graphs point into it. An op that takes
// a workspace refuses a tensor that shares a byte with any of it.
struct Workspace {
  void* data = nullptr;
  int64_t bytes = 0;
};

class Context;

namespace detail {

// What cuBLASLt asks of its workspace.
inline constexpr int64_t device_alignment = 256;

class ContextState {
 public:
  static constexpr int max_backends = 32;

  using DeviceState = std::unique_ptr<void, void (*)(void*)>;

  ContextState(Device device, const Executor& executor, const Workspace& lent, DeviceState state = {nullptr, nullptr})
      : device_(device), executor_(executor), lent_(lent), device_state_(std::move(state)) {}

  // False if the context is full. `held` is what the back end points into, and lives as long as the context.
  bool add(const Backend& backend, std::shared_ptr<const void> held = nullptr) {
    if (count_ == max_backends) return false;
    held_[count_] = std::move(held);
    backends_[count_++] = backend;
    return true;
  }

  void name_chip(std::string_view chip) { chip_ = Text().add(chip); }

  Device device() const { return device_; }
  std::string_view chip() const { return chip_.c_str(); }
  const Executor& executor() const { return executor_; }
  const void* device_state() const { return device_state_.get(); }
  // These two leave out the temporaries.
  int64_t lent_bytes() const { return lent_.data != nullptr ? lent_.bytes - held() : 0; }
  Footprint lent() const {
    return {static_cast<uint8_t*>(lent_.data) + (lent_bytes() > 0 ? held() : 0), max(lent_bytes(), 0)};
  }
  int64_t scratch_alignment() const { return device_.kind() == DeviceKind::cpu ? cache_line : device_alignment; }
  const Backend* begin() const { return backends_; }
  const Backend* end() const { return backends_ + count_; }

  // Returns use(memory), with `bytes` of scratch. The need includes scratch_alignment() bytes to spend on aligning it.
  template <class Use>
  Status with_scratch(const char* op, int64_t bytes, const Use& use) const {
    // Two calls that shared the scratch would give wrong numbers in silence.
    if (busy_.flag.exchange(true, std::memory_order_acquire)) return in_use(op);
    Status status = [&]() -> Status {
      SCANT_DETAIL_TRY(make_room(op, held() + bytes));
      auto* memory = static_cast<uint8_t*>(lent_.data != nullptr ? lent_.data : owned_.data());
      return use(bytes == 0 ? nullptr : aligned_up(memory + held(), scratch_alignment()));
    }();
    busy_.flag.store(false, std::memory_order_release);
    return status;
  }

  // The same for an op that is made of others, whose scratch meanwhile lies behind its `bytes` of temporaries.
  template <class Use>
  Status with_temporaries(const char* op, int64_t bytes, const Use& use) const {
    uint8_t* memory = nullptr;
    SCANT_DETAIL_TRY(with_scratch(op, bytes, [&](uint8_t* scratch) {
      if (held() != 0) return in_use(op);
      memory = scratch;
      busy_.held.store(bytes, std::memory_order_relaxed);
      return Status();
    }));
    Status status = use(memory);
    outgrown_ = Buffer();
    busy_.held.store(0, std::memory_order_release);
    return status;
  }

 private:
  // A moved context starts idle.
  struct Busy {
    Busy() = default;
    Busy(Busy&& /*other*/) noexcept {}
    Busy& operator=(Busy&& /*other*/) noexcept { return *this; }
    std::atomic<bool> flag{false};
    std::atomic<int64_t> held{0};  // by temporaries, at the workspace's start
  };

  int64_t held() const { return busy_.held.load(std::memory_order_acquire); }

  static Status in_use(const char* op) {
    return refuse(op, "ctx is in use by another call, but serves one at a time; make a context for each thread");
  }

  Status make_room(const char* op, int64_t bytes) const {
    if (lent_.data == nullptr && device_.kind() == DeviceKind::cpu) {
      if (held() != 0 && bytes > owned_.size() && outgrown_.data() == nullptr) outgrown_ = std::move(owned_);
      return owned_.reserve(op, bytes);
    }
    const int64_t room = lent_bytes() + held();
    if (bytes <= room) return {};
    return fail(StatusCode::out_of_memory, op, ": the workspace has ", room, " bytes, but this call needs ", bytes,
                held() != 0 ? " or more" : "", "; the op's plan or explanation gives the size ahead");
  }

  Device device_;
  Executor executor_;
  Workspace lent_;
  DeviceState device_state_;
  mutable Buffer owned_;
  mutable Buffer outgrown_;  // still holds the temporaries, once their op's parts have grown the workspace
  mutable Busy busy_;
  Backend backends_[max_backends];
  int count_ = 0;
  std::shared_ptr<const void> held_[max_backends];
  Text chip_;
};

const ContextState& state_of(const Context& ctx);
ContextState& mutable_state_of(Context& ctx);

}  // namespace detail

// Made by a back end, as in cpu::context(). It serves one call at a time: give each calling thread its own.
class Context {
 public:
  Device device() const { return state_.device(); }
  int threads() const { return detail::worker_count(state_.executor()); }

  // Grows an owned workspace now, so that no later call that fits has to. With a lent one it only checks the size.
  Status reserve(int64_t bytes) {
    return state_.with_scratch("reserve", bytes, [](uint8_t* /*memory*/) { return Status(); });
  }

 private:
  friend struct detail::Access;
  explicit Context(detail::ContextState state) : state_(std::move(state)) {}
  friend const detail::ContextState& detail::state_of(const Context& ctx);
  friend detail::ContextState& detail::mutable_state_of(Context& ctx);

  detail::ContextState state_;
};

inline const detail::ContextState& detail::state_of(const Context& ctx) { return ctx.state_; }
inline detail::ContextState& detail::mutable_state_of(Context& ctx) { return ctx.state_; }

namespace detail {

// Calls check_inputs(name, footprint) for both things that an op writes, which must also be apart from each other.
template <class Check>
Status check_written(const char* op, const Context& ctx, const char* arg, const Footprint& output,
                     const Check& check_inputs) {
  SCANT_DETAIL_TRY(check_inputs(arg, output));
  if (state_of(ctx).lent_bytes() == 0) return {};
  const Footprint workspace = state_of(ctx).lent();
  SCANT_DETAIL_TRY(check_inputs("the workspace", workspace));
  return check_apart(op, "the workspace", workspace, arg, output);
}

inline Status check_on_host(const char* op, const Context& ctx) {
  if (ctx.device().kind() == DeviceKind::cpu) return {};
  return fail(StatusCode::unsupported, op, ": ctx is on device ", ctx.device(),
              ", but this runs only on the host; use a CPU context, and upload the result");
}

}  // namespace detail

// A context with no back ends yet, for a device of the engine's own. Declarations are matched against `chip`.
inline Context device_context(Device device, std::string_view chip, const Workspace& workspace = {}) {
  detail::ContextState state(device, {}, workspace);
  state.name_chip(chip);
  return detail::Access::make<Context>(std::move(state));
}

}  // namespace scant
