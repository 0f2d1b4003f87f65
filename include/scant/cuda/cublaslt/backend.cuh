// The cuBLASLt back end: our kernels stage what it cannot read, it multiplies, and ours finish what it cannot write.
#pragma once

#include "scant/cuda/cublaslt/choice.hpp"
#include "scant/cuda/gemm/backend.cuh"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

template <int = 0>
Status run_lt(const Queue& queue, const MatmulProblem& p, const LtChoice& choice, uint8_t* scratch) {
  const char* op = "matmul";
  const GpuState& gpu = *queue.gpu;
  const LtRoute& route = choice.route;
  const LtScratch placed = place_lt(p, route, scratch);
  Matrix x = p.x;
  Matrix w = p.w;
  if (p.quantize_x) SCANT_DETAIL_TRY(quantize_x(queue, p, placed.quantized_x, x));
  if (!p.reuses_x) SCANT_DETAIL_TRY(stage(op, queue, x, placed.x));
  if (p.reuses_x) x = with_placed(x, placed.x);
  SCANT_DETAIL_TRY(stage(op, queue, w, placed.w));
  if (route.device_alpha) SCANT_DETAIL_TRY(set(op, queue, {placed.beta, placed.alpha, x.global_scale, w.global_scale}));

  const float one = 1.0F;
  const float zero = 0.0F;
  const MutMatrix& out = route.stage_y ? placed.y : p.y;
  const LtDescriptors::Call call{
      route.device_alpha ? placed.alpha : static_cast<const void*>(&one),
      route.device_alpha ? placed.beta : static_cast<const void*>(route.adds ? &one : &zero),
      x.data,
      w.data,
      route.adds ? p.addend.data : out.data,
      out.data,
      {choice.workspace_bytes != 0 ? scratch + placed.bytes : nullptr, choice.workspace_bytes},
      queue.stream};
  LtDescriptors descriptors(gpu.lt, p, route, {x.scale, w.scale, p.bias.data});
  cublasStatus_t status = descriptors.multiply(gpu.handle, &choice.for_rows(route.m).algorithm, call);
  // Nothing promises that an algorithm takes other rows or strides than it was picked for.
  if (status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE) {
    cublasLtMatmulHeuristicResult_t found{};
    if (descriptors.find_algorithm(gpu.handle, choice.workspace_bytes, found) == CUBLAS_STATUS_SUCCESS) {
      status = descriptors.multiply(gpu.handle, &found.algo, call);
    }
  }
  SCANT_DETAIL_TRY(checked(op, "cublasLtMatmul", gpu.lt, status));

  if (route.add_bias) return finish(queue, {out.data, out.row_step}, {p.y, {}, {}, p.bias});
  return route.stage_y ? convert(op, queue, as_input(out), p.y, Conversion::exact) : Status();
}

// The plan's notes hold the LtChoice.
template <int Lazy = 0>
struct LtOps {
  static bool prepare(const ContextState& state, const MatmulProblem& p, Plan& plan, Text* why) {
    const Queue& queue = queue_of(state);
    if (p.is_empty()) return route_to_cublaslt(p, queue.gpu->card, true, why).has_value();
    const DeviceScope scope = queue.enter();
    const std::optional<LtChoice> chosen = choose_lt(*queue.gpu, p, why);
    if (!chosen) return false;
    write(plan.notes, *chosen);
    plan.scratch_bytes = chosen->staging_bytes + chosen->workspace_bytes;
    return true;
  }

  static Status refit(const ContextState& state, const MatmulProblem& p, Plan& plan) {
    const GpuState& gpu = *queue_of(state).gpu;
    auto planned = read<LtChoice>(plan.notes);
    if (planned.sm != gpu.card.sm)
      return refuse("matmul", "the card is sm_", gpu.card.sm, ", but the plan is for sm_", planned.sm);
    Text why;
    const std::optional<LtRoute> route = route_to_cublaslt(p, gpu.card, planned.route.fuse_bias, &why);
    if (!route) return refuse("matmul", "the plan is for cuBLASLt, which ", why);
    if (route->fuse_bias != planned.route.fuse_bias) {
      return refuse("matmul", "bias is ", p.bias.format.element,
                    " or is strided or misaligned, but the plan fuses one that is "
                    "contiguous, aligned to 16 bytes and of the planned dtype");
    }
    const int64_t bytes = place_lt(p, *route, nullptr).bytes;
    planned.route = *route;
    write(plan.notes, planned);
    if (bytes <= planned.staging_bytes) return {};
    describe_lt(why, p, *route);
    return refuse_unplanned(bytes, planned.staging_bytes, why);
  }

  static void add_alternatives(const ContextState& state, const MatmulProblem& p, const Plan& prepared,
                               std::vector<Plan>& plans) {
    const auto first = read<LtChoice>(prepared.notes);
    for (const LtChoice& choice : lt_alternatives(*queue_of(state).gpu, p, first)) {
      Plan& plan = plans.emplace_back(prepared);
      write(plan.notes, choice);
      plan.scratch_bytes += choice.workspace_bytes - first.workspace_bytes;
    }
  }

  static void describe(const ContextState& /*state*/, const MatmulProblem& p, const Plan& plan, Text& text) {
    const auto choice = read<LtChoice>(plan.notes);
    describe_lt(text, p, choice.route);
    if (choice.rank != 0) text.add("; algorithm ", choice.rank + 1, " of the heuristic's list");
  }

  static Status run(const ContextState& state, const MatmulProblem& p, const Plan& plan, uint8_t* scratch) {
    return on_device("matmul", state,
                     [&](const Queue& queue) { return run_lt<Lazy>(queue, p, read<LtChoice>(plan.notes), scratch); });
  }

  static bool converts_alike(const Product& a, const Product& b) {
    return a.p.w.format == b.p.w.format &&
           read<LtChoice>(a.plan.notes).route.recipe == read<LtChoice>(b.plan.notes).route.recipe;
  }

  static constexpr const ExpertKernels* experts = nullptr;
};

template <int Lazy = 0>
Backend cublaslt_backend() {
  constexpr uint32_t features = native_families | feature_bias | feature_quantize_activations | feature_full_precision |
                                feature_activation | feature_addend;
  return {"cuda",         "cublaslt", Ops::matmul, 3, DeviceKind::cuda, features, &matmul_kernels<LtOps<Lazy>, Lazy>,
          "cuda/cublaslt"};
}

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
