// The CUDA back ends of the attention ops. They differ in the kernels that read all of k and v.
#pragma once

#include "scant/cuda/ops/attention/flash.cuh"
#include "scant/cuda/ops/attention/kv.cuh"
#include "scant/cuda/ops/attention/lists.cuh"
#include "scant/cuda/ops/attention/pool.cuh"
#include "scant/cuda/ops/attention/summary.cuh"
#include "scant/ops/attention/backend.hpp"
#include "scant/ops/attention/kernels.hpp"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {
namespace sla {

// Returns use(D), with the head size as a constant.
template <class Use>
Status with_head_dim(int64_t head_dim, const Use& use) {
  if (head_dim == 16) return use(std::integral_constant<int, 16>());
  if (head_dim == 32) return use(std::integral_constant<int, 32>());
  if (head_dim == 64) return use(std::integral_constant<int, 64>());
  return use(std::integral_constant<int, 128>());
}

template <AttentionKernel Kernel>
struct AttentionOps {
  static constexpr bool on_tensor_cores = Kernel != AttentionKernel::general;

  static int64_t scratch_bytes(const ContextState& state, const AttentionCall& call) {
    if (call.pass == AttentionPass::kv) return KvLaunches<>(call, on_tensor_cores).scratch_bytes();
    return AttentionSteps(call, Kernel, queue_of(state).gpu->card, nullptr).scratch_bytes();
  }

  static void describe(const ContextState& state, const AttentionCall& call, Text& text) {
    if (call.pass == AttentionPass::kv) {
      text.add(KvLaunches<>(call, on_tensor_cores).type(), " products");
      return;
    }
    const AttentionSteps s(call, Kernel, queue_of(state).gpu->card, nullptr);
    text.add(on_tensor_cores ? call.q.dtype() : DType::f32, " products");
    if (s.q_copy.present()) text.add("; copies q to align it");
    if (s.k_copy.present()) text.add("; copies k to align it");
    if (s.v_copy.present()) text.add("; copies v to align it");
  }

  // The means of k's blocks and the parts of the linear state, as far as the pass needs them.
  static Status read_keys(const Queue& queue, const AttentionCall& call, const AttentionSteps& s) {
    if constexpr (on_tensor_cores) {
      return with_head_dim(s.head_dim, [&](auto d) { return summarize_keys<decltype(d)::value>(queue, call, s); });
    } else {
      if (s.chooses) SCANT_DETAIL_TRY(pool(queue, s.k, s.keys, s.k_means));
      return s.has_linear ? sum_splits_in_f32(queue, call, s) : Status();
    }
  }

  template <class Half>
  static Status attend_in(const Queue& queue, const AttendParams& p) {
    if constexpr (Kernel == AttentionKernel::wgmma) {
      return p.q.first.cols == 64 ? attend_with_wgmma<Half, 64>(queue, p) : attend_with_wgmma<Half, 128>(queue, p);
    } else {
      return with_head_dim(p.q.first.cols, [&](auto d) { return attend_with_mma<Half, decltype(d)::value>(queue, p); });
    }
  }

  static Status attend(const Queue& queue, const AttendParams& p) {
    if constexpr (on_tensor_cores) {
      return p.q.first.format.element == DType::f16 ? attend_in<F16Pair>(queue, p) : attend_in<Bf16Pair>(queue, p);
    } else {
      return attend_in_f32(queue, p);
    }
  }

  static Status run_steps(const Queue& queue, const AttentionCall& call, AttentionSteps s) {
    SCANT_DETAIL_TRY(align(queue, s.q, s.q_copy));
    SCANT_DETAIL_TRY(align(queue, s.k, s.k_copy));
    SCANT_DETAIL_TRY(align(queue, s.v, s.v_copy));
    if (s.chooses || s.has_linear) SCANT_DETAIL_TRY(read_keys(queue, call, s));
    if (s.has_linear) SCANT_DETAIL_TRY(finish_state(queue, call, s));
    if (s.chooses) {
      SCANT_DETAIL_TRY(smooth(queue, s.keys, s.k_means));
      SCANT_DETAIL_TRY(pool(queue, s.q, s.queries, s.q_means));
      SCANT_DETAIL_TRY(multiply_rows(queue, read_only(s.q_means), read_only(s.k_means), s.scores));
      SCANT_DETAIL_TRY(keep_best(queue, call, s));
    }
    if (call.pass == AttentionPass::sparse) SCANT_DETAIL_TRY(take_lut(queue, call, s));
    return call.pass == AttentionPass::block_map ? Status() : attend(queue, attend_params(call, s));
  }

  static Status run(const ContextState& state, const AttentionCall& call, uint8_t* scratch) {
    if (call.pass == AttentionPass::kv)
      return on_device("kv_attention", state,
                       [&](const Queue& queue) { return KvLaunches<>(call, on_tensor_cores).run(queue, scratch); });
    if (on_tensor_cores && call.k.shape()[2] > INT32_MAX) {
      return fail(StatusCode::unsupported, "attention: there are ", call.k.shape()[2],
                  " keys, but the tensor cores take fewer than 2^31; ask for \"cuda/general\"");
    }
    return on_device("attention", state, [&](const Queue& queue) {
      return run_steps(queue, call, AttentionSteps(call, Kernel, queue.gpu->card, scratch));
    });
  }

  static constexpr AttentionKernels kernels{scratch_bytes, describe, run, append_kv<>, merge_attention<>};
};

// Null if the card can run the wgmma kernels, and otherwise the reason.
template <int Lazy>
const char* wgmma_obstacle(const Queue& queue) {
  if (queue.gpu->card.sm != 90) return "needs a Hopper card (sm_90)";
  using Loop = WgmmaLoop<Bf16Pair, 128 + Lazy, 2>;
  const DeviceScope scope = queue.enter();
  bool compiled = false;
  if (compiled_with_wgmma(wgmma_kernel<Loop>, Loop::threads, compiled) == cudaSuccess && compiled) return nullptr;
  return "needs kernels that were compiled for sm_90a; put 90a in place of 90 in CUDA_ARCHITECTURES";
}

}  // namespace sla

template <int Lazy = 0>
void add_attention_backends(ContextState& state) {
  using sla::AttentionKernel;
  using sla::AttentionOps;
  // Named through the parameter, so that a file which does not ask for attention compiles none of it.
  constexpr auto mma = Lazy == 0 ? AttentionKernel::mma : AttentionKernel::general;
  constexpr auto wgmma = Lazy == 0 ? AttentionKernel::wgmma : AttentionKernel::general;
  constexpr auto general = Lazy == 0 ? AttentionKernel::general : AttentionKernel::mma;
  AttentionDeclaration takes = declare_everything();
  add_declared(
      state,
      {"cuda", "general", Ops::attention, 1, DeviceKind::cuda, 0, &AttentionOps<general>::kernels, "cuda/general"},
      takes);
  takes.dtypes = {DType::f16, DType::bf16};
  takes.head_dim.one_of = {16, 32, 64, 128};
  takes.block_q.one_of = {64, 128};
  takes.block_k.one_of = {64, 128, 256};
  add_declared(state, {"cuda", "mma", Ops::attention, 2, DeviceKind::cuda, 0, &AttentionOps<mma>::kernels, "cuda/mma"},
               takes);
  // wgmma has not yet run on a card. It ranks below the back end that takes every call, so only its name chooses it.
  Backend hopper{"cuda", "wgmma", Ops::attention, 0, DeviceKind::cuda, 0, &AttentionOps<wgmma>::kernels, "cuda/wgmma"};
  hopper.obstacle = sla::wgmma_obstacle<Lazy>(queue_of(state));
  takes.head_dim.one_of = {64, 128};
  takes.passes = {AttentionPass::forward, AttentionPass::block_map, AttentionPass::sparse, AttentionPass::linear};
  add_declared(state, hopper, takes);
}

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
