#include <memory>
#include <stdexcept>
#include <utility>

#include "emulator/cuda/machine.hpp"
#include "emulator/cuda/runtime.hpp"
#include "fixture/contexts.hpp"
#include "fixture/fixture.hpp"

namespace scant::test {
namespace {

using emulator::sentence;

class EmulatedFixture final : public Fixture {
 public:
  explicit EmulatedFixture(const Emulation& emulation) : machine_(emulation), lt_(emulator::emulated_lt(machine_)) {}

  int devices() const override { return machine_.emulation().devices; }

  Result<cuda::Gpu> open(int index) override { return detail::gpu::open_gpu(emulator::emulated_runtime(), lt_, index); }

  Result<Context> context(const cuda::Gpu& gpu, cudaStream_t stream, const Workspace& workspace) override {
    return emulated_context(gpu, stream, workspace);
  }

  Status read(const Context& ctx, void* data, int64_t bytes) override { return emulated_read(ctx, data, bytes); }

  std::shared_ptr<uint8_t> allocate(int64_t bytes, int index) override {
    require_device(index);
    void* memory = nullptr;
    require("allocate", machine_.allocate(&memory, static_cast<std::size_t>(bytes), index));
    return {static_cast<uint8_t*>(memory), [this](uint8_t* pointer) { machine_.free(pointer); }};
  }

  void upload(void* device, const void* host, int64_t bytes) override {
    require("upload", machine_.copy(device, host, bytes, device));
  }

  void download(void* host, const void* device, int64_t bytes) override {
    require("download", machine_.copy(host, device, bytes, device));
  }

  std::shared_ptr<CUstream_st> stream(int index) override {
    require_device(index);
    return {machine_.create_stream(index), [this](cudaStream_t handle) { machine_.destroy_stream(handle); }};
  }

  cudaError_t wait(cudaStream_t stream) override { return machine_.wait(stream); }

  std::function<void()> capture(cudaStream_t stream, const std::function<void()>& record) override {
    require("capture", machine_.begin_capture(stream));
    emulator::Graph graph;
    try {
      record();
    } catch (...) {
      machine_.end_capture(stream, graph);
      throw;
    }
    require("capture", machine_.end_capture(stream, graph));
    return [this, stream, graph = std::move(graph)] { require("a graph's launch", machine_.replay(stream, graph)); };
  }

  int current_device() const override { return machine_.current_device(); }
  Counts counts() const override { return machine_.counts(); }
  std::vector<GlobalRead> take_reads() override { return machine_.take_reads(); }
  std::string last_fault() const override { return machine_.last_fault(); }

 private:
  void require(const char* what, cudaError_t error) const {
    if (error == cudaSuccess) return;
    throw std::runtime_error(sentence(what, " failed with ", cudaGetErrorName(error), ": ", last_fault()));
  }

  void require_device(int index) const {
    if (!machine_.has_device(index)) throw std::runtime_error(sentence("there is no device ", index));
  }

  emulator::Machine machine_;
  detail::gpu::LtApi lt_;
};

}  // namespace

std::unique_ptr<Fixture> emulated_fixture(const Emulation& emulation) {
  return std::make_unique<EmulatedFixture>(emulation);
}

}  // namespace scant::test
