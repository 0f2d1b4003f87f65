// Attention over a KV cache for any head sizes, dtypes and strides, with f32 factors.
#pragma once

#include "scant/cuda/ops/attention/general.cuh"
#include "scant/cuda/ops/attention/kv_item.cuh"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {
namespace sla {

// Channels [c, c + 8) of a key. They are 0 past the row's end, and for a key without a page.
SCANT_DETAIL_DEVICE Fragment<8> load_cache(const HeadRows& side, const HeadRows& scales, const Words<2>& place,
                                           int head, int64_t c) {
  if (place.at[0] == ~0U || c >= side.dim) return {};
  const Matrix row = side.row(place.at[0], place.at[1], head);
  if (row.format.bits > 8) return load_wide<8>(row, 0, c);
  Packed<1, 8> codes;
  codes.read(row.data + c * row.col_step, row.col_step, values_inside<8>(row, 0, c));
  return decode_cache(side.dtype, codes.at[0], codes.at[1], cache_scale(scales, place, head));
}

inline constexpr int kv_general_bytes = 3 * Panel::bytes + 8 * Panel::size + KvItem::bytes;

// A block makes 64 columns for up to 64 rows.
template <int = 0>
SCANT_DETAIL_KERNEL(Panel::threads, 1)
kv_general_kernel(const KvParams params) {
  const KvProblem& p = params.p;
  wait_for_last_kernel();
  uint8_t* panels = shared_memory();
  uint8_t* places = panels + 3 * Panel::bytes;
  const KvItem item(params, places + 8 * Panel::size);
  Digits digits{block_index()};
  const int64_t col = int64_t{digits.take(ceil_div(p.v.dim, Panel::size))} * Panel::size;
  const auto head = static_cast<int>(digits.take(p.kv_heads));
  if (!item.find(digits.rest, static_cast<uint32_t>(head))) return;
  const int rows = item[KvItem::rows];
  const Matrix q = item.q_row(Panel::along_row());
  float top[4] = {lowest_float, lowest_float, lowest_float, lowest_float};
  F32Tile out;
  for (int64_t first = item[KvItem::begin]; first < item[KvItem::end]; first += Panel::size) {
    if (own_thread() < Panel::size)
      store(places + 8 * own_thread(), item.place_of(static_cast<uint32_t>(first + own_thread())));
    sync_block();
    const auto key = load<Words<2>>(places + 8 * Panel::along_row());
    F32Tile logits;
    logits.add_rows<8>([&](int64_t c) { return load_wide<8>(q, 0, c); },
                       [&](int64_t c) { return load_cache(p.k, p.k_scale, key, head, c); }, rows, p.k.dim);
    SCANT_DETAIL_CUDA_UNROLL
    for (int i = 0; i < 4; ++i) {
      int from = 0;
      int to = 0;
      item.seen_by(F32Tile::row() + i, static_cast<int>(first), from, to);
      SCANT_DETAIL_CUDA_UNROLL
      for (int j = 0; j < 4; ++j) {
        float x = mul_rn(logits.at[i].at[j], params.scale);
        if (params.soft_cap != 0) x = soft_capped(x, params.soft_cap, 1 / params.soft_cap);
        logits.at[i].at[j] = F32Tile::col() + j >= from && F32Tile::col() + j < to ? x : -as_float(f32_infinity);
      }
    }
    weigh_tile(logits, top, out);
    SCANT_DETAIL_CUDA_NO_UNROLL
    for (int s = 0; s < Panel::size; s += Panel::depth) {
      const auto value = load<Words<2>>(places + 8 * (s + Panel::across_term()));
      Panel::put_across(panels + 2 * Panel::bytes, load_cache(p.v, p.v_scale, value, head, col + Panel::across_col()));
      out.add(panels + s / Panel::depth * Panel::bytes, panels + 2 * Panel::bytes, rows, item[KvItem::end] - first - s);
    }
  }
  SCANT_DETAIL_CUDA_UNROLL
  for (int i = 0; i < 4; ++i) {
    if (F32Tile::row() + i >= rows) return;
    float factor = 0;
    const MutMatrix to =
        item.finish_row(F32Tile::row() + i, top[i], out.row_sums[i], col + F32Tile::col() == 0, factor);
    multiply(out.at[i], factor);
    store_wide(to, 0, col + F32Tile::col(), out.at[i]);
  }
}

// `blocks` is for one head.
template <int = 0>
Status attend_to_pages_in_f32(const Queue& queue, const KvParams& params, int64_t blocks) {
  return launch_step(
      queue, kv_general_kernel<>,
      {blocks * params.p.kv_heads * ceil_div(params.p.v.dim, Panel::size), Panel::threads, kv_general_bytes}, params);
}

}  // namespace sla
}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
