#include <stdexcept>
#include <thread>
#include <utility>

#include "emulator/cuda/harness.hpp"
#include "emulator/cuda/runtime.hpp"

namespace scant::test {
namespace {

using namespace detail::gpu;

class EmulatedMachine : public Emulator {
 protected:
  EmulatedMachine() {
    Emulation two;
    two.devices = 2;
    emulate(two);
  }

  // Pinned, so that the host sees what has run without waiting for it.
  std::shared_ptr<int> pinned_zero() const {
    void* memory = nullptr;
    EXPECT_EQ(runtime.host_alloc(&memory, sizeof(int), cudaHostAllocMapped), cudaSuccess);
    *static_cast<int*>(memory) = 0;
    return {static_cast<int*>(memory), runtime.free_host};
  }

  // Appends a decimal digit to the number.
  static cudaError_t append(cudaStream_t stream, int* number, int digit) {
    return start({}, stream, [=] {
      if (thread_index() == 0) store(number, load<int>(number) * 10 + digit);
    });
  }

  const RuntimeApi runtime = emulator::emulated_runtime();
};

TEST_F(EmulatedMachine, OpensAsTheCardThatItEmulates) {
  const Result<cuda::Gpu> gpu = fixture->open(1);
  ASSERT_TRUE(gpu.ok()) << gpu.message();
  EXPECT_EQ(gpu->compute_capability(), 90);
  EXPECT_EQ(gpu->multiprocessors(), 4);
  EXPECT_EQ(fixture->counts().allocations, 3);  // the handle, the error words and the arrival counters
  EXPECT_EQ(fixture->open(2).code(), StatusCode::not_found);
  EXPECT_THROW(emulated_fixture(), std::runtime_error);
}

TEST_F(EmulatedMachine, RunsAStreamOnlyWhenThatIsWaitedFor) {
  const auto number = pinned_zero();
  const auto a = fixture->stream(), b = fixture->stream();
  append(a.get(), number.get(), 1);
  append(b.get(), number.get(), 2);
  append(b.get(), number.get(), 3);
  EXPECT_EQ(fixture->wait(cudaStreamLegacy), cudaSuccess);
  EXPECT_EQ(*number, 0);
  EXPECT_EQ(fixture->wait(b.get()), cudaSuccess);
  EXPECT_EQ(*number, 23);
  EXPECT_EQ(fixture->counts().kernels, 3);
  EXPECT_EQ(fixture->counts().synchronizations, 2);
}

TEST_F(EmulatedMachine, OrdersTheLegacyStreamWithAThreadsOwn) {
  const auto number = pinned_zero();
  append(cudaStreamPerThread, number.get(), 1);
  append(cudaStreamLegacy, number.get(), 2);
  append(cudaStreamPerThread, number.get(), 3);
  EXPECT_EQ(fixture->wait(cudaStreamPerThread), cudaSuccess);
  EXPECT_EQ(*number, 123);
}

TEST_F(EmulatedMachine, AFreeRunsAllStreamsInTurnEvenADestroyedOne) {
  const auto number = pinned_zero();
  auto a = fixture->stream(), b = fixture->stream();
  for (const int digit : {1, 2}) append(a.get(), number.get(), digit);
  for (const int digit : {3, 4}) append(b.get(), number.get(), digit);
  cudaStream_t destroyed = b.get();
  b.reset();
  EXPECT_EQ(append(destroyed, number.get(), 5), cudaErrorInvalidResourceHandle);
  fixture->allocate(1, 1).reset();
  EXPECT_EQ(*number, 0);
  fixture->allocate(1, 0).reset();
  EXPECT_EQ(*number, 1324);
}

TEST_F(EmulatedMachine, AFaultDropsTheStreamsLaterWorkAndFailsItsNextWait) {
  const auto number = pinned_zero();
  const auto stream = fixture->stream();
  const auto wrong = [] { load<int>(nullptr); };
  ASSERT_EQ(start({}, stream.get(), wrong), cudaSuccess);
  append(stream.get(), number.get(), 1);
  fixture->allocate(1).reset();
  EXPECT_EQ(fixture->wait(nullptr), cudaSuccess);
  EXPECT_EQ(fixture->wait(stream.get()), cudaErrorIllegalAddress);
  append(stream.get(), number.get(), 2);
  EXPECT_EQ(fixture->wait(stream.get()), cudaSuccess);
  EXPECT_EQ(*number, 2);
  ASSERT_EQ(start({}, stream.get(), wrong), cudaSuccess);
  EXPECT_THROW(download(allocate(1), 1), std::runtime_error);
}

TEST_F(EmulatedMachine, EachThreadHasACurrentDeviceWhichALaunchNeeds) {
  const auto stream = fixture->stream(1);
  EXPECT_TRUE(faulted(start({}, stream.get(), [] {}), cudaErrorInvalidResourceHandle, "device 0 is current"));
  EXPECT_EQ(runtime.set_device(2), cudaErrorInvalidDevice);
  ASSERT_EQ(runtime.set_device(1), cudaSuccess);
  EXPECT_EQ(start({}, stream.get(), [] {}), cudaSuccess);
  std::thread([this] { EXPECT_EQ(fixture->current_device(), 0); }).join();
  EXPECT_EQ(fixture->current_device(), 1);
}

TEST_F(EmulatedMachine, RefusesGridsThatTheCardCannotRun) {
  for (const Shape shape : {Shape{0, 32}, {int64_t{1} << 31, 32}, {1, 0}, {1, 48}, {1, 1056}}) {
    EXPECT_EQ(start(shape, nullptr, [] {}), cudaErrorInvalidConfiguration);
  }
  for (const auto& [sm, kib] : {std::pair(80, 163), {86, 99}, {89, 99}, {90, 227}, {100, 227}, {120, 99}}) {
    emulate({sm});
    EXPECT_EQ(run({1, 32, kib * 1024}, [] {}), cudaSuccess);
    EXPECT_TRUE(faulted(run({1, 32, kib * 1024 + 1}, [] {}), cudaErrorInvalidValue, "shared memory"));
  }
}

TEST_F(EmulatedMachine, FailsLaunchesAsItIsTold) {
  Emulation emulation;
  emulation.launch_status = cudaErrorLaunchOutOfResources;
  emulate(emulation);
  EXPECT_EQ(start({}, nullptr, [] {}), cudaErrorLaunchOutOfResources);
  emulation.compiled_for = 100;
  emulate(emulation);
  EXPECT_EQ(start({}, nullptr, [] {}), cudaErrorNoKernelImageForDevice);
  EXPECT_EQ(fixture->counts().kernels, 0);
}

TEST_F(EmulatedMachine, AGraphRunsOnlyWhenItIsStartedAndEachTime) {
  const auto number = pinned_zero();
  const auto stream = fixture->stream();
  const auto graph = fixture->capture(stream.get(), [&] {
    for (const int digit : {1, 2}) append(stream.get(), number.get(), digit);
  });
  EXPECT_EQ(fixture->wait(stream.get()), cudaSuccess);
  EXPECT_EQ(*number, 0);
  graph();
  graph();
  EXPECT_EQ(fixture->wait(stream.get()), cudaSuccess);
  EXPECT_EQ(*number, 1212);
  EXPECT_EQ(fixture->counts().kernels, 2);
}

TEST_F(EmulatedMachine, AWaitAnAllocationOrAFreeBreaksACapture) {
  const auto stream = fixture->stream();
  auto memory = fixture->allocate(1);
  const auto broken_by = [&](const std::function<void()>& record) {
    EXPECT_THROW(fixture->capture(stream.get(), record), std::runtime_error);
    return fixture->last_fault().substr(fixture->last_fault().rfind(" by ") + 4);
  };
  EXPECT_EQ(broken_by([&] { EXPECT_EQ(fixture->wait(stream.get()), cudaErrorStreamCaptureUnsupported); }), "a wait");
  EXPECT_EQ(broken_by([&] { download(memory.get(), 1); }), "a wait");
  EXPECT_EQ(broken_by([&] { allocate(1); }), "an allocation");
  EXPECT_EQ(broken_by([&] { memory.reset(); }), "a free");
  EXPECT_THROW(fixture->capture(cudaStreamLegacy, [] {}), std::runtime_error);
  EXPECT_NO_THROW(fixture->capture(stream.get(), [&] { std::thread([&] { allocate(1); }).join(); }));
}

TEST_F(EmulatedMachine, ServesSeveralThreadsAtOnce) {
  const auto work = [this](int digit) {
    ASSERT_EQ(runtime.set_device(digit % 2), cudaSuccess);
    for (int round = 0; round < 20; ++round) {
      const auto stream = fixture->stream(digit % 2);
      const auto number = pinned_zero();
      for (int i = 0; i < 3; ++i) append(stream.get(), number.get(), digit);
      EXPECT_EQ(fixture->wait(stream.get()), cudaSuccess);
      EXPECT_EQ(*number, 111 * digit);
    }
  };
  std::thread threads[] = {std::thread(work, 1), std::thread(work, 2), std::thread(work, 3)};
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(fixture->counts().kernels, 180);
}

}  // namespace
}  // namespace scant::test
