// The host emulation of each name in scant/cuda/arch/ptx.cuh, which says what they do. SCANT_DETAIL_CUDA_EMULATION
// selects this file. Nearly all are calls, and nothing is unrolled, so that the kernels compile quickly.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <cstring>
#include <functional>
#include <type_traits>
#include <typeinfo>

#include "emulator/cuda/site.hpp"
#include "emulator/cuda/sm90a.hpp"
#include "scant/core/config.hpp"
#include "scant/cuda/arch/words.hpp"

#define SCANT_DETAIL_CUDA_BUILD host_emulation
#define SCANT_DETAIL_KERNEL(threads, blocks) void
#define SCANT_DETAIL_DEVICE inline
#define SCANT_DETAIL_CUDA_UNROLL
#define SCANT_DETAIL_CUDA_NO_UNROLL
#define SCANT_DETAIL_SM80(...) __VA_ARGS__
#define SCANT_DETAIL_FIRST_FP8_SM 89
#define SCANT_DETAIL_WITH_FP8(...) __VA_ARGS__

namespace scant::test::emulator {

// `params` only names the kernel in messages.
cudaError_t launch(std::function<void()> kernel, const std::type_info& params, const detail::gpu::Grid& grid,
                   cudaStream_t stream);
cudaError_t kernel_architecture(int& sm);

// They return only if the running thread may make that access.
void check_load(const void* from, int bytes, Site site);
void check_store(const void* to, int bytes, Site site);

void land_copies(int pending_groups);
void load_matrices(uint32_t* words, const void* row, bool transposed, Site site);

template <class T>
inline constexpr bool moves_at_once = std::is_trivially_copyable_v<T> && 16 % sizeof(T) == 0;

}  // namespace scant::test::emulator

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

using CallSite = test::emulator::Site;

template <class Params>
cudaError_t start_kernel(void (*kernel)(Params), const Grid& grid, cudaStream_t stream, Params params) {
  static_assert(std::is_trivially_copyable_v<Params> && sizeof(Params) <= 4096, "a launch copies at most 4 KiB");
  return test::emulator::launch([kernel, params] { kernel(params); }, typeid(Params), grid, stream);
}

template <class Params>
cudaError_t compiled_for(void (* /*kernel*/)(Params), int& sm) {
  return test::emulator::kernel_architecture(sm);
}

int thread_index();
int block_threads();
uint32_t block_index();
uint32_t grid_blocks();

uint8_t* shared_memory();

template <class T>
T load(const void* from, CallSite site = CallSite::here()) {
  static_assert(test::emulator::moves_at_once<T>);
  test::emulator::check_load(from, sizeof(T), site);
  T value;
  std::memcpy(&value, from, sizeof(T));
  return value;
}

template <class T>
void store(void* to, T value, CallSite site = CallSite::here()) {
  static_assert(test::emulator::moves_at_once<T>);
  test::emulator::check_store(to, sizeof(T), site);
  std::memcpy(to, &value, sizeof(T));
}

void atomic_max(void* word, uint32_t value, CallSite site = CallSite::here());

uint32_t atomic_add(void* word, uint32_t value, CallSite site = CallSite::here());

inline void fence_device() {}  // blocks run one after another

inline void let_next_kernel_start() {}
void wait_for_last_kernel();
void allow_early_reads();
void prefetch(const void* byte, CallSite site = CallSite::here());

void sync_block(CallSite site = CallSite::here());
uint32_t shuffle_xor(uint32_t value, int mask, CallSite site = CallSite::here());

uint32_t shuffle(uint32_t value, int from_lane, CallSite site = CallSite::here());
uint32_t ballot(bool vote, CallSite site = CallSite::here());

uint32_t shared_address(const void* pointer, CallSite site = CallSite::here());
inline int in_register(int value) { return value; }
inline const uint8_t* global_in_register(const uint8_t* global) { return global; }
inline uint8_t* shared_in_register(uint8_t* shared) { return shared; }

void copy_async_16(void* to, const void* from, int bytes, CallSite site = CallSite::here());
inline void copy_async_16_if(bool wanted, void* to, const void* from, CallSite site = CallSite::here()) {
  if (wanted) copy_async_16(to, from, 16, site);
}
void copy_async_4(void* to, const void* from, int bytes, CallSite site = CallSite::here());
void copy_async_8(void* to, const void* from, CallSite site = CallSite::here());
void commit_copies();

template <int Pending>
void wait_copies() {
  static_assert(Pending >= 0);
  test::emulator::land_copies(Pending);
}

inline Words<4> load_matrices(const void* row, CallSite site = CallSite::here()) {
  Words<4> r{};
  test::emulator::load_matrices(r.at, row, false, site);
  return r;
}

inline Words<4> load_matrices_transposed(const void* row, CallSite site = CallSite::here()) {
  Words<4> r{};
  test::emulator::load_matrices(r.at, row, true, site);
  return r;
}

void mma_bf16(float (&c)[4], const Words<4>& a, uint32_t b0, uint32_t b1, CallSite site = CallSite::here());
void mma_f16(float (&c)[4], const Words<4>& a, uint32_t b0, uint32_t b1, CallSite site = CallSite::here());

bool has_fp8_conversions();
uint32_t pack_e4m3(float low, float high, CallSite site = CallSite::here());
uint32_t pack_e5m2(float low, float high, CallSite site = CallSite::here());

// The rest may also be called outside a kernel.
uint32_t permute(uint32_t low, uint32_t high, uint32_t selector);

inline uint32_t and_xor(uint32_t a, uint32_t mask, uint32_t b) { return (a & mask) ^ b; }
inline int count_bits(uint32_t word) { return __builtin_popcount(word); }

inline float as_float(uint32_t bits) {
  float value = 0;
  std::memcpy(&value, &bits, sizeof(value));
  return value;
}

inline uint32_t as_bits(float value) {
  uint32_t bits = 0;
  std::memcpy(&bits, &value, sizeof(bits));
  return bits;
}

float add_rn(float a, float b);
float mul_rn(float a, float b);
float fma_rn(float a, float b, float c);
float div_rn(float a, float b);
float max_of(float a, float b);
float max_magnitude(float a, float b);
float fms_rn(float a, float b, float c);
float exp2_approx(float x);

uint32_t pack_bf16(float low, float high);
uint32_t pack_f16(float low, float high);
inline uint32_t repeat_half(uint32_t pair, int half) { return (pair >> 16 * half & 0xFFFFU) * 0x10001U; }
float widen_f16(uint32_t pair);
uint32_t fma_bf16x2(uint32_t a, uint32_t b, uint32_t c);
uint32_t mul_f16x2(uint32_t a, uint32_t b);
uint32_t fma_f16x2(uint32_t a, uint32_t b, uint32_t c);

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
