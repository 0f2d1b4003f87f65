// The Attention kernels of one ISA.

namespace sla {

// clang-format off
#include "scant/cpu/ops/attention/product.inl"
#include "scant/cpu/ops/attention/rows.inl"
#include "scant/cpu/ops/attention/factors.inl"
#include "scant/cpu/ops/attention/block_map.inl"
#include "scant/cpu/ops/attention/linear.inl"
#include "scant/cpu/ops/attention/softmax.inl"
#include "scant/cpu/ops/attention/keys.inl"
#include "scant/cpu/ops/attention/sparse.inl"
#include "scant/cpu/ops/attention/kv_rows.inl"
#include "scant/cpu/ops/attention/kv_prefill.inl"
#include "scant/cpu/ops/attention/kv_decode.inl"
// clang-format on

// Writes the sums [D][height] of at most a tile of queries, plus the bias.
inline void write_tile(const AttentionTask& t, const float* sums, int64_t first, int64_t count, const MutMatrix& out) {
  const AttentionPlan& plan = t.plan;
  const int64_t height = pad_to(count, lanes);
  float* rows = t.own + plan.worker.k;
  for (int64_t c = 0; c < plan.dim; c += lanes) transpose_rows(sums + c * height, height, height, rows + c, plan.pitch);
  const Matrix bias{reinterpret_cast<const uint8_t*>(t.projection), 1, plan.dim, 0, 4, unscaled(DType::f32)};
  const OutputWriter writer(out, bias);
  for (int64_t r = 0; r < count; ++r, rows += plan.pitch) {
    prefetch_row(out, first + r + 8);
    const OutputRow row{first + r, 0, 1.0F};
    writer.write({&row, 1, 0, plan.dim, rows});
  }
}

template <class Math>
void attend(const AttentionTask& t, int64_t item) {
  const AttentionPlan& plan = t.plan;
  const int64_t member = item / plan.bands_per_block / plan.query_blocks;
  const int64_t block = item / plan.bands_per_block % plan.query_blocks;
  const int64_t first = block * plan.block_q + item % plan.bands_per_block * plan.band;
  const int64_t count = min(plan.band, min((block + 1) * plan.block_q, plan.queries) - first);
  if (count <= 0) return;  // past the end of a short last block

  const Matrix q = matrix_of(t.of_member(t.call.q, member));
  if (plan.chooses && read<int32_t>(t.own_lut(member).at(block).data()) == undecided) {
    for (int64_t i = 0; i < plan.band * plan.pitch; ++i) write(t.own + plan.worker.sums + i, f32_nan);
  } else if (plan.sparse) {
    attend_sparsely<Math>(t, member, block, first, count);
  }
  const MutMatrix out = matrix_of(t.of_member(t.call.out, member));
  for (int64_t tile = 0; tile < count; tile += tile_rows) {
    float* sums = t.own + plan.worker.sums + tile * plan.pitch;
    if (plan.linear) add_linear<Math>(t, q, first + tile, min(tile_rows, count - tile), sums);
    write_tile(t, sums, first + tile, min(tile_rows, count - tile), out);
  }
}

template <class Math>
inline constexpr AttentionSteps steps{per_word<Math> == 1 ? "f32 tiles" : "bf16 tiles",
                                      {lanes, tile_rows, per_word<Math>},
                                      read_projection,
                                      read_keys<Math>,
                                      fold_state<Math>,
                                      pool_keys,
                                      center_keys,
                                      choose_blocks,
                                      attend<Math>,
                                      {attend_band<Math>, attend_token, merge_rows, append_rows}};

template <class Unit, auto Step, class... Arguments>
void with_tiles(Arguments... arguments) {
  const TileScope<Unit> tiles;
  Step(arguments...);
}

template <class Unit>
constexpr AttentionSteps steps_on_amx() {
  AttentionSteps all = steps<Bf16Math>;
  all.name = "bf16 tiles, amx";
  all.read_keys = with_tiles<Unit, read_keys<AmxBf16Math<Unit>>, const AttentionTask&, int64_t>;
  all.attend = with_tiles<Unit, attend<AmxBf16Math<Unit>>, const AttentionTask&, int64_t>;
  all.kv.attend_band = with_tiles<Unit, attend_band<AmxBf16Math<Unit>>, const KvTask&>;
  return all;
}

template <class Unit>
inline constexpr AttentionSteps amx_steps = steps_on_amx<Unit>();

// Only keys and values that are bf16 already go into bf16 products, and the block map has none.
template <CpuFeatures Features, class Unit = Amx>
const AttentionSteps& steps_for(const AttentionCall& call) {
  if (call.pass != AttentionPass::block_map && call.q.dtype() != DType::f16 && call.k.dtype() == DType::bf16 &&
      call.v.dtype() == DType::bf16) {
    if constexpr (has_features(Features, cpu_amx)) return amx_steps<Unit>;
    if constexpr (has_features(Features, cpu_bf16_dot)) return steps<Bf16Math>;
  }
  return steps<F32Math>;
}

}  // namespace sla
