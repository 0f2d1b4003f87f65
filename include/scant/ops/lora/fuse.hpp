// Fusing an adapter into a dense weight.
#pragma once

#include <cstdint>

#include "scant/ops/lora/checks.hpp"

namespace scant {
namespace detail {

// Whether two views are the same elements in the same order.
inline bool is_same_view(const View& a, const View& b) {
  return a.data() == b.data() && a.dtype() == b.dtype() && a.shape() == b.shape() && a.strides() == b.strides();
}

// An adapter that adds nothing to a host weight [out, in], so that fusing it only converts the weight.
inline LoraSlot zero_slot(int64_t out, int64_t in) {
  return Access::make<LoraSlot>(SlotState{{}, {}, {}, in, out, 0, 1.0F, Device{}, true});
}

// What every fuse checks. The problem has no weights yet.
inline Result<LoraFuseProblem> check_fuse(const char* op, Device device, const Operand& w, const LoraSlot& slot,
                                          const LoraFuseOptions& options) {
  SCANT_DETAIL_TRY(check_operand(op, "w", w, device));
  LoraFuseProblem p;
  p.slot = state_of(slot);
  SCANT_DETAIL_TRY(check_slot(op, p.slot, device, w.cols(), w.rows()));
  SCANT_DETAIL_TRY(check_gains(op, p.slot, no_gains));
  SCANT_DETAIL_TRY(check_finite(op, "strength", options.strength));
  p.slot.scale *= options.strength;
  SCANT_DETAIL_TRY(check_finite(op, "strength times the slot's scale", p.slot.scale));
  SCANT_DETAIL_TRY(check_term(op, "bias", options.bias, {w.rows()}, device));
  const MutView& out = options.fused_bias;
  if (!out.present()) {
    if (!options.bias.present() && p.slot.c.data == nullptr) return p;
    return refuse(op, "options.fused_bias is missing, but is needed for ", options.bias.present() ? "bias" : "C");
  }
  SCANT_DETAIL_TRY(check_output(op, "fused_bias", out, device));
  SCANT_DETAIL_TRY(check_wide(op, "fused_bias", out));
  SCANT_DETAIL_TRY(check_shape(op, "fused_bias", out, {w.rows()}));
  if (options.bias.present()) p.bias = row_matrix(options.bias);
  p.fused_bias = row_matrix(out);
  return p;
}

// fused_bias and the workspace, against each other and the inputs. Sizing a workspace leaves this out.
inline Status check_fuse_memory(const char* op, const Context& ctx, const Operand& w, const SlotState& slot,
                                const LoraFuseOptions& options) {
  // A bias that is fused in place is checked as the output.
  const View bias = is_same_view(options.fused_bias, options.bias) ? View() : options.bias;
  return check_written(op, ctx, "fused_bias", options.fused_bias, [&](const char* arg, const Footprint& written) {
    SCANT_DETAIL_TRY(check_apart(op, arg, written, "bias", bias));
    SCANT_DETAIL_TRY(check_apart(op, arg, written, "w", w));
    return check_apart(op, arg, written, slot);
  });
}

// One tensor of the fused weight, against all but the original.
inline Status check_fused_part(const char* op, const Context& ctx, const char* arg, const View& part, const Dims& shape,
                               const SlotState& slot, const LoraFuseOptions& options) {
  SCANT_DETAIL_TRY(check_output(op, arg, part, ctx.device()));
  SCANT_DETAIL_TRY(check_shape(op, arg, part, shape));
  SCANT_DETAIL_TRY(check_apart(op, arg, part, "bias", options.bias));
  SCANT_DETAIL_TRY(check_apart(op, arg, part, "fused_bias", options.fused_bias));
  SCANT_DETAIL_TRY(check_apart(op, "the workspace", state_of(ctx).lent(), arg, part));
  return check_apart(op, arg, part, slot);
}

// `p` has its weights.
inline Status prepare_fuse(const char* op, const Context& ctx, const LoraFuseProblem& p, std::string_view forced,
                           Plan& plan) {
  SCANT_DETAIL_TRY(prepare_lora(op, ctx, forced, plan));
  if (p.w.rows != 0) plan.scratch_bytes = plan.kernels<LoraKernels>().fuse_bytes(state_of(ctx), p);
  return {};
}

}  // namespace detail

// fused = w + strength * scale * (A B)^T, summed in f32 and rounded once, for dense w and fused [out, in]. If they are
// stored as [in, out], pass both transposed(). fused may be w itself.
inline Status fuse_lora(const Context& ctx, const View& w, const LoraSlot& slot, const MutView& fused,
                        const LoraFuseOptions& options = {}) {
  using namespace detail;
  const char* op = "fuse_lora";
  Result<LoraFuseProblem> p = check_fuse(op, ctx.device(), w, slot, options);
  if (!p.ok()) return p.status();
  if (options.keep_scales || options.stochastic_seed) {
    return refuse(op, options.keep_scales ? "keep_scales" : "stochastic_seed", " is set, but needs a quantized w");
  }
  SCANT_DETAIL_TRY(check_fuse_memory(op, ctx, w, p->slot, options));
  SCANT_DETAIL_TRY(check_fused_part(op, ctx, "fused", fused, w.shape(), p->slot, options));
  SCANT_DETAIL_TRY(check_wide(op, "fused", fused));
  if (!is_same_view(fused, w)) SCANT_DETAIL_TRY(check_apart(op, "fused", fused, "w", w));
  p->w = matrix_of(w);
  p->fused = matrix_of(fused);
  Plan plan;
  SCANT_DETAIL_TRY(prepare_fuse(op, ctx, *p, options.backend, plan));
  if (p->w.rows == 0) return {};
  return run_plan(op, ctx, plan,
                  [&](uint8_t* scratch) { return plan.kernels<LoraKernels>().fuse(state_of(ctx), *p, scratch); });
}

}  // namespace scant
