// One warp's part of the tensor-core matmul: 32 rows of w by the block's rows of x.
//
// The weights are mma.sync's 16-row operand and are decoded in registers. A product does not care in which order K is
// taken, so a lane keeps the adjacent values that ldmatrix hands it as one word, and reads the same values of x.
// Lane 4g + t holds rows 4g to 4g + 3 of w, and of every 8 rows of x it sums rows 2t and 2t + 1.
#pragma once

#include "scant/cuda/matmul/epilogue.cuh"
#include "scant/cuda/matmul/pipeline.cuh"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

template <Tiling Kind, class Format>
class WarpSums {
  using S = Stage<Kind, Format>;
  static constexpr int groups = S::tokens / 8;
  static constexpr int row_warps = S::rows / warp_rows;

 public:
  static SCANT_DETAIL_DEVICE int lane() { return thread_index() & 31; }
  static SCANT_DETAIL_DEVICE int g() { return lane() >> 2; }
  static SCANT_DETAIL_DEVICE int t() { return lane() & 3; }
  static SCANT_DETAIL_DEVICE int first_row() { return (thread_index() >> 5 & (row_warps - 1)) * warp_rows; }
  static SCANT_DETAIL_DEVICE int k_warp() { return S::k_warps == 1 ? 0 : (thread_index() >> 5) / row_warps; }

  // The block's rows of w start at n, and there are `rows` in all. Beside block scales, an outer scale is global.
  SCANT_DETAIL_DEVICE WarpSums(const OuterScale& outer, int64_t n, int64_t rows) {
    SCANT_DETAIL_CUDA_UNROLL
    for (int j = 0; Format::takes_lead && j < (Format::scale_span == 0 ? 4 : 1); ++j) {
      leads_[j] = permute(as_bits(outer.lead(least(n + first_row() + 4 * g() + j, rows - 1))), 0, 0x3232U);
    }
  }

  // Adds this warp's slab of a stage, in two steps of 32 values. `odd` is the slab's parity along K. refill() is called
  // once: first where memory is the limit, or else between the steps, while the tensor cores have work.
  template <class Refill>
  SCANT_DETAIL_DEVICE void add(const uint8_t* stage, int odd, const typename Format::Rules& rules,
                               const Refill& refill) {
    if (Kind == Tiling::few_rows) refill();
    Words<4> scales{};
    if constexpr (Format::scale_span != 0)
      scales = load<Words<4>>(stage + S::scale_offset(first_row() + 4 * g(), k_warp()));
    typename Format::Factors factors[4];
    SCANT_DETAIL_CUDA_UNROLL
    for (int j = 0; j < 4; ++j) {
      factors[j] = Format::factors({scales.at[j], leads_[Format::scale_span == 0 ? j : 0], odd, t()}, rules);
      marks_[j] |= Format::scale_marks(scales.at[j]);
    }
    SCANT_DETAIL_CUDA_UNROLL
    for (int step = 0; step < 2; ++step) {
      if (Kind != Tiling::few_rows && step == 1) refill();
      Words<4> a[2][2];  // by 16 values along K, and by pair of rows
      decode(stage + S::w_start, step, factors, rules, a);
      SCANT_DETAIL_CUDA_UNROLL
      for (int group = 0; group < groups; ++group) {
        const Words<4> b = load_x(stage, 8 * group, step);
        SCANT_DETAIL_CUDA_UNROLL
        for (int i = 0; i < 4; ++i)
          Format::Half::mma(sums_[group][i % 2], a[i / 2][i % 2], b.at[i / 2 * 2], b.at[i / 2 * 2 + 1]);
      }
    }
  }

  // A NaN in a row of w enters all of that row's sums, which four lanes hold.
  SCANT_DETAIL_DEVICE void spread_nans() {
    uint32_t rows = 0;
    SCANT_DETAIL_CUDA_UNROLL
    for (int j = 0; j < 4; ++j) rows |= (marks_[j] & 0x80808080U) != 0 ? 1U << j : 0;
    rows |= shuffle_xor(rows, 1);
    rows |= shuffle_xor(rows, 2);
    if (rows == 0) return;
    SCANT_DETAIL_CUDA_UNROLL
    for (int i = 0; i < 2 * groups; ++i) {
      SCANT_DETAIL_CUDA_UNROLL
      for (int j = 0; j < 4; ++j) sum(i, j) = (rows >> j & 1U) != 0 ? as_float(f32_nan) : sum(i, j);
    }
  }

  // Adds the sums of the warps that split K to those of the first. The stages are no longer needed.
  SCANT_DETAIL_DEVICE void gather(uint8_t* shared) {
    constexpr int lanes = 32 * row_warps;
    constexpr int item_step = 16 * lanes * S::k_warps;
    static_assert(2 * groups * item_step <= S::count * S::bytes);
    uint8_t* own = shared + 16 * thread_index();
    sync_block();
    SCANT_DETAIL_CUDA_UNROLL
    for (int i = 0; i < 2 * groups; ++i) {
      if (k_warp() != 0)
        store(own + i * item_step,
              Words<4>{{as_bits(sum(i, 0)), as_bits(sum(i, 1)), as_bits(sum(i, 2)), as_bits(sum(i, 3))}});
    }
    sync_block();
    if (k_warp() != 0) return;
    SCANT_DETAIL_CUDA_UNROLL
    for (int other = 1; other < S::k_warps; ++other) {
      SCANT_DETAIL_CUDA_UNROLL
      for (int i = 0; i < 2 * groups; ++i) {
        const auto part = load<Words<4>>(own + i * item_step + other * 16 * lanes);
        SCANT_DETAIL_CUDA_UNROLL
        for (int j = 0; j < 4; ++j) sum(i, j) = add_rn(sum(i, j), as_float(part.at[j]));
      }
    }
  }

  // The lane's i-th row of x, and its sums for the lane's four rows of w.
  static SCANT_DETAIL_DEVICE int token(int i) { return i / 2 * 8 + 2 * t() + i % 2; }
  SCANT_DETAIL_DEVICE Run<4> sums(int i) { return {{sum(i, 0), sum(i, 1), sum(i, 2), sum(i, 3)}}; }

 private:
  static constexpr int pairs_in_word = Format::per_word / 2;
  static constexpr int words_in_step = 4 / pairs_in_word;

  SCANT_DETAIL_DEVICE float& sum(int i, int j) { return sums_[i / 2][j / 2][j % 2 * 2 + i % 2]; }

  SCANT_DETAIL_DEVICE void decode(const uint8_t* tile, int step, const typename Format::Factors (&factors)[4],
                                  const typename Format::Rules& rules, Words<4> (&a)[2][2]) {
    SCANT_DETAIL_CUDA_UNROLL
    for (int word = 0; word < words_in_step; ++word) {
      const Words<4> codes = load_matrices(tile + S::W::moved(w_offset_, 0, step * words_in_step + word));
      SCANT_DETAIL_CUDA_UNROLL
      for (int j = 0; j < 4; ++j) {
        marks_[j] |= Format::code_marks(codes.at[j], rules);
        SCANT_DETAIL_CUDA_UNROLL
        for (int i = 0; i < pairs_in_word; ++i) {
          const int pair = word * pairs_in_word + i;
          a[pair / 2][j / 2].at[pair % 2 * 2 + j % 2] = Format::pair(codes.at[j], i, step, factors[j], rules);
        }
      }
    }
  }

  // Where the lane reads x first: its own values, or with ldmatrix one row of one of the four matrices.
  static SCANT_DETAIL_DEVICE int first_x_offset() {
    if (Format::per_word == 8) return S::X::offset(g(), 8 * k_warp() + t());
    if (Format::per_word == 4) return S::X::offset(g(), 8 * k_warp() + (t() >> 1)) + (t() & 1) * 8;
    return S::X::offset(lane() & 7, 8 * k_warp() + (lane() >> 3));
  }

  // The four pairs of row `first + g` that meet this lane's weights in a step.
  SCANT_DETAIL_DEVICE Words<4> load_x(const uint8_t* tile, int first, int step) const {
    const uint8_t* from = tile + S::X::moved(x_offset_, first, 4 * step);
    if constexpr (Format::per_word == 8) {
      return load<Words<4>>(from);
    } else if constexpr (Format::per_word == 4) {
      const auto low = load<Words<2>>(from);
      const auto high = load<Words<2>>(tile + S::X::moved(x_offset_, first, 4 * step + 2));
      return {{low.at[0], low.at[1], high.at[0], high.at[1]}};
    } else {
      return load_matrices(from);
    }
  }

  int x_offset_ = first_x_offset();
  int w_offset_ = S::W::offset(first_row() + 4 * (lane() & 7) + (lane() >> 3), 2 * k_warp() * words_in_step);
  float sums_[groups][2][4] = {};
  uint32_t marks_[4] = {};
  uint32_t leads_[4] = {};
};

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
