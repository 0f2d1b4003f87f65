// Bad input is refused by name, before any output is written. The checks are the same for every back end.
#include <cmath>

#include "support/assertions.hpp"
#include "support/attention_problem.hpp"
#include "support/contexts.hpp"

namespace scant::test {
namespace {

class AttentionRefusals : public testing::Test {
 protected:
  void TearDown() override {
    for (const Grid* grid : {&out_grid, &chosen_grid, &map_grid, &lse_grid}) EXPECT_TRUE(grid->untouched());
  }

  Status forward(const View& q_in, const View& k_in, const View& v_in, const MutView& to,
                 const AttentionProjection& projection = {}) const {
    const Result<AttentionLayer> layer = attention_layer(ctx, DType::f16, 8, 0.5, p.options);
    return layer.ok() ? attention(ctx, *layer, q_in, k_in, v_in, projection, to) : layer.status();
  }

  Status sparse(const View& lut_in, const MutView& lse_out = {}) const {
    return sparse_attention(ctx, q, k, v, lut_in, out, lse_out, p.options);
  }

  static MutView retyped(const MutView& x, DType dtype) { return view(x.data(), dtype, x.shape(), x.strides()); }

  // Of any size, with no memory behind it.
  MutView broadcast(const Dims& shape) const { return view(q.data(), DType::f16, shape, {0, 0, 0, 0}); }

  const Context ctx = default_context();
  const AttentionProblem p = attention_problem({10, 16, 8, 4, 4, 2, 4, 2}, DType::f16);
  const Grid out_grid = p.new_out();
  const Grid chosen_grid = p.new_lut();
  const Grid map_grid = p.new_map();
  const Grid lse_grid = p.new_lse();
  Grid lut_grid = random_lut(p, 3);
  const MutView q = p.as_q(p.q.view());
  const MutView k = p.as_kv(p.k.view());
  const MutView v = p.as_kv(p.v.view());
  const MutView out = p.as_q(out_grid.view());
  const MutView lut = p.as_map(lut_grid.view());
  const MutView chosen = p.as_map(chosen_grid.view());
  const MutView map = p.as_map(map_grid.view());
  const MutView lse = p.as_lse(lse_grid.view());
};

TEST_F(AttentionRefusals, OfSettingsThatAreOutOfRange) {
  for (const double topk : {0.0, -0.0, -0.5, std::nextafter(1.0, 2.0), infinity, std::nan(""), -std::nan("")}) {
    EXPECT_TRUE(refused(attention_layer(ctx, DType::f32, 8, topk), "topk is"));
    EXPECT_TRUE(refused(block_map(ctx, q, k, topk, chosen, map, p.options), "topk is"));
    EXPECT_TRUE(refused(count_blocks(1, 1, topk), "topk is"));
  }
  EXPECT_TRUE(refused(attention_layer(ctx, DType::e4m3, 8, 1), "dtype is e4m3"));
  EXPECT_TRUE(refused(attention_layer(ctx, DType::f32, 0, 1), "head size is 0"));
  EXPECT_TRUE(refused(parse<FeatureMap>("hedgehog"), "feature_map is \"hedgehog\""));
  const auto expect_refused = [&](const AttentionOptions& options, const char* words) {
    EXPECT_TRUE(refused(attention_layer(ctx, DType::f16, 8, 1, options), words));
    EXPECT_TRUE(refused(block_map(ctx, q, k, 0.5, chosen, map, options), words));
    EXPECT_TRUE(refused(sparse_attention(ctx, q, k, v, lut, out, lse, options), words));
    EXPECT_TRUE(refused(linear_attention(ctx, q, k, v, out, options), words));
  };
  expect_refused({static_cast<AttentionLayout>(2)}, "layout is 2");
  expect_refused({{}, 0, 4}, "block_q is 0");
  expect_refused({{}, 4, -4}, "block_k is -4");
  expect_refused({{}, 4, 4, static_cast<FeatureMap>(3)}, "feature_map is 3");
  expect_refused({{}, 4, 4, {}, std::nanf("")}, "scale is");
  expect_refused({{}, 4, 4, {}, static_cast<float>(-infinity)}, "scale is -inf");
}

TEST_F(AttentionRefusals, OfTensorsThatDoNotFit) {
  EXPECT_TRUE(refused(forward({}, k, v, out), "q is absent"));
  EXPECT_TRUE(refused(forward(q, k, {}, out), "v is absent"));
  EXPECT_TRUE(refused(forward(q, k.slice(2, 0, 17), v, out), "k [2, 2, 16, 8] was sliced outside"));
  EXPECT_TRUE(refused(forward(q.at(0), k, v, out), "q has shape [4, 10, 8], but must have 4 axes"));
  EXPECT_TRUE(refused(linear_attention(ctx, q.at(0), k, v, out), "q has shape [4, 10, 8], but must have 4 axes"));
  EXPECT_TRUE(refused(forward(q.slice(3, 0, 4), k, v, out), "q has head size 4"));
  EXPECT_TRUE(refused(forward(q, k.slice(3, 0, 4), v.slice(3, 0, 4), out), "one head size"));
  EXPECT_TRUE(refused(forward(q, k.slice(0, 0, 1), v.slice(0, 0, 1), out), "one batch size"));
  EXPECT_TRUE(refused(forward(q.slice(1, 0, 3), k, v, out.slice(1, 0, 3)), "heads must be a multiple"));
  EXPECT_TRUE(refused(forward(q, k.slice(1, 0, 0), v.slice(1, 0, 0), out), "heads must be a multiple"));
  EXPECT_TRUE(refused(forward(q, k.slice(2, 0, 0), v.slice(2, 0, 0), out), "k must not be empty"));
  EXPECT_TRUE(refused(forward(q, k, v.slice(2, 0, 15), out), "v has shape [2, 2, 15, 8]"));
  EXPECT_TRUE(refused(forward(q, k, v, out.slice(2, 0, 9)), "out has shape [2, 4, 9, 8]"));
  EXPECT_TRUE(refused(forward(retyped(q, DType::bf16), k, v, out), "q has dtype bf16"));
  EXPECT_TRUE(refused(forward(q, retyped(k, DType::bf16), v, out), "k has dtype bf16"));
  EXPECT_TRUE(refused(forward(q, k, retyped(v, DType::bf16), out), "v has dtype bf16"));
  EXPECT_TRUE(refused(forward(q, k, v, retyped(out, DType::bf16)), "out has dtype bf16"));
  EXPECT_TRUE(refused(linear_attention(ctx, retyped(q, DType::i16), k, v, out), "q has dtype i16"));
  EXPECT_TRUE(refused(forward(q, k, v.on(DeviceKind::cuda), out), "v is on device cuda:0"));
}

TEST_F(AttentionRefusals, OfAProjectionThatDoesNotFit) {
  const MutView weight = p.weight.view();
  EXPECT_TRUE(refused(forward(q, k, v, out, {weight.slice(0, 0, 4)}), "weight has shape [4, 8], but q's head size"));
  EXPECT_TRUE(refused(forward(q, k, v, out, {weight, weight}), "bias has shape [8, 8], but q's head size needs [8]"));
  EXPECT_TRUE(refused(forward(q, k, v, out, {retyped(weight, DType::e4m3)}), "weight has dtype e4m3"));
  EXPECT_TRUE(refused(forward(q, k, v, out, {weight.on(DeviceKind::cuda)}), "weight is on device"));
}

TEST_F(AttentionRefusals, OfOutputsThatDoNotFitOrOverlap) {
  EXPECT_TRUE(refused(forward(q, k, v, q), "out overlaps q"));
  EXPECT_TRUE(refused(forward(q, k, v, view(out.data(), DType::f16, q.shape(), {0, 80, 8, 1})), "must not overlap"));
  EXPECT_TRUE(refused(sparse(lut, view(out.data(), DType::f32, {2, 4, 10})), "out overlaps lse"));
  EXPECT_TRUE(refused(sparse(lut, lse.transposed()), "lse has shape [2, 10, 4]"));
  EXPECT_TRUE(refused(sparse(lut, retyped(lse, DType::f16)), "lse has dtype f16"));
  EXPECT_TRUE(refused(block_map(ctx, q, k, 0.5, {}, {}, p.options), "both absent"));
  EXPECT_TRUE(refused(block_map(ctx, q, k, 0.75, chosen, map, p.options), "but must be [2, 4, 3, 3]"));
  EXPECT_TRUE(refused(block_map(ctx, q, k, 0.5, chosen, retyped(map, DType::u8), p.options), "sparse_map has dtype"));
}

TEST_F(AttentionRefusals, OfABadLutEvenInItsLastRow) {
  EXPECT_TRUE(refused(sparse({}), "lut is absent"));
  EXPECT_TRUE(refused(sparse(retyped(lut, DType::u32)), "lut has dtype u32"));
  EXPECT_TRUE(refused(sparse(lut.slice(2, 0, 2)), "lut has shape [2, 4, 2, 3], but must be [2, 4, 3, n]"));
  EXPECT_TRUE(refused(sparse(lut.slice(3, 0, 0)), "n from 1 to 4"));
  EXPECT_TRUE(refused(sparse(view(lut.data(), DType::i32, {2, 4, 3, 5}, {0, 0, 0, 1})), "n from 1 to 4"));
  const int64_t last = lut_grid.rows() - 1;
  lut_grid.set(last, 2, 4);
  EXPECT_TRUE(refused(sparse(lut, lse), "lut[1, 3, 2, 2] is 4, but must be a key block from 0 to 3"));
  lut_grid.set(last, 2, ~1U);
  EXPECT_TRUE(refused(sparse(lut, lse), "is -2"));
  lut_grid.set(last, 2, lut_grid.get(last, 0));
  EXPECT_TRUE(refused(sparse(lut, lse), "lut[1, 3, 2] lists block"));
  EXPECT_TRUE(succeeded(explain_sparse_attention(ctx, q, k, v, lut, out, lse, p.options)));  // which reads no tensor
}

// Rows that span several of the check's windows of 65536 blocks, against a check by comparing all pairs.
TEST(AttentionLut, RepeatsAreFoundAmongAnyNumberOfBlocks) {
  constexpr int32_t blocks[] = {0,      1,      63,     64,     65535,  65536,        65537,
                                131071, 131072, 200000, 265535, 265536, INT32_MAX - 1};
  Random random(3);
  int repeats = 0;
  for (int trial = 0; trial < 300; ++trial) {
    int32_t rows[2][3];
    bool repeated = false;
    for (auto& row : rows) {
      for (int32_t& block : row) block = random.pick(blocks);
      repeated = repeated || row[0] == row[1] || row[0] == row[2] || row[1] == row[2];
    }
    repeats += repeated ? 1 : 0;
    ASSERT_EQ(detail::check_lut_values("op", view(&rows[0][0], {1, 1, 2, 3}), INT32_MAX).ok(), !repeated) << trial;
  }
  EXPECT_TRUE(repeats > 50 && repeats < 250) << repeats;
}

TEST_F(AttentionRefusals, OfSizesWhoseProductsWouldOverflow) {
  const AttentionOptions ones{{}, 1, 1};
  const MutView keys = broadcast({1, 1, int64_t{1} << 31, 8});
  EXPECT_TRUE(refused(block_map(ctx, broadcast({1, 1, 1, 8}), keys, 1, chosen, {}, ones), "at most 2147483647"));
  const MutView many = broadcast({1, 1, 1 << 30, 8});
  EXPECT_TRUE(refused(block_map(ctx, many, many, 1, chosen, {}, ones), "at most 2^48 blocks"));
  const MutView wide = broadcast({1, 1, 1, 1 << 25});
  EXPECT_TRUE(refused(block_map(ctx, wide, wide, 1, chosen), "too large"));
}

TEST_F(AttentionRefusals, NoneOfEmptyQueries) {
  for (const int axis : {1, 2}) {
    const View none = view(static_cast<const F16*>(nullptr), q.slice(axis, 0, 0).shape());
    EXPECT_TRUE(succeeded(forward(none, k, v, out.slice(axis, 0, 0))));
    EXPECT_TRUE(succeeded(block_map(ctx, none, k, 0.5, chosen.slice(axis, 0, 0), {}, p.options)));
    EXPECT_TRUE(
        succeeded(sparse_attention(ctx, none, k, v, lut.slice(axis, 0, 0), out.slice(axis, 0, 0), {}, p.options)));
  }
  EXPECT_TRUE(succeeded(forward(q.slice(0, 0, 0), k.slice(0, 0, 0), v.slice(0, 0, 0), out.slice(0, 0, 0))));
}

TEST(AttentionCounts, TruncateAProductOfDoubles) {
  const struct {
    int64_t length;
    double topk;
    BlockCounts want;
  } rows[] = {{6400, 0.29, {50, 100, 28}},    {640, 0.7, {5, 10, 7}},         {129, 0.1, {2, 3, 1}},
              {1, 5e-324, {1, 1, 1}},         {32760, 0.05, {256, 512, 25}},  {32760, 1, {256, 512, 512}},
              {75600, 0.1, {591, 1182, 118}}, {75600, 0.15, {591, 1182, 177}}};
  const Context ctx = default_context();
  for (const auto& [length, topk, want] : rows) {
    const Result<AttentionLayer> layer = attention_layer(ctx, DType::bf16, 128, topk, {{}, 128, 64});
    ASSERT_TRUE(succeeded(layer));
    for (const auto& got : {count_blocks(length, length, topk, {{}, 128, 64}), layer->count_blocks(length, length)}) {
      ASSERT_TRUE(succeeded(got));
      EXPECT_EQ(got->query_blocks, want.query_blocks);
      EXPECT_EQ(got->key_blocks, want.key_blocks);
      EXPECT_EQ(got->kept, want.kept);
    }
  }
  EXPECT_EQ(count_blocks(1, 6400, 0.29)->kept_share(), 0.28);
  EXPECT_TRUE(refused(count_blocks(1, 0, 1), "empty"));
  EXPECT_TRUE(refused(count_blocks(-1, 1, 1), "negative"));
}

}  // namespace
}  // namespace scant::test
