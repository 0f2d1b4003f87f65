// Applying adapters without forming A B. For each item, term = strength * scale * ((x A) B + C), summed in f32.
// x is [N, ..., in] and y [N, ..., out], each in f32, f16 or bf16 and with any strides.
#pragma once

#include <cstdint>

#include "scant/ops/lora/call.hpp"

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
// is rounded after each, and once more between them under DoRA's out_gains.
inline Status apply_lora(const Context& ctx, const View& x, const Operand& w, const LoraBatch& batch, const MutView& y,
                         const LoraOptions& options = {}) {
  SCANT_DETAIL_TRY(detail::check_rows("apply_lora", x, y, ctx.device()));
  return detail::LoraCall{"apply_lora", ctx, x, detail::state_of(batch), y, options, true, &w}.run();
}

// y = embeddings[token] + strength * scale * (A[token] B + C), rounded once, for i32 tokens [N, ...] and dense
// embeddings [in, out].
inline Status embed_lora(const Context& ctx, const View& tokens, const View& embeddings, const LoraBatch& batch,
                         const MutView& y, const LoraOptions& options = {}) {
  using namespace detail;
  const char* op = "embed_lora";
  SCANT_DETAIL_TRY(check_input(op, "tokens", tokens, ctx.device()));
  if (tokens.dtype() != DType::i32 || tokens.rank() < 1 || tokens.rank() == Dims::max_rank) {
    return refuse(op, "tokens has dtype ", tokens.dtype(), " and shape ", tokens.shape(),
                  ", but must be i32 with 1 to 7 axes");
  }
  SCANT_DETAIL_TRY(check_input(op, "embeddings", embeddings, ctx.device()));
  SCANT_DETAIL_TRY(check_matrix(op, "embeddings", embeddings));
  SCANT_DETAIL_TRY(check_wide(op, "embeddings", embeddings));
  SCANT_DETAIL_TRY(check_output(op, "y", y, ctx.device()));
  SCANT_DETAIL_TRY(check_wide(op, "y", y));
  Dims shape = tokens.shape();
  Dims strides = tokens.strides();
  shape.push_back(embeddings.shape()[1]);
  SCANT_DETAIL_TRY(check_shape(op, "y", y, shape));
  if (ctx.device().kind() == DeviceKind::cpu) SCANT_DETAIL_TRY(check_tokens(op, tokens, embeddings.shape()[0]));
  shape[tokens.rank()] = 1;
  strides.push_back(1);
  const View column = view(tokens.data(), DType::i32, shape, strides).on(tokens.device());
  return LoraCall{op, ctx, column, state_of(batch), y, options, false, nullptr, &embeddings}.run();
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
