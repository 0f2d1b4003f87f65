// All that the kernels need from the card and from nvcc. They use no other intrinsic, PTX or launch syntax and touch
// memory only through these, so their host emulation can take this one's place and run the same kernel text.
#pragma once

#ifndef __CUDACC__
#error "scant/cuda.cuh holds kernels, so include it in a file that nvcc compiles; scant/cuda.hpp needs no nvcc"
#endif

#include <cuda_runtime.h>

#include <cstdint>

#include "scant/core/config.hpp"
#include "scant/cuda/arch/words.hpp"

// The linker would merge launchers that were built for different cards, so they live in a namespace named after those.
#define SCANT_DETAIL_CUDA_JOIN_(x, y, z, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, ...) \
  v##x##_##y##_##z##_sm##a##b##c##d##e##f##g##h##i##j##k##l##m##n##o##p
#define SCANT_DETAIL_CUDA_JOIN(...) SCANT_DETAIL_CUDA_JOIN_(__VA_ARGS__, , , , , , , , , , , , , , , , )
#define SCANT_DETAIL_CUDA_BUILD \
  SCANT_DETAIL_CUDA_JOIN(SCANT_VERSION_MAJOR, SCANT_VERSION_MINOR, SCANT_VERSION_PATCH, __CUDA_ARCH_LIST__)

// A kernel takes one argument, and is launched with at most `threads`; `blocks` of it must fit on a multiprocessor.
// sm_75 holds too few threads for that, and never runs one.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
#define SCANT_DETAIL_KERNEL(threads, blocks) __global__ void __launch_bounds__(threads, 1)
#else
#define SCANT_DETAIL_KERNEL(threads, blocks) __global__ void __launch_bounds__(threads, blocks)
#endif
#define SCANT_DETAIL_DEVICE __device__ __forceinline__
#define SCANT_DETAIL_CUDA_UNROLL _Pragma("unroll")
#define SCANT_DETAIL_CUDA_NO_UNROLL _Pragma("unroll 1")

// An engine's list of architectures may include older cards. cuda::context() refuses to run that code.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
#define SCANT_DETAIL_SM80(...) __trap()
#else
#define SCANT_DETAIL_SM80(...) __VA_ARGS__
#endif

// The first architecture that converts to FP8. sm_89 can, but nvcc 12.0 does not take the instruction there.
#if __CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ == 0
#define SCANT_DETAIL_FIRST_FP8_SM 90
#else
#define SCANT_DETAIL_FIRST_FP8_SM 89
#endif

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 10 * SCANT_DETAIL_FIRST_FP8_SM
#define SCANT_DETAIL_WITH_FP8(...) __trap()
#else
#define SCANT_DETAIL_WITH_FP8(...) __VA_ARGS__
#endif

// What only speeds things up on Hopper and later.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 900
#define SCANT_DETAIL_IF_SM90(...)
#else
#define SCANT_DETAIL_IF_SM90(...) __VA_ARGS__
#endif

// The same text can take more registers from Blackwell on.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 1000
#define SCANT_DETAIL_FROM_SM100(blocks, before) blocks
#else
#define SCANT_DETAIL_FROM_SM100(blocks, before) before
#endif

// The body of a wrapper that returns operand %0 of its PTX. Only sm_80 and later have the instructions on pairs.
#define SCANT_DETAIL_RETURN(Type, ...) \
  Type r = 0;                          \
  __VA_ARGS__;                         \
  return r
#define SCANT_DETAIL_RETURN_F32(ptx, ...) SCANT_DETAIL_RETURN(float, asm(ptx : "=f"(r) : __VA_ARGS__))
#define SCANT_DETAIL_RETURN_B32(ptx, ...) SCANT_DETAIL_RETURN(uint32_t, asm(ptx : "=r"(r) : __VA_ARGS__))
#define SCANT_DETAIL_RETURN_PAIR(ptx, ...) \
  SCANT_DETAIL_RETURN(uint32_t, SCANT_DETAIL_SM80(asm(ptx : "=r"(r) : __VA_ARGS__)))

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

template <class Params>
cudaError_t start_kernel(void (*kernel)(Params), const Grid& grid, cudaStream_t stream, Params params) {
  const auto* entry = reinterpret_cast<const void*>(kernel);
  // The limit belongs to the kernel, and so to all threads that launch it. Each sets the same one.
  if (grid.shared_bytes > 48 * 1024) {
    const cudaError_t error =
        cudaFuncSetAttribute(entry, cudaFuncAttributeMaxDynamicSharedMemorySize, grid.shared_limit);
    if (error != cudaSuccess) return error;
  }
  void* arguments[] = {&params};
  cudaLaunchAttribute early{};
  early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{dim3(static_cast<unsigned>(grid.blocks)),
                                  dim3(static_cast<unsigned>(grid.threads)),
                                  static_cast<std::size_t>(grid.shared_bytes),
                                  stream,
                                  &early,
                                  grid.starts_early ? 1U : 0U};
  return cudaLaunchKernelExC(&config, entry, arguments);
}

// The architecture whose source text the current device would run, such as 80.
template <class Params>
cudaError_t compiled_for(void (*kernel)(Params), int& sm) {
  cudaFuncAttributes attributes{};
  const cudaError_t error = cudaFuncGetAttributes(&attributes, reinterpret_cast<const void*>(kernel));
  sm = attributes.ptxVersion;
  return error;
}

// Grids and blocks have one dimension.
SCANT_DETAIL_DEVICE int thread_index() { return static_cast<int>(threadIdx.x); }
SCANT_DETAIL_DEVICE int block_threads() { return static_cast<int>(blockDim.x); }
SCANT_DETAIL_DEVICE uint32_t block_index() { return blockIdx.x; }
SCANT_DETAIL_DEVICE uint32_t grid_blocks() { return gridDim.x; }

SCANT_DETAIL_DEVICE uint8_t* shared_memory() {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(1024) uint8_t scant_shared[];  // for wgmma's swizzle
#else
  extern __shared__ __align__(128) uint8_t scant_shared[];
#endif
  return scant_shared;
}

// Loads and stores in global or shared memory, at an address that is a multiple of T's size.
template <class T>
SCANT_DETAIL_DEVICE T load(const void* from) {
  return *static_cast<const T*>(from);
}

template <class T>
SCANT_DETAIL_DEVICE void store(void* to, T value) {
  *static_cast<T*>(to) = value;
}

SCANT_DETAIL_DEVICE void atomic_max(void* word, uint32_t value) { atomicMax(static_cast<uint32_t*>(word), value); }

// Returns the old value.
SCANT_DETAIL_DEVICE uint32_t atomic_add(void* word, uint32_t value) {
  return atomicAdd(static_cast<uint32_t*>(word), value);
}

// Orders the thread's accesses, and those of its block before the last barrier, against its later ones for all blocks.
SCANT_DETAIL_DEVICE void fence_device() { __threadfence(); }

// A kernel whose Grid starts early runs beside the one before it, from when all of that one's blocks have called
// let_next_kernel_start() or ended. Until a thread has waited it may only prefetch, and every thread must wait.
SCANT_DETAIL_DEVICE void let_next_kernel_start() {
  SCANT_DETAIL_IF_SM90(asm volatile("griddepcontrol.launch_dependents;"));
}
SCANT_DETAIL_DEVICE void wait_for_last_kernel() {
  SCANT_DETAIL_IF_SM90(asm volatile("griddepcontrol.wait;" ::: "memory"));
}
// After this call, a thread that has not waited may also read what the last kernel does not write. That kernel must
// have waited before it let this one start.
SCANT_DETAIL_DEVICE void allow_early_reads() {}

// Brings the line that holds this byte of global memory into L2.
SCANT_DETAIL_DEVICE void prefetch(const void* byte) { asm volatile("prefetch.global.L2 [%0];" ::"l"(byte)); }

// Every thread of the block, or every lane of the warp, must make these calls.
SCANT_DETAIL_DEVICE void sync_block() { __syncthreads(); }
SCANT_DETAIL_DEVICE uint32_t shuffle_xor(uint32_t value, int mask) { return __shfl_xor_sync(0xFFFFFFFFU, value, mask); }

SCANT_DETAIL_DEVICE uint32_t shuffle(uint32_t value, int from_lane) {
  return __shfl_sync(0xFFFFFFFFU, value, from_lane);
}
// Bit i is lane i's vote.
SCANT_DETAIL_DEVICE uint32_t ballot(bool vote) { return __ballot_sync(0xFFFFFFFFU, vote); }

SCANT_DETAIL_DEVICE uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// The same value or address, which nvcc must keep in a register. It would otherwise compute it again
// inside a loop.
SCANT_DETAIL_DEVICE int in_register(int value) {
  asm volatile("" : "+r"(value));
  return value;
}
SCANT_DETAIL_DEVICE const uint8_t* global_in_register(const uint8_t* global) {
  asm volatile("" : "+l"(global));
  return global;
}
SCANT_DETAIL_DEVICE uint8_t* shared_in_register(uint8_t* shared) {
  const auto address = static_cast<uint32_t>(in_register(static_cast<int>(shared_address(shared))));
  return static_cast<uint8_t*>(__cvta_shared_to_generic(address));
}

// From global to shared memory: reads `bytes` of the 16 or the 4, and zeroes the rest. Both addresses are aligned.
SCANT_DETAIL_DEVICE void copy_async_16(void* to, const void* from, int bytes) {
  SCANT_DETAIL_SM80(asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
                                 "l"(from), "r"(bytes)
                                 : "memory"));
}

// A whole piece, or nothing. Branches between copies would cost three more instructions each.
SCANT_DETAIL_DEVICE void copy_async_16_if(bool wanted, void* to, const void* from) {
  SCANT_DETAIL_SM80(asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.cg.shared.global.L2::128B [%0], [%1], 16; }" ::"r"(
          shared_address(to)),
      "l"(from), "r"(static_cast<int>(wanted))
      : "memory"));
}

SCANT_DETAIL_DEVICE void copy_async_4(void* to, const void* from, int bytes) {
  SCANT_DETAIL_SM80(
      asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(shared_address(to)), "l"(from), "r"(bytes)
                   : "memory"));
}

SCANT_DETAIL_DEVICE void copy_async_8(void* to, const void* from) {
  SCANT_DETAIL_SM80(asm volatile("cp.async.ca.shared.global [%0], [%1], 8;" ::"r"(shared_address(to)), "l"(from)
                                 : "memory"));
}

SCANT_DETAIL_DEVICE void commit_copies() { SCANT_DETAIL_SM80(asm volatile("cp.async.commit_group;" ::: "memory")); }

// Waits for all but the newest `Pending` groups of this thread. Other threads need a barrier to see them.
template <int Pending>
SCANT_DETAIL_DEVICE void wait_copies() {
  SCANT_DETAIL_SM80(asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory"));
}

// ldmatrix: lane 8j + i points at row i (16 bytes) of matrix j, and lane 4g + t gets word t of each matrix's row g.
SCANT_DETAIL_DEVICE Words<4> load_matrices(const void* row) {
  Words<4> r{};
  SCANT_DETAIL_SM80(asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                                 : "=r"(r.at[0]), "=r"(r.at[1]), "=r"(r.at[2]), "=r"(r.at[3])
                                 : "r"(shared_address(row))
                                 : "memory"));
  return r;
}

// The same, but lane 4g + t gets element g of each matrix's rows 2t and 2t + 1.
SCANT_DETAIL_DEVICE Words<4> load_matrices_transposed(const void* row) {
  Words<4> r{};
  SCANT_DETAIL_SM80(asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                                 : "=r"(r.at[0]), "=r"(r.at[1]), "=r"(r.at[2]), "=r"(r.at[3])
                                 : "r"(shared_address(row))
                                 : "memory"));
  return r;
}

// c[16, 8] += a[16, 16] * b[16, 8], in the fragments of mma.sync.m16n8k16.
SCANT_DETAIL_DEVICE void mma_bf16(float (&c)[4], const Words<4>& a, uint32_t b0, uint32_t b1) {
  SCANT_DETAIL_SM80(
      asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
                   "{%0, %1, %2, %3};"
                   : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                   : "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "r"(b0), "r"(b1)));
}

SCANT_DETAIL_DEVICE void mma_f16(float (&c)[4], const Words<4>& a, uint32_t b0, uint32_t b1) {
  SCANT_DETAIL_SM80(
      asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
                   "{%0, %1, %2, %3};"
                   : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                   : "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "r"(b0), "r"(b1)));
}

// Byte i of the result is the one of high:low that nibble i of `selector` numbers; with 8 added, that byte's top bit
// eight times.
SCANT_DETAIL_DEVICE uint32_t permute(uint32_t low, uint32_t high, uint32_t selector) {
  SCANT_DETAIL_RETURN_B32("prmt.b32 %0, %1, %2, %3;", "r"(low), "r"(high), "r"(selector));
}

// (a & mask) ^ b in one instruction. From two constants the compiler would make two.
SCANT_DETAIL_DEVICE uint32_t and_xor(uint32_t a, uint32_t mask, uint32_t b) {
  SCANT_DETAIL_RETURN_B32("lop3.b32 %0, %1, %2, %3, 0x6A;", "r"(a), "r"(mask), "r"(b));
}

SCANT_DETAIL_DEVICE int count_bits(uint32_t word) { return __popc(word); }

SCANT_DETAIL_DEVICE float as_float(uint32_t bits) { return __uint_as_float(bits); }
SCANT_DETAIL_DEVICE uint32_t as_bits(float value) { return __float_as_uint(value); }

// One IEEE operation each. As PTX they are safe from -fmad, -ftz and --use_fast_math, which __fmul_rn() is not.
SCANT_DETAIL_DEVICE float add_rn(float a, float b) {
  SCANT_DETAIL_RETURN_F32("add.rn.f32 %0, %1, %2;", "f"(a), "f"(b));
}

SCANT_DETAIL_DEVICE float mul_rn(float a, float b) {
  SCANT_DETAIL_RETURN_F32("mul.rn.f32 %0, %1, %2;", "f"(a), "f"(b));
}

SCANT_DETAIL_DEVICE float fma_rn(float a, float b, float c) {
  SCANT_DETAIL_RETURN_F32("fma.rn.f32 %0, %1, %2, %3;", "f"(a), "f"(b), "f"(c));
}

SCANT_DETAIL_DEVICE float div_rn(float a, float b) {
  SCANT_DETAIL_RETURN_F32("div.rn.f32 %0, %1, %2;", "f"(a), "f"(b));
}

// The maximum of a number and a NaN is the number, and +0 is above -0.
SCANT_DETAIL_DEVICE float max_of(float a, float b) { SCANT_DETAIL_RETURN_F32("max.f32 %0, %1, %2;", "f"(a), "f"(b)); }

// The maximum of |a| and |b|, and a NaN if either is.
SCANT_DETAIL_DEVICE float max_magnitude(float a, float b) {
  float r = 0;
  SCANT_DETAIL_SM80(asm("{ .reg .f32 x, y; abs.f32 x, %1; abs.f32 y, %2; max.NaN.f32 %0, x, y; }"
                        : "=f"(r)
                        : "f"(a), "f"(b)));
  return r;
}

// a * b - c, rounded once. Under -ftz, a minus sign would flush a subnormal.
SCANT_DETAIL_DEVICE float fms_rn(float a, float b, float c) {
  SCANT_DETAIL_RETURN_F32("{ .reg .f32 z; neg.f32 z, %3; fma.rn.f32 %0, %1, %2, z; }", "f"(a), "f"(b), "f"(c));
}

// 2^x within 2 units in the last place, and 0 in place of a subnormal.
SCANT_DETAIL_DEVICE float exp2_approx(float x) { SCANT_DETAIL_RETURN_F32("ex2.approx.ftz.f32 %0, %1;", "f"(x)); }

// Pairs of 16-bit floats, the first in the low half. All round to nearest even and keep subnormals.
SCANT_DETAIL_DEVICE uint32_t pack_bf16(float low, float high) {
  SCANT_DETAIL_RETURN_PAIR("cvt.rn.bf16x2.f32 %0, %1, %2;", "f"(high), "f"(low));
}

SCANT_DETAIL_DEVICE uint32_t pack_f16(float low, float high) {
  SCANT_DETAIL_RETURN_PAIR("cvt.rn.f16x2.f32 %0, %1, %2;", "f"(high), "f"(low));
}

// Half 0 or 1 of a pair, twice. Unlike permute(), it becomes part of the instruction on pairs that takes it.
SCANT_DETAIL_DEVICE uint32_t repeat_half(uint32_t pair, int half) {
  uint16_t low = 0;
  uint16_t high = 0;
  asm("mov.b32 {%0, %1}, %2;" : "=h"(low), "=h"(high) : "r"(pair));
  SCANT_DETAIL_RETURN_B32("mov.b32 %0, {%1, %1};", "h"(half == 0 ? low : high));
}

// Converts the low half.
SCANT_DETAIL_DEVICE float widen_f16(uint32_t pair) {
  SCANT_DETAIL_RETURN_F32("cvt.f32.f16 %0, %1;", "h"(static_cast<uint16_t>(pair)));
}

SCANT_DETAIL_DEVICE uint32_t fma_bf16x2(uint32_t a, uint32_t b, uint32_t c) {
  SCANT_DETAIL_RETURN_PAIR("fma.rn.bf16x2 %0, %1, %2, %3;", "r"(a), "r"(b), "r"(c));
}

SCANT_DETAIL_DEVICE uint32_t mul_f16x2(uint32_t a, uint32_t b) {
  SCANT_DETAIL_RETURN_PAIR("mul.rn.f16x2 %0, %1, %2;", "r"(a), "r"(b));
}

SCANT_DETAIL_DEVICE uint32_t fma_f16x2(uint32_t a, uint32_t b, uint32_t c) {
  SCANT_DETAIL_RETURN_PAIR("fma.rn.f16x2 %0, %1, %2, %3;", "r"(a), "r"(b), "r"(c));
}

SCANT_DETAIL_DEVICE bool has_fp8_conversions() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 10 * SCANT_DETAIL_FIRST_FP8_SM
  return true;
#else
  return false;
#endif
}

// Two FP8 codes, the first in the low byte. They saturate, infinity too, and keep NaN. Only with has_fp8_conversions().
SCANT_DETAIL_DEVICE uint32_t pack_e4m3(float low, float high) {
  uint16_t r = 0;
  SCANT_DETAIL_WITH_FP8(asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(r) : "f"(high), "f"(low)));
  return r;
}

SCANT_DETAIL_DEVICE uint32_t pack_e5m2(float low, float high) {
  uint16_t r = 0;
  SCANT_DETAIL_WITH_FP8(asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(r) : "f"(high), "f"(low)));
  return r;
}

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
