// The checks of attention's tensors, written once for all back ends. They get a call whose views are the caller's.
#pragma once

#include <cmath>
#include <cstdint>

#include "scant/core/checks.hpp"
#include "scant/ops/attention/layer.hpp"

namespace scant::detail {

// For a sound view of four axes.
template <class Void>
BasicView<Void> as_bhld(const BasicView<Void>& v, AttentionLayout layout) {
  if (!v.present() || layout == AttentionLayout::bhld) return v;
  const auto swapped = [](const Dims& d) { return Dims{d[0], d[2], d[1], d[3]}; };
  return BasicView<Void>(v.data(), v.dtype(), swapped(v.shape()), swapped(v.strides())).on(v.device());
}

inline Status check_four_axes(const char* op, const char* arg, const View& v) {
  SCANT_DETAIL_TRY(check_sound(op, arg, v));
  return v.rank() == 4 ? Status() : refuse(op, arg, " has shape ", v.shape(), ", but must have 4 axes");
}

inline Status check_dtype(const char* op, const char* arg, const View& v, DType dtype, const char* whose = "") {
  return v.dtype() == dtype ? Status() : refuse(op, arg, " has dtype ", v.dtype(), ", but must have ", whose, dtype);
}

// The tensors' device is checked later, so that a wrong shape is reported first.
inline Status check_result(const char* op, const char* arg, const View& v, DType dtype, const Dims& shape) {
  SCANT_DETAIL_TRY(check_output(op, arg, v, v.device()));
  SCANT_DETAIL_TRY(check_dtype(op, arg, v, dtype));
  return check_shape(op, arg, v, shape);
}

inline Status check_q_and_k(const char* op, const AttentionConfig& config, const AttentionCall& given) {
  SCANT_DETAIL_TRY(check_four_axes(op, "q", given.q));
  if (given.q.shape()[3] != config.head_dim) {
    return refuse(op, "q has head size ", given.q.shape()[3], ", but the layer was configured for ", config.head_dim);
  }
  SCANT_DETAIL_TRY(check_dtype(op, "q", given.q, config.dtype, "the layer's "));
  SCANT_DETAIL_TRY(check_four_axes(op, "k", given.k));
  SCANT_DETAIL_TRY(check_dtype(op, "k", given.k, config.dtype, "q's "));
  const AttentionLayout layout = config.options.layout;
  const Dims q = as_bhld(given.q, layout).shape();
  const Dims k = as_bhld(given.k, layout).shape();
  const auto mismatch = [&](const char* rule) {
    return refuse(op, "q has shape ", given.q.shape(), " and k ", given.k.shape(), " in layout ", layout, ", but ",
                  rule);
  };
  if (q[0] != k[0]) return mismatch("they must have one batch size");
  if (q[3] != k[3]) return mismatch("they must have one head size");
  if (k[1] == 0 ? q[1] != 0 : q[1] % k[1] != 0) return mismatch("q's heads must be a multiple of k's");
  if (k[2] == 0) return mismatch("k must not be empty");
  return {};
}

inline Status check_projection_part(const char* op, const char* arg, const View& v, const Dims& shape) {
  if (!v.present()) return {};
  SCANT_DETAIL_TRY(check_sound(op, arg, v));
  SCANT_DETAIL_TRY(check_wide(op, arg, v));
  if (v.shape() == shape) return {};
  return refuse(op, arg, " has shape ", v.shape(), ", but q's head size needs ", shape);
}

// `map` is [B, Hq, Mq, Nk].
inline Status check_lut_shape(const char* op, const View& lut, const Dims& map) {
  SCANT_DETAIL_TRY(check_four_axes(op, "lut", lut));
  SCANT_DETAIL_TRY(check_dtype(op, "lut", lut, DType::i32));
  const int64_t n = lut.shape()[3];
  if (lut.shape() == Dims{map[0], map[1], map[2], n} && n >= 1 && n <= map[3]) return {};
  return refuse(op, "lut has shape ", lut.shape(), ", but must be [", map[0], ", ", map[1], ", ", map[2],
                ", n] with n from 1 to ", map[3]);
}

inline Status check_map_outputs(const char* op, const AttentionCall& given, const Dims& map, int64_t kept) {
  if (!given.chosen.present() && !given.sparse_map.present()) {
    return refuse(op, "lut and sparse_map are both absent, but at least one is required");
  }
  if (given.chosen.present()) {
    SCANT_DETAIL_TRY(check_result(op, "lut", given.chosen, DType::i32, {map[0], map[1], map[2], kept}));
  }
  return given.sparse_map.present() ? check_result(op, "sparse_map", given.sparse_map, DType::i8, map) : Status();
}

// Broadcast inputs could otherwise make the size of a kernel's scores or linear states overflow.
inline Status check_work_size(const char* op, AttentionPass pass, const Dims& map, int64_t head_dim) {
  const int64_t heads = map[0] * map[1];
  if (pass != AttentionPass::linear && capped_product(heads * map[2], map[3]) > max_elements) {
    return refuse(op, "the block map would have shape ", map, ", but may hold at most 2^48 blocks");
  }
  if (capped_product(heads * head_dim, head_dim) <= max_elements) return {};
  return refuse(op, heads, " heads of size ", head_dim, " are too large: heads * size^2 may be at most 2^48");
}

// Returns the number of key blocks for each query block.
inline Result<int64_t> check_tensors(const char* op, const AttentionConfig& config, const AttentionCall& given) {
  SCANT_DETAIL_TRY(check_q_and_k(op, config, given));
  if (config.pass != AttentionPass::block_map) {
    SCANT_DETAIL_TRY(check_sound(op, "v", given.v));
    SCANT_DETAIL_TRY(check_dtype(op, "v", given.v, config.dtype, "q's "));
    SCANT_DETAIL_TRY(check_shape(op, "v", given.v, given.k.shape()));
    SCANT_DETAIL_TRY(check_result(op, "out", given.out, config.dtype, given.q.shape()));
  }
  const int64_t d = config.head_dim;
  SCANT_DETAIL_TRY(check_projection_part(op, "projection.weight", given.proj_weight, {d, d}));
  SCANT_DETAIL_TRY(check_projection_part(op, "projection.bias", given.proj_bias, {d}));

  const Dims q = as_bhld(given.q, config.options.layout).shape();
  const int64_t keys = as_bhld(given.k, config.options.layout).shape()[2];
  const Result<BlockCounts> counts = count_blocks(op, q[2], keys, config.topk, config.options);
  if (!counts.ok()) return counts.status();
  const Dims map{q[0], q[1], counts->query_blocks, counts->key_blocks};
  SCANT_DETAIL_TRY(check_work_size(op, config.pass, map, d));
  if (config.pass == AttentionPass::block_map) SCANT_DETAIL_TRY(check_map_outputs(op, given, map, counts->kept));
  if (config.pass != AttentionPass::sparse) return counts->kept;
  SCANT_DETAIL_TRY(check_lut_shape(op, given.lut, map));
  if (given.lse.present()) SCANT_DETAIL_TRY(check_result(op, "lse", given.lse, DType::f32, {q[0], q[1], q[2]}));
  return given.lut.shape()[3];
}

// The checks of addresses are separate, since an explanation may be given placeholder pointers.
enum class Pointers : uint8_t { real, placeholders };

struct NamedTensor {
  const char* name;
  const View& view;
};

// The first `outputs` of them are written.
inline Status check_places(const char* op, const Context& ctx, std::initializer_list<NamedTensor> tensors, int outputs,
                           Pointers pointers) {
  const NamedTensor* all = tensors.begin();
  const auto count = static_cast<int>(tensors.size());
  for (int i = 0; i < outputs && pointers == Pointers::real; ++i) {
    for (int j = i + 1; j < count && all[i].view.present(); ++j)
      SCANT_DETAIL_TRY(check_apart(op, all[i].name, all[i].view, all[j].name, all[j].view));
  }
  for (int i = 0; i < count; ++i) {
    const NamedTensor& each = all[(i + outputs) % count];  // inputs first
    SCANT_DETAIL_TRY(check_device(op, each.name, each.view, ctx.device()));
    if (pointers == Pointers::real)
      SCANT_DETAIL_TRY(check_apart(op, "the workspace", state_of(ctx).lent(), each.name, each.view));
  }
  return {};
}

inline Status check_places(const char* op, const Context& ctx, const AttentionCall& given, Pointers pointers) {
  return check_places(op, ctx,
                      {{"out", given.out},
                       {"lse", given.lse},
                       {"lut", given.chosen},
                       {"sparse_map", given.sparse_map},
                       {"q", given.q},
                       {"k", given.k},
                       {"v", given.v},
                       {"lut", given.lut},
                       {"projection.weight", given.proj_weight},
                       {"projection.bias", given.proj_bias},
                       {"k_scale", given.k_scale},
                       {"v_scale", given.v_scale},
                       {"q_offsets", given.batch.q_offsets},
                       {"page_table", given.batch.page_table},
                       {"lengths", given.batch.lengths},
                       {"sinks", given.sinks}},
                      4, pointers);
}

// The call as a back end gets it, but for inner_precise.
inline AttentionCall completed(AttentionCall call, const AttentionConfig& config, int64_t kept) {
  const AttentionOptions& options = config.options;
  call.pass = config.pass;
  call.q = as_bhld(call.q, options.layout);
  call.k = as_bhld(call.k, options.layout);
  call.v = as_bhld(call.v, options.layout);
  call.out = as_bhld(call.out, options.layout);
  // The resolver does not check block sizes for the linear pass, so its kernel must not see the caller's.
  const AttentionOptions blocks = config.pass == AttentionPass::linear ? AttentionOptions() : options;
  call.block_q = blocks.block_q;
  call.block_k = blocks.block_k;
  call.kept = kept;
  call.scale = options.scale.value_or(static_cast<float>(1 / std::sqrt(static_cast<double>(config.head_dim))));
  call.feature_map = options.feature_map;
  return call;
}

}  // namespace scant::detail
