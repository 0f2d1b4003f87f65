// The elementwise step after products: activations, gates, the sum over a token's slots, and the addend.
// NaNs are told by their bits, which -ffast-math leaves alone.

SCANT_DETAIL_INLINE I nan_mask(F v) { return signed_above(magnitudes(v), f32_infinity); }
SCANT_DETAIL_INLINE I sign_mask(F v) { return as<I>(as<SignedI>(v) >> 31); }
SCANT_DETAIL_INLINE F choose(I mask, F yes, F no) { return as<F>(select(mask, as<I>(yes), as<I>(no))); }

// The exponential is of -|z|, so it cannot overflow.
SCANT_DETAIL_INLINE F sigmoid(F z) {
  const F e = power_of_two(as<F>(magnitudes(z)) * -log2_e);
  return divide(choose(sign_mask(z), e, floats(1.0F)), e + 1.0F);
}

SCANT_DETAIL_INLINE F normal_distribution(F g) {
  constexpr GeluTail tail;
  const F t = divide(floats(1.0F), multiply_add(as<F>(magnitudes(g)), floats(gelu_tail_slope), floats(1.0F)));
  F sum{};
  SCANT_DETAIL_UNROLL
  for (const float each : tail.at) sum = (sum + each) * t;
  const F beyond = sum * power_of_two(g * g * (-log2_e / 2));
  return choose(sign_mask(g), beyond, 1.0F - beyond);
}

inline void apply_nonlinearity(const Activation& a, int64_t count, float* values) {
  const auto each = [&](const auto& function) {
    for (int64_t i = 0; i < count; i += lanes) store(values + i, function(load<F>(values + i)));
  };
  switch (a.function) {
    case Nonlinearity::none: return;
    case Nonlinearity::silu: return each([alpha = a.alpha](F g) { return g * sigmoid(g * alpha); });
    case Nonlinearity::gelu: return each([&](F g) { return g * normal_distribution(g); });
    case Nonlinearity::gelu_tanh:
      return each(
          [&](F g) { return g * sigmoid(g * multiply_add(g * g, floats(gelu_tanh_cubic), floats(gelu_tanh_linear))); });
    case Nonlinearity::relu2: return each([&](F g) { return choose(sign_mask(g) & ~nan_mask(g), F{}, g * g); });
  }
}

// Fills whole vectors of `out`. `up` is room for another chunk.
inline void activate(const CombineProblem& p, const Piece& piece, float* out, float* up) {
  const Activation& a = p.activation;
  if (p.gate.rows == 0) {
    widen(p.up, piece, Fold::none, out);
    return apply_nonlinearity(a, piece.count, out);
  }
  if (a.order == GateOrder::interleaved && piece.count % float_step == 0) {
    const uint8_t* from = p.gate.at(piece.row, piece.k);
    for (int64_t i = 0; i < piece.count; i += lanes) {
      const Pair halves = split_even_odd({load<F>(from + 8 * i), load<F>(from + 8 * i + vector_bytes)});
      store(out + i, halves.low);
      store(up + i, halves.high);
    }
  } else {
    widen(p.gate, piece, Fold::none, out);
    widen(p.up, piece, Fold::none, up);
  }
  const F limit = floats(a.limit);
  for (int64_t i = 0; a.limit != 0 && i < piece.count; i += lanes) {
    const F g = load<F>(out + i);
    const F u = load<F>(up + i);
    store(out + i, choose(nan_mask(g), g, smaller(g, limit)));
    store(up + i, choose(nan_mask(u), u, larger(smaller(u, limit), -limit)));
  }
  apply_nonlinearity(a, piece.count, out);
  const F offset = floats(a.up_offset);
  for (int64_t i = 0; i < piece.count; i += lanes) store(out + i, load<F>(out + i) * (load<F>(up + i) + offset));
}

inline void combine_block(const CombineProblem& p, const Block& block) {
  alignas(cache_line) float sums[chunk];
  alignas(cache_line) float values[2][chunk];
  const OutputWriter writer(p.y, p.addend);
  for (int64_t r = block.row; r < block.row_end; ++r) {
    for (int64_t col = block.col; col < block.col_end; col += chunk) {
      const int64_t count = min(chunk, block.col_end - col);
      const float* result = sums;
      for (int64_t i = 0; i < count; i += lanes) store(sums + i, F{});
      for (int64_t slot = r * p.terms; slot < (r + 1) * p.terms; ++slot) {
        if (p.routes.ids != nullptr && p.routes.id_of(slot) < 0) continue;
        activate(p, {slot / p.slots_per_row, col, count}, values[0], values[1]);
        if (p.terms == 1 && p.weights.rows == 0) {
          result = values[0];
          break;
        }
        const F weight = floats(
            p.weights.rows != 0 ? read<float>(p.weights.at(slot / p.weights.cols, slot % p.weights.cols)) : 1.0F);
        for (int64_t i = 0; i < count; i += lanes)
          store(sums + i, multiply_add(load<F>(values[0] + i), weight, load<F>(sums + i)));
      }
      const OutputRow row{r, r, 1.0F};
      writer.write({&row, 1, col, count, result});
    }
  }
}

inline void combine(const Executor& executor, const CombineProblem& p) {
  // An activation costs about as much as four plain values.
  const int64_t values = values_per_item / (max(p.terms, 1) * (p.activation.function != Nonlinearity::none ? 4 : 1));
  const int64_t width = round_up(max(values, 1), chunk);
  for_each_block(executor, p.y.rows, p.y.cols, max(values / p.y.cols, 1), width, combine_block, p);
}
