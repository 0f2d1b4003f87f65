// The exponential function, for softmax and the activations.

inline constexpr float log2_e = 1.44269504F;

// 2^x for x that is at most 0, or NaN. The polynomials are minimax fits on [0, 1] that are exact at 0. Their relative
// errors are 8e-8 if Exact, and otherwise 9e-5, which is enough for bf16.
template <bool Exact = true>
SCANT_DETAIL_INLINE F power_of_two(F x) {
  const F f = fraction_of(x);
  F sum;
  if constexpr (Exact) {
    sum = multiply_add(floats(0.0018671445F), f, floats(0.009017F));
    sum = multiply_add(sum, f, floats(0.055799935F));
    sum = multiply_add(sum, f, floats(0.24016444F));
    sum = multiply_add(sum, f, floats(0.6931513F));
  } else {
    sum = multiply_add(floats(0.077067584F), f, floats(0.2276444F));
    sum = multiply_add(sum, f, floats(0.69511694F));
  }
  return times_power(multiply_add(sum, f, floats(1.0F)), x);
}
