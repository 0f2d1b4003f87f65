// The back end that dequantizes w into the workspace and has cuBLASLt multiply in bf16. With many rows that pass costs
// less than mma.sync loses to the card's own kernels. Unless it is forced, it declines fewer rows or too little room.
#pragma once

#include "scant/cuda/cublaslt/backend.cuh"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

// On an H200 two tiles of 64 rows take about as long as expanding does, and three take longer.
inline constexpr int64_t expand_threshold = 129;
inline constexpr int64_t max_expanded_bytes = int64_t{512} << 20;

inline constexpr const char* expand_name = "cuda/expand";

// Expanding is faster at any number of rows than the f32 kernel, which takes what the tensor cores cannot read.
inline int64_t min_expanded_rows(const MatmulProblem& p) {
  return p.forced == expand_name || !mma_copies(p.w) ? 0 : expand_threshold;
}

struct Expansion {
  Expansion(const MatmulProblem& p, uint8_t* scratch) : dense(p) {
    constexpr Format bf16 = unscaled(DType::bf16);
    Arena memory(scratch, device_alignment);
    if (p.x.format != bf16) dense.x = as_input(x = place(bf16, p.x.rows, p.x.cols, {true}, memory));
    // The padding is zeros, as after repack(), so that cuBLASLt reads w in place at any size.
    w = place(bf16, padded_rows(p.w.rows), padded_cols(bf16, p.w.cols), {true}, memory);
    dense.w = {w.data, p.w.rows, p.w.cols, w.row_step, w.col_step, w.format};
    dense.w.repacked = true;
    dense.reuses_x = false;  // its own copies lie behind w
    bytes = memory.used();
    dense.max_scratch_bytes -= bytes;
  }

  MutMatrix x;
  MutMatrix w;
  MatmulProblem dense;
  int64_t bytes;  // the dense product's own scratch comes after these
};

// The plan's notes hold the LtChoice of the dense product.
template <int Lazy = 0>
struct ExpandOps {
  static bool prepare(const ContextState& state, const MatmulProblem& p, Plan& plan, Text* why) {
    const char* reason = nullptr;
    if (p.w.is_dense() || !p.x.is_dense()) {
      reason = "takes only a dense x beside a quantized w";
    } else if (p.x.rows < min_expanded_rows(p)) {
      reason = "gains nothing with so few rows";
    } else if (p.w.rows * p.w.cols > max_expanded_bytes / 2) {
      reason = "would need more than 512 MiB for w";
    }
    if (reason != nullptr && why != nullptr) why->add(reason);
    if (reason != nullptr || p.is_empty()) return reason == nullptr;
    const Expansion e(p, nullptr);
    if (!LtOps<Lazy>::prepare(state, e.dense, plan, why)) return false;
    plan.scratch_bytes += e.bytes;
    plan.min_rows = min_expanded_rows(p);
    // A forced call that lacks room is refused for its workspace, like any other.
    if (plan.scratch_bytes <= p.max_scratch_bytes || p.forced == expand_name) return true;
    decline(why, "has no room: it needs a workspace of ", plan.scratch_bytes + device_alignment, " bytes");
    return false;
  }

  static Status refit(const ContextState& state, const MatmulProblem& p, Plan& plan) {
    return LtOps<Lazy>::refit(state, Expansion(p, nullptr).dense, plan);
  }

  static void add_alternatives(const ContextState& state, const MatmulProblem& p, const Plan& prepared,
                               std::vector<Plan>& plans) {
    LtOps<Lazy>::add_alternatives(state, Expansion(p, nullptr).dense, prepared, plans);
  }

  static void describe(const ContextState& state, const MatmulProblem& p, const Plan& plan, Text& text) {
    text.add("w as bf16", p.x.format.element != DType::bf16 ? "; copies x as bf16" : "", "; cublaslt ");
    LtOps<Lazy>::describe(state, Expansion(p, nullptr).dense, plan, text);
  }

  static Status run(const ContextState& state, const MatmulProblem& p, const Plan& plan, uint8_t* scratch) {
    return on_device("matmul", state, [&](const Queue& queue) -> Status {
      const Expansion e(p, scratch);
      if (e.x.data != nullptr && !p.reuses_x) SCANT_DETAIL_TRY(convert("matmul", queue, p.x, e.x, Conversion::widen));
      SCANT_DETAIL_TRY(dequantize("matmul", queue, p.w, e.w));
      return run_lt<Lazy>(queue, e.dense, read<LtChoice>(plan.notes), scratch + e.bytes);
    });
  }

  static bool converts_alike(const Product& /*a*/, const Product& /*b*/) { return true; }

  static constexpr const ExpertKernels* experts = nullptr;
};

template <int Lazy = 0>
Backend expand_backend() {
  constexpr uint32_t features = decoded_families | feature_bias | feature_activation | feature_addend;
  return {"cuda",     "expand", Ops::matmul, 2, DeviceKind::cuda, features, &matmul_kernels<ExpandOps<Lazy>, Lazy>,
          expand_name};
}

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
