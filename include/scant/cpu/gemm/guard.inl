// The precision guard of the int16 kernels: it estimates what rounding costs each row of y, and picks the rows that
// must be multiplied again in f32.
//
// Output (m, n) is off by the sum over k of r[m, k] * w[n, k], where r is what rounding took from x. Packing measures
// r, and the kernel notes a bound on each row of w, so a row's error is about |r| times the norm of the bounds. That
// is several times the true error, since most weights lie far below their bound.

// The relative error that a row may have. A random error must stay below a share of it, to leave room for chance.
inline constexpr double guard_limit = 2e-3;
inline constexpr double random_share = 0.8;

struct IntegerPair {
  I low;
  I high;
};

// What rounding takes from values that share a scale, lane by lane.
struct Residuals {
  F magnitudes;
  F sum;
  F repeated;    // the magnitudes of neighbours that round to the same integer
  Pair squares;  // of the integers

  // to_int16() of two neighbours. `factor` is 1 / scale.
  SCANT_DETAIL_INLINE IntegerPair round(F low, F high, F scale, F factor) {
    if constexpr (!guarded) return {to_int16(low, factor), to_int16(high, factor)};
    // The barriers keep -ffast-math from undoing the rounding, and g++ from putting off the sums and spilling their
    // terms.
    const IntegerPair rounded{compiler_barrier(to_int16(low, factor)), compiler_barrier(to_int16(high, factor))};
    const Pair whole{as<F>(rounded.low) - 0x1.8p23F, as<F>(rounded.high) - 0x1.8p23F};
    const Pair lost{multiply_add(whole.low, -scale, low), multiply_add(whole.high, -scale, high)};
    const F both = as<F>(as<I>(lost.low) & ~f32_sign) + as<F>(as<I>(lost.high) & ~f32_sign);
    magnitudes = compiler_barrier(magnitudes + both);
    sum = compiler_barrier(sum + (lost.low + lost.high));
    repeated = compiler_barrier(repeated + as<F>(as<I>(both) & as<I>(rounded.low == rounded.high)));
    squares = {multiply_add(whole.low, whole.low, squares.low), multiply_add(whole.high, whole.high, squares.high)};
    return rounded;
  }
};

// The Residuals of a row over all of K. Squares of x can leave the range of f32, so they are doubles.
struct RoundingError {
  double variance[lanes];
  F sum;
  F repeated;

  // A residual that is uniform within half a step has a mean square of scale / 3 times its mean magnitude, which avoids
  // squaring tiny numbers in f32. `w_variance` is that of a weight's own rounding, over the square of its bound.
  SCANT_DETAIL_INLINE void add(const Residuals& r, F scale, float w_variance = 0) {
    if constexpr (!guarded) return;
    F scaled = r.magnitudes * (1.0F / 3);
    if (w_variance != 0) scaled = multiply_add((r.squares.low + r.squares.high) * w_variance, scale, scaled);
    SCANT_DETAIL_UNROLL
    for (int64_t i = 0; i < lanes; ++i) variance[i] += double{scaled[i]} * double{scale[i]};
    sum += r.sum;
    repeated += r.repeated;
  }

  // For the row of x in lanes [first, end). Weights that are all alike meet the residuals' sum. Where x is constant or
  // is flushed to 0, the residuals are not random, and each may count in full.
  RowError of_row(int64_t first = 0, int64_t end = lanes) const {
    double random = 0;
    double all = 0;
    double repeats = 0;
    for (int64_t i = first; i < end; ++i) {
      random += variance[i];
      all += double{sum[i]};
      repeats += double{repeated[i]};
    }
    return {random, all * all > repeats * repeats ? all * all : repeats * repeats};
  }
};

SCANT_DETAIL_INLINE F finite_or_zero(F v) { return as<F>(as<I>(v) & ~signed_above(magnitudes(v), f32_infinity - 1)); }

// Notes the bounds of a block's rows of w, which it reads in whole vectors. Blocks that share those rows would all note
// the same, so only the one with the first rows of x does.
inline void note_bounds(const Slab& slab, const Block& block, const float* bounds) {
  const int64_t step = slab.guard.step;
  WeightBounds* out = slab.guard.w_bounds + block.col / step;
  for (int64_t first = 0; block.row == 0 && first < block.cols(); first += step) {
    const int64_t end = min(first + step, block.cols());
    Doubles squares{};
    I largest{};
    for (int64_t c = first; c < end; c += lanes) {
      const I outside = signed_above(lane_numbers(), static_cast<uint32_t>(end - c - 1));
      const I sizes = magnitudes(finite_or_zero(load<F>(bounds + c))) & ~outside;
      float halves[2][lanes / 2];
      store(halves, sizes);
      for (const float* half : halves) squares += load_doubles(half) * load_doubles(half);
      largest = larger(largest, sizes);
    }
    WeightBounds found{0, float_of(largest_of(largest))};
    for (int64_t i = 0; i < lanes / 2; ++i) found.squares += squares[i];
    *out++ = found;
  }
}

// The mean square of a chunk of w over its largest square: about 0.1 for trained weights, and 1 for bare signs.
inline float flatness(const Matrix& w, int64_t row = 0, int64_t first = 0) {
  if (w.format.has_zero_points) return 0;  // its bounds span the whole grid, and so have that margin already
  alignas(cache_line) float values[chunk];
  const int64_t count = min(chunk, w.cols - first);
  widen(w, {row, first, count}, Fold::blocks, values);
  I amax = splat_u32(1U << 23U);
  for (int64_t k = 0; k < count; k += lanes) amax = larger(amax, magnitudes(finite_or_zero(load<F>(values + k))));
  const F factor = divide(floats(1.0F), as<F>(splat_u32(largest_of(amax))));
  F squares{};
  for (int64_t k = 0; k < count; k += lanes) {
    const F v = finite_or_zero(load<F>(values + k)) * factor;
    squares = multiply_add(v, v, squares);
  }
  return sum_of(squares) / static_cast<float>(count);
}

// Whether one weight dwarfs all others in most chunks, going by a few samples. The tiles would then round the others to
// a few bits, and the guard would pick nearly every row. A lone weight has a flatness of 1 / chunk.
inline bool has_outliers(const Matrix& w) {
  constexpr int64_t samples = 5;
  if (w.format.has_zero_points || w.cols < chunk) return false;
  int64_t misses = 0;
  for (int64_t i = 0; i < samples && 2 * misses < samples; ++i) {
    const float found = flatness(w, w.rows * i / samples, w.cols / chunk * i / samples * chunk);
    misses += found > 0 && found < 1.25F / chunk ? 0 : 1;
  }
  return 2 * misses < samples;
}

// What turns a RowError into the smallest squared norm that the row of y needs: about the sum of the squared bounds.
inline RowError error_weights(const Slab& slab) {
  const Matrix& w = slab.p.w;
  double sum = 0;
  double top = 0;
  for (int64_t i = 0; i < ceil_div(w.rows, slab.guard.step); ++i) {
    sum += slab.guard.w_bounds[i].squares;
    top = top < slab.guard.w_bounds[i].largest ? slab.guard.w_bounds[i].largest : top;
  }
  const double scale = double{w.format.scaling == Scaling::row ? 1.0F : row_scale(w, 0)} / guard_limit;
  // The errors of a few outputs do not average out, so the largest bound counts 9 times, which allows 3 deviations.
  const double unlike = (sum + 8 * top * top) / (random_share * random_share);
  // Neither do the errors of outputs whose rows of w are all alike. The first row then stands for all, and its flatness
  // says how near their weights lie to their bounds.
  const double alike = 11 * sum * double{flatness(w)};
  return {(unlike < alike ? alike : unlike) * scale * scale, sum * scale * scale};
}

// The guard reads the start of a row of y this many values at a time.
inline constexpr int64_t first_read = 64;

// Whether the finite part of a row of y has at least this squared norm. An ordinary row reaches it early.
inline bool has_squared_norm(const Matrix& y, int64_t row, double wanted) {
  const uint64_t exponent = read<uint64_t>(&wanted) >> 52U & 0x7FFU;
  if (exponent == 0 || exponent == 0x7FF) return true;  // nothing was rounded, or the row is NaN
  // A power of two near 1 / sqrt(wanted) keeps the squares in range.
  const int64_t shift = min(max((1023 - static_cast<int64_t>(exponent)) / 2, -126), 127);
  const float factor = float_of(static_cast<uint32_t>(127 + shift) << 23U);
  alignas(cache_line) float values[chunk];
  F squares{};
  for (int64_t n = 0, count = 0; n < y.cols; n += count) {
    count = min(n < chunk ? first_read : chunk, y.cols - n);
    widen(y, {row, n, count}, Fold::none, values);
    for (int64_t i = 0; i < count; i += lanes) {
      const F v = as<F>(smaller(magnitudes(finite_or_zero(load<F>(values + i)) * factor), splat_u32(bits_of(0x1p40F))));
      squares = multiply_add(v, v, squares);
    }
    if (sum_of(squares) >= wanted * factor * factor) return true;
  }
  return false;
}

struct GuardJob {
  const Slab& slab;
  RowError weights;
};

inline void check_rows(const GuardJob& job, const Block& block) {
  const Slab& slab = job.slab;
  for (int64_t row = block.row; row < block.row_end; ++row) {
    const double factor = slab.row_factors[row];
    const double random = slab.guard.x_errors[row].random * job.weights.random;
    const double coherent = slab.guard.x_errors[row].coherent * job.weights.coherent;
    const double wanted = (random < coherent ? coherent : random) * factor * factor;
    // A row that XRow scaled down may have lost values before they were measured.
    const bool scaled_down = slab.x.is_dense() && factor > 1;
    slab.guard.picked[row] = scaled_down || !has_squared_norm(as_input(slab.p.y), slab.row_of(row), wanted) ? 1 : 0;
  }
}

// Fills slab.guard.picked once y is written, and returns how many rows it holds.
inline int64_t pick_inexact_rows(const Executor& executor, const Slab& slab) {
  if constexpr (!guarded) return 0;
  // Most of y lies in other cores' caches, and in a small product those misses would be a large part of the cost.
  for (int64_t row = 0; row < min(slab.rows, 32); ++row) {
    for (int64_t i = 0; i < 4 * first_read; i += cache_line) prefetch(slab.p.y.at(slab.row_of(row), 0), i);
  }
  const int64_t height = max(4 * values_per_item / slab.p.y.cols, 1);
  for_each_block(executor, slab.rows, 1, height, 1, check_rows, GuardJob{slab, error_weights(slab)});
  int64_t count = 0;
  for (int32_t row = 0; row < slab.rows; ++row) {
    if (slab.guard.picked[row] != 0) slab.guard.picked[count++] = row;
  }
  return count;
}
