// kv_attention.
#include "case.hpp"
#include "scant/attention.hpp"

namespace replay {
namespace {

// Swaps the axes of slots and heads, in a tensor that has both.
scant::View as_nhd(const Case& c, const scant::View& v) {
  if (c.text("cache_layout", "nhd") != "hnd" || v.rank() < 3) return v;
  scant::Dims shape = v.shape();
  scant::Dims strides = v.strides();
  std::swap(shape[1], shape[2]);
  std::swap(strides[1], strides[2]);
  return scant::view(v.data(), v.dtype(), shape, strides).on(v.device());
}

void kv_attention(Case& c) {
  scant::KvAttentionOptions options;
  options.batch = {c.input("q_offsets"), c.input("page_table"), c.input("lengths")};
  options.causal = c.number<int>("causal", "1") != 0;
  options.window = c.number<int64_t>("window", "0");
  options.soft_cap = c.number<float>("soft_cap", "0");
  if (!c.text("scale", "").empty()) options.scale = c.number<float>("scale");
  options.sinks = c.input("sinks");
  options.backend = c.backend();

  const scant::View q = c.input("q");
  const Views parts{c.input("k"), c.input("v"), c.input("k_scale"), c.input("v_scale")};
  const auto cache_in = [&](const Views& copy) {
    return scant::KvCache{as_nhd(c, copy[0]), as_nhd(c, copy[1]), as_nhd(c, copy[2]), as_nhd(c, copy[3])};
  };
  // Tensors of other ranks get sizes that let the call go on to its refusal.
  const bool fits = q.rank() == 3 && parts[1].rank() != 0;
  const scant::Dims shape =
      fits ? scant::Dims{q.shape()[0], q.shape()[1], parts[1].shape()[parts[1].rank() - 1]} : scant::Dims{1, 1, 1};
  const scant::MutView out = c.output("out", c.choice<scant::DType>("out_dtype"), shape);
  options.lse = c.output("lse", scant::DType::f32, {shape[0], shape[1]});
  const scant::Resolution found =
      scant::or_throw(scant::explain_kv_attention(c.context(), q, cache_in(parts), out, options));
  c.reserve(found.workspace_bytes);
  c.run(found.backend + " " + found.kernel, {parts}, [&](const Views& copy, const scant::MutView& /*storage*/) -> Call {
    return [&, cache = cache_in(copy)] { return scant::kv_attention(c.context(), q, cache, out, options); };
  });
}

const Family kv_family{{"kv_attention", kv_attention}};

}  // namespace
}  // namespace replay
