// A stand-in for cuBLASLt's handle, heuristic and matmul. It reads back the real library's descriptors, refuses what
// NVIDIA's rules forbid, and multiplies on the CPU. It is written from those rules, and shares no code with scant.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "fixture/fixture.hpp"
#include "scant/cuda/runtime/api.hpp"

namespace scant::test::cublaslt {

// What it needs from the emulated machine. Each may be called from any thread.
struct Host {
  Emulation emulation;
  std::function<int()> current_device;
  // Whether [pointer, pointer + bytes) lies inside one allocation on that device.
  std::function<bool(const void* pointer, int64_t bytes, int device)> on_device;
  // Runs `work` in stream order, and again at each replay if it is captured. Work returns what it found wrong, or "".
  std::function<cudaError_t(cudaStream_t stream, std::function<std::string()> work)> enqueue;
  std::function<void()> on_create;     // a handle was made
  std::function<void()> on_heuristic;  // an algorithm was picked
  std::function<void()> on_matmul;
  std::function<void(double microseconds)> advance_clock = [](double /*microseconds*/) {};
};

// The linked library's table with the stand-in's entries. They serve `host` until the next call.
detail::gpu::LtApi install(Host host);

// Why this thread's last call was refused, or "" if it was not.
const std::string& last_refusal();

// Handles made since install() and not yet destroyed. A refused cublasLtDestroy leaves its handle alive.
int64_t live_handles();

}  // namespace scant::test::cublaslt
