#include "support/attention_problem.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "scant/exceptions.hpp"

namespace scant::test {
namespace {

// Uniform in [-1, 1).
double signed_unit(Random& random) { return static_cast<double>(random.bits()) / 2147483648.0 - 1; }

std::vector<double> signed_units(Random& random, int64_t count) {
  std::vector<double> values(static_cast<std::size_t>(count));
  for (double& value : values) value = signed_unit(random);
  return values;
}

// The grid's rows become three axes.
MutView with_axes(const MutView& grid, int64_t a, int64_t b, int64_t c) {
  if (!grid.present()) return {};
  const int64_t step = grid.strides()[0];
  return view(grid.data(), grid.dtype(), {a, b, c, grid.shape()[1]}, {b * c * step, c * step, step, grid.strides()[1]})
      .on(grid.device());
}

// Calls set(row of the head, channel, value).
template <class Set>
void draw_head(Random& random, int64_t rows, int64_t cols, int64_t block, const Set& set) {
  std::vector<double> centre;
  for (int64_t r = 0; r < rows; ++r) {
    if (r % block == 0) centre = signed_units(random, cols);
    for (int64_t c = 0; c < cols; ++c) set(r, c, centre[static_cast<std::size_t>(c)] + 2 * signed_unit(random));
  }
}

void draw_inputs(AttentionProblem& p, Random& random) {
  const AttentionShape& s = p.shape;
  for (int64_t b = 0; b < s.batch; ++b) {
    for (int64_t h = 0; h < s.heads; ++h) {
      draw_head(random, s.queries, s.head_dim, s.block_q,
                [&](int64_t t, int64_t c, double x) { p.q.set_value(p.q_row(b, h, t), c, x); });
    }
    for (int64_t h = 0; h < s.kv_heads; ++h) {
      draw_head(random, s.keys, s.head_dim, s.block_k, [&](int64_t r, int64_t c, double x) {
        p.k.set_value(p.kv_row(b, h, r), c, x);
        p.v.set_value(p.kv_row(b, h, r), (c + 1) % s.head_dim, x / 2 + signed_unit(random) + (c % 3 == 0 ? 0.25 : 0));
      });
    }
  }
  for (int64_t c = 0; c < s.head_dim; ++c) {
    p.bias.set_value(0, c, signed_unit(random) / 4);
    for (int64_t f = 0; f < s.head_dim; ++f) {
      p.weight.set_value(c, f, 3 * signed_unit(random) / std::sqrt(static_cast<double>(s.head_dim)));
    }
  }
}

struct Inputs {
  Inputs(Target& target, const AttentionProblem& p)
      : q(p.as_q(target.place(p.q))),
        k(p.as_kv(target.place(p.k))),
        v(p.as_kv(target.place(p.v))),
        options(target.options(p.options)) {}

  View q;
  View k;
  View v;
  AttentionOptions options;
};

}  // namespace

int64_t AttentionProblem::kept() const {
  return std::max<int64_t>(1, std::llround(std::floor(topk * static_cast<double>(shape.key_blocks()))));
}

int64_t AttentionProblem::q_row(int64_t b, int64_t h, int64_t t) const {
  if (options.layout == AttentionLayout::blhd) return (b * shape.queries + t) * shape.heads + h;
  return (b * shape.heads + h) * shape.queries + t;
}

int64_t AttentionProblem::kv_row(int64_t b, int64_t kv_head, int64_t s) const {
  if (options.layout == AttentionLayout::blhd) return (b * shape.keys + s) * shape.kv_heads + kv_head;
  return (b * shape.kv_heads + kv_head) * shape.keys + s;
}

MutView AttentionProblem::as_q(const MutView& grid) const {
  if (options.layout == AttentionLayout::blhd) return with_axes(grid, shape.batch, shape.queries, shape.heads);
  return with_axes(grid, shape.batch, shape.heads, shape.queries);
}

MutView AttentionProblem::as_kv(const MutView& grid) const {
  if (options.layout == AttentionLayout::blhd) return with_axes(grid, shape.batch, shape.keys, shape.kv_heads);
  return with_axes(grid, shape.batch, shape.kv_heads, shape.keys);
}

MutView AttentionProblem::as_map(const MutView& grid) const {
  return with_axes(grid, shape.batch, shape.heads, shape.query_blocks());
}

MutView AttentionProblem::as_lse(const MutView& grid) const {
  return grid.present() ? with_axes(grid, 1, shape.batch, shape.heads).at(0) : MutView();
}

AttentionProjection AttentionProblem::as_projection(const MutView& weight_grid, const MutView& bias_grid) {
  return {weight_grid, bias_grid.present() ? bias_grid.at(0) : MutView()};
}

Grid AttentionProblem::new_out(Placement placement) const { return {dtype, q.rows(), q.cols(), placement}; }

Grid AttentionProblem::new_lut(Placement placement) const {
  return {DType::i32, map_row(shape.batch, 0, 0), kept(), placement};
}

Grid AttentionProblem::new_map(Placement placement) const {
  return {DType::i8, map_row(shape.batch, 0, 0), shape.key_blocks(), placement};
}

Grid AttentionProblem::new_lse(Placement placement) const {
  return {DType::f32, shape.batch * shape.heads, shape.queries, placement};
}

AttentionProblem AttentionProblem::placed(Placement placement) const {
  AttentionProblem moved = *this;
  for (Grid* grid : {&moved.q, &moved.k, &moved.v, &moved.weight, &moved.bias}) *grid = grid->placed(placement);
  return moved;
}

std::ostream& operator<<(std::ostream& out, const AttentionProblem& p) {
  const AttentionShape& s = p.shape;
  return out << name(p.dtype) << " " << name(p.options.layout) << ", batch " << s.batch << ", heads " << s.heads << "/"
             << s.kv_heads << ", " << s.queries << " x " << s.keys << " x " << s.head_dim << ", blocks (" << s.block_q
             << ", " << s.block_k << "), topk " << p.topk << ", " << name(p.options.feature_map);
}

AttentionProblem attention_problem(const AttentionShape& shape, DType dtype, double topk, AttentionLayout layout,
                                   uint64_t seed) {
  const int64_t d = shape.head_dim;
  const int64_t kv_rows = shape.batch * shape.kv_heads * shape.keys;
  AttentionProblem p{shape,
                     dtype,
                     topk,
                     {layout, shape.block_q, shape.block_k},
                     {dtype, shape.batch * shape.heads * shape.queries, d},
                     {dtype, kv_rows, d},
                     {dtype, kv_rows, d},
                     {dtype, d, d},
                     {dtype, 1, d}};
  Random random(seed);
  draw_inputs(p, random);
  return p;
}

AttentionProblem random_attention_problem(Random& random, int longest) {
  constexpr int64_t head_dims[] = {1, 3, 8, 16, 17, 24, 32, 40, 64, 65};
  constexpr int64_t blocks[] = {1, 5, 16, 31, 48, 64, 100, 128};
  constexpr DType dtypes[] = {DType::f32, DType::f16, DType::bf16};
  AttentionShape shape{random.between(1, longest), random.between(1, longest), random.pick(head_dims),
                       random.pick(blocks),        random.pick(blocks),        random.between(1, 2)};
  shape.kv_heads = random.between(1, 2);
  shape.heads = shape.kv_heads * random.between(1, 2);
  const DType dtype = random.pick(dtypes);
  const double topk = random.between(1, 10) / 10.0;
  const AttentionLayout layout = random.coin() ? AttentionLayout::bhld : AttentionLayout::blhd;
  AttentionProblem p = attention_problem(shape, dtype, topk, layout, random.bits());
  p.options.feature_map = static_cast<FeatureMap>(random.between(0, 2));
  for (Grid* grid : {&p.weight, &p.bias}) {
    Grid retyped(random.pick(dtypes), grid->rows(), grid->cols());
    for (int64_t r = 0; r < grid->rows(); ++r) {
      for (int64_t c = 0; c < grid->cols(); ++c) retyped.set_value(r, c, grid->value(r, c));
    }
    *grid = random.between(0, 4) == 0 ? Grid() : retyped;
  }
  for (Grid* grid : {&p.q, &p.k, &p.v, &p.weight, &p.bias}) {
    if (random.coin()) *grid = grid->placed(random.pick(awkward_placements));
  }
  return p;
}

Grid random_lut(const AttentionProblem& p, int64_t n, uint64_t seed) {
  Random random(seed);
  Grid lut(DType::i32, p.map_row(p.shape.batch, 0, 0), n);
  std::vector<uint32_t> blocks(static_cast<std::size_t>(p.shape.key_blocks()));
  std::iota(blocks.begin(), blocks.end(), 0U);
  for (int64_t r = 0; r < lut.rows(); ++r) {
    for (int i = 0; i < n; ++i) {
      const auto from = blocks.begin() + random.between(i, static_cast<int>(blocks.size()) - 1);
      lut.set(r, i, *from);
      std::iter_swap(blocks.begin() + i, from);
    }
  }
  return lut;
}

Grid first_blocks(const AttentionProblem& p) {
  Grid lut = p.new_lut();
  for (int64_t i = 0; i < lut.rows() * lut.cols(); ++i)
    lut.set(i / lut.cols(), i % lut.cols(), static_cast<uint32_t>(i % lut.cols()));
  return lut;
}

Grid lut_of(const AttentionProblem& p, std::initializer_list<uint32_t> blocks) {
  Grid lut(DType::i32, p.map_row(p.shape.batch, 0, 0), static_cast<int64_t>(blocks.size()));
  for (int64_t r = 0; r < lut.rows(); ++r) {
    for (int64_t n = 0; n < lut.cols(); ++n) lut.set(r, n, blocks.begin()[n]);
  }
  return lut;
}

Status AttentionOp::run() const {
  const Result<Resolution> found = explain(target.context());
  return found.ok() ? target.run(found->workspace_bytes, queue) : found.status();
}

std::string AttentionOp::kernel() const {
  const Result<Resolution> found = explain(target.context());
  return found.ok() ? found->kernel : found.message();
}

AttentionOp forward_op(Target target, const AttentionProblem& p, const Grid& out) {
  const Inputs in(target, p);
  const AttentionProjection projection = AttentionProblem::as_projection(target.place(p.weight), target.place(p.bias));
  const MutView to = p.as_q(target.place_output(out));
  const auto bind = [&](auto op) {
    return [=](const Context& ctx) {
      const AttentionLayer layer = or_throw(attention_layer(ctx, p.dtype, p.shape.head_dim, p.topk, in.options));
      return op(ctx, layer, in.q, in.k, in.v, projection, to, View());
    };
  };
  return {target, bind(explain_attention), bind(attention)};
}

AttentionOp block_map_op(Target target, const AttentionProblem& p, const Grid& lut, const Grid& map) {
  const Inputs in(target, p);
  const MutView listed = p.as_map(target.place_output(lut));
  const MutView flags = p.as_map(target.place_output(map));
  const auto bind = [&](auto op) {
    return [=, topk = p.topk](const Context& ctx) { return op(ctx, in.q, in.k, topk, listed, flags, in.options); };
  };
  return {target, bind(explain_block_map), bind(block_map)};
}

AttentionOp sparse_op(Target target, const AttentionProblem& p, const Grid& lut, const Grid& out, const Grid& lse) {
  const Inputs in(target, p);
  const View listed = p.as_map(target.place(lut));
  const MutView to = p.as_q(target.place_output(out));
  const MutView logs = p.as_lse(target.place_output(lse));
  const auto bind = [&](auto op) {
    return [=](const Context& ctx) { return op(ctx, in.q, in.k, in.v, listed, to, logs, in.options); };
  };
  return {target, bind(explain_sparse_attention), bind(sparse_attention)};
}

AttentionOp linear_op(Target target, const AttentionProblem& p, const Grid& out) {
  const Inputs in(target, p);
  const MutView to = p.as_q(target.place_output(out));
  const auto bind = [&](auto op) {
    return [=](const Context& ctx) { return op(ctx, in.q, in.k, in.v, to, in.options); };
  };
  return {target, bind(explain_linear_attention), bind(linear_attention)};
}

}  // namespace scant::test
