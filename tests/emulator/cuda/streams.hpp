// The emulated machine's streams. They keep their work until it is waited for, or put it in a graph.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

namespace scant::test::emulator {

using Work = std::function<cudaError_t()>;
using Graph = std::vector<Work>;

struct WorkQueue {
  // After a fault, work is dropped until a wait has taken the error.
  void run_next();

  int device = 0;
  std::deque<Work> pending;
  cudaError_t error = cudaSuccess;
};

struct Capture {
  std::thread::id thread;
  Graph graph;
  const char* broken_by = nullptr;
};

struct Stream {
  std::shared_ptr<WorkQueue> queue;
  std::optional<Capture> capture;
};

class Streams {
 public:
  static constexpr int no_device = -1;

  explicit Streams(int devices);

  cudaStream_t create(int device);
  // Its work still runs when the device is waited for.
  void destroy(cudaStream_t handle) { created_.erase(handle); }
  // The built-in handles name a stream of the current device. Null for a handle that names none.
  Stream* find(cudaStream_t handle, int current_device);

  std::vector<WorkQueue*> queues_of(int device);

  // Breaks the calling thread's captures, and any on the device. False if there were none.
  bool break_captures(const char* by, int device = no_device);

 private:
  Stream make_stream(int device);

  std::vector<std::shared_ptr<WorkQueue>> queues_;
  // The legacy stream and the threads' own wait for each other, so on each device they share a queue.
  std::vector<Stream> legacy_;
  std::map<std::pair<std::thread::id, int>, Stream> per_thread_;
  std::map<cudaStream_t, Stream> created_;
  uintptr_t handles_ = 0;
};

}  // namespace scant::test::emulator
