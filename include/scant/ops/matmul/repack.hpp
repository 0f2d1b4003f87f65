// Does once the work that a back end would otherwise do on a weight in every call.
#pragma once

#include <cstdint>
#include <string_view>
#include <utility>

#include "scant/ops/matmul/plan.hpp"
#include "scant/ops/quant/weight.hpp"

namespace scant {

struct RepackOptions {
  std::string_view backend{};
};

namespace detail {

struct Repacker {
  const MatmulKernels* kernels;
  int64_t bytes;  // with room to align them
};

inline Result<Repacker> repacker(const char* op, const Context& ctx, const Operand& w, const RepackOptions& options) {
  SCANT_DETAIL_TRY(check_operand(op, "w", w, ctx.device()));
  const Features features{features_of({format_of(w).family}), matmul_feature_name};
  const auto found = prepare_kernels<MatmulKernels>(ctx, {op, Ops::matmul, options.backend, features});
  if (!found.ok()) return found.status();
  const MatmulKernels& kernels = **found;
  const bool may_gain = kernels.repack != nullptr && w.rows() != 0 && w.cols() != 0;
  const int64_t bytes = may_gain ? kernels.repacked_bytes(state_of(ctx), matrix_of(w)) : 0;
  // Measuring failed. Given no storage, the kernel only says why.
  if (bytes < 0) return kernels.repack(state_of(ctx), matrix_of(w), nullptr).status();
  return Repacker{&kernels, bytes == 0 ? 0 : bytes + state_of(ctx).scratch_alignment()};
}

inline Status check_storage(const char* op, const View& storage, int64_t bytes, Device device) {
  SCANT_DETAIL_TRY(check_output(op, "storage", storage, device));
  if (storage.dtype() == DType::u8 && storage.contiguous() && storage.size() >= bytes) return {};
  return refuse(op, "storage is ", storage.dtype(), " ", storage.shape(), " with strides ", storage.strides(),
                ", but must be at least ", bytes, " contiguous u8");
}

}  // namespace detail

// The storage that repack() needs. It is 0 if w already runs best as it lies. On a card, a layer that has a g_idx
// always needs some: this call then waits for the stream, and checks g_idx on the host.
inline Result<int64_t> repacked_bytes(const Context& ctx, const Operand& w, const RepackOptions& options = {}) {
  const Result<detail::Repacker> repacker = detail::repacker("repacked_bytes", ctx, w, options);
  if (!repacker.ok()) return repacker.status();
  return repacker->bytes;
}

// The same weight as the context's device wants it. If repacked_bytes() is 0 that is w itself, and `storage` may be
// absent. Otherwise it is a whole copy, scales included, in `storage`: contiguous u8 at any alignment, whose bytes are
// private. On a card it may wait for the stream, if w has zero points.
inline Result<Operand> repack(const Context& ctx, const Operand& w, const MutView& storage,
                              const RepackOptions& options = {}) {
  using namespace detail;
  const char* op = "repack";
  const Result<Repacker> found = repacker(op, ctx, w, options);
  if (!found.ok()) return found.status();
  if (found->bytes == 0) return w;
  SCANT_DETAIL_TRY(check_storage(op, storage, found->bytes, ctx.device()));
  SCANT_DETAIL_TRY(check_apart(op, "storage", storage, "w", w));
  const ContextState& state = state_of(ctx);
  return found->kernels->repack(state, matrix_of(w), aligned_up(storage.data(), state.scratch_alignment()));
}

// repack(), into host memory that the result owns. Where there is nothing to gain it copies nothing and refers to w's
// tensors, so keep those as long as the result.
inline Result<Quantized> repacked(const Context& ctx, const Operand& w, const RepackOptions& options = {}) {
  using namespace detail;
  SCANT_DETAIL_TRY(check_on_host("repacked", ctx));
  const Result<Repacker> found = repacker("repacked", ctx, w, options);
  if (!found.ok()) return found.status();
  OwnedParts parts;
  SCANT_DETAIL_TRY(allocate_zeros(parts.data, DType::u8, {found->bytes}));
  const Result<Operand> operand = repack(ctx, w, parts.data.view(), options);
  if (!operand.ok()) return operand.status();
  return owning(*operand, std::move(parts));
}

// The same for a weight that owns its memory. The result shares that only where there is nothing to gain.
inline Result<Weight> repacked(const Context& ctx, const Weight& w, const RepackOptions& options = {}) {
  Result<Quantized> made = repacked(ctx, w.operand(), options);
  if (!made.ok()) return made.status();
  return made->operand().data().data() == w.operand().data().data() ? w : Weight(*std::move(made));
}

}  // namespace scant
