// The factors of a Math's products: how exact they need to be, and how they are packed.
//
// In f32 they are plain rows. In bf16 a word holds the two values that a product sums over: two channels of a row of q
// or k, or one channel of two rows of v.

template <class Math>
inline constexpr int64_t per_word = chunk / Math::depth;

template <class Math>
SCANT_DETAIL_INLINE F two_to_the(F x) {
  return power_of_two<per_word<Math> == 1>(x);
}

// Rounds a factor to what the Math holds. A NaN here comes from bf16 or is the default one, so its low half is 0 and
// cannot carry.
template <class Math>
SCANT_DETAIL_INLINE F rounded(F factor) {
  return per_word<Math> == 1 ? factor : as<F>((as<I>(factor) + 0x8000U) & 0xFFFF0000U);
}

// Words in a packed row of q or k.
template <class Math>
int64_t packed_length(int64_t dim) {
  return per_word<Math> == 1 ? dim : pad_to(dim, 2 * lanes) / 2;
}

// Packs rows of q or k, maybe in place.
template <class Math>
void pack_along(const float* rows, int64_t count, const RowLayout& plan, float* to) {
  if (per_word<Math> == 1 && to == rows) return;
  const int64_t length = packed_length<Math>(plan.dim);
  for (int64_t r = 0; r < count; ++r, rows += plan.pitch, to += plan.key_pitch) {
    for (int64_t d = 0; d < length; d += lanes) {
      if constexpr (per_word<Math> == 1) {
        store(to + d, load<F>(rows + d));
      } else {
        store(to + d, bf16_pairs(load<F>(rows + 2 * d), load<F>(rows + 2 * d + lanes)));
      }
    }
  }
}

// Packs rows of v, in pairs for bf16. A last row without a partner gets zeros.
template <class Math>
void pack_across(const float* rows, int64_t count, const RowLayout& plan, float* to) {
  if constexpr (per_word<Math> == 1) {
    pack_along<Math>(rows, count, plan, to);
  } else {
    const int64_t dim = plan.dim;
    const int64_t pitch = plan.pitch;
    for (int64_t r = 0; r < count; r += 2, rows += 2 * pitch, to += pitch) {
      for (int64_t c = 0; c < dim; c += lanes) {
        store(to + c, bf16_pairs(load<F>(rows + c), r + 1 < count ? load<F>(rows + pitch + c) : F{}));
      }
    }
  }
}

// Packs `lanes` rows of q in place, and writes them as one vector for each word.
template <class Math>
void pack_columns(float* rows, const RowLayout& plan, float* to, int64_t to_step) {
  pack_along<Math>(rows, lanes, plan, rows);
  transpose_rows(rows, plan.key_pitch, packed_length<Math>(plan.dim), to, to_step);
}
