// The sizes of one call, and where its steps leave their results in the scratch memory.
#pragma once

#include "scant/core/arena.hpp"
#include "scant/cuda/formats/scale_words.hpp"
#include "scant/cuda/ops/attention/heads.cuh"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {
namespace sla {

enum class AttentionKernel : uint8_t { mma, wgmma, general };

// Rows cut into blocks, of which the last may be short.
struct Blocks {
  Blocks(int64_t all_rows, int64_t block) : rows(all_rows), size(block), count(ceil_div(all_rows, block)) {}

  SCANT_DETAIL_DEVICE int64_t rows_in(int64_t block) const { return min(size, rows - block * size); }

  int64_t rows;
  int64_t size;
  int64_t count;
};

// For each query block, the key blocks that it reads, and then perhaps -1. A row that starts with `bad` makes its
// queries NaN. It stands for a bad row of a lut, or for scores that are not finite.
struct BlockLists {
  static constexpr int32_t bad = -2;

  SCANT_DETAIL_DEVICE int32_t* row(int64_t query_block) const { return data + query_block * kept; }

  int32_t* data = nullptr;
  int32_t kept = 0;
};

// The linear branch of a row is sum over f of phi(q)[f] z[f] means[f, :] / (epsilon + phi(q) . z), where means is S
// with row f divided by z[f], and then projected. In this form both factors are of the size of the result.
struct LinearState {
  MutHeads z;      // [1, D] in f32
  MutHeads means;  // [D, D]
};

// The tensor cores' kernels copy 16 bytes at a time, at unsigned 32-bit offsets within a tile.
inline bool copies_by_tiles(const Heads& x) {
  const Matrix& m = x.first;
  return m.has_contiguous_rows() && is_aligned(m.data, 16) && (m.row_step | x.head_step | x.batch_step) % 16 == 0 &&
         m.row_step >= 0 && m.row_step <= 1 << 24;
}

// With null for the scratch memory it only counts the bytes.
struct AttentionSteps {
  AttentionSteps(const AttentionCall& call, AttentionKernel kernel, const Card& card, uint8_t* scratch)
      : q(heads_of(call.q)),
        k(heads_of(call.k)),
        v(heads_of(call.v)),
        head_dim(q.first.cols),
        group(static_cast<uint32_t>(q.count / k.count)),
        chooses(call.pass == AttentionPass::forward || call.pass == AttentionPass::block_map),
        has_sparse(call.pass == AttentionPass::forward || call.pass == AttentionPass::sparse),
        has_linear(call.pass == AttentionPass::linear || call.proj_weight.present()),
        queries(q.first.rows, block_size(call.pass, kernel, call.block_q, q.first.rows)),
        keys(k.first.rows, block_size(call.pass, kernel, call.block_k, k.first.rows)),
        splits(keys.rows, split_size(kernel, card)),
        memory_(scratch, device_alignment) {
    const bool mma = kernel != AttentionKernel::general;
    if (mma) {
      q_copy = call.pass != AttentionPass::block_map ? room_to_copy(q) : MutHeads{};
      k_copy = room_to_copy(k);
      v_copy = has_sparse || has_linear ? room_to_copy(v) : MutHeads{};
    }
    if (chooses) {
      q_means = take(DType::f32, q.count, queries.count, head_dim);
      k_means = take(DType::f32, k.count, keys.count, head_dim);
    }
    if (chooses || has_sparse) scores = take(DType::f32, q.count, queries.count, keys.count);
    if (has_sparse) {
      lists = {memory_.take<int32_t>(q.count * queries.count * call.kept), static_cast<int32_t>(call.kept)};
    }
    if (!has_linear) return;
    partial_s = take(DType::f32, k.count * splits.count, head_dim, head_dim);
    partial_z = take(DType::f32, k.count * splits.count, 1, head_dim);
    state = {take(DType::f32, k.count, 1, head_dim), take(mma ? DType::bf16 : DType::f32, k.count, head_dim, head_dim)};
    if (call.proj_weight.present()) unprojected = take(DType::f32, k.count, head_dim, head_dim);
  }

  int64_t scratch_bytes() const { return memory_.used(); }

  Heads q;
  Heads k;
  Heads v;
  int64_t head_dim;
  uint32_t group;  // query heads for each key head
  bool chooses;
  bool has_sparse;
  bool has_linear;
  Blocks queries;
  Blocks keys;
  Blocks splits;  // of keys, each summed into a part of S and z

  // Each is absent unless the call needs it.
  MutHeads q_copy;
  MutHeads k_copy;
  MutHeads v_copy;
  MutHeads q_means;  // [Mq, D]
  MutHeads k_means;  // [Nk, D]
  MutHeads scores;   // [Mq, Nk]; the check of a lut borrows it
  BlockLists lists;
  MutHeads partial_s;
  MutHeads partial_z;
  MutHeads unprojected;
  LinearState state;

 private:
  static int64_t block_size(AttentionPass pass, AttentionKernel kernel, int64_t asked, int64_t rows) {
    if (pass == AttentionPass::linear) return 128;  // the call's own may be anything
    return kernel != AttentionKernel::general ? asked : min(asked, rows);
  }

  // As many splits as are resident at once, since each writes a whole D x D. The tensor cores' kernel also pools, so
  // its splits are whole blocks.
  int64_t split_size(AttentionKernel kernel, const Card& card) const {
    const bool mma = kernel != AttentionKernel::general;
    const int64_t tiles = ceil_div(head_dim, 64) * ceil_div(head_dim, 64);
    const int64_t resident = int64_t{card.multiprocessors} * (mma ? min(256 / head_dim, 8) : 4);
    const int64_t wanted = max(resident / (mma ? k.count : k.count * tiles), 1);
    return round_up(ceil_div(keys.rows, wanted), mma ? keys.size : 64);
  }

  // Rows are padded to 16 bytes.
  MutHeads take(DType dtype, int64_t count, int64_t rows, int64_t cols) {
    const int64_t row_step = round_up(cols * size_of(dtype), 16);
    return {{memory_.take(count * rows * row_step), rows, cols, row_step, size_of(dtype), unscaled(dtype)},
            count,
            0,
            rows * row_step};
  }

  MutHeads room_to_copy(const Heads& x) {
    return copies_by_tiles(x) ? MutHeads{} : take(x.first.format.element, x.count, x.first.rows, head_dim);
  }

  Arena memory_;
};

// What the last kernel of a pass reads and writes.
struct AttendParams {
  Heads q;
  Heads k;
  Heads v;
  MutHeads out;
  MutHeads lse;  // [1, Lq]
  Heads bias;    // [1, D]
  Blocks queries;
  Blocks keys;
  BlockLists lists;  // none kept: no sparse branch
  LinearState state;
  uint32_t group;
  float scale;  // from q . k to the base-2 logarithm of a weight
  FeatureMap feature_map;
};

inline float base_2_scale(float scale) {
  const float largest = lowest_float / -2;  // so that a product of 0 never meets an infinity
  return std::fmax(std::fmin(scale, largest), -largest) * log2_of_e;
}

inline AttendParams attend_params(const AttentionCall& call, const AttentionSteps& s) {
  MutHeads lse;
  if (call.lse.present()) {
    const Dims& size = call.lse.shape();
    const Dims& step = call.lse.strides();
    lse =
        heads_of(MutView(call.lse.data(), DType::f32, {size[0], size[1], 1, size[2]}, {step[0], step[1], 0, step[2]}));
  }
  return {s.q,
          s.k,
          s.v,
          heads_of(call.out),
          lse,
          heads_of(call.proj_bias),
          s.queries,
          s.keys,
          s.lists,
          s.state,
          s.group,
          base_2_scale(call.scale),
          call.feature_map};
}

// The natural log of 2^top * sum.
SCANT_DETAIL_DEVICE float log_sum(float top, float sum) {
  return sum == 0 ? -as_float(f32_infinity) : (top + log2f(sum)) * log_of_2;
}

// `sum` is that of 2^(logit - top), and 0 for a row that read no keys: a fault, unless its list `is_empty`.
SCANT_DETAIL_DEVICE void store_lse(const MutHeads& lse, uint32_t head, int64_t row, float top, float sum,
                                   bool is_empty) {
  store_f32(lse.at(head).at(0, row), sum == 0 && !is_empty ? as_float(f32_nan) : log_sum(top, sum));
}

}  // namespace sla
}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
