// The guard's bounds for the FP4 GEMV: 6 times the largest scale of each row of w. They have a pass of their
// own, since the kernel's loop is short of registers.

// The largest byte at each place of the whole swizzled tiles of 128 rows.
class SwizzledMaxima {
 public:
  // The largest of each of a row's four places.
  uint32_t of_row(const Matrix& w, int64_t row, int64_t quads) {
    if (std::exchange(band_, row / 128) != row / 128) {
      const uint8_t* from = w.scale_at(row & -128, 0);
      std::memset(tile_, 0, sizeof tile_);
      for (int64_t quad = 0; quad < quads; ++quad, from += swizzled_quad_step) {
        SCANT_DETAIL_UNROLL
        for (int64_t i = 0; i < swizzled_quad_step; i += vector_bytes)
          store(tile_ + i, larger(load<B>(tile_ + i), load<B>(from + i)));
      }
    }
    return read<uint32_t>(tile_ + swizzled_offset(row % 128, 0, 0));
  }

 private:
  alignas(cache_line) uint8_t tile_[swizzled_quad_step];
  int64_t band_ = -1;
};

// The largest scale code in the whole steps of each of rows [c, c + lanes) of the block.
SCANT_DETAIL_INLINE I largest_scale_codes(const GemvBlock& work, int64_t c, SwizzledMaxima& swizzled) {
  const Matrix& w = work.slab.p.w;
  const int64_t count = work.whole >> block_shift(w.format);  // a multiple of 4
  const uint8_t* const* rows = work.scales + c;
  I codes{};
  if (w.format.swizzle != Swizzle::none) {
    for (int64_t i = 0; i < lanes; ++i)
      codes[i] = swizzled.of_row(w, min(work.block.col + c + i, work.block.col_end - 1), count / 4);
  } else if (count >= 2 * vector_bytes) {
    B largest[lanes] = {};
    for (int64_t j = 0; j < count; j += vector_bytes) {
      SCANT_DETAIL_UNROLL
      for (int64_t i = 0; i < lanes; ++i)
        largest[i] = larger(largest[i], load<B>(rows[i] + min(j, count - vector_bytes)));
    }
    codes = as<I>(reduce_each<Reduce::max>(largest));
  } else if (count >= 16) {
    B largest[4] = {};
    for (int64_t j = 0; j < count; j += 16) {
      SCANT_DETAIL_UNROLL
      for (int64_t i = 0; i < 4; ++i)
        largest[i] = larger(largest[i], load_16_bytes_each(rows + i, 4, min(j, count - 16)));
    }
    codes = as<I>(reduce_neighbours<Reduce::max>(reduce_neighbours<Reduce::max>(largest[0], largest[1]),
                                                 reduce_neighbours<Reduce::max>(largest[2], largest[3])));
  } else {
    for (int64_t j = 0; j < count; j += 4) {
      I quads{};
      SCANT_DETAIL_UNROLL
      for (int64_t i = 0; i < lanes; ++i) quads[i] = read<uint32_t>(rows[i] + j);
      codes = as<I>(larger(as<B>(codes), as<B>(quads)));
    }
  }
  return largest_byte_in_lanes(as<B>(codes)) >> 24U;
}

// `largest` comes in with the largest scale of each row's tail, divided by `gain`.
SCANT_DETAIL_NOINLINE inline void note_fp4_bounds(const GemvBlock& work, float* largest, float gain) {
  SwizzledMaxima swizzled;
  for (int64_t c = 0; c < work.block.cols(); c += lanes) {
    I size = as<I>(load<F>(largest + c) * gain);
    if (work.whole != 0) {
      const I codes = largest_scale_codes(work, c, swizzled);
      // A subnormal e4m3 scale comes out high. A negative one hides the others, so it counts as the largest of all.
      const I e4m3 = (smaller(codes, splat_u32(0x7E)) << 20U) + ((127U - e4m3_format.bias()) << 23U);
      size = larger(size, work.slab.p.w.format.scale == DType::e8m0 ? as<I>(e8m0_or_infinity(codes)) : e4m3);
    }
    store(largest + c, 6 * as<F>(size));
  }
  note_bounds(work.slab, work.block, largest);
}
