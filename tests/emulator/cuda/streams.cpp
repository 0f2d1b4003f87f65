#include "emulator/cuda/streams.hpp"

#include <algorithm>
#include <cstddef>

namespace scant::test::emulator {

void WorkQueue::run_next() {
  const Work work = std::move(pending.front());
  pending.pop_front();
  if (error == cudaSuccess) error = work();
}

Streams::Streams(int devices) {
  for (int device = 0; device < devices; ++device) legacy_.push_back(make_stream(device));
}

Stream Streams::make_stream(int device) {
  queues_.push_back(std::make_shared<WorkQueue>());
  queues_.back()->device = device;
  return {queues_.back(), std::nullopt};
}

cudaStream_t Streams::create(int device) {
  // Never used twice, and clear of the built-in handles.
  auto* handle = reinterpret_cast<cudaStream_t>(++handles_ * 16);
  created_[handle] = make_stream(device);
  return handle;
}

Stream* Streams::find(cudaStream_t handle, int current_device) {
  Stream& legacy = legacy_.at(static_cast<std::size_t>(current_device));
  if (handle == nullptr || handle == cudaStreamLegacy) return &legacy;
  if (handle == cudaStreamPerThread) {
    return &per_thread_.try_emplace({std::this_thread::get_id(), current_device}, legacy).first->second;
  }
  const auto found = created_.find(handle);
  return found == created_.end() ? nullptr : &found->second;
}

std::vector<WorkQueue*> Streams::queues_of(int device) {
  const auto spent = [](const std::shared_ptr<WorkQueue>& queue) {
    return queue.use_count() == 1 && queue->pending.empty() && queue->error == cudaSuccess;
  };
  queues_.erase(std::remove_if(queues_.begin(), queues_.end(), spent), queues_.end());
  std::vector<WorkQueue*> found;
  for (const std::shared_ptr<WorkQueue>& queue : queues_) {
    if (queue->device == device) found.push_back(queue.get());
  }
  return found;
}

bool Streams::break_captures(const char* by, int device) {
  bool any = false;
  const auto visit = [&](Stream& stream) {
    if (!stream.capture) return;
    if (stream.capture->thread != std::this_thread::get_id() && stream.queue->device != device) return;
    if (stream.capture->broken_by == nullptr) stream.capture->broken_by = by;
    any = true;
  };
  for (auto& entry : per_thread_) visit(entry.second);
  for (auto& entry : created_) visit(entry.second);
  return any;
}

}  // namespace scant::test::emulator
