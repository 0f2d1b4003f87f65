// The instructions of portable.inl, in the NEON of Armv8.0-A, which every AArch64 CPU has, and at the end those
// of later extensions.

inline constexpr bool on_neon = true;

SCANT_DETAIL_INLINE F multiply_add(F a, F b, F c) {
  return as<F>(vfmaq_f32(as<float32x4_t>(c), as<float32x4_t>(a), as<float32x4_t>(b)));
}

// The micro-kernel's products are volatile assembly. Otherwise the compilers would broadcast a factor that the
// instruction can take from a lane, and g++ would move loads so far ahead that the sums spill.
SCANT_DETAIL_INLINE F multiply_add_uniform(F a, F b, F c) {
  __asm__ volatile("fmla %0.4s, %1.4s, %2.s[0]" : "+w"(c) : "w"(a), "w"(b[0]));
  return c;
}

// In assembly, since -ffast-math would use a reciprocal.
SCANT_DETAIL_INLINE F divide(F a, F b) {
  __asm__("fdiv %0.4s, %1.4s, %2.4s" : "=w"(a) : "w"(a), "w"(b));
  return a;
}

SCANT_DETAIL_INLINE float sum_of(F v) { return vaddvq_f32(as<float32x4_t>(v)); }
SCANT_DETAIL_INLINE uint32_t largest_of(I v) { return vmaxvq_u32(as<uint32x4_t>(v)); }

template <int Parity>
SCANT_DETAIL_INLINE I alternate_words(I a, I b) {
  if constexpr (Parity == 0) return as<I>(vuzp1q_u32(as<uint32x4_t>(a), as<uint32x4_t>(b)));
  return as<I>(vuzp2q_u32(as<uint32x4_t>(a), as<uint32x4_t>(b)));
}

SCANT_DETAIL_INLINE void transpose_quads(I (&/*rows*/)[1]) {}

SCANT_DETAIL_INLINE B look_up(B table, B index) {
  return as<B>(vqtbl1q_u8(as<uint8x16_t>(table), as<uint8x16_t>(index)));
}

SCANT_DETAIL_INLINE B repeat_16_bytes(const void* from) { return load<B>(from); }

template <int Count>
SCANT_DETAIL_INLINE B load_quads(const uint8_t* from, int64_t /*step*/) {
  static_assert(Count == 1);
  return as<B>(splat_u32(read<uint32_t>(from)));
}

SCANT_DETAIL_INLINE I load_u8_as_u32(const uint8_t* from) {
  return as<I>(look_up(load_quads<1>(from, 0), as<B>(I{0, 1, 2, 3} | 0x80808000U)));
}
SCANT_DETAIL_INLINE I load_i8_as_i32(const uint8_t* from) {
  return as<I>(as<SignedI>(look_up(load_quads<1>(from, 0), as<B>(I{0, 1, 2, 3} << 24U | 0x808080U))) >> 24);
}
SCANT_DETAIL_INLINE I load_u16_as_u32(const uint8_t* from) { return as<I>(vmovl_u16(load<uint16x4_t>(from))); }
SCANT_DETAIL_INLINE W load_i8_as_i16(const uint8_t* from) { return as<W>(vmovl_s8(load<int8x8_t>(from))); }
SCANT_DETAIL_INLINE F load_f16(const uint8_t* from) { return as<F>(vcvt_f32_f16(load<float16x4_t>(from))); }

SCANT_DETAIL_INLINE Doubles load_doubles(const float* from) {
  return as<Doubles>(vcvt_f64_f32(load<float32x2_t>(from)));
}

SCANT_DETAIL_INLINE Pair widen_f16(W halves) {
  const auto all = as<float16x8_t>(halves);
  return {as<F>(vcvt_f32_f16(vget_low_f16(all))), as<F>(vcvt_high_f32_f16(all))};
}

SCANT_DETAIL_INLINE void store_f16(uint8_t* to, F v) { store(to, vcvt_f16_f32(as<float32x4_t>(v))); }
SCANT_DETAIL_INLINE void store_u32_as_u16(uint8_t* to, I v) { store(to, vmovn_u32(as<uint32x4_t>(v))); }
SCANT_DETAIL_INLINE void store_u16_as_u8(uint8_t* to, W v) { store(to, vmovn_u16(as<uint16x8_t>(v))); }

SCANT_DETAIL_INLINE Pair split_even_odd(Pair values) {
  return {as<F>(alternate_words<0>(as<I>(values.low), as<I>(values.high))),
          as<F>(alternate_words<1>(as<I>(values.low), as<I>(values.high)))};
}

template <class V>
SCANT_DETAIL_INLINE V compiler_barrier(V v) {
  __asm__ volatile("" : "+w"(v));
  return v;
}

SCANT_DETAIL_INLINE B pack_bytes(const I (&parts)[4]) {
  const int16x8_t low = vqmovn_high_s32(vqmovn_s32(as<int32x4_t>(parts[0])), as<int32x4_t>(parts[1]));
  const int16x8_t high = vqmovn_high_s32(vqmovn_s32(as<int32x4_t>(parts[2])), as<int32x4_t>(parts[3]));
  return as<B>(vqmovn_high_s16(vqmovn_s16(low), high));
}

SCANT_DETAIL_INLINE B in_order(B packed) { return packed; }

SCANT_DETAIL_INLINE I join_u16(I low, I high) { return as<I>(vtrn1q_u16(as<uint16x8_t>(low), as<uint16x8_t>(high))); }

// NEON has no such instruction. Kernels give it one constant side here, which plain operators fold.
SCANT_DETAIL_INLINE W multiply_byte_pairs(B a, B b) {
  return (as<W>(a) & 0xFFU) * signed_shift_right(as<W>(b) << 8U, 8) +
         (as<W>(a) >> 8U) * signed_shift_right(as<W>(b), 8);
}

SCANT_DETAIL_INLINE I multiply_i16_pairs(W a, W b) {
  const auto left = as<int16x8_t>(a);
  const auto right = as<int16x8_t>(b);
  return as<I>(vpaddq_s32(vmull_s16(vget_low_s16(left), vget_low_s16(right)), vmull_high_s16(left, right)));
}

// Each lane's low halfword goes to the first half, and its high halfword to the second.
SCANT_DETAIL_INLINE W in_dot_order(W pairs) {
  return as<W>(look_up(as<B>(pairs), B{0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15}));
}

// In assembly for the same reasons as multiply_add_uniform(). A lane of halfwords must be in a register below v16,
// which is what "x" asks for.
SCANT_DETAIL_INLINE I dot_i16(I sum, W a, const void* pair) {
#ifdef __clang__
  // clang's "x" takes only whole vectors, and after volatile assembly it would load the pair again.
  __asm__("smlal %0.4s, %1.4h, %2.h[0]\n\tsmlal2 %0.4s, %1.8h, %2.h[1]"
          : "+&w"(sum)
          : "w"(a), "x"(splat_u32(read<uint32_t>(pair))));
#else
  __asm__ volatile("smlal %0.4s, %1.4h, %2.h[0]\n\tsmlal2 %0.4s, %1.8h, %2.h[1]"
                   : "+&w"(sum)
                   : "w"(a), "x"(read<float>(pair)));
#endif
  return sum;
}

SCANT_DETAIL_INLINE I dot_small_bytes(const B (&a)[4], const B (&b)[4]) {
  int16x8_t low = vmull_s8(vget_low_s8(as<int8x16_t>(a[0])), vget_low_s8(as<int8x16_t>(b[0])));
  int16x8_t high = vmull_high_s8(as<int8x16_t>(a[0]), as<int8x16_t>(b[0]));
  SCANT_DETAIL_UNROLL
  for (int v = 1; v < 4; ++v) {
    low = vmlal_s8(low, vget_low_s8(as<int8x16_t>(a[v])), vget_low_s8(as<int8x16_t>(b[v])));
    high = vmlal_high_s8(high, as<int8x16_t>(a[v]), as<int8x16_t>(b[v]));
  }
  return as<I>(vpaddlq_s16(vpaddq_s16(low, high)));
}

// Keeps a NaN. In assembly, since -ffast-math may take the instruction that drops it.
SCANT_DETAIL_INLINE F bounded_power(F x) {
  __asm__("fmax %0.4s, %1.4s, %2.4s" : "=w"(x) : "w"(x), "w"(floats(min_power)));
  return x;
}

SCANT_DETAIL_INLINE F fraction_of(F x) {
  return bounded_power(x) - as<F>(vrndmq_f32(as<float32x4_t>(bounded_power(x))));
}

SCANT_DETAIL_INLINE F times_power(F v, F x) {
  const I whole = as<I>(vcvtmq_s32_f32(as<float32x4_t>(x)));  // saturates, and gives 0 for a NaN
  return v * as<F>((whole + 127U) << 23U & ~as<I>(x < min_power));
}

// An instruction of an extension, as its opcode and the numbers of its three registers. Assemblers refuse its name
// unless the whole file may use it, and have no directive in common that lifts that.
#define SCANT_DETAIL_ENCODED(opcode)                                                               \
  ".ifndef .Lscant_v0\n"                                                                           \
  ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n" \
  ".set .Lscant_v\\n, \\n\n.endr\n.endif\n"                                                        \
  ".inst " #opcode " + .Lscant_%0 + 32 * .Lscant_%1 + 65536 * .Lscant_%2"

// sdot, which takes the bytes of `a` as signed too.
SCANT_DETAIL_INLINE I dot_bytes(I sum, B a, B b) {
  __asm__ volatile(SCANT_DETAIL_ENCODED(0x4E809400) : "+w"(sum) : "w"(a), "w"(b));
  return sum;
}

// sdot by element.
SCANT_DETAIL_INLINE I dot_bytes(I sum, B a, const void* quad) {
  __asm__ volatile(SCANT_DETAIL_ENCODED(0x4F80E000) : "+w"(sum) : "w"(a), "w"(read<float>(quad)));
  return sum;
}

// smmla
SCANT_DETAIL_INLINE I dot_byte_squares(I sum, B a, B b) {
  __asm__ volatile(SCANT_DETAIL_ENCODED(0x4E80A400) : "+w"(sum) : "w"(a), "w"(b));
  return sum;
}

// bfdot, which rounds to odd.
SCANT_DETAIL_INLINE F dot_bf16(F sum, I a, I b) {
  __asm__ volatile(SCANT_DETAIL_ENCODED(0x6E40FC00) : "+w"(sum) : "w"(a), "w"(b));
  return sum;
}

#undef SCANT_DETAIL_ENCODED

// Declared only: kernels that need these are never chosen for this ISA.
F look_up_floats(F table, I index);
W multiply_high(W a, W b);
I merge_u16(I low, I high);
I dot_i16(I sum, W a, W b);
