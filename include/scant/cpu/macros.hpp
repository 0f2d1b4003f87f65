// What the CPU kernels ask of the compiler.
#pragma once

#ifndef __GNUC__
#error "scant's CPU kernels use the vector extensions of g++ and clang"
#endif

// Without optimization, forced inlining only makes huge stack frames.
#ifdef __OPTIMIZE__
#define SCANT_DETAIL_INLINE inline __attribute__((always_inline))
#else
#define SCANT_DETAIL_INLINE inline
#endif
#define SCANT_DETAIL_NOINLINE __attribute__((noinline))

// Arrays of vectors stay in registers only if every loop over them is unrolled.
#if defined(__clang__) && defined(__OPTIMIZE__)
#define SCANT_DETAIL_UNROLL _Pragma("unroll")
#elif defined(__clang__)
#define SCANT_DETAIL_UNROLL
#else
#define SCANT_DETAIL_UNROLL _Pragma("GCC unroll 16")
#endif

// Everything between these two is compiled for the given features, whatever the compiler's flags.
#define SCANT_DETAIL_PRAGMA(text) _Pragma(#text)
#ifdef __clang__
#define SCANT_DETAIL_BEGIN_TARGET(features) \
  SCANT_DETAIL_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define SCANT_DETAIL_END_TARGET _Pragma("clang attribute pop")
#else
// g++ 12 warns of uninitialized values inside its own AVX-512 intrinsics.
#define SCANT_DETAIL_BEGIN_TARGET(features)                                                            \
  _Pragma("GCC push_options") SCANT_DETAIL_PRAGMA(GCC target(features)) _Pragma("GCC diagnostic push") \
      _Pragma("GCC diagnostic ignored \"-Wuninitialized\"")                                            \
          _Pragma("GCC diagnostic ignored \"-Wmaybe-uninitialized\"")
#define SCANT_DETAIL_END_TARGET _Pragma("GCC diagnostic pop") _Pragma("GCC pop_options")
#endif
