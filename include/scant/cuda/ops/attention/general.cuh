// Both branches for any shape, dtype and strides, with f32 factors.
#pragma once

#include "scant/cuda/gemm/epilogue.cuh"
#include "scant/cuda/ops/attention/f32.cuh"
#include "scant/cuda/ops/attention/job.cuh"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {
namespace sla {

// One step of the online softmax, on logits in units of log 2. It leaves the weights in the first two panels.
SCANT_DETAIL_DEVICE void weigh_tile(F32Tile& logits, float (&top)[4], F32Tile& out) {
  SCANT_DETAIL_CUDA_UNROLL
  for (int i = 0; i < 4; ++i) {
    float* x = logits.at[i].at;
    const float before = top[i];
    top[i] = max_over_lanes<1, 16>(max_of(max_of(before, x[0]), max_of(max_of(x[1], x[2]), x[3])));
    const float shrink = exp2_approx(before - top[i]);
    multiply(out.at[i], shrink);
    out.row_sums[i] *= shrink;
    SCANT_DETAIL_CUDA_UNROLL
    for (int j = 0; j < 4; ++j) x[j] = exp2_approx(x[j] - top[i]);
  }
  SCANT_DETAIL_CUDA_UNROLL
  for (int j = 0; j < 4; ++j) {
    const int s = F32Tile::col() + j;
    store(shared_memory() + s / Panel::depth * Panel::bytes + Panel::offset(s % Panel::depth, F32Tile::row()),
          words_of({{logits.at[0].at[j], logits.at[1].at[j], logits.at[2].at[j], logits.at[3].at[j]}}));
  }
}

// A block makes 64 columns for up to 64 rows of one query block. The listed keys are taken as one sequence, 64 at a
// time, so that small key blocks waste nothing.
class GeneralTile {
 public:
  static constexpr int shared_bytes = 3 * Panel::bytes + 8 * Panel::size;

  SCANT_DETAIL_DEVICE explicit GeneralTile(const AttendParams& p) {
    Digits place{block_index()};
    col_ = int64_t{place.take(ceil_div(p.q.first.cols, Panel::size))} * Panel::size;
    const int64_t inside = int64_t{place.take(ceil_div(p.queries.size, Panel::size))} * Panel::size;
    list_ = place.rest;
    const int64_t block = place.take(p.queries.count);
    head_ = place.rest;
    row_ = block * p.queries.size + inside;
    rows_ = static_cast<int>(max(min(p.queries.rows_in(block) - inside, Panel::size), 0));
  }

  SCANT_DETAIL_DEVICE bool is_empty() const { return rows_ == 0; }

  SCANT_DETAIL_DEVICE void add_sparse(const AttendParams& p) {
    const int32_t* list = p.lists.row(list_);
    const int64_t listed = p.lists.kept * p.keys.size;
    const bool is_empty = load<int32_t>(list) == -1;
    const Matrix k = p.k.at(head_ / p.group);
    const Matrix v = p.v.at(head_ / p.group);
    uint8_t* panels = shared_memory();
    float top[4] = {lowest_float, lowest_float, lowest_float, lowest_float};
    for (int64_t first = 0; first < listed && load<int32_t>(list + first / p.keys.size) >= 0; first += Panel::size) {
      if (own_thread() < Panel::size) {
        const int64_t n = first + own_thread();
        const int64_t block = n / p.keys.size;
        const int32_t named = n < listed ? load<int32_t>(list + block) : -1;
        store(key_slot(own_thread()), named >= 0 ? (named - block) * p.keys.size + n : k.rows);
      }
      sync_block();
      F32Tile logits = row_products(p.q.at(head_), row_ + Panel::along_row(), k, key(Panel::along_row()), rows_);
      SCANT_DETAIL_CUDA_UNROLL
      for (int i = 0; i < 16; ++i) {
        float& x = logits.at[i / 4].at[i % 4];
        x = key(F32Tile::col() + i % 4) < p.keys.rows ? mul_rn(x, p.scale) : -as_float(f32_infinity);
      }
      weigh_tile(logits, top, out_);
      SCANT_DETAIL_CUDA_NO_UNROLL
      for (int s = 0; s < Panel::size; s += Panel::depth) {
        Panel::put_across(panels + 2 * Panel::bytes,
                          load_wide<8>(v, key(s + Panel::across_term()), col_ + Panel::across_col()));
        out_.add(panels + s / Panel::depth * Panel::bytes, panels + 2 * Panel::bytes, rows_, listed - first - s);
      }
    }
    SCANT_DETAIL_CUDA_UNROLL
    for (int i = 0; i < 4; ++i) {
      multiply(out_.at[i], is_empty ? 0.0F : 1 / out_.row_sums[i]);  // for a bad list, NaN
      if (p.lse.present() && col_ + F32Tile::col() == 0 && F32Tile::row() + i < rows_) {
        store_lse(p.lse, head_, row_ + F32Tile::row() + i, top[i], out_.row_sums[i], is_empty);
      }
    }
  }

  SCANT_DETAIL_DEVICE void add_linear(const AttendParams& p) {
    const Matrix q = p.q.at(head_);
    const MutMatrix z = p.state.z.at(head_ / p.group);
    const MutMatrix means = p.state.means.at(head_ / p.group);
    const RowFeatures<4> features(q, row_ + Panel::along_row(), p.feature_map);
    uint8_t* panels = shared_memory();
    F32Tile sums;
    for (int64_t f = 0; f < q.cols; f += Panel::depth) {
      Fragment<8> weights = features.from(q, f + Panel::along_term());
      Fragment<8> terms;
      SCANT_DETAIL_CUDA_UNROLL
      for (int i = 0; i < 8; ++i) {
        weights.at[i] *= value_or_zero(z, 0, f + Panel::along_term() + i);
        terms.at[i] = value_or_zero(means, f + Panel::across_term(), col_ + Panel::across_col() + i);
      }
      Panel::put_along(panels, weights);
      Panel::put_across(panels + Panel::bytes, terms);
      sums.add(panels, panels + Panel::bytes, rows_, q.cols - f);
    }
    SCANT_DETAIL_CUDA_UNROLL
    for (int i = 0; i < 4; ++i) {
      const float inverse = inverse_of_sum(linear_epsilon + sums.row_sums[i]);
      SCANT_DETAIL_CUDA_UNROLL
      for (int j = 0; j < 4; ++j) out_.at[i].at[j] += sums.at[i].at[j] * inverse;
    }
  }

  SCANT_DETAIL_DEVICE void write(const AttendParams& p) {
    const Fragment<4> bias = load_wide<4>(p.bias.first, 0, col_ + F32Tile::col());
    SCANT_DETAIL_CUDA_UNROLL
    for (int i = 0; i < 4; ++i) {
      if (F32Tile::row() + i >= rows_) return;
      write_outputs<4>(MatrixWriter{p.out.at(head_), row_ + F32Tile::row() + i, col_ + F32Tile::col()}, [&](int j) {
        return PlainSum{out_.at[i].at[j], bias.at[j]};
      });
    }
  }

 private:
  // The row of k for each of the 64. One past k's end has no weight.
  static SCANT_DETAIL_DEVICE uint8_t* key_slot(int i) { return shared_memory() + 3 * Panel::bytes + 8 * i; }
  static SCANT_DETAIL_DEVICE int64_t key(int i) { return load<int64_t>(key_slot(i)); }

  static SCANT_DETAIL_DEVICE float value_or_zero(const MutMatrix& m, int64_t r, int64_t c) {
    return r < m.rows && c < m.cols ? load<float>(m.data + r * m.row_step + 4 * c) : 0;
  }

  uint32_t head_;
  uint32_t list_;
  int64_t row_;
  int64_t col_;
  int rows_;
  F32Tile out_;
};

template <int = 0>
SCANT_DETAIL_KERNEL(Panel::threads, 2)
general_kernel(const AttendParams p) {
  wait_for_last_kernel();
  GeneralTile tile(p);
  if (tile.is_empty()) return;
  if (p.lists.kept != 0) tile.add_sparse(p);
  if (p.state.z.present()) tile.add_linear(p);
  tile.write(p);
}

template <int = 0>
Status attend_in_f32(const Queue& queue, const AttendParams& p) {
  const int64_t tiles = ceil_div(p.queries.size, Panel::size) * ceil_div(p.q.first.cols, Panel::size);
  return launch_step(queue, general_kernel<>,
                     {p.q.count * p.queries.count * tiles, Panel::threads, GeneralTile::shared_bytes}, p);
}

}  // namespace sla
}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
