// Applying adapters without forming A B. For each item, term = strength * scale * ((x A) B + C), summed in f32.
// x is [N, ..., in] and y [N, ..., out], each in f32, f16 or bf16 and with any strides.
#pragma once

#include <cstdint>

#include "scant/ops/lora/call.hpp"
#include "scant/ops/quant/gather.hpp"

namespace scant {

// y += term, rounded once. y may be a column slice of a larger output. An item with no adapter keeps its bits.
inline Status add_lora(const Context& ctx, const View& x, const LoraBatch& batch, const MutView& y,
                       const LoraOptions& options = {}) {
  SCANT_DETAIL_TRY(detail::check_rows("add_lora", x, y, ctx.device()));
  return detail::LoraCall{"add_lora", ctx, x, detail::state_of(batch), y, options, true}.run();
}

// y = term.
inline Status apply_lora(const Context& ctx, const View& x, const LoraBatch& batch, const MutView& y,
                         const LoraOptions& options = {}) {
  SCANT_DETAIL_TRY(detail::check_rows("apply_lora", x, y, ctx.device()));
  return detail::LoraCall{"apply_lora", ctx, x, detail::state_of(batch), y, options, false}.run();
}

// y = x w^T + bias + term, for any w [out, in] that matmul() takes. It is matmul() and then add_lora(), so a 16-bit y
// is rounded after each, and once more between them under DoRA's out_gains. With an activation, a gate or an addend in
// options.base, the terms join the f32 sums before those, and y is rounded once.
inline Status apply_lora(const Context& ctx, const View& x, const Operand& w, const LoraBatch& batch, const MutView& y,
                         const LoraOptions& options = {}) {
  SCANT_DETAIL_TRY(detail::check_rows("apply_lora", x, y, ctx.device()));
  return detail::LoraCall{"apply_lora", ctx, x, detail::state_of(batch), y, options, true, &w}.run();
}

// y = embeddings[token] + strength * scale * (A[token] B + C), rounded once, for i32 tokens [N, ...] and any
// embeddings [in, out] that gather_rows() takes.
inline Status embed_lora(const Context& ctx, const View& tokens, const Operand& embeddings, const LoraBatch& batch,
                         const MutView& y, const LoraOptions& options = {}) {
  using namespace detail;
  const char* op = "embed_lora";
  const Result<View> column = check_look_up(op, "embeddings", embeddings, "tokens", tokens, y, ctx.device());
  if (!column.ok()) return column.status();
  if (tokens.rank() == 0) return refuse(op, "tokens has shape [], but needs a first axis of items");
  return LoraCall{op, ctx, *column, state_of(batch), y, options, false, nullptr, &embeddings}.run();
}

// The workspace for add_lora(), or for apply_lora() with no base. It holds for these or fewer rows, for any ids and
// slots within max_rank, and for embed_lora() into such a y. No data is read, so pointers may be placeholders.
inline Result<int64_t> lora_workspace_bytes(const Context& ctx, const View& x, const LoraBatch& batch, const MutView& y,
                                            const LoraOptions& options = {}) {
  const char* op = "lora_workspace_bytes";
  SCANT_DETAIL_TRY(detail::check_rows(op, x, y, ctx.device()));
  return detail::LoraCall{op, ctx, x, detail::state_of(batch), y, options, true}.workspace_bytes();
}

// The same for apply_lora() with a base. The base product and the adapters use the memory in turn.
inline Result<int64_t> lora_workspace_bytes(const Context& ctx, const View& x, const Operand& w, const LoraBatch& batch,
                                            const MutView& y, const LoraOptions& options = {}) {
  const char* op = "lora_workspace_bytes";
  SCANT_DETAIL_TRY(detail::check_rows(op, x, y, ctx.device()));
  return detail::LoraCall{op, ctx, x, detail::state_of(batch), y, options, true, &w}.workspace_bytes();
}

}  // namespace scant
