// Hopper's asynchronous products, wgmma, which only a build for sm_90a has. A warpgroup is four warps that start at a
// multiple of 128 threads, and all of its threads must make each call.
#pragma once

#include "scant/cuda/arch/descriptor.hpp"
#include "scant/cuda/arch/ptx.cuh"

// A kernel that keeps its body under `if constexpr (has_wgmma)`. Other builds give it a limit of one warp, which is how
// compiled_with_wgmma() tells them apart: CUDA reports both sm_90 and sm_90a as 90.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define SCANT_DETAIL_HAS_WGMMA true
#define SCANT_DETAIL_WGMMA_KERNEL(threads, blocks) SCANT_DETAIL_KERNEL(threads, blocks)
#else
#define SCANT_DETAIL_HAS_WGMMA false
#define SCANT_DETAIL_WGMMA_KERNEL(threads, blocks) SCANT_DETAIL_KERNEL(32, 1)
#endif

// The accumulators of 64 columns, from d[n] on, as operands with the constraint c; and their names in the PTX.
#define SCANT_DETAIL_D4(c, n) c(d[n][0]), c(d[n][1]), c(d[n][2]), c(d[n][3])
#define SCANT_DETAIL_D16(c, n) \
  SCANT_DETAIL_D4(c, n), SCANT_DETAIL_D4(c, n + 1), SCANT_DETAIL_D4(c, n + 2), SCANT_DETAIL_D4(c, n + 3)
#define SCANT_DETAIL_D32(c, n) SCANT_DETAIL_D16(c, n), SCANT_DETAIL_D16(c, n + 4)
#define SCANT_DETAIL_FIRST_32                                                                                      \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, %22, %23, " \
  "%24, %25, %26, %27, %28, %29, %30, %31"
#define SCANT_DETAIL_SECOND_32                                                                                     \
  "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, %53, " \
  "%54, %55, %56, %57, %58, %59, %60, %61, %62, %63"

// `operands` ends in: whether to add to d, the signs of a and b, and whether each one in shared memory is transposed.
#define SCANT_DETAIL_WGMMA(shape, operands, ...)                                                      \
  if constexpr (F16) {                                                                                \
    asm volatile("wgmma.mma_async.sync.aligned." shape ".f32.f16.f16 " operands ";" : __VA_ARGS__);   \
  } else {                                                                                            \
    asm volatile("wgmma.mma_async.sync.aligned." shape ".f32.bf16.bf16 " operands ";" : __VA_ARGS__); \
  }

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

inline constexpr bool has_wgmma = SCANT_DETAIL_HAS_WGMMA;

// Whether the current device would run the body of a SCANT_DETAIL_WGMMA_KERNEL that was declared with `threads`.
template <class Params>
cudaError_t compiled_with_wgmma(void (*kernel)(Params), int threads, bool& answer) {
  cudaFuncAttributes attributes{};
  const cudaError_t error = cudaFuncGetAttributes(&attributes, reinterpret_cast<const void*>(kernel));
  answer = attributes.maxThreadsPerBlock == threads;
  return error;
}

// wgmma sees a thread's stores and landed copies in shared memory only after that thread's call, and then a barrier.
SCANT_DETAIL_DEVICE void publish_to_wgmma() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Keeps the compiler from moving work on these registers across the neighbouring wrapper.
template <int N>
SCANT_DETAIL_DEVICE void pin(float (&d)[N][4]) {
  SCANT_DETAIL_CUDA_UNROLL
  for (int n = 0; n < N; ++n) asm volatile("" : SCANT_DETAIL_D4("+f", n)::"memory");
}

template <int N>
SCANT_DETAIL_DEVICE void pin(Words<4> (&a)[N]) {
  SCANT_DETAIL_CUDA_UNROLL
  for (Words<4>& w : a) asm volatile("" : "+r"(w.at[0]), "+r"(w.at[1]), "+r"(w.at[2]), "+r"(w.at[3])::"memory");
}

// A batch is begin_wgmma() with the registers that it reads, its products, commit_wgmma(), and wait_wgmma() with its
// accumulators. From the first call to the last, nothing else may touch those registers.
template <class... Registers>
SCANT_DETAIL_DEVICE void begin_wgmma(Registers&... registers) {
  (pin(registers), ...);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

SCANT_DETAIL_DEVICE void commit_wgmma() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int N>
SCANT_DETAIL_DEVICE void wait_wgmma(float (&d)[N][4]) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  pin(d);
}

// d[64, 64] = a[64, 16] * b[64, 16]^T, plus d if `Adds`, in f16 or bf16. Warp w of the four has the rows from 16 w on,
// and d[n] is the accumulator of mma.sync for its columns from 8 n on.
template <bool F16, bool Adds>
SCANT_DETAIL_DEVICE void wgmma_shared(float (&d)[8][4], MatrixDescriptor a, MatrixDescriptor b) {
  if constexpr (Adds) {
    SCANT_DETAIL_WGMMA("m64n64k16", "{" SCANT_DETAIL_FIRST_32 "}, %32, %33, 1, 1, 1, 0, 0", SCANT_DETAIL_D32("+f", 0)
                       : "l"(a.bits()), "l"(b.bits()))
  } else {
    SCANT_DETAIL_WGMMA("m64n64k16", "{" SCANT_DETAIL_FIRST_32 "}, %32, %33, 0, 1, 1, 0, 0", SCANT_DETAIL_D32("=f", 0)
                       : "l"(a.bits()), "l"(b.bits()))
  }
}

// d[64, 8 N] += a[64, 16] * b[16, 8 N], where each warp holds its rows of a as mma.sync takes them. N is 8 or 16.
template <bool F16, int N>
SCANT_DETAIL_DEVICE void wgmma_registers(float (&d)[N][4], const Words<4>& a, MatrixDescriptor b) {
  if constexpr (N == 8) {
    SCANT_DETAIL_WGMMA("m64n64k16", "{" SCANT_DETAIL_FIRST_32 "}, {%32, %33, %34, %35}, %36, 1, 1, 1, 1",
                       SCANT_DETAIL_D32("+f", 0)
                       : "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "l"(b.bits()))
  } else {
    static_assert(N == 16);
    SCANT_DETAIL_WGMMA("m64n128k16",
                       "{" SCANT_DETAIL_FIRST_32 ", " SCANT_DETAIL_SECOND_32 "}, {%64, %65, %66, %67}, %68, 1, 1, 1, 1",
                       SCANT_DETAIL_D32("+f", 0), SCANT_DETAIL_D32("+f", 8)
                       : "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "l"(b.bits()))
  }
}

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
