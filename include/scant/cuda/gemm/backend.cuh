// The back end of our own matmul kernels. It takes every valid call.
#pragma once

#include "scant/cuda/gemm/combine.cuh"
#include "scant/cuda/gemm/experts.cuh"
#include "scant/cuda/gemm/fp4_repack.cuh"
#include "scant/cuda/gemm/gptq_gemm.cuh"
#include "scant/cuda/gemm/gptq_repack.cuh"
#include "scant/cuda/gemm/scaled_gemm.cuh"
#include "scant/cuda/gemm/stage.cuh"
#include "scant/cuda/runtime/tune.cuh"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

// Only the tilings that gemm_tiling() gives a format are compiled for it.
template <class Decoder>
Status run_decoder(MmaCall& call, Decoder /*decoder*/) {
  constexpr int bits = 32 / Decoder::per_word;
  if constexpr (bits == 4) {
    if (call.route.tiling == Tiling::tiles) return run_gemm<ScaledGemm<Tiling::tiles, Decoder>>(call);
  }
  return run_gemm<ScaledGemm<bits == 16 ? Tiling::tiles : Tiling::large_tiles, Decoder>>(call);
}

template <int Bits, bool Classic>
Status run_decoder(MmaCall& call, GptqDecoder<Bits, Classic> decoder) {
  return run_gemm<GptqGemm<decltype(decoder)>>(call);
}

template <int = 0>
Status run_mma(const Queue& queue, const MatmulProblem& p, const MmaRoute& route, uint8_t* scratch) {
  const MmaScratch placed = place_mma(p, p.x.rows, route, scratch);
  Matrix x = p.x;
  if (p.quantize_x) SCANT_DETAIL_TRY(quantize_x(queue, p, placed.quantized_x, x));
  const Epilogue epilogue{p.y, outer_scale(x), outer_scale(p.w), p.bias, 1.0F, p.addend};
  if (route.tiling == Tiling::f32) return run_f32<false>(queue, x, p.w, epilogue, ceil_div(x.rows, Panel::size));
  if (route.prepare_x && !p.reuses_x) {
    const int32_t* order = p.w.sorted.input;
    SCANT_DETAIL_TRY(order != nullptr ? gather_inputs("matmul", queue, x, order, placed.x)
                                      : convert("matmul", queue, x, placed.x, Conversion::widen));
  }
  if (route.prepare_x) x = as_input(placed.x);
  MmaCall call{queue, route, x, p.w, epilogue, placed.sums};
  SCANT_DETAIL_TRY(stage("matmul", queue, call.w, placed.w));
  if (route.tiling == Tiling::stream) return stream(call);
  const auto run = [&](auto decoder) { return run_decoder(call, decoder); };
  SCANT_DETAIL_TRY(route.half == DType::f16 ? with_decoder<F16Pair>(p.w.format, run)
                                            : with_decoder<Bf16Pair>(p.w.format, run));
  if (!route.through_sums) return {};
  return finish(queue, {placed.sums.data, placed.sums.row_step, call.part_step(), route.splits}, call.epilogue);
}

// The plan's notes hold the MmaRoute.
template <int Lazy = 0>
struct MmaOps {
  // Routes the call itself, and returns the scratch that it needs.
  static int64_t note_route(const ContextState& state, const MatmulProblem& p, Plan& plan) {
    const MmaRoute route = route_to_mma(p, p.x.rows, queue_of(state).gpu->card);
    write(plan.notes, route);
    return place_mma(p, p.x.rows, route, nullptr).bytes;
  }

  static bool prepare(const ContextState& state, const MatmulProblem& p, Plan& plan, Text* why) {
    if (p.is_empty()) return true;
    // Beyond this a block's count of stages would overflow.
    if (p.w.cols > int64_t{1} << 32) {
      decline(why, "needs K to be at most 2^32 (not ", p.w.cols, ")");
      return false;
    }
    const int64_t fewer = p.for_fewer_rows ? mma_scratch_for_fewer_rows(p, queue_of(state).gpu->card) : 0;
    plan.scratch_bytes = max(note_route(state, p, plan), fewer);
    return true;
  }

  static Status refit(const ContextState& state, const MatmulProblem& p, Plan& plan) {
    const int64_t planned = std::exchange(plan.scratch_bytes, note_route(state, p, plan));
    if (plan.scratch_bytes <= planned) return {};
    Text steps;
    describe(state, p, plan, steps);
    return refuse_unplanned(plan.scratch_bytes, planned, steps);
  }

  static void add_alternatives(const ContextState& state, const MatmulProblem& p, const Plan& prepared,
                               std::vector<Plan>& plans) {
    const std::vector<MmaRoute> routes = mma_candidates(p, p.x.rows, queue_of(state).gpu->card);
    for (std::size_t i = 1; i < routes.size(); ++i) {
      Plan& plan = plans.emplace_back(prepared);
      write(plan.notes, routes[i]);
      plan.scratch_bytes = place_mma(p, p.x.rows, routes[i], nullptr).bytes;
    }
  }

  static void describe(const ContextState& /*state*/, const MatmulProblem& p, const Plan& plan, Text& text) {
    describe_mma(text, p, read<MmaRoute>(plan.notes));
  }

  static Status run(const ContextState& state, const MatmulProblem& p, const Plan& plan, uint8_t* scratch) {
    return on_device("matmul", state,
                     [&](const Queue& queue) { return run_mma<Lazy>(queue, p, read<MmaRoute>(plan.notes), scratch); });
  }

  static bool converts_alike(const Product& a, const Product& b) {
    const auto first = read<MmaRoute>(a.plan.notes);
    const auto second = read<MmaRoute>(b.plan.notes);
    return a.p.w.format == b.p.w.format && (a.p.w.sorted.length | b.p.w.sorted.length) == 0 &&
           first.half == second.half && first.prepare_x == second.prepare_x;
  }

  static constexpr const ExpertKernels* experts = &ExpertOps<Lazy>::kernels;
};

// The three matmul back ends share their repack, so that a weight serves whichever a call goes to. Only `ForMma` may
// leave one that cuBLASLt could read in a form that it cannot.
template <bool ForMma, int Lazy>
struct RepackOps {
  static auto functions_of(Family family) {
    switch (family) {
      case Family::gptq: return std::pair(&gptq_repacked_bytes, &repack_gptq<Lazy>);
      case Family::fp4: return std::pair(&fp4_repacked_bytes<ForMma>, &repack_fp4<ForMma, Lazy>);
      case Family::dense:
      case Family::fp8:
      case Family::integer: break;
    }
    return std::pair(&rows_repacked_bytes, &repack_rows<Lazy>);
  }

  static int64_t bytes(const ContextState& state, const Matrix& w) {
    return w.in_records() ? 0 : functions_of(w.format.family).first(state, w);
  }

  static Result<Operand> run(const ContextState& state, const Matrix& w, uint8_t* storage) {
    return functions_of(w.format.family).second(state, w, storage);
  }
};

template <class BackendOps, int Lazy, class Repack = RepackOps<std::is_same_v<BackendOps, MmaOps<Lazy>>, Lazy>>
inline constexpr MatmulKernels matmul_kernels{BackendOps::prepare,
                                              BackendOps::refit,
                                              BackendOps::describe,
                                              BackendOps::run,
                                              combine<Lazy>,
                                              BackendOps::experts,
                                              Repack::bytes,
                                              Repack::run,
                                              write_bias<Lazy>,
                                              BackendOps::add_alternatives,
                                              tune<Lazy>,
                                              nullptr,
                                              BackendOps::converts_alike};

template <int Lazy = 0>
Backend mma_backend() {
  constexpr uint32_t features =
      decoded_families | feature_bias | feature_quantize_activations | feature_full_precision | feature_addend;
  return {"cuda", "mma", Ops::matmul, 1, DeviceKind::cuda, features, &matmul_kernels<MmaOps<Lazy>, Lazy>, "cuda/mma"};
}

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
