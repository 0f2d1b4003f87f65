#include "support/cache_problem.hpp"

#include <algorithm>
#include <cmath>

#include "support/assertions.hpp"

namespace scant::test {
namespace {

double cached_value(const CacheProblem& p, const Grid& codes, const Grid& scale, int64_t row, int64_t head, int64_t c) {
  const int64_t at = p.scales == CacheScales::token ? row : (p.scales == CacheScales::head ? head : 0);
  return codes.value(row, c) * (scale.present() ? scale.value(at, 0) : 1);
}

// One row of out, followed by its lse.
std::vector<double> attended(const CacheProblem& p, int64_t sequence, int64_t query, int64_t head) {
  const auto [queries, keys] = p.shape.sequences[static_cast<std::size_t>(sequence)];
  const int64_t position = query + keys - queries;
  const int64_t q_row = (p.offsets.get(0, sequence) + query) * p.heads() + head;
  const int64_t kv_head = head / p.shape.group;
  const double scale = p.options.scale ? double{*p.options.scale} : std::pow(p.shape.dim, -0.5);
  const double cap = p.options.soft_cap;
  std::vector<std::pair<double, int64_t>> logits;
  if (p.sinks.present()) logits.emplace_back(p.sinks.value(0, head), -1);
  for (int64_t key = 0; key < keys; ++key) {
    if (p.options.causal && key > position) continue;
    if (p.options.window != 0 && std::abs(position - key) >= p.options.window) continue;
    const int64_t row = p.row_of(sequence, key, kv_head);
    double sum = 0;
    for (int64_t c = 0; c < p.shape.dim; ++c)
      sum += p.q.value(q_row, c) * cached_value(p, p.k, p.k_scale, row, kv_head, c);
    logits.emplace_back(cap != 0 ? cap * std::tanh(scale * sum / cap) : scale * sum, row);
  }
  std::vector<double> result(static_cast<std::size_t>(p.shape.value_dim + 1));
  const double top = logits.empty() ? 0 : std::max_element(logits.begin(), logits.end())->first;
  double total = 0;
  for (const auto& each : logits) total += std::exp(each.first - top);
  for (const auto& [logit, row] : logits) {
    const double weight = std::exp(logit - top) / total;
    for (int64_t c = 0; c < p.shape.value_dim && row >= 0; ++c)
      result[static_cast<std::size_t>(c)] += weight * cached_value(p, p.v, p.v_scale, row, kv_head, c);
  }
  result.back() = top + std::log(total);
  return result;
}

}  // namespace

CacheProblem::CacheProblem(const CacheShape& sizes, DType dtype, DType cache, CacheScales scaled, bool is_heads_first)
    : shape(sizes), scales(scaled), heads_first(is_heads_first) {
  const auto count = static_cast<int64_t>(shape.sequences.size());
  const auto pages_of = [&](int64_t b) {
    return (shape.sequences[static_cast<std::size_t>(b)].keys + shape.page_size - 1) / shape.page_size;
  };
  int64_t longest = 0;
  for (int64_t b = 0; b < count; ++b) {
    pages += pages_of(b);
    longest = std::max(longest, pages_of(b));
  }
  offsets = {DType::i32, 1, count + 1};
  lengths = {DType::i32, 1, count};
  table = {DType::i32, count, longest + 1};
  table.fill(1U << 30U);
  const int64_t rows = pages * shape.page_size * shape.kv_heads;
  k = {cache, rows, shape.dim};
  v = {cache, rows, shape.value_dim};
  const int64_t scale_rows = scales == CacheScales::token ? rows : (scales == CacheScales::head ? shape.kv_heads : 1);
  if (scales != CacheScales::none) {
    k_scale = {DType::f32, scale_rows, 1};
    v_scale = blank_like(k_scale);
  }

  Random random(static_cast<uint64_t>(rows));
  const auto draw = [&](double low, double high) { return low + (high - low) * random.bits() / 4294967296.0; };
  const auto draw_row = [&](Grid& codes, Grid& scale, int64_t row, int64_t head) {
    for (int64_t c = 0; c < codes.cols(); ++c) codes.set_value(row, c, draw(-1.5, c % 3 == 0 ? 3 : 1.5));
    if (scale.present()) scale.set_value(scales == CacheScales::token ? row : head % scale_rows, 0, draw(0.3, 1.5));
  };
  offsets.set(0, 0, 0);
  for (int64_t b = 0, used = 0; b < count; ++b) {
    const auto [queries, keys] = shape.sequences[static_cast<std::size_t>(b)];
    offsets.set(0, b + 1, offsets.get(0, b) + static_cast<uint32_t>(queries));
    lengths.set(0, b, static_cast<uint32_t>(keys));
    for (int64_t i = 0; i < pages_of(b); ++i, ++used)
      table.set(b, i, static_cast<uint32_t>(used % 2 == 0 ? pages - 1 - used / 2 : 1 + used / 2));
    for (int64_t i = 0; i < keys * shape.kv_heads; ++i) {
      const int64_t head = i % shape.kv_heads;
      draw_row(k, k_scale, row_of(b, i / shape.kv_heads, head), head);
      draw_row(v, v_scale, row_of(b, i / shape.kv_heads, head), head);
    }
  }
  const int64_t tokens = offsets.get(0, count);
  q = {dtype, tokens * heads(), shape.dim};
  change_values(q, [&](int64_t /*r*/, int64_t /*c*/, double /*unset*/) { return draw(-2, 2); });
  out = {dtype, tokens * heads(), shape.value_dim};
  lse = {DType::f32, tokens, heads()};
}

int64_t CacheProblem::row_of(int64_t sequence, int64_t key, int64_t head) const {
  const int64_t slot = key % shape.page_size;
  return table.get(sequence, key / shape.page_size) * shape.page_size * shape.kv_heads +
         (heads_first ? head * shape.page_size + slot : slot * shape.kv_heads + head);
}

MutView CacheProblem::as_cache(const MutView& grid) const {
  const int64_t step = grid.strides()[0];
  const Dims strides{shape.page_size * shape.kv_heads * step, heads_first ? step : shape.kv_heads * step,
                     heads_first ? shape.page_size * step : step, grid.strides()[1]};
  return view(grid.data(), grid.dtype(), {pages, shape.page_size, shape.kv_heads, grid.shape()[1]}, strides)
      .on(grid.device());
}

MutView CacheProblem::as_tokens(const MutView& grid) const {
  const Dims& step = grid.strides();
  return view(grid.data(), grid.dtype(), {grid.shape()[0] / heads(), heads(), grid.shape()[1]},
              {heads() * step[0], step[0], step[1]})
      .on(grid.device());
}

AttentionOp CacheProblem::op(Target target) const {
  const auto scale_of = [&](const Grid& grid) -> View {
    if (!grid.present()) return {};
    const MutView placed = target.place(grid);
    if (scales != CacheScales::token) return placed.transposed().at(0);
    const MutView all = as_cache(placed);
    return view(all.data(), DType::f32, Dims::from(all.shape().begin(), 3), Dims::from(all.strides().begin(), 3))
        .on(all.device());
  };
  const View queries = as_tokens(target.place(q));
  const KvCache cache{as_cache(target.place(k)), as_cache(target.place(v)), scale_of(k_scale), scale_of(v_scale)};
  const MutView to = as_tokens(target.place_output(out));
  KvAttentionOptions all = target.options(options);
  all.batch = {target.place(offsets).at(0), target.place(table), target.place(lengths).at(0)};
  if (sinks.present()) all.sinks = target.place(sinks).at(0);
  all.lse = target.place_output(lse);
  const auto bind = [&](auto call) { return [=](const Context& ctx) { return call(ctx, queries, cache, to, all); }; };
  return {target, bind(explain_kv_attention), bind(kv_attention)};
}

testing::AssertionResult CacheProblem::is_right() const {
  const double bound = q.dtype() == DType::f32 && k.dtype() == DType::f32 ? 1e-4 : 1e-2;
  for (int64_t b = 0; b < lengths.cols(); ++b) {
    for (int64_t i = 0; i < shape.sequences[static_cast<std::size_t>(b)].queries * heads(); ++i) {
      const std::vector<double> want = attended(*this, b, i / heads(), i % heads());
      const int64_t row = offsets.get(0, b) * heads() + i;
      double error = 0;
      double norm = 0;
      for (int64_t c = 0; c < shape.value_dim; ++c) {
        error += std::pow(out.value(row, c) - want[static_cast<std::size_t>(c)], 2);
        // Values of this size cancel in a row's mean.
        norm += std::pow(want[static_cast<std::size_t>(c)], 2) + (want[0] != 0 ? 0.1 : 0);
      }
      const double got = lse.value(row / heads(), row % heads());
      if (error <= bound * bound * norm && (got == want.back() || std::fabs(got - want.back()) <= 3 * bound)) continue;
      return testing::AssertionFailure() << "sequence " << b << ", query " << i / heads() << ", head " << i % heads()
                                         << " is off by " << std::sqrt(error / norm) << ", with an lse of " << got
                                         << " for " << want.back();
    }
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult CacheProblem::runs_right(const Target& target) const {
  const AttentionOp call = op(target);
  testing::AssertionResult verdict = succeeded(call.run());
  if (verdict) verdict = is_right();
  return verdict << " (" << call.kernel() << "; " << name(q.dtype()) << " on " << name(k.dtype()) << ")";
}

}  // namespace scant::test
