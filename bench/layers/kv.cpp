// Attention over a KV cache. "-g4" in a name gives the query heads for each KV head.
#include <algorithm>

#include "harness/machine.hpp"
#include "layers/problems.hpp"
#include "scant/attention.hpp"
#include "works/common.hpp"

namespace bench {
namespace {

struct KvSetup {
  int64_t group;
  scant::DType dtype = scant::DType::f16;
  int64_t page_size = 0;  // 0 for a plain cache
  bool is_causal = true;
  int64_t kv_heads = 8;
};

std::optional<Trial> kv_trial(const Shape& shape, const KvSetup& setup) {
  const KvProblem p(shape, setup.group, setup.kv_heads);
  const int64_t size = setup.page_size != 0 ? setup.page_size : p.keys;
  if (p.dim > 512 || p.keys % size != 0) return std::nullopt;
  const int64_t pages = p.keys / size;
  const Copies in_order = setup.dtype == scant::DType::f16 ? p.cache<scant::F16>() : p.cache<scant::E4M3>();
  // Pages lie scattered, as in a cache that has been in use.
  const int64_t page_bytes = size * p.kv_heads * p.dim * scant::size_of(setup.dtype);
  std::vector<int32_t> table(static_cast<std::size_t>(pages));
  const Copies scattered(2 * pages * page_bytes);
  for (int64_t i = 0; i < 2 * pages; ++i) {
    const int64_t page = i % pages * 7919 % pages;
    table[static_cast<std::size_t>(i % pages)] = static_cast<int32_t>(page);
    std::copy_n(in_order.at(0) + i * page_bytes, page_bytes, scattered.at(0) + (i / pages * pages + page) * page_bytes);
  }
  const Copies cache(scattered.at(0), 2 * pages * page_bytes, in_order.count());
  const Copies out(4 * p.queries * p.heads() * p.dim);
  const auto with = [=, q = p.q(), length = static_cast<int32_t>(p.keys)](auto op, int64_t call) {
    const scant::View both = scant::view(cache.at(call), setup.dtype, {2, pages, size, p.kv_heads, p.dim});
    const scant::Dims rows{p.queries, p.heads(), p.dim};
    scant::KvAttentionOptions options;
    options.causal = setup.is_causal;
    if (pages > 1) options.batch = {{}, scant::view(table, {1, pages}), scant::view(&length, {1})};
    return op(context(), scant::view(q, rows), scant::KvCache{both.at(0), both.at(1)},
              scant::view(out.as<float>(), rows), options);
  };
  Trial trial = p.trial(scant::size_of(setup.dtype));
  trial.kernel = checked(with(scant::explain_kv_attention, 0)).kernel;
  trial.peak = "limit-f32";
  trial.run = [with](int64_t call) { check(with(scant::kv_attention, call)); };
  trial.error = [=] { return p.error(out.as<float>(), setup.is_causal); };
  return trial;
}

Side kv_side(const std::string& name, const KvSetup& setup) {
  return {name, [setup](const Shape& shape) { return kv_trial(shape, setup); }};
}

void add_kv_works(Catalog& catalog) {
  for (const auto& [group, dim] : {std::pair<int64_t, int64_t>(4, 128), {8, 64}}) {
    const std::string end = "-g" + std::to_string(group);
    const std::vector<Shape> decode = cross({1}, {{2048, dim}, {32768, dim}});
    const std::vector<Shape> prefill{{2048, 2048, dim}, {8192, 8192, dim}};
    const auto add = [&](const std::string& name, const KvSetup& setup, const std::vector<Shape>& shapes,
                         const std::string& peer, double ratio) {
      const auto rivals = [=](const Shape& shape) {
        if (ratio != 0) return Rivals{{peer}, {}, {ratio}};
        return shape.m == 1 ? Rivals{{peer}, {"limit-read"}, {2, 0.85}} : Rivals{{peer}, {"limit-f32"}, {1.2}};
      };
      catalog.works.push_back({kv_side(name, setup), shapes, {}, rivals, 1e-2});
    };
    constexpr auto f16 = scant::DType::f16;
    add("kv" + end, {group}, {decode[0], decode[1], {512, 512, dim}, prefill[0], prefill[1]}, "kv" + end + "-*", 0);
    catalog.peers.push_back(kv_side("plain-kv" + end, {group}));
    catalog.peers.push_back(kv_side("unmasked-kv" + end, {group, f16, 0, false}));
    add("kv-fp8" + end, {group, scant::DType::e4m3}, decode, "plain-kv" + end, 1);
    add("kv-paged" + end, {group, f16, 16}, {decode[1], prefill[0]}, "plain-kv" + end, 1 / 1.05);
    add("kv-causal" + end, {group}, {prefill[0]}, "unmasked-kv" + end, 1 / 0.55);
    add("kv-one-head" + end, {group, f16, 0, true, 1}, {decode[1]}, "", 0);
  }
}

const Registration kv_registration(add_kv_works);

}  // namespace
}  // namespace bench
