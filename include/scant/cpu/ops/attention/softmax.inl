// The online softmax of a band of queries, which SLA and the attention over a KV cache share.
//
// Vectors lie down the queries, so a row's maximum and sum stay in its own lane, and k and v need no transposing. The
// tile of queries that starts at i has its q and its sums at i * pitch, as [word or channel][query].

// Up to panel_keys packed keys and their values.
struct KeyPanel {
  const float* k;
  const float* v;
  int64_t count;
};

// Memory that a tile's two products bring into L2 meanwhile.
struct PanelAhead {
  const float* k = nullptr;
  int64_t k_words = 0;
  const float* v = nullptr;
  int64_t v_words = 0;
};

// cap * tanh(product * inner), where `inner` is positive.
SCANT_DETAIL_INLINE F soft_capped(F product, F inner, F cap) {
  const F x = as<F>(magnitudes(product)) * inner;
  const F e = power_of_two(x * (-2 * log2_e));
  const F squared = x * x;
  // Near 0, 1 - e would cancel.
  const F series = x * multiply_add(multiply_add(squared, floats(2.0F / 15), floats(-1.0F / 3)), squared, floats(1.0F));
  const F size = choose(signed_above(magnitudes(x), bits_of(0.1F)), divide(1.0F - e, 1.0F + e), series) * cap;
  return as<F>(as<I>(size) | (as<I>(product) & f32_sign));
}

// The natural log of exp(top) * total, for a row that has `total` 0 if it has no keys.
inline float log_sum(float top, float total) {
  return bits_of(total) == 0 ? float_of(KvProblem::minus_infinity_bits) : top + std::log(total);
}

template <class Math>
class SoftmaxBand {
 public:
  struct Memory {
    float* queries;
    float* sums;
    float* weights;
  };

  // q takes the sign of the scale, which is exact, so the largest product always gives the largest logit.
  SoftmaxBand(const RowLayout& keys, int64_t value_dim, const Memory& memory, int64_t count, float scale,
              float soft_cap = 0)
      : keys_(keys), value_dim_(value_dim), memory_(memory), count_(count), soft_cap_(soft_cap) {
    const uint32_t size = magnitude_of(scale);
    sign_ = size == 0 ? 0.0F : (bits_of(scale) == size ? 1.0F : -1.0F);
    size_ = size == 0 ? 1.0F : float_of(static_cast<uint32_t>(min(size, bits_of(FLT_MAX / 2))));
    gain_ = (soft_cap != 0 ? 1.0F : size_) * log2_e;
  }

  int64_t tiles() const { return ceil_div(count_, tile_rows); }
  float* sums(int64_t tile) const { return memory_.sums + tile * keys_.pitch; }

  // Takes queries [i, i + lanes) from rows that it overwrites.
  void take_queries(int64_t i, float* rows) {
    for (int64_t r = 0; r < lanes && sign_ != 1.0F; ++r) scale_row(rows + r * keys_.pitch, keys_.dim, floats(sign_));
    const int64_t tile = i / tile_rows * tile_rows;
    pack_columns<Math>(rows, keys_, queries(tile) + i % tile_rows, tile_height(tile, count_));
    // Not -infinity, which would turn a first panel of such logits into NaN.
    store(maxima_ + i, floats(-FLT_MAX));
    store(totals_ + i, F{});
  }

  // Adds a panel for the tile of queries that starts at `tile`. If `seen` is not null, its query i sees only the keys
  // from seen[i] to before seen[tile_rows + i].
  void add(int64_t tile, const KeyPanel& panel, const PanelAhead& ahead, const int32_t* seen = nullptr) {
    float* weights = memory_.weights;
    const int64_t height = tile_height(tile, count_);
    multiply<Math>(height, {queries(tile), height, panel.k, keys_.key_pitch, 1, panel.count,
                            packed_length<Math>(keys_.dim), weights, height, nullptr, ahead.k, ahead.k_words});
    for (int64_t i = 0; soft_cap_ != 0 && i < panel.count * height; i += lanes)
      store(weights + i, soft_capped(load<F>(weights + i), floats(size_ / soft_cap_), floats(soft_cap_)));
    float keep[tile_rows];
    for (int64_t i = 0; i < height; i += lanes) {
      if (seen != nullptr) hide(weights + i, height, panel.count, load<I>(seen + i), load<I>(seen + tile_rows + i));
      store(keep + i, weigh(weights + i, height, panel.count, tile + i));
    }
    const bool has_started = std::exchange(started_[tile / tile_rows], true);
    multiply<Math>(height, {weights, height, panel.v, 1, keys_.pitch, value_dim_, ceil_div(panel.count, per_word<Math>),
                            sums(tile), height, has_started ? keep : nullptr, ahead.v, ahead.v_words});
  }

  // Leaves the results in the sums. With `zero_if_empty`, a row whose weights are all 0 gives 0, and otherwise NaN.
  void finish(bool zero_if_empty) {
    for (int64_t i = 0; i < count_; i += lanes) {
      const int64_t tile = i / tile_rows * tile_rows;
      const int64_t height = tile_height(tile, count_);
      const F total = load<F>(totals_ + i);
      const I kept = zero_if_empty || !started_[tile / tile_rows] ? ~equal(as<I>(total), 0) : ~I{};
      const F factor = divide(floats(1.0F), total);
      float* column = sums(tile) + i % tile_rows;
      for (int64_t c = 0; c < value_dim_; ++c)
        store(column + c * height, as<I>(load<F>(column + c * height) * factor) & kept);
    }
  }

  float log_sum_exp(int64_t i) const { return log_sum(maxima_[i] * (soft_cap_ != 0 ? 1.0F : size_), totals_[i]); }

 private:
  float* queries(int64_t tile) const { return memory_.queries + tile * keys_.pitch; }

  SCANT_DETAIL_INLINE static void hide(float* products, int64_t step, int64_t count, I begin, I end) {
    for (uint32_t s = 0; s < count; ++s, products += step) {
      const I is_seen = signed_above(end, s) & ~signed_above(begin, s);
      store(products, select(is_seen, load<I>(products), splat_u32(KvProblem::minus_infinity_bits)));
    }
  }

  // Turns a vector of queries' products with `count` keys into packed weights, in place. Returns what the earlier
  // weights shrink by. The maximum is subtracted before the scale is applied, so huge logits lose nothing more.
  SCANT_DETAIL_INLINE F weigh(float* products, int64_t step, int64_t count, int64_t query) {
    const F old_max = load<F>(maxima_ + query);
    F maxima[4] = {old_max, old_max, old_max, old_max};
    int64_t s = 0;
    for (; s + 4 <= count; s += 4) {
      SCANT_DETAIL_UNROLL
      for (int64_t j = 0; j < 4; ++j) maxima[j] = larger(load<F>(products + (s + j) * step), maxima[j]);
    }
    for (; s < count; ++s) maxima[0] = larger(load<F>(products + s * step), maxima[0]);
    const F new_max = larger(larger(maxima[0], maxima[1]), larger(maxima[2], maxima[3]));

    const F gain = floats(gain_);
    F total{};
    for (s = 0; s < count; s += 2) {
      const F even = rounded<Math>(two_to_the<Math>((load<F>(products + s * step) - new_max) * gain));
      const F odd =
          s + 1 < count ? rounded<Math>(two_to_the<Math>((load<F>(products + (s + 1) * step) - new_max) * gain)) : F{};
      total += even + odd;  // of the rounded weights, so that those still add up to 1
      if constexpr (per_word<Math> == 1) {
        store(products + s * step, even);
        store(products + (s + 1) * step, odd);
      } else {
        store(products + s / 2 * step, bf16_pairs(even, odd));
      }
    }
    const F keep = two_to_the<F32Math>((old_max - new_max) * gain);
    store(maxima_ + query, new_max);
    store(totals_ + query, multiply_add(load<F>(totals_ + query), keep, total));
    return keep;
  }

  RowLayout keys_;
  int64_t value_dim_;
  Memory memory_;
  int64_t count_;
  float soft_cap_;
  float sign_;
  float size_;  // of the scale
  float gain_;  // from a product to a power of two
  bool started_[band_queries / tile_rows] = {};
  float maxima_[band_queries];  // the largest products so far
  float totals_[band_queries];
};
