// What the ops that apply and fuse adapters refuse. No refusal writes to an output.
#include <cmath>

#include "support/gptq_layer.hpp"
#include "support/lora_problems.hpp"
#include "support/matrix.hpp"

namespace scant::test {
namespace {

class LoraRefusal : public testing::Test {
 protected:
  void TearDown() override { EXPECT_TRUE(y.untouched() && fused.untouched()); }

  Status with_base(const LoraBatch& batch, const LoraOptions& options = {}) const {
    return apply_lora(ctx, x.view(), w.view(), batch, y.view(), options);
  }
  LoraBatch by_ids(const LoraTable& table) const { return {table, view(ids, {3})}; }
  View zeros(const Dims& shape) const { return view(many_zeros, shape); }

  const Context ctx = default_context();
  const Grid x = random_values(DType::f32, 3, 32, 1);
  const Grid w = random_values(DType::f32, 8, 32, 2);
  const Grid y{DType::f32, 3, 8};
  const Grid fused{DType::f32, 8, 32};
  const TestAdapter adapter = random_adapter(32, 4, 8, 2);
  LoraSlot slots[2] = {adapter.slot(), adapter.slot()};
  int32_t ids[3] = {0, -1, 1};
  const float many_zeros[512] = {};
};

TEST_F(LoraRefusal, OfALeafComesInTheDocumentedOrder) {
  const View a = zeros({3, 32, 2});
  const View b = zeros({3, 2, 8});
  EXPECT_TRUE(refused(with_base(LoraLeaf{zeros({32, 2}), {}}), "B is missing"));
  EXPECT_TRUE(refused(with_base(LoraLeaf{zeros({32, 2}), zeros({1, 3, 8})}), "A has shape [32, 2]"));
  EXPECT_TRUE(refused(with_base(LoraLeaf{a, zeros({1, 3, 8})}), "one batch size"));
  EXPECT_TRUE(refused(with_base(LoraLeaf{zeros({0, 32, 2}), zeros({0, 2, 8})}), "Lb >= 1"));
  EXPECT_TRUE(refused(with_base(LoraLeaf{a, zeros({3, 3, 8}), zeros({8})}), "one rank"));
  EXPECT_TRUE(refused(with_base(LoraLeaf{a, b, zeros({8})}), "C has shape [8], but must be [3, 8]"));
  EXPECT_TRUE(refused(with_base(LoraLeaf{a.slice(0, 0, 2), b.slice(0, 0, 2)}), "the batch has N = 3"));
  EXPECT_TRUE(refused(with_base(LoraLeaf{a.slice(1, 0, 31), b}), "A has shape [31, 2]"));
  EXPECT_TRUE(refused(lora_slot_at({a, b}, 3), "index is 3"));
  EXPECT_TRUE(refused(lora_slot_at({a, b}, -1), "index is -1"));
}

TEST_F(LoraRefusal, OfASlot) {
  const View a = zeros({32, 2});
  const View b = zeros({2, 8});
  EXPECT_TRUE(refused(lora_slot({a, b}, NAN), "scale is nan"));
  EXPECT_TRUE(refused(lora_slot({a, view(many_zeros, DType::i32, {2, 8})}), "B has dtype i32"));
  EXPECT_TRUE(refused(lora_slot({a, b.on(DeviceKind::cuda)}), "B is on device cuda:0"));
  const View too_long = view(many_zeros, {1, max_lora_rank + 1}, {0, 0});
  EXPECT_TRUE(refused(lora_slot({too_long, too_long.transposed()}), "at most 65536"));
  EXPECT_TRUE(refused(fuse_lora(ctx, w.view(), LoraSlot(), fused.view()), "the slot is empty"));
  slots[1] = *lora_slot({a.on(DeviceKind::cuda), b.on(DeviceKind::cuda)});
  EXPECT_TRUE(refused(with_base(slots[1]), "A is on device cuda:0"));
  EXPECT_TRUE(refused(with_base(by_ids({slots, 2, 4})), "slot 1 of table 0 is on device cuda:0"));
}

TEST_F(LoraRefusal, OfIdsAndTablesComesBeforeTheBaseProduct) {
  const LoraTable table{slots, 2, 4};
  EXPECT_TRUE(refused(with_base(by_ids({slots, 1, 4})), "ids[2] is 1"));
  EXPECT_TRUE(refused(with_base(by_ids(table).with({slots, 2, 3})), "slot 0 of table 1 has rank 4"));
  EXPECT_TRUE(refused(with_base(by_ids({slots, 2, 4, 1})), "[32, 8], but the call needs [32, 7]"));
  EXPECT_TRUE(refused(with_base(by_ids({slots, 2, 4, 1, 8})), "first_col 1 and cols 8"));
  EXPECT_TRUE(refused(with_base(by_ids({nullptr, 2, 4})), "null slots"));
  EXPECT_TRUE(refused(with_base(by_ids({slots, 2, INT64_MAX})), "max_rank"));
  EXPECT_TRUE(refused(with_base(by_ids({slots, 2, 4, 0, -1, DeviceKind::cuda})), "table 0 is on device"));
  EXPECT_TRUE(refused(with_base({table, view(ids, {2})}), "ids has shape [2]"));
  EXPECT_TRUE(refused(with_base({table, view(ids, DType::u32, {3})}), "ids has dtype u32"));
  EXPECT_TRUE(refused(with_base(LoraBatch(slots[0]).with(table)), "no ids"));
  EXPECT_TRUE(refused(apply_lora(ctx, x.view(), by_ids(table).with(table), y.view()), "one table for all 8"));
  LoraBatch many = by_ids(table);
  for (int i = 0; i < max_lora_tables; ++i) many = many.with(table);
  EXPECT_TRUE(refused(with_base(many), "9 tables"));
  slots[1] = *lora_slot({zeros({32, 3}), y.view()});
  EXPECT_TRUE(refused(with_base(by_ids(table)), "y overlaps B"));
  ids[2] = -2;
  EXPECT_TRUE(refused(with_base(by_ids(table)), "ids[2] is -2"));
}

TEST_F(LoraRefusal, OfShapesAndOptions) {
  EXPECT_TRUE(refused(add_lora(ctx, x.view().at(0), slots[0], y.view().at(0)), "x has shape [32]"));
  EXPECT_TRUE(refused(add_lora(ctx, x.view().slice(0, 0, 2), slots[0], y.view()), "only in the last size"));
  EXPECT_TRUE(refused(add_lora(ctx, fused.view(), slots[0], fused.view().slice(1, 0, 8)), "y overlaps x"));
  EXPECT_TRUE(refused(apply_lora(ctx, x.view(), w.view().transposed(), slots[0], y.view()), "w has shape [32, 8]"));
  EXPECT_TRUE(refused(with_base(slots[0], {INFINITY}), "strength is inf"));
  LoraOptions options;
  options.base.bias = zeros({7});
  EXPECT_TRUE(refused(with_base(slots[0], options), "bias has shape [7]"));
  EXPECT_TRUE(refused(add_lora(ctx, x.view(), slots[0], y.view(), options), "no base layer"));
  EXPECT_TRUE(
      refused(with_base(slots[0], {1, {}, nullptr, "cuda"}), "\"cuda\" was requested", StatusCode::unsupported));
  EXPECT_TRUE(
      refused(add_lora(matmul_only_context(), x.view(), slots[0], y.view()), "no backend", StatusCode::unsupported));
  EXPECT_EQ(explain(ctx, Ops::lora)->backend, "cpu");
  const View embeddings = w.view().transposed();
  EXPECT_TRUE(
      refused(embed_lora(ctx, view(ids, {3}), embeddings, slots[0], y.view()), "tokens holds -1 at [1], but an index"));
  ids[1] = 32;
  EXPECT_TRUE(refused(embed_lora(ctx, view(ids, {3}), embeddings, slots[0], y.view()), "tokens holds 32"));
}

// The base product alone would fit.
TEST_F(LoraRefusal, OfASmallWorkspaceComesBeforeTheBaseProduct) {
  const LoraBatch batch = by_ids({slots, 2, 2048});
  const int64_t bytes = *lora_workspace_bytes(ctx, x.view(), w.view(), batch, y.view()) - 1;
  ASSERT_GT(bytes, plan_matmul(ctx, x.view(), w.view(), y.view())->workspace_bytes());
  const Grid scratch(DType::u8, 1, bytes);
  EXPECT_TRUE(
      refused(apply_lora(default_context({}, {scratch.view().data(), bytes}), x.view(), w.view(), batch, y.view()),
              "workspace", StatusCode::out_of_memory));
}

TEST_F(LoraRefusal, OfADenseFuse) {
  const auto fuse = [&](const LoraSlot& slot, const LoraFuseOptions& options) {
    return fuse_lora(ctx, w.view(), slot, fused.view(), options);
  };
  EXPECT_TRUE(refused(fuse(random_adapter(32, 2, 8, 1).slot(), {}), "fused_bias is missing, but is needed for C"));
  EXPECT_TRUE(refused(fuse(slots[0], {1, zeros({8})}), "needed for bias"));
  EXPECT_TRUE(refused(fuse(slots[0], {1, {}, fused.view().at(0).slice(0, 0, 8)}), "fused overlaps fused_bias"));
  EXPECT_TRUE(refused(fuse(slots[0], {1, {}, {}, true}), "keep_scales"));
  EXPECT_TRUE(refused(fuse(*lora_slot({zeros({32, 1}), zeros({1, 8})}, 1e30F), {1e30F}), "must be finite"));
  EXPECT_TRUE(refused(fuse(*lora_slot({zeros({8, 1}), zeros({1, 32})}), {}), "A has shape [8, 1]"));
  EXPECT_TRUE(
      refused(fuse_lora(ctx, fused.view().reshaped({32, 8}).transposed(), slots[0], fused.view()), "overlaps w"));
}

TEST_F(LoraRefusal, OfAQuantizedFuse) {
  const Matrix fp4 = random_matrix(nvfp4, 8, 32, 1);
  const Matrix out(nvfp4, 8, 32);
  const Grid global(DType::f32, 1, 1);
  const QuantizeOutputs parts{out.data.view(), out.scales.view(), global.view()};
  EXPECT_TRUE(
      refused(fuse_lora(ctx, fp4.operand(), slots[0], QuantizeOutputs{parts.data, parts.scale}), "global_scale"));
  EXPECT_TRUE(
      refused(fuse_lora(ctx, fp4.operand(), slots[0], QuantizeOutputs{fp4.data.view(), parts.scale, global.view()}),
              "data overlaps w"));
  EXPECT_TRUE(refused(fuse_lora(ctx, fp4.operand(), slots[0], GptqOutputs{}), "need a GPTQ layer"));
  EXPECT_TRUE(refused(fused_lora(ctx, w.view(), slots[0]), "w is dense"));

  const PackedLayer layer = random_layer({GptqFormat::gptq, 4, 8}, 8, 32, Grouping::shuffled).packed();
  EXPECT_TRUE(refused(fuse_lora(ctx, layer.operand(), slots[0], parts), "not GptqOutputs"));
  EXPECT_TRUE(refused(fused_lora(ctx, layer.operand(), slots[0], {1e9F}), "f16 scales hold magnitudes up to"));
  const Grid storage(DType::u8, 1, *repacked_bytes(ctx, layer.operand()));
  EXPECT_TRUE(refused(fused_lora(ctx, *repack(ctx, layer.operand(), storage.view()), slots[0]), "w is repacked"));

  Grid a = adapter.a;
  a.set_value(31, 3, NAN);
  EXPECT_TRUE(refused(fuse_lora(ctx, fp4.operand(), slots[0], parts, {1, {}, y.view().at(0)}), "must be finite"));
  EXPECT_TRUE(out.data.untouched() && out.scales.untouched() && global.untouched());
}

}  // namespace
}  // namespace scant::test
