// The host emulation of each name in scant/cuda/arch/sm90a.cuh. Products run only at the wait, and until then their
// accumulators hold NaN.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <vector>

#include "emulator/cuda/site.hpp"
#include "scant/cuda/arch/descriptor.hpp"
#include "scant/cuda/arch/words.hpp"

#define SCANT_DETAIL_CUDA_BUILD host_emulation
#define SCANT_DETAIL_WGMMA_KERNEL(threads, blocks) void

namespace scant::test::emulator {

struct WgmmaProduct {
  float* d;
  int columns;
  bool f16;
  bool adds;
  bool from_registers;  // a is in `fragment`, and b is transposed
  uint64_t a;
  uint64_t b;
  detail::gpu::Words<4> fragment;
};

// One thread's part of a batch. All of its products have the same accumulators.
struct WgmmaBatch {
  enum class State : uint8_t { idle, open, committed };

  State state = State::idle;
  std::vector<WgmmaProduct> products;
  std::vector<float> sums;
  int32_t started = 0;  // by the clock of Races
};

bool kernels_have_wgmma();
void start_wgmma(const WgmmaProduct& product, Site site);
void finish_wgmma(const float* d, Site site);

// The products of one warp, once all of its lanes wait.
void run_wgmma(WgmmaBatch* const (&lanes)[32], int warp);

// Where the card reads value k of the operand's row (of a) or column (of b).
int wgmma_address(uint64_t descriptor, bool transposed, int row, int k);

}  // namespace scant::test::emulator

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

using CallSite = test::emulator::Site;

inline constexpr bool has_wgmma = true;

template <class Params>
cudaError_t compiled_with_wgmma(void (* /*kernel*/)(Params), int /*threads*/, bool& answer) {
  answer = test::emulator::kernels_have_wgmma();
  return cudaSuccess;
}

void publish_to_wgmma();
void open_wgmma_batch();

template <class... Registers>
void begin_wgmma(Registers&... /*registers*/) {
  open_wgmma_batch();
}

void commit_wgmma();

template <int N>
void wait_wgmma(float (&d)[N][4], CallSite site = CallSite::here()) {
  test::emulator::finish_wgmma(d[0], site);
}

template <bool F16, bool Adds>
void wgmma_shared(float (&d)[8][4], MatrixDescriptor a, MatrixDescriptor b, CallSite site = CallSite::here()) {
  test::emulator::start_wgmma({d[0], 64, F16, Adds, false, a.bits(), b.bits(), {}}, site);
}

template <bool F16, int N>
void wgmma_registers(float (&d)[N][4], const Words<4>& a, MatrixDescriptor b, CallSite site = CallSite::here()) {
  static_assert(N == 8 || N == 16);
  test::emulator::start_wgmma({d[0], 8 * N, F16, true, true, 0, b.bits(), a}, site);
}

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
