// Times work on a context's stream, with nothing of its data in the L2 cache.
#pragma once

#include "scant/core/math.hpp"
#include "scant/cuda/runtime/access.cuh"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

struct ReadParams {
  static constexpr int threads = 256;
  static constexpr int loads = 4;  // that a thread has under way

  uint8_t* data;
  int64_t pieces;  // of 16 bytes
  bool overlaps;
};

template <int = 0>
SCANT_DETAIL_KERNEL(ReadParams::threads, 4)
read_kernel(const ReadParams p) {
  if (p.overlaps) let_next_kernel_start();
  allow_early_reads();
  const int64_t step = int64_t{grid_blocks()} * ReadParams::threads;
  uint32_t sum = 0;
  for (int64_t i = int64_t{block_index()} * ReadParams::threads + own_thread(); i < p.pieces;
       i += ReadParams::loads * step) {
    Words<4> pieces[ReadParams::loads] = {};
    SCANT_DETAIL_CUDA_UNROLL
    for (int j = 0; j < ReadParams::loads; ++j) {
      if (i + j * step < p.pieces) pieces[j] = load<Words<4>>(p.data + 16 * (i + j * step));
    }
    SCANT_DETAIL_CUDA_UNROLL
    for (const Words<4>& piece : pieces) sum += piece.at[0] ^ piece.at[1] ^ piece.at[2] ^ piece.at[3];
  }
  wait_for_last_kernel();
  if (sum == 0x9E3779B9U) store(p.data, sum);  // or the compiler would drop the loads
}

// Reads aligned memory whose contents do not matter, and may change its first word. With no bytes it launches one idle
// block. If it `overlaps`, it runs beside its neighbours in the stream as the matmul's kernels do.
template <int = 0>
Status read_through(const char* op, const Queue& queue, void* data, int64_t bytes, bool overlaps) {
  const int64_t blocks =
      min(ceil_div(bytes, 16 * ReadParams::loads * ReadParams::threads), 4 * queue.gpu->card.multiprocessors);
  return launch(op, queue, read_kernel<>, {max(blocks, 1), ReadParams::threads, 0, overlaps},
                ReadParams{static_cast<uint8_t*>(data), bytes / 16, overlaps});
}

// The device must be current for as long as it lives.
template <int Lazy = 0>
class Stopwatch {
 public:
  Stopwatch(const char* op, const Queue& queue) : op_(op), queue_(queue), runtime_(queue.gpu->runtime) {}
  Stopwatch(const Stopwatch&) = delete;
  Stopwatch& operator=(const Stopwatch&) = delete;
  ~Stopwatch() {
    if (memory_ != nullptr) runtime_.free_device(memory_);  // which waits for the device
    for (cudaEvent_t event : events_) {
      if (event != nullptr) runtime_.destroy_event(event);
    }
  }

  // Call it once. It gives `bytes` of device memory, aligned to 256, for the work that is timed.
  Result<uint8_t*> open(int64_t bytes) {
    for (cudaEvent_t& event : events_) SCANT_DETAIL_TRY(checked(op_, "cudaEventCreate", runtime_.create_event(&event)));
    const auto all = static_cast<std::size_t>(flush_bytes() + bytes);
    SCANT_DETAIL_TRY(checked(op_, Text().add("cudaMalloc of ", all, " bytes for timing").c_str(),
                             runtime_.device_alloc(&memory_, all)));
    return static_cast<uint8_t*>(memory_) + flush_bytes();
  }

  // Reading evicts the cache and leaves no line to write back. It also keeps the card busy while the host queues the
  // work, so that only the card's time counts.
  template <class Work>
  Result<double> microseconds_of(const Work& work) {
    SCANT_DETAIL_TRY(read_through<Lazy>(op_, queue_, memory_, flush_bytes(), false));
    SCANT_DETAIL_TRY(checked(op_, "cudaEventRecord", runtime_.record_event(events_[0], queue_.stream)));
    SCANT_DETAIL_TRY(work());
    SCANT_DETAIL_TRY(checked(op_, "cudaEventRecord", runtime_.record_event(events_[1], queue_.stream)));
    SCANT_DETAIL_TRY(checked(op_, "cudaStreamSynchronize", runtime_.synchronize_stream(queue_.stream)));
    float milliseconds = 0;
    SCANT_DETAIL_TRY(checked(op_, "cudaEventElapsedTime", runtime_.elapsed(&milliseconds, events_[0], events_[1])));
    return 1e3 * static_cast<double>(milliseconds);
  }

 private:
  int64_t flush_bytes() const { return round_up(4 * queue_.gpu->l2_bytes, device_alignment); }

  const char* op_;
  const Queue& queue_;
  const RuntimeApi& runtime_;
  void* memory_ = nullptr;
  cudaEvent_t events_[2] = {};
};

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
