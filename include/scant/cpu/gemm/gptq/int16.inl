// What GPTQ's kernels for groups of whole blocks share. Codes stay exact integers, x is rounded to 16 bits under a
// scale for each span unless it stays f32, and a group's scale is applied once to its sum in that span.

inline constexpr int64_t gptq_strip = tile_vectors * lanes;

// A slab lies as [span][row], so that a tile's rows are contiguous.
template <class Span>
Span* x_spans(const Slab& slab, int64_t span_index, int64_t row) {
  return static_cast<Span*>(static_cast<void*>(slab.packed)) + span_index * slab.rows + row;
}

template <class Span>
void pack_span(const float* values, int kind, Span& out, RoundingError& error) {
  I amax{};
  I low_words{};
  for (int64_t i = 0; i < span_codes; i += lanes) {
    amax = larger(amax, magnitudes(load<F>(values + i)));
    low_words |= load<I>(values + i) & 0xFFFFU;
  }
  amax = splat_u32(largest_of(amax));
  const F x_scale =
      scale_for_values(splat_u32(largest_of(low_words)), scale_for_bytes(amax), as<F>(amax) * (1.0F / 32638));
  const F factor = divide(floats(1.0F), x_scale);
  out.x_scale = poison_unless_finite(x_scale, amax)[0];
  uint16_t rounded[span_codes];
  Residuals residuals{};
  for (int64_t t = 0; t < span_blocks; ++t) {
    F sum{};
    SCANT_DETAIL_UNROLL
    for (int64_t i = t * block_codes; i < (t + 1) * block_codes; i += 2 * lanes) {
      const IntegerPair pair = residuals.round(load<F>(values + i), load<F>(values + i + lanes), x_scale, factor);
      store_u32_as_u16(reinterpret_cast<uint8_t*>(rounded + i), pair.low & 0xFFFFU);
      store_u32_as_u16(reinterpret_cast<uint8_t*>(rounded + i + lanes), pair.high & 0xFFFFU);
      sum += to_float(pair.low + pair.high - 2 * bits_of(0x1.8p23F));
    }
    out.sums[t] = static_cast<int32_t>(sum_of(sum));
  }
  error.add(residuals, x_scale);
  out.fill(rounded, kind);
}

inline void pack_span(const float* values, int kind, XFloatSpan& out, RoundingError& /*error*/) {
  out.fill(values, kind);
}

template <class Span>
void pack_gptq_row(const Slab& slab, int64_t row, uint8_t* scratch) {
  const Matrix& w = slab.p.w;
  const XRow x(slab, row);
  float* values = floats_at(scratch);
  const int64_t depth = stored_depth(w);
  RoundingError error{};
  for (int64_t k = 0; k < depth; k += chunk) {
    x.read_as_stored(w, k, values);
    for (int64_t i = 0; i < chunk && k + i < depth; i += span_codes) {
      pack_span(values + i, kind_of(w), *x_spans<Span>(slab, (k + i) / span_codes, row), error);
    }
  }
  // The kernels note bare scales as the bounds of w, and a code can be this far from its zero point.
  const double reach = (1 << w.format.bits) - 1;
  const RowError found = error.of_row();
  if constexpr (Span::rounds) slab.guard.x_errors[row] = {found.random * reach * reach, found.coherent * reach * reach};
}

// For the guard: keeps the larger magnitude in each lane of `bounds`.
SCANT_DETAIL_INLINE void note_scales(float* bounds, int64_t col, F scales) {
  if constexpr (guarded) store(bounds + col, larger(load<I>(bounds + col), magnitudes(scales)));
}

// One worker's scratch for one block of y.
class GptqBlock {
 public:
  GptqBlock(const Slab& slab, const Block& block, uint8_t* scratch)
      : slab_(slab), block_(block), width_(pad_to(block.cols(), 4 * max_lanes)), memory_(floats_at(scratch)) {
    std::memset(sums(), 0, static_cast<std::size_t>(block.rows() * width_) * sizeof(float));
    for (int64_t col = 0; guarded && col < block.cols(); col += lanes) store(bounds() + col, F{});
  }

  int64_t rows() const { return block_.rows(); }
  int bits() const { return slab_.p.w.format.bits; }

  template <class Span>
  const Span* x(int64_t span_index) const {
    return x_spans<Span>(slab_, span_index, block_.row);
  }

  // The largest scale of each column so far.
  float* bounds() const { return memory_ + gptq_fixed_floats - max_gemv_block; }

  // The sums lie as [strip][row][column], so that a tile's are contiguous.
  float* sums(int64_t col = 0) const {
    return memory_ + gptq_fixed_floats + (col & -gptq_strip) * block_.rows() + col % gptq_strip;
  }
  float* scales(int64_t segment) const { return memory_ + 2 * segment * width_; }
  uint32_t* zeros(int64_t segment) const {
    return static_cast<uint32_t*>(static_cast<void*>(scales(segment) + width_));
  }
  uint8_t* panel() const { return static_cast<uint8_t*>(static_cast<void*>(memory_ + 8 * max_gemv_block)); }

  // Whether a segment's zero points and scales are another group's, so that the caller must fill them.
  bool takes_new_group(int64_t segment, int64_t group) { return std::exchange(loaded_[segment], group) != group; }

  // Brings in the zero points and scales of a span's segments.
  Segments load_groups(int64_t span_index) {
    const Matrix& w = slab_.p.w;
    const Segments segments(w, span_index);
    for (int64_t i = 0; i < segments.count; ++i) {
      if (!takes_new_group(i, segments.group[i])) continue;
      load_zeros(w, segments.group[i], block_.col, width_, zeros(i));
      load_group_scales(w, segments.group[i], block_.col, block_.cols(), scales(i));
      float* to = bounds();
      for (int64_t col = 0; col < block_.cols(); col += lanes) note_scales(to, col, load<F>(scales(i) + col));
      prefetch_group(w, segments.group[i] + segments.count, block_.col, block_.cols());
    }
    return segments;
  }

  // How many of the block's columns can be read where they lie, in whole steps.
  int64_t columns_in_place(int64_t step) const {
    if (slab_.p.w.strip_step != 0) return width_;
    return slab_.p.w.row_step == 4 ? block_.cols() & -step : 0;
  }

  // A padded copy of the words of columns [col, col + step) of the block, for columns that cannot be read in place.
  WordRows staged(int64_t first_block, int64_t blocks, int64_t col, int64_t step) const {
    return stage_words(slab_.p.w, first_block, blocks, block_.col + col, min(step, block_.cols() - col), step,
                       panel() + span_codes / 2 * 4 * gptq_strip);
  }

  void write() const {
    if (guarded && slab_.guard.w_bounds != nullptr) note_bounds(slab_, block_, bounds());
    const Epilogue epilogue(slab_, block_, scales(0));
    for (int64_t row = block_.row; row < block_.row_end; ++row) {
      if (row + 1 < block_.row_end) epilogue.prefetch_row(row + 1);
      epilogue.write_row(row, sums() + (row - block_.row) * gptq_strip, block_.rows() * gptq_strip);
    }
  }

 private:
  const Slab& slab_;
  Block block_;
  int64_t width_;
  float* memory_;
  int64_t loaded_[span_blocks] = {-1, -1, -1, -1};
};

template <class Span>
constexpr MatmulKernel span_kernel(int64_t block_cols, decltype(MatmulKernel::multiply) multiply,
                                   decltype(MatmulKernel::pack) pack = pack_gptq_row<Span>) {
  return {1, 4 * max_lanes, block_cols, block_cols, chunk / span_codes * sizeof(Span), pack, multiply};
}
