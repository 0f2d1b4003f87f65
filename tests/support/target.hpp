// Where a test runs: the reference, one set of CPU kernels, an emulated card or a real one. A test that reaches its
// tensors through place() and run() is written once for all of them.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "support/contexts.hpp"
#include "support/grid.hpp"

namespace scant::test {

// A card and one stream on it, without NVIDIA's headers. cuda/machine.cpp implements it.
class Card {
 public:
  virtual ~Card() = default;

  virtual Context context(const Workspace& workspace) const = 0;
  virtual Status wait(const Context& ctx) const = 0;
  // Aligned to 256, and filled with 0xFF.
  virtual std::shared_ptr<uint8_t> allocate(int64_t bytes) const = 0;
  // Both wait for the device first.
  virtual void upload(void* to, const void* from, int64_t bytes) const = 0;
  virtual void download(void* to, const void* from, int64_t bytes) const = 0;
  virtual int64_t launches() const = 0;
  virtual int64_t slow_calls() const = 0;

  Device device;
  int sm = 0;
  int cublas_version = 0;
  bool emulated = false;
  bool repacks_layers = false;  // every LayerProduct runs as if it asked for repack()
};

// A copy shares the card, the stream and what has been placed so far. So a helper takes a Target by value, and what it
// places is freed when it returns.
class Target {
 public:
  explicit Target(KernelSet kernels) : kernels_(std::move(kernels)) {}
  explicit Target(std::shared_ptr<const Card> card) : card_(std::move(card)) {}

  bool is_card() const { return card_ != nullptr; }
  bool is_emulated() const { return is_card() && card_->emulated; }
  // Only if is_card().
  const Card& card() const { return *card_; }
  Device device() const { return is_card() ? card_->device : Device(); }

  // The same target on these threads, or with this back end forced.
  Target with(const Executor& executor) const;
  Target forcing(std::string_view backend) const;
  // On a card, with the library's own matmul kernels forced, since cuBLASLt would take some products.
  Target own_matmul() const { return is_card() ? forcing("cuda/mma") : *this; }

  Context context(const Workspace& workspace = {}) const;
  std::string_view backend() const { return backend_; }
  // `given`, with this target's back end unless it names one.
  template <class Options>
  Options options(Options given = {}) const {
    if (given.backend.empty()) given.backend = backend_;
    return given;
  }

  // The grid in the target's memory, with the same strides and the same address modulo 256. On the host it is the grid
  // itself. On a card an input ends where its allocation ends, so that a read past it is illegal.
  MutView place(const Grid& grid) { return place(grid, false); }
  MutView place_output(const Grid& grid) { return place(grid, true); }
  // Exactly that many bytes of 0xFF, at an odd address.
  MutView allocate(int64_t bytes);
  Workspace workspace(int64_t bytes) { return {allocate(bytes).data(), bytes}; }
  // A tensor with a null pointer, as frameworks give for an empty one.
  MutView null_tensor(DType dtype, const Dims& shape) const;

  // Sends every placed grid to the card again, to the same address.
  void upload() const;
  // Waits for the card, and overwrites the outputs' grids. A write around one of them fails the test.
  void download() const;
  // Waits for the op that gave `queued`, and downloads. Returns the op's refusal, or else what the wait reports.
  Status finish(const Context& ctx, const Status& queued) const;

  using Op = std::function<Status(const Context&)>;
  // Runs op(ctx) to its end: with no workspace, or with exactly `bytes`. A refusal in `bytes` is passed on.
  Status run(const Op& op) const;
  Status run(const Result<int64_t>& bytes, const Op& op) const;

  // Rows of x that take a GEMM kernel, where 3 take a GEMV kernel.
  int gemm_rows() const;
  // How many of `count` random cases to run. Emulation is slow, so it takes a third.
  uint64_t trials(uint64_t count) const { return is_emulated() ? (count + 2) / 3 : count; }

  // Only an emulated card counts these: kernels and cuBLASLt products; and algorithm searches, allocations and waits.
  int64_t launches() const { return is_card() ? card_->launches() : 0; }
  int64_t slow_calls() const { return is_card() ? card_->slow_calls() : 0; }

 private:
  struct Placed {
    Grid grid;
    bool is_output = false;
    uint8_t* begin = nullptr;  // of the grid's bytes that `copy` holds
    int64_t bytes = 0;
    std::shared_ptr<uint8_t> copy{};
  };

  MutView place(const Grid& grid, bool is_output);

  KernelSet kernels_{};
  std::shared_ptr<const Card> card_;
  Executor executor_;
  std::string_view backend_;
  std::vector<Placed> placed_;  // after card_, which must outlive its memory
};

// The fewest rows of x that take a GEMM kernel on every ISA.
inline constexpr int cpu_gemm_rows = 10;

// A workspace that is large enough for any small call.
inline constexpr int64_t ample_bytes = 1 << 21;

// What cpu::context() gives, and the same with the reference forced.
Target default_target();
Target reference_target();

// "hardware", or an emulation: "sm90", then any of "_132mp", "_2devices", "_repacked" and "_reversed" (the order of
// blocks, warps and lanes). It fails if this machine or build has no such card.
Result<Target> open_card(const std::string& name);

// Names of targets, for SCANT_TARGET_SUITE. A test is skipped on one that this machine cannot run.
using TargetNames = std::vector<std::string>;
TargetNames cpu_targets();
// Those and the reference.
TargetNames host_targets();
// These emulated cards and a real one.
TargetNames card_targets(TargetNames emulated);
// All of them. sm_80 converts FP8 in software and gives cuBLASLt no FP8; sm_90 and sm_100 have all of its recipes.
TargetNames every_target(const TargetNames& emulated = {"sm80", "sm90_reversed", "sm100"});

class OnEachTarget : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override;

  Target& target() { return *target_; }

 private:
  std::unique_ptr<Target> target_;
};

inline std::string test_name_of(const testing::TestParamInfo<std::string>& info) { return info.param; }

}  // namespace scant::test

// Declares a suite for TEST_P, whose tests run on target().
// NOLINTBEGIN(bugprone-macro-parentheses): Suite is a name.
#define SCANT_TARGET_SUITE(Suite, ...)       \
  using Suite = ::scant::test::OnEachTarget; \
  INSTANTIATE_TEST_SUITE_P(On, Suite, ::testing::ValuesIn(__VA_ARGS__), ::scant::test::test_name_of)
// NOLINTEND(bugprone-macro-parentheses)
