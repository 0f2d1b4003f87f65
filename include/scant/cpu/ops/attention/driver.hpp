// Runs a call of attention: takes the heads of k and v in waves, and shares each step of a wave among the threads.
#pragma once

#include <cstdint>

#include "scant/cpu/ops/attention/kv_driver.hpp"

namespace scant::detail {
inline namespace SCANT_DETAIL_BUILD {

// Starts a row of the forward pass's own lut if one of its scores is not finite. No choice of blocks is then the right
// one, so its queries get NaN.
inline constexpr int32_t undecided = -1;

// One head of k and v with its query heads, as one thread sees it. A `member` counts those query heads from 0.
struct AttentionTask {
  const AttentionCall& call;
  const AttentionPlan& plan;
  float* projection;  // the bias, and then the rows of the weight
  float* shared;      // laid out as plan.head
  float* own;         // laid out as plan.worker
  int64_t batch;
  int64_t kv_head;

  Matrix k() const { return matrix_of(call.k.at(batch).at(kv_head)); }
  Matrix v() const { return matrix_of(call.v.at(batch).at(kv_head)); }

  float* packed_k(int64_t key) const { return shared + plan.head.packed_k + key * plan.key_pitch; }
  float* packed_v(int64_t key) const { return shared + plan.head.packed_v + key / plan.per_word * plan.pitch; }

  // A query head's part of q, or of a tensor that goes with q.
  template <class Void>
  BasicView<Void> of_member(const BasicView<Void>& tensor, int64_t member) const {
    return tensor.at(batch).at(kv_head * plan.group + member);
  }

  // The key blocks that the forward pass chose, as i32 [Mq, kept].
  MutView own_lut(int64_t member) const {
    float* first = shared + plan.head.lut + member * plan.query_blocks * call.kept;
    return {first, DType::i32, {plan.query_blocks, call.kept}, {call.kept, 1}};
  }
};

using AttentionStep = void (*)(const AttentionTask&, int64_t item);

// One ISA's kernels, in the order that they run. Each says what an item is.
struct AttentionSteps {
  const char* name;
  AttentionTiling tiling;
  AttentionStep read_projection;  // all of it
  AttentionStep read_keys;        // a part
  AttentionStep fold_state;       // tile_rows features
  AttentionStep pool_keys;        // pooled_per_item() key blocks
  AttentionStep center_keys;      // all of them
  AttentionStep choose_blocks;    // `lanes` query blocks of a member
  AttentionStep attend;           // a band of a member
  KvSteps kv;
};

inline int64_t pooled_per_item(const AttentionPlan& plan) {
  return ceil_div(values_per_item / plan.dim + 1, plan.block_k);
}

struct AttentionWave {
  const Executor& executor;
  const AttentionCall& call;
  const AttentionPlan& plan;
  float* scratch;
  int64_t first;  // over the batch and the heads of k
  int64_t heads;

  AttentionTask task(int64_t head, int worker) const {
    float* shared = scratch + plan.projection_size;
    const int64_t kv_heads = call.k.shape()[1];
    return {call,
            plan,
            scratch,
            shared + head * plan.head.size,
            shared + plan.wave * plan.head.size + worker * plan.worker.size,
            (first + head) / kv_heads,
            (first + head) % kv_heads};
  }

  void run(AttentionStep step, int64_t items_per_head) const {
    const auto body = [&](int64_t item, int worker) {
      step(task(item / items_per_head, worker), item % items_per_head);
    };
    for_each_item(
        executor, plan.workers, heads * items_per_head,
        [](const void* self, int64_t item, int worker) { (*static_cast<decltype(body)*>(self))(item, worker); }, &body);
  }
};

inline void drive_attention(const Executor& executor, const AttentionCall& call, uint8_t* scratch,
                            const AttentionSteps& steps) {
  const AttentionPlan plan(call, steps.tiling, worker_count(executor));
  const int64_t heads = call.k.shape()[0] * call.k.shape()[1];
  AttentionWave wave{executor, call, plan, static_cast<float*>(static_cast<void*>(scratch)), 0, 0};
  steps.read_projection(wave.task(0, 0), 0);
  for (; wave.first < heads; wave.first += plan.wave) {
    wave.heads = min(plan.wave, heads - wave.first);
    if (plan.packs || plan.linear) wave.run(steps.read_keys, plan.parts);
    if (plan.linear) wave.run(steps.fold_state, ceil_div(plan.dim, steps.tiling.tile_rows));
    if (plan.chooses) {
      wave.run(steps.pool_keys, ceil_div(plan.key_blocks, pooled_per_item(plan)));
      wave.run(steps.center_keys, 1);
      wave.run(steps.choose_blocks, plan.group * ceil_div(plan.query_blocks, steps.tiling.lanes));
    }
    if (plan.sparse || plan.linear) wave.run(steps.attend, plan.group * plan.query_blocks * plan.bands_per_block);
  }
}

// The back end whose steps Choose picks for each call.
template <const AttentionSteps& (*Choose)(const AttentionCall&)>
struct HostAttention {
  static int64_t scratch_bytes(const ContextState& state, const AttentionCall& call) {
    if (call.pass == AttentionPass::kv)
      return KvLayout(KvProblem(call), Choose(call).tiling).bytes(worker_count(state.executor()));
    return AttentionPlan(call, Choose(call).tiling, worker_count(state.executor())).bytes();
  }

  static void describe(const ContextState& /*state*/, const AttentionCall& call, Text& text) {
    text.add(Choose(call).name);
    if (call.pass == AttentionPass::kv) {
      text.add(", and f32 dot for single tokens");
      return;
    }
    const AttentionPlan plan(call, Choose(call).tiling, 1);
    if (plan.sparse) text.add(plan.packs ? ", packed keys" : ", gathered keys");
  }

  static Status run(const ContextState& state, const AttentionCall& call, uint8_t* scratch) {
    const AttentionSteps& steps = Choose(call);
    if (call.pass == AttentionPass::kv) {
      KvDriver(state.executor(), KvProblem(call), steps.tiling, steps.kv, scratch).run();
    } else {
      drive_attention(state.executor(), call, scratch, steps);
    }
    return {};
  }

  static Status append(const ContextState& state, const AppendProblem& p) {
    const int64_t width = p.sides[0].from.dim + p.sides[1].from.dim;
    for_each_block(state.executor(), p.tokens, p.heads, max(values_per_item / (p.heads * width), 1), p.heads,
                   Choose({}).kv.append, p);
    return {};
  }

  static Status merge(const ContextState& state, const MergeProblem& p) {
    merge_parts(state.executor(), Choose({}).kv, {p, {}});
    return {};
  }

  static constexpr AttentionKernels kernels{scratch_bytes, describe, run, append, merge};
};

}  // namespace SCANT_DETAIL_BUILD
}  // namespace scant::detail
