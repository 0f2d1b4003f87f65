// Nothing that an op writes may share a byte with another of its arguments.
#include <algorithm>
#include <cstring>
#include <functional>

#include "scant/attention.hpp"
#include "scant/exceptions.hpp"
#include "scant/gptq.hpp"
#include "scant/lora.hpp"
#include "support/assertions.hpp"
#include "support/lora_problems.hpp"
#include "support/target.hpp"

namespace scant::test {
namespace {

SCANT_TARGET_SUITE(Overlaps, every_target({"sm90"}));

struct Argument {
  DType dtype;
  Dims shape;
  bool is_written = false;
};

using Views = std::vector<MutView>;

struct OpOnViews {
  const char* name;
  std::vector<Argument> arguments;
  std::function<Status(const Context&, const Views&)> run;
  bool takes_workspace = true;
};

Argument f32_in(const Dims& shape) { return {DType::f32, shape}; }
Argument f32_out(const Dims& shape) { return {DType::f32, shape, true}; }
Argument i32_in(const Dims& shape) { return {DType::i32, shape}; }

constexpr GptqLayout gptq_4bit{GptqFormat::gptq_v2, 4, 32};

std::vector<OpOnViews> ops_of_every_target() {
  const Argument fp4{DType::u8, {8, 16}};
  const Argument fp4_scales{DType::e4m3, {8, 2}};
  const Argument heads = f32_in({1, 1, 4, 8});
  const Argument attended = f32_out({1, 1, 4, 8});
  const auto with_input_scale = [](const View& bias, const View& scale) { return MatmulOptions{bias, true, scale}; };
  return {
      {"matmul",
       {f32_out({2, 8}), f32_in({2, 32}), fp4, fp4_scales, f32_in({1}), f32_in({8}), f32_in({1})},
       [=](const Context& ctx, const Views& v) {
         return matmul(ctx, v[1], or_throw(scaled(nvfp4, v[2], v[3], v[4])), v[0], with_input_scale(v[5], v[6]));
       }},
      {"matmul by GPTQ",
       {f32_out({2, 8}), f32_in({2, 32}), i32_in({4, 8}), i32_in({1, 1}), f32_in({1, 8}), i32_in({32})},
       [](const Context& ctx, const Views& v) {
         return matmul(ctx, v[1], or_throw(gptq(gptq_4bit, v[2], v[3], v[4], v[5])), v[0]);
       }},
      {"quantize",
       {{DType::u8, {8, 16}, true}, {DType::e4m3, {8, 2}, true}, f32_out({1}), f32_in({8, 32}), f32_in({1})},
       [](const Context& ctx, const Views& v) {
         return quantize(ctx, v[3], nvfp4, {v[0], v[1], v[2]}, {{}, v[4]});
       },
       false},
      {"dequantize",
       {f32_out({8, 32}), fp4, fp4_scales, f32_in({1})},
       [](const Context& ctx, const Views& v) {
         return dequantize(ctx, or_throw(scaled(nvfp4, v[1], v[2], v[3])), v[0]);
       },
       false},
      {"gather_rows",
       {f32_out({2, 32}), fp4, fp4_scales, f32_in({1}), i32_in({2})},
       [](const Context& ctx, const Views& v) {
         return gather_rows(ctx, or_throw(scaled(nvfp4, v[1], v[2], v[3])), v[4], v[0]);
       },
       false},
      {"cast",
       {f32_out({8}), {DType::f16, {8}}},
       [](const Context& ctx, const Views& v) { return cast(ctx, v[1], v[0]); },
       false},
      {"swizzle",
       {{DType::e4m3, {128, 4}, true}, fp4_scales},
       [](const Context& ctx, const Views& v) { return swizzle(ctx, v[1], v[0]); },
       false},
      {"pack",
       {{DType::i32, {4, 2}, true}, i32_in({32, 2})},
       [](const Context& ctx, const Views& v) { return pack<4>(ctx, v[1], v[0]); },
       false},
      {"apply_lora",
       {f32_out({2, 8}), f32_in({2, 32}), fp4, fp4_scales, f32_in({8}), f32_in({1}), f32_in({32, 2}), f32_in({2, 8}),
        f32_in({8})},
       [=](const Context& ctx, const Views& v) {
         return apply_lora(ctx, v[1], or_throw(scaled(nvfp4, v[2], v[3])), or_throw(lora_slot({v[6], v[7], v[8]})),
                           v[0], {1, with_input_scale(v[4], v[5])});
       }},
      {"add_lora from a table",
       {f32_out({2, 8}), f32_in({2, 32}), i32_in({2}), {DType::u8, {sizeof(LoraSlot)}}},
       [](const Context& ctx, const Views& v) {
         const LoraTable empty_slots{static_cast<const LoraSlot*>(v[3].data()), 1, 2, 0, -1, ctx.device()};
         return add_lora(ctx, v[1], {empty_slots, v[2]}, v[0]);
       }},
      {"embed_lora from a leaf",
       {f32_out({2, 8}), i32_in({2}), f32_in({4, 8}), f32_in({2, 4, 2}), f32_in({2, 2, 8})},
       [](const Context& ctx, const Views& v) {
         return embed_lora(ctx, v[1], v[2], LoraLeaf{v[3], v[4]}, v[0]);
       }},
      {"fuse_lora",
       {f32_out({8, 4}), f32_out({8}), f32_in({8, 4}), f32_in({8}), f32_in({4, 2}), f32_in({2, 8})},
       [](const Context& ctx, const Views& v) {
         return fuse_lora(ctx, v[2], or_throw(lora_slot({v[4], v[5]})), v[0], {1, v[3], v[1]});
       }},
      {"attention",
       {attended, heads, heads, heads, f32_in({8, 8}), f32_in({8})},
       [](const Context& ctx, const Views& v) {
         return attention(ctx, or_throw(attention_layer(ctx, DType::f32, 8, 1)), v[1], v[2], v[3], {v[4], v[5]}, v[0]);
       }},
      {"sparse_attention",
       {attended, f32_out({1, 1, 4}), heads, heads, heads, i32_in({1, 1, 1, 1})},
       [](const Context& ctx, const Views& v) { return sparse_attention(ctx, v[2], v[3], v[4], v[5], v[0], v[1]); }},
  };
}

OpOnViews quantized_fuse() {
  return {"fuse_lora into GPTQ",
          {{DType::i32, {4, 8}, true},
           {DType::i32, {1, 1}, true},
           f32_out({1, 8}),
           i32_in({4, 8}),
           i32_in({1, 1}),
           f32_in({1, 8}),
           f32_in({32, 2}),
           f32_in({2, 8})},
          [](const Context& ctx, const Views& v) {
            return fuse_lora(ctx, or_throw(gptq(gptq_4bit, v[3], v[4], v[5])), or_throw(lora_slot({v[6], v[7]})),
                             GptqOutputs{v[0], v[1], v[2]})
                .status();
          }};
}

int64_t bytes_of(const Argument& a) {
  int64_t bytes = size_of(a.dtype);
  for (const int64_t size : a.shape) bytes *= size;
  return bytes;
}

// Moves each output, and the workspace, so that it starts at the last byte of each other argument.
void expect_each_overlap_is_refused(Target target, OpOnViews op) {
  constexpr int64_t spacing = 4096;
  if (op.takes_workspace) op.arguments.push_back({DType::u8, {ample_bytes}, true});
  const std::size_t count = op.arguments.size();
  const auto home = [](std::size_t i) { return spacing * static_cast<int64_t>(i); };
  const Grid memory(DType::u8, 1, home(count) + ample_bytes + spacing);
  auto* host = static_cast<uint8_t*>(memory.view().data());
  std::fill_n(host, memory.cols(), 0);
  for (std::size_t i = 0; i < count; ++i) {
    const float one = 1;
    if (op.arguments[i].dtype == DType::f32) std::memcpy(host + home(i), &one, sizeof one);
  }
  const std::vector<uint8_t> before(host, host + memory.cols());
  const MutView placed = target.place_output(memory);
  const auto run = [&](std::size_t moved, int64_t to) {
    Views views;
    for (std::size_t i = 0; i < count; ++i) {
      uint8_t* data = static_cast<uint8_t*>(placed.data()) + (i == moved ? to : home(i));
      views.push_back(view(data, op.arguments[i].dtype, op.arguments[i].shape).on(placed.device()));
    }
    return op.run(
        target.context(op.takes_workspace ? Workspace{views.back().data(), views.back().size()} : Workspace{}), views);
  };
  for (std::size_t moved = 0; moved < count; ++moved) {
    for (std::size_t other = 0; other < count && op.arguments[moved].is_written; ++other) {
      if (other == moved) continue;
      EXPECT_TRUE(refused(run(moved, home(other) + bytes_of(op.arguments[other]) - 1), " overlaps "))
          << op.name << ": " << moved << " on " << other;
    }
  }
  const Context ctx = target.context();
  ASSERT_TRUE(succeeded(target.finish(ctx, {})));
  EXPECT_TRUE(std::equal(before.begin(), before.end(), host)) << op.name;
  EXPECT_TRUE(succeeded(target.finish(ctx, run(count, 0)))) << op.name;
}

TEST_P(Overlaps, AreRefused) {
  for (const OpOnViews& op : ops_of_every_target()) expect_each_overlap_is_refused(target(), op);
  if (target().device() == Device()) expect_each_overlap_is_refused(target(), quantized_fuse());
}

TEST_P(Overlaps, AreNotSeenInInterleavedSlices) {
  const Grid buffer = constant_values(DType::f32, 3, 40, 1);
  const MutView both = target().place_output(buffer);
  const View w = target().place(constant_values(DType::f32, 8, 32, 2));
  const auto into = [&](int64_t first) {
    return target().run(ample_bytes, [&](const Context& ctx) {
      return matmul(ctx, both.slice(1, 0, 32), w, both.slice(1, first, first + 8), target().options<MatmulOptions>());
    });
  };
  EXPECT_TRUE(refused(into(31), "y overlaps x"));
  EXPECT_TRUE(all_equal(buffer, 1));
  ASSERT_TRUE(succeeded(into(32)));
  for (int64_t i = 0; i < 120; ++i) EXPECT_EQ(buffer.value(i / 40, i % 40), i % 40 < 32 ? 1 : 64) << i;
}

}  // namespace
}  // namespace scant::test
