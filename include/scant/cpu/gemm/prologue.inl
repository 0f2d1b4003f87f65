// Where every matmul kernel begins: reading x, and choosing the scales under which it is rounded to int16.

// One row of x as floats, with its block scales folded in.
// x may have any magnitude, while codes are multiplied before their scales are. So a row far from 1 is prescaled by a
// power of two, just to the edge of a safe range, and its row factor undoes that in the epilogue.
class XRow {
 public:
  XRow() = default;
  XRow(const Slab& slab, int64_t row) : x_(&slab.x), row_(slab.x_row_of(row)) {
    int64_t shift = 0;
    const bool rounds = slab.guard.x_errors != nullptr;
    if (x_->is_dense() && !slab.p.w.is_dense()) {
      // Scaling a row down flushes its smallest values, so the f32 kernels allow the widest range that their sums can.
      shift = shift_into(-60, rounds ? 60 : 96, dense_amax(*x_, {row_, 0, x_->cols}));
    } else if (x_->format.block_cols == 128 && rounds) {
      shift = shift_into(-60, 60, scaled_amax());
    } else if (x_->format.block_cols != 0 && slab.rows <= max_gemv_rows) {
      shift = shift_into(-100, 100, scaled_amax());  // nothing is rounded here, so lose as little range as possible
    }
    const auto moved = static_cast<uint32_t>(127 + shift);
    prescale_ = float_of(moved << 23U);
    slab.row_factors[row] = row_scale(*x_, row_) * float_of((254 - moved) << 23U);
  }

  // Fills a whole chunk, with zeros past the row's end. A default XRow is all zeros.
  void read(int64_t k, float* out) const {
    const int64_t count = x_ != nullptr ? min(chunk, x_->cols - k) : 0;
    if (count != 0) widen(*x_, {row_, k, count}, Fold::blocks, out);
    finish(count, out);
  }

  // Like read(), in the order in which w stores its inputs. If that is sorted, x is dense.
  void read_as_stored(const Matrix& w, int64_t k, float* out) const {
    if (w.sorted.length == 0) return read(k, out);
    const int32_t* columns = w.sorted.input + k;  // -1 stands for 0
    const int64_t count = min(chunk, w.sorted.length - k);
    uint8_t staging[4 * chunk];
    const int64_t size = size_of(x_->format.element);
    if (size == 4) {
      pick<uint32_t>(columns, count, staging);
    } else {
      pick<uint16_t>(columns, count, staging);
    }
    widen({staging, 1, count, 0, size, x_->format}, {0, 0, count}, Fold::none, out);
    finish(count, out);
  }

 private:
  template <class Bits>
  void pick(const int32_t* columns, int64_t count, uint8_t* to) const {
    const uint8_t* row = x_->at(row_, 0);
    const int64_t step = x_->col_step;
    for (int64_t i = 0; i < count; ++i, to += sizeof(Bits))
      write(to, columns[i] < 0 ? Bits{0} : detail::read<Bits>(row + columns[i] * step));
  }

  void finish(int64_t count, float* out) const {
    for (int64_t i = pad_to(count, float_step); i < chunk; i += lanes) store(out + i, F{});
    if (bits_of(prescale_) == bits_of(1.0F)) return;
    for (int64_t i = 0; i < count; i += lanes) store(out + i, load<F>(out + i) * prescale_);
  }

  // The smallest change of exponent that brings amax within 2^low to 2^high.
  static int64_t shift_into(int64_t low, int64_t high, uint32_t amax) {
    const int64_t exponent = int64_t{amax >> 23U} - 127;
    return min(max(exponent, low), high) - exponent;
  }

  uint32_t scaled_amax() const {
    alignas(cache_line) float values[chunk];
    I amax{};
    for (int64_t k = 0; k < x_->cols; k += chunk) {
      read(k, values);
      for (int64_t i = 0; i < chunk; i += lanes) amax = larger(amax, magnitudes(load<F>(values + i)));
    }
    return largest_of(amax);
  }

  const Matrix* x_ = nullptr;
  int64_t row_ = 0;
  float prescale_ = 1.0F;
};

// The smallest power of two above each magnitude, but not so small that its reciprocal or products get into trouble.
SCANT_DETAIL_INLINE F power_above(I magnitude) {
  return as<F>(larger(magnitude & f32_infinity, splat_u32(27U << 23U)) + (1U << 23U));
}
// The smallest power of two under which nothing rounds to 2^15 - 128, so that two signed bytes hold any value.
SCANT_DETAIL_INLINE F scale_for_bytes(I amax) { return power_above(amax + 0x10100U) * 0x1p-15F; }
// The scale `power` for values that are all bf16, most of which a power of two keeps exact, and otherwise `finest`,
// which wastes no range. `bits` is the OR of the values.
SCANT_DETAIL_INLINE F scale_for_values(I bits, F power, F finest) {
  return as<F>(select(equal(bits & 0xFFFFU, 0), as<I>(power), larger(as<I>(finest), as<I>(power * 0.5F))));
}
SCANT_DETAIL_INLINE F reciprocal_of_power(F power) { return as<F>((254U << 23U) - as<I>(power)); }
SCANT_DETAIL_INLINE F poison_unless_finite(F v, I amax) {
  return as<F>(as<I>(v) | signed_above(amax, f32_infinity - 1));
}

// v * factor, rounded to the nearest integer, in the low 16 bits of each lane.
SCANT_DETAIL_INLINE I to_int16(F v, F factor) { return as<I>(multiply_add(v, factor, floats(0x1.8p23F))); }

inline float* floats_at(uint8_t* scratch) { return static_cast<float*>(static_cast<void*>(scratch)); }
